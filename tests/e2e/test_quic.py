"""tls_filter reads the ClientHello in QUIC's Initials."""

import itertools
import random

import pytest

from support.datagrams import (
    SALTS,
    V1,
    V2,
    Client,
    crypto,
    fragments,
    hello,
    keys_of,
    udp,
    vxlan,
)
from support.floods import APART, outcomes_of
from support.program import pipeline, replay, with_engine
from support.streams import assert_cases, at, outcome, replay_cases

RULES = [{"name": "evil", "sni": ".evil.example", "action": "reset"}]
SPEC = pipeline({"tls_filter": {"rules": RULES}})
EVIL, GOOD = hello("www.evil.example", 1000), hello("www.good.example", 1000)
SHORT_EVIL, SHORT_GOOD = hello("evil.example"), hello("good.example")
ACK = bytes([2, 0, 0, 0, 0])

# RFC 9001 appendix A and RFC 9369 appendix A: the same ClientHello, then each version's keys, the
# packet's first bytes and its tag.
RFC_FRAME = """
060040f1010000ed0303ebf8fa56f12939b9584a3896472ec40bb863cfd3e86804fe3a47f06a2b69484c000004130113
02010000c000000010000e00000b6578616d706c652e636f6dff01000100000a00080006001d00170018001000070005
04616c706e000500050100000000003300260024001d00209370b2c9caa47fbabaf4559fedba753de171fa71f50f1ce1
5d43e994ec74d748002b0003020304000d0010000e0403050306030203080408050806002d00020101001c0002400100
3900320408ffffffffffffffff05048000ffff07048000ffff0801100104800075300901100f088394c8f03e51570806
048000ffff"""
RFC_VECTORS = {
    V1: (
        "1f369613dd76d5467730efcbe3b1a22d fa044b2f42a3fd3b46fb255c9f50449e04a0e810283a1e9933adedd2",
        "c000000001088394c8f03e5157080000449e7b9aec34 d1b1c98dd7689fb8ec11d242b123dc9b",
        "e221af44860018ab0856972e194cd934",
    ),
    V2: (
        "8b1a0bc121284290a29e0971b5cd045d 91f73e2351d8fa91660e909f45b95e15235d6f45a6b19cbcb0294ba9",
        "d76b3343cf088394c8f03e5157080000449ea0c95e82 ffe67b6abcdb4298b485dd04de806071",
        "a18b2faa745b6fe189cf772a9f84cbfc",
    ),
}


@pytest.mark.parametrize("version", RFC_VECTORS)
def test_the_packets_of_the_rfcs(version):
    keys, start, tag = map(bytes.fromhex, RFC_VECTORS[version])
    client = Client(version, bytes.fromhex("8394c8f03e515708"))
    client.number = 2
    packet = client.packet(bytes.fromhex(RFC_FRAME), number_bytes=4)
    assert replay(SPEC, [client.datagram(packet)]).column("sni") == ["example.com"]
    assert b"".join(keys_of(version, client.connection)) == keys
    assert (packet[: len(start)], packet[-16:].hex()) == (start, tag.hex())


