"""`make install` and the contents of the .deb, away from the checkout."""

import json
import re
import shlex

import pytest

from support import pcaps
from support.frames import get, segment
from support.program import ROOT, gpuwire
from support.tools import run

pytestmark = pytest.mark.package

PREFIX = "opt/gw"


@pytest.fixture(scope="module")
def installed(make, tmp_path_factory):
    destdir = tmp_path_factory.mktemp("installed")
    make("install", f"DESTDIR={destdir}", f"PREFIX=/{PREFIX}")
    return destdir / PREFIX


@pytest.fixture(scope="module")
def unpacked(deb, tmp_path_factory):
    destdir = tmp_path_factory.mktemp("unpacked")
    run("dpkg-deb", "-x", deb, destdir)
    return destdir / "usr"


@pytest.fixture(params=["installed", "unpacked"])
def prefix(request):
    return request.getfixturevalue(request.param)


def commands():
    return re.findall(r"^  (\w+)", gpuwire("--help").stdout, re.M)


def options_of(command):
    return re.findall(r"^  (--[\w-]+)", gpuwire(command, "--help").stdout, re.M)


def manual(prefix, name):
    env = {"MANWIDTH": "400", "LC_ALL": "C", "PATH": "/usr/bin"}
    return run("man", "-M", prefix / "share/man", name, env=env).stdout


def test_the_main_job(prefix, folder):
    frames = [segment(get()), segment(get("/admin"))]
    (folder / "input.pcap").write_bytes(pcaps.pcap(frames))
    program, examples = str(prefix / "bin/gpuwire"), prefix / "share/gpuwire/pipelines"
    replay = ["replay", examples / "web-filter.yaml", "input.pcap", "--verdicts", "-"]
    lines = run(program, *replay, cwd=folder).stdout.splitlines()
    assert [json.loads(line).get("rule") for line in lines] == [None, "no-admin"]

    (folder / "spec").write_bytes((examples / "repair-capture.yaml").read_bytes())
    run(program, "run", "spec", "--runtime-dir", ".", cwd=folder)
    assert pcaps.read((folder / "repaired.pcap").read_bytes()) == pcaps.records(frames)


def test_the_example_stage_needs_only_the_installed_header(prefix):
    example = prefix / "share/gpuwire/examples/ecpri/ecpri.c"
    run("cc", "-std=c11", "-fsyntax-only", "-I", prefix / "include", example)


def test_the_unit_follows_the_prefix_and_a_changed_spec_is_kept(make, installed):
    unit = (installed / "lib/systemd/system/gpuwire.service").read_text()
    assert f"\nExecStart=/{PREFIX}/bin/gpuwire run " in unit
    destdir = installed.parents[1]
    spec = destdir / "etc/gpuwire/gpuwire.yaml"
    shipped = (ROOT / "config/gpuwire.yaml").read_text()
    first = spec.read_text()
    assert first.partition("\n")[2] == shipped.partition("\n")[2]
    spec.write_text("mine")
    make("install", f"DESTDIR={destdir}", f"PREFIX=/{PREFIX}")
    assert spec.read_text() == "mine"
    spec.write_text(first)
    assert "PREFIX cannot be" in make("install", f"DESTDIR={destdir}", "PREFIX=gw", status=2).stderr


def test_the_default_spec_leads_an_editor_to_the_schema(prefix):
    destdir = prefix.parent if prefix.name == "usr" else prefix.parents[1]
    schema = re.search(r"\$schema=/(.+)", (destdir / "etc/gpuwire/gpuwire.yaml").read_text())[1]
    assert (destdir / schema).read_text() == (ROOT / "config/gpuwire.schema.json").read_text()


def test_the_units_are_valid(unpacked, folder):
    for unit in (unpacked / "lib/systemd/system").iterdir():
        text = unit.read_text().replace("=/usr/bin/gpuwire", f"={unpacked}/bin/gpuwire")
        (folder / unit.name).write_text(text)
    units = [folder / "gpuwire.service", folder / "gpuwire.socket"]
    env = {"MANPATH": str(unpacked / "share/man"), "PATH": "/usr/bin"}
    run("systemd-analyze", "verify", "--recursive-errors=no", *units, env=env)


def test_the_exposure_is_3_or_less(unpacked):
    unit = unpacked / "lib/systemd/system/gpuwire.service"
    run("systemd-analyze", "security", "--offline=true", "--threshold=30", unit)


def test_the_man_page_has_every_command_and_option(prefix):
    parts = re.split(r"^   (\w+).*$", manual(prefix, "gpuwire"), flags=re.M)
    sections = dict(zip(parts[1::2], parts[2::2], strict=True))
    assert list(sections) == commands()
    for command, text in sections.items():
        assert re.findall(r"^ +(--[\w-]+)", text, re.M) == options_of(command)


def test_the_manual_is_there_as_man_pages(prefix):
    for page in (ROOT / "docs").glob("*.md"):
        title = page.read_text().splitlines()[0].removeprefix("# ").replace("`", "")
        assert f"gpuwire-{page.stem} - {title}" in manual(prefix, f"gpuwire-{page.stem}")


def complete(prefix, *words):
    words = [str(prefix / "bin/gpuwire"), *words]
    script = f"""source {prefix}/share/bash-completion/completions/gpuwire
        COMP_WORDS=({shlex.join(words)}) COMP_CWORD={len(words) - 1}
        _gpuwire {shlex.join([words[0], words[-1], words[-2]])}
        echo "${{COMPREPLY[@]}}"
    """
    return run("bash", "-c", script, cwd=prefix / "share/gpuwire/pipelines").stdout.split()


def test_bash_completion(installed):
    assert complete(installed, "") == [*commands(), "--help", "--version"]
    for command in commands():
        assert complete(installed, command, "--") == [*options_of(command), "--help"]
    assert complete(installed, "check", "web") == ["web-filter.yaml"]
    assert complete(installed, "bench", "--json", "web") == ["web-filter.yaml"]
    assert complete(installed, "bench", "--memory", "") == ["host", "gpu"]
    assert complete(installed, "bench", "--memory", "=", "g") == ["gpu"]
    assert complete(installed, "trace", "-w", "web") == ["web-filter.yaml"]
    assert complete(installed, "run", "--device", "c") == ["cpu"]
    assert complete(installed, "bench", "--queues", "") == []
