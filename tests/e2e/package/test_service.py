"""The package, installed with dpkg in a container that runs a real systemd."""

import json
import os
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.container import Container
from support.daemon import wait_until
from support.frames import get, numbered
from support.network import SERVER_IP
from support.probe import Probe
from support.program import pipeline

pytestmark = pytest.mark.package

SPEC_PATH = "/etc/gpuwire/gpuwire.yaml"
CURL = "curl -sS --fail --noproxy '*' --max-time 20"
CAP_NET_ADMIN, CAP_NET_RAW, CAP_IPC_LOCK, CAP_BPF = 12, 13, 14, 39


@pytest.fixture
def box(deb, folder, network):
    with Container(folder, network.box) as container:
        shutil.copy(deb, container.root / "opt/gpuwire.deb")
        container.run("dpkg --no-triggers -i /opt/gpuwire.deb")
        yield container


def start_web_filter(box):
    box.run(f"""cp /usr/share/gpuwire/pipelines/blocked-hosts.txt /etc/gpuwire
        sed 's/eth1/b0/; s/eth2/b1/' /usr/share/gpuwire/pipelines/web-filter.yaml >{SPEC_PATH}
        systemctl enable --now gpuwire""")


def drops(box):
    return json.loads(box.run("gpuwire stats --json").stdout)["drops"]


def is_attached(network):
    return "xdp" in network.box.run("ip link show b0").stdout


def test_it_starts_unprivileged_filters_and_stops_clean(box, network, folder):
    assert box.show("ActiveState") == "inactive"
    start_web_filter(box)
    lines = box.run(f"cat /proc/{box.show('MainPID')}/status").stdout.splitlines()
    process = {key: value.split() for key, _, value in (line.partition(":") for line in lines)}
    assert set(process["Uid"]) == {box.run("id -u gpuwire").stdout.strip()} != {"0"}
    needed = sum(1 << bit for bit in (CAP_NET_ADMIN, CAP_NET_RAW, CAP_IPC_LOCK, CAP_BPF))
    assert int(process["CapEff"][0], 16) == int(process["CapBnd"][0], 16) == needed
    assert process["NoNewPrivs"] == ["1"]

    site = folder / "site"
    site.mkdir()
    for name in ("page", "admin"):
        (site / name).write_text("served")
    with network.web_server(site) as requests:
        assert network.curl("/page").stdout == "served"
        assert network.curl("/admin", seconds=1, check=False).returncode
        assert "/admin" not in requests.read_text()

    def status_shows_the_counters():
        as_nobody = "setpriv --reuid 65534 --regid 65534 --clear-groups"
        packets = json.loads(box.run(f"{as_nobody} gpuwire stats --json").stdout)["packets"]
        wanted = "{received} received, {forwarded} forwarded, {dropped} dropped".format(**packets)
        return packets["dropped"] and box.show("StatusText").endswith(wanted)

    wait_until(status_shows_the_counters)
    assert 'rule="no-admin"}' in box.run(f"{CURL} http://127.0.0.1:9787/metrics").stdout
    assert network.box.run("ss -Hltn").stdout.split()[3::5] == ["127.0.0.1:9787"]
    assert is_attached(network)

    box.run("systemctl stop gpuwire")
    assert (box.show("Result"), box.show("ExecMainStatus")) == ("success", "0")
    assert not is_attached(network)
    assert box.run("ls /run/gpuwire").stdout.split() == ["flows"]
    wait_until(lambda: box.show("ActiveState", "gpuwire.socket") == "inactive")

    (ready,) = box.journal("GPUWIRE_EVENT=ready")
    assert ready["MESSAGE"] == "ready, with 1 worker"
    assert (ready["PRIORITY"], ready["GPUWIRE_DEVICE"]) == ("5", "cpu")
    assert ready["GPUWIRE_SPEC"] == SPEC_PATH
    assert box.journal("-p warning") == []


