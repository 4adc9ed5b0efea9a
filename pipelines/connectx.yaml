# Two ConnectX ports with the GPU alone between them: packets and rings are in GPU memory.
# Try the cabling first with: gpuwire bringup eth1 eth2
version: 1

ports:
  outside: {driver: mlx5, interface: eth1, queues: 16}
  inside: {driver: mlx5, interface: eth2, queues: 16}

pipelines:
  - name: inbound
    from: outside
    stages:
      - checksum
      - http_filter:
          rules:
            - {name: no-admin, path: /admin*, action: drop}
      - forward: {to: inside}
  - {name: outbound, from: inside, stages: [forward: {to: outside}]}
