"""A daemon that can be upgraded."""

import os
import re
import select
import shutil
import signal
from contextlib import suppress

from support.daemon import Daemon
from support.program import GPUWIRE, ROOT, TIMEOUT, gpuwire


class UpgradedDaemon(Daemon):
    """A successor is not the test's child, so it is held by a pidfd."""

    def __init__(self, folder, spec, source=GPUWIRE, **options):
        self.source = source
        self.program = folder / "bin/gpuwire"
        self.program.parent.mkdir()
        # The GPU bundle's program has its libraries there.
        (folder / "lib").symlink_to(ROOT / "lib")
        self.install()
        self.successors = []
        super().__init__(folder, spec, program=self.program, **options)

    def install(self, script=None):
        self.program.unlink(missing_ok=True)
        if script:
            self.program.write_text(f"#!/bin/sh\n{script}\n")
            self.program.chmod(0o755)
        else:
            shutil.copy(self.source, self.program)

    def upgrade(self, status=0):
        words = gpuwire("upgrade", "--runtime-dir", self.runtime_dir, status=status).stderr
        if status == 0:
            self.successor = int(re.search(r"process (\d+)", words)[1])
            self.successors.append(os.pidfd_open(self.successor))
            assert self.process.wait(TIMEOUT) == 0
        return words

    def end_successors(self, how):
        while self.successors:
            pidfd = self.successors.pop()
            with suppress(ProcessLookupError):
                signal.pidfd_send_signal(pidfd, how)
            assert select.select([pidfd], [], [], TIMEOUT)[0]
            os.close(pidfd)

    def kill(self):
        self.end_successors(signal.SIGKILL)
        super().kill()
