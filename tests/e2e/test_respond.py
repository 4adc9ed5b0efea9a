"""The respond stage in replay, against Scapy's frames."""

import random
from functools import cache

import pytest
from scapy.layers.inet import ICMP, TCP, IPOption_LSRR, IPOption_RR, fragment
from scapy.layers.inet6 import (
    ICMPv6EchoRequest,
    ICMPv6ND_NA,
    ICMPv6ND_NS,
    ICMPv6NDOptDstLLAddr,
    ICMPv6NDOptSrcLLAddr,
    IPv6ExtHdrDestOpt,
    IPv6ExtHdrFragment,
)
from scapy.layers.l2 import ARP, Ether

from support.frames import CLIENT_MAC, ether, get, ip6, patched, tcp, udp
from support.pcaps import Record
from support.program import gpuwire, pipeline, replay, replay_on
from support.replies import CLIENT, OWN, back, echo, tagged, there

BROADCAST = "ff:ff:ff:ff:ff:ff"
MACS = {4: "02:04:cb:00:71:02", 6: "02:06:00:00:00:02"}
BIG = random.Random(1).randbytes(1340)
START = 2**32 - 9  # the client's first sequence number, so that its stream wraps
SECOND = 10**9


def responder(*before, after=(), **options):
    keys = {"address": ["203.0.113.9", *OWN.values(), "10.0.0.1"], "icmp_echo": True}
    return pipeline(*before, {"respond": keys | {"rate": "none"} | options}, *after)


@pytest.fixture
def pages(folder):
    (folder / "index.html").write_text("<p>Hi</p>")
    (folder / "big").write_bytes(BIG)
    return {"/": str(folder / "index.html"), "/a b/big": str(folder / "big")}


def assert_fates(spec, cases):
    """Each case is a frame, and then its reply, its drop reason, or None if it goes on."""
    frames = [frame if isinstance(frame, Record) else bytes(frame) for frame, _ in cases.values()]
    result = replay(spec, frames)
    sent = iter(result.frames)
    for (name, (_, fate)), frame, line in zip(cases.items(), frames, result.verdicts, strict=True):
        if isinstance(fate, str):
            assert (line["verdict"], line.get("reason")) == ("drop", fate), name
        elif fate is None:
            assert (line["verdict"], next(sent)) == ("forward", getattr(frame, "data", frame)), name
        else:
            assert (line["verdict"], next(sent)) == ("respond", bytes(fate)), name
    assert next(sent, None) is None
    return result


def who_has(tags=(), **fields):
    keys = {"hwsrc": CLIENT_MAC, "psrc": CLIENT[4], "pdst": OWN[4]} | fields
    return tagged(ether(dst=BROADCAST), tags) / ARP(**keys)


def is_at(tags=(), mac=MACS[4], to=CLIENT[4]):
    arp = ARP(op=2, hwsrc=mac, psrc=OWN[4], hwdst=CLIENT_MAC, pdst=to)
    return tagged(ether(src=mac, dst=CLIENT_MAC), tags) / arp


def solicit(target=OWN[6], **fields):
    ip = ip6(**{"dst": "ff02::1:ff00:2", "hlim": 255} | fields)
    return ether(dst="33:33:ff:00:00:02") / ip / ICMPv6ND_NS(tgt=target)


def advertise(mac=MACS[6], to=(CLIENT_MAC, CLIENT[6]), solicited=1):
    head = ether(src=mac, dst=to[0]) / ip6(src=OWN[6], dst=to[1], hlim=255)
    return head / ICMPv6ND_NA(R=0, S=solicited, O=1, tgt=OWN[6]) / ICMPv6NDOptDstLLAddr(lladdr=mac)


