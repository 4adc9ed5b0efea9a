"""List files in the forms in which they are published."""

import bz2
import gzip
import io
import itertools
import lzma
import random
import zipfile

import pytest

from support.frames import ether, get, ip4, ip6, segments, udp
from support.program import gpuwire, pipeline, replay

STAGES = {"host": "http_filter", "src": "acl", "dst_port": "acl", "contains": "content_filter"}


def dropping(key, value):
    return pipeline({STAGES[key]: {"rules": [{key: value, "action": "drop"}]}})


@pytest.fixture
def saved(folder):
    """Writes a list file, and returns its reference."""
    numbers = itertools.count()

    def save(content, **options):
        path = folder / f"list{next(numbers)}"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return {"file": str(path), **options}

    return save


@pytest.fixture
def check(folder):
    def run(key, value, status=0):
        (folder / "spec").write_text(dropping(key, value))
        return gpuwire("check", folder / "spec", status=status)

    return run


def dropped(key, value, probes, frames):
    verdicts = replay(dropping(key, value), frames).column("verdict")
    return [probe for probe, verdict in zip(probes, verdicts, strict=True) if verdict == "drop"]


def blocked_hosts(value, hosts):
    return dropped("host", value, hosts, segments(get(host=host) for host in hosts))


def assert_hosts(value, blocked, allowed):
    assert blocked_hosts(value, blocked.split() + allowed.split()) == blocked.split()


SOA = "@ IN SOA localhost. admin.localhost. ( ; the zone\n 2024 ; serial\n 1h\n 15m 1w\n 60 )\n"

# A file, the names that it blocks, and some that it does not.
HOST_FILES = {
    "wildcards": ("*.a.test\n", "a.test x.a.test x.y.a.test", "xa.test test"),
    "adblock anchors": (
        "||a.test^|\n|b.test^\n||*.c.test^\n.d.test^\n://e.test^\n||f.test^$all\n",
        "a.test x.a.test b.test x.c.test x.d.test e.test x.f.test",
        "x.b.test c.test d.test x.e.test",
    ),
    "an exception wins in any order and at any depth": (
        "@@||ok.a.test^\n||a.test^\n||deep.ok.a.test^\n||b.test^\n@@|b.test^|\n"
        "0.0.0.0 c.test\n@@||c.test^\n",
        "a.test x.a.test x.b.test",
        "ok.a.test x.ok.a.test deep.ok.a.test b.test c.test",
    ),
    "important wins, but for an important exception": (
        "||a.test^$important\n@@||x.a.test^\n@@||y.a.test^$important\n||z.y.a.test^$important\n"
        "@@||b.test^\n||x.b.test^|$important\n",
        "a.test x.a.test x.b.test y.x.b.test",
        "y.a.test z.y.a.test b.test",
    ),
    "dnsmasq": (
        "address=/a.test/\naddress=/b.test/c.test/::\nlocal=/.d.test/\nserver=/e.test/ # why\n"
        "address=/*.f.test/#\nserver=/ok.a.test/#\nserver=/g.test/192.0.2.53#5353\n"
        "address=/no.ok.a.test/#\n",
        "a.test x.a.test b.test x.c.test d.test x.e.test x.f.test no.ok.a.test",
        "f.test ok.a.test x.ok.a.test g.test",
    ),
    "a long dnsmasq line": (
        "local=/" + "".join(f"n{n}.test/" for n in range(500)),
        "n0.test n499.test",
        "n500.test",
    ),
    "unbound": (
        'server:\n\tlocal-zone: "a.test." always_null\nlocal-zone: b.test refuse\n'
        'local-zone: "ok.a.test" transparent\nlocal-data: "no.ok.a.test. 60 IN A 0.0.0.0"\n'
        'local-zone: "c.test" redirect\nlocal-data: "c.test A 0.0.0.0"\n'
        "local-data: 'd.test A 127.0.0.1'\nlocal-zone: \"e.test\" inform\n",
        "a.test x.a.test x.b.test no.ok.a.test x.c.test d.test",
        "ok.a.test x.ok.a.test x.no.ok.a.test x.d.test e.test",
    ),
    "rpz": (
        f"$TTL 2h\n{SOA}  IN NS localhost.\n; entries\n"
        "a.test CNAME . ; why\n*.b.test 60 IN CNAME *.\n"
        "c.test\tIN\t1h\tA\t0.0.0.0\n\tAAAA ::\nok.b.test CNAME rpz-passthru.\n"
        "old.b.test CNAME old.b.test.\n*.ok.b.test cname rpz-passthru.\nd.test CNAME rpz-drop.\n"
        "ns CNAME .\n192.0.2.1 CNAME .\n",
        "a.test x.b.test x.y.b.test c.test d.test ns 192.0.2.1",
        "x.a.test b.test ok.b.test x.ok.b.test old.b.test 2024 1h localhost",
    ),
    "rpz with an origin": (
        f"$ORIGIN policy.lan.\n{SOA}a.test CNAME .\nb.test.Policy.lan. CNAME .\n"
        "$ORIGIN c.test.policy.lan.\n* CNAME .\n$ORIGIN d.test.policy.lan.\n@ CNAME .\n",
        "a.test b.test x.c.test d.test",
        "a.test.policy.lan b.test.policy.lan c.test x.d.test",
    ),
    "rpz from a zone transfer": (
        "policy.lan.\t60\tIN\tSOA\tns. admin. 1 2 3 4 5\npolicy.lan.\t60\tIN\tNS\tns.\n"
        'policy.lan. TXT "a (b; c"\na.test.policy.lan.\t60\tIN\tCNAME\t.\n',
        "a.test",
        "policy.lan a.test.policy.lan",
    ),
}


