"""One sensor's flow as tensors in PyTorch, beside a CPU that reorders and copies."""

import json
import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median, quantiles

from .bench import Result, run_gpuwire
from .rows import ROOT, SOURCES, Measure, NotMeasured, Row, Setup

SPEC = ROOT / "pipelines/sensor.yaml"
SHAPE = "1", "1024", "4096"
MPS_CONTROL = "nvidia-cuda-mps-control"
TIMEOUT_S = 120


@dataclass
class Trial:
    bench: Result
    consumer: Result

    @property
    def lost(self) -> int:
        """Packets that were offered and did not reach the consumer."""
        rows = len(self.consumer["positions"]) * self.bench["block_packets"]
        return int(self.bench["offered"] - rows + self.consumer["missing"])

    @property
    def gbits(self) -> float:
        bits = (self.bench["offered"] - self.lost) * self.bench["frame_bytes"] * 8
        return float(bits / (self.consumer["times"][-1] - self.bench["start_ns"]))

    @property
    def latency(self) -> str:
        """From the time at which a block's last packet was due."""
        start, interval, packets = (
            self.bench[k] for k in ("start_ns", "interval_ns", "block_packets")
        )
        times = zip(self.consumer["positions"], self.consumer["times"], strict=True)
        delays = [(time - start - (first + packets - 1) * interval) / 1e3 for first, time in times]
        return f"p50 {median(delays):.0f} µs, p99 {quantiles(delays, n=100)[98]:.0f} µs"


class Consumer:
    """PyTorch in a process of its own, which serves many trials."""

    def __init__(self, setup: Setup, env: dict[str, str]) -> None:
        self.setup, self.runtime_dir = setup, setup.folder / "tensors"
        self.env = {name: value for name, value in env.items() if name != "PYTHONHOME"}
        self.env["PYTHONPATH"] = str(setup.program.parent / "python")
        self.env["RUNTIME_DIRECTORY"] = str(self.runtime_dir)
        script = Path(__file__).with_name("torch_consumer.py")
        python = env.get("GPUWIRE_TORCH_PYTHON", "python3")
        self.process = self.start(python, script, *SHAPE)

    def start(self, *command: str | Path) -> subprocess.Popen[str]:
        pipe = subprocess.PIPE
        return subprocess.Popen(
            command, env=self.env, stdin=pipe, stdout=pipe, stderr=pipe, text=True
        )

    def read_line(self) -> str:
        assert self.process.stdout and self.process.stderr
        if line := self.process.stdout.readline():
            return line
        cause = self.process.stderr.read().strip().rpartition("\n")[2]
        if "No module named 'torch'" in cause:
            raise NotMeasured("it needs PyTorch, in python3 or in $GPUWIRE_TORCH_PYTHON")
        raise RuntimeError(f"the consumer ended: {cause}")

    def trial(self, work: str, seconds: float, *options: str) -> Trial:
        usual = ["--device", "gpu", "--json", "--seconds", str(seconds), *options]
        with self.start(
            self.setup.program, "bench", SPEC, *usual, "--runtime-dir", self.runtime_dir
        ) as bench:
            try:
                assert bench.stderr
                said = ""
                while "waiting for a consumer" not in said:
                    if not (line := bench.stderr.readline()):
                        raise RuntimeError(said.strip())
                    said = line
                print(work, bench.pid, file=self.process.stdin, flush=True)
                consumed = json.loads(self.read_line())
                output, said = bench.communicate(timeout=TIMEOUT_S)
            finally:
                bench.kill()
        if not output:
            raise RuntimeError(said.strip())
        return Trial(json.loads(output), consumed)


@contextmanager
def consumer_in(setup: Setup, env: dict[str, str]) -> Iterator[Consumer]:
    consumer = Consumer(setup, env)
    with consumer.process:
        try:
            consumer.read_line()
            yield consumer
        finally:
            consumer.process.kill()


@contextmanager
def own_mps(setup: Setup) -> Iterator[dict[str, str]]:
    """Only the processes that get this environment go through it."""
    if not shutil.which(MPS_CONTROL):
        raise NotMeasured(f"it needs {MPS_CONTROL}")
    folder = setup.folder / "mps"
    folder.mkdir(exist_ok=True)
    env = os.environ | {f"CUDA_MPS_{kind}_DIRECTORY": str(folder) for kind in ("PIPE", "LOG")}
    subprocess.run([MPS_CONTROL, "-d"], env=env, check=True, timeout=TIMEOUT_S)
    try:
        yield env
    finally:
        subprocess.run([MPS_CONTROL], input=b"quit\n", env=env, timeout=TIMEOUT_S)


