"""Failures that no CQE reports."""

import pytest

from support.connectx import WIRE, ports
from support.daemon import Daemon, wait_until
from support.frames import numbered
from support.program import ON_FIBRES, ON_GPU, TIMEOUT

pytestmark = pytest.mark.skipif(ON_GPU, reason="the host finds these, whatever the engine")


def last_words(nics, outside, provoke):
    with Daemon(nics.folder, ports(ring_size=64) + WIRE, nics.configure(outside)) as daemon:
        provoke()
        assert daemon.process.wait(TIMEOUT) == 1
    assert (nics.report()["violation"], nics.report()["live_objects"]) == (None, 0)
    return daemon.log


@pytest.mark.parametrize(
    ("silent", "words"),
    [(False, "mlx5_0 was reset or removed"), (True, "the firmware has stopped answering")],
)
def test_a_firmware_reset_ends_the_daemon(nics, folder, silent, words):
    outside = {"reset_file": str(folder / "reset"), "silent": silent}
    assert f"port 'outside': {words}" in last_words(nics, outside, (folder / "reset").touch)


def test_a_receive_queue_that_fails_without_a_cqe_ends_the_daemon(nics):
    outside = {"read": numbered(10), "rx_error_every": 5, "silent": True}
    assert "receive queue 0 of mlx5_0 has failed" in last_words(nics, outside, nics.start_reading)


def test_a_scheduled_queue_that_completes_nothing_is_a_stall(nics, folder):
    (folder / "pause").touch()
    spec = ports(ring_size=64) + WIRE.replace("to: inside", "to: inside, schedule: {delay: 1ms}")
    with nics.daemon(spec, {"read": numbered(10)}, {"pause_file": str(folder / "pause")}) as daemon:
        wait_until(lambda: daemon.stats()["ports"]["inside"]["lost"]["send_failed"] == 10)
        wait_until(lambda: daemon.request("/healthz")[0] == 503)
        assert "port inside: the device takes no frames" in daemon.log


def on_fibres(nics, outside, inside=(), **more):
    spec = "engine: {multiprocessors: 3, stall_timeout: 1min, flows: 4096}\n"
    return nics.daemon(spec + ports(memory="host") + WIRE, outside, inside, **ON_FIBRES, **more)


def test_a_cpu_thread_takes_over_from_a_doorbell_that_never_arrives(nics, network):
    client, frames = network.tap(network.client, "c0"), numbered(21)
    with on_fibres(nics, {"wire": "b0"}, env=["GPUWIRE_LOSE_DOORBELLS=1"]) as daemon:
        assert daemon.stats()["ports"]["inside"]["doorbell_proxy"] == 0
        client.send(frames[:1])
        wait_until(lambda: daemon.stats()["ports"]["inside"]["queue_recoveries"])
        assert "port inside: the GPU's doorbell does not reach mlx5_1" in daemon.log
        wait_until(lambda: daemon.request("/healthz")[0] == 200)
        client.send(frames[1:])
        inside = nics.settle(daemon, len(frames))["ports"]["inside"]
    assert (inside["doorbell_proxy"], inside["queue_recoveries"]) == (1, 1)
    assert nics.sent() == frames


def test_a_pause_is_not_taken_for_a_lost_doorbell(nics, folder):
    (folder / "pause").touch()
    with on_fibres(nics, {"read": numbered(1)}, {"pause_file": str(folder / "pause")}) as daemon:
        wait_until(lambda: daemon.stats()["ports"]["inside"]["queue_recoveries"])
        assert daemon.stats()["ports"]["inside"]["doorbell_proxy"] == 0
