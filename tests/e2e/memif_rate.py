"""The daemon's rate over memif, beside that of testpmd's io forwarding in the same place.

One testpmd sends HTTP requests as fast as it can, over and over, and counts those that come
back. To the filter they are retransmissions, which it reads and judges again. Each queue takes
three cores: one sends, one is measured, and one counts. The daemon also runs with no stage but
`forward`, which shows what it costs only to bring the frames to the engine.
"""

import argparse
import json
import logging
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

logging.getLogger("scapy").setLevel(logging.ERROR)

from support import dpdk, pcaps  # noqa: E402
from support.daemon import Daemon  # noqa: E402
from support.frames import ether, get, ip4, segment, tcp  # noqa: E402
from support.program import DEVICE, ROOT, with_engine  # noqa: E402

FLOWS = 1024  # on each queue
RING_BITS = 11


def request(number, frame_size):
    """A browser's head of a few fields, and then a body that fills the frame."""
    fields = "User-Agent: Mozilla/5.0 (X11; Linux x86_64)\r\nAccept: */*\r\n"
    room = frame_size - len(segment(b""))
    head = get(f"/shop/item/{number}", "www.example.org", f"{fields}Content-Length: 0000\r\n")
    head = head.replace(b"GET", b"PUT").replace(b"0000", b"%04d" % max(room - len(head), 0))
    client = ip4(src=f"198.18.{number >> 8}.{number & 255}")
    return bytes(ether() / client / tcp(sport=1024 + number) / head.ljust(room, b"x")[:room])


def testpmd(devices, queues, cores, *options):
    """It uses hugepages if there are enough for both processes."""
    free = int(Path("/proc/meminfo").read_text().partition("HugePages_Free:")[2].split()[0])
    memory = ["--in-memory"] if free >= 512 else ["--no-huge", "-m", "1024"]
    options = [f"--rxq={queues}", f"--txq={queues}", "--burst=64", "--no-flush-rx", *options]
    options.append(f"--total-num-mbufs={4096 * queues}")
    return dpdk.Testpmd(devices, *options, cores=cores, memory=memory)


def measure(folder, options, finish):
    """Returns packets a second. `finish` stops the measured side while its peer is still there."""
    source = "net_pcap0,infinite_rx=1"
    source += "".join(f",rx_pcap={folder}/{queue}.pcap" for queue in range(options.queues))
    devices = [dpdk.memif(folder, "client", RING_BITS), source]
    with testpmd(devices, options.queues, 2 * options.queues) as peer:
        peer.await_link()
        peer.ask("start")
        time.sleep(1)
        before, began = peer.packets()[0], time.monotonic()
        time.sleep(options.seconds)
        rate = (peer.packets()[0] - before) / (time.monotonic() - began)
        peer.ask("stop")
        finish()
    return rate


def rate_of_testpmd(folder, options):
    devices = [dpdk.memif(folder, "server")]
    with testpmd(devices, options.queues, options.queues, "--port-topology=loop") as middle:
        middle.ask("start")
        rate = measure(folder, options, lambda: middle.ask("stop"))
    (folder / "memif").unlink(missing_ok=True)
    return rate


def basic_pipeline():
    text = (ROOT / "pipelines/benchmark.yaml").read_text().partition("pipelines:")[2]
    text = text.partition("  - {name: back")[0].replace("to: inside", "to: outside")
    return text.replace("file: ", f"file: {ROOT}/pipelines/")


def rate_of_daemon(folder, options, filters=True):
    """It `filters` with the stages of pipelines/benchmark.yaml, which must judge every frame."""
    plain = "[{name: web, from: outside, stages: [forward: {to: outside}]}]"
    pipelines = basic_pipeline() if filters else plain
    port = {"device": dpdk.memif(folder, "server"), "queues": options.queues}
    spec = dpdk.spec({"outside": port}, pipelines)
    if options.processors:
        spec = with_engine(spec, layout="split", processors=options.processors)
    daemon = Daemon(folder, spec, device=options.device)

    def finish():
        stats = daemon.stats_at_rest()
        if filters:
            checksums = stats["pipelines"]["web"]["stages"]["checksum"]
            assert checksums["l4"]["good"] == stats["packets"]["received"], stats
        assert stats["packets"]["dropped"] == stats["drops"]["tx_full"], stats
        daemon.stop()

    with daemon:
        return measure(folder, options, finish)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default=DEVICE)
    parser.add_argument("--queues", type=int, default=4)
    parser.add_argument("--processors", type=int, help="for each queue, in the split layout")
    parser.add_argument("--frame-size", type=int, default=1514)
    parser.add_argument("--seconds", type=float, default=5)
    parser.add_argument("--runs", type=int, default=3, help="the programs take turns")
    options = parser.parse_args()
    programs = {
        "testpmd io": rate_of_testpmd,
        "gpuwire": rate_of_daemon,
        "forward only": partial(rate_of_daemon, filters=False),
    }
    rates = {name: [] for name in programs}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for queue in range(options.queues):
            frames = [request(queue * FLOWS + n, options.frame_size) for n in range(FLOWS)]
            (folder / f"{queue}.pcap").write_bytes(pcaps.pcap(frames))
        for _ in range(options.runs):
            for program, rate_of in programs.items():
                rates[program].append(rate_of(folder, options) * options.frame_size * 8 / 1e9)
    print(json.dumps(vars(options)))
    for program, runs in rates.items():
        median = statistics.median(runs)
        share = median / statistics.median(rates["testpmd io"])
        print(f"{program:12} {median:6.1f} Gbit/s ({min(runs):.1f} to {max(runs):.1f}) {share:.2f}")


if __name__ == "__main__":
    main()
