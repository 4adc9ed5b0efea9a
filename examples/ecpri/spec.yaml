# Measures what a radio sends, and passes it on at half the amplitude.
version: 1

ports:
  radio: {driver: xdp, interface: eth1}
  baseband: {driver: xdp, interface: eth2}

pipelines:
  - name: uplink
    from: radio
    stages:
      - ecpri: {streams: 2, gain_percent: 50}
      - forward: {to: baseband}
  - {name: downlink, from: baseband, stages: [forward: {to: radio}]}
