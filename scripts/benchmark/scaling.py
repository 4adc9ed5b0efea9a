"""What ten times the rules, the flows or the capture cost."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from .bench import Result, device_options, run_gpuwire
from .figures import source, span
from .peers.comparison import digits
from .rows import BASIC, Measure, Row, Setup
from .workloads import basic, full, lists, measured, write_lists

TARGET = "at most 10 times the time and memory, and 1.5 times the cost of a packet"
MOST_PROCESS_RUNS = 3


@dataclass
class Cost:
    amount: int
    seconds: float
    peak_bytes: float
    packet_ns: list[float]  # in each run
    source: str


def packet_ns(result: Result) -> list[float]:
    return [1000 / run["mpps"] for run in result["runs"]]


def time_process(setup: Setup, *arguments: str | Path) -> tuple[list[float], float]:
    runs = [
        run_gpuwire(setup.program, *arguments) for _ in range(min(setup.runs, MOST_PROCESS_RUNS))
    ]
    return [run.seconds for run in runs], median(run.peak_bytes for run in runs)


def of_rules(setup: Setup, large: bool) -> Cost:
    """The time and the memory are what loading the spec takes."""
    entries = setup.entries if large else setup.entries // 10
    spec = (lists(setup) if large else write_lists(setup.folder / "tenth", entries)) / "full.yaml"
    result = full(setup) if large else measured(setup, spec, "--traffic", "mixed")
    seconds, peak_bytes = time_process(setup, "check", spec)
    return Cost(entries, median(seconds), peak_bytes, packet_ns(result), source(result))


def of_flows(setup: Setup, large: bool) -> Cost:
    """The frames are small and packed, since a million connections in 2 KiB slots take 38 GiB."""
    flows = setup.flows * (10 if large else 1)
    result = basic(setup, 128, "--slot-size", "128", "--flows", str(flows))
    process = result["process"]
    return Cost(flows, process["seconds"], process["peak_bytes"], packet_ns(result), source(result))


def of_capture(setup: Setup, large: bool) -> Cost:
    flows = -(-setup.flows // 4000) * 200 * (10 if large else 1)  # bench rounds up to 200
    packets = 20 * flows
    capture = setup.folder / "scaling.pcap"
    options = "--frame-size", "imix", "--flows", str(flows), "--write", str(capture)
    run_gpuwire(setup.program, "bench", BASIC, *options)
    seconds, peak_bytes = time_process(setup, "replay", BASIC, capture, *device_options(setup))
    capture.unlink()
    costs = [1e9 * each / packets for each in seconds]
    return Cost(packets, median(seconds), peak_bytes, costs, "a capture file")


def tenfold(words: str, unit: str, cost_of: Callable[[Setup, bool], Cost]) -> Measure:
    title = f"Ten times the {words}"

    def take(setup: Setup) -> Iterator[Row]:
        small, large = cost_of(setup, False), cost_of(setup, True)
        pairs = [
            ("s", small.seconds, large.seconds, 10),
            ("MB of host memory", small.peak_bytes / 1e6, large.peak_bytes / 1e6, 10),
            ("ns a packet", median(small.packet_ns), median(large.packet_ns), 1.5),
        ]
        figure = "; ".join(f"{digits(a)} → {digits(b)} {name}" for name, a, b, _ in pairs)
        met = all(b <= most * a for _, a, b, most in pairs)
        spread = f"{span(small.packet_ns, 'ns')} → {span(large.packet_ns, 'ns')}"
        measure = f"{title}: {small.amount:,} → {large.amount:,} {unit}"
        yield Row(measure, TARGET, figure, met, large.source, spread)

    return Measure(title, TARGET, take)


MEASURES = {
    "more-rules": tenfold("rules", "entries a list, full", of_rules),
    "more-flows": tenfold("flows", "flows, basic, 128 bytes", of_flows),
    "more-capture": tenfold("capture", "packets through `replay`, basic, IMIX", of_capture),
}
