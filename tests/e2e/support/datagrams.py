"""DNS queries, QUIC Initials, tunnels and fragments. OpenSSL does the encryption."""

import ctypes
import functools
import hmac
import itertools
import socket
import struct

from support.streams import LINK, SERVER, client_hello

V1, V2, DRAFT_29, MVFST = 1, 0x6B3343CF, 0xFF00001D, 0xFACEB002
SALTS = {
    V1: "38762cf7f55934b34d179ae6a4c80cadccbb7f0a",
    V2: "0dede3def700a6db819381be6e269dcbf9bd2ed9",
    DRAFT_29: "afbfec289993d24c9e9786f19c6111e04390a899",
    MVFST: "c3eef712c72ebb5a11a7d2432bb46365bef9f502",
}
TUNNEL_ENDS = {"src": bytes([192, 0, 2, 1]), "dst": bytes([192, 0, 2, 2])}

serial = itertools.count(1)
openssl = ctypes.CDLL("libcrypto.so.3")
for function in ("EVP_CIPHER_CTX_new", "EVP_aes_128_gcm", "EVP_aes_128_ecb"):
    getattr(openssl, function).restype = ctypes.c_void_p


def encrypt(key, plain, nonce=None, associated=b""):
    """AES-GCM with its tag, or without a nonce one block of AES."""
    get_tag = 0x10
    context = ctypes.c_void_p(openssl.EVP_CIPHER_CTX_new())
    cipher = ctypes.c_void_p(openssl.EVP_aes_128_gcm() if nonce else openssl.EVP_aes_128_ecb())
    out, tag = ctypes.create_string_buffer(len(plain) + 16), ctypes.create_string_buffer(16)
    count = ctypes.byref(ctypes.c_int())
    assert openssl.EVP_EncryptInit_ex(context, cipher, None, key, nonce)
    assert not nonce or openssl.EVP_EncryptUpdate(context, None, count, associated, len(associated))
    assert openssl.EVP_EncryptUpdate(context, out, count, plain, len(plain))
    assert not nonce or openssl.EVP_EncryptFinal_ex(context, tag, count)
    assert not nonce or openssl.EVP_CIPHER_CTX_ctrl(context, get_tag, 16, tag)
    openssl.EVP_CIPHER_CTX_free(context)
    return out.raw[: len(plain)] + (tag.raw if nonce else b"")


def sized(body):
    return bytes([len(body)]) + body


def checksum(data):
    return struct.pack("!H", -int.from_bytes(data + bytes(len(data) % 2), "big") % 0xFFFF or 0xFFFF)


def new_address():
    return (11 << 24 | next(serial)).to_bytes(4, "big")


def ip(protocol, payload, src, dst=SERVER, number=1, fragment=0):
    head = struct.pack("!BxHHHBB", 0x45, 20 + len(payload), number, fragment, 64, protocol)
    return LINK + head + checksum(head + src + dst) + src + dst + payload


def ip6(protocol, payload, src):
    ends = bytes.fromhex("20010db8") + bytes(8) + src + socket.inet_pton(10, "2001:db8::2")
    head = struct.pack("!IHBB", 6 << 28, len(payload), protocol, 64)
    return LINK[:12] + b"\x86\xdd" + head + ends + payload


def udp(payload, port, src=None, sport=40000, dst=SERVER):
    header = struct.pack("!HHH2x", sport, port, 8 + len(payload))
    return ip(17, header + payload, src or new_address(), dst)


