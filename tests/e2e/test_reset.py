"""The resets that the data plane builds, against Scapy's."""

import json

from scapy.contrib.mpls import MPLS
from scapy.layers.inet import IPOption_NOP
from scapy.layers.inet6 import IPv6ExtHdrDestOpt
from scapy.layers.l2 import Dot1AD, Dot1Q
from scapy.layers.ppp import PPP, PPPoE

from support.frames import CLIENT_MAC, SERVER_MAC, ether, get, ip4, ip6, segment, tcp, udp
from support.program import PORTS, pipeline, replay
from support.streams import Connection

BAIT = get("/admin")
HTTP = {"http_filter": {"rules": [{"path": "/admin*", "action": "reset"}]}}
ACL = {"acl": {"rules": [{"action": "reset"}]}}


def resets(ip=ip4, tags=lambda layer: layer, seq=1000, ack=500, length=None, lacking=1000):
    fields = {"id": 0, "flags": "DF"} if ip is ip4 else {}
    back = ip(src=ip().dst, dst=ip().src, **fields)
    to_client = tcp(
        sport=80, dport=40000, seq=ack, ack=seq + (length or len(BAIT)), flags="RA", window=0
    )
    to_server = tcp(seq=lacking, ack=ack, flags="RA", window=0)
    return [
        bytes(ether(src=SERVER_MAC, dst=CLIENT_MAC) / tags(back / to_client)),
        bytes(ether() / tags(ip(**fields) / to_server)),
    ]


def test_both_ends_are_reset_in_any_encapsulation():
    wrappings = [
        lambda layer: layer,
        lambda layer: Dot1AD(vlan=4) / Dot1Q(vlan=5) / layer,
        lambda layer: (
            Dot1Q(vlan=6)
            / PPPoE(sessionid=9)
            / PPP(bytes([0, 0x21 if layer.version == 4 else 0x57]))
            / layer
        ),
        lambda layer: Dot1Q(vlan=7) / MPLS(label=9) / layer,
    ]
    carriers = {ip4: ip4(options=[IPOption_NOP()] * 4), ip6: ip6() / IPv6ExtHdrDestOpt()}
    request = tcp(seq=1000, ack=500, options=[("Timestamp", (1, 2))]) / BAIT
    frames = [
        ether() / tags(carrier / request) for tags in wrappings for carrier in carriers.values()
    ]
    result = replay(pipeline(HTTP), frames)
    assert result.frames == [r for tags in wrappings for ip in carriers for r in resets(ip, tags)]
    assert result.column("reset") == [True] * 8 and set(result.column("verdict")) == {"drop"}
    assert result.stderr.count("resets 8") == 2


def test_the_server_gets_the_number_that_it_expects_and_later_packets_are_answered():
    head = segment(BAIT[:20], seq=1000, ack=500)
    overlapping = segment(BAIT[10:], seq=1010, ack=500)
    own_reset = segment(b"", seq=1020, flags="R")
    result = replay(pipeline(HTTP), [head, overlapping, overlapping, own_reset])
    both = resets(lacking=1020)
    assert result.frames == [head, *both, both[0], own_reset]


def test_what_gets_no_reset():
    frames = [
        segment(b"", flags="R"),
        ether() / ip4() / udp(),
        ether(dst="01:00:5e:00:00:01") / ip4() / tcp(),
    ]
    result = replay(pipeline(ACL), frames)
    assert result.frames == [] and result.column("reason") == ["rule"] * 3
    dry = {"http_filter": {**HTTP["http_filter"], "enforce": False}}
    assert replay(pipeline(dry), [segment(BAIT)]).frames == [segment(BAIT)]


def test_a_syn_is_refused():
    result = replay(pipeline(ACL), [segment(b"", seq=1000, flags="S")])
    assert result.frames == resets(ack=0, length=1)[:1]


def test_the_end_of_the_pipeline_decides_about_the_server():
    def through(last):
        spec = (
            PORTS
            + f"pipelines: [{json.dumps({'name': 'a', 'from': 'outside', 'stages': [HTTP, last]})}]"
        )
        return replay(spec, [segment(BAIT, seq=1000, ack=500)]).frames

    to_client, to_server = resets()
    assert through("drop") == [to_client]
    rewritten = through({"forward": {"to": "inside", "dst_mac": "02:02:02:02:02:02"}})
    assert rewritten == [to_client, b"\2" * 6 + to_server[6:]]


def test_resets_never_crowd_out_forwarded_packets():
    frames = [Connection().frame(0, BAIT if n % 8 else get()) for n in range(20000)]
    assert len(replay(pipeline(HTTP), frames).frames) == 2500 + 2 * 17500
