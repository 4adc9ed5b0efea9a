"""The switches that raise a ConnectX's rate with small frames."""

import random

import pytest

from support import pcaps
from support.connectx import WIRE, each_engine, ports
from support.daemon import Daemon, wait_until
from support.frames import ether, ip4, numbered, udp
from support.program import COOPERATING, ON_GPU, gpuwire, replay_on

LAYOUTS = {
    "fused": "multiprocessors: 3",
    "split": "layout: split, processors: 1",
    "cpu_receive": "layout: cpu_receive, processors: 1",
}


def spec_with(pipelines=WIRE, layout="fused", **keys):
    engine = f"engine: {{{LAYOUTS[layout]}, stall_timeout: 1min, flows: 4096}}\n"
    return engine + ports(**({} if ON_GPU else {"memory": "host"}) | keys) + pipelines


def of_lengths(lengths):
    rng = random.Random(1)
    return [numbered(1)[0][:14] + rng.randbytes(length - 14) for length in lengths]


# Every length around the limit for inlining, in trains and among long frames.
MIXED = of_lengths([*range(14, 130), *[92] * 200, *random.Random(2).choices([60, 93, 1514], k=400)])


@pytest.mark.parametrize("keys", [{}, {"relaxed_ordering": False}], ids=str)
def test_packets_have_relaxed_ordering_unless_it_is_off(nics, keys):
    """The model refuses it for rings."""
    with nics.daemon(ports(ring_size=8, **keys) + WIRE, device="cpu"):
        pass
    assert nics.report()["devices"]["n0"]["relaxed_ordering"] == (not keys)


def refusal(nics, nic, **keys):
    (nics.folder / "spec").write_text(ports(**keys) + WIRE)
    arguments = ["run", nics.folder / "spec", "--runtime-dir", nics.folder, "--device", "cpu"]
    return gpuwire(*arguments, prefix=nics.configure(nic), status=1).stderr


@pytest.mark.parametrize("nic", [{"multi_packet": False}, {"inline": True}], ids=str)
def test_a_nic_that_cannot_pack_says_so(nics, nic):
    assert "set 'inline_frames: false'" in refusal(nics, nic, inline_frames=True)


@each_engine
@pytest.mark.parametrize(
    "keys", [{"ring_size": 8}, {"ring_size": 1024, "doorbell": "cpu"}], ids=["tiny", "proxy"]
)
def test_packed_frames_leave_as_the_stages_left_them(nics, engine, keys):
    changes = WIRE.replace("to: inside", "to: inside, src_mac: '02:00:00:00:00:09'")
    spec = spec_with(changes, inline_frames=True, **keys)
    with nics.daemon(spec, {"read": MIXED}, **engine) as daemon:
        nics.settle(daemon, len(MIXED))
    assert nics.sent() == replay_on("cpu", ports() + changes, MIXED).frames != MIXED
    inside = nics.report()["devices"]["n1"]
    assert inside["packed"] == len(MIXED)
    assert inside["inlined"] == sum(len(frame) <= 92 for frame in MIXED)


@each_engine
def test_copied_and_scheduled_frames_are_packed_too(nics, folder, engine):
    """Without WAITs, scheduled frames share the ordinary send queue."""
    (folder / "file.pcap").write_bytes(pcaps.pcap(MIXED))
    pipelines = """pipelines:
      - {name: a, from: file, stages: [forward: {to: outside}]}
      - {name: b, from: outside, stages: [forward: {to: inside, schedule: {delay: 1ms}}]}
    """
    spec = spec_with(pipelines, inline_frames=True, ring_size=256)
    spec = spec.replace("multiprocessors: 3", "multiprocessors: 4")  # one is the timer
    spec = spec.replace('{"outside"', '{"file": {driver: pcap, read: file.pcap}, "outside"')
    with nics.daemon(spec, {"read": MIXED}, {"wait_on_time": False}, **engine):
        wait_until(
            lambda: all(n["packed"] == len(MIXED) for n in nics.report()["devices"].values())
        )
    assert nics.sent("n0") == nics.sent("n1") == MIXED
    assert nics.report()["devices"]["n0"]["most_wqes"] < len(MIXED)  # a file comes in bursts


@pytest.mark.skipif(ON_GPU, reason="the model takes too long over this many copies to a GPU")
def test_packed_wqes_run_past_the_16_bits_of_their_counter(nics):
    frames = of_lengths([92] * 1000)
    spec = ports(inline_frames=True, ring_size=64) + WIRE
    with nics.daemon(spec, {"read": frames, "laps": 45}, delays=False) as daemon:
        nics.settle(daemon, 45000)
    assert nics.sent() == frames * 45


@pytest.mark.parametrize("layout", LAYOUTS)
def test_failed_queues_account_for_every_packed_and_compressed_frame(nics, layout):
    frames = numbered(1500)
    outside, inside = {"read": frames, "rx_error_every": 701}, {"tx_error_every": 397}
    spec = spec_with(layout=layout, inline_frames=True, cqe_compression=True, ring_size=64)
    with nics.daemon(spec, outside, inside, **COOPERATING) as daemon:
        stats = nics.settle(daemon, len(frames))
    sent = nics.sent()
    lost = sum(count for port in stats["ports"].values() for count in port["lost"].values())
    assert stats["ports"]["inside"]["lost"]["send_failed"] > 0
    assert nics.report()["devices"]["n0"]["compressed"] > 0
    assert len(sent) + lost + stats["packets"]["dropped"] == len(frames)
    assert sent == sorted(set(sent)) and set(sent) <= set(frames)


def test_a_nic_that_cannot_compress_says_so(nics):
    stderr = refusal(nics, {"compression": False}, cqe_compression=True)
    assert "set 'cqe_compression: false'" in stderr


@each_engine
@pytest.mark.parametrize("ring_size", [16, 256])
def test_compressed_and_ordinary_cqes_in_turn(nics, engine, ring_size):
    """A frame of another kind ends a session. The rings go round several times."""
    rng, frames = random.Random(3), list(MIXED)
    for _ in range(25):
        frames.insert(rng.randrange(len(frames)), bytes(ether() / ip4() / udp()))
    spec = spec_with(cqe_compression=True, ring_size=ring_size)
    with nics.daemon(spec, {"read": frames}, **engine) as daemon:
        nics.settle(daemon, len(frames))
    assert nics.sent() == frames
    assert 0 < nics.report()["devices"]["n0"]["compressed"] < len(frames)


@pytest.mark.skipif(ON_GPU, reason="the model takes too long over this many copies to a GPU")
def test_compression_past_a_frame_that_is_too_long_and_for_many_laps(nics, network):
    frames = [*numbered(70), *numbered(1, 3000), *of_lengths(range(60, 160))]
    prefix = nics.configure({"read": frames, "laps": 400}, delays=False)
    with Daemon(nics.folder, ports(cqe_compression=True, ring_size=128) + WIRE, prefix) as daemon:
        network.box.run("ip link set n0 mtu 4000")
        nics.start_reading()
        assert nics.settle(daemon, 400 * len(frames))["drops"]["too_big"] == 400
    assert nics.sent() == (frames[:70] + frames[71:]) * 400
