"""The parser, `match`, and the stages that end a pipeline."""

import pytest
from scapy.contrib.mpls import MPLS
from scapy.layers.inet6 import IPv6ExtHdrDestOpt, IPv6ExtHdrFragment
from scapy.layers.l2 import Dot1Q

from support.frames import arp, ether, ip4, ip6, numbered, segment, tcp, udp
from support.match_cases import FRAMES, MATCHES
from support.program import PORTS, judge, pipeline, replay


def stacked(layer, count):
    return layer if count == 1 else layer / stacked(layer, count - 1)


MALFORMED = {
    "empty": (b"", "malformed_link"),
    "runt": (bytes(13), "malformed_link"),
    "half a tag": (ether(type=0x8100) / b"\0\1", "malformed_link"),
    "labels without end": (ether() / MPLS(s=0), "malformed_link"),
    "half a pppoe header": (ether(type=0x8864) / bytes(7), "malformed_link"),
    "half an ip header": (bytes(ether() / ip4())[:-1], "malformed_ip"),
    "wrong version": (ether() / ip4(version=6) / udp(), "malformed_ip"),
    "ihl too small": (ether() / ip4(ihl=4) / udp(), "malformed_ip"),
    "ihl beyond the packet": (ether() / ip4(ihl=15) / udp(), "malformed_ip"),
    "length beyond the frame": (ether() / ip4(len=29) / udp(), "malformed_ip"),
    "v6 length beyond the frame": (ether() / ip6(plen=9) / udp(), "malformed_ip"),
    "extension beyond the packet": (ether() / ip6() / IPv6ExtHdrDestOpt(len=9), "malformed_ip"),
    "tcp header in the padding": (ether() / ip4(len=30) / tcp(), "malformed_l4"),
    "tcp offset too small": (ether() / ip4() / tcp(dataofs=4), "malformed_l4"),
    "tcp offset beyond the packet": (ether() / ip4() / tcp(dataofs=6), "malformed_l4"),
    "udp length too small": (ether() / ip4() / udp(len=7), "malformed_l4"),
    "udp length beyond the packet": (ether() / ip4() / udp(len=9), "malformed_l4"),
    "half an icmp header": (ether() / ip4(proto=1) / b"\x08\0", "malformed_l4"),
    "fragment without ports": (ether() / ip4(proto=17, flags="MF") / b"\0\1", "malformed_l4"),
    "v6 fragment without ports": (ether() / ip6() / IPv6ExtHdrFragment(m=1, nh=17), "malformed_l4"),
    "fragment without a type": (ether() / ip6() / IPv6ExtHdrFragment(m=1, nh=58), "malformed_l4"),
    "9 tags": (ether() / stacked(Dot1Q(), 9) / ip4(), "too_many_headers"),
    "17 extensions": (ether() / ip6() / stacked(IPv6ExtHdrDestOpt(), 17), "too_many_headers"),
}


def test_a_malformed_packet_is_a_named_drop():
    verdicts = judge(pipeline(), {name: frame for name, (frame, _) in MALFORMED.items()})
    found = {name: (verdict["verdict"], verdict["reason"]) for name, verdict in verdicts.items()}
    assert found == {name: ("drop", reason) for name, (_, reason) in MALFORMED.items()}


def test_a_pipeline_may_pass_malformed_packets():
    frames = [bytes(frame) for frame, _ in MALFORMED.values()]
    result = replay(pipeline("checksum", "http_filter", on_malformed="pass"), frames)
    assert result.frames == frames
    assert result.column("malformed") == [reason for _, reason in MALFORMED.values()]


def test_odd_but_sound_frames_pass():
    frames = [
        ether() / stacked(Dot1Q(), 8) / ip4() / udp(),
        ether() / ip6() / stacked(IPv6ExtHdrDestOpt(), 16) / udp(),
        ether() / MPLS(s=1) / (b"\x4c\x11\x22\x33\x44\x55" + bytes(54)),  # an Ethernet pseudowire
        ether(type=38) / (b"\x42\x42\x03" + bytes(35)),  # spanning tree
    ]
    assert replay(pipeline("checksum"), frames).column("verdict") == ["forward"] * 4


@pytest.mark.parametrize(("match", "taken"), MATCHES, ids=str)
def test_match(match, taken):
    verdicts = judge(pipeline(match=match), FRAMES)
    assert ", ".join(name for name in FRAMES if verdicts[name]["verdict"] != "unmatched") == taken


def test_the_first_pipeline_of_the_port_takes_the_packet():
    spec = f"""{PORTS}pipelines:
      - {{name: other-port, from: inside, stages: [drop]}}
      - {{name: web, from: outside, match: {{dst_port: 80}}, stages: [drop]}}
      - {{name: tcp, from: outside, match: {{protocol: tcp}}, stages: [forward: {{to: outside}}]}}
    """
    frames = [segment(b""), segment(b"", dport=81), ether() / arp()]
    result = replay(spec, frames, "--port", "outside")
    assert result.column("pipeline") == ["web", "tcp", None]
    assert result.column("verdict") == ["drop", "forward", "unmatched"]
    assert result.column("reason") == ["drop_stage", None, None]
    assert result.column("to") == [None, "outside", None]
    assert result.frames == [frames[1]]


def forwarding(options):
    return f"{PORTS}pipelines: [{{name: a, from: outside, stages: [forward: {{{options}}}]}}]"


def test_forward_sets_addresses_that_look_like_numbers():
    spec = forwarding("to: inside, src_mac: 10:20:30:40:50:59, dst_mac: AA-bb-cc-00-00-01")
    frame = numbered(1)[0]
    assert replay(spec, [frame]).frames == [bytes.fromhex("aabbcc000001102030405059") + frame[12:]]


def test_swap_mac_drops_frames_to_a_group():
    frame = numbered(1)[0]
    groups = [ether(dst=group) / arp() for group in ("ff:ff:ff:ff:ff:ff", "01:00:5e:00:00:01")]
    result = replay(forwarding("to: outside, swap_mac: true"), [frame, *groups])
    assert result.frames == [frame[6:12] + frame[:6] + frame[12:]]
    assert result.column("reason") == [None, "group_address", "group_address"]


def test_dry_runs_of_drop_and_forward_change_nothing():
    rewriting = {"forward": {"to": "outside", "swap_mac": True, "enforce": False}}
    result = replay(pipeline({"drop": {"enforce": False}}, rewriting), numbered(1))
    assert result.frames == numbered(1)
    verdict = result.verdicts[0]
    assert (verdict["to"], verdict["would"], verdict["would_stage"]) == ("inside", "drop", "drop")


def test_a_verdict_line():
    rule = {"name": "no-admin", "path": "/admin", "action": "drop"}
    frame = ether() / Dot1Q(vlan=9) / ip6() / tcp() / b"GET /admin HTTP/1.1\r\nHost: a.b\r\n\r\n"
    assert replay(pipeline("checksum", {"http_filter": {"rules": [rule]}}), [frame]).verdicts == [
        {
            "frame": 1,
            "time": 1_700_000_000,
            "port": "outside",
            "length": len(frame),
            "vlan": 9,
            "src": "2001:db8::1",
            "dst": "2001:db8::2",
            "protocol": "tcp",
            "src_port": 40000,
            "dst_port": 80,
            "pipeline": "main",
            "verdict": "drop",
            "stage": "http_filter",
            "reason": "rule",
            "rule": "no-admin",
            "checksum": {"ip": "none", "l4": "good"},
            "requests": [{"method": "GET", "host": "a.b", "uri": "/admin"}],
        }
    ]