@pytest.mark.parametrize("name", HOST_FILES)
@pytest.mark.parametrize("ending", ["\n", "\r\n"], ids=["lf", "crlf"])
def test_a_list_of_hosts(saved, name, ending):
    text, blocked, allowed = HOST_FILES[name]
    assert_hosts(saved(text.replace("\n", ending)), blocked, allowed)


def test_a_wildcard_in_the_spec_is_still_only_the_names_below():
    assert_hosts("*.a.test", "x.a.test", "a.test")


def test_subdomains_widens_one_file_and_its_exceptions(saved):
    text = "a.test\n0.0.0.0 b.test\n@@|ok.a.test^\n*.c.test CNAME .\n2001:db8::1\n"
    value = ["before.test", saved(text, subdomains=True), saved("after.test")]
    assert_hosts(
        value,
        "a.test x.a.test x.y.b.test x.c.test [2001:db8::1] before.test after.test",
        "xa.test ok.a.test x.ok.a.test c.test x.before.test x.after.test",
    )


def test_files_with_exceptions_agree_with_a_naive_matcher(saved):
    """An exception applies within its own file, so the files combine with OR."""
    rng = random.Random(1)
    names = [".".join(p) for n in (1, 2, 3, 4) for p in itertools.product("abc", repeat=n)]
    forms = ["{}^", "@@{}^", "{}^$important", "@@{}^$important"]

    def lists(rules, host):
        ranks = [
            rank
            for rank, anchor, name in rules
            if host == name or (anchor == "||" and host.endswith("." + name))
        ]
        return max(ranks, default=1) % 2 == 0

    def rule():
        rank = rng.choices(range(4), [6, 4, 2, 1])[0]
        return rank, rng.choice(["||", "||", "|"]), rng.choice(names[: rng.choice([12, 39, 120])])

    for _ in range(8):
        files = [[rule() for _ in range(rng.choice([1, 10, 25]))] for _ in range(3)]
        inline = rng.choices(names[12:], k=3)
        texts = ["\n".join(forms[r].format(a + name) for r, a, name in rules) for rules in files]
        expected = [h for h in names if h in inline or any(lists(rules, h) for rules in files)]
        assert blocked_hosts([inline[0], *map(saved, texts), *inline[1:]], names) == expected


def test_a_file_of_exceptions_alone_is_warned_of(check, saved):
    assert "has only exceptions" in check("host", ["a.test", saved("@@||a.test^")]).stderr


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("||a.test^$third-party", "only $important and $all"),
        ("||a.test^$important,dnstype=AAAA", "only $important and $all"),
        ("||a.test^$badfilter", "only $important and $all"),
        ("||a.test/banner.gif", "must name a whole host"),
        ("||a.test", "must name a whole host"),
        ("||a*.test^", "must name a whole host"),
        ("a.test^", "must name a whole host"),
        ("a.test##.banner", "seems to be an Adblock list"),
        ("/^a\\.test$/", "seems to be an Adblock list"),
        ("address=/#/0.0.0.0", "must name hosts"),
        ("address=/a.test/b..test/", "must name hosts"),
        ("server=192.0.2.53", "must name hosts"),
        ('local-zone: "a.test" block_a', "needs a name and a type"),
        ('local-zone: "a.test"', "needs a name and a type"),
        ("32.1.2.0.192.rpz-ip CNAME .", "about an address or a name server"),
        ("a.test.rpz-nsdname CNAME .", "about an address or a name server"),
        ("a.test.rpz.lan. CNAME .", "start it with $ORIGIN"),
        ("$INCLUDE other.zone", "only $TTL and $ORIGIN"),
        ("a.test a host", "is not a host pattern"),
    ],
)
def test_a_line_that_says_something_else_is_neither_widened_nor_lost(check, saved, line, cause):
    text = f"b.test\n{line}\n"
    stderr = check("host", saved(text), status=2).stderr
    assert ":2:1: " in stderr and cause in stderr
    done = check("host", saved(text, on_bad_line="skip"))
    assert "[1 from" in done.stdout and "(line skipped)" in done.stderr


