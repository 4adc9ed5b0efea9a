"""The filters look into tunnels, and at datagrams that arrive in fragments."""

import random
import struct

import pytest

from support.datagrams import (
    TUNNELS,
    Client,
    dns,
    fragments,
    hello,
    ip,
    new_address,
    tls_hello,
    udp,
    vxlan,
)
from support.floods import APART, outcomes_of
from support.frames import get
from support.program import (
    pipeline,
    replay,
    replay_cooperating,
    replay_on,
    with_engine,
)
from support.streams import Connection, assert_cases, at, cut

HTTP = {"http_filter": {"rules": [{"name": "evil", "host": "evil.example", "action": "reset"}]}}
TLS = {"tls_filter": {"rules": [{"name": "evil", "sni": "evil.example", "action": "drop"}]}}
DNS = {"dns_filter": {"rules": [{"name": "evil", "query": "evil.example", "action": "drop"}]}}
CONTENT = {"content_filter": {"rules": [{"name": "leak", "contains": "secret", "action": "drop"}]}}
SPEC = pipeline(HTTP, TLS, DNS, CONTENT)
LONG = f"Cookie: {'c' * 1200}\r\n"
EVIL, GOOD = get(host="evil.example", fields=LONG), get(host="good.example", fields=LONG)


def test_every_filter_reads_every_tunnel():
    cases = {}
    for name, wrap in TUNNELS.items():
        inside = {
            "good": (Connection().open(*cut(GOOD, 25)),),
            "http": (Connection().open(*cut(EVIL, 25), GOOD), "evil", "rest"),
            "tls": (Connection().open(tls_hello("evil.example")), "evil"),
            "quic": (Client().say(hello("evil.example")), "evil"),
            "dns": ([dns("evil.example")], "evil"),
            "content": (Connection().open(b"\0a sec", b"ret"), "leak"),
        }
        for kind, (frames, *last) in inside.items():
            cases[f"{kind} in {name}"] = ([wrap(frame, 5) for frame in frames], *last)
    assert_cases(SPEC, **cases)


def tagged(frame, number):
    return vxlan(frame[:12] + struct.pack("!HH", 0x8100, number) + frame[12:])


def test_tenants_with_the_same_addresses_are_kept_apart():
    cases = {}
    for name, wrap in {**TUNNELS, "inner VLANs": tagged}.items():
        c = Connection()
        pairs = zip(c.open(*cut(EVIL, 25)), c.open(*cut(GOOD, 25)), strict=True)
        frames = [wrap(frame, n + 1) for pair in pairs for n, frame in enumerate(pair)]
        cases[name] = ([*frames, *c.open(GOOD)], "evil", None, None, None)
    c = Connection()
    moving = [vxlan(frame, src=new_address()) for frame in c.open(*cut(EVIL, 25))]
    assert_cases(SPEC, **cases, any_source=(moving, "evil"))


def nested(frame, depth):
    return TUNNELS["gre"](nested(frame, depth - 1), depth) if depth else frame


def test_depth_and_damage():
    segment = Connection().send(EVIL)[0]
    assert_cases(
        SPEC,
        deepest=([nested(dns("evil.example"), 4)], "evil"),
        too_deep=([nested(dns("good.example"), 5)], "undecided_too_long"),
        no_tunnel=([udp(b"\0" * 60 + b"secret", 4789)], "leak"),
        no_ip=([vxlan(segment[:12] + b"\x88\xb5secret")], "leak"),
        bad_tcp=([vxlan(segment[:46] + b"\x10" + segment[47:])], "undecided_ambiguous"),
    )


def test_verdict_lines_have_both_layers_and_no_reset_is_sent():
    c = Connection(address=bytes([10, 0, 0, 1]))
    result = replay(SPEC, [wrap(c.send(EVIL)[0], 5) for wrap in TUNNELS.values()])
    assert result.column("tunnel") == [name.split()[0] for name in TUNNELS]
    assert result.column("tunnel_id") == [5] * 9 + [None] * 2
    assert not result.frames and not any(result.column("reset"))
    first = result.verdicts[0]
    assert (first["src"], first["protocol"], first["dst_port"]) == ("192.0.2.1", "udp", 4789)
    ends = {"src": "10.0.0.1", "dst": "203.0.113.2", "src_port": 40000, "dst_port": 80}
    assert first["inner"] == {"offset": 50, "protocol": "tcp", **ends}


@pytest.mark.parametrize("stage", ["acl", "http_filter", "between filters"])
def test_match_keys_mean_the_outermost_packet_and_inner_the_innermost(stage):
    rules = [
        {"name": "both", "src": "192.0.2.1", "inner": {"src": "10.9.9.9"}, "action": "drop"},
        {"name": "outer", "dst_port": 80, "action": "drop"},
        {"name": "inner", "inner": {"dst_port": 80, "vlan": "none"}, "action": "drop"},
    ]
    stages = [{stage: {"rules": rules}}]
    if stage == "between filters":
        stages = [TLS, {"acl": {"rules": rules}}, CONTENT]
    assert_cases(
        pipeline(*stages),
        plain=(Connection().send(GOOD), "outer"),
        tunnelled=([vxlan(nested(Connection().send(GOOD)[0], 1))], "inner"),
        both=([vxlan(Connection(address=bytes([10, 9, 9, 9])).send(GOOD)[0])], "both"),
        neither=([tagged(Connection().send(GOOD)[0], 7)],),
    )


