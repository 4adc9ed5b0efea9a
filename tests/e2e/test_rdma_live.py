"""RDMA over veth: between two endpoints of the library, and from one into the daemon's blocks."""

import random
import signal

import pytest

from support.daemon import Daemon, wait_until
from support.lossy import lossy_client
from support.program import COOPERATING
from support.roce import (
    ADDRESSES,
    NUMBER,
    PEER_NUMBER,
    RC,
    READ,
    RECEIVE,
    SEND,
    UC,
    WRITE,
    Completion,
    message,
    open_peer,
    recording,
    stage_spec,
)

START, KEY, SIZE = 0x10000, 0x1234, 100_001
DATA = random.Random(1).randbytes(12 * SIZE)
PATIENT = {"retries": 200}  # a busy machine may leave the other end without a turn for long


def exchange(near, far, transport):
    """On a GPU, both ends' memory is the GPU's."""
    far.region(START, len(DATA), KEY)
    near.load(0, DATA[: 3 * SIZE])
    far.load(3 * SIZE, DATA[3 * SIZE : 4 * SIZE])
    far.post(RECEIVE, 0, 0, id=1)
    far.post(RECEIVE, 2 * SIZE, SIZE, id=2)
    near.post(WRITE, 0, SIZE, (START, KEY))
    near.post(WRITE, SIZE, SIZE, (START + SIZE, KEY), immediate=0x01020304)
    near.post(SEND, 2 * SIZE, SIZE)
    assert [done.status for done in near.wait(3)] == ["done"] * 3
    assert far.wait(2) == [
        Completion(1, "done", WRITE, SIZE, True, 0x01020304),
        Completion(2, "done", SEND, SIZE, True),
    ]
    assert far.dump(0, 4 * SIZE + 1) == DATA[: 4 * SIZE] + b"\0"
    if transport == RC:
        near.post(READ, 3 * SIZE, SIZE, (START + 3 * SIZE, KEY))
        assert near.wait() == [Completion(0, "done", READ, SIZE)]
        assert near.dump(0, 4 * SIZE + 1) == DATA[: 4 * SIZE] + b"\0"


@pytest.mark.parametrize(("transport", "ip"), [(RC, 4), (RC, 6), (UC, 4), (UC, 6)])
def test_two_ends_move_checked_data(network, transport, ip):
    with (
        open_peer(network.client, "c0", transport, ip=ip, rate=10**8, **PATIENT) as near,
        open_peer(network.box, "b0", transport, ip=ip, mirrored=True) as far,
    ):
        exchange(near, far, transport)


def test_rc_repairs_a_twentieth_of_the_packets(network):
    with (
        lossy_client(network, 0.05) as link,
        open_peer(network.client, "f0", window=16, timeout_ns=20_000_000, **PATIENT) as near,
        open_peer(network.box, "b0", mirrored=True) as far,
    ):
        exchange(near, far, RC)
        assert link["lost"] > 10 and near.counts()["resent"] > 10


def daemon_spec(transport, psn=0, mtu=1024):
    pair = {"number": NUMBER, "peer": ADDRESSES[4][1], "peer_number": PEER_NUMBER, "psn": psn}
    region = {"name": "frames", "key": KEY, "start": START, "block_bytes": SIZE, "blocks": 4}
    return stage_spec(
        [pair | {"transport": transport, "mtu": mtu}],
        [region],
        {"driver": "xdp", "interface": "b0"},
    )


def write_blocks(peer, numbers):
    for i in numbers:
        peer.post(WRITE, i * SIZE, SIZE, (START + i % 4 * SIZE, KEY), immediate=i)


def stage_counts(daemon):
    return daemon.stats()["pipelines"]["main"]["stages"]["rdma"]


def pieces(numbers):
    return [DATA[i * SIZE :][:SIZE] for i in numbers]


