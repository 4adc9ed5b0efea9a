import pytest
from scapy.contrib.mpls import MPLS
from scapy.layers.inet import ICMP, TCP, UDP, IPOption_LSRR, IPOption_RR, fragment
from scapy.layers.inet6 import (
    HAO,
    ICMPv6EchoRequest,
    IPv6ExtHdrDestOpt,
    IPv6ExtHdrFragment,
    IPv6ExtHdrHopByHop,
    IPv6ExtHdrRouting,
    IPv6ExtHdrSegmentRouting,
    fragment6,
)
from scapy.layers.l2 import Dot1AD, Dot1Q, Ether
from scapy.layers.ppp import PPP, PPPoE
from scapy.layers.vxlan import VXLAN
from scapy.utils import checksum

from support.frames import arp, ether, ip4, ip6, patched, segment, tcp, udp
from support.pcaps import Record
from support.program import judge, pipeline, replay

DATA = b"an odd number of bytes!"
FINAL = "2001:db8::f"
TCP_FIELD = 14 + 20 + 16
UDP_FIELD = 14 + 20 + 6

GOOD_V4 = {
    "tcp": ether() / ip4() / tcp() / DATA,
    "tcp options": ether() / ip4() / tcp(options=[("MSS", 1460)]) / DATA,
    "udp": ether() / ip4() / udp() / DATA,
    "icmp": ether() / ip4() / ICMP() / DATA,
    "ip options": ether() / ip4(options=[IPOption_RR(routers=["192.0.2.9"])]) / tcp() / DATA,
    "source route": ether() / ip4(options=[IPOption_LSRR(routers=["192.0.2.9"])]) / udp() / DATA,
    "vlan": ether() / Dot1Q(vlan=5) / ip4() / tcp() / DATA,
    "qinq": ether() / Dot1AD(vlan=5) / Dot1Q(vlan=6) / ip4() / udp() / DATA,
    "mpls": ether() / MPLS(s=0) / MPLS(s=1) / ip4() / tcp() / DATA,
    "pppoe": ether() / PPPoE() / PPP(proto=0x21) / ip4() / tcp() / DATA,
    "jumbo": ether() / ip4() / tcp() / (DATA * 390),
}
GOOD_V6 = {
    "tcp6": ether() / ip6() / tcp() / DATA,
    "udp6": ether() / ip6() / udp() / DATA,
    "icmp6": ether() / ip6() / ICMPv6EchoRequest(data=DATA),
    "extensions": ether() / ip6() / IPv6ExtHdrHopByHop() / IPv6ExtHdrDestOpt() / tcp() / DATA,
    "routing": ether() / ip6() / IPv6ExtHdrRouting(addresses=["2001:db8::e", FINAL]) / udp() / DATA,
    "srh": ether()
    / ip6()
    / IPv6ExtHdrSegmentRouting(addresses=[FINAL, "2001:db8::2"])
    / udp()
    / DATA,
    "home address": ether() / ip6() / IPv6ExtHdrDestOpt(options=[HAO(hoa=FINAL)]) / udp() / DATA,
    "atomic fragment": ether() / ip6() / IPv6ExtHdrFragment() / tcp() / DATA,
}
GOOD = {name: bytes(frame) for name, frame in (GOOD_V4 | GOOD_V6).items()}


def statuses(cases, **options):
    verdicts = judge(pipeline({"checksum": options}), cases)
    return {
        n: (v["checksum"]["ip"], v["checksum"]["l4"], v["verdict"]) for n, v in verdicts.items()
    }


def expect_all(l4, verdict):
    return {name: ("good" if name in GOOD_V4 else "none", l4, verdict) for name in GOOD}


def with_sum_zero(make, layer):
    """A frame whose checksum works out as zero: its last word takes up the difference."""
    first = Ether(bytes(make(b"data\0\0")))[layer].chksum
    return bytes(make(b"data" + first.to_bytes(2, "big")))


def offloaded(frame, with_length=True):
    length = len(frame) - 34 if with_length else 0
    pseudo = frame[26:34] + b"\0\6" + length.to_bytes(2, "big")
    return patched(frame, TCP_FIELD, (checksum(pseudo) ^ 0xFFFF).to_bytes(2, "big"))


def test_good_in_every_encapsulation():
    assert statuses(GOOD) == expect_all("good", "forward")


def test_a_changed_last_byte_is_bad_in_every_encapsulation():
    assert statuses({name: f[:-1] + b"?" for name, f in GOOD.items()}) == expect_all("bad", "drop")


