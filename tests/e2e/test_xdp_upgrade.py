"""An upgrade carries on with the old daemon's AF_XDP sockets where it can, and else binds anew."""

import os
import signal
from pathlib import Path

import pytest

from support.daemon import wait_until
from support.frames import numbered
from support.jumbo import CHUNK_EDGES, KERNEL, KERNEL_VERSION, noisy
from support.links import first_to_arrive, flows, stopped
from support.network import passing
from support.program import GPUWIRE, ON_GPU, pipeline, with_engine, with_way_back
from support.quirks import with_quirks
from support.upgrade import UpgradedDaemon

SPEC = with_engine(with_way_back(pipeline()), flows=1000, stall_timeout="30s")
BUFFERS = 4096  # that a queue receives into
BINDS_ANEW = "binding new AF_XDP sockets, since "

needs_remapping = pytest.mark.skipif(
    KERNEL_VERSION < (6, 4), reason=f"Linux {KERNEL} cannot map a bound socket's rings"
)


def exchange(ends, frames):
    """In bursts that no ring loses. Several queues keep no order between them."""
    for at in range(0, len(frames), 100):
        burst = frames[at : at + 100]
        for sender, receiver in ends, reversed(ends):
            sender.send(burst)
            assert sorted(receiver.receive(len(burst))) == sorted(burst)


def assert_carries(daemon, ends, frames):
    exchange(ends, frames)
    stats = daemon.stats_at_rest(2 * len(frames))
    assert stats["packets"]["forwarded"] == stats["packets"]["received"] == 2 * len(frames)
    assert not any(lost for port in stats["ports"].values() for lost in port["lost"].values())


def pools(daemon):
    """How many files of buffers the newest process keeps alive."""
    files = Path(f"/proc/{daemon.successor}/fd").iterdir()
    return sum("gpuwire-buffers" in os.path.realpath(file) for file in files)


def binds(daemon):
    return daemon.log.count("quirks: bound queue 0")


@needs_remapping
@pytest.mark.parametrize(
    ("network", "mode"), [((1, 1), "copy"), ((3, 2), "zero_copy")], indirect=["network"], ids=str
)
def test_each_daemon_goes_on_where_the_last_left_the_rings(folder, network, ends, mode):
    env = with_quirks(zero_copy=1) if mode == "zero_copy" else with_quirks()
    with UpgradedDaemon(folder, SPEC, prefix=network.box.prefix, env=env) as daemon:
        assert_carries(daemon, ends, flows(777))
        for _ in range(2):
            daemon.upgrade()
            assert_carries(daemon, ends, flows(4 * BUFFERS + 5))
        assert (binds(daemon), pools(daemon)) == (2, 1)
        assert daemon.log.count(f"{mode.replace('_', '-')} mode") == 6


def test_jumbo_ports_keep_their_sockets_too(folder, jumbo, ends):
    with UpgradedDaemon(folder, SPEC, prefix=jumbo.box.prefix, env=with_quirks()) as daemon:
        assert_carries(daemon, ends, noisy(CHUNK_EDGES * 9))
        daemon.upgrade()
        assert_carries(daemon, ends, noisy(CHUNK_EDGES * 400))
        assert binds(daemon) == 2


@pytest.mark.skipif(ON_GPU, reason="it uses the stand-in for a GPU")
def test_a_buffer_that_is_freed_after_the_helpers_last_round_still_goes_home(folder, jumbo, ends):
    """On a jumbo port, only the helper thread takes freed buffers to the socket's fill ring."""
    options = {"source": GPUWIRE.parent / "tests/mortal-gpu", "device": "gpu"}
    env = with_quirks() | {"MORTAL_GPU_HELPER_ENDS": str(folder / "end")}
    spec = with_engine(pipeline({"acl": {"default": "drop", "rules": []}}), stall_timeout="30s")
    with UpgradedDaemon(folder, spec, prefix=jumbo.box.prefix, env=env, **options) as daemon:
        (folder / "end").touch()
        ends[0].send(flows(1))
        assert daemon.stats_at_rest(1)["packets"]["dropped"] == 1
        (folder / "end").unlink()
        daemon.upgrade()
        assert binds(daemon) == 2


def test_the_old_daemons_losses_are_not_counted_again(folder, network, ends):
    options = {"prefix": network.box.prefix, "device": "cpu"}
    with UpgradedDaemon(folder, SPEC, **options) as daemon:
        with stopped(daemon):
            ends[0].send(numbered(BUFFERS + 50))
        stats = daemon.stats_at_rest()
        assert stats["ports"]["outside"]["lost"]["no_buffer"]
        ends[1].receive(stats["packets"]["forwarded"])
        daemon.upgrade()
        assert_carries(daemon, ends, numbered(100))


