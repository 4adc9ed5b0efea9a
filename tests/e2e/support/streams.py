"""TCP connections by the thousand, which Scapy is too slow for. Their checksums are zero."""

import itertools
import ssl
import struct

from support.pcaps import Record
from support.program import replay

FIN, SYN, RST, PSH, ACK, URG = 1, 2, 4, 8, 16, 32
LINK = bytes.fromhex("020000000002 020000000001 0800")
SERVER = bytes([203, 0, 113, 2])
START_NS = Record(b"").time_ns

serial = itertools.count(1)


class Connection:
    """The client's side, with an address of its own. Offsets count from its first data byte."""

    def __init__(self, isn=0xFFFFFFEF, address=None, port=40000):
        self.address = address or (10 << 24 | next(serial)).to_bytes(4, "big")
        self.port = port
        self.isn = isn

    def frame(self, offset, payload=b"", flags=PSH | ACK, reply=False, urgent=0):
        addresses = SERVER + self.address if reply else self.address + SERVER
        ports = (80, self.port) if reply else (self.port, 80)
        seq = (self.isn + 1 + offset) % 2**32
        ip = struct.pack("!BxH4xBB2x", 0x45, min(40 + len(payload), 0xFFFF), 64, 6) + addresses
        tcp = struct.pack("!HHIIBBH2xH", *ports, seq, 77, 0x50, flags, 0xFFFF, urgent)
        return LINK + ip + tcp + payload

    def syn(self, payload=b""):
        return self.frame(-1, payload, SYN)

    def send(self, *payloads, offset=0):
        offsets = itertools.accumulate(map(len, payloads), initial=offset)
        return [self.frame(at, payload) for at, payload in zip(offsets, payloads, strict=False)]

    def open(self, *payloads):
        return [self.syn(), *self.send(*payloads)]


def at(seconds, *frames):
    return [Record(frame, START_NS + int(seconds * 1e9)) for frame in frames]


def cut(stream, *offsets):
    edges = [0, *offsets, len(stream)]
    return [stream[begin:end] for begin, end in itertools.pairwise(edges)]


def pieces(stream, size):
    return cut(stream, *range(size, len(stream), size))


def replay_cases(spec, cases):
    """Replays a dictionary of lists of frames in one go, and returns each one's verdicts."""
    verdicts = iter(replay(spec, [frame for case in cases.values() for frame in case]).verdicts)
    return {key: [next(verdicts) for _ in case] for key, case in cases.items()}


def outcome(verdict):
    """None for a packet that passed, or else the rule or reason. A blocked one's rest is "rest"."""
    reason = verdict.get("reason")
    return {"rule": verdict.get("rule"), "connection_blocked": "rest"}.get(reason, reason)


def assert_cases(spec, **cases):
    """A case is its frames, and then the outcomes of the last ones. The earlier ones must pass."""
    found = replay_cases(spec, {name: case[0] for name, case in cases.items()})
    for name, (frames, *last) in cases.items():
        expected = [None] * (len(frames) - len(last)) + last
        assert [outcome(verdict) for verdict in found[name]] == expected, name


def client_hello(name, padding=0):
    """As OpenSSL sends it."""
    context = ssl.create_default_context()
    context.check_hostname = False
    context.set_alpn_protocols(["x" * 200] * (padding // 200) or ["h2"])
    outgoing = ssl.MemoryBIO()
    try:
        context.wrap_bio(ssl.MemoryBIO(), outgoing, server_hostname=name).do_handshake()
    except ssl.SSLWantReadError:
        return outgoing.read()
    raise AssertionError("the handshake needs a server")


def in_records(hello, size):
    return b"".join(hello[:3] + struct.pack("!H", len(p)) + p for p in pieces(hello[5:], size))
