"""`state` in an acl: what a packet is to its connection, and how long that is remembered."""

import json
import lzma
import random
import struct
import time

import pytest

from support.campus import INSIDE, Campus, error
from support.daemon import Daemon
from support.datagrams import fragments
from support.edge import (
    EDGE,
    RETURNING,
    SMALL,
    assert_remembered,
    ends_of,
    open_connections,
    opening,
)
from support.failover import mortal_daemon, provoke
from support.network import passing
from support.program import DEVICE, ROOT, gpuwire, pipeline, replay, with_engine
from support.streams import ACK, FIN, RST, SYN, at

SIDES = ["--port", f"inside={INSIDE[4]}", "--port", "outside"]


def passes(frames, spec=EDGE):
    return [verdict == "forward" for verdict in replay(spec, frames, *SIDES).column("verdict")]


def test_only_the_way_back_is_open():
    client, server = ends_of()
    _, stranger = ends_of(2)
    probes = [
        server.segment("", ACK, size=10),
        stranger.segment("", ACK),
        stranger.segment("", SYN, 0),
        server.datagram(""),
        server.echo("", False, 7),
    ]
    frames = opening(client, server) + [probe.frame() for probe in probes]
    assert passes(at(0, *frames)) == [True] * 4 + [False] * 4


@pytest.mark.parametrize(
    ("scale", "flags", "seq", "expected"),
    [
        (None, ACK, 16000, True),
        (None, ACK, 16002, False),
        (None, RST, 8001, True),
        (None, RST, 8002, False),
        (None, RST, 0, False),
        (3, ACK, 100000, True),
        (3, ACK, 200000, False),
    ],
)
def test_sequence_numbers_are_checked_as_far_as_the_window(scale, flags, seq, expected):
    client, server = ends_of(scale=scale)
    frames = [*opening(client, server), server.segment("", flags, seq).frame()]
    assert passes(at(0, *frames))[-1] == expected


def tcp_history(*steps):
    client, server = ends_of()
    more = [(client, server)[side].segment("", flags).frame() for side, flags in steps]
    return opening(client, server) + more, server.segment("", ACK).frame()


def udp_history(count):
    ends = ends_of()
    return [ends[n % 2].datagram("").frame() for n in range(count)], ends[1].datagram("").frame()


@pytest.mark.parametrize(
    ("history", "seconds"),
    [
        (tcp_history(), 5 * 24 * 3600),
        (tcp_history((0, FIN | ACK)), 120),
        (tcp_history((1, RST)), 10),
        (udp_history(1), 30),
        (udp_history(3), 120),
        (([ends_of()[0].echo("", True, 7).frame()], ends_of()[1].echo("", False, 7).frame()), 30),
    ],
    ids=["open", "half closed", "reset", "UDP", "a UDP stream", "ping"],
)
def test_timeouts(history, seconds):
    frames, answer = history
    assert passes(at(0, *frames) + at(0.95 * seconds, answer))[-1]
    assert not passes(at(0, *frames) + at(1.01 * seconds, answer))[-1]


def test_errors_and_fragments_follow_their_connection():
    client, server = ends_of()
    other, stranger = ends_of(2)
    router = bytes([12, 0, 0, 1])
    errors = [error("", router, end.datagram("")).frame() for end in (client, other)]

    def in_three(end, number):
        datagram = end.datagram("")
        datagram.payload = datagram.payload[:4] + b"\0\x30\0\0" + bytes(40)
        return fragments(datagram.frame(), 16, 32, number=number)

    frames = [client.datagram("").frame(), *errors]
    frames += in_three(server, 1) + in_three(server, 2)[::-1] + in_three(stranger, 3)[::-1]
    server.port += 1
    frames += in_three(server, 4)
    assert passes(at(0, *frames)) == [True, True, False] + [True] * 6 + [False] * 6


def test_what_is_dropped_opens_nothing():
    client, server = ends_of()
    spec = EDGE.replace("stages: [", "stages: [acl: {rules: [{dst_port: 443, action: drop}]}, ")
    assert passes(at(0, *opening(client, server)), spec) == [False] * 3


def test_a_flood_of_new_connections_displaces_none_that_is_open():
    pairs = [ends_of(number) for number in range(40)]
    frames = [frame for pair in pairs for frame in opening(*pair)]
    frames += [ends_of(100 + number)[0].segment("", SYN, 0).frame() for number in range(5000)]
    frames += [server.segment("", ACK).frame() for _, server in pairs] + opening(*ends_of(99))
    assert all(passes(at(0, *frames), with_engine(EDGE, flows=128)))


