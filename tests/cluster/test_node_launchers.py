"""Launchers that run once per node get their flags from the world."""

import pytest

from harness.records import assert_all_reduced, column, common

CONFIG = """compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
machine_rank: 0
main_process_ip: 127.0.0.1
main_process_port: 29500
num_machines: 1
num_processes: 1
"""


@pytest.fixture(autouse=True)
def _port_29500_is_taken(cluster):
    for name in ("node1", "node2"):
        cluster.node(name).start("squat tcp 29500").wait_for_output("holding")


@pytest.fixture
def echoing_launchers(sandbox):
    """torchrun and accelerate that only print their arguments."""
    for name in ("torchrun", "accelerate"):
        (sandbox.directory / name).write_text('#!/bin/sh\necho "$@"\n')
        (sandbox.directory / name).chmod(0o755)
    sandbox.env["PATH"] = f"{sandbox.directory}:{sandbox.env['PATH']}"


@pytest.mark.parametrize("config", ["", "--config_file one-machine.yaml"], ids=["bare", "config"])
def test_accelerate_launch(cluster, conda_python, config):
    conda_python()
    (cluster.sandbox.directory / "one-machine.yaml").write_text(CONFIG)

    step = cluster.run(
        f"srun -N2 sdrv-client -v -- accelerate launch {config} $(which train-accelerate)"
    )

    assert_all_reduced(step.stdout, "node1", "node2")
    assert "--machine_rank" in step.stderr


def test_torchrun_ranks_nodes_in_the_launchers_order(cluster, conda_python):
    conda_python()

    step = cluster.run(
        "srun -n2 -m arbitrary -w node2,node1 sdrv-client -- torchrun $(which all-reduce)"
    )

    assert_all_reduced(step.stdout, "node2", "node1")


def test_torchrun_as_a_module_with_its_c10d_backend(cluster, conda_python, records):
    conda_python()

    step = cluster.run(
        "srun -N2 sdrv-client --store server -- "
        "python -m torch.distributed.run --rdzv-backend c10d --nproc_per_node 2 --no-python record"
    )

    ranks = records.read()
    assert column(ranks, "RANK") == list("0123")
    assert sorted(column(ranks, "HOST")) == ["node1", "node1", "node2", "node2"]
    assert common(ranks, "WORLD_SIZE") == "4"
    assert step.stderr.count("--store") == 1


@pytest.mark.usefixtures("echoing_launchers")
def test_flags_that_the_user_gave_win(cluster):
    step = cluster.run(
        "srun -N2 sdrv-client -- accelerate launch --num_processes 6 --num_machines=2 "
        "--main_process_port 31999 train.py --machine_rank 7"
    )

    for rank, line in enumerate(sorted(step.stdout.splitlines())):
        added, _, of_the_script = line.replace("=", " ").partition("train.py")
        assert f"--machine_rank {rank}" in added
        assert "--main_process_ip 10.77.0.1" in added
        assert [added.count(flag) for flag in ("--num_processes", "--main_process_port")] == [1, 1]
        assert "--main_process_port 31999" in added
        assert of_the_script == " --machine_rank 7"
    assert len(step.stdout.splitlines()) == 2


@pytest.mark.usefixtures("echoing_launchers")
@pytest.mark.parametrize(
    ("launcher", "flag"),
    [
        ("accelerate launch", "--num_machines 3"),
        ("accelerate launch", "--machine_rank 0"),
        ("torchrun", "--nnodes 3"),
    ],
)
def test_a_flag_that_contradicts_the_world_is_an_error(cluster, launcher, flag):
    step = cluster.run(f"srun -N2 sdrv-client -- {launcher} {flag} train.py", status=2)

    assert flag.split()[0] in step.stderr


@pytest.mark.usefixtures("echoing_launchers")
@pytest.mark.parametrize("launcher", ["accelerate launch", "torchrun"])
def test_several_tasks_of_one_node_are_refused(cluster, launcher):
    step = cluster.run(f"srun -N2 -n3 sdrv-client -- {launcher} train.py", status=None)

    assert step.returncode != 0
    assert step.stderr.count("--ntasks-per-node=1") == 1
    assert step.stdout == ""


@pytest.mark.usefixtures("echoing_launchers")
def test_a_launcher_is_recognized_behind_a_wrapper_but_not_among_a_scripts_arguments(cluster):
    wrapped = cluster.run("srun -N2 sdrv-client -- env A=b nice -n 5 torchrun train.py")
    argument = cluster.run("srun -N2 sdrv-client -- env echo train.py torchrun")

    assert wrapped.stdout.count("--nnodes 2") == 2
    assert argument.stdout == "train.py torchrun\n" * 2


def test_any_other_launcher_gets_placeholders(cluster):
    step = cluster.run(
        "srun -N2 sdrv-client -- "
        "echo --node={sdrv.NODE_RANK}/{sdrv.NNODES} --master={sdrv.MASTER_ADDR}"
    )

    assert sorted(step.stdout.splitlines()) == [f"--node={n}/2 --master=10.77.0.1" for n in (0, 1)]
