"""Frames, and which of them each `match` takes. Replay and the XDP program must both agree."""

from scapy.contrib.mpls import MPLS
from scapy.layers.inet import ICMP, IPOption_NOP, fragment
from scapy.layers.inet6 import (
    ICMPv6EchoRequest,
    IPv6ExtHdrDestOpt,
    IPv6ExtHdrFragment,
    IPv6ExtHdrHopByHop,
)
from scapy.layers.l2 import Dot1AD, Dot1Q
from scapy.layers.ppp import PPP, PPPoE

from support.frames import arp, ether, ip4, ip6, tcp, udp
from support.wrappings import PBB, SNAP, TTAG, VN_TAG, framed, stack, vlan

FIRST, LATER = fragment(ip4(src="10.1.0.1") / udp(dport=53) / bytes(40), 24)
AH = b"\6\1" + bytes(10)

FRAMES = {
    "syn": ether() / ip4(src="10.0.0.0") / tcp(flags="S"),
    "syn-ack": ether() / ip4(src="10.0.0.255") / tcp(flags="SA", sport=80, dport=8000),
    "options": ether() / ip4(src="10.0.1.0", options=[IPOption_NOP()] * 4) / tcp(dport=8099),
    "dns": ether() / ip4(dst="192.0.2.53") / udp(dport=53),
    "icmp": ether() / ip4() / ICMP(),
    "arp": ether() / arp(),
    "v6": ether() / ip6() / IPv6ExtHdrHopByHop() / IPv6ExtHdrDestOpt() / tcp(dport=8100),
    "v6 far": ether() / ip6(src="2001:db8:0:1::") / udp(),
    "v6 mapped": ether() / ip6(src="::ffff:10.0.0.1") / udp(),
    "v6 later": ether() / ip6() / IPv6ExtHdrFragment(offset=9, nh=6) / bytes(tcp()),
    "vlan": ether() / Dot1Q(vlan=5, prio=3) / ip4() / tcp(),
    "qinq": ether() / Dot1AD(vlan=7) / Dot1Q(vlan=5) / arp(),
    "mpls": ether() / MPLS(s=1) / ip4() / tcp(),
    "pppoe": ether() / PPPoE() / PPP(proto=0x21) / ip4() / udp(dport=53),
    "first": ether() / FIRST,
    "later": ether() / LATER,
    "ah": ether() / ip4(proto=51) / (AH + bytes(tcp())),
    "malformed": ether() / ip4() / tcp(dataofs=2),
    "snap": framed(SNAP, ip4() / udp(dport=53)),
    "vn-tag": framed(stack(VN_TAG, vlan(5)), ip4() / tcp()),
    "ttag": framed(stack(TTAG, SNAP), arp()),
    "pbb": framed(PBB, ip4(dst="192.0.2.53") / tcp(dport=81)),
    "priority": framed(vlan(0), arp()),
    "priority first": framed(stack(vlan(0), vlan(5)), arp()),
    "ping6": ether() / ip6(src="fd00::1") / IPv6ExtHdrHopByHop() / ICMPv6EchoRequest(),
}

MATCHES = [
    ({"protocol": "UDP"}, "dns, v6 far, v6 mapped, pppoe, first, later, snap"),
    ({"protocol": ["icmp", "ah"]}, "icmp, ah"),
    (
        {"protocol": 6, "dst_port": [80, "8000-8099"]},
        "syn, syn-ack, options, vlan, mpls, ah, malformed, vn-tag",
    ),
    ({"dst_port": 53}, "dns, pppoe, first, snap"),
    ({"src_port": "0x50"}, "syn-ack"),
    ({"src": ["10.0.0.128/25", "10.0.0.0/24", "10.0.0.7"]}, "syn, syn-ack"),
    ({"src": ["2001:db8::/64", "10.0.1.0-10.1.0.0"]}, "options, v6, v6 later"),
    ({"src": "::/0"}, "v6, v6 far, v6 mapped, v6 later, ping6"),
    ({"dst": "192.0.2.53"}, "dns, pbb"),
    ({"vlan": 5}, "vlan, vn-tag, priority first"),
    ({"vlan": 0}, "priority"),
    ({"vlan": ["none", 7], "ethertype": "arp"}, "arp, qinq, ttag, priority"),
    ({"ethertype": ["0x8847", "pppoe"]}, "mpls, pppoe"),
    ({"tcp_flags": {"syn": True, "ack": False}}, "syn"),
    ({"fragment": True}, "v6 later, first, later"),
    ({"fragment": False, "dst_port": 53}, "dns, pppoe, snap"),
    ({"icmp_type": "echo_request"}, "icmp, ping6"),
    ({"icmp_type": ["100-128", "echo_reply"]}, "ping6"),
    ({"dst_port": []}, ""),
]
