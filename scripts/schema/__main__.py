"""Prints config/gpuwire.schema.json."""

import json

from shapes import (
    BOOLEAN,
    NAME,
    NUMBER,
    PATH,
    TEXT,
    TIME,
    Schema,
    any_of,
    choice,
    definitions,
    either_case,
    key,
    list_of,
    map_of,
    matching,
    number,
    values,
)
from stages import ACTION, MATCH, PASS_OR_DROP, SPOOL_KEYS, STAGE

ENGINE = map_of(
    {
        "device": key(
            "auto (default) takes the usable GPU nearest to the NICs, or else the CPU.",
            any_of(
                choice("auto", "cpu", "gpu"), matching(f"{either_case('gpu')}:{NUMBER}", "gpu:N")
            ),
            "gpu:0",
        ),
        "layout": key(
            "How a worker's work is divided; by default fused.",
            choice("split", "cpu_receive", "fused"),
        ),
        "processors": key(
            "Those that run the stages for each queue, unless the layout is fused; by default 2.",
            number(1, 8),
        ),
        "flows": key("How many flows the filters' table is made for.", number(16, 128 << 20)),
        "flow_timeout": key(
            "How long an idle flow is kept: 1s to 24h, by default 10min.", TIME, "10min"
        ),
        "on_failure": key(
            "What becomes of traffic when the GPU fails; by default cpu.",
            choice("cpu", "bypass", "drop"),
        ),
        "stall_timeout": key(
            "A worker that does not poll for this long has failed: 50ms to 1h, by default 200ms.",
            TIME,
            "200ms",
        ),
    },
    dependencies={"processors": ["layout"]},
)
AUDIT = map_of(
    SPOOL_KEYS
    | {"actions": key("Log only rules with these; by default all.", values("actions", ACTION))},
    "file",
)

MTU_HELP = "Without the Ethernet header and tags. A longer frame is not sent."
INTERFACE = key("The Linux interface.", {**TEXT, "pattern": "^[^/: ]{1,15}$"}, "eth1")
DRIVER_KEYS: dict[str, dict[str, Schema]] = {
    "xdp": {"interface": INTERFACE, "mtu": key(MTU_HELP, number(68, 3818))},
    "mlx5": {
        "interface": INTERFACE,
        "memory": key("Where packets and rings are; by default gpu.", choice("gpu", "host")),
        "doorbell": key("cpu has a CPU thread ring it; by default auto.", choice("auto", "cpu")),
        "ring_size": key(
            "Packets in each ring; by default 4096.",
            any_of(
                {"enum": [1 << bits for bits in range(3, 15)]},
                matching(NUMBER, "a power of two from 8 to 16384"),
            ),
        ),
    },
    "dpdk": {
        "device": key(
            "A PCI address or a virtual device, and after a comma its arguments.",
            {"type": "string"},
            "0000:3b:00.0",
        ),
        "memory": key("Where frames are; by default host.", choice("host", "gpu")),
        "eal_args": key("More words for the EAL.", list_of({**TEXT, "examples": ["--no-huge"]})),
        "mtu": key(MTU_HELP, number(68, 64000)),
    },
    "pcap": {
        "read": key("A capture or a pipe to read; - is standard input.", PATH, "in.pcap"),
        "write": key("The capture to write; - is standard output.", PATH, "out.pcap"),
        "loop": key(
            "true, or how many times to read the file.",
            any_of(BOOLEAN, {"type": "integer", "minimum": 1}, matching(NUMBER, "a count from 1")),
        ),
    },
}
PORT_KEYS = {
    "driver": key("Who moves the packets.", choice(*DRIVER_KEYS)),
    "queues": key("The default depends on the driver.", number(1, 256)),
    "mtu": key(MTU_HELP, number(68, 65535)),
    "unmatched": key(
        "What no pipeline matches is left to the host (default), or dropped.",
        choice("host", "drop"),
    ),
}


def keys_of_driver(name: str, keys: dict[str, Schema]) -> Schema:
    required = [needed for needed in ("interface", "device") if needed in keys]
    example = {usual: keys[usual]["examples"][0] for usual in required or ["read"]}
    return {
        "if": {"required": ["driver"], "properties": {"driver": choice(name)}},
        "then": map_of(
            PORT_KEYS | keys, "driver", *required, examples=[{"driver": name} | example]
        ),
    }


PORTS = {
    "type": "object",
    "minProperties": 1,
    "maxProperties": 16,
    "propertyNames": {"minLength": 1, "maxLength": 100, "examples": ["outside"]},
    "additionalProperties": {
        "type": "object",
        "required": ["driver"],
        "properties": {"driver": PORT_KEYS["driver"]},
        "allOf": [keys_of_driver(name, keys) for name, keys in DRIVER_KEYS.items()],
    },
}
PIPELINE = map_of(
    {
        "name": key("Unique. It appears in verdicts and metrics.", NAME, "inbound"),
        "from": key("The name of the port that it takes packets from.", NAME, "outside"),
        "match": key("Which packets; by default all. Keys combine with AND.", MATCH),
        "on_malformed": key("For a malformed packet that it takes; by default drop.", PASS_OR_DROP),
        "stages": key(
            "A list that ends in forward or drop.",
            {"type": "array", "minItems": 1, "maxItems": 32, "items": STAGE},
            ["drop"],
        ),
    },
    "name",
    "from",
    "stages",
)
SPEC = map_of(
    {
        "version": key(
            "The version of the spec's format.",
            any_of({"enum": [1]}, matching("(1|0[xX]0*1)", "1")),
        ),
        "engine": key("Where and how the pipelines run.", ENGINE),
        "audit": key("Logs the hits of the filters' rules, as JSON lines.", AUDIT),
        "ports": key("A map of name to port.", PORTS),
        "pipelines": key(
            "A packet takes the first pipeline of its port that matches.",
            {"type": "array", "minItems": 1, "maxItems": 64, "items": PIPELINE},
        ),
    },
    "version",
    "ports",
    "pipelines",
    patternProperties={"^x-": {"description": "Ignored, as a home for anchors."}},
)

HEAD = {
    "$schema": "http://json-schema.org/draft-07/schema#",
    "$comment": "Written by: python3 scripts/schema >config/gpuwire.schema.json",
    "title": "gpuwire spec",
}
print(json.dumps(HEAD | SPEC | {"definitions": definitions}, indent=2))
