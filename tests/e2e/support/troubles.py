"""Clients on a bad path, and what befalls the daemon meanwhile, all drawn from one seed.

The clients do not listen. They send every byte again at the end, as one would whose segments were
dropped, so the same plan serves a live daemon and a replay.
"""

import itertools
import random
from dataclasses import dataclass, field

from support.frames import get
from support.streams import Connection, client_hello, cut, pieces

FILLER = b"." * 240 + b"\r\n"
BAIT = b"." * 200 + get("/admin")  # which a filter would block if it took a body for requests
LITERAL = b"the secret plans"
GOOD_HELLOS = [client_hello("good.example", padding) for padding in (0, 1600, 6000)]
EVIL_HELLOS = [client_hello("www.evil.example", padding) for padding in (0, 1600, 6000)]


@dataclass
class Client:
    kind: str
    stream: bytes
    blocked_end: int | None  # of the message that the server must never have whole
    connection: Connection
    parts: dict = field(default_factory=dict)  # the range of the stream in each of its frames

    def frame(self, begin, end):
        end = min(end, len(self.stream))
        frame = self.connection.frame(begin, self.stream[begin:end])
        self.parts[frame] = (begin, end)
        return frame

    def delivered(self, passed):
        """How much of the stream a server could read that got these frames."""
        reached = 0
        for begin, end in sorted(part for frame, part in self.parts.items() if frame in passed):
            reached = max(reached, end) if begin <= reached else reached
        return reached


def head(rng, path, host="good.example"):
    cookie = "c" * rng.choice([0, 300, 3000, 6000, 20000])
    return f"GET {path} HTTP/1.1\r\nCookie: {cookie}\r\nHost: {host}\r\n\r\n".encode()


def upload(rng, body):
    expect = rng.choice([b"", b"", b"Expect: 100-continue\r\n"])
    start = b"PUT /up HTTP/1.1\r\nHost: good.example\r\n" + expect
    if rng.random() < 0.5:
        return start + b"Content-Length: %d\r\n\r\n" % len(body) + body
    chunks = b"".join(b"%x\r\n%s\r\n" % (len(p), p) for p in pieces(body, rng.choice([700, 9000])))
    return start + b"Transfer-Encoding: chunked\r\n\r\n" + chunks + b"0\r\n\r\n"


def filler(rng, line=FILLER):
    return b"\0" + line * rng.choice([1, 10, 10, 400])


def allowed_requests(rng, line=FILLER):
    choices = [lambda: head(rng, "/fine"), lambda: upload(rng, filler(rng, line))]
    return b"".join(rng.choice(choices)() for _ in range(rng.randrange(4)))


def draw_connection(rng):
    """The address decides on a flow's bucket, so it too must follow from the seed alone."""
    return Connection(rng.randrange(2**32), b"\x0a" + rng.randbytes(3), rng.randrange(1024, 65536))


def draw_client(rng):
    kind = rng.choice(["http", "bait", "path", "host", "tls", "sni", "literal"])
    if kind in ("tls", "sni"):
        first = rng.choice(GOOD_HELLOS if kind == "tls" else EVIL_HELLOS)
        rest = rng.randbytes(3000)
    elif kind == "literal":
        stream = allowed_requests(rng) + upload(rng, filler(rng)[:600] + LITERAL + filler(rng))
        first, rest = cut(stream, stream.index(LITERAL) + len(LITERAL))
    else:
        path, host = "/admin" if kind == "path" else "/", "evil" if kind == "host" else "good"
        line = FILLER if kind == "http" else BAIT
        first = allowed_requests(rng, line) + head(rng, path, f"{host}.example")
        rest = allowed_requests(rng, line)
    blocked_end = None if kind in ("http", "bait", "tls") else len(first)
    return Client(kind, first + rest, blocked_end, draw_connection(rng))


def draw_sends(rng, client, rounds):
    """Yields each frame with its time, in rounds. The last round is for the retransmissions."""
    first, last = rounds[0], rounds[-1]
    yield first, client.connection.syn()
    size = rng.choice([536, 1200, 1400])
    edges = {0, *range(0, len(client.stream), size), len(client.stream)}
    edges |= {rng.randrange(len(client.stream)) for _ in range(3)}
    if client.blocked_end:
        edges.add(client.blocked_end - rng.randint(1, 12))
    for begin, end in itertools.pairwise(sorted(edges)):
        time = first + 0.01 + (last - first) * 0.98 * begin / len(client.stream)
        luck = rng.random()
        if luck < 0.1:  # lost before the daemon
            time = rng.uniform(time, min(time + 2, last))
        elif luck < 0.3:  # overtaken
            time = rng.uniform(time, min(time + 0.2, last))
        elif luck < 0.4:  # lost behind it, and sent again together with what follows
            yield rng.uniform(time, last), client.frame(begin, begin + size)
        yield time, client.frame(begin, end)
    for begin in range(0, len(client.stream), size):
        yield last + 0.5 * begin / len(client.stream), client.frame(begin, begin + size)


def unfinished_head(rng):
    length = rng.choice([100, 5000, 18000])
    return draw_connection(rng).open(
        *pieces(get("/", fields=f"Cookie: {'c' * length}")[:length], 1400)
    )


@dataclass
class Plan:
    clients: list
    rounds: list  # of (frames, what happens after them)


def draw_plan(seed, troubles, clients, flood=0):
    """Each trouble follows one round. `flood` is the number of unfinished heads in each."""
    rng = random.Random(seed)
    troubles = [*rng.sample(troubles, len(troubles)), None, None]
    plan = Plan([draw_client(rng) for _ in range(clients)], [([], after) for after in troubles])
    sends = []
    for client in plan.clients:
        first = rng.randrange(len(troubles) - 1)
        last = rng.randint(first + 1, min(first + 6, len(troubles) - 1))
        if client.kind == "literal":  # the saved state has no tails; see docs/saved-state.md
            while {"stop", "kill"} & set(troubles[first:last]):
                first, last = first + 1, max(last, first + 2)
        sends += draw_sends(rng, client, range(first, last + 1))
    for number in range(len(troubles)):
        for _ in range(flood):
            time = number + rng.random()
            sends += [(time, frame) for frame in unfinished_head(rng)]
    for time, frame in sorted(sends, key=lambda send: send[0]):
        plan.rounds[int(time)][0].append(frame)
    return plan
