"""The assemble stage in replays, against plain NumPy."""

import os
import random
import re
import struct

import pytest

from support import pcaps
from support.frames import ether, ip4, ip6, udp
from support.pcaps import Record
from support.program import DEVICE, gpuwire
from support.tensors import (
    BY_STREAM,
    HEADER,
    assembled,
    datagram,
    np,
    packet,
    packets,
    plain_spec,
    rows,
    spec_of,
)

SEEDS = range(int(os.environ.get("GPUWIRE_SEEDS", "1")))


def packed(values, bits, little):
    """By way of single bits, which shares nothing with the product's shifts."""
    digits = (values[:, None] >> np.arange(bits)) & 1
    order = "little" if little else "big"
    return np.packbits(digits if little else digits[:, ::-1], bitorder=order).tobytes()


def as_dtype(values, dtype):
    if dtype != "bfloat16":
        with np.errstate(over="ignore"):
            return values.astype(dtype)
    fraction, exponent = np.frexp(values.astype(np.float32).astype(np.float64))
    nearest = np.ldexp(np.rint(fraction * 256) / 256, exponent).astype(np.float32)
    return (nearest.view(np.uint32) >> 16).astype(np.uint16)


@pytest.mark.parametrize("bits", [2, 4, 8, 10, 12, 16, 32])
def test_every_type_converts_as_in_numpy(bits, folder):
    """One replay has a tensor for each type, and rows that end within a group of eight values."""
    count, whole = 44, max(8, 1 << (bits - 1).bit_length())
    stages, frames, expected = [], [], {}
    for sign in ("int", "uint"):
        least = -(1 << bits - 1) if sign == "int" else 0
        values = np.random.default_rng(bits).integers(least, least + (1 << bits), (2, count))
        values[0, :3] = least, least + (1 << bits) - 1, 0
        for order in ("be", "le"):
            for dtype in (f"{sign}{whole}", "float16", "bfloat16", "float32"):
                name, port = f"{sign}{order}-{dtype}", 1000 + len(stages)
                payload = f"{{offset: 3, bytes: {count * bits // 8}, type: {sign}{bits}{order}}}"
                keys = f"name: {name}, sequence: {{offset: 0, bytes: 3}}, payload: {payload}"
                keys += ", packets: 2, blocks: 2" + (
                    f", dtype: {dtype}" if "float" in dtype else ""
                )
                stages.append(
                    f"- {{name: {name}, from: in, match: {{dst_port: {port}}},"
                    f" stages: [assemble: {{{keys}}}]}}\n"
                )
                for i in range(2):
                    body = packed(values[i], bits, order == "le")
                    frames.append(datagram(i.to_bytes(3, "big") + body, port))
                expected[name] = as_dtype(values, dtype)[None, None]
    ports = "version: 1\nports: {in: {driver: pcap, read: in.pcap, unmatched: drop}}\n"
    (folder / "spec.yaml").write_text(f"{ports}pipelines:\n{''.join(stages)}")
    (folder / "in.pcap").write_bytes(pcaps.pcap(frames))
    options = ["--tensors", folder / "made", "--device", DEVICE]
    gpuwire("replay", folder / "spec.yaml", folder / "in.pcap", *options)
    for name, values in expected.items():
        found = np.load(folder / f"made/{name}.npy")
        assert found.dtype == values.dtype and np.array_equal(found, values), name


