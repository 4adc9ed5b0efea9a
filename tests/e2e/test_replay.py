"""Capture formats, and what `replay` does with good and bad ones."""

import gzip
import json
import random
import struct
import subprocess

import pytest
from scapy.utils import checksum

from support import pcaps
from support.frames import arp, ether, get, ip4, ip6, numbered, tcp, udp
from support.pcaps import Record
from support.program import DEVICE, GPUWIRE, PORTS, gpuwire, pipeline, replay

SECOND = 1_700_000_000 * 10**9


@pytest.fixture
def spec(tmp_path):
    (tmp_path / "spec.yaml").write_text(pipeline())
    return tmp_path / "spec.yaml"


def saved(tmp_path, raw):
    (tmp_path / "capture").write_bytes(raw)
    return tmp_path / "capture"


@pytest.mark.parametrize(("order", "nanoseconds"), [("<", True), (">", False)])
def test_pcap_keeps_frames_and_times(tmp_path, order, nanoseconds):
    fraction = 123_456_789 if nanoseconds else 123_456_000
    sent = pcaps.records([Record(frame, SECOND + fraction) for frame in numbered(3)])
    raw = pcaps.pcap(sent, order, nanoseconds, snap_length=20)
    result = replay(pipeline(), saved(tmp_path, raw), out="out.pcap")
    assert result.records == sent
    assert f'"time": 1700000000.{fraction},' in result.raw[0]


def test_pcapng_sections_resolutions_and_blocks(tmp_path):
    a, b, c = numbered(3, length=61)
    raw_ip = bytes(ip4() / udp())
    raw = [
        pcaps.section(">"),
        pcaps.interface(">"),
        pcaps.interface(">", link=101, resolution=0x80 | 10, offset_s=100),
        pcaps.block(">", 0xBAD, bytes(3_000_000)),
        pcaps.packet(">", a, ticks=5),
        pcaps.packet(">", raw_ip, ticks=1536, index=1),
        pcaps.section("<"),
        pcaps.interface("<", resolution=12),
        pcaps.packet("<", b, ticks=7000),
        pcaps.block("<", 3, struct.pack("<I", len(c)) + c),
    ]
    capture = saved(tmp_path, b"".join(raw))
    expected = [
        Record(a, 5000),
        Record(raw_ip, 101_500_000_000, link=101),
        Record(b, 7),
        Record(c, 0),
    ]
    assert replay(pipeline(), capture).records == pcaps.records(expected)
    (tmp_path / "spec").write_text(pipeline())
    done = gpuwire("replay", tmp_path / "spec", capture, "--out", tmp_path / "one.pcap", status=1)
    assert "link types 1 and 101" in done.stderr and ".pcapng" in done.stderr


