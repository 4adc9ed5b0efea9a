"""Connections whose messages are usual or nearly so, and specs with every kind of rule for them."""

import struct

from support.program import PORTS
from support.streams import ACK, FIN, Connection, cut, pieces
from support.usual_hellos import hello

LONG = "x" * 70

# Rules that count show every candidate. They have every kind of key, in more than one group.
COUNTED = [
    "method: POST",
    "method: [delete, PATCH]",
    "path: /",
    f"path: /{LONG}/whole",
    "path: /a*",
    f"path: /{LONG[:40]}*",
    "path: '*.png'",
    f"path: '*{LONG[:36]}.js'",
    "path: /IMG/*, nocase: true",
    *(f"path: '*word{n}*'" for n in range(8)),
    *(f"host: h{n}.example" for n in range(24)),
    "host: .example.com",
    f"host: '*.{LONG[:50]}.org'",
    "host: 192.0.2.7",
    "host: '2001:db8::1'",
    "header: {User-Agent: curl*}",
    "header: {x-tag: '*end'}, method: GET",
    "header: {x-empty: ''}",
    "src: 10.0.0.0/12",
    "dst: 203.0.113.2, src_port: 40000",
    "src_port: 39936-40191",
    "src: '2001:db8::a00:0/105'",
    "dst_port: 80, path: '*.js'",
]
DECIDING = """
            - {name: trial, path: '*trial*', action: drop, enforce: false}
            - {name: public, path: /admin/public*, action: pass}
            - {name: admin, path: /admin*, action: drop}
            - {name: evil, host: .evil.example, action: reset}"""
MANY = "\n      - http_filter:\n          rules:" + "".join(
    f"\n            - {{name: c{n}, {keys}, action: count}}" for n, keys in enumerate(COUNTED)
)
# A replay with a rate takes one packet at a time.
RATE = "{name: rate, path: '*.png', over: 3pps, action: drop}"
NAMES = """
      - tls_filter:
          rules:
            - {name: seen, sni: [h1.example, .example.com], action: count}
            - {name: near, src: 10.0.0.0/12, action: count}
            - {name: evil, sni: .evil.example, action: reset}"""
FEW = """
      - http_filter:
          rules: [{name: png, path: '*.png', action: count}, {path: /admin*, action: drop}]"""
# Cuts put each of these across seams, and some occur in the heads that other filters drop.
LITERALS = """
      - content_filter:
          rules:
            - {name: tag, contains: 'the end', action: count}
            - {name: trial, contains: /trial, action: drop, enforce: false}
            - {name: word, contains: ['xxword6/word5. HTTP/1.0', 2001:db8], action: drop}"""
ALLOW_LISTS = """
      - http_filter: {rules: [{path: /a*, action: pass}], default: drop, enforce: false}
      - content_filter: {rules: [{src: 10.0.0.0/9, action: count}, {contains: zz, action: pass}]}"""
STAGES = {
    "batches": MANY + DECIDING,
    # With these the readers are many enough to judge the messages that no rule matches.
    "names too": FEW + NAMES,
    "names alone": NAMES,
    "a short limit": FEW + "\n          max_head: 256" + FEW + NAMES + "\n          max_head: 256",
    "allow-lists": FEW + NAMES + ALLOW_LISTS,
    "literals last": FEW + NAMES + LITERALS,
    "literals first": LITERALS + NAMES + FEW,
    "lone packets": f"{MANY}\n            - {RATE}{DECIDING}",
    "lone packets with literals": FEW.replace("rules: [", f"rules: [{RATE}, ") + LITERALS + NAMES,
    "several filters": f"""
      - http_filter: {{rules: [{{path: /a*, action: pass}}, {RATE}], default: drop, enforce: false}}
      - tls_filter: {{rules: [{{sni: evil.example, action: drop}}], on_other: drop}}
      - http_filter: {{rules: [{{path: /admin*, action: drop}}], max_head: 256}}""",
}

