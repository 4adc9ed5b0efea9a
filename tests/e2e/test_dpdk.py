"""The daemon on DPDK's virtual devices."""

import json
import os
import random
import shutil
from pathlib import Path

import pytest
from scapy.layers.l2 import Dot1Q

from support import dpdk, pcaps
from support.daemon import Daemon, wait_until
from support.frames import ether, ip4, numbered, udp
from support.match_cases import FRAMES
from support.program import DEVICE, LAYOUT, ON_GPU, captured_frames, gpuwire, replay

ONE_WAY = dpdk.one_way()
REFLECT = "[{name: main, from: outside, stages: [checksum, forward: {to: outside}]}]"
JUDGE = """
  - name: web
    from: outside
    match: {protocol: tcp}
    stages:
      - checksum: {on_bad: fix}
      - http_filter: {rules: [{name: images, path: '*.png', action: drop}]}
      - forward: {to: inside}
  - {name: rest, from: outside, match: {ethertype: ipv4}, stages: [checksum, forward: {to: inside}]}
"""


def written(path):
    return [record.data for record in pcaps.read(path.read_bytes())]


def through_files(folder, spec, received):
    with Daemon(folder, spec) as daemon:
        stats = daemon.stats_at_rest(received)
    return stats, written(folder / "out.pcap")


@pytest.mark.parametrize("source", [captured_frames, FRAMES.values], ids=["captures", "crafted"])
def test_net_pcap_agrees_with_replay(folder, source):
    frames = list(source())
    spec = dpdk.spec(dpdk.files(folder, frames, mtu=9000), JUDGE)
    expected = replay(spec, frames)
    stats, sent = through_files(folder, spec, len(frames))

    assert sent == expected.frames and 0 < len(sent) < len(frames)
    assert stats["engine"]["device"] == DEVICE[:3]
    assert stats["packets"]["received"] == len(frames) and not dpdk.losses(stats)
    assert stats["packets"]["unmatched"] == expected.column("verdict").count("unmatched")
    for reason, count in stats["drops"].items():
        assert count == expected.column("reason").count(reason), reason


def test_mbufs_return_to_their_pool_whether_sent_or_dropped(folder):
    """Each kind of frame outnumbers the pool several times."""
    frames = numbered(40000)
    unmatched = bytes(ether() / ip4() / udp())
    ports = dpdk.files(folder, [each for frame in frames for each in (frame, unmatched)])
    spec = dpdk.spec(ports, dpdk.one_way(match={"ethertype": "0x88b5"}))
    stats, sent = through_files(folder, spec, 2 * len(frames))
    assert sent == frames and stats["packets"]["unmatched"] == len(frames)


def test_a_frame_may_arrive_in_an_mbuf_of_another_port(folder):
    """net_ring receives the very mbufs that are sent to it."""
    frames = numbered(40000)
    pipelines = """
  - {name: there, from: outside, stages: [forward: {to: ring}]}
  - {name: back, from: ring, stages: [forward: {to: inside}]}"""
    spec = dpdk.spec(dpdk.files(folder, frames) | {"ring": "net_ring0"}, pipelines)
    assert through_files(folder, spec, 2 * len(frames))[1] == frames


def test_frames_beyond_the_mtu_are_counted(folder):
    fitting, beyond_mtu, beyond_mbuf = (numbered(1, n)[0] for n in (9014, 9015, 20000))
    ports = dpdk.files(folder, [beyond_mbuf, beyond_mtu, fitting], mtu=9000)
    stats, sent = through_files(folder, dpdk.spec(ports, ONE_WAY), 2)
    assert sent == [fitting] and stats["drops"]["too_big"] == 1
    assert dpdk.losses(stats) == {("outside", "too_big"): 1}


@pytest.mark.parametrize(("sending_queues", "workers"), [(3, 3), (1, 1)])
def test_every_queue_is_served_in_order(folder, sending_queues, workers):
    frames = numbered(9000)
    for queue in range(3):
        (folder / f"in{queue}").write_bytes(pcaps.pcap(frames[queue::3]))
    reads = "".join(f",rx_pcap={folder}/in{queue}" for queue in range(3))
    writes = "".join(f",tx_pcap={folder}/out{queue}" for queue in range(sending_queues))
    ports = {
        "outside": {"device": f"net_pcap0{reads}", "queues": 3},
        "inside": {"device": f"net_pcap1{writes}", "queues": sending_queues},
    }
    with Daemon(folder, dpdk.spec(ports, ONE_WAY)) as daemon:
        assert daemon.stats_at_rest(len(frames))["engine"]["workers"] == workers
    for queue in range(3):
        own = set(frames[queue::3])
        sent = written(folder / f"out{queue % sending_queues}")
        assert [frame for frame in sent if frame in own] == frames[queue::3]