def nflog(packet, order="<", family=2, ethertype=0):
    attributes = {1: struct.pack("!HBx", ethertype, 1), 10: b"prefix\0", 9: packet}
    return bytes([family, 0, 0, 1]) + b"".join(
        struct.pack(order + "HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)
        for kind, value in attributes.items()
    )


def test_link_types(tmp_path):
    v4, v6 = (bytes(ip / tcp() / get("/admin")) for ip in (ip4(), ip6()))
    frames = [
        (0, b"\2\0\0\0" + v4),
        (0, b"\0\0\0\x1e" + v6),
        (108, b"\0\0\0\x18" + v6),
        (101, v4),
        (101, v6),
        (113, bytes(14) + b"\x08\0" + v4),
        (276, b"\x86\xdd" + bytes(18) + v6),
        (113, bytes(14) + b"\0\4\xaa\xaa\3\0\0\0\x08\0" + v4),
        (9, b"\xff\3\0\x21" + v4),
        (9, b"\0\x57" + v6),
        (9, b"\x21" + v4),
        (9, b"\xff\3\2\x81\0\0\x91\x40" + v4),
        (50, b"\xff\3\0\x57" + v6),
        (50, b"\x0f\0\x08\0" + v4),
        (51, b"\x11\0\0\1\0\0\0\x21" + v4),
        (166, b"\1\3\0\x21" + v4),
        (204, b"\1\xff\3\0\x57" + v6),
        (204, b"\0\0\x21" + v4),
        (239, nflog(v4)),
        (239, nflog(v6, ">", family=10)),
        (239, nflog(v4, family=7, ethertype=0x800)),
    ]
    raw = pcaps.section("<")
    for index, (link, data) in enumerate(frames):
        raw += pcaps.interface("<", link) + pcaps.packet("<", data, index=index)
    spec = pipeline("checksum", "http_filter").replace('"to"', '"swap_mac": true, "to"')
    result = replay(spec, saved(tmp_path, raw))
    assert [(record.link, record.data) for record in result.records] == frames
    assert {found["l4"] for found in result.column("checksum")} == {"good"}
    assert [v["requests"][0]["uri"] for v in result.verdicts[:2]] == ["/admin"] * 2
    assert set(result.column("dst_port")) == {80}


@pytest.mark.parametrize(
    ("link", "frames"),
    [
        (9, [b"\xff\3\xc0\x21\1\1\0\4", b"\xff\3", b"\x0f\0", b""]),
        (51, [b"\x11\x09\0\0\0\0"]),
        (239, [nflog(bytes(28), family=3), nflog(b"")[:-4], b"\2\0\0\1" + bytes(8)]),
    ],
)
def test_frames_that_hold_no_ip_are_accounted_for(tmp_path, link, frames):
    capture = saved(tmp_path, pcaps.pcap(frames, link=link))
    result = replay(pipeline("checksum", on_malformed="pass"), capture)
    assert result.frames == frames and set(result.column("src")) == {None}
    assert result.column("malformed")[0] is None


@pytest.mark.parametrize("order", "<>")
def test_a_reset_in_an_nflog_capture_has_its_own_length(tmp_path, order):
    spec = pipeline({"acl": {"rules": [{"action": "reset"}]}})
    packet = ip4() / tcp() / get()
    resets = [frame[14:] for frame in replay(spec, [ether() / packet]).frames]
    capture = saved(tmp_path, pcaps.pcap([nflog(bytes(packet), order)], link=239))
    assert replay(spec, capture).frames == [nflog(reset, order) for reset in resets] != []


@pytest.mark.parametrize(
    ("link", "name"), [(127, "IEEE802_11_RADIO (802.11 plus radiotap"), (60000, "has no name")]
)
def test_another_link_type_is_refused_by_its_name(tmp_path, spec, link, name):
    done = gpuwire("replay", spec, saved(tmp_path, pcaps.pcap([bytes(60)], link=link)), status=1)
    assert f"link type {link}, " in done.stderr and name in done.stderr


def test_frames_of_every_size_through_many_laps_of_the_buffers():
    rng = random.Random(1)
    header = bytes(ether() / ip4(len=0) / tcp())
    sizes = [262144, 2048, 2049, 60, 200_000] + [rng.randrange(54, 262144) for _ in range(150)]
    frames = [header + rng.randbytes(size - len(header)) for size in sizes]
    frames += numbered(10000)
    fixed = replay(pipeline({"checksum": {"on_bad": "fix"}}), frames).frames
    assert [frame[54:] for frame in fixed] == [frame[54:] for frame in frames]
    for frame in fixed[: len(sizes)]:
        pseudo_header = frame[26:34] + struct.pack("!II", 6, len(frame) - 34)
        assert checksum(pseudo_header + frame[34:]) == 0
    assert replay(pipeline("checksum"), fixed).frames == fixed


def test_gzip_members_from_standard_input_to_standard_output(spec):
    raw = pcaps.pcap(numbered(5000))
    packed = gzip.compress(raw[:1001]) + gzip.compress(raw[1001:])
    done = gpuwire("replay", spec, "-", "--out", "-", "--device", DEVICE, input=packed, text=False)
    assert done.stdout == raw


def test_a_pipe_gets_its_verdict_before_the_input_ends(spec):
    command = ["timeout", "60", GPUWIRE, "replay", spec, "-", "--verdicts", "-", "--device", DEVICE]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(pcaps.pcap(numbered(1)))
        process.stdin.flush()
        assert json.loads(process.stdout.readline())["verdict"] == "forward"
    assert process.returncode == 0


WHOLE = pcaps.pcap(numbered(4))
NG_START = pcaps.section("<") + pcaps.interface("<")
NG_START += b"".join(pcaps.packet("<", frame) for frame in numbered(3))


@pytest.mark.parametrize(
    ("raw", "message"),
    [
        (WHOLE[:-1], "is cut off after 3 whole packets"),
        (WHOLE[:-70], "is cut off after 3 whole packets"),
        (gzip.compress(WHOLE, 0)[:-20], "after 3 whole packets: its gzip data is cut off"),
        (WHOLE[:-76] + struct.pack("<4I", 0, 0, 262145, 262145), "claims 262145 bytes"),
        (NG_START + pcaps.packet("<", bytes(60))[:-2], "is cut off after 3 whole packets"),
        (NG_START + pcaps.packet("<", bytes(60), index=1), "an interface that is not described"),
        (NG_START + pcaps.packet("<", bytes(60))[:-4] + bytes(4), "two lengths differ"),
        (NG_START + pcaps.interface("<", 105) + pcaps.packet("<", b"", index=1), "link type 105"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damage_gives_every_whole_packet_and_then_an_error(tmp_path, raw, message):
    result = replay(pipeline(), saved(tmp_path, raw), status=1)
    assert result.frames == numbered(3)
    assert result.column("frame") == [1, 2, 3]
    assert message in result.stderr


@pytest.mark.parametrize(
    ("raw", "message"),
    [(b"", "is empty"), (b"text\n", "not a pcap"), (b"\x28\xb5\x2f\xfd..", "packed with zstd")],
)
def test_what_is_no_capture_leaves_the_output_alone(tmp_path, spec, raw, message):
    (tmp_path / "out").write_text("earlier")
    done = gpuwire("replay", spec, saved(tmp_path, raw), "--out", tmp_path / "out", status=1)
    assert message in done.stderr
    assert (tmp_path / "out").read_text() == "earlier"


def test_a_capture_without_packets(tmp_path):
    raw = pcaps.pcap([], link=101)
    assert replay(pipeline(), saved(tmp_path, raw), out="out.pcap").raw == ("", raw)


def test_the_input_is_never_overwritten(tmp_path, spec):
    capture = saved(tmp_path, WHOLE)
    (tmp_path / "link").symlink_to(capture)
    assert (
        "destroy" in gpuwire("replay", spec, capture, "--out", tmp_path / "link", status=2).stderr
    )
    assert capture.read_bytes() == WHOLE


@pytest.mark.parametrize("option", ["--out", "--verdicts"])
def test_a_full_disk_is_an_error(tmp_path, spec, option):
    capture = saved(tmp_path, WHOLE)
    done = gpuwire("replay", spec, capture, option, "/dev/full", "--device", "cpu", status=1)
    assert "No space left" in done.stderr


def test_ports_by_source_address_keep_the_input_order():
    spec = f"""{PORTS.replace("b1,", "b1, mtu: 68,")}pipelines:
      - {{name: in, from: outside, stages: [forward: {{to: inside}}]}}
      - {{name: back, from: inside, stages: [forward: {{to: outside}}]}}
    """
    senders = [ip4(), ip4(src="10.1.2.3"), ip6(), ip6(src="fd00::1")]
    frames = [bytes(ether() / ip / udp() / bytes(100)) for ip in senders] * 300
    frames.append(bytes(ether() / arp()))
    result = replay(spec, frames, "--port", "inside=10.0.0.0/8", "--port", "inside=fd00::/8")
    assert result.column("port") == ["outside", "inside"] * 600 + ["outside"]
    assert result.frames == frames
