import ipaddress
import random

import pytest
from scapy.layers.inet import ICMP

from support.frames import arp, ether, ip4, ip6, patched, segment, tcp, udp
from support.program import pipeline, replay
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
