"""Real captures against tshark's answers. They are not part of the project, and may be absent.

Beside each NAME.pcap, NAME.tsv has a row for each frame, with the columns frame, ip4_csum, l4_csum,
method, host, uri and sni.
"""

import csv
import os
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import pcaps
from support.program import CAPTURE_FOLDER, CAPTURES, pipeline, replay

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
GOOD_DESPITE_TSHARK = {"pppoe-qinq": {19, 33, 41, 47, 63, 81}}
# tshark numbers custom blocks as frames.
NOT_PACKETS = {"form-sections": {1, 7, 10}}
# tshark ignores tags, or misses a request, where these frames have one.
MISSED_BY_TSHARK = {"vlan": {9, 20}, "http-retransmit": {19}}
# A tunnel, and malformed request lines, of which tshark takes a different choice.
NOT_COMPARABLE = {"vxlan-jumbo", "http-methods"}

pytestmark = pytest.mark.skipif(not CAPTURES, reason=f"there are no captures in {CAPTURE_FOLDER}")


def stem(capture):
    return capture.name.split(".")[0]


def table(name):
    with (CAPTURE_FOLDER / f"{name}.tsv").open(encoding="utf-8") as rows:
        rows = csv.DictReader(rows, delimiter="\t", quoting=csv.QUOTE_NONE)
        return [row for row in rows if int(row["frame"]) not in NOT_PACKETS.get(name, ())]


@pytest.fixture(scope="module")
def replayed():
    """Runs them side by side, since most of a run on a GPU is CUDA starting up."""
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        runs = {(stem(c), k): pool.submit(replay, SPECS[k], c) for c in CAPTURES for k in SPECS}
    return lambda name, kind: runs[name, kind].result()


@pytest.mark.parametrize("capture", CAPTURES, ids=stem)
def test_forwarding_returns_every_frame_unchanged_and_in_order(replayed, capture):
    assert replayed(stem(capture), "forward").records == pcaps.read(capture.read_bytes())


@pytest.mark.parametrize("name", map(stem, CAPTURES))
def test_checksums_agree_with_tshark(replayed, name):
    expected = [
        (
            row["ip4_csum"],
            "good" if int(row["frame"]) in GOOD_DESPITE_TSHARK.get(name, ()) else row["l4_csum"],
        )
        for row in table(name)
    ]
    found = replayed(name, "judge").column("checksum")
    assert [(f["ip"], f["l4"].replace("offloaded", "bad")) for f in found] == expected


@pytest.mark.parametrize("name", sorted(set(map(stem, CAPTURES)) - NOT_COMPARABLE))
def test_requests_and_names_agree_with_tshark(replayed, name):
    keys = ("method", "host", "uri")
    for verdict, row in zip(replayed(name, "judge").verdicts, table(name), strict=True):
        requests = verdict.get("requests", [{}])
        found = [" ".join(request.get(key, "-") for request in requests) for key in keys]
        if int(row["frame"]) in MISSED_BY_TSHARK.get(name, ()):
            assert row["method"] == "-" != found[0]
        else:
            assert [*found, verdict.get("sni", "-")] == [row[key] for key in (*keys, "sni")], row


@pytest.mark.parametrize("name", sorted(set(map(stem, CAPTURES)) - {"http-methods"}))
def test_ordinary_traffic_is_never_undecided(replayed, name):
    assert set(replayed(name, "judge").column("verdict")) == {"forward"}


def test_verdicts_do_not_depend_on_what_buffers_held_before(tmp_path, replayed):
    """Random frames go first, and fill all 8 MiB of buffers anew for each 2000 real ones."""
    rng = random.Random(1)
    junk = [pcaps.Record(bytes(14) + rng.randbytes(262144 - 14)) for _ in range(33)]
    real = [record for capture in CAPTURES for record in pcaps.read(capture.read_bytes())]
    mixed = [r for at in range(0, len(real), 2000) for r in junk + real[at : at + 2000]]
    links = sorted({record.link for record in mixed})
    blocks = [pcaps.section("<"), *(pcaps.interface("<", link, resolution=9) for link in links)]
    for r in mixed:
        blocks.append(pcaps.packet("<", r.data, r.time_ns, links.index(r.link), r.wire_length))
    (tmp_path / "mixed").write_bytes(b"".join(blocks))

    found = [v for v in replay(SPECS["judge"], tmp_path / "mixed").verdicts if v["length"] < 262144]
    expected = [v for capture in CAPTURES for v in replayed(stem(capture), "judge").verdicts]
    assert [v | {"frame": 0} for v in found] == [v | {"frame": 0} for v in expected]
