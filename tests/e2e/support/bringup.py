"""Runs `bringup`, and reads its report."""

import re
import subprocess

from support.program import DEVICE, GPUWIRE, TIMEOUT

FEATURES = ["RSS", "rules", "tags", "full-size frames", "clocks", "rate"]


class Report:
    def __init__(self, text, log):
        self.text, self.log = text, log
        lines = re.findall(r"^(PASS|FAIL|SKIP)  ([^:\n]+): (.*)", text, re.M)
        self.results = {name: result for result, name, _ in lines}
        self.findings = {name: finding for _, name, finding in lines}
        self.layers = [result for result, name, _ in lines if "engine," in name]
        self.features = [self.results[name] for name in FEATURES]


def bring_up(one, other, *options, prefix=(), status=0, program=GPUWIRE, env=None):
    usual = ["--device", DEVICE, "--frames", "1000", "--seconds", "1"]
    command = [*prefix, program, "bringup", one, other, *usual, *options]
    done = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT, env=env)
    print(done.stdout, done.stderr)
    assert done.returncode == status
    return Report(done.stdout, done.stderr)
