"""What the stream filters do with connections that are odd, hostile or beyond their limits."""

import pytest

from support.frames import get
from support.pcaps import Record
from support.program import pipeline
from support.streams import (
    ACK,
    FIN,
    RST,
    SYN,
    URG,
    Connection,
    assert_cases,
    at,
    client_hello,
    cut,
    in_records,
    outcome,
    pieces,
    replay_cases,
)

BAIT = get("/admin")
HARMLESS = get("/index")
HALVES = cut(BAIT, 20)
SSH = b"SSH-2.0-OpenSSH_9.2\r\n"


def web(**options):
    http = {"rules": [{"name": "admin", "path": "/admin*", "action": "drop"}], **options}
    tls = {"rules": [{"name": "evil", "sni": ".evil.example", "action": "drop"}], **options}
    return pipeline({"http_filter": http}, {"tls_filter": tls})


def post(length):
    return b"POST / HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % length


def snapped(frame):
    return Record(frame[:60], wire_length=len(frame))


def test_the_rest_of_a_blocked_connection_is_dropped():
    a, b = Connection(), Connection()
    later = [a.frame(20, HALVES[1]), a.frame(len(BAIT), HARMLESS), a.frame(99, flags=FIN | ACK)]
    assert_cases(
        web(),
        later=([*a.open(*HALVES), *later], "admin", "rest", "rest", "rest"),
        in_the_syn=([b.syn(BAIT), b.syn(BAIT), b.frame(0, BAIT)], "admin", "rest", "rest"),
    )


def test_a_retransmission_with_other_bytes():
    a, b, c, d, e, f, g = (Connection() for _ in range(7))
    long_post = post(1000).replace(b"/ ", b"/" + b"x" * 10 + b" ")
    assert_cases(
        web(),
        whole=([*a.open(HARMLESS), a.frame(0, BAIT)], "admin"),
        in_pieces=([*b.open(HARMLESS), *b.send(*HALVES)[::-1]], "admin"),
        while_held=([*c.open(HARMLESS[:20]), c.frame(0, BAIT)], "undecided_ambiguous"),
        after_held=([*d.open(*cut(HARMLESS, 20)), d.frame(0, HALVES[0])], "undecided_ambiguous"),
        ignored_syn_data=([e.syn(long_post), e.frame(0, HARMLESS + BAIT)], "undecided_ambiguous"),
        over_junk=([f.syn(b"\0" * 50), f.frame(0, BAIT)], "admin"),
        keep_alive=([*g.open(*cut(HARMLESS, 20)), g.frame(len(HARMLESS) - 1, b"\0")],),
    )


def test_feints_do_not_end_the_watch():
    a, b, c, d, e, f = (Connection() for _ in range(6))
    tail = HALVES[1]
    assert_cases(
        web(),
        reset=([*a.open(HALVES[0]), a.frame(20, flags=RST), a.frame(20, tail)], "admin"),
        syn_ack=([*b.open(HALVES[0]), b.frame(500, flags=SYN | ACK), b.frame(20, tail)], "admin"),
        syn=(
            [*c.open(HALVES[0]), c.frame(19, flags=SYN), c.frame(20, tail)],
            "undecided_ambiguous",
        ),
        syn_when_blocked=(
            [*d.open(*HALVES), d.frame(10, flags=SYN), d.frame(20, tail)],
            *["admin", None, "rest"],
        ),
        urgent=([e.syn(), e.frame(0, get("/adXmin"), ACK | URG, urgent=8)], "undecided_ambiguous"),
        fin_ends_the_head=([*f.open(BAIT[:-2]), f.frame(len(BAIT) - 2, flags=FIN | ACK)], "admin"),
    )


def test_stray_syns_and_probes_change_nothing():
    a, b, c, d = (Connection() for _ in range(4))

    def strays(connection):
        return [connection.frame(offset, flags=SYN) for offset in (900000, -900000, 950000)]

    onward = len(HARMLESS)
    assert_cases(
        web(),
        allowed=([*a.open(HARMLESS), *strays(a), a.frame(onward, HARMLESS)],),
        blocked=([*b.open(HARMLESS), *strays(b), b.frame(onward, BAIT)], "admin"),
        probe=([*c.open(HARMLESS[:10]), c.frame(9, b"\0"), c.frame(10, HARMLESS[10:])],),
        junk_in_between=(
            [*d.open(BAIT), d.frame(899999, flags=SYN), d.frame(900000, SSH), d.frame(0, BAIT)],
            *["admin", None, None, "rest"],
        ),
    )


