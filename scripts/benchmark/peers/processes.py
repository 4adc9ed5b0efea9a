"""Finding programs, and running them on chosen CPUs."""

import os
import re
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ..rows import NotMeasured, Setup

Command = Sequence[str | Path]
PATIENCE_S = 120


def usable_cpus() -> list[int]:
    return sorted(os.sched_getaffinity(0))


def find(setup: Setup, name: str) -> str:
    build = setup.program.parent
    folders = f"{build}/tests:{build}/tools:{os.environ['PATH']}:/usr/sbin"
    if path := shutil.which(name, path=folders):
        return os.path.abspath(path)
    raise NotMeasured(f"{name} was not found")


def confine_to(cpus: list[int] | None) -> Callable[[], None]:
    return lambda: os.sched_setaffinity(0, cpus or usable_cpus())


def output_of(command: Command, cpus: list[int] | None = None, seconds: float = 0) -> str:
    """`seconds` is how long the command is meant to run."""
    done = subprocess.run(
        command,
        capture_output=True,
        text=True,
        timeout=seconds + PATIENCE_S,
        preexec_fn=confine_to(cpus),
    )
    if done.returncode:
        words = " ".join(map(str, command))
        raise RuntimeError(f"{words} ended with status {done.returncode}: {done.stderr.strip()}")
    return done.stdout


@dataclass
class Running:
    process: "subprocess.Popen[bytes]"
    log: Path

    @property
    def log_ending(self) -> str:
        return self.log.read_text(errors="replace")[-1000:]

    def await_log(self, pattern: str, start: int = 0) -> re.Match[bytes]:
        deadline = time.monotonic() + PATIENCE_S
        while not (found := re.search(pattern.encode(), self.log.read_bytes()[start:], re.DOTALL)):
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(
                    f"{self.log.stem} never said '{pattern}', but: {self.log_ending}"
                )
            time.sleep(0.001)
        return found

    def ask(self, line: str, answer: str) -> re.Match[bytes]:
        start = self.log.stat().st_size
        assert self.process.stdin
        self.process.stdin.write(f"{line}\n".encode())
        return self.await_log(answer, start)


@contextmanager
def running(command: Command, cpus: list[int], log: Path, ready: str) -> Iterator[Running]:
    """Yields once the log matches `ready`."""
    with (
        log.open("w") as output,
        subprocess.Popen(
            command,
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            preexec_fn=confine_to(cpus),
        ) as process,
    ):
        try:
            program = Running(process, log)
            program.await_log(ready)
            yield program
        finally:
            process.kill()
