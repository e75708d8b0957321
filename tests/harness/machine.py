"""Calve on a `Disk`, as a machine that is switched on for one script and then dies, during the script or after it."""

import base64
import json
import subprocess
import tempfile
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import calve
from harness.disk import Disk, Part, Step, Tree
from harness.process import PATIENCE_SECONDS, environment
from harness.waiting import until

Keys = dict[bytes, bytes]


@dataclass(frozen=True)
class Image:
    """All that outlasts the processes: the disk, and what etcd holds."""

    tree: Tree
    keys: Keys


@dataclass(frozen=True)
class Run:
    # The rows of each query that was answered.
    results: list[list[dict[str, Any]]]
    # Empty unless a statement failed.
    error: str
    crash: Step | None


class Embedded:
    """`calve sql --warehouse`, whose store is SQLite on the same disk."""

    def __init__(self, disk: Disk) -> None:
        self.disk = disk
        self.warehouse = disk.root / "warehouse"

    def load(self, image: Image) -> None:
        self.disk.load(image.tree)

    def keys(self) -> Keys:
        return {}

    def run(self, script: str, crash_at: tuple[Part, int] | None = None) -> Run:
        """Starts Calve, runs `script` until it ends or crashes, and kills every process."""
        with self._started() as (target, env), tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
            if crash_at is not None:
                self.disk.crash_at(*crash_at)
            command: list[str | Path] = [calve.binary(), "sql", *target, "--format=json", script]
            client = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=out, stderr=err, env=environment(env))
            try:
                until(
                    f"the end of {script}",
                    lambda: client.poll() is not None or self.disk.crash() is not None,
                    pause=0.004,
                )
                code, crash = client.poll(), self.disk.crash()
                if crash is not None and crash.action == "sent":
                    token = crash.detail.encode()
                    until(
                        f"{crash.detail} in etcd", lambda: any(key.endswith(token) for key in self.keys()), pause=0.004
                    )
            finally:
                client.kill()
                client.wait()
            out.seek(0)
            err.seek(0)
            results = [json.loads(line) for line in out if line.endswith(b"\n")]
            return Run(results, f"exit code {code}: {err.read().decode()}" if code else "", crash)

    @contextmanager
    def _started(self) -> Iterator[tuple[list[str], dict[str, str]]]:
        """Gives the arguments and the environment of `calve sql`."""
        yield ["--warehouse", str(self.warehouse)], self.disk.env


class Clustered(Embedded):
    """A coordinator and a worker that share the disk and die together. Their etcd stays up."""

    def __init__(self, disk: Disk, etcd: str, logs: Path) -> None:
        super().__init__(disk)
        self._etcd, self._logs = etcd, logs

    def load(self, image: Image) -> None:
        super().load(image)
        self._call("deleterange", _EVERY_KEY)
        puts = [{"request_put": {"key": _text(key), "value": _text(value)}} for key, value in image.keys.items()]
        self._call("txn", {"success": puts})

    def keys(self) -> Keys:
        """Those without a lease, which is what is left once the dead processes' leases have lapsed."""
        pairs = [pair for pair in self._call("range", _EVERY_KEY).get("kvs", []) if "lease" not in pair]
        return {base64.b64decode(pair["key"]): base64.b64decode(pair.get("value", "")) for pair in pairs}

    @contextmanager
    def _started(self) -> Iterator[tuple[list[str], dict[str, str]]]:
        etcd, env, logs = ("--etcd", self._etcd), self.disk.env, self._logs
        with (
            calve.server(
                "coordinator", *etcd, "--warehouse", self.warehouse, log=logs / "coordinator.log", env=env
            ) as coordinator,
            calve.server("worker", *etcd, log=logs / "worker.log", env=env),
        ):
            yield ["--url", coordinator.url], {}

    def _call(self, method: str, request: dict[str, Any]) -> Any:
        without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with without_proxy.open(
            f"{self._etcd}/v3/kv/{method}", json.dumps(request).encode(), PATIENCE_SECONDS
        ) as reply:
            return json.load(reply)


def _text(data: bytes) -> str:
    return base64.b64encode(data).decode()


_EVERY_KEY = {"key": _text(b"\0"), "range_end": _text(b"\0")}