def test_echoes_and_address_resolution():
    lengths = [*range(34), 511, 1452, 9168]
    cases = {(v, n, t): echo(v, n, t) for v in OWN for n in lengths for t in ((), (5,), (5, 6))}
    ping, pong = echo(4)
    ping6, pong6 = echo(6)
    request6 = Ether(ping6)[ICMPv6EchoRequest]
    own_mac = ICMPv6NDOptSrcLLAddr(lladdr=CLIENT_MAC)
    first, later = fragment(there(4) / ICMP() / bytes(100), 64)
    cases |= {
        "eight tags": echo(6, 50, range(1, 9)),
        "padded": (ping + b"padding", pong),
        "all zero": (there(4) / ICMP(), back(4) / ICMP(type=0)),
        "options": echo(4, options=[IPOption_RR()]),
        "extension": (there(6) / IPv6ExtHdrDestOpt() / request6, pong6),
        "source route": (echo(4, options=[IPOption_LSRR(routers=["10.1.1.1"])])[0], None),
        "too long": (echo(6, 9169)[0], "too_big"),
        "cut": (Record(ping[:-1], wire_length=len(ping)), None),
        "other address": (echo(4, dst="203.0.113.3")[0], None),
        "to all nodes": (echo(6, dst="ff02::1")[0], None),
        "a reply": (there(4) / ICMP(type=0), None),
        "udp": (there(4) / udp(sport=0x0800), None),
        "no http": (there(4) / tcp(flags="S"), None),
        "code": (there(4) / ICMP(code=1), "no_reply"),
        "bad ip sum": (patched(ping, 24, b"\1\2"), "bad_ip_checksum"),
        "bad icmp sum": (patched(ping, 45, b"\1\2"), "bad_l4_checksum"),
        "bad icmpv6 sum": (patched(ping6, 65, b"\1\2"), "bad_l4_checksum"),
        "first fragment": (first, "no_reply"),
        "later fragment": (later, None),
        "ipv6 fragment": (there(6) / IPv6ExtHdrFragment(m=1) / request6, "no_reply"),
        "to a group": (patched(ping, 0, b"\xff" * 6), "no_reply"),
        "from a group": (patched(ping, 6, b"\x03"), "no_reply"),
        "arp": (who_has(), is_at()),
        "tagged arp": (who_has([5]), is_at([5])),
        "arp probe": (who_has(psrc="0.0.0.0"), is_at(to="0.0.0.0")),
        "arp announcement": (who_has(psrc=OWN[4]), "no_reply"),
        "arp from a group": (who_has(hwsrc=BROADCAST), "no_reply"),
        "arp for another": (who_has(pdst="203.0.113.3"), None),
        "arp reply": (who_has(op=2), None),
        "short arp": (bytes(who_has())[:-1], None),
        "solicitation": (solicit() / own_mac, advertise()),
        "unicast solicitation": (solicit(dst=OWN[6]), advertise()),
        "probe": (solicit(src="::"), advertise(to=("33:33:00:00:00:01", "ff02::1"), solicited=0)),
        "probe with an address": (solicit(src="::") / own_mac, "no_reply"),
        "routed solicitation": (solicit(hlim=254), "no_reply"),
        "wrong group": (solicit(dst="ff02::1:ff00:3"), "no_reply"),
        "empty option": (solicit() / bytes(8), "no_reply"),
        "long option": (solicit() / b"\1\2......", "no_reply"),
        "solicitation for another": (solicit("2001:db8::3"), None),
    }
    for source in ("255.255.255.255", "224.0.0.1", "0.0.0.0", "127.0.0.1", "10.0.0.1"):
        cases[source] = (echo(4, src=source)[0], "no_reply")
    for source in ("ff02::1", "::", "::1", OWN[6]):
        cases[source] = (echo(6, src=source)[0], "no_reply")
    # Several times over, so that batches are full and the send ring wraps.
    result = assert_fates(responder(), {(k, n): c for k, c in built(cases) for n in range(20)})
    assert set(result.column("reply")) == {"echo", "arp", "neighbour", None}


def built(cases):
    for name, pair in cases.items():
        cases[name] = [bytes(each) if isinstance(each, Ether) else each for each in pair]
    return cases.items()


