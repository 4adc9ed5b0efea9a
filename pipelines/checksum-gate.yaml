# A bump in the wire that lets no damaged or malformed packet through.
version: 1

ports:
  left: {driver: xdp, interface: eth1}
  right: {driver: xdp, interface: eth2}

pipelines:
  - {name: rightward, from: left, stages: [checksum, forward: {to: right}]}
  - {name: leftward, from: right, stages: [checksum, forward: {to: left}]}