def fragments(frame, *cuts, number=1, version=4):
    """Cuts an IPv4 packet's data at those offsets."""
    protocol, src, dst, data = frame[23], frame[26:30], frame[30:34], frame[34:]
    parts = []
    for begin, end in itertools.pairwise([0, *cuts, len(data)]):
        more = end < len(data)
        if version == 4:
            parts.append(ip(protocol, data[begin:end], src, dst, number, more << 13 | begin // 8))
        else:
            header = struct.pack("!BxHI", protocol, begin | more, number)
            parts.append(ip6(44, header + data[begin:end], src))
    return parts


def question(name, kind=1):
    labels = name if isinstance(name, list) else name.encode().split(b".")
    return b"".join(map(sized, labels)) + struct.pack("!xHH", kind, 1)


def query(*questions, flags=0x100, extra=b""):
    header = struct.pack("!HHH4xH", 7, flags, len(questions), bool(extra))
    return header + b"".join(questions) + extra


def dns(name, kind=1, port=53, **ends):
    return udp(query(question(name, kind)), port, **ends)


def vxlan(frame, number=5, **ends):
    return udp(struct.pack("!B3xI", 8, number << 8) + frame, 4789, **TUNNEL_ENDS | ends)


def gre(flags, kind, payload):
    return ip(47, struct.pack("!HH", flags, kind) + payload, **TUNNEL_ENDS)


def in_udp(port, header, payload):
    return udp(bytes.fromhex(header) + payload, port, **TUNNEL_ENDS)


# By the name in verdict lines, and a variant. Each takes an Ethernet frame and a tenant below 256.
TUNNELS = {
    "vxlan": vxlan,
    "vxlan gpe": lambda f, n: in_udp(4790, f"0c000001 0000{n:02x}00", f[14:]),
    "geneve": lambda f, n: in_udp(6081, f"02006558 0000{n:02x}00 01020301 00000000", f),
    "gre": lambda f, n: gre(0xB000, 0x0800, struct.pack("!III", 0, n, 9) + f[14:]),
    "gre bridging": lambda f, n: gre(0x2000, 0x6558, struct.pack("!I", n) + f),
    "erspan 2": lambda f, n: gre(0x1000, 0x88BE, struct.pack("!IHH4x", 9, 0x1000, n) + f),
    "erspan 3": lambda f, n: gre(0, 0x22EB, struct.pack("!HH6xH8x", 0x2000, n, 1) + f),
    "gtp_u": lambda f, n: in_udp(2152, f"30ff0000 000000{n:02x}", f[14:]),
    "gtp_u 5G": lambda f, n: in_udp(2152, f"34ff0000 000000{n:02x} 00000085 01100100", f[14:]),
    "ip_in_ip": lambda f, n: ip(4, f[14:], bytes([192, 0, 2, n])),
    "ip_in_ip 6": lambda f, n: ip6(4, f[14:], bytes([0, 0, 0, n])),
}


tls_hello = functools.cache(client_hello)


def hello(name, padding=0):
    return tls_hello(name, padding)[5:]


def crypto(offset, data):
    return struct.pack("!BIH", 6, 2 << 30 | offset, 1 << 14 | len(data)) + data


def keys_of(version, connection):
    def expand(secret, label, size):
        info = struct.pack("!H", size) + sized(b"tls13 " + label) + b"\0\1"
        return hmac.digest(secret, info, "sha256")[:size]

    secret = hmac.digest(bytes.fromhex(SALTS[version]), connection, "sha256")
    secret = expand(secret, b"client in", 32)
    prefix = b"quicv2 " if version == V2 else b"quic "
    return [expand(secret, prefix + s, n) for s, n in ((b"key", 16), (b"iv", 12), (b"hp", 16))]


class Client:
    """One attempt to connect. `destination` may change, as it does once a server has answered."""

    def __init__(self, version=V1, connection=None, port=443, src=None, sport=40000):
        self.connection = connection or next(serial).to_bytes(8, "big")
        self.destination, self.version, self.port = self.connection, version, port
        self.src, self.sport = src or new_address(), sport
        self.number, self.token = 0, b""

    def long_header(self, kind, low_bits=0):
        first = 0xC0 | (kind + (self.version == V2)) % 4 << 4 | low_bits
        return struct.pack("!BI", first, self.version) + sized(self.destination) + b"\0"

    def packet(self, frames, size=1162, number_bytes=1):
        key, iv, header_key = keys_of(self.version, self.connection)
        frames = frames.ljust(size, b"\0")
        head = self.long_header(0, number_bytes - 1) + sized(self.token)
        head += struct.pack("!H", 1 << 14 | number_bytes + len(frames) + 16)
        number = self.number.to_bytes(4, "big")[-number_bytes:]
        nonce = (int.from_bytes(iv, "big") ^ self.number).to_bytes(12, "big")
        body = encrypt(key, frames, nonce, head + number)
        mask = encrypt(header_key, (number + body)[4:20])
        self.number += 1
        hidden = bytes(a ^ b for a, b in zip(number, mask[1:], strict=False))
        return bytes([head[0] ^ mask[0] & 15]) + head[1:] + hidden + body

    def datagram(self, payload):
        return udp(payload, self.port, self.src, self.sport)

    def initial(self, frames, **options):
        return self.datagram(self.packet(frames, **options))

    def say(self, message, size=1000, offset=0):
        starts = range(0, len(message), size)
        return [self.initial(crypto(offset + at, message[at : at + size])) for at in starts]

    def short(self):
        return self.datagram(b"\x40" + self.destination + bytes(30))
