# Stands between the outside and a web server, and keeps some requests from reaching it.
version: 1

ports:
  outside: {driver: xdp, interface: eth1}
  inside: {driver: xdp, interface: eth2}

pipelines:
  - name: web
    from: outside
    match: {protocol: tcp, dst_port: [80, 8000-8099]}
    stages:
      - checksum
      - http_filter:
          rules: # the first rule that matches decides
            - {name: office, src: 192.0.2.0/24, action: pass}
            - {name: no-admin, path: /admin*, action: drop}
            - {name: blocklist, host: {file: blocked-hosts.txt}, action: drop}
      - forward: {to: inside}
  # ARP and everything else must get through too, in both directions.
  - {name: rest, from: outside, stages: [checksum, forward: {to: inside}]}
  - {name: back, from: inside, stages: [checksum, forward: {to: outside}]}
