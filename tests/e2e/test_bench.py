"""That `bench` offers what it says and reports what happened. Speed is not tested."""

import json
import subprocess
import sys

import pytest

from support import pcaps
from support.frames import get, segment
from support.program import DEVICE, ON_GPU, PORTS, ROOT, gpuwire

SPEC = ROOT / "pipelines/benchmark.yaml"


def bench(*arguments, spec=SPEC):
    options = ["--device", DEVICE, "--json", "--seconds", "0.05", "--queues", "2"]
    return json.loads(gpuwire("bench", spec, *options, *arguments).stdout)


def test_generated_connections_get_the_verdicts_that_were_built_in():
    result = bench("--rate", "200kpps")
    assert result["device"] == DEVICE[:3]
    assert (result["packets"], result["lost"]) == (10002, 0)
    assert result["mean_frame_size"] == (19 * 1514 + 64) / 20
    assert (
        0
        < result["latency_us"]["p50"]
        <= result["latency_us"]["p99"]
        <= result["latency_us"]["p999"]
    )
    assert (result["pcie_ceiling"] is not None) == ON_GPU

    checked = result["checked"]
    stages = checked["stats"]["pipelines"]["web"]["stages"]
    assert (
        stages["checksum"]["ip"]["good"] == stages["checksum"]["l4"]["good"] == checked["packets"]
    )
    assert (
        stages["http_filter"]["requests"]
        == checked["requests_generated"]
        == checked["packets"] / 10
    )
    assert checked["stats"]["drops"]["rule"] == checked["requests_generated"] / 100


def test_the_search_ends_on_a_trial_without_loss():
    result = bench("--frame-size", "64")
    assert result["lost"] == 0
    assert 0 < result["offered_mpps"] < result["flat_out"]["mpps"]
    assert result["checked"]["stats"]["drops"]["rule"] == result["checked"]["packets"] / 1000


@pytest.mark.parametrize("size", ["64", "1514"])
def test_mixed_traffic_meets_every_filter(tmp_path, size):
    script = [sys.executable, ROOT / "scripts/bench_lists.py", tmp_path, "--entries", "1000"]
    subprocess.run(script, check=True)
    options = ["--traffic", "mixed", "--rate", "200kpps", "--frame-size", size]
    checked = bench(*options, spec=tmp_path / "full.yaml")["checked"]
    stages = checked["stats"]["pipelines"]["full"]["stages"]
    messages = checked["requests_generated"]
    assert stages["http_filter"]["requests"] == stages["tls_filter"]["hellos"] == messages / 2
    hits = [hits for stage in stages.values() for hits in stage.get("rules", {}).values()]
    assert hits == [0] + [messages / 400] * 4


def test_a_full_ring_is_loss():
    result = bench("--rate", "1Gpps", "--seconds", "0.01", "--frame-size", "9000")
    assert result["lost"] > 0
    assert result["packets"] + result["lost"] == 10_000_002


def test_a_capture_through_a_spec_that_sends_nothing(tmp_path):
    (tmp_path / "spec").write_text(PORTS + "pipelines: [{name: a, from: inside, stages: [drop]}]")
    (tmp_path / "in").write_bytes(pcaps.pcap([segment(get()), segment(bytes(5000))]))
    result = bench(tmp_path / "in", "--rate", "1Gbit", spec=tmp_path / "spec")
    assert result["checked"]["stats"]["drops"]["drop_stage"] == result["checked"]["packets"]
    assert result["latency_us"]["p50"] > 0


@pytest.mark.parametrize("rate", [["--rate", "200kpps"], []], ids=["given", "searched"])
def test_connectx_rings(rate):
    memory = "gpu" if ON_GPU else "host"
    result = bench("--rings", "mlx5", "--memory", memory, "--queues", "2" if ON_GPU else "1", *rate)
    assert (result["memory"], result["lost"]) == (memory, 0)
    assert "no NIC" in result["source"] and result["latency_us"]["p50"] > 0
    checked = result["checked"]
    assert checked["stats"]["drops"]["rule"] == checked["requests_generated"] / 100 > 0
