"""Programs that the tests borrow from the machine, and that a GPU bundle does without."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from support.program import BUILD, ON_GPU, TIMEOUT, preloading


def need(name):
    """Returns the program's path. Away from a GPU host the make targets have installed it."""
    if ON_GPU:
        pytest.skip(f"a GPU bundle has no {name}")
    path = shutil.which(name, path=f"{BUILD / 'tools'}:{os.environ['PATH']}")
    if not path and not shutil.which("apt-get"):
        pytest.skip(f"{name} is not installed")
    assert path, f"{name} is missing; 'make test' and 'make test-package' install what they need"
    return path


def run(name, *arguments, status=0, timeout=TIMEOUT, **options):
    command = [need(name), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def preloaded(name, folder):
    """Compiles support/NAME.c, and returns an environment that preloads it."""
    source, library = Path(__file__).with_name(f"{name}.c"), folder / f"{name}.so"
    run("cc", "-D_GNU_SOURCE", "-shared", "-fPIC", "-o", library, source)
    return os.environ | {"LD_PRELOAD": preloading(library)}
