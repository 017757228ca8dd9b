"""A real Grid Engine on three hosts, which tells only the first of them about the job."""

import subprocess
import textwrap

import pytest

from harness import REPOSITORY, Cluster
from harness.records import column
from harness.slurm import debian_13

HOSTS = ["node1", "node2", "node3"]


@pytest.fixture(scope="session")
def sge_root(debian_13_daemons):
    env = {**debian_13_daemons, "MINICLUSTER_ROOT": debian_13(), "PATH": "/usr/bin:/bin"}
    subprocess.run([REPOSITORY / "tests/cluster/sge-up"], env=env, check=True)
    return f"{debian_13_daemons['MINICLUSTER_DIR']}/sge"


@pytest.fixture
def qsub(sandbox, debian_13_daemons, sge_root):
    """Runs a script with two slots on each host, and returns its output.

    In it, $LOGIN gives a task the variables that a user's login would: the sandbox's.
    """
    sandbox.env["SGE_ROOT"] = sge_root
    variables = " ".join(f"{name}={value}" for name, value in sandbox.env.items())
    login = Cluster(sandbox, debian_13_daemons)

    def run(script):
        header = f"#!/bin/bash\nset -e\nexport {variables}\nLOGIN='env {variables}'\n"
        (sandbox.directory / "job").write_text(header + textwrap.dedent(script))
        job = login.run("qsub -sync y -cwd -j y -o output -pe mpi 6 job", status=None)
        output = (sandbox.directory / "output").read_text()
        assert job.returncode == 0, output
        return output

    yield run
    login.run("qdel -u root", status=None)


@pytest.mark.parametrize("qrsh", ["qrsh -inherit", "qrsh -inherit -V"])
def test_qrsh_for_each_slot_and_then_for_each_host(qsub, records, qrsh):
    output = qsub(f"""
        launch() {{
            local host task tasks=()
            for host in $1; do
                {qrsh} -cwd -nostdin $host $LOGIN sdrv-client "${{@:2}}" meet &
                tasks+=($!)
            done
            for task in "${{tasks[@]}}"; do wait $task; done
        }}
        launch "{" ".join(HOSTS * 2)}" -- record slots
        launch "{" ".join(HOSTS)}" --nproc-per-node 2 -- record hosts
    """)

    for tag in ("slots", "hosts"):
        assert sorted(column(records.world(6, tag), "HOST")) == sorted(HOSTS * 2)
    assert "sdrv" not in output


def test_mpirun_with_and_without_a_server_for_the_job(qsub, records):
    mpirun = "mpirun.openmpi --allow-run-as-root --bind-to none --map-by node -n 3"

    output = qsub(f"""
        {mpirun} $LOGIN sdrv-client -- record spawned meet
        eval "$(sdrv-server --detach)"
        {mpirun} $LOGIN sdrv-client --no-spawn --nproc-per-node 2 -- record detached meet
    """)

    assert sorted(column(records.world(3, "spawned"), "HOST")) == HOSTS
    assert sorted(column(records.world(6, "detached"), "HOST")) == sorted(HOSTS * 2)
    assert "sdrv" not in output
