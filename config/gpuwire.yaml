# yaml-language-server: $schema=gpuwire.schema.json
# The spec that gpuwire.service runs. Name your two interfaces, which will carry no traffic for
# this host, and try your changes with: gpuwire check /etc/gpuwire/gpuwire.yaml
version: 1

ports:
  outside: {driver: xdp, interface: change-me-1}
  inside: {driver: xdp, interface: change-me-2}

pipelines:
  - {name: inbound, from: outside, stages: [checksum, forward: {to: inside}]}
  - {name: outbound, from: inside, stages: [checksum, forward: {to: outside}]}
