"""Two daemons on parallel links between two Linux routers, as docs/deploy.md describes."""

import select
import socket
from contextlib import ExitStack

from support.daemon import Daemon, wait_until
from support.frames import get
from support.program import PORTS

SERVICE = ("10.80.0.1", 8000)
CONNECTIONS = 40  # the odds that they all hash to one link are 2 in 2 ** 40
SPEC = f"""{PORTS}pipelines:
  - name: in
    from: outside
    stages:
      - http_filter: {{rules: [{{name: no-admin, path: /admin, action: drop}}]}}
      - forward: {{to: inside}}
  - {{name: back, from: inside, stages: [forward: {{to: outside}}]}}
"""


def route(network, links):
    client_hops = " ".join(f"nexthop via 10.{link}.0.2" for link in links)
    server_hops = " ".join(f"nexthop via 10.{link}.0.1" for link in links)
    network.client.run(f"ip route replace 10.80.0.1 {client_hops}")
    network.server.run(f"ip route replace 10.79.0.1 {server_hops}")


def receive(connection, length):
    with connection.makefile("rb") as stream:
        return stream.read(length)


def add_second_link(network):
    """The first is 10.77.0.0/24. Returns the second's box."""
    box = network.add_host("box2")
    network.connect(network.client, "c1", "10.78.0.1", box, "b0")
    network.connect(network.server, "s1", "10.78.0.2", box, "b1")
    for host, address in ((network.client, "10.79.0.1"), (network.server, "10.80.0.1")):
        host.run("ip link set lo up")
        host.run(f"ip address add {address}/32 dev lo")
        host.set("ipv4/fib_multipath_hash_policy", 1)
        for name in ("all", *(("c0", "c1") if host is network.client else ("s0", "s1"))):
            host.set(f"ipv4/conf/{name}/rp_filter", 0)
    return box


def test_two_daemons_share_the_flows_and_one_takes_over(network, folder):
    boxes = [network.box, add_second_link(network)]
    route(network, [77, 78])
    with ExitStack() as stack:
        daemons = []
        for box in boxes:
            (folder / box.name).mkdir()
            daemons.append(stack.enter_context(Daemon(folder / box.name, SPEC, box.prefix)))
        listener = stack.enter_context(network.server.call(lambda: socket.create_server(SERVICE)))
        listener.settimeout(20)

        def connect():
            near = network.client.call(
                lambda: socket.create_connection(SERVICE, 20, ("10.79.0.1", 0))
            )
            far = listener.accept()[0]
            far.settimeout(20)
            return stack.enter_context(near), stack.enter_context(far)

        def exchange(pairs):
            for near, far in pairs:
                near.sendall(get())
                assert receive(far, len(get())) == get()
                far.sendall(b"answer")
                assert receive(near, 6) == b"answer"

        def counted(key):
            stages = [daemon.stats()["pipelines"]["in"]["stages"] for daemon in daemons]
            return [key(stage["http_filter"]) for stage in stages]

        allowed = [connect() for _ in range(CONNECTIONS)]
        blocked = [connect() for _ in range(CONNECTIONS)]
        exchange(allowed)
        for near, _ in blocked:
            near.sendall(get("/admin"))
        wait_until(lambda: all(counted(lambda stage: stage["rules"]["no-admin"])))
        wait_until(
            lambda: all(counted(lambda stage: stage["requests"] > stage["rules"]["no-admin"]))
        )

        route(network, [78])
        daemons[0].stop()
        exchange(allowed)
        assert select.select([far for _, far in blocked], [], [], 0)[0] == []
