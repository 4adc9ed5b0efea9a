"""This machine's systemd as PID 1 of a container, in a network namespace that the test made.

The container sees /usr and dpkg's database through overlays and has an /etc of its own, so what is
installed there never reaches the machine.
"""

import json
import os
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from support.daemon import wait_until
from support.tools import need

OVERLAID = ("/usr", "/var/lib/dpkg")
# Without the private mounts, nspawn would leave traces in the machine's /run and cgroups.
BOOT = """echo $$ >"$0/cgroup.procs" && exec unshare -Cmpf --mount-proc --kill-child sh -c '
mount -t cgroup2 none /sys/fs/cgroup && mount -t tmpfs none /run &&
mount -t tmpfs none /var/tmp && exec "$@"' sh "$@"
"""


def cgroup2_root():
    for line in Path("/proc/self/mounts").read_text().splitlines():
        _, path, kind, *_ = line.split()
        if kind == "cgroup2" and os.access(path, os.W_OK):
            return Path(path)
    pytest.skip("booting systemd needs a writable cgroup2 hierarchy")


class Container:
    def __init__(self, folder, host):
        self.root = folder / "root"
        self._log = folder / "console"
        self._host = host
        self._cgroup = cgroup2_root() / host.name

    def _make_root(self):
        for name in ("usr", "opt", "etc/systemd/system", "var/lib/dpkg"):
            (self.root / name).mkdir(parents=True)
        for name in ("bin", "sbin", "lib", "lib64"):
            (self.root / name).symlink_to(f"usr/{name}")
        shutil.copy("/etc/os-release", self.root / "etc")
        self.write("/etc/passwd", "root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n")
        self.write("/etc/group", "root:x:0:\nnogroup:x:65534:\n")
        self.write("/etc/machine-id", os.urandom(16).hex() + "\n")
        self.write("/etc/systemd/system/test.target", "[Unit]\nWants=basic.target\n")
        # These would change settings that are the whole machine's, or only take time.
        for unit in ("systemd-sysctl", "systemd-binfmt", "systemd-modules-load", "ldconfig"):
            (self.root / f"etc/systemd/system/{unit}.service").symlink_to("/dev/null")

    def __enter__(self):
        command = ["nsenter", f"--net=/run/netns/{self._host.name}", "sh", "-c", BOOT, self._cgroup]
        command += [need("systemd-nspawn"), "-q", "--register=no", "--keep-unit", "--console=pipe"]
        command += ["--capability=CAP_BPF,CAP_IPC_LOCK,CAP_NET_ADMIN", "--resolv-conf=off"]
        command += ["--system-call-filter=bpf"]
        command += [f"--overlay={path}::{path}" for path in OVERLAID]
        command += ["-D", self.root, "/usr/lib/systemd/systemd", "--unit=test.target"]
        self._make_root()
        self._host.run("ip link set lo up")
        self._cgroup.mkdir()
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={"PATH": os.environ["PATH"], "SYSTEMD_NSPAWN_UNIFIED_HIERARCHY": "1"},
            )
        try:
            self._init = wait_until(self._find_init)
            wait_until(lambda: not self.run("systemctl is-active test.target", None).returncode)
            # In the overlays only: these name the machine's groups, and its policy on services.
            self.run("rm -f /var/lib/dpkg/statoverride /usr/sbin/policy-rc.d")
        except BaseException:
            self._remove()
            raise
        return self

    def __exit__(self, *_):
        try:
            print(self.run("journalctl -n 60 -u gpuwire").stdout)
        finally:
            self._remove()

    def _find_init(self):
        assert self._process.poll() is None, self._log.read_text()
        with suppress(FileNotFoundError):
            return (self._cgroup / "payload/init.scope/cgroup.procs").read_text().split()[:1]

    def _remove(self):
        self._process.kill()  # and with it, its PID namespace
        self._process.wait()
        wait_until(lambda: "populated 0" in (self._cgroup / "cgroup.events").read_text())
        for folder, _, _ in os.walk(self._cgroup, topdown=False):
            os.rmdir(folder)

    def write(self, path, text):
        target = self.root / path.lstrip("/")
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(text)

    def run(self, script, status=0):
        """Runs shell commands as the container's root. A `status` of None accepts any."""
        done = subprocess.run(
            ["nsenter", "-t", *self._init, "-m", "-p", "-n", "-u", "-i", "sh", "-ec", script],
            capture_output=True,
            text=True,
            timeout=80,
            env={"PATH": "/usr/local/bin:/usr/sbin:/usr/bin"},
        )
        assert status in (None, done.returncode), done.stdout + done.stderr
        return done

    def show(self, name, unit="gpuwire.service"):
        return self.run(f"systemctl show --value -p {name} {unit}").stdout.strip()

    def journal(self, match=""):
        lines = self.run(f"journalctl --sync; journalctl -o json -t gpuwire {match}").stdout
        return [json.loads(line) for line in lines.splitlines()]
