"""Which packets belong to one flow, how long it is remembered, and what happens without room."""

import pytest
from scapy.layers.l2 import Dot1Q

from support.frames import ether, get, ip4, ip6, numbered, tcp
from support.program import DEVICE, pipeline, replay, replay_on, with_engine
from support.streams import ACK, FIN, Connection, assert_cases, at, cut, outcome

BAIT = get("/admin")
HEAD, TAIL = cut(BAIT, 20)


def web(**options):
    rules = [{"name": "admin", "path": "/admin*", "action": "drop"}, {"action": "pass"}]
    return pipeline({"http_filter": {"rules": rules, **options}})


def test_vlans_and_addresses_keep_flows_apart():
    carriers = [ip4(), ip6(), ip6(src="2001:db9::1"), Dot1Q(vlan=1) / ip4(), Dot1Q(vlan=2) / ip4()]
    carriers += [Dot1Q(vlan=1) / Dot1Q(vlan=inner) / ip4() for inner in (1, 2)]
    heads = [ether() / carrier / tcp(seq=1) / HEAD for carrier in carriers]
    tails = [ether() / carrier / tcp(seq=21) / TAIL for carrier in carriers]
    assert_cases(web(), each=(heads + tails, *["admin"] * len(tails)))


def test_a_priority_tag_is_no_vlan():
    tail = ether() / Dot1Q(vlan=0, prio=3) / ip4() / tcp(seq=21) / TAIL
    assert_cases(web(), joined=([ether() / ip4() / tcp(seq=1) / HEAD, tail], "admin"))


def test_a_port_pair_is_used_again():
    def reopened(connection, isn, *payloads):
        connection.isn = isn
        return connection.open(*payloads)

    a, b, c = Connection(1000), Connection(1000), Connection(1000)
    upload = b"PUT / HTTP/1.1\r\nContent-Length: 9999\r\n\r\n"
    assert_cases(
        web(),
        after_a_block=([*a.open(HEAD, TAIL), *reopened(a, 5000, get())], "admin", None, None),
        in_a_body=([*b.open(upload), *reopened(b, 2000, BAIT)], "admin"),
        same_numbers=([*c.open(upload), c.frame(60, flags=FIN | ACK), *c.open(BAIT)], "admin"),
    )


def test_timeouts_follow_the_clock_of_the_capture():
    a, b = Connection(), Connection()
    later = a.frame(len(BAIT), get())
    blocked = [*at(0, *a.open(BAIT)), *at(500, later), *at(1000, later), *at(1700, later)]
    upload = b"PUT / HTTP/1.1\r\nContent-Length: 9999\r\n\r\n"
    body = [*at(2000, *b.open(upload)), *at(2050, b.frame(99, BAIT)), *at(2120, b.frame(999, BAIT))]
    assert_cases(
        with_engine(web(), flow_timeout="1min"),
        blocked_for_longer=(blocked, "admin", "rest", "rest", None),
        forgotten_body=(body, "admin"),
    )


def test_a_port_pair_that_was_once_blocked_gives_up_its_place_when_it_closes():
    old = [Connection(1000) for _ in range(32)]
    frames = at(0, *(frame for c in old for frame in c.open(HEAD, TAIL)))
    for c in old:
        c.isn = 500000
    frames += at(1, *(frame for c in old for frame in c.open(get())))
    frames += at(200, *(c.frame(len(get()), flags=FIN | ACK) for c in old))
    frames += at(200, *numbered(512)) + at(201, *Connection().open(get()))
    result = replay(with_engine(web(on_full="drop"), flows=16), frames)
    assert outcome(result.verdicts[-1]) is None


def test_a_syn_flood_pushes_out_no_connection_that_is_being_judged():
    split, blocked, silent, new = (Connection() for _ in range(4))
    before = [*split.open(HEAD), *silent.open(b""), *blocked.open(BAIT)]
    flood = [Connection().syn() for _ in range(20000)]
    after = [split.frame(20, TAIL), blocked.frame(99, b"x"), silent.frame(0, b"mk" + BAIT[3:])]
    assert_cases(
        with_engine(web(), flows=64),
        before=(before, "admin"),
        flood=(flood,),
        after=(after, "admin", "rest", "admin"),
        new=(new.open(HEAD, TAIL), "admin"),
    )


# Which packets of a batch find room is a race on a GPU, so the engines are not compared here.
@pytest.mark.parametrize(
    ("options", "dropped"),
    [({}, False), ({"on_full": "drop"}, True), ({"default": "drop"}, True)],
    ids=str,
)
def test_a_full_table(options, dropped):

    crowd = [frame for _ in range(1000) for frame in Connection().open(get())]
    late = [*Connection().open(BAIT), *at(700, *Connection().open(get()))]
    result = replay_on(DEVICE, with_engine(web(**options), flows=16), crowd + late)
    outcomes = [outcome(verdict) for verdict in result.verdicts]
    assert outcomes[:2000].count("table_full") == (1000 - 32 if dropped else 0)
    assert outcomes[2000:] == [None, "admin", None, None]
    assert "undecided 968" in result.stderr


def test_heads_beyond_the_buffers():
    crowd = [Connection() for _ in range(600)]
    frames = [frame for c in crowd for frame in c.open(HEAD)]
    frames += numbered(512)  # so that no batch holds both a first packet and a last
    frames += [frame for c in crowd for frame in c.send(HEAD, TAIL)]

    result = replay_on(DEVICE, with_engine(web(on_full="drop"), flows=1000), frames)
    outcomes = [outcome(verdict) for verdict in result.verdicts]
    assert 600 - 320 <= outcomes[:1200].count("table_full") < 400
    for head, tail in zip(outcomes[1712::2], outcomes[1713::2], strict=True):
        assert tail in ("admin", "table_full") or head == "table_full"


def test_a_head_whose_buffer_was_taken_is_undecided():
    slow = Connection()
    crowd = [frame for _ in range(2000) for frame in Connection().open(HEAD)]
    frames = [*at(0, *slow.open(HEAD)), *at(200, *crowd), *at(201, slow.frame(20, TAIL))]

    result = replay_on(DEVICE, with_engine(web(), flows=4000), frames)
    assert outcome(result.verdicts[-1]) == "undecided_gap"


def test_a_possible_start_in_mid_stream_keeps_its_buffer():
    slow = Connection()
    crowd = [frame for _ in range(2000) for frame in Connection().send(b"\0 anything")]
    frames = [slow.frame(0, BAIT[:1]), *crowd, slow.frame(1, BAIT[1:20]), slow.frame(20, TAIL)]
    result = replay_on(DEVICE, with_engine(web(), flows=4000), frames)
    assert result.verdicts[-1]["requests"][0]["method"] == "GET"


def test_interleaved_connections_each_keep_their_order():
    streams = [Connection().open(*cut(get() * 3 + BAIT, *range(7, 150, 7))) for _ in range(40)]
    frames = [frame for step in zip(*streams, strict=True) for frame in step]
    assert replay(web(), frames).column("rule") == [None] * (len(frames) - 40) + ["admin"] * 40
