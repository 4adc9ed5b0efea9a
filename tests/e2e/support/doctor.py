"""Runs `doctor`, and reads its report."""

import json
import subprocess

from support.machine import WITH_MADE_UP_GPUS
from support.program import TIMEOUT


class Report:
    def __init__(self, done):
        print(done.stdout, done.stderr)
        whole = json.loads(done.stdout)
        self.status = done.returncode
        self.findings = whole["findings"]
        self.failures = self.at("failure")
        assert done.returncode == (1 if self.failures else 0)
        assert whole["ok"] == (not self.failures)
        assert all((found["level"] == "ok") == (not found["remedy"]) for found in self.findings)

    def at(self, *levels):
        return [found["check"] for found in self.findings if found["level"] in levels]

    def says(self, level, check, words, subject=None):
        return any(
            (found["level"], found["check"]) == (level, check)
            and subject in (None, found["subject"])
            and words in f"{found['text']} {found['remedy']}"
            for found in self.findings
        )


def examine(folder, spec, *options, prefix=(), program=WITH_MADE_UP_GPUS, env=None):
    command = [*prefix, program, "doctor", "--json", *options]
    if spec:
        (folder / "doctor.yaml").write_text(spec)
        command.append(folder / "doctor.yaml")
    return Report(subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT, env=env))