def test_a_broken_zone_file(check, saved):
    unclosed = saved("@ SOA ns. admin. ( 1 2 3 4 5\na.test CNAME .\n", on_bad_line="skip")
    assert ":1:1: the '(' of this record is never closed" in check("host", unclosed, 2).stderr
    outside = saved("$ORIGIN policy.lan.\na.test. CNAME .\n")
    assert "outside the zone" in check("host", outside, status=2).stderr


CSV_FILES = {
    "ranked": ("1,a.test\r\n2,b.test\r\n", 2),
    "header": ("GlobalRank,TldRank,Domain,TLD\n1,1,a.test,test\n2,2,b.test,test\n", 3),
    "quotes": ('"Rank","Domain"\n"1","a.test"\n"2", "b.test" \n', 2),
    "first column": ("\ufeffDomain,Kind\na.test,ads\nb.test,malware", 1),
    "one column": ("Domain\na.test\nb.test\n", 1),
    "commented header": ("####\n# id,host\n1,a.test\n\n2,b.test\n# 2 entries\n", 2),
    "separators in quotes": ('"x, ""y""\n3,c.test # z",a.test\n"",b.test\n', 2),
    "semicolons": ("Rank;Domain;Share\n1;a.test;0,5\n2;b.test;0,25\n", 2),
    "a note to Excel": ("sep=;\nRank;Domain\n1;a.test\n2;b.test\n", 2),
    "two headers": ("Place,Site\nRank,Domain\n1,a.test\n2,b.test\n", 2),
    "tabs": ("1\ta.test\tx,y\n2\tb.test\tz\n", 2),
    "title and empty cells": ("Our list,\n,\nRank,Domain\n1,a.test\n2,\n3,b.test\n,\n", 2),
}


@pytest.mark.parametrize("name", CSV_FILES)
def test_a_column(saved, name):
    text, column = CSV_FILES[name]
    assert_hosts(saved(text, column=column), "a.test b.test", "domain c.test x.a.test 1 test")


def test_the_header_of_a_column(check, saved):
    def plan(key, text, **options):
        return check(key, saved(text, **options)).stdout

    assert "below the heading 'IP/CIDR'" in plan("src", "IP/CIDR,Why\n10.0.0.0/8,x", column=1)
    assert "[1 from" in plan("dst_port", "port\n80\n", column=1)
    assert "[2 from" in plan("host", "1,com\n2,net\n", column=2)
    assert "[2 from" in plan("host", "zip\nmov\n", column=1, header=False)
    assert "[1 from" in plan("host", "host.name\na.test\n", column=1, header=True)
    assert "[1 from" in plan("contains", "id,bytes\n1,secret\n", column=2)
    unsure = check("contains", saved("secret,x\nhidden,y\n", column=1))
    assert "[2 from" in unsure.stdout and "'secret' is taken as a value" in unsure.stderr


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("1,a/b\n2,b.test\n", ":1:1: 'a/b' is not a host pattern"),
        ("1,a.test\n2\n", ":2:1: the row has 1 column, so there is no column 2"),
        ('1,a.test\n2,"b.test\n', ":2:1: a quoted field must end with a quote"),
        ('"1\n1",a.test\n2,b\0.test\n', ":3:1: the line holds a NUL byte"),
        ("1,a.test\n2,http://b.test/x.exe\n", "seems to hold URLs"),
    ],
)
def test_a_bad_row(check, saved, text, error):
    assert error in check("host", saved(text, column=2), status=2).stderr
    assert "[1 from" in check("host", saved(text, column=2, on_bad_line="skip")).stdout


