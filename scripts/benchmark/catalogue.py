"""Every measure, in the order of the table. What needs a GPU most comes first."""

from . import firewall, names, rdma, rule_counts, scaling, sweeps, targets, tensors
from .peers import checksum, content, live
from .rows import Measure, Row, Setup
from .workloads import lists

PEERS = {"hyperscan": content.measure, "csum": checksum.measure, "live": live.measure}


def peer(name: str, title: str, target: str) -> dict[str, Measure]:
    def take(setup: Setup) -> list[Row]:
        lists(setup)
        return PEERS[name](setup)

    return {name: Measure(title, target, take)}


MEASURES = (
    targets.MEASURES
    | peer(
        "hyperscan",
        "`content_filter` against Hyperscan on all cores",
        "80% of the PCIe ceiling from host memory, 15 times from GPU memory",
    )
    | names.MEASURES
    | firewall.MEASURES
    | tensors.MEASURES
    | rdma.MEASURES
    | sweeps.MEASURES
    | scaling.MEASURES
    | rule_counts.MEASURES
    | peer("live", "Live `xdp` on veth, basic", "at least testpmd, and ahead of Suricata inline")
    | peer("csum", "CPU engine, checksum and forward, one core", "at least testpmd's `csum` mode")
)
