"""The kernel under compute-sanitizer, on a replay that takes every path through it."""

import shutil

import pytest

from support.frames import ether, get, ip4, numbered, patched, segment, tcp
from support.match_cases import FRAMES
from support.program import DEVICE, ON_GPU, PORTS, replay_on
from support.streams import Connection, client_hello, pieces

SPEC = f"""{PORTS}pipelines:
  - {{name: reflect, from: outside, match: {{protocol: udp}},
     stages: [forward: {{to: outside, swap_mac: true}}]}}
  - name: web
    from: outside
    match: {{ethertype: [ipv4, ipv6, 0x88b5]}}
    stages:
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


@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="needs compute-sanitizer")
@pytest.mark.skipif(not ON_GPU, reason="needs a GPU")
@pytest.mark.parametrize(
    ("tool", "clean"),
    [("memcheck", "ERROR SUMMARY: 0 errors"), ("racecheck", "0 hazards displayed (0 errors")],
)
@pytest.mark.parametrize("layout", ["fused", "split"])
def test_kernel_is_clean(tmp_path, tool, clean, layout):
    frames = [bytes(frame) for frame in FRAMES.values()]
    frames += [segment(get("/x/../admin")), segment(get("/", "a.evil.example", "A: bc\r\n") * 2)]
    frames += [patched(segment(bytes(1400)), 50, b"\1\2")] * 8
    frames = frames * 20 + numbered(600) + [bytes(ether() / ip4(len=0) / tcp()) + bytes(250_000)]
    for stream in (get("/" + "./" * 3000 + "admin"), client_hello("evil.example"), b"a top secret"):
        parts = Connection().open(*pieces(stream, len(stream) // 5))
        frames += [parts[0], *parts[:0:-1], *Connection().open(*pieces(stream, len(stream) // 3))]
    log = tmp_path / "log"
    prefix = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "9", "--log-file", log]
    try:
        result = replay_on(DEVICE, f"engine: {{layout: {layout}}}\n{SPEC}", frames, prefix=prefix)
    finally:
        print(log.read_text()[:4000])
    assert clean in log.read_text()
    assert result.raw == replay_on("cpu", SPEC, frames).raw
