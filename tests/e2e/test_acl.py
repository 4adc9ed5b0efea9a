import ipaddress
import random

import pytest
from scapy.layers import inet6
from scapy.layers.inet import ICMP, fragment

from support.frames import arp, ether, ip4, ip6, patched, segment, tcp, udp
from support.program import gpuwire, judge, pipeline, replay
from support.streams import assert_cases, at


def acl(*rules, **options):
    return pipeline({"acl": {"rules": list(rules), **options}})


def test_rules_judge_each_ip_packet_by_itself():
    spec = acl(
        {"name": "new", "tcp_flags": {"syn": True, "ack": False}, "dst_port": 22, "action": "drop"},
        {"protocol": "tcp", "dst": ["203.0.113.0/24", "2001:db8::/32"], "action": "pass"},
        {"protocol": "udp", "dst_port": "50-53", "action": "pass"},
        default="drop",
    )
    assert_cases(
        spec,
        ssh=([segment(b"", dport=22, flags="S"), segment(b"x", dport=22)], "new", None),
        allowed=([ether() / ip6() / tcp(), ether() / ip4() / udp(dport=53), ether() / arp()],),
        others=(
            [ether() / ip4() / ICMP(), ether() / ip6(dst="2001:db9::") / tcp()],
            "default",
            "default",
        ),
    )


def on_link(**fields):
    return ether() / ip6(**{"src": "fe80::1", "dst": "ff02::1", "hlim": 255, **fields})


def listening(**fields):
    alert = inet6.IPv6ExtHdrHopByHop(options=[inet6.RouterAlert()])
    return on_link(**{"hlim": 1, **fields}) / alert


DISCOVERY = {
    "solicitation": on_link(src="2001:db8::1", dst="ff02::1:ff00:2") / inet6.ICMPv6ND_NS(),
    "probe for a duplicate": on_link(src="::") / inet6.ICMPv6ND_NS(),
    "advertisement": on_link(src="2001:db8::2", dst="2001:db8::1") / inet6.ICMPv6ND_NA(),
    "router solicitation": on_link() / inet6.ICMPv6ND_RS(),
    "router advertisement": on_link() / inet6.ICMPv6ND_RA(),
    "redirect": on_link(dst="2001:db8::1") / inet6.ICMPv6ND_Redirect(),
    "query": listening() / inet6.ICMPv6MLQuery(),
    "report": listening() / inet6.ICMPv6MLReport(),
    "done": listening() / inet6.ICMPv6MLDone(),
    "report before an address": listening(src="::") / inet6.ICMPv6MLReport2(),
}


def test_the_default_spares_neighbour_discovery_and_nothing_like_it():
    others = {
        "routed": on_link(hlim=254) / inet6.ICMPv6ND_NS(),
        "with a code": on_link() / inet6.ICMPv6ND_NS(code=1),
        "fragment": on_link() / inet6.IPv6ExtHdrFragment(m=1) / inet6.ICMPv6ND_RA(),
        "atomic fragment": on_link() / inet6.IPv6ExtHdrFragment() / inet6.ICMPv6ND_RA(),
        "source route": on_link() / inet6.IPv6ExtHdrRouting() / inet6.ICMPv6ND_NS(),
        "ping": on_link() / inet6.ICMPv6EchoRequest(),
        "renumbering": on_link() / inet6.ICMPv6Unknown(type=138),
        "udp": on_link() / udp(sport=135 << 8),
        "over ipv4": ether() / ip4(ttl=255, proto=58) / (b"\x87" + bytes(23)),
        "report from afar": listening(src="2001:db8::1") / inet6.ICMPv6MLReport2(),
        "report to go far": listening(hlim=2) / inet6.ICMPv6MLReport2(),
        "report to a host": listening(dst="2001:db8::2") / inet6.ICMPv6MLReport2(),
        "report fragment": listening() / inet6.IPv6ExtHdrFragment(m=1) / inet6.ICMPv6MLReport2(),
    }
    verdicts = judge(acl({"dst_port": 80, "action": "pass"}, default="drop"), DISCOVERY | others)
    found = {name: verdict.get("reason") for name, verdict in verdicts.items()}
    assert found == dict.fromkeys(DISCOVERY) | dict.fromkeys(others, "default")


def test_rules_apply_to_neighbour_discovery():
    rule = {"icmp_type": ["router_advertisement", "redirect"], "action": "drop"}
    verdicts = judge(acl(rule, default="drop"), DISCOVERY)
    dropped = {name: v["reason"] for name, v in verdicts.items() if v["verdict"] == "drop"}
    assert dropped == {"router advertisement": "rule", "redirect": "rule"}


@pytest.mark.parametrize(
    ("value", "ipv4", "ipv6"),
    [
        ("echo_request", [8], [128]),
        (["Echo-Reply", "time_exceeded"], [0, 11], [3, 129]),
        (["packet_too_big", "neighbor-solicitation"], [], [2, 135]),
        ("timestamp_request", [13], []),
        ([3, "133-135"], [3, 133, 134, 135], [3, 133, 134, 135]),
    ],
    ids=str,
)
def test_icmp_type(value, ipv4, ipv6):
    starts = [bytes(ether() / ip4(proto=1, len=28)), bytes(ether() / ip6(nh=58, plen=8))]
    frames = [start + bytes([kind]) + bytes(7) for start in starts for kind in range(256)]
    frames += [ether() / ip4(proto=1, frag=1) / b"\3\3\3\3", ether() / ip4() / udp(sport=0x300)]
    rules = replay(acl({"icmp_type": value, "action": "drop"}), frames).column("rule")
    assert [n for n, rule in enumerate(rules) if rule] == ipv4 + [256 + kind for kind in ipv6]


