"""Traffic through the ConnectX model."""

import filecmp
import random

import pytest

from support import pcaps
from support.connectx import WIRE, each_engine, ports
from support.frames import ether, get, ip4, ip6, numbered, patched, segment, tcp, udp
from support.program import QUEUES_ON_GPU, ROOT, captured_frames, replay_on

FILTER = """pipelines:
  - name: web
    from: outside
    stages:
      - checksum
      - http_filter: {rules: [{name: a, path: ['/admin*', '*.png'], action: drop}]}
      - forward: {to: inside, src_mac: '02:00:00:00:00:09'}
  - {name: back, from: inside, stages: [forward: {to: outside}]}
"""


def assert_same_as_replay(nics, spec, frames, **model):
    """`run` writes no verdict lines, so every counter and every frame sent must agree."""
    with nics.daemon(spec, {"read": frames}, **model) as daemon:
        stats = nics.settle(daemon, len(frames))
    reference = replay_on("cpu", spec, frames)
    assert nics.sent() == reference.frames
    for line in reference.stderr.splitlines():
        assert line.startswith("engine") or line in daemon.log
    return stats


def test_real_captures_get_the_verdicts_of_replay(nics):
    frames = captured_frames()
    assert len(frames) > 5000
    stats = assert_same_as_replay(nics, ports(mtu=9000, ring_size=256) + FILTER, frames)
    assert stats["ports"]["outside"]["gpu_memory"] == QUEUES_ON_GPU
    assert nics.report()["devices"]["n0"]["gpu_memory"] == QUEUES_ON_GPU


MIX = [segment(get()), segment(get("/admin"), sport=1), patched(segment(b"x"), 50, b"\1\2")]
MIX += [segment(bytes(range(n % 256)) * 5, sport=2) for n in range(0, 290, 13)] + numbered(5)


def test_the_shipped_spec(nics):
    spec = (
        (ROOT / "pipelines/connectx.yaml").read_text().replace("interface: eth1", "interface: n0")
    )
    with nics.daemon(spec.replace("interface: eth2", "interface: n1"), {"read": MIX}) as daemon:
        stats = nics.settle(daemon, len(MIX))
    assert sorted(nics.sent()) == sorted([MIX[0], *MIX[3:]])
    assert stats["drops"]["rule"] == stats["drops"]["bad_l4_checksum"] == 1


@pytest.mark.parametrize(
    ("port", "nic"),
    [
        ({}, {}),
        ({}, {"inline": True, "real_time_clock": False, "nc_uar": False, "q_counters": False}),
        ({"doorbell": "cpu"}, {"dmabuf": False}),
        ({"memory": "host"}, {}),
    ],
    ids=["plain", "older-nic", "proxy-and-peermem", "host-memory"],
)
def test_each_way_of_driving_the_queues(nics, port, nic):
    spec = ports(ring_size=64, **port) + FILTER
    stats = assert_same_as_replay(nics, spec, MIX * 100, inside=nic)
    assert (stats["drops"]["connection_blocked"], stats["drops"]["bad_l4_checksum"]) == (99, 100)
    assert stats["ports"]["inside"]["doorbell_proxy"] == ("doorbell" in port)


def test_a_download_arrives_intact_and_a_blocked_request_never_does(nics, network, folder):
    (folder / "big").write_bytes(random.Random(1).randbytes(30_000_000))
    (folder / "admin").write_text("secret")
    wires = [{"wire": name, "write": None} for name in ("b0", "b1")]
    with (
        network.web_server(folder) as requests,
        nics.daemon(ports(queues=2) + FILTER, *wires, delays=False) as daemon,
    ):
        network.curl("/big", "-o", folder / "copy")
        assert network.curl("/admin", seconds=1, check=False).returncode == 28
        assert daemon.stats_at_rest()["drops"]["rule"] > 0
    assert filecmp.cmp(folder / "big", folder / "copy", shallow=False)
    assert "GET /big" in requests.read_text() and "admin" not in requests.read_text()


