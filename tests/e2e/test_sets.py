"""Sets, and `gpuwire set` on a running daemon."""

import ipaddress
import json
import random
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.daemon import Daemon, wait_until
from support.datagrams import dns
from support.failover import mortal_daemon, provoke
from support.frames import ether, get, ip4, ip6, udp
from support.network import passing
from support.program import ON_GPU, ROOT, gpuwire, pipeline, replay, with_engine
from support.streams import Connection, client_hello

SETS = "sets: {banned: {type: address}, sites: {type: host}}\n"
STAGES = [
    {"acl": {"rules": [{"src": {"set": "banned"}, "action": "drop"}]}},
    {"http_filter": {"rules": [{"host": ["fixed.example", {"set": "sites"}], "action": "drop"}]}},
    {"tls_filter": {"rules": [{"sni": {"set": "sites"}, "action": "drop"}]}},
    {"dns_filter": {"rules": [{"query": {"set": "sites"}, "action": "drop"}]}},
]
SPEC = with_engine(SETS + pipeline(*STAGES), flows=1000, stall_timeout="30s")
STORED = ROOT / "tests/e2e/stored"


def sent_by(address):
    return bytes(ether() / (ip6 if ":" in address else ip4)(src=address) / udp() / bytes(18))


def change(daemon, *words, status=0, **options):
    return gpuwire("set", *words, "--runtime-dir", daemon.runtime_dir, status=status, **options)


def entries(daemon, name="banned"):
    return [entry["value"] for entry in json.loads(change(daemon, "list", name, "--json").stdout)]


def banned(ends, *addresses):
    passed = passing(*ends, [sent_by(address) for address in addresses])
    return [address for address in addresses if sent_by(address) not in passed]


@pytest.fixture
def daemon(network, folder):
    with Daemon(folder, SPEC, network.box.prefix) as running:
        yield running


def test_an_ipv4_client_as_a_dual_stack_server_logs_it(daemon, ends):
    change(daemon, "add", "banned", "::ffff:192.0.2.7")
    assert entries(daemon) == banned(ends, "192.0.2.7", "192.0.2.8") == ["192.0.2.7"]
    change(daemon, "remove", "banned", "::ffff:192.0.2.7")
    assert entries(daemon) == []


def test_addresses_agree_with_python_s(tmp_path):
    chance = random.Random(1)
    kinds = [(ipaddress.IPv4Network, 32), (ipaddress.IPv6Network, 128)] * 300
    prefixes = [
        kind((chance.getrandbits(bits), chance.randint(12, bits)), strict=False)
        for kind, bits in kinds
    ]
    near = [address + step for p in prefixes for address in (p[0], p[-1]) for step in (-1, 0, 1)]
    (tmp_path / "set").write_text("\ufeff" + "".join(f"{p} # why\r\n" for p in prefixes))
    result = replay(SPEC, [sent_by(str(a)) for a in near], "--set", f"banned={tmp_path}/set")
    expected = [any(address in prefix for prefix in prefixes) for address in near]
    assert [verdict == "drop" for verdict in result.column("verdict")] == expected


def test_hosts_match_as_in_a_spec(tmp_path):
    (tmp_path / "set").write_text("One.Example.\n*.below.example\n.both.example\nbücher.example\n")
    listed = ["one.example", "ONE.example", "a.b.below.example", "both.example", "a.both.example"]
    listed += ["xn--bcher-kva.example"]
    others = ["a.one.example", "below.example", "aboth.example", "example"]
    frames = []
    for name in listed + others:
        frames += [
            Connection().open(message)[1] for message in (get(host=name), client_hello(name))
        ]
        frames += [dns(name)]
    frames += Connection().send(get(host="fixed.example"))
    verdicts = replay(SPEC, frames, "--set", f"sites={tmp_path}/set").column("verdict")
    assert verdicts == ["drop"] * 3 * len(listed) + ["forward"] * 3 * len(others) + ["drop"]


