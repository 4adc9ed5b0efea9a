"""The kernels under compute-sanitizer: in a replay, and in a daemon on xdp and on ConnectX queues.

Each scenario also runs without the sanitizer, and so on the CPU engine too. It checks that the
features that it is for have run, since a sanitizer finds nothing in code that is not reached.
"""

import ctypes
import os
import random
import shutil
import signal
import socket
import struct
from contextlib import suppress

import pytest

from support import connectx, usual_requests
from support.daemon import Daemon, wait_until
from support.frames import ether, get, ip4, numbered, patched, segment, tcp
from support.match_cases import FRAMES
from support.program import DEVICE, ON_GPU, PORTS, ROOT, TIMEOUT, pipeline, replay_on, with_engine
from support.replies import echo
from support.streams import Connection, client_hello, pieces
from support.taps import frames_in

CLEAN = {"memcheck": "ERROR SUMMARY: 0 errors", "racecheck": "0 hazards displayed (0 errors"}

# racecheck slows a replay many times over, and other tests take turns on the GPU meanwhile.
SLOWED_S = 3 * TIMEOUT
SLOWED = os.environ | {"GPUWIRE_WORKER_LIFETIME": str(SLOWED_S)}

REPLAYED = f"""{PORTS}pipelines:
  - {{name: reflect, from: outside, match: {{protocol: udp}},
     stages: [forward: {{to: outside, swap_mac: true}}]}}
  - name: web
    from: outside
    match: {{ethertype: [ipv4, ipv6, 0x88b5]}}
    stages:
      - respond: {{address: [203.0.113.9], icmp_echo: true, rate: none,
                  http: {{/: "{ROOT}/pipelines/responder.html"}}}}
      - checksum: {{on_bad: fix}}
      - http_filter:
          rules:
            - {{path: /admin*, action: drop}}
            - {{host: .evil.example, header: {{A: b*}}, action: drop, enforce: false}}
      - tls_filter: {{rules: [{{sni: evil.example, action: reset}}]}}
      - acl: {{rules: [{{dst_port: 7, action: reset}}]}}
      - content_filter: {{rules: [{{contains: [top secret, xy], action: reset}}]}}
      - forward: {{to: inside}}
"""

LIVE = """pipelines:
  - {name: timed, from: outside, match: {ethertype: 0x9000},
     stages: [forward: {to: inside, schedule: {delay: 20ms}}]}
  - name: rest
    from: outside
    stages:
      - capture: {file: seen.pcapng}
      - respond: {address: [203.0.113.2, "2001:db8::2"], icmp_echo: true, rate: none}
      - forward: {to: inside}
"""


@pytest.fixture(params=["none", *CLEAN])
def sanitizer(request, folder):
    """What to put before the program. Afterwards, the tool's report must be clean."""
    tool, log = request.param, folder / "sanitizer.log"
    if tool == "none":
        yield []
        return
    if not ON_GPU or not shutil.which("compute-sanitizer"):
        pytest.skip("needs a GPU and compute-sanitizer")
    # The daemon and the NIC model learn what memory can do from CUDA calls that may fail.
    options = ["--report-api-errors", "no"] if tool == "memcheck" else []
    yield [
        "compute-sanitizer",
        "--tool",
        tool,
        *options,
        "--error-exitcode",
        "9",
        "--log-file",
        log,
    ]
    report = log.read_text()
    assert CLEAN[tool] in report, report[:4000]


def page_request():
    """A SYN and its request. A replay's secret is fixed, so another replay gives the cookie."""

    def to_responder(**fields):
        return ether() / ip4(dst="203.0.113.9") / tcp(**fields)

    syn = bytes(to_responder(flags="S", seq=0, options=[("MSS", 1460)]))
    (cookie,) = struct.unpack_from(">I", replay_on("cpu", REPLAYED, [syn]).frames[0], 38)
    return [syn, bytes(to_responder(seq=1, ack=(cookie + 1) % 2**32) / get())]


