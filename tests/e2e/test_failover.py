"""The GPU faults or stalls, and the CPU takes over."""

import filecmp
import os
import random
import re
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from support import connectx, dpdk, pcaps
from support.daemon import wait_until
from support.failover import PIPELINES, harm, mortal_daemon, provoke
from support.frames import ether, get, numbered
from support.jumbo import CHUNK_EDGES, noisy
from support.network import passing
from support.program import ON_GPU, PORTS, TIMEOUT
from support.quirks import with_quirks
from support.streams import Connection, cut

HEAD, TAIL = cut(get("/admin"), 20)


@pytest.mark.parametrize("mishap", ["fault", "stall"])
@pytest.mark.parametrize("network", [(2, 2)], indirect=True, ids=str)
def test_a_download_survives(network, folder, mishap):
    (folder / "big").write_bytes(random.Random(1).randbytes(20_000_000))
    client = network.tap(network.client, "c0")
    with (
        network.web_server(folder),
        mortal_daemon(folder, PORTS + PIPELINES, network.box.prefix) as daemon,
        ThreadPoolExecutor(1) as pool,
    ):
        download = pool.submit(network.curl, "/big", "--limit-rate", "4M", "-o", folder / "copy")
        before = wait_until(lambda: (s := daemon.stats())["packets"]["forwarded"] > 500 and s)
        print("gap:", provoke(daemon, client, mishap), "ms")
        assert not download.done()
        download.result()
        after = daemon.stats()
        status, words = daemon.request("/healthz")
        assert 'gpuwire_engine_failed_over{to="cpu"} 1' in daemon.request("/metrics")[1]
    assert filecmp.cmp(folder / "big", folder / "copy", shallow=False)
    assert (status, words[:24]) == (200, "degraded: the GPU failed")
    assert after["engine"]["device"] == "cpu" and "failover" in after["ports"]["inside"]["lost"]
    assert after["packets"]["forwarded"] > 20_000_000 / 1500 > before["packets"]["forwarded"]


@pytest.mark.parametrize("mishap", ["fault", "stall"])
def test_what_was_blocked_stays_blocked(network, folder, mishap):
    client, server = network.tap(network.client, "c0"), network.tap(network.server, "s0")
    halved, blocked, allowed, new = (Connection() for _ in range(4))
    first = [*halved.open(HEAD), *blocked.open(HEAD), *allowed.open(*cut(get(), 9))]
    tails = [halved.frame(20, TAIL), blocked.frame(20, TAIL)]
    onward = [allowed.frame(len(get()), get()), *new.open(HEAD)]
    with mortal_daemon(folder, PORTS + PIPELINES, network.box.prefix) as daemon:
        assert passing(client, server, [*first, tails[1]]) == first
        daemon.stats_at_rest(len(first) + 2)
        provoke(daemon, client, mishap)
        assert passing(client, server, [*tails, *onward, new.frame(20, TAIL), *tails]) == onward
        drops = daemon.stats_at_rest()["drops"]
        assert (drops["rule"], drops["undecided_gap"], drops["connection_blocked"]) == (3, 0, 3)

        daemon.spec.write_text(daemon.spec.read_text().replace("/admin*", "/other"))
        daemon.reload()
        later = Connection().open(HEAD, TAIL)
        assert passing(client, server, later) == later


def test_a_fault_that_is_reported_after_the_stall_timeout_is_named(network, folder):
    env = os.environ | {"MORTAL_GPU_REPORT": str(folder)}
    sooner_than_cuda = {"stall_timeout": "50ms"} if ON_GPU else {}
    with mortal_daemon(
        folder, PORTS + PIPELINES, network.box.prefix, env, **sooner_than_cuda
    ) as daemon:
        provoke(daemon, network.tap(network.client, "c0"), "fault")
        assert "illegal memory access" in daemon.request("/healthz")[1]
    assert "no progress" not in daemon.log


@pytest.mark.skipif(ON_GPU, reason="a real driver's report cannot be held back")
def test_a_fault_that_is_reported_during_the_exit_is_logged(network, folder):
    env = os.environ | {"MORTAL_GPU_REPORT": str(folder)}
    with mortal_daemon(
        folder, PORTS + PIPELINES, network.box.prefix, env, stall_timeout="1h"
    ) as daemon:
        daemon.process.send_signal(signal.SIGUSR1)
        wait_until(lambda: daemon.request("/healthz")[0] == 503)
    assert "while stopping: an illegal memory access" in daemon.log