def test_a_change_is_in_force_when_its_command_ends(daemon, ends):
    addresses = ["192.0.2.7", "192.0.2.8", "2001:db8:bad::9", "10.0.0.5", "10.0.0.9"]
    assert banned(ends, *addresses) == []
    change(daemon, "add", "banned", "192.0.2.7", "2001:db8:bad::/48", "10.0.0.1-10.0.0.5")
    assert banned(ends, *addresses) == ["192.0.2.7", "2001:db8:bad::9", "10.0.0.5"]
    expected = ["10.0.0.1", "10.0.0.2/31", "10.0.0.4/31", "192.0.2.7", "2001:db8:bad::/48"]
    assert entries(daemon) == expected
    assert "1 value was not" in change(daemon, "remove", "banned", "192.0.2.7", "10.0.0.5").stderr
    assert banned(ends, *addresses) == ["2001:db8:bad::9", "10.0.0.5"]

    change(daemon, "add", "sites", "evil.example")
    assert passing(*ends, [dns("evil.example")]) == []
    stats = daemon.stats()
    assert stats["sets"]["banned"]["entries"] == 4
    assert stats["reloads"]["accepted"] == 0


def test_entries_expire_unless_they_are_renewed(daemon, ends):
    change(daemon, "add", "banned", "192.0.2.1", "192.0.2.2", "--for", "1h")
    assert json.loads(change(daemon, "list", "banned", "--json").stdout)[0]["seconds_left"] > 3500
    change(daemon, "add", "banned", "192.0.2.1", "--for", "200ms")
    wait_until(lambda: banned(ends, "192.0.2.1", "192.0.2.2") == ["192.0.2.2"])
    assert daemon.stats()["sets"]["banned"]["changes"]["expired"] == 1


def test_a_million_load_while_an_entry_stays_in_force(network, folder, ends):
    many = "".join(f"11.{n >> 16}.{n >> 8 & 255}.{n & 255}\n" for n in range(1_000_000))
    probes = ["192.0.2.7", "11.0.0.0", "11.15.66.63", "11.15.66.64"]
    with Daemon(folder, SPEC, network.box.prefix) as daemon:
        change(daemon, "add", "banned", "192.0.2.7")
        with ThreadPoolExecutor(1) as thread:
            loading = thread.submit(change, daemon, "add", "banned", "-", input=many)
            while not loading.done():
                assert banned(ends, "192.0.2.7", "192.0.2.8") == ["192.0.2.7"]
            loading.result()
        assert banned(ends, *probes) == probes[:3]
        daemon.kill()
    with Daemon(folder, SPEC, network.box.prefix) as daemon:
        assert banned(ends, *probes) == probes[:3]
        change(daemon, "remove", "banned", "-", input=many)
        assert entries(daemon) == ["192.0.2.7"]
        wait_until(lambda: (folder / "run/sets/banned.address").stat().st_size < 1_000_000)


def test_sets_outlast_reloads_and_a_crash(network, folder, ends):
    without = with_engine(pipeline(), flows=1000, stall_timeout="30s")
    with Daemon(folder, SPEC, network.box.prefix) as daemon:
        change(daemon, "add", "banned", "192.0.2.1", "192.0.2.2")
        daemon.reload(without)
        assert banned(ends, "192.0.2.1") == []
        daemon.reload(SPEC.replace(SETS, "sets: {sites: {type: host}, banned: {type: address}}\n"))
        assert banned(ends, "192.0.2.1") == ["192.0.2.1"]
        change(daemon, "remove", "banned", "192.0.2.2")
        change(daemon, "add", "banned", "192.0.2.3", "--for", "300ms")
        daemon.kill()
    time.sleep(0.3)
    with Daemon(folder, SPEC, network.box.prefix):
        assert banned(ends, "192.0.2.1", "192.0.2.2", "192.0.2.3") == ["192.0.2.1"]


def test_sets_outlast_a_failover(network, folder, ends):
    spec = SETS + pipeline(*["mishap"] * ON_GPU, *STAGES)
    with mortal_daemon(folder, spec, network.box.prefix) as daemon:
        change(daemon, "add", "banned", "192.0.2.1")
        assert banned(ends, "192.0.2.1", "192.0.2.2") == ["192.0.2.1"]
        provoke(daemon, ends[0], "fault")
        change(daemon, "add", "banned", "192.0.2.2")
        assert banned(ends, "192.0.2.1", "192.0.2.2", "192.0.2.3") == ["192.0.2.1", "192.0.2.2"]


def with_stored_files(folder):
    (folder / "run/sets").mkdir(parents=True)
    shutil.copy(STORED / "set-1.host", folder / "run/sets/sites.host")
    return shutil.copy(STORED / "set-1.address", folder / "run/sets/banned.address")


