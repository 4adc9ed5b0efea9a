"""The code in which a GPU's threads cooperate gives what one CPU thread does.

Without a GPU it runs on tests/simt, whose fibres take turns in a random order.
"""

import json
import os
import random
import shutil
import threading
import time
from collections import Counter

import pytest

from support import dpdk, pcaps
from support.daemon import Daemon
from support.datagrams import Client, dns, fragments, hello, new_address, vxlan
from support.frames import ether, get, ip4, numbered, patched, udp
from support.program import (
    COOPERATING,
    GPUWIRE,
    PORTS,
    ROOT,
    gpuwire,
    replay_cooperating,
    replay_on,
    with_engine,
)
from support.streams import ACK, FIN, Connection, at, client_hello, cut, pieces
from support.usual_requests import interleaved

SEEDS = range(int(os.environ.get("GPUWIRE_SEEDS", "1")))
LITERAL = b"the secret plans"
EVIL_HELLO = hello("evil.example", 1200)  # takes two Initials

# One processor is both reader and owner, and of several each is only one.
ENGINES = {
    "fused": "{multiprocessors: 6, stall_timeout: 1min, flows: 4096}",
    "split": "{layout: split, processors: 1, stall_timeout: 1min, flows: 4096}",
    "cpu_receive": "{layout: cpu_receive, processors: 2, stall_timeout: 1min, flows: 4096}",
}

HTTP = """
      - http_filter:
          rules:
            - {name: seen, path: /f*, action: count}
            - {name: trial, path: /trial, action: drop, enforce: false}
            - {name: admin, path: /admin*, action: drop}
      - tls_filter: {rules: [{sni: evil.example, action: reset}]}"""
CONTENT = """
      - content_filter:
          rules: [{name: noted, contains: noted, action: count},
                  {name: secret, contains: the secret plans, action: drop}]"""
STAGES = {"all": HTTP + CONTENT, "http": HTTP, "content": CONTENT}


def spec(engine, stages):
    return f"""engine: {engine}\n{PORTS}pipelines:
  - name: main
    from: outside
    stages:{stages}
      - forward: {{to: inside, swap_mac: true}}
"""


def request(rng):
    """Returns its segments. Most are what a run can take, and the others must end one."""
    body = rng.choice([b"x", b"noted ", b"plans"]) * rng.choice([0, 20, 300])
    fields = f"Content-Length: {len(body)}\r\n"
    head = get(rng.choice(["/fine", "/trial", "/%66ine"]), fields=fields)
    odd = {
        0: [head[:20], head[20:], *pieces(body, 100)],
        1: [get() * 3],
        2: [get(fields="Content-Length: 99\r\n"), get("/admin").ljust(99)],
        3: [get(fields="Expect: 100-continue\r\nContent-Length: 40\r\n"), b"\0" * 40],
        4: [get(fields="Transfer-Encoding: chunked\r\n"), b"20\r\n", bytes(32), b"\r\n0\r\n\r\n"],
        5: [get(fields="Content-Length: 40\r\n"), bytes(37), bytes(3)],
    }
    return odd.get(rng.randrange(30), pieces(head + body, len(head) + 60))


def connection_frames(rng):
    c = Connection(rng.randrange(2**32), b"\x0a" + rng.randbytes(3))
    if rng.random() < 0.2:
        payloads = [client_hello("good.example"), *pieces(rng.randbytes(9000), 100)]
    else:
        payloads = [piece for _ in range(16) for piece in request(rng) if piece]
    cut = rng.randrange(1, len(LITERAL))
    straddling = [LITERAL[:cut].rjust(50), LITERAL[cut:].ljust(50)]
    upload = [get(fields="Content-Length: 100\r\n"), *straddling]
    payloads += rng.choice([[], [get("/admin")], upload]) + [get()] * 14
    frames = c.open(*payloads)[rng.random() < 0.2 :]
    for _ in range(rng.randrange(3)):
        i = rng.randrange(1, len(frames) - 1)
        frames[i : i + 2] = rng.choice([[frames[i + 1], frames[i]], frames[i - 1 : i + 2]])
    for offset in range(0, 2000, 100):
        answer = c.frame(offset, rng.choice([b"", bytes(100)]), ACK, reply=True)
        frames.insert(rng.randrange(1, len(frames)), answer)
    return [*frames, c.frame(sum(map(len, payloads)), flags=FIN | ACK)]


