"""When the flow table or its buffers run out: a flood gives way, and nothing passes unjudged."""

import pytest

from support.daemon import Daemon, wait_until
from support.floods import APART, outcomes_of
from support.frames import get, numbered
from support.network import passing
from support.program import (
    DEVICE,
    pipeline,
    replay,
    replay_cooperating,
    replay_on,
    with_cooperating_engine,
    with_engine,
)
from support.streams import ACK, FIN, RST, Connection, assert_cases, at, cut, outcome, pieces

BAIT = get("/admin")
HEAD, TAIL = cut(BAIT, 20)
COOKIE = f"Cookie: {'c' * 6000}\r\n"


def web(flows=None, **options):
    rules = [{"name": "admin", "path": "/admin*", "action": "drop"}]
    spec = pipeline({"http_filter": {"rules": rules, **options}})
    return with_engine(spec, flows=flows) if flows else spec


def unfinished(count, address=None, length=20):
    start = pieces(get(fields=COOKIE)[:length], 1400)
    return [
        f for n in range(count) for f in Connection(address=address, port=1024 + n).open(*start)
    ]


@pytest.mark.parametrize("length", [5000, 20000])
def test_a_crowd_with_long_heads_fits_by_default(length):
    crowd = [Connection() for _ in range(5000 if length < 16384 else 1000)]
    parts = pieces(get("/admin", fields=f"Cookie: {'c' * length}\r\n"), 1400)
    steps = zip(*(c.open(*parts) for c in crowd), strict=True)
    outcomes = outcomes_of(web(), [frame for step in steps for frame in step])
    assert outcomes == [None] * len(crowd) * len(parts) + ["admin"] * len(crowd)


@pytest.mark.parametrize("run", [replay, replay_cooperating])
@pytest.mark.parametrize("earlier", [0, 10000], ids=["new pool", "used pool"])
def test_a_crowd_keeps_its_parsed_heads_while_most_buffers_are_free(run, earlier):
    """Only its buffer shows that a harmless retransmission differs from the original."""
    parts = cut(get("/a"), 20)
    crowd = [Connection() for _ in range(4000)]
    originals = [
        *at(0, *(frame for _ in range(earlier) for frame in Connection().open(*parts)), *APART),
        *at(200, *(frame for c in crowd for frame in c.open(*parts))),
    ]
    repeats = at(200, *(c.frame(0, get("/b")) for c in crowd))
    reasons = run(with_cooperating_engine(web(), 262144), originals + repeats).column("reason")
    assert reasons == [None] * len(originals) + ["undecided_ambiguous"] * len(repeats)


@pytest.mark.parametrize("flags", [FIN | ACK, RST], ids=["FIN", "RST"])
def test_connections_that_have_ended_give_up_their_buffers(flags):
    slow = Connection()
    ended = [
        f
        for c in (Connection() for _ in range(3000))
        for f in [*c.open(b"GET / HTTP/1.1\r\nX: y"), c.frame(20, flags=flags), *numbered(8)]
    ]
    outcomes = outcomes_of(web(8000), [*slow.open(HEAD), *ended, slow.frame(20, TAIL)])
    assert outcomes == [None] * (len(outcomes) - 1) + ["admin"]


@pytest.mark.parametrize("address", [None, bytes([192, 0, 2, 66])], ids=["many", "one source"])
@pytest.mark.parametrize("length", [20, 5000])
def test_a_flood_of_unfinished_heads_gives_way(address, length):
    flood = pieces(unfinished(6000, address, length), 200)
    frames, places = [], []
    for number, burst in enumerate(flood):
        start, *rest = pieces(get("/admin" if number % 2 else "/", fields=COOKIE), 1400)
        c = Connection()
        frames += [*c.open(start), *burst, *c.send(*rest, offset=1400)]
        places.append(len(frames) - 1)
    result = replay_on(DEVICE, web(20000), frames)
    outcomes = [outcome(result.verdicts[place]) for place in places]
    assert outcomes == ["admin" if number % 2 else None for number in range(len(flood))]


def test_a_slow_client_outlasts_a_flood_from_one_source():
    flood = unfinished(12000, bytes([192, 0, 2, 66]))
    slow = Connection()
    start, rest = cut(get(), 9)
    frames = [*flood[:8000], *slow.open(start), *flood[8000:], *APART, slow.frame(9, rest)]
    assert outcomes_of(web(20000), frames)[-1] is None


@pytest.mark.parametrize(
    ("flows", "seconds", "expected"),
    [(16, 0, "table_full"), (20000, 0, "table_full"), (20000, 200, "undecided_gap")],
    ids=["its flow", "its buffer", "its buffer after a silence"],
)
def test_a_head_that_lost_its_room_is_never_completed(flows, seconds, expected):
    slow = Connection()
    tail = slow.frame(20, TAIL)
    frames = [
        *at(0, *slow.open(HEAD), *APART),
        *at(seconds, *unfinished(12000), *APART, tail, tail),
    ]
    assert outcomes_of(web(flows), frames)[-2:] == [expected, "rest"]


