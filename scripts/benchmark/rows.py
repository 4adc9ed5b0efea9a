"""What a measure is given, and what it hands back."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BASIC = ROOT / "pipelines/benchmark.yaml"
FLOWS = 100_000
ENTRIES = 1_000_000
SOURCES = {
    "host": "rings in host memory; no NIC shared the bus",
    "gpu": "mlx5 rings in GPU memory, played by a kernel: compute headroom, with no NIC or PCIe",
}


@dataclass(frozen=True)
class Setup:
    program: Path
    gpu: bool
    folder: Path  # for scratch files; its lists/ holds full.yaml and the lists
    runs: int
    seconds: float  # of one trial
    flows: int = FLOWS
    entries: int = ENTRIES  # of the lists


@dataclass
class Row:
    measure: str
    target: str
    figure: str
    met: bool | None  # None without a target, or where the figure cannot decide
    source: str  # of the packets
    spread: str = ""  # over the runs
    values: dict[str, float] = field(default_factory=dict)  # for the plot


@dataclass(frozen=True)
class Measure:
    """A part of the benchmark that can be selected by name, and that can fail on its own."""

    title: str  # shown, with the target, if the measure gives no rows
    target: str
    take: Callable[[Setup], Iterable[Row]]
    gpu_only: bool = False  # so a run on the CPU engine leaves it out


class NotMeasured(Exception):
    """This machine cannot take the measure. Any other exception is a failure."""