def in_trains(rng):
    """Connections take turns with long trains of segments, as segmentation offload sends them."""
    waiting, records = [connection_frames(rng) for _ in range(14)], []
    while waiting := [frames for frames in waiting if frames]:
        frames, count = rng.choice(waiting[:3]), rng.choice([1, 30, 70])
        records += at(len(records) / 400, *frames[:count])
        del frames[:count]
    return records


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    ("layout", "stages"),
    [("fused", "all"), ("fused", "http"), ("split", "content"), ("cpu_receive", "all")],
)
def test_long_trains_of_segments(layout, stages, seed):
    records = in_trains(random.Random(f"{layout} {stages} {seed}"))
    result = replay_cooperating(spec(ENGINES[layout], STAGES[stages]), records)
    reference = replay_on("cpu", spec("{flows: 4096}", STAGES[stages]), records)
    assert result.verdicts == reference.verdicts
    assert result.raw == reference.raw
    assert result.stderr.partition("packets:")[2] == reference.stderr.partition("packets:")[2]
    assert {"rule", "connection_blocked"} <= set(result.column("reason"))


@pytest.mark.parametrize(
    "more",
    [
        "]",
        ", {name: all, dst_port: 80, action: count}], enforce: false",
        "], default: drop, enforce: false",
    ],
    ids=["literals", "a rule without any", "default"],
)
def test_literals_across_the_seams_that_readers_clear(more):
    """Each literal is cut at every place, and its halves fall at many places in a burst."""
    literals = [LITERAL, b"w-zx", b"qq-zz-qq and then only plain text"]
    rules = ", ".join(
        f"{{contains: '{text.decode()}', action: drop, enforce: false}}" for text in literals
    )
    stages = f"\n      - content_filter: {{rules: [{rules}{more}}}"
    payloads, seams = [], 0
    for text in literals:
        for seam in range(1, len(text)):
            payloads += [*[b"." * 50] * (seam % 3), text[:seam].rjust(50), text[seam:].ljust(50)]
            seams += 1
    frames = Connection().open(*[b"." * 50] * 40, *payloads)
    result = replay_cooperating(spec(ENGINES["fused"], stages), frames)
    reference = replay_on("cpu", spec("{flows: 4096}", stages), frames)
    assert result.verdicts == reference.verdicts
    assert result.stderr.partition("packets:")[2] == reference.stderr.partition("packets:")[2]
    assert sum("would" in verdict for verdict in result.verdicts) >= seams


def test_checksums_that_staging_has_summed():
    """With literals, a warp sums a long frame as it copies it, headers and padding included."""
    rng = random.Random(1)
    frames, expected = [], []
    for length in [*range(60, 100), *range(1465, 1500), 3000, 3019, 4700, 8960]:
        tags = b"\x81\0\0\5" * (length % 3)
        whole = bytes(ether() / ip4() / udp() / rng.randbytes(length))
        for place in (None, 42, len(whole) - 1):
            frame = patched(whole, place, bytes([whole[place] ^ 1])) if place else whole
            frames.append(frame[:12] + tags + frame[12:] + rng.randbytes(rng.choice([0, 1, 20])))
            expected.append("bad_l4_checksum" if place else None)
    result = replay_cooperating(spec(ENGINES["fused"], "\n      - checksum" + CONTENT), frames)
    assert result.column("reason") == expected


def test_initials_among_other_datagrams():
    """A reader's warps wait for each other before their Initials, but not for one that has none."""
    rng = random.Random(1)
    hellos = [hello(name) for name in ("good.example", "evil.example")]
    frames = []
    for _ in range(12):
        frames += [Client().say(rng.choice(hellos))[0] for _ in range(rng.choice([1, 40]))]
        frames += [dns("good.example")] * rng.choice([1, 70])
    result = replay_cooperating(spec(ENGINES["fused"], HTTP), frames)
    assert result.raw == replay_on("cpu", spec("{flows: 4096}", HTTP), frames).raw
    assert set(result.column("reason")) == {None, "rule"}


