"""Sending at a time. Live tests check only that nothing leaves early, which no load can cause."""

import json
import os
import time

import pytest

from support import pcaps
from support.connectx import Nics, ports
from support.daemon import Daemon, wait_until
from support.frames import numbered, patched
from support.program import DEVICE, ON_GPU, PORTS, ROOT, gpuwire, in_layout, replay
from support.tools import run

START = 1_700_000_000_000_000_000
US, MS = 10**3, 10**6
FILES = """version: 1
ports:
  outside: {driver: pcap, read: in.pcap, mtu: 1500}
  inside: {driver: pcap, write: out.pcap, mtu: 1500}
"""


def spec_of(head, *schedules):
    """Pipeline N takes the frames of kind N, and the last takes the rest at once."""
    pipelines = [
        {
            "name": f"p{kind}",
            "from": "outside",
            "match": {"ethertype": 0x9000 + kind},
            "stages": [{"forward": {"to": "inside", "schedule": schedule}}],
        }
        for kind, schedule in enumerate(schedules)
    ]
    pipelines.append({"name": "rest", "from": "outside", "stages": [{"forward": {"to": "inside"}}]})
    return f"{head}pipelines: {json.dumps(pipelines)}\n"


def of_kind(kind, count, length=60):
    return [patched(frame, 12, bytes([0x90, kind])) for frame in numbered(count, length)]


def only(kind, frames):
    return [frame for frame in frames if frame[13] == kind]


def tai_ns():
    return time.clock_gettime_ns(time.CLOCK_TAI)


def test_replay_writes_the_scheduled_times():
    # A schedule, and for each frame of 125 bytes when it comes and goes, in microseconds.
    cases = [
        ({"delay": "250us"}, [(0, 250), (10, 260), (5, 260)]),
        ({"rate": "1000pps"}, [(0, 0), (0, 1000), (1500, 2000), (9000, 9000), (9001, 10000)]),
        ({"rate": "8Mbit"}, [(0, 0), (1, 125), (2, 250)]),
        ({"period": "500us", "offset": "100us"}, [(0, 100), (100, 100), (101, 600), (1099, 1100)]),
        ({"delay": "1ms", "limit": 2}, [(0, 1000), (1, 1001), (2, None), (1000, 2000)]),
    ]
    frames, expected = [], []
    for kind, (_, times) in enumerate(cases):
        for frame, (comes, goes) in zip(of_kind(kind, len(times), 125), times, strict=True):
            frames.append(pcaps.Record(frame, START + comes * US))
            expected += [] if goes is None else [(frame, START + goes * US)]
    thirds, plain = of_kind(5, 3001), numbered(1)
    expected += [(plain[0], START)]
    spec = spec_of(PORTS, *(schedule for schedule, _ in cases), {"rate": "3Mpps"})
    result = replay(spec, frames + plain + thirds, out="out.pcap")

    written = [(record.data, record.time_ns) for record in result.records]
    assert written[: len(expected)] == expected
    assert abs(written[-1][1] - START - MS) <= 1  # fractions of a nanosecond add up
    assert [reason for reason in result.column("reason") if reason] == ["schedule_full"]
    assert result.verdicts[0]["send_time"] == 1_700_000_000.00025


@pytest.mark.parametrize(
    ("schedule", "complaint"),
    [
        ({"limit": 5}, "needs one of 'rate', 'delay' or 'period'"),
        ({"rate": "1pps", "delay": "1s"}, "both 'rate' and 'delay'"),
        ({"delay": "1s", "offset": "1us"}, "offset needs 'period'"),
        ({"period": "1ms", "offset": "1ms"}, "less than the period"),
        ({"rate": "10"}, "rate cannot be '10'"),
        ({"period": "0us"}, "period cannot be '0us'"),
        ({"delay": "1s", "limit": 0}, "limit cannot be"),
        ({"delay": "1s", "on_late": "wait"}, "on_late cannot be"),
        ("1ms", "schedule"),
    ],
)
def test_a_bad_schedule_is_refused(schedule, complaint, folder):
    (folder / "spec.yaml").write_text(spec_of(PORTS, schedule))
    assert complaint in gpuwire("check", folder / "spec.yaml", status=2).stderr


