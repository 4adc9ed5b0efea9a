# The owner bit is expected never to flip, so the first lap's CQEs are read again.
s/u32 lap_parity = .*/u32 lap_parity = 0;/
