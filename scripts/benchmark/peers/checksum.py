"""The CPU engine's checksum and forward against testpmd's csum mode, on one core and one device."""

import time
from collections.abc import Callable
from dataclasses import replace

from ..rows import Row, Setup
from . import captures, programs
from .comparison import Comparison, Rates
from .processes import find, usable_cpus

# net_pcap keeps every frame in the port's mbuf pool, and gpuwire's pool has no room for more.
FRAMES = 4096
CSUM_MODE = ["set fwd csum", "csum mac-swap off 0", "start"]
SPEC = """version: 1
ports:
  loop: {driver: dpdk, device: '%s', eal_args: [--no-huge]}
pipelines: [{name: sums, from: loop, stages: [checksum, forward: {to: loop}]}]
"""


def rates_of(setup: Setup, name: str, sent: Callable[[], int]) -> Rates:
    time.sleep(0.2)
    runs = []
    for _ in range(setup.runs):
        before, began = sent(), time.monotonic()
        time.sleep(setup.seconds)
        runs.append((sent() - before) / (time.monotonic() - began) / 1e6)
    return Rates(name, "Mpps", runs)


def of_gpuwire(setup: Setup, device: str, cpus: list[int]) -> Rates:
    def sent() -> int:
        stats = programs.gpuwire_stats(setup)
        sums = stats["pipelines"]["sums"]["stages"]["checksum"]
        if stats["packets"]["dropped"] or any(stats["ports"]["loop"]["lost"].values()):
            raise RuntimeError(f"gpuwire lost frames: {stats}")
        return int(min(stats["ports"]["loop"]["sent"], sums["ip"]["good"], sums["l4"]["good"]))

    spec = setup.folder / "sums.yaml"
    spec.write_text(SPEC % device)
    with programs.gpuwire(replace(setup, gpu=False), spec, cpus):
        return rates_of(setup, "gpuwire", sent)


def of_testpmd(setup: Setup, device: str, cpus: list[int]) -> Rates:
    with programs.testpmd(setup, [device], CSUM_MODE, cpus) as testpmd:
        question = "show port stats 0", rf"TX-packets: *(\d+).*{programs.PROMPT}"
        return rates_of(setup, "testpmd", lambda: int(testpmd.ask(*question)[1]))


def measure_size(setup: Setup, size: int) -> Row:
    frames = [f for f in captures.generated(setup, "--frame-size", str(size)) if len(f) == size]
    capture = captures.write(setup.folder / "sums.pcap", frames[:FRAMES])
    device = f"net_pcap0,infinite_rx=1,rx_pcap={capture}"
    cpus = usable_cpus()[-1:]
    both = Comparison(of_gpuwire(setup, device, cpus), of_testpmd(setup, device, cpus))
    return Row(
        f"CPU engine, checksum and forward, one core, {size} bytes",
        "at least testpmd's `csum` mode in software",
        both.figure,
        both.ratio >= 1,
        "DPDK's net_pcap, from memory",
        both.spread,
    )


def measure(setup: Setup) -> list[Row]:
    find(setup, "dpdk-testpmd")
    return [measure_size(setup, size) for size in (64, 1514)]
