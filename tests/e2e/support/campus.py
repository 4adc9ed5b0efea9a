"""Seeded traffic as a box at the edge of a campus sees it, with loss on both sides of the box.

Each kind of traffic is a generator of packets, which `mixed` interleaves. Checksums are zero,
except for IPv4's own.
"""

import random
import struct
from dataclasses import dataclass, field

from support.datagrams import checksum
from support.streams import ACK, FIN, PSH, RST, SYN, URG

ICMP, TCP, UDP, ICMPV6 = 1, 6, 17, 58
MSS = 1000
INSIDE = {4: "10.0.0.0/8", 6: "fd00::/8"}


@dataclass
class Packet:
    kind: str
    src: bytes
    dst: bytes
    protocol: int
    payload: bytes
    follows_reset: bool = False  # of an earlier connection on its ports

    def ip(self, number=0):
        """The number goes into IPv4's ID or IPv6's flow label."""
        size, rest = len(self.payload), self.src + self.dst
        if len(self.src) == 16:
            head = struct.pack("!IHBB", 6 << 28 | number, size, self.protocol, 64)
            return head + rest + self.payload
        head = struct.pack("!BxHH2xBB", 0x45, 20 + size, number, 64, self.protocol)
        return head + checksum(head + rest) + rest + self.payload

    def frame(self, number=0):
        kind = "0800" if len(self.src) == 4 else "86dd"
        return bytes.fromhex("020000000002 020000000001" + kind) + self.ip(number)


@dataclass
class End:
    address: bytes
    port: int
    isn: int = 0
    window: int = 8000
    scale: int | None = None
    peer: "End" = field(default=None, repr=False)
    sent: int = 1  # these three count from the ISN
    acked: int = 1
    received: int = 1
    knows_window: bool = False  # from a segment other than a SYN, whose window is not scaled

    def segment(self, kind, flags, seq=None, size=0, ack=None):
        seq = self.isn + (self.sent if seq is None else seq)
        ack = self.peer.isn + (self.received if ack is None else ack) if flags & ACK else 0
        options = bytes([1, 3, 3, self.scale]) if flags & SYN and self.scale is not None else b""
        head = struct.pack("!HHII", self.port, self.peer.port, seq % 2**32, ack % 2**32)
        head += struct.pack("!BBH4x", 20 + len(options) << 2, flags, self.window)
        return Packet(kind, self.address, self.peer.address, TCP, head + options + bytes(size))

    def datagram(self, kind):
        head = struct.pack("!HHHH", self.port, self.peer.port, 12, 0xFFFF)
        return Packet(kind, self.address, self.peer.address, UDP, head + b"data")

    def echo(self, kind, asks, identifier):
        protocol, types = (ICMP, (0, 8)) if len(self.address) == 4 else (ICMPV6, (129, 128))
        message = struct.pack("!BxxxHH", types[asks], identifier, 1)
        return Packet(kind, self.address, self.peer.address, protocol, message)

    @property
    def room(self):
        """How much the peer lets it have in flight."""
        scales = self.knows_window and None not in (self.scale, self.peer.scale)
        return self.peer.window << (self.peer.scale if scales else 0)


def joined(one, other):
    one.peer, other.peer = other, one
    return one, other


def error(kind, router, about, to=None):
    """An ICMP "time exceeded" that quotes the packet."""
    protocol, number = (ICMP, 11) if len(router) == 4 else (ICMPV6, 3)
    quoted = about.ip()[: 28 if protocol == ICMP else 100]
    return Packet(kind, router, to or about.src, protocol, struct.pack("!B7x", number) + quoted)


