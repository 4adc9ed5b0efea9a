"""A network namespace with two pairs of veths and no address: sender - eth1, eth2 - receiver."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

from ..rows import NotMeasured, Setup
from .processes import find, output_of

COALESCING_NS = 50_000
SET_IF_PRESENT = 'if [ -e "$1" ]; then echo "$2" >"$1"; fi'


def cpu_mask(cpu: int) -> str:
    return f"{1 << cpu % 32:x}" + ",00000000" * (cpu // 32)


@contextmanager
def namespace(setup: Setup, cpus: list[int]) -> Iterator[list[str]]:
    """Yields the prefix that runs a command in the namespace. Each of the CPUs gets a queue."""
    ip, name = find(setup, "ip"), f"gpuwire-benchmark-{os.getpid()}"
    made = subprocess.run([ip, "netns", "add", name], capture_output=True, text=True)
    if made.returncode:
        raise NotMeasured(f"a network namespace needs root: {made.stderr.strip()}")
    inside = [ip, "netns", "exec", name]

    def write(path: str, value: str) -> None:
        output_of([*inside, "sh", "-c", SET_IF_PRESENT, "sh", path, value])

    try:
        write("/proc/sys/net/ipv6/conf/default/disable_ipv6", "1")
        queues = ["numrxqueues", str(len(cpus)), "numtxqueues", str(len(cpus))]
        link = [ip, "-n", name, "link"]
        for near, far in ("sender", "eth1"), ("eth2", "receiver"):
            output_of([*link, "add", near, *queues, "type", "veth", "peer", "name", far, *queues])
            output_of([*link, "set", near, "up"])
            output_of([*link, "set", far, "up"])
        # The load's cores do eth1's kernel work too. Without coalescing, as a NIC has it, they
        # would be slower than the program under test.
        write("/sys/class/net/eth1/gro_flush_timeout", str(COALESCING_NS))
        write("/sys/class/net/eth1/napi_defer_hard_irqs", "100")
        # A packet socket then sends on its CPU's own queue, as an AF_XDP socket does.
        for queue, cpu in enumerate(cpus if len(cpus) > 1 else []):
            write(f"/sys/class/net/eth2/queues/tx-{queue}/xps_cpus", cpu_mask(cpu))
        yield inside
    finally:
        output_of([ip, "netns", "delete", name])
