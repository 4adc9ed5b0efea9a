import os

import pytest

from support.program import ROOT
from support.tools import need, run


@pytest.fixture(scope="session")
def make():
    need("make")
    build = f"BUILD={os.environ.get('GPUWIRE_BUILD', 'build')}"
    return lambda *words, **options: run("make", "-C", ROOT, build, *words, timeout=900, **options)


@pytest.fixture(scope="session")
def deb(make):
    need("dpkg-deb")
    return ROOT / make("deb").stdout.partition("Built ")[2].splitlines()[0]
