"""The store inside Slurm jobs."""

import sys

import pytest

from harness import REPOSITORY

PROGRAMS = REPOSITORY / "tests/integration/store"


# Rounds can tell processes apart only from PyTorch 2.5 on.
@pytest.mark.parametrize("version", ["2.4.1", "2.14.1"])
def test_two_programs_in_a_row_under_one_client(cluster, conda_python, version):
    trainer = f"{conda_python(f'torch-{version}')} {PROGRAMS}/reinit.py"
    step = cluster.run(
        f"srun -N2 sdrv-client --store server -- sh -c '{trainer} first && {trainer} second'"
    )
    assert step.stdout.count("first: rank") == step.stdout.count("second: rank") == 2


def test_a_jobs_server_admits_the_jobs_nodes_to_its_store(cluster):
    job = cluster.sbatch(
        """
        eval "$(sdrv-server --detach)"
        echo "port ${SDRV_RDZV##*:} is open"
        sleep infinity
        """,
        "--nodelist=node1,node2",
        "-N2",
    )
    port = job.wait_for_output("is open").output.partition("port ")[2].split()[0]
    probe = [sys.executable, PROGRAMS / "wire.py", "node1", port]
    assert cluster.node("node2").run(probe).stdout == "admitted\n"
    assert cluster.node("node3").run(probe).stdout == "refused\n"
