"""However a stream is cut, shuffled and repeated, it gets the verdict of the whole."""

import random

import pytest

from support.frames import get
from support.program import pipeline
from support.streams import Connection, client_hello, cut, in_records, replay_cases

SPEC = pipeline(
    {
        "http_filter": {
            "rules": [
                {"name": "evil", "path": "/admin*", "action": "drop"},
                {"name": "evil-host", "host": ".evil.example", "action": "drop"},
            ]
        }
    },
    {"tls_filter": {"rules": [{"name": "evil", "sni": ".evil.example", "action": "drop"}]}},
)

BAIT = get("/admin")
POST = b"POST /post HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n" % len(BAIT) + BAIT
CHUNKED = (
    b"POST /chunks HTTP/1.1\r\nTransfer-Encoding: gzip, Chunked\r\n\r\n"
    + b"%x;a=b\r\n%s\r\n00A\n0123456789\n" % (len(BAIT), BAIT)
    + b"0\r\nTrailer: GET /admin\r\n\r\n"
)
CONNECT = b"CONNECT good.example:443 HTTP/1.1\r\n\r\n"
UPGRADE = get("/ws", fields="Upgrade: websocket\r\n")
GOOD_HELLO = client_hello("good.example")
EVIL_HELLO = client_hello("www.evil.example")

# Each has what it reports, and whether its last message is blocked.
STREAMS = {
    "allowed": (get("/a") + b"\r\n" + get("/b"), ["/a", "/b"], False),
    "path": (get("/x/../%61dmin"), ["/x/../%61dmin"], True),
    "late host": (
        b"GET /a HTTP/1.1\nCookie: " + b"c" * 150 + b"\nHost: evil.example\n\n",
        ["/a"],
        True,
    ),
    "rare method": (b"mkcalendar /admin HTTP/1.1\r\n\r\n", ["/admin"], True),
    "bodies": (POST + CHUNKED + get("/c"), ["/post", "/chunks", "/c"], False),
    "after a body": (POST + BAIT, ["/post", "/admin"], True),
    "after chunks": (CHUNKED + BAIT, ["/chunks", "/admin"], True),
    "refused upgrade": (UPGRADE + BAIT, ["/ws", "/admin"], True),
    "websocket": (UPGRADE + b"\x82\x80\0\0\0\0" + BAIT, ["/ws"], False),
    "tunnel": (CONNECT + EVIL_HELLO, ["good.example:443", "www.evil.example"], True),
    "ssh": (b"SSH-2.0-OpenSSH_9.2 Debian\r\n" + BAIT, [], False),
    "hello": (GOOD_HELLO + BAIT, ["good.example"], False),
    "evil hello": (EVIL_HELLO, ["www.evil.example"], True),
    "broken hello": (EVIL_HELLO[:43] + b"\xff" + EVIL_HELLO[44:], [], True),
    "records": (in_records(EVIL_HELLO, 7), ["www.evil.example"], True),
}


def reported(verdicts):
    names = []
    for verdict in verdicts:
        names += [request["uri"] for request in verdict.get("requests", [])]
        names += [verdict["sni"]] if "sni" in verdict else []
    return names


def check(stream, names, blocked, cases):
    """`cases` holds lists of (offset, payload). Drops start once a blocked message is complete.

    Only a gap in an earlier body lets that be before the whole stream has come.
    """
    last_body_end = stream.rindex(b"GET /") if stream.startswith(b"POST") else 0
    frames = {}
    for number, parts in enumerate(cases):
        connection = Connection(isn=2**32 - number % len(stream) - 1)
        frames[number] = [connection.syn(), *(connection.frame(*part) for part in parts)]
    for parts, verdicts in zip(cases, replay_cases(SPEC, frames).values(), strict=True):
        missing = set(range(len(stream)))
        dropping = False
        for (offset, payload), verdict in zip(parts, verdicts[1:], strict=True):
            missing -= set(range(offset, offset + len(payload)))
            if blocked and max(missing, default=0) < last_body_end:
                dropping |= verdict["verdict"] == "drop"
            dropping |= blocked and not missing
            assert verdict["verdict"] == ("drop" if dropping else "forward"), parts
        assert reported(verdicts) == names, parts
        causes = {v.get("rule", "broken") for v in verdicts if v["verdict"] == "drop"}
        assert causes <= ({"evil", "evil-host"} if names else {"broken"})


def jumbled(stream, rng):
    edges = sorted(rng.sample(range(1, len(stream)), rng.choice([1, 3, 10, len(stream) - 1])))
    parts = list(zip([0, *edges], cut(stream, *edges), strict=True))
    parts += rng.choices(parts, k=rng.randrange(4))
    for begin in rng.choices(range(len(stream)), k=rng.randrange(4)):
        parts.append((begin, stream[begin : begin + rng.randint(1, 100)]))
    rng.shuffle(parts)
    return parts


@pytest.mark.parametrize("name", STREAMS)
def test_cut_at_every_byte_and_jumbled_at_random(name):
    stream = STREAMS[name][0]
    rng = random.Random(name)
    halves = [[(0, stream[:at]), (at, stream[at:])] for at in range(1, len(stream))]
    cases = [[(0, stream)], *halves, *(parts[::-1] for parts in halves)]
    check(*STREAMS[name], cases + [jumbled(stream, rng) for _ in range(60)])


def test_long_heads_and_bodies_jumbled_within_a_window():
    rng = random.Random(1)
    chunks = b"".join(b"%x\r\n%s\r\n" % (n, rng.randbytes(n)) for n in range(1, 9000, 150))
    stream = b"POST /up HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n" + chunks + b"0\r\n\r\n"
    stream += get("/" + "./" * 4000 + "admin", fields=f"Cookie: {'c' * 20000}\r\n")
    parts = [(offset, stream[offset : offset + 1400]) for offset in range(0, len(stream), 1400)]
    cases = [sorted(parts, key=lambda p: p[0] + rng.randrange(50000)) for _ in range(5)]
    check(stream, ["/up", ("/" + "./" * 4000)[:2048]], True, cases)


@pytest.mark.parametrize("stream", [BAIT, EVIL_HELLO], ids=["http", "tls"])
def test_without_a_handshake(stream):
    cases = {}
    for at in range(1, len(stream)):
        cases[at] = Connection().send(*cut(stream, at))
        cases[-at] = Connection().send(*cut(stream, at))[::-1]
    for at, verdicts in replay_cases(SPEC, cases).items():
        assert verdicts[-1]["rule"] == "evil", at
