"""A lap of whole connections for the live measure, with a probe for each rule."""

import itertools
import struct
from collections import defaultdict

from .captures import FLAGS_AT, IP_AT, PAYLOAD_AT, SOURCE_AT, TCP_AT

FIN, SYN, ACK = 0x01, 0x02, 0x10
IP_CHECKSUM_AT, TCP_CHECKSUM_AT = IP_AT + 10, TCP_AT + 16
OFFICE = bytes([192, 0, 2, 1])
PROBER = bytes([198, 51, 100, 1])

# A request line, a host and a user agent. The last probe must pass, since it ends a lap.
PROBES = [
    ("TRACE /", "example.com", "curl"),
    ("CONNECT example.com:443", "example.com", "curl"),
    ("GET /%61dmin/users", "example.com", "curl"),
    ("GET /site/.git/config", "example.com", "curl"),
    ("GET /index.bak", "example.com", "curl"),
    ("GET /dump.sql", "example.com", "curl"),
    ("PUT /files/new", "example.com", "curl"),
    ("GET /files/new", "example.com", "curl"),
    ("GET /", "www.staging.example.com", "curl"),
    ("GET /", "wiki.internal.example.com", "curl"),
    ("GET /", "old.example.com", "curl"),
    ("GET /", "bold.example.com", "curl"),
    ("GET /", "tracker.example", "curl"),
    ("GET /", "example.com", "sqlmap/1.7"),
    ("GET /", "example.com", "Nikto/2.5"),
    ("GET /api/items", "example.com", "curl"),
]


def connection_of(frame: bytes) -> bytes:
    return frame[SOURCE_AT : TCP_AT + 4]


def checksum(data: bytes | bytearray) -> bytes:
    return (-int.from_bytes(data + bytes(len(data) % 2), "big") % 0xFFFF).to_bytes(2, "big")


def segment(model: bytes, flags: int, payload: bytes = b"") -> bytes:
    """Builds a TCP segment with the addresses and sequence numbers of the frame `model`."""
    frame = bytearray(model[:PAYLOAD_AT] + payload)
    frame[FLAGS_AT] = flags
    struct.pack_into("!H", frame, IP_AT + 2, len(frame) - IP_AT)
    for at in IP_CHECKSUM_AT, TCP_CHECKSUM_AT:
        frame[at : at + 2] = bytes(2)
    pseudo_header = frame[SOURCE_AT:TCP_AT] + struct.pack("!HH", 6, len(frame) - TCP_AT)
    frame[IP_CHECKSUM_AT : IP_CHECKSUM_AT + 2] = checksum(frame[IP_AT:TCP_AT])
    frame[TCP_CHECKSUM_AT : TCP_CHECKSUM_AT + 2] = checksum(pseudo_header + frame[TCP_AT:])
    return bytes(frame).ljust(64, b"\0")


def whole_connections(frames: list[bytes]) -> list[list[bytes]]:
    """Starts each connection at its SYN, and adds the handshake's last ACK for Suricata."""
    grouped = defaultdict(list)
    for frame in frames:
        grouped[connection_of(frame)].append(frame)
    connections = []
    for group in grouped.values():
        start = next(i for i, frame in enumerate(group) if frame[FLAGS_AT] & SYN)
        syn, *rest = group[start:] + group[:start]
        connections.append([syn, segment(rest[0], ACK), *rest])
    return connections


def probe(
    model: list[bytes], source: bytes, port: int, line: str, host: str, agent: str
) -> list[bytes]:
    ports = struct.pack("!HH", port, 80)
    syn, ack = (
        frame[:SOURCE_AT] + source + frame[SOURCE_AT + 4 : TCP_AT] + ports + frame[TCP_AT + 4 :]
        for frame in model[:2]
    )
    head = f"{line} HTTP/1.1\r\nHost: {host}\r\nUser-Agent: {agent}\r\n\r\n"
    return [segment(syn, SYN), segment(ack, ACK), segment(ack, ACK | FIN, head.encode())]


def probes(model: list[bytes]) -> list[bytes]:
    frames = probe(model, OFFICE, 1024, "GET /admin", "example.com", "curl")
    for at in IP_CHECKSUM_AT, TCP_CHECKSUM_AT:
        *opening, request = probe(model, PROBER, 1024 + at, *PROBES[-1])
        frames += [*opening, request[:at] + bytes([request[at] ^ 1]) + request[at + 1 :]]
    for port, parts in enumerate(PROBES, 2048):
        frames += probe(model, PROBER, port, *parts)
    return frames


def lap_of(generated: list[bytes]) -> list[bytes]:
    """Interleaves the connections, one packet of each at a time."""
    connections = whole_connections(generated)
    turns = itertools.chain.from_iterable(itertools.zip_longest(*connections))
    return [frame for frame in turns if frame] + probes(connections[0])
