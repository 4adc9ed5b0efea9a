"""Runs gpuwire's commands."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .rows import Setup

Result = dict[str, Any]


@dataclass
class Finished:
    output: str
    seconds: float
    peak_bytes: int


def run_gpuwire(program: Path, *arguments: str | Path) -> Finished:
    usage = Path(__file__).with_name("usage.py")
    done = subprocess.run(
        [sys.executable, usage, program, *arguments], capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(done.stderr.strip().rpartition("\n")[2])
    return Finished(**json.loads(done.stdout))


def device_options(setup: Setup) -> list[str]:
    return ["--device", "gpu" if setup.gpu else "cpu"]


def run_bench(setup: Setup, spec: Path, *options: str | Path) -> Result:
    """The options override the setup's device, runs and seconds."""
    usual = ["--json", "--runs", str(setup.runs), "--seconds", str(setup.seconds)]
    done = run_gpuwire(setup.program, "bench", spec, *device_options(setup), *usual, *options)
    result: Result = json.loads(done.output)
    return result | {"process": {"seconds": round(done.seconds, 2), "peak_bytes": done.peak_bytes}}
