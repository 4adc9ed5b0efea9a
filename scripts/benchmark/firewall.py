"""An acl with `state` and a limit for each source, on ten times the usual connections."""

from collections.abc import Iterator

from .figures import rate, rate_spread, resources, source
from .rows import ROOT, Measure, Row, Setup
from .workloads import measured

SPEC = ROOT / "pipelines/benchmark-firewall.yaml"
TITLE = "`acl` with `state` and a limit for each source, 64 bytes"
LEAST_MPPS = 148.8


def take(setup: Setup) -> Iterator[Row]:
    flows = 10 * setup.flows
    options = ["--traffic", "two-way", "--frame-size", "64", "--slot-size", "128"]
    queues = ["--queues", "4"] if setup.gpu else []
    result = measured(setup, SPEC, *options, *queues, "--flows", str(flows))
    figure = f"{rate(result, 'mpps')} on {resources(result)}"
    figure += f"; {flows:,} connections, in slots of 128 bytes"
    goal, met = (
        (f"{LEAST_MPPS} Mpps", result["mpps"] >= LEAST_MPPS)
        if setup.gpu
        else ("none on a CPU", None)
    )
    yield Row(TITLE, goal, figure, met, source(result), rate_spread(result, "mpps"))


MEASURES = {"firewall": Measure(TITLE, f"{LEAST_MPPS} Mpps", take)}
