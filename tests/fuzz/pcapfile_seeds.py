"""Writes a small capture of each format, byte order and kind of link to the folder given."""

import gzip
import struct
import sys
from pathlib import Path

from support import pcaps

IP = bytes.fromhex("4500001c 00000000 40110000 c6336401 cb007102 9c400009 00080000")
LINK_HEADERS = {
    0: b"\2\0\0\0",  # loopback
    1: bytes(12) + b"\x08\0",  # Ethernet
    9: b"\xff\3\0\x21",  # PPP
    101: b"",  # raw IP
    113: bytes(14) + b"\x08\0",  # Linux cooked
    239: b"\2\0\0\0\x20\0\x09\0",  # NFLOG
}


def pcapng(order, link, frame):
    return b"".join(
        [
            pcaps.section(order),
            pcaps.interface(order, link, resolution=9, offset_s=1),
            pcaps.packet(order, frame),
            pcaps.block(order, 3, struct.pack(order + "I", len(frame)) + frame),
        ]
    )


seeds = [gzip.compress(pcapng("<", 101, IP), mtime=0)]
for link, header in LINK_HEADERS.items():
    for order in "<>":
        seeds += [pcaps.pcap([header + IP], order, link=link), pcapng(order, link, header + IP)]
for number, seed in enumerate(seeds):
    Path(sys.argv[1], f"seed-{number}").write_bytes(seed)
