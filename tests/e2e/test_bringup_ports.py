"""`bringup` on xdp and dpdk ports. A veth pair, or a memif socket, is the cable."""

import json
import signal
import subprocess

import pytest

from support import dpdk
from support.bringup import bring_up
from support.daemon import wait_until
from support.program import GPUWIRE, ON_GPU, TIMEOUT

pytestmark = pytest.mark.skipif(ON_GPU, reason="the ConnectX test covers the GPU's layers")


def cable(network, queues=1):
    counts = f"numrxqueues {queues} numtxqueues {queues}"
    network.box.run(f"ip link add v0 {counts} type veth peer name v1 {counts}")
    return network.box.prefix


def settings(network):
    links = [json.loads(network.box.run(f"ip -j link show v{i}").stdout)[0] for i in (0, 1)]
    return [(link["mtu"], "UP" in link["flags"], "xdp" in link) for link in links]


@pytest.mark.parametrize("queues", [1, 2])
def test_xdp_ports_that_are_down_pass_and_are_left_as_they_were(network, queues):
    report = bring_up("v0", "v1", prefix=cable(network, queues))
    assert report.layers == ["PASS", "SKIP"]
    assert report.features == ["PASS" if queues > 1 else "SKIP"] + ["PASS"] * 5
    assert "of 128 other frames, 0 reached" in report.findings["rules"]
    jumbo = report.results["jumbo frames"], report.findings["jumbo frames"]
    assert jumbo[0] == "PASS" or (jumbo[0] == "SKIP" and "9000" in jumbo[1])
    assert settings(network) == [(1500, False, False)] * 2


def test_dpdk_ports(folder):
    report = bring_up(*dpdk.memif_cable(folder))
    assert report.layers == ["PASS", "SKIP"] and set(report.features) == {"PASS"}
    assert report.findings["jumbo frames"].startswith("9014 bytes")


def through_a_bridge(network):
    """b0 and b1 lead to a bridge, whose ports are down."""
    network.client.run("ip link add br0 type bridge")
    network.server.run(f"ip link set s0 netns {network.client.name}")
    for end in ("c0", "s0"):
        network.client.run(f"ip link set {end} down master br0")
    network.client.run("ip link set br0 up")


def test_a_late_link_is_awaited(network):
    through_a_bridge(network)
    network.client.run("ip link set c0 up")
    options = ["--seconds", "0", "--frames", "100"]
    failed = bring_up("b0", "b1", "--wait", "1", prefix=network.box.prefix, status=1)
    assert "b1 has no link after 1 s" in failed.text
    command = [*network.box.prefix, GPUWIRE, "bringup", "b0", "b1", "--device", "cpu", *options]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as run:
        try:
            assert any("the link is down" in line for line in run.stdout)
            network.client.run("ip link set s0 up")
            assert next(line for line in run.stdout if "CPU engine" in line).startswith("PASS")
        finally:
            run.kill()


def test_an_interrupt_restores_the_interfaces(network):
    command = [*cable(network), GPUWIRE, "bringup", "v0", "v1", "--frames", "1000000000"]
    with subprocess.Popen([*command, "--device", "cpu"], stdout=subprocess.PIPE, text=True) as run:
        try:
            wait_until(lambda: settings(network) == [(1500, True, True)] * 2)
            run.send_signal(signal.SIGINT)
            assert "interrupted" in run.communicate(timeout=TIMEOUT)[0] and run.returncode == 1
        finally:
            run.kill()
    assert settings(network) == [(1500, False, False)] * 2


def test_what_is_no_connectx_or_no_interface_is_named(network):
    report = bring_up("v0", "v9", "--driver", "mlx5", prefix=cable(network), status=1)
    assert report.results["v0"] == "FAIL" and "there is no interface" in report.findings["v9"]
    assert set(report.layers + report.features) == {"SKIP"}
