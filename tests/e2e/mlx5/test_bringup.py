import pytest

from support.program import DEVICE, ON_GPU, gpuwire


def bring_up(nics, outside, inside, status=0):
    prefix = nics.configure(outside | {"write": None}, inside | {"write": None})
    nics.start_reading()
    arguments = ["bringup", "n0", "n1", "--device", DEVICE, "--frames", "2000"]
    report = gpuwire(*arguments, prefix=prefix, status=status).stdout
    assert nics.report()["live_objects"] == 0
    return report, [line[:4] for line in report.splitlines() if "engine," in line]


@pytest.mark.parametrize("real_time", [True, False])
def test_every_layer_passes_and_a_timed_frame_waits(nics, real_time):
    clock = {"real_time_clock": real_time}
    _, results = bring_up(nics, {"cable": "n1", **clock}, {"cable": "n0", **clock})
    assert results == ["PASS"] * 2 + ["PASS" if ON_GPU else "SKIP"] * 4
    assert nics.report()["devices"]["n0"]["waits"] == 1 + ON_GPU


@pytest.mark.skipif(ON_GPU, reason="each failing layer waits for seconds")
def test_a_missing_cable_is_named(nics):
    report, results = bring_up(nics, {"wait_on_time": False}, {}, status=1)
    assert results[:2] == ["FAIL", "SKIP"]
    assert "are the two cabled to each other" in report