@pytest.mark.parametrize("layout", ["fused", "split"])
def test_a_replay_through_every_stage_that_judges(sanitizer, layout):
    frames = [bytes(frame) for frame in FRAMES.values()]
    frames += [segment(get("/x/../admin")), segment(get("/", "a.evil.example", "A: bc\r\n") * 2)]
    frames += [patched(segment(bytes(1400)), 50, b"\1\2")] * 8
    frames += [echo(4, 1001, dst="203.0.113.9")[0], *page_request()]
    frames = frames * 20 + numbered(600) + [bytes(ether() / ip4(len=0) / tcp()) + bytes(250_000)]
    for stream in (get("/" + "./" * 3000 + "admin"), client_hello("evil.example"), b"a top secret"):
        parts = Connection().open(*pieces(stream, len(stream) // 5))
        frames += [parts[0], *parts[:0:-1], *Connection().open(*pieces(stream, len(stream) // 3))]
    spec = f"engine: {{layout: {layout}}}\n{REPLAYED}"
    result = replay_on(DEVICE, spec, frames, prefix=sanitizer, timeout=SLOWED_S, env=SLOWED)

    assert result.raw == replay_on("cpu", REPLAYED, frames).raw
    assert {"http_filter", "tls_filter", "content_filter"} <= set(result.column("stage"))
    assert result.column("reply").count("echo") == 20
    assert sum(b"HTTP/1.1 200 OK" in frame for frame in result.frames) == 20


@pytest.mark.parametrize(
    ("name", "connections"), [("batches", 40), ("literals last", 30), ("lone packets", 10)]
)
def test_a_replay_along_the_fast_paths(sanitizer, name, connections):
    frames = usual_requests.traffic(random.Random(1), connections)
    spec = usual_requests.spec(usual_requests.STAGES[name])
    result = replay_on(DEVICE, spec, frames, prefix=sanitizer, timeout=SLOWED_S, env=SLOWED)

    assert result.raw == replay_on("cpu", spec, frames).raw
    assert "rule" in result.column("reason")


class WrappedDaemon(Daemon):
    """compute-sanitizer runs the daemon as a child, so signals go to the owner of its socket.

    They go to its main thread, since the threads that the sanitizer adds do not block them.
    """

    def signal(self, number):
        with socket.socket(socket.AF_UNIX) as client:
            client.connect(str(self.runtime_dir / "control.sock"))
            credentials = client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        process = struct.unpack("3i", credentials)[0]
        ctypes.CDLL(None).tgkill(process, process, number)

    def stop(self):
        self.signal(signal.SIGTERM)
        assert self.process.wait(TIMEOUT) == 0, self.log

    def kill(self):
        with suppress(OSError):  # it has ended, or never listened
            self.signal(signal.SIGKILL)
        super().kill()


def reply_capture_and_schedule(network, folder, ports, prefix, layout):
    """Sends four bursts of 128 frames, awaits each, and returns the statistics."""
    bursts = 4
    requests, replies = zip(*(echo(v, n) for v in (4, 6) for n in (0, 9, 56, 1401)), strict=True)
    plain = numbered(60, 333)
    timed = [patched(frame, 12, b"\x90\0") for frame in numbered(60, 777)]
    client, server = network.tap(network.client, "c0"), network.tap(network.server, "s0")
    spec = with_engine(ports + LIVE, layout=layout, flows=4096, stall_timeout="1min")
    with WrappedDaemon(folder, spec, prefix) as daemon:
        for _ in range(bursts):
            client.send([*timed, *requests, *plain])
            assert sorted(client.receive(len(replies))) == sorted(replies)
            assert sorted(server.receive(len(plain + timed))) == plain + timed

        # The workers have 200 ms to stop, so they must have nothing left to do by then.
        def all_timed():
            error = daemon.stats()["pipelines"]["timed"]["schedule"]["error"]
            return sum(error.values()) - error["sum_ns"] == bursts * len(timed)

        wait_until(all_timed)
        stats = daemon.stats_at_rest(bursts * len([*timed, *requests, *plain]))

    assert stats["engine"]["device"] == DEVICE[:3]
    assert stats["packets"]["responded"] == bursts * len(replies)
    assert sorted(frames_in(folder / "seen.pcapng")) == sorted(bursts * [*requests, *plain])
    return stats


@pytest.mark.parametrize("layout", ["fused", "split"])
def test_a_daemon_on_xdp_queues(sanitizer, network, folder, layout):
    reply_capture_and_schedule(network, folder, PORTS, [*network.box.prefix, *sanitizer], layout)


def test_a_sender_on_its_own_in_short_steps(sanitizer, network, folder, ends):
    """No frame needs more than a descriptor, and enough pass for the sender to reclaim."""
    client, server = ends
    frames = numbered(300)
    spec = with_engine(pipeline(), layout="split", stall_timeout="1min")
    with WrappedDaemon(folder, spec, [*network.box.prefix, *sanitizer]) as daemon:
        for _ in range(4):
            client.send(frames)
            assert server.receive(len(frames)) == frames
        assert daemon.stats_at_rest(1200)["packets"]["forwarded"] == 1200


def test_a_daemon_on_connectx_queues(sanitizer, network, folder):
    """The model reaches GPU memory by CUDA calls, which could wait for the sanitizer's kernel."""
    nics = connectx.Nics(network, folder)
    wires = [{"wire": name, "write": None} for name in ("b0", "b1")]
    prefix = [*nics.configure(*wires, delays=False), *sanitizer]
    nics.start_reading()
    # The ring holds all bursts, since a slow kernel posts its buffers again only later.
    ports = connectx.ports(ring_size=1024, memory="host")
    stats = reply_capture_and_schedule(network, folder, ports, prefix, "fused")

    report = nics.report()
    assert report["violation"] is None
    assert report["devices"]["n1"]["waits"] == stats["pipelines"]["timed"]["packets"] > 0
