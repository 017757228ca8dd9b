#!/usr/bin/env python3
"""Measures how fast sdrv launches and how far it scales. docs/performance.md has the method.

Whatever is compared takes turns, so that a busy machine weighs on all alike.
"""

import argparse
import os
import resource
import secrets
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "store"))

from compare import REPOSITORY, TEST_CACHE, enter_network_namespace
from large_worlds import measure_assembly, measure_heartbeats, measure_status
from launch_time import measure_launch
from real_clients import measure_clients
from soak import measure_soak

PARTS = {
    "launch": measure_launch,
    "assembly": measure_assembly,
    "heartbeats": measure_heartbeats,
    "status": measure_status,
    "clients": measure_clients,
    "soak": measure_soak,
}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--nodes", nargs="+", type=int, default=[2, 8], help="of each launch")
    parser.add_argument("--members", type=int, default=16_384, help="of the largest world")
    parser.add_argument("--clients", type=int, default=2_000, help="real processes in one world")
    parser.add_argument("--worlds", type=int, default=10_000, help="of the soak")
    parser.add_argument("--bin", type=Path, default=REPOSITORY / "build/dev/bin")
    parser.add_argument(
        "--python",
        type=Path,
        default=TEST_CACHE / "torch-2.14.1/bin/python",
        help="one with PyTorch; by default the one that tests/run installs",
    )
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    enter_network_namespace()
    # Else each run would search for free ports among the closed connections of those before.
    Path("/proc/sys/net/ipv4/tcp_max_tw_buckets").write_text("0")
    _, most_descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_descriptors, most_descriptors))
    os.environ["SDRV_TOKEN"] = secrets.token_hex(32)

    for part in options.parts:
        print(f"\n{part} (load {os.getloadavg()[0]:.1f})", flush=True)
        PARTS[part](options)


if __name__ == "__main__":
    main()
