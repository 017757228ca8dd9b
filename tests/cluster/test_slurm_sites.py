"""Slurm as sites set it up: with Cray's plugin, a hidden /proc, and names that do not resolve."""

import shlex
from pathlib import Path

import pytest

from harness import Cluster, Job, require
from harness.records import column
from harness.slurm import both_slurms, minicluster, on_debian_13

# The shell stays, so the client is not the very process that srun started.
WRAPPED = "sh -c 'sdrv-client -- record world meet; exit'"
CONTAINER = "unshare --pid --fork --mount-proc"


def on_terminal(command):
    return ["script", "-qec", command, "/dev/null"]


@on_debian_13
@pytest.mark.parametrize("plugin", ["cray_shasta", "pmix"])
def test_the_mpi_plugins_of_srun_are_still_slurm(cluster, records, plugin):
    cluster.run(f"srun --mpi={plugin} -N2 -w node[2-3] {WRAPPED}")

    assert column(records.world(2), "HOST") == ["node2", "node3"]


@both_slurms
def test_containers_tell_a_terminals_shell_from_its_steps(cluster, records):
    (cluster.sandbox.directory / "typed").write_text(f"""
        test -t 0 || exit 0  # The other task has no terminal, and a shell there would end at once.
        {CONTAINER} sdrv-client --timeout 1h -- true </dev/null
        srun --overlap {CONTAINER} {WRAPPED}
    """)

    shell = cluster.run(on_terminal("srun -N2 --pty bash typed"))

    assert shell.stdout.count("the shell of srun --pty, not a task; put srun --overlap") == 1
    records.world(2)


@both_slurms
def test_under_hidepid_a_subset_that_keeps_the_jobs_counts_is_a_step(cluster, records):
    cluster.sbatch(
        "srun --preserve-env -N2 -n2 hide-proc sdrv-client -- record world meet", "-N3", "-n6"
    ).wait()

    records.world(2)


def test_under_hidepid_a_job_that_a_task_submitted_is_still_a_script(cluster):
    submit = "test $SLURM_PROCID != 3 || sbatch --parsable -N1 -n4 --wrap " + shlex.quote(
        "exec hide-proc sdrv-client --timeout 1h -- true"
    )

    parent = cluster.run(["srun", "-N2", "-n4", "sh", "-c", submit])

    assert "this is a batch script" in Job(cluster, parent.stdout.strip()).wait(status=2).output


def test_a_scripts_cgroup_gives_it_away_where_its_variables_fit_a_step(sandbox):
    require(Path("/sys/fs/cgroup/freezer/tasks").exists(), "needs the cgroup v1 freezer")
    script = "exec hide-proc sdrv-client --timeout 1h -- true"
    submit = f"test $SLURM_PROCID != 0 || sbatch --parsable -N2 -n2 --wrap '{script}'"

    with minicluster(2, "cgroup") as selector:
        cluster = Cluster(sandbox, selector)
        parent = cluster.run(["srun", "-N2", "-n2", "sh", "-c", submit])
        child = Job(cluster, parent.stdout.strip()).wait(status=2)

    assert "this is a batch script" in child.output


@on_debian_13
def test_sallocs_shell_on_a_node_needs_plain_srun(sandbox, slurm_root, records):
    typed = f"sdrv-client --timeout 1h -- true\nsrun {CONTAINER} {WRAPPED}\n"
    (sandbox.directory / "typed").write_text(typed)
    conf = (
        "LaunchParameters=use_interactive_step\n"
        'InteractiveStepOptions="--interactive --preserve-env --pty bash typed"'
    )

    with minicluster(2, conf=conf, root=slurm_root) as selector:
        shell = Cluster(sandbox, selector).run(on_terminal("salloc -N2"))

    assert "the shell of salloc, not a task; put srun before" in shell.stdout
    records.world(2)


@both_slurms
def test_node_names_that_do_not_resolve(sandbox, slurm_root, records):
    with minicluster(alias="gpu", root=slurm_root) as selector:
        cluster = Cluster(sandbox, selector)
        cluster.run("srun -N2 sdrv-client -- record login meet")
        cluster.sbatch("""
            #SBATCH -N3
            set -e
            srun -N2 -n2 -r1 sdrv-client -- record subset meet
            mpirun.openmpi --allow-run-as-root --bind-to none -n 3 sdrv-client -- record mpirun meet
        """).wait()
        doctor = cluster.run("srun -N2 sdrv-ctl doctor")

    records.world(2, "login")
    assert column(records.world(2, "subset"), "HOST") == ["node2", "node3"]
    assert column(records.world(3, "mpirun"), "HOST") == ["node1", "node2", "node3"]
    assert "gpu1 is 10.77.0.1" in doctor.stdout
