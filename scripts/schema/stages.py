"""The keys of `match` and of the stages."""

from shapes import (
    BOOLEAN,
    MAC,
    NAME,
    PATH,
    RATE,
    SIZE,
    TEXT,
    TIME,
    Schema,
    any_of,
    choice,
    define,
    either_case,
    key,
    list_of,
    map_of,
    matching,
    number,
    number_or_range,
    values,
)

PROTOCOLS = ("icmp", "igmp", "tcp", "udp", "gre", "esp", "ah", "icmpv6", "ospf", "vrrp", "sctp")
ETHERTYPES = ("ipv4", "ipv6", "arp", "mpls", "pppoe", "lldp", "ptp", "ecpri")
ICMP_TYPES = (
    "echo_request",
    "echo_reply",
    "destination_unreachable",
    "packet_too_big",
    "time_exceeded",
    "parameter_problem",
    "redirect",
    "router_solicitation",
    "router_advertisement",
    "neighbour_solicitation",
    "neighbour_advertisement",
    "mld_query",
    "mld_report",
    "mld_done",
    "mld2_report",
    "source_quench",
    "timestamp_request",
    "timestamp_reply",
)
ICMP_SPELLINGS = (
    either_case(*ICMP_TYPES).replace("_", "[-_]").replace("[bB][oO][uU]", "[bB][oO][uU]?")
)
FLAGS = ("fin", "syn", "rst", "psh", "ack", "urg", "ece", "cwr")

ACTION = choice("pass", "drop", "reset", "count")
PASS_OR_DROP = define("pass_or_drop", choice("pass", "drop"))
TEXTS = values("texts", TEXT)
ADDRESSES = values("addresses", {"type": "string"})
PORTS = values("port_numbers", number_or_range(0, 65535))
FLAG_MAP = define(
    "tcp_flags",
    map_of(
        {flag: key(f"Whether {flag.upper()} is set.", BOOLEAN) for flag in FLAGS},
        type="object",
        minProperties=1,
    ),
)

MATCH_KEYS = {
    "protocol": key(
        "The IP protocol: a name, a number or a range.",
        values("protocols", any_of(choice(*PROTOCOLS), number_or_range(0, 255))),
    ),
    "src": key("The source: an IP address, a prefix or a range.", ADDRESSES, "192.0.2.0/24"),
    "dst": key("The destination: an IP address, a prefix or a range.", ADDRESSES, "192.0.2.0/24"),
    "src_port": key("The TCP or UDP source port, or a range such as 8000-8099.", PORTS),
    "dst_port": key("The TCP or UDP destination port, or a range such as 8000-8099.", PORTS),
    "vlan": key(
        "The outermost VLAN ID, a range, or none.",
        values("vlans", any_of(choice("none"), number_or_range(0, 4095))),
    ),
    "ethertype": key(
        "The type after the VLAN tags: a name, a number or a range.",
        values("ethertypes", any_of(choice(*ETHERTYPES), number_or_range(0x600, 0xFFFF))),
    ),
    "tcp_flags": key(
        "A map such as {syn: true, ack: false}, or a list of them.",
        any_of(FLAG_MAP, {"type": "array", "items": FLAG_MAP}),
    ),
    "fragment": key("Whether an IP packet is a fragment.", values("booleans", BOOLEAN)),
    "icmp_type": key(
        "The type of an ICMP or ICMPv6 message: a name, a number or a range.",
        values(
            "icmp_types",
            any_of(
                {"enum": ICMP_TYPES},
                matching(ICMP_SPELLINGS, ", ".join(ICMP_TYPES)),
                number_or_range(0, 255),
            ),
        ),
    ),
}
MATCH = define("match", map_of(MATCH_KEYS))

SPOOL_KEYS = {
    "file": key("Where to write, relative to the spec. Its folder must exist.", PATH, "records"),
    "rotate_size": key("Start a new file rather than exceed this; 1kB or more.", SIZE, "100MB"),
    "rotate_time": key(
        "Start a new file this long after its first record: 1s to 8760h.", TIME, "1h"
    ),
    "keep": key("Remove all but this many rotated files; by default none.", number(1, 100000)),
}
ENFORCE = {"enforce": key("false makes a dry run, which counts and changes nothing.", BOOLEAN)}
BURST = key("How much may come at once, as a time: 1us to 1h, by default 100ms.", TIME, "100ms")