def test_both_directions_of_a_flow_take_the_same_queue(nics):
    def flows(reverse):
        for n in range(200):
            ends = [(f"10.0.0.{n}", 1000 + n), ("10.9.9.9", 80)][:: -1 if reverse else 1]
            yield (
                ether()
                / ip4(src=ends[0][0], dst=ends[1][0])
                / tcp(sport=ends[0][1], dport=ends[1][1])
            )
            yield (
                ether()
                / ip6(src="::1", dst="::1")
                / udp(sport=3 * ends[0][1], dport=3 * ends[1][1])
            )

    there, back = [bytes(f) for f in flows(False)], [bytes(f) for f in flows(True)]
    with nics.daemon(
        ports(queues=3, ring_size=64) + WIRE, {"read": there}, {"read": back}
    ) as daemon:
        nics.settle(daemon, 800)
    spread = [nic["delivered_by_queue"] for nic in nics.report()["devices"].values()]
    assert spread[0] == spread[1] and min(spread[0]) > 50
    assert sorted(nics.sent()) == sorted(there) and sorted(nics.sent("n0")) == sorted(back)


def test_frames_are_copied_to_and_from_other_drivers(nics, network, folder):
    frames = [segment(bytes([n % 256]) * (n % 1400)) for n in range(3000)]
    server = network.tap(network.server, "s0")
    (folder / "file.pcap").write_bytes(pcaps.pcap(frames))
    spec = ports(ring_size=1024).replace(
        '{"outside"',
        '{"file": {driver: pcap, read: file.pcap, write: out.pcap}, '
        '"veth": {driver: xdp, interface: b1, unmatched: host}, "outside"',
    )
    spec += """pipelines:
      - {name: a, from: file, stages: [forward: {to: outside}]}
      - {name: b, from: inside, match: {ethertype: 0x88b5}, stages: [forward: {to: veth}]}
      - {name: c, from: inside, stages: [forward: {to: file}]}
    """
    with nics.daemon(spec, inside={"read": frames + numbered(2000)}) as daemon:
        assert server.receive(2000) == numbered(2000)
        daemon.stats_at_rest(8000)
        nics.settle(daemon, 5000)
    assert nics.sent("n0") == frames
    assert [record.data for record in pcaps.read((folder / "out.pcap").read_bytes())] == frames


@pytest.mark.parametrize("real_time", [True, False])
def test_arrival_times_come_from_the_nic(nics, folder, real_time):
    spec = ports().replace('{"outside"', '{"file": {driver: pcap, write: out.pcap}, "outside"')
    spec += "pipelines: [{name: a, from: outside, stages: [forward: {to: file}]}]"
    with nics.daemon(spec, {"read": numbered(50), "real_time_clock": real_time}) as daemon:
        nics.settle(daemon, 50)
    times = [record.time_ns for record in pcaps.read((folder / "out.pcap").read_bytes())]
    assert times == sorted(set(times))  # a worker's own clock would give a batch one time
    assert abs(times[0] - (folder / "start").stat().st_mtime_ns) < 30 * 10**9


@each_engine
def test_a_port_has_room_for_one_tag_beyond_its_mtu(nics, engine):
    """The port whose `mtu` is four bytes more takes full-size frames with two tags."""

    def tagged(tags, payload):
        return numbered(1)[0][:12] + b"\x81\x00\x00\x05" * tags + b"\x88\xb5" + bytes(payload)

    frames = [tagged(1, 1500), tagged(2, 1496), tagged(2, 1497), tagged(2, 1500), tagged(0, 1501)]
    spec = "engine: {multiprocessors: 3, stall_timeout: 1min, flows: 4096}\n"
    spec += ports(memory="host", ring_size=64).replace('"n0"', '"n0", "mtu": 1504') + WIRE
    with nics.daemon(spec, {"read": frames}, **engine) as daemon:
        stats = nics.settle(daemon, len(frames))
    assert stats["packets"]["received"] == 5 and stats["drops"]["too_big"] == 3
    assert nics.sent() == frames[:2]
