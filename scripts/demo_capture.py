"""demo_capture.py PATH...: writes a pcap file with a GET request for each path."""

import struct
import sys
import time

MACS = bytes.fromhex("020000000002 020000000001")
ADDRESSES = bytes([10, 77, 0, 1, 10, 77, 0, 2])


def with_checksum(header: bytes, offset: int, also_covered: bytes = b"") -> bytes:
    covered = also_covered + header + bytes(len(header) % 2)
    checksum = -int.from_bytes(covered, "big") % 0xFFFF
    return header[:offset] + checksum.to_bytes(2, "big") + header[offset + 2 :]


def request_frame(path: str, port: int) -> bytes:
    request = f"GET {path} HTTP/1.1\r\nHost: www.example.com\r\n\r\n".encode()
    tcp = struct.pack("!HHIIBBHHH", port, 80, 1, 1, 0x50, 0x18, 0xFFFF, 0, 0) + request
    ip = struct.pack("!BBHIBBH", 0x45, 0, 20 + len(tcp), 0, 64, 6, 0) + ADDRESSES
    pseudo_header = ADDRESSES + struct.pack("!HH", 6, len(tcp))
    return MACS + b"\x08\x00" + with_checksum(ip, 10) + with_checksum(tcp, 16, pseudo_header)


def main(paths: list[str]) -> None:
    out = sys.stdout.buffer
    out.write(struct.pack("<IHHIIII", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 1))
    for number, path in enumerate(paths):
        frame = request_frame(path, 40000 + number)
        out.write(struct.pack("<4I", int(time.time()), number, len(frame), len(frame)) + frame)


if __name__ == "__main__":
    main(sys.argv[1:])
