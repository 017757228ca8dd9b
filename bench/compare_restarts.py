#!/usr/bin/env python3
"""Compares sdrv-client with torchrun: how soon ranks run again, and in how much memory.

Each launcher runs the same shell trainers on one host, so no interpreter's start-up is counted.
A sample is the time from a KILL to one rank until the last rank of the next attempt has written
its first line. Every sample has a launch of its own, since sdrv slows a crash loop on purpose.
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
TRAINER = ["/bin/sh", "-c", 'echo ${$} >"$STARTS"; exec sleep 3600']


@dataclass
class Memory:
    """In MB. Resident size counts a shared page in each process; proportional size splits it."""

    resident: float
    proportional: float


@dataclass
class Sample:
    restart_ms: float
    memory: dict[str, Memory]  # By the name of the process.


def parse_options() -> argparse.Namespace:
    parser = option_parser(__doc__)
    parser.add_argument("--ranks", type=int, default=4)
    parser.add_argument("--samples", type=int, default=15)
    return parser.parse_args()


def await_starts(fifo: int, count: int) -> list[int]:
    """Returns the trainers' pids as soon as the last has written its own."""
    lines = b""
    while lines.count(b"\n") < count:
        if not select.select([fifo], [], [], PATIENCE)[0]:
            raise TimeoutError(f"{len(lines.split())} of {count} trainers started")
        lines += os.read(fifo, 4096)
    return [int(line) for line in lines.split()]


def measure_memory(trainers: list[int], mark: str) -> dict[str, Memory]:
    """Of each process that has `mark` in its environment and is no trainer."""
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if int(process.name) in trainers or mark.encode() not in (
                (process / "environ").read_bytes()
            ):
                continue
            rollup = (process / "smaps_rollup").read_text().splitlines()[1:]
            name = (process / "comm").read_text().strip()
        except OSError:
            continue
        sizes = {line.split()[0]: int(line.split()[1]) * 1024 / 1e6 for line in rollup}
        found[name] = Memory(sizes["Rss:"], sizes["Pss:"])
    return found


def take_sample(launcher: list[str], ranks: int) -> Sample:
    with tempfile.TemporaryDirectory() as directory, tempfile.TemporaryFile("w+") as log:
        starts = f"{directory}/starts"
        os.mkfifo(starts)
        fifo = os.open(starts, os.O_RDWR)
        env = {**os.environ, "STARTS": starts, "SDRV_STATE_DIR": directory, "TMPDIR": directory}
        process = subprocess.Popen([*launcher, *TRAINER], env=env, stdout=log, stderr=log)
        try:
            trainers = await_starts(fifo, ranks)
            # torchrun polls its workers, so the death must not fall in step with the launch.
            time.sleep(random.uniform(0.5, 1.0))
            memory = measure_memory(trainers, starts)
            died = time.perf_counter()
            os.kill(trainers[-1], signal.SIGKILL)
            await_starts(fifo, ranks)
            return Sample((time.perf_counter() - died) * 1000, memory)
        except TimeoutError as error:
            log.seek(0)
            sys.exit(f"{launcher[0]}: {error}\n{log.read()}")
        finally:
            process.terminate()
            process.wait()
            os.close(fifo)


def median_memory(samples: list[Sample], *names: str) -> Memory:
    """Of the named processes together, or of all."""
    chosen = [[sample.memory[name] for name in names or sample.memory] for sample in samples]
    return Memory(
        statistics.median(sum(part.resident for part in parts) for parts in chosen),
        statistics.median(sum(part.proportional for part in parts) for parts in chosen),
    )


def print_row(label: str, ours: float, theirs: float) -> None:
    print(f"| {label} | {ours:.1f} | {theirs:.1f} | 1/{theirs / ours:.1f} |")


def report(ours: list[Sample], theirs: list[Sample]) -> None:
    print("| | sdrv | torchrun | Ratio |\n|---|---|---|---|")
    times = [[sample.restart_ms for sample in samples] for samples in (ours, theirs)]
    print_row("Restart, median, ms", *map(statistics.median, times))
    print_row("Restart, fastest, ms", *map(min, times))
    print_row("Restart, slowest, ms", *map(max, times))
    agent = median_memory(theirs)
    for label, memory in {
        "Supervisor alone": median_memory(ours, "sdrv-client"),
        "Supervisor and guard": median_memory(ours, "sdrv-client", "sdrv-guard"),
        "The same and the world's one server": median_memory(ours),
    }.items():
        print_row(f"{label}, resident, MB", memory.resident, agent.resident)
        print_row(f"{label}, proportional, MB", memory.proportional, agent.proportional)


def main() -> None:
    options = parse_options()
    set_up()

    flags = ["--nproc-per-node", str(options.ranks), "--max-restarts", "1"]
    sdrv = [str(options.bin / "sdrv-client"), *flags, "--"]
    torchrun = [str(options.python.with_name("torchrun")), "--standalone", *flags, "--no-python"]
    ours, theirs = [], []
    for _ in range(options.samples):  # In turns, so that both meet the same load.
        ours.append(take_sample(sdrv, options.ranks))
        theirs.append(take_sample(torchrun, options.ranks))
    print(f"{options.ranks} ranks, {options.samples} samples, load {os.getloadavg()[0]:.1f}\n")
    report(ours, theirs)


if __name__ == "__main__":
    main()
