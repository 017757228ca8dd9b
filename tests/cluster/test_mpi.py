"""Open MPI, MPICH and Intel MPI, inside a scheduler's job and outside."""

from dataclasses import dataclass

import pytest

from harness import pythons, require_programs
from harness.records import column, common
from harness.slurm import both_slurms, on_debian_13


@dataclass
class Mpi:
    command: str
    without_slurm: str
    rank_variable: str


OPEN_MPI = Mpi(
    "mpirun.openmpi --allow-run-as-root --oversubscribe --bind-to none",
    "--mca plm_rsh_agent $(which remote-shell) --host {}",
    "OMPI_COMM_WORLD_RANK",
)
MPICH = Mpi(
    "mpiexec.mpich", "-launcher rsh -launcher-exec $(which remote-shell) -hosts {}", "PMI_RANK"
)


@pytest.fixture(params=[OPEN_MPI, MPICH], ids=["openmpi", "mpich"])
def mpi(request):
    require_programs(request.param.command.split()[0])
    return request.param


@pytest.fixture
def intel_mpiexec():
    return pythons.conda_program("impi_info").with_name("mpiexec.hydra")


@both_slurms  # The newer comes with Open MPI 5.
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


@both_slurms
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


@both_slurms
@pytest.mark.parametrize(
    "job",
    [
        {"PBS_JOBID": "7.h", "PBS_NODEFILE": "nodefile"},
        {"LSB_JOBID": "7", "LSB_MCPU_HOSTS": "node1 1 node2 1"},
    ],
    ids=["pbs", "lsf"],
)
def test_open_mpi_over_ssh_gives_only_local_ranks_the_job(cluster, records, job):
    (cluster.sandbox.directory / "nodefile").write_text("node1\nnode2\n")
    launch = f"{OPEN_MPI.command} {OPEN_MPI.without_slurm.format('node1,node2')} -n 2"
    variable = next(iter(job))

    mpirun = cluster.node("node1").start(f"{launch} sdrv-client -- record world await go", env=job)

    assert column(records.wait(2), variable) == [job[variable], None]
    cluster.wait_for_world(7, state="running")
    cluster.run("touch go")
    mpirun.wait()


def test_ranks_that_came_through_ssh_can_use_the_jobs_server(cluster, records):
    launch = f"{OPEN_MPI.command} {OPEN_MPI.without_slurm.format('node1,node2')} -n 2"
    launch += " -x SDRV_RDZV -x PBS_JOBID sdrv-client --no-spawn -- record world meet"

    cluster.node("node1").run(f"sdrv-server -- {launch}", env={"PBS_JOBID": "7.h"})

    records.world(2)


@both_slurms
def test_open_mpi_that_is_told_to_use_ssh_in_a_slurm_job(cluster, records, slurm_root):
    told = "--prtemca plm ssh" if slurm_root else "--mca plm rsh"
    launch = f"{OPEN_MPI.command} {told} --mca plm_rsh_agent $(which remote-shell)"

    job = cluster.sbatch(f"{launch} --map-by node -n 2 sdrv-client -- record", "-N2").wait()

    assert column(records.world(2), "SLURM_JOB_ID") == [job.id, None]


def test_two_launches_of_intel_mpi_at_once_on_a_workstation(isolated, records, intel_mpiexec):
    command = f"{intel_mpiexec} -n 2 sdrv-client -- record {{0}} sh -c 'await go; meet {{0}}'"
    launches = [isolated.start(command.format(tag)) for tag in "ab"]
    names = {common(records.wait(2, tag), "TORCHELASTIC_RUN_ID") for tag in "ab"}

    isolated.run("touch go")

    for launch in launches:
        launch.wait()
    assert len(names) == 2


@on_debian_13
def test_intel_mpi_starts_a_step_for_each_branch_of_its_tree(cluster, records, intel_mpiexec):
    cluster.sbatch(
        f"{intel_mpiexec} -branch-count 1 -ppn 1 -n 3 sdrv-client -- record world meet", "-N3"
    ).wait()

    assert len(set(column(records.world(3), "SLURM_STEP_ID"))) == 3


def test_intel_mpi_without_a_scheduler_needs_rdzv(cluster, records, intel_mpiexec):
    ssh = "-bootstrap ssh -bootstrap-exec $(which remote-shell) -hosts node1,node2"
    launch = f"{intel_mpiexec} {ssh} -ppn 1 -n 2 sdrv-client"

    mistake = cluster.node("node1").run(f"{launch} -- true", status=None)
    cluster.node("node1").run(f"{launch} --rdzv node1 -- record world meet")

    assert "give --rdzv" in mistake.stderr
    assert column(records.world(2), "HOST") == ["node1", "node2"]


def test_the_pmi_of_srun_is_still_slurm(cluster, records):
    cluster.run(
        "srun --mpi=pmi2 -N2 -n2 -w node[2-3] sh -c 'sdrv-client -- record world meet; exit'"
    )

    assert column(records.world(2), "HOST") == ["node2", "node3"]
