import logging
import os
import subprocess
import tempfile
from pathlib import Path

import pytest

logging.getLogger("scapy").setLevel(logging.ERROR)
pytest.register_assert_rewrite("support")
os.environ["PATH"] += ":/usr/sbin:/sbin"

from support.network import Network  # noqa: E402


@pytest.fixture
def folder():
    """Unlike tmp_path, short enough to hold a socket."""
    with tempfile.TemporaryDirectory() as name:
        yield Path(name)


@pytest.fixture
def network(request):
    """Its parameter, if any, is the number of queues on either side of the box."""
    if subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode:
        pytest.skip("network namespaces need root")
    made = Network()
    try:
        made.build(getattr(request, "param", (1, 1)))
        yield made
    finally:
        made.remove()
