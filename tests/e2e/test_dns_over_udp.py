"""dns_filter judges queries over UDP, and answers some itself."""

import random
import struct

from scapy.layers.dns import DNS, DNSQR, DNSRROPT
from scapy.layers.inet import UDP
from scapy.layers.l2 import Dot1Q, Ether

from support import frames
from support.audit import audited
from support.datagrams import dns, fragments, query, question, udp, vxlan
from support.program import pipeline, replay
from support.streams import assert_cases

HTTPS = 65
RULES = [
    {"name": "evil", "query": ".evil.example", "action": "drop"},
    {"name": "gone", "query": "gone.example", "action": "nxdomain"},
    {"name": "no-ech", "type": "HTTPS", "action": "nodata"},
]
SPEC = pipeline({"dns_filter": {"rules": RULES}})
EVIL, GOOD = question("evil.example"), question("good.example")


def test_what_is_a_query():
    pointing = b"\4evil\xc0\x11" + struct.pack("!HH", 1, 1)
    assert_cases(
        SPEC,
        allowed=([dns("good.example"), dns("notevil.example"), dns([])],),
        any_case=([dns("WWW.Evil.Example")], "evil"),
        any_port=([dns("evil.example", port=5300)], "evil"),
        only_like_one=([udp(query(EVIL) + b"more", 5300)],),
        with_a_tail=([udp(query(EVIL) + b"more", 53)], "evil"),
        response=([udp(query(EVIL, flags=0x8180), 53)],),
        second_question=([udp(query(GOOD, EVIL), 53)], "evil"),
        compressed=([udp(query(GOOD, pointing), 53)], "evil"),
        loop=([udp(query(b"\xc0\x0c\0\1\0\1"), 53)],),
        many=([udp(query(*[GOOD] * 16, EVIL), 53)], "undecided_too_long"),
        dot_in_a_label=([dns([b"evil.example"])],),
        colon_in_a_label=([dns([b"a:1", b"evil", b"example"])], "evil"),
        longest=([dns([b"x" * 63] * 3 + [b"x" * 48, b"evil", b"example"])], "evil"),
    )


def test_verdict_lines_name_each_question():
    message = query(question("A.example", 28), question([b'"\xff\n'], 65280))
    assert replay(SPEC, [udp(message, 53)]).column("queries") == [
        [{"name": "A.example", "type": "AAAA"}, {"name": '"\xff\n', "type": "TYPE65280"}]
    ]


def test_cut_shuffled_and_repeated_questions_are_read_as_far_as_they_go():
    rng, messages, expected = random.Random(1), [], []
    for _ in range(300):
        names = rng.choices(["a.example", "bb.c.example", "x" * 63], k=rng.randrange(1, 6))
        message = query(*map(question, names))
        size = rng.randrange(1, len(message) + 20)
        messages.append(udp(message[:size], 53))
        whole = [
            n for i, n in enumerate(names) if len(query(*map(question, names[: i + 1]))) <= size
        ]
        expected.append([{"name": name, "type": "A"} for name in whole] or None)
    assert replay(SPEC, messages).column("queries") == expected


def test_answers_are_what_scapy_would_build():
    queries, answers = [], []
    back = {"src": frames.SERVER_MAC, "dst": frames.CLIENT_MAC}
    for ip in (frames.ip4(flags="DF", id=0), frames.ip6()):
        for name, kind, code in (("GONE.example", 1, 3), ("odd.example", HTTPS, 0)):
            for extra in ({}, {"ar": DNSRROPT(z=0)}):
                fields = {"id": 77, "rd": 1, "qd": DNSQR(qname=name, qtype=kind), **extra}
                ports = frames.udp(dport=53)
                queries.append(bytes(frames.ether() / Dot1Q(vlan=7) / ip / ports / DNS(**fields)))
                reverse = ip.copy()
                reverse.src, reverse.dst = ip.dst, ip.src
                answer = UDP(sport=53, dport=40000) / DNS(qr=1, ra=1, rcode=code, **fields)
                answers.append(bytes(Ether(**back) / Dot1Q(vlan=7) / reverse / answer))
    result = replay(SPEC, queries)
    assert result.frames == answers
    assert result.column("reply") == ["nxdomain", "nxdomain", "nodata", "nodata"] * 2
    assert result.column("rule") == ["gone", "gone", "no-ech", "no-ech"] * 2


def test_a_query_that_cannot_be_answered_is_dropped():
    gone = question("gone.example")
    cases = [
        vxlan(dns("gone.example")),
        dns("gone.example", port=5353, dst=bytes([224, 0, 0, 251])),
        udp(query(gone, GOOD), 53),
        udp(query(gone, flags=5 << 11), 53),
        *fragments(dns("gone.example"), 24),
    ]
    assert replay(SPEC, cases).column("verdict") == ["drop"] * 4 + ["forward", "drop"]


def test_a_dry_run_answers_nothing():
    result = replay(
        pipeline({"dns_filter": {"rules": RULES, "enforce": False}}), [dns("gone.example")]
    )
    assert (result.column("verdict"), result.column("would_rule")) == (["forward"], ["gone"])


def test_an_allow_list_stops_what_it_cannot_read_on_port_53():
    rules = [{"query": ".good.example", "action": "pass"}]
    assert_cases(
        pipeline({"dns_filter": {"default": "drop", "on_other": "drop", "rules": rules}}),
        listed=([dns("www.good.example")],),
        unlisted=([dns("evil.example")], "default"),
        dot_in_a_label=([dns([b"x.good", b"example"])], "default"),
        unreadable=([udp(b"x" * 40, 53)], "other"),
        other_port=([udp(b"x" * 40, 123)],),
    )


def test_the_audit_log_gives_each_action_as_the_rule_has_it():
    queries = [
        dns("gone.example"),
        udp(query(question("a.example", HTTPS)), 53),
        dns("evil.example"),
    ]
    actions = ["nxdomain", "nodata", "drop"]
    assert [line["action"] for line in audited(SPEC, queries)] == actions
    alerts = audited(SPEC, queries, format="eve", events=["alert"])
    assert [line["alert"]["metadata"]["action"][0] for line in alerts] == actions
