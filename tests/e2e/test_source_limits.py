"""`over` with `per`: a rate for each address, on packets and on messages."""

import re
import socket
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml
from scapy.layers.dns import DNS, DNSQR

from support.campus import Packet
from support.daemon import Daemon
from support.datagrams import checksum
from support.frames import ether, get, ip4, ip6, patched, tcp, udp
from support.network import CLIENT_IP, SERVER_IP
from support.program import ROOT, gpuwire, pipeline, replay, with_engine, with_way_back
from support.streams import Connection, at, client_hello, outcome, pieces

SYN = bytes(ether() / ip4() / tcp(flags="S"))


def limited(stage="acl", **keys):
    return pipeline({stage: {"rules": [{"name": "limit", "action": "drop", **keys}]}})


def syn_from(number):
    return patched(SYN, 26, (0x0A000000 + number).to_bytes(4, "big"))


def passed(spec, frames):
    return [verdict == "forward" for verdict in replay(spec, frames).column("verdict")]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"over": "10pps"}, 20 + 6),
        ({"over": "100pps"}, 200 + 10),
        ({"over": "10pps", "burst": "3s"}, 20 + 30),
        ({"over": "43.2kbit"}, 200 + 10),
    ],
    ids=str,
)
def test_a_source_is_cut_down_to_its_rate_and_the_others_are_not(keys, expected):
    frames = [r for n in range(2000) for r in at(n / 1000, syn_from(0), syn_from(1 + n % 500))]
    result = passed(limited(per="src", **keys), frames)
    assert sum(result[::2]) == expected
    assert all(result[1::2])


@pytest.mark.parametrize("rate", ["0.1pps", "1pps", "7pps", "60pps"])
def test_the_default_burst_takes_six_connections_and_comes_back(rate):
    frames = at(0, *[SYN] * 8) + at(61, *[SYN] * 8)
    assert passed(limited(per="src", over=rate), frames) == ([True] * 6 + [False] * 2) * 2


@pytest.mark.parametrize("per", [{}, {"per": "src"}], ids=str)
@pytest.mark.parametrize(("burst", "expected"), [("100s", 10), ("30s", 3), ("10s", 1), ("1s", 1)])
def test_a_burst_is_no_longer_for_taking_a_moment(burst, expected, per):
    frames = [record for n in range(15) for record in at(n / 100, SYN)]
    assert sum(passed(limited(over="0.1pps", burst=burst, **per), frames)) == expected


@pytest.mark.parametrize(
    ("keys", "first", "same", "other"),
    [
        ({}, ip4(src="10.0.0.1"), ip4(src="10.0.0.1", dst="10.9.9.9"), ip4(src="10.0.0.0")),
        ({}, ip6(src="2001:db8::1"), ip6(src="2001:db8::8:0:0:9"), ip6(src="2001:db8:0:1::1")),
        ({"per": "dst"}, ip4(), ip4(src="10.0.0.1"), ip4(dst="10.0.0.1")),
        (
            {"per_prefix": {"ipv4": 23}},
            ip4(src="10.0.0.1"),
            ip4(src="10.0.1.9"),
            ip4(src="10.0.2.1"),
        ),
        (
            {"per_prefix": {"ipv6": 48}},
            ip6(src="2001:db8::1"),
            ip6(src="2001:db8:0:ffff::1"),
            ip6(src="2001:db8:1::1"),
        ),
        ({"per_prefix": {"ipv6": 127}}, ip6(src="1::2"), ip6(src="1::3"), ip6(src="1::1")),
        ({"per_prefix": {"ipv6": 128}}, ip4(src="0.0.0.1"), ip4(src="0.0.0.1"), ip6(src="::1")),
    ],
)
def test_which_addresses_share_a_rate(keys, first, same, other):
    spec = limited(**{"over": "1pps", "burst": "1s", "per": "src", **keys})
    frames = at(0, *(bytes(ether() / ip / udp()) for ip in (first, same, other)))
    assert passed(spec, frames) == [True, False, True]


def test_each_rule_has_its_own_rates():
    limit = {"over": "1pps", "burst": "1s", "per": "src", "action": "drop"}
    rules = [{"dst_port": 1, **limit}, {"dst_port": 2, **limit}]
    frames = at(0, *(bytes(ether() / ip4() / udp(dport=port)) for port in (1, 2, 1, 2)))
    assert passed(pipeline({"acl": {"rules": rules}}), frames) == [True, True, False, False]


def test_forged_sources_that_overflow_the_table_free_no_offender_and_lock_nobody_out():
    frames = at(0, *[syn_from(0)] * 6)
    for n in range(200):
        forged = (syn_from(1000 + 100 * n + i) for i in range(100))
        frames += at(n / 1000, *forged, syn_from(0), syn_from(1 + n % 40))
    result = passed(with_engine(limited(over="1pps", per="src"), flows=16), frames)[6:]
    assert sum(result[100::102]) <= 1
    assert result.count(False) == result[100::102].count(False)


