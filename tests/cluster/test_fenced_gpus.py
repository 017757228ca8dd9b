"""Every mode under every binding, where Slurm fences its dummy GPUs with device cgroups."""

import re
from pathlib import Path

import pytest

from harness import Cluster, require
from harness.devices import give_own_dev
from harness.records import column
from harness.sandbox import Sandbox
from harness.slurm import debian_13, minicluster

MODES = ("auto", "keep", "node", "own")
CLOSEST = "-n4 -c4 --gres=gpu:4 --gpu-bind=closest --cpu-bind=map_cpu:"
SHARING = "--gres-flags=allow-task-sharing"
# srun's options, the physical GPU of each rank, whether tasks can open each other's GPUs, and
# whether --gpus auto has something to say.
BINDINGS = {
    "gres": ("-n4 --gres=gpu:4", "0123", True, False),
    "none": ("-n4 --gpus-per-task=1 --gpu-bind=none", "0123", True, False),
    "per task": ("-n4 --gpus-per-task=1", "0123", False, True),
    "two per task": ("-n2 --gpus-per-task=2", "02", False, False),
    "single": ("-n4 --gres=gpu:4 --gpu-bind=single:1", "0123", False, True),
    "map": ("-n4 --gres=gpu:4 --gpu-bind=map_gpu:3,2,1,0", "3210", False, True),
    "mask": ("-n3 --gres=gpu:4 --gpu-bind=mask_gpu:0xf,0x1,0xc", "102", False, True),
    "closest": (CLOSEST + "0,0,1,1", "0123", False, True),
    "closest, alternating": (CLOSEST + "0,1,0,1", "0213", False, True),
}
on_new_slurm = pytest.mark.parametrize("fencing_slurm", ["24.11"], indirect=True, scope="module")


@pytest.fixture(scope="module", params=["24.11", "installed"])
def fencing_slurm(request, tmp_path_factory):
    """On node1 the GPUs look like NVIDIA's. On node2 only gres.conf names them."""
    require(Path("/sys/fs/cgroup/devices/tasks").exists(), "needs the devices cgroup of version 1")
    root = debian_13() if request.param == "24.11" else ""
    with minicluster(2, constrain=1, root=root) as selector:
        box = Sandbox(tmp_path_factory.mktemp("set-up"))
        node = Cluster(box, selector).node("node1")
        give_own_dev(node)
        files = f"{selector['MINICLUSTER_DIR']}/dev"
        node.run(f"for i in 0 1 2 3; do cp -a {files}/gpu$i /dev/nvidia$i; done")
        box.close()
        yield selector


@pytest.fixture
def fenced(fencing_slurm, sandbox):
    sandbox.env["GPU_FILES"] = f"{fencing_slurm['MINICLUSTER_DIR']}/dev"
    login = Cluster(sandbox, fencing_slurm)
    login.wait_until_idle()
    yield login
    login.cancel_jobs()


def launch(fenced, records, options, mode, node="node1"):
    """Returns the ranks and the log."""
    tag = fenced.sandbox.unique_path(mode).name
    step = fenced.run(
        f"srun -Q -N1 -w {node} {options} sdrv-client --gpus {mode} -- open-gpus {tag}"
    )
    return records.read(tag), step.stderr


def opened(ranks, variable):
    """The physical GPU at the index that `variable` gives each rank, or - if there is none."""
    return "".join([*rank["PHYSICAL"].split(), *"----"][int(rank[variable])] for rank in ranks)


def assert_modes(fenced, records, options, gpus, shared, remarks):
    runs = {mode: launch(fenced, records, options, mode) for mode in MODES}
    for ranks, _ in runs.values():
        assert opened(ranks, "SDRV_DEVICE") == gpus

    ranks, log = runs["own"]
    assert (column(ranks, "PHYSICAL"), opened(ranks, "LOCAL_RANK"), log) == (list(gpus), gpus, "")
    ranks, log = runs["node"]
    if shared:
        assert (opened(ranks, "LOCAL_RANK"), log) == (gpus, "")
    else:
        assert log.count("--gpus node is impossible") == len(log.splitlines()) == 1
        assert column(ranks, "PHYSICAL") == column(runs["keep"][0], "PHYSICAL")
    assert runs["keep"][1] == ""
    assert len(runs["auto"][1].splitlines()) == remarks


@pytest.mark.parametrize("binding", BINDINGS.values(), ids=BINDINGS)
def test_each_rank_opens_a_gpu_of_its_own(fenced, records, binding):
    assert_modes(fenced, records, *binding)


def test_the_advice_of_the_client_and_of_doctor_is_the_same_and_works(fenced, records):
    options = CLOSEST + "0,1,0,1"
    advice = launch(fenced, records, options, "auto")[1].partition("; ")[2].strip()
    doctor = fenced.run(f"srun -N1 -w node1 {options} sdrv-ctl doctor").stdout
    assert re.findall("gpu binding.*fix: (.*)", doctor) == [advice] * 4

    if "slurm 22" in fenced.run("srun --version").stdout.replace("-wlm", ""):
        assert "--gpus-per-node without --gpus-per-task or --gpu-bind" in advice
        ranks, log = launch(fenced, records, "-n4 --gpus-per-node=4", "auto")
    else:
        assert f"--gpus node with srun {SHARING}" in advice
        ranks, log = launch(fenced, records, f"{options} {SHARING}", "node")
    assert (sorted(opened(ranks, "LOCAL_RANK")), log) == (list("0123"), "")


def test_doctor_passes_as_the_check_of_a_task_behind_a_fence(fenced):
    client = "sdrv-client --gpus own --check 'sdrv-ctl doctor' -- true"

    for options in "--gpus-per-task=1", "--gpus-per-task=1 --gpu-bind=none", "":
        assert "problem" not in fenced.run(f"srun -N2 -n4 {options} {client}").stderr


def test_gpus_of_an_unknown_make_are_told_apart_by_slurms_files(fenced, records):
    ranks, log = launch(fenced, records, CLOSEST + "0,1,0,1", "own", node="node2")

    assert (column(ranks, "PHYSICAL"), log) == (list("0213"), "")


def test_accelerate_gets_the_cpus_where_every_gpu_is_fenced_off(fenced, records):
    for options, forced in ("-n2", "true"), ("-n2 --gres=gpu:1", None):
        ranks, _ = launch(fenced, records, options, "auto")
        assert column(ranks, "ACCELERATE_USE_CPU") == [forced] * 2


@on_new_slurm
@pytest.mark.parametrize(
    ("options", "gpus"),
    [("-n4 --gpus-per-task=1", "0123"), (CLOSEST + "0,1,0,1", "0213")],
    ids=["per task", "closest"],
)
def test_task_sharing_lifts_the_fences_between_tasks(fenced, records, options, gpus):
    assert_modes(fenced, records, f"{options} {SHARING}", gpus, True, True)


@on_new_slurm
def test_tasks_that_slurm_shows_one_gpu_of_their_two(fenced, records):
    options = "-n2 --gpus-per-task=1 --gpu-bind=none"

    ranks, log = launch(fenced, records, options, "auto")
    assert opened(ranks, "SDRV_DEVICE") == "00"
    assert "are shown the same GPUs" in log
    for mode in "node", "own":
        ranks, log = launch(fenced, records, options, mode)
        assert (opened(ranks, "LOCAL_RANK"), log) == ("02", "")
