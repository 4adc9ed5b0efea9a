"""HTTP/2, DNS over TCP, and what follows a PROXY header, SOCKS or STARTTLS."""

import ctypes
import itertools
import random
import struct

import pytest

from support.daemon import Daemon
from support.floods import APART
from support.frames import get, patched
from support.network import passing
from support.program import (
    pipeline,
    replay,
    replay_cooperating,
    with_cooperating_engine,
    with_engine,
)
from support.streams import (
    ACK,
    FIN,
    Connection,
    assert_cases,
    client_hello,
    cut,
    outcome,
    replay_cases,
)

HTTP_RULES = [
    {"name": "admin", "path": "/admin*", "action": "drop"},
    {"name": "host", "host": "bad.example", "action": "drop"},
    {"name": "agent", "header": {"User-Agent": "sqlmap*"}, "action": "drop"},
    {"name": "line", "header": {"Host": "odd.example"}, "action": "drop"},
]
DNS_RULES = [
    {"name": "query", "query": ".bad.example", "action": "nxdomain"},
    {"name": "type", "type": ["HTTPS", 99], "action": "drop"},
]
SPEC = pipeline(
    {"http_filter": {"rules": HTTP_RULES}},
    {"tls_filter": {"rules": [{"name": "sni", "sni": "bad.example", "action": "drop"}]}},
    {"dns_filter": {"rules": DNS_RULES}},
)
DATA, HEADERS, SETTINGS, CONTINUATION = 0, 1, 4, 9
END_HEADERS, PADDED, PRIORITY = 4, 8, 0x20


def frame(kind, payload=b"", flags=0):
    return len(payload).to_bytes(3, "big") + struct.pack("!BBI", kind, flags, 1) + payload


PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(SETTINGS)


def headers(block):
    return frame(HEADERS, block, END_HEADERS)


def literal(name, value, first=b"\0"):
    return first + bytes([len(name)]) + name + bytes([len(value)]) + value


def request(path=b"/", host=b"good.example"):
    """Both values enter the dynamic table: the host as 62, and the path as 63."""
    return b"\x82\x86" + literal(b":path", path, b"\x40") + literal(b":authority", host, b"\x40")


def continued(block, rng):
    first, *rest = cut(block, *sorted(rng.choices(range(len(block) + 1), k=rng.randint(1, 3))))
    frames = frame(HEADERS, b"\3" + bytes(5) + first + b"pad", PADDED | PRIORITY)
    frames += b"".join(frame(CONTINUATION, part) for part in rest[:-1])
    return frames + frame(CONTINUATION, rest[-1], END_HEADERS)


def query(name, kind=1, padding=0):
    labels = b"".join(bytes([len(label)]) + label.encode() for label in name.split("."))
    message = struct.pack("!6H", 7, 0x100, 1, 0, 0, 0) + labels + struct.pack("!BHH", 0, kind, 1)
    return struct.pack("!H", max(len(message), padding)) + message.ljust(padding, b"\0")


def to_port_53(frames):
    return [patched(frame, 36, b"\0\x35") for frame in frames]


class Field(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("value", ctypes.c_char_p),
        ("name_length", ctypes.c_size_t),
        ("value_length", ctypes.c_size_t),
        ("flags", ctypes.c_uint8),
    )


def blocks_by_nghttp2(requests, table_bytes):
    try:
        library = ctypes.CDLL("libnghttp2.so.14")
    except OSError:
        pytest.skip("libnghttp2 is not installed")
    size, encoder, out = ctypes.c_size_t, ctypes.c_void_p(), ctypes.create_string_buffer(65536)
    assert library.nghttp2_hd_deflate_new(ctypes.byref(encoder), size(table_bytes)) == 0
    for fields in requests:
        array = (Field * len(fields))(*(Field(n, v, len(n), len(v), 0) for n, v in fields))
        length = library.nghttp2_hd_deflate_hd(encoder, out, size(65536), array, size(len(fields)))
        assert length > 0
        yield out.raw[:length]
    library.nghttp2_hd_deflate_del(encoder)


