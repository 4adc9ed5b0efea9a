"""What must not hold up the supervisor's loop: clients, a blocked log, a lack of descriptors."""

import fcntl
import json
import os
import re
import resource
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from support.daemon import Daemon, wait_until
from support.program import DEVICE, GPUWIRE, pipeline

SPEC = """version: 1
ports: {a: {driver: pcap, read: in.pcap}}
pipelines: [{name: all, from: a, stages: [STAGES forward: {to: a}]}]
"""
PLAIN = SPEC.replace("STAGES", "")


class Manager:
    """Stands in for systemd, and counts how often the watchdog is fed."""

    def __init__(self, address):
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.socket.bind(re.sub("^@", "\0", address))
        self.env = os.environ | {"NOTIFY_SOCKET": address}
        self.feeds = 0
        self.reader = threading.Thread(target=self._read)

    def _read(self):
        while message := self.socket.recv(4096):
            self.feeds += message == b"WATCHDOG=1"

    def await_feeds(self, count=3):
        goal = self.feeds + count
        wait_until(lambda: self.feeds >= goal)

    def __enter__(self):
        self.reader.start()
        return self

    def __exit__(self, *_):
        self.socket.shutdown(socket.SHUT_RDWR)
        self.reader.join()
        self.socket.close()


@pytest.fixture
def manager(folder):
    os.mkfifo(folder / "in.pcap")
    with Manager(str(folder / "notify")) as made:
        yield made


@pytest.fixture
def connect():
    with ExitStack() as stack:

        def client(path, route=None):
            made = stack.enter_context(socket.socket(socket.AF_UNIX))
            made.connect(str(path))
            made.settimeout(60)
            if route:
                with suppress(ConnectionError):
                    made.sendall(f"GET {route} HTTP/1.0\r\n\r\n".encode())
            return made

        yield client


def body_of(client):
    return b"".join(iter(lambda: client.recv(1 << 20), b"")).partition(b"\r\n\r\n")[2]


def many_rules(count, name_length):
    rules = [
        {"name": f"{n}".rjust(name_length, "r"), "dst_port": n + 1, "action": "drop"}
        for n in range(count)
    ]
    return SPEC.replace("STAGES", json.dumps({"acl": {"rules": rules}}) + ",")


