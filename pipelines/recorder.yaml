# A bump in the wire that records both directions, and keeps the last 10 GB or so.
version: 1

ports:
  outside: {driver: xdp, interface: eth1}
  inside: {driver: xdp, interface: eth2}

pipelines:
  - name: inbound
    from: outside
    on_malformed: pass
    stages:
      - capture: {file: /var/lib/gpuwire/wire.pcapng, rotate_size: 1GB, keep: 9}
      - forward: {to: inside}
  - name: outbound
    from: inside
    on_malformed: pass
    stages:
      - capture: {file: /var/lib/gpuwire/wire.pcapng} # the same file, rotated as above
      - forward: {to: outside}