class Campus:
    def __init__(self, seed, version):
        self.random = random.Random(seed)
        self.version = version

    def chance(self, share):
        return self.random.random() < share

    def address(self, inside):
        first = {4: (b"\x0a", b"\x0b"), 6: (b"\xfd", b"\x20")}[self.version][not inside]
        return first + self.random.randbytes(3 if self.version == 4 else 15)

    def end(self, inside, **given):
        choice = self.random.choice
        isn = choice([self.random.getrandbits(32), 2**32 - 3000])
        traits = {"isn": isn, "window": choice([2000, 65535]), "scale": choice([None, 0, 2, 7])}
        place = {"address": self.address(inside), "port": self.random.randrange(1024, 65536)}
        return End(**place | traits | given)

    def pair(self):
        return joined(self.end(True), self.end(False))

    def carry(self, packet):
        """Yields the packet unless it is lost before the box. Returns whether it arrives."""
        if self.chance(0.06):
            return False
        yield packet
        return not self.chance(0.06)

    def handshake(self, client, server):
        while True:
            if (yield from self.carry(client.segment("SYN", SYN, 0))) and (
                yield from self.carry(server.segment("SYN-ACK", SYN | ACK, 0))
            ):
                break
        while not (yield from self.carry(client.segment("ACK", ACK))):
            yield server.segment("repeated SYN-ACK", SYN | ACK, 0)

    def transfer(self, end, size, flags=ACK):
        """Goes back to the first byte that is not acknowledged, until all are."""
        peer, fin = end.peer, flags & FIN
        last = end.sent + size + fin
        while end.acked < last:
            flight = range(end.acked, min(last, end.acked + min(end.room, 8 * MSS) - MSS + 1), MSS)
            acks = []
            for seq in flight:
                length = min(MSS, last - seq)
                end.sent = max(end.sent, seq + length)
                segment = end.segment("FIN" if fin else "data", flags, seq, length - fin)
                if (yield from self.carry(segment)):
                    peer.received += length * (peer.received == seq)
                    acks.append((peer.segment("ACK", ACK), peer.received))
            for ack, number in acks:
                if (yield from self.carry(ack)):
                    end.acked = max(end.acked, number)
                    end.knows_window = True

    def disturb(self, end):
        """What a stranger who knows the ports may send in that end's name, or a router."""
        far = self.random.randrange(2**28, 2**32 - 2**28)
        router = self.address(False)
        yield self.random.choice(
            [
                end.segment("blind reset", RST, far),
                end.segment("blind data", ACK, far, 10),
                end.segment("blind ACK", ACK, ack=far),
                end.segment("SYN-FIN", SYN | FIN),
                end.segment("keep-alive", ACK, end.sent - 1),
                error("error", router, end.segment("", ACK)),
                error("error for another host", router, end.segment("", ACK), self.address(True)),
            ]
        )

    def connection(self, ends=None):
        client, server = ends or self.pair()
        if self.chance(0.1):
            yield client.segment("SYN", SYN, 0)
            yield server.segment("refusal", RST | ACK, 0)
            yield server.segment("after the refusal", ACK)
            return
        yield from self.handshake(client, server)
        for _ in range(self.random.randrange(1, 5)):
            end = self.random.choice([client, server])
            yield from self.transfer(end, self.random.choice([1, 700, 5000, 20000]))
            if self.chance(0.5):
                yield from self.disturb(self.random.choice([client, server]))
        first, second = self.random.sample([client, server], 2)
        if resets := self.chance(0.3):
            yield first.segment("reset", RST | self.random.choice([0, ACK]))
            yield second.segment("data that crossed the reset", ACK, size=100)
        else:
            yield from self.transfer(first, 0, FIN | ACK)
            yield from self.transfer(second, self.random.choice([0, 3000]))
            yield from self.transfer(second, 0, FIN | ACK)
        if self.chance(0.3):
            again = [self.end(True, address=end.address, port=end.port) for end in (client, server)]
            for packet in self.connection(joined(*again)):
                packet.follows_reset |= resets
                yield packet

    def already_open(self):
        client, server = self.pair()
        client.scale = None
        yield client.segment("picked up", ACK)
        yield server.segment("picked up", ACK)
        yield from self.transfer(server, 3000)

    def datagrams(self):
        client, server = self.pair()
        for _ in range(self.random.randrange(1, 6)):
            yield self.random.choice([client, server]).datagram("UDP")
        yield error("error", self.address(False), client.datagram(""))

    def ping(self):
        client, server = self.pair()
        for _ in range(3):
            if (yield from self.carry(client.echo("echo", True, 7))):
                yield server.echo("echo reply", False, 7)
        yield server.echo("reply to nothing", False, 8)
        yield server.echo("echo from outside", True, 7)

    def scan(self):
        victim, scanner = self.pair()
        kinds = {"SYN": SYN, "ACK": ACK, "FIN": FIN, "null": 0, "Xmas": FIN | PSH | URG}
        kinds |= {"SYN-ACK": SYN | ACK, "RST": RST, "Maimon": FIN | ACK}
        for name, flags in kinds.items():
            victim.port = self.random.randrange(1, 1024)
            yield scanner.segment(f"{name} scan", flags)
        yield scanner.datagram("UDP scan")
        yield error("error about nothing", scanner.address, victim.datagram(""))

    def mixed(self, count):
        """So many packets, of 50 kinds of traffic at a time."""
        kinds = [self.connection] * 4 + [self.already_open, self.datagrams, self.ping, self.scan]
        running = [iter(())] * 50
        packets = []
        while len(packets) < count:
            index = self.random.randrange(len(running))
            if packet := next(running[index], None):
                packets.append(packet)
            else:
                running[index] = self.random.choice(kinds)()
        return packets