def test_a_pipeline_may_take_tunnels_alone():
    frames = [dns("a.example"), vxlan(dns("a.example")), vxlan(dns("a.example", port=54))]
    for inner, taken in (({}, ["main", "main"]), ({"dst_port": 53}, ["main", None])):
        assert replay(pipeline(match={"inner": inner}), frames).column("pipeline") == [None, *taken]


def shuffled_fragments(rng, frame, number=1, version=4):
    places = range(24, len(frame) - 34, 8)
    cuts = sorted(rng.sample(places, min(len(places), rng.randrange(1, 6))))
    parts = fragments(frame, *cuts, number=number, version=version)
    return rng.sample(parts, len(parts))


def in_pieces(rng, name):
    """A message of any kind, in fragments within or around a tunnel."""
    frame = rng.choice(
        [
            Connection().send(get(host=name, fields=LONG))[0],
            Connection().send(tls_hello(name))[0],
            Client().say(hello(name))[0],
            dns(name),
        ]
    )
    number, layers = rng.randrange(60000), rng.randrange(4)
    if layers == 0:
        return shuffled_fragments(rng, frame, version=rng.choice([4, 6]))
    frames = list(map(vxlan, shuffled_fragments(rng, frame) if layers & 1 else [frame]))
    if layers & 2:
        frames = [p for n, f in enumerate(frames) for p in shuffled_fragments(rng, f, number + n)]
    return frames


@pytest.mark.parametrize("stages", [[HTTP, TLS, DNS], [HTTP, "checksum", TLS, DNS, CONTENT]])
def test_the_fragment_that_completes_a_datagram_gets_its_verdict(stages):
    rng = random.Random(3)
    cases = {f"good {n}": (in_pieces(rng, "good.example"),) for n in range(40)}
    for n in range(40):
        frames = in_pieces(rng, "evil.example")
        cases[f"evil {n}"] = ([*frames, frames[-1]], "evil", "rest")
    if "checksum" in stages:
        stages = [{"checksum": {"on_bad": "pass"}} if s == "checksum" else s for s in stages]
    assert_cases(pipeline(*stages), **cases)


def test_fragments_leave_as_they_came():
    rng = random.Random(4)
    frames = [frame for _ in range(20) for frame in in_pieces(rng, "good.example")]
    assert replay(SPEC, frames).frames == frames


def test_fragments_that_receivers_would_join_differently():
    def parts(request=GOOD, *cuts):
        return fragments(Connection().send(request)[0], *(cuts or [800]))

    c = Connection()
    a, b, late, twice = c.send(GOOD)[0], parts(), parts(), parts()
    video = fragments(udp(b"\x80" * 40000, 5004), *range(1400, 40000, 1400))
    assert_cases(
        SPEC,
        overlap=([fragments(a, 800)[0], fragments(a, 400)[1]], "undecided_fragment"),
        two_ends=([b[1], ip(6, b"x", b[1][26:30], fragment=999)], "undecided_fragment"),
        same_number_again=(twice * 2,),
        too_long=(parts(get(fields=LONG * 14), 8000), "undecided_too_long"),
        long_and_unread=([*video[:5], *video[3:]],),
        late=([*at(1, late[0]), *at(40, late[1])], "undecided_fragment"),
    )


def test_a_pipeline_that_gets_only_first_fragments_does_not_pass_them():
    spec = pipeline(HTTP, DNS, match={"dst_port": [53, 80]})
    frames = [fragments(f, 24)[0] for f in (Connection().send(EVIL)[0], dns("evil.example"))]
    assert replay(spec, frames).column("reason") == ["undecided_fragment"] * 2


def test_a_flood_of_fragments_does_not_open_the_filter():
    first, last = fragments(Connection().send(EVIL)[0], 24)
    flood = [fragments(Connection().send(GOOD)[0], 24)[0] for _ in range(600)]
    good = fragments(Connection().send(GOOD)[0], 800)
    frames = [*at(1, first, *APART), *at(2, *flood, *APART, last, *good)]
    assert outcomes_of(with_engine(SPEC, flows=4096), frames)[-3:] == ["table_full", None, None]


@pytest.mark.parametrize("stages", [[HTTP, TLS, DNS], [HTTP, TLS, "acl", DNS, CONTENT]])
def test_lanes_and_blocks_give_what_one_thread_does(stages):
    """Bursts have from one Initial to a full warp of them, so the tiles have every width."""
    rng, frames = random.Random(5), []
    for count in (1, 2, 3, 6, 12, 40):
        names = rng.choices(["good.example", "evil.example"], k=count)
        frames += [
            Client().initial(b"\6\0" + struct.pack("!H", 1 << 14 | len(h)) + h, size=0)
            for h in map(hello, names)
        ]
        frames += [dns(rng.choice(names)) for _ in range(32)]
        frames += [*in_pieces(rng, names[0]), *Client().say(hello(names[0], 1000))]
        frames += map(vxlan, Connection().open(*[GOOD] * 14, EVIL))
    spec = pipeline(*stages)
    engine = "engine: {multiprocessors: 6, stall_timeout: 1min, flows: 65536}\n"
    result = replay_cooperating(engine + spec, frames)
    assert result.raw == replay_on("cpu", "engine: {flows: 65536}\n" + spec, frames).raw
    assert {"rule", None} == set(result.column("reason"))
