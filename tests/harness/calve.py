"""The `calve` program that `CALVE_BIN` names: its commands, its servers, and sessions on them through ADBC."""

import json
import os
import re
import subprocess
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
from adbc_driver_flightsql import dbapi

from harness import services
from harness.process import environment, service
from harness.waiting import until


def binary() -> Path:
    if "CALVE_BIN" not in os.environ:
        raise RuntimeError("CALVE_BIN must name the calve executable; `make test` and `make bench` set it")
    return Path(os.environ["CALVE_BIN"]).resolve()


def cli(
    *args: str | Path,
    check: bool = True,
    stdin: str = "",
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
) -> subprocess.CompletedProcess[str]:
    """Runs `calve ARGS` to its end. With `check`, a failure raises an error that holds its standard error."""
    done = subprocess.run(
        [binary(), *args], input=stdin, capture_output=True, encoding="utf-8", env=environment(env), cwd=cwd
    )
    if check and done.returncode != 0:
        raise RuntimeError(f"calve {' '.join(map(str, args))} exited with {done.returncode}:\n{done.stderr}")
    return done


@dataclass(frozen=True)
class Session:
    """A connection whose current database is `database`."""

    connection: dbapi.Connection
    database: str

    def query(self, sql: str, parameters: Any = None) -> pa.Table:
        """Runs any statement and fetches its whole result."""
        with self.connection.cursor() as cursor:
            cursor.execute(sql, parameters)
            return cursor.fetch_arrow_table()

    def rows(self, sql: str, parameters: Any = None) -> list[tuple[Any, ...]]:
        return rows(self.query(sql, parameters))

    def run(self, script: str) -> None:
        """Runs statements that each end a line with a semicolon."""
        for statement in filter(str.strip, f"{script}\n".split(";\n")):
            self.query(statement)

    def append(self, table: str, data: pa.Table) -> None:
        """Adds rows to a table in one commit, by bulk ingest."""
        with self.connection.cursor() as cursor:
            cursor.adbc_ingest(table, data, mode="append")

    def metadata_location(self, table: str) -> str:
        [(information,)] = self.rows(f"SELECT SYSTEM$GET_ICEBERG_TABLE_INFORMATION('{table}')")
        return str(json.loads(information)["metadataLocation"])


def is_conflict(error: dbapi.Error) -> bool:
    """ADBC has no status for gRPC's ABORTED, and only names it in the message."""
    return "(Aborted; " in str(error)


def rows(table: pa.Table) -> list[tuple[Any, ...]]:
    return list(zip(*(column.to_pylist() for column in table.columns), strict=True))


