"""A GPU takes usual requests along fast paths, on which a warp's lanes share a head. They must give
what the CPU engine's general code does, also for heads that are one byte away from usual.

Without a GPU they run on tests/simt.
"""

import os
import random

import pytest

from support.program import replay_cooperating, replay_on
from support.usual_requests import STAGES, spec, traffic

SEEDS = range(int(os.environ.get("GPUWIRE_SEEDS", "1")))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", STAGES)
def test_the_fast_paths_agree_with_the_general_code(name, seed):
    frames = traffic(random.Random(f"{name} {seed}"), 500 if name == "batches" else 200)
    reference = replay_on("cpu", spec(STAGES[name]), frames)
    result = replay_cooperating(spec(STAGES[name]), frames)
    assert result.verdicts == reference.verdicts
    assert result.raw == reference.raw
    assert result.stderr.partition("packets:")[2] == reference.stderr.partition("packets:")[2]
    assert {None, "rule", "undecided_ambiguous"} <= set(reference.column("reason"))
