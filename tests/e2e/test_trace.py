"""`gpuwire trace` and the audit log."""

import collections
import json
import signal

import pytest

from support import pcaps
from support.daemon import wait_until
from support.frames import ether, get, ip6, numbered, patched, segment, udp
from support.program import ON_GPU, gpuwire, replay_on
from support.streams import Connection, client_hello
from support.taps import PORTS, FedDaemon, finish, frames_in, series
from support.tools import need, run

SPEC = f"""{PORTS}pipelines:
  - name: web
    from: outside
    match: {{ethertype: [ipv4, ipv6, 0x88b5]}}
    stages:
      - checksum: {{on_bad: pass}}
      - acl: {{rules: [{{name: dns, dst_port: 5353, action: count}},
                      {{name: echo, dst_port: 7, action: drop}}]}}
      - http_filter:
          rules:
            - {{name: every, action: count}}
            - {{name: trial, path: /new, action: drop, enforce: false}}
            - {{name: no-admin, path: /admin*, action: drop}}
            - {{name: office, host: office.example, action: pass}}
      - tls_filter: {{rules: [{{name: evil, sni: evil.example, action: drop}}]}}
      - content_filter: {{rules: [{{name: secret, contains: top secret, action: drop}}]}}
      - forward: {{to: inside}}
"""
HOSTILE = b'GET /admin\x1b[2J\xff"\x07 HTTP/1.1\r\nHost: a\r\n\r\n'
HELLO = client_hello("evil.example")
DNS, ECHO = (bytes(ether() / ip6() / udp(dport=port)) for port in (5353, 7))
layouts = pytest.mark.parametrize("layout", ["fused", "split", "cpu_receive"])
on_the_host = pytest.mark.skipif(ON_GPU, reason="the engine has no part in this")


def laid_out(layout, processors=1):
    more = "" if layout == "fused" else f", processors: {processors}"
    return f"engine: {{layout: {layout}, flows: 65536, stall_timeout: 30s{more}}}\n{SPEC}"


def traffic():
    payloads = [get("/a") + get("/new", "office.example"), HOSTILE, HELLO]
    frames = [f for payload in [*payloads, b"a top secret"] for f in Connection().open(payload)]
    frames += Connection().open(get("/admin")[:9], get("/admin")[9:], b"more")
    return [*frames, DNS, ECHO, patched(segment(b"x"), 14, b"\x41"), bytes(ether(type=0x9999))]


def lines(output):
    return [json.loads(line) for line in output.splitlines()]


@layouts
def test_the_lines_are_replays_and_each_key_selects(folder, layout):
    with FedDaemon(folder, laid_out(layout)) as daemon:
        frames = traffic() + numbered(1500)
        trace = daemon.trace("--json", "--count", len(frames))
        daemon.pour(frames)
        assert finish(trace) == (replay_on("cpu", SPEC, frames).raw[0].encode(), len(frames), 0)

        def selected(key, *options):
            trace = daemon.trace("--json", *options)
            daemon.feed([*traffic(), *numbered(1, 1600)])
            return [line.get(key) for line in lines(finish(trace, interrupt=True)[0])]

        assert selected("reason", "--rule", "no-admin") == ["rule", "rule", "connection_blocked"]
        assert selected("would_rule", "--rule", "trial") == ["trial"]
        assert selected("length", "--reason", "too_big", "--port", "outside") == [1600]
        match = "protocol: udp, dst_port: [7, 5353], src: '::/0'"
        assert selected("dst_port", "--match", match, "--verdict", "forward") == [5353]
        assert len(selected("frame", "--sample", 4)) == 5
        assert selected("frame", "--port", "inside") == []