# For each part of a head, the usual values and the others.
METHODS = ["GET", "POST", "HEAD", "PUT", "DELETE", "PATCH"], ["OPTIONS", "get", "GETS", "GET "]
TARGETS = (
    [
        *["/", "/a", "/img/b.png", "/trial", "/admin/public", "/a b", "/x?/admin%", "/#a?b"],
        *[f"/{LONG}/whole", f"/{LONG}.js?{LONG}", "/word7", f"/{LONG}word6/word5.", "/a./b"],
    ],
    ["/admin", "/admin?x", "/%61dmin", f"/{LONG}/../admin", "//admin", "/a;b", "/a\t", "*", ""],
)
VERSIONS = [" HTTP/1.1", " HTTP/1.0"], ["", " http/1.1", "  HTTP/1.1", " HTTP/1.1 ", " HTTP/1."]
HOSTS = (
    ["h23.example", "H1.Example:80", "a.example.com.", f"b.{LONG[:50]}.org.:8", "192.0.2.7", ""],
    ["evil.example", "a.evil.example :80", "[2001:db8::1]:80", "2001:db8::1", "h1.example::", "."],
)
FIELDS = (
    ["User-Agent: curl/8", "Accept: */*", "X-Tag:the end \t", "X-Empty:", f"Cookie: {LONG * 3}"],
    [
        *[
            "Host: evil.example",
            "hOST:h2.example",
            "Host : h3.example",
            " folded",
            "none",
            ":",
            "x",
        ],
        *["Content-Length: 3", "Content-Length: 1, 1", "content-length: 4294967296", "Expect: x"],
        *["Content-Length:", "Content-Length: 2000000000", "Transfer-Encoding: chunked"],
        *["Upgrade: h2c", *("\r\n".join(["a:"] * count) for count in range(26, 32))],
    ],
)
ENDS = ["\r\n"], ["\n", "\r\r\n"]


def request(rng):
    def pick(values, odd_share=0.04):
        return rng.choice(values[rng.random() < odd_share])

    body = bytes(rng.choice([0, 0, 1, 30, 700]))
    fields = [pick(FIELDS, 0.1) for _ in range(rng.randrange(4))]
    fields += [f"Host: {pick(HOSTS)}"] * (rng.random() < 0.9)
    fields += [f"Content-Length:{len(body):3}"] * bool(body)
    rng.shuffle(fields)
    lines = [f"{pick(METHODS)} {pick(TARGETS, 0.08)}{pick(VERSIONS)}", *fields, ""]
    head = bytearray("".join(line + pick(ENDS, 0.01) for line in lines).encode())
    if rng.random() < 0.05:
        head[rng.randrange(len(head))] = rng.choice(b"\0\t\n\r %./:;?[a\xff")
    return bytes(head) + body


def over_ipv6(frame):
    addresses = b"".join(
        b"\x20\x01\x0d\xb8".ljust(12, b"\0") + frame[at : at + 4] for at in (26, 30)
    )
    header = struct.pack("!HIHBB", 0x86DD, 6 << 28, len(frame) - 34, 6, 64)
    return frame[:12] + header + addresses + frame[34:]


def connection_frames(rng):
    payloads = []
    for message in rng.choice([[request] * 3] * 4 + [[hello, request], [request, hello, hello]]):
        text = message(rng) + (request(rng) if rng.random() < 0.05 else b"")
        some_cuts = cut(text, *sorted(rng.sample(range(1, len(text)), 2)))
        last_bytes = cut(text, len(text) - rng.randint(1, 4))
        first_bytes = cut(text, rng.randint(7, 12))
        payloads += rng.choice(
            [
                [text],
                [text],
                [text],
                some_cuts,
                first_bytes,
                last_bytes,
                pieces(text, 10 + len(text) // 12),
            ]
        )
    c = Connection(rng.randrange(2**32), b"\x0a" + rng.randbytes(3))
    frames = c.open(*payloads)[rng.random() < 0.1 :]
    if rng.random() < 0.3:
        i = rng.randrange(1, len(frames) - 1) if len(frames) > 2 else 0
        frames[i : i + 2] = rng.choice([frames[i : i + 2][::-1], frames[i : i + 2] * 2])
    frames.append(c.frame(sum(map(len, payloads)), flags=FIN | ACK))
    if rng.random() < 0.2:  # the ports are used again, which guards a blocked head's last byte
        frames += frames
    return list(map(over_ipv6, frames)) if rng.random() < 0.2 else frames


def interleaved(rng, connections, at_once):
    frames = []
    while connections := [own for own in connections if own]:
        own, count = rng.choice(connections[:at_once]), rng.choice([1, 1, 1, 3])
        frames += own[:count]
        del own[:count]
    return frames


def traffic(rng, connections):
    return interleaved(rng, [connection_frames(rng) for _ in range(connections)], 100)


def spec(stages, engine="flows: 16384"):
    return f"""engine: {{multiprocessors: 6, stall_timeout: 1min, {engine}}}\n{PORTS}pipelines:
  - name: main
    from: outside
    stages:{stages}
      - forward: {{to: inside}}
"""
