"""Where the tests find the sources, the programs under test and their downloads."""

import os
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("SDRV_BIN") or REPOSITORY / "build/dev/bin").resolve()
SANITIZED = BIN.parent.name == "sanitize"
CACHE = Path(os.environ.get("SDRV_TEST_CACHE") or Path.home() / ".cache/sdrv-tests")
SYSTEM_PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"
