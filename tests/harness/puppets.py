"""The test's end of `puppet`, a trainer that lives and dies as the test wishes."""

import json
from pathlib import Path

from harness.process import is_alive
from harness.waiting import wait_for

PUPPET = Path(__file__).with_name("puppet")
JOB_SIGNALS = ["USR1", "USR2", "HUP", "QUIT", "INT", "TERM"]


class Puppet:
    """One rank of one attempt."""

    def __init__(self, record):
        self._record = record
        noted = json.loads(record.read_text())
        self.pid, self.parent, self.env = noted["pid"], noted["parent"], noted["env"]
        self.rank = int(self.env["RANK"])

    @property
    def signals(self):
        """The names of those that it has received, in order."""
        path = self._record.with_suffix(".signals")
        return path.read_text().split() if path.exists() else []

    @property
    def alive(self):
        return is_alive(self.pid)

    def exit(self, status=0):
        # A link comes into being together with its content.
        self._record.with_suffix(".exit").symlink_to(str(status))


class Attempt(list):
    """Puppets in the order of their ranks."""

    def column(self, variable):
        return [puppet.env.get(variable) for puppet in self]

    def exit(self, status=0):
        for puppet in self:
            puppet.exit(status)

    def wait_for_signal(self, name, count=1):
        wait_for(
            lambda: all(puppet.signals.count(name) >= count for puppet in self),
            lambda: f"{count} {name} in each of {[puppet.signals for puppet in self]}",
        )

    def wait_until_dead(self):
        wait_for(lambda: not any(puppet.alive for puppet in self), "the trainers to end")


class Puppets:
    def __init__(self, sandbox):
        self._directory = sandbox.directory / "puppets"
        self._directory.mkdir()

    def attempts(self):
        """The numbers of those in which any rank has started."""
        return sorted({int(path.name.split("-")[0]) for path in self._directory.glob("*.json")})

    def wait(self, size, attempt=0):
        """Returns an attempt once all its ranks run."""
        records = [self._directory / f"{attempt}-{rank}.json" for rank in range(size)]
        wait_for(lambda: all(map(Path.exists, records)), f"{size} ranks of attempt {attempt}")
        started = Attempt(map(Puppet, records))
        assert started.column("WORLD_SIZE") == [str(size)] * size
        return started