def test_too_many_schedules_are_refused(folder):
    (folder / "spec.yaml").write_text(spec_of(PORTS, *[{"delay": "1s"}] * 9))
    assert "at most 8 schedules" in gpuwire("check", folder / "spec.yaml", status=2).stderr


def test_lines_that_share_a_port_merge_by_time_and_files_are_drained(folder):
    schedules = [{"rate": "10kpps"}, {"rate": "7kpps"}, {"period": "20ms", "offset": "3ms"}]
    kinds = [of_kind(kind, 1500, 60 + 701 * kind) for kind in range(3)]
    frames = [frame for three in zip(*kinds, strict=True) for frame in three]
    (folder / "in.pcap").write_bytes(pcaps.pcap(frames))
    (folder / "spec.yaml").write_text(in_layout(spec_of(FILES, *schedules)))
    began = tai_ns()
    gpuwire("run", folder / "spec.yaml", "--device", DEVICE, "--runtime-dir", folder)
    records = pcaps.read((folder / "out.pcap").read_bytes())

    assert [only(kind, [record.data for record in records]) for kind in range(3)] == kinds
    times = [[r.time_ns for r in records if r.data[13] == kind] for kind in range(3)]
    assert began < min(map(min, times)) and max(map(max, times)) < tai_ns()
    assert min(b - a for a, b in zip(times[0], times[0][1:], strict=False)) == 100 * US
    assert {time_ns % (20 * MS) for time_ns in times[2]} == {3 * MS}
    last = [record.time_ns for record in records[-500:]]  # when no more were coming
    assert last == sorted(last)


def test_waiting_packets_hold_up_nothing_and_are_accounted_for(network, folder):
    client, server = network.tap(network.client, "c0"), network.tap(network.server, "s0")
    schedules = [{"delay": "1min", "limit": 5000}, {"delay": "20ms", "limit": 200}]
    parked, delayed, plain = of_kind(0, 5200), of_kind(1, 2400, 1514), numbered(26)
    with Daemon(folder, spec_of(PORTS, *schedules), network.box.prefix) as daemon:
        for at, frame in enumerate(plain):  # more wait than the receive ring has buffers
            client.send([*parked[200 * at : 200 * at + 200], frame])
            assert server.receive(1) == [frame]
        assert "needs a restart" in daemon.reload(spec_of(PORTS, schedules[0]), status=2).stderr
        daemon.reload(spec_of(PORTS, schedules[0], schedules[1] | {"delay": "21ms"}))
        for at in range(0, len(delayed), 200):  # more than two laps of the pool
            began = tai_ns()
            client.send(delayed[at : at + 200])
            first = server.receive(1)
            assert tai_ns() - began >= 21 * MS
            assert first + server.receive(199) == delayed[at : at + 200]

        def counted():
            stats = daemon.stats()
            error = stats["pipelines"]["p1"]["schedule"]["error"]
            return sum(error.values()) - error["sum_ns"] == 2400 and stats

        stats = wait_until(counted)
        metrics = daemon.request("/metrics")[1]
        daemon.process.terminate()
        assert daemon.process.wait(20) == 0

    waiting = stats["pipelines"]["p0"]["schedule"]
    assert (waiting["packets"], waiting["overflow"]) == (5000, 200)
    assert stats["drops"]["schedule_full"] == 200
    assert 'gpuwire_schedule_error_seconds_count{pipeline="p1"} 2400\n' in metrics
    summary = " ".join(daemon.log.split())
    for count in ("received 7626", "forwarded 2426", "dropped 5200", "stopped 5000"):
        assert count in summary
    if not ON_GPU:
        run("promtool", "check", "metrics", input=metrics)