def response(status, body=b"", fields=""):
    head = f"HTTP/1.1 {status}\r\n{fields}Content-Length: {len(body)}\r\nConnection: close\r\n\r\n"
    return head.encode() + body


INDEX = response("200 OK", b"<p>Hi</p>", "Content-Type: text/html; charset=utf-8\r\n")
BIG_PAGE = response("200 OK", BIG, "Content-Type: application/octet-stream\r\n")
NOT_FOUND = response("404 Not Found", b"Not Found\n")
BAD_REQUEST = response("400 Bad Request", b"Bad Request\n")
TOO_BIG = response("500 Page Exceeds One Segment")


class Connection:
    def __init__(self, version=4, mss=1460, tags=()):
        self.version, self.tags = version, tags
        options = [("NOP", None), ("WScale", 7), ("SAckOK", b""), ("MSS", mss)] if mss else []
        self.syn = bytes(there(version, tags) / tcp(flags="S", seq=START, options=options))
        self.cookie = cookie_for(self.syn)

    def says(self, data=b"", at=0, got=0, **fields):
        keys = {"seq": (START + 1 + at) % 2**32, "ack": (self.cookie + 1 + got) % 2**32}
        return there(self.version, self.tags) / tcp(**keys | fields) / data

    def hears(self, flags, data=b"", at=0, got=0, **fields):
        keys = {"seq": (self.cookie + 1 + at) % 2**32, "ack": (START + 1 + got) % 2**32}
        segment = TCP(sport=80, dport=40000, flags=flags, window=65535, **keys | fields)
        return back(self.version, self.tags) / segment / data

    def asks(self, request, answer, **fields):
        return self.says(request, **fields), self.hears("FPA", answer, got=len(request))


@cache
def cookie_for(syn):
    """The secret is fixed, so another replay, on any device, makes the same."""
    return Ether(replay_on("cpu", responder(http={}), [syn]).frames[0])[TCP].seq


def test_http(pages):
    cases = {}
    for c in (Connection(), Connection(6, 1440, (5, 6))):
        mss = [("MSS", 1460 if c.version == 4 else 1440)]
        asked, answered = len(get()), len(INDEX) + 1
        steps = [
            (c.syn, c.hears("SA", at=-1, options=mss)),
            (c.says(flags="A"), "no_reply"),
            c.asks(get(), INDEX),
            c.asks(get(), INDEX),
            (c.says(at=asked, got=answered, flags="A"), "no_reply"),
            (c.says(at=asked, got=answered, flags="FA"), c.hears("A", at=answered, got=asked + 1)),
            c.asks(get("/a%20b/x/..//big?q"), BIG_PAGE),
        ]
        cases |= {(c.version, n): step for n, step in enumerate(steps)}

    c = Connection()
    line, rest = get()[:16], get()[16:]
    request = bytes(c.says(get()))
    now = Record(b"").time_ns
    not_allowed = response(
        "405 Method Not Allowed", b"Method Not Allowed\n", "Allow: GET, HEAD\r\n"
    )
    cases |= {
        "missing": c.asks(get("/a"), NOT_FOUND),
        "absolute": c.asks(b"\r\n" + get("http://example.com/"), INDEX),
        "head": c.asks(b"HEAD / HTTP/1.0\r\n\r\n", INDEX.removesuffix(b"<p>Hi</p>")),
        "head missing": c.asks(b"HEAD /x HTTP/1.0\r\n\r\n", NOT_FOUND[:-10]),
        "post": c.asks(b"POST / HTTP/1.1\r\n\r\n", not_allowed),
        "tls": c.asks(b"\x16\x03\x01\x02\x00", BAD_REQUEST),
        "no version": c.asks(b"GET /\r\n", BAD_REQUEST),
        "long path": c.asks(b"GET /" + b"a" * 999, response("414 URI Too Long", b"URI Too Long\n")),
        "long query": c.asks(b"GET /?" + b"a" * 999, INDEX),
        "half a path": (c.says(b"GET /a"), "undecided_incomplete"),
        "first of two": c.asks(line, INDEX),
        "second, early": (c.says(get(), at=16), "no_reply"),
        "second": (c.says(rest, 16, answered), c.hears("A", at=answered, got=asked)),
        "with a fin": (c.says(get(), flags="FA"), c.hears("FPA", INDEX, got=asked + 1)),
        "no request": (c.says(flags="FA"), c.hears("FA", got=1)),
        "small window": c.asks(get("/a%20b/big"), TOO_BIG, window=1000),
        "small mss": Connection(mss=1439).asks(get("/a%20b/big"), TOO_BIG),
        "no mss": Connection(mss=None).asks(get("/a%20b/big"), TOO_BIG),
        "least mss": Connection(mss=88).asks(get(), TOO_BIG),
        "tiny mss": (there(4) / tcp(flags="S", options=[("MSS", 87)]), "no_reply"),
        "a minute old": (Record(request, now + 64 * SECOND), c.asks(get(), INDEX)[1]),
        "expired": (Record(request, now + 128 * SECOND), "no_reply"),
        "another's cookie": (c.says(get(), sport=40001), "no_reply"),
        "bad sum": (patched(request, 60, b"\1\2"), "bad_l4_checksum"),
        "other port": (c.says(get(), dport=81), None),
    }
    for flags in ("R", "RA", "SA", "SF", "F", ""):
        cases[flags] = (c.says(get(), flags=flags), "no_reply")
    for bit in range(32):
        cases[bit] = (c.says(get(), ack=(c.cookie ^ 1 << bit) + 1), "no_reply")
    # One more than the cookie is what a client that closed without a request acknowledges.
    del cases[0]
    assert_fates(responder(http=pages), cases)


