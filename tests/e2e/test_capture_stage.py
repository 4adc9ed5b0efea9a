"""The `capture` stage, and the files that it writes."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from support import pcaps
from support.daemon import Daemon, wait_until
from support.frames import ether, get, ip4, numbered, patched, segment, udp
from support.program import ON_GPU, ROOT, gpuwire, pipeline, replay
from support.streams import START_NS
from support.taps import PORTS, FedDaemon, frames_in, series
from support.tools import need, run

on_the_host = pytest.mark.skipif(ON_GPU, reason="the engine has no part in this")


def capturing(options):
    stages = f"[capture: {{{options}}}, forward: {{to: inside}}]"
    return f"{PORTS}pipelines: [{{name: main, from: outside, stages: {stages}}}]\n"


def tshark(path, *fields):
    done = run("tshark", "-r", path, "-T", "fields", *(f"-e{field}" for field in fields))
    return [line.split("\t") for line in done.stdout.splitlines()]


def losses(stats):
    return {cause: n for cause, n in stats["taps"]["capture"]["lost"].items() if n}


@pytest.mark.parametrize("layout", ["fused", "split", "cpu_receive"])
def test_each_stage_records_the_frames_as_they_reach_it(folder, layout):
    more = "" if layout == "fused" else ", processors: 1"
    spec = f"""engine: {{layout: {layout}, stall_timeout: 30s{more}}}
{PORTS}pipelines:
  - name: main
    from: outside
    stages:
      - capture: {{file: all.pcapng}}
      - capture: {{file: dry.pcapng, enforce: false}}
      - checksum: {{on_bad: fix}}
      - http_filter: {{rules: [{{path: /admin, action: drop}}]}}
      - capture: {{file: web.pcapng, match: {{protocol: tcp}}, snap_length: 60}}
      - tls_filter
      - forward: {{to: inside, swap_mac: true}}
