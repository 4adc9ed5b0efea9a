"""ClientHellos that are usual, or one step away from that."""

from support.streams import in_records

HOST_NAME, SERVER_NAME = 0, 0
NAMES = (
    ["good.example", "h1.example", "A.Example.Com.", "a.evil.example", "x" * 242 + ".evil.example"],
    [
        *["", ".", "evil.example:443", "evil.example\0.org", " evil.example", "[2001:db8::1]"],
        *["2001:db8::1", "x" * 243 + ".evil.example"],
    ],
)
AFTER = [b"", b"", b"\x14\3\3\0\1\1", b"\x17\3\3\0\x20" + bytes(32)]  # as with early data


def vector(length_bytes, body):
    return len(body).to_bytes(length_bytes, "big") + body


def extension(kind, body):
    return kind.to_bytes(2, "big") + vector(2, body)


def hello(rng):
    def sometimes(usual, *others):
        return rng.choice(others) if rng.random() < 0.04 else usual

    def name():
        text = rng.choice(NAMES[rng.random() < 0.15]).encode()
        return bytes([sometimes(HOST_NAME, 1)]) + vector(2, text)

    def names():
        entries = b"".join(name() for _ in range(sometimes(1, 0, 2)))
        return extension(
            SERVER_NAME, vector(2, entries + sometimes(b"", b"x")) + sometimes(b"", b"\0")
        )

    extensions = [extension(n, bytes(rng.choice([0, 2, 40]))) for n in range(1, rng.randint(1, 14))]
    extensions += [names() for _ in range(sometimes(1, 0, 2))]
    extensions += [extension(21, bytes(size)) for size in sometimes([], [1400], [4000])]
    rng.shuffle(extensions)
    body = sometimes(b"\3\3", b"\2\0", b"\4\0") + bytes(32)
    body += vector(1, bytes(rng.choice([0, 32]))) + vector(2, b"\x13\1") + vector(1, b"\0")
    body += sometimes(vector(2, b"".join(extensions) + sometimes(b"", b"\0", b"\0\1\0")), b"")
    handshake = bytes([sometimes(1, 2)]) + vector(3, body + sometimes(b"", b"\0"))
    record = bytearray(b"\x16\3\1" + vector(2, handshake + sometimes(b"", b"\0")))
    if rng.random() < 0.1:
        record[rng.randrange(rng.choice([12, len(record)]))] ^= 1 << rng.randrange(8)
    return sometimes(bytes(record), in_records(bytes(record), 50)) + rng.choice(AFTER)
