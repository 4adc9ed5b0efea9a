"""Writes tones.pcap, two streams of which one loses messages, and prints NumPy's figures."""

import struct

import numpy as np

ETHERNET = bytes.fromhex("020000000002 020000000001 aefe")
AMPLITUDES_AND_LOSSES: list[tuple[int, list[int]]] = [(1000, []), (8000, [17, 18, 60])]

with open("tones.pcap", "wb") as capture:
    capture.write(struct.pack("<IHH4I", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 1))
    for stream, (amplitude, lost) in enumerate(AMPLITUDES_AND_LOSSES):
        tone = amplitude * np.exp(0.1j * np.arange(100 * 256)).reshape(100, 256)
        samples = np.stack([tone.real, tone.imag], axis=2).round().astype(">i2")
        numbers = np.delete(np.arange(100), lost)
        for number in numbers:
            payload = struct.pack(">HH", stream, number) + samples[number].tobytes()
            frame = ETHERNET + struct.pack(">BBH", 0x10, 0, len(payload)) + payload
            capture.write(struct.pack("<4I", 0, 0, len(frame), len(frame)) + frame)
        powers = (samples[numbers].astype(float) ** 2).sum(axis=2).mean(axis=1).astype(int)
        print(f"stream {stream}: missing {len(lost)}, power {powers.sum()}, peak {powers.max()}")