def test_padding_that_is_not_zero_is_left_out_and_kept():
    padded = [frame + b"\xde\xad\xbe\xef\x01" for frame in GOOD.values()]
    result = replay(pipeline("checksum"), padded)
    assert {found["l4"] for found in result.column("checksum")} == {"good"}
    assert result.frames == padded


def test_every_payload_length():
    frames = [segment(bytes(range(255, 255 - length, -1))) for length in range(200)]
    assert replay(pipeline("checksum"), frames).frames == frames


def test_checksums_at_the_edges_of_zero():
    tcp_zero = with_sum_zero(lambda data: ether() / ip4() / tcp() / data, TCP)
    udp_ones = with_sum_zero(lambda data: ether() / ip4() / udp() / data, UDP)
    udp6_ones = with_sum_zero(lambda data: ether() / ip6() / udp() / data, UDP)
    ip_zero = bytes(ether() / ip4(id=Ether(bytes(ether() / ip4(id=0) / udp())).chksum) / udp())
    assert tcp_zero[TCP_FIELD : TCP_FIELD + 2] == ip_zero[24:26] == b"\0\0"
    assert udp_ones[UDP_FIELD : UDP_FIELD + 2] == b"\xff\xff"
    cases = {
        "tcp 0000": tcp_zero,
        "ip 0000": ip_zero,
        "udp ffff": udp_ones,
        "udp none": ether() / ip4() / udp(chksum=0) / DATA,
        "udp6 none": patched(udp6_ones, UDP_FIELD + 20, b"\0\0"),
    }
    assert statuses(cases) == {
        "tcp 0000": ("good", "good", "forward"),
        "ip 0000": ("good", "good", "forward"),
        "udp ffff": ("good", "good", "forward"),
        "udp none": ("good", "none", "forward"),
        "udp6 none": ("none", "bad", "drop"),
    }
    broken = [patched(tcp_zero, TCP_FIELD, b"\1\2"), patched(udp_ones, UDP_FIELD, b"\1\2")]
    fixing = pipeline({"checksum": {"on_bad": "fix"}})
    assert replay(fixing, [*broken, cases["udp6 none"]]).frames == [tcp_zero, udp_ones, udp6_ones]


def test_fragments_are_never_bad():
    trains = [
        fragment(ip4() / udp() / (DATA * 9), 64),
        fragment(ip4() / tcp() / DATA, 8),
        fragment(ip4() / ICMP() / (DATA * 9), 64),
        fragment6(ip6() / IPv6ExtHdrFragment() / udp() / (DATA * 9), 120),
    ]
    frames = [bytes(ether() / piece) for train in trains for piece in train]
    result = replay(pipeline("checksum"), frames)
    expected = [s for train in trains for s in ["unverifiable"] + ["none"] * (len(train) - 1)]
    assert [found["l4"] for found in result.column("checksum")] == expected
    assert result.frames == frames


def test_nothing_to_check():
    cases = {"arp": ether() / arp(), "gre": ether() / ip4(proto=47) / DATA}
    assert statuses(cases) == {
        "arp": ("none", "none", "forward"),
        "gre": ("good", "none", "forward"),
    }


def test_a_cut_frame_is_marked_and_never_dropped():
    whole = GOOD["ip options"]
    cut = [Record(whole[:length], wire_length=len(whole)) for length in range(len(whole))]
    result = replay(pipeline("checksum"), cut)
    assert result.records == cut
    assert set(result.column("truncated")) == {True}
    assert result.verdicts[-1]["checksum"] == {"ip": "good", "l4": "unverifiable"}


BAD_IP = patched(GOOD["tcp"], 24, b"\1\2")
BAD_BOTH = patched(BAD_IP, TCP_FIELD, b"\1\2")
FAULTY = [BAD_IP, patched(GOOD["tcp"], TCP_FIELD, b"\1\2"), BAD_BOTH]
PARTIAL = [offloaded(GOOD["tcp"]), offloaded(GOOD["tcp"], with_length=False)]
IP, L4, OFF = "bad_ip_checksum", "bad_l4_checksum", "offloaded_checksum"


@pytest.mark.parametrize(
    ("options", "reasons", "frames"),
    [
        ({}, [IP, L4, IP, None, None], [GOOD["tcp"]] * 2),
        ({"on_bad": "FIX", "on_offloaded": "drop"}, [None] * 3 + [OFF] * 2, [GOOD["tcp"]] * 3),
        ({"on_bad": "pass", "on_offloaded": "pass"}, [None] * 5, FAULTY + PARTIAL),
    ],
)
def test_options(options, reasons, frames):
    result = replay(pipeline({"checksum": options}), FAULTY + PARTIAL)
    assert [found["l4"] for found in result.column("checksum")][3:] == ["offloaded"] * 2
    assert result.column("reason") == reasons
    assert result.frames == frames


