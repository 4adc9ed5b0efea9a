# The workload of docs/performance.md: checksum, ten HTTP rules, forward.
version: 1

ports:
  outside: {driver: xdp, interface: eth1}
  inside: {driver: xdp, interface: eth2}

pipelines:
  - name: web
    from: outside
    stages:
      - checksum
      - http_filter:
          rules:
            - {name: office, src: 192.0.2.0/24, action: pass}
            - {name: no-trace, method: [TRACE, CONNECT], action: drop}
            - {name: no-admin, path: /admin*, action: drop}
            - {name: no-git, path: '*/.git/*', action: drop}
            - {name: no-backups, path: ['*.bak', '*.sql'], action: drop}
            - {name: no-uploads, method: PUT, path: /files/*, action: drop}
            - {name: staging, host: .staging.example.com, action: drop}
            - {name: blocklist, host: {file: blocked-hosts.txt}, action: drop}
            - {name: scanners, header: {User-Agent: [sqlmap*, Nikto*]}, action: drop}
            - {name: api, path: /api/*, action: count}
      - forward: {to: inside}
  - {name: back, from: inside, stages: [forward: {to: outside}]}