def loop_seconds(daemon):
    """How long the main thread has had a core."""
    task = Path(f"/proc/{daemon.process.pid}/task/{daemon.process.pid}")
    fields = (task / "stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def test_a_crowd_of_scrapes_is_answered_while_the_watchdog_is_fed(folder, manager, connect):
    with Daemon(folder, many_rules(30_000, 20), env=manager.env) as daemon:
        crowd = [connect(daemon.socket, ("/stats", "/metrics")[n % 2]) for n in range(250)]
        assert daemon.request("/healthz") == (200, "ok\n")
        manager.await_feeds()
        daemon.reload(many_rules(30_000, 21))
        stats, metrics = body_of(crowd[-2]), body_of(crowd[-1])
    assert len(json.loads(stats)["pipelines"]["all"]["stages"]["acl"]["rules"]) == 30_000
    assert metrics.count(b"\ngpuwire_rule_hits_total{") == 30_000


def test_unread_answers_are_given_up_for_newer_ones(folder, manager, connect):
    """Each client has an answer of its own, since it asks once the last has begun to get one."""
    with Daemon(folder, many_rules(30_000, 60)) as daemon:
        whole = len(body_of(connect(daemon.socket, "/metrics")))
        deaf = []
        for _ in range((32 << 20) // whole + 2):
            deaf.append(connect(daemon.socket, "/metrics"))
            assert deaf[-1].recv(12, socket.MSG_PEEK).endswith(b" 200")
        assert len(body_of(deaf[0])) < whole == len(body_of(deaf[-1]))


def test_clients_that_wait_for_an_answer_lock_no_one_out(folder, manager, connect):
    with Daemon(folder, many_rules(30_000, 20)) as daemon:
        for _ in range(700):
            connect(daemon.socket, "/stats")
        assert daemon.request("/healthz") == (200, "ok\n")
        connect(daemon.socket, "/metrics")  # which the daemon's end meets


def limit_descriptors(daemon, limit):
    hard = resource.prlimit(daemon.process.pid, resource.RLIMIT_NOFILE)[1]
    return resource.prlimit(daemon.process.pid, resource.RLIMIT_NOFILE, (limit, hard))[0]


def leave_no_descriptor(daemon, manager):
    """A lower limit would also fail poll() on those that are open, which CUDA does not survive."""
    # After "ready", sd-event opens the boot id to set its first timer. If that descriptor were
    # counted as used, it would be free afterwards. A feed shows that the timer has been set.
    manager.await_feeds(1)
    used = set(map(int, os.listdir(f"/proc/{daemon.process.pid}/fd")))
    return limit_descriptors(daemon, min(set(range(len(used) + 1)) - used))


@pytest.mark.parametrize("name", ["stats.sock", "control.sock"])
def test_without_a_free_descriptor_clients_wait_and_the_loop_rests(folder, manager, connect, name):
    with Daemon(folder, PLAIN, env=manager.env) as daemon:
        usual = leave_no_descriptor(daemon, manager)
        client = connect(daemon.runtime_dir / name, "/healthz")
        wait_until(lambda: "cannot accept a client: Too many open files" in daemon.log)
        began, busy = time.monotonic(), loop_seconds(daemon)
        manager.await_feeds(10)
        assert loop_seconds(daemon) - busy < (time.monotonic() - began) / 4
        limit_descriptors(daemon, usual)
        assert client.recv(4096)
    assert daemon.log.count("cannot accept") == 1


def test_links_are_followed_without_a_free_descriptor(network, folder, manager):
    with Daemon(folder, pipeline(), network.box.prefix, env=manager.env) as daemon:
        usual = leave_no_descriptor(daemon, manager)
        network.box.run("ip link set b1 down")
        wait_until(lambda: "port inside: the link is down" in daemon.log)
        limit_descriptors(daemon, usual)


def test_scrapers_leave_descriptors_for_a_reload(folder, manager, connect):
    with Daemon(folder, PLAIN) as daemon:
        limit_descriptors(daemon, len(os.listdir(f"/proc/{daemon.process.pid}/fd")) + 60)
        for _ in range(200):
            connect(daemon.socket)
        assert daemon.request("/healthz") == (200, "ok\n")
        daemon.reload()


def test_a_manager_that_does_not_read_holds_nothing_up(folder):
    os.mkfifo(folder / "in.pcap")
    deaf = Manager(f"@gpuwire-test-{os.getpid()}")
    filler = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
    with filler, Daemon(folder, PLAIN, env=deaf.env) as daemon:
        with suppress(BlockingIOError):
            while True:
                filler.sendto(b".", deaf.socket.getsockname())
        time.sleep(0.3)  # for a feed to fall due
        assert daemon.request("/healthz") == (200, "ok\n")
        with deaf:
            deaf.await_feeds()


class DaemonWithPipe(Daemon):
    """Its standard error is a pipe of one page, which is full until `drain` is called."""

    def __init__(self, folder, env):
        self.spec, self.runtime_dir = folder / "spec.yaml", folder / "run"
        self.socket, self._log = self.runtime_dir / "stats.sock", folder / "log"
        self._log.touch()
        self.write_spec(PLAIN)
        self.pipe, writing = os.pipe()
        os.write(writing, b"\n" * fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, 4096))
        os.set_blocking(self.pipe, False)
        options = ["--device", DEVICE, "--runtime-dir", self.runtime_dir]
        command = [GPUWIRE, "run", self.spec, *options]
        self.process = subprocess.Popen(command, stderr=writing, env=env)
        os.close(writing)

    def __enter__(self):
        return self

    def drain(self):
        with self._log.open("ab") as log, suppress(BlockingIOError):
            while text := os.read(self.pipe, 1 << 16):
                log.write(text)
        return self.log


def test_a_full_log_holds_up_neither_the_loop_nor_the_end(folder, manager):
    with DaemonWithPipe(folder, manager.env) as daemon:
        manager.await_feeds()
        daemon.reload()
        assert daemon.request("/healthz") == (200, "ok\n")
        manager.await_feeds()
    os.close(daemon.pipe)


def test_log_lines_wait_and_those_without_room_are_counted(folder, manager):
    """Each refusal logs some 300 bytes, and the queue holds a mebibyte."""
    reloads = 5000
    with DaemonWithPipe(folder, manager.env) as daemon:
        manager.await_feeds()
        daemon.spec.write_text(PLAIN.replace("to: a", "to: a, " + "x" * 900 + ": 1"))
        for _ in range(reloads):
            assert daemon.ask_control({"verb": "reload"})["status"] == 2
        lost = wait_until(lambda: re.search(r"lines lost: (\d+)", daemon.drain()))
        assert "gpuwire: ready" in daemon.log
        assert daemon.log.count("the reload is refused") + int(lost[1]) == reloads
    os.close(daemon.pipe)
