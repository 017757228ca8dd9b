"""The job that the README promises."""

import pytest

from harness import REPOSITORY


@pytest.mark.parametrize(
    ("store", "slurm_root"),
    [("trainer", "installed"), ("server", "installed"), ("trainer", "24.11")],
    indirect=["slurm_root"],
)
def test_trains_on_three_nodes_while_port_29500_is_taken(cluster, torch_python, store):
    squatters = [cluster.node(f"node{n}").start("squat tcp 29500") for n in (1, 2, 3)]
    for squatter in squatters:
        squatter.wait_for_output("holding")

    job = cluster.sbatch(f"""
        #SBATCH -N3 --ntasks-per-node=2
        eval "$(sdrv-server --detach)"
        srun sdrv-client --rdzv "$SDRV_RDZV" --store {store} -- \\
            {torch_python} {REPOSITORY}/deploy/examples/train.py
    """).wait()

    assert "world of 6: loss 0.0000, all-reduce of 1..6 = 21" in job.output
    assert "sdrv" not in job.output
    for squatter in squatters:
        squatter.kill()
    cluster.sandbox.wait_until_empty()


def test_the_quickstart_command_trains_and_the_example_resumes(isolated, torch_python):
    train = [torch_python, REPOSITORY / "deploy/examples/train.py", "--checkpoint", "model.pt"]

    first = isolated.run(["sdrv-client", "--nproc-per-node", 4, "--", *train])
    second = isolated.run(["sdrv-client", "--nproc-per-node", 1, "--", *train])

    assert "world of 4: loss 0.0000, all-reduce of 1..4 = 10" in first.stdout
    assert "resumed after step 50\nworld of 1: loss 0.0000" in second.stdout