def test_the_order_of_a_burst_makes_no_difference():
    client, server = ends_of(window=60000)
    burst = [server.segment("", ACK, 1 + 100 * n, 100).frame() for n in range(500)]
    random.Random(1).shuffle(burst)
    last = [client.segment("", ACK, ack=50001), server.segment("", ACK, 160000)]
    assert all(passes(at(0, *opening(client, server), *burst, *(each.frame() for each in last))))


def test_a_mistake_is_named(tmp_path):
    (tmp_path / "spec").write_text(
        pipeline({"acl": {"rules": [RETURNING | {"state": "stablished"}]}})
    )
    assert "did you mean 'established'" in gpuwire("check", tmp_path / "spec", status=2).stderr


@pytest.mark.parametrize("later", [SMALL, SMALL.replace("1000", "50000")], ids=["same", "larger"])
def test_connections_outlast_a_reload_and_a_crash(network, folder, ends, later):
    with Daemon(folder, SMALL, network.box.prefix) as daemon:
        open_connections(ends)
        daemon.reload(SMALL.replace("returning", "renamed"))
        assert_remembered(ends)
        assert daemon.stats_at_rest()["connections"]["added"] == 2
        daemon.kill()
    with Daemon(folder, later, network.box.prefix):
        assert_remembered(ends)


# The file is what `open_connections` left behind. It must never be made anew.
def test_version_1_of_the_file_is_read(network, folder, ends):
    saved = bytearray(lzma.decompress((ROOT / "tests/e2e/stored/connections-1.xz").read_bytes()))
    for offset in range(4096 + 8, len(saved), 16):
        if status := struct.unpack_from("Q", saved, offset)[0]:
            struct.pack_into(
                "Q", saved, offset, status >> 38 << 38 | (time.time_ns() >> 20) % 2**38
            )
    (folder / "run").mkdir()
    (folder / "run/connections").write_bytes(saved)
    with Daemon(folder, SMALL, network.box.prefix):
        assert_remembered(ends)


def test_a_damaged_file_is_set_aside(network, folder, ends):
    (folder / "run").mkdir()
    (folder / "run/connections").write_text("something else")
    with Daemon(folder, SMALL, network.box.prefix) as daemon:
        assert "not a file of saved connections" in daemon.log
        assert (folder / "run/connections.unread").read_text() == "something else"
        open_connections(ends)
        assert_remembered(ends)


def test_bench_offers_both_directions():
    spec = ROOT / "pipelines/benchmark-firewall.yaml"
    options = ["--traffic", "two-way", "--frame-size", "64", "--slot-size", "64"]
    options += ["--flows", "70000", "--queues", "1"]
    trial = ["--device", DEVICE, "--json", "--seconds", "0.01", "--rate", "1kpps"]
    checked = json.loads(gpuwire("bench", spec, *options, *trial).stdout)["checked"]
    assert checked["as_generated"], checked["difference"]
    assert checked["stats"]["connections"]["added"] * 20 == checked["packets"] > 0


def test_a_reload_can_start_the_tracking(network, folder, ends):
    stateless = SMALL.replace("'state': ['established', 'related']", "'src': '1.2.3.4'")
    with Daemon(folder, stateless, network.box.prefix) as daemon:
        assert not (folder / "run/connections").exists()
        daemon.reload(SMALL)
        open_connections(ends)
        assert_remembered(ends)


def test_connections_outlast_a_failover(network, folder, ends):
    with mortal_daemon(folder, EDGE, network.box.prefix) as daemon:
        open_connections(ends)
        provoke(daemon, ends[0], "fault")
        assert_remembered(ends)


def test_live_traffic_in_both_directions_is_judged_as_in_a_replay(network, folder, ends):
    packets = Campus(1, 4).mixed(3000)
    frames = [packet.frame(number) for number, packet in enumerate(packets)]
    expected = passes(at(0, *frames))
    with Daemon(folder, SMALL, network.box.prefix):
        for frame, packet, should_pass in zip(frames, packets, expected, strict=True):
            taps = ends[::-1] if packet.src[0] == 10 else ends
            if should_pass:
                taps[0].send([frame])
                assert taps[1].receive(1) == [frame], packet.kind
            else:
                assert passing(*taps, [frame]) == [], packet.kind
