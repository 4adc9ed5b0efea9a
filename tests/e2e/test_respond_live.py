"""Real clients against a daemon with no server behind it."""

import json
import os
import random
import socket
import time
import warnings

import pytest

from support import pcaps
from support.connectx import Nics
from support.daemon import Daemon, wait_until
from support.network import SERVER_IP
from support.program import DEVICE, ROOT, gpuwire, in_layout
from support.replies import OWN, echo

SERVER_IPV6 = "fd77::2"
INDEX = (ROOT / "pipelines/responder.html").read_text()
BIG = random.Random(1).randbytes(669).hex() + "\n"  # the most that fits
HAS_IPV6 = os.path.exists("/proc/sys/net/ipv6")
XDP = {"driver": "xdp", "interface": "b0"}


def shipped_spec(folder, port):
    (folder / "responder.html").write_text(INDEX)
    (folder / "big.txt").write_text(BIG)
    text = (ROOT / "pipelines/responder.yaml").read_text()
    text = text.replace("{driver: xdp, interface: eth1}", json.dumps(port))
    text = text.replace("192.0.2.10", f"{SERVER_IP}, {OWN[4]}").replace("2001:db8::10", SERVER_IPV6)
    return text.replace("{/: responder.html}", "{/: responder.html, /big: big.txt}")


@pytest.fixture
def client(network):
    if not HAS_IPV6:
        warnings.warn("this kernel has no IPv6, so only IPv4 is tested", stacklevel=1)
        return network.client
    network.client.set("ipv6/conf/c0/accept_dad", 0)
    network.client.set("ipv6/conf/c0/router_solicitations", 0)
    network.client.set("ipv6/conf/c0/disable_ipv6", 0)
    network.client.run("ip address add fd77::1/64 dev c0 nodad")
    return network.client


def curl(client, url, *options):
    command = ["curl", "-sSg", "--noproxy", "*", "--max-time", "20", "-w", "%{http_code}"]
    output = client.run([*command, *options, url]).stdout
    return int(output[-3:]), output[:-3]


def ping_and_curl(client):
    for address, host in [(SERVER_IP, SERVER_IP)] + HAS_IPV6 * [(SERVER_IPV6, f"[{SERVER_IPV6}]")]:
        for size in (56, 1451):
            output = client.run(f"ping -n -c 3 -i 0.01 -w 20 -s {size} {address}").stdout
            assert output.count(f"{size + 8} bytes from {address}") >= 3
            assert not any(word in output for word in ("wrong data", "BAD CHECKSUM", "DUP"))
        assert curl(client, f"http://{host}/") == (200, INDEX)
        assert curl(client, f"http://{host}/big") == (200, BIG)
        assert curl(client, f"http://{host}/absent") == (404, "Not Found\n")


def ask_in_pieces(client, *pieces):
    with client.call(lambda: socket.create_connection((SERVER_IP, 80), 20)) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for piece in pieces:
            connection.sendall(piece)
            time.sleep(0.02)
        return connection.makefile().read()


def assert_closed_cleanly(client):
    """A socket that is still closing has not had its data or its FIN acknowledged."""
    time_wait = "06"

    def states():
        rows = client.run("cat /proc/net/tcp" + HAS_IPV6 * " /proc/net/tcp6").stdout.splitlines()
        return {row.split()[3] for row in rows} - {"st", time_wait}

    wait_until(lambda: not states(), 10)
    rows = client.run("cat /proc/net/snmp").stdout.splitlines()
    counts = dict(zip(*(row.split() for row in rows if row.startswith("Tcp:")), strict=True))
    assert [counts[name] for name in ("OutRsts", "EstabResets", "InErrs")] == ["0"] * 3


@pytest.mark.parametrize("network", [(2, 1)], indirect=True)
def test_ping_and_curl_on_an_xdp_port(client, network, folder):
    with Daemon(folder, shipped_spec(folder, XDP), network.box.prefix) as daemon:
        ping_and_curl(client)
        url = f"http://{SERVER_IP}/"
        assert f"Content-Length: {len(INDEX)}" in curl(client, url, "--head")[1]
        assert curl(client, url, "-H", "Cookie: " + "a" * 9000) == (200, INDEX)
        assert ask_in_pieces(client, b"GET / HTTP/1.1\r\n", b"Host: a\r\n", b"\r\n").endswith(INDEX)
        assert ask_in_pieces(client, b"GET /b", b"ig HTTP/1.1\r\n\r\n").endswith(BIG)
        client.call(lambda: socket.create_connection((SERVER_IP, 80), 20)).close()
        client.run("ethtool -K c0 tx on")
        client.run(f"ip route add {SERVER_IP} dev c0 advmss 1000")
        assert curl(client, url) == (200, INDEX)
        assert curl(client, url + "big") == (500, "")
        assert_closed_cleanly(client)
        stats = daemon.stats_at_rest()

    stage = stats["pipelines"]["answer"]["stages"]["respond"]
    assert stats["engine"]["device"] == DEVICE[:3] and stats["packets"]["forwarded"] == 0
    assert all(stage["replies"].values()) and stage["unanswered"]["bad_cookie"] == 0
    assert stats["packets"]["responded"] == sum(stage["replies"].values())
    assert stats["drops"]["no_reply"] == sum(stage["unanswered"].values())


