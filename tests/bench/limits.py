"""Work that is far larger than the memory limit, on `calve serve` and on a cluster: its answers and its peak memory."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq

from bench import suites
from bench.report import Figure, mebibytes, print_table
from bench.setting import Setting, WrongAnswerError
from harness import calve, services, tpch

# How many times the limit each side of the join and of the MERGE must be, as plain Arrow data.
TIMES = 4
KEYS = ["l_orderkey", "l_linenumber"]
ON_KEYS = " AND ".join(f"t.{key} = s.{key}" for key in KEYS)

# A piece of work, which fails if its answer is wrong.
Work = Callable[[calve.Session], None]


def measure(setting: Setting) -> list[Figure]:
    with suites.suite(setting) as suite:
        return _measure(setting, suite, setting.memory << 20)


def _measure(setting: Setting, suite: suites.Suite, limit: int) -> list[Figure]:
    warehouse = setting.scratch / "limits"
    limited: list[str | Path] = ["--memory-limit", str(limit), "--spill-dir", setting.scratch / "spill"]
    works: dict[str, Work] = {suite.name: partial(_queries, suite), **_large_joins(setting, limit)}
    suites.load(suite, *setting.calve_options(warehouse), *limited)

    @contextmanager
    def alone() -> Iterator[list[calve.Server]]:
        with calve.server("serve", *setting.calve_options(warehouse), *limited, log=setting.scratch / "log") as server:
            yield [server]

    rows = [_run(name, "`calve serve`", alone, work) for name, work in works.items()]
    with services.etcd(setting.scratch) as etcd:
        calve.cli("backup", setting.scratch / "backup", "--warehouse", warehouse)
        calve.cli("restore", setting.scratch / "backup", "--etcd", etcd)
        cluster = partial(calve.nodes, etcd, warehouse, setting.scratch, 2, max(1, setting.threads // 2), *limited)
        rows += [_run(name, "two workers", cluster, work) for name, work in works.items()]
    print_table(
        f"With a memory limit of {mebibytes(limit)} MiB on each process",
        ["Work", "On", "Seconds", "MiB that joins spilled", "Peak resident MiB"],
        [
            [name, on, f"{seconds:.0f}", mebibytes(spilled), mebibytes(peak)]
            for name, on, seconds, spilled, peak in rows
        ],
    )
    return [Figure(f"{name}, on {on}", "peak memory / limit", peak / limit, 1.5) for name, on, _, _, peak in rows]


def _run(
    name: str, on: str, start: Callable[[], AbstractContextManager[list[calve.Server]]], work: Work
) -> tuple[str, str, float, int, int]:
    with start() as servers, servers[0].session() as session:
        started = time.perf_counter()
        work(session)
        seconds = time.perf_counter() - started
        spilled = sum(int(server.counter("calve_join_spilled_bytes_total")) for server in servers)
        return name, on, seconds, spilled, max(server.peak_memory() for server in servers)


def _queries(suite: suites.Suite, session: calve.Session) -> None:
    for number, question in suite.questions.items():
        if difference := question.difference(session.query(question.text)):
            raise WrongAnswerError(f"query {number}: {difference}")


def _large_joins(setting: Setting, limit: int) -> dict[str, Work]:
    """Both compare every column of `lineitem` with a changed copy, so that neither side can be made narrow."""
    files = tpch.files(setting.data, "lineitem")
    sample = pq.ParquetFile(files[0]).read_row_group(0)
    others = [name for name in sample.column_names if name not in KEYS]
    wanted = -(-TIMES * limit * sample.num_rows // sample.nbytes)
    with setting.duckdb() as duck:
        duck.read_parquet(list(map(str, files))).create_view("lineitem")
        [(total, highest)] = duck.execute("SELECT count(*), max(l_orderkey) FROM lineitem").fetchall()
        part = f"FROM lineitem WHERE l_orderkey <= {highest * wanted * 101 // total // 100}"
        [(count, changed)] = duck.execute(f"SELECT count(*), count_if(l_partkey % 100 = 0) {part}").fetchall()
    if count < wanted:
        raise ValueError(f"lineitem is less than {TIMES} times the memory limit; raise --scale")

    kept = ", ".join(name for name in sample.column_names if name != "l_suppkey")
    source = f"(SELECT {kept}, CASE WHEN l_partkey % 100 = 0 THEN -1 ELSE l_suppkey END AS l_suppkey {part})"
    differs = " OR ".join(f"t.{name} <> s.{name}" for name in others)

    def expect(found: object, expected: object) -> None:
        if found != expected:
            raise WrongAnswerError(f"{found} is not {expected}")

    def join(session: calve.Session) -> None:
        totals = f"count(*), count(CASE WHEN {differs} THEN 1 END)"
        expect(session.rows(f"SELECT {totals} FROM lineitem t JOIN {source} s ON {ON_KEYS}"), [(count, changed)])

    def merge(session: calve.Session) -> None:
        session.query("CREATE OR REPLACE TABLE target CLONE lineitem")
        session.query("ALTER TABLE target SET ENABLE_ICEBERG_MERGE_ON_READ = TRUE")
        update = f"WHEN MATCHED AND ({differs}) THEN UPDATE SET l_suppkey = s.l_suppkey"
        insert = f"WHEN NOT MATCHED THEN INSERT VALUES ({', '.join(f's.{name}' for name in sample.column_names)})"
        session.query(f"MERGE INTO target t USING {source} s ON {ON_KEYS} {update} {insert}")
        expect(
            session.rows("SELECT count(*), count(CASE WHEN l_suppkey = -1 THEN 1 END) FROM target"), [(total, changed)]
        )

    return {f"A join of {count:,} rows": join, "A MERGE of the same": merge}
