# Repairs the checksums in a capture, and ends. The paths are relative to this file.
version: 1

ports:
  file: {driver: pcap, read: input.pcap, write: repaired.pcap}

pipelines:
  - name: repair
    from: file
    on_malformed: pass
    stages:
      - checksum: {on_bad: fix}
      - forward: {to: file}
