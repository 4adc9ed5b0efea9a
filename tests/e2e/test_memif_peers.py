"""A memif peer comes and goes at any moment, which DPDK handles on its interrupt thread."""

import os
import signal
import socket

import pytest

from support import dpdk, pcaps
from support.bringup import bring_up
from support.daemon import Daemon, wait_until
from support.frames import numbered
from support.program import ON_GPU, TIMEOUT, gpuwire
from support.tools import preloaded

pytestmark = pytest.mark.skipif(ON_GPU, reason="only CPU threads touch memif's rings")

ONE_CORE = ("taskset", "-c", str(min(os.sched_getaffinity(0))))
SEND_AND_DISCARD = """
  - {name: send, from: outside, stages: [forward: {to: inside}]}
  - {name: discard, from: inside, stages: [drop]}"""


def flooding(folder, role, prefix=()):
    (folder / role).mkdir(exist_ok=True)
    ports = {"outside": "net_null0,size=1500", "inside": dpdk.memif(folder, role, ring_bits=14)}
    return Daemon(folder / role, dpdk.spec(ports, SEND_AND_DISCARD), prefix)


def memif_port(daemon):
    assert daemon.process.poll() is None
    return daemon.stats()["ports"]["inside"]


def kill_under_traffic(peer, daemon):
    before = memif_port(daemon)["received"]
    wait_until(lambda: memif_port(daemon)["received"] > before + 20_000)
    peer.kill()
    wait_until(lambda: not memif_port(daemon)["link_up"])


def test_the_daemon_outlives_peers_that_are_killed_under_traffic(folder):
    """On one core, the interrupt thread preempts the polling thread, often within a burst."""
    with flooding(folder, "server", ONE_CORE) as daemon:
        for _ in range(8):
            with flooding(folder, "client") as peer:
                kill_under_traffic(peer, daemon)


def test_a_server_starts_again_after_it_was_killed(folder):
    with flooding(folder, "server") as daemon:
        daemon.kill()
    assert (folder / "memif").is_socket()
    with flooding(folder, "server") as daemon, flooding(folder, "client") as peer:
        kill_under_traffic(peer, daemon)


@pytest.mark.parametrize("kind", ["live socket", "plain file"])
def test_a_server_removes_nothing_but_a_dead_socket(kind, folder):
    path = folder / "memif"
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as other:
        if kind == "live socket":
            other.bind(str(path))
            other.listen()
        else:
            path.write_text("kept")
        before = path.stat()
        (folder / "spec.yaml").write_text(
            dpdk.spec(
                {"outside": "net_null0", "inside": dpdk.memif(folder, "server")}, SEND_AND_DISCARD
            )
        )
        options = ["--device", "cpu", "--runtime-dir", folder / "run"]
        refused = gpuwire("run", folder / "spec.yaml", *options, status=1)
    assert "net_memif0" in refused.stderr
    assert path.stat() == before


def test_a_port_closes_while_its_peer_leaves(folder):
    """`bringup` has both ends, so by closing the first it leaves the second."""
    slowed = preloaded("slow_unmap", folder)
    report = bring_up(*dpdk.memif_cable(folder), "--seconds", "0", env=slowed)
    assert report.layers == ["PASS", "SKIP"] and report.results["jumbo frames"] == "PASS"


def test_a_port_is_polled_only_once_it_is_connected(folder):
    """A burst that spans the moment of connection may use a ring that was not yet mapped."""
    (folder / "in.pcap").write_bytes(pcaps.pcap(numbered(10)))
    ports = {
        "outside": {"driver": "pcap", "read": "in.pcap"},
        "inside": dpdk.memif(folder, "server"),
    }
    spec = dpdk.spec(
        ports, "[{name: a, from: outside, stages: [drop]}, {name: b, from: inside, stages: [drop]}]"
    )
    with Daemon(folder, spec, env=preloaded("no_bursts", folder)) as daemon:
        daemon.stats_at_rest(10)
        with flooding(folder, "client"):
            assert daemon.process.wait(TIMEOUT) == -signal.SIGABRT