def troubled(chance, streams, count, reach):
    """(stream, position) in the order of arrival, with loss, copies and reordering."""
    sent = [(stream, position) for position in range(count) for stream in range(streams)]
    kept = [each for each in sent[1:] if chance.random() > 0.1]
    kept += chance.sample(kept, len(kept) // 10)
    lags = [chance.uniform(0, reach / 2) for _ in range(streams)]
    kept.sort(key=lambda each: each[1] + lags[each[0]] + chance.uniform(0, reach / 2))
    return [sent[0], *kept]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    "sequence, modulus",
    [
        ({"bytes": 8}, 1 << 64),
        ({"bytes": 2, "order": "little"}, 1 << 16),
        ({"bytes": 2, "shift": 3, "bits": 7}, 1 << 7),
        ({"bytes": 4, "step": 1000}, 1 << 32),
        ({"bytes": 4, "step": 3, "wrap": 1_000_001}, 1_000_001),
    ],
)
def test_loss_copies_reordering_and_wrap_agree_with_numpy(sequence, modulus, seed):
    chance = random.Random(f"{seed}{modulus}")
    ids, size, count = [7, 3, 4], chance.choice([5, 8]), 150
    step, order = sequence.get("step", 1), sequence.get("order", "big")
    start = modulus - step * chance.randrange(10, 100)
    values = np.random.default_rng(seed).integers(-32768, 32768, (3, count + size, 13), np.int16)
    arrivals = troubled(chance, 3, count, 2 * size)

    def frame(stream, position):
        counter = (start + position * step) % modulus << sequence.get("shift", 0)
        header = struct.pack("!4xI", ids[stream]) + counter.to_bytes(sequence["bytes"], order)
        return datagram(
            header.ljust(16, b"\xff") + values[stream, position].astype(">i2").tobytes()
        )

    keys = {"sequence": {"offset": 8, **sequence}, "streams": [7, "3-4"], "fill": -7}
    keys |= {"payload": {"offset": 16, "bytes": 26, "type": "int16be"}, "packets": size}
    tensor = assembled(
        spec_of(**BY_STREAM, **keys, blocks=8),
        [frame(*each) for each in arrivals],
        modulus == 1 << 32,
    )
    length = len(tensor.data) * size
    present = np.zeros((3, length), bool)
    present[tuple(np.transpose(arrivals))] = True
    assert length - size <= max(position for _, position in arrivals)
    assert tensor.positions == [(start + i * step) % (1 << 64) for i in range(0, length, size)]
    assert tensor.fates.count("deliver") == present.sum()
    for index, name in enumerate(ids):
        data, mask = tensor.stream(index)
        assert np.array_equal(mask, present[index])
        assert np.array_equal(data, np.where(mask[:, None], values[index, :length], -7))
        counts = tensor.counts(f"stream {name}")
        copies = sum(stream == index for stream, _ in arrivals) - mask.sum()
        assert counts.pop("lost.late", 0) + counts.pop("lost.duplicate", 0) == copies
        assert counts == {"placed": mask.sum(), "lost.missing": (~mask).sum()}


def test_each_loss_has_its_cause():
    frames = {
        "first": packets([100], 1),
        "duplicate": packets([100], 1),
        "wrong_size": [packet(101, bytes(31), 2), packet(101, bytes(33), 2), datagram(b"tiny")],
        "unknown_stream": packets([101], 3),
        "out_of_window": packets([1 << 40], 2),
        "deliver": packets(range(101, 120), 1),
        "late": packets([102], 2),
    }
    tensor = assembled(plain_spec(**BY_STREAM, streams=[1, 2]), sum(frames.values(), []), True)
    assert tensor.fates[1:] == [fate for fate, some in frames.items() for _ in some][1:]
    assert tensor.counts("stream 1") == {"placed": 20, "lost.duplicate": 1}
    losses = {"missing": 20, "late": 1, "out_of_window": 1, "wrong_size": 2}
    assert tensor.counts("stream 2") == {"placed": 0} | {f"lost.{k}": v for k, v in losses.items()}
    rejected = {"rejected.unknown_stream": 1, "rejected.too_short": 1}
    assert tensor.counts("tensor iq") == rejected | {"blocks.incomplete": 5, "restarts": 0}
    assert np.array_equal(tensor.stream(0)[0], rows(range(100, 120), 1))


@pytest.mark.parametrize("wild", [0, 1030, 1100, 1 << 63, (1 << 64) - 1])
def test_one_wild_position_or_its_copy_moves_nothing(wild):
    order = [*range(1000, 1006), wild, wild, *range(1006, 1012), wild + 1 & 0xFFFF, 1012]
    tensor = assembled(plain_spec(), packets(order))
    assert tensor.positions == [1000, 1004, 1008, 1012]
    assert np.array_equal(tensor.stream()[0][:13], rows(range(1000, 1013)))


@pytest.mark.parametrize("again, lost", [(0, 3), (1 << 50, 1)])
def test_a_restart_moves_the_window(again, lost):
    tensor = assembled(plain_spec(), packets([*range(1001, 1007), *range(again, again + 8)]), True)
    assert tensor.positions == [1001, 1005, again, again + 4]
    data, present = tensor.stream()
    assert present.tolist() == [True] * 6 + [False] * (2 + lost) + [True] * (8 - lost)
    assert np.array_equal(data[8 + lost :], rows(range(again + lost, again + 8)))
    assert tensor.counts("tensor iq")["restarts"] == 1


