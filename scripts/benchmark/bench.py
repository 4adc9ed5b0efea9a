"""Runs gpuwire's commands."""

import json
import os
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .rows import Setup

Result = dict[str, Any]
TIMEOUT_S = 900


@dataclass
class Finished:
    output: str
    seconds: float
    peak_bytes: int


def run_gpuwire(program: Path, *arguments: str | Path) -> Finished:
    """Only wait4 tells one child's peak memory, and it has no timeout of its own."""
    command = ["timeout", "--foreground", "--verbose", str(TIMEOUT_S), program, *arguments]
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start = time.monotonic()
        process = subprocess.Popen([str(word) for word in command], stdout=output, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.monotonic() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            cause = errors.read().strip().rpartition("\n")[2]
            raise RuntimeError(f"{arguments[0]} ended with status {process.returncode}: {cause}")
        return Finished(output.read(), seconds, usage.ru_maxrss * 1024)


def device_options(setup: Setup) -> list[str]:
    return ["--device", "gpu" if setup.gpu else "cpu"]


def run_bench(setup: Setup, spec: Path, *options: str | Path) -> Result:
    """The options override the setup's device, runs and seconds."""
    usual = ["--json", "--runs", str(setup.runs), "--seconds", str(setup.seconds)]
    done = run_gpuwire(setup.program, "bench", spec, *device_options(setup), *usual, *options)
    result: Result = json.loads(done.output)
    return result | {"process": {"seconds": round(done.seconds, 2), "peak_bytes": done.peak_bytes}}
