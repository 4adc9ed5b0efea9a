"""`device: auto` on a machine whose GPU cannot be used, or not yet."""

import os
import socket
import subprocess

import pytest

from support import connectx, dpdk, pcaps
from support import machine as m
from support.daemon import Daemon, wait_until
from support.doctor import examine
from support.frames import get, numbered
from support.network import passing
from support.program import BUILD, ON_GPU, PORTS, ROOT, gpuwire, pipeline, replay_on, with_engine
from support.streams import Connection, cut

pytestmark = pytest.mark.skipif(ON_GPU, reason="its GPUs are made up")

MORTAL = BUILD / "tests/mortal-gpu"
STEPS = ["memory", "open", "start"]
FILTER = {"http_filter": {"rules": [{"name": "admin", "path": "/admin*", "action": "drop"}]}}


def failing(step):
    return os.environ | {"MORTAL_GPU_FAILS": step}


def on_mortal_gpu(folder, spec, prefix=(), env=None, device="auto", **engine):
    spec = with_engine(spec, flows=4096, stall_timeout="30s", **engine)
    return Daemon(folder, spec, prefix, env, device, MORTAL)


def assert_fell_back(daemon, words):
    assert daemon.stats()["engine"]["device"] == "cpu"
    assert "warning: auto could not start on the GPU" in daemon.log and words in daemon.log


@pytest.mark.parametrize("step", STEPS)
def test_a_failed_start_goes_to_the_cpu_with_the_saved_flows(folder, network, ends, step):
    head, tail = cut(get("/admin"), 20)
    blocked, spec = Connection(), pipeline(FILTER)
    with on_mortal_gpu(folder, spec, network.box.prefix) as daemon:
        assert daemon.stats()["engine"]["device"] == "gpu"
        first = blocked.open(head)
        assert passing(*ends, first) == first
    with on_mortal_gpu(folder, spec, network.box.prefix, failing(step)) as daemon:
        assert_fell_back(daemon, f"its {step} was made to fail")
        allowed = Connection().open(get())
        assert passing(*ends, [blocked.frame(20, tail), *allowed]) == allowed
        assert daemon.stats_at_rest()["drops"]["rule"] == 1


def test_a_gpu_that_was_asked_for_is_never_replaced(folder, network):
    daemon = on_mortal_gpu(folder, pipeline(), network.box.prefix, failing("open"), "gpu")
    assert daemon.start_and_stop() == 1
    assert "its open was made to fail" in daemon.log and "device cpu" not in daemon.log


def test_a_missing_interface_is_not_blamed_on_the_gpu(folder, network):
    daemon = on_mortal_gpu(folder, pipeline().replace("b0", "b9"), network.box.prefix)
    assert daemon.start_and_stop() == 1
    assert "there is no interface 'b9'" in daemon.log and "could not start" not in daemon.log


def test_a_gpu_with_too_few_multiprocessors(folder, network):
    spec = f"{PORTS}pipelines: [{{name: all, from: outside, stages: [drop]}}]\n"
    layout = {"layout": "split", "processors": 4, "multiprocessors": 4}
    with on_mortal_gpu(folder, spec, network.box.prefix, **layout) as daemon:
        assert daemon.stats()["engine"]["device"] == "cpu"
    assert "auto could not start on the GPU: the queues need 6 blocks" in daemon.log


def test_a_gpu_that_a_connectx_may_not_write_to(folder, network):
    nics, frames = connectx.Nics(network, folder), numbered(50)
    prefix = nics.configure({"read": frames})
    with on_mortal_gpu(folder, connectx.ports() + connectx.WIRE, prefix) as daemon:
        assert_fell_back(daemon, "set 'memory: host'")
        nics.start_reading()
        nics.settle(daemon, len(frames))
    assert nics.sent() == frames and nics.report()["live_objects"] == 0


def test_dpdk_ports_are_opened_again(folder):
    frames = numbered(50)
    ports = dpdk.files(folder, frames)
    with on_mortal_gpu(folder, dpdk.spec(ports, dpdk.one_way()), env=failing("start")) as daemon:
        assert_fell_back(daemon, "its start was made to fail")
        daemon.stats_at_rest(len(frames))
    assert [record.data for record in pcaps.read((folder / "out.pcap").read_bytes())] == frames


@pytest.mark.parametrize("step", STEPS)
def test_a_replay_goes_to_the_cpu(folder, step):
    frames = [*Connection().open(get("/admin")), *Connection().open(get())]
    (folder / "spec").write_text(pipeline(FILTER))
    command = ["replay", folder / "spec", "-", "--verdicts", "-"]
    done = gpuwire(
        *command, program=MORTAL, env=failing(step), input=pcaps.pcap(frames), text=False
    )
    assert done.stdout.decode() == replay_on("cpu", folder / "spec", frames).raw[0]
    assert b"could not start on the GPU" in done.stderr and b"engine: cpu" in done.stderr


