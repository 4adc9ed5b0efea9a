# A radio unit gets its eCPRI messages on the slot boundaries of the TAI clock, 500 us apart as with
# 30 kHz subcarriers. Keep that clock with ptp4l and phc2sys. Other traffic passes as it comes.
version: 1

ports:
  baseband: {driver: xdp, interface: eth1}
  radio: {driver: xdp, interface: eth2}

pipelines:
  - name: downlink
    from: baseband
    match: {ethertype: 0xaefe}
    stages:
      - forward:
          to: radio
          # 100 us ahead of the slot, for the way there. A radio has no use for late samples.
          schedule: {period: 500us, offset: 400us, on_late: drop, tolerance: 50us}
  - {name: management, from: baseband, stages: [forward: {to: radio}]}
  - {name: uplink, from: radio, stages: [forward: {to: baseband}]}
