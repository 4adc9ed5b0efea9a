"""Hardware rules never keep a packet from the pipeline that matches it."""

import json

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
