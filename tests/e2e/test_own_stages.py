"""The tutorial, the stage that it builds, and what `make STAGES=` refuses."""

import os
import random
import re
import signal
import struct
from typing import NamedTuple

import pytest

from support import pcaps, program
from support.daemon import Daemon, wait_until
from support.frames import get, segment, segments
from support.program import GPUWIRE, ON_GPU, ROOT, gpuwire, pipeline, replay, with_engine
from support.tools import run
from support.tutorial import Sources, blocks

EXAMPLE = ROOT / "examples/ecpri"
ADDRESSES = bytes.fromhex("020000000002 020000000001")
STREAMS = 6


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    return Sources(tmp_path_factory.mktemp("sources"))


@pytest.fixture(scope="module")
def tutorial(sources, tmp_path_factory):
    folder = tmp_path_factory.mktemp("my stages")
    sources.follow_tutorial(folder)
    return folder


@pytest.fixture
def built(request, monkeypatch):
    """The program with the example in it, which the helpers then run. A GPU bundle's has it."""
    if ON_GPU:
        return GPUWIRE
    request.getfixturevalue("tutorial")
    monkeypatch.setattr(program, "GPUWIRE", request.getfixturevalue("sources").program)
    return program.GPUWIRE


class Message(NamedTuple):
    stream: int
    number: int  # before it is cut to 16 bits
    values: list

    def packed(self, gain=100, more=False):
        values = [int(value * gain / 100) for value in self.values]
        body = struct.pack(f">HH{len(values)}h", self.stream, self.number % 2**16, *values)
        return header(len(body), more=more) + body

    @property
    def power(self):
        return sum(value * value for value in self.values) // max(len(self.values) // 2, 1)


def header(size, kind=0, more=False, revision=1):
    return struct.pack(">BBH", revision << 4 | more, kind, size)


def frame(*parts, tag=b""):
    return (ADDRESSES + tag + b"\xae\xfe" + b"".join(parts)).ljust(60, b"\0")


def traffic():
    """Shuffled, with gaps, numbers that wrap, a stream with duplicates, and one at full scale."""
    chance = random.Random(1)
    messages = []
    for stream in range(STREAMS - 1):
        numbers = [n for n in range(65400, 65800) if chance.random() >= stream / 20]
        for number in numbers + numbers[:7] * (stream == 0):
            count = 2 * chance.choice([0, 1, 3, 12, 31, 33, 200])
            limit = 8 << 3 * stream
            values = [chance.randrange(-limit, limit) for _ in range(count)]
            messages.append(Message(stream, number, values))
    chance.shuffle(messages)
    return [*messages, Message(STREAMS - 1, 9, [-32768] * 720)]


MESSAGES = traffic()


def frames_of(messages, gain=100):
    tags = [b"", b"\x81\0\0\5"]
    return [frame(m.packed(gain), tag=tags[m.number % 2]) for m in messages]


def figures_of(messages):
    figures = {}
    for stream in {message.stream for message in messages}:
        numbers = [m.number for m in messages if m.stream == stream]
        powers = [m.power for m in messages if m.stream == stream]
        figures[f"messages.{stream}"] = len(numbers)
        figures[f"missing.{stream}"] = max(numbers) - min(numbers) + 1 - len(numbers)
        figures[f"power.{stream}"] = sum(powers)
        figures[f"peak_power.{stream}"] = max(powers)
    return {name: value for name, value in figures.items() if value}


def summary(result, stage="ecpri"):
    line = re.search(rf"^  {stage}: (.*)", result.stderr, re.M)[1]
    return {name: int(value) for name, value in map(str.split, line.split(", "))}


def ecpri(**options):
    return {"ecpri": {"streams": STREAMS, **options}}


def test_the_tutorial_works_and_is_the_example(tutorial):
    saved = {name: text for name, _, text in blocks() if name}
    assert saved == {path.name: path.read_text() for path in EXAMPLE.glob("*.*")}
    assert len(pcaps.read((tutorial / "quieter.pcap").read_bytes())) == 197


@pytest.mark.parametrize("order", [list, sorted], ids=["shuffled", "sorted"])
def test_loss_power_and_gain_in_any_order(built, order):
    messages = order(MESSAGES)
    result = replay(pipeline(ecpri(gain_percent=37)), frames_of(messages))
    assert result.frames == frames_of(messages, gain=37)
    assert summary(result) == figures_of(MESSAGES)
    assert summary(result)["missing.0"] == -7 and summary(result)["missing.4"] > 50


def test_the_power_is_that_of_numpy(built):
    if ON_GPU:
        pytest.skip("a GPU bundle has no NumPy")
    import numpy as np

    found = summary(replay(pipeline(ecpri()), frames_of(MESSAGES)))
    for stream in range(STREAMS):
        signals = [np.array(m.values, float).view(complex) for m in MESSAGES if m.stream == stream]
        powers = np.floor([np.vdot(z, z).real / z.size for z in signals if z.size])
        assert found[f"power.{stream}"] == powers.sum()
        assert found[f"peak_power.{stream}"] == powers.max()