FLOW_KEYS = {
    "on_undecided": key("For what it cannot judge; by default drop.", PASS_OR_DROP),
    "on_full": key("For when the flow table has no room; by default drop.", PASS_OR_DROP),
}
STREAM_KEYS = FLOW_KEYS | {
    "on_other": key("For TCP payload that no filter recognises; by default pass.", PASS_OR_DROP),
    "max_head": key(
        "The most bytes of a head or a ClientHello; by default 32768.", number(256, 65536)
    ),
}


def stage(description: str, keys: dict[str, Schema], *required: str, **more: object) -> Schema:
    return key(description, map_of(keys | ENFORCE, *required, **more))


def filter_stage(
    description: str, keys: dict[str, Schema], conditions: dict[str, Schema], **more: object
) -> Schema:
    rule = {
        "name": key("For verdicts and metrics; by default rule-N.", NAME, "my-rule"),
        "action": key(
            "pass goes on to the next stage, count to the next rule. reset also ends TCP.",
            ACTION,
        ),
    }
    rules = list_of(map_of(rule | conditions | MATCH_KEYS | ENFORCE, "action", **more))
    shared = {
        "rules": key("The first that matches decides. A rule's keys combine with AND.", rules),
        "default": key(
            "For traffic of its kind that no rule matches; by default pass.", PASS_OR_DROP
        ),
    }
    return stage(description, shared | keys)


HOST_HELP = "example.com is that name, *.example.com those below it, .example.com both."
HEADERS = {
    "type": "object",
    "minProperties": 1,
    "propertyNames": {"pattern": "^[-!#$%&'*+.^_`|~0-9A-Za-z]+$", "examples": ["User-Agent"]},
    "additionalProperties": key("A pattern, with * for any run of bytes.", TEXTS, "curl*"),
}
PAGES = {
    "type": ["object", "null"],
    "maxProperties": 256,
    "propertyNames": {"pattern": "^/[^?#]*$", "examples": ["/"]},
    "additionalProperties": key("The page's file, relative to the spec.", PATH, "index.html"),
}
SCHEDULE = map_of(
    {
        "rate": key("Pace the pipeline: 1pps to 1Gpps, or 10kbit to 1000Gbit.", RATE, "1Gbit"),
        "delay": key("Send this long after arrival: 1us to 1min.", TIME, "1ms"),
        "period": key(
            "Send on slot boundaries of TAI, this far apart: 1us to 1min.", TIME, "500us"
        ),
        "offset": key(
            "The time within the period, and less than it; by default 0us.", TIME, "400us"
        ),
        "limit": key(
            "How many packets may wait in each worker; by default 4096.", number(1, 1 << 18)
        ),
        "tolerance": key(
            "A packet that misses its time by more is late: 1us to 1s, by default 10us.",
            TIME,
            "10us",
        ),
        "on_late": key("For a late packet; by default send.", choice("send", "drop")),
    },
    type="object",
    oneOf=[{"required": [kind]} for kind in ("period", "delay", "rate")],
    dependencies={"offset": ["period"]},
)

