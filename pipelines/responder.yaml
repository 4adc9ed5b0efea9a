# Answers ping and serves one page, with no server and no address on the interface.
version: 1

ports:
  front: {driver: xdp, interface: eth1}

pipelines:
  # No `match`, so that ARP and neighbour solicitations reach the stage too.
  - name: answer
    from: front
    stages:
      - respond:
          address: [192.0.2.10, "2001:db8::10"]
          icmp_echo: true
          http: {/: responder.html}
          rate: 10kpps
      - drop
