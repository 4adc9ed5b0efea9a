"""For replays in which a table overflows."""

from support.frames import numbered
from support.program import DEVICE, replay_on
from support.streams import outcome

APART = numbered(512)  # keeps what is before it and what is after it out of one batch


def outcomes_of(spec, frames):
    """Which packets of a batch find room is a race on a GPU, so the engines are not compared."""
    return [outcome(verdict) for verdict in replay_on(DEVICE, spec, frames).verdicts]