def outcomes(spec, frames):
    return [outcome(verdict) for verdict in replay(spec, at(0, *frames)).verdicts]


def test_requests_count_once_however_they_are_cut_or_repeated():
    spec = limited("http_filter", path="/login", over="1pps", burst="3s", per="src")
    eager, other = Connection(), Connection()
    login = get("/login")
    frames = eager.open(login[:20], login[20:], get("/style"), login)
    frames += [frames[-1]] * 3 + other.open(login)
    again = Connection(address=eager.address, port=40001).open(login, login, get("/style"))
    assert outcomes(spec, frames + again) == [None] * (len(frames) + 2) + ["limit", "rest"]


def test_hellos_queries_and_payloads_count():
    limit = {"over": "1pps", "burst": "2s", "per": "src"}
    hello = client_hello("example.com")
    hellos = [Connection(address=b"\1\2\3\4", port=port).open(hello) for port in (1, 2, 3)]
    frames = [frame for opened in [*hellos, Connection().open(hello)] for frame in opened]
    assert outcomes(limited("tls_filter", **limit), frames)[1::2] == [None, None, "limit", None]

    query = udp(dport=53) / DNS(qd=DNSQR(qname="example.com"))
    frames = [bytes(ether() / ip4(src=f"10.0.0.{n}") / query) for n in (1, 1, 1, 2)]
    assert outcomes(limited("dns_filter", **limit), frames) == [None, None, "limit", None]
    spec = limited("content_filter", contains="example", **limit)
    assert outcomes(spec, frames) == [None, None, "limit", None]


@pytest.mark.parametrize(
    ("stage", "keys", "message"),
    [
        ("acl", {"per": "src"}, "'over'"),
        ("acl", {"over": "1pps", "per": "source"}, "src or dst"),
        ("acl", {"over": "1pps", "per_prefix": {"ipv4": 24}}, "'per'"),
        ("acl", {"over": "1pps", "per": "src", "per_prefix": {"ipv4": 33}}, "1 to 32"),
        ("acl", {"over": "1pps", "per": "src", "per_prefix": {"ip4": 24}}, "did you mean 'ipv4'"),
        ("http_filter", {"over": "1Mbit"}, "counts messages and not bits"),
    ],
    ids=str,
)
def test_mistakes_are_named(tmp_path, stage, keys, message):
    (tmp_path / "spec").write_text(limited(stage, **keys))
    assert message in gpuwire("check", tmp_path / "spec", status=2).stderr


def syn_flood(sources, count):
    server = socket.inet_aton(SERVER_IP)
    for n in range(count):
        source = (0x0B000000 + n % sources).to_bytes(4, "big")
        segment = struct.pack("!HHII2BH4x", 1024 + n % 60000, 8000, n, 0, 0x50, 2, 0xFFFF)
        summed = checksum(source + server + struct.pack("!HH", 6, 20) + segment)
        yield Packet("", source, server, 6, patched(segment, 16, summed)).ip()


@pytest.mark.alone
@pytest.mark.parametrize("sources", [1, 1_000_000])
def test_the_manual_s_rule_serves_a_client_during_a_syn_flood(network, folder, sources):
    rule = re.search(r"- (\{name: syn-flood.*)", (ROOT / "docs/firewall.md").read_text())[1]
    spec = pipeline({"acl": {"rules": [yaml.safe_load(rule)]}})
    spec = with_way_back(spec)
    (folder / "page").write_text("served")
    network.server.run(f"ip route add default via {CLIENT_IP}")
    server_mac = network.server.run("cat /sys/class/net/s0/address").stdout.strip()
    link = bytes(ether(dst=server_mac, type=0x800))
    frames = [link + packet for packet in syn_flood(sources, 1_000_000)]
    attacker = network.tap(network.client, "c0")
    pages = []
    with (
        Daemon(folder, spec, network.box.prefix) as daemon,
        network.web_server(folder),
        ThreadPoolExecutor(1) as thread,
    ):
        for tenth in pieces(frames, len(frames) // 10):
            attacker.send(tenth[:10_000])
            flooding = thread.submit(attacker.send, tenth[10_000:])
            pages.append(network.curl("/page", check=False, seconds=20).stdout)
            flooding.result()
        stats = daemon.stats_at_rest()
    assert pages == ["served"] * 10
    assert stats["packets"]["received"] > 500_000
    dropped = stats["drops"]["rule"]
    assert dropped > 490_000 if sources == 1 else dropped == 0
