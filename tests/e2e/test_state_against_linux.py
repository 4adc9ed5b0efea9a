"""`state` and Linux's connection tracking see the same packets, behind the same policy."""

import fcntl
import json
import os
import shutil
import struct
from collections import Counter

import pytest

from support.campus import INSIDE, Campus
from support.program import pipeline, replay
from support.streams import at

STATES = ["new", "established", "related", "invalid"]
SEEDS = range(int(os.environ.get("GPUWIRE_SEEDS", "1")))


def states_in_gpuwire(packets, version):
    naming = [{"name": state, "state": state, "action": "drop"} for state in STATES]
    policy = [
        {"state": ["established", "related"], "action": "pass"},
        {"state": "new", "src": INSIDE[version], "action": "pass"},
    ]
    spec = pipeline(
        {"acl": {"enforce": False, "rules": naming}}, {"acl": {"default": "drop", "rules": policy}}
    )
    frames = [at(n / 1e5, packet.frame(n))[0] for n, packet in enumerate(packets)]
    return replay(spec, frames).column("would_rule")


def ruleset(version):
    """Each state has a set, which collects the numbers of its packets."""
    ip, number = ("ip", "ip id") if version == 4 else ("ip6", "ip6 flowlabel")
    sets = [f"set {state}s {{ typeof {number}; flags dynamic; size 65536; }}" for state in STATES]
    rules = [f"ct state {state} add @{state}s {{ {number} }}" for state in STATES]
    rules += ["ct state established,related accept"]
    rules += [f"ct state new {ip} saddr {INSIDE[version]} accept"]
    chain = ["chain edge { type filter hook forward priority 0; policy drop;", *rules, "}"]
    return "\n".join([f"table {ip} edge {{", *sets, *chain, "}"])


def open_tun(name):
    tunsetiff, tun_without_header = 0x400454CA, 0x1001
    tun = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(tun, tunsetiff, struct.pack("16sH22x", name.encode(), tun_without_header))
    return tun


def states_in_linux(host, packets, version):
    if not (shutil.which("nft") and os.path.exists("/dev/net/tun")):
        pytest.skip("it needs nft and /dev/net/tun")
    if host.run(["nft", ruleset(version)], check=False).returncode:
        pytest.skip("this kernel's nftables has no connection tracking")
    host.set("netfilter/nf_conntrack_checksum", 0)
    host.set(f"ipv{version}/conf/all/forwarding", 1)
    host.set("ipv6/conf/default/disable_ipv6", int(version == 4))
    host.set("ipv4/conf/all/rp_filter", 0)
    host.set("ipv4/conf/default/rp_filter", 0)
    with open(host.call(lambda: open_tun("edge")), "wb", buffering=0) as tun:
        host.run("ip link set edge up")
        host.run(f"ip -{version} route add default dev edge")
        for number, packet in enumerate(packets):
            tun.write(packet.ip(number))
    listed = json.loads(host.run("nft --json list sets").stdout)["nftables"]
    sets = [item["set"] for item in listed if "set" in item]
    found = {number: one["name"][:-1] for one in sets for number in one.get("elem", [])}
    return [found.get(number) for number in range(len(packets))]


def may_differ(packet, ours, theirs):
    """The cases that docs/firewall.md lists."""
    if packet.kind in ("blind data", "blind ACK"):
        return (ours, theirs) == ("invalid", "established")
    return packet.follows_reset and packet.kind in ("SYN", "after the refusal") and ours == "new"


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("version", [4, 6])
def test_they_agree_but_for_what_the_manual_lists(network, version, seed):
    packets = Campus(2 * seed + version // 6, version).mixed(20000)
    ours = states_in_gpuwire(packets, version)
    theirs = states_in_linux(network.add_host("router"), packets, version)
    assert all(Counter(theirs)[state] > 50 for state in STATES), Counter(theirs)
    cases = zip(packets, ours, theirs, strict=True)
    others = [(p.kind, own, linux) for p, own, linux in cases if not may_differ(p, own, linux)]
    assert Counter(case for case in others if case[1] != case[2]) == {}
