"""The job scripts in deploy/slurm, as they are shipped, with the example trainer.

test_installation.py runs minimal.sbatch on the installed Slurm.
"""

import os
import re
import shutil
import signal
from pathlib import Path

import pytest

from harness import PATIENCE, REPOSITORY, Cluster, wait_for
from harness.process import parent_of
from harness.slurm import both_slurms, minicluster, on_debian_13

# Each rank takes seconds to import PyTorch.
TWO_RANKS = ["--ntasks-per-node=1"]
ENDLESS = ["--steps", 10**9]


@pytest.fixture(autouse=True)
def _trainer(sandbox, torch_python):
    shutil.copy(REPOSITORY / "deploy/examples/train.py", sandbox.directory)


@pytest.fixture
def preempting_cluster(sandbox):
    partition = "PartitionName={} Nodes=ALL OverSubscribe=EXCLUSIVE State=UP {}".format
    conf = [
        "PreemptType=preempt/partition_prio",
        "PreemptMode=REQUEUE",
        partition("main", f"Default=YES PriorityTier=1 GraceTime={int(PATIENCE)}"),
        partition("urgent", "PriorityTier=2"),
    ]
    with minicluster(2, conf="\n".join(conf)) as selector:
        yield Cluster(sandbox, selector)


def submit(cluster, template, *arguments, options=()):
    return cluster.submit(*options, REPOSITORY / f"deploy/slurm/{template}.sbatch", *arguments)


def trainer_on(cluster, node):
    def is_trainer_there(pid, line):
        variables = Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
        return line.startswith("python3") and f"SLURMD_NODENAME={node}".encode() in variables

    return next(p for p, line in cluster.sandbox.processes().items() if is_trainer_there(p, line))


def start_requeueable(cluster):
    """Returns once it trains. It saves only when it is interrupted."""
    job = submit(cluster, "requeue", *ENDLESS, "--save-every", 10**9, options=TWO_RANKS)
    return job.wait_for_output("training")


def assert_resumes_where_it_stopped(job):
    wait_for(lambda: job.field("Restarts") == "1", lambda: f"a requeue of {job}")
    output = job.wait_for_output("training", 2).output
    (saved,) = re.findall(r"saved step (\d+)", output)
    assert f"resumed after step {saved}\n" in output


@on_debian_13
def test_the_minimal_job(cluster):
    assert "world of 2: loss 0.0000" in submit(cluster, "minimal", options=TWO_RANKS).wait().output


@both_slurms
def test_steps_share_a_server(cluster):
    job = submit(cluster, "steps", options=TWO_RANKS).wait()

    assert "resumed after step 20" in job.output
    assert job.output.count("all-reduce of 1..2 = 3") == 2
    assert "world of 2: loss 0.0000" in job.output
    cluster.sandbox.wait_until_empty()


@both_slurms
def test_a_failed_rank_restarts_and_the_spare_replaces_a_node(cluster):
    job = submit(cluster, "spare", *ENDLESS).wait_for_output("saved step 10\n")
    cluster.wait_for_world(job.id, spare_hosts="node3")

    os.kill(trainer_on(cluster, "node2"), signal.SIGKILL)
    job.wait_for_output("resumed after step")
    os.kill(parent_of(trainer_on(cluster, "node2")), signal.SIGKILL)

    job.wait_for_output("resumed after step", 2)
    cluster.wait_for_world(job.id, state="running", attempt=2)
    assert trainer_on(cluster, "node3")


@both_slurms
def test_the_time_limits_warning_saves_and_requeues_but_scancel_does_not(cluster):
    job = start_requeueable(cluster)

    cluster.run(["scancel", "--signal=USR1", job.id])
    assert_resumes_where_it_stopped(job)
    cluster.run(["scancel", job.id])

    assert job.wait(None).field("JobState") == "CANCELLED"
    assert job.field("Restarts") == "1"


def test_an_aborted_job_is_not_requeued(cluster):
    job = start_requeueable(cluster)

    cluster.run(["sdrv-ctl", "abort", job.id])

    assert job.wait(None).field("Restarts") == "0"
    assert "saved step" in job.output


def test_a_preempted_job_goes_on_after_the_urgent_one(preempting_cluster):
    job = start_requeueable(preempting_cluster)

    preempting_cluster.run("srun --partition=urgent -N2 true")

    assert_resumes_where_it_stopped(job)