@pytest.mark.skipif(ON_GPU, reason="it uses the stand-in for a GPU")
def test_a_failover_counts_only_what_arrived_since_the_upgrade(folder, network, ends):
    options = {"source": GPUWIRE.parent / "tests/mortal-gpu", "device": "gpu"}
    with UpgradedDaemon(folder, SPEC, prefix=network.box.prefix, **options) as daemon:
        exchange(ends, numbered(300))
        daemon.upgrade()
        assert_carries(daemon, ends, numbered(100))
        os.kill(daemon.successor, signal.SIGUSR1)
        wait_until(lambda: "the CPU engine has taken over" in daemon.log)
        exchange(ends, flows(BUFFERS + 5))
        assert [port["lost"]["failover"] for port in daemon.stats()["ports"].values()] == [0, 0]


def test_frames_for_a_link_that_goes_down_later_are_counted_and_never_sent(folder, network, ends):
    def discarded():
        stats = daemon.stats()
        return stats["drops"]["link_down"] + stats["ports"]["inside"]["lost"]["link_down"]

    env = with_quirks(asleep=folder / "asleep")
    with UpgradedDaemon(folder, SPEC, prefix=network.box.prefix, env=env) as daemon:
        exchange(ends, numbered(300))
        daemon.upgrade()
        (folder / "asleep").touch()
        ends[0].send(numbered(200))
        wait_until(lambda: daemon.stats()["packets"]["forwarded"] == 200)
        network.box.run("ip link set b1 down")
        (folder / "asleep").unlink()
        wait_until(
            lambda: discarded() + daemon.stats()["ports"]["inside"]["lost"]["stalled"] == 200
        )
        network.box.run("ip link set b1 up")
        assert first_to_arrive(*ends, noisy([99])[0]) == noisy([99])[0]


@needs_remapping
def test_sockets_with_unfinished_sends_are_replaced(folder, network, ends):
    """In zero-copy mode only the device can take a frame off the send ring."""
    env = with_quirks(zero_copy=1, asleep=folder / "asleep")
    with UpgradedDaemon(folder, SPEC, prefix=network.box.prefix, env=env) as daemon:
        (folder / "asleep").touch()
        ends[0].send(noisy([99] * 50))
        daemon.stats_at_rest(50)
        daemon.upgrade()
        (folder / "asleep").unlink()
        assert BINDS_ANEW + "the old daemon has left packets unfinished" in daemon.log
        assert_carries(daemon, ends, flows(BUFFERS + 5))


def test_a_spec_that_moves_the_buffers_gets_new_sockets(folder, network, ends):
    scheduled = SPEC.replace('"to": "inside"', '"to": "inside", "schedule": {"delay": "1ms"}')
    with UpgradedDaemon(folder, SPEC, prefix=network.box.prefix) as daemon:
        exchange(ends, numbered(300))
        daemon.write_spec(scheduled)
        daemon.upgrade()
        assert BINDS_ANEW + "the buffers lie differently in memory" in daemon.log
        assert passing(*ends, numbered(99)[1:]) == numbered(99)[1:]
        assert pools(daemon) == 1


def test_a_limit_on_the_size_of_files_only_means_new_sockets(folder, network, ends):
    prefix = [*network.box.prefix, "prlimit", "--fsize=10000000"]
    with UpgradedDaemon(folder, SPEC, prefix=prefix, device="cpu") as daemon:
        daemon.upgrade()
        assert BINDS_ANEW + "the buffers could not be put in shared memory" in daemon.log
        assert_carries(daemon, ends, numbered(100))


@pytest.mark.parametrize("network", [(2, 2)], indirect=True, ids=str)
def test_a_kernel_that_cannot_pass_sockets_on_gets_new_ones(folder, network, ends):
    env = with_quirks(no_remap=1)
    with UpgradedDaemon(folder, SPEC, prefix=network.box.prefix, env=env) as daemon:
        exchange(ends, flows(300))
        daemon.upgrade()
        assert BINDS_ANEW + "Linux can pass them on only from 6.4" in daemon.log
        assert_carries(daemon, ends, flows(300))


@needs_remapping
def test_a_passive_port_keeps_its_socket(folder, network, ends):
    spec = with_engine(pipeline(), stall_timeout="30s").replace("b0", "b0, passive: true")
    spec = spec.replace("b1", "b1, passive: true")
    with UpgradedDaemon(folder, spec, prefix=network.box.prefix, env=with_quirks()) as daemon:
        ends[0].send(numbered(300))
        daemon.stats_at_rest(300)
        daemon.upgrade()
        for sent in range(1000, 2 * BUFFERS, 1000):
            ends[0].send(numbered(1000))
            wait_until(lambda sent=sent: daemon.stats()["packets"]["received"] == sent)
        assert binds(daemon) == 2