def test_it_reloads_and_the_watchdog_restarts_it_when_frozen(box, network):
    box.write(
        "/etc/systemd/system/gpuwire.service.d/soon.conf", "[Service]\nWatchdogSec=2\nLimitCORE=0\n"
    )
    box.write(SPEC_PATH, pipeline(match={"vlan": 5}))
    box.run("systemctl daemon-reload; systemctl start gpuwire")
    client, server = network.tap(network.client, "c0"), network.tap(network.server, "s0")
    first = box.show("MainPID")

    box.write(SPEC_PATH, pipeline(match={"vlan": "none"}))
    box.run("systemctl reload gpuwire")
    box.write(SPEC_PATH, "version: 2\n")
    box.run("systemctl reload gpuwire", status=1)
    box.write(SPEC_PATH, pipeline())
    client.send(numbered(100))
    assert server.receive(100) == numbered(100)
    assert len(box.journal("GPUWIRE_EVENT=reloaded")) == 1

    box.run("sleep 3")
    assert box.show("MainPID") == first
    box.run(f"kill -STOP {first}")
    wait_until(lambda: box.show("NRestarts") == "1" and box.show("SubState") == "running")
    assert "Watchdog timeout" in box.run("journalctl -u gpuwire").stdout
    client.send(numbered(100))
    assert server.receive(100) == numbered(100)


def test_a_bad_spec_is_tried_once_even_while_scraped(box):
    box.write(SPEC_PATH, "version: 2\n")
    # Starting the socket does not wait for the service, so the request may well be queued on it.
    box.run(f"systemctl start gpuwire.socket; {CURL} http://127.0.0.1:9787/metrics", None)
    wait_until(lambda: box.show("ActiveState") == "failed")
    box.run(f"{CURL} http://127.0.0.1:9787/metrics", status=7)  # refused
    assert (box.show("ActiveState"), box.show("NRestarts")) == ("failed", "0")
    (entry,) = box.journal()
    assert (entry["PRIORITY"], entry["GPUWIRE_EVENT"]) == ("3", "refused")
    assert entry["MESSAGE"].startswith(f"{SPEC_PATH}:1:10: version cannot be '2'")

    box.write(SPEC_PATH, pipeline(match={"vlan": []}))
    box.run(f"systemctl start gpuwire.socket; {CURL} http://127.0.0.1:9787/healthz")
    (warning,) = box.journal("PRIORITY=4")
    assert "matches nothing" in warning["MESSAGE"]


def test_it_comes_back_after_a_kill_and_an_upgrade_and_goes_with_the_package(box, network):
    box.write(SPEC_PATH, pipeline())
    box.run("systemctl enable --now gpuwire")
    client, server = network.tap(network.client, "c0"), network.tap(network.server, "s0")
    for upset in ("kill -KILL {}", "dpkg --no-triggers -i /opt/gpuwire.deb"):
        old = box.show("MainPID")
        box.run(upset.format(old))
        wait_until(lambda old=old: box.show("MainPID") not in (old, "0"))
        wait_until(lambda: box.show("SubState") == "running")
        box.run(f"{CURL} http://127.0.0.1:9787/healthz")
        client.send(numbered(100))
        assert server.receive(100) == numbered(100)

    box.run("dpkg --no-triggers --purge gpuwire")
    assert not is_attached(network)
    assert box.run("find /etc /usr/bin /usr/lib/systemd -name 'gpuwire*'").stdout == ""


