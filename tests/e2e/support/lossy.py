"""A link that loses packets: the client moves behind a bridge of threads that drop at random."""

import random
import threading
from contextlib import contextmanager

from support.network import CLIENT_IP


@contextmanager
def lossy_client(network, share):
    """Yields the counts of frames passed and lost. Afterwards network.client is the new host."""
    middle, client = network.client, network.add_host("far")
    middle.run("ip address flush dev c0")
    client.run(f"ip link add f0 type veth peer name m0 netns {middle.name}")
    for command in (
        f"ip address add {CLIENT_IP}/24 dev f0",
        "ethtool -K f0 tx off",
        "ip link set f0 up",
    ):
        client.run(command)
    middle.run("ip link set m0 up")
    network.client = client

    ends = [network.tap(middle, name).socket for name in ("m0", "c0")]
    counts = {"passed": 0, "lost": 0}
    stopping = threading.Event()

    def carry(source, sink, rng):
        source.settimeout(0.05)
        while not stopping.is_set():
            try:
                frame = source.recv(65536)
            except TimeoutError:
                continue
            lost = frame[12:14] == b"\x08\0" and rng.random() < share
            counts["lost" if lost else "passed"] += 1
            if not lost:
                sink.send(frame)

    threads = [
        threading.Thread(target=carry, args=(*ends[::way], random.Random(way))) for way in (1, -1)
    ]
    for thread in threads:
        thread.start()
    try:
        yield counts
    finally:
        stopping.set()
        for thread in threads:
            thread.join()
