"""`check`, and the command line."""

import gzip
import re

import pytest

from support import pcaps
from support.program import ON_GPU, ROOT, gpuwire

SPEC = """\
version: 1
ports:
  a: {driver: xdp, interface: eth1}
pipelines:
  - name: web
    from: a
    match: {dst_port: 80}
    stages:
      - checksum
      - http_filter:
          rules:
            - {name: one, host: example.com, action: drop}
      - forward: {to: a}
  - {name: rest, from: a, stages: [drop]}
"""


@pytest.fixture
def check(tmp_path):
    def run(text, status=0):
        (tmp_path / "s.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return gpuwire("check", "s.yaml", status=status, cwd=tmp_path)

    return run


def changed(old, new):
    assert old in SPEC
    return SPEC.replace(old, new, 1)


ERRORS = [
    ("version: 1", "version: 2", "1:10", "version cannot be '2'; this release reads version 1"),
    ("version: 1\n", "", "1:1", "needs 'version: 1'"),
    (
        "pipelines",
        "pipeline",
        "4:1",
        "unknown key 'pipeline' in the spec; did you mean 'pipelines'?",
    ),
    ("interface", "inteface", "3:20", "did you mean 'interface'? allowed: driver, queues, mtu,"),
    ("dst_port", "dport", "7:13", "did you mean 'dst_port'?"),
    ("dst_port", "host", "7:13", "unknown key 'host' in match; allowed: protocol,"),
    ("from: a", "From: a", "6:5", "did you mean 'from'?"),
    ("driver: xdp", "driver: xpd", "3:15", "driver cannot be 'xpd'; did you mean 'xdp'?"),
    ("eth1", "eth1, queues: 0", "3:45", "queues cannot be '0'; allowed: a number from 1 to 256"),
    ("eth1", "eth1, mtu: 9217", "3:42", "on an xdp port; allowed: up to 9216"),
    ("eth1", "eth1, mode: zerocopy", "3:43", "did you mean 'zero_copy'?"),
    ("eth1", "eth1, multicast: [10.0.0.1]", "3:49", "a group lies in 224.0.0.0/4"),
    ("eth1", "eth1, multicast: [232.1.1.1@10.0.0.1]", "3:49", "source comes before the '@'"),
    ("eth1", "eth1, multicast: ['10.0.0.1@ff3e::1']", "3:49", "of the group's IP version"),
    ("eth1", "eth1, multicast: ['239.1.1.1:5000']", "3:49", "a group such as 239.1.2.3"),
    ("eth1}", "eth1}\n  b: {driver: xdp, interface: eth1}", "4:31", "port 'a' already has"),
    ("from: a", "from: a\n    from: a", "7:5", "duplicate key 'from'; it is already on line 6"),
    ("from: a", "from: b", "6:11", "no port is named 'b'; allowed: a"),
    ("name: rest", "name: web", "14:12", "two pipelines are named 'web'"),
    ("80", "080", "7:23", "dst_port cannot be '080'; allowed: a number or a rising range within"),
    ("80", "65536", "7:23", "0-65535"),
    ("80", "90-80", "7:23", "cannot be '90-80'"),
    ("80", "18446744073709551696", "7:23", "cannot be"),
    ("80", "~", "7:23", "dst_port must be a single value, but is nothing"),
    ("dst_port: 80", "src: ! 10.0.0.0/8", "7:18", "'!' is a YAML tag"),
    ("dst_port: 80", "src: 10.0.0.1/8", "7:18", "has bits set beyond its prefix length"),
    ("dst_port: 80", "src: 10.0.0.0/33", "7:18", "must be from 0 to 32"),
    ("dst_port: 80", "src: 010.0.0.1", "7:18", "'010.0.0.1' is not an address"),
    ("dst_port: 80", "protocol: tpc", "7:23", "did you mean 'tcp'?"),
    ("dst_port: 80", "ethertype: 0x8100", "7:24", "never matches; use 'vlan'"),
    ("dst_port: 80", "tcp_flags: {syn: maybe}", "7:30", "allowed: true or false"),
    ("example.com", "*.example.com", "12:33", "YAML needs quotes around '*.example.com'"),
    ("example.com", "*example", "12:33", "if *example is a pattern, it needs quotes"),
    ("example.com", "||example.com^", "12:33", "YAML needs quotes around '||example.com^'"),
    ("example.com", "'http://example.com/'", "12:33", "is not a host pattern"),
    ("example.com", "'a*.example.com'", "12:33", "is not a host pattern"),
    ("example.com", "{file: nowhere}", "12:40", "cannot read 'nowhere': No such file"),
    ("host: example.com", "path: admin", "12:33", "must start with '/' or '*'"),
    ("host: example.com", "path: '/a?b'", "12:33", "matched without the query"),
    (", action: drop", "", "12:15", "a rule needs 'action'"),
    ("name: one", 'name: "a\\nb"', "12:22", "visible text, but is 'a\\x0ab'"),
    ("- checksum", "- chekcsum", "9:9", "unknown stage 'chekcsum'; did you mean 'checksum'?"),
    ("- checksum", "- checksum:\n        on_bad: fix", "10:9", "indent an option further"),
    ("- checksum", "- drop", "10:9", "no stage can follow drop"),
    ("[drop]", "[checksum]", "14:36", "pipeline 'rest' must end in forward or drop"),
    ("[drop]", "[drop: {enforce: false}]", "14:36", "not as a dry run"),
    ("{to: a}", "{}", "13:18", "forward needs 'to'"),
    ("{to: a}", "{to: a, dst_mac: 02:00}", "13:35", "dst_mac cannot be '02:00'"),
    ("  a: {", "\ta: {", "3:1", "indent with spaces"),
    ("version: 1\n", "version:\u00a01\n\n", "1:9", "this is a no-break space"),
    ("ports:", "ports:\u00a0", "2:7", "this is a no-break space"),
    ("[drop]}\n", "[drop]}\n---\nversion: 1\n", "16:1", "a second YAML document"),
    (SPEC, "# nothing\n", "1:1", "the spec is empty"),
    (SPEC, "[" * 100, "1:34", "nested more than 32 deep"),
]


@pytest.mark.parametrize(("old", "new", "place", "message"), ERRORS, ids=[e[3] for e in ERRORS])
def test_an_error_names_its_place_and_cause(check, old, new, place, message):
    stderr = check(changed(old, new), status=2).stderr
    assert stderr.startswith(f"gpuwire: s.yaml:{place}: ")
    assert message in stderr


def test_the_plan(check):
    done = check(SPEC)
    assert done.stderr == ""
    assert done.stdout == (
        "device: auto\n"
        "port a: xdp, interface eth1\n"
        "pipeline web: from a, dst_port 80\n"
        "  1. checksum, on_bad: drop, on_offloaded: fix\n"
        "  2. http_filter, default: pass, on_undecided: drop\n"
        "       one: drop if host example.com\n"
        "  3. forward to a\n"
        "pipeline rest: from a, everything\n"
        "  1. drop\n"
        "s.yaml is valid\n"
    )


MERGED = """x-rules:
  - &base {name: other, action: drop}
  - &host {host: example.com, action: pass}
""" + changed("{name: one, host: example.com, action: drop}", "{<<: [*base, *host], name: one}")


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + SPEC.replace("\n", "\r\n"),
        SPEC.encode("utf-16"),
        "---\n" + SPEC + "...\n---\n",
        changed("80", "'80'").replace("version: 1", 'version: "1"'),
        changed("xdp", "XDP").replace("action: drop", "action: Drop"),
        changed("- checksum", "- checksum:"),
        changed("from: a", "from: &port a").replace("to: a", "to: *port"),
        MERGED,
    ],
    ids=["bom", "utf-16", "markers", "quotes", "case", "no options", "alias", "merge"],
)
def test_other_spellings_give_the_same_plan(check, text):
    assert check(text).stdout == check(SPEC).stdout