def halves_from_two_ports(client):
    other = Client(connection=client.connection, sport=9)
    return [client.say(EVIL_HELLO)[0], other.say(EVIL_HELLO)[1]]


def a_half_in_fragments(client):
    first, second = client.say(EVIL_HELLO)
    return [*fragments(first, 400), second]


def a_last_half_in_fragments(client):
    first, second = client.say(EVIL_HELLO)
    return [first, *fragments(second, 400)]


def fragments_from_two_tunnel_ends(client):
    parts = fragments(client.say(hello("evil.example"))[0], 400)
    return [vxlan(part, src=new_address()) for part in parts]


@pytest.mark.parametrize(
    "parts_of",
    [
        halves_from_two_ports,
        a_half_in_fragments,
        a_last_half_in_fragments,
        fragments_from_two_tunnel_ends,
    ],
)
def test_a_replay_drops_the_last_part_of_a_message(parts_of):
    """Readers take the parts in any order, unless `replay` sees that they belong together."""
    messages = [parts_of(Client()) for _ in range(40)]
    frames = [frame for parts in messages for frame in parts]
    reasons = replay_cooperating(spec(ENGINES["fused"], HTTP), frames).column("reason")
    assert reasons == [*[None] * (len(messages[0]) - 1), "rule"] * len(messages)


def test_messages_that_get_no_notes(tmp_path):
    """Verdict lines give every message a note, so this replay has none."""
    (tmp_path / "spec.yaml").write_text(spec(ENGINES["fused"], STAGES["all"]))
    (tmp_path / "in.pcap").write_bytes(pcaps.pcap(in_trains(random.Random(1))))

    def replayed(device, program):
        files = [tmp_path / "spec.yaml", tmp_path / "in.pcap", "--out", tmp_path / "out.pcap"]
        done = gpuwire("replay", *files, "--device", device, program=program)
        return done.stderr.partition("packets:")[2], (tmp_path / "out.pcap").read_bytes()

    assert replayed(**COOPERATING) == replayed("cpu", GPUWIRE)


def test_a_reload_brings_literals_whose_start_has_passed_already(network, folder, ends):
    """The rare bytes come first, so the literal's window lies before the seam."""
    client, server = ends
    begun, whole = Connection(), Connection()
    early = begun.open(b"~#~#~#~# and then a tai".rjust(60), b"nt")
    before, after = (
        spec(ENGINES["fused"], CONTENT.replace(LITERAL.decode(), f"'{literal}'"))
        for literal in ("some other plans, at least as long", "~#~#~#~# and then a taint")
    )
    with Daemon(folder, before, network.box.prefix, **COOPERATING) as daemon:
        client.send(early[:2])
        assert len(server.receive(2)) == 2
        daemon.reload(after)
        client.send([early[2], *whole.open(b"~#~#~#~# and then a taint".center(60))])
        assert daemon.stats_at_rest(5)["drops"]["rule"] == 2


def test_a_request_is_judged_after_others_have_met_only_the_literals(network, folder, ends):
    """Unless the flow notes that they passed unparsed, it waits for them as for a gap."""
    client, server = ends
    syn, first, unparsed, head, tail = Connection().open(get(), get(), *cut(get("/admin"), 20))
    both, literals = (spec(ENGINES["fused"], STAGES[name]) for name in ("all", "content"))
    with Daemon(folder, both, network.box.prefix, **COOPERATING) as daemon:
        for frames, next_spec in (([syn, first], literals), ([unparsed], both)):
            client.send(frames)
            assert len(server.receive(len(frames))) == len(frames)
            daemon.reload(next_spec)
        client.send([head, tail])
        stats = daemon.stats_at_rest(5)
    assert (stats["packets"]["forwarded"], stats["drops"]["rule"]) == (4, 1)


