"""Frames in pcap files, and what gpuwire makes of them."""

import json
import struct
from collections.abc import Iterable
from pathlib import Path

from ..rows import BASIC, Setup
from .processes import output_of

FILE_HEADER = struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 1)
RECORD = struct.Struct("<8xII")

# Generated frames are TCP over IPv4, without tags or options.
IP_AT, SOURCE_AT, TCP_AT, FLAGS_AT, PAYLOAD_AT = 14, 26, 34, 47, 54


def write(path: Path, frames: Iterable[bytes]) -> Path:
    path.write_bytes(FILE_HEADER + b"".join(RECORD.pack(len(f), len(f)) + f for f in frames))
    return path


def generated(setup: Setup, *options: str) -> list[bytes]:
    """The frames that `bench` offers to one queue."""
    path = setup.folder / "generated.pcap"
    output_of([setup.program, "bench", BASIC, "--queues", "1", "--write", path, *options])
    data = path.read_bytes()
    path.unlink()
    frames, at = [], len(FILE_HEADER)
    while at < len(data):
        start = at + RECORD.size
        at = start + RECORD.unpack_from(data, at)[0]
        frames.append(data[start:at])
    return frames


def dropped_by_replay(setup: Setup, spec: Path, capture: Path) -> list[int]:
    """Returns the numbers of the dropped frames, counted from 1."""
    options = ["--verdicts", "-", "--device", "gpu" if setup.gpu else "cpu"]
    lines = output_of([setup.program, "replay", spec, capture, *options]).splitlines()
    return [line["frame"] for line in map(json.loads, lines) if line["verdict"] == "drop"]