def test_a_page_between_filters_that_would_block_it(pages):
    dry = {"http_filter": {"rules": [{"path": "/", "action": "reset"}], "enforce": False}}
    c = Connection()
    spec = responder(dry, after=["tls_filter"], http=pages)
    assert_fates(spec, {"page": c.asks(get(), INDEX), "ping": echo(6, 999)})


def test_a_flood_of_one_kind_leaves_the_others_their_rate():
    ping, pong = echo(4)
    mac = "02:00:00:00:00:09"
    cases = {n: (ping, pong if n < 5 else "reply_rate") for n in range(50)}
    cases["arp"] = (who_has(), is_at(mac=mac))
    cases["solicitation"] = (solicit(), advertise(mac))
    cases["later"] = (Record(ping, Record(b"").time_ns + SECOND // 10), pong)
    assert_fates(responder(rate="10pps", burst="500ms", mac=mac), cases)


def test_a_dry_run_and_an_unset_icmp_echo_send_nothing():
    spec = responder(icmp_echo=False, enforce=False)
    result = assert_fates(spec, {"arp": (who_has(), None), "ping": (echo(4)[0], None)})
    assert result.column("would") == ["respond", None]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"address": "10.0.0.0/8"}, "address cannot be '10.0.0.0/8'"),
        ({"address": "ff02::1"}, "that of one host"),
        ({"mac": BROADCAST}, "group address"),
        ({"rate": "5"}, "rate cannot be '5'"),
        ({"burst": "1s"}, "burst needs a 'rate'"),
        ({"http_port": 81}, "http_port needs 'http'"),
        ({"http": {"/": "absent"}}, "No such file"),
        (
            {"http": {"/": "big"}},
            "has 1341 bytes, but a page is one segment, which has room for 1340",
        ),
        ({"http": {"page": "big"}}, "path cannot be 'page'"),
        ({"http": {"/a/../b": "big"}}, "path cannot be '/a/../b'"),
    ],
)
def test_bad_options(folder, options, message):
    (folder / "big").write_bytes(BIG + b".")
    (folder / "spec.yaml").write_text(responder(**options))
    assert message in gpuwire("check", folder / "spec.yaml", status=2).stderr
