"""Runs `gpuwire bench`."""

import json
import subprocess
from pathlib import Path
from typing import Any

from .rows import Setup

Result = dict[str, Any]
TIMEOUT_S = 900


def run_bench(setup: Setup, spec: Path, *options: str | Path) -> Result:
    """The options override the setup's device, runs and seconds."""
    command: list[str | Path] = [setup.program, "bench", spec, "--json"]
    command += ["--device", "gpu" if setup.gpu else "cpu"]
    command += ["--seconds", str(setup.seconds), *options]
    done = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_S)
    if done.returncode:
        raise RuntimeError(f"bench ended with status {done.returncode}: {done.stderr.strip()}")
    result: Result = json.loads(done.stdout)
    return result
