"""Makes the GPU fault or stall.

On a GPU a stage of the tests' own does the harm when it sees a certain frame. Elsewhere threads
stand in for the GPU, and a signal stops them.
"""

import re
import signal

from support.daemon import Daemon, wait_until
from support.frames import ether
from support.program import BUILD, DEVICE, GPUWIRE, ON_GPU, with_engine

PIPELINES = f"""pipelines:
  - name: web
    from: outside
    stages:
      {"- mishap" if ON_GPU else ""}
      - http_filter: {{rules: [{{name: admin, path: /admin*, action: drop}}]}}
      - forward: {{to: inside}}
  - {{name: back, from: inside, stages: [forward: {{to: outside}}]}}
"""


def mortal_daemon(folder, spec, prefix=(), env=None, **engine):
    """The stand-in's blocks are threads, which a busy machine can keep waiting for over 200 ms."""
    stand_in = {"flows": 65536, "stall_timeout": "2s"}
    spec = with_engine(spec, **({} if ON_GPU else stand_in) | engine)
    program = GPUWIRE if ON_GPU else BUILD / "tests/mortal-gpu"
    return Daemon(folder, spec, prefix, env, DEVICE if ON_GPU else "gpu", program)


def harm(daemon, tap, mishap):
    assert daemon.stats()["engine"]["device"] == "gpu", daemon.log
    if ON_GPU:
        tap.send([ether(type=0x88B6) / mishap.ljust(46).encode()])
    else:
        daemon.process.send_signal({"fault": signal.SIGUSR1, "stall": signal.SIGUSR2}[mishap])


def provoke(daemon, tap, mishap):
    """Returns the gap in milliseconds, as the daemon reports it."""
    harm(daemon, tap, mishap)
    found = wait_until(lambda: re.search(r"the GPU failed.* after a gap of (\d+) ms", daemon.log))
    assert {"fault": "illegal", "stall": "no progress"}[mishap] in found[0]
    return int(found[1])
