"""`gpuwire upgrade`: a new process takes over the ports and the flows, or the old one goes on."""

import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import edge
from support.daemon import wait_until
from support.frames import get, numbered
from support.network import passing
from support.probe import Probe
from support.program import (
    GPUWIRE,
    ON_GPU,
    TIMEOUT,
    gpuwire,
    pipeline,
    with_engine,
    with_way_back,
)
from support.streams import Connection, cut
from support.taps import PORTS
from support.upgrade import UpgradedDaemon

FILTER = {"http_filter": {"rules": [{"path": "/admin", "action": "drop"}]}}
SPEC = with_engine(pipeline(FILTER), flows=1000, stall_timeout="30s")
SPEC = SPEC.replace("interface: b0", "interface: b0, mtu: 1400")


def test_flows_and_settings_pass_from_each_daemon_to_the_next(folder, network, ends):
    blocked = Connection().open(get("/admin"), get())
    halved = Connection().open(*cut(get("/admin"), 8))
    allowed = Connection().open(*cut(get(), 8))
    with UpgradedDaemon(folder, SPEC, prefix=network.box.prefix) as daemon:
        assert passing(*ends, blocked[:2] + halved[:2] + allowed[:2]) == [
            *blocked[:1],
            *halved[:2],
            *allowed[:2],
        ]
        for _ in range(2):
            daemon.install()
            daemon.upgrade()
        assert passing(*ends, [blocked[2], halved[2], allowed[2]]) == [allowed[2]]
        assert daemon.request("/healthz") == (200, "ok\n")
        daemon.reload()
        assert "mtu 1400 xdp" in network.box.run("ip link show b0").stdout
        daemon.end_successors(signal.SIGTERM)
        assert "Sanitizer" not in daemon.log
    assert "mtu 1500 qdisc" in network.box.run("ip link show b0").stdout


def test_a_download_goes_on_and_every_lost_packet_is_counted(folder, network):
    """With -s it prints the gap, which is that of the default table's size."""
    spec = with_way_back(pipeline(FILTER))
    (folder / "big").write_bytes(os.urandom(6 << 20))
    with (
        UpgradedDaemon(folder, spec, prefix=network.box.prefix) as daemon,
        network.web_server(folder) as requests,
        ThreadPoolExecutor(1) as thread,
    ):
        download = thread.submit(network.curl, "/big", "--limit-rate", "2M", "-o", folder / "got")
        wait_until(lambda: "/big" in requests.read_text())
        with Probe(network) as probe:
            daemon.upgrade()
            download.result()
        assert daemon.stats()["packets"]["dropped"] == 0
    print(probe.summary)
    assert (folder / "got").read_bytes() == (folder / "big").read_bytes()
    assert (
        probe.received and probe.lost <= int(re.search(r"(\d+) .*changed hands", daemon.log)[1]) + 1
    )


def test_the_reason_for_the_device_passes_on(folder, network):
    with UpgradedDaemon(folder, SPEC, prefix=network.box.prefix, device="auto") as daemon:
        before = daemon.stats()["engine"]
        daemon.upgrade()
        assert daemon.stats()["engine"] == before


def test_connections_pass_on_too(folder, network, ends):
    with UpgradedDaemon(folder, edge.SMALL, prefix=network.box.prefix) as daemon:
        edge.open_connections(ends)
        daemon.upgrade()
        edge.assert_remembered(ends)


def test_sets_pass_on_too(folder, network, ends):
    rule = {"dst": {"set": "banned"}, "action": "drop"}
    spec = "sets: {banned: {type: address}}\n" + pipeline({"acl": {"rules": [rule]}})
    with UpgradedDaemon(folder, spec, prefix=network.box.prefix) as daemon:
        for verb, passed in ("add", 0), ("remove", 1):
            gpuwire("set", verb, "banned", "203.0.113.2", "--runtime-dir", daemon.runtime_dir)
            daemon.upgrade()
            assert len(passing(*ends, [Connection().syn()])) == passed


def test_the_old_daemon_goes_on_if_the_new_one_fails(folder, network, ends):
    blocked = Connection().open(get("/admin"), get())
    with UpgradedDaemon(folder, SPEC, prefix=network.box.prefix) as daemon:
        passing(*ends, blocked[:2])
        daemon.reload()
        daemon.write_spec(SPEC + "mistake: 1\n")
        assert "mistake" in daemon.upgrade(status=2)
        daemon.write_spec(SPEC.replace("1400", "1300"))
        assert "needs a restart" in daemon.upgrade(status=2)
        daemon.install("exit 3")
        assert "without saying why" in daemon.upgrade(status=1)
        daemon.program.unlink()
        assert "No such file" in daemon.upgrade(status=1)
        daemon.install()
        daemon.write_spec(SPEC + "audit: {file: absent/audit.json}\n")
        assert "absent/audit.json': No such file" in daemon.upgrade(status=1)
        assert "changed hands" not in daemon.log

        # A log is rotated only once the old daemon has given up its queues.
        too_long_to_rotate = folder / ("a" * 250)
        too_long_to_rotate.write_text("{}\n")
        daemon.write_spec(SPEC + f"audit: {{file: {too_long_to_rotate.name}}}\n")
        assert "File name too long" in daemon.upgrade(status=1)
        wait_until(lambda: daemon.log.count("gpuwire: ready") == 2)
        assert "more are lost" in daemon.log and "shared memory" not in daemon.log
        for _ in range(3):
            daemon.reload(SPEC)
        assert passing(*ends, [blocked[2], *numbered(9)[1:]]) == numbered(9)[1:]
        assert daemon.request("/healthz") == (200, "ok\n")
    assert "mtu 1500 qdisc" in network.box.run("ip link show b0").stdout


@pytest.mark.skipif(ON_GPU, reason="it uses the stand-in for a GPU")
@pytest.mark.parametrize("cause", ["a reload", "the GPU has failed"])
def test_a_cancelled_successor_leaves_no_file_behind(folder, network, cause):
    options = {"source": GPUWIRE.parent / "tests/mortal-gpu", "device": "gpu"}
    with (
        UpgradedDaemon(folder, SPEC, prefix=network.box.prefix, **options) as daemon,
        ThreadPoolExecutor(1) as thread,
    ):
        unpublished = daemon.runtime_dir / "flows.new"
        daemon.install(f"touch {unpublished}; exec sleep {TIMEOUT}")
        upgrade = thread.submit(daemon.upgrade, status=1)
        wait_until(unpublished.exists)
        if cause == "a reload":
            daemon.reload()
        else:
            daemon.process.send_signal(signal.SIGUSR1)
        assert cause in upgrade.result()
        assert daemon.request("/healthz")[0] == 200
        assert not unpublished.exists()


def test_other_drivers_need_a_restart(folder):
    os.mkfifo(folder / "in.pcap")
    spec = f"{PORTS}pipelines: [{{name: all, from: outside, stages: [drop]}}]\n"
    with UpgradedDaemon(folder, spec, device="cpu") as daemon:
        assert "needs a restart: port 'outside': its driver is pcap" in daemon.upgrade(status=2)
