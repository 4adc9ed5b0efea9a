"""Usual requests in connections that are not: they carry other protocols too, and their segments
are lost, repeated with other bytes, or mixed with stray flags and long pauses."""

import itertools

from support.datagrams import fragments, query, question, vxlan
from support.frames import get, patched
from support.streams import ACK, FIN, PSH, RST, SYN, URG, Connection, at, client_hello, cut, pieces
from support.usual_requests import interleaved, request

DST_PORT = 36  # its offset in a frame
DNS_QUERY = query(question("evil.example"))
CHUNKED = get(fields="Transfer-Encoding: chunked\r\n")
OTHER_MESSAGES = [
    b"PROXY TCP4 192.0.2.1 192.0.2.2 1 80\r\n",
    b"CONNECT example.com:443 HTTP/1.1\r\n\r\n",
    b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
    b"SSH-2.0-OpenSSH\r\n",
    b"\0\1\2\3\4\5\6\7\x08",
    b"\r\n",
    len(DNS_QUERY).to_bytes(2, "big") + DNS_QUERY,
    CHUNKED,
    CHUNKED + b"5\r\nhello\r\n0\r\n\r\n",
    CHUNKED + b"no size\r\n",
    get(fields="Connection: upgrade\r\nUpgrade: websocket\r\n"),
    get(fields="Expect: 100-continue\r\nContent-Length: 40\r\n"),
    get(fields="Content-Length: 40\r\n"),
    get(host="[evil.example]"),
    *(get(fields=f"Cookie: {'x' * length}\r\n") for length in (300, 4100)),
]

# Each spec's stages, with a place for further rules.
HTTP = """
      - http_filter:
          rules: [{path: /admin*, action: drop}, {host: evil.example, action: drop}, MORE]"""
WORD = "\n      - content_filter: {rules: [{contains: word7, action: drop}]}"
FILTERS = {
    "block-lists": HTTP
    + """
      - tls_filter: {rules: [{sni: evil.example, action: drop}]}
      - dns_filter: {rules: [{query: evil.example, action: drop}]}""",
    "undecided passes": HTTP
    + """
          on_undecided: pass
          on_full: pass
          max_head: 256""",
    "nothing but HTTP": HTTP + "\n          on_other: drop",
    "literals too": HTTP + WORD,
    "literals first": WORD.replace("word7", "[word7, /admin/]") + HTTP,
    "a stage between": HTTP + "\n      - acl: {rules: [{src: 10.0.0.0/10, action: drop}]}" + WORD,
    "all filters": HTTP
    + """
      - content_filter: {rules: [{contains: [word7, 'Cookie: xy'], action: drop}]}
      - tls_filter: {rules: [{sni: evil.example, action: drop}]}""",
}

# In seconds, around the timeouts of half-open, guarded, closed, idle and blocked flows.
PAUSES = [1, 20, 40, 100, 130, 160, 620]


def stages_of(name, *more_rules):
    return FILTERS[name].replace("MORE", ", ".join(more_rules))


def pipelined_payloads(rng):
    """No segment ends with a request, so their bytes move on through one reassembly buffer."""
    cookie = f"Cookie: {'x' * rng.choice([700, 1300])}\r\n"
    return pieces(
        get("/a", fields=cookie) * 6 + get("/admin", fields=cookie), rng.randint(400, 600)
    )


def payloads_of(rng, hellos):
    if rng.random() < 0.05:
        yield from pipelined_payloads(rng)
    for _ in range(rng.randint(2, 5)):
        text = rng.choice(
            [
                request(rng),
                get(rng.choice(["/a", "/a", "/admin"])),
                rng.choice(OTHER_MESSAGES + hellos),
            ]
        )
        yield from rng.choice(
            [[text], cut(text, rng.randrange(1, len(text))), pieces(text, 9 + len(text) // 6)]
        )


def disturbed(rng, c, offset, payload):
    """Returns what is sent in place of one segment."""
    own, end = c.frame(offset, payload), offset + len(payload)
    back = rng.randint(1, 20)
    return rng.choice(
        [
            [],
            [own, own],
            [own, c.frame(offset, get("/admin")[: len(payload)])],
            [own, c.frame(end - back, bytes(back) + get("/admin"))],
            [c.frame(end, get(rng.choice(["/a", "/admin"]))), own],
            [c.frame(offset, payload, PSH | ACK | rng.choice([FIN, RST, URG]), urgent=1)],
            [c.frame(offset, flags=rng.choice([FIN | ACK, RST, ACK])), own],
            [c.frame(offset - 1, rng.choice([b"", b"\0"]), ACK), own],
            [c.frame(rng.choice([-1, offset - 1, offset - back, end - 1]), flags=SYN), own],
            [c.frame(offset, payload, reply=True), own],
            fragments(own, 24) if len(payload) > 4 else [own],
        ]
    )


def to_dns_port(frame):
    is_later_fragment = frame[21] != 0
    return frame if is_later_fragment else patched(frame, DST_PORT, b"\0\x35")


def connection_frames(rng, hellos):
    c = Connection(rng.randrange(2**32), b"\x0a" + rng.randbytes(3))
    frames = []
    for _ in range(rng.choice([1, 1, 2])):  # a second connection has the same ports and numbers
        frames += [c.syn(), c.frame(0, flags=ACK)][: rng.choice([0, 1, 1, 1, 2, 2])]
        offset = 0
        for payload in payloads_of(rng, hellos):
            is_disturbed = rng.random() < 0.12
            frames += (
                disturbed(rng, c, offset, payload) if is_disturbed else [c.frame(offset, payload)]
            )
            offset += len(payload)
    if rng.random() < 0.2:
        return list(map(rng.choice([to_dns_port, vxlan]), frames))
    return frames


def disturbed_traffic(rng, connections, at_once):
    hellos = [client_hello(name) for name in ("good.example", "evil.example")]
    return interleaved(rng, [connection_frames(rng, hellos) for _ in range(connections)], at_once)


def with_pauses(rng, frames):
    pauses = (rng.choice(PAUSES) if rng.random() < 0.03 else 0.001 for _ in frames)
    return [at(time, f)[0] for time, f in zip(itertools.accumulate(pauses), frames, strict=True)]