def test_each_use_has_its_own_state_as_a_dry_run_or_between_filters(built):
    """The few frames of this capture each get many lanes on a GPU."""
    messages = [m for m in MESSAGES if len(m.values) > 60][:12]
    dry_run = ecpri(gain_percent=0, enforce=False)
    spec = pipeline(dry_run, "http_filter", ecpri(gain_percent=50), "tls_filter", ecpri())
    result = replay(spec, [*frames_of(messages), frame(header(0)), segment(get())])
    halved = [m._replace(values=[int(value / 2) for value in m.values]) for m in messages]
    assert result.frames == [*frames_of(halved), segment(get())]
    assert summary(result) == figures_of(messages) | {"malformed": 1, "would": 1}
    assert summary(result, "ecpri_2") == figures_of(messages) | {"malformed": 1}
    assert summary(result, "ecpri_3") == figures_of(halved)
    verdict = result.verdicts[-2]
    assert (verdict["would_stage"], verdict["would_reason"]) == ("ecpri", "own_stage")
    assert (verdict["stage"], verdict["reason"]) == ("ecpri_2", "own_stage")


@pytest.mark.skipif(not ON_GPU, reason="needs a GPU bundle, which has the stages of tests/stages")
def test_the_stages_after_an_edit_see_it():
    """A GPU sums frames and judges requests early, which must not hide what `rewrite` changes."""
    content = {"content_filter": {"rules": [{"contains": "top secret", "action": "drop"}]}}
    http = {"http_filter": {"rules": [{"path": "/admin", "action": "drop"}]}}
    requests = [get(path, fields=f"X: {'x' * 200}\r\n") for path in ("/panel", "/other")]
    frames = segments([*requests, *[bytes(200)] * 6] * 40)
    for stages, reason in [
        ([content, "rewrite", http], "rule"),
        (["rewrite", "checksum", content], "bad_l4_checksum"),
    ]:
        assert replay(pipeline(*stages), frames).column("reason") == [reason, *[None] * 7] * 40


def test_odd_frames(built):
    first, second = Message(0, 1, [300, -400] * 40), Message(1, 1, [5, 12])

    def sound(gain):
        control = header(5, kind=2, more=True) + bytes(8)
        return [
            frame(first.packed(gain, more=True), control, second.packed(gain)),
            frame(Message(STREAMS, 1, [9, 9]).packed()),
            pcaps.Record(frame(first.packed())[:70], wire_length=len(frame(first.packed()))),
            pcaps.Record(frame(first.packed())[:16], wire_length=60),
        ]

    malformed = [
        ADDRESSES + b"\xae\xfe\x10",
        frame(header(8, revision=2), bytes(8)),
        frame(header(6), bytes(6)),
        frame(header(1000), bytes(8)),
        frame(header(44, kind=2, more=True), bytes(44)),
    ]
    result = replay(
        pipeline(ecpri(on_malformed="pass"), ecpri(gain_percent=10)), sound(100) + malformed
    )
    assert result.records == pcaps.records(sound(10))
    assert result.column("stage")[4:] == ["ecpri_2"] * 5
    assert summary(result) == figures_of([first, second]) | {"other": 3, "malformed": 5}


def test_the_metrics_of_a_daemon(built, folder):
    frames = frames_of(MESSAGES)
    (folder / "in.pcap").write_bytes(pcaps.pcap(frames))
    os.mkfifo(folder / "never.pcap")  # keeps the daemon running
    spec = pipeline(ecpri()).replace("xdp, interface: b0", "pcap, read: in.pcap")
    spec = spec.replace("xdp, interface: b1", "pcap, read: never.pcap, write: out.pcap")
    with Daemon(folder, spec, program=built) as daemon:
        stats = daemon.stats_at_rest(len(frames))
        metrics = daemon.request("/metrics")[1]

    labels = r'{pipeline="main",stage="ecpri",stream="(\d)"}'
    samples = re.findall(rf"^gpuwire_own_ecpri_(\w+?)(?:_total)?{labels} (\S+)$", metrics, re.M)
    found = {f"{name}.{stream}": int(value) for name, stream, value in samples if value != "0"}
    assert found == figures_of(MESSAGES)
    assert stats["pipelines"]["main"]["stages"]["ecpri"]["missing"]["0"] == -7
    assert "# TYPE gpuwire_own_ecpri_missing gauge" in metrics
    assert "# TYPE gpuwire_own_ecpri_power_total counter" in metrics
    if not ON_GPU:
        run("promtool", "check", "metrics", input=metrics)