@pytest.mark.parametrize("other", ["outside", "inside"])
def test_frames_are_copied_to_and_from_another_driver(folder, other):
    frames = numbered(20000, length=61) + numbered(10, length=1514)
    ports = dpdk.files(folder, frames)
    assert "a copy" not in check(folder, dpdk.spec(ports, ONE_WAY)).stdout
    file = {"read": "in.pcap"} if other == "outside" else {"write": "out.pcap"}
    spec = dpdk.spec(ports | {other: {"driver": "pcap", **file}}, ONE_WAY)
    assert "a copy" in check(folder, spec).stdout
    assert through_files(folder, spec, len(frames))[1] == frames


def promiscuity(network):
    links = json.loads(network.box.run("ip -json -details link show").stdout)
    return [link["promiscuity"] for link in links if link["ifname"] != "lo"]


def test_curl_works_through_net_af_packet(network, folder):
    (folder / "big").write_bytes(random.Random(1).randbytes(3_000_000))
    (folder / "admin").write_text("secret")
    network.box.run("ip link set b1 promisc on")
    spec = dpdk.example("net_af_packet0,iface=b0", "net_af_packet1,iface=b1")
    with network.web_server(folder) as requests, Daemon(folder, spec, network.box.prefix) as daemon:
        assert promiscuity(network) == [1, 1]
        network.curl("/big", "-o", folder / "copy")
        blocked = network.curl("/admin", seconds=1, check=False)
        stats = daemon.stats_at_rest()

    assert (folder / "copy").read_bytes() == (folder / "big").read_bytes()
    assert blocked.returncode == 28 and "admin" not in requests.read_text()
    assert stats["drops"]["rule"] > 0 and stats["ports"]["outside"]["link_up"] == 1
    assert promiscuity(network) == [0, 1]


def test_a_dpdk_port_and_an_xdp_port_mix(network, folder):
    client, server = network.tap(network.client, "c0"), network.tap(network.server, "s0")
    frames = [*numbered(100), bytes(ether() / Dot1Q(vlan=5) / ip4() / udp())]
    ports = {"outside": "net_af_packet0,iface=b0", "inside": {"driver": "xdp", "interface": "b1"}}
    both_ways = ONE_WAY[:-1] + ", {name: back, from: inside, stages: [forward: {to: outside}]}]"
    with Daemon(folder, dpdk.spec(ports, both_ways), network.box.prefix):
        for sender, receiver in ((client, server), (server, client)):
            sender.send(frames)
            assert receiver.receive(len(frames)) == frames


@pytest.mark.skipif(not shutil.which("dpdk-testpmd"), reason="needs dpdk-testpmd")
def test_ten_million_packets_go_round_over_memif(folder):
    """Fewer packets circle than a memif ring holds, so none may be lost however the cores stall."""
    daemon = Daemon(folder, dpdk.spec({"outside": dpdk.memif(folder, "server")}, REFLECT))
    with daemon:
        assert daemon.stats()["ports"]["outside"]["link_up"] == 0
        client = dpdk.memif(folder, "client", ring_bits=14)
        with dpdk.Testpmd([client], "--total-num-mbufs=4096", "--port-topology=loop") as peer:
            peer.await_link()
            peer.ask("start tx_first 500")  # it polls first, which gives the daemon room to send
            wait_until(lambda: peer.packets()[0] >= 10_000_000, patience=75)
            for command in ("stop", "set fwd rxonly", "start"):
                peer.ask(command)
            sent = peer.packets()[1]
            wait_until(lambda: peer.packets() == (sent, sent))
            peer.ask("stop")
            stats = daemon.stats_at_rest(sent)
            daemon.stop()
    assert stats["packets"]["received"] == stats["packets"]["forwarded"] == sent
    assert stats["ports"]["outside"]["link_up"] == 1 and not dpdk.losses(stats)


def test_a_port_that_cannot_send_holds_up_neither_the_others_nor_the_end(folder):
    """net_null never runs out of frames, and memif without a peer takes none."""
    ports = {"outside": "net_null0", "inside": dpdk.memif(folder, "server")}
    with Daemon(folder, dpdk.spec(ports, ONE_WAY)) as daemon:
        wait_until(lambda: daemon.stats()["ports"]["inside"]["lost"]["link_down"] > 100_000)
    assert not (folder / "memif").exists()


