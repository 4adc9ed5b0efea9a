"""The GPU kernels' registers, stack and spills, from the report that ptxas gives the build."""

import re
import subprocess
from typing import NamedTuple

import pytest

from support.program import BUILD, ROOT


class Use(NamedTuple):
    """Of each thread. Spills are bytes in the code of the kernel and of all that it calls."""

    registers: int
    stack_bytes: int
    spill_stores: int
    spill_loads: int


# About a tenth above what this major version of CUDA gives for the worst architecture. A block of
# 512 threads can have no more than 128 registers for each, so the workers grow by spilling.
CUDA = 13
LIMITS = {
    "run_workers": Use(registers=128, stack_bytes=2600, spill_stores=4650, spill_loads=7250),
    "read_clock": Use(registers=10, stack_bytes=0, spill_stores=0, spill_loads=0),
    "locate_blocks": Use(registers=10, stack_bytes=0, spill_stores=0, spill_loads=0),
    "emulate_nic": Use(registers=64, stack_bytes=0, spill_stores=0, spill_loads=0),
    "answer_echoes": Use(registers=20, stack_bytes=0, spill_stores=0, spill_loads=0),
    "read_frames": Use(registers=18, stack_bytes=0, spill_stores=0, spill_loads=0),
}
SOURCES = sorted(
    str(source.relative_to(ROOT))
    for folder in ("kernels", "tools")
    for source in (ROOT / folder).rglob("*.cu")
)


def kernels_in(report):
    """Yields each kernel's mangled name, its architecture and its use."""
    for part in report.split("Compiling entry function ")[1:]:

        def figures(unit, part=part):
            return [int(figure) for figure in re.findall(rf"(\d+) {unit}", part)]

        use = Use(
            registers=max(figures("registers")),
            stack_bytes=max(figures("bytes (?:stack frame|cumulative stack size)")),
            spill_stores=sum(figures("bytes spill stores")),
            spill_loads=sum(figures("bytes spill loads")),
        )
        yield *re.match(r"'(\w+)' for '(\w+)'", part).groups(), use


def skip_unless_built_with_the_tables_cuda():
    flags = BUILD / "flags"
    nvcc = flags.exists() and re.search(r"\S*nvcc$", flags.read_text(), re.M)
    if not nvcc:
        pytest.skip("the program was not built here with nvcc")
    version = subprocess.run([nvcc[0], "--version"], capture_output=True, text=True, check=True)
    if f"release {CUDA}." not in version.stdout:
        pytest.skip(f"the limits are for CUDA {CUDA}")


def test_every_kernel_is_within_its_limits():
    skip_unless_built_with_the_tables_cuda()
    reports = "".join((BUILD / f"objects/{source}.log").read_text() for source in SOURCES)
    found, beyond = set(), []
    for mangled, architecture, use in kernels_in(reports):
        name = next((name for name in LIMITS if f"{len(name)}{name}" in mangled), None)
        assert name, f"{mangled} needs a row in LIMITS; for {architecture} it has {use}"
        found.add(name)
        if any(used > limit for used, limit in zip(use, LIMITS[name], strict=True)):
            beyond.append(f"{mangled} for {architecture} has {use}")
    assert not beyond, "\n".join(beyond)
    assert found == set(LIMITS)