def row(measure: str, target: str, figure: str, met: bool | None, spread: str = "") -> Row:
    return Row(f"Tensors, {measure}", target, figure, met, SOURCES["host"], spread)


def flat_out(consumer: Consumer) -> Iterator[Row]:
    setup = consumer.setup
    trials = [consumer.trial("none", 4 * setup.seconds) for _ in range(setup.runs)]
    rates = [trial.gbits for trial in trials]
    ceiling = median(trial.bench["ceiling_gbits"] for trial in trials)
    share = median(rates) / ceiling
    multiprocessors = trials[0].bench["multiprocessors"] + 1  # the watchdog's
    lost = sum(trial.lost for trial in trials)
    yield row(
        "one flow of 8 kB packets on one queue, to a consumer",
        "85% of the PCIe ceiling on at most 16 multiprocessors",
        f"{median(rates):.0f} Gbit/s, {share:.0%} of the ceiling, on {multiprocessors} "
        f"multiprocessors; {lost} packets lost",
        share >= 0.85 and multiprocessors <= 16 and not lost,
        f"{min(rates):.0f} to {max(rates):.0f}",
    )
    offered = round(1.1 * ceiling)
    delivered = consumer.trial("none", 4 * setup.seconds, "--rate", f"{offered}Gbit").gbits
    yield row(
        "the same in overload, with a tenth more than the ceiling offered",
        "a quarter of that rate",
        f"{delivered:.0f} of {offered} Gbit/s reach the consumer",
        delivered >= median(rates) / 4,
    )


def latency(consumer: Consumer, sharing: str) -> Row:
    trial = consumer.trial("none", 4 * consumer.setup.seconds, "--rate", "100Gbit")
    measure = f"from a block's last packet to a waiting consumer, at 100 Gbit/s {sharing}"
    return row(measure, "", trial.latency, None)


def with_fft(consumer: Consumer, gbits: int, sharing: str) -> Row:
    seconds = max(4 * consumer.setup.seconds * consumer.setup.runs, 1)
    trial = consumer.trial("fft", seconds, "--rate", f"{gbits}Gbit")
    memory = trial.consumer["memory"]
    growth = memory[-1] - memory[len(memory) // 4]
    return row(
        f"an FFT of every block in PyTorch, at {gbits} Gbit/s {sharing}",
        "nothing lost, and flat memory",
        f"{trial.lost} of {trial.bench['offered']:,} packets lost in {seconds:g} s; memory "
        f"{growth:+.0f} MiB; to the consumer {trial.latency}",
        not trial.lost and growth < 16,
    )


def usual_way(setup: Setup) -> Iterator[Row]:
    options = ["--device", "gpu", "--json", "--seconds", "0.01"]
    for each in json.loads(run_gpuwire(setup.program, "bench", SPEC, *options).output)[
        "cpu_reordering"
    ]:
        yield row(
            f"the usual way: reordering into pinned memory and copying, cores: {each['cores']}",
            "",
            f"{each['gbits']:.0f} Gbit/s, unconverted; a block is on the GPU "
            f"{each['latency_ns'] / 1e3:.0f} µs after its last packet",
            None,
        )


def time_sliced(setup: Setup) -> Iterator[Row]:
    yield from usual_way(setup)
    with consumer_in(setup, dict(os.environ)) as consumer:
        yield from flat_out(consumer)
        yield latency(consumer, "without MPS")
        yield with_fft(consumer, 100, "without MPS")


def under_mps(setup: Setup) -> Iterator[Row]:
    with own_mps(setup) as env, consumer_in(setup, env) as consumer:
        yield with_fft(consumer, 200, "under MPS")


MEASURES = {
    "tensors": Measure(
        "Tensors", "85% of the PCIe ceiling; an FFT at 100 Gbit/s", time_sliced, True
    ),
    "tensors-mps": Measure("Tensors under MPS", "an FFT at 200 Gbit/s", under_mps, True),
}
