"""The measures against peers run, and notice when the two sides do not do the same work."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
from scapy.all import Ether, raw

from support import pcaps
from support.daemon import wait_until
from support.program import GPUWIRE, ROOT, gpuwire

sys.path.append(str(ROOT / "scripts"))

from benchmark.peers import captures, checksum, content, live, processes, programs  # noqa: E402
from benchmark.peers.comparison import Comparison, Rates  # noqa: E402
from benchmark.rows import BASIC, NotMeasured, Setup  # noqa: E402

pytestmark = pytest.mark.alone


@pytest.fixture
def bench(folder):
    lists = [sys.executable, ROOT / "scripts/bench_lists.py", folder / "lists", "--entries", "5000"]
    subprocess.run(lists, check=True)
    return Setup(GPUWIRE, gpu=False, folder=folder, runs=1, seconds=0.3)


def or_skip(function, *arguments):
    try:
        return function(*arguments)
    except NotMeasured as missing:
        pytest.skip(str(missing))


def two_cpus():
    cpus = processes.usable_cpus()[:2]
    if len(cpus) < 2:
        pytest.skip("two queues need two CPUs")
    return cpus


def test_a_comparison_takes_the_medians():
    both = Comparison(Rates("a", "Mpps", [9, 1, 3]), Rates("b", "Mpps", [2, 150, 1]))
    assert both.figure == "1.50 times: a 3.00 Mpps, b 2.00 Mpps"
    assert both.spread == "a 1.00 to 9.00, b 1.00 to 150"


def test_a_missing_peer_is_not_measured(bench, monkeypatch):
    monkeypatch.setenv("PATH", "")
    for measure, name in (content.measure, "hyperscan-rate"), (checksum.measure, "dpdk-testpmd"):
        with pytest.raises(NotMeasured, match=name):
            measure(replace(bench, program=bench.folder / "gpuwire"))


def test_a_missing_dpdk_driver_is_not_measured(bench):
    with pytest.raises(NotMeasured, match="no driver for net_absent0"):
        programs.testpmd(bench, ["net_absent0,iface=eth1"], [], two_cpus()).__enter__()


def test_hyperscan_finds_what_content_filter_finds(bench):
    (row,) = content.measure(bench)
    assert "Hyperscan" in row.figure and row.met is None


def test_a_literal_that_only_one_side_finds_fails_the_measure(bench):
    with (bench.folder / "lists/literals.txt").open("a") as literals:
        literals.write("text:Desk lamp\n")  # Hyperscan takes the prefix for part of it
    with pytest.raises(RuntimeError, match="differ on the frames"):
        content.measure(bench)


def test_checksum_rows(bench):
    rows = checksum.measure(bench)
    assert [row.measure.split(", ")[-1] for row in rows] == ["64 bytes", "1514 bytes"]


def test_testpmd_computes_both_sums_and_changes_nothing_else(bench):
    frames = captures.generated(bench)[:50]
    damaged = [Ether(frame) for frame in frames]
    for frame in damaged:
        frame["IP"].chksum ^= 1
        frame["TCP"].chksum ^= 1
    source = captures.write(bench.folder / "in.pcap", map(raw, damaged))
    out = bench.folder / "out.pcap"
    device = f"net_pcap0,rx_pcap={source},tx_pcap={out}"
    with programs.testpmd(bench, [device], checksum.CSUM_MODE, two_cpus()[:1]):
        wait_until(lambda: out.stat().st_size == source.stat().st_size)
    assert [record.data for record in pcaps.read(out.read_bytes())] == frames


@pytest.mark.parametrize(
    ("rate", "lost", "peer_waiting", "expected"),
    [(3, 0, 0.5, True), (3, 0, 0, None), (3, 0.1, 0.5, False), (1, 0, 0, False)],
)
def test_a_live_lead_counts_only_over_a_peer_at_its_limit(rate, lost, peer_waiting, expected):
    ours = live.Outcome(Rates("gpuwire", "Mpps", [rate]), lost, 0.5)
    peer = live.Outcome(Rates("testpmd", "Mpps", [2]), 0, peer_waiting)
    assert live.verdict(ours, peer) is expected


@pytest.mark.parametrize("size", [64, 1514])
def test_the_live_lap_tries_every_rule(bench, size):
    load = live.prepare(bench, size, [], [])
    replayed = gpuwire("replay", BASIC, load.capture, "--verdicts", "-", "--device", "cpu")
    verdicts = [json.loads(line) for line in replayed.stdout.splitlines()]
    dropping = set(re.findall(r"name: ([\w-]+),.*action: drop", BASIC.read_text()))
    assert {verdict.get("rule") for verdict in verdicts} >= dropping and len(dropping) == 8
    reasons = Counter(verdict.get("reason") for verdict in verdicts)
    assert reasons["bad_ip_checksum"] == reasons["bad_l4_checksum"] == 1
    assert verdicts[-1]["verdict"] == "forward"


@pytest.mark.parametrize("name", ["gpuwire", "testpmd", "suricata"])
def test_each_box_passes_what_it_should_on_two_queues(bench, name):
    box = {
        "gpuwire": partial(programs.gpuwire, bench, BASIC),
        "testpmd": partial(live.testpmd, bench),
        "suricata": partial(programs.suricata, bench),
    }[name]
    load = live.prepare(bench, 64, two_cpus(), two_cpus())
    outcome = or_skip(live.drive, replace(bench, seconds=1), load, name, box, name != "testpmd")
    assert outcome.lost_share < 0.01


def test_a_box_that_blocks_other_connections_fails_the_measure(bench):
    shutil.copy(BASIC.parent / "blocked-hosts.txt", bench.folder)
    spec = bench.folder / "lax.yaml"
    spec.write_text(BASIC.read_text().replace("'*.sql'", "'*/new'"))
    load = live.prepare(bench, 1514, two_cpus()[:1], two_cpus()[1:])
    with pytest.raises(RuntimeError, match="passed 1 connections .* and blocked 1 "):
        or_skip(live.drive, bench, load, "lax", partial(programs.gpuwire, bench, spec))
    assert not list(Path("/run/netns").glob(f"gpuwire-benchmark-{os.getpid()}"))
