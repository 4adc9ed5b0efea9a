"""The stated limits on a spec and its lists."""

import os

import pytest

from support.frames import get, segments
from support.program import gpuwire, pipeline, replay
from support.streams import client_hello

MIB = 1 << 20


def blocking(hosts):
    return pipeline({"http_filter": {"rules": [{"name": "r", "host": hosts, "action": "drop"}]}})


def with_anchors(lines, alias):
    return "\n".join([*lines, blocking("HOSTS").replace('"HOSTS"', alias)])


def tenfold(first, levels):
    """A spec whose hosts are 10 ** levels times `first`."""
    lines = [f"x-{n}: &l{n} [{f'*l{n - 1}, ' * 10}]" for n in range(1, levels + 1)]
    return with_anchors([f"x-0: &l0 {first}", *lines], f"*l{levels}")


@pytest.fixture
def check(folder):
    def run(text, status=2):
        (folder / "spec").write_text(text)
        return gpuwire("check", "spec", status=status, cwd=folder).stderr

    return run


def test_the_size_of_a_spec(check):
    fits = (pipeline() + "#").ljust(16 * MIB)
    check(fits, status=0)
    assert "a spec has at most 16 MiB" in check(fits + " ")
    piped = gpuwire("check", "/dev/stdin", input=fits + " ", status=2)
    assert "a spec has at most 16 MiB" in piped.stderr


@pytest.mark.parametrize(("path", "kind"), [("/dev/zero", "a device"), ("/", "a directory")])
def test_what_is_no_file(check, path, kind):
    assert f"'{path}': it is {kind}" in gpuwire("check", path, status=2).stderr
    assert f"'{path}': it is {kind}" in check(blocking({"file": path}))


def test_a_spec_may_be_a_pipe_that_ends_and_a_list_may_not(check, folder):
    gpuwire("check", "/dev/stdin", input=pipeline())
    os.mkfifo(folder / "fifo")
    assert "did not end within 3 seconds" in gpuwire("check", folder / "fifo", status=2).stderr
    assert "'fifo': it is a pipe" in check(blocking({"file": "fifo"}))


def test_list_files_share_their_limit(check, folder):
    (folder / "small").write_text("a.example\n")
    (folder / "sparse").touch()
    os.truncate(folder / "sparse", 1024 * MIB - 9)
    stderr = check(blocking([{"file": "small"}, {"file": "sparse"}]))
    assert "'sparse': a spec's list files have at most 1024 MiB in all" in stderr
    assert "list files at most 65536 times" in check(tenfold("{file: small}", 5))


def test_rules_share_a_long_list_only_where_they_name_it_alike(check, folder):
    def spec(*lists):
        http, *tls = ({"file": str(folder / name), **options} for name, options in lists)
        rules = [{"name": f"tls{i}", "sni": each, "action": "drop"} for i, each in enumerate(tls)]
        return pipeline(
            {"http_filter": {"rules": [{"name": "http", "host": [http], "action": "drop"}]}},
            {"tls_filter": {"rules": rules}},
        )

    for name in "ab":
        (folder / name).write_text("".join(f"{name}{i}.example\n" for i in range(1024)) + "b/d")
    skip = {"on_bad_line": "skip"}
    payloads = [get(host=f"{name}7.example") for name in "ab"]
    payloads += [client_hello(f"{name}7.example") for name in "abc"]
    result = replay(spec(("a", skip), ("b", skip), ("a", skip)), segments(payloads))
    assert result.column("rule") == ["http", None, "tls1", "tls0", None]
    assert result.stderr.count("(line skipped)") == 2
    for strict in ({}, {"on_bad_line": "error"}):
        assert "'b/d' is not a host pattern" in check(spec(("a", skip), ("a", strict)))


@pytest.mark.parametrize(("first", "levels"), [("[]", 11), ("a" * MIB, 2)], ids=["many", "long"])
def test_aliases_cannot_blow_up(check, first, levels):
    assert "the aliases up to here stand for more than 64 MiB" in check(tenfold(first, levels))


def test_aliases_cannot_nest_without_end(check):
    chain = [f"- &l{n} [*l{n - 1}]" for n in range(1, 1000)]
    text = with_anchors(["x-chain:", "- &l0 a.example", *chain], "*l999")
    assert "host is nested more than 32 deep" in check(text)


def test_many_anchors_and_the_last_of_a_name_counts(check):
    anchors = [f"- &a{n} not/a/host" for n in range(200_000)]
    aliases = ["- *a0"] * 200_000
    check(with_anchors(["x-all:", *anchors, *aliases, "- &a7 a.example"], "*a7"), status=0)


def test_the_keys_of_a_map(check):
    keys = "".join(f"x-{n}: 1\n" for n in range(1022))
    assert "a map can have at most 1024 keys" in check(keys + pipeline())


def test_a_list_of_three_million_lines(folder):
    (folder / "list").write_text("".join(f"h{n}.example\n" for n in range(3_000_000)))
    frames = segments(get(host=f"h{n}.example") for n in (0, 2_999_999, 3_000_000))
    result = replay(blocking({"file": str(folder / "list")}), frames)
    assert result.column("verdict") == ["drop", "drop", "forward"]


def test_lists_over_the_limit_are_refused_before_any_is_read(check, folder):
    """Reading either file would end in another error."""
    (folder / "bad").write_text("not an address\n")
    (folder / "sparse").touch()
    os.truncate(folder / "sparse", 11 * MIB)
    rules = [{"src": {"file": name}, "action": "drop"} for name in ["bad"] + ["sparse"] * 100]
    assert "at most 1024 MiB in all" in check(pipeline({"acl": {"rules": rules}}))
    assert "at most 1024 MiB in all" in check(pipeline(match={"src": [r["src"] for r in rules]}))
    assert "at most 65536 times" in check(tenfold("{file: bad}", 5))


def test_what_is_read_once_or_never_is_not_counted_again(check, folder):
    names = "".join(f"h{n}.example\n" for n in range(1024))
    (folder / "list").write_text(names + "#" * (11 * MIB))
    (folder / "old.pcapng").touch()
    os.truncate(folder / "old.pcapng", 2048 * MIB)
    rules = [{"host": {"file": "list"}, "action": "drop"}] * 100
    check(pipeline({"capture": {"file": "old.pcapng"}}, {"http_filter": {"rules": rules}}), 0)


def test_skipping_bad_lines_does_not_lift_a_limit(check, folder):
    (folder / "list").write_text("literal\n" * 1_000_001)
    rule = {"contains": {"file": "list", "on_bad_line": "skip"}, "action": "drop"}
    assert "at most 1000000 literals" in check(pipeline({"content_filter": {"rules": [rule]}}))
