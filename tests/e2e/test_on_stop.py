"""What the links do while no daemon runs, and while one of a pair is down."""

import json
import re
import signal

import pytest

from support.daemon import Daemon, wait_until
from support.frames import get, numbered
from support.network import passing
from support.program import PORTS, gpuwire, with_engine
from support.streams import Connection

SPEC = f"""{PORTS}pipelines:
  - name: in
    from: outside
    stages: [acl: {{rules: [{{dst_port: 80, action: drop}}]}}, forward: {{to: inside}}]
  - {{name: out, from: inside, stages: [forward: {{to: outside}}]}}
"""
BLOCKED = Connection().open(get())


def daemon_with(folder, network, **engine):
    return Daemon(folder, with_engine(SPEC, **engine), prefix=network.box.prefix, device="cpu")


def link(host, interface):
    return json.loads(host.run(f"ip -j link show {interface}").stdout)[0]


def carriers(network):
    ends = (network.client, "c0"), (network.server, "s0")
    return ["LOWER_UP" in link(*end)["flags"] for end in ends]


def end(daemon, how, words):
    daemon.process.send_signal(how)
    daemon.process.wait()
    wait_until(lambda: words in daemon.log)


def test_a_bypass_carries_both_directions_until_the_next_start(folder, network, ends):
    for how in (signal.SIGTERM, signal.SIGKILL):
        with daemon_with(folder, network, on_stop="bypass") as daemon:
            assert passing(*ends, BLOCKED) == []
            one_way = daemon.spec.read_text().replace("forward: {to: outside}", "drop")
            assert "a restart, or 'gpuwire upgrade'" in daemon.reload(one_way, status=2).stderr
            end(daemon, how, "traffic passes unfiltered")
        assert passing(*ends, BLOCKED) == passing(*ends[::-1], BLOCKED) == BLOCKED
        assert "PROMISC" in link(network.box, "b0")["flags"]
    with daemon_with(folder, network):
        assert passing(*ends, BLOCKED) == []
    for interface in ("b0", "b1"):
        left = link(network.box, interface)
        assert "xdp" not in left and "PROMISC" not in left["flags"]


def test_a_bypass_is_named_with_a_remedy_that_works(folder, network):
    with daemon_with(folder, network, on_stop="bypass") as daemon:
        end(daemon, signal.SIGTERM, "traffic passes unfiltered")

    def doctor(runtime_dir, status):
        prefix = [*network.box.prefix, "env", f"RUNTIME_DIRECTORY={runtime_dir}"]
        done = gpuwire("doctor", daemon.spec, "--json", prefix=prefix, status=status)
        findings = json.loads(done.stdout)["findings"]
        return [each for each in findings if (each["check"], each["subject"]) == ("port", "b0")]

    bypass, *further_checks = doctor(daemon.runtime_dir, 0)
    assert "unfiltered" in bypass["text"] and further_checks
    elsewhere = ["--runtime-dir", folder / "other", "--device", "cpu"]
    refusal = gpuwire("run", daemon.spec, *elsewhere, prefix=network.box.prefix, status=1).stderr
    command = re.search(r"'(ip link .*)'", doctor(folder / "other", 1)[0]["remedy"])[1]
    assert command in refusal
    network.box.run(command)
    assert "xdp" not in link(network.box, "b0")


def test_the_plan_says_what_happens_without_a_daemon(folder):
    (folder / "spec").write_text(with_engine(SPEC, on_stop="bypass", on_link_down="partner_down"))
    plan = gpuwire("check", folder / "spec").stdout
    assert "traffic passes unfiltered" in plan and "takes its partner down" in plan


def test_the_links_are_down_until_the_next_start(folder, network):
    for how in (signal.SIGTERM, signal.SIGKILL):
        with daemon_with(folder, network, on_stop="link_down") as daemon:
            assert carriers(network) == [True, True]
            end(daemon, how, "the links are down")
        assert carriers(network) == [False, False]


def test_a_second_daemon_leaves_the_links_of_the_first_alone(folder, network):
    (folder / "second").mkdir()
    with daemon_with(folder, network):
        assert daemon_with(folder / "second", network, on_stop="link_down").start_and_stop() == 1
        assert carriers(network) == [True, True]


def test_a_link_takes_its_partner_down_and_up(folder, network):
    with daemon_with(folder, network, on_link_down="partner_down") as daemon:
        for host, interface in (network.client, "c0"), (network.server, "s0"):
            wait_until(lambda: daemon.request("/healthz")[0] == 200)
            host.run(f"ip link set {interface} down")
            wait_until(lambda: carriers(network) == [False, False])
            host.run(f"ip link set {interface} up")
            wait_until(lambda: carriers(network) == [True, True])
        wait_until(lambda: daemon.request("/healthz")[0] == 200)
        ends = network.tap(network.client, "c0"), network.tap(network.server, "s0")
        assert passing(*ends, numbered(9)[1:]) == numbered(9)[1:]
        network.client.run("ip link set c0 down")
        wait_until(lambda: carriers(network) == [False, False])
    assert carriers(network) == [False, True]


@pytest.mark.parametrize(
    "engine, old, new, cause",
    [
        ({"on_stop": "link_down"}, "xdp, interface: b1", "pcap, write: out", "needs xdp ports"),
        ({"on_stop": "bypass"}, "to: outside", "to: inside", "port 'outside' has no partner"),
        ({"on_link_down": "partner_down"}, "to: outside", "to: inside", "has no partner"),
    ],
)
def test_ports_that_do_not_suit_are_refused(folder, engine, old, new, cause):
    (folder / "spec").write_text(with_engine(SPEC.replace(old, new), **engine))
    assert cause in gpuwire("check", folder / "spec", status=2).stderr
