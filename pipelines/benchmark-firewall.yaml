# The workload for `bench --traffic two-way`: every packet is tracked, and charged to its source.
version: 1

ports:
  outside: {driver: xdp, interface: eth1}
  inside: {driver: xdp, interface: eth2}

pipelines:
  - name: edge
    from: outside
    stages:
      - acl:
          default: drop
          rules:
            - {name: too-fast, over: 100kpps, per: src, action: drop}
            - {name: known, state: [established, related], action: pass}
            - {name: web, state: new, protocol: tcp, dst_port: [80, 443], action: pass}
      - forward: {to: inside}
  - {name: back, from: inside, stages: [forward: {to: outside}]}
