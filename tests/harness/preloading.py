"""Worlds with --preload on one machine, whose first attempt waits for a restart."""

import os
import re
import signal
import sys

from harness.waiting import wait_for

# The trainers' first lines. Each rank of the first attempt says its pid, and waits.
WAIT_FOR_RESTART = """\
import os, sys, time
if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
    os.write(1, b"waiting %d\\n" % os.getpid())
    time.sleep(1000)
"""
REASON = "--preload: ranks start cold, because "


class Launch:
    """One supervisor, with one restart."""

    def __init__(self, host, *flags, command=(sys.executable, "train.py"), **options):
        client = ["sdrv-client", "-v", "--max-restarts", 1]
        self.process = host.start([*client, *flags, "--", *command], **options)

    @property
    def reasons(self):
        return re.findall(f"{REASON}(.*)", self.process.stderr)

    @property
    def warm_ranks(self):
        return [int(rank) for rank in re.findall(r"rank (\d+) starts warm", self.process.stderr)]

    def wait_until_warm(self, count=1):
        """Returns the pids of all interpreters that have been warm."""

        def pids():
            found = re.findall(r"interpreter (\d+) is warm", self.process.stderr)
            assert len(found) >= count or not self.reasons, self.process
            return len(found) >= count and [int(pid) for pid in found]

        return wait_for(pids, lambda: f"{count} warm in {self.process}")

    def wait_for_reason(self):
        return wait_for(lambda: self.reasons, lambda: f"a reason in {self.process}")

    def fail(self):
        """Kills a rank of the first attempt."""
        pid = re.search(r"waiting (\d+)", self.process.wait_for_output("waiting").stdout)[1]
        os.kill(int(pid), signal.SIGKILL)
        return self
