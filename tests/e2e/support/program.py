"""Runs the built program, on the device that GPUWIRE_DEVICE names."""

import json
import os
import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from support import pcaps

ROOT = Path(__file__).parents[3]
BUILD = ROOT / os.environ.get("GPUWIRE_BUILD", "build")
GPUWIRE = BUILD / "gpuwire"
DEVICE = os.environ.get("GPUWIRE_DEVICE", "cpu")
ON_GPU = DEVICE != "cpu"
# Options for a Daemon or a replay that runs the code in which a GPU's threads cooperate: always on
# the fibres of tests/simt, or on the GPU under test if there is one.
ON_FIBRES = {"device": "gpu", "program": BUILD / "tests/emulated-gpu"}
COOPERATING = {"device": DEVICE, "program": GPUWIRE} if ON_GPU else ON_FIBRES
LAYOUT = os.environ.get("GPUWIRE_LAYOUT", "fused")
QUEUES_ON_GPU = ON_GPU and LAYOUT != "cpu_receive"
TIMEOUT = 90
CAPTURE_FOLDER = Path(os.environ.get("GPUWIRE_CAPTURES", ROOT / "../shared/captures"))
CAPTURES = sorted(CAPTURE_FOLDER.glob("*.pcap*"))

if ON_GPU:
    os.environ["GPUWIRE_WORKER_LIFETIME"] = str(TIMEOUT)

PORTS = """version: 1
ports:
  outside: {driver: xdp, interface: b0, unmatched: host}
  inside: {driver: xdp, interface: b1, unmatched: host}
"""


def captured_frames():
    """The real captures' frames, for a live port that must agree with `replay`.

    Repeated IPv4 fragments are left out. A live port's readers take fragments in any order, and a
    repeat passes only if it is taken after its datagram's first fragment.
    """
    records = [record for capture in CAPTURES for record in pcaps.read(capture.read_bytes())]
    if not records:
        pytest.skip(f"there are no captures in {CAPTURE_FOLDER}")
    frames, seen = [], set()
    for frame, _, _, link in records:
        is_fragment = frame[12:14] == b"\x08\0" and int.from_bytes(frame[20:22], "big") & 0x3FFF
        is_repeat = is_fragment and frame[14:] in seen
        if link == pcaps.ETHERNET and len(frame) <= 9014 and not is_repeat:
            frames.append(frame)
            seen.add(frame[14:])
    return frames


def preloading(library):
    """The value for LD_PRELOAD. AddressSanitizer must come first, if the program has it."""
    linked = subprocess.run(["ldd", GPUWIRE], capture_output=True, text=True).stdout.split()
    return ":".join([*(path for path in linked if "/libasan" in path), str(library)])


def in_layout(spec):
    """Puts the spec in the layout that GPUWIRE_LAYOUT names, unless it has its own."""
    return spec if LAYOUT == "fused" or "engine:" in spec else with_engine(spec)


def pipeline(*stages, **keys):
    """A spec with one pipeline, which ends by forwarding from outside to inside."""
    only = {"name": "main", "from": "outside", **keys}
    only["stages"] = [*stages, {"forward": {"to": "inside"}}]
    return f"{PORTS}pipelines: [{json.dumps(only)}]\n"


def with_way_back(spec):
    """For a spec that `pipeline` has made."""
    back = "{name: back, from: inside, stages: [forward: {to: outside}]}"
    return spec.removesuffix("]\n") + f", {back}]\n"


def with_engine(spec, **keys):
    layout = {} if LAYOUT == "fused" or "layout" in keys else {"layout": LAYOUT, "processors": 1}
    if layout and LAYOUT == "cpu_receive" and re.search(r'\bassemble"?:', spec):
        pytest.skip("assemble cannot run in the layout cpu_receive")
    return f"engine: {json.dumps(layout | keys)}\n{spec}"


def with_cooperating_engine(spec, flows):
    """For COOPERATING, whose fibres are slow: few multiprocessors, and a pause is no stall."""
    return with_engine(spec, flows=flows, multiprocessors=6, stall_timeout="1min")


def gpuwire(*arguments, status=0, prefix=(), text=True, program=None, timeout=TIMEOUT, **options):
    done = subprocess.run(
        [*prefix, program or GPUWIRE, *map(str, arguments)],
        capture_output=True,
        text=text,
        timeout=timeout,
        **options,
    )
    assert done.returncode == status, done.stderr
    return done


@dataclass
class Replay:
    verdicts: list
    records: list
    stderr: str
    raw: tuple

    @property
    def frames(self):
        return [record.data for record in self.records]

    def column(self, key):
        return [verdict.get(key) for verdict in self.verdicts]


def replay_on(device, spec, capture, *options, status=0, out="out.pcapng", **how):
    """`spec` is text or a path, and `capture` a path or a list of frames."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if isinstance(spec, str):
            (folder / "spec.yaml").write_text(in_layout(spec) if device == DEVICE else spec)
            spec = folder / "spec.yaml"
        if isinstance(capture, list):
            (folder / "in.pcap").write_bytes(pcaps.pcap(capture))
            capture = folder / "in.pcap"
        outputs = ["--out", folder / out, "--verdicts", "-", "--device", device]
        done = gpuwire("replay", spec, capture, *outputs, *options, status=status, **how)
        written = (folder / out).read_bytes()
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    assert f"engine: {device[:3]}" in done.stderr
    return Replay(lines, pcaps.read(written), done.stderr, (done.stdout, written))


def replay_cooperating(*arguments, **options):
    return replay_on(COOPERATING["device"], *arguments, program=COOPERATING["program"], **options)


def replay(*arguments, **options):
    """On a GPU, the CPU engine must agree byte for byte."""
    result = replay_on(DEVICE, *arguments, **options)
    if ON_GPU:
        reference = replay_on("cpu", *arguments, **options)
        assert result.verdicts == reference.verdicts
        assert result.raw == reference.raw
        assert result.stderr.partition("packets:")[2] == reference.stderr.partition("packets:")[2]
    return result


def judge(spec, cases):
    """Replays a dictionary of frames in one go, and returns their verdicts under the same keys."""
    return dict(zip(cases, replay(spec, list(cases.values())).verdicts, strict=True))
