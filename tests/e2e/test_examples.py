"""The demo, the shipped specs, and the manual's tables."""

import json
import os
import re
import shutil
import subprocess

import pytest
from scapy.layers.inet import TCP
from scapy.layers.l2 import Ether

from support import pcaps
from support.frames import arp, ether, get, ip4, ip6, patched, segment, tcp, udp
from support.program import DEVICE, GPUWIRE, ROOT, gpuwire, replay
from support.streams import client_hello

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


def test_blocklist():
    def to(address, layer):
        return bytes(ether() / (ip6 if ":" in address else ip4)(dst=address) / layer)

    spec = ROOT / "pipelines/blocklist.yaml"
    allowed = [segment(get(), sport=1), segment(client_hello("example.com"), sport=2)]
    allowed += [to("203.0.113.67", udp()), bytes(ether() / arp())]
    blocked = [to("192.0.2.9", tcp(flags="S")), to("2001:db8:bad::1", udp())]
    blocked += [segment(get(host="ads.tracker.example"), sport=3)]
    blocked += [segment(client_hello("old.example.com"), sport=4)]
    answers = [bytes(ether() / ip4(src=src) / udp()) for src in ("203.0.113.66", "203.0.113.67")]
    outside = ["--port", "inside", "--port", "outside=203.0.113.0/24"]
    result = replay(spec, allowed + blocked + answers, *outside)

    assert result.column("to") == ["outside"] * 4 + [None] * 5 + ["inside"]
    assert result.column("stage")[4:9] == ["acl", "acl", "http_filter", "tls_filter", "acl"]
    resets = [Ether(frame)[TCP] for frame in result.frames if frame not in allowed + answers]
    assert all(reset.flags.R for reset in resets)
    assert [reset.dport for reset in resets if reset.sport == 80] == [40000, 3, 4]


def test_repair_capture(folder):
    spec = shutil.copy(ROOT / "pipelines/repair-capture.yaml", folder)
    frames = [segment(get()), b"runt"]
    (folder / "input.pcap").write_bytes(pcaps.pcap([patched(frames[0], 50, b"\1\2"), frames[1]]))
    gpuwire("run", spec, "--device", DEVICE, "--runtime-dir", folder)
    assert pcaps.read((folder / "repaired.pcap").read_bytes()) == pcaps.records(frames)


def test_the_manual_lists_exactly_the_drop_reasons():
    options = ["--device", "cpu", "--json", "--queues", "1", "--seconds", "0.01", "--rate", "1kpps"]
    options += ["--flows", "200"]
    result = json.loads(gpuwire("bench", ROOT / "pipelines/benchmark.yaml", *options).stdout)
    section = (ROOT / "docs/verdicts.md").read_text().partition("## Drop reasons")[2]
    assert re.findall(r"^\| `(\w+)`", section, re.M) == list(result["checked"]["stats"]["drops"])
