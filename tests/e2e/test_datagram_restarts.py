"""A ClientHello or a datagram that has passed in part stays unfinished on the next engine."""

import pytest

from support.daemon import Daemon
from support.datagrams import Client, crypto, dns, fragments, hello
from support.failover import mortal_daemon, provoke
from support.network import passing
from support.program import ON_GPU, pipeline, with_engine

FILTERS = [
    {"tls_filter": {"rules": [{"sni": "evil.example", "action": "drop"}]}},
    {"dns_filter": {"rules": [{"query": "evil.example", "action": "drop"}]}},
]
SPEC = with_engine(pipeline(*FILTERS), flows=1000, stall_timeout="30s")
EVIL, GOOD = hello("evil.example", 1000), hello("good.example", 1000)


class Scene:
    """The next engine must stop `tails`, and pass `onward`."""

    def __init__(self):
        halved, blocked, allowed = Client().say(EVIL), Client().say(EVIL), Client().say(GOOD)
        answered = Client(port=8443)
        first = answered.say(EVIL)[0]
        answered.destination = b"the server's"
        cut, stopped, whole = (
            fragments(dns(name), 16) for name in ("evil.example", "evil.example", "good.example")
        )
        self.passed = [halved[0], blocked[0], *allowed, first, cut[0], stopped[0], *whole]
        self.blocked = [blocked[1], stopped[1]]
        self.tails = [halved[1], blocked[1], cut[1], stopped[1]]
        self.tails.append(answered.initial(crypto(1000, EVIL[1000:])))
        self.onward = [*allowed, *whole, *Client().say(GOOD)]

    def begin(self, ends):
        """A GPU may take parts that arrive together in either order, so these come later."""
        assert passing(*ends, self.passed) == self.passed
        assert passing(*ends, self.blocked) == []

    def end(self, daemon, ends):
        assert passing(*ends, [*self.tails, *self.onward, *self.tails]) == self.onward
        stages = daemon.stats_at_rest()["pipelines"]["main"]["stages"]
        causes = stages["tls_filter"]["undecided_causes"]
        assert (causes["not_restored"], causes["gap"]) == (8, 2)


def ports_swapped(spec):
    lines = spec.splitlines(keepends=True)
    at = lines.index("ports:\n") + 1
    return "".join([*lines[:at], lines[at + 1], lines[at], *lines[at + 2 :]])


@pytest.mark.parametrize(
    "later",
    [SPEC, ports_swapped(SPEC).replace("1000", "50000")],
    ids=["the same spec", "a larger table and other port numbers"],
)
def test_over_two_restarts(network, folder, ends, later):
    scene = Scene()
    with Daemon(folder, SPEC, network.box.prefix) as daemon:
        scene.begin(ends)
        daemon.kill()
    with Daemon(folder, later, network.box.prefix) as daemon:
        daemon.kill()
    with Daemon(folder, later, network.box.prefix) as daemon:
        scene.end(daemon, ends)


def test_over_a_failover(network, folder, ends):
    scene = Scene()
    spec = pipeline(*["mishap"] * ON_GPU, *FILTERS)
    with mortal_daemon(folder, spec, network.box.prefix) as daemon:
        scene.begin(ends)
        provoke(daemon, ends[0], "fault")
        scene.end(daemon, ends)