@pytest.mark.parametrize("layout", ENGINES)
def test_lone_packets_between_bursts(layout, network, folder, ends):
    """A reader runs a lone packet's ordered section itself, unless it follows others closely."""
    client, server = ends
    rng = random.Random(layout)
    frames = [record.data for record in in_trains(rng)][:500]
    reference = replay_on("cpu", spec("{flows: 4096}", STAGES["all"]), frames)
    passes = [verdict == "forward" for verdict in reference.column("verdict")]
    text = spec(ENGINES[layout], STAGES["all"])
    with Daemon(folder, text, network.box.prefix, **COOPERATING) as daemon:
        arrived, sent = [], 0
        while sent < len(frames):
            count = rng.choice([1, 1, 1, 1, 2, 12])
            client.send(frames[sent : sent + count])
            arrived += server.receive(sum(passes[sent : sent + count]))
            sent += count
        assert arrived == reference.frames
        assert daemon.stats_at_rest(len(frames))["packets"]["dropped"] == passes.count(False) > 0


@pytest.mark.parametrize("seed", SEEDS)
def test_owners_that_take_turns_keep_each_connection_in_order(seed, network, folder, ends):
    """A trickle lets the turns begin. A crowd of packets ends them, with some still in flight."""
    client, server = ends
    rng = random.Random(seed)
    connections = []
    for _ in range(500):
        head = get(rng.choice(["/fine", "/admin"]), fields=f"X: {'x' * 40}\r\n")
        connections.append(Connection(0, b"\x0a" + rng.randbytes(3)).open(*pieces(head, 9)))
    frames = interleaved(rng, connections, 20)
    reference = replay_on("cpu", spec("{flows: 4096}", HTTP), frames)
    passes = [verdict == "forward" for verdict in reference.column("verdict")]
    text = spec("{multiprocessors: 8, stall_timeout: 1min, flows: 4096}", HTTP)
    with Daemon(folder, text, network.box.prefix, **COOPERATING) as daemon:
        arrived, sent = [], 0
        while sent < len(frames):
            trickle = [(count, 0.01) for count in rng.choices([1, 2, 5], k=80)]
            for count, pause in [*trickle, *[(20, 0.001)] * 4, (1700, 0), *[(20, 0.001)] * 8]:
                client.send(frames[sent : sent + count])
                sent += count
                time.sleep(pause)
            arrived += server.receive(sum(passes[:sent]) - len(arrived))
        assert arrived == reference.frames
        assert daemon.stats_at_rest(len(frames))["packets"]["dropped"] == passes.count(False) > 0


def three_ways(layout):
    """Forwards port 1, reflects port 2, and drops the rest."""
    return f"""engine: {ENGINES[layout]}\n{PORTS}pipelines:
  - {{name: on, from: outside, match: {{dst_port: 1}}, stages: [forward: {{to: inside}}]}}
  - {{name: back, from: outside, match: {{dst_port: 2}}, stages: [forward: {{to: outside}}]}}
  - {{name: nowhere, from: outside, stages: [drop]}}
"""


@pytest.mark.parametrize("layout", ["fused", "split"])
def test_lone_packets_that_go_another_way_than_the_last(layout, network, folder, ends):
    """The sender writes a lone packet's descriptor beforehand, for the port of the one before."""
    client, server = ends
    text = three_ways(layout)
    rng = random.Random(layout)
    ports = rng.choices([1, 2, 3], k=60)
    with Daemon(folder, text, network.box.prefix, **COOPERATING) as daemon:
        for number, port in enumerate(ports):
            frame = bytes(ether() / ip4() / udp(dport=port) / bytes([number] * (20 + number)))
            client.send([frame])
            if port == 3:
                daemon.stats_at_rest(number + 1)
            else:
                assert (server if port == 1 else client).receive(1) == [frame]
        sent = {name: port["sent"] for name, port in daemon.stats_at_rest(60)["ports"].items()}
    assert sent == {"inside": ports.count(1), "outside": ports.count(2)}


