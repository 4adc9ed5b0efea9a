"""That `make benchmark` saves, checks and writes up what it measures. Speed is not tested."""

import json
import os
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from support.program import GPUWIRE, ON_GPU, ROOT, TIMEOUT

# Answers `bench` with canned figures, and dies or kills the benchmark at the frame size it is told.
MOCK = """#!{python}
import json, os, signal, sys
if "{fatal}" in sys.argv:
    parent = open(f"/proc/{{os.getppid()}}/stat").read()
    if {kills}:
        os.kill(int(parent.rpartition(")")[2].split()[1]), signal.SIGKILL)
    sys.exit("gpuwire: no | luck")
print(json.dumps({result!r}))
"""


def canned(mpps=300, ceiling=400, used=66, p99=11.9, cpu=1.9, as_generated=True):
    run = {"mpps": mpps, "gbps": 360, "lost": 0, "cpu_percent": cpu}
    run["latency_us"] = {"p50": 7.5, "p99": p99}
    return run | {
        "device": "gpu",
        "device_name": "Mock GPU",
        "memory": "host",
        "queues": used,
        "multiprocessors": {"used": used, "all": 132},
        "pcie_ceiling": {"gbps": ceiling},
        "latency_floor_us": {"p50": 5},
        "runs": [run],
        "checked": {"as_generated": as_generated, "difference": "1 was 2", "stats": {}},
    }


