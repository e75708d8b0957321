"""Child processes that end with their `with` block, and where their programs are found."""

import os
import shutil
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

TOOLS = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "calve" / "tools"
ATTEMPTS = 5
# Only a hung process takes this long, even on a busy machine.
PATIENCE_SECONDS = 300

Command = Sequence[str | Path]


def find(program: str) -> str:
    """The path of a program that `scripts/tools.sh` installs."""
    path = shutil.which(program, path=TOOLS / "bin") or shutil.which(program)
    if path is None:
        raise FileNotFoundError(f"{program} is not installed: run `scripts/tools.sh {program}`")
    return path


def environment(extra: Mapping[str, str] | None = None) -> dict[str, str]:
    """Our environment and `extra`, without the settings that could point a child at the user's own data.

    A server's tables change by themselves only with `upkeep` among `extra`.
    """
    own = ("AWS_", "CALVE_", "ETCD_", "MINIO_")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(own)}
    return inherited | {"CALVE_NO_UPKEEP": "true"} | dict(extra or {})


def upkeep(delay: str = "30s", orphan_age: str = "3d") -> dict[str, str]:
    return {"CALVE_NO_UPKEEP": "false", "CALVE_UPKEEP_DELAY": delay, "CALVE_ORPHAN_AGE": orphan_age}


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


@dataclass(frozen=True)
class Service:
    process: subprocess.Popen[bytes]
    ports: list[int]


@contextmanager
def service(
    command: Callable[[list[int]], Command], *, ports: int, ready: str, log: Path, env: Mapping[str, str] | None = None
) -> Iterator[Service]:
    """Runs `command(ports)` for the length of the block, which starts once it prints `ready`.

    Someone else may take a port between its choice and the service's bind. The service then ends, and is tried again
    on other ports. Readiness comes from its own output, since a stranger could answer a probe.
    """
    log.parent.mkdir(parents=True, exist_ok=True)
    for _ in range(ATTEMPTS):
        chosen = free_ports(ports)
        with log.open("w") as output:
            process = subprocess.Popen(
                command(chosen), stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=environment(env)
            )
        try:
            if _prints(process, ready, log):
                yield Service(process, chosen)
                return
        finally:
            process.kill()
            process.wait()
    raise RuntimeError(f"{process.args!r} ended at start-up {ATTEMPTS} times, last with:\n{log.read_text()[-4000:]}")


def _prints(process: subprocess.Popen[bytes], text: str, log: Path) -> bool:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while process.poll() is None:
        if text.encode() in log.read_bytes():
            return True
        if time.monotonic() > deadline:
            raise TimeoutError(f"{process.args!r} did not print {text!r}: see {log}")
        time.sleep(0.02)
    return False