"""
    good = segment(get())
    frames = [patched(good, 50, b"\1\2"), segment(get("/admin"), sport=9), *numbered(1, 200_000)]
    frames += [frame.ljust(60 + n % 1400, b"x") for n, frame in enumerate(numbered(4000))]
    sent = pcaps.records(pcaps.Record(f, START_NS + n) for n, f in enumerate(frames))
    with FedDaemon(folder, spec) as daemon:
        for _ in range(3):  # round the ring
            daemon.feed(sent)
    assert pcaps.read((folder / "all.pcapng").read_bytes()) == sent * 3
    assert frames_in(folder / "dry.pcapng") == []
    cut = pcaps.Record(good[:60], START_NS, len(good))
    assert pcaps.read((folder / "web.pcapng").read_bytes()) == [cut] * 3
    assert f"capture: {3 * len(sent) + 3} frames written, 0 lost" in daemon.log


def test_under_overload_each_frame_is_whole_or_counted(folder):
    frames = numbered(1000, 1514)
    (folder / "in.pcap").write_bytes(pcaps.pcap(frames))
    spec = capturing("file: c.pcapng, rotate_size: 20MB, keep: 1")
    with Daemon(folder, spec.replace("in.pcap", "in.pcap, loop: true")) as daemon:
        wait_until(lambda: daemon.stats()["packets"]["received"] > 200_000)
    words = daemon.log.partition("capture: ")[2].split()
    assert f"forwarded {int(words[0]) + int(words[3])}," in daemon.log
    captured = frames_in(*series(folder / "c.pcapng"))
    assert captured and set(captured) <= set(frames)


@pytest.mark.parametrize("network", [(2, 2)], indirect=True, ids=str)
def test_the_recorder_holds_both_directions_of_every_queue(network, folder):
    spec = (ROOT / "pipelines/recorder.yaml").read_text().replace("/var/lib/gpuwire/", "")
    client, server = network.tap(network.client, "c0"), network.tap(network.server, "s0")
    frames = [bytes(ether() / ip4() / udp(sport=port)) for port in range(1000, 1100)]
    with Daemon(folder, spec.replace("eth1", "b0").replace("eth2", "b1"), network.box.prefix):
        for sender, receiver in ((client, server), (server, client)):
            sender.send(frames)
            assert sorted(receiver.receive(len(frames))) == sorted(frames)
    assert sorted(frames_in(folder / "wire.pcapng")) == sorted(frames * 2)
    if not ON_GPU:
        names = tshark(folder / "wire.pcapng", "frame.interface_name")
        assert names == [["outside"]] * 100 + [["inside"]] * 100


@pytest.mark.parametrize("forbidden", [False, True], ids=["io_uring", "pwrite"])
def test_tshark_reads_a_rotated_series(folder, forbidden):
    need("tshark")
    prefix = [sys.executable, ROOT / "tests/e2e/support/without_io_uring.py"] if forbidden else []
    frames = numbered(100, 101)
    (folder / "c.pcapng").write_bytes(b"from an earlier run")
    with FedDaemon(folder, capturing("file: c.pcapng, rotate_size: 8kB"), prefix) as daemon:
        daemon.feed([pcaps.Record(frame, START_NS + n) for n, frame in enumerate(frames)])
        links = [fd.resolve().name for fd in Path(f"/proc/{daemon.process.pid}/fd").iterdir()]
    assert ("anon_inode:[io_uring]" in links) == ("io_uring is not available" not in daemon.log)
    assert not forbidden or "io_uring is not available" in daemon.log
    earlier, *files = series(folder / "c.pcapng")
    assert earlier.read_bytes() == b"from an earlier run"
    assert len(files) == 2 and 7800 < files[0].stat().st_size <= 8000
    assert [row for path in files for row in tshark(path, "frame.time_epoch", "data.data")] == [
        [f"{START_NS // 10**9}.{n:09}", frame[14:].hex()] for n, frame in enumerate(frames)
    ]


@on_the_host
def test_idle_restarts_push_no_recording_out(folder):
    (folder / "spec").write_text(capturing("file: c.pcapng, keep: 1"))
    for frames in (numbered(5), [], [], []):
        (folder / "in.pcap").write_bytes(pcaps.pcap(frames))
        gpuwire("run", folder / "spec", "--device", "cpu", "--runtime-dir", folder)
    assert [frames_in(path) for path in series(folder / "c.pcapng")] == [numbered(5), []]


@on_the_host
def test_a_file_that_is_taken_away_is_started_again(folder):
    file, frames = folder / "c.pcapng", numbered(4)

    def replace():
        file.rename(folder / "old")
        file.touch()

    meddlings = [lambda: None, file.unlink, replace, lambda: os.truncate(file, 0)]
    with FedDaemon(folder, capturing("file: c.pcapng")) as daemon:
        for meddle, frame in zip(meddlings, frames, strict=True):
            meddle()
            daemon.feed([frame])
            wait_until(lambda: daemon.stats()["taps"]["capture"]["written"] == daemon.fed)
            assert frames_in(file) == [frame]
        assert (
            "tap capture: written 4\n" in gpuwire("stats", "--runtime-dir", folder / "run").stdout
        )


@on_the_host
def test_only_its_own_oldest_files_are_removed(folder):
    frames = numbered(40, 400)
    (folder / "c-notes.pcapng").write_text("mine")
    with FedDaemon(folder, capturing("file: c.pcapng, rotate_size: 1kB, keep: 3")) as daemon:
        daemon.feed(frames)
    *rotated, notes, current = series(folder / "c.pcapng")
    assert len(rotated) == 3 and notes.read_text() == "mine"
    assert frames_in(*rotated, current) == frames[-8:]


@on_the_host
def test_an_idle_file_rotates_by_age_and_another_link_type_is_kept(folder):
    packets = [bytes(ip4() / udp(sport=port)) for port in (1, 2)]
    with FedDaemon(folder, capturing("file: c.pcapng, rotate_time: 1s"), link=101) as daemon:
        daemon.pour(packets)
        wait_until(lambda: len(series(folder / "c.pcapng")) == 2)
    rotated, current = series(folder / "c.pcapng")
    assert tshark(rotated, "udp.srcport") == [["1"], ["2"]] and frames_in(current) == []


def in_own_mounts(script, *arguments):
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("mount namespaces need root")
    return ["unshare", "--mount", "sh", "-ec", f'{script}; exec "$@"', *arguments]


@on_the_host
def test_a_full_disk_loses_copies_and_the_file_goes_on_afterwards(folder):
    (folder / "disk").mkdir()
    script = 'mount -t tmpfs -o size=256k none "$0"; head -c 128k /dev/zero >"$0/ballast"'
    frames = numbered(1020, 1001)
    spec = capturing("file: disk/c.pcapng")
    with FedDaemon(folder, spec, in_own_mounts(script, folder / "disk")) as daemon:
        disk = Path(f"/proc/{daemon.process.pid}/root{folder}/disk")
        stats = daemon.feed(frames[:1000])
        written = stats["taps"]["capture"]["written"]
        assert stats["packets"]["forwarded"] == 1000 and 100 < written < 130
        assert losses(stats) == {"write_failed": 1000 - written}
        assert len(tshark(disk / "c.pcapng", "frame.len")) == written

        (disk / "ballast").unlink()
        assert losses(daemon.feed(frames[1000:])) == losses(stats)
        assert frames_in(disk / "c.pcapng") == frames[:written] + frames[1000:]
    assert daemon.log.count("No space left on device") == 1


@on_the_host
def test_a_disk_that_is_full_at_the_start_stops_no_packet(folder):
    (folder / "disk").mkdir()
    script = 'mount -t tmpfs -o size=4k none "$0"; echo >"$0/ballast"'
    spec = capturing("file: disk/c.pcapng")
    with FedDaemon(folder, spec, in_own_mounts(script, folder / "disk")) as daemon:
        disk = Path(f"/proc/{daemon.process.pid}/root{folder}/disk")
        assert losses(daemon.feed(numbered(3))) == {"write_failed": 3}
        (disk / "ballast").unlink()
        assert list(disk.iterdir()) == []
        assert daemon.feed(numbered(2))["packets"]["forwarded"] == 5
        assert frames_in(disk / "c.pcapng") == numbered(2)


@on_the_host
def test_a_stuck_disk_holds_up_no_packet(folder):
    """The disk is a file system in a file of the test's own, which it freezes."""
    (folder / "disk").mkdir()
    with (folder / "disk.image").open("wb") as image:
        image.truncate(200 << 20)
    run("mkfs.ext4", "-q", folder / "disk.image")
    prefix = in_own_mounts('mount -o loop "$0.image" "$0"', folder / "disk")
    if subprocess.run([*prefix, "true"], capture_output=True).returncode:
        pytest.skip("there are no loop devices")
    with FedDaemon(folder, capturing("file: disk/c.pcapng"), prefix) as daemon:
        disk = Path(f"/proc/{daemon.process.pid}/root{folder}/disk")
        assert disk.stat().st_dev != folder.stat().st_dev
        run("fsfreeze", "--freeze", disk)
        try:
            while "slow_disk" not in losses(stats := daemon.feed(numbered(10_000, 1514))):
                assert daemon.fed < 200_000
        finally:
            run("fsfreeze", "--unfreeze", disk)
        assert stats["packets"]["forwarded"] == daemon.fed
        assert stats["taps"]["capture"]["written"] == 0
        kept = daemon.fed - sum(losses(stats).values())
        wait_until(lambda: daemon.stats()["taps"]["capture"]["written"] == kept)
        assert len(frames_in(disk / "c.pcapng")) == kept


