"""Specs with dpdk ports, and dpdk-testpmd as their peer."""

import json
import os
import re
import subprocess
import threading

from support import pcaps
from support.daemon import wait_until
from support.program import ROOT, TIMEOUT


def spec(ports, pipelines):
    """`ports` has a device, or a port's keys, under each name."""
    keyed = {name: {"device": p} if isinstance(p, str) else p for name, p in ports.items()}
    keyed = {name: {"driver": "dpdk", **keys} for name, keys in keyed.items()}
    return f"version: 1\nports: {json.dumps(keyed)}\npipelines: {pipelines}\n"


def files(folder, frames, **keys):
    """Ports that read the frames, and write to out.pcap."""
    (folder / "in.pcap").write_bytes(pcaps.pcap(frames))
    return {
        "outside": {"device": f"net_pcap0,rx_pcap={folder}/in.pcap", **keys},
        "inside": {"device": f"net_pcap1,tx_pcap={folder}/out.pcap", **keys},
    }


def one_way(**keys):
    stages = [{"forward": {"to": "inside"}}]
    return json.dumps([{"name": "main", "from": "outside", **keys, "stages": stages}])


def example(outside, inside, queues=1):
    """The shipped spec, on other devices."""
    text = (ROOT / "pipelines/dpdk.yaml").read_text().replace("queues: 4", f"queues: {queues}")
    return text.replace("0000:3b:00.0", f"'{outside}'").replace("0000:3b:00.1", f"'{inside}'")


def memif(folder, role, ring_bits=10):
    device = f"net_memif0,role={role},socket={folder}/memif,socket-abstract=no"
    return f"{device},rsize={ring_bits}" if role == "client" else device


def memif_cable(folder):
    """Both ends, for one process. DPDK knows a socket by its name, so they spell it differently."""
    return memif(folder, "server"), memif(f"{folder}/.", "client").replace("memif0", "memif1", 1)


def losses(stats):
    ports = stats["ports"].items()
    return {(name, c): n for name, port in ports for c, n in port.get("lost", {}).items() if n}


class Testpmd:
    """Takes commands at its prompt, and forwards on `cores` threads."""

    __test__ = False
    PROMPT = "testpmd> "

    def __init__(
        self, devices, *options, cores=1, memory=("--no-huge", "-m", "256"), pci=(), prefix=()
    ):
        cpus = ",".join(map(str, os.sched_getaffinity(0)))
        command = [*prefix, "stdbuf", "-oL", "dpdk-testpmd", f"--lcores=(0-{cores})@({cpus})"]
        command += [*memory, *([f"--allow={device}" for device in pci] or ["--no-pci"])]
        command += ["--no-shconf", "--no-telemetry", *(f"--vdev={d}" for d in devices)]
        command += ["--", "-i", f"--nb-cores={cores}", "--no-mlockall", "--no-numa", *options]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self.process = subprocess.Popen(command, bufsize=0, **pipes)
        self.output = ""
        self._reader = threading.Thread(target=self._read)
        self._reader.start()

    def _read(self):
        while chunk := self.process.stdout.read(65536):
            self.output += chunk.decode(errors="replace")

    def _answer_from(self, start):
        wait_until(lambda: self.PROMPT in self.output[start:] or not self._reader.is_alive())
        assert self.PROMPT in self.output[start:], self.output
        return self.output[start:]

    def __enter__(self):
        try:
            self._answer_from(0)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait(TIMEOUT)
        self._reader.join()
        self.process.stdin.close()
        self.process.stdout.close()

    def ask(self, command):
        start = len(self.output)
        self.process.stdin.write(f"{command}\n".encode())
        return self._answer_from(start)

    def await_link(self, port=0):
        wait_until(lambda: "Link status: up" in self.ask(f"show port info {port}"))

    def packets(self, port=0):
        """Received and sent."""
        answer = self.ask(f"show port stats {port}")
        return tuple(int(re.search(rf"{way}-packets: *(\d+)", answer)[1]) for way in ("RX", "TX"))