class Benchmark:
    def __init__(self, folder):
        self.folder = folder
        self.docs = folder / "docs"
        self.docs.mkdir(parents=True)
        shutil.copy(ROOT / "docs/performance.md", self.docs)
        self.results = folder / "results.json"

    def run(self, *arguments, status=0):
        places = ["--docs", self.docs, "--results", self.results]
        done = subprocess.run(
            [sys.executable, "-m", "benchmark", *places, *arguments],
            env=os.environ | {"PYTHONPATH": str(ROOT / "scripts"), "TMPDIR": str(self.folder)},
            capture_output=True,
            text=True,
            timeout=3 * TIMEOUT,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def real(self, *names):
        small = ["--runs", "1", "--seconds", "0.02", "--flows", "400", "--entries", "1000"]
        return self.run("--program", GPUWIRE, "--device", "cpu", *small, *names)

    def mock(self, *names, result=None, fatal="never", kills=False, status=0):
        program = self.folder / "gpuwire"
        fields = {"result": result or canned(), "fatal": fatal, "kills": kills}
        program.write_text(MOCK.format(python=sys.executable, **fields))
        program.chmod(0o755)
        return self.run("--program", program, *names, status=status)

    @property
    def outcomes(self):
        return json.loads(self.results.read_text())["outcomes"]

    @property
    def page(self):
        return (self.docs / "performance.md").read_text()

    def line(self, engine, words):
        section = self.page.partition(f"<!-- {engine} results -->")[2].partition("<!-- end")[0]
        return next(line for line in section.splitlines() if words in line)


@pytest.fixture
def suite(tmp_path):
    return Benchmark(tmp_path)


@pytest.mark.skipif(ON_GPU, reason="the GPU suite goes on to run the whole benchmark")
def test_the_program_gives_every_row_what_it_needs(suite):
    names = ["full-host", "basic-gpu", "latency", "half-load", "new-flows", "near-miss", "sizes"]
    suite.real(*names, "more-rules", "more-flows", "more-capture", "dns-list")
    outcomes = suite.outcomes
    problems = {name: each["problem"] for name, each in outcomes.items() if each["problem"]}
    assert problems == {"basic-gpu": "there is no GPU"}
    rows = [row for each in outcomes.values() for row in each["rows"]]
    assert {row["met"] for row in rows} == {None}, "a lighter workload can meet no target"
    for row in rows:
        assert row["values"] or f"| {row['figure']} | {row['spread']} |" in suite.page
    assert "4,000 → 40,000 packets" in suite.line("cpu", "Ten times the capture")
    assert "it was not run" in suite.line("cpu", "One connection")
    assert "One queue:" not in suite.page.partition("<!-- cpu results -->")[2]


@pytest.mark.parametrize(
    "name, met, short",
    [
        ("full-host", {"ceiling": 450}, {"ceiling": 451}),
        ("basic-host", {"mpps": 148.8}, {"mpps": 148.7}),
        ("latency", {"p99": 30}, {"p99": 30.1}),
        ("cpu-time", {}, {"cpu": 2}),
    ],
)
def test_either_side_of_a_target(suite, name, met, short):
    for figures, verdict in (met, "| met |"), (short, "| **short** |"):
        suite.mock(name, result=canned(**figures))
        assert verdict in suite.line("gpu", suite.outcomes[name]["rows"][0]["measure"])


def test_a_failure_fails_the_command_but_stops_no_other_measure(suite):
    done = suite.mock("sizes", "basic-host", fatal="512", status=1)
    assert "these failed: sizes" in done.stderr
    assert "no \\| luck | **failed**" in suite.line("gpu", "Rate by frame size |")
    assert "| met |" in suite.line("gpu", "basic, host memory, 64 bytes")


def test_counts_that_are_not_as_generated_are_a_failure(suite):
    suite.mock("basic-host", result=canned(as_generated=False), status=1)
    assert "the counts are wrong: 1 was 2" in suite.outcomes["basic-host"]["problem"]


def test_a_run_that_is_cut_off_can_be_written_up_elsewhere(suite, tmp_path):
    suite.mock("basic-host", "sizes", fatal="512", kills=True, status=-9)
    elsewhere = Benchmark(tmp_path / "elsewhere")
    elsewhere.run("--from", suite.results)
    assert elsewhere.page.count("Mock GPU") == 1
    assert "cut off" in elsewhere.line("gpu", "Rate by frame size |")
    plot = ElementTree.parse(elsewhere.docs / "benchmark/gpu-sizes.svg").getroot()
    assert "PCIe read ceiling" in plot.itertext()
    assert len(plot.findall("{*}circle")) == 2 * 3


def test_each_sweep_has_its_plot(suite):
    sweeps = {"queues": 5, "multiprocessors": 2 * 4, "load": 2 * 5}
    suite.mock(*sweeps)
    for name, points in sweeps.items():
        assert f"(benchmark/gpu-{name}.svg)" in suite.page
        plot = ElementTree.parse(suite.docs / f"benchmark/gpu-{name}.svg").getroot()
        assert len(plot.findall("{*}circle")) == points


def test_earlier_figures_stay_beside_new_ones(suite):
    suite.mock("basic-host")
    suite.mock("basic-gpu", result=canned(mpps=600))
    suite.mock("basic-host", result=canned(mpps=7) | {"device": "cpu"})
    assert "300 Mpps on" in suite.line("gpu", "basic, host memory, 64 bytes")
    assert "600 Mpps on" in suite.line("gpu", "basic, GPU memory")
    assert "64 bytes | 7.00 Mpps" in suite.line("cpu", "basic, host memory, 64 bytes")
    assert suite.page.endswith((ROOT / "docs/performance.md").read_text().rpartition("-->")[2])


def test_figures_from_several_machines_say_which_is_theirs(suite):
    suite.mock("basic-host")
    suite.mock("basic-gpu", result=canned() | {"device_name": "Other GPU"})
    assert "Machine 1 is Mock GPU" in suite.page and "Machine 2 is Other GPU" in suite.page
    assert suite.line("gpu", "basic, host memory, 64 bytes").endswith("| 1 |")
    assert suite.line("gpu", "basic, GPU memory").endswith("| 2 |")


def test_peak_memory_is_not_that_of_the_benchmark_itself():
    script = (
        "from benchmark.bench import run_gpuwire; ballast = b'x' * 300_000_000;"
        f"print(run_gpuwire({str(GPUWIRE)!r}, '--version').peak_bytes)"
    )
    peak = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT / "scripts")
    assert 1e6 < int(peak) < 300e6


def test_bad_input(suite):
    assert "there is no measure 'fast'" in suite.run("fast", status=2).stderr
    assert "allowed: 1 to 99" in suite.run("--runs", "0", status=2).stderr
    assert "No such file" in suite.run("--program", suite.folder / "absent", status=1).stderr
    suite.results.write_text("[]")
    assert "holds no results" in suite.run("--from", suite.results, status=1).stderr
    (suite.docs / "performance.md").write_text("# Performance\n")
    assert "lacks the markers" in suite.mock("basic-host", status=1).stderr
