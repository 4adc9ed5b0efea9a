"""Two sets of runs, side by side."""

from dataclasses import dataclass
from statistics import median


@dataclass
class Rates:
    name: str
    unit: str
    runs: list[float]

    def __post_init__(self) -> None:
        if min(self.runs) <= 0:
            raise RuntimeError(f"{self.name} stood still for a whole run: {self.runs}")

    @property
    def figure(self) -> str:
        return f"{self.name} {digits(median(self.runs))} {self.unit}"

    @property
    def spread(self) -> str:
        return f"{self.name} {digits(min(self.runs))} to {digits(max(self.runs))}"


@dataclass
class Comparison:
    ours: Rates
    peer: Rates

    @property
    def ratio(self) -> float:
        return median(self.ours.runs) / median(self.peer.runs)

    @property
    def figure(self) -> str:
        return f"{digits(self.ratio)} times: {self.ours.figure}, {self.peer.figure}"

    @property
    def spread(self) -> str:
        return f"{self.ours.spread}, {self.peer.spread}"


def digits(number: float) -> str:
    return f"{number:.0f}" if number >= 100 else f"{number:#.3g}"
