"""One world of real sdrv-client processes, each with its watcher."""

import argparse
import contextlib
import itertools
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from rig import serving
from scale.figures import show

# It says its rank, and lives until its input ends.
TRAINER = ["/bin/sh", "-c", "echo $RANK; read _; exit 0"]


def watchers() -> Iterator[Path]:
    """Those in our network namespace, since they are nobody's children."""
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            is_watcher = (process / "comm").read_text().startswith("sdrv-watch")
            if is_watcher and (process / "ns/net").samefile("/proc/self/ns/net"):
                yield process


def private_megabytes(process: Path) -> float:
    lines = (process / "smaps_rollup").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith("Private_")) * 1024 / 1e6


def measure_clients(options: argparse.Namespace) -> None:
    count = options.clients
    trainers_input, keep_alive = os.pipe()
    ranks_pipe, trainers_output = os.pipe()
    with serving("sdrv", options) as server, open(ranks_pipe) as said:
        command = [options.bin / "sdrv-client", "--rdzv", f"127.0.0.1:{server.port}", "--no-spawn"]
        command += ["--world-id=real", f"--world-size={count}", "--timeout=1m", "--", *TRAINER]
        began = time.perf_counter()
        clients = [
            subprocess.Popen(command, stdin=trainers_input, stdout=trainers_output)
            for _ in range(count)
        ]
        started = time.perf_counter()
        os.close(trainers_input)
        os.close(trainers_output)
        ranks = [int(line) for line in itertools.islice(said, count)]
        released, cpu = time.perf_counter(), server.cpu_seconds()
        memory = [private_megabytes(watcher) for watcher in watchers()]
        os.close(keep_alive)
        failures = sum(client.wait() != 0 for client in clients)

    if failures or sorted(ranks) != list(range(count)) or len(memory) != count:
        sys.exit(f"{len(set(ranks))} distinct ranks, {len(memory)} watchers, {failures} failures")
    show(f"starting {count} clients", [started - began], "s")
    show("from then until every trainer runs", [released - started], "s", "every rank once")
    show("server CPU", [cpu * 1e3], "ms")
    show("a watcher's private memory", memory, "MB", "target 1")
