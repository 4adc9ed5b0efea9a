"""A run's results, as they are saved."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from .bench import Result
from .rows import Row


@dataclass
class Outcome:
    """The rows of one measure, with their machine, since the page may merge several runs."""

    hardware: str
    conditions: str
    rows: list[Row] = field(default_factory=list)
    problem: str = "cut off"  # or empty
    failed: bool = False
    seconds: float = 0


@dataclass
class Results:
    engine: str  # gpu or cpu
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    bench: dict[str, Result] = field(default_factory=dict)

    def save(self, path: Path) -> None:
        """A run that is killed meanwhile leaves the earlier file whole."""
        path.parent.mkdir(parents=True, exist_ok=True)
        fresh = path.with_name(f"{path.name}.new")
        fresh.write_text(json.dumps(asdict(self), indent=1, ensure_ascii=False) + "\n", "utf-8")
        fresh.replace(path)


def load(path: Path) -> Results:
    try:
        saved = json.loads(path.read_text("utf-8"))
        outcomes = {
            name: Outcome(**outcome | {"rows": [Row(**row) for row in outcome["rows"]]})
            for name, outcome in saved["outcomes"].items()
        }
        if saved["engine"] not in ("gpu", "cpu"):
            raise ValueError(f"its engine is {saved['engine']!r}")
        return Results(saved["engine"], outcomes, saved["bench"])
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise RuntimeError(f"{path} holds no results of the benchmark: {error!r}") from error