# The files must never be made anew. That of addresses has three blocks, one for each command.
def test_version_1_of_the_files_is_read(network, folder):
    with_stored_files(folder)
    with Daemon(folder, SPEC, network.box.prefix) as daemon:
        assert entries(daemon) == ["192.0.2.0/24", "198.51.100.2", "2001:db8::/32"]
        assert entries(daemon, "sites") == ["a.example", "*.b.example", ".c.example"]


@pytest.mark.parametrize(
    ("damage", "left"),
    [
        (
            lambda saved: saved[:-3],
            ["192.0.2.0/24", "198.51.100.1", "198.51.100.2", "2001:db8::/32"],
        ),
        (lambda saved: saved[:40] + b"?" + saved[41:], ["198.51.100.2"]),
    ],
    ids=["the last block is cut", "the first is changed"],
)
def test_the_sound_blocks_of_a_damaged_file_are_read(network, folder, damage, left):
    path = with_stored_files(folder)
    damaged = damage(path.read_bytes())
    path.write_bytes(damaged)
    with Daemon(folder, SPEC, network.box.prefix) as daemon:
        assert entries(daemon) == left and "is damaged" in daemon.log
        wait_until(path.with_suffix(".address.damaged").exists)
    assert path.with_suffix(".address.damaged").read_bytes() == damaged
    with Daemon(folder, SPEC, network.box.prefix) as daemon:
        assert entries(daemon) == left and "damaged" not in daemon.log


def test_a_file_of_a_later_version_is_left_alone(network, folder):
    path = with_stored_files(folder)
    path.write_text("gpuwire set 2 address\n")
    daemon = Daemon(folder, SPEC, network.box.prefix)
    assert daemon.start_and_stop() == 1 and "has version 2" in daemon.log
    assert path.read_text() == "gpuwire set 2 address\n"


def test_a_change_that_cannot_be_saved_is_in_force_and_says_so(daemon, ends):
    (daemon.runtime_dir / "sets").write_text("in the way")
    assert (
        "a restart would lose it" in change(daemon, "add", "banned", "192.0.2.1", status=1).stderr
    )
    assert banned(ends, "192.0.2.1") == ["192.0.2.1"]
    assert "degraded" in daemon.request("/healthz")[1]
    (daemon.runtime_dir / "sets").unlink()
    change(daemon, "add", "banned", "192.0.2.2")
    assert "degraded" not in daemon.request("/healthz")[1]
    assert b"\xc0\0\2\1" in (daemon.runtime_dir / "sets/banned.address").read_bytes()


def test_bad_commands_change_nothing(daemon):
    daemon.reload(SPEC.replace("type: address", "type: address, max_entries: 2"))
    for words, message in {
        ("add", "baned", "192.0.2.1"): "did you mean 'banned'",
        ("add", "banned", "192.0.2.1", "example.com"): "'example.com'",
        ("add", "sites", "a.example", "http://b.example/"): "not a host pattern",
        ("add", "banned", "192.0.2.1", "--for", "60"): "such as 90s",
        ("add", "banned"): "a value is missing",
        ("add", "banned", "-"): "standard input, line 2",
        ("delete", "banned", "192.0.2.1"): "add, remove or list",
    }.items():
        assert message in change(daemon, *words, status=2, input="192.0.2.1\n1.2.3\n").stderr
    assert entries(daemon) == entries(daemon, "sites") == []
    full = change(daemon, "add", "banned", "1.0.0.1", "1.0.0.2", "1.0.0.3", status=1)
    assert "1 new entry was not added: the set is full" in full.stderr


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"set": "banned"', '"set": "baned"', "did you mean 'banned'"),
        ('"set": "banned"', '"set": "sites"', "this key needs type address"),
        ('"src"', '"src_port"', "cannot be a set"),
        ("banned: {", "../banned: {", "a set's name"),
        (
            '"from"',
            '"match": {"src": {"set": "banned"}}, "from"',
            "cannot leave traffic to the host",
        ),
    ],
)
def test_mistakes_in_a_spec_are_named(tmp_path, old, new, message):
    (tmp_path / "spec").write_text(SPEC.replace(old, new))
    assert message in gpuwire("check", tmp_path / "spec", status=2).stderr
