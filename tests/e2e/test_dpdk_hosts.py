"""What `run` and `doctor` make of the NICs and hosts that dpdk ports meet."""

import subprocess
from pathlib import Path

import pytest

from support import dpdk, pcaps
from support import machine as m
from support.daemon import Daemon
from support.doctor import examine
from support.frames import numbered
from support.program import ON_GPU, gpuwire
from support.tools import need, preloaded

pytestmark = pytest.mark.skipif(ON_GPU, reason="its machines are made up")

NIC = "fffe:ff:1f.7"  # only the made-up machine has it, so DPDK finds nothing to take
CONNECTX_4_LX, CONNECTX_6_DX, E810, X710 = "15b3:1015", "15b3:101d", "8086:1592", "8086:1572"
DROP = "[{name: all, from: outside, stages: [drop]}]"
DDP = "lib/firmware/intel/ice/ddp/ice.pkg"


def spec(**keys):
    return dpdk.spec({"outside": {"device": NIC, "eal_args": ["--no-huge"], **keys}}, DROP)


def dpdk_variable(name):
    command = [need("pkg-config"), name, "libdpdk"]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def machine_with(folder, model, driver, plug_ins=True):
    machine = m.Machine(folder)
    for file, number in zip(("vendor", "device"), model.split(":"), strict=True):
        machine.set_pci(NIC, file, f"0x{number}")
    machine.set_driver(NIC, driver)
    machine.set_iommu(NIC, "DMA")
    machine.write("dev/vfio/7", "")
    libraries = Path(dpdk_variable("--variable=libdir"))
    for plug_in in libraries.glob("dpdk/pmds-*/librte_mempool_ring.so*") if plug_ins else ():
        machine.write(plug_in.relative_to("/"), "")
    return machine


def refusal(folder, machine, **keys):
    (folder / "spec").write_text(spec(**keys))
    options = ["--device", "cpu", "--runtime-dir", folder]
    return gpuwire("run", folder / "spec", *options, env=machine.env, status=1).stderr


@pytest.mark.parametrize(
    "model, driver, advice",
    [
        (X710, "i40e", f"--bind vfio-pci {NIC}"),
        (CONNECTX_6_DX, "vfio-pci", f"--bind mlx5_core {NIC}"),
        (CONNECTX_6_DX, "mlx5_core", None),
        (X710, "vfio-pci", None),
    ],
)
def test_the_advice_follows_the_bound_driver(folder, model, driver, advice):
    machine = machine_with(folder, model, driver)
    said, report = refusal(folder, machine), examine(folder, spec(), env=machine.env)
    assert "no DPDK driver took the device" in said
    if advice:
        assert advice in said and report.says("failure", "port", advice)
    else:
        assert "librte-net" in said and "--bind" not in said
        assert report.says("ok", "port", driver) and "port" not in report.at("warning")


def test_a_connectx_4_cannot_use_gpu_memory(folder):
    machine = machine_with(folder, CONNECTX_4_LX, "mlx5_core")
    assert "ConnectX-4's driver reads" in refusal(folder, machine, memory="gpu")
    assert examine(folder, spec(memory="gpu"), env=machine.env).says("failure", "port", "X-4")
    assert examine(folder, spec(), env=machine.env).says("ok", "port", "mlx5_core")
    machine.set_pci(NIC, "device", "0x1017")
    assert examine(folder, spec(memory="gpu"), env=machine.env).says("ok", "port", "mlx5_core")


def test_an_e810_needs_a_ddp_file_that_dpdk_can_read(folder):
    machine = machine_with(folder, E810, "vfio-pci")
    assert "ice.pkg, which is missing" in refusal(folder, machine)
    machine.write(f"{DDP}.zst", "")
    too_old = [int(part) for part in dpdk_variable("--modversion").split(".")[:2]] < [24, 7]
    assert examine(folder, spec(), env=machine.env).says("warning", "port", "zstd -d") == too_old
    machine.write(f"{DDP}.xz", "")
    assert "port" not in examine(folder, spec(), env=machine.env).at("warning")


def test_missing_plug_ins_are_named(folder):
    machine = machine_with(folder, X710, "vfio-pci", plug_ins=False)
    assert examine(folder, spec(), env=machine.env).says("warning", "port", "the package dpdk")


def test_a_port_with_a_name_of_its_own_on_a_node_without_memory(folder):
    frames = numbered(20)
    ports = dpdk.files(folder, frames)
    env = preloaded("awkward_pmd", folder)
    with Daemon(folder, dpdk.spec(ports, dpdk.one_way()), env=env) as daemon:
        daemon.stats_at_rest(len(frames))
    assert [record.data for record in pcaps.read((folder / "out.pcap").read_bytes())] == frames
