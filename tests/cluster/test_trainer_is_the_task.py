"""Slurm sees the trainer just as if sdrv-client had not been there."""

import json

import pytest

from harness.records import column

SRUN = ["srun", "-N2", "--ntasks-per-node=1"]
CLIENT = ["sdrv-client", "--"]


def test_the_trainer_has_the_pid_of_the_task_and_its_exit_status(cluster, records):
    cluster.run([*SRUN, *CLIENT, "record", "world", "sh", "-c", "exit $((40 + RANK))"], status=41)

    ranks = records.world(2)
    assert column(ranks, "PID") == column(ranks, "SLURM_TASK_PID")


def test_arguments_and_stdin_pass_untouched(cluster):
    arguments = ["two words", "", "{}", "{rank}", "{sdrv}", '{"a": {"b": 1}}', "$RANK", "--", "-v"]
    echo = "import json, sys; print(json.dumps([sys.stdin.read(), *sys.argv[1:]]) + '\\n', end='')"

    step = cluster.run(
        [*SRUN, *CLIENT, "/usr/bin/python3", "-c", echo, *arguments], stdin="one\ntwo"
    )

    assert [json.loads(line) for line in step.stdout.splitlines()] == [["one\ntwo", *arguments]] * 2
    assert step.stderr == ""


@pytest.mark.parametrize(
    "probe",
    [
        "grep -hE ^(Sig(Blk|Ign)|Umask|Max) /proc/self/status /proc/self/limits",
        "ls /proc/self/fd",
        "cat /proc/thread-self/children",
    ],
    ids=["signals and limits", "descriptors", "children"],
)
def test_the_trainer_inherits_nothing_of_ours(cluster, probe):
    def seen_by(*wrapper):
        srun = ["prlimit", "--nofile=1000:", *SRUN, "--label"]
        return sorted(cluster.run([*srun, *wrapper, *probe.split()]).stdout.splitlines())

    assert seen_by(*CLIENT) == seen_by()


def test_usr1_reaches_every_trainer(cluster):
    job = cluster.sbatch("""
        #SBATCH -N2 --ntasks-per-node=2
        srun sdrv-client -- bash -c '
            trap "echo caught; exit" USR1
            echo ready
            while :; do sleep 0.05; done'
    """)
    job.wait_for_output("ready", 4)

    cluster.run(["scancel", "--signal=USR1", job.id])

    job.wait_for_output("caught", 4).wait(status=None)
    cluster.sandbox.wait_until_empty()


@pytest.mark.parametrize("prologue", ['eval "$(sdrv-server --detach)"', ""], ids=["job", "step"])
@pytest.mark.parametrize("stage", ["assembling", "running"])
def test_scancel_leaves_no_process_behind(cluster, prologue, stage):
    job = cluster.sbatch(f"""
        #SBATCH -N3
        {prologue}
        srun bash -c '
            [[ {stage} == running || $SLURM_PROCID != 2 ]] || exec sleep infinity
            exec sdrv-client -- sleep infinity'
    """)
    cluster.wait_for_world(job.id, state=stage, joined=3 if stage == "running" else 2)

    cluster.run(["scancel", job.id])

    cluster.sandbox.wait_until_empty()
