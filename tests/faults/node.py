"""A process that can be killed, paused and started again at the same address."""

import signal
import socket
import subprocess
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from harness.process import PATIENCE_SECONDS, Command, environment
from harness.waiting import until


@contextmanager
def reserved_address() -> Iterator[str]:
    """A loopback address that no stranger is given while its server is down.

    Linux lets a server listen on a port to which another socket is only bound, if both set SO_REUSEADDR.
    """
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        yield f"127.0.0.1:{holder.getsockname()[1]}"


class Node:
    def __init__(self, log: Path, command: Command, ready: str, env: Mapping[str, str] | None = None) -> None:
        self.name, self.log = log.stem, log
        # What a load balancer's health check would say.
        self.is_serving = False
        self._command, self._ready, self._env = command, ready.encode(), environment(env)
        self._process: subprocess.Popen[bytes] | None = None
        self._log_start = 0
        self._lock, self._is_closed = threading.Lock(), False

    def launch(self) -> None:
        with self._lock, self.log.open("ab") as output:
            if self._is_closed:
                raise RuntimeError(f"{self.name} is closed")
            self._log_start = output.tell()
            self._process = subprocess.Popen(
                self._command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=self._env
            )

    def wait_until_ready(self) -> None:
        """Like a supervisor, this launches the process again if it gives up on a service that it needs to start."""

        def is_ready() -> bool:
            if self._process is None or self._process.poll() is not None:
                self.launch()
            return self._ready in self.log.read_bytes()[self._log_start :]

        self.is_serving = until(f"{self.name} to start: see {self.log}", is_ready)

    def start(self) -> None:
        self.launch()
        self.wait_until_ready()

    def kill(self) -> None:
        self._signal(signal.SIGKILL).wait()

    def terminate(self) -> None:
        self._signal(signal.SIGTERM).wait(PATIENCE_SECONDS)

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._signal(signal.SIGCONT)
            self.is_serving = True

    def running(self) -> subprocess.Popen[bytes]:
        """Raises an error if the process has ended, which a restart would otherwise hide."""
        if self._process is None or self._process.poll() is not None:
            raise RuntimeError(f"{self.name} ended by itself: see {self.log}")
        return self._process

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            if self._process is not None:
                self._process.kill()
                self._process.wait()

    def _signal(self, number: signal.Signals) -> subprocess.Popen[bytes]:
        process = self.running()
        self.is_serving = False
        process.send_signal(number)
        return process
