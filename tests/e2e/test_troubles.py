"""Loss, reordering, idling, reloads, restarts and small pools, all at once.

No blocked message ever reaches the server whole. With room enough, nothing allowed is dropped.
GPUWIRE_SEEDS sets how many seeds are tried.
"""

import os
import random
import time

import pytest

from support.daemon import Daemon
from support.network import passing
from support.program import DEVICE, pipeline, replay_on, with_engine
from support.streams import at
from support.troubles import LITERAL, draw_plan

SEEDS = range(int(os.environ.get("GPUWIRE_SEEDS", "1")))
ROOMS = {"roomy": ([20000, 50000], 0), "few buffers": ([1000, 2000], 150), "tiny": ([16, 64], 40)}


def spec(flows, generation=0):
    """Each generation blocks the same, with other rule numbers and a longer literal."""
    unused = [{"dst_port": 9, "action": "drop"}] * (generation % 3)
    http = [{"path": "/admin*", "action": "drop"}, {"host": "evil.example", "action": "drop"}]
    literals = [LITERAL.decode(), "z" * (8 + 20 * generation)]
    stages = [
        {"http_filter": {"rules": unused + http}},
        {"tls_filter": {"rules": [*unused, {"sni": ".evil.example", "action": "drop"}]}},
        {"content_filter": {"rules": [{"contains": literals, "action": "drop"}]}},
    ]
    return with_engine(pipeline(*stages), flows=flows, flow_timeout="1s", stall_timeout="30s")


def check(plan, passed, dropped, roomy):
    blocked = [client for client in plan.clients if client.blocked_end]
    allowed = [client for client in plan.clients if not client.blocked_end]
    assert len(blocked) > 20 < len(allowed)
    assert all(c.delivered(passed | dropped) == len(c.stream) for c in plan.clients)
    assert [
        (c.kind, c.connection.address) for c in blocked if c.delivered(passed) >= c.blocked_end
    ] == []
    # After a silence, a segment of bait that overtakes its head passes only when it is sent again.
    harmed = [
        (c.kind, c.connection.address)
        for c in allowed
        if c.delivered(passed) < len(c.stream) or (c.kind != "bait" and dropped & c.parts.keys())
    ]
    if roomy:
        assert harmed == []
    else:
        assert harmed, "the pools never ran out"


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("room", ROOMS)
def test_a_running_daemon(network, folder, room, seed):
    sizes, flood = ROOMS[room]
    troubles = ["reload"] * 4 + ["idle", "idle", "stop", "kill", "kill"]
    plan = draw_plan(seed, troubles, clients=150, flood=flood)
    client, server = network.tap(network.client, "c0"), network.tap(network.server, "s0")
    rng = random.Random(seed)
    passed, dropped = set(), set()
    rounds = enumerate(plan.rounds)
    trouble = "stop"
    while trouble:
        flows = rng.choice(sizes)
        with Daemon(folder, spec(flows), network.box.prefix) as daemon:
            for number, (frames, trouble) in rounds:
                for first in range(0, len(frames), 200):
                    burst = frames[first : first + 200]
                    arrived = passing(client, server, burst)
                    passed |= set(arrived)
                    dropped |= {f for f in burst if burst.count(f) > arrived.count(f)}
                if trouble == "reload":
                    daemon.reload(spec(flows, number))
                elif trouble == "idle":
                    time.sleep(2.1)
                elif trouble == "kill":
                    daemon.kill()
                if trouble in ("stop", "kill"):
                    break
    check(plan, passed, dropped, room == "roomy")


# An evicted flow is remembered for ten minutes, which is longer than servers wait for a head.
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("room", ROOMS)
def test_long_silences(room, seed):
    sizes, flood = ROOMS[room]
    silences = [0, 40, 200, 700, 700, 4000, 70000] if room == "roomy" else [0, 3, 40, 130, 160, 200]
    plan = draw_plan(seed, silences, clients=400, flood=flood)
    records, now = [], 0
    for frames, silence in plan.rounds:
        records += at(now, *frames)
        now += silence or 0
    verdicts = replay_on(DEVICE, spec(sizes[0]), records).column("verdict")
    fates = {"forward": set(), "drop": set()}
    for record, verdict in zip(records, verdicts, strict=True):
        fates[verdict].add(record.data)
    check(plan, fates["forward"], fates["drop"], room == "roomy")
