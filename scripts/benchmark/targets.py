"""The measures of rate, latency and CPU time. Their targets are for an H100 or H200."""

import os
from collections.abc import Callable, Iterator
from statistics import median

from .bench import Result
from .figures import (
    UNITS,
    latencies,
    latency,
    latency_spread,
    lost,
    rate,
    rate_spread,
    resources,
    source,
    span,
)
from .peers.comparison import digits
from .rows import Measure, NotMeasured, Row, Setup
from .workloads import basic, forwarding, full

ONE_QUEUE = "--queues", "1"
# The laps of 100,000 flows would take long, and a trial touches few of them.
LIGHT_LOAD = *ONE_QUEUE, "--rate", "20kpps", "--flows", "1600"
LINE_RATE_MPPS = 148.8  # 100 Gbit/s of 64-byte frames

# The result, its figure and spread in words, and whether it meets the target.
Finding = tuple[Result, str, str, bool | None]
Workload = Callable[[Setup], Result]


def one_row(
    title: str, target: str, find: Callable[[Setup], Finding], gpu_only: bool = False
) -> Measure:
    def take(setup: Setup) -> Iterator[Row]:
        result, figure, spread, met = find(setup)
        goal = target if setup.gpu else "none on a CPU"
        yield Row(title, goal, figure, met if setup.gpu else None, source(result), spread)

    return Measure(title, target, take, gpu_only)


def needs_gpu(setup: Setup, *options: str) -> tuple[str, ...]:
    if not setup.gpu:
        raise NotMeasured("there is no GPU")
    return options


def in_gpu_memory(setup: Setup) -> tuple[str, ...]:
    return needs_gpu(setup, "--memory", "gpu")


def basic_in_gpu_memory(setup: Setup) -> Result:
    return basic(setup, 64, *in_gpu_memory(setup))


def least_rate(
    title: str, workload: Workload, key: str, least: float | None, gpu_only: bool = False
) -> Measure:
    def find(setup: Setup) -> Finding:
        result = workload(setup)
        met = result[key] >= least if least else None
        return result, f"{rate(result, key)} on {resources(result)}", rate_spread(result, key), met

    return one_row(title, f"{least:g} {UNITS[key]}" if least else "none", find, gpu_only)


def share_of_ceiling(
    title: str, workload: Workload, least: float | None, gpu_only: bool = False
) -> Measure:
    def find(setup: Setup) -> Finding:
        result = workload(setup)
        figure = f"{rate(result, 'gbps')} on {resources(result)}"
        spread = rate_spread(result, "gbps")
        if not (ceiling := result["pcie_ceiling"]):
            return result, figure, spread, None
        share = result["gbps"] / ceiling["gbps"]
        met = share >= least if least else None
        return result, f"{figure}: {share:.1%} of {rate(ceiling, 'gbps')}", spread, met

    return one_row(title, f"{least:.0%} of the PCIe ceiling" if least else "none", find, gpu_only)


def lone_packet(
    title: str, workload: Workload, floors: float, p99_us: float | None, gpu_only: bool = False
) -> Measure:
    def find(setup: Setup) -> Finding:
        result = workload(setup)
        figure, spread = latencies(result), latency_spread(result)
        if not setup.gpu:
            return result, figure, spread, None
        if not (floor := result["latency_floor_us"]):
            raise RuntimeError("the kernel that shows the latency floor did not answer")
        met = latency(result, "p50") <= floors * floor["p50"] and not lost(result)
        met &= not p99_us or latency(result, "p99") <= p99_us
        return result, f"{figure}; floor {digits(floor['p50'])} µs", spread, met

    target = f"p50 {floors:g} times the floor" + (f", p99 {p99_us:g} µs" if p99_us else "")
    return one_row(title, target, find, gpu_only)


def at_load(setup: Setup, share: float, *options: str) -> Result:
    offered = f"{basic(setup, 64, *options)['mpps'] * 1000 * share:.0f}kpps"
    return basic(setup, 64, "--rate", offered, *options)


def half_load(setup: Setup) -> Finding:
    result = at_load(setup, 0.5)
    met = latency(result, "p99") <= 100 and not lost(result)
    return result, f"{latencies(result)} at {rate(result, 'mpps')}", latency_spread(result), met


def half_load_of_busy_flows(setup: Setup) -> Finding:
    """A flow's packets come so close together that a batch soon has several of them."""
    result = at_load(setup, 0.5, "--flows", "6400")
    return result, f"{latencies(result)} at {rate(result, 'mpps')}", latency_spread(result), None


def doorbell(setup: Setup) -> Finding:
    result = forwarding(setup, 64, *LIGHT_LOAD, *in_gpu_memory(setup))
    met = latency(result, "p50") <= 6 and not lost(result)
    return result, latencies(result), latency_spread(result), met


