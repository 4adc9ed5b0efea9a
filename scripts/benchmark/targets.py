"""The measures of rate, latency and CPU time. Their targets are for an H100 or H200."""

from collections.abc import Callable, Iterator
from statistics import median

from .bench import Result
from .figures import (
    latencies,
    latency,
    latency_spread,
    lost,
    queues,
    rate,
    rate_spread,
    source,
    span,
)
from .peers.comparison import digits
from .rows import Measure, NotMeasured, Row, Setup
from .workloads import basic, forwarding, full

LIGHT_LOAD = "--queues", "1", "--rate", "20kpps"

# The result, its figure and spread in words, and whether it meets the target.
Finding = tuple[Result, str, str, bool | None]


def one_row(title: str, target: str, find: Callable[[Setup], Finding]) -> Measure:
    def take(setup: Setup) -> Iterator[Row]:
        result, figure, spread, met = find(setup)
        goal = target if setup.gpu else "none on a CPU"
        yield Row(title, goal, figure, met if setup.gpu else None, source(result), spread)

    return Measure(title, target, take)


def in_gpu_memory(setup: Setup) -> tuple[str, ...]:
    if not setup.gpu:
        raise NotMeasured("there is no GPU")
    return "--memory", "gpu"


def multiprocessors(result: Result) -> str:
    return "{used} of {all} multiprocessors".format_map(result["multiprocessors"])


def basic_on_half(setup: Setup) -> Result:
    memory = in_gpu_memory(setup)
    half = basic(setup, 64)["multiprocessors"]["all"] // 2
    return basic(setup, 64, *memory, "--queues", str(half))


def full_host(setup: Setup) -> Finding:
    result = full(setup)
    figure, spread = f"{rate(result, 'gbps')} on {queues(result)}", rate_spread(result, "gbps")
    if not (ceiling := result["pcie_ceiling"]):
        return result, figure, spread, None
    share = result["gbps"] / ceiling["gbps"]
    return result, f"{figure}: {share:.1%} of {rate(ceiling, 'gbps')}", spread, share >= 0.9


def basic_host(setup: Setup) -> Finding:
    result = basic(setup, 64)
    figure = f"{rate(result, 'mpps')} on {queues(result)}"
    return result, figure, rate_spread(result, "mpps"), result["mpps"] >= 300


def basic_gpu(setup: Setup) -> Finding:
    result = basic_on_half(setup)
    counts = result["multiprocessors"]
    met = result["mpps"] >= 595 and 2 * counts["used"] <= counts["all"]
    figure = f"{rate(result, 'mpps')} on {multiprocessors(result)}"
    return result, figure, rate_spread(result, "mpps"), met


def full_gpu(setup: Setup) -> Finding:
    result = full(setup, "--frame-size", "imix", *in_gpu_memory(setup))
    figure = f"{rate(result, 'gbps')} on {multiprocessors(result)}"
    return result, figure, rate_spread(result, "gbps"), result["gbps"] >= 1600


def light_load(setup: Setup) -> Finding:
    result = basic(setup, 64, *LIGHT_LOAD)
    figure, spread = latencies(result), latency_spread(result)
    if not setup.gpu:
        return result, figure, spread, None
    if not (floor := result["latency_floor_us"]):
        raise RuntimeError("the kernel that shows the latency floor did not answer")
    met = latency(result, "p50") <= 1.5 * floor["p50"] and latency(result, "p99") < 12
    return result, f"{figure}; floor {digits(floor['p50'])} µs", spread, met and not lost(result)


def half_load(setup: Setup) -> Finding:
    result = basic(setup, 64, "--rate", f"{basic(setup, 64)['mpps'] * 1000 / 2:.0f}kpps")
    met = latency(result, "p99") < 50 and not lost(result)
    return result, f"{latencies(result)} at {rate(result, 'mpps')}", latency_spread(result), met


def doorbell(setup: Setup) -> Finding:
    result = forwarding(setup, *LIGHT_LOAD, *in_gpu_memory(setup))
    met = latency(result, "p50") <= 2 and not lost(result)
    return result, latencies(result), latency_spread(result), met


def cpu_time(setup: Setup) -> Finding:
    result = basic_on_half(setup)
    shares = [run["cpu_percent"] for run in result["runs"]]
    figure = f"{digits(median(shares))}% of one core at {rate(result, 'mpps')}"
    return result, figure, span(shares, "percent"), median(shares) < 2


def worst_case(words: str, traffic: str, least_share: float | None = 0.25) -> Measure:
    def find(setup: Setup) -> Finding:
        result = full(setup, traffic=traffic)
        share = result["mpps"] / full(setup)["mpps"]
        figure = f"{rate(result, 'mpps')}, {rate(result, 'gbps')}: {share:.1%} of full's packets"
        met = share >= least_share if least_share else None
        return result, figure, rate_spread(result, "mpps"), met

    target = "a quarter of full's rate" if least_share else "none"
    return one_row(f"Worst case: {words}; full, host memory, 1514 bytes", target, find)


MEASURES = {
    "full-host": one_row("full, host memory, 1514 bytes", "90% of the PCIe ceiling", full_host),
    "basic-host": one_row("basic, host memory, 64 bytes", "300 Mpps", basic_host),
    "basic-gpu": one_row(
        "basic, GPU memory, 64 bytes", "595 Mpps on at most half the multiprocessors", basic_gpu
    ),
    "full-gpu": one_row("full, GPU memory, IMIX", "1600 Gbit/s", full_gpu),
    "latency": one_row(
        "Latency, ring to ring: basic, host memory, 20 kpps on one queue",
        "p50 within 1.5 times the floor, p99 under 12 µs",
        light_load,
    ),
    "half-load": one_row(
        "Latency, ring to ring: basic, host memory, half load", "p99 under 50 µs", half_load
    ),
    "doorbell": one_row(
        "Latency, CQE to doorbell: checksum and forward, GPU memory, 20 kpps on one queue",
        "p50 2 µs",
        doorbell,
    ),
    "one-flow": worst_case("one flow", "one-flow", None),
    "new-flows": worst_case("all new flows", "new-flows"),
    "requests": worst_case("all requests", "requests"),
    "near-miss": worst_case("near-miss literals", "near-miss"),
    "cpu-time": one_row(
        "CPU time of `bench` while the GPU drives mlx5 queues", "under 2% of one core", cpu_time
    ),
}
