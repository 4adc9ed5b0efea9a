"""Starts gpuwire and its peers."""

import json
import re
import socket
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from ..rows import NotMeasured, Setup
from .processes import PATIENCE_S, Command, Running, find, running

HERE = Path(__file__).resolve().parent
PROMPT = "testpmd> "
NO_DRIVER = "failed to parse device"


def gpuwire(
    setup: Setup, spec: Path, cpus: list[int], prefix: Command = ()
) -> AbstractContextManager[Running]:
    """It starts with no saved flows, or an earlier run's blocked connections would stay blocked."""
    (setup.folder / "run/flows").unlink(missing_ok=True)
    options = ["--device", "gpu" if setup.gpu else "cpu", "--runtime-dir", f"{setup.folder}/run"]
    command = [*prefix, setup.program, "run", spec, *options]
    return running(command, cpus, setup.folder / "gpuwire.log", "gpuwire: ready")


def gpuwire_stats(setup: Setup) -> Any:
    """Reads the socket directly, since starting a client would blur the time of the reading."""
    with socket.socket(socket.AF_UNIX) as client, client.makefile("rb") as answer:
        client.settimeout(PATIENCE_S)
        client.connect(f"{setup.folder}/run/stats.sock")
        client.sendall(b"GET /stats HTTP/1.0\r\n\r\n")
        return json.loads(answer.read().partition(b"\r\n\r\n")[2])


@contextmanager
def testpmd(
    setup: Setup,
    devices: Sequence[str],
    commands: Sequence[str],
    cpus: list[int],
    prefix: Command = (),
) -> Iterator[Running]:
    """Assigns the devices to the CPUs in order. testpmd's main thread sleeps at its prompt."""
    count = len(cpus)
    lcores = ",".join(f"{lcore}@{cpu}" for lcore, cpu in enumerate([cpus[0], *cpus]))
    command = [*prefix, find(setup, "stdbuf"), "-oL", find(setup, "dpdk-testpmd")]
    command += [f"--lcores={lcores}", "--no-huge", "-m", "1024", "--no-pci", "--no-shconf"]
    command += ["--no-telemetry", *(f"--vdev={device}" for device in devices), "--", "-i"]
    command += [f"--nb-cores={count}", "--burst=64"]
    command += [f"--total-num-mbufs={16384 * count}", "--no-mlockall", "--no-numa", "--no-flush-rx"]
    with running(command, cpus, setup.folder / "testpmd.log", f"{PROMPT}|{NO_DRIVER}") as program:
        if NO_DRIVER in program.log.read_text(errors="replace"):
            raise NotMeasured(f"testpmd has no driver for {devices[0].partition(',')[0]}")
        for line in commands:
            if re.search(b"Bad arguments|Not all ports", program.ask(line, f".*{PROMPT}")[0]):
                raise RuntimeError(f"testpmd refuses '{line}': {program.log_ending}")
        yield program


def suricata(setup: Setup, cpus: list[int], prefix: Command) -> AbstractContextManager[Running]:
    config = setup.folder / "suricata.yaml"
    config.write_text((HERE / "suricata.yaml").read_text().replace("THREADS", str(len(cpus))))
    command = [*prefix, find(setup, "suricata"), "-c", config, "-S", HERE / "benchmark.rules"]
    command += ["-l", setup.folder, "--af-packet", "--init-errors-fatal"]
    return running(command, cpus, setup.folder / "suricata.log", "Engine started")
