"""Client, box and server in network namespaces of their own: c0 - b0, b1 - s0."""

import ctypes
import itertools
import os
import socket
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from support.daemon import wait_until
from support.frames import numbered
from support.program import ROOT

CLIENT_IP = "10.77.0.1"
SERVER_IP = "10.77.0.2"
CLONE_NEWNET = 0x40000000
SOL_PACKET = 263
PACKET_AUXDATA = 8
PACKET_IGNORE_OUTGOING = 23
SO_RCVBUFFORCE = 33
VLAN_VALID = 0x10

serial = itertools.count()


class Host:
    def __init__(self, role):
        self.name = f"gpuwire-{os.getpid()}-{next(serial)}-{role}"
        self.prefix = ["ip", "netns", "exec", self.name]
        subprocess.run(["ip", "netns", "add", self.name], check=True)

    def run(self, command, check=True):
        words = command.split() if isinstance(command, str) else command
        done = subprocess.run([*self.prefix, *words], capture_output=True, text=True, timeout=80)
        assert not check or done.returncode == 0, done.stderr
        return done

    def call(self, function):
        """Calls the function on a thread that has entered the namespace."""

        def inside():
            with open(f"/run/netns/{self.name}") as namespace:
                assert ctypes.CDLL(None).setns(namespace.fileno(), CLONE_NEWNET) == 0
            return function()

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(inside).result()

    def set(self, setting, value):
        self.call(lambda: Path("/proc/sys/net", setting).write_text(str(value)))

    def disable_ipv6(self):
        """So that the host says nothing by itself."""
        if os.path.exists("/proc/sys/net/ipv6"):
            self.set("ipv6/conf/default/disable_ipv6", 1)


class Tap:
    """Sends and receives raw frames on one of a host's interfaces."""

    def __init__(self, host, interface):
        self.socket = host.call(lambda: socket.socket(socket.AF_PACKET, socket.SOCK_RAW))
        self.socket.setsockopt(SOL_PACKET, PACKET_AUXDATA, 1)
        self.socket.setsockopt(SOL_PACKET, PACKET_IGNORE_OUTGOING, 1)
        self.socket.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 64 << 20)
        self.socket.bind((interface, 3))
        self.socket.settimeout(20)

    def send(self, frames):
        for frame in frames:
            self.socket.send(bytes(frame))

    def receive(self, count):
        return [self._receive_one() for _ in range(count)]

    def _receive_one(self):
        frame, ancillary, _, _ = self.socket.recvmsg(65536, 64)
        status, tag, tag_type = struct.unpack("I12xHH", ancillary[0][2])
        if status & VLAN_VALID:  # Linux has taken the outer tag off
            return frame[:12] + struct.pack("!HH", tag_type, tag) + frame[12:]
        return frame


def passing(client, server, frames):
    """All that reaches one tap once the other has sent the frames."""
    marker = numbered(1)[0]
    client.send([*frames, marker])
    return list(iter(lambda: server.receive(1)[0], marker))


class Network:
    def __init__(self):
        self.hosts = []
        self.taps = []

    def build(self, queues):
        self.client, self.box, self.server = map(self.add_host, ("client", "box", "server"))
        self.connect(self.client, "c0", CLIENT_IP, self.box, "b0", queues[0])
        self.connect(self.server, "s0", SERVER_IP, self.box, "b1", queues[1])

    def add_host(self, role):
        self.hosts.append(Host(role))
        self.hosts[-1].disable_ipv6()
        return self.hosts[-1]

    def connect(self, host, end, address, box, box_end, queues=1):
        counts = f"numrxqueues {queues} numtxqueues {queues}"
        peer = f"peer name {box_end} {counts} netns {box.name}"
        host.run(f"ip link add {end} {counts} type veth {peer}")
        host.run(f"ip address add {address}/24 dev {end}")
        host.run(f"ethtool -K {end} tx off")
        host.run(f"ip link set {end} up")
        box.run(f"ip link set {box_end} up")

    def tap(self, host, interface):
        self.taps.append(Tap(host, interface))
        return self.taps[-1]

    def curl(self, path, *options, seconds=70, check=True):
        command = ["curl", "-sS", "--fail", "--noproxy", "*", "--max-time", str(seconds), *options]
        return self.client.run([*command, f"http://{SERVER_IP}:8000{path}"], check=check)

    @contextmanager
    def web_server(self, folder):
        """Serves the folder, and yields the path of its request log."""
        log = folder / "requests.log"
        command = [sys.executable, ROOT / "scripts/web_server.py", SERVER_IP, "8000", folder]
        with log.open("w") as output:
            server = subprocess.Popen([*self.server.prefix, *command], stdout=output, stderr=output)
        try:
            wait_until(lambda: "listening" in log.read_text())
            yield log
        finally:
            server.kill()
            server.wait()

    def remove(self):
        for tap in self.taps:
            tap.socket.close()
        for host in self.hosts:
            subprocess.run(["ip", "netns", "delete", host.name], check=True)
