"""A start with a broken list goes on from the copy that an earlier daemon kept."""

import os

import pytest

from support.daemon import Daemon
from support.program import gpuwire

SPEC = """version: 1
ports: {in: {driver: pcap, read: in.pcap}}
pipelines:
  - name: all
    from: in
    stages:
      - acl:
          rules:
            - {src: {file: one.txt}, action: drop}
            - {src: {file: two.txt, min_entries: 1}, action: drop}
      - drop
"""


def entries(daemon):
    return {name: found["entries"] for name, found in daemon.stats()["lists"].items()}


def test_only_the_broken_lists_come_from_their_copies(folder):
    os.mkfifo(folder / "in.pcap")
    one, two = folder / "one.txt", folder / "two.txt"
    one.write_text("<html>Not found</html>\n")
    two.write_text("10.1.0.1\n")
    assert Daemon(folder, SPEC, device="cpu").start_and_stop() == 2  # there is no copy yet

    one.write_text("10.0.0.1\n")
    with Daemon(folder, SPEC, device="cpu") as daemon:
        one.write_text("10.0.0.1\n10.0.0.2\n")
        daemon.reload()
        one.write_text("10.0.0.1\nnonsense\n")
        daemon.reload(status=2)

    two.write_text("10.1.0.1\n10.1.0.2\n10.1.0.3\n")
    gpuwire("check", folder / "spec.yaml", status=2)
    with Daemon(folder, SPEC, device="cpu") as daemon:
        assert entries(daemon) == {"one.txt": 2, "two.txt": 3}
        assert "one.txt:2:1" in daemon.log
        status, words = daemon.request("/healthz")
        assert status == 200 and words.startswith("degraded: the list 'one.txt' is broken")

    one.unlink()
    two.write_text("")
    with Daemon(folder, SPEC, device="cpu") as daemon:
        assert entries(daemon) == {"one.txt": 2, "two.txt": 3}
        for path in (one, two):
            path.write_text("10.0.0.9\n")
        daemon.reload()
        assert daemon.request("/healthz") == (200, "ok\n")
        daemon.reload(SPEC.replace("{file: one.txt}", "10.0.0.1"))
        assert len(list((daemon.runtime_dir / "last-good-lists").iterdir())) == 1

    two.unlink()
    assert Daemon(folder, SPEC + "mistake: 1\n", device="cpu").start_and_stop() == 2


def write_addresses(folder, count):
    for name in ("one.txt", "two.txt"):
        (folder / name).write_text("".join(f"10.0.0.{n}\n" for n in range(count)))


def test_lists_that_a_reload_refused_for_their_size_stay_refused(folder):
    os.mkfifo(folder / "in.pcap")
    write_addresses(folder, 200)
    with Daemon(folder, SPEC, device="cpu") as daemon:
        write_addresses(folder, 50)
        daemon.reload(status=2)

    for last in (False, True):
        with Daemon(folder, SPEC, device="cpu") as daemon:
            assert entries(daemon) == {"one.txt": 200, "two.txt": 200}
            assert "reload --force" in daemon.log
            assert daemon.request("/healthz")[1].startswith("degraded:")
            if last:
                gpuwire("reload", "--force", "--runtime-dir", daemon.runtime_dir)

    with Daemon(folder, SPEC, device="cpu") as daemon:
        assert entries(daemon) == {"one.txt": 50, "two.txt": 50}
        assert daemon.request("/healthz") == (200, "ok\n")


@pytest.mark.parametrize("remedy", ["rewritten", "copies removed"])
def test_a_refusal_ends_with_the_file_or_its_copy(folder, remedy):
    os.mkfifo(folder / "in.pcap")
    write_addresses(folder, 200)
    with Daemon(folder, SPEC, device="cpu") as daemon:
        write_addresses(folder, 50)
        daemon.reload(status=2)

    if remedy == "rewritten":
        write_addresses(folder, 50)
    else:
        for copy in (daemon.runtime_dir / "last-good-lists").iterdir():
            if copy.stat().st_size:
                copy.unlink()
    with Daemon(folder, SPEC, device="cpu") as daemon:
        assert entries(daemon) == {"one.txt": 50, "two.txt": 50}
