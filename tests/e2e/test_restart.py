"""What a daemon knew of its flows outlasts it, and outlasts a step of the wall clock."""

import lzma
from pathlib import Path

import pytest

from support.daemon import Daemon
from support.frames import get
from support.network import passing
from support.program import (
    COOPERATING,
    DEVICE,
    PORTS,
    pipeline,
    with_cooperating_engine,
    with_engine,
)
from support.streams import Connection, client_hello, cut, pieces
from support.tools import preloaded

HEAD, TAIL = cut(get("/admin"), 20)
FILTERS = [
    {"http_filter": {"rules": [{"name": "admin", "path": "/admin*", "action": "drop"}]}},
    {"tls_filter": {"rules": [{"name": "evil", "sni": "evil.example", "action": "drop"}]}},
]
SPEC = with_engine(pipeline(*FILTERS), flows=1000, stall_timeout="30s")
UPLOAD = b"PUT / HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % len(HEAD + TAIL)
CHUNKED = b"PUT / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n" % len(HEAD + TAIL)


def connections_under_way():
    """Returns the frames from before a restart, and those after it that must pass, and must not."""

    def sent(*payloads):
        return Connection(address=bytes([192, 0, 2, next(numbers)])).open(*payloads)

    numbers = iter(range(1, 99))
    blocked, halved = sent(HEAD, TAIL), sent(HEAD, TAIL)
    long = sent(*pieces(get("/admin", fields=f"Cookie: {'c' * 20000}\r\n"), 1400))
    syn, late, early = sent(HEAD, TAIL)
    allowed = sent(*cut(get(), 9), get())
    upload, chunked = sent(UPLOAD, HEAD + TAIL, get()), sent(CHUNKED, HEAD + TAIL, b"\r\n0\r\n\r\n")
    before = [
        *blocked,
        *halved[:2],
        *long[:-1],
        syn,
        early,
        *allowed[:2],
        *upload[:2],
        *chunked[:2],
    ]
    return (
        before,
        [*allowed[2:], *upload[2:], *chunked[2:]],
        [blocked[2], halved[2], long[-1], late],
    )


def assert_carries_on(daemon, ends):
    _, allowed, blocked = connections_under_way()
    assert passing(*ends, [*blocked, *allowed, *blocked]) == allowed
    drops = daemon.stats_at_rest()["drops"]
    assert {reason: n for reason, n in drops.items() if n} == {"rule": 3, "connection_blocked": 5}


def ports_swapped(spec):
    first, *ports = PORTS[PORTS.index("ports:") :].splitlines(keepends=True)
    return spec.replace("".join(ports), "".join(reversed(ports)))


LATER = {
    "the same": (SPEC, DEVICE),
    "on the CPU": (SPEC, "cpu"),
    "a larger table": (SPEC.replace("1000", "50000"), DEVICE),
    "ports in another order": (ports_swapped(SPEC), DEVICE),
}


@pytest.mark.parametrize("end", [Daemon.stop, Daemon.kill], ids=["stopped", "killed"])
@pytest.mark.parametrize("later", LATER)
def test_connections_carry_on(network, folder, ends, end, later):
    spec, device = LATER[later]
    assert (spec != SPEC) == (later in ("a larger table", "ports in another order"))
    with Daemon(folder, SPEC, network.box.prefix) as daemon:
        passing(*ends, connections_under_way()[0])
        end(daemon)
    with Daemon(folder, spec, network.box.prefix, device=device) as daemon:
        end(daemon)
    with Daemon(folder, spec, network.box.prefix, device=device) as daemon:
        assert_carries_on(daemon, ends)


def test_a_crowd_of_unfinished_heads_is_completed_after_a_restart(network, folder, ends):
    """On a GPU, neighbouring lanes that save flows together write parts of each other's."""
    paths = ["/admin" if number % 3 else f"/{number}" for number in range(300)]
    connections = [
        Connection(number, bytes([10, 0, *divmod(number, 256)])).open(
            *cut(get(path), 9 + number % 24)
        )
        for number, path in enumerate(paths)
    ]
    syns, heads, tails = map(list, zip(*connections, strict=True))
    spec = with_cooperating_engine(pipeline(*FILTERS), flows=50000)
    with Daemon(folder, spec, network.box.prefix, **COOPERATING) as daemon:
        assert passing(*ends, syns + heads) == syns + heads
        daemon.kill()
    with Daemon(folder, spec, network.box.prefix) as daemon:
        assert passing(*ends, tails) == tails[::3]
        assert daemon.stats_at_rest()["drops"]["rule"] == 200