@pytest.mark.skipif(ON_GPU, reason="a real driver's report cannot be held back")
def test_a_health_check_that_waits_for_the_failover_hears_of_the_new_engine(network, folder):
    report = folder / "report"
    env = os.environ | {"MORTAL_GPU_REPORT": str(report)}
    with (
        mortal_daemon(folder, PORTS + PIPELINES, network.box.prefix, env) as daemon,
        socket.socket(socket.AF_UNIX) as client,
    ):
        daemon.process.send_signal(signal.SIGUSR1)
        wait_until(lambda: os.path.lexists(daemon.runtime_dir / "flows.new"))
        client.settimeout(TIMEOUT)
        client.connect(str(daemon.socket))
        client.sendall(b"GET /healthz HTTP/1.0\r\n\r\n")
        report.touch()
        with client.makefile() as answer:
            head, words = answer.read().split("\n\n")
    assert (head.split()[1], words[:24]) == ("200", "degraded: the GPU failed")


@pytest.mark.skipif(ON_GPU, reason="a real driver's report cannot be held back")
def test_the_successors_table_is_made_ready_before_the_kernel_has_ended(network, folder):
    client, server = network.tap(network.client, "c0"), network.tap(network.server, "s0")
    blocked = [Connection() for _ in range(2000)]
    requests = [frame for connection in blocked for frame in connection.send(get("/admin"))]
    report = folder / "report"
    env = os.environ | {"MORTAL_GPU_REPORT": str(report)}
    with mortal_daemon(folder, PORTS + PIPELINES, network.box.prefix, env) as daemon:
        assert passing(client, server, requests) == []
        before = daemon.resident_mib
        daemon.process.send_signal(signal.SIGUSR2)
        wait_until(lambda: daemon.resident_mib > before + 4)  # 2,000 flows lie in 1,500 pages
        assert "gap" not in daemon.log
        report.touch()
        wait_until(lambda: "the CPU engine has taken over" in daemon.log)
        rest = [connection.frame(len(get("/admin")), get()) for connection in blocked]
        assert passing(client, server, rest) == []


@pytest.mark.skipif(ON_GPU, reason="the driver's own memory changes as well")
def test_a_few_flows_do_not_have_the_successors_whole_table_cleared(network, folder):
    client, server = network.tap(network.client, "c0"), network.tap(network.server, "s0")
    with mortal_daemon(folder, PORTS + PIPELINES, network.box.prefix, flows=1 << 20) as daemon:
        for _ in range(60):
            assert passing(client, server, Connection().send(get("/admin"))) == []
        before = daemon.resident_mib
        provoke(daemon, client, "fault")
        assert daemon.resident_mib < before + 50  # 60 huge pages would be 120


def test_the_mirror_is_pinned_once_there_is_a_filter(network, folder):
    client, server = network.tap(network.client, "c0"), network.tap(network.server, "s0")
    unfiltered = re.sub(r".*http_filter.*\n", "", PORTS + PIPELINES)
    blocked = Connection()
    with mortal_daemon(folder, unfiltered, network.box.prefix, flows=1 << 20) as daemon:
        spec, before = daemon.spec.read_text(), daemon.resident_mib
        daemon.spec.write_text(spec.replace(unfiltered, PORTS + PIPELINES))
        daemon.reload()
        assert daemon.resident_mib > before + 30  # 32 bytes a flow
        assert passing(client, server, blocked.send(get("/admin"))) == []
        daemon.stats_at_rest(2)
        provoke(daemon, client, "fault")
        assert passing(client, server, [blocked.frame(len(get("/admin")), get())]) == []
        wait_until(lambda: daemon.stats()["flows"]["live"] == 1)


@pytest.mark.parametrize("on_failure", ["bypass", "drop"])
def test_other_ways_to_fail(network, folder, on_failure):
    client, server = network.tap(network.client, "c0"), network.tap(network.server, "s0")
    frames = Connection().open(HEAD + TAIL)
    with mortal_daemon(
        folder, PORTS + PIPELINES, network.box.prefix, on_failure=on_failure
    ) as daemon:
        provoke(daemon, client, "fault")
        if on_failure == "bypass":
            assert passing(client, server, frames) == frames
        else:
            client.send(frames)
            wait_until(lambda: daemon.stats()["drops"]["engine_failed"] == 2)
            assert daemon.stats()["packets"]["forwarded"] == 0
        assert daemon.request("/healthz")[0] == 503
        assert daemon.stats()["engine"]["failed_over"][on_failure] == 1


def test_a_stalled_kernel_does_not_hold_up_the_exit(network, folder):
    with mortal_daemon(folder, PORTS + PIPELINES, network.box.prefix, stall_timeout="1h") as daemon:
        harm(daemon, network.tap(network.client, "c0"), "stall")
        wait_until(lambda: daemon.request("/healthz") == (503, "a worker is making no progress\n"))
    assert "the GPU failed" not in daemon.log


