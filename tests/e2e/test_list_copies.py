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
        assert len(list((daemon.runtime_dir / "last-good-lists").iterdir())) == 2  # and its size

    two.unlink()
    assert Daemon(folder, SPEC + "mistake: 1\n", device="cpu").start_and_stop() == 2


def write_addresses(folder, count):
    for name in ("one.txt", "two.txt"):
        (folder / name).write_text("".join(f"10.0.0.{n}\n" for n in range(count)))


def start_with(folder, count, spec=SPEC):
    """Returns the entries in force, and the first word of the daemon's health."""
    if count is not None:
        write_addresses(folder, count)
    with Daemon(folder, spec, device="cpu") as daemon:
        return *entries(daemon).values(), daemon.request("/healthz")[1].split()[0]


@pytest.mark.parametrize("seen_by_a_reload", [False, True])
def test_lists_that_have_shrunk_stay_refused_until_they_are_forced(folder, seen_by_a_reload):
    os.mkfifo(folder / "in.pcap")
    write_addresses(folder, 200)
    with Daemon(folder, SPEC, device="cpu") as daemon:
        write_addresses(folder, 50)
        if seen_by_a_reload:
            daemon.reload(status=2)

    assert start_with(folder, None) == (200, 200, "degraded:")
    assert start_with(folder, 60) == (200, 200, "degraded:")
    with Daemon(folder, SPEC, device="cpu") as daemon:
        assert daemon.log.count("has shrunk from 200 entries to 60") == 2
        assert "reload --force" in daemon.log
        gpuwire("reload", "--force", "--runtime-dir", daemon.runtime_dir)
    assert start_with(folder, 59) == (59, 59, "ok")


def test_a_start_compares_with_the_list_that_was_last_in_force(folder):
    os.mkfifo(folder / "in.pcap")
    assert start_with(folder, 100) == (100, 100, "ok")
    assert start_with(folder, 250) == (250, 250, "ok")
    assert start_with(folder, 124) == (250, 250, "degraded:")
    assert start_with(folder, 125) == (125, 125, "ok")
    assert start_with(folder, 99) == (99, 99, "ok")
    assert start_with(folder, 1) == (1, 1, "ok")


def test_an_empty_download_is_replaced_beside_a_missing_one(folder):
    os.mkfifo(folder / "in.pcap")
    start_with(folder, 200)
    (folder / "one.txt").write_text("")
    (folder / "two.txt").unlink()
    assert start_with(folder, None) == (200, 200, "degraded:")


def test_a_short_list_is_taken_if_it_has_no_copy(folder):
    os.mkfifo(folder / "in.pcap")
    start_with(folder, 200)
    for copy in (folder / "run/last-good-lists").iterdir():
        if "10.0.0.1" in copy.read_text():
            copy.unlink()
    assert start_with(folder, 50) == (50, 50, "ok")


def test_a_short_list_is_taken_if_the_spec_cannot_read_its_copy(folder):
    os.mkfifo(folder / "in.pcap")
    start_with(folder, 200)
    (folder / "one.txt").write_text("1,10.0.0.1\n")
    (folder / "two.txt").unlink()
    spec = SPEC.replace("one.txt", "one.txt, column: 2")
    assert start_with(folder, None, spec) == (1, 200, "degraded:")


def test_another_column_of_the_same_file_is_no_shrinking(folder):
    os.mkfifo(folder / "in.pcap")
    write_addresses(folder, 5)
    rows = ["10.0.1.1,10.0.2.1\n", *(f"10.0.0.{n},\n" for n in range(199))]
    (folder / "one.txt").write_text("".join(rows))
    for column, count in (1, 200), (2, 1):
        spec = SPEC.replace("one.txt", f"one.txt, column: {column}")
        assert start_with(folder, None, spec) == (count, 5, "ok")
