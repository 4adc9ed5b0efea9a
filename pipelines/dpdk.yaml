# A web filter between two NICs that DPDK drives. docs/dpdk.md says how to prepare them.
version: 1

ports:
  outside: {driver: dpdk, device: 0000:3b:00.0, queues: 4}
  inside: {driver: dpdk, device: 0000:3b:00.1, queues: 4}

pipelines:
  - name: web
    from: outside
    match: {protocol: tcp, dst_port: [80, 8000-8099]}
    stages:
      - checksum
      - http_filter:
          rules:
            - {name: no-admin, path: /admin*, action: drop}
      - forward: {to: inside}
  - {name: rest, from: outside, stages: [checksum, forward: {to: inside}]}
  - {name: back, from: inside, stages: [checksum, forward: {to: outside}]}