@pytest.mark.parametrize("after, positions", [(28, range(0, 36, 4)), (4000, [0, 3996, 4000, 4004])])
def test_an_outage_keeps_the_grid_and_is_counted_as_missing(after, positions):
    tensor = assembled(plain_spec(), packets([0, 1, *range(after, after + 8)]))
    assert tensor.positions == list(positions)
    assert tensor.counts("stream 0") == {
        "placed": 9,
        "lost.missing": after - 1,
        "lost.out_of_window": 1,
    }
    assert tensor.counts("tensor iq")["restarts"] == 0


def test_one_stream_that_strays_does_not_take_the_window_from_another():
    frames = []
    for first in range(1000, 1024, 8):
        frames += packets(range(first, first + 8), 1) + packets(range(first - 999, first - 991), 2)
    tensor = assembled(plain_spec(**BY_STREAM, streams=[1, 2]), frames)
    assert np.array_equal(tensor.stream(0)[0], rows(range(1000, 1024), 1))
    assert tensor.counts("stream 2")["lost.out_of_window"] == 24


def test_a_filter_and_a_dry_run_may_come_first():
    rule = {"contains": "unwanted", "action": "drop"}
    keys = HEADER | {"payload": {"offset": 16, "bytes": 32}, "packets": 4}
    dry_run = {"assemble": {"name": "iq", "enforce": False, **keys}}
    frames = packets(range(7)) + [packet(7, b"unwanted" * 4)]
    tensor = assembled(
        spec_of(dry_run, {"content_filter": {"rules": [rule]}}, **keys), frames, True
    )
    assert tensor.fates == ["deliver"] * 7 + ["rule"]
    assert np.array_equal(tensor.stream()[0][:7], rows(range(7)))


def timed(*bursts):
    return [Record(frame, 10**18 + int(ms * 1e6)) for ms, some in bursts for frame in packets(some)]


def test_the_timeout_runs_from_a_blocks_last_packet_by_the_captures_clock():
    slow = [(90 * i, [i]) for i in range(6)]
    tensor = assembled(plain_spec(timeout="100ms"), timed(*slow, (600, [6, 7, 8])), True)
    assert tensor.fates == ["deliver"] * 6 + ["late", "late", "deliver"]


def test_a_sender_that_restarts_after_a_silence_need_not_have_got_far():
    tensor = assembled(plain_spec(timeout="100ms"), timed((0, range(12)), (200, range(8))))
    assert tensor.positions == [0, 4, 8, 0, 4]


def test_offsets_count_from_the_udp_payload_or_from_the_tags():
    from scapy.layers.l2 import Dot1Q

    def body(position):
        return bytes([position, position + 1, position + 2])

    frames = [
        ether() / Dot1Q(vlan=5) / ip6() / udp(dport=4991) / body(0),
        bytes(ether() / ip4() / udp(dport=4991) / body(1)).ljust(60, b"\0"),
        bytes(ether() / Dot1Q(vlan=5, type=0x88B5) / body(2)).ljust(64, b"\0"),
        ether() / ip4(flags="MF") / udp(dport=4991) / body(3),
        ether() / ip4(frag=1, proto=17) / body(3),
        Record(bytes(ether(type=0x88B5) / body(3)), wire_length=1000),
    ]
    keys = {"sequence": {"offset": 0, "bytes": 1}, "payload": {"offset": 1, "bytes": 2}}
    tensor = assembled(spec_of(**keys, packets=3), frames)
    assert tensor.fates == ["deliver"] * 3 + ["wrong_size"] * 3
    assert tensor.data.tolist() == [[[[1, 2], [2, 3], [3, 4]]]]


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_gaps_can_be_filled_with_nan(dtype):
    tensor = assembled(
        plain_spec(length=301, dtype=dtype, fill=".nan"), packets([0, 2], length=301)
    )
    data, present = tensor.stream()
    assert np.isnan(data[~present]).all() and np.array_equal(
        data[present], rows([0, 2], length=301)
    )


@pytest.mark.parametrize(("length", "size"), [(1001, 300), (30000, 11)])
def test_large_gaps_are_filled_in_chunks(length, size):
    """A GPU's readers help with those. The ring has two blocks, so each still holds older rows."""
    positions = [*range(2 * size), 2 * size + 1, 3 * size - 1, 3 * size + 5, 5 * size - 2]
    keys = {"length": length, "packets": size, "blocks": 2, "dtype": "float32", "fill": -7}
    tensor = assembled(plain_spec(**keys), packets(positions, length=length), emulated=True)
    data, present = tensor.stream()
    assert np.flatnonzero(present).tolist() == positions
    assert np.array_equal(data[present], rows(positions, length=length))
    assert (data[~present] == -7).all()