STAGES = {
    "checksum": stage(
        "Verifies the checksums of IPv4, TCP, UDP, ICMP and ICMPv6.",
        {
            "on_bad": key("For a wrong sum; by default drop.", choice("drop", "pass", "fix")),
            "on_offloaded": key(
                "For a sum that the sender left to its NIC; by default fix.",
                choice("fix", "pass", "drop"),
            ),
        },
    ),
    "acl": filter_stage(
        "Judges each IP packet.",
        {},
        {
            "over": key(
                "Match only the excess over this: 0.01pps to 1Gpps, or 1kbit to 10000Gbit.",
                RATE,
                "10kpps",
            ),
            "burst": BURST,
        },
        dependencies={"burst": ["over"]},
    ),
    "http_filter": filter_stage(
        "Judges HTTP/1 requests, on any TCP port.",
        STREAM_KEYS,
        {
            "method": key("A method, in either case.", TEXTS, "GET"),
            "host": key(HOST_HELP, TEXTS, "example.com"),
            "path": key(
                "A pattern for the whole path, with * for any run of bytes.",
                values("paths", matching("[/*][^?]*", "a start of / or *, and no query")),
                "/admin*",
            ),
            "header": key("A map of header name to pattern. Each must match.", HEADERS),
            "nocase": key("Ignore the case of ASCII letters in `path` and `header`.", BOOLEAN),
        },
        dependencies={"nocase": {"anyOf": [{"required": ["path"]}, {"required": ["header"]}]}},
    ),
    "tls_filter": filter_stage(
        "Judges ClientHellos, on any TCP port.",
        STREAM_KEYS,
        {"sni": key(HOST_HELP, TEXTS, "example.com")},
    ),
    "content_filter": filter_stage(
        "Searches TCP and UDP payloads for literals.",
        FLOW_KEYS,
        {
            "contains": key("Text, or bytes after hex:. Up to 1,024 bytes.", TEXTS, "hex:4d5a"),
            "nocase": key("Ignore the case of ASCII letters.", BOOLEAN),
        },
        dependencies={"nocase": ["contains"]},
    ),
    "respond": stage(
        "Answers ARP, neighbour solicitations, ping and HTTP for its addresses.",
        {
            "address": key("The addresses to answer for; no prefixes.", ADDRESSES, "192.0.2.10"),
            "mac": key("The MAC address that it announces.", MAC, "02:00:00:00:00:01"),
            "icmp_echo": key("Answer ping.", BOOLEAN),
            "http": key(
                "A map of path to file. A page must fit one segment.", PAGES, {"/": "index.html"}
            ),
            "http_port": key("By default 80.", number(1, 65535)),
            "rate": key(
                "A limit: 0.01pps to 1Gpps, 1kbit to 10000Gbit, or none; by default 10kpps.",
                any_of(RATE, choice("none")),
                "10kpps",
            ),
            "burst": BURST,
        },
        "address",
        dependencies={"http_port": ["http"]},
    ),
    "capture": stage(
        "Records frames as pcapng. The packet goes on.",
        SPOOL_KEYS
        | {
            "match": key("Which packets; by default all.", MATCH),
            "snap_length": key("Keep only this many bytes of each frame.", number(14, 256 * 1024)),
        },
        "file",
    ),
    "forward": stage(
        "Sends the packet, and ends the pipeline.",
        {
            "to": key("The name of a port.", NAME, "outside"),
            "src_mac": key("Replaces the source address.", MAC, "02:00:00:00:00:01"),
            "dst_mac": key("Replaces the destination address.", MAC, "02:00:00:00:00:02"),
            "swap_mac": key("Swap the addresses, and drop frames sent to a group.", BOOLEAN),
            "schedule": key("Send at a time. It has one of rate, delay and period.", SCHEDULE),
        },
        "to",
    ),
    "drop": stage("Drops the packet, and ends the pipeline.", {}),
}

# Which own stages a program has is not known here, so any other name may be one.
OWN_NAME = f"(?!{either_case(*STAGES)}$)[a-zA-Z][a-zA-Z0-9_]{{0,31}}"
OWN_STAGE = {"type": ["object", "null"], "properties": ENFORCE, "additionalProperties": TEXT}

stage_options = {name: define(f"{name}_stage", options) for name, options in STAGES.items()}
STAGE = any_of(
    {
        "type": "object",
        "minProperties": 1,
        "maxProperties": 1,
        "properties": stage_options,
        "patternProperties": {
            **{f"^{either_case(name)}$": options for name, options in stage_options.items()},
            f"^{OWN_NAME}$": key("Not built in, so it must be a stage of your own.", OWN_STAGE),
        },
        "additionalProperties": False,
    },
    choice(*(name for name, options in STAGES.items() if "required" not in options)),
    matching(OWN_NAME, "a stage that needs no options"),
)