@dataclass(frozen=True)
class Server:
    """A running `calve serve`, `calve coordinator` or `calve worker`."""

    url: str
    http: str
    log: Path
    process: subprocess.Popen[bytes]
    # That of `admin`, if the server was given one.
    password: str | None = None

    def connect(self, **options: Any) -> dbapi.Connection:
        if self.password is not None:
            options.setdefault("db_kwargs", {"username": "admin", "password": self.password})
        return dbapi.connect(self.url, autocommit=True, **options)

    @contextmanager
    def sign_in(self, user: str, password: str, database: str = "main") -> Iterator[Session]:
        with self.connect(db_kwargs={"username": user, "password": password}) as connection:
            session = Session(connection, database)
            if database != "main":
                session.query(f"USE {database}")
            yield session

    @contextmanager
    def session(self, database: str = "main") -> Iterator[Session]:
        """A new session in `database`, which is made if need be."""
        with self.connect() as connection:
            session = Session(connection, database)
            session.query(f"CREATE DATABASE IF NOT EXISTS {database}")
            session.query(f"USE {database}")
            yield session

    @contextmanager
    def running(self, statement: str, database: str = "main", **env: str) -> Iterator[subprocess.Popen[str]]:
        """Runs a statement, on the workers if there are any, in a client that is killed at the end of the block."""
        script = f"USE {database}; SET distribute = 'always'; {statement}"
        command: list[str | Path] = [binary(), "sql", "--url", self.url, script]
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=environment(env)
        ) as client:
            try:
                yield client
            finally:
                client.kill()

    def counter(self, name: str) -> float:
        """A counter of `/metrics`, summed over its labels."""
        without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with without_proxy.open(f"{self.http}/metrics", timeout=60) as response:
            lines = response.read().decode().splitlines()
        values = [float(line.split()[-1]) for line in lines if line.startswith((f"{name} ", f"{name}{{"))]
        if not values:
            raise LookupError(f"{self.http}/metrics has no {name}")
        return sum(values)

    def cpu_seconds(self) -> float:
        """Of all its threads so far. Like `peak_memory`, it needs Linux."""
        user, system = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    def peak_memory(self) -> int:
        """The most bytes that were resident."""
        [kibibytes] = re.findall(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{self.process.pid}/status").read_text())
        return int(kibibytes) * 1024


@contextmanager
def server(*args: str | Path, log: Path, env: Mapping[str, str] | None = None) -> Iterator[Server]:
    """Runs `calve ARGS` on free loopback ports for the length of the block."""
    with service(
        lambda ports: [binary(), *args, "--listen", f"127.0.0.1:{ports[0]}", "--http", f"127.0.0.1:{ports[1]}"],
        ports=2,
        ready="calve: listening on grpc",
        log=log,
        env=env,
    ) as running:
        grpc, http = running.ports
        url, web = ("grpc+tls", "https") if "--tls-cert" in args else ("grpc", "http")
        password = (env or {}).get("CALVE_ADMIN_PASSWORD")
        yield Server(f"{url}://127.0.0.1:{grpc}", f"{web}://127.0.0.1:{http}", log, running.process, password)


@contextmanager
def nodes(
    etcd: str,
    warehouse: str | Path,
    logs: Path,
    workers: int,
    threads: int,
    *options: str | Path,
    env: Mapping[str, str] | None = None,
) -> Iterator[list[Server]]:
    """Runs a coordinator, which comes first, and workers, each with `threads` threads and `options`."""
    coordinator: list[str | Path] = ["coordinator", "--warehouse", warehouse]
    worker: list[str | Path] = ["worker"]
    shared = ["--etcd", etcd, "--threads", str(threads), *options]
    with ExitStack() as stack:
        servers = [
            stack.enter_context(server(*role, *shared, log=logs / f"node-{n}.log", env=env))
            for n, role in enumerate([coordinator] + [worker] * workers)
        ]
        with servers[0].session() as session:
            until("the workers to be listed", lambda: len(session.rows("SHOW WORKERS")) == workers)
        yield servers
        # Workers leave the list at once only if they are asked to stop.
        for each in servers:
            each.process.terminate()
        for each in servers:
            each.process.wait()


@dataclass(frozen=True)
class Cluster:
    coordinator: Server
    workers: list[Server]
    s3: services.S3
    etcd: str

    def second_coordinator(self, log: Path, env: Mapping[str, str] | None = None) -> AbstractContextManager[Server]:
        return _coordinator(self.etcd, self.s3, log, self.coordinator.password, env)


def _coordinator(
    etcd: str, s3: services.S3, log: Path, password: str | None, env: Mapping[str, str] | None
) -> AbstractContextManager[Server]:
    env = s3.env | ({} if password is None else {"CALVE_ADMIN_PASSWORD": password}) | dict(env or {})
    return server("coordinator", "--etcd", etcd, "--warehouse", f"s3://{s3.bucket}/warehouse", log=log, env=env)


@contextmanager
def cluster(
    folder: Path, workers: int = 2, password: str | None = None, env: Mapping[str, str] | None = None
) -> Iterator[Cluster]:
    """Runs etcd, an S3 server that holds the warehouse, a coordinator and workers. Their logs are in `folder`."""
    with ExitStack() as stack:
        etcd = stack.enter_context(services.etcd(folder))
        s3 = stack.enter_context(services.s3(folder))
        coordinator = stack.enter_context(_coordinator(etcd, s3, folder / "coordinator.log", password, env))
        worker = ("worker", "--threads", "2", "--etcd", etcd)
        logs = [folder / f"worker-{n}.log" for n in range(workers)]
        running = [stack.enter_context(server(*worker, log=log, env=s3.env)) for log in logs]
        yield Cluster(coordinator, running, s3, etcd)