def test_a_client_hello_is_completed_after_a_restart(network, folder, ends):
    good, evil = (
        Connection().open(*pieces(client_hello(name, 1600), 1200))
        for name in ("good.example", "evil.example")
    )
    with Daemon(folder, SPEC, network.box.prefix) as daemon:
        passing(*ends, [good[0], good[2], evil[0], evil[2]])
        daemon.kill()
    with Daemon(folder, SPEC, network.box.prefix):
        assert passing(*ends, [evil[1], good[1]]) == [good[1]]


def test_a_blocked_request_stays_blocked_under_a_spec_without_filters(network, folder, ends):
    syn, head, tail = Connection().open(HEAD, TAIL)
    with Daemon(folder, SPEC, network.box.prefix):
        assert passing(*ends, [syn, head, tail]) == [syn, head]
    with Daemon(folder, pipeline(), network.box.prefix):
        assert passing(*ends, [tail]) == []


# The file is what `connections_under_way` left behind. It must never be made anew.
def test_version_1_of_the_file_is_read(network, folder, ends):
    (folder / "run").mkdir()
    stored = Path(__file__).parent / "stored/flows-1.xz"
    (folder / "run/flows").write_bytes(lzma.decompress(stored.read_bytes()))
    with Daemon(folder, SPEC, network.box.prefix) as daemon:
        assert_carries_on(daemon, ends)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda saved: b"", "not a file of saved flows"),
        (lambda saved: saved[:5000], "cut short"),
        (lambda saved: saved[:16] + b"\x63" + saved[17:], "a later version"),
    ],
    ids=["empty", "cut", "later"],
)
def test_a_file_that_cannot_be_read_is_set_aside(network, folder, ends, damage, words):
    saved = folder / "run/flows"
    with Daemon(folder, SPEC, network.box.prefix):
        pass
    damaged = damage(saved.read_bytes())
    saved.write_bytes(damaged)
    with Daemon(folder, SPEC, network.box.prefix) as daemon:
        frames = Connection().open(HEAD, TAIL)
        assert passing(*ends, frames) == frames[:2]
    assert words in daemon.log
    assert (folder / "run/flows.unread").read_bytes() == damaged


def test_a_head_whose_bytes_are_gone_from_the_log_is_undecided(network, folder, ends):
    syn, head, tail = Connection().open(HEAD, TAIL)
    saved = folder / "run/flows"
    with Daemon(folder, SPEC, network.box.prefix):
        passing(*ends, [syn, head])
    saved.write_bytes(saved.read_bytes().replace(b"GET /admin", b"GET /other"))
    with Daemon(folder, SPEC, network.box.prefix) as daemon:
        assert passing(*ends, [tail]) == []
        stage = daemon.stats_at_rest()["pipelines"]["main"]["stages"]["http_filter"]
    assert stage["undecided_causes"]["not_restored"] == 1


@pytest.mark.parametrize("seconds", [86400, -86400])
def test_a_step_of_the_wall_clock_changes_nothing(network, folder, ends, seconds):
    env = preloaded("clock_step", folder) | {"CLOCK_STEP": str(folder / "step")}
    limit = {
        "acl": {
            "rules": [{"src": "198.18.0.1", "over": "0.01pps", "burst": "1h", "action": "drop"}]
        }
    }
    limited = [Connection(address=bytes([198, 18, 0, 1]), port=n).syn() for n in range(1, 101)]
    syn, head, tail = Connection().open(HEAD, TAIL)
    with Daemon(folder, pipeline(limit, *FILTERS), network.box.prefix, env=env) as daemon:
        assert passing(*ends, [syn, head, tail]) == [syn, head]
        assert 30 < len(passing(*ends, limited)) < 40
        (folder / "step").symlink_to(str(seconds))
        daemon.stats_at_rest()
        assert passing(*ends, [tail, *limited]) == []