def test_late_packets_are_counted_and_sent_or_dropped(folder):
    """The output is a pipe that no one reads, until the frames behind a full ring are late."""
    late = {"delay": "500ms", "tolerance": "1ms", "limit": 10000}
    spec = spec_of(FILES, late, late | {"on_late": "drop"}, {"delay": "1min"})
    frames = [*of_kind(0, 9000), *of_kind(1, 100), *of_kind(2, 1)]  # the last keeps it running
    (folder / "in.pcap").write_bytes(pcaps.pcap(frames))
    os.mkfifo(folder / "out.pcap")
    with (
        open(os.open(folder / "out.pcap", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe,
        Daemon(folder, spec) as daemon,
    ):

        def late_in(pipeline):
            return daemon.stats()["pipelines"][pipeline]["schedule"]["late"]

        os.set_blocking(pipe.fileno(), True)
        wait_until(lambda: late_in("p1") == 100)
        written = pcaps.read(pipe.read(len(pcaps.pcap(frames[:9000]))))
        wait_until(lambda: late_in("p0") >= 3000)  # the ring and the pipe hold fewer than 6,000
        stats = daemon.stats()
        shown = gpuwire("stats", "--runtime-dir", daemon.runtime_dir).stdout
    assert "schedule p1: packets 100, overflow 0, late 100\n" in shown
    assert [record.data for record in written] == frames[:9000]
    assert stats["drops"]["late"] == stats["packets"]["dropped"] == 100


@pytest.mark.parametrize(
    "nic", [{}, {"real_time_clock": False, "inline": True}, {"wait_on_time": False}], ids=str
)
def test_a_connectx_waits_where_it_can(nic, network, folder):
    if time.clock_gettime(time.CLOCK_TAI) - time.time() > 0.5:
        pytest.skip("the model's clock keeps UTC, and this machine's TAI differs")
    nics = Nics(network, folder)
    schedules = [{"delay": "1min"}, *({"period": p, "offset": "7ms"} for p in ("50ms", "100ms"))]
    # Unscheduled frames come before any slot's, which may fill the ring that they share.
    kinds = [of_kind(0, 50), numbered(10), of_kind(1, 300, 500), of_kind(2, 100)]
    frames = [frame for kind in kinds for frame in kind]
    spec = spec_of(ports(ring_size=64), *schedules)
    with nics.daemon(spec, {"read": frames}, nic) as daemon:
        wait_until(lambda: nics.report()["devices"]["n1"]["sent"] == 410)
        assert daemon.stats()["packets"]["dropped"] == 0

    sent = nics.sent()
    assert [only(kind[0][13], sent) for kind in kinds] == [[], *kinds[1:]]
    assert "stopped 50" in " ".join(daemon.log.split())
    report = nics.report()["devices"]["n1"]
    assert report["waits"] == (400 if nic.get("wait_on_time", True) else 0)
    if report["waits"]:  # a free-running clock's ticks convert with a small error
        slack = 0 if nic.get("real_time_clock", True) else 50 * US
        assert abs(report["last_wait_ns"] % (50 * MS) - 7 * MS) <= slack


def test_the_benchmark_says_why_it_timed_nothing(folder):
    (folder / "spec").write_text(spec_of(PORTS, {"delay": "1ms"}))
    (folder / "in.pcap").write_bytes(pcaps.pcap(numbered(10)))
    options = ["--device", "cpu", "--seconds", "0.1", "--rate", "1kpps"]
    for capture, cause in ([], "eCPRI frames"), (["in.pcap"], "some of the capture's frames"):
        stderr = gpuwire("bench", "spec", *capture, *options, status=1, cwd=folder).stderr
        assert f"a scheduled pipeline must take {cause}" in stderr


def watched_by_bench(device):
    options = ["--json", "--queues", "1", "--seconds", "0.2", "--rate", "20kpps"]
    done = gpuwire("bench", ROOT / "pipelines/fronthaul.yaml", "--device", device, *options)
    return json.loads(done.stdout)


def test_the_benchmark_watches_the_ring():
    result = watched_by_bench(DEVICE)
    packets = result["stats"]["packets"]
    assert 0 < result["packets"] == packets["forwarded"]
    assert packets["received"] == packets["forwarded"] + packets["dropped"]
    assert result["latency_us"]["p99"] >= result["latency_us"]["p50"] > 0


def test_the_benchmark_counts_no_early_send_where_the_clock_is_the_hosts():
    """It does not say how early a send was. tests/unit/test_early_sends.c bounds that on a GPU."""
    assert watched_by_bench("cpu")["early"] == 0