@pytest.mark.skipif(LAYOUT == "cpu_receive", reason="that layout refuses GPU memory")
def test_frames_in_the_engines_memory(folder):
    """net_null hands its cleared buffers over untouched. On a GPU, a CPU access would crash."""
    (folder / "in.pcap").write_bytes(pcaps.pcap(numbered(20000)))
    spec = """version: 1
ports:
  a: {driver: dpdk, device: 'net_null0,size=100', memory: gpu}
  b: {driver: dpdk, device: 'net_null1,no-rx=1', memory: gpu, mtu: 3000}
  c: {driver: dpdk, device: 'net_null2,size=70', memory: gpu}
  file: {driver: pcap, read: in.pcap, write: out.pcap}
pipelines:
  - {name: across, from: a, stages: [forward: {to: b, src_mac: '02:00:00:00:00:07'}]}
  - {name: record, from: c, stages: [forward: {to: file, dst_mac: '02:00:00:00:00:08'}]}
  - {name: play, from: file, stages: [forward: {to: b}]}
  - {name: none, from: b, stages: [drop]}
"""
    with Daemon(folder, spec) as daemon:

        def pools_lapped():
            ports = daemon.stats()["ports"]
            sent = ports["b"]["sent"] > 120_000 and ports["file"]["sent"] > 1000
            return ports["file"]["received"] == 20000 and ports["c"]["received"] > 100_000 and sent

        wait_until(pools_lapped)
        stats = daemon.stats()
    assert stats["ports"]["a"]["gpu_memory"] == ON_GPU and not dpdk.losses(stats)
    with (folder / "out.pcap").open("rb") as out:
        recorded = pcaps.read(out.read(24 + 1000 * (16 + 70)))
    assert {record.data for record in recorded} == {bytes.fromhex("020000000008") + bytes(64)}


def test_threads_may_use_every_core(folder):
    with Daemon(folder, dpdk.spec(dpdk.files(folder, []), ONE_WAY)) as daemon:
        tasks = Path(f"/proc/{daemon.process.pid}/task").iterdir()
        ours = [int(task.name) for task in tasks if (task / "comm").read_text().startswith("gw-")]
        assert ours and all(os.sched_getaffinity(t) == os.sched_getaffinity(0) for t in ours)


def check(folder, spec, status=0):
    (folder / "check.yaml").write_text(spec)
    return gpuwire("check", folder / "check.yaml", status=status)


@pytest.mark.parametrize(
    ("inside", "message"),
    [
        ({}, "needs 'device'"),
        ("eth1", "allowed: a PCI address"),
        ("3b:00.0,x=1", "port 'outside' already has the device '0000:3b:00.0'"),
        ({"device": "net_null0", "mtu": 65000}, "allowed: up to 64000"),
        ({"device": "net_memif0", "memory": "gpu"}, "net_memif0, whose driver touches frames"),
        ({"device": "net_null0", "memory": "gpu"}, "differ in 'memory'"),
        ({"device": "net_null0", "eal_args": [["-v"]]}, "an item of eal_args"),
    ],
    ids=["no device", "interface", "twice", "mtu", "touches", "memories", "eal_args"],
)
def test_a_bad_port_is_a_spec_error(folder, inside, message):
    spec = dpdk.spec({"outside": "0000:3B:00.0", "inside": inside}, ONE_WAY)
    assert message in check(folder, spec, status=2).stderr


@pytest.mark.parametrize(
    ("inside", "message"),
    [
        ("fffe:ff:1f.7", "port 'inside': fffe:ff:1f.7: there is no such PCI device"),
        ("net_none0", "port 'inside': DPDK cannot create the Ethernet device 'net_none0'"),
        ({"device": "net_pcap0,tx_pcap=out", "queues": 2}, "net_pcap0 has 1 queue, not 2"),
        ({"device": "net_null1", "eal_args": ["--nonsense"]}, "cannot start DPDK"),
        ({"device": "net_null1", "eal_args": ["stray"]}, "did not understand 'stray'"),
    ],
    ids=["pci", "driver", "queues", "option", "word"],
)
def test_a_refusal_names_the_cause(folder, inside, message):
    (folder / "spec").write_text(dpdk.spec({"outside": "net_null0", "inside": inside}, ONE_WAY))
    arguments = ["run", folder / "spec", "--runtime-dir", folder, "--device", "cpu"]
    assert message in gpuwire(*arguments, status=1, cwd=folder).stderr
