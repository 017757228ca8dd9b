"""The time that a launcher adds to bare srun, on a real Slurm cluster in network namespaces."""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from rig import REPOSITORY
from scale.figures import show

MINICLUSTER = REPOSITORY / "tests/cluster/minicluster"
TRAINER = ["date", "+%s.%N"]
STAMP_AND_RUN = ["sh", "-c", 'date +%s.%N; exec "$@"', "sh"]
# srun's own jitter is as large as what sdrv adds, so those two need more samples than torchrun.
QUICK_SAMPLES_PER_RUN = 8
PATIENCE_SECONDS = 600


class Allocation:
    """All nodes of a cluster, held so that no launch waits for the scheduler."""

    def __init__(self, nodes: int, env: dict[str, str]) -> None:
        self.nodes = nodes
        self.env = env
        self.run("salloc", "--quiet", "--no-shell", "--exclusive", f"--nodes={nodes}")
        self.job = self.run("squeue", "--noheader", "--format=%A").strip()

    def run(self, *command: str | Path) -> str:
        """Keeps stderr for a failure: torchrun warns of its own shutdown in most launches."""
        result = subprocess.run(
            [MINICLUSTER, "run", *command],
            env=self.env,
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS,
        )
        if result.returncode != 0:
            sys.exit(result.stderr)
        return result.stdout

    def time_launch(self, *launcher: str | Path) -> float:
        """Milliseconds from the call of srun until the last trainer has read the clock."""
        # Bound, the tasks of all nodes would share this machine's first core.
        srun = ["srun", f"--jobid={self.job}", f"--nodes={self.nodes}", "--cpu-bind=none"]
        began, *starts = map(float, self.run(*STAMP_AND_RUN, *srun, *launcher, *TRAINER).split())
        assert len(starts) == self.nodes
        return (max(starts) - began) * 1e3


@contextlib.contextmanager
def allocation(nodes: int) -> Iterator[Allocation]:
    with tempfile.TemporaryDirectory() as state:
        env = {**os.environ, "SDRV_STATE_DIR": state}
        env.setdefault("MINICLUSTER_NAME", f"scale{os.getpid()}")
        del env["SDRV_TOKEN"]  # Most users rely on the key in the state directory.
        try:
            up: list[str | Path] = [MINICLUSTER, "up", str(nodes)]
            subprocess.run(up, env=env, stdout=subprocess.DEVNULL, check=True)
            yield Allocation(nodes, env)
        finally:
            subprocess.run([MINICLUSTER, "down"], env=env, check=True)


def measure_launch(options: argparse.Namespace) -> None:
    for nodes in options.nodes:
        torchrun = [options.python.with_name("torchrun"), f"--nnodes={nodes}", "--no-python"]
        torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=node1"]
        bare, ours, theirs = [], [], []
        with allocation(nodes) as job:
            for _ in range(options.runs):
                for _ in range(QUICK_SAMPLES_PER_RUN):
                    bare.append(job.time_launch())
                    ours.append(job.time_launch(options.bin / "sdrv-client", "--"))
                theirs.append(job.time_launch(*torchrun))

        show(f"{nodes} nodes, bare srun", bare, "ms")
        show(f"{nodes} nodes, with sdrv-client", ours, "ms")
        show(f"{nodes} nodes, with torchrun", theirs, "ms")
        we_add, they_add = (median(samples) - median(bare) for samples in (ours, theirs))
        show(f"{nodes} nodes, sdrv-client adds", [we_add], "ms")
        show(f"{nodes} nodes, torchrun adds", [they_add], "ms")
        show(f"{nodes} nodes, sdrv's share of that", [100 * we_add / they_add], "%", "target 1")
