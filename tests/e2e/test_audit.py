"""The audit log says why: each drop's reason and cause, and the entry of the list that matched."""

import json

import pytest

from support.audit import audited
from support.datagrams import Client, dns, hello, vxlan
from support.frames import ether, get, ip4, ip6, patched, udp
from support.program import pipeline
from support.streams import ACK, FIN, Connection, at, client_hello, cut
from support.taps import PORTS, FedDaemon

DATAGRAM = bytes(ether() / ip4() / udp())
LIST = {"file": "list.txt"}


def dropping(stage, **keys):
    return pipeline({stage: {"rules": [{"name": "listed", "action": "drop", **keys}]}})


def request(*arguments, **keys):
    return Connection().open(get(*arguments, **keys))


@pytest.mark.parametrize(
    ("stage", "keys", "entries", "frames"),
    [
        ("acl", {"src": LIST}, ["198.0.0.0/8", "198.51.100.0/24", "198.51.100.2"], [DATAGRAM]),
        (
            "acl",
            {"dst": ["::1", LIST]},
            ["1::/16", "2001:db8::/32"],
            [bytes(ether() / ip6() / udp())],
        ),
        ("acl", {"dst_port": LIST}, ["8", "9-11"], [DATAGRAM]),
        ("acl", {"inner": {"src": LIST}}, ["192.0.2.1", "198.51.100.1"], [vxlan(DATAGRAM)]),
        (
            "http_filter",
            {"host": LIST},
            ["a.example", "||example.com^"],
            request(host="W.example.com:80"),
        ),
        ("http_filter", {"path": LIST}, ["/b*", "/admin*"], request("/x/../%61dmin/1?q")),
        ("http_filter", {"path": LIST, "nocase": True}, ["/b", "*.SQL"], request("/a.sql")),
        ("http_filter", {"header": {"X": LIST}}, ["a*", "b*"], request(fields="x: c\r\nx: bb\r\n")),
        ("http_filter", {"method": LIST}, ["PUT", "get"], request()),
        (
            "http_filter",
            {"path": LIST},
            ["/b", "/a"],
            [Connection().frame(0, b"GET /a HTTP/1.1\r\n", FIN | ACK)],
        ),
        (
            "http_filter",
            {"path": LIST},
            ["/b", "/a"],
            Connection().open(get() + get("/a") + get("/c")),
        ),
        (
            "tls_filter",
            {"sni": LIST},
            ["a.example", "0.0.0.0 b.example"],
            Connection().open(client_hello("b.example")),
        ),
        ("tls_filter", {"sni": LIST}, ["a.example", "b.example"], Client().say(hello("b.example"))),
        ("dns_filter", {"query": LIST}, ["a.example", "*.b.example"], [dns("x.b.example")]),
        ("dns_filter", {"type": LIST}, ["A", "AAAA"], [dns("a.example", 28)]),
        (
            "content_filter",
            {"contains": LIST},
            ["other", "hex:736563726574"],
            Connection().open(*cut(b"top secret!", 7)),
        ),
    ],
    ids=lambda value: str(value)[:30] if isinstance(value, str | dict) else "",
)
def test_the_entry_is_named(stage, keys, entries, frames):
    text = "# a comment\n" + "\n".join(entries)
    [line] = audited(dropping(stage, **keys), frames, {"list.txt": text})
    assert (line["rule"], line["verdict"]) == ("listed", "drop")
    assert (line["entry"], line["list"], line["line"]) == (entries[1], "list.txt", 3)


def test_the_right_one_of_several_lists_is_named():
    spec = dropping("dns_filter", query=[{"file": "one"}, "c.example", {"file": "two"}])
    files = {"one": "||example^\n@@||b.example^\n@@||c.example^", "two": "b.example"}
    lines = audited(spec, [dns(f"{name}.example") for name in "abc"], files)
    assert [line.get("list") for line in lines] == ["one", "two", None]


def test_every_drop_has_its_reason_and_its_cause():
    stages = [
        {"acl": {"default": "drop", "rules": [{"protocol": "tcp", "action": "pass"}]}},
        {"http_filter": {"rules": [{"name": "admin", "path": "/admin", "action": "drop"}]}},
    ]
    ambiguous = get(fields="Content-Length: 1\r\nContent-Length: 2\r\n")
    frames = [DATAGRAM, DATAGRAM[:30], *Connection().open(ambiguous)]
    frames += Connection().open(get("/admin"), b"more")
    lines = audited(pipeline(*stages), frames, actions="drop")
    assert [[line.get(key) for key in ("stage", "rule", "reason", "cause")] for line in lines] == [
        ["acl", None, "default", None],
        [None, None, "malformed_ip", None],
        ["http_filter", None, "undecided_ambiguous", "ambiguous"],
        ["http_filter", "admin", None, None],
        ["http_filter", "admin", "connection_blocked", None],
    ]
    assert all(
        (line["action"], line["enforced"], line["hits"]) == ("drop", True, 1) for line in lines
    )
    assert [
        line["rule"] for line in audited(pipeline(*stages), frames, actions="drop", events="alert")
    ] == ["admin"]


def test_a_dry_run_s_default_is_logged():
    [line] = audited(pipeline({"acl": {"default": "drop", "enforce": False}}), [DATAGRAM])
    assert (line["reason"], line["enforced"], line["verdict"]) == ("default", False, "forward")


def test_repeats_are_summed_for_ten_seconds():
    other = patched(DATAGRAM, 34, b"\0\1")
    frames = [at(second, DATAGRAM)[0] for second in range(12)] + at(12, other)
    lines = audited(dropping("acl"), frames)
    start = lines[0]["time"]
    assert [
        (line["time"] - start, line["hits"], line.get("until", start) - start) for line in lines
    ] == [
        (0, 1, 0),
        (1, 9, 9),
        (10, 1, 0),
        (12, 1, 0),
        (11, 1, 11),
    ]


def fed(*stages, audit):
    only = {"name": "main", "from": "outside", "stages": [*stages, {"forward": {"to": "inside"}}]}
    return f"{PORTS}audit: {{file: audit.json, {audit}}}\npipelines: [{json.dumps(only)}]\n"


def logged(folder):
    return [json.loads(line) for line in (folder / "audit.json").read_text().splitlines()]


def test_a_flood_of_one_rule_s_hits_leaves_room_for_another_s(folder):
    rules = [{"name": str(port), "dst_port": port, "action": "drop"} for port in (9, 10)]
    flood = [patched(DATAGRAM, 34, port.to_bytes(2, "big")) for port in range(1000)]
    with FedDaemon(folder, fed({"acl": {"rules": rules}}, audit="rate: 10")) as daemon:
        daemon.feed([*flood, patched(DATAGRAM, 36, b"\0\x0a"), *flood])
    rules = [line["rule"] for line in logged(folder)]
    assert rules.count("10") == 1 and len(rules) < 500


def test_a_drop_by_the_sender_is_logged(folder):
    with FedDaemon(folder, fed(audit="rate: 10")) as daemon:
        daemon.feed([bytes(ether() / ip4() / udp() / bytes(2000))])
    [line] = logged(folder)
    assert (line["reason"], line["dst_port"]) == ("too_big", 9) and line["time"] > 0


def test_every_packet_is_in_a_flow_record_or_counted_as_lost(folder):
    with FedDaemon(folder, fed(audit="format: eve")) as daemon:
        stats = daemon.feed([DATAGRAM] * 200_000)
    [line] = logged(folder)
    assert line["flow"]["pkts_toserver"] + stats["taps"]["audit"]["lost"]["ring_full"] == 200_000
