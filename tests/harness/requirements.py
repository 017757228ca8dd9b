"""What a test needs from the machine. A test that lacks it is skipped, which CI forbids."""

import os
import shutil

import pytest

from harness.paths import SYSTEM_PATH


def require(condition, reason):
    __tracebackhide__ = True
    if not condition:
        pytest.skip(reason)


def require_root(purpose):
    require(os.geteuid() == 0, f"needs root for {purpose}")


def require_programs(*names):
    missing = [name for name in names if not shutil.which(name, path=SYSTEM_PATH)]
    require(not missing, f"needs {', '.join(missing)}, which tests/run installs")
