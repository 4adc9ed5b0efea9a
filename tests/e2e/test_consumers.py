"""Consumers of a running daemon's blocks: the Python package, the C client and `record`."""

import json
import os
import random
import re
import signal
import socket
import struct
import subprocess
import sys
import time

import pytest

from support import failover, pcaps
from support.daemon import Daemon, wait_until
from support.doctor import examine
from support.machine import Machine
from support.program import COOPERATING, DEVICE, GPUWIRE, ON_GPU, ROOT, TIMEOUT, gpuwire
from support.tensors import (
    BY_STREAM,
    PACKAGE,
    Fed,
    client,
    datagram,
    np,
    packets,
    plain_spec,
    rows,
)
from support.tools import run


def block_of(number):
    return range(4 * number, 4 * number + 4)


def holds(block, number):
    return np.array_equal(np.asarray(block.data)[0], rows(block_of(number)))


def send_blocks(daemon, numbers):
    """One at a time, so that only the consumers decide whether there is room."""
    for number in numbers:
        daemon.send(packets(block_of(number)))
        daemon.tensor_when(lambda tensor, n=number: sum(tensor["blocks"].values()) > n)


def test_a_block_is_a_view_that_lasts_as_long_as_anything_refers_to_it(folder):
    with Fed(folder, plain_spec(timeout="200ms")) as daemon, daemon.consumer() as blocks:
        assert (blocks.shape, blocks.dtype) == ((1, 4, 32), "uint8")
        assert blocks.device == ("cuda:0" if ON_GPU else "cpu")
        daemon.send(packets([0, 1, 3]))
        block = next(blocks)
        assert (block.number, block.position, block.missing, block.written) == (0, 0, 1, 96)
        assert np.asarray(block.present).tolist() == [[True, True, False, True]]
        view = block.data.__dlpack__() if ON_GPU else np.from_dlpack(block.data)
        if not ON_GPU:
            assert np.shares_memory(view, np.asarray(block.data))
            assert np.array_equal(view[0, [0, 1, 3]], rows([0, 1, 3]))
        block.data.__dlpack__()  # which nobody takes
        block.release()
        with pytest.raises(client().Error, match="has been released"):
            np.asarray(block.data)
        assert daemon.tensor_when()["held"] == 1
        del view
        daemon.tensor_when(lambda tensor: tensor["held"] == 0)


def test_waiting_takes_no_cpu_and_may_time_out(folder):
    with Fed(folder, plain_spec()) as daemon, daemon.consumer(timeout=0.5) as blocks:
        before = time.thread_time()
        with pytest.raises(TimeoutError):
            next(blocks)
        assert time.thread_time() - before < 0.1
        blocks.timeout = 30
        daemon.send(packets(block_of(0)))
        assert holds(next(blocks), 0)


def test_a_slow_consumer_costs_counted_blocks_and_nothing_else(folder):
    with Fed(folder, plain_spec()) as daemon, daemon.consumer() as blocks:
        send_blocks(daemon, range(11))
        daemon.send([datagram(b"other", port=9)])
        tensor = daemon.tensor_when()
        assert tensor["blocks"] == {"complete": 8, "incomplete": 0, "no_free_block": 3}
        assert tensor["streams"]["0"]["lost"]["no_free_block"] == 12
        assert daemon.stats_at_rest()["packets"]["forwarded"] == 1
        shown = gpuwire(
            "top", "--runtime-dir", daemon.runtime_dir, "--count", "1", "--interval", "10ms"
        ).stdout
        assert any(line.split()[::3] == ["iq/0:", "12"] for line in shown.splitlines()), shown
        metric = 'gpuwire_tensor_lost_total{tensor="iq",stream="0",cause="no_free_block"} 12\n'
        assert metric in daemon.request("/metrics")[1]

        held = [next(blocks) for _ in range(6)]
        with pytest.raises(client().Error, match="holds 6 blocks"):
            next(blocks)
        assert all(holds(held[number], number) for number in range(6))
        held.clear()
        assert [next(blocks).number for _ in range(2)] == [6, 7]
        daemon.tensor_when(lambda tensor: tensor["held"] == 0)
        send_blocks(daemon, [11])
        block = next(blocks)
        assert (block.number, block.skipped) == (11, 3) and holds(block, 11)


