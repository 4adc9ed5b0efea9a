"""A GPU takes usual requests and ClientHellos along fast paths, on which a warp's lanes share a
message. They must give what the CPU engine's general code does, also for messages that are one byte
away from usual, and in connections that the fast paths must leave to that code now and then.

Without a GPU they run on tests/simt.
"""

import itertools
import os
import random

import pytest

from support.disturbed_connections import FILTERS, WORD, disturbed_traffic, stages_of, with_pauses
from support.frames import get
from support.program import replay_cooperating, replay_on
from support.streams import ACK, Connection, cut
from support.usual_requests import RATE, STAGES, spec, traffic

SEEDS = range(int(os.environ.get("GPUWIRE_SEEDS", "1")))

# A retransmitted head is compared with the original's buffer, or matched again if another
# connection has taken that. Processors race for buffers, so the pool must have plenty of free ones.
ROOMY = "flows: 262144"


def replay_both(text, capture):
    """Returns the reasons for the drops."""
    reference, result = replay_on("cpu", text, capture), replay_cooperating(text, capture)
    assert result.verdicts == reference.verdicts
    assert result.raw == reference.raw
    assert result.stderr.partition("packets:")[2] == reference.stderr.partition("packets:")[2]
    return set(reference.column("reason"))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", STAGES)
def test_the_fast_paths_agree_with_the_general_code(name, seed):
    frames = traffic(random.Random(f"{name} {seed}"), 200 if RATE in STAGES[name] else 500)
    assert {None, "rule", "undecided_ambiguous"} <= replay_both(spec(STAGES[name], ROOMY), frames)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("at_once", [12, 400])
@pytest.mark.parametrize("name", FILTERS)
def test_disturbed_connections_in_batches(name, at_once, seed):
    """With few at once, a batch has much of each connection. With many, it has a packet or two."""
    frames = disturbed_traffic(random.Random(f"{name} {seed}"), 400, at_once)
    text = spec(stages_of(name), ROOMY)
    assert {None, "rule", "connection_blocked"} <= replay_both(text, frames)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("flows", [16, 16384])
@pytest.mark.parametrize("name", FILTERS)
def test_disturbed_connections_that_time_out_or_are_evicted(name, flows, seed):
    """Connections compete for entries here, so a rate makes the replay take its packets in turn."""
    rng = random.Random(f"{name} {flows} {seed}")
    records = with_pauses(rng, disturbed_traffic(rng, 200, at_once=30 if flows == 16 else 2))
    text = spec(stages_of(name, RATE), f"flows: {flows}, flow_timeout: 1min")
    assert {None, "rule", "connection_blocked"} <= replay_both(text, records)


def in_step(frames_of):
    """The connections are so many that a batch has one packet of each."""
    connections = [
        frames_of(Connection(number * 7919, bytes([10, 0, *divmod(number, 256)])), number)
        for number in range(600)
    ]
    return [frame for step in itertools.zip_longest(*connections) for frame in step if frame]


def test_a_harmless_message_in_place_of_a_blocked_one():
    """A server that has ignored the second SYN would take it for the rest of the blocked one."""
    blocked, harmless = get("/admin"), get("/a/harmless/path")

    def frames_of(c, number):
        before = [c.frame(0, flags=ACK)] * (number % 8)  # or a burst would have too many messages
        return [c.syn(), *c.send(*cut(blocked, 12)), c.syn(), *before, *c.send(harmless)]

    reasons = replay_both(spec(stages_of("block-lists"), ROOMY), in_step(frames_of))
    assert reasons == {None, "rule", "connection_blocked"}


def test_a_literal_whose_first_byte_comes_last():
    """The short segments are in order, but the hole before them must still learn their bytes."""

    def frames_of(c, _):
        syn, first, *rest = c.open(b"w", b"o", b"rd", b"7")
        return [syn, *rest, first]

    reasons = replay_cooperating(spec(WORD, ROOMY), in_step(frames_of)).column("reason")
    assert reasons == [None] * 600 * 4 + ["rule"] * 600
