"""Waiting for an event, in place of sleeping."""

import os
import time

# Seconds. Only a failing test waits this long, so it allows for a heavily loaded machine.
PATIENCE = int(os.environ.get("SDRV_TEST_PATIENCE", "120"))


def wait_for(condition, what, timeout=PATIENCE):
    """Returns the first true value of `condition()`.

    `what` completes "timed out waiting for": a string, or a function that returns one.
    """
    deadline = time.monotonic() + timeout
    pause = 0.005
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"timed out waiting for {what() if callable(what) else what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return value