def test_a_stray_syn_is_forgotten_before_an_upload_comes_to_its_number():
    def upload(seconds_later):
        connection = Connection()
        head = b"PUT / HTTP/1.1\r\nContent-Length: 9999999\r\n\r\n"
        start = [*connection.open(head), connection.frame(899999, flags=SYN)]
        return [*at(0, *start), *at(seconds_later, connection.frame(900000, BAIT))]

    assert_cases(web(), a_new_connection=(upload(100), "admin"))
    assert_cases(web(), the_old_body=(upload(150),))


def test_a_head_that_ends_with_the_connection():
    spec = pipeline({"http_filter": {"rules": [{"host": "evil.example", "action": "drop"}]}})
    a, b = Connection(), Connection()
    assert_cases(
        spec,
        open=(
            [a.syn(), a.frame(0, get(host="evil.example")[:-4], FIN | ACK)],
            "undecided_incomplete",
        ),
        settled=([b.syn(), b.frame(0, HARMLESS[:-2], FIN | ACK)],),
    )


@pytest.mark.parametrize("on_undecided", ["drop", "pass"])
def test_limits(on_undecided):
    def undecided(reason):
        return [f"undecided_{reason}" if on_undecided == "drop" else None]

    def padded(path, length):
        return get(path, fields=f"X: {'x' * (length - len(get(path)) - 5)}\r\n")

    far = Connection()
    assert_cases(
        web(on_undecided=on_undecided),
        at_the_limit=(Connection().open(*pieces(padded("/", 32768), 1400)),),
        over_it=(Connection().open(*pieces(padded("/", 32769), 1400)), *undecided("too_long")),
        over_it_at_once=(Connection().open(padded("/", 40000)), *undecided("too_long")),
        blocked_anyway=(Connection().open(padded("/admin", 40000)), "admin"),
        long_hello=(
            Connection().open(in_records(client_hello("good.example", 6000), 1)),
            *undecided("too_long"),
        ),
        beyond_the_window=([*far.open(HARMLESS), far.frame(70000, b"x")], *undecided("gap")),
        then_in_order=([far.frame(len(HARMLESS), HARMLESS + BAIT)], "admin"),
    )


def test_max_head():
    assert_cases(
        web(max_head=300),
        short=(Connection().open(HARMLESS),),
        long=(Connection().open(get("/" + "x" * 300)), "undecided_too_long"),
    )


def test_a_request_counts_once_though_the_position_is_lost_in_or_after_it():
    cases = {
        "garbage follows": [*cut(HARMLESS, 20), b"\0\0\0", b"\0\0"],
        "in its last segment": [*cut(HARMLESS + b"\0", 20), b"\0\0"],
        "too long": pieces(get("/index", fields=f"X: {'y' * 600}\r\n"), 100),
    }
    frames = {name: Connection().open(*first, *HALVES) for name, first in cases.items()}
    for name, verdicts in replay_cases(web(max_head=300, on_undecided="pass"), frames).items():
        uris = [request["uri"] for verdict in verdicts for request in verdict.get("requests", [])]
        assert uris == ["/index", "/admin"], name
        assert "admin" in map(outcome, verdicts), name


def test_gaps_in_a_body_do_not_matter_however_long_it_is():
    a, b = Connection(), Connection()
    huge = 5 * 2**30
    steps = [snapped(b.frame(n << 16, bytes(65000))) for n in range(1, 17000)]
    steps += [b.frame(offset, BAIT) for offset in range(9 * 2**27, huge, 2**27)]
    assert_cases(
        web(),
        gap=(
            [*a.open(post(10**6)), a.frame(500000, BAIT), a.frame(len(post(10**6)) + 10**6, BAIT)],
            "admin",
        ),
        huge=([*b.open(post(huge)), *steps, b.frame(len(post(huge)) + huge, BAIT)], "admin"),
    )


def test_a_connection_picked_up_in_mid_stream():
    a, b, c, d = (Connection() for _ in range(4))
    upload = [b"the middle of an upload. " * 50] * 10
    assert_cases(
        web(),
        body=([*a.send(*upload), a.frame(10**6, b"after a gap")],),
        next_request=(a.send(*cut(BAIT, 1, 2), offset=2 * 10**6), "admin"),
        far_ahead=(a.send(BAIT, offset=10**9), "rest"),
        after_a_long_gap=([*b.send(HARMLESS), *b.send(BAIT, offset=10**6)], "admin"),
        other_bytes=([*c.send(HARMLESS), *c.send(get("/")), *c.send(BAIT + b"..")], "admin"),
        half_the_numbers_apart=(
            [*d.send(b"a"), *d.send(b"b" * 20, offset=2**31 - 7), *d.send(b"c", offset=2**31)],
        ),
        earlier_request=(Connection().send(BAIT, HARMLESS)[::-1], "admin"),
    )


