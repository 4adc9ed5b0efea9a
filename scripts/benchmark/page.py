"""Writes results into docs/performance.md, which has a section for each engine."""

from pathlib import Path

from . import plot, results, sweeps
from .catalogue import MEASURES
from .results import Outcome, Results
from .rows import Row

HEADINGS = {"gpu": "With a GPU", "cpu": "With the CPU engine alone"}
VERDICTS = {True: "met", False: "**short**", None: ""}
COLUMNS = ["Measure", "Target", "Figure", "Spread", "Result", "Packets from", "Hardware"]


def cells_of(row: Row, hardware: str) -> list[str]:
    verdict = VERDICTS[row.met]
    return [row.measure, row.target, row.figure, row.spread, verdict, row.source, hardware]


def lines_of(name: str, outcome: Outcome | None) -> list[list[str]]:
    outcome = outcome or Outcome("", "", problem="it was not run")
    lines = [cells_of(row, outcome.hardware) for row in outcome.rows]
    if outcome.problem:
        measure = MEASURES[name]
        verdict = "**failed**" if outcome.failed else "not measured"
        lines.append(
            [measure.title, measure.target, outcome.problem, "", verdict, "", outcome.hardware]
        )
    return lines


def table(saved: Results, names: list[str]) -> str:
    """Leaves out the columns that say nothing."""
    lines = [line for name in names for line in lines_of(name, saved.outcomes.get(name))]
    kept = [i for i in range(len(COLUMNS)) if any(line[i] not in ("", "none") for line in lines)]
    return "\n".join(
        "| " + " | ".join(" ".join(line[i].replace("|", "\\|").split()) for i in kept) + " |"
        for line in [COLUMNS, ["---"] * len(COLUMNS), *lines]
    )


def write_plot(saved: Results, docs: Path) -> list[str]:
    name = f"benchmark/{saved.engine}.svg"
    sizes = saved.outcomes.get("sizes")
    if not sizes or len(sizes.rows) < 2:
        (docs / name).unlink(missing_ok=True)
        return []
    drawing = plot.draw(sizes.hardware, [row.values for row in sizes.rows])
    (docs / name).write_text(drawing, "utf-8")
    return [f"![Rate against frame size]({name})"]


def section(saved: Results, docs: Path) -> str:
    machines = {f"- {each.hardware}: {each.conditions}" for each in saved.outcomes.values()}
    parts = [
        f"### {HEADINGS[saved.engine]}",
        "\n".join(sorted(machines)),
        table(saved, [name for name in MEASURES if name not in sweeps.MEASURES]),
        "The basic workload from host memory, by frame size:",
        *write_plot(saved, docs),
        table(saved, ["sizes"]),
        "The same by [layout](layouts.md), with its default queues and two processors a queue:",
        table(saved, ["layouts"]),
    ]
    return "\n\n".join(parts)


def publish(fresh: Results, docs: Path) -> None:
    """A measure that `fresh` lacks keeps its earlier figures, which docs/benchmark/ holds."""
    page = docs / "performance.md"
    begin, end = f"<!-- {fresh.engine} results -->", f"<!-- end of {fresh.engine} results -->"
    before, _, rest = page.read_text("utf-8").partition(begin)
    _, found, after = rest.partition(end)
    if not found:
        raise RuntimeError(f"{page} lacks the markers {begin} and {end}")
    store = docs / f"benchmark/{fresh.engine}.json"
    earlier = results.load(store).outcomes if store.exists() else {}
    saved = Results(fresh.engine, earlier | fresh.outcomes)
    saved.save(store)
    page.write_text(f"{before}{begin}\n\n{section(saved, docs)}\n\n{end}{after}", "utf-8")
