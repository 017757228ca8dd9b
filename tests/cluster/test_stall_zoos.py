"""Real PyTorch jobs that hang, where rank and line must be right, and healthy ones."""

import os
import re
import signal
import time
from pathlib import Path

import pytest

from harness import PATIENCE, wait_for
from harness.mounts import hanging

pytestmark = pytest.mark.usefixtures("torch_python", "py_spy")

ZOO = Path(__file__).parent / "programs/zoo"
PORT = 29400
CLIENT = ["sdrv-client", "--rdzv", f"node1:{PORT}", "--heartbeat", "1s"]
TORCHRUN = ["torchrun", "--nproc-per-node", 2, "--no-python"]
LAUNCHES = {  # Nodes, ranks, and the command.
    "exec": (3, 3, ["--", "zoo", "hangs"]),
    "wrapper": (3, 3, ["--supervise", "--", "sh", "-c", "zoo hangs; exit"]),
    "torchrun": (2, 4, ["--", *TORCHRUN, "zoo", "hangs"]),
}


def line_of(exhibit):
    lines = ZOO.read_text().splitlines()
    return next(n for n, line in enumerate(lines, 1) if f"  # {exhibit}" in line)


def stall_lines(step):
    return re.findall(r"no progress for \S+ (.*)", step.stderr)


@pytest.mark.parametrize("launch", LAUNCHES)
def test_each_hang_is_named_with_its_rank_and_line(cluster, launch):
    nodes, size, command = LAUNCHES[launch]
    odd_host = cluster.node(f"node{nodes}")
    directory = cluster.sandbox.directory
    fifos = ["never_initializes", "stuck_loader", "skipped_collective", "wrong_order"]
    fifos += ["endless_loop", "polling_loop", "pipeline"]
    for name in fifos:
        os.mkfifo(directory / name)

    def expect(exhibit, activity, function=None):
        place = f"in {function or exhibit} (zoo:{line_of(exhibit)})"
        said = f"{size - 1} ranks wait for rank {size - 1} on node{nodes}, (which )?{activity}"
        wait_for(
            lambda: any(
                re.match(said, line) and line.endswith(place) for line in stall_lines(step)
            ),
            lambda: f"'{said} {place}' from {step}",
            3 * PATIENCE,
        )
        stall = cluster.status()["worlds"][0]["stall"]
        assert stall["suspect_ranks"] == str(size - 1)
        assert stall["waiting_ranks"] == f"0-{size - 2}"
        if exhibit in fifos:
            (directory / exhibit).write_text("go on")
        return stall["groups"][0]

    with hanging(odd_host, "hanging") as end_the_hang:
        step = cluster.start(["srun", f"-N{nodes}", *CLIENT, "--stall-report", "2s", *command])
        expect("never_initializes", "is waiting")
        expect("stuck_loader", r"whose child \d+ is waiting", "__getitem__")
        expect("skipped_collective", "is")
        expect("wrong_order", "is")
        expect("endless_loop", "is busy")
        expect("polling_loop", "is")
        os.kill(expect("stopped", "is stopped")["pid"], signal.SIGCONT)
        expect("hanging_mount", r"is blocked in the kernel \(fuse")
        end_the_hang()
    expect("pipeline", "is waiting")

    wait_for(lambda: len(list(directory.glob("ready-*"))) == size, "the last exhibit")
    with odd_host.cut_off(except_port=PORT):
        (directory / "cut").touch()
        step.wait_for_output("does not acknowledge")
        assert cluster.status()["worlds"][0]["stall"]["suspect_ranks"] == ""
    cluster.run(["sdrv-ctl", "abort"])
    step.wait(status=None)


def test_healthy_jobs_raise_no_alarm(cluster):
    limit, long = 4, 6
    flags = ["--stall-report", f"{limit}s", "--stall-timeout", "10m"]
    step = cluster.start(
        ["srun", "-N2", *CLIENT, *flags, "--", "zoo", "healthy"], env={"ZOO_LONG": long}
    )
    directory = cluster.sandbox.directory

    step.wait_for_output("ready to be suspended", count=2, timeout=3 * PATIENCE)
    job = cluster.status()["worlds"][0]["job"]
    cluster.run(["scontrol", "suspend", job])
    time.sleep(2 + long)  # Slurm waits two seconds between its TSTP and its STOP.
    cluster.run(["scontrol", "resume", job])
    (directory / "resumed").touch()

    step.wait_for_output("no progress")
    assert step.stderr.index("no progress") > step.stderr.index("exhibit: long_evaluations"), step
    (directory / "evaluated-0").touch()
    step.wait_for_output("progress has resumed")
    wait_for(lambda: cluster.status()["worlds"][0]["stall"], "the second evaluation")
    (directory / "evaluated-1").touch()

    step.wait()
    (line,) = stall_lines(step)
    assert line.startswith("rank 1 waits for rank 0 on node1, which is busy in ")
