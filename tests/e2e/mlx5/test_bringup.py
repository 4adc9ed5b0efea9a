import re

import pytest

from support.bringup import bring_up
from support.program import BUILD, ON_FIBRES, ON_GPU

on_cpu_only = pytest.mark.skipif(ON_GPU, reason="the GPU adds nothing to it")


def on_model(nics, outside, inside, *options, **how):
    prefix = nics.configure(outside | {"write": None}, inside | {"write": None})
    nics.start_reading()
    report = bring_up("n0", "n1", *options, prefix=prefix, **how)
    assert nics.report()["live_objects"] == 0
    return report


@pytest.mark.parametrize("real_time", [True, pytest.param(False, marks=on_cpu_only)])
def test_every_step_passes_and_a_timed_frame_waits(nics, real_time):
    clock = {"real_time_clock": real_time}
    report = on_model(nics, {"cable": "n1", **clock}, {"cable": "n0", **clock})
    assert report.layers == ["PASS"] * 2 + ["PASS" if ON_GPU else "SKIP"] * 4
    assert set(report.features) == {"PASS"} and report.results["jumbo frames"] == "PASS"
    assert "4 of 4 workers, each the same in both directions" in report.findings["RSS"]
    assert nics.report()["devices"]["n0"]["waits"] == 1 + ON_GPU


@on_cpu_only
def test_a_missing_cable_is_named_once(nics):
    report = on_model(nics, {}, {}, "--wait", "1", status=1)
    assert report.layers == ["FAIL"] + ["SKIP"] * 5 and set(report.features) == {"SKIP"}
    assert "are the two cabled to each other" in report.text


@on_cpu_only
def test_lost_frames_are_a_failure_with_their_cause(nics):
    faulty = {"cable": "n0", "rx_error_every": 500}
    report = on_model(nics, {"cable": "n1"}, faulty, status=1)
    assert report.layers[0] == "FAIL"
    assert "did not arrive" in report.text and "receive_failed on the second port" in report.text


@on_cpu_only
def test_the_features_run_on_the_last_layer_that_passed(nics):
    """The threads that stand in for a GPU have no memory that a NIC may write to."""
    options = ["--device", "gpu", "--frames", "200"]
    how = {"status": 1, "program": BUILD / "tests/mortal-gpu"}
    report = on_model(nics, {"cable": "n1"}, {"cable": "n0"}, *options, **how)
    assert report.layers == ["PASS"] * 3 + ["FAIL"] * 3
    assert set(report.features) == {"PASS"} and report.results["jumbo frames"] == "PASS"


@on_cpu_only
@pytest.mark.parametrize("loaded", [True, False], ids=["loaded", "not-loaded"])
def test_the_rate_by_dmabuf_is_compared_with_that_by_peermem(nics, folder, monkeypatch, loaded):
    (folder / "sys/module" / ("nvidia_peermem" if loaded else "nvidia")).mkdir(parents=True)
    monkeypatch.setenv("GPUWIRE_SYSTEM_ROOT", str(folder))
    options = ["--device", "gpu", "--frames", "100"]
    report = on_model(
        nics, {"cable": "n1"}, {"cable": "n0"}, *options, program=ON_FIBRES["program"]
    )
    assert report.layers == ["PASS"] * 6 and set(report.features) == {"PASS"}
    assert report.results["rate by nvidia-peermem"] == ("PASS" if loaded else "SKIP")
    registered = re.findall(r"port one: .*GPU memory by ([\w-]+)", report.log)
    assert set(registered[:-1]) == {"dmabuf"}
    assert registered[-1] == ("nvidia-peermem" if loaded else "dmabuf")
