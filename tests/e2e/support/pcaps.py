"""Capture files, byte by byte, so that tests control every field."""

import gzip
import struct
from typing import NamedTuple

ETHERNET = 1
SECTION = 0x0A0D0D0A


class Record(NamedTuple):
    data: bytes
    time_ns: int = 1_700_000_000_000_000_000
    wire_length: int = 0
    link: int = ETHERNET


def records(frames):
    whole = [f if isinstance(f, Record) else Record(bytes(f)) for f in frames]
    return [r._replace(wire_length=r.wire_length or len(r.data)) for r in whole]


def pcap(frames, order="<", nanoseconds=False, link=ETHERNET, snap_length=262144):
    magic = 0xA1B23C4D if nanoseconds else 0xA1B2C3D4
    parts = [struct.pack(order + "IHHIIII", magic, 2, 4, 0, 0, snap_length, link)]
    for r in records(frames):
        seconds, fraction = divmod(r.time_ns, 10**9)
        fraction //= 1 if nanoseconds else 1000
        parts += [struct.pack(order + "4I", seconds, fraction, len(r.data), r.wire_length), r.data]
    return b"".join(parts)


def block(order, kind, body):
    body += bytes(-len(body) % 4)
    length = struct.pack(order + "I", len(body) + 12)
    return struct.pack(order + "I", kind) + length + body + length


def section(order):
    return block(order, SECTION, struct.pack(order + "IHHq", 0x1A2B3C4D, 1, 0, -1))


def interface(order, link=ETHERNET, resolution=None, offset_s=None):
    body = struct.pack(order + "HHI", link, 0, 0)
    if resolution is not None:
        body += struct.pack(order + "HHB3x", 9, 1, resolution)
    if offset_s is not None:
        body += struct.pack(order + "HHq", 14, 8, offset_s)
    return block(order, 1, body)


def packet(order, data, ticks=0, index=0, wire_length=0):
    times = divmod(ticks, 2**32)
    header = struct.pack(order + "5I", index, *times, len(data), wire_length or len(data))
    return block(order, 6, header + data)


def read(raw):
    if raw[:2] == b"\x1f\x8b":
        raw = gzip.decompress(raw)
    return list(_read_pcapng(raw) if raw[:4] == b"\n\r\r\n" else _read_pcap(raw))


def _read_pcap(raw):
    order = ">" if raw[0] == 0xA1 else "<"
    magic, link = struct.unpack_from(order + "I16xI", raw)
    at = 24
    while at < len(raw):
        seconds, fraction, length, wire_length = struct.unpack_from(order + "4I", raw, at)
        time_ns = seconds * 10**9 + fraction * (1 if magic == 0xA1B23C4D else 1000)
        yield Record(raw[at + 16 : at + 16 + length], time_ns, wire_length, link & 0xFFFF)
        at += 16 + length


def _decimal_resolution(order, options):
    while options:
        code, length = struct.unpack_from(order + "HH", options)
        if code == 9:
            return options[4]
        options = options[4 + length + -length % 4 :]
    return 6


def _read_pcapng(raw):
    at = 0
    while at < len(raw):
        if raw[at : at + 4] == b"\n\r\r\n":
            order, interfaces = ">" if raw[at + 8] == 0x1A else "<", []
        kind, total = struct.unpack_from(order + "II", raw, at)
        body = raw[at + 8 : at + total - 4]
        at += total
        if kind == 1:
            link, snap_length = struct.unpack_from(order + "H2xI", body)
            interfaces.append((link, snap_length, _decimal_resolution(order, body[8:])))
        elif kind == 3:
            (wire_length,) = struct.unpack_from(order + "I", body)
            link, snap_length, _ = interfaces[0]
            length = min(wire_length, snap_length or wire_length)
            yield Record(body[4 : 4 + length], 0, wire_length, link)
        elif kind == 6:
            index, high, low, length, wire_length = struct.unpack_from(order + "5I", body)
            link, _, resolution = interfaces[index]
            time_ns = (high << 32 | low) * 10**9 // 10**resolution
            yield Record(body[20 : 20 + length], time_ns, wire_length, link)
