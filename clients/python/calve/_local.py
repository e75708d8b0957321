"""The `calve serve` behind a connection to a folder."""

import logging
import os
import secrets
import signal
import subprocess
import threading
from importlib import metadata
from pathlib import Path
from typing import IO, ClassVar

from calve._errors import failure

_READY = "calve: listening on grpc://"
# Settings for a server that others reach, or for a client.
_NOT_INHERITED = ("CALVE_ADMIN_PASSWORD", "CALVE_TLS_", "CALVE_OIDC_", "CALVE_INSECURE")


class LocalServer:
    """Shared by a process's connections to one folder.

    It stops when its standard input closes, so also if this process is killed. Other users of the machine can reach its
    port, so it asks for a password, which only this process knows.
    """

    _running: ClassVar[dict[tuple[int, Path], "LocalServer"]] = {}
    # A connection that is collected releases its server, which can happen while this thread holds the lock.
    _lock = threading.RLock()

    def __init__(self, folder: Path) -> None:
        self.password = secrets.token_urlsafe()
        self._key = (os.getpid(), folder)
        self._users = 0
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(_NOT_INHERITED)}
        ports = ["--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"]
        try:
            self._process = subprocess.Popen(
                [_program(), "serve", f"--warehouse={folder}", *ports, "--stop-with-stdin"],
                env=inherited | {"CALVE_ADMIN_PASSWORD": self.password},
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                encoding="utf-8",
                errors="replace",
                # Ctrl-C in a terminal or a notebook is for the statement, and not for the server.
                start_new_session=True,
            )
        except OSError as error:
            raise failure(f"cannot start {error.filename}: {error.strerror}") from None
        try:
            self.address = self._wait_until_ready(folder)
        except BaseException:
            self._process.kill()
            self._process.communicate()
            raise

    @classmethod
    def acquire(cls, folder: Path) -> "LocalServer":
        with cls._lock:
            server = cls._running.get((os.getpid(), folder))
            if server is None or server._process.poll() is not None:
                server = cls._running[os.getpid(), folder] = cls(folder)
            server._users += 1
            return server

    def release(self) -> None:
        """The last user waits until the server has finished its jobs and ended."""
        with self._lock:
            self._users -= 1
            if self._users > 0 or self._key[0] != os.getpid():
                return
            if self._running.get(self._key) is self:
                del self._running[self._key]
        # A signal, since a child that this process has forked holds the pipe open too.
        self._process.terminate()
        self._process.wait()
        if self._process.stdin is not None:
            self._process.stdin.close()

    def _wait_until_ready(self, folder: Path) -> str:
        cause = "it ended without a word"
        for line in self._process.stderr or ():
            if line.startswith(_READY):
                threading.Thread(target=_pass_on, args=(self._process.stderr,), daemon=True).start()
                return line.removeprefix(_READY).strip()
            if line.startswith("error: "):
                cause = line.removeprefix("error: ").strip()
        if self._process.wait() == -signal.SIGILL:
            cause = "this build of Calve needs a processor with AVX2"
        raise failure(f"cannot open the warehouse {folder}: {cause}")


def _pass_on(log: IO[str]) -> None:
    """The server's warnings go to the logger `calve`."""
    with log:
        for line in log:
            if line != "calve: stopping\n":
                logging.getLogger("calve").warning("%s", line.rstrip())


def _program() -> str:
    """The program that was installed with this module, even if its environment is not on the PATH."""
    if named := os.environ.get("CALVE_BIN"):
        return named
    try:
        files = metadata.files("calve") or []
    except metadata.PackageNotFoundError:
        files = []
    return next((str(file.locate()) for file in files if file.parts[-2:] == ("bin", "calve")), "calve")
