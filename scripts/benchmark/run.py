"""Takes the measures one by one, and saves after every row."""

import json
import os
import platform
import re
import time
from dataclasses import replace
from pathlib import Path

from . import workloads
from .bench import run_gpuwire
from .catalogue import MEASURES
from .page import lines_of
from .results import Outcome, Results
from .rows import BASIC, ENTRIES, FLOWS, NotMeasured, Setup


def find_gpu(program: Path, device: str) -> str | None:
    """Returns the name of the GPU that gpuwire would use."""
    options = ["--frame-size", "64", "--flows", "1", "--queues", "1"]
    options += ["--rate", "1kpps", "--seconds", "0.01", "--json"]
    result = json.loads(run_gpuwire(program, "bench", BASIC, "--device", device, *options).output)
    return str(result["device_name"]) if result["device"] == "gpu" else None


def describe_hardware(gpu: str | None) -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    cpu = re.sub(r"\((R|TM)\)", "", model[1]) if model else platform.machine()
    cores = f"{len(os.sched_getaffinity(0))} cores of {cpu}"
    return f"{gpu}, {cores}" if gpu else cores


def describe_conditions(setup: Setup) -> str:
    linux = ".".join(platform.release().split(".")[:2])
    return (
        f"Linux {linux}; the median of {setup.runs} with trials of {setup.seconds:g} s, at least "
        f"{setup.flows:,} flows, and lists of {setup.entries:,}."
    )


def take(name: str, setup: Setup, outcome: Outcome, results: Results, path: Path) -> None:
    lighter = setup.flows < FLOWS or setup.entries < ENTRIES  # a lighter workload meets no target
    start = time.monotonic()
    results.save(path)
    try:
        for row in MEASURES[name].take(setup):
            outcome.rows.append(replace(row, met=None) if lighter else row)
            results.save(path)
        outcome.problem = ""
    except NotMeasured as error:
        outcome.problem = str(error)
    except Exception as error:
        outcome.problem, outcome.failed = f"{type(error).__name__}: {error}", True
    outcome.seconds = round(time.monotonic() - start, 1)
    results.save(path)


def take_all(names: list[str], setup: Setup, gpu: str | None, path: Path) -> Results:
    results = Results("gpu" if gpu else "cpu", bench=workloads.taken)
    for name in names:
        outcome = Outcome(describe_hardware(gpu), describe_conditions(setup))
        results.outcomes[name] = outcome
        take(name, setup, outcome, results, path)
        print(f"{name}, {outcome.seconds} s")
        for line in lines_of(name, outcome):
            measure, _, figure, _, verdict, _ = line.cells
            print(f"  {measure}\n    {figure}  {verdict.strip('*')}".rstrip(), flush=True)
    return results
