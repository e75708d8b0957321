"""The time and the memory of one whole `calve` command."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from harness import calve
from harness.process import environment

# A child's peak memory counts what its parent held at the fork, so a small process stands between us and Calve.
LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=sys.stderr, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_memory: int


def cost(*args: str | Path) -> Cost:
    command: list[str | Path] = [sys.executable, "-c", LAUNCHER, calve.binary(), *args]
    done = subprocess.run(command, capture_output=True, text=True, env=environment())
    if done.returncode != 0:
        raise RuntimeError(f"calve {args[0]} failed:\n{done.stderr}")
    seconds, peak = done.stdout.split()
    # Linux counts in KiB, macOS in bytes.
    return Cost(float(seconds), int(peak) * (1 if sys.platform == "darwin" else 1024))
