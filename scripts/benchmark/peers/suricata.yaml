%YAML 1.1
---
# Inline between the interfaces of pipelines/benchmark.yaml, with no logging. programs.py fills in
# the number of threads.
runmode: workers
max-pending-packets: 4096
classification-file: /dev/null
reference-config-file: /dev/null
threshold-file: /dev/null
logging: {default-log-level: notice, outputs: [console: {enabled: yes}]}
stats: {enabled: no}
unix-command: {enabled: no}

af-packet:
  - {interface: eth1, copy-iface: eth2, cluster-id: 1}
  - {interface: eth2, copy-iface: eth1, cluster-id: 2}
  - interface: default
    threads: THREADS
    copy-mode: ips
    cluster-type: cluster_qm
    defrag: no
    use-mmap: yes
    ring-size: 4096
    buffer-size: 16777216
    checksum-checks: yes

# The load is the client's direction alone. No connection is ever seen to close, so short timeouts
# keep the tables small.
stream:
  inline: yes
  async-oneside: yes
  checksum-validation: yes
  memcap: 4gb
  reassembly: {memcap: 8gb, depth: 0}
flow: {memcap: 4gb, hash-size: 262144, prealloc: 65536}
flow-timeouts:
  tcp:
    new: 3
    established: 3
    closed: 3
    emergency-new: 1
    emergency-established: 1
    emergency-closed: 1

app-layer:
  protocols:
    http: {enabled: yes, libhtp: {default-config: {personality: IDS}}}
