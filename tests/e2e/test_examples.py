"""The demo, the shipped specs, and the manual's tables."""

import json
import os
import re
import shutil
import subprocess

import pytest

from support import pcaps
from support.frames import get, patched, segment
from support.program import DEVICE, GPUWIRE, ROOT, gpuwire

SPECS = sorted([*ROOT.glob("pipelines/*.yaml"), *ROOT.glob("config/*.yaml")])


def demo(*prefix):
    command = [*prefix, ROOT / "scripts/demo", GPUWIRE]
    done = subprocess.run(command, capture_output=True, text=True, timeout=80)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.usefixtures("network")
def test_the_live_demo_cleans_up():
    output = demo()
    assert "Hello from the server" in output and "rules.no-admin" in output
    assert "private" not in output and "GET /admin" not in output
    assert not [name for name in os.listdir("/run/netns") if name.startswith("gpuwire-demo")]


def test_the_demo_without_privileges():
    output = demo(*["setpriv", "--bounding-set", "-sys_admin"] if os.geteuid() == 0 else [])
    verdicts = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
    assert [(v["verdict"], v.get("rule")) for v in verdicts] == [
        ("forward", None),
        ("drop", "no-admin"),
    ]


@pytest.mark.parametrize("spec", SPECS, ids=lambda path: path.name)
def test_a_shipped_spec_has_no_warning(spec):
    assert gpuwire("check", spec).stderr == ""


def test_repair_capture(folder):
    spec = shutil.copy(ROOT / "pipelines/repair-capture.yaml", folder)
    frames = [segment(get()), b"runt"]
    (folder / "input.pcap").write_bytes(pcaps.pcap([patched(frames[0], 50, b"\1\2"), frames[1]]))
    gpuwire("run", spec, "--device", DEVICE, "--runtime-dir", folder)
    assert pcaps.read((folder / "repaired.pcap").read_bytes()) == pcaps.records(frames)


def test_the_manual_lists_exactly_the_drop_reasons():
    options = ["--device", "cpu", "--json", "--queues", "1", "--seconds", "0.01", "--rate", "1kpps"]
    result = json.loads(gpuwire("bench", ROOT / "pipelines/benchmark.yaml", *options).stdout)
    section = (ROOT / "docs/verdicts.md").read_text().partition("## Drop reasons")[2]
    assert re.findall(r"^\| `(\w+)`", section, re.M) == list(result["checked"]["stats"]["drops"])
