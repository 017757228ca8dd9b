"""Seeded faults against the real programs. SDRV_CHAOS_SEEDS=300 runs more of them.

Every run has only faults that its world must survive. A seed fixes the faults and their order, but
not how they interleave with the programs.
"""

import contextlib
import os
import random
import signal
import time

import pytest

from harness import wait_for
from harness.process import is_alive

SEEDS = range(int(os.environ.get("SDRV_CHAOS_SEEDS", "6")))
PORT = 29400
MAX_RESTARTS = 3
# Making the folder fails if this rank of this attempt has been started before.
TRAINER = """
    own=ranks/$TORCHELASTIC_RESTART_COUNT/$RANK
    mkdir -p "${own%/*}"
    mkdir "$own" || exec touch started-twice
    mkfifo "$own/finish"
    exec 3<>"$own/finish"
    echo "$$ $WORLD_SIZE" >"$own/draft" && mv "$own/draft" "$own/pid"
    read -r _ <&3 && echo finishing && touch "$own/finished"
"""
# The flags, and how many of four nodes the world can do without.
WORLDS = [
    (["--world-size", 4], 0),
    (["--nodes", 4, "--max-restarts", MAX_RESTARTS, "--tee"], 0),
    (["--nodes", 3, "--max-restarts", MAX_RESTARTS, "--nproc-per-node", 2], 1),
    (["--nodes", "2:4", "--max-restarts", MAX_RESTARTS, "--preemptible", "--store", "server"], 2),
]


class Chaos:
    def __init__(self, network, seed):
        self.dice = random.Random(seed)
        self.flags, self.spares = WORLDS[seed % len(WORLDS)]
        self.supervised = "--nodes" in self.flags
        self.may_restart = self.spares > 0
        self.restarts = MAX_RESTARTS if self.supervised else 0
        self.hosts = network.lan("n1", "n2", "n3", "n4")
        self.sandbox = self.hosts[0].sandbox
        meeting = [
            "--rdzv",
            f"n1:{PORT}",
            "--world-id",
            "w",
            "--heartbeat",
            "250ms",
            "--grace",
            "1s",
        ]
        client = ["sdrv-client", *meeting, *self.flags, "--", "sh", "-c", TRAINER]
        self.members = [host.start(client) for host in self.hosts]

    def latest_attempt(self):
        """The folder and pid of each rank, if all of them run."""
        attempts = sorted(self.sandbox.directory.glob("ranks/*"), key=lambda path: int(path.name))
        files = list(attempts[-1].glob("*/pid")) if attempts else []
        ranks = {file.parent: [int(word) for word in file.read_text().split()] for file in files}
        whole = all(size == len(ranks) and is_alive(pid) for pid, size in ranks.values())
        return {folder: pid for folder, (pid, _) in ranks.items()} if whole else {}

    def wait_until_all_have_joined(self):
        def joined():
            shown = self.hosts[0].run(["sdrv-ctl", "ranks", "--rdzv", f"n1:{PORT}"], status=None)
            return all(host.name in shown.stdout for host in self.hosts) and self.latest_attempt()

        wait_for(joined, "all four nodes to join")

    def pause(self):
        """Some faults are over at once, and others outlast the five heartbeats."""
        time.sleep(self.dice.choice([0, 0.05, 0.3, 2.5]))

    def pick(self, pids):
        return sorted(pids)[int(self.dice.random() * len(pids))] if pids else None

    def send(self, pid, number):
        with contextlib.suppress(ProcessLookupError):
            if pid:
                os.kill(pid, number)

    def reset(self):
        self.hosts[0].reset_connections(PORT, "sport")

    def reset_one(self):
        self.dice.choice(self.hosts).reset_connections(PORT)

    def partition(self):
        with self.dice.choice(self.hosts).cut_off():
            self.pause()

    def stop(self):
        pid = self.pick(self.sandbox.pids(self.dice.choice(["sdrv-", "sdrv-server", "sh"])))
        self.send(pid, signal.SIGSTOP)
        self.pause()
        self.send(pid, signal.SIGCONT)

    def kill_helper(self):
        helpers = [self.sandbox.pids(f"sdrv-{name}") for name in ("watch", "guard", "tee")]
        self.send(self.pick(set().union(*helpers)), signal.SIGKILL)

    def kill_trainer(self):
        if self.restarts > 0:
            self.restarts -= 1
            self.may_restart = True
            ranks = wait_for(self.latest_attempt, "an attempt to run")
            pid = self.pick(ranks.values())
            self.send(pid, signal.SIGKILL)
            wait_for(lambda: not is_alive(pid), "a killed trainer to end")

    def take_node(self):
        if self.spares > 0:
            self.spares -= 1
            # The first node's member may go, since its server does not go with it.
            member = self.members.pop(self.dice.randrange(len(self.members)))
            leaves = "--preemptible" in self.flags and self.dice.random() < 0.5
            member.send_signal(signal.SIGTERM if leaves else signal.SIGKILL)
            member.wait(0 if leaves else -signal.SIGKILL)

    def finish(self):
        """Lets whole attempts finish until the world does, and returns whether one has."""

        def ended():
            for folder in self.latest_attempt():
                with contextlib.suppress(OSError):
                    fifo = os.open(folder / "finish", os.O_WRONLY | os.O_NONBLOCK)
                    os.write(fifo, b"\n")
                    os.close(fifo)
            return all(member.returncode is not None for member in self.members)

        wait_for(ended, lambda: f"the end of {self.members}")
        return any(
            all((rank / "finished").exists() for rank in attempt.iterdir())
            for attempt in self.sandbox.directory.glob("ranks/*")
        )


@pytest.mark.parametrize("seed", SEEDS)
def test_a_world_survives_what_it_must(network, seed):
    chaos = Chaos(network, seed)
    harmless = [chaos.reset, chaos.reset_one, chaos.partition, chaos.stop]
    chaos.dice.choice(harmless)()
    chaos.wait_until_all_have_joined()
    harmful = [chaos.kill_helper, chaos.kill_trainer, chaos.take_node]
    for fault in chaos.dice.choices(harmless + harmful, k=5):
        fault()
    # Without its server a world cannot restart, so that goes last, and only from a settled world.
    if not chaos.may_restart and chaos.dice.random() < 0.3:
        chaos.send(chaos.pick(chaos.sandbox.pids("sdrv-server")), signal.SIGKILL)

    assert chaos.finish(), "the members have exited, but no attempt has finished"

    for member in chaos.members:
        member.wait()
    assert not (chaos.sandbox.directory / "started-twice").exists()
    assert chaos.may_restart or os.listdir(chaos.sandbox.directory / "ranks") == ["0"]
    chaos.sandbox.wait_until_empty()
