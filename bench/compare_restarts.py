#!/usr/bin/env python3
"""Compares sdrv-client with torchrun: how soon ranks train again, and in how much memory.

A sample is the time from a KILL to one rank until the last rank of the next attempt has reported.
A DistributedDataParallel trainer reports its first optimizer step. A shell script reports its
start, which leaves only the launcher's share. Every sample has a launch of its own, since sdrv
slows a crash loop on purpose.
"""

import argparse
import os
import random
import select
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from rig import option_parser, set_up

PATIENCE = 120.0
# Not $$, which torchrun would turn into $.
SHELL_TRAINER = ["/bin/sh", "-c", 'echo ${$} >"$STARTS"; exec sleep 3600']
DDP_TRAINER = str(Path(__file__).with_name("restart_trainer.py"))
WARM = "sdrv-warm"


@dataclass
class Memory:
    """In MB. Resident size counts a shared page in each process; proportional size splits it."""

    name: str
    resident: float
    proportional: float
    private: float


@dataclass
class Sample:
    start_ms: float
    restart_ms: float
    memory: list[Memory]  # Of each process that is no trainer.


def parse_options() -> argparse.Namespace:
    parser = option_parser(__doc__)
    parser.add_argument("--trainers", nargs="+", choices=["ddp", "shell"], default=["ddp", "shell"])
    parser.add_argument("--ranks", type=int, help="default: 2 for ddp, 4 for shell")
    parser.add_argument("--samples", type=int, help="default: 5 for ddp, 15 for shell")
    parser.add_argument("--preload", default="torch,torch._dynamo")
    return parser.parse_args()


def await_starts(fifo: int, count: int) -> list[int]:
    """Returns the trainers' pids as soon as the last has written its own."""
    lines = b""
    while lines.count(b"\n") < count:
        if not select.select([fifo], [], [], PATIENCE)[0]:
            raise TimeoutError(f"{len(lines.split())} of {count} trainers started")
        lines += os.read(fifo, 4096)
    return [int(line) for line in lines.split()]


def find_helpers(trainers: list[int], mark: str) -> dict[Path, str]:
    """The name of each process that has `mark` in its environment and is no trainer."""
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if mark.encode() in (process / "environ").read_bytes():
                found[process] = (process / "comm").read_text().strip()
        except OSError:
            continue
    return {process: name for process, name in found.items() if int(process.name) not in trainers}


def await_warm_interpreters(trainers: list[int], mark: str) -> None:
    deadline = time.monotonic() + PATIENCE
    while list(find_helpers(trainers, mark).values()).count(WARM) < len(trainers):
        if time.monotonic() > deadline:
            raise TimeoutError("the interpreters did not get warm")
        time.sleep(0.2)


def measure_memory(trainers: list[int], mark: str) -> list[Memory]:
    found = []
    for process, name in find_helpers(trainers, mark).items():
        try:
            rollup = (process / "smaps_rollup").read_text().splitlines()[1:]
        except OSError:
            continue
        sizes = {line.split()[0]: int(line.split()[1]) * 1024 / 1e6 for line in rollup}
        found.append(Memory(name, sizes["Rss:"], sizes["Pss:"], sizes["Anonymous:"]))
    return found


def take_sample(command: list[str], ranks: int) -> Sample:
    with tempfile.TemporaryDirectory() as directory, tempfile.TemporaryFile("w+") as log:
        starts = f"{directory}/starts"
        os.mkfifo(starts)
        fifo = os.open(starts, os.O_RDWR)
        env = {**os.environ, "STARTS": starts, "SDRV_STATE_DIR": directory, "TMPDIR": directory}
        launched = time.perf_counter()
        process = subprocess.Popen(command, env=env, stdout=log, stderr=log)
        try:
            trainers = await_starts(fifo, ranks)
            start_ms = (time.perf_counter() - launched) * 1000
            if "--preload" in command:
                await_warm_interpreters(trainers, starts)
            # torchrun polls its workers, so the death must not fall in step with the launch.
            time.sleep(random.uniform(0.5, 1.0))
            memory = measure_memory(trainers, starts)
            died = time.perf_counter()
            os.kill(trainers[-1], signal.SIGKILL)
            await_starts(fifo, ranks)
            return Sample(start_ms, (time.perf_counter() - died) * 1000, memory)
        except TimeoutError as error:
            log.seek(0)
            sys.exit(f"{command[0]}: {error}\n{log.read()}")
        finally:
            process.terminate()
            process.wait()
            os.close(fifo)


