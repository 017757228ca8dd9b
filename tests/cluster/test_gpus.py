"""Each way in which Slurm binds GPUs to four tasks of a node, without fences. They are dummies."""

import pytest

from harness.records import column, common

ALL = "0,1,2,3"
CLOSEST = "-c4 --gres=gpu:4 --gpu-bind=closest --cpu-bind=map_cpu:"
UNEVEN = "node1,node2,node2,node3,node3"
MIRRORS = ["ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "ZE_AFFINITY_MASK"]
# srun's options, what Slurm shows each task, and what --gpus auto does about it.
BINDINGS = {
    "gres": ("--gres=gpu:4", [ALL] * 4, "nothing"),
    "per node": ("--gpus-per-node=4", [ALL] * 4, "nothing"),
    "per job": ("--gpus=4", [ALL] * 4, "nothing"),
    "per task": ("--gpus-per-task=1", list("0123"), "warns"),
    "single": ("--gres=gpu:4 --gpu-bind=single:1", list("0123"), "warns"),
    "map": ("--gres=gpu:4 --gpu-bind=map_gpu:3,2,1,0", list("3210"), "warns"),
    "closest": (CLOSEST + "0,0,1,1", ["0,1", "0,1", "2,3", "2,3"], "widens"),
    "closest, alternating": (CLOSEST + "0,1,0,1", ["0,1", "2,3", "0,1", "2,3"], "widens"),
}
# Saves what the launcher gave, for the test to compare.
CLIENT = """sh -c 'BOUND=$CUDA_VISIBLE_DEVICES exec sdrv-client --gpus {0} -- record {0}'""".format


def visible(ranks):
    return column(ranks, "CUDA_VISIBLE_DEVICES")


def assert_each_has_a_gpu_of_its_own(ranks):
    own = [rank["CUDA_VISIBLE_DEVICES"].split(",")[int(rank["SDRV_DEVICE"])] for rank in ranks]
    assert len(set(own)) == len(ranks)
    for rank, gpu in zip(ranks, own, strict=True):
        assert gpu in rank["BOUND"].split(",")
    return own


def assert_modes(records, bound):
    size = len(bound)
    keep, node, own = (records.world(size, mode) for mode in ("keep", "node", "own"))

    assert_each_has_a_gpu_of_its_own(keep)
    assert visible(keep) == bound

    assert ",".join(assert_each_has_a_gpu_of_its_own(node)) == common(node, "CUDA_VISIBLE_DEVICES")
    assert column(node, "LOCAL_RANK") == column(node, "SDRV_DEVICE")

    assert assert_each_has_a_gpu_of_its_own(own) == visible(own)
    assert common(own, "LOCAL_RANK") == "0"


@pytest.mark.parametrize(("options", "bound", "auto"), BINDINGS.values(), ids=BINDINGS)
def test_slurm_bindings(cluster, records, options, bound, auto):
    steps = {
        mode: cluster.run(f"srun -Q -N1 -n4 {options} {CLIENT(mode)}")
        for mode in ("auto", "keep", "node", "own")
    }

    assert_modes(records, bound)
    for mode in steps:
        for mirror in MIRRORS:
            assert column(records.read(mode), mirror) == visible(records.read(mode))
    like = "node" if auto == "widens" else "keep"
    assert visible(records.world(4, "auto")) == visible(records.world(4, like))
    said = steps.pop("auto").stderr
    assert len(said.splitlines()) == (0 if auto == "nothing" else 1), said
    if auto == "warns":
        assert "--gpus node" in said
        assert "--gpus own" in said
    assert [step.stderr for step in steps.values()] == [""] * 3


@pytest.mark.parametrize(
    ("options", "shown"),
    [("--gres=gpu:2", "0,1"), ("--gpus-per-task=1 --gpu-bind=none", None)],
    ids=["more tasks than GPUs", "no list"],
)
def test_nothing_changes_where_no_matching_exists(cluster, records, options, shown):
    step = cluster.run(f"srun -N1 -n4 {options} {CLIENT('own')}")

    assert step.stderr.count("--gpus own") == 1
    ranks = records.world(4, "own")
    assert visible(ranks) == [shown] * 4
    assert column(ranks, "LOCAL_RANK") == list("0123")


def test_one_line_serves_a_world_of_several_nodes(cluster, records):
    step = cluster.run(f"srun -Q -N2 --ntasks-per-node=4 {CLOSEST}0,1,0,1 {CLIENT('auto')}")

    assert len(step.stderr.splitlines()) == 1
    assert common(records.world(8, "auto"), "CUDA_VISIBLE_DEVICES") == "0,2,1,3"


def test_a_host_unlike_the_first_speaks_for_itself(cluster):
    step = cluster.run(f"srun -Q -N3 -n5 -m arbitrary -w {UNEVEN} --gres=gpu:1 {CLIENT('own')}")

    (line,) = step.stderr.splitlines()
    assert "cannot give each rank on node2 a GPU of its own" in line


def test_tasks_that_each_start_a_rank_for_every_gpu_are_warned(cluster):
    step = cluster.run("srun -Q -N1 -n2 --gres=gpu:2 sdrv-client --nproc-per-node gpu -- true")

    (line,) = step.stderr.splitlines()
    assert "4 ranks on node1 share 2 GPUs" in line
    assert "--ntasks-per-node=1" in line


@pytest.mark.parametrize(
    "bound",
    [
        ["GPU-8932f937,GPU-5ad1c0de", "GPU-8932f937"],
        ["MIG-c6d4f1ef-42e4-5de3-91c7-45d71c87eb3f", "MIG-GPU-5ad1c0de/1/0"],
    ],
    ids=["UUID", "MIG"],
)
def test_lists_of_names(cluster, records, bound):
    show = f'lists=({" ".join(bound)}); CUDA_VISIBLE_DEVICES=${{lists[SLURM_LOCALID]}} exec "$@"'

    for mode in ("keep", "node", "own"):
        cluster.run(f"srun -N1 -n2 bash -c '{show}' - {CLIENT(mode)}")

    assert_modes(records, bound)
