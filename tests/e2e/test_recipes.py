"""The recipes of docs/recipes.md, with real clients. The test's client is on the outside, unless a
test turns the box round."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

from support.daemon import Daemon, wait_until
from support.datagrams import dns
from support.frames import get
from support.network import CLIENT_IP, SERVER_IP
from support.program import BUILD, GPUWIRE, ROOT, TIMEOUT
from support.streams import Connection, client_hello

MANUAL = (ROOT / "docs/recipes.md").read_text()


def block(title, language):
    section = MANUAL.partition(f"\n## {title}\n")[2]
    return re.search(f"```{language}\n(.*?)```", section, re.DOTALL)[1]


@contextmanager
def running(title, network, folder, outside="b0", inside="b1", **replaced):
    spec = block(title, "yaml").replace("eth1", outside).replace("eth2", inside)
    for old, new in {"/var/lib/gpuwire/": "", **replaced}.items():
        spec = spec.replace(old, new)
    for page in "page", "admin", "login":
        (folder / page).write_text("served")
    with Daemon(folder, spec, network.box.prefix) as daemon, network.web_server(folder):
        yield daemon


def is_served(network, path="/page", *options, seconds=20):
    return network.curl(path, *options, check=False, seconds=seconds).stdout == "served"


def logged(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def environment(daemon):
    path = f"{GPUWIRE.parent}:{os.environ['PATH']}"
    return os.environ | {"PATH": path, "RUNTIME_DIRECTORY": str(daemon.runtime_dir)}


def test_a_campus_blocklist(network, folder):
    names = "".join(f"0.0.0.0 ads-{n}.example\n" for n in range(1000))
    (folder / "names.txt").write_text(names)
    refresh = block("A campus blocklist", "sh").replace("/etc/gpuwire", str(folder))
    refresh = refresh.replace("https://lists.example", f"file://{folder}")

    def blocked():
        hosts = ["ads-7.example", "new.example"]
        return [host for host in hosts if not is_served(network, "/page", "-H", f"Host: {host}")]

    with running("A campus blocklist", network, folder, outside="b1", inside="b0") as daemon:
        assert blocked() == ["ads-7.example"]
        for download, status in (names + "0.0.0.0 new.example\n", 0), ("<html>Gone</html>", 2):
            (folder / "hosts.txt").write_text(download)
            done = subprocess.run(["sh", "-ec", refresh], env=environment(daemon), timeout=TIMEOUT)
            assert done.returncode == status
            assert blocked() == ["ads-7.example", "new.example"]
    entries = {line.get("entry") for line in logged(folder / "audit.json")}
    assert entries >= {"0.0.0.0 ads-7.example", "0.0.0.0 new.example"}


def test_a_stateful_edge(network, folder):
    def reaches(host, address):
        return host.run(f"ping -c 1 -W 2 {address}", check=False).returncode == 0

    replaced = {"192.0.2.80": SERVER_IP, "[80, 443]": "8000"}
    with running("A stateful edge", network, folder, **replaced):
        assert is_served(network)
        assert reaches(network.server, CLIENT_IP) and not reaches(network.client, SERVER_IP)
    drop = next(line for line in logged(folder / "audit.json") if line["protocol"] == "icmp")
    assert (drop["src"], drop["reason"]) == (CLIENT_IP, "default")


def test_a_web_farm(network, folder):
    with running("A web farm", network, folder):
        assert not is_served(network, "/admin")
        logins = [is_served(network, "/login") for _ in range(14)]
        assert all(logins[:10]) and not all(logins[10:])
        assert is_served(network)


def test_a_tap_with_a_siem(network, folder):
    frames = [*Connection().open(get("/admin")), *Connection().open(client_hello("a.example"))]
    with running("A tap with a SIEM", network, folder) as daemon:
        network.tap(network.client, "c0").send([*frames, dns("b.example")])
        daemon.stats_at_rest(len(frames) + 1)
    lines = logged(folder / "eve.json")
    kinds = ["alert", "dns", "flow", "flow", "flow", "http", "tls"]
    assert sorted(line["event_type"] for line in lines) == kinds
    assert {line["in_iface"] for line in lines} == {"b0"}


@contextmanager
def fail2ban(daemon, folder):
    """It reads no file of the machine's own, and yields a way to call its client."""
    files = BUILD / "tools/fail2ban-server"
    if not files.exists():
        pytest.skip("fail2ban has not been unpacked")
    settings = shutil.copytree(files / "etc/fail2ban", folder / "f2b", ignore=lambda *_: ["jail.d"])
    shutil.copy(ROOT / "config/fail2ban.conf", settings / "action.d/gpuwire.conf")
    (settings / "action.d/gpuwire.local").write_text(
        f"[Init]\nruntime_dir = {daemon.runtime_dir}\n"
    )
    jail = block("fail2ban", "ini").replace("/var/log/servers", str(folder))
    (settings / "jail.local").write_text(f"{jail}ignoreself = false\nusedns = no\n")
    own = (
        f"logtarget = STDERR\ndbfile = None\nsocket = {folder}/f2b.sock\npidfile = {folder}/f2b.pid"
    )
    (settings / "fail2ban.local").write_text(f"[DEFAULT]\n{own}\n")
    env = environment(daemon) | {"PYTHONPATH": str(files / "usr/lib/python3/dist-packages")}

    def command(name, *words):
        return [sys.executable, files / f"usr/bin/fail2ban-{name}", "-c", settings, *words]

    def client(*words):
        return subprocess.run(command("client", *words), env=env, timeout=TIMEOUT).returncode

    server = subprocess.Popen(command("server", "-f", "start"), env=env)
    try:
        wait_until(lambda: client("status", "sshd") == 0)
        yield client
    finally:
        server.kill()
        server.wait()


def test_fail2ban_bans_and_frees_a_client(network, folder):
    def changes():
        counts = daemon.stats()["sets"]["banned"]["changes"]
        return counts["added"], counts["removed"], counts["expired"]

    failure = f"server sshd[1]: Failed password for root from {CLIENT_IP} port 4000 ssh2\n"
    (folder / "auth.log").touch()
    with running("fail2ban", network, folder) as daemon, fail2ban(daemon, folder) as client:
        assert is_served(network)
        with (folder / "auth.log").open("a") as log:
            log.write(f"{time.strftime('%b %d %T')} {failure}" * 5)
        wait_until(lambda: changes() == (1, 0, 0))
        assert not is_served(network, seconds=1)
        assert client("set", "sshd", "unbanip", CLIENT_IP) == 0
        assert changes() == (1, 1, 0) and is_served(network)

        # A ban ends though fail2ban cannot remove it. This one is asked for directly: a ban from
        # the log counts from its line's time, so a short one can be over before the line is read.
        assert client("set", "sshd", "action", "gpuwire", "actionunban", "true") == 0
        assert client("set", "sshd", "bantime", "2") == 0
        assert client("set", "sshd", "banip", CLIENT_IP) == 0
        wait_until(lambda: changes() == (2, 1, 1))
        assert is_served(network)