def test_installing_a_package_barely_interrupts_the_traffic(box, network, folder):
    start_web_filter(box)
    old = box.show("MainPID")
    site = folder / "site"
    site.mkdir()
    (site / "big").write_bytes(os.urandom(20 << 20))
    with network.web_server(site) as requests, ThreadPoolExecutor() as threads:
        blocked = network.client.call(lambda: socket.create_connection((SERVER_IP, 8000)))
        blocked.sendall(get("/admin"))  # which Linux goes on retransmitting
        wait_until(lambda: drops(box)["rule"])
        download = threads.submit(network.curl, "/big", "--limit-rate", "3M", "-o", folder / "got")
        with Probe(network) as probe:
            box.run("dpkg --no-triggers -i /opt/gpuwire.deb")
        download.result()
        assert (folder / "got").read_bytes() == (site / "big").read_bytes()
        blocked.close()
        wait_until(lambda: drops(box)["connection_blocked"])
        assert drops(box)["rule"] == 0 and "/admin" not in requests.read_text()

    print(probe.summary)
    assert box.show("MainPID") not in (old, "0") and box.show("NRestarts") == "0"
    (lost,) = (entry for entry in box.journal() if "changed hands" in entry["MESSAGE"])
    assert probe.received and probe.lost <= int(lost["MESSAGE"].split()[0]) + 1
    assert box.journal("GPUWIRE_EVENT=stopping") == box.journal("-p warning") == []
    box.run(f"{CURL} http://127.0.0.1:9787/healthz; systemctl reload gpuwire")

    # A bad spec keeps the old daemon, and systemd watches over whichever runs.
    new = box.show("MainPID")
    box.run(f"cp {SPEC_PATH} /opt/good; echo 'mistake: 1' >>{SPEC_PATH}")
    assert "still runs" in box.run("dpkg --no-triggers -i /opt/gpuwire.deb").stderr
    assert box.show("MainPID") == new
    box.run(f"cp /opt/good {SPEC_PATH}; kill -KILL {new}")
    wait_until(lambda: box.show("NRestarts") == "1" and box.show("SubState") == "running")
    box.run("gpuwire upgrade; systemctl stop gpuwire")
    assert box.show("Result") == "success" and not is_attached(network)
    assert "not our child" not in box.run("journalctl -u gpuwire").stdout


def test_a_bypass_works_in_the_sandbox_after_an_upgrade_and_a_kill(box, network):
    box.write("/etc/systemd/system/gpuwire.service.d/stay.conf", "[Service]\nRestart=no\n")
    box.write(SPEC_PATH, "engine: {on_stop: bypass}\n" + pipeline())
    client, server = network.tap(network.client, "c0"), network.tap(network.server, "s0")
    box.run("systemctl daemon-reload")
    for ending in ("systemctl stop gpuwire", "systemctl kill -s KILL --kill-whom=main gpuwire"):
        box.run(f"systemctl start gpuwire; gpuwire upgrade; {ending}")
        wait_until(lambda: box.show("ActiveState") in ("inactive", "failed"))
        assert "xdpgeneric" in network.box.run("ip link show b0").stdout
        client.send(numbered(100))
        assert server.receive(100) == numbered(100)


def test_the_tcp_socket_can_be_moved_or_turned_off(box, network):
    box.write(SPEC_PATH, pipeline())
    box.run("systemctl start gpuwire")
    drop_in = "[Socket]\nListenStream=127.0.0.2:9787\n"
    box.write("/etc/systemd/system/gpuwire.socket.d/more.conf", drop_in)
    box.run("systemctl daemon-reload; systemctl restart gpuwire")
    for address in ("127.0.0.1", "127.0.0.2"):
        box.run(f"{CURL} http://{address}:9787/healthz")

    box.run("systemctl stop gpuwire; systemctl mask gpuwire.socket; systemctl start gpuwire")
    box.run("gpuwire stats")
    assert network.box.run("ss -Hltn").stdout == ""


def test_dpdk_runs_in_the_sandbox(box, network):
    spec = pipeline().replace("xdp, interface: b0", "dpdk, device: 'net_af_packet0,iface=b0'")
    box.write(
        SPEC_PATH, spec.replace("xdp, interface: b1", "dpdk, device: 'net_af_packet1,iface=b1'")
    )
    box.run("systemctl start gpuwire")
    server = network.tap(network.server, "s0")
    network.tap(network.client, "c0").send(numbered(100))
    assert server.receive(100) == numbered(100)


def test_placement_is_allowed_in_the_sandbox(box):
    allowed = set(box.show("SystemCallFilter").split())
    assert {"sched_setaffinity", "set_mempolicy", "mbind", "mlock", "memfd_create"} <= allowed
    assert box.show("DevicePolicy") == "auto" and box.show("DeviceAllow") == ""
