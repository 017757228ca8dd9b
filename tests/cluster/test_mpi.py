"""Open MPI's mpirun and MPICH's mpiexec, inside a Slurm job and outside."""

from dataclasses import dataclass

import pytest

from harness import require_programs
from harness.records import column, common


@dataclass
class Mpi:
    command: str
    without_slurm: str
    rank_variable: str


OPEN_MPI = Mpi(
    "mpirun.openmpi --allow-run-as-root --oversubscribe --bind-to none",
    "--mca plm_rsh_agent remote-shell --host {}",
    "OMPI_COMM_WORLD_RANK",
)
MPICH = Mpi(
    "mpiexec.mpich", "-launcher rsh -launcher-exec $(which remote-shell) -hosts {}", "PMI_RANK"
)


@pytest.fixture(params=[OPEN_MPI, MPICH], ids=["openmpi", "mpich"])
def mpi(request):
    require_programs(request.param.command.split()[0])
    return request.param


def test_inside_a_slurm_job(cluster, records, mpi):
    job = cluster.sbatch(f"""
        #SBATCH -N2 --ntasks-per-node=2
        set -e
        {mpi.command} -n 4 sdrv-client -- record first meet
        {mpi.command} -n 3 sdrv-client -- record second meet
        eval "$(sdrv-server --detach)"
        {mpi.command} -n 4 sdrv-client --no-spawn -- record detached meet
    """).wait()

    for tag, size in {"first": 4, "second": 3, "detached": 4}.items():
        ranks = records.world(size, tag)
        assert column(ranks, "RANK") == column(ranks, mpi.rank_variable)
        assert common(ranks, "NNODES") == "2"
    assert "sdrv" not in job.output
    cluster.sandbox.wait_until_empty()


def test_across_hosts_without_a_scheduler(cluster, records, mpi):
    hosts = mpi.without_slurm.format("node1:2,node2:1")

    cluster.node("node1").run(f"{mpi.command} {hosts} -n 3 sdrv-client -- record world meet")

    assert column(records.world(3), "HOST") == ["node1", "node1", "node2"]
    cluster.sandbox.wait_until_empty()


def test_from_a_host_that_runs_no_task_the_error_names_the_flag(cluster, records, mpi):
    launch = f"{mpi.command} {mpi.without_slurm.format('node1,node2')} -n 2 sdrv-client"

    guessed = cluster.run(f"{launch} --timeout 1 -- record", status=None)
    cluster.run(f"{launch} --rdzv node2 -- record world meet")

    assert guessed.returncode != 0
    assert "give --rdzv" in guessed.stderr
    assert column(records.world(2), "HOST") == ["node1", "node2"]


def test_two_launches_at_once_on_a_workstation(isolated, records, mpi):
    launches = [
        isolated.start(
            f"TMPDIR=$(mktemp -dp $PWD) {mpi.command} -n 2 "
            f"sdrv-client -- record {tag} sh -c 'await go; meet {tag}'"
        )
        for tag in "ab"
    ]
    ports = {common(records.wait(2, tag), "MASTER_PORT") for tag in "ab"}

    isolated.run("touch go")

    for launch in launches:
        launch.wait()
    assert len(ports) == 2
    isolated.sandbox.wait_until_empty()


def test_a_job_that_a_rank_submitted_ignores_that_ranks_variables(cluster, records, mpi):
    # The shell stays, so the client is not the very process that srun started.
    step = "srun sh -c 'sdrv-client -- record world meet; exit'"
    (cluster.sandbox.directory / "job").write_text(f"#!/bin/sh\n{step}\n")

    cluster.run(f"{mpi.command} -n 1 sbatch -N2 job")

    assert common(records.wait(2), mpi.rank_variable) == "0"


def test_no_rank_variable_contradicts_a_world_of_more_ranks(isolated, records, mpi):
    isolated.run(f"{mpi.command} -n 2 sdrv-client --nproc-per-node 2 -- record")

    assert column(records.world(4), mpi.rank_variable) == list("0123")


def test_the_pmi_of_srun_is_still_slurm(cluster, records):
    cluster.run(
        "srun --mpi=pmi2 -N2 -n2 -w node[2-3] sh -c 'sdrv-client -- record world meet; exit'"
    )

    assert column(records.world(2), "HOST") == ["node2", "node3"]
