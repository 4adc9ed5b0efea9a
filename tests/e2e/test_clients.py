"""The sockets: clients that misbehave or come early, and sockets that systemd passes."""

import os
import random
import socket
from contextlib import ExitStack, suppress

import pytest

from support import pcaps
from support.daemon import Daemon, wait_until
from support.frames import numbered
from support.tools import preloaded

SPEC = """version: 1
ports: {a: {driver: pcap, read: in.pcap}}
pipelines: [{name: all, from: a, stages: [forward: {to: a}]}]
"""
MAX_CLIENTS = 256
REQUEST = b"GET /metrics HTTP/1.1\r\nHost: x\r\n\r\n"


@pytest.fixture
def daemon(folder):
    os.mkfifo(folder / "in.pcap")
    with Daemon(folder, SPEC) as running:
        yield running


@pytest.fixture
def connect(daemon):
    with ExitStack() as stack:

        def client(data):
            made = stack.enter_context(socket.socket(socket.AF_UNIX))
            made.connect(str(daemon.socket))
            made.settimeout(20)
            with suppress(ConnectionError):
                made.sendall(data)
            return made

        yield client


def is_closed(client):
    client.setblocking(False)
    try:
        return client.recv(1) == b""
    except BlockingIOError:
        return False
    except ConnectionResetError:
        return True


def descriptors(daemon):
    return len(os.listdir(f"/proc/{daemon.process.pid}/fd"))


def test_more_stuck_clients_than_the_limit_lock_no_one_out(daemon, connect, folder):
    stuck = [connect(b"GET /sta" if n % 2 else b"") for n in range(3 * MAX_CLIENTS)]
    assert daemon.request("/healthz") == (200, "ok\n")
    # The newest are still there, so that answer did not have to wait for their timeout.
    closed = [is_closed(client) for client in stuck]
    assert closed == [True] * (2 * MAX_CLIENTS + 1) + [False] * (MAX_CLIENTS - 1)

    with (folder / "in.pcap").open("wb", buffering=0) as pipe:
        pipe.write(pcaps.pcap(numbered(1000)))
        assert daemon.stats_at_rest(1000)["packets"]["forwarded"] == 1000
        daemon.stop()


def test_clients_that_ask_and_never_read(daemon, connect):
    deaf = [connect(REQUEST * 500) for _ in range(20)]
    assert daemon.request("/healthz") == (200, "ok\n")
    assert deaf[0].recv(12) == b"HTTP/1.1 200"


def test_garbage_is_refused_and_leaves_nothing_open(daemon, connect):
    idle = descriptors(daemon)
    long_head = connect(b"GET /stats HTTP/1.1\r\nX: " + b"a" * 40_000 + b"\r\n\r\n")
    assert long_head.recv(12) == b"HTTP/1.1 431"
    garbage = [random.Random(seed).randbytes(50_000) for seed in range(50)]
    garbage += [
        bytes(100_000),
        b"GET /" + b"%00" * 30_000,
        b"POST /stats HTTP/1.1\r\nContent-Length: 99999999999\r\n\r\nx",
        b"GET /stats HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n",
        REQUEST,
    ]
    clients = [connect(data) for data in garbage]
    assert daemon.request("/healthz") == (200, "ok\n")
    for client in [long_head, *clients]:
        client.close()
    wait_until(lambda: descriptors(daemon) <= idle + 1)  # the pipe may have been opened since


def passing(listener):
    """Options for a daemon that gets the socket the way systemd would pass it."""
    script = 'LISTEN_PID=$$ LISTEN_FDS=1 exec "$@" 3<&0 </dev/null'
    return {"prefix": ["sh", "-c", script, "sh"], "stdin": listener}


def test_a_passed_stats_socket_is_served_and_left_in_place(folder):
    os.mkfifo(folder / "in.pcap")
    (folder / "run").mkdir()
    with socket.socket(socket.AF_UNIX) as listener, socket.socket(socket.AF_UNIX) as early:
        listener.bind(str(folder / "run/stats.sock"))
        listener.listen()
        early.connect(listener.getsockname())
        early.settimeout(20)
        early.sendall(REQUEST)
        with Daemon(folder, SPEC, **passing(listener)) as daemon:
            assert early.recv(12) == b"HTTP/1.1 200"
    assert daemon.socket.exists()


def test_a_passed_socket_of_the_wrong_kind(folder):
    os.mkfifo(folder / "in.pcap")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as datagrams:
        daemon = Daemon(folder, SPEC, **passing(datagrams))
        assert daemon.start_and_stop() == 1
    assert "needs ListenStream= and Accept=no" in daemon.log


def test_a_socket_accepts_clients_from_the_moment_that_it_appears(folder):
    os.mkfifo(folder / "in.pcap")
    stage = "assemble: {name: iq, sequence: {offset: 0, bytes: 4}, payload: {offset: 4, bytes: 4}}"
    spec = SPEC.replace("forward: {to: a}", stage)
    in_order = {
        "blocks.sock": (socket.SOCK_SEQPACKET, 0o660),
        "control.sock": (socket.SOCK_STREAM, 0o600),
        "stats.sock": (socket.SOCK_STREAM, 0o666),
    }
    daemon = Daemon(folder, spec, env=preloaded("slow_listen", folder))
    try:
        for name, (kind, mode) in in_order.items():
            path = daemon.runtime_dir / name
            wait_until(path.exists)
            with socket.socket(socket.AF_UNIX, kind) as client:
                client.connect(str(path))
            assert path.stat().st_mode & 0o777 == mode
        daemon.stop()
    finally:
        daemon.kill()
    assert not any(path.is_socket() for path in daemon.runtime_dir.iterdir())
