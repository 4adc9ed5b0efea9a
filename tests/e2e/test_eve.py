"""The audit log as EVE: held to Suricata's schema, and to what Suricata writes."""

import gzip
import json
import os
import random
import re
import shutil
import subprocess
from collections import Counter

import pytest
from scapy.layers.inet import ICMP
from scapy.layers.l2 import Dot1Q

from support import pcaps
from support.audit import audited
from support.campus import Campus, End, joined
from support.datagrams import Client, dns, hello, vxlan
from support.frames import arp, ether, get, ip4, ip6, udp
from support.program import BUILD, CAPTURE_FOLDER, CAPTURES, TIMEOUT, gpuwire, pipeline
from support.streams import ACK, FIN, SYN, Connection, at, client_hello

WATCHING = pipeline(
    {"http_filter": {"rules": [{"name": "post", "method": "POST", "action": "count"}]}},
    "tls_filter",
    "dns_filter",
    on_malformed="pass",
)
SURICATA_CONFIG = """%YAML 1.1
---
classification-file: /dev/null
reference-config-file: /dev/null
threshold-file: /dev/null
stats: {enabled: no}
unix-command: {enabled: no}
stream: {midstream: true, checksum-validation: no, reassembly: {depth: 0}}
app-layer: {protocols: {quic: {enabled: yes}, http2: {enabled: yes}}}
outputs:
  - eve-log:
      enabled: yes
      filename: eve.json
      types: [alert, http: {extended: yes}, tls: {extended: yes}, quic, dns, flow]
"""
SURICATA_RULE = (
    'alert http any any -> any any (msg:"post"; http.method; content:"POST"; bsize:4; sid:1;)\n'
)
PROTOCOLS = sorted(CAPTURE_FOLDER.with_name("protocols").glob("*.pcap*"))


def conversation(version, port, request, answer):
    size = 4 if version == 4 else 16
    client, server = joined(End(bytes([10] * size), port), End(bytes([11] * size), 80))
    packets = [
        client.segment("", SYN, 0),
        server.segment("", SYN | ACK, 0),
        client.segment("", ACK),
    ]
    for end, data, flags in (
        (client, request, ACK),
        (server, answer, FIN | ACK),
        (client, b"", FIN | ACK),
    ):
        packets.append(end.segment("", flags))
        packets[-1].payload += data
        end.sent = end.peer.received = end.sent + len(data) + (flags & FIN)
    return [packet.frame() for packet in [*packets, server.segment("", ACK)]]


def made_up_traffic():
    fields = "User-Agent: curl/8\r\nReferer: http://a.example/\r\nX-Forwarded-For: 192.0.2.9\r\n"
    answer = b"HTTP/1.1 204 No Content\r\n\r\n"
    post = b"POST /form HTTP/1.0\r\nHost: example.com\r\nContent-Length: 0\r\n\r\n"
    frames = conversation(4, 40000, get("/a?b=c", "Example.COM:8080", fields), answer)
    frames += conversation(6, 40001, post, answer)
    frames += [dns("example.org", 28), *Client().say(hello("quic.example"))]
    frames += [bytes(ether() / Dot1Q(vlan=7) / Dot1Q(vlan=8) / ip6() / udp())]
    back = ip4(src="203.0.113.2", dst="198.51.100.1")
    frames += [bytes(ether() / ip4() / ICMP(type=8)), bytes(ether() / back / ICMP(type=0))]
    return [at(n / 4, frame)[0] for n, frame in enumerate(frames)]


@pytest.fixture(scope="module")
def validate():
    path = BUILD / "tools/eve-schema.json"
    if not path.exists():
        pytest.skip("Suricata's schema has not been unpacked")
    jsonschema = pytest.importorskip("jsonschema")
    return jsonschema.Draft7Validator(json.loads(path.read_text())).validate


def suricata_lines(capture, folder):
    program = shutil.which("suricata", path=f"{BUILD / 'tools'}:{os.environ['PATH']}")
    if not program:
        pytest.skip("Suricata has not been unpacked")
    (folder / "suricata.yaml").write_text(SURICATA_CONFIG)
    (folder / "rules").write_text(SURICATA_RULE)
    command = [
        program,
        "-c",
        "suricata.yaml",
        "-S",
        "rules",
        "-r",
        capture,
        "-l",
        ".",
        "-k",
        "none",
    ]
    how = {"cwd": folder, "env": os.environ | {"TZ": "UTC"}, "timeout": TIMEOUT}
    subprocess.run([*command, "--runmode", "single"], capture_output=True, check=True, **how)
    return [json.loads(line) for line in (folder / "eve.json").read_text().splitlines()]


