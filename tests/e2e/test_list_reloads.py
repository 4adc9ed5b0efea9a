"""A download that fails, or a list too long for the memory, leaves the old list in force."""

import os
import re
import resource
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from support.daemon import Daemon
from support.frames import get
from support.network import passing
from support.program import GPUWIRE, ON_GPU, gpuwire, pipeline
from support.streams import Connection

MIB = 1 << 20


def blocking(**options):
    hosts = {"file": "list", **options}
    return pipeline(
        {"http_filter": {"rules": [{"host": hosts, "action": "drop"}]}},
        {"tls_filter": {"rules": [{"sni": hosts, "action": "drop"}]}},
    )


def write_names(path, count):
    path.write_text("".join(f"h{n}.example\n" for n in range(count)))


def entries(daemon):
    return daemon.stats()["lists"]["list"]["entries"]


def assert_filters(network):
    ends = network.tap(network.client, "c0"), network.tap(network.server, "s0")
    allowed = Connection().send(get(host="other.example"))
    assert passing(*ends, Connection().send(get(host="h99.example")) + allowed) == allowed


def test_a_list_that_has_lost_over_half_needs_force(network, folder):
    write_names(folder / "list", 200)
    with Daemon(folder, blocking(), network.box.prefix) as daemon:
        for count in (0, 99):
            write_names(folder / "list", count)
            stderr = daemon.reload(status=2).stderr
            assert f"shrunk from 200 entries to {count}" in stderr and "--force" in stderr
        assert_filters(network)
        assert entries(daemon) == 200

        write_names(folder / "list", 100)
        daemon.reload()
        write_names(folder / "list", 49)
        daemon.reload(status=2)
        gpuwire("reload", "--force", "--runtime-dir", daemon.runtime_dir)
        metrics = daemon.request("/metrics")[1]
        assert "# TYPE gpuwire_list_entries gauge" in metrics
        assert re.findall(r"^gpuwire_list_entries.*", metrics, re.M) == [
            'gpuwire_list_entries{file="list"} 49'
        ]

        for count, status in ((99, 0), (0, 0), (100, 0), (0, 2)):  # force does not last
            write_names(folder / "list", count)
            daemon.reload(status=status)
        daemon.reload(pipeline())
        assert "lists" not in daemon.stats()


@pytest.mark.parametrize(
    ("stage", "key", "line"),
    [("acl", "src", "10.0.0.{}"), ("acl", "dst_port", "{}"), ("content_filter", "contains", "w{}")],
)
def test_each_file_of_any_key_is_guarded_by_itself(network, folder, stage, key, line):
    lines = [line.format(n) + "\n" for n in range(250)]
    for name in ("list", "other"):
        (folder / name).write_text("".join(lines))
    files = [{"file": name} for name in ("other", "list")]
    spec = pipeline({stage: {"rules": [{key: files, "action": "drop"}]}})
    with Daemon(folder, spec, network.box.prefix) as daemon:
        (folder / "list").write_text("".join(lines[:100]) + "# padding\n" * 500)
        assert "list' has shrunk from 250 entries to 100" in daemon.reload(status=2).stderr


def test_min_entries_holds_at_the_start_and_against_force(network, folder):
    write_names(folder / "list", 3)
    with Daemon(folder, blocking(min_entries=3), network.box.prefix) as daemon:
        (folder / "list").write_text("Forbidden\n")
        forced = gpuwire("reload", "--force", "--runtime-dir", daemon.runtime_dir, status=2)
    for done in forced, gpuwire("check", daemon.spec, status=2):
        assert "has 1 entry, and min_entries is 3" in done.stderr


@contextmanager
def repeating(action):
    stopping = threading.Event()

    def repeat():
        deadline = time.monotonic() + 60
        while not stopping.wait(0.002) and time.monotonic() < deadline:
            action()

    action()
    with ThreadPoolExecutor(1) as thread:
        repeated = thread.submit(repeat)
        try:
            yield
        finally:
            stopping.set()
        repeated.result()


