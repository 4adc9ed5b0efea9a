"""No wrapping of the link layer hides IP from a filter, or spoils what depends on its shape."""

import itertools
import json
import shutil
import subprocess

import pytest
from scapy.layers.l2 import ARP

from support import pcaps
from support.frames import CLIENT_MAC, arp, ether, get, ip4, ip6, segment, tcp, udp
from support.program import DEVICE, PORTS, gpuwire, judge, pipeline, replay
from support.replies import OWN, echo
from support.streams import Connection, assert_cases
from support.wrappings import (
    ANSWERABLE,
    CARRIERS,
    PBB,
    PLAIN_LLC,
    SNAP,
    TAGS,
    TTAG,
    UNANSWERABLE,
    VN_TAG,
    framed,
    llc,
    stack,
    tag,
    vlan,
    wrapped,
)

BAIT = get("/admin")
ALL = TAGS | CARRIERS


def http(action="drop"):
    return {"http_filter": {"rules": [{"name": "admin", "path": "/admin*", "action": action}]}}


@pytest.mark.skipif(not shutil.which("tshark"), reason="tshark is not installed")
def test_tshark_reads_the_wrappings_of_these_tests_the_same_way(tmp_path):
    """It needs to be told of three types, and version 4.0 does not look into MACsec."""
    known = [w for name, w in ALL.items() if "macsec" not in name] + [PLAIN_LLC]
    (tmp_path / "in").write_bytes(pcaps.pcap([framed(w, ip4() / udp()) for w in known]))
    command = ["tshark", "-r", tmp_path / "in", "-T", "fields", "-e", "udp.dstport"]
    for kind, name in {0x8905: "ttag", 0x9200: "vlan", 0x9300: "vlan"}.items():
        command += ["-d", f"ethertype=={kind},{name}"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout.splitlines() == ["9"] * len(known)


def test_requests_are_judged_under_any_two_wrappings():
    wrappings = [*ALL.values(), PLAIN_LLC]
    wrappings += [stack(*pair) for pair in itertools.product(TAGS.values(), ALL.values())]
    allowed = [wrapped(w, Connection().frame(0, get())) for w in wrappings]
    blocked = [wrapped(w, Connection().frame(0, BAIT)) for w in wrappings]
    result = replay(pipeline(http()), allowed + blocked)
    assert result.column("rule") == [None] * len(allowed) + ["admin"] * len(blocked)
    assert result.frames == allowed


@pytest.mark.parametrize("ip", [ip4, ip6])
def test_checksums_are_verified_under_each(ip):
    verdicts = judge(pipeline("checksum"), {n: framed(w, ip() / tcp()) for n, w in ALL.items()})
    assert {n: v["checksum"]["l4"] for n, v in verdicts.items()} == dict.fromkeys(ALL, "good")


def test_a_cut_frame_is_malformed_only_if_it_was_sent_so():
    whole = [framed(wrapping, ip4() / tcp()) for wrapping in ALL.values()]
    cut = [pcaps.Record(f[:n], wire_length=len(f)) for f in whole for n in range(len(f))]
    assert replay(pipeline("checksum", http()), cut).records == cut
    short = [framed(wrapping, ip4())[:17] for wrapping in (VN_TAG, TTAG, PBB)]
    assert replay(pipeline(), short).column("reason") == ["malformed_link"] * 3


def test_what_only_resembles_a_tag_goes_on_unread():
    others = [
        llc("aaaa03 00000c"),  # Cisco's own numbers
        llc("424203 000000"),  # spanning tree
        tag("88e5 0c00 00000001"),  # encrypted
        tag("d28b 0002 0010 0000000100000002"),
    ]
    frames = [wrapped(wrapping, segment(BAIT)) for wrapping in others]
    result = replay(pipeline(http()), frames)
    assert result.frames == frames and set(result.column("src")) == {None}
    assert result.column("ethertype") == [None, None, "0x88e5", "0xd28b"]


def test_too_many_tags_of_any_kind_are_dropped():
    frames = [framed(stack(*[SNAP, VN_TAG] * 4, *more), ip4() / udp()) for more in ([], [TTAG])]
    assert replay(pipeline(), frames).column("reason") == [None, "too_many_headers"]


def test_vlans_tell_connections_apart_and_other_tags_do_not():
    def halves(first, second):
        frames = Connection().open(BAIT[:7], BAIT[7:])
        return [wrapped(w, f) for w, f in zip((first, first, second), frames, strict=True)]

    assert_cases(
        pipeline(http()),
        time_stamps=(halves(TTAG, tag("8905 ba9876543210")), "admin"),
        one_wrapped=(halves(vlan(5), stack(VN_TAG, vlan(5), SNAP)), "admin"),
        priority=(halves(stack(), stack(SNAP, vlan(0))), "admin"),
        two_vlans=(halves(stack(VN_TAG, vlan(5)), stack(VN_TAG, vlan(6))), None),
    )


def test_resets_keep_the_wrapping_with_its_lengths_put_right():
    bare = [Connection().frame(0, BAIT) for _ in range(len(ANSWERABLE) + 3)]
    wrappings = [*ANSWERABLE.values(), CARRIERS["pppoe in snap"], CARRIERS["mpls in pppoe"]]
    wrappings.append(PLAIN_LLC)
    spec = pipeline(http("reset"))
    plain = iter(replay(spec, bare).frames)
    result = replay(spec, list(map(wrapped, wrappings, bare)))
    assert result.frames == [wrapped(w, next(plain)) for w in wrappings for _ in range(2)]


def test_replies_keep_the_wrapping_with_its_lengths_put_right():
    spec = pipeline({"respond": {"address": list(OWN.values()), "icmp_echo": True, "http": {}}})
    padded_arp = bytes(ether() / ARP(hwsrc=CLIENT_MAC, psrc="192.0.2.1", pdst=OWN[4])) + bytes(18)
    requests = [echo(4)[0], echo(6)[0], padded_arp]
    replies = replay(spec, requests).frames
    result = replay(spec, [wrapped(w, frame) for w in ANSWERABLE.values() for frame in requests])
    assert set(result.column("verdict")) == {"respond"}
    assert result.frames == [wrapped(w, frame) for w in ANSWERABLE.values() for frame in replies]


def test_nothing_is_sent_under_a_tag_that_only_its_network_can_make():
    spec = pipeline({"respond": {"address": OWN[4], "icmp_echo": True}}, http("reset"))
    pings = [wrapped(w, echo(4)[0]) for w in UNANSWERABLE.values()]
    blocked = [wrapped(w, Connection().frame(0, BAIT)) for w in UNANSWERABLE.values()]
    result = replay(spec, pings + blocked)
    assert result.frames == pings and result.column("rule")[len(pings) :] == ["admin"] * len(pings)


def test_tags_do_not_count_towards_the_mtu_but_snap_does(folder):
    def of_size(wrapping, size):
        return framed(wrapping, ip4() / udp() / bytes(size - 28))

    limits = [(stack(VN_TAG, vlan(5)), 1000), (PBB, 1000), (SNAP, 992)]
    frames = [of_size(wrapping, most + over) for wrapping, most in limits for over in (0, 1)]
    (folder / "in.pcap").write_bytes(pcaps.pcap(frames))
    spec = """version: 1
ports: {file: {driver: pcap, read: in.pcap, write: out.pcap, mtu: 1000}}
pipelines: [{name: main, from: file, stages: [forward: {to: file}]}]
"""
    (folder / "spec").write_text(spec)
    done = gpuwire("run", folder / "spec", "--runtime-dir", folder, "--device", DEVICE)
    assert f"drops: too_big {len(limits)}\n" in done.stdout + done.stderr
    assert [r.data for r in pcaps.read((folder / "out.pcap").read_bytes())] == frames[::2]


def test_an_ethertype_that_is_a_tag_is_warned_of(tmp_path):
    only = {"name": "a", "from": "outside", "match": {"ethertype": 0x8926}, "stages": ["drop"]}
    (tmp_path / "spec").write_text(f"{PORTS}pipelines: [{json.dumps(only)}]")
    assert "is a tag, so it never matches" in gpuwire("check", tmp_path / "spec").stderr
    assert replay(tmp_path / "spec", [framed(VN_TAG, arp())]).column("verdict") == ["unmatched"]