def test_a_flood_hides_no_rare_drop_and_a_stuck_reader_loses_only_events(folder):
    flood = numbered(40_000)
    with FedDaemon(folder, SPEC) as daemon:
        trace = daemon.trace("--json", "--verdict", "drop")
        trace.send_signal(signal.SIGSTOP)
        daemon.feed([*flood, ECHO, *flood])
        trace.send_signal(signal.SIGCONT)
        output, shown, lost = finish(trace, interrupt=True)
        assert (lines(output)[0]["rule"], shown, lost) == ("echo", 1, 0)

        trace = daemon.trace("-w", "-")
        trace.send_signal(signal.SIGSTOP)
        stats = daemon.feed(flood)
        trace.send_signal(signal.SIGCONT)
        output, shown, lost = finish(trace, interrupt=True)
    assert stats["packets"]["forwarded"] == 3 * len(flood)
    assert shown + lost == len(flood) and lost == stats["taps"]["trace"]["lost"]["ring_full"] > 0
    frames = [record.data for record in pcaps.read(output)]
    assert len(frames) == shown and frames == sorted(set(frames) & set(flood))


@on_the_host
def test_text_shows_the_way_and_no_byte_of_the_wire(folder):
    with FedDaemon(folder, SPEC) as daemon:
        trace = daemon.trace("--count", 3)
        daemon.pour([segment(HOSTILE, sport=1), segment(get("/new"), sport=2), ECHO])
        output = finish(trace)[0].decode("ascii")
    assert output.replace("\n", "").isprintable()
    shown = [line.strip() for line in output.splitlines()]
    assert shown[0].endswith(
        " outside tcp 198.51.100.1:1 > 203.0.113.2:80, 93 bytes: drop, rule no-admin"
    )
    assert shown[1:4] == [
        "web/checksum: ip good, l4 good",
        "web/acl",
        r'web/http_filter: request "GET" "a" "/admin\u001b[2J\u00ff\"\u0007"; '
        "hit every (count); hit no-admin (drop); drop",
    ]
    assert shown[4].endswith("forward to inside") and shown[10] == "web/forward: forward"
    assert shown[7].endswith("hit trial (drop, dry run); would drop, rule trial")
    assert "]:7, " in shown[11] and shown[13:] == ["web/acl: hit echo (drop); drop"]


def test_tshark_shows_the_verdict_as_a_comment(folder):
    need("tshark")
    with FedDaemon(folder, SPEC) as daemon:
        trace = daemon.trace("--write", folder / "t.pcapng")
        daemon.feed([ECHO, DNS])
    assert finish(trace) == (b"", 2, 0)  # the daemon's end is the trace's
    fields = ["-eframe.interface_name", "-eudp.dstport", "-eframe.comment"]
    output = run("tshark", "-r", folder / "t.pcapng", "-T", "fields", *fields).stdout
    assert output.startswith("outside\t7\tdrop, rule echo")
    assert "\noutside\t5353\tforward to inside" in output and "hit dns (count)" in output


@on_the_host
def test_refusals_limits_and_a_reader_that_dies(folder):
    with FedDaemon(folder, SPEC) as daemon:

        def refusal(*options, status=2):
            return gpuwire("trace", "--runtime-dir", folder / "run", *options, status=status).stderr

        assert "no rule named 'absent'" in refusal("--rule", "absent")
        assert "without its pipeline and stage" in refusal("--rule", "web/acl/dns")
        reasons = refusal("--reason", "x")
        assert all(reason in reasons for reason in daemon.stats()["drops"])
        assert "did you mean 'drop'" in refusal("--verdict", "dorp")
        assert "no port is named" in refusal("--port", "x")
        assert "'dst_prot'" in refusal("--match", "dst_prot: 1")
        assert "--match:" in refusal("--match", "src: [")
        assert "list files" in refusal("--match", f"src: {{file: {folder / 'list'}}}")
        assert "too many" in refusal("--match", f"dst_port: {list(range(0, 400, 2))}")
        assert "--duration cannot be" in refusal("--duration", "5")
        assert "choose one" in refusal("--json", "-w", "-")
        assert "cannot write" in refusal("-w", folder / "absent/t", status=1)

        first = daemon.trace()
        assert "another trace is running" in refusal(status=1)
        first.kill()
        first.wait()
        assert finish(daemon.trace("--duration", "50ms")) == (b"", 0, 0)


def rule_hits(stats):
    stages = stats["pipelines"]["web"]["stages"].values()
    return {rule: hits for stage in stages for rule, hits in stage.get("rules", {}).items()}