def test_ping_and_curl_on_a_dpdk_port(client, network, folder):
    port = {"driver": "dpdk", "device": "net_af_packet0,iface=b0"}
    with Daemon(folder, shipped_spec(folder, port), network.box.prefix):
        ping_and_curl(client)
        assert_closed_cleanly(client)


def test_ping_and_curl_through_the_connectx_model(client, network, folder):
    spec = shipped_spec(folder, {"driver": "mlx5", "interface": "n0", "queues": 2})
    nic = {"wire": "b0", "write": None, "inline": True}
    with Nics(network, folder).daemon(spec, nic, delays=False):
        ping_and_curl(client)
        assert_closed_cleanly(client)


def test_a_full_send_ring_drops_requests_and_damages_no_reply(network, folder):
    pairs = [echo(4, length, tags) for length in range(1440, 1473) for tags in ((), (5,))] * 20
    nics = Nics(network, folder)
    port = {"driver": "mlx5", "interface": "n0", "queues": 1, "ring_size": 64}
    spec = shipped_spec(folder, port).replace("10kpps", "none")
    with nics.daemon(spec, {"read": [request for request, _ in pairs]}) as daemon:
        stats = daemon.stats_at_rest(len(pairs))
    sent, expected = nics.sent("n0"), (reply for _, reply in pairs)
    assert len(sent) >= 64 and all(frame in expected for frame in sent)  # so in order
    assert len(sent) == stats["packets"]["responded"] == len(pairs) - stats["drops"]["tx_full"]


def test_replies_keep_to_the_mtu_and_count_with_their_own_length(folder):
    (fits, reply), (beyond, _), (short, short_reply) = echo(4, 1472, [5]), echo(4, 1473), echo(4)
    (folder / "in.pcap").write_bytes(pcaps.pcap([fits, beyond, short + b"padding"]))
    port = {"driver": "pcap", "read": "in.pcap", "write": "out.pcap", "mtu": 1500}
    (folder / "spec.yaml").write_text(in_layout(shipped_spec(folder, port)))
    log = gpuwire("run", folder / "spec.yaml", "--device", DEVICE, "--runtime-dir", folder).stderr
    assert [r.data for r in pcaps.read((folder / "out.pcap").read_bytes())] == [reply, short_reply]
    assert "too_big 1" in log and f"sent_bytes {len(reply + short_reply)}," in log


def test_a_reload_brings_new_pages_and_refuses_what_a_port_cannot_send(client, network, folder):
    network.box.run("ip link set b0 mtu 1400")
    with_big = shipped_spec(folder, XDP).replace(
        "ports:\n", "ports:\n  back: {driver: xdp, interface: b1, unmatched: host}\n"
    )
    spec = with_big.replace(", /big: big.txt", "")
    with Daemon(folder, spec, network.box.prefix) as daemon:
        assert "port 'front': its MTU is 1400" in daemon.reload(with_big, status=2).stderr
        refusal = daemon.reload(spec.replace("from: front", "from: back"), status=2).stderr
        assert "responding on port 'back' takes buffers" in refusal
        with client.call(lambda: socket.create_connection((SERVER_IP, 80), 20)) as connection:
            (folder / "responder.html").write_text("new")
            daemon.reload(spec)
            connection.sendall(b"GET / HTTP/1.0\r\n\r\n")
            assert connection.makefile().read().endswith("\n\nnew")


def test_a_page_beyond_the_interface_s_mtu_stops_the_start(network, folder):
    network.box.run("ip link set b0 mtu 1400")
    daemon = Daemon(folder, shipped_spec(folder, XDP), network.box.prefix)
    assert daemon.start_and_stop() == 1
    assert "MTU is 1400, but the longest page that it responds with needs 1500" in daemon.log
