"""The rdma stage in replays: its verdicts, its answers and the blocks that it closes."""

import os
import random
import shutil

import pytest
from scapy.layers.inet6 import ICMPv6ND_NA, ICMPv6ND_NS, IPv6
from scapy.layers.l2 import ARP, Ether

from support.program import COOPERATING, DEVICE, ON_GPU, gpuwire, replay, replay_on
from support.roce import (
    ACCESS_ERROR,
    ACK,
    ADDRESSES,
    INVALID_REQUEST,
    MACS,
    NUMBER,
    ONLY,
    PEER_NUMBER,
    RC,
    READ_REQUEST,
    SEQUENCE_ERROR,
    UC,
    acknowledgement,
    frame,
    message,
    read_blocks,
    read_frame,
    stage_spec,
)

START, KEY, BLOCK, BLOCKS, MTU = 0x7F00_0001_0000, 0x1234, 3000, 4, 256
DATA = random.Random(1).randbytes(BLOCK * BLOCKS)
REGION = {"name": "frames", "key": KEY, "start": START, "block_bytes": BLOCK, "blocks": BLOCKS}
SEEDS = range(int(os.environ.get("GPUWIRE_SEEDS", "1")))


def pair(transport="rc", ip=4, **keys):
    ends = {"number": NUMBER, "peer": ADDRESSES[ip][1], "peer_number": PEER_NUMBER}
    return ends | {"transport": transport, "mtu": MTU} | keys


def write(psn, offset, length, immediate=None, **how):
    data = DATA[offset : offset + length]
    return message(psn, data, MTU, (START + offset, KEY), immediate, **how)


def replay_blocks(folder, frames, pairs=None, **keys):
    """On a GPU the CPU engine runs last, so the blocks are taken from a run of their own."""
    spec = stage_spec(pairs or [pair()], [REGION], **keys)
    replay_on(DEVICE, spec, frames, "--tensors", folder)
    return replay(spec, frames), read_blocks(folder / "frames.npy")


@pytest.mark.parametrize("ip", [4, 6])
def test_rc_writes_close_blocks_and_are_acknowledged(folder, ip):
    how = {"ip": ip, "tag": b"\x81\0\x60\5"}
    frames = write(2**24 - 2, BLOCK + 1, 1000, **how) + write(2, 2 * BLOCK - 99, 200, **how)
    frames += write(3, 2 * BLOCK + 101, 7, immediate=1, **how) + write(
        4, BLOCK, 0, immediate=2, **how
    )
    pairs = [pair(ip=ip, psn=2**24 - 2)]
    result, blocks = replay_blocks(folder, frames, pairs, address=ADDRESSES[ip][0])
    assert result.column("verdict") == ["deliver"] * 3 + ["respond"] * 4
    assert set(result.column("rdma")) == {"accepted"}
    answers = [read_frame(raw) for raw in result.frames]
    assert [one.ack for one in answers] == [(psn, ACK, psn) for psn in (1, 2, 3, 4)]
    assert {one.qp for one in answers} == {PEER_NUMBER}
    assert {raw[:16] for raw in result.frames} == {frames[0][6:12] + frames[0][:6] + how["tag"]}
    assert blocks == [
        DATA[2 * BLOCK :][:108].ljust(BLOCK, b"\0"),
        (b"\0" + DATA[BLOCK + 1 :][:1000]).ljust(BLOCK - 99, b"\0") + DATA[2 * BLOCK - 99 :][:99],
    ]


def test_what_is_refused_is_named_and_touches_no_block(folder):
    (good,) = write(0, 0, 4)
    end = START + BLOCK * BLOCKS
    cases = [
        (good[:-5] + b"?" + good[-4:], "bad_icrc", None),
        (frame(ONLY, 0, b"data"), "malformed", None),
        (*write(0, 0, 4, qp=3), "unknown_queue_pair", None),
        (*write(0, 0, 4, addresses=(ADDRESSES[4][0], "192.0.2.9")), "wrong_peer", None),
        (*write(0, 0, 4, transport=UC), "wrong_transport", None),
        (acknowledgement(0), "unexpected_response", None),
        (*write(1, 0, 4), "out_of_sequence", (0, SEQUENCE_ERROR, 0)),
        (*write(2, 0, 4), "out_of_sequence", None),
        (*write(-1, 0, 4, immediate=1), "duplicate", (2**24 - 1, ACK, 0)),
        (*message(0, b"data", MTU), "invalid_request", (0, INVALID_REQUEST, 0)),
        (frame(READ_REQUEST, 0, reth=(START, KEY, 4)), "no_access", (0, ACCESS_ERROR, 0)),
        (*message(0, b"data", MTU, (START, 1)), "bad_key", (0, ACCESS_ERROR, 0)),
        (*message(0, b"", MTU, (START, 1), immediate=1), "bad_key", (0, ACCESS_ERROR, 0)),
        (*message(0, b"data", MTU, (START - 1, KEY)), "out_of_range", (0, ACCESS_ERROR, 0)),
        (*message(0, b"data", MTU, (end - 3, KEY)), "out_of_range", (0, ACCESS_ERROR, 0)),
        (*message(0, b"", MTU, (end, KEY), immediate=1), "out_of_range", (0, ACCESS_ERROR, 0)),
        (*message(0, b"", MTU, (0, 0)), "accepted", (0, ACK, 1)),
        *(
            (*write(1 + i, i * BLOCK, 0, immediate=i), "accepted", (1 + i, ACK, 2 + i))
            for i in range(4)
        ),
    ]
    frames, causes, acks = zip(*cases, strict=True)
    result, blocks = replay_blocks(folder, list(frames))
    assert result.column("rdma") == list(causes)
    assert result.column("verdict") == ["respond" if ack else "drop" for ack in acks]
    assert result.column("reason") == [None if ack else "rdma" for ack in acks]
    assert [read_frame(raw).ack for raw in result.frames] == [ack for ack in acks if ack]
    assert blocks == [bytes(BLOCK)] * BLOCKS