def test_replay_leaves_capture_stages_out(folder):
    result = replay(pipeline({"capture": {"file": str(folder / "c.pcapng")}}), numbered(3))
    assert result.frames == numbered(3) and list(folder.iterdir()) == []


@on_the_host
@pytest.mark.parametrize(
    ("options", "status", "cause"),
    [
        ("keep: 1", 2, "capture needs 'file'"),
        ("file: c, rotate_size: 100", 2, "rotate_size cannot be '100'"),
        ("file: c, match: {port: 1}", 2, "'port'"),
        ("file: c, keep: 1}, capture: {file: c, keep: 2", 2, "rotates"),
        ("file: log.json", 2, "is the audit log"),
        ("file: ./log.json", 2, "is the audit log"),
        ("file: c, keep: 1}, capture: {file: ./c, keep: 2", 2, "rotates"),
        ("file: in.pcap", 2, "is what port 'outside' reads"),
        ("file: spec", 2, "is the spec"),
        ("file: absent/c", 1, "absent/c': No such file or directory"),
        ("file: .", 1, "not a regular file"),
    ],
)
def test_a_bad_file_or_option_is_named(folder, options, status, cause):
    (folder / "in.pcap").write_bytes(pcaps.pcap([]))
    (folder / "spec").write_text(capturing(options) + "audit: {file: log.json}\n")
    done = gpuwire(
        "run", folder / "spec", "--device", "cpu", "--runtime-dir", folder, status=status
    )
    assert cause in done.stderr


def test_the_default_removes_only_files_that_were_begun_under_it(folder):
    current = folder / "c.pcapng"
    earlier = [folder / f"c-202001{day}T000000.000000000Z.pcapng" for day in range(10, 22)]
    for path in (*earlier, current):
        path.write_text("from an earlier release")
    (folder / "spec").write_text(capturing("file: c.pcapng"))
    frames = numbered(13)
    for frame in frames:  # each start rotates the file
        (folder / "in.pcap").write_bytes(pcaps.pcap([frame]))
        done = gpuwire("run", folder / "spec", "--runtime-dir", folder / "run", "--device", "cpu")
    if "extended attribute" in done.stderr:
        pytest.skip("the temporary folder has no extended attributes")
    files = series(current)
    assert [path.read_text() for path in files[:13]] == ["from an earlier release"] * 13
    assert frames_in(*files[13:]) == frames  # they take far less room than ten full files

    for path in files[13:]:
        os.truncate(path, 100_000_000)
    gpuwire("run", folder / "spec", "--runtime-dir", folder / "run", "--device", "cpu")
    left = series(current)
    assert left[:-2] == files[:13] + files[16:-1] and len(left) == 13 + 10 + 1
