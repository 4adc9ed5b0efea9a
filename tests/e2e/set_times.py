"""Prints how long changes to a set take, and how many packets a second get into flow records.

Run it as root. GPUWIRE_BUILD and GPUWIRE_DEVICE apply as in the tests.
"""

import contextlib
import io
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

from support.daemon import Daemon
from support.frames import ether, ip4, patched, udp
from support.network import Network, passing
from support.program import GPUWIRE, pipeline
from support.taps import PORTS, FedDaemon

BANNING = "sets: {banned: {type: address}}\n" + pipeline(
    {"acl": {"rules": [{"src": {"set": "banned"}, "action": "drop"}]}}
)
RECORDING = f"""{PORTS}audit: {{file: eve.json, format: eve, events: flow, rate: 1000000}}
pipelines: [{{name: all, from: outside, stages: [forward: {{to: inside}}]}}]
"""
DATAGRAM = bytes(ether() / ip4() / udp() / bytes(18))


def sent_by(number):
    return patched(DATAGRAM, 26, (11 << 24 | number).to_bytes(4, "big"))


def address(number):
    return f"11.{number >> 16}.{number >> 8 & 255}.{number & 255}\n"


def seconds_to_ban(daemon, ends, numbers):
    """From the end of the command's input, so without the time that Linux takes to start it."""
    command = [GPUWIRE, "set", "add", "banned", "-", "--runtime-dir", daemon.runtime_dir]
    text = "".join(map(address, numbers)).encode()
    probe = [sent_by(numbers[-1])]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as adding:
        time.sleep(0.1)
        began = time.monotonic()
        adding.stdin.write(text)
        adding.stdin.close()
        while passing(*ends, probe):
            assert time.monotonic() - began < 60
            time.sleep(0.0002)
        return time.monotonic() - began


def time_sets(folder):
    network = Network()
    try:
        network.build((1, 1))
        ends = network.tap(network.client, "c0"), network.tap(network.server, "s0")
        with Daemon(folder, BANNING, network.box.prefix) as daemon:
            million = seconds_to_ban(daemon, ends, range(1_000_000))
            ones = [seconds_to_ban(daemon, ends, [1_000_000 + n]) * 1e3 for n in range(30)]
    finally:
        network.remove()
    return (
        f"a million entries are in force after {million:.2f} s\n"
        f"one more: median {median(ones):.1f} ms, at most {max(ones):.1f} ms"
    )


def time_flow_records(folder, flows=100_000, laps=30):
    with FedDaemon(folder, RECORDING) as daemon:
        seconds = daemon.pour([sent_by(number) for number in range(flows)], laps)
        lost = daemon.stats_at_rest(daemon.fed)["taps"]["audit"]["lost"]["ring_full"]
    recorded = daemon.fed - lost
    with (folder / "eve.json").open() as log:
        assert json.loads(log.readline())["event_type"] == "flow"
    offered = flows * laps / seconds / 1e6
    return f"flow records count {recorded / seconds / 1e6:.2f} of {offered:.2f} Mpps"


if __name__ == "__main__":
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    for measure in time_sets, time_flow_records:
        with tempfile.TemporaryDirectory() as name, contextlib.redirect_stdout(io.StringIO()):
            result = measure(Path(name))
        print(result)
