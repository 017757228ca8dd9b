"""deploy/slurm/unattended.sbatch, as it is shipped."""

import json
import re
from pathlib import Path

import pytest

from harness import REPOSITORY, Cluster, wait_for
from harness.requirements import require
from harness.slurm import minicluster

TEMPLATE = REPOSITORY / "deploy/slurm/unattended.sbatch"
WITH_MISHAPS = f"""
import runpy, sys
sys.argv.insert(1, "{REPOSITORY}/deploy/examples/train.py")
runpy.run_path("{REPOSITORY}/tests/cluster/programs/train-with-mishaps")
"""
# Saves on USR1 in the job's first run, and finishes in its second.
SAVES_ONCE = """
import os, signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
print("training", flush=True)
if "SLURM_RESTART_COUNT" not in os.environ:
    sys.exit(128 + signal.sigwait([signal.SIGUSR1]))
"""


@pytest.fixture
def constrained_cluster(sandbox):
    require(Path("/sys/fs/cgroup/memory/tasks").exists(), "needs the memory cgroup of version 1")
    with minicluster(constrain=1) as selector:
        yield Cluster(sandbox, selector)


def weights_in(output):
    (weights,) = re.findall(r"^weights: .*", output, re.MULTILINE)
    return weights


def test_it_trains_through_a_bad_node_a_hang_and_a_kill_for_memory(
    constrained_cluster, sandbox, torch_python
):
    cluster = constrained_cluster
    (sandbox.directory / "train.py").write_text(WITH_MISHAPS)
    steps = ["--steps", 12, "--save-every", 2]
    undisturbed = cluster.run(["srun", "-N2", "sdrv-client", "--", "python3", "train.py", *steps])
    settings = {"RANKS_PER_NODE": 1, "STALL_TIMEOUT": "15s", "BAD_NODE": "node2"}

    job = cluster.submit("--mem=1500M", TEMPLATE, *steps, env=settings)

    for attempt in range(1, 5):
        job.wait_for_output(f"restarting as attempt {attempt}")
    assert job.wait().field("JobState") == "COMPLETED"
    assert weights_in(job.output) == weights_in(undisturbed.stdout)
    (world,) = json.loads(cluster.run(["sdrv-ctl", "report", job.id, "--json"]).stdout)["worlds"]
    causes = world["earlier_attempts"]
    assert [cause["host"] for cause in causes] == ["node2", "node2", "node3", "node3"], job
    assert "no progress" in causes[2]["reason"]
    assert "memory" in causes[3]["reason"]
    assert cluster.run("sdrv-ctl suspects --hostlist").stdout == "node2\n"


def test_it_is_requeued_at_the_time_limit(cluster, sandbox):
    (sandbox.directory / "train.py").write_text(SAVES_ONCE)
    job = cluster.submit(TEMPLATE).wait_for_output("training", 4)

    cluster.run(["scancel", "--signal=USR1", job.id])

    wait_for(lambda: job.field("Restarts") == "1", lambda: f"a requeue of {job}")
    assert job.wait().output.count("training") == 8
    assert cluster.run("sdrv-ctl suspects").stdout == "no suspects\n"
