"""Links that change, the watchdog, and what a daemon shows of its queues."""

import os
import socket

import pytest

from support.daemon import Daemon, wait_until
from support.frames import get, numbered
from support.program import gpuwire, pipeline
from support.streams import Connection


def test_a_link_goes_down_and_up(network, folder):
    client = network.tap(network.client, "c0")
    with Daemon(folder, pipeline(), network.box.prefix) as daemon:
        for host, interface in ((network.server, "s0"), (network.box, "b1")):
            host.run(f"ip link set {interface} down")
            wait_until(
                lambda: daemon.request("/healthz") == (503, "port 'inside': the link is down\n")
            )
            assert daemon.stats()["ports"]["inside"]["link_up"] == 0
            client.send(numbered(10, length=70))
            host.run(f"ip link set {interface} up")
            wait_until(lambda: daemon.request("/healthz")[0] == 200)
            server = network.tap(network.server, "s0")
            client.send(numbered(100))
            while server.receive(1) != numbered(100)[-1:]:
                pass
    assert (
        daemon.log.count("port inside: the link is down") >= 2 <= daemon.log.count("the link is up")
    )


def test_links_that_have_just_come_up_are_not_called_down(network, folder):
    for state in "down", "up":
        network.client.run(f"ip link set c0 {state}")
        network.server.run(f"ip link set s0 {state}")
    with Daemon(folder, pipeline(), network.box.prefix) as daemon:
        assert daemon.request("/healthz")[0] == 200
    assert "the link is down" not in daemon.log


def test_an_interface_is_removed_and_comes_back(network, folder):
    with Daemon(folder, pipeline(), network.box.prefix) as daemon:
        network.box.run("ip link delete b1")
        wait_until(lambda: "port inside: b1 has been removed" in daemon.log)
        network.tap(network.client, "c0").send(numbered(3000))
        assert daemon.stats_at_rest(2049)["drops"]["link_down"] > 0
        assert daemon.request("/healthz")[0] == 503
        network.box.run("ip link add b1 type veth peer name b2")
        assert daemon.process.wait(30) == 1
    assert "b1 is back, and needs a restart" in daemon.log


def test_the_watchdog_is_fed(network, folder):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(folder / "notify"))
        manager.settimeout(20)
        env = os.environ | {"NOTIFY_SOCKET": str(folder / "notify")}
        with Daemon(folder, pipeline(), network.box.prefix, env) as daemon:
            messages = [manager.recv(999) for _ in range(6)]
            manager.close()
            daemon.stop()
    assert messages[0] == b"READY=1" and messages.count(b"WATCHDOG=1") >= 2


@pytest.mark.parametrize("network", [(3, 2)], indirect=True, ids=str)
def test_queues_latency_and_flows(network, folder):
    with Daemon(folder, pipeline("http_filter"), network.box.prefix) as daemon:
        frames = [frame for _ in range(200) for frame in Connection().open(get())]
        network.tap(network.client, "c0").send(frames)
        wait_until(lambda: daemon.stats()["flows"]["live"] == 200)
        stats = daemon.stats_at_rest(400)
        metrics = daemon.request("/metrics")[1]
        top = gpuwire(
            "top", "--count", 1, "--interval", "10ms", "--runtime-dir", daemon.runtime_dir
        ).stdout
    queues = stats["queues"]["outside"]
    assert list(queues) == ["0", "1", "2"] and sum(q["received"] for q in queues.values()) == 400
    assert {(q["waiting"], q["capacity"]) for q in queues.values()} == {(0, 4096)}
    latency = stats["latency"]
    assert sum(latency.values()) - latency["sum_ns"] == 400 < latency["sum_ns"]
    assert 'gpuwire_latency_seconds_bucket{le="+Inf"} 400\n' in metrics
    assert "flows 200 of" in top and "outside/2" in top and "latency" in top
