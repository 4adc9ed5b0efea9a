"""A stateful edge, and connections from the inside through it."""

from support.campus import End, joined
from support.network import passing
from support.program import ON_GPU, PORTS, with_engine
from support.streams import ACK, SYN

RETURNING = {"name": "returning", "state": ["established", "related"], "action": "pass"}
EDGE = f"""{PORTS}pipelines:
  - name: inbound
    from: outside
    stages:
      {"- mishap" if ON_GPU else ""}
      - acl: {{default: drop, rules: [{RETURNING}]}}
      - forward: {{to: inside}}
  - {{name: outbound, from: inside, stages: [forward: {{to: outside}}]}}
"""
SMALL = with_engine(EDGE, flows=1000, stall_timeout="30s")


def ends_of(number=1, **traits):
    client = End(bytes([10, 0, number >> 8, number & 255]), 40000, isn=1000, **traits)
    return joined(client, End(bytes([11, 0, 0, 1]), 443, isn=5000, **traits))


def opening(client, server):
    steps = [(client, SYN, 0), (server, SYN | ACK, 0), (client, ACK, 1)]
    return [end.segment("", flags, seq).frame() for end, flags, seq in steps]


def open_connections(ends):
    outside, inside = ends
    client, server = ends_of()
    syn, answer, ack = opening(client, server)
    assert passing(inside, outside, [syn]) == [syn]
    assert passing(outside, inside, [answer]) == [answer]
    outbound = [ack, client.datagram("").frame()]
    assert passing(inside, outside, outbound) == outbound


def assert_remembered(ends):
    known, unknown = (
        [server.segment("", ACK, size=10).frame(), server.datagram("").frame()]
        for _, server in (ends_of(), ends_of(2))
    )
    assert passing(*ends, unknown + known) == known