def test_a_steady_load_through_a_sender_on_its_own(network, folder, ends):
    """It takes short steps. The frames go three ways, and outnumber the buffers."""
    client, server = ends
    text = three_ways("split")
    rng = random.Random(0)
    heads = {port: bytes(ether() / ip4() / udp(dport=port) / bytes(4))[:-4] for port in (1, 2, 3)}
    totals, expected = Counter(), {1: [], 2: [], 3: []}
    with Daemon(folder, text, network.box.prefix, **COOPERATING) as daemon:
        while totals.total() < 20000:
            shares = rng.choice([(1, 0, 0), (0, 0, 1), (8, 1, 1), (1, 8, 8)])
            earlier, expected = expected, {1: [], 2: [], 3: []}
            frames = []
            for port in rng.choices([1, 2, 3], shares, k=rng.choice([20, 60, 200])):
                frames.append(heads[port] + totals.total().to_bytes(4, "big"))
                expected[port].append(frames[-1])
                totals[port] += 1
            client.send(frames)
            assert server.receive(len(earlier[1])) == earlier[1]
            assert client.receive(len(earlier[2])) == earlier[2]
        stats = daemon.stats_at_rest(totals.total())
    sent = {name: port["sent"] for name, port in stats["ports"].items()}
    assert sent == {"inside": totals[1], "outside": totals[2]}
    assert stats["packets"]["dropped"] == totals[3]


@pytest.mark.parametrize("layout", ENGINES)
def test_reloads_lose_and_reorder_nothing(layout, network, folder, ends):
    client, server = ends
    c = Connection()
    stopping = threading.Event()
    sent, faults = [0], []

    def load():
        while not stopping.is_set() and not faults and sent[0] < 100_000:
            burst = c.send(*[get()] * 40, offset=sent[0] * len(get()))
            client.send(burst)
            sent[0] += len(burst)
            arrived = [frame[12:] for frame in server.receive(len(burst))]
            faults.extend([sent[0]] * (arrived != [frame[12:] for frame in burst]))

    versions = [spec(ENGINES[layout], stages) for stages in ("\n      - acl", *STAGES.values())]
    with Daemon(folder, versions[0], network.box.prefix, **COOPERATING) as daemon:
        loader = threading.Thread(target=load)
        loader.start()
        try:
            for number in range(1, 13):
                daemon.reload(versions[number % len(versions)])
        finally:
            stopping.set()
            loader.join()
        assert faults == []
        assert daemon.stats_at_rest(sent[0])["packets"]["forwarded"] == sent[0] > 0


@pytest.mark.parametrize("layout", ["fused", "split"])
@pytest.mark.parametrize("rings", ["plain", "mlx5"])
def test_packets_that_are_sent_by_their_results_alone(rings, layout, tmp_path):
    """`bench` fails unless every counter equals the CPU engine's."""
    device, program = COOPERATING["device"], COOPERATING["program"]
    options = ["--device", device, "--queues", "2", "--flows", "400", "--multiprocessors", "9"]
    options += ["--frame-size", "imix", "--rings", rings, "--rate", "1kpps", "--seconds", "0.01"]
    shutil.copy(ROOT / "pipelines/blocked-hosts.txt", tmp_path)
    text = (ROOT / "pipelines/benchmark.yaml").read_text()
    (tmp_path / "spec.yaml").write_text(with_engine(text, layout=layout))
    done = gpuwire("bench", tmp_path / "spec.yaml", *options, "--json", program=program)
    checked = json.loads(done.stdout)["checked"]
    assert checked["as_generated"], checked["difference"]


def test_an_mbuf_that_dpdk_has_sent_is_not_freed_again(folder):
    """The relay clears such a descriptor's buffer, so the worker must read it back."""
    frames = numbered(20000)
    ports = dpdk.files(folder, frames)
    text = f"engine: {ENGINES['fused']}\n{dpdk.spec(ports, dpdk.one_way())}"
    with Daemon(folder, text, **COOPERATING) as daemon:
        daemon.stats_at_rest(len(frames))
    assert [record.data for record in pcaps.read((folder / "out.pcap").read_bytes())] == frames