def test_bytes_that_are_not_utf8(check):
    assert "s.yaml:2:" in check(b"version: 1\n# caf\xe9 \n", status=2).stderr


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        (pcaps.pcap([]), "a capture"),
        (pcaps.pcap([], ">", nanoseconds=True), "a capture"),
        (pcaps.section("<"), "a capture"),
        (pcaps.section(">") + bytes(17 << 20), "a capture"),
        (gzip.compress(pcaps.pcap([])), "packed with gzip"),
    ],
    ids=["pcap", "big-endian", "pcapng", "larger than a spec", "gzip"],
)
def test_a_capture_in_the_place_of_the_spec(check, content, kind):
    assert f"'s.yaml': it is {kind}, and not YAML" in check(content, status=2).stderr


@pytest.mark.parametrize(
    ("match", "warning"),
    [
        ("protocol: icmp, dst_port: 80", "dst_port is not read from packets of this protocol"),
        ("protocol: [sctp, 7-16], src_port: 1", "src_port is not read"),
        ("protocol: udp, tcp_flags: {syn: true}", "tcp_flags is not read"),
        ("ethertype: arp, src: 192.0.2.1", "src is not read from packets of this ethertype"),
        ("protocol: [icmp, udp], dst_port: 80", None),
        ("protocol: 1-6, tcp_flags: {syn: true}", None),
        ("protocol: ah, dst_port: 80", None),
        ("ethertype: [arp, pppoe], src: 192.0.2.1", None),
        ("ethertype: arp, vlan: 1", None),
    ],
)
def test_keys_that_rule_each_other_out_are_warned_of(check, match, warning):
    stderr = check(changed("dst_port: 80", match)).stderr
    assert warning in stderr if warning else stderr == ""