def flattened(line, prefix=""):
    flat = {}
    for key, value in line.items():
        flat |= flattened(value, f"{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat


OWN_FIELDS = {"timestamp", "flow_id", "alert.signature_id", "alert.rev", "flow.reason"}
UNRECOGNISED = ("failed", "dcerpc")  # what Suricata makes of mDNS, and of TLS after PROXY or SOCKS
COUNTS = r"flow\.(pkts|bytes|start|end)"
# The fields in which a capture may differ, for the reasons in docs/audit.md.
EXCUSED = {
    "csum-ipv4.pcap": COUNTS,  # the times go back and forth by days
    "csum-ipv6.pcap": COUNTS,
    "ipv4-fragments.pcap": COUNTS,
    "ipv6-fragments.pcap": COUNTS,
    "snaplen.pcap": r"flow\.|tcp\.",
    "ipv4-options.pcap": r"flow\.state|tcp\.",  # a lone reset
    "http-pipelined-one-segment.pcap": "flow.state",  # one packet
    "proxy-v1-tls.pcap": "flow.state",
    "pppoe-qinq.pcap": "flow.state",  # the last FIN is never acknowledged
    "starttls-ftp.pcap": "flow.state",
    "geneve-tls.pcap": "flow.bytes",
    "http-methods.pcap": "http.hostname",  # of "CONNECT /"
}
UNREADABLE = ["form-sections.pcapng", "form-sll2.pcap"]  # to Suricata 7
IDENTITY = ["event_type", "src_ip", "dest_ip", "src_port", "dest_port", "proto", "vlan"]


def differences(ours, theirs):
    """Pairs the lines of each connection and type in their order. Returns the fields in which they
    differ, and how many pairs there are of each type."""
    waiting = {}
    for line in map(flattened, theirs):
        if line.get("dns.type") != "answer" and (
            line["event_type"] != "quic" or "quic.sni" in line
        ):
            waiting.setdefault(str([line.get(key) for key in IDENTITY]), []).append(line)
    found, pairs = [], Counter()
    for line in map(flattened, ours):
        if others := waiting.get(str([line.get(key) for key in IDENTITY])):
            other = others.pop(0)
            pairs[line["event_type"]] += 1
            shared = line.keys() & other.keys() - OWN_FIELDS
            found += [(key, line[key], other[key]) for key in shared if line[key] != other[key]]
    return found, pairs


def test_made_up_traffic_gives_suricata_s_lines(tmp_path):
    (tmp_path / "in.pcap").write_bytes(pcaps.pcap(made_up_traffic()))
    ours = audited(WATCHING, tmp_path / "in.pcap", format="eve")
    found, pairs = differences(ours, suricata_lines(tmp_path / "in.pcap", tmp_path))
    assert found == []
    assert pairs == Counter(line["event_type"] for line in ours)
    assert pairs == {"http": 2, "alert": 1, "dns": 1, "quic": 1, "flow": 6}


@pytest.mark.parametrize("capture", CAPTURES + PROTOCOLS, ids=lambda path: path.name)
def test_real_captures_pass_the_schema_and_agree_with_suricata(capture, tmp_path, validate):
    ours = audited(WATCHING, capture, format="eve")
    for line in ours:
        validate(line)
    if capture.name in UNREADABLE:
        return
    plain = capture.read_bytes()
    (tmp_path / "in").write_bytes(gzip.decompress(plain) if capture.suffix == ".gz" else plain)
    found, _ = differences(ours, suricata_lines(tmp_path / "in", tmp_path))
    excused = EXCUSED.get(capture.name, "$")
    assert [f for f in found if not re.match(excused, f[0]) and f[2] not in UNRECOGNISED] == []


def test_alerts_and_drops(validate):
    rules = [{"name": "listed", "sni": {"file": "names.txt"}, "action": "reset"}]
    spec = pipeline(
        {"tls_filter": {"rules": rules}},
        {"acl": {"default": "drop", "rules": [{"protocol": "tcp", "action": "pass"}]}},
    )
    blocked = Connection().open(client_hello("www.evil.example"), b"1", b"2", b"3")
    frames = [*blocked, vxlan(dns("a.example")), bytes(ether() / arp()), blocked[0][:30]]
    lines = audited(spec, at(0, *frames), {"names.txt": "# x\n.evil.example\n"}, format="eve")
    for line in lines:
        validate(line)
    alert, tls = (
        next(one for one in lines if one["event_type"] == key) for key in ("alert", "tls")
    )
    assert (alert["alert"]["signature"], alert["alert"]["action"]) == ("listed", "blocked")
    details = alert["alert"]["metadata"]
    assert (details["entry"], details["list"], details["line"]) == (
        [".evil.example"],
        ["names.txt"],
        ["2"],
    )
    assert alert["tls"] == tls["tls"] == {"sni": "www.evil.example"}
    drops = [line for line in lines if line["event_type"] == "drop"]
    assert [(line["drop"]["reason"], line["metadata"]["flowints"]["hits"]) for line in drops] == [
        ("rule", 1),
        ("connection_blocked", 1),
        ("default", 1),
        ("malformed_ip", 1),
        ("connection_blocked", 2),
    ]
    assert (drops[2]["dest_port"], drops[2]["tunnel"]["dest_port"]) == (53, 4789)
    [flow] = [line for line in lines if line["event_type"] == "flow" and line["proto"] == "TCP"]
    assert alert["flow_id"] == tls["flow_id"] == drops[0]["flow_id"] == flow["flow_id"]
    assert flow["flow"]["alerted"] and flow["flow"]["pkts_toserver"] == 5


def test_a_flow_ends_by_its_timeout_or_when_its_ports_are_used_again():
    talk = conversation(4, 1, get(), b"")
    frames = at(0, dns("a.example"), *talk) + at(29, *talk) + at(31, *talk[1:3])
    flows = audited(WATCHING, frames, format="eve", events="flow")
    assert [(f["proto"], f["flow"]["reason"], f["flow"]["state"]) for f in flows] == [
        ("TCP", "tcp_reuse", "closed"),
        ("UDP", "timeout", "new"),
        ("TCP", "shutdown", "closed"),
    ]
    assert flows[0]["flow_id"] != flows[2]["flow_id"]


def test_bytes_from_the_wire_stay_text(validate):
    request = b'GET /"\\\xff\x1b HTTP/1.1\r\nHost: [\xc3\xa9\r\nUser-Agent: \x00"}\r\n\r\n'
    [line] = audited(WATCHING, Connection().open(request), format="eve", events="http")
    validate(line)
    assert line["http"]["url"] == '/"\\\xff\x1b' and line["http"]["http_user_agent"] == '\0"}'


@pytest.mark.parametrize("form", ["json", "eve"])
def test_mangled_traffic_gives_sound_lines(form):
    """Every rule hits, and has a list in which the log then searches."""
    chance = random.Random(1)
    listed, paths = {"file": "any"}, {"file": "paths"}
    on_requests = [{"host": listed}, {"path": paths}, {"header": {"Referer": paths}}]
    stages = [
        {"acl": {"rules": [{"src": {"file": "all"}, "action": "count"}]}},
        {"http_filter": {"rules": [keys | {"action": "count"} for keys in on_requests]}},
        {"tls_filter": {"rules": [{"sni": listed, "action": "drop"}]}},
        {"dns_filter": {"rules": [{"query": listed, "action": "nxdomain"}]}},
        {"content_filter": {"rules": [{"contains": {"file": "words"}, "action": "count"}]}},
    ]
    files = {"any": ".com\n.org\n.example", "all": "0.0.0.0/0\n::/0", "paths": "*", "words": "ex"}
    sound = [record.data for record in made_up_traffic()]
    sound += [vxlan(frame) for frame in sound] + [
        packet.frame() for packet in Campus(1, 4).mixed(50)
    ]
    frames = []
    for number in range(5000):
        frame = bytearray(chance.choice(sound))
        frame[28:30] = number.to_bytes(2, "big")  # another connection
        for _ in range(chance.randrange(3)):
            frame[chance.randrange(len(frame))] = chance.choice(
                b"\0\n :[\xff" + chance.randbytes(3)
            )
        frames.append(bytes(frame[: chance.choice([9999, 9999, chance.randrange(1, len(frame))])]))
    lines = audited(pipeline(*stages, on_malformed="pass"), frames, files, format=form)
    assert len(lines) > 3000


@pytest.mark.parametrize(
    ("keys", "status", "message"),
    [
        ("events: [flow]", 2, "needs 'format: eve'"),
        ("format: eve, events: [flows]", 2, "did you mean 'flow'"),
        ("format: eve, events: [dns]", 0, "needs the stage dns_filter"),
    ],
)
def test_mistakes_are_named(tmp_path, keys, status, message):
    (tmp_path / "spec").write_text(f"{pipeline()}audit: {{file: log, {keys}}}\n")
    assert message in gpuwire("check", tmp_path / "spec", status=status).stderr