def test_a_stuck_consumer_costs_another_nothing_and_keeps_its_block(folder):
    with (
        Fed(folder, plain_spec()) as daemon,
        daemon.consumer() as stuck,
        daemon.consumer() as quick,
    ):
        for number in range(30):
            send_blocks(daemon, [number])
            assert holds(next(quick), number)
            if number == 0:
                first = next(stuck)
        assert holds(first, 0)
        later = next(stuck)
        assert holds(later, later.number)
        assert later.skipped == later.number - 1 == daemon.tensor_when()["skipped"] > 20


def test_a_killed_consumers_blocks_are_freed(folder):
    client()
    code = "b = gpuwire.blocks('iq'); held = [next(b) for _ in range(6)]; time.sleep(60)"
    with Fed(folder, plain_spec()) as daemon:
        env = os.environ | {"PYTHONPATH": PACKAGE, "RUNTIME_DIRECTORY": daemon.runtime_dir}
        with subprocess.Popen(
            [sys.executable, "-c", f"import gpuwire, time; {code}"], env=env
        ) as it:
            try:
                daemon.tensor_when(lambda tensor: tensor["consumers"])
                send_blocks(daemon, range(8))
                daemon.tensor_when(lambda tensor: tensor["held"] == 6)
            finally:
                it.kill()
        daemon.tensor_when(lambda tensor: tensor["held"] == tensor["consumers"] == 0)
        send_blocks(daemon, range(8, 20))
        assert daemon.tensor_when()["blocks"]["complete"] == 20


def request(kind, slot=0, version=1):
    return struct.pack("III104s", kind, version, slot, b"iq")


@pytest.mark.parametrize(
    "requests, cause",
    [
        ([b"hello"], b"speaks only version 1"),
        ([request(0, version=2)], b"speaks only version 1"),
        ([request(1)], b"out of turn"),
        ([request(0), request(1)], b"out of turn"),
        ([request(0), request(2, slot=0)], b"out of turn"),
        ([request(0), request(2, slot=1 << 31)], b"out of turn"),
    ],
)
def test_a_consumer_that_breaks_the_protocol_is_told_and_cut_off(requests, cause, folder):
    with (
        Fed(folder, plain_spec()) as daemon,
        socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as raw,
    ):
        raw.settimeout(TIMEOUT)
        raw.connect(str(daemon.runtime_dir / "blocks.sock"))
        for each in requests:
            raw.send(each)
            reply, descriptors, _, _ = socket.recv_fds(raw, 4096, 1)
            for descriptor in descriptors:
                with pytest.raises(OSError):
                    os.ftruncate(descriptor, 0)
                os.close(descriptor)
        assert cause in reply and raw.recv(1) == b""
        with daemon.consumer() as blocks:
            daemon.send(packets(block_of(0)))
            assert holds(next(blocks), 0)


def test_attaching_says_what_is_wrong(folder):
    with pytest.raises(client().Error, match="No such file or directory; is gpuwire running"):
        client().blocks("iq", runtime_dir=folder)
    with Fed(folder, plain_spec()) as daemon, pytest.raises(client().Error) as refusal:
        assert (daemon.runtime_dir / "blocks.sock").stat().st_mode & 0o777 == 0o660
        client().blocks("IQ2", runtime_dir=daemon.runtime_dir)
    assert "there is no tensor 'IQ2'" in str(refusal.value) and "has iq" in str(refusal.value)


def test_a_consumer_outlasts_a_reload_and_gets_the_last_blocks_at_a_stop(folder):
    with Fed(folder, plain_spec()) as daemon, daemon.consumer() as blocks:
        daemon.send(packets(range(2)))
        daemon.reload(plain_spec().replace("dst_port: 9", "dst_port: [9, 10]"))
        refusal = daemon.reload(plain_spec(packets=8), status=2).stderr
        assert "tensor 'iq' has other options" in refusal and "needs a restart" in refusal
        daemon.send(packets(range(2, 9)))
        assert daemon.tensor_when()["streams"]["0"]["placed"] == 9
        daemon.stop()
        last = [next(blocks) for _ in range(3)]
        with pytest.raises(client().Disconnected, match="gpuwire has stopped"):
            next(blocks)
    assert holds(last[0], 0) and holds(last[1], 1) and last[2].missing == 3
    assert not (daemon.runtime_dir / "blocks.sock").exists()


