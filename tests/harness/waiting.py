"""Waits for a condition rather than for a time, so that a slow machine only makes a run longer."""

import time
from collections.abc import Callable
from typing import TypeVar

from harness.process import PATIENCE_SECONDS

T = TypeVar("T")


def until(what: str, attempt: Callable[[], T | None], seconds: float = PATIENCE_SECONDS, pause: float = 0.1) -> T:
    """The first true value that `attempt` gives."""
    deadline = time.monotonic() + seconds
    while not (value := attempt()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds:.0f} s in vain for {what}")
        time.sleep(pause)
    return value
