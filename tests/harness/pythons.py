"""Python interpreters with real frameworks, from conda-forge, made on first use."""

import fcntl
import functools
import shutil
import subprocess
from pathlib import Path

from harness.paths import CACHE, REPOSITORY
from harness.requirements import require

NEWEST_TORCH = "torch-2.14.1"
PACKAGES = {
    NEWEST_TORCH: ["pytorch-cpu=2.14.1", "numpy", "accelerate", "lightning", "submitit"],
    "torch-2.9.1": ["pytorch-cpu=2.9.1", "numpy"],
    "torch-2.4.1": ["pytorch-cpu=2.4.1", "numpy"],
    "torch-2.1.2": ["pytorch-cpu=2.1.2", "numpy<2"],
    "torch-1.13.1": ["pytorch-cpu=1.13.1", "numpy<2"],
    "jax": ["jax", "jaxlib=*=cpu*"],  # Its libraries conflict with the newest PyTorch's.
}
# This build crashes with Python's own allocator.
VARIABLES = {"torch-2.1.2": {"PYTHONMALLOC": "malloc"}}


def conda_python(name):
    """The interpreter of an environment in PACKAGES. Skips the test if there is no conda."""
    python = _find_or_create(name)
    require(python, f"needs micromamba or conda for {' '.join(PACKAGES[name])}")
    return python


def any_torch_python():
    """The newest PyTorch, else Debian's."""
    python = _find_or_create(NEWEST_TORCH) or _debian_torch()
    require(python, "needs micromamba, conda or Debian's python3-torch")
    return python


@functools.cache
def _find_or_create(name):
    prefix = CACHE / name
    python = prefix / "bin/python"
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Parallel workers want the same environment.
        # The history names the packages only once all of them are in place.
        history = prefix / "conda-meta/history"
        if python.exists() and history.exists() and history.stat().st_size > 0:
            return python
        if not (shutil.which("micromamba") or shutil.which("conda")):
            return None
        shutil.rmtree(prefix, ignore_errors=True)
        subprocess.run([REPOSITORY / "deploy/conda-create", prefix, *PACKAGES[name]], check=True)
    return python


@functools.cache
def _debian_torch():
    python = Path("/usr/bin/python3")
    probe = subprocess.run([python, "-c", "import torch"], capture_output=True, check=False)
    return python if probe.returncode == 0 else None
