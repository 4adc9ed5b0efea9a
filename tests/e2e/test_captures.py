"""Real captures against tshark's answers. They are not part of the project, and may be absent.

Beside each NAME.pcap, NAME.tsv has a row for each frame, with the columns frame, ip4_csum, l4_csum,
method, host, uri and sni. A capture is called FOLDER/NAME here.
"""

import csv
import os
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import pcaps
from support.program import CAPTURE_FOLDER, pipeline, replay

FOLDERS = [CAPTURE_FOLDER]
if "GPUWIRE_CAPTURES" not in os.environ:
    FOLDERS.append(CAPTURE_FOLDER.with_name("more-captures"))
CAPTURES = {
    f"{folder.name}/{path.name.split('.')[0]}": path
    for folder in FOLDERS
    for path in sorted(folder.glob("*.pcap*"))
}

SPECS = {
    "forward": pipeline(),
    "judge": pipeline(
        {"checksum": {"on_bad": "fix"}},
        {"http_filter": {"rules": [{"path": "*.png", "action": "count"}]}},
        "tls_filter",
        {
            "content_filter": {
                "rules": [{"contains": ["GIF89a", "hex:0d0a0d0a"], "action": "count"}]
            }
        },
    ),
}

# tshark follows a PPPoE length that is too short; by the IP length the sums are good.
GOOD_DESPITE_TSHARK = {"captures/pppoe-qinq": {19, 33, 41, 47, 63, 81}}
# Nothing says what follows MPLS labels, and gpuwire takes it for IP only if it is a sound packet.
# Frame 11 is shorter than its IP length. The others are Ethernet, which tshark guesses at.
NOT_IP_IN_MPLS = {"more-captures/mixed": {11, 142, 150, 157, 170, *range(174, 180)}}
# tshark numbers custom blocks as frames.
NOT_PACKETS = {"captures/form-sections": {1, 7, 10}}
# tshark ignores tags, or misses a request, where these frames have one.
MISSED_BY_TSHARK = {"captures/vlan": {9, 20}, "captures/http-retransmit": {19}}
# The snap length cuts the URI. tshark reports its start, and gpuwire only whole heads.
CUT_HEADS = {"more-captures/snaplen": {4}}
# Malformed request lines, of which tshark takes a different choice.
MALFORMED_REQUESTS = {"captures/http-methods"}
# The requests are inside VXLAN.
TUNNELS = {"captures/vxlan-jumbo"}

pytestmark = pytest.mark.skipif(not CAPTURES, reason=f"there are no captures in {CAPTURE_FOLDER}")


def among(exceptions, name, row):
    return int(row["frame"]) in exceptions.get(name, ())


def table(name):
    with (CAPTURES[name].parents[1] / f"{name}.tsv").open(encoding="utf-8") as rows:
        rows = csv.DictReader(rows, delimiter="\t", quoting=csv.QUOTE_NONE)
        return [row for row in rows if not among(NOT_PACKETS, name, row)]


@pytest.fixture(scope="module")
def replayed():
    """Runs them side by side, since most of a run on a GPU is CUDA starting up."""
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        runs = {(n, k): pool.submit(replay, SPECS[k], CAPTURES[n]) for n in CAPTURES for k in SPECS}
    return lambda name, kind: runs[name, kind].result()


def judged(replayed, name):
    return zip(replayed(name, "judge").verdicts, table(name), strict=True)


@pytest.mark.parametrize("name", CAPTURES)
def test_forwarding_returns_every_frame_unchanged_and_in_order(replayed, name):
    assert replayed(name, "forward").records == pcaps.read(CAPTURES[name].read_bytes())


@pytest.mark.parametrize("name", CAPTURES)
def test_checksums_agree_with_tshark(replayed, name):
    for verdict, row in judged(replayed, name):
        expected = [row["ip4_csum"], row["l4_csum"]]
        if among(GOOD_DESPITE_TSHARK, name, row):
            expected[1] = "good"
        if among(NOT_IP_IN_MPLS, name, row):
            expected = ["none", "none"]
        found = (verdict["checksum"][layer] for layer in ("ip", "l4"))
        assert [status.replace("offloaded", "bad") for status in found] == expected, row


@pytest.mark.parametrize("name", sorted(set(CAPTURES) - MALFORMED_REQUESTS - TUNNELS))
def test_requests_and_names_agree_with_tshark(replayed, name):
    keys = ("method", "host", "uri")
    for verdict, row in judged(replayed, name):
        requests = verdict.get("requests", [{}])
        found = [" ".join(request.get(key, "-") for request in requests) for key in keys]
        if among(MISSED_BY_TSHARK, name, row):
            assert row["method"] == "-" != found[0]
        elif among(CUT_HEADS, name, row):
            assert verdict["truncated"] and found[0] == "-" != row["method"]
        else:
            assert [*found, verdict.get("sni", "-")] == [row[key] for key in (*keys, "sni")], row


@pytest.mark.parametrize("name", sorted(set(CAPTURES) - MALFORMED_REQUESTS))
def test_ordinary_traffic_is_never_undecided(replayed, name):
    assert set(replayed(name, "judge").column("verdict")) == {"forward"}


def test_verdicts_do_not_depend_on_what_buffers_held_before(tmp_path, replayed):
    """Random frames go first, and fill all 8 MiB of buffers anew for each 2000 real ones."""
    rng = random.Random(1)
    junk = [pcaps.Record(bytes(14) + rng.randbytes(262144 - 14)) for _ in range(33)]
    real = [record for capture in CAPTURES.values() for record in pcaps.read(capture.read_bytes())]
    mixed = [r for at in range(0, len(real), 2000) for r in junk + real[at : at + 2000]]
    links = sorted({record.link for record in mixed})
    blocks = [pcaps.section("<"), *(pcaps.interface("<", link, resolution=9) for link in links)]
    for r in mixed:
        blocks.append(pcaps.packet("<", r.data, r.time_ns, links.index(r.link), r.wire_length))
    (tmp_path / "mixed").write_bytes(b"".join(blocks))

    found = [v for v in replay(SPECS["judge"], tmp_path / "mixed").verdicts if v["length"] < 262144]
    expected = [v for name in CAPTURES for v in replayed(name, "judge").verdicts]
    assert [v | {"frame": 0} for v in found] == [v | {"frame": 0} for v in expected]