def test_a_dry_run_changes_nothing():
    result = replay(pipeline({"checksum": {"enforce": False}}), FAULTY + PARTIAL)
    assert result.frames == FAULTY + PARTIAL
    assert result.column("would") == ["drop"] * 3 + [None] * 2
    assert result.column("would_reason") == [IP, L4, IP, None, None]


def unfinished(frame, field, value):
    return patched(frame, field, value.to_bytes(2, "big"))


def pseudo_sum(addresses, protocol, length=0):
    return checksum(addresses + bytes([0, protocol]) + length.to_bytes(2, "big")) ^ 0xFFFF


def test_every_form_that_offloading_leaves_is_finished():
    tcp4, udp4, tcp6, udp6 = (GOOD[name] for name in ("tcp", "udp", "tcp6", "udp6"))
    forms = [
        (unfinished(tcp4, 24, 0), tcp4, "offloaded", "good"),
        (unfinished(GOOD["ip options"], 24, 0), GOOD["ip options"], "offloaded", "good"),
        (unfinished(offloaded(tcp4), 24, 0), tcp4, "offloaded", "offloaded"),
        (unfinished(tcp4, TCP_FIELD, 0), tcp4, "good", "offloaded"),
        (unfinished(tcp6, TCP_FIELD + 20, 0), tcp6, "none", "offloaded"),
        (unfinished(udp4, UDP_FIELD, pseudo_sum(udp4[26:34], 17)), udp4, "good", "offloaded"),
        (unfinished(udp6, UDP_FIELD + 20, pseudo_sum(udp6[22:54], 17)), udp6, "none", "offloaded"),
    ]
    frames = [frame for frame, *_ in forms]
    result = replay(pipeline("checksum"), frames)
    assert result.frames == [finished for _, finished, *_ in forms]
    assert result.column("checksum") == [{"ip": ip, "l4": l4} for *_, ip, l4 in forms]
    assert replay(pipeline({"checksum": {"on_offloaded": "pass"}}), frames).frames == frames
    dropping = pipeline({"checksum": {"on_offloaded": "drop"}})
    assert set(replay(dropping, frames).column("reason")) == {OFF}


def test_an_offloaded_header_sum_excuses_no_damage():
    damaged = unfinished(GOOD["tcp"], 24, 0)[:-1] + b"?"
    for action in ("fix", "drop"):
        spec = pipeline({"checksum": {"on_offloaded": action}})
        assert replay(spec, [damaged]).column("reason") == [L4]


def test_tunnels_over_ipv6_may_omit_the_udp_sum():
    def datagram(**fields):
        return bytes(ether() / ip6() / udp(**{"chksum": 0, **fields}) / DATA)

    ports = (1701, 2152, 4341, 4500, 4754, 4789, 4790, 4791, 6081, 6635, 8472)
    tunnels = [datagram(dport=port) for port in ports] + [datagram(sport=4500, dport=61000)]
    others = [datagram(dport=53), datagram(sport=4789, dport=53), datagram(dport=4789, chksum=1)]
    result = replay(pipeline("checksum"), tunnels + others)
    assert result.frames == tunnels
    found = [status["l4"] for status in result.column("checksum")]
    assert found == ["none"] * len(tunnels) + ["bad"] * len(others)
    assert replay(pipeline({"checksum": {"on_bad": "fix"}}), tunnels).frames == tunnels


@pytest.mark.parametrize("ip", [ip4, ip6])
def test_a_tunnel_whose_sum_awaits_the_inner_one_is_finished(ip):
    """The outer sum is that of the finished packet, as Linux's local checksum offload makes it."""
    geneve = bytes.fromhex("0100 6558 00000500 01020300")
    finished = [
        bytes(ether() / ip() / udp(dport=port) / (header + GOOD["tcp"]))
        for port, header in ((4789, bytes(VXLAN(vni=5))), (6081, geneve))
    ]
    sent = [frame.replace(GOOD["tcp"], offloaded(GOOD["tcp"])) for frame in finished]
    result = replay(pipeline("checksum"), sent + [frame[:-1] + b"?" for frame in finished])
    assert [found["l4"] for found in result.column("checksum")] == ["offloaded"] * 2 + ["bad"] * 2
    assert result.frames == finished
    wrong_network = sent[0].replace(bytes(VXLAN(vni=5)), bytes(VXLAN(vni=6)))
    assert replay(pipeline("checksum"), [wrong_network]).column("reason") == [L4]
