"""What the link layer may put before IP.

Each wrapping takes an Ethernet type with the bytes that it names, and returns the same for the
wrapped packet.
"""

from support.frames import ether

INNER_ADDRESSES = "020000000012 020000000011"


def tag(header):
    return lambda typed: bytes.fromhex(header) + typed


def vlan(number, kind=0x8100):
    return tag(f"{kind:04x} {number:04x}")


def llc(header, kept=slice(None)):
    def wrap(typed):
        body = bytes.fromhex(header) + typed[kept]
        return len(body).to_bytes(2, "big") + body

    return wrap


def stack(*wrappings):
    def wrap(typed):
        for wrapping in reversed(wrappings):
            typed = wrapping(typed)
        return typed

    return wrap


def wrapped(wrapping, frame):
    frame = bytes(frame)
    return frame[:12] + wrapping(frame[12:])


def framed(wrapping, layers):
    return wrapped(wrapping, ether() / layers)


def pppoe(typed):
    protocol = {b"\x08\0": b"\0\x21", b"\x86\xdd": b"\0\x57", b"\x88\x47": b"\2\x81"}[typed[:2]]
    return b"\x88\x64\x11\0\0\x09" + len(typed).to_bytes(2, "big") + protocol + typed[2:]


def mpls(typed):
    return bytes.fromhex("8847 00009140") + typed[2:]


def nsh(typed):
    return bytes.fromhex(f"894f 0fc2 02 {1 if typed[0] == 8 else 2:02x} 00000102") + typed[2:]


SNAP = llc("aaaa03 000000")
VN_TAG = tag("8926 00000014")
TTAG = tag("8905 0123456789ab")
PBB = tag(f"88e7 00001234 {INNER_ADDRESSES}")
PLAIN_LLC = llc("060603", kept=slice(2, None))  # for IPv4 alone

# Resets and replies go out under these.
ANSWERABLE = {
    "snap": SNAP,
    "802.1h": llc("aaaa03 0000f8"),
    "jumbo llc": tag("8870 aaaa03 000000"),
    "vn-tag": VN_TAG,
    "ttag": TTAG,
    "e-tag": tag("893f 1000 00d3 0000"),
    "cisco metadata": tag("8909 0101 0001 0010"),
    "arista 64": tag("d28b 0001 0010 0000000100000002"),
    "arista 48": tag("d28b 0001 0020 000100000002"),
    "9100": vlan(7, 0x9100),
    "9200": vlan(7, 0x9200),
    "9300": vlan(7, 0x9300),
    "between vlans": stack(vlan(7), VN_TAG, vlan(8)),
    "snap twice": stack(SNAP, TTAG, vlan(7), SNAP),
}
UNANSWERABLE = {
    "pbb": stack(vlan(7, 0x88A8), PBB, vlan(8)),
    "fabricpath": tag(f"8903 0020 {INNER_ADDRESSES}"),
    "trill": stack(tag(f"22f3 003f 0001 0002 {INNER_ADDRESSES}"), vlan(7)),
    "trill options": stack(tag(f"22f3 007f 0001 0002 00000000 {INNER_ADDRESSES}"), vlan(7)),
    "nsh ethernet": tag(f"894f 0fc2 02 03 00000102 {INNER_ADDRESSES}"),
    "hsr": tag("892f 0040 0001"),
    "r-tag": tag("f1c1 0000 0001"),
    "macsec": lambda typed: bytes.fromhex("88e5 0000 00000001") + typed + bytes(16),
    "macsec channel": lambda typed: (
        bytes.fromhex("88e5 2000 00000001 0200000000010001") + typed + bytes(16)
    ),
}
TAGS = ANSWERABLE | UNANSWERABLE
# These end in no Ethernet type, and so come last.
CARRIERS = {
    "pppoe in snap": stack(SNAP, pppoe),
    "mpls in vn-tag": stack(VN_TAG, mpls),
    "mpls in pppoe": stack(pppoe, mpls),
    "nsh": nsh,
}
