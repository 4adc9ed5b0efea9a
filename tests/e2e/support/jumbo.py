"""For tests of frames that are longer than a chunk."""

import os
import random
import re

from support.frames import ether

KERNEL = os.uname().release
KERNEL_VERSION = tuple(map(int, re.findall(r"\d+", KERNEL)[:2]))
HAS_MULTI_BUFFER = KERNEL_VERSION >= (6, 6)
CHUNK_EDGES = [60, 3839, 3840, 3841, 4096, 4097, 7680, 7681, 7936, 7937, 9014, 9230]


def set_mtus(network, outside, inside):
    for host, end, mtu in (
        (network.client, "c0", outside),
        (network.box, "b0", outside),
        (network.box, "b1", inside),
        (network.server, "s0", inside),
    ):
        host.run(f"ip link set {end} mtu {mtu}")


def noisy(lengths, seed=1):
    """A fragment in the wrong place changes such a frame."""
    header, noise = bytes(ether(type=0x88B5)), random.Random(seed)
    return [header + noise.randbytes(length - len(header)) for length in lengths]
