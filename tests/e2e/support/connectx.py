"""The shipped program on the model of a ConnectX, which docs/mlx5-model.md describes.

Linux still owns a ConnectX's netdev, so a veth pair, n0 and n1, stands in for the two netdevs.
"""

import json
from contextlib import contextmanager

import pytest

from support import pcaps
from support.daemon import Daemon, wait_until
from support.program import BUILD, COOPERATING, ON_GPU, preloading

MODEL = BUILD / "tests/mlx5-model.so"
ENGINES = {"cooperating": COOPERATING} | ({} if ON_GPU else {"cpu": {"device": "cpu"}})
each_engine = pytest.mark.parametrize("engine", ENGINES.values(), ids=ENGINES)

FATES = ("delivered", "to_kernel", "out_of_buffer", "rx_too_long", "rx_oversize", "rx_errors")

WIRE = """pipelines:
  - {name: in, from: outside, stages: [forward: {to: inside}]}
  - {name: back, from: inside, stages: [forward: {to: outside}]}
"""


def ports(**options):
    keys = {"driver": "mlx5", "queues": 1, "unmatched": "host", **options}
    both = {"outside": {**keys, "interface": "n0"}, "inside": {**keys, "interface": "n1"}}
    return f"version: 1\nports: {json.dumps(both)}\n"


def preloads():
    return preloading(MODEL)


class Nics:
    def __init__(self, network, folder):
        self.network = network
        self.folder = folder
        network.box.run("ip link add n0 type veth peer name n1")
        network.box.run("ip link set n1 up")  # so that n0 has a carrier where it is used alone

    def configure(self, outside=(), inside=(), **settings):
        """Returns what to put before the program. A side's `read` is a list of frames."""
        devices = []
        for name, keys in (("n0", dict(outside)), ("n1", dict(inside))):
            if "read" in keys:
                (self.folder / f"{name}.in").write_bytes(pcaps.pcap(keys["read"]))
                keys["read"] = str(self.folder / f"{name}.in")
            devices.append({"interface": name, "write": str(self.folder / f"{name}.out"), **keys})
            if devices[-1]["write"] is None:
                del devices[-1]["write"]
        paths = {"report": str(self.folder / "report"), "start_file": str(self.folder / "start")}
        (self.folder / "start").unlink(missing_ok=True)
        (self.folder / "report").unlink(missing_ok=True)
        (self.folder / "model").write_text(json.dumps({"devices": devices, **paths, **settings}))
        variables = [f"LD_PRELOAD={preloads()}", f"MLX5_MODEL={self.folder / 'model'}"]
        return [*self.network.box.prefix, "env", *variables]

    def start_reading(self):
        (self.folder / "start").touch()

    @contextmanager
    def daemon(self, spec, outside=(), inside=(), device=None, program=None, env=(), **settings):
        prefix = [*self.configure(outside, inside, **settings), *env]
        chosen = {key: value for key, value in (("device", device), ("program", program)) if value}
        with Daemon(self.folder, spec, prefix, **chosen) as daemon:
            self.start_reading()
            yield daemon
        report = self.report()
        assert (report["violation"], report["live_objects"]) == (None, 0)
        for nic in report["devices"].values():
            assert nic["arrived"] == sum(nic[fate] for fate in FATES)

    def report(self):
        wait_until((self.folder / "report").exists)
        return json.loads((self.folder / "report").read_text())

    def settle(self, daemon, arrived, patience=60):
        """Waits until that many frames have come to the NICs, and each has met its fate."""

        def accounted():
            assert daemon.process.poll() is None, daemon.log
            nics = self.report()["devices"].values()
            if sum(nic["arrived"] for nic in nics) < arrived:
                return None
            stats = daemon.stats()
            ports = [port for port in stats["ports"].values() if "queue_recoveries" in port]
            return all(
                port["received"] == nic["delivered"] + nic["rx_oversize"]
                and port["sent"] == nic["sent"] + port["lost"]["send_failed"]
                for port, nic in zip(ports, nics, strict=True)
            )

        wait_until(accounted, patience)
        return daemon.stats_at_rest(0)

    def sent(self, name="n1"):
        return [record.data for record in pcaps.read((self.folder / f"{name}.out").read_bytes())]