def test_uc_leaves_a_hole_for_a_lost_packet(folder):
    long = write(70, 0, 1000, transport=UC)
    frames = [long[0], *long[2:], *write(9, 1000, 24, immediate=1, transport=UC)]
    result, blocks = replay_blocks(folder, frames, [pair("uc")])
    assert result.column("rdma") == ["accepted", "out_of_sequence", "out_of_sequence", "accepted"]
    assert blocks == [(DATA[:MTU].ljust(1000, b"\0") + DATA[1000:1024]).ljust(BLOCK, b"\0")]
    assert result.frames == []


def test_it_resolves_its_address_and_passes_the_rest():
    asked = Ether(src=MACS[1], dst="ff:ff:ff:ff:ff:ff") / ARP(hwsrc=MACS[1], psrc=ADDRESSES[4][1])
    asked.pdst = ADDRESSES[4][0]
    solicitation = Ether(src=MACS[1], dst=MACS[0]) / IPv6(dst=ADDRESSES[6][0], src=ADDRESSES[6][1])
    solicitation /= ICMPv6ND_NS(tgt=ADDRESSES[6][0])
    (elsewhere,) = write(0, 0, 4, addresses=("192.0.2.3", ADDRESSES[4][1]))
    frames = [bytes(asked), bytes(solicitation), elsewhere]
    arp, *passed = replay(stage_spec([pair()], [REGION], mac=MACS[0]), frames).frames
    assert (Ether(arp)[ARP].op, Ether(arp)[ARP].hwsrc) == (2, MACS[0]) and passed == frames[1:]
    result = replay(stage_spec([pair(ip=6)], [REGION], address=ADDRESSES[6][0]), frames)
    assert Ether(result.frames[1])[ICMPv6ND_NA].tgt == ADDRESSES[6][0]
    assert result.column("verdict") == ["forward", "respond", "forward"]


def test_a_dry_run_writes_and_answers_nothing(folder):
    frames = write(0, 0, 300, immediate=1)
    result, blocks = replay_blocks(folder, frames, enforce=False)
    assert result.frames == frames and blocks == []


def mixed_spec():
    pairs = [
        pair(kind, number=NUMBER + i, psn=2**24 - 40) for i, kind in enumerate(("rc", "uc", "uc"))
    ]
    return stage_spec(pairs[::-1], [REGION, REGION | {"name": "more", "key": KEY + 1}])