def test_a_replay_waits_for_its_files_and_loses_no_block():
    tensor = assembled(
        plain_spec(length=9000, packets=1, blocks=2), packets(range(300), length=9000)
    )
    assert np.array_equal(tensor.stream()[0], rows(range(300), length=9000))


def test_a_replay_that_cannot_write_says_why_and_ends(folder):
    (folder / "spec.yaml").write_text(plain_spec(length=9000, packets=1, blocks=2))
    (folder / "in.pcap").write_bytes(pcaps.pcap(packets(range(400), length=9000)))
    limited = ["bash", "-c", 'trap "" XFSZ; ulimit -f 1500; exec "$@"', "-"]
    arguments = ["replay", folder / "spec.yaml", folder / "in.pcap", "--tensors", folder]
    done = gpuwire(*arguments, "--device", DEVICE, status=1, prefix=limited)
    assert "iq.npy': File too large" in done.stderr
    kept = np.load(folder / "iq.npy")
    assert len(kept) > 100 and np.array_equal(kept[:, 0, 0], rows(range(len(kept)), length=9000))


VIDEO = {"width": 64, "height": 48, "sampling": "RGB", "depth": 8, "frame_rate": 30}


@pytest.mark.parametrize(
    "keys, message",
    [
        ({"name": "../up"}, "a tensor's name cannot be '../up'"),
        ({"sequence": None}, "assemble needs sequence.offset"),
        ({"sequence": {"offset": 0, "bytes": 1, "shift": 4, "bits": 5}}, "8 bits, too few"),
        ({"sequence": {"offset": 0, "bytes": 1, "wrap": 300}}, "wraps at 256 at the latest"),
        ({"sequence": {"offset": 0, "bytes": 1, "step": 100}}, "at least 4 steps"),
        (BY_STREAM, "stream needs 'streams'"),
        ({"streams": [1]}, "streams needs 'stream'"),
        (BY_STREAM | {"streams": [1, "0-2"]}, "stream 1 is listed twice"),
        (BY_STREAM | {"streams": [1 << 32]}, "does not fit in its field"),
        (BY_STREAM | {"streams": "0-0xffffffffffffffff"}, "at most 1024 streams"),
        (BY_STREAM | {"streams": "2-1"}, "a range such as 0-7"),
        ({"payload": {"offset": 0, "bytes": 32, "type": "int12be"}}, "a multiple of 3 bytes"),
        ({"payload": {"offset": 0, "bytes": 32, "type": "int16"}}, "be or le, as in int16be"),
        ({"payload": {"offset": 0, "bytes": 70000}}, "no packet has room"),
        ({"dtype": "int8"}, "cannot hold the payload's values; uint8 can"),
        ({"fill": 256}, "a whole number from 0 to 255"),
        ({"fill": 70000, "dtype": "float16"}, "to 65504"),
        ({"window": 9}, "needs at least as many 'blocks'"),
        (BY_STREAM | {"streams": "0-1023", "packets": 20000}, "'packets: 16384' would fit"),
        ({"sample_rate": "1MHz"}, "sample_rate has no meaning for 'format: fields'"),
        ({"format": "difi"}, "sequence.offset has no meaning for 'format: difi'"),
        ({"format": "vdif", "sequence": None}, "needs frame_rate for vdif"),
        ({"format": "own", "sequence": None, "payload": {"bytes": 8}}, "must directly follow"),
        ({"format": "rtp_video", "sequence": None, "payload": None, **VIDEO}, "a multiple of 48"),
    ],
)
def test_check_refuses_bad_options(keys, message, folder):
    (folder / "spec.yaml").write_text(plain_spec(**keys))
    assert message in gpuwire("check", folder / "spec.yaml", status=2).stderr


def test_a_ring_too_large_is_refused_with_a_size_that_fits(folder):
    def replay(blocks, status):
        huge = {"payload": {"offset": 16, "bytes": 8192}, "packets": 1 << 16, "blocks": blocks}
        (folder / "spec.yaml").write_text(spec_of(**HEADER, **huge))
        arguments = [folder / "spec.yaml", folder / "in.pcap", "--device", DEVICE]
        return gpuwire("replay", *arguments, status=status).stderr

    (folder / "in.pcap").write_bytes(pcaps.pcap([]))
    refusal = replay(1024, 1)
    assert "tensor 'iq' needs 524352 MiB for its 1024 blocks" in refusal
    fitting = re.search(r"'blocks: (\d+)' would fit", refusal)
    replay(max(int(fitting[1]) // 2, 2), 0)  # other tests take memory meanwhile