def cpu_time(setup: Setup) -> Finding:
    result = basic_in_gpu_memory(setup)
    shares = [run["cpu_percent"] for run in result["runs"]]
    figure = f"{digits(median(shares))}% of one core at {rate(result, 'mpps')}"
    return result, figure, span(shares, "percent"), median(shares) < 2


def worst_case(words: str, traffic: str) -> Measure:
    def find(setup: Setup) -> Finding:
        result = full(setup, traffic=traffic)
        share = result["mpps"] / full(setup)["mpps"]
        figure = f"{rate(result, 'mpps')}, {rate(result, 'gbps')}: {share:.1%} of full's packets"
        return result, figure, rate_spread(result, "mpps"), share >= 0.25

    title = f"Worst case: {words}; full, host memory, 1514 bytes"
    return one_row(title, "a quarter of full's rate", find)


def on_eight_cores(setup: Setup) -> tuple[str, ...]:
    """For comparison with a GPU in the same machine. The load takes as many cores again."""
    if len(os.sched_getaffinity(0)) < 16:
        raise NotMeasured("it needs 16 cores")
    return "--device", "cpu", "--queues", "8"


MEASURES = {
    "forward-1514": share_of_ceiling(
        "One queue: checksum and forward, 1514 bytes, at most 16 multiprocessors",
        lambda setup: forwarding(setup, 1514, *ONE_QUEUE, "--multiprocessors", "16"),
        0.8,
        gpu_only=True,
    ),
    "forward-64": least_rate(
        "One queue: checksum and forward, 64 bytes",
        lambda setup: forwarding(setup, 64, *ONE_QUEUE),
        "mpps",
        LINE_RATE_MPPS,
        gpu_only=True,
    ),
    "basic-1514": share_of_ceiling(
        "One queue: basic, 1514 bytes",
        lambda setup: basic(setup, 1514, *ONE_QUEUE),
        0.7,
        gpu_only=True,
    ),
    "basic-64": least_rate(
        "One queue: basic, 64 bytes",
        lambda setup: basic(setup, 64, *ONE_QUEUE),
        "mpps",
        None,
        gpu_only=True,
    ),
    "full-1514": share_of_ceiling(
        "One queue: full, 1514 bytes", lambda setup: full(setup, *ONE_QUEUE), None, gpu_only=True
    ),
    "full-host": share_of_ceiling("full, host memory, 1514 bytes", full, 0.8),
    "basic-host": least_rate(
        "basic, host memory, 64 bytes", lambda setup: basic(setup, 64), "mpps", LINE_RATE_MPPS
    ),
    "one-flow": least_rate(
        "One connection: full, 1514 bytes",
        lambda setup: full(setup, traffic="one-flow"),
        "gbps",
        100,
    ),
    "basic-gpu": least_rate("basic, GPU memory, 64 bytes", basic_in_gpu_memory, "mpps", None),
    "full-gpu": least_rate(
        "full, GPU memory, IMIX",
        lambda setup: full(setup, "--frame-size", "imix", *in_gpu_memory(setup)),
        "gbps",
        600,
    ),
    "forward-latency": lone_packet(
        "Latency, ring to ring: checksum and forward, 20 kpps on one queue",
        lambda setup: forwarding(setup, 64, *LIGHT_LOAD),
        2.5,
        None,
        gpu_only=True,
    ),
    "latency": lone_packet(
        "Latency, ring to ring: basic, 20 kpps on one queue",
        lambda setup: basic(setup, 64, *LIGHT_LOAD),
        4,
        30,
    ),
    "half-load": one_row("Latency, ring to ring: basic, half load", "p99 100 µs", half_load),
    "half-load-busy": one_row(
        "Latency, ring to ring: basic, half load, 6,400 flows",
        "none",
        half_load_of_busy_flows,
        gpu_only=True,
    ),
    "doorbell": one_row(
        "Latency, CQE to doorbell: checksum and forward, 20 kpps on one queue", "p50 6 µs", doorbell
    ),
    "basic-cpu": least_rate(
        "CPU engine on eight cores: basic, 64 bytes",
        lambda setup: basic(setup, 64, *on_eight_cores(setup)),
        "mpps",
        None,
        gpu_only=True,
    ),
    "full-cpu": least_rate(
        "CPU engine on eight cores: full, 1514 bytes",
        lambda setup: full(setup, *on_eight_cores(setup)),
        "gbps",
        None,
        gpu_only=True,
    ),
    "new-flows": worst_case("all new flows", "new-flows"),
    "requests": worst_case("all requests", "requests"),
    "near-miss": worst_case("near-miss literals", "near-miss"),
    "cpu-time": one_row(
        "CPU time of `bench` while the GPU drives mlx5 queues", "under 2% of one core", cpu_time
    ),
}
