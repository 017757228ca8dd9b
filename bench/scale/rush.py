"""Members that all arrive at once and search as sdrv-client does, while the server is slow."""

import argparse
import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from rig import Server, serving
from scale.figures import show, show_ratio
from scale.large_worlds import Assembly, assemble, playing, time_assembly

STOPPED_SECONDS = 5  # Longer than a probe waits for a listener.
SLICE_SECONDS = 0.01

Trouble = Callable[[Server, threading.Event], None]


def none(server: Server, over: threading.Event) -> None:
    pass


def stop_at_first(server: Server, over: threading.Event) -> None:
    os.kill(server.pid, signal.SIGSTOP)
    over.wait(STOPPED_SECONDS)
    os.kill(server.pid, signal.SIGCONT)


def allow_a_tenth(server: Server, over: threading.Event) -> None:
    """Does what a cgroup's quota would, without needing root."""
    while not over.is_set():
        cpu, began = server.cpu_seconds(), time.perf_counter()
        time.sleep(SLICE_SECONDS)
        os.kill(server.pid, signal.SIGSTOP)
        over.wait(began + 10 * (server.cpu_seconds() - cpu) - time.perf_counter())
        os.kill(server.pid, signal.SIGCONT)


TROUBLES = {"none": none, "full-backlog": stop_at_first, "tenth-of-a-core": allow_a_tenth}


@contextlib.contextmanager
def troubled(name: str, trouble: Trouble, options: argparse.Namespace) -> Iterator[Server]:
    over = threading.Event()
    with serving(name, options) as server:
        thread = threading.Thread(target=trouble, args=(server, over))
        thread.start()
        try:
            yield server
        finally:
            over.set()
            thread.join()


def measure_rush(options: argparse.Namespace) -> None:
    members = str(options.members)
    traffic = assemble(100, options).traffic
    for label in options.troubles:
        trouble = TROUBLES[label]
        ours: list[Assembly] = []
        floor: list[Assembly] = []
        command: list[str | Path]
        for _ in range(options.runs):
            with troubled("sdrv", trouble, options) as server:
                command = [options.bin / "scale_members", server.port, "rush", members]
                ours.append(time_assembly(server, command))
            with troubled("floor", trouble, options) as server:
                callers = options.bin / "scale_floor_callers"
                command = [callers, server.port, members, *traffic, "rush"]
                floor.append(time_assembly(server, command))

        print(f"  trouble: {label}")
        for field, what in ("milliseconds", "time"), ("cpu_milliseconds", "server CPU"):
            first, second = ([getattr(run, field) for run in runs] for runs in (ours, floor))
            show(f"{what}, {members} members", first, "ms")
            show(f"{what}, floor", second, "ms")
            show_ratio(f"{what}, ratio", first, second, "target 2" if what == "time" else "")
        connections = [int(run.traffic[0]) / options.members for run in ours]
        show("connections that a member began", connections, "")


def measure_silence(options: argparse.Namespace) -> None:
    seconds = []
    for _ in range(options.runs):
        with serving("sdrv", options) as server:
            members = str(options.members)
            with playing(options.bin / "scale_members", server.port, "silence", members) as output:
                seconds.append(float(output.readline()))
    show(f"until one silent host of {options.members} is named", seconds, "s", "target 20")
