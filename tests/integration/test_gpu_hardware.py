"""How the client finds each vendor's GPUs. The kernel's files are fakes."""

import pytest

from harness.devices import uuid_of

INTEL = ["0000:9a:00.0", "0000:3a:00.0"]


def ranks(devices, flags, shown="$RANK", env=None):
    """What each rank prints, and the log."""
    run = devices.host.run(f"sdrv-client {flags} -- sh -c 'echo $RANK {shown}'", env=env)
    return [line.partition(" ")[2] for line in sorted(run.stdout.splitlines())], run.stderr


def count(devices, word="gpu", env=None):
    return len(ranks(devices, f"--nproc-per-node {word}", env=env)[0])


def physical(devices, env):
    plan = devices.host.run("sdrv-client --dry-run --world-size 1 -- true", env=env).stdout
    return next((line[6:] for line in plan.splitlines() if line.startswith("gpus: ")), None)


@pytest.mark.parametrize("vendor", ["nvidia", "amd", "intel", "wsl"])
def test_without_a_list_there_is_a_rank_for_each_gpu(devices, vendor):
    if vendor == "intel":
        devices.add_intel(["0000:00:02.0", *INTEL, "0000:ca:00.0"])
    elif vendor == "wsl":
        devices.add_files("dxg")
        devices.add_nvml(3)
    else:
        getattr(devices, f"add_{vendor}")(range(3) if vendor == "nvidia" else 3)

    assert [count(devices, word) for word in ("gpu", "auto", "xpu")] == [3] * 3


def test_intels_tiles_are_gpus_unless_the_hierarchy_says_otherwise(devices):
    devices.add_intel(INTEL, tiles=2)

    assert count(devices) == 4
    assert count(devices, env={"ZE_FLAT_DEVICE_HIERARCHY": "COMPOSITE"}) == 2
    own = ranks(devices, "--gpus own --nproc-per-node gpu", "$ZE_AFFINITY_MASK")
    assert own == (list("0123"), "")


def test_rocms_lists_stack(devices):
    devices.add_amd(8)
    env = {"ROCR_VISIBLE_DEVICES": "4,5,6,7", "HIP_VISIBLE_DEVICES": "1,2,3"}

    assert physical(devices, env) == "5,6,7"
    assert physical(devices, {"ROCR_VISIBLE_DEVICES": "GPU-000000000000abc2"}) == "2"
    shown = "$ROCR_VISIBLE_DEVICES $HIP_VISIBLE_DEVICES"
    own, _ = ranks(devices, "--gpus own --nproc-per-node gpu", shown, env)
    assert own == ["4,5,6,7 1", "4,5,6,7 2", "4,5,6,7 3"]


def test_slurms_copy_of_rocrs_list_would_hide_the_gpus(devices):
    devices.add_amd()
    env = {"ROCR_VISIBLE_DEVICES": "2,3", "CUDA_VISIBLE_DEVICES": "2,3"}

    for mode, list_ in ("auto", "0,1"), ("keep", "2,3"):
        flags = f"--gpus {mode} --nproc-per-node gpu"
        assert ranks(devices, flags, "$CUDA_VISIBLE_DEVICES", env) == ([list_] * 2, "")
    assert "repeats ROCR_VISIBLE_DEVICES" in devices.host.run("sdrv-ctl doctor", env=env).stdout


def test_lists_number_what_can_be_opened_in_the_order_of_the_bus(devices):
    devices.add_nvidia(minors=[2, 3, 0, 1])
    devices.host.run("rm /dev/nvidia3")

    assert physical(devices, {}) == "0,2,3"
    assert physical(devices, {"CUDA_VISIBLE_DEVICES": "2,1,3"}) == "3,2"
    assert physical(devices, {"CUDA_VISIBLE_DEVICES": uuid_of(2)[:9]}) == "2"


def test_containers_that_are_shown_one_gpu_each_tell_them_apart(devices):
    devices.add_nvidia(minors=[5])

    assert physical(devices, {"CUDA_VISIBLE_DEVICES": "0"}) == "5"


def test_after_a_boot_gpus_count_although_their_files_are_yet_to_be_made(devices):
    devices.add_nvidia()
    devices.host.run("""set -e
        rm /dev/nvidia*
        mkdir bin && touch bin/nvidia-modprobe
        mount -t overlay -o lowerdir=$PWD/bin:/usr/bin overlay /usr/bin""")

    assert count(devices) == 4


@pytest.mark.parametrize(
    ("files", "env", "forced"),
    [
        ([], {}, "true"),
        ([], {"CUDA_VISIBLE_DEVICES": ""}, "true"),
        ([], {"CUDA_VISIBLE_DEVICES": "0,1"}, ""),
        ([], {"HIP_VISIBLE_DEVICES": "0"}, ""),
        (["nvidia0"], {"CUDA_VISIBLE_DEVICES": ""}, ""),
        (["neuron0"], {}, ""),
    ],
)
def test_any_sign_of_an_accelerator_keeps_accelerate_off_the_cpus(devices, files, env, forced):
    if files:
        devices.add_files(*files)

    assert ranks(devices, "--nproc-per-node 2", "$ACCELERATE_USE_CPU", env)[0] == [forced] * 2


def test_only_own_works_for_mig_before_driver_570(devices):
    devices.add_nvidia(minors=[0], driver="550.54.15")
    env = {"CUDA_VISIBLE_DEVICES": "MIG-c6d4f1ef,MIG-5ad1c0de"}
    launch = "--nproc-per-node gpu --gpus"

    assert ranks(devices, f"{launch} auto", env=env)[1].count("use --gpus own") == 1
    own = ranks(devices, f"{launch} own", "$CUDA_VISIBLE_DEVICES", env)
    assert own == (["MIG-c6d4f1ef", "MIG-5ad1c0de"], "")
    devices.write("/sys/module/nvidia/version", "570.86.10")
    assert ranks(devices, f"{launch} auto", env=env)[1] == ""


def test_a_mode_that_cannot_be_honoured_says_so(devices):
    assert "no GPU is visible" in ranks(devices, "--nproc-per-node 2 --gpus own")[1]

    devices.add_nvidia(minors=[0])
    assert "cannot give each rank" in ranks(devices, "--nproc-per-node 2 --gpus node")[1]
    assert ranks(devices, "--nproc-per-node 2")[1] == ""

    devices.host.run("ln -s /bin/true torchrun")
    run = devices.host.run("sdrv-client --world-size 1 --gpus own -- ./torchrun train.py")
    assert "torchrun hands out the GPUs itself, so --gpus is ignored" in run.stderr
