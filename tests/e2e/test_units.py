"""Runs the cmocka programs, so that one runner counts everything."""

import subprocess

import pytest

from support.program import BUILD, ROOT

PROGRAMS = sorted(source.stem for source in (ROOT / "tests/unit").glob("test_*.c"))


@pytest.mark.parametrize("name", PROGRAMS)
def test_unit(name):
    done = subprocess.run([BUILD / "tests" / name], capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stdout + done.stderr
