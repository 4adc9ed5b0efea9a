"""The basic workload on veths, against testpmd's plain forwarding and against Suricata inline."""

import json
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import mean

from ..rows import BASIC, NotMeasured, Row, Setup
from . import captures, programs, veths
from .comparison import Comparison, Rates
from .live_traffic import connection_of, lap_of
from .processes import Command, Running, find, output_of, usable_cpus

MOST_QUEUES = 4

# Starts the program under test on the given CPUs, with a prefix that enters the namespace.
Box = Callable[[list[int], Command], AbstractContextManager[Running]]


@dataclass
class Load:
    cpus: list[int]
    box_cpus: list[int]
    capture: Path
    frames: list[bytes]
    blocked: set[bytes]  # connections


@dataclass
class Outcome:
    rates: Rates
    lost_share: float
    waiting_share: float  # of the load's time

    @property
    def held_back(self) -> bool:
        return self.waiting_share < 0.02

    @property
    def remarks(self) -> str:
        name = self.rates.name
        lossy = f"; {name} lost {100 * self.lost_share:.2g}%" if self.lost_share else ""
        return lossy + (f"; the load held {name} back" if self.held_back else "")


def verdict(ours: Outcome, peer: Outcome) -> bool | None:
    """A lead over a peer that the load held back shows nothing."""
    if ours.lost_share or Comparison(ours.rates, peer.rates).ratio < 1:
        return False
    return None if peer.held_back else True


def prepare(setup: Setup, size: int, cpus: list[int], box_cpus: list[int]) -> Load:
    frames = lap_of(captures.generated(setup, "--frame-size", str(size)))
    capture = captures.write(setup.folder / "lap.pcap", frames)
    dropped = captures.dropped_by_replay(setup, BASIC, capture)
    return Load(cpus, box_cpus, capture, frames, {connection_of(frames[n - 1]) for n in dropped})


def drive(setup: Setup, load: Load, name: str, box: Box, filters: bool = True) -> Outcome:
    command: list[str | Path] = [find(setup, "live-rate"), load.capture, "sender", "receiver"]
    command += [str(len(load.box_cpus)), str(setup.runs), str(setup.seconds)]
    with veths.namespace(setup, load.box_cpus) as inside, box(load.box_cpus, inside):
        result = json.loads(output_of([*inside, *command], load.cpus, setup.runs * setup.seconds))
    blocked = {connection_of(load.frames[number]) for number in result["missing"]}
    expected = load.blocked if filters else set()
    if blocked != expected:
        raise RuntimeError(
            f"{name} passed {len(expected - blocked)} connections that it should block, "
            f"and blocked {len(blocked - expected)} that it should pass"
        )
    passing = len(load.frames) - len(result["missing"])
    due = result["laps"] * passing
    if result["received"] > due:
        raise RuntimeError(f"{name} passed {result['received'] - due} frames that it should block")
    judged = [rate * len(load.frames) / passing / 1e6 for rate in result["frames_per_second"]]
    return Outcome(
        Rates(name, "Mpps", judged), 1 - result["received"] / due, result["waiting_share"]
    )


def testpmd(setup: Setup, cpus: list[int], prefix: Command) -> AbstractContextManager[Running]:
    """DPDK takes a veth to have one queue, so each queue is a device of its own."""
    queues = range(len(cpus))
    devices = [f"net_af_xdp{q}_{n},iface=eth{n},start_queue={q}" for q in queues for n in (1, 2)]
    return programs.testpmd(setup, devices, ["set fwd io", "start"], cpus, prefix)


def joined(runs: list[Outcome]) -> Outcome:
    rates = replace(runs[0].rates, runs=[rate for run in runs for rate in run.rates.runs])
    lost, waiting = mean(run.lost_share for run in runs), mean(run.waiting_share for run in runs)
    return Outcome(rates, lost, waiting)


def measure_size(setup: Setup, size: int, cpus: list[int], box_cpus: list[int]) -> list[Row]:
    """gpuwire and testpmd take turns, since a shared machine's speed drifts within seconds."""
    load = prepare(setup, size, cpus, box_cpus)
    once = replace(setup, runs=1)
    own_runs: list[Outcome] = []
    cores = f"{len(box_cpus)} queues and cores" if len(box_cpus) > 1 else "one queue and core"
    title = f"Live xdp, basic, {size} bytes, {'GPU' if setup.gpu else 'CPU'} engine, {cores}"

    def run_gpuwire() -> None:
        own_runs.append(drive(once, load, "gpuwire", partial(programs.gpuwire, setup, BASIC)))

    def run_testpmd() -> Outcome:
        runs = []
        for _ in range(setup.runs):
            runs.append(drive(once, load, "testpmd", partial(testpmd, setup), filters=False))
            run_gpuwire()
        return joined(runs)

    def run_suricata() -> Outcome:
        return drive(setup, load, "Suricata", partial(programs.suricata, setup))

    def against(target: str, run_peer: Callable[[], Outcome]) -> Row:
        try:
            peer = run_peer()
        except NotMeasured as missing:
            return Row(title, target, f"not measured: {missing}", None, "")
        while len(own_runs) < setup.runs:
            run_gpuwire()
        ours = joined(own_runs)
        both = Comparison(ours.rates, peer.rates)
        figure = both.figure + ours.remarks + peer.remarks
        met = verdict(ours, peer)
        return Row(title, target, figure, met, "live interfaces (veth)", both.spread)

    return [
        against("at least testpmd's plain forwarding on net_af_xdp", run_testpmd),
        against("ahead of Suricata inline", run_suricata),
    ]


def measure(setup: Setup) -> list[Row]:
    cpus = usable_cpus()
    queues = min(len(cpus) // 2, MOST_QUEUES)
    if not queues:
        raise NotMeasured("the load needs a core of its own")
    parts = cpus[:-queues][: 2 * queues], cpus[-queues:]
    return [row for size in (64, 1514) for row in measure_size(setup, size, *parts)]
