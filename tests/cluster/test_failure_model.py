"""What a job under Slurm survives, and what ends it at once."""

import os
import re
import signal

import pytest

from harness import PATIENCE, REPOSITORY, wait_for
from harness.puppets import PUPPET, Puppets

SRUN = ["srun", "-N3", "--ntasks-per-node=1"]
PORT = 29400


@pytest.fixture
def puppets(sandbox):
    return Puppets(sandbox)


def on_node2(words, otherwise=""):
    """A command for srun that starts the client with other words on node2."""
    choice = f"[ $SLURMD_NODENAME = node2 ] && set -- {words} || set -- {otherwise}"
    return ["sh", "-c", f'{choice}; exec sdrv-client "$@"']


@pytest.mark.usefixtures("torch_python")
def test_training_is_the_same_though_all_control_connections_are_reset_every_second(cluster):
    def train(*flags, env=None):
        example = [REPOSITORY / "deploy/examples/train.py", "--steps", 12]
        client = ["sdrv-client", "--rdzv", f"node1:{PORT}", *flags]
        return cluster.start(
            ["srun", "-N2", *client, "--", "train-with-mishaps", *example], env=env
        )

    (weights,) = re.findall(r"weights: .*", train().wait().stdout)
    reset = f"ss -H --kill --tcp state established sport = {PORT}"
    cluster.node("node1").start(f"while {reset} >>resets; do sleep 1; done")
    resets = cluster.sandbox.directory / "resets"
    wait_for(resets.exists, "the resets to begin")

    for flags in [], ["--max-restarts", 3]:
        # Every third step waits until both members have been reset once more.
        step = train(*flags, env={"AWAIT_RESETS": resets}).wait(timeout=3 * PATIENCE)
        assert re.findall(r"weights: .*", step.stdout) == [weights]
        assert "sdrv" not in step.stderr


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("--nproc-per-node 1 -- absent", "cannot run 'absent'"),
        ("--nproc-per-node gpu -- hostname", "no GPU is visible"),
        ("--nproc-per-node 1 --iface ib9 -- hostname", "no such interface"),
    ],
)
def test_a_node_that_cannot_take_part_is_set_aside(cluster, fault, reason):
    command = on_node2(f"--nodes 2 {fault}", "--nodes 2 --nproc-per-node 1 -- hostname")

    step = cluster.run([*SRUN, *command], env={"CUDA_VISIBLE_DEVICES": ""})

    assert sorted(step.stdout.split()) == ["node1", "node3"]
    (line,) = step.stderr.splitlines()
    assert "node2 is set aside" in line
    assert reason in line


@pytest.mark.parametrize(
    ("size", "status", "reason"), [(2, 1, "world size 2"), (5, 2, "--world-size 5 needs 5 tasks")]
)
def test_one_task_with_another_world_size_ends_all_at_once(cluster, size, status, reason):
    command = on_node2(f"--world-size {size} -- true", "-- true")

    step = cluster.run([*SRUN, *command], status=status)

    (line,) = re.findall(r"^sdrv.*", step.stderr, re.MULTILINE)
    assert reason in line


def test_a_preempted_node_does_not_fail_the_step_but_scancel_ends_it(cluster, puppets):
    step = cluster.start([*SRUN, "sdrv-client", "--nodes", "1:2", "--preemptible", "--", PUPPET])
    os.kill(puppets.wait(2)[1].parent, signal.SIGTERM)
    second = puppets.wait(2, attempt=1)
    assert second.column("SLURMD_NODENAME") == ["node1", "node3"]

    cluster.run(["scancel", "--signal=TERM", second[0].env["SLURM_JOB_ID"]])

    assert "node2: task" not in step.wait(143).stderr
    assert puppets.attempts() == [0, 1]