def test_a_list_may_be_replaced_but_not_written_to_while_it_is_read(network, folder):
    def replace():
        write_names(folder / "new", 2000)
        os.rename(folder / "new", folder / "list")

    write_names(folder / "list", 2000)
    with Daemon(folder, blocking(), network.box.prefix) as daemon:
        with (
            (folder / "list").open("ab", buffering=0) as download,
            repeating(lambda: download.write(b"more.example\n")),
        ):
            assert "changed while it was read" in daemon.reload(status=2).stderr
        assert entries(daemon) == 2000
        daemon.reload()
        assert entries(daemon) > 2000
        write_names(folder / "list", 2000)
        with repeating(replace):
            for _ in range(8):  # a new file may or may not get the inode's number of an old one
                daemon.reload()


def address_space(daemon, key="VmSize"):
    status = Path(f"/proc/{daemon.process.pid}/status").read_text()
    return int(re.search(rf"{key}:\s+(\d+)", status)[1]) * 1024


needs_plain_memory = pytest.mark.skipif(
    ON_GPU or b"__asan_init" in GPUWIRE.read_bytes(),
    reason="CUDA and AddressSanitizer map memory of their own",
)


@needs_plain_memory
@pytest.mark.parametrize(
    ("limit", "key"), [(resource.RLIMIT_AS, "VmSize"), (resource.RLIMIT_DATA, "VmData")]
)
def test_a_reload_over_a_resource_limit_is_refused(network, folder, limit, key):
    write_names(folder / "list", 100)
    with Daemon(folder, blocking(), network.box.prefix) as daemon:
        daemon.reload()
        write_names(folder / "list", 1_000_000)
        used = address_space(daemon, key)
        # Each limit ends the reload at another step.
        for room in range(8, 72, 8):
            resource.prlimit(daemon.process.pid, limit, (used + room * MIB, resource.RLIM_INFINITY))
            with repeating(daemon.stats):
                assert "out of memory" in daemon.reload(status=1).stderr
        assert_filters(network)
        write_names(folder / "list", 100_000)
        resource.prlimit(daemon.process.pid, limit, (used + 80 * MIB, resource.RLIM_INFINITY))
        daemon.reload()
        assert entries(daemon) == 100_000
        assert daemon.stats()["reloads"] == {"accepted": 2, "refused": 8}


@needs_plain_memory
@pytest.mark.parametrize("room", [2, 9, 17, 77])
def test_scrapes_are_answered_while_a_first_reload_runs_out_of_memory(network, folder, room):
    """In MiB, a thread's stack takes 8, and a heap of its own would take 64."""
    write_names(folder / "list", 100)
    with Daemon(folder, blocking(), network.box.prefix) as daemon:
        write_names(folder / "list", 1_000_000)
        most = address_space(daemon, "VmSize") + room * MIB
        resource.prlimit(daemon.process.pid, resource.RLIMIT_AS, (most, resource.RLIM_INFINITY))
        with repeating(daemon.stats):
            daemon.reload(status=1)
        assert daemon.stats()["reloads"]["accepted"] == 0


CGROUP_FILES = {
    "0::": ("", "memory.max", "memory.current", "inactive_file"),
    ":memory:": ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


@pytest.mark.parametrize("version", CGROUP_FILES)
def test_a_reload_stops_before_its_cgroup_is_full(network, folder, version):
    """The daemon sees made-up files in place of the root cgroup's."""
    if version not in Path("/proc/self/cgroup").read_text():
        pytest.skip("this machine has the other version of cgroups")
    subfolder, limit, usage, cache = CGROUP_FILES[version]
    root = folder / "cgroup" / subfolder
    root.mkdir(parents=True)
    (root / limit).write_text(f"{1000 * MIB}\n")
    (root / usage).write_text(f"{990 * MIB}\n")
    mounting = f'mount --bind {folder}/cgroup /sys/fs/cgroup && exec "$@"'
    prefix = [*network.box.prefix, "unshare", "--mount", "sh", "-c", mounting, "sh"]
    write_names(folder / "list", 100)
    with Daemon(folder, blocking(), prefix) as daemon:
        daemon.reload()
        write_names(folder / "list", 200_000)
        assert "out of memory" in daemon.reload(status=1).stderr
        (root / "memory.stat").write_text(f"anon 1\n{cache} {500 * MIB}\n")
        daemon.reload()
