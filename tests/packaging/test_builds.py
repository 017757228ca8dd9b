"""The builds in docs/install.md, from a clone of the last commit, as a user without root."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness import REPOSITORY, require_programs, require_root
from harness.installed import assert_runs_the_main_job, assert_whole
from harness.manual import section, shell_blocks

NOBODY = 65534


@pytest.fixture
def home():
    """Not below pytest's own folder, which only root may enter."""
    require_root("changing to another user")
    with tempfile.TemporaryDirectory() as directory:
        yield Path(directory)


@pytest.mark.parametrize("heading", ["From source", "With conda"])
def test_a_build_installs_in_a_home_and_runs_the_main_job(home, cluster, torch_python, heading):
    (commands,) = shell_blocks(section("docs/install.md", heading))
    require_programs("git", *(["micromamba"] if "micromamba" in commands else []))
    subprocess.run(["git", "clone", "-q", REPOSITORY.as_uri(), home / "clone"], check=True)
    subprocess.run(["chown", "-R", f"{NOBODY}", home], check=True)

    env = {**os.environ, "HOME": str(home), "PATH": "/usr/local/bin:/usr/bin:/bin"}
    as_nobody = {"user": NOBODY, "group": NOBODY, "extra_groups": []}
    subprocess.run(["bash", "-ec", commands], cwd=home / "clone", env=env, check=True, **as_nobody)
    shutil.rmtree(home / "clone")

    assert_whole(home / ".local")
    assert_runs_the_main_job(cluster, home / ".local")