@pytest.mark.parametrize(
    ("old", "new", "warning"),
    [
        ("rest, from: a", "rest, from: a, match: {vlan: 1}", "3:3: port 'a' has no catch-all"),
        ("80", "[]", "7:23: dst_port is an empty list, which matches nothing"),
        ("example.com", "'example.com:8080'", "12:33: 'example.com:8080' matches that host on"),
        ("match: {dst_port: 80}", "", "14:5: pipeline 'rest' is never reached"),
    ],
)
def test_warnings(check, old, new, warning):
    assert f"gpuwire: warning: s.yaml:{warning}" in check(changed(old, new)).stderr


def test_a_bad_line_in_a_list_file(check, tmp_path):
    (tmp_path / "list").write_text("# hosts\none.example\n  0.0.0.0 a.example b/c\ntwo.example")
    stderr = check(changed("example.com", "{file: list}"), status=2).stderr
    assert "list:3:3: '0.0.0.0 a.example b/c' is not a host pattern" in stderr
    done = check(changed("example.com", "{file: list, on_bad_line: skip}"))
    assert re.search(r"warning: list:3:3: .*\(line skipped\)", done.stderr)
    assert "host [2 from list]" in done.stdout


def test_the_plan_counts_values_and_not_lines(check, tmp_path):
    (tmp_path / "list").write_text("127.0.0.1 localhost\n0.0.0.0 a.example b.example c.example\n")
    assert "host [3 from list]" in check(changed("example.com", "{file: list}")).stdout
    for line, old, new in (
        ("127.0.0.1 localhost", "example.com", "{file: list}"),
        ("; a heading", "dst_port: 80", "src: {file: list}"),
    ):
        (tmp_path / "list").write_text(line)
        done = check(changed(old, new))
        assert "[0 from list]" in done.stdout and "matches nothing" in done.stderr


def test_a_list_named_without_file_is_warned_of(check, tmp_path):
    spec = changed("example.com", "hosts.txt")
    assert "hosts.txt" not in check(spec).stderr
    (tmp_path / "hosts.txt").write_text("one.example\n")
    assert "for the list in that file, write {file: 'hosts.txt'}" in check(spec).stderr
    assert "hosts.txt" not in check(changed("example.com", "{file: 'hosts.txt'}")).stderr


def test_a_list_file_is_found_beside_the_spec_and_may_be_empty(tmp_path):
    (tmp_path / "list").write_text("# nothing yet\n")
    (tmp_path / "s.yaml").write_text(changed("80", "{file: list}"))
    assert "matches nothing" in gpuwire("check", tmp_path / "s.yaml", cwd="/").stderr


EXAMPLE = ROOT / "pipelines/checksum-gate.yaml"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Usage: gpuwire COMMAND"),
        (["chek"], "did you mean 'check'?"),
        (["check"], "an argument is missing"),
        (["check", EXAMPLE, "more"], "unexpected argument 'more'"),
        (["check", "/nowhere"], "cannot read the spec '/nowhere'"),
        (["stats", "--jsno"], "did you mean 'json'?"),
        (["top", "--interval", "0"], "--interval cannot be '0'; allowed: 10ms to 1h"),
        (["top", "--interval", "nan"], "--interval cannot be 'nan'"),
        (["top", "--interval", "61min"], "--interval cannot be '61min'"),
        (["top", "--count", "0"], "--count cannot be '0'"),
        (["run", EXAMPLE, "--device"], "--device needs a value"),
        (["run", EXAMPLE, "--device", "tpu"], "allowed: auto, cpu, gpu or gpu:N"),
        (["replay", EXAMPLE, "-", "--port", "lefty"], "did you mean 'left'?"),
        (["replay", EXAMPLE, "-", "--out", "-", "--verdicts", "-"], "cannot both go to"),
        (["replay", EXAMPLE, "-", "--out", "new", "--verdicts", "./new"], "cannot both go to"),
        (["bench", EXAMPLE, "--frame-size", "63"], "a number from 64 to 9216"),
        (["bench", EXAMPLE, "--rate", "1000"], "--rate cannot be '1000'"),
    ],
)
def test_bad_usage(arguments, message):
    assert message in gpuwire(*arguments, status=2).stderr


def test_help():
    assert "--verdicts FILE" in gpuwire("replay", "--help").stdout


def test_a_gpu_that_is_asked_for_is_never_replaced():
    device = "gpu:99" if ON_GPU else "gpu"
    hidden = {} if ON_GPU else {"CUDA_VISIBLE_DEVICES": ""}
    done = gpuwire("bench", EXAMPLE, "--device", device, status=1, env=hidden or None)
    assert "no usable GPU: " in done.stderr
