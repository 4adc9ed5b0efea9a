"""A part of the benchmark that can be picked, and that fails by itself."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from .rows import Row, Setup


@dataclass(frozen=True)
class Measure:
    title: str  # with the target, it stands for the rows where there are none
    target: str
    take: Callable[[Setup], Iterable[Row]]