def test_a_stalled_consumer_holds_an_rc_sender_back(network, folder):
    with (
        Daemon(folder, daemon_spec("rc"), network.box.prefix) as daemon,
        open_peer(network.client, "c0", mirrored=True, **PATIENT) as peer,
    ):
        peer.load(0, DATA)
        with recording(daemon, 12) as (recorder, blocks):
            recorder.send_signal(signal.SIGSTOP)
            write_blocks(peer, range(12))
            wait_until(lambda: stage_counts(daemon)["refused"]["not_ready"] > 3)
            assert len(peer.completions()) == 4
            recorder.send_signal(signal.SIGCONT)
            assert {done.status for done in peer.wait(8)} == {"done"}
        assert blocks == pieces(range(12))
        daemon.stats_at_rest()
        assert stage_counts(daemon)["written_bytes"] == len(DATA)


def test_the_largest_packets_go_in_jumbo_frames(jumbo, folder):
    with (
        Daemon(folder, daemon_spec("rc", mtu=4096), jumbo.box.prefix) as daemon,
        recording(daemon, 6) as (_, blocks),
        open_peer(jumbo.client, "c0", mirrored=True, mtu=4096, **PATIENT) as peer,
    ):
        peer.load(0, DATA)
        write_blocks(peer, range(6))
        assert {done.status for done in peer.wait(6)} == {"done"}
    assert blocks == pieces(range(6))


def test_uc_loses_what_would_overwrite_a_held_block(network, folder):
    with (
        Daemon(folder, daemon_spec("uc"), network.box.prefix) as daemon,
        open_peer(network.client, "c0", UC, mirrored=True, rate=10**8) as peer,
    ):
        peer.load(0, DATA)
        packets = SIZE // 1024 + 1
        with recording(daemon, 4) as (recorder, blocks):
            recorder.send_signal(signal.SIGSTOP)
            write_blocks(peer, range(6))
            assert daemon.stats_at_rest(6 * packets)["drops"]["rdma"] == 2 * packets
            recorder.send_signal(signal.SIGCONT)
        assert blocks == pieces(range(4))
        wait_until(lambda: daemon.stats()["tensors"]["frames"]["consumers"] == 0)
        write_blocks(peer, [6])
        daemon.stats_at_rest(7 * packets)
        counts = stage_counts(daemon)
        assert (counts["refused"]["not_ready"], counts["skipped_packets"]) == (2, 2 * packets)


def test_a_reload_keeps_a_queue_pair_unless_it_changes(network, folder):
    with (
        Daemon(folder, daemon_spec("rc"), network.box.prefix) as daemon,
        recording(daemon, 9) as (_, blocks),
    ):
        with open_peer(network.client, "c0", mirrored=True, rate=2 * 10**7, **PATIENT) as peer:
            peer.load(0, DATA)
            write_blocks(peer, range(8))
            for _ in range(4):
                daemon.reload()
            assert {done.status for done in peer.wait(8)} == {"done"}
        daemon.reload(daemon_spec("rc", psn=5))
        with open_peer(network.client, "c0", mirrored=True, psn=5, **PATIENT) as peer:
            peer.load(0, DATA)
            write_blocks(peer, [8])
            assert peer.wait()[0].status == "done"
    assert blocks == pieces(range(9))


@pytest.mark.parametrize("network", [(2, 1)], indirect=True)
def test_the_workers_of_two_queues_share_a_region(network, folder):
    """Each queue pair has a UDP port of its own, and so one of the queues. Without a GPU it runs
    on fibres."""
    count, size = 12, 2048
    pairs = [
        {"number": NUMBER + i, "transport": "uc", "peer": ADDRESSES[4][1]} for i in range(count)
    ]
    region = {"name": "frames", "key": KEY, "block_bytes": size, "blocks": count}
    spec = stage_spec(pairs, [region], {"driver": "xdp", "interface": "b0"})
    spec = f"engine: {{multiprocessors: 9, stall_timeout: 1min, flows: 4096}}\n{spec}"
    frames = []
    for at in range(0, size, 128):
        for i in range(count):
            immediate = i if at + 128 == size else None
            piece, target = DATA[i * size + at :][:128], (i * size + at, KEY)
            frames += message(
                at // 128, piece, 1024, target, immediate, qp=NUMBER + i, transport=UC
            )
    with (
        Daemon(folder, spec, network.box.prefix, **COOPERATING) as daemon,
        recording(daemon, count) as (_, blocks),
    ):
        assert "with 2 workers" in daemon.log
        network.tap(network.client, "c0").send(frames)
    assert sorted(blocks) == sorted(DATA[i * size :][:size] for i in range(count))