@pytest.mark.parametrize(
    ("keys", "status", "message"),
    [
        ({"icmp_type": "echo_requst"}, 2, "did you mean 'echo_request'?"),
        ({"icmp_type": 256}, 2, "within 0-255"),
        ({"icmp_type": 8, "protocol": "tcp"}, 0, "icmp_type is not read from packets of this"),
        ({"icmp_type": "mld_done", "dst_port": 80}, 0, "dst_port is not read from packets of this"),
    ],
    ids=str,
)
def test_mistakes_with_icmp_type_are_named(tmp_path, keys, status, message):
    (tmp_path / "spec").write_text(acl({**keys, "action": "drop"}))
    assert message in gpuwire("check", tmp_path / "spec", status=status).stderr


def test_fragments_cannot_hide_flags_from_a_rule_that_drops():
    def pieces(size, **fields):
        return [ether() / f for f in fragment(ip4() / tcp(**fields) / bytes(12), size)]

    opening = {"syn": True, "ack": False}
    assert_cases(
        acl({"name": "new", "tcp_flags": opening, "dst_port": 22, "action": "drop"}),
        before_the_flags=(pieces(8, dport=22, flags="S")[:1], "new"),
        within_the_header=(pieces(16, dport=22, flags="S")[:1], "new"),
        overwriting=([pieces(24, dport=22, flags="A")[0], pieces(8, flags="S")[1]], "new"),
        other_port=(pieces(16, dport=80, flags="S"),),
        whole_header=(pieces(24, dport=22, flags="A"),),
    )
    passing = acl({"tcp_flags": {"ack": True}, "action": "pass"}, default="drop")
    assert_cases(passing, not_widened=(pieces(8, flags="S")[:1], "default"))


def test_a_list_with_semicolons_for_comments(tmp_path):
    (tmp_path / "list").write_text("; a heading\n198.51.100.0/24 ; SBL1\n")
    frames = [ether() / ip4() / udp(), ether() / ip4(src="192.0.2.1") / udp()]
    spec = acl({"src": {"file": str(tmp_path / "list")}, "action": "drop"})
    assert replay(spec, frames).column("verdict") == ["drop", "forward"]


def test_the_ends_of_a_list_that_is_long_enough_for_a_guide():
    singles = [f"10.0.0.{2 * n}" for n in range(100)]
    listed = ["0.0.0.1", *singles, "64.0.0.0/3", "255.255.255.255"]
    inside = ["0.0.0.1", *singles, "64.0.0.0", "80.1.2.3", "95.255.255.255", "255.255.255.255"]
    outside = ["0.0.0.0", "0.0.0.2", "10.0.0.1", "10.0.0.199", "63.255.255.255", "96.0.0.0"]
    spec = pipeline({"acl": {"rules": [{"name": "listed", "src": listed, "action": "drop"}]}})
    frames = [ether() / ip4(src=src) / udp() for src in inside + outside]
    assert replay(spec, frames).column("rule") == ["listed"] * len(inside) + [None] * len(outside)


def test_a_million_prefixes_agree_with_a_naive_matcher(tmp_path):
    rng = random.Random(1)
    lengths = {32: (22, 24, 29, 32), 128: (24, 48, 64, 128)}
    listed = {32: set(), 128: set()}
    lines = []
    for bits in [32] * 950_000 + [128] * 50_000:
        length = rng.choice(lengths[bits])
        start = rng.getrandbits(length) << bits - length
        listed[bits].add((start, length))
        text = (
            ".".join(map(str, start.to_bytes(4, "big")))
            if bits == 32
            else ipaddress.IPv6Address(start)
        )
        lines.append(f"{text}/{length}\n")
    (tmp_path / "list").write_text("".join(lines))

    frames, expected = [], []
    for bits, template, offset in (
        (32, ether() / ip4() / udp(), 26),
        (128, ether() / ip6() / udp(), 22),
    ):
        template = bytes(template)
        for start, length in rng.sample(list(listed[bits]), 500):
            end = start + (1 << bits - length)
            for address in (a % (1 << bits) for a in (start - 1, start, end - 1, end)):
                frames.append(patched(template, offset, address.to_bytes(bits // 8, "big")))
                covering = {(address >> bits - n << bits - n, n) for n in lengths[bits]}
                expected.append("drop" if covering & listed[bits] else "forward")
    spec = acl({"src": {"file": str(tmp_path / "list")}, "action": "drop"})
    assert replay(spec, frames).column("verdict") == expected
    assert 1000 < expected.count("forward") < 2000


@pytest.mark.parametrize(
    ("keys", "passed"),
    [
        ({"over": "100pps"}, 200 + 10),
        ({"over": "100pps", "burst": "1s"}, 200 + 100),
        ({"over": "80kbit"}, 200 + 10),
        ({"over": "1kpps"}, 2000),
    ],
    ids=str,
)
def test_over_cuts_a_flood_down_to_its_rate(keys, passed):
    flood = bytes(ether() / ip4() / udp() / bytes(58))
    other = segment(b"x")
    frames = [record for n in range(2000) for record in at(n / 1000, flood, other)]
    verdicts = replay(acl({"protocol": "udp", "action": "drop", **keys}), frames).column("verdict")
    assert verdicts[::2].count("forward") == passed
    assert set(verdicts[1::2]) == {"forward"}