def stream_after(daemon, tap, number, amplitude):
    """Sends one message, and returns its stream's figures."""

    def figures():
        stage = daemon.stats()["pipelines"]["main"]["stages"]["ecpri"]
        return [stage[name]["0"] for name in ("messages", "missing", "peak_power")]

    before = figures()[0]
    tap.send(frames_of([Message(0, number, [amplitude, 0])]))
    wait_until(lambda: figures()[0] > before)
    daemon.stats_at_rest()
    return figures()


def test_the_state_outlasts_a_reload(built, network, folder):
    tap = network.tap(network.client, "c0")
    ahead = "pipelines: [{name: new, from: inside, stages: [ecpri, drop]}, "
    with Daemon(folder, pipeline(ecpri()), network.box.prefix, program=built) as daemon:
        assert stream_after(daemon, tap, 10, 30) == [1, 0, 900]
        daemon.reload(pipeline("checksum", ecpri(streams=2)).replace("pipelines: [", ahead))
        assert stream_after(daemon, tap, 14, 20) == [2, 3, 900]


def test_gauges_start_anew_when_the_gpu_fails(sources, tutorial, network, folder):
    sources.make("build/tests/mortal-gpu", f"STAGES={tutorial}")
    mortal = sources.folder / "build/tests/mortal-gpu"
    tap = network.tap(network.client, "c0")
    spec = with_engine(pipeline(ecpri()), flows=65536, stall_timeout="30s")
    with Daemon(folder, spec, network.box.prefix, device="gpu", program=mortal) as daemon:
        assert stream_after(daemon, tap, 10, 30) == [1, 0, 900]
        daemon.process.send_signal(signal.SIGUSR1)
        wait_until(lambda: daemon.stats()["engine"]["device"] == "cpu")
        assert stream_after(daemon, tap, 14, 20) == [2, 0, 400]


@pytest.mark.parametrize(
    ("stage", "message"),
    [
        (ecpri(streams=0), "streams cannot be '0'; allowed: a number from 1 to 1024"),
        (ecpri(gain_percent="loud"), "gain_percent cannot be 'loud'; allowed: a number from 0 to"),
        (ecpri(on_malformed="fix"), "on_malformed cannot be 'fix'; allowed: pass or drop"),
        (ecpri(stream=1), "unknown key 'stream' in ecpri; did you mean 'streams'?"),
        ("ecpry", "unknown stage 'ecpry'; did you mean 'ecpri'?"),
    ],
)
def test_a_bad_option(built, folder, stage, message):
    (folder / "spec").write_text(pipeline(stage))
    assert message in gpuwire("check", folder / "spec", status=2).stderr


@pytest.mark.parametrize(
    ("name", "message"),
    [
        (None, "stages is not a folder"),
        ("notes.txt", "stages holds no stage"),
        ("checksum.c", "gpuwire has a stage named 'checksum' already"),
        ("drop.c", "gpuwire has a stage named 'drop' already"),
        ("My-Stage.c", "a stage's name is a lower-case letter"),
        ("acl_2.c", "does not end in _NUMBER"),
        ("renamed.c", "renamed.c lacks GW_STAGE(renamed, ...)"),
    ],
)
def test_a_bad_folder(sources, folder, name, message):
    if name:
        (folder / "stages").mkdir()
        (folder / "stages" / name).write_text((EXAMPLE / "ecpri.c").read_text())
    assert message in sources.make(f"STAGES={folder}/stages", status=2).stderr


SHARED = """#pragma once
#include <gpuwire/stage.h>
struct packet { uint32_t u32; };
GW_CONSTANT float squares[] = {49, 81};
GW_FUNCTION void stage_run(struct gw_call *call, uint32_t at) {
    if (call->lane == 0)
        *gw_edit(call, at, 1) = (uint8_t)sqrtf(squares[at]);
    gw_sync(call);
}
"""


def test_two_stages_with_names_that_gpuwire_uses_too_are_built_in_and_out(folder, monkeypatch):
    stages = folder / "stages"
    stages.mkdir()
    (stages / "shared.h").write_text(SHARED)
    for at, name in enumerate(["first", "second"]):
        run_it = f"GW_FUNCTION void {name}_run(struct gw_call *call) {{ stage_run(call, {at}); }}"
        (stages / f"{name}.c").write_text(f'#include "shared.h"\n{run_it}\nGW_STAGE({name});\n')
    sources = Sources(folder)
    monkeypatch.setattr(program, "GPUWIRE", sources.program)
    sources.make("STAGES=stages")
    assert replay(pipeline("second", "first"), [frame()]).frames == [b"\7\11" + frame()[2:]]

    sources.make()
    (folder / "spec").write_text(pipeline("first"))
    assert "unknown stage 'first'" in gpuwire("check", folder / "spec", status=2).stderr