@pytest.mark.parametrize(
    "line",
    [
        "198.51.100.77/24",
        "198.51.100.0/255.255.255.0",
        "198.51.100.9 / 255.255.255.0 ; why",
        "198.51.100.0\t255.255.255.0",
        "198.51.100.0 - 198.51.100.255",
        '{"cidr":"198.51.100.0/24","sblid":"a;b"}\n{"type":"metadata","records":1}',
    ],
)
def test_a_network_in_a_list_file(saved, line):
    inside = ["198.51.100.0", "198.51.100.255", "2001:db8:1::", "2001:db8:1:ffff::9"]
    sources = [*inside, "198.51.99.255", "198.51.101.0", "255.255.255.0", "2001:db8:2::"]
    frames = [ether() / (ip6 if ":" in src else ip4)(src=src) / udp() for src in sources]
    assert dropped("src", saved(f"{line}\n2001:db8:1::5/48\n"), sources, frames) == inside


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("198.51.100.0/2", "has bits set beyond its prefix length"),
        ("2001:db8::/3", "has bits set beyond its prefix length"),
        ("198.51.100.0/255.0.255.0", "or a netmask such as"),
        ("198.51.100.0/0.0.0.255", "or a netmask such as"),
        ("198.51.100.1/0.0.0.0", "or a netmask such as"),
        ("2001:db8::/255.255.0.0", "from 0 to 128"),
        ("198.51.100.9 - 198.51.100.1", "ends before it starts"),
        ('{"cidr":"198.51.100.0/2', "nor a whole JSON object"),
        ('{"asn":64496}', "nor a whole JSON object"),
    ],
)
def test_an_address_that_would_be_a_guess(check, saved, line, cause):
    assert cause in check("src", saved(line), status=2).stderr


def zipped(data):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as writer:
        writer.writestr("list.txt", data)
    return archive.getvalue()


PAGE = "<!DOCTYPE html>\n<html>\n<title>404</title>\n<body>\nForbidden\n</body>\n</html>\n"
RULE = 'alert http $HOME_NET any -> any any (msg:"x"; content:"secret"; sid:1;)\n'


@pytest.mark.parametrize(
    ("content", "advice"),
    [
        (PAGE, "seems to be a web page"),
        (gzip.compress(b"a.test\n"), "unpack it with gunzip"),
        (zipped("a.test\n"), "unpack it with unzip"),
        (lzma.compress(b"a.test\n"), "unpack it with unxz"),
        (bz2.compress(b"a.test\n"), "unpack it with bunzip2"),
        ("a.test\n".encode("utf-16"), "UTF-16; save it as UTF-8"),
    ],
    ids=["html", "gzip", "zip", "xz", "bzip2", "utf-16"],
)
def test_what_is_no_list_is_refused_even_where_bad_lines_are_skipped(check, saved, content, advice):
    for key, mode in itertools.product(STAGES, ("error", "skip")):
        assert advice in check(key, saved(content, on_bad_line=mode), status=2).stderr, key


@pytest.mark.parametrize(
    ("key", "content", "advice"),
    [
        ("host", "1,a.test\n", "seems to be CSV; 'column: N'"),
        ("src", "192.0.2.1\t7\n", "seems to be CSV; 'column: N'"),
        ("host", "404: Not Found", "a server's error message"),
        ("host", "192.0.2.0/24\n", "a list of addresses; give it to src or dst"),
        ("src", "||a.test^\n", "a list of hosts; give it to host or sni"),
        ("src", "a.test\n", "a list of hosts; give it to host or sni"),
        ("src", '[\n  "192.0.2.1"\n]\n', "seems to be JSON"),
        ("host", RULE, "Suricata or Snort rules"),
        ("contains", "# rules\nvar X 1\n" + RULE, ":3:1: the file seems to hold Suricata"),
        ("contains", 'rule x {\n strings:\n $a = "b"\n condition: $a\n}\n', "YARA rules"),
    ],
)
def test_a_refused_file_is_told_what_it_seems_to_be(check, saved, key, content, advice):
    assert advice in check(key, saved(content), status=2).stderr


def test_what_only_resembles_another_kind_of_file_loads(check, saved):
    literals = f"<html>\n</html>\nalert (1)\ndrop table x\ntext:{RULE}"
    assert "[5 from" in check("contains", saved(literals)).stdout
    within_page = "<html><pre>\na.test\nb.test\nc.test\n</pre></html>\n"
    assert "[3 from" in check("host", saved(within_page, on_bad_line="skip")).stdout
    assert "[4 from" in check("host", saved("0.0.0.0 a ns cname\nserver:80\n")).stdout


def test_options_that_do_not_apply(check, saved):
    assert "only for a list of hosts" in check("src", saved("", subdomains=True), 2).stderr
    assert "header needs 'column'" in check("host", saved("", header=True), status=2).stderr
