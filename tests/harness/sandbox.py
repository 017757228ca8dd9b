"""One test's directory, environment and processes."""

import contextlib
import os
import signal
import uuid
from pathlib import Path

from harness.paths import BIN, SYSTEM_PATH
from harness.process import Process
from harness.waiting import wait_for

# Every descendant inherits this variable, so daemons are known as ours after they have detached.
MARK = "TEST_SANDBOX"


class Sandbox:
    """The environment is built from nothing, so no launcher around pytest shows through."""

    def __init__(self, directory):
        self.directory = directory
        self.state_directory = directory / "state"
        self._logs = directory / "logs"
        self._logs.mkdir()
        self._started = []
        report = f"log_path={self._logs}/sanitizer"
        self.env = {
            MARK: uuid.uuid4().hex,
            "PATH": f"{BIN}:{SYSTEM_PATH}",
            "HOME": str(directory),
            "LANG": "C.UTF-8",
            "SDRV_STATE_DIR": str(self.state_directory),
            "ASAN_OPTIONS": f"{report}:handle_abort=1",
            "UBSAN_OPTIONS": f"{report}:abort_on_error=1:print_stacktrace=1",
        }

    def start(self, argv, env=None, stdin=None):
        """`env` adds to the sandbox's environment; a value of None removes a variable."""
        merged = {**self.env, **(env or {})}
        process = Process(
            [str(word) for word in argv],
            env={name: str(value) for name, value in merged.items() if value is not None},
            cwd=self.directory,
            log_stem=self._logs / str(len(self._started)),
            stdin=stdin,
        )
        self._started.append(process)
        return process

    def unique_path(self, stem):
        return self.directory / f"{stem}-{uuid.uuid4().hex[:8]}"

    def processes(self):
        """The command line of each living descendant of this test, by pid."""
        mark = f"{MARK}={self.env[MARK]}".encode()
        found = {}
        for entry in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if mark in (entry / "environ").read_bytes():
                    words = (entry / "cmdline").read_text(errors="replace")
                    found[int(entry.name)] = words.replace("\0", " ").strip()
        return found

    def pids(self, prefix):
        """The living descendants whose program's name begins so."""
        programs = {pid: Path(line.split(" ")[0]).name for pid, line in self.processes().items()}
        return {pid for pid, program in programs.items() if program.startswith(prefix)}

    def wait_until_empty(self):
        """Fails unless everything that the test started, daemons included, ends by itself."""
        wait_for(lambda: not self.processes(), lambda: f"the end of {self.processes()}")

    def transcript(self):
        """The latest run of each of the last few commands."""
        latest = {tuple(process.argv): process for process in self._started}
        return "\n".join(f"$ {process}" for process in list(latest.values())[-8:])

    def close(self):
        for process in self._started:
            process.kill()
        wait_for(self._kill_descendants, "killed processes to end")
        reports = [log.read_text(errors="replace") for log in self._logs.glob("sanitizer.*")]
        # The leak check complains when we kill the process that it is inspecting.
        errors = [report for report in reports if "ERROR: " in report or "runtime error" in report]
        assert not errors, "\n".join(errors)

    def _kill_descendants(self):
        descendants = self.processes()
        for pid in descendants:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        return not descendants