@pytest.mark.parametrize("edges", [(), (2,), (8,), (2, 8)], ids=str)
def test_the_end_of_a_body_does_not_swallow_the_request_after_it(edges):
    def after(body, request):
        return Connection().send(body, *cut(request, *edges))

    found = replay_cases(
        web(),
        {
            "blocked": after(b"the end of an upload", BAIT),
            "blocked, if joined": after(b"odd /admin?", HARMLESS),
            "allowed": after(b"the end of an upload", HARMLESS),
        },
    )
    blocked = {name for name, verdicts in found.items() if "admin" in map(outcome, verdicts)}
    assert blocked == set(found) - {"allowed"}


def test_a_response_is_not_a_request():
    a = Connection()
    response = [b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(BAIT), BAIT]
    frames = [a.syn(), a.frame(-1, flags=SYN | ACK, reply=True), *a.send(HARMLESS)]
    frames += [a.frame(0, response[0], reply=True), a.frame(len(response[0]), BAIT, reply=True)]
    assert_cases(web(on_other="drop"), both_ways=(frames,))


def test_a_cut_frame_is_never_undecided():
    a = Connection()
    first, second = a.send(HARMLESS, BAIT)
    assert_cases(
        web(on_other="drop"),
        cut=([a.syn(), snapped(first), second], "admin"),
    )


def test_client_hellos():
    evil = client_hello("evil.example")
    assert_cases(
        web(),
        any_case=(Connection().open(evil.replace(b"evil.example", b"EVIL.Example")), "evil"),
        final_dot=(
            Connection().open(client_hello("evil.examplex").replace(b"examplex", b"example.")),
            "evil",
        ),
        near_miss=(Connection().open(client_hello("devil.example")),),
        after_an_alert=(Connection().open(b"\x15\3\1\0\2\1\x5a" + evil), "evil"),
        large=(Connection().open(*pieces(client_hello("evil.example", 6000), 1400)), "evil"),
        nul=(
            Connection().open(evil.replace(b"evil.example", b"evil\0example")),
            "undecided_ambiguous",
        ),
        bad_length=(
            Connection().open(evil.replace(b"\0\x0cevil.example", b"\1\x0cevil.example")),
            "undecided_ambiguous",
        ),
    )


def test_an_allow_list_lets_nothing_else_through():
    options = {"default": "drop", "on_other": "drop"}
    http = {"http_filter": {"rules": [{"host": "example.com", "action": "pass"}], **options}}
    tls = {"tls_filter": {"rules": [{"sni": "example.com", "action": "pass"}], **options}}
    hello = client_hello("example.com")
    connect = b"CONNECT example.com:443 HTTP/1.1\r\n\r\n"
    frame = b"\0\0\3\1\5\0\0\0\1\x82\x86\x84"  # GET /, in HTTP/2
    assert_cases(
        pipeline(http, tls),
        request=(
            Connection().open(
                *pieces(
                    HARMLESS + post(3).replace(b"\n", b"\nHost: example.com\n", 1) + b"\0\1\2", 1
                )
            ),
        ),
        hello=(Connection().open(*pieces(hello, 1), b"\x17\3\3\0\1x"),),
        other_host=(Connection().open(get(host="a.example")), "default"),
        other_name=(Connection().open(client_hello("a.example")), "default"),
        no_name=(Connection().open(client_hello(None)), "default"),
        tunnelled_name=(Connection().open(connect, client_hello("a.example")), "default"),
        ssh=(Connection().open(SSH, b"more"), "other", "rest"),
        words=(Connection().open(b"hello world"), "other"),
        http2=(Connection().open(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", frame), "default"),
        after_a_request=(Connection().open(HARMLESS, SSH), "other"),
        mid_stream=(Connection().send(b"\x17\3\3\0\1x", HARMLESS), "other", None),
    )
    assert_cases(
        pipeline(http, {"tls_filter": {"enforce": False}}),
        beside_a_dry_run=(Connection().open(hello), "other"),
        request=(Connection().open(HARMLESS),),
    )
    assert_cases(
        pipeline(tls),
        hello=(Connection().open(hello),),
        http=(Connection().open(HARMLESS), "other"),
        tunnel=(Connection().open(connect), "other"),
    )


def test_a_dry_run_blocks_nothing_and_goes_on_reading():
    assert_cases(
        web(enforce=False, on_other="drop"), twice=(Connection().open(*HALVES, BAIT, SSH),)
    )