@pytest.mark.parametrize("table_bytes", [0, 300, 4096])
def test_hpack_agrees_with_nghttp2(table_bytes):
    rng = random.Random(table_bytes)
    # The common letters make Huffman's code the shorter form, whatever the rare byte.
    rare = [byte for byte in range(1, 256) if byte not in b"\r\n"]
    hosts = [b"h%d.example" % n + b"e" * rng.randrange(200) for n in range(40)]
    requests = [
        [
            (b":method", rng.choice([b"GET", b"POST", b"PURGE"])),
            (b":scheme", b"http"),
            (b":authority", rng.choice(hosts)),
            (b":path", b"/eeeeeeeeee%ceeeeeeeeee" % byte),
            (b"x-%d" % rng.randrange(9), b"v" * rng.choice([0, 5, 900, 2900, 9000])),
        ]
        for byte in rare
    ]
    frames = [continued(block, rng) for block in blocks_by_nghttp2(requests, table_bytes)]
    older = [
        b"%s /eeeeeeeeee%ceeeeeeeeee HTTP/1.1\r\nHost: %s\r\n\r\n" % (r[0][1], byte, r[2][1])
        for r, byte in zip(requests, rare, strict=True)
    ]
    found = replay(SPEC, Connection().open(PREFACE, *frames))
    assert set(found.column("verdict")) == {"forward"}
    assert None not in found.column("requests")[2:]
    assert (
        found.column("requests")[2:]
        == replay(SPEC, Connection().open(*older)).column("requests")[1:]
    )


def test_closed_connections_give_up_their_hpack_tables():
    """Or they would crowd out an open one's. A GPU takes their FINs on a fast path."""
    start, path_from_the_table = PREFACE + headers(request()), headers(b"\x82\x86\xbf\xbe")
    closed = []
    for _ in range(30):
        group = [Connection() for _ in range(100)]
        closed += [f for c in group for f in c.open(start)] + APART
        closed += [c.frame(len(start), flags=FIN | ACK) for c in group] + APART
    *opening, later = Connection().open(start, path_from_the_table)
    spec = with_cooperating_engine(SPEC, flows=8000)
    last = replay_cooperating(spec, [*opening, *closed, later]).verdicts[-1]
    assert (outcome(last), last["requests"][0]["host"]) == (None, "good.example")


def test_http2():
    def sent(*payloads):
        return Connection().open(PREFACE, *payloads)

    upgrade = get(fields="Upgrade: h2c\r\n")
    agent = b"\x0f\x2b\x06sqlmap"  # the static table's name 58
    grpc = [
        headers(request()),
        frame(DATA, headers(request(b"/admin"))),
        headers(literal(b"a", b"b")),
    ]
    remembered = headers(literal(b"user-agent", b"sqlmap", b"\x40"))
    large = literal(b"x", b"y" * 100, b"\x40") + b"\xbe" * 400
    assert_cases(
        SPEC,
        allowed=(sent(*grpc, headers(b"\x82\xbe\xbf")),),
        path=(sent(headers(request(b"/x/../%61dmin")), frame(DATA)), "admin", "rest"),
        host=(sent(headers(request(host=b"BAD.example:80"))), "host"),
        host_line=(sent(headers(request(host=b"odd.example"))), "line"),
        second_host=(sent(headers(request() + literal(b"host", b"bad.example"))), "host"),
        header=(sent(headers(request() + agent)), "agent"),
        from_trailers=(sent(remembered, headers(b"\x82\x84\xbe")), "agent"),
        upgraded=(Connection().open(upgrade, PREFACE, headers(request(b"/admin"))), "admin"),
        picked_up=(Connection().send(PREFACE, headers(request(b"/admin"))), "admin"),
        two_paths=(sent(headers(request(b"/admin") + b"\x84")), "undecided_ambiguous"),
        line_break=(sent(headers(request() + literal(b"a", b"b\nc"))), "undecided_ambiguous"),
        interrupted=(sent(frame(HEADERS, request()), frame(DATA)), "undecided_ambiguous"),
        unknown_entry=(sent(headers(b"\x82\x84\xbe")), "undecided_too_long"),
        expands_together=(
            sent(headers(large[:-200]) + headers(b"\xbe" * 300) * 4),
            "undecided_too_long",
        ),
        expands=(sent(headers(request() + large)), "undecided_too_long"),
    )