@layouts
def test_the_audit_log_has_every_hit_that_is_counted(folder, layout):
    with FedDaemon(folder, laid_out(layout, 2) + "audit: {file: audit.json}\n") as daemon:
        stats = daemon.feed([frame for _ in range(50) for frame in traffic()])
    raw = (folder / "audit.json").read_text("ascii")
    assert raw.replace("\n", "").isprintable()
    logged = collections.Counter()
    for line in lines(raw):
        logged[line["rule"]] += line["hits"] * ("reason" not in line)
    assert +logged == rule_hits(stats) and len(+logged) == 8
    last = {line["rule"]: line for line in lines(raw) if "reason" not in line}
    trial = {key: last["trial"][key] for key in ("stage", "action", "enforced", "verdict")}
    assert list(trial.values()) == ["http_filter", "drop", False, "forward"]
    assert [request["uri"] for request in last["trial"]["requests"]] == ["/a", "/new"]
    assert last["evil"]["sni"] == "evil.example" and last["echo"]["dst_port"] == 7


def echo_from(port):
    return patched(ECHO, 54, port.to_bytes(2, "big"))


def test_the_audit_log_rotates_takes_the_chosen_actions_and_counts_its_losses(folder):
    audit = "audit: {file: audit.json, actions: [drop, reset], rotate_size: 100kB}\n"
    with FedDaemon(folder, SPEC + audit) as daemon:
        daemon.feed([frame for n in range(60_000) for frame in (DNS, echo_from(n))])
        wait_until(lambda: len(series(folder / "audit.json")) > 2)
    logged = [line for path in series(folder / "audit.json") for line in lines(path.read_text())]
    assert {line["rule"] for line in logged} == {"echo"}
    assert f"audit: {len(logged)} events written, {60_000 - len(logged)} lost" in daemon.log


def test_the_taps_go_on_through_reloads_that_renumber_the_rules(folder):
    def spec(*names, audit="audit.json", capture="c.pcapng"):
        rules = [{"name": name, "dst_port": 7, "action": "count"} for name in names]
        stages = [{"capture": {"file": capture}}, {"acl": {"rules": rules}}, "drop"]
        only = {"name": "web", "from": "outside", "stages": stages}
        return f"{PORTS}audit: {{file: {audit}}}\npipelines: [{json.dumps(only)}]\n"

    with FedDaemon(folder, spec("kept")) as daemon:
        trace = daemon.trace("--rule", "kept")
        for n in range(6):
            daemon.reload(spec(*[f"new-{n}", "kept"][:: 1 if n % 2 else -1]))
            daemon.feed([ECHO])
        assert "audit has changed" in daemon.reload(spec(audit="other"), status=2).stderr
        assert "capture files" in daemon.reload(spec(capture="other"), status=2).stderr
    output, shown, lost = finish(trace)
    assert (shown, lost) == (6, 0) and b"hit new-5 (count); hit kept (count)" in output
    logged = [line["rule"] for line in lines((folder / "audit.json").read_text()) if line["rule"]]
    assert logged[:4] == ["kept", "new-0", "new-1", "kept"] and len(logged) == 12
    assert frames_in(folder / "c.pcapng") == [ECHO] * 6


def test_the_audit_log_is_bounded_by_default_and_counts_what_its_rate_leaves_out(folder):
    def plan(keys):
        (folder / "checked.yaml").write_text(f"{SPEC}audit: {{file: audit.json{keys}}}\n")
        return gpuwire("check", folder / "checked.yaml").stdout

    assert "at 100000000 bytes, keeping 1000000000 bytes, at most 1000 lines a second" in plan("")
    assert "audit.json', rotated after 3600 s, at most" in plan(", rotate_time: 1h")

    with FedDaemon(folder, SPEC + "audit: {file: audit.json, rate: 1}\n") as daemon:
        daemon.feed([echo_from(n) for n in range(500)])

        def accounted():
            tap = daemon.stats()["taps"]["audit"]
            return tap["written"] + tap["lost"]["rate_limited"] == 500 and tap["written"]

        written = wait_until(accounted)
    assert 10 <= len(lines((folder / "audit.json").read_text())) == written < 100
