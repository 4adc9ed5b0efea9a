"""A part of the benchmark that can be selected by name, and that can fail on its own."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from .rows import Row, Setup


@dataclass(frozen=True)
class Measure:
    title: str  # shown, with the target, if the measure gives no rows
    target: str
    take: Callable[[Setup], Iterable[Row]]
