"""One-row commits: INSERTs through ADBC into a cluster on etcd, beside PyIceberg's appends on its SQLite catalog."""

import statistics
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import duckdb
import pyarrow as pa
from adbc_driver_manager import AdbcStatement
from pyiceberg.catalog.sql import SqlCatalog

from bench.report import Figure, print_table
from bench.setting import Setting, WrongAnswerError
from harness import calve, services

CLIENTS = 32
SCHEMA = pa.schema({"id": pa.int64(), "note": pa.string()})

# Commits the row with the given id.
Writer = Callable[[int], None]


@dataclass(frozen=True)
class Run:
    seconds: float
    latencies: list[float]
    client_cpu: float
    server_cpu: float

    @property
    def rate(self) -> float:
        return len(self.latencies) / self.seconds


def measure(setting: Setting) -> list[Figure]:
    each = max(2, setting.commits // 100)
    catalog = SqlCatalog("peer", uri=f"sqlite:///{setting.scratch}/peer.db", warehouse=setting.scratch.as_uri())
    catalog.create_namespace("peer")
    with (
        services.etcd(setting.scratch) as etcd,
        calve.nodes(etcd, setting.scratch / "warehouse", setting.scratch, 1, setting.threads) as servers,
        servers[0].session() as db,
        setting.duckdb() as duck,
    ):

        def append(table: str) -> Run:
            target = catalog.create_table(("peer", table), SCHEMA)
            run = _time([lambda n: target.append(pa.table([[n], [f"row {n}"]], schema=SCHEMA))], range(each), [])
            _check(duck, target.metadata_location, each)
            return run

        def insert(table: str, clients: int, ids: range) -> Run:
            db.query(f"CREATE TABLE IF NOT EXISTS {table} (id BIGINT, note STRING)")
            with ExitStack() as stack:
                writers = [stack.enter_context(_client(servers[0], table)) for _ in range(clients)]
                run = _time(writers, ids, servers)
            _check(duck, db.metadata_location(table), ids.stop)
            return run

        def insert_aged(n: int) -> Run:
            return insert("aged", 1, range(setting.commits + n * each, setting.commits + (n + 1) * each))

        insert("aged", 1, range(setting.commits))
        works: dict[str, Callable[[int], Run]] = {
            "PyIceberg, one writer": lambda n: append(f"peer_{n}"),
            f"Calve, {CLIENTS} clients": lambda n: insert(f"shared_{n}", CLIENTS, range(CLIENTS * each)),
            "Calve, one client": lambda n: insert(f"new_{n}", 1, range(each)),
            f"The same after {setting.commits:,} commits": insert_aged,
        }
        # They take turns, so that a busy moment does not fall on one alone.
        rounds = [{name: work(n) for name, work in works.items()} for n in range(1 + setting.runs)]

    rates = {name: statistics.median(runs[name].rate for runs in rounds[1:]) for name in works}
    print_table(
        f"One-row commits, {each} from each client in a run: the first run, then {setting.runs} more",
        ["Writers", "First, a second", "Median, a second", "p50 ms", "p99 ms", "Client CPU ms", "Calve's CPU ms"],
        [
            [name, f"{rounds[0][name].rate:.1f}", f"{rates[name]:.1f}", *_milliseconds([r[name] for r in rounds[1:]])]
            for name in works
        ],
    )
    peer, shared, alone, aged = rates.values()
    beside = "rate / one PyIceberg writer's"
    return [
        Figure(f"Commits from {CLIENTS} clients", beside, shared / peer, 25, floor=True),
        Figure("Commits from one client", beside, alone / peer, 5, floor=True),
        Figure(f"Commits after {setting.commits:,}", "time / on a new table", alone / aged, 1.5),
    ]


@contextmanager
def _client(server: calve.Server, table: str) -> Iterator[Writer]:
    """A cursor would prepare each statement and fetch its result. This is one call, made outside Python's lock."""
    with server.connect() as connection, AdbcStatement(connection.adbc_connection) as statement:

        def insert(n: int) -> None:
            statement.set_sql_query(f"INSERT INTO {table} VALUES ({n}, 'row {n}')")
            statement.execute_update()

        yield insert


def _time(writers: Sequence[Writer], ids: range, servers: Sequence[calve.Server]) -> Run:
    ready = threading.Barrier(len(writers))

    def write(writer: Writer, own: range) -> list[float]:
        ready.wait()
        latencies = []
        for n in own:
            sent = time.perf_counter()
            writer(n)
            latencies.append(time.perf_counter() - sent)
        return latencies

    def clocks() -> tuple[float, float, float]:
        return time.perf_counter(), time.process_time(), sum(server.cpu_seconds() for server in servers)

    with ThreadPoolExecutor(len(writers)) as pool:
        before = clocks()
        shares = list(pool.map(write, writers, (ids[n :: len(writers)] for n in range(len(writers)))))
        seconds, client, server = (now - then for now, then in zip(clocks(), before, strict=True))
    return Run(seconds, [latency for share in shares for latency in share], client, server)


def _check(duck: duckdb.DuckDBPyConnection, location: str, rows: int) -> None:
    right = f"count(DISTINCT id) FILTER (id < {rows} AND note = 'row ' || id)"
    found = duck.execute(f"SELECT count(*), {right} FROM iceberg_scan('{location}')").fetchone()
    if found != (rows, rows):
        raise WrongAnswerError(f"after {rows} commits, (all rows, right ones) is {found} in {location}")


def _milliseconds(runs: list[Run]) -> list[str]:
    """Of one commit: two percentiles of its time, and its mean CPU time on either side."""
    latencies = [latency for run in runs for latency in run.latencies]
    percentiles = statistics.quantiles(latencies, n=100, method="inclusive")
    cpu = [sum(run.client_cpu for run in runs), sum(run.server_cpu for run in runs)]
    seconds = [percentiles[49], percentiles[98], *(total / len(latencies) for total in cpu)]
    return [f"{1000 * each:.2f}" if each else "" for each in seconds]
