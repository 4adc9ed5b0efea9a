"""What many rules cost a packet, beside ten of the same kind."""

import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from .bench import Result, run_bench
from .figures import rate, source
from .rows import Measure, Row, Setup
from .workloads import FORWARDING

MOST_RATIO = 3
Rules = list[dict[str, object]]


def separate(key: str, value: Callable[[int], str], count: int, folder: Path) -> Rules:
    del folder
    return [{key: value(n), "action": "drop"} for n in range(count)]


def path(n: int) -> str:
    return (f"/old/{n}/*", f"/page-{n}.html", f"*.v{n}")[n % 3]


def prefix(n: int) -> str:
    """The generated sources all have bit 8 clear, so none of them is listed."""
    return f"{11 + n % 199}.{n // 199}.1.0/{(24, 28, 32)[n % 3]}"


def listed(count: int, folder: Path) -> Rules:
    file = folder / f"paths-{count}.txt"
    file.write_text("".join(f"{path(n)}\n" for n in range(count)))
    return [{"path": {"file": str(file)}, "action": "drop"}]


# By kind: what is counted, the stage, the larger count, and what makes the rules.
KINDS: dict[str, tuple[str, str, int, Callable[[int, Path], Rules]]] = {
    "host-rules": (
        "host rules",
        "http_filter",
        10_000,
        partial(separate, "host", "h{}.example".format),
    ),
    "path-rules": ("path rules", "http_filter", 10_000, partial(separate, "path", path)),
    "prefix-rules": ("prefix rules", "acl", 10_000, partial(separate, "src", prefix)),
    "path-list": ("paths in a list", "http_filter", 100_000, listed),
}


def spec_of(kind: str, count: int, folder: Path) -> Path:
    _, stage, _, make = KINDS[kind]
    spec = folder / f"{kind}-{count}.yaml"
    rules = json.dumps({stage: {"rules": make(count, folder)}})
    spec.write_text(FORWARDING.replace("checksum", rules))
    return spec


def cost_row(title: str, few: Result, many: Result, most: float) -> Row:
    ratio = few["mpps"] / many["mpps"]
    figure = f"{ratio:.2f} times: {rate(many, 'mpps')}, and {rate(few, 'mpps')} with ten"
    return Row(title, f"at most {most} times", figure, ratio <= most, source(many))


def take(kind: str, title: str, setup: Setup) -> Iterator[Row]:
    options = "--traffic", "requests", "--frame-size", "256", "--flows", str(setup.flows)
    few, many = (
        run_bench(setup, spec_of(kind, count, setup.folder), *options)
        for count in (10, min(KINDS[kind][2], setup.entries))
    )
    yield cost_row(title, few, many, MOST_RATIO)


def measure_of(kind: str) -> Measure:
    title = f"Cost of {KINDS[kind][2]:,} {KINDS[kind][0]}, over that of ten"
    return Measure(title, f"at most {MOST_RATIO} times", partial(take, kind, title))


MEASURES = {kind: measure_of(kind) for kind in KINDS}