def test_every_length_of_header_and_payload_decrypts_as_openssl_encrypts():
    rng, frames = random.Random(1), []
    for n in range(100):
        client = Client(
            list(SALTS)[n // 4 % len(SALTS)], rng.randbytes(1 + n % 20), port=443 + n % 2
        )
        client.token, client.number = rng.randbytes(n % 40), rng.randrange(128 << 8 * (n % 4))
        frames.append(client.initial(crypto(0, SHORT_EVIL), size=600 + n, number_bytes=1 + n % 4))
    assert replay(SPEC, frames).column("rule") == ["evil"] * 100


def test_any_changed_bit_makes_an_initial_unreadable():
    packet = Client().packet(crypto(0, SHORT_GOOD))
    places = [6, 13, 18, 19, 600, len(packet) - 17, len(packet) - 1]
    forged = [udp(packet[:i] + bytes([packet[i] ^ 4]) + packet[i + 1 :], 443) for i in places]
    result = replay(SPEC, forged)
    assert set(result.column("sni")) == {None} and set(result.column("reason")) == {"undecided_gap"}


def scrambled(rng, message):
    """Returns Initials, and the index of the first by which every byte has been sent."""
    cuts = sorted({0, len(message), *rng.sample(range(len(message)), rng.randrange(20))})
    cuts = sorted({*cuts, *range(0, len(message), 500)})
    spans = list(itertools.pairwise(cuts))
    spans += [(a, min(a + 90, len(message))) for a in rng.sample(cuts[:-1], 2)]
    rng.shuffle(spans)
    client, frames, missing, last = Client(rng.choice([V1, V2])), [], set(range(len(message))), None
    while spans:
        taken = [spans.pop() for _ in range(min(rng.randrange(1, 3), len(spans)))]
        filler = rng.choice([b"", b"\1", bytes(37), ACK])
        frames.append(client.initial(filler.join(crypto(a, message[a:b]) for a, b in taken)))
        missing -= {i for a, b in taken for i in range(a, b)}
        last = len(frames) - 1 if last is None and not missing else last
        frames += rng.sample(frames, rng.random() < 0.2)
    return frames, last


def test_cut_shuffled_and_repeated_frames_give_the_same_verdict():
    rng = random.Random(2)
    cases = {n: scrambled(rng, EVIL if n % 2 else GOOD) for n in range(60)}
    found = replay_cases(SPEC, {n: frames for n, (frames, _) in cases.items()})
    for n, (frames, last) in cases.items():
        ending = ["evil"] + ["rest"] * (len(frames) - last - 1) if n % 2 else []
        assert list(map(outcome, found[n])) == [None] * (len(frames) - len(ending)) + ending
        assert found[n][last]["sni"] == ("www.evil.example" if n % 2 else "www.good.example")


def answered(client, message):
    """The second half goes to the server's ID, under the first keys and a short packet number."""
    client.number = 0x1234
    first = client.initial(crypto(0, message[:1000]), number_bytes=2)
    client.destination = b"the server's"
    return [first, client.initial(ACK), client.initial(crypto(1000, message[1000:]))]


def test_the_ways_of_a_handshake():
    a, b, c, d, e, f, g, h, i = (Client() for _ in range(9))
    retried = Client(src=b.src)
    retried.token = b"from the Retry"
    early = c.long_header(1) + b"\x20" + bytes(32)
    halves = crypto(0, SHORT_EVIL[:99]), crypto(99, SHORT_EVIL[99:])
    assert_cases(
        SPEC,
        allowed=([*answered(a, GOOD), a.short()],),
        answered=(answered(Client(), EVIL), "evil"),
        retry=([b.say(EVIL)[0], *retried.say(EVIL)], "evil"),
        after_early_data=([c.datagram(early + c.packet(crypto(0, SHORT_EVIL)))], "evil"),
        coalesced=([d.datagram(b"".join(d.packet(x, size=0) for x in halves) + bytes(9))], "evil"),
        second_hello=([*e.say(SHORT_GOOD), *e.say(SHORT_EVIL, offset=len(SHORT_GOOD))], "evil"),
        stays_blocked=([*f.say(EVIL), f.say(EVIL)[1], f.short()], "evil", "rest", "rest"),
        another_attempt=(
            [*g.say(SHORT_EVIL), *Client(src=g.src).say(GOOD), g.short()],
            "evil",
            *[None] * 3,
        ),
        two_ports=([h.say(EVIL)[0], Client(connection=h.connection, sport=9).say(EVIL)[1]], "evil"),
        rewritten=([i.say(EVIL)[0], i.say(GOOD)[0]], "undecided_ambiguous"),
        bad_frame=([Client().initial(b"\x08" + crypto(0, SHORT_EVIL))], "undecided_ambiguous"),
        no_hello=([Client().initial(crypto(0, b"\2\0\0\4abcd"))], "undecided_ambiguous"),
        far=([Client().initial(crypto(20000, b"x"))], "undecided_too_long"),
        in_fragments=(fragments(Client().say(SHORT_EVIL)[0], 400), "evil"),
        in_a_tunnel=(list(map(vxlan, Client().say(EVIL))), "evil"),
        from_a_server=([udp(Client(connection=b"x").packet(ACK)[:-1] + b"?", 40000, sport=443)],),
    )


def test_a_client_may_start_over_in_another_version_under_the_same_id():
    def negotiated(message):
        first = Client(V2)
        return [*first.say(GOOD), *Client(V1, first.connection, src=first.src).say(message)]

    other = hello("other.example", 1000)
    assert_cases(SPEC, allowed=(negotiated(other),), blocked=(negotiated(EVIL), "evil"))


def test_tenants_do_not_share_an_attempt():
    evil = Client()
    good = Client(connection=evil.connection, src=evil.src)
    pairs = zip(good.say(GOOD), evil.say(EVIL), strict=True)
    assert_cases(SPEC, both=([vxlan(f, n) for pair in pairs for n, f in enumerate(pair)], "evil"))


@pytest.mark.parametrize("source", [None, b"\x0c\0\0\1"], ids=["many sources", "one source"])
def test_a_flood_neither_opens_the_filter_nor_stops_others(source):
    first, second = Client(src=source).say(EVIL)
    good = Client()
    flood = [Client(src=source, sport=1024 + n).say(GOOD)[0] for n in range(600)]
    frames = [first, *good.say(GOOD), *APART, *flood, *APART]
    frames += [second, good.short(), *Client().say(GOOD)]
    outcomes = outcomes_of(with_engine(SPEC, flows=4096), frames)
    assert outcomes[-4:] == ["table_full", None, None, None]


def test_an_allow_list_stops_what_it_cannot_read_on_its_ports():
    rules = [{"sni": ".good.example", "action": "pass"}]
    rules += [{"sni": "other.example", "dst_port": 8443, "action": "pass"}]
    spec = pipeline({"tls_filter": {"default": "drop", "on_other": "drop", "rules": rules}})
    good, idle = Client(), Client()
    assert_cases(
        spec,
        allowed=([*good.say(GOOD), good.short()],),
        unlisted=(Client().say(EVIL), "default"),
        no_handshake=([Client().short()], "other"),
        unknown_version=([udp(b"\xc0Q050" + bytes(1200), 443)], "other"),
        named_port=([udp(b"x", 8443)], "other"),
        other_port=([udp(b"x", 123)],),
        idle=([*idle.say(GOOD), *at(200, idle.short()), *at(9000, idle.short())], "other"),
    )


def test_a_dry_run_drops_nothing():
    client = Client()
    spec = pipeline({"tls_filter": {"rules": RULES, "enforce": False}})
    result = replay(spec, [*client.say(EVIL), client.short()])
    assert result.column("verdict") == ["forward"] * 3
    assert result.column("would_rule") == [None, "evil", None]
