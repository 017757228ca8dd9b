"""Drives the real sdrv programs from pytest. The fixtures are in tests/conftest.py."""

from harness.host import Host, Server
from harness.network import Network
from harness.paths import BIN, REPOSITORY, SANITIZED
from harness.process import Process
from harness.requirements import require, require_programs, require_root
from harness.slurm import Cluster, Job
from harness.waiting import PATIENCE, wait_for

__all__ = [
    "BIN",
    "PATIENCE",
    "REPOSITORY",
    "SANITIZED",
    "Cluster",
    "Host",
    "Job",
    "Network",
    "Process",
    "Server",
    "require",
    "require_programs",
    "require_root",
    "wait_for",
]