def test_dpdk_ports_carry_on(network, folder):
    client, server = network.tap(network.client, "c0"), network.tap(network.server, "s0")
    ports = {
        "outside": {"device": "net_af_packet0,iface=b0"},
        "inside": {"device": "net_af_packet1,iface=b1"},
    }
    spec = dpdk.spec(ports, PIPELINES.removeprefix("pipelines:"))
    frames = numbered(9000)[1:]
    with mortal_daemon(folder, spec, network.box.prefix) as daemon:
        assert passing(client, server, frames[:100]) == frames[:100]
        provoke(daemon, client, "fault")
        for at in range(0, len(frames), 100):
            assert passing(client, server, frames[at : at + 100]) == frames[at : at + 100]


def test_connectx_ports_are_opened_again_on_host_memory(network, folder):
    client, server = network.tap(network.client, "c0"), network.tap(network.server, "s0")
    nics = connectx.Nics(network, folder)
    prefix = nics.configure(*({"wire": name, "write": None} for name in ("b0", "b1")), delays=False)
    ports = connectx.ports(**({} if ON_GPU else {"memory": "host", "doorbell": "cpu"}))
    frames = numbered(100)[1:]
    with mortal_daemon(folder, ports + PIPELINES, prefix) as daemon:
        nics.start_reading()
        assert passing(client, server, frames) == frames
        provoke(daemon, client, "fault")
        assert passing(client, server, frames) == frames
        assert daemon.stats()["ports"]["outside"]["gpu_memory"] == 0

        narrower = daemon.spec.read_text().replace(
            "from: outside", "from: outside\n    match: {protocol: udp}"
        )
        daemon.spec.write_text(narrower)
        assert "flow rules in the NIC of port 'outside'" in daemon.reload(status=2).stderr
    assert nics.report()["violation"] is None


@pytest.mark.skipif(ON_GPU, reason="a port that reads a file takes no frame from the test")
def test_a_port_that_reads_a_file_ends_the_run(folder):
    (folder / "in").write_bytes(pcaps.pcap(numbered(10)))
    ports = "version: 1\nports: {outside: {driver: pcap, read: in, loop: true}, "
    ports += "inside: {driver: pcap}}\n"
    with mortal_daemon(folder, ports + PIPELINES) as daemon:
        daemon.process.send_signal(signal.SIGUSR1)
        assert daemon.process.wait(30) == 1
    assert "the CPU cannot take over: port 'outside' reads a file" in daemon.log


def test_waiting_packets_are_written_off_and_schedules_go_on(network, folder):
    spec = PORTS + PIPELINES.replace(
        "pipelines:\n",
        """pipelines:
  - name: parked
    from: outside
    match: {ethertype: 0x9000}
    stages: [forward: {to: inside, schedule: {delay: 1min}}]
  - name: delayed
    from: outside
    match: {ethertype: 0x88b5}
    stages: [forward: {to: inside, schedule: {delay: 1ms}}]
""",
    )
    client, server = network.tap(network.client, "c0"), network.tap(network.server, "s0")
    with mortal_daemon(folder, spec, network.box.prefix) as daemon:
        client.send([ether(type=0x9000) / bytes(46)] * 30)
        wait_until(lambda: daemon.stats()["packets"]["received"] == 30)
        provoke(daemon, client, "fault")
        client.send(numbered(50))
        assert server.receive(50) == numbered(50)
        assert daemon.stats_at_rest(80)["drops"]["stopped"] == 30


def test_the_cpu_takes_a_jumbo_port_over(jumbo, folder, ends):
    frames = noisy(CHUNK_EDGES)
    with mortal_daemon(folder, PORTS + PIPELINES, jumbo.box.prefix) as daemon:
        assert passing(*ends, frames) == frames
        daemon.stats_at_rest(len(frames) + 1)
        provoke(daemon, ends[0], "stall")
        assert passing(*ends, frames) == frames
        assert daemon.stats_at_rest()["ports"]["outside"]["lost"]["failover"] <= 1


@pytest.mark.parametrize("network", [(2, 2)], indirect=True, ids=str)
def test_a_failover_waits_for_a_busy_queue_alone_and_feeds_the_watchdog(network, folder, ends):
    env = with_quirks(busy=folder / "busy") | {"NOTIFY_SOCKET": str(folder / "notify")}
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(env["NOTIFY_SOCKET"])
        with mortal_daemon(folder, PORTS + PIPELINES, network.box.prefix, env) as daemon:
            (folder / "busy").touch()
            harm(daemon, ends[0], "stall")
            wait_until(lambda: daemon.log.count("bound queue 0") == 3)
            manager.setblocking(False)
            with suppress(BlockingIOError):
                while manager.recv(4096):
                    pass
            manager.settimeout(30)
            assert [manager.recv(4096) for _ in range(3)] == [b"WATCHDOG=1"] * 3
            assert "after a gap" not in daemon.log
            (folder / "busy").unlink()
            wait_until(lambda: "after a gap" in daemon.log)
            assert passing(*ends, numbered(9)[1:]) == numbered(9)[1:]
    assert daemon.log.count("bound queue 0") == 4
