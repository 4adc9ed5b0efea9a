"""`top`, on a daemon and on readings that the test makes up."""

import json
import os
import pty
import re
import socket
import subprocess
import termios
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import pcaps
from support.daemon import Daemon
from support.frames import get, segments
from support.program import GPUWIRE, TIMEOUT, gpuwire

SPEC = """version: 1
ports: {a: {driver: pcap, read: in.pcap}, b: {driver: pcap}}
pipelines:
  - name: web
    from: a
    stages:
      - http_filter:
          rules:
            - {name: idle, path: /idle, action: drop}
            - {name: rare, path: /rare, action: count}
            - {name: busy, path: /busy, action: drop}
      - forward: {to: b}
"""


def table(frame, title):
    """The rows under a title, in order, from their names to their numbers."""
    lines = frame.partition(f"\n{title} ")[2].partition("\n\n")[0].splitlines()[1:]
    return {name: numbers for name, *numbers in (re.split(r"  +", line) for line in lines)}


def number(text):
    return float(text.replace("k", "e3").replace("M", "e6").replace("G", "e9"))


@pytest.fixture
def daemon(folder):
    os.mkfifo(folder / "in.pcap")
    with Daemon(folder, SPEC) as running, (folder / "in.pcap").open("wb", buffering=0) as pipe:
        pipe.write(pcaps.pcap(segments(get(path) for path in ("/rare", "/busy", "/busy"))))
        running.stats_at_rest(3)
        yield running


def test_plain_frames(daemon):
    text = gpuwire(
        "top", "--interval=10ms", "--count=3", "--runtime-dir", daemon.runtime_dir
    ).stdout
    frames = text.split("gpuwire on the ")[1:]
    assert len(frames) == 3 and "\033" not in text
    assert table(frames[2], "PACKETS")["received"] == ["0.0", "3"]
    assert table(frames[2], "DROPS") == {"rule": ["0.0", "2"]}
    assert list(table(frames[2], "RULES")) == ["web/http_filter/busy", "web/http_filter/rare"]


def test_a_terminal_is_redrawn_within_its_size(daemon):
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (8, 30))
    command = [GPUWIRE, "top", "--interval=0.01", "--count=2", "--runtime-dir", daemon.runtime_dir]
    subprocess.run(command, stdout=terminal, env={"TERM": "vt100"}, timeout=TIMEOUT, check=True)
    shown = b""
    while shown.count(b"\033[J") < 2:
        shown += os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)
    frames = shown.decode().split("\033[H")[1:]
    assert [frame.count("\n") for frame in frames] == [7, 7]
    assert max(map(len, frames[0].split("\033[K\r\n"))) == 29


def reading(received, lost, rules):
    port = {"received": received, "received_bytes": 100 * received, "lost": {"no_buffer": lost}}
    return {
        "packets": {"received": received},
        "ports": {"a": port},
        "pipelines": {"p": {"stages": {"s": {"rules": rules}}}},
    }


def test_rates_rank_the_rules_and_survive_a_restart(folder):
    quiet = {f"q{n}": 1 for n in range(12)}
    readings = [
        reading(5_000_000, 0, {"old": 9000, "new": 0, **quiet}),
        reading(7_000_000, 500, {"old": 9010, "new": 100, **quiet}),
        reading(1000, 0, {}),
    ]

    def serve(listener):
        for stats in readings:
            with listener.accept()[0] as client:
                client.recv(4096)
                client.sendall(b"HTTP/1.0 200 OK\r\n\r\n" + json.dumps(stats).encode())
        listener.close()

    with socket.socket(socket.AF_UNIX) as listener, ThreadPoolExecutor(1) as thread:
        listener.bind(str(folder / "stats.sock"))
        listener.listen()
        listener.settimeout(20)
        thread.submit(serve, listener)
        done = gpuwire("top", "--interval", "0.01min", "--runtime-dir", folder, status=1)
    assert "is gpuwire running" in done.stderr
    first, restarted = done.stdout.split("gpuwire on the ")[1:]

    def counted(frame, rate):
        return pytest.approx(number(rate) * float(re.search(r"over (\S+) s", frame)[1]), rel=0.06)

    assert counted(first, table(first, "PACKETS")["received"][0]) == 2_000_000
    assert counted(first, table(first, "PORT")["a"][1]) == 2_000_000 * 800
    assert counted(first, table(first, "DROPS")["lost on a: no_buffer"][0]) == 500
    rules = list(table(first, "RULES"))
    assert rules[:2] == ["p/s/new", "p/s/old"] and rules[10:] == ["and 4 more"]
    assert counted(restarted, table(restarted, "PACKETS")["received"][0]) == 1000
