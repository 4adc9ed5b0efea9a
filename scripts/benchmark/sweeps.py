"""The basic workload from host memory, by frame size and by layout."""

from collections.abc import Iterator

from .figures import latencies, latency_spread, queues, rate, rate_spread, source
from .rows import Measure, Row, Setup
from .targets import LIGHT_LOAD
from .workloads import basic

SIZES = 64, 128, 256, 512, 1514
LAYOUTS = "fused", "split", "cpu_receive"


def by_size(setup: Setup) -> Iterator[Row]:
    for size in SIZES:
        result = basic(setup, size)
        figure = f"{rate(result, 'mpps')}, {rate(result, 'gbps')}"
        values = {"size": size, "gbps": result["gbps"]}
        if ceiling := result["pcie_ceiling"]:
            figure += f"; PCIe ceiling {rate(ceiling, 'gbps')}"
            values["ceiling"] = ceiling["gbps"]
        spread = rate_spread(result, "gbps")
        yield Row(f"{size} bytes", "none", figure, None, source(result), spread, values)


def by_layout(setup: Setup) -> Iterator[Row]:
    # On the CPU engine, cpu_receive is the same threads as split.
    for layout in LAYOUTS if setup.gpu else LAYOUTS[:2]:
        for size, key in (64, "mpps"), (1514, "gbps"):
            result = basic(setup, size, layout=layout)
            title = f"`{layout}`, {size} bytes, {queues(result)}"
            spread = rate_spread(result, key)
            yield Row(title, "none", rate(result, key), None, source(result), spread)
        # One queue takes long over the laps of 100,000 flows, and its trials touch few of them.
        result = basic(setup, 64, *LIGHT_LOAD, "--flows", "1600", layout=layout)
        title = f"`{layout}`, latency at 20 kpps on one queue, 1,600 flows"
        yield Row(title, "none", latencies(result), None, source(result), latency_spread(result))


MEASURES = {
    "sizes": Measure("Rate by frame size", "none", by_size),
    "layouts": Measure("Layouts", "none", by_layout),
}
