"""Runs a command, and prints what it said and what it took.

It is a process of its own, since a child's peak memory starts at its parent's.
"""

import json
import resource
import subprocess
import sys
import time

TIMEOUT_S = 900


def main() -> None:
    start = time.monotonic()
    done = subprocess.run(sys.argv[1:], capture_output=True, text=True, timeout=TIMEOUT_S)
    seconds = time.monotonic() - start
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2]
        sys.exit(f"{sys.argv[2]} ended with status {done.returncode}: {cause}")
    peak_bytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
    json.dump({"output": done.stdout, "seconds": seconds, "peak_bytes": peak_bytes}, sys.stdout)


if __name__ == "__main__":
    main()
