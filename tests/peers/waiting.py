"""Waits for what another process brings about."""

import time

from harness.process import PATIENCE_SECONDS


def until(condition):
    """Gives the condition's first true value."""
    deadline = time.monotonic() + PATIENCE_SECONDS / 3
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
    return value
