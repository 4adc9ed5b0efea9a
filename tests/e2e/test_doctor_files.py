"""`doctor` judges the files of a spec as `run` finds them."""

import json
import os

import pytest

from support import pcaps
from support.daemon import Daemon
from support.doctor import examine
from support.program import GPUWIRE

WITHOUT_OVERRIDE = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"]
AS_A_USER = WITHOUT_OVERRIDE if os.geteuid() == 0 else []
USES = ("read", "write", "capture", "audit")

# For each path, the uses that work.
PATHS = {
    "new": {"write", "capture", "audit"},
    "old": set(USES),
    "link": {"read", "write"},
    "locked": {"capture", "audit"},
    "locked-and-empty": set(),
    "closed": set(),
    "closed/new": set(),
    "closed/old": {"read", "write"},
    "absent/new": set(),
    "old/new": set(),
}


def spec_using(use, path):
    port = {"driver": "pcap", use: path} if use in ("read", "write") else {"driver": "pcap"}
    stages = [{"capture": {"file": path}}] if use == "capture" else []
    spec = {
        "version": 1,
        "ports": {"only": port},
        "pipelines": [{"name": "main", "from": "only", "stages": [*stages, "drop"]}],
    }
    if use == "audit":
        spec["audit"] = {"file": path}
    return "".join(f"{key}: {json.dumps(value)}\n" for key, value in spec.items())


def file_findings(folder, spec, prefix):
    report = examine(folder, spec, "--device", "cpu", prefix=prefix, program=GPUWIRE)
    return report.status, [found for found in report.findings if found["check"] == "file"]


@pytest.fixture
def files(folder):
    files = folder / "files"
    (files / "closed").mkdir(parents=True)
    for name in ("old", "locked", "closed/old"):
        (files / name).write_bytes(pcaps.pcap([]))
    (files / "link").symlink_to("old")
    (files / "locked").chmod(0)
    (files / "locked-and-empty").touch(0)
    (files / "closed").chmod(0o555)
    return files


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("name", PATHS)
def test_it_fails_where_run_does_and_touches_nothing(folder, files, name, use):
    def state():
        return {path: path.lstat().st_ctime_ns for path in files.rglob("*")}

    spec = spec_using(use, str(files / name))
    expected = (0, "ok") if use in PATHS[name] else (1, "failure")
    before = state()
    status, [found] = file_findings(folder, spec, AS_A_USER)
    assert (status, found["level"]) == expected
    assert found["subject"] == str(files / name) and bool(found["remedy"]) == bool(status)
    assert state() == before
    assert Daemon(folder, spec, AS_A_USER, device="cpu").start_and_stop() == status


@pytest.mark.parametrize("use", ["read", "write"])
def test_standard_streams_are_no_files(folder, use):
    assert file_findings(folder, spec_using(use, "-"), []) == (0, [])


@pytest.mark.skipif(os.path.exists("/var/lib/gpuwire"), reason="the unit's folder exists here")
def test_the_folder_that_the_unit_makes_may_be_missing(folder):
    status, [found] = file_findings(folder, spec_using("audit", "/var/lib/gpuwire/audit.json"), [])
    assert (status, found["level"]) == (0, "note") and "systemd unit" in found["remedy"]