def take_turns(commands: list[list[str]], ranks: int, count: int) -> list[list[Sample]]:
    """Returns each command's samples. In turns, all meet the same load."""
    rounds = [[take_sample(command, ranks) for command in commands] for _ in range(count)]
    print(f"\n{ranks} ranks, {count} samples, load {os.getloadavg()[0]:.1f}\n")
    return [list(samples) for samples in zip(*rounds, strict=True)]


def median_memory(samples: list[Sample], kind: str, *names: str) -> float:
    """Of the named processes together, or of all."""
    totals: list[float] = [
        sum(getattr(part, kind) for part in sample.memory if part.name in names or not names)
        for sample in samples
    ]
    return statistics.median(totals)


def print_row(label: str, *figures: float) -> None:
    """The first figure is compared with the last, which is torchrun's."""
    cells = " | ".join(f"{figure:.1f}" for figure in figures)
    print(f"| {label} | {cells} | 1/{figures[-1] / figures[0]:.1f} |")


def print_restarts(*columns: list[Sample]) -> None:
    times = [[sample.restart_ms for sample in samples] for samples in columns]
    print_row("Restart, median, ms", *map(statistics.median, times))
    print_row("Restart, fastest, ms", *map(min, times))
    print_row("Restart, slowest, ms", *map(max, times))


def launchers(options: argparse.Namespace, ranks: int) -> tuple[list[str], list[str]]:
    flags = ["--nproc-per-node", str(ranks), "--max-restarts", "1"]
    torchrun = [str(options.python.with_name("torchrun")), "--standalone"]
    return [str(options.bin / "sdrv-client"), *flags], [*torchrun, *flags]


def compare_ddp(options: argparse.Namespace) -> None:
    ranks = options.ranks or 2
    sdrv, torchrun = launchers(options, ranks)
    cold = ["--", str(options.python), DDP_TRAINER]
    warm = ["--preload", options.preload, *cold]
    commands = [
        [*sdrv, "--store", "server", *warm],
        [*sdrv, *warm],
        [*sdrv, *cold],
        # In the store that torchrun would keep, gloo finds the dead ranks' addresses and fails.
        ["env", "TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1", *torchrun, DDP_TRAINER],
    ]
    columns = take_turns(commands, ranks, options.samples or 5)
    print("| DDP | sdrv --store server --preload | sdrv --preload | sdrv | torchrun | Ratio |")
    print("|---|---|---|---|---|---|")
    print_restarts(*columns)
    starts = [statistics.median(sample.start_ms for sample in samples) for samples in columns]
    print_row("From the launch to the first step, median, ms", *starts)
    resident, private = (median_memory(columns[0], kind, WARM) for kind in ("resident", "private"))
    print(f"\nA warm interpreter: {resident / ranks:.0f} MB, {private / ranks:.0f} MB not shared")


def compare_shell(options: argparse.Namespace) -> None:
    ranks = options.ranks or 4
    sdrv, torchrun = launchers(options, ranks)
    commands = [[*sdrv, "--", *SHELL_TRAINER], [*torchrun, "--no-python", *SHELL_TRAINER]]
    ours, theirs = take_turns(commands, ranks, options.samples or 15)
    print("| Shell scripts | sdrv | torchrun | Ratio |\n|---|---|---|---|")
    print_restarts(ours, theirs)
    for label, names in {
        "Supervisor alone": ["sdrv-client"],
        "Supervisor and guard": ["sdrv-client", "sdrv-guard"],
        "The same and the world's one server": [],
    }.items():
        for kind in "resident", "proportional":
            sizes = median_memory(ours, kind, *names), median_memory(theirs, kind)
            print_row(f"{label}, {kind}, MB", *sizes)


def main() -> None:
    options = parse_options()
    set_up()
    for trainers in options.trainers:
        {"ddp": compare_ddp, "shell": compare_shell}[trainers](options)


if __name__ == "__main__":
    main()