def test_dns_over_tcp():
    def sent(*payloads):
        return to_port_53(Connection().open(*payloads))

    two = patched(query("good.example"), 7, b"\2")
    assert_cases(
        SPEC,
        allowed=(sent(query("good.example"), query("good.example", 28)),),
        later=(sent(query("good.example") + query("www.BAD.example"), b"x"), "query", "rest"),
        by_type=(sent(query("good.example", 65)), "type"),
        after_a_runt=(sent(b"\0\1x" + query("bad.example")), "query"),
        two_questions=(sent(two), "undecided_ambiguous"),
        empty_lines=(sent(b"\n" * 20), "undecided_ambiguous"),
        request_after_an_empty_line=(sent(b"\r\n" + get("/admin")), "admin"),
        starts_like_a_request=(
            sent(b"GET /", b"\0" + query("bad.example", padding=0x4745)[6:0x4747]),
            "query",
        ),
        picked_up=(to_port_53(Connection().send(query("bad.example"))), "query"),
        like_a_request=(
            sent(b"AAx " + query("bad.example", padding=0x4141)[4:-10] + b" HTTP/1.1\n"),
            "query",
        ),
        http=(sent(b"\r\n" + get("/admin")), "admin"),
        tls=(sent(client_hello("bad.example")), "sni"),
        proxied=(sent(PRELUDES["proxy 2"] + query("bad.example")), "query"),
        **{
            f"length {length:x}": (sent(query("bad.example", padding=length)), "query")
            for length in (0x0A0D, 0x1603, 0x4745, 0x0500)
        },
    )
    (_, seen) = replay(SPEC, sent(query("good.example", 28))).column("queries")
    assert seen == [{"name": "good.example", "type": "AAAA"}]


PRELUDES = {
    "none": b"",
    "proxy 1": b"PROXY TCP4 192.0.2.1 192.0.2.2 1 80\r\n",
    "proxy 2": b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x4c" + bytes(76),
    "socks 4": b"\4\1\0\x50\1\2\3\4user\0",
    "socks 4a": b"\4\1\0\x50\0\0\0\1\0a.example\0",
    "socks 5": b"\5\1\0" + b"\5\1\0\1\1\2\3\4\0\x50",
    "socks 5, password": b"\5\2\0\2" + b"\1\1u\x50" + b"p" * 80 + b"\5\1\0\3\3a.b\1\xbb",
    "smtp": b"EHLO a.example\r\nSTARTTLS\r\n",
    "imap": b"a1 CAPABILITY\r\na2 starttls\r\n",
    "ftp": b"FEAT\r\nAUTH TLS\r\n",
    "postgres": b"\0\0\0\x08\x04\xd2\x16\x2f",
    "mysql": b"\x20\0\0\1" + bytes(32),
}


def jumbled(stream, rng):
    edges = sorted({0, len(stream), *rng.choices(range(1, min(len(stream), 200)), k=12)})
    spans = list(itertools.pairwise(edges))
    spans += [(max(0, begin - 3), end) for begin, end in rng.choices(spans, k=3)]
    if rng.random() < 0.7:
        rng.shuffle(spans)
    connection = Connection()
    return [connection.syn(), *(connection.frame(begin, stream[begin:end]) for begin, end in spans)]