@pytest.mark.parametrize(
    "gpu, words",
    [
        ("sm_75", "compute capability 7.5, and 8.0 is needed"),
        ("sm_80", "build it with 80 in CUDA_ARCHS"),
        ("sm_89,early-driver", None),
        ("sm_103,early-driver", None),
        ("sm_120", None),
        ("sm_120,early-driver", "only PTX of CUDA 13.0 for it, which a driver for CUDA 12.8"),
    ],
)
def test_doctor_knows_which_gpus_have_code(folder, gpu, words):
    """The made-up build has machine code for 86, 90 and 100, and PTX for 90."""
    machine = m.Machine(folder)
    machine.set_gpus(f"{m.SWITCH_GPU},{gpu}")
    report = examine(folder, pipeline(), env=machine.env)
    assert report.says("warning", "gpu", words) if words else report.says("ok", "gpu", "gpu:0")


@pytest.mark.parametrize("gpu, noted", [("sm_86", True), ("sm_90", False)])
def test_doctor_notes_a_coarse_timer_for_schedules(folder, gpu, noted):
    machine = m.Machine(folder)
    machine.set_gpus(f"{m.SWITCH_GPU},{gpu}")
    spec = pipeline().replace('"to": "inside"', '"to": "inside", "schedule": {"delay": "1ms"}')
    assert examine(folder, spec, env=machine.env).says("note", "gpu", "steps of 1 us") == noted
    assert not examine(folder, pipeline(), env=machine.env).says("note", "gpu", "steps")


@pytest.fixture
def booting(folder):
    """A machine that has been up for 10 s, and whose driver is not ready."""
    machine = m.Machine(folder)
    machine.write("proc/uptime", "10.00 20.00")
    (folder / "late").touch()
    machine.env |= {"MADE_UP_GPUS_LATE": f"{folder}/late", "NOTIFY_SOCKET": f"{folder}/notify"}
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(machine.env["NOTIFY_SOCKET"])
        yield machine


def boot(folder, machine, meanwhile=None):
    """Returns the log. The runtime directory is a file, so the start ends once it has a device."""
    (folder / "run").touch()
    daemon = Daemon(folder, pipeline(), (), machine.env, "auto", m.WITH_MADE_UP_GPUS)
    try:
        if meanwhile:
            wait_until(lambda: "waiting up to 60 s" in daemon.log)
            meanwhile(daemon)
        assert daemon.process.wait(30) == 1
    finally:
        daemon.kill()
    return daemon.log


def test_a_late_gpu_is_awaited(folder, booting):
    assert "device gpu" in boot(folder, booting, lambda _: (folder / "late").unlink())


def test_a_stop_ends_the_wait(folder, booting):
    assert "device cpu" in boot(folder, booting, lambda daemon: daemon.process.terminate())


def test_the_wait_is_bounded(folder, booting):
    booting.write("proc/uptime", "299.00 20.00")
    log = boot(folder, booting)
    assert "waiting up to 1 s" in log and "no usable GPU: system not yet initialized" in log


@pytest.mark.parametrize("why", ["long after the boot", "not a service", "no GPU on PCI"])
def test_nothing_is_awaited(folder, booting, why):
    if why == "long after the boot":
        booting.write("proc/uptime", "300.00 20.00")
    elif why == "not a service":
        del booting.env["NOTIFY_SOCKET"]
    else:
        topology = (booting.root / "topology.xml").read_text()
        booting.write("topology.xml", topology.replace("[10de:", "[1002:"))
    log = boot(folder, booting)
    assert "device cpu" in log and "waiting" not in log


def test_the_build_takes_the_newest_nvcc_and_refuses_an_old_one(folder):
    for release in ("11.8", "12.0", "12.10", "12.9"):
        (folder / release).write_text(f"#!/bin/sh\necho 'tools, release {release}, V{release}.1'\n")
        (folder / release).chmod(0o755)

    def found(*names):
        command = [ROOT / "scripts/find-nvcc", *(folder / name for name in names)]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()

    assert found("11.8", "absent", "12.0") == str(folder / "12.0")
    assert found("12.9", "12.10", "12.0") == str(folder / "12.10")
    assert found("11.8") == ""
    command = ["make", "-n", "-C", ROOT, f"NVCC={folder}/11.8", f"BUILD={folder}/build"]
    assert (
        "not the nvcc of CUDA 12" in subprocess.run(command, capture_output=True, text=True).stderr
    )
