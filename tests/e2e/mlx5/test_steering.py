"""Hardware rules never keep a packet from the pipeline that matches it."""

import json
from ipaddress import IPv4Address, IPv4Network

import pytest
from scapy.layers.l2 import Dot1Q

from support.connectx import ports
from support.frames import ether, ip4, tcp
from support.match_cases import FRAMES, MATCHES
from support.program import gpuwire, replay_on

DEEP = ether() / Dot1Q(vlan=1) / Dot1Q(vlan=2) / Dot1Q(vlan=3) / ip4() / tcp()
ALL = [bytes(frame) for frame in (*FRAMES.values(), DEEP)]
LONG_LIST = {"dst_port": list(range(2, 2000, 2)), "protocol": "tcp"}


def spec_for(match):
    only = {"name": "a", "from": "outside", "match": match, "on_malformed": "pass"}
    only["stages"] = [{"forward": {"to": "inside"}}]
    return f"{ports(ring_size=8)}pipelines: [{json.dumps(only)}]"


@pytest.mark.parametrize("match", [m for m, _ in MATCHES] + [LONG_LIST], ids=lambda m: str(m)[:60])
def test_verdicts_equal_those_of_replay(nics, match):
    """The engine has no part in steering, so the one that starts faster is used."""
    with nics.daemon(spec_for(match), {"read": ALL}, device="cpu") as daemon:
        nics.settle(daemon, len(ALL))
    assert nics.sent() == replay_on("cpu", spec_for(match), ALL).frames


def test_unmatched_traffic_is_left_to_the_kernel(nics):
    match = {"dst": "203.0.113.0/24", "dst_port": "1000-2999"}
    frames = [ether() / ip4() / tcp(dport=port) for port in (999, 1000, 2999, 3000)]
    frames += [ether() / ip4(dst="203.0.114.1") / tcp(dport=1000), FRAMES["arp"], FRAMES["icmp"]]
    with nics.daemon(spec_for(match), {"read": frames}) as daemon:
        stats = nics.settle(daemon, len(frames))
    assert nics.report()["devices"]["n0"]["to_kernel"] == 5
    assert stats["packets"]["received"] == stats["packets"]["forwarded"] == 2


def test_check_shows_which_keys_the_nic_applies(tmp_path):
    (tmp_path / "spec").write_text(spec_for({**LONG_LIST, "src": "10.0.0.0/8", "vlan": 5}))
    plan = gpuwire("check", tmp_path / "spec").stdout
    assert "for a, the NIC applies protocol, src, and the engine alone dst_port, vlan\n" in plan
    (tmp_path / "spec").write_text(spec_for({"inner": {"dst_port": 80}}))
    assert "no key, and the engine alone inner\n" in gpuwire("check", tmp_path / "spec").stdout


def ends_of(network):
    first, last = int(network[0]), int(network[-1])
    return [str(IPv4Address(address)) for address in (first - 1, first, last, last + 1)]


def test_many_masks_become_six_that_match_the_same_packets(nics):
    """Neither more nor fewer packets are taken from the host."""
    ports_tried = [0, 22, 999, 1000, 1007, 1008, 1023, 1024, 2048, 40000, 59999, 60000, 60001]
    frames = [bytes(ether() / ip4() / tcp(dport=port)) for port in ports_tried]
    with nics.daemon(
        spec_for({"dst_port": "1000-60000"}), {"read": frames}, device="cpu"
    ) as daemon:
        stats = nics.settle(daemon, len(frames))
    assert nics.sent() == frames[3:-1] and stats["packets"]["received"] == len(frames[3:-1])
    assert nics.report()["devices"]["n0"]["most_masks"] <= 6 and "masks" not in daemon.log


@pytest.mark.parametrize(
    ("lengths", "fits"), [(range(16, 28), True), (range(8, 33, 4), True), (range(8, 33), False)]
)
def test_prefixes_of_many_lengths(nics, lengths, fits):
    networks = [IPv4Network(f"{10 + 2 * length}.0.0.0/{length}") for length in lengths]
    match = {"src": [str(network) for network in networks], "dst_port": "1000-1002"}
    if fits:
        del match["dst_port"]
    sources = [address for network in networks for address in ends_of(network)]
    frames = [bytes(ether() / ip4(src=source) / tcp(dport=1000)) for source in sources]
    with nics.daemon(spec_for(match), {"read": frames}, device="cpu") as daemon:
        stats = nics.settle(daemon, len(frames))
    assert nics.sent() == [frame for i, frame in enumerate(frames) if i % 4 in (1, 2)]
    assert stats["packets"]["received"] == len(frames) // 2
    assert (nics.report()["devices"]["n0"]["most_masks"] <= 6) == fits
    assert ("where the NIC is fast with 6" in daemon.log) != fits


def test_no_rule_is_mistaken_for_a_multicast_rule(nics):
    frames = [bytes(ether() / ip4(dst=f"{top}.0.0.1") / tcp()) for top in (223, 224, 240, 255)]
    with nics.daemon(spec_for({"dst": "224.0.0.0/3"}), {"read": frames}, device="cpu") as daemon:
        nics.settle(daemon, len(frames))
    assert nics.sent() == frames[1:]
    assert nics.report()["devices"]["n0"]["demoted_flows"] == 0