def test_a_failover_is_a_clear_error_after_which_a_consumer_attaches_again(folder, network):
    spec = plain_spec(port="{driver: xdp, interface: b0, unmatched: drop}")
    if ON_GPU:
        spec = spec.replace('[{"assemble"', '[mishap, {"assemble"')
    tap = network.tap(network.client, "c0")
    with failover.mortal_daemon(folder, spec, network.box.prefix) as daemon:

        def first_block(number):
            blocks = client().blocks("iq", runtime_dir=daemon.runtime_dir, timeout=30)
            tap.send(packets(block_of(number)))
            return blocks, next(blocks)

        blocks, before = first_block(0)
        failover.provoke(daemon, tap, "fault")
        with pytest.raises(client().Disconnected, match="the GPU has failed.*attach again"):
            next(blocks)
        blocks, after = first_block(7)
        assert blocks.device == "cpu" and holds(after, 7) and holds(before, 0)
        assert daemon.stats_at_rest()["tensors"]["iq"]["published"] == 2


@pytest.mark.parametrize("engine", ["{multiprocessors: 6}", "{layout: split, processors: 2}"])
def test_readers_that_race_lose_nothing_to_a_narrow_window(engine, folder):
    """The readers get further apart than the window is long, with loss, copies and reordering."""
    count = 2000 if ON_GPU else 600
    chance = random.Random(1)
    sent = [
        (p, s)
        for p in range(count)
        for s in (0, 1)
        if p in (0, count - 1) or chance.random() > 0.05
    ]
    copies = chance.sample(sent, count // 10)
    arrivals = sorted(sent[1:] + copies, key=lambda each: (each[0] // 8, chance.random()))
    keys = BY_STREAM | {"streams": "0-1", "packets": 8, "blocks": 1024, "window": 2}
    spec = f"engine: {engine[:-1]}, stall_timeout: 1min, flows: 4096}}\n" + plain_spec(
        timeout="1min", **keys
    )
    with Fed(folder, spec, **COOPERATING) as daemon, daemon.consumer() as blocks:
        daemon.send(
            [packets([position], stream)[0] for position, stream in sent[:1] + arrivals]
            + packets([count])
        )
        found = set()
        for block in (next(blocks) for _ in range(count // 8 - 1)):
            data = np.asarray(block.data)
            assert not data[~np.asarray(block.present)].any()
            for stream, i in np.argwhere(block.present).tolist():
                assert np.array_equal(data[stream, i], rows([block.position + i], stream)[0])
                found.add((block.position + i, stream))
        assert found == {each for each in sent if each[0] < count - 8}
        daemon.tensor_when()
        drops = daemon.stats_at_rest()["drops"]
        assert drops["duplicate"] + drops["late"] == sum(drops.values()) == len(copies)


def test_several_queues_fill_one_tensor(folder):
    """Each port has a stream of its own."""
    ports = ""
    for stream in range(2):
        os.mkfifo(folder / f"{stream}.pcap")
        ports += f"  p{stream}: {{driver: pcap, read: {stream}.pcap, queues: 2}}\n"
    stages = plain_spec(**BY_STREAM, streams="0-1", packets=64, timeout="1min").rpartition(
        "stages:"
    )[2]
    pipelines = "".join(f"  - {{name: s{i}, from: p{i}, stages:{stages}" for i in range(2))
    pipes = [os.open(folder / f"{stream}.pcap", os.O_RDWR) for stream in range(2)]
    with Daemon(folder, f"version: 1\nports:\n{ports}pipelines:\n{pipelines}") as daemon:
        blocks = client().blocks("iq", runtime_dir=daemon.runtime_dir, timeout=30)
        for stream, pipe in enumerate(pipes):
            os.write(pipe, pcaps.pcap(packets(range(192), stream)))
        data = np.concatenate([np.array(next(blocks).data) for _ in range(3)], axis=1)
        assert np.array_equal(data, [rows(range(192), stream) for stream in range(2)])
    for pipe in pipes:
        os.close(pipe)


@pytest.mark.parametrize("ending", ["count", "signal", "stop"])
def test_record_writes_what_replay_would(ending, folder):
    with Fed(folder, plain_spec(length=1001, packets=300, timeout="100ms")) as daemon:
        options = ["--count", "5"] if ending == "count" else []
        command = [GPUWIRE, "record", "iq", folder / "a.npy", "--runtime-dir", daemon.runtime_dir]
        with subprocess.Popen(
            [*command, *options], stderr=subprocess.PIPE, text=True, cwd=folder
        ) as recorder:
            try:
                method = ""
                while "recording through" not in method and (line := recorder.stderr.readline()):
                    method += line
                daemon.send(packets(range(1499), length=1001))
                daemon.tensor_when(lambda tensor: tensor["published"] == 5)
                if ending == "stop":
                    daemon.stop()
                elif ending == "signal":
                    wait_until(lambda: (folder / "a.npy").stat().st_size > 1 << 20)
                    recorder.send_signal(signal.SIGINT)
                said = recorder.communicate(timeout=TIMEOUT)[1]
            finally:
                recorder.kill()
    print(method)
    assert re.search("recording through (cuFile|.*O_DIRECT)", method)
    assert (recorder.returncode, "gpuwire has stopped" in said) == (ending == "stop",) * 2
    data, present, positions = (
        np.load(folder / f"a{p}.npy") for p in ("", ".present", ".position")
    )
    count = max(len(data), 4) if ending == "signal" else 5
    assert f"recorded {count} blocks; blocks skipped 0, rows missing {count - 4}" in said
    assert (
        data.shape == (count, 1, 300, 1001) and positions.tolist() == [*range(0, 1500, 300)][:count]
    )
    assert present.ravel().tolist() == ([True] * 1499 + [False])[: 300 * count]
    assert np.array_equal(data[present], rows(range(present.sum()), length=1001))


def test_the_manuals_c_consumer_runs_without_root(folder):
    if os.geteuid():
        pytest.skip("only root can start a consumer as another user")
    source = (
        (ROOT / "docs/tensors.md").read_text().partition("```c\n#include <gpuwire/blocks.h>")[2]
    )
    (folder / "c.c").write_text("#include <gpuwire/blocks.h>" + source.partition("```")[0])
    client_sources = sorted(ROOT.glob("lib/blocks/*.c"))
    flags = ["-D_GNU_SOURCE", "-Wall", "-Werror", f"-I{ROOT}", f"-I{ROOT}/include", "-pthread"]
    run("cc", *flags, folder / "c.c", *client_sources, "-o", folder / "c")
    folder.chmod(0o755)
    with Fed(folder, plain_spec()) as daemon:
        how = {"env": {"RUNTIME_DIRECTORY": daemon.runtime_dir}, "user": 65534, "text": True}
        how |= {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "extra_groups": []}
        outsider = subprocess.run([folder / "c"], group=65534, timeout=TIMEOUT, **how)
        assert "consumers must be in the daemon's group" in outsider.stdout
        with subprocess.Popen([folder / "c"], group=os.getegid(), **how) as member:
            try:
                daemon.tensor_when(lambda tensor: tensor["consumers"])
                send_blocks(daemon, range(2))
            finally:
                daemon.stop()
            said = member.communicate(timeout=TIMEOUT)[0]
    assert "block 1: 128 bytes, 0 rows missing\n" in said and "gpuwire has stopped" in said


def test_bench_lends_its_blocks_to_a_consumer(folder):
    spec = plain_spec(**BY_STREAM, streams=[5, 9], packets=50, blocks=64)
    (folder / "spec.yaml").write_text(re.sub(".*name: other.*\n", "", spec))
    options = ["--rate", "10kpps", "--seconds", "0.2", "--json", "--runtime-dir", folder]
    command = [GPUWIRE, "bench", folder / "spec.yaml", "--device", DEVICE, *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as bench:
        try:
            wait_until((folder / "blocks.sock").exists)
            blocks = client().blocks("iq", runtime_dir=folder, timeout=30)
            found = [(block.position, block.missing) for block in (next(blocks) for _ in range(20))]
            result = json.loads(bench.communicate(timeout=TIMEOUT)[0])
        finally:
            bench.kill()
    assert found == [(position, 0) for position in range(0, 1000, 50)]
    assert result["offered"] == result["stats"]["packets"]["delivered"] == 2000


def test_doctor_says_how_the_gpu_will_be_shared(folder):
    machine = Machine(folder)
    env = machine.env | {"CUDA_MPS_PIPE_DIRECTORY": "/run/mps"}
    assert examine(folder, plain_spec(), env=env).says("note", "mps", "nvidia-cuda-mps-control -d")
    machine.write("run/mps/control", "")
    assert examine(folder, plain_spec(), env=env).says("note", "mps", "can end the daemon's")
    assert "mps" not in examine(folder, plain_spec(), "--device", "cpu", env=env).at("note")