def test_a_silence_before_a_head_is_not_blamed_for_its_lost_buffer():
    """A GPU buffers the head on a fast path, which must note the time too."""
    syn, request, head, tail = Connection().open(get(), *cut(BAIT, 12))
    frames = [*at(0, syn, request, *APART), *at(200, head, *APART, *unfinished(3000), *APART, tail)]
    spec = with_cooperating_engine(web(), flows=8000)
    assert outcome(replay_cooperating(spec, frames).verdicts[-1]) == "table_full"


def test_on_full_can_pass_it():
    slow = Connection()
    frames = [*slow.open(HEAD), *APART, *unfinished(1000), *APART, slow.frame(20, TAIL)]
    result = replay_on(DEVICE, web(16, on_full="pass"), frames)
    assert outcome(result.verdicts[-1]) is None
    assert "undecided_causes.flow_evicted" in result.stderr


def test_a_connection_that_lost_its_backlog_is_picked_up_at_its_next_request():
    slow = Connection()
    before = [*slow.open(HEAD), slow.frame(200000, b"beyond the window")]
    flood = unfinished(3000, length=4000)
    frames = [*before, *APART, *flood, *APART, *slow.send(get(), BAIT, offset=100)]
    assert outcomes_of(web(8000, on_full="pass"), frames)[-2:] == [None, "admin"]


def test_a_blocked_connection_that_was_evicted_stays_blocked():
    first = Connection()
    others = [frame for _ in range(1000) for frame in Connection().open(HEAD, TAIL)]
    frames = [*first.open(HEAD, TAIL), *APART, *others, *APART, first.frame(20, TAIL)]
    assert outcomes_of(web(16), frames)[-1] == "table_full"


def test_a_full_table_still_judges_newcomers():
    crowd = [frame for _ in range(1000) for frame in Connection().open(get())]
    late = [*APART, *Connection().open(HEAD, TAIL), *Connection().open(*cut(get(), 9))]
    outcomes = outcomes_of(web(16), crowd + late)
    assert outcomes == [None] * (len(outcomes) - 4) + ["admin", None, None, None]


def test_a_port_pair_that_was_once_blocked_gives_up_its_place_when_it_closes():
    old = [Connection(1000) for _ in range(32)]
    frames = at(0, *(frame for c in old for frame in c.open(HEAD, TAIL)))
    for c in old:
        c.isn = 500000
    frames += at(1, *(frame for c in old for frame in c.open(get())))
    frames += at(200, *(c.frame(len(get()), flags=FIN | ACK) for c in old))
    frames += at(200, *APART) + at(201, *Connection().open(get()))
    assert outcome(replay(web(16), frames).verdicts[-1]) is None


def test_a_syn_flood_pushes_out_no_connection_that_is_being_judged():
    split, blocked, silent, new = (Connection() for _ in range(4))
    before = [*split.open(HEAD), *silent.open(b""), *blocked.open(BAIT)]
    flood = [Connection().syn() for _ in range(20000)]
    after = [split.frame(20, TAIL), blocked.frame(99, b"x"), silent.frame(0, b"mk" + BAIT[3:])]
    assert_cases(
        web(64),
        before=(before, "admin"),
        flood=(flood,),
        after=(after, "admin", "rest", "admin"),
        new=(new.open(HEAD, TAIL), "admin"),
    )


def test_a_possible_start_in_mid_stream_keeps_its_buffer():
    slow = Connection()
    crowd = [frame for _ in range(2000) for frame in Connection().send(b"\0 anything")]
    frames = [slow.frame(0, BAIT[:1]), *crowd, slow.frame(1, BAIT[1:20]), slow.frame(20, TAIL)]
    result = replay_on(DEVICE, web(4000), frames)
    assert result.verdicts[-1]["requests"][0]["method"] == "GET"


def test_the_operator_is_told(network, folder):
    ends = network.tap(network.client, "c0"), network.tap(network.server, "s0")
    slow = Connection()
    with Daemon(folder, web(4000), network.box.prefix) as daemon:
        passing(*ends, slow.open(HEAD))
        wait_until(lambda: daemon.stats()["flows"]["buffers"]["small"]["used"] == 1)
        assert daemon.request("/healthz") == (200, "ok\n")

        for burst in pieces(unfinished(1500), 200):
            passing(*ends, burst)
        assert passing(*ends, [slow.frame(20, TAIL)]) == []
        wait_until(lambda: "could not judge a connection (buffer_evicted)" in daemon.log)
        wait_until(lambda: "small buffers have run out" in daemon.log)
        wait_until(lambda: daemon.stats()["flows"]["buffers"]["small"]["evictions"] > 1250)
        assert daemon.request("/healthz")[1].startswith("degraded: the flow table or its buffers")
        stats = daemon.stats_at_rest()
        metrics = daemon.request("/metrics")[1]
    small = stats["flows"]["buffers"]["small"]
    assert small["evictions"] >= 1501 - small["capacity"] > 0
    assert daemon.log.count("small buffers have run out") == 1
    causes = stats["pipelines"]["main"]["stages"]["http_filter"]["undecided_causes"]
    assert {cause: count for cause, count in causes.items() if count} == {"buffer_evicted": 1}
    assert f'gpuwire_flow_buffers_capacity{{size="small"}} {small["capacity"]}\n' in metrics