def mixed_traffic(rng, count):
    """Yields frames, each with what it would do: the region, offset, data and whether it closes."""
    psns, offsets = [2**24 - 40] * 3, [0, 0]
    for _ in range(count):
        qp = rng.randrange(3)
        how = {"qp": NUMBER + qp, "transport": (RC, UC, UC)[qp]}
        region = qp // 2
        size = rng.choice([4, 100, MTU, MTU, 40 * MTU + 3])
        if rng.randrange(4) == 0:
            offsets[region] = rng.randrange(BLOCK * BLOCKS)
        train = []
        for _ in range(1 if size > MTU else rng.randrange(1, 50)):
            offset = offsets[region] if offsets[region] + size <= BLOCK * BLOCKS else 0
            data, immediate = rng.randbytes(size), None if rng.randrange(30) else 1
            frames = message(psns[qp], data, MTU, (START + offset, KEY + region), immediate, **how)
            for i, raw in enumerate(frames):
                closes = immediate and raw is frames[-1]
                train.append((raw, (region, offset + i * MTU, data[i * MTU :][:MTU], closes)))
            psns[qp] += len(frames)
            offsets[region] = offset + size
        at, trouble = rng.randrange(len(train)), rng.randrange(8)
        damaged = (train[at][0][:-1] + bytes([train[at][0][-1] ^ 1]), None)
        again = train[at:] if qp == 0 else []
        others = [(bytes(14 + rng.randrange(900)), None)] * rng.randrange(70)
        odd = {0: [damaged, *train[at + 1 :], *again], 1: train[at:] * 2, 2: others + train[at:]}
        yield from train[:at] + odd.get(trouble, train[at:])


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    ("device", "engine"),
    [
        ("gpu", "multiprocessors: 6"),
        ("gpu", "layout: split, processors: 1"),
        ("gpu", "layout: cpu_receive, processors: 2"),
        ("cpu", "layout: split, processors: 2"),
    ],
)
def test_many_warps_give_what_one_thread_does(folder, device, engine, seed):
    """Without a GPU it runs on fibres. The filter makes a lone processor an owner as well."""
    traffic = list(mixed_traffic(random.Random(f"{engine} {seed}"), 400 if ON_GPU else 30))
    spec = mixed_spec().replace('{"forward"', '"tls_filter", {"forward"')
    frames = [raw for raw, _ in traffic]
    reference = replay_on("cpu", f"engine: {{flows: 4096}}\n{spec}", frames)
    spec = f"engine: {{{engine}, flows: 4096, stall_timeout: 1min}}\n{spec}"
    result = replay_on(device, spec, frames, "--tensors", folder, program=COOPERATING["program"])
    assert result.verdicts == reference.verdicts and result.raw == reference.raw

    memories, closed = [bytearray(BLOCK * BLOCKS) for _ in range(2)], ([], [])
    for (_, effect), cause in zip(traffic, result.column("rdma"), strict=True):
        if cause == "accepted":
            region, offset, data, closes = effect
            memories[region][offset : offset + len(data)] = data
            start = (offset + len(data) - 1) // BLOCK * BLOCK
            closed[region].extend([memories[region][start : start + BLOCK]] * bool(closes))
    assert [read_blocks(folder / f"{name}.npy") for name in ("frames", "more")] == list(closed)
    assert closed[0] and result.column("rdma").count("accepted") > len(frames) / 2


@pytest.mark.skipif(
    not ON_GPU or not shutil.which("compute-sanitizer"), reason="needs a GPU and compute-sanitizer"
)
def test_memcheck_finds_nothing(folder):
    log = folder / "log"
    frames = [raw for raw, _ in mixed_traffic(random.Random(1), 12)]
    prefix = ["compute-sanitizer", "--report-api-errors", "no", "--error-exitcode", "9"]
    spec = f"engine: {{multiprocessors: 4, stall_timeout: 1min}}\n{mixed_spec()}"
    result = replay_on(
        DEVICE, spec, frames, prefix=[*prefix, "--tool", "memcheck", "--log-file", log]
    )
    assert "0 errors" in log.read_text() and {"deliver", "respond"} <= set(result.column("verdict"))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"pairs": []}, "queue_pairs needs at least one item"),
        ({"regions": []}, "regions needs at least one item"),
        ({"pairs": [pair(), pair(number=1026)]}, "differs from it by a multiple of 1024"),
        ({"pairs": [pair(mtu=1500)]}, "allowed: 256, 512, 1024, 2048 or 4096"),
        ({"pairs": [pair(ip=6)]}, "the stage's address is IPv4"),
        ({"pairs": [pair(peer="192.0.2.0/24")]}, "that of one host"),
        ({"pairs": [pair("ud")]}, "rc or uc"),
        (
            {"pairs": [{"number": 2, "transport": "rc", "peer": "192.0.2.1"}]},
            "'peer_number' for rc",
        ),
        ({"pairs": [None]}, "a queue pair needs 'number'"),
        ({"regions": [REGION, REGION | {"name": "more"}]}, "two regions have this key"),
        ({"regions": [REGION, REGION | {"key": 1}]}, "two tensors are named 'frames'"),
        ({"regions": [REGION | {"start": 2**64 - BLOCK}]}, "beyond 64 bits"),
        ({"regions": [REGION | {"block_bytes": "65GiB"}]}, "1 to 64GiB"),
        ({"address": "224.0.0.1"}, "that of one host"),
        ({"mac": "ff:ff:ff:ff:ff:ff"}, "mac cannot be"),
        ({"before": ["tls_filter"]}, "rdma must come before"),
    ],
)
def test_bad_options_are_refused(folder, changes, words):
    (folder / "spec.yaml").write_text(
        stage_spec(**{"pairs": [pair()], "regions": [REGION]} | changes)
    )
    assert words in gpuwire("check", folder / "spec.yaml", status=2).stderr
