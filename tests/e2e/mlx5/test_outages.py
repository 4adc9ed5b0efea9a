"""ConnectX ports that cannot send, or whose interface changes."""

from support.connectx import WIRE, ports
from support.daemon import Daemon, wait_until
from support.frames import numbered, patched
from support.program import COOPERATING

# Frames of one type go on, and the rest go back where they came from.
SOME_ONWARD = """pipelines:
  - {name: onward, from: outside, match: {ethertype: 0x88b6}, stages: [forward: {to: inside}]}
  - {name: back, from: outside, stages: [forward: {to: outside}]}
  - {name: probe, from: inside, stages: [forward: {to: inside}]}
"""


def onward(frames):
    return [patched(frame, 12, b"\x88\xb6") for frame in frames]


def test_a_stalled_port_holds_up_no_other_and_keeps_no_frames(nics, network):
    """The receive ring is short, and cannot go round past a buffer that waits to be sent."""
    client, pause = network.tap(network.client, "c0"), nics.folder / "pause"
    pause.touch()
    back = numbered(1000, 1000)
    outside = {"read": onward(numbered(10, 1000)) + back + onward(numbered(10, 1000)) + back}
    inside = {"pause_file": str(pause), "wire": "b0"}
    with nics.daemon(ports(ring_size=64) + SOME_ONWARD, outside, inside) as daemon:
        wait_until(lambda: daemon.stats()["ports"]["inside"]["lost"]["send_failed"] >= 10)
        stats = nics.settle(daemon, 2020)
        assert stats["ports"]["outside"]["sent"] == 2000
        assert daemon.request("/healthz") == (503, "port 'inside': the device takes no frames\n")

        pause.unlink()
        fresh = numbered(1, 1500)
        wait_until(lambda: client.send(fresh) or daemon.request("/healthz")[0] == 200)
    assert set(nics.sent("n1")) == set(fresh)


def test_a_send_ring_that_fills_during_short_steps(nics):
    """A sender on its own takes them under a load. The model refuses a WQE that is overwritten."""
    pause, frames = nics.folder / "pause", numbered(4000)
    pause.touch()
    spec = "engine: {layout: split, processors: 1, stall_timeout: 1min, flows: 4096}\n"
    spec += ports(memory="host").replace('"n1"', '"n1", "ring_size": 1024') + WIRE
    with nics.daemon(spec, {"read": frames}, {"pause_file": str(pause)}, **COOPERATING) as daemon:
        wait_until(lambda: daemon.stats()["packets"]["received"] == len(frames))
        pause.unlink()
        stats = nics.settle(daemon, len(frames))
    assert len(frames) - stats["packets"]["forwarded"] == stats["drops"]["tx_full"] > 0
    assert nics.sent() == sorted(set(nics.sent()) & set(frames))


def test_a_queue_that_fails_between_its_query_and_its_reset_is_restarted(nics, network):
    """A send that times out leaves its queue ready, so the first reset names that state."""
    client, pause = network.tap(network.client, "c0"), nics.folder / "pause"
    pause.touch()
    inside = {"pause_file": str(pause), "fails_before_reset": True}
    with nics.daemon(ports() + WIRE, {"wire": "b0"}, inside) as daemon:
        client.send(numbered(1, 100))
        wait_until(lambda: daemon.stats()["ports"]["inside"]["queue_recoveries"])
        pause.unlink()
        fresh = numbered(1, 200)
        wait_until(lambda: client.send(fresh) or daemon.request("/healthz")[0] == 200)
    assert nics.report()["devices"]["n1"]["recoveries"] >= 1
    assert set(nics.sent("n1")) == set(fresh)


def test_frames_for_a_link_that_is_down_are_dropped_by_name(nics, network):
    with Daemon(nics.folder, ports() + WIRE, nics.configure({"read": numbered(100)})) as daemon:
        network.box.run("ip link set n1 down")
        wait_until(lambda: "port inside: the link is down" in daemon.log)
        daemon.stats_at_rest(0)
        nics.start_reading()
        assert nics.settle(daemon, 100)["drops"]["link_down"] == 100
    assert nics.sent() == []


def test_the_mtu_is_followed_as_far_as_the_buffers_go(nics, network):
    frames = numbered(10, 2014)
    with Daemon(nics.folder, ports() + WIRE, nics.configure({"read": frames})) as daemon:
        for interface in "n0", "n1":
            network.box.run(f"ip link set {interface} mtu 2000")
        wait_until(lambda: "port inside: the MTU is now 2000" in daemon.log)
        daemon.stats_at_rest(0)
        nics.start_reading()
        nics.settle(daemon, 10)
        network.box.run("ip link set n0 mtu 9000")
        wait_until(lambda: "n0 has MTU 9000, but the port carries only 2026" in daemon.log)
        assert daemon.request("/healthz")[0] == 503
    assert nics.sent() == frames
