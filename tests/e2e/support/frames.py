"""Frames from Scapy, whose checksums are the tests' right answers.

Every address is given, so that Scapy never asks a real interface for one.
"""

from scapy.layers.inet import IP, TCP, UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import ARP, Ether

CLIENT_MAC = "02:00:00:00:00:01"
SERVER_MAC = "02:00:00:00:00:02"


def ether(**fields):
    return Ether(**{"src": CLIENT_MAC, "dst": SERVER_MAC, **fields})


def ip4(**fields):
    return IP(**{"src": "198.51.100.1", "dst": "203.0.113.2", **fields})


def ip6(**fields):
    return IPv6(**{"src": "2001:db8::1", "dst": "2001:db8::2", **fields})


def tcp(**fields):
    return TCP(**{"sport": 40000, "dport": 80, "flags": "PA", **fields})


def udp(**fields):
    return UDP(**{"sport": 40000, "dport": 9, **fields})


def arp():
    return ARP(hwsrc=CLIENT_MAC, psrc="198.51.100.1", pdst="203.0.113.2")


def segments(payloads):
    """Each in a connection of its own."""
    return [segment(payload, sport=1024 + n) for n, payload in enumerate(payloads)]


def segment(payload, **fields):
    return bytes(ether() / ip4() / tcp(**fields) / payload)


def get(path="/", host="example.com", fields=""):
    return f"GET {path} HTTP/1.1\r\nHost: {host}\r\n{fields}\r\n".encode()


def numbered(count, length=60):
    """Frames of a local experimental type, each with its number."""
    header = bytes(ether(type=0x88B5))
    return [(header + n.to_bytes(4, "big")).ljust(length, b".") for n in range(count)]


def patched(frame, offset, replacement):
    frame = bytes(frame)
    return frame[:offset] + replacement + frame[offset + len(replacement) :]