def test_streams_that_are_cut_shuffled_and_repeated():
    rng = random.Random(1)
    cases, expected = {}, {}
    for name, blocked in [("good.example", False), ("bad.example", True)]:
        block = request(host=name.encode())
        messages = {
            "sni": client_hello(name),
            "host": get(host=name),
            "host in HTTP/2": PREFACE
            + headers(request())
            + frame(DATA, b"x")
            + continued(block, rng),
            "query": query("a.example") + query(name),
        }
        for (rule, message), prelude, n in itertools.product(messages.items(), PRELUDES, range(12)):
            if rule == "query" and prelude != "none":
                continue
            frames = jumbled(PRELUDES[prelude] + message, rng)
            cases[name, rule, prelude, n] = to_port_53(frames) if rule == "query" else frames
            expected[name, rule, prelude, n] = {rule.split()[0]} if blocked else set()
    for key, verdicts in replay_cases(SPEC, cases).items():
        assert set(map(outcome, verdicts)) - {None, "rest"} == expected[key], key


def test_a_hello_that_follows_a_hello_or_an_unknown_protocol():
    good, bad, change = client_hello("good.example"), client_hello("bad.example"), b"\x14\3\3\0\1\1"
    xmpp = b"<starttls xmlns='urn:ietf:params:xml:ns:xmpp-tls'/>"
    key_exchange = b"\x16\3\3\0\x25\x10\0\0\x21" + bytes(33)
    replaced = Connection()
    assert_cases(
        SPEC,
        second=(Connection().open(good, bad), "sni"),
        after_a_change=(Connection().open(good, change + bad[:2], bad[2:]), "sni"),
        both_good=(Connection().open(good, change, good, b"\x17\3\3\0\1x"),),
        older_tls=(Connection().open(good, key_exchange[:3], key_exchange[3:], get("/admin")),),
        xmpp=(Connection().open(xmpp, bad[:1], bad[1:]), "sni"),
        in_place_of_a_prelude=([*replaced.open(PRELUDES["proxy 1"]), *replaced.send(bad)], "sni"),
    )


def test_an_allow_list_takes_proxy_and_http2_but_not_socks():
    spec = pipeline({"http_filter": {"on_other": "drop"}})
    assert_cases(
        spec,
        proxy=(Connection().open(*cut(PRELUDES["proxy 1"], 9), get()),),
        http2=(Connection().open(*cut(PREFACE, 9), headers(request())),),
        socks=(Connection().open(PRELUDES["socks 5"]), "other"),
    )


def test_http2_after_a_restart(network, folder, ends):
    """The position is saved, and the dynamic table is not."""

    def sent(block):
        return Connection().open(PREFACE, headers(request()), *cut(headers(block), 11))

    spec = with_engine(SPEC, flows=1000, stall_timeout="30s")
    allowed, blocked, unknown = sent(request()), sent(request(b"/admin")), sent(b"\x82\xbe\xbf")
    with Daemon(folder, spec, network.box.prefix) as daemon:
        passing(*ends, allowed[:-1] + blocked[:-1] + unknown[:-1])
        daemon.kill()
    with Daemon(folder, spec, network.box.prefix) as daemon:
        assert passing(*ends, [blocked[-1], unknown[-1], allowed[-1]]) == [allowed[-1]]
        stage = daemon.stats_at_rest()["pipelines"].popitem()[1]["stages"]["http_filter"]
    assert stage["rules"]["admin"] == stage["undecided_causes"]["not_restored"] == 1


def test_what_is_not_seen_is_counted(network, folder, ends):
    connect = literal(b":method", b"CONNECT") + literal(b":authority", b"a.example:443")
    frames = Connection().open(b"SSH-2.0-x\r\n", b"more") + Connection().open(
        PREFACE, headers(connect)
    )
    with Daemon(folder, with_engine(SPEC, flows=1000), network.box.prefix) as daemon:
        assert passing(*ends, frames) == frames
        unseen = daemon.stats_at_rest()["pipelines"]["main"]["unseen"]
    assert unseen["tcp_other"] == unseen["http2_tunnel"] == 1
