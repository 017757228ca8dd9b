#!/usr/bin/env python3
"""Runs the store's workloads against sdrv, PyTorch's libuv server and the epoll floor.

Every run gets a fresh server. The servers take turns, so that a busy machine weighs on all alike.
"""

import argparse
import contextlib
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
TEST_CACHE = Path(os.environ.get("SDRV_TEST_CACHE") or Path.home() / ".cache/sdrv-tests")
WORKLOADS = ["small", "lone", "crowd", "gloo", "gather", "broadcast", "idle"]
SERVERS = ["sdrv", "libuv", "floor"]
INSIDE_NAMESPACE = "SDRV_BENCH_ISOLATED"

LIBUV_SERVER = """
import signal
from torch.distributed import TCPStore
store = TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False, use_libuv=True)
print(store.port, flush=True)
signal.pause()
"""


@dataclass
class Sample:
    cpu_seconds: float
    megabytes: float
    round_trips: int


@dataclass
class Server:
    pid: int
    port: str

    def cpu_seconds(self) -> float:
        """User and system time of all threads, from the clock that clock_getcpuclockid names."""
        return time.clock_gettime(~self.pid << 3 | 2)

    def megabytes(self, field: str) -> float:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.partition(f"{field}:")[2].split()[0]) * 1024 / 1e6

    def forget_peak_memory(self) -> None:
        Path(f"/proc/{self.pid}/clear_refs").write_text("5")

    def descriptors(self) -> int:
        return len(os.listdir(f"/proc/{self.pid}/fd"))


def pinned(position: int, *command: str | Path) -> list[str | Path]:
    """Keeps server and load on a core each: sharing one would halve the cost of a wake-up."""
    return ["taskset", "-c", str(sorted(os.sched_getaffinity(0))[position]), *command]


@contextlib.contextmanager
def serving(name: str, options: argparse.Namespace) -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as state:
        endpoint = Path(state, "endpoint")
        command = {
            "sdrv": [options.bin / "sdrv-server", "--endpoint-file", endpoint, "--log-level=error"],
            "libuv": [options.python, "-c", LIBUV_SERVER],
            "floor": [options.bin / "store_floor"],
        }[name]
        env = {**os.environ, "SDRV_STATE_DIR": state, "TORCH_CPP_LOG_LEVEL": "ERROR"}
        with endpoint.open("w") as stdout:
            process = subprocess.Popen(pinned(0, *command), env=env, stdout=stdout)
        try:
            while not endpoint.read_text():
                if process.poll() is not None:
                    sys.exit(f"{name} did not start")
                time.sleep(0.05)
            yield Server(process.pid, endpoint.read_text().strip().rpartition(":")[2])
        finally:
            process.kill()
            process.wait()


def measure(name: str, workload: str, options: argparse.Namespace) -> Sample:
    with serving(name, options) as server:
        time.sleep(0.2)  # For what a server does after it has announced its port.
        server.forget_peak_memory()
        cpu, memory, idle = server.cpu_seconds(), server.megabytes("VmRSS"), server.descriptors()
        if workload == "idle":
            time.sleep(1)
            return Sample(server.cpu_seconds() - cpu, memory, 0)
        protocol = "floor" if name == "floor" else "c10d"
        load = pinned(-1, options.bin / "store_load", workload, server.port, protocol)
        round_trips = int(subprocess.check_output(load))
        while server.descriptors() > idle:  # Closing the connections is part of the work.
            time.sleep(0.1)
        return Sample(server.cpu_seconds() - cpu, server.megabytes("VmHWM") - memory, round_trips)


def report(workload: str, samples: dict[str, list[Sample]]) -> None:
    cpu = {name: [sample.cpu_seconds for sample in runs] for name, runs in samples.items()}
    for name, runs in samples.items():
        median = statistics.median(cpu[name])
        megabytes = statistics.median(sample.megabytes for sample in runs)
        spread = f"{min(cpu[name]):.3f}-{max(cpu[name]):.3f}"
        line = f"{workload:10} {name:6} {median:7.3f} {spread:>14}"
        if workload == "idle":
            line += f" {megabytes:7.1f}"
        else:
            line += f" {megabytes:+7.1f} {median / runs[0].round_trips * 1e6:10.2f}"
            if name != "sdrv" and "sdrv" in cpu:
                line += f" {statistics.median(cpu['sdrv']) / median:10.2f}"
        print(line, flush=True)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument("--servers", nargs="+", choices=SERVERS, default=SERVERS)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--bin", type=Path, default=REPOSITORY / "build/dev/bin")
    parser.add_argument(
        "--python",
        type=Path,
        default=TEST_CACHE / "torch-2.14.1/bin/python",
        help="one with PyTorch; by default the one that tests/run installs",
    )
    return parser.parse_args()


def enter_network_namespace() -> None:
    """The servers listen on all addresses, and PyTorch looks up its peers' names."""
    if INSIDE_NAMESPACE not in os.environ:
        unshare = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]
        env = {**os.environ, INSIDE_NAMESPACE: "1", "PATH": f"{os.environ['PATH']}:/usr/sbin"}
        os.execvpe(unshare[0], [*unshare, sys.executable, *sys.argv], env)
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


def main() -> None:
    options = parse_options()
    enter_network_namespace()
    _, most_descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_descriptors, most_descriptors))

    print("workload   server   CPU s          range      MB  µs a trip  sdrv/this")
    for workload in options.workloads:
        samples: dict[str, list[Sample]] = {name: [] for name in options.servers}
        for _ in range(options.runs):
            for name, runs in samples.items():
                runs.append(measure(name, workload, options))
        report(workload, samples)


if __name__ == "__main__":
    main()
