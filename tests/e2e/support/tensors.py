"""Sensor packets, specs that assemble them, and the tensors that come out."""

import json
import os
import re
import struct
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from support import pcaps
from support.daemon import Daemon, wait_until
from support.program import BUILD, COOPERATING, DEVICE, GPUWIRE, ON_GPU, replay_on

np = pytest.importorskip("numpy", reason="the tensor tests need NumPy")

PACKAGE = BUILD / "python"
HEADER = {"sequence": {"offset": 8, "bytes": 8}}
BY_STREAM = {"stream": {"offset": 4, "bytes": 4}}


def client():
    """The Python package, as the build has made it."""
    if not (PACKAGE / "gpuwire/_client.so").exists() or "GPUWIRE_EMULATED" in os.environ:
        pytest.skip("this build has no Python package for this processor")
    if str(PACKAGE) not in sys.path:
        sys.path.insert(0, str(PACKAGE))
    import gpuwire

    return gpuwire


def datagram(payload, port=4991):
    """Scapy would take most of the tests' time. assemble reads no checksum."""
    link = bytes.fromhex("020000000002 020000000001 0800")
    ends = bytes([198, 51, 100, 1, 203, 0, 113, 2])
    ip = struct.pack("!BxH4xBB2x", 0x45, 28 + len(payload), 64, 17) + ends
    return link + ip + struct.pack("!HHH2x", 40000, port, 8 + len(payload)) + payload


def packet(position, values, stream=0):
    return datagram(struct.pack("!4xIQ", stream, position) + bytes(values))


def row(position, stream=0, length=32):
    """Bytes that differ for each position and stream."""
    return np.random.default_rng([position, stream]).integers(1, 256, length, np.uint8)


def packets(positions, stream=0, length=32):
    return [packet(position, row(position, stream, length), stream) for position in positions]


def rows(positions, stream=0, length=32):
    return np.array([row(position, stream, length) for position in positions])


def spec_of(*earlier, port="{driver: pcap, read: '-', unmatched: drop}", **keys):
    stages = json.dumps([*earlier, {"assemble": {"name": "iq", **keys}}])
    return f"""version: 1
ports:
  sensor: {port}
pipelines:
  - {{name: other, from: sensor, match: {{dst_port: 9}}, stages: [forward: {{to: sensor}}]}}
  - {{name: samples, from: sensor, stages: {stages}}}
"""


def plain_spec(length=32, **keys):
    """For `packet`, in blocks of four unless the keys say otherwise."""
    usual = {"payload": {"offset": 16, "bytes": length}, "packets": 4, "blocks": 8}
    return spec_of(**(HEADER | usual | keys))


@dataclass
class Tensor:
    data: np.ndarray
    present: np.ndarray
    positions: list
    fates: list  # "deliver", or the reason of a drop
    summary: str

    def stream(self, index=0):
        """Its rows and their mask, over all blocks."""
        return np.concatenate(self.data[:, index]), np.concatenate(self.present[:, index])

    def counts(self, line):
        found = re.search(rf"^ *{line}: (.*)", self.summary, re.M)[1]
        return {name: int(count) for name, count in map(str.split, found.split(", "))}


def assembled_on(device, spec, capture, **how):
    with tempfile.TemporaryDirectory() as folder:
        done = replay_on(device, spec, capture, "--tensors", folder, **how)
        files = [np.load(Path(folder, f"iq{part}.npy")) for part in ("", ".present", ".position")]
    fates = [verdict.get("reason", verdict["verdict"]) for verdict in done.verdicts]
    return Tensor(*files[:2], files[2].tolist(), fates, done.stderr.partition("packets:")[2])


def assembled(spec, capture, emulated=False):
    """The GPU, or if asked its emulation, must agree with the CPU engine bit for bit."""
    result = assembled_on("cpu", spec, capture)
    if ON_GPU or emulated:
        other = assembled_on(spec=spec, capture=capture, **COOPERATING)
        assert (other.fates, other.summary) == (result.fates, result.summary)
        assert other.positions == result.positions
        assert np.array_equal(other.present, result.present)
        assert other.data.tobytes() == result.data.tobytes()
    return result


class Fed(Daemon):
    """A daemon whose port reads what the test writes to a pipe."""

    def __init__(self, folder, spec, device=DEVICE, program=GPUWIRE):
        super().__init__(folder, spec, device=device, program=program, stdin=subprocess.PIPE)
        self.sent = 0
        self._write(pcaps.pcap([]))

    def _write(self, raw):
        self.process.stdin.write(raw)
        self.process.stdin.flush()

    def send(self, frames):
        self._write(pcaps.pcap(frames)[len(pcaps.pcap([])) :])
        self.sent += len(frames)

    def tensor_when(self, holds=lambda tensor: True):
        def probe():
            stats = self.stats()
            tensor = stats["tensors"]["iq"]
            return stats["packets"]["received"] == self.sent and holds(tensor) and tensor

        return wait_until(probe)

    def consumer(self, timeout=30):
        return client().blocks("iq", runtime_dir=self.runtime_dir, timeout=timeout)
