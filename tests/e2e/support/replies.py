"""Requests for a respond stage, and the replies that Scapy says they should get."""

import random

from scapy.layers.inet import ICMP
from scapy.layers.inet6 import ICMPv6EchoReply, ICMPv6EchoRequest
from scapy.layers.l2 import Dot1Q

from support.frames import CLIENT_MAC, SERVER_MAC, ether, ip4, ip6

CLIENT = {4: "198.51.100.1", 6: "2001:db8::1"}
OWN = {4: "203.0.113.2", 6: "2001:db8::2"}


def tagged(link, tags):
    for tag in tags:
        link /= Dot1Q(vlan=tag, prio=3)
    return link


def there(version, tags=(), **fields):
    return tagged(ether(), tags) / (ip4 if version == 4 else ip6)(**fields)


def back(version, tags=()):
    ends = {"src": OWN[version], "dst": CLIENT[version]}
    ip = ip4(id=0, flags="DF", **ends) if version == 4 else ip6(**ends)
    return tagged(ether(src=SERVER_MAC, dst=CLIENT_MAC), tags) / ip


def echo(version, length=8, tags=(), **fields):
    """A request and its reply."""
    data = random.Random(length).randbytes(length)
    keys = {"id": 7, "seq": length}
    if version == 4:
        asked, answered = ICMP(**keys) / data, ICMP(type=0, **keys) / data
    else:
        asked, answered = ICMPv6EchoRequest(data=data, **keys), ICMPv6EchoReply(data=data, **keys)
    return bytes(there(version, tags, **fields) / asked), bytes(back(version, tags) / answered)
