"""A daemon that is fed through a pipe, and the readers of its taps."""

import os
import re
import signal
import subprocess
import time
from contextlib import suppress

from support import pcaps
from support.daemon import Daemon
from support.program import GPUWIRE, TIMEOUT

PORTS = """version: 1
ports:
  outside: {driver: pcap, read: in.pcap, unmatched: drop}
  inside: {driver: pcap, write: /dev/null, mtu: 1500}
"""


class FedDaemon(Daemon):
    def __init__(self, folder, spec, prefix=(), link=pcaps.ETHERNET):
        os.mkfifo(folder / "in.pcap")
        self._header = pcaps.pcap([], nanoseconds=True, link=link)
        self._pipe = os.open(folder / "in.pcap", os.O_RDWR)
        os.write(self._pipe, self._header)
        self._traces = []
        self.fed = 0
        super().__init__(folder, spec, prefix)

    def __exit__(self, *failure):
        try:
            super().__exit__(*failure)
        finally:
            os.close(self._pipe)
            for trace in self._traces:
                with suppress(subprocess.TimeoutExpired):  # it ends by itself after the daemon
                    trace.wait(10)
                trace.kill()
                trace.communicate()

    def pour(self, frames, laps=1):
        """Returns the seconds that the pipe took."""
        records = pcaps.pcap(frames, nanoseconds=True)[len(self._header) :]
        began = time.monotonic()
        with open(self._pipe, "wb", closefd=False) as pipe:
            pipe.writelines([records] * laps)
        self.fed += laps * len(frames)
        return time.monotonic() - began

    def feed(self, frames):
        """Returns the statistics once all have been judged."""
        self.pour(frames)
        return self.stats_at_rest(self.fed)

    def trace(self, *options):
        """Returns once the workers follow it."""
        command = [GPUWIRE, "trace", "--runtime-dir", self.runtime_dir, *map(str, options)]
        trace = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, bufsize=0)
        self._traces.append(trace)
        assert trace.stderr.readline() == b"gpuwire: tracing\n"
        return trace


def finish(trace, interrupt=False):
    """Returns the output, and the packets shown and lost."""
    if interrupt:
        trace.send_signal(signal.SIGINT)
    output, summary = trace.communicate(timeout=TIMEOUT)
    assert trace.returncode == 0, summary
    return output, *map(int, re.search(rb"(\d+) packets? shown, (\d+) lost", summary).groups())


def series(path):
    """A file and those rotated from it, the oldest first."""
    return [*sorted(path.parent.glob(f"{path.stem}-*{path.suffix}")), path]


def frames_in(*paths):
    return [record.data for path in paths for record in pcaps.read(path.read_bytes())]
