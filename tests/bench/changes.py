"""DELETE, UPDATE and MERGE on `lineitem`, merge-on-read: `calve serve` beside Trino and Spark, one after the other."""

import shutil
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import duckdb
import pyarrow.parquet as pq

from bench.command import cost
from bench.report import Figure, mebibytes, print_table
from bench.setting import Setting, WrongAnswerError
from harness import answers, calve, spark, tpch, trino

# At scale factor 1.
MERGED_ROWS = 100_000
FILES = 1000
# TPC-H uses 8 of every 32 order keys, so four copies interleave, and no file of the larger table can be skipped.
COPIES = 4
KEY = "l_orderkey, l_linenumber"
ON = "ON t.l_orderkey = s.l_orderkey AND t.l_linenumber = s.l_linenumber"
MODES = ", ".join(f"'write.{change}.mode' = 'merge-on-read'" for change in ("delete", "update", "merge"))
HEAP = "6g"


@dataclass(frozen=True)
class Change:
    """In `statement`, `{t}` and `{s}` are the table and the source. `result` gives the rows that it must leave."""

    statement: str
    result: str


@dataclass(frozen=True)
class Engine:
    name: str
    run: Callable[[str], object]
    table: str
    source: str
    # With `{}` for the snapshot's id.
    rollback: str


@dataclass(frozen=True)
class Tables:
    """The metadata files of both tables, and the snapshot that each change starts from."""

    warehouse: Path
    lineitem: Path
    source: Path
    snapshot: int

    @contextmanager
    def copy(self) -> Iterator[None]:
        """Tables hold absolute paths, so the copy takes the place of the original for the length of the block."""
        original = self.warehouse.rename(self.warehouse.with_name("original"))
        shutil.copytree(original, self.warehouse)
        yield
        shutil.rmtree(self.warehouse)
        original.rename(self.warehouse)

    def newest(self) -> Path:
        return max(self.lineitem.parent.glob("*.metadata.json"), key=lambda file: file.stat().st_mtime_ns)


def measure(setting: Setting) -> list[Figure]:
    columns = pq.read_schema(tpch.files(setting.data, "lineitem")[0]).names
    changes = _changes(columns)
    with setting.duckdb() as duck:
        duck.read_parquet(str(setting.data / "lineitem" / "*.parquet")).create_view("t")
        tables = _load(setting, duck, round(MERGED_ROWS * setting.scale))
        expected = {name: answers.digest(duck, f"({change.result})") for name, change in changes.items()}
        figures = [_files_read(setting, tables, changes["MERGE"]), _memory(setting, tables, changes["MERGE"], duck)]
        times = {}
        # Spark comes last, because its Java process stays until ours ends.
        for start in (_calve, _trino, _spark):
            with tables.copy(), start(setting, tables) as engine:
                times[engine.name] = {
                    name: _time(engine, tables, change, setting.runs, duck, expected[name])
                    for name, change in changes.items()
                }

    rows, ratios = [], []
    for name in changes:
        cold = [each[name][0] for each in times.values()]
        ours, *peers = warm = [statistics.median(each[name][1:]) for each in times.values()]
        rows.append([name, *(f"{seconds:.3f}" for seconds in (*cold, *warm))])
        ratios.append(Figure(f"{name} on lineitem", "time / the faster peer's", ours / min(peers), 0.5))
    print_table(
        f"Changes, merge-on-read, in seconds: the first run (cold), then the median of {setting.runs} more",
        ["Statement", *(f"{name} cold" for name in times), *times],
        rows,
    )
    return ratios + figures


def _changes(columns: list[str]) -> dict[str, Change]:
    one_percent = "l_partkey % 100 = 7"
    return {
        "DELETE": Change(f"DELETE FROM {{t}} WHERE {one_percent}", f"FROM t WHERE NOT {one_percent}"),
        "UPDATE": Change(
            f"UPDATE {{t}} SET l_comment = 'changed' WHERE {one_percent}",
            f"SELECT * REPLACE (if({one_percent}, 'changed', l_comment) AS l_comment) FROM t",
        ),
        "MERGE": Change(
            f"MERGE INTO {{t}} t USING {{s}} s {ON} WHEN MATCHED THEN UPDATE SET l_comment = s.l_comment"
            f" WHEN NOT MATCHED THEN INSERT ({', '.join(columns)}) VALUES ({', '.join(f's.{c}' for c in columns)})",
            f"FROM t ANTI JOIN s USING ({KEY}) UNION ALL FROM s",
        ),
    }


def _load(setting: Setting, duck: duckdb.DuckDBPyConnection, merged_rows: int) -> Tables:
    """The source has rows from all over the table. Half of them get a key that the table does not have."""
    new_key = f"l_orderkey + if(row_number() OVER (ORDER BY hash({KEY})) % 2 = 0, 1000000000000, 0)"
    duck.execute(
        f"CREATE TABLE s AS SELECT * REPLACE ({new_key} AS l_orderkey, 'merged' AS l_comment)"
        f" FROM (FROM t ORDER BY hash({KEY}) LIMIT {merged_rows})"
    )
    source = setting.scratch / "source.parquet"
    duck.table("s").write_parquet(str(source))
    warehouse = setting.scratch / "changes"
    for table, files in {"lineitem": setting.data / "lineitem", "source": source}.items():
        calve.cli("ingest", *setting.calve_options(warehouse), "--create", table, files)
    with _session(setting, warehouse) as db:
        db.query(f"ALTER TABLE lineitem SET TBLPROPERTIES ({MODES})")
        [(snapshot,)] = db.rows("SELECT snapshot_id FROM lineitem$refs")
        return Tables(
            warehouse, _local(db.metadata_location("lineitem")), _local(db.metadata_location("source")), snapshot
        )


def _local(location: str) -> Path:
    return Path(location.removeprefix("file://"))


def _time(
    engine: Engine, tables: Tables, change: Change, runs: int, duck: duckdb.DuckDBPyConnection, expected: object
) -> list[float]:
    statement = change.statement.format(t=engine.table, s=engine.source)
    times = []
    for run in range(1 + runs):
        start = time.perf_counter()
        engine.run(statement)
        times.append(time.perf_counter() - start)
        if run == runs and (found := answers.digest(duck, f"iceberg_scan('{tables.newest()}')")) != expected:
            raise WrongAnswerError(f"{engine.name}, {statement}: the count and checksum are {found}, not {expected}")
        engine.run(engine.rollback.format(tables.snapshot))
    return times


@contextmanager
def _session(setting: Setting, warehouse: Path) -> Iterator[calve.Session]:
    options = setting.calve_options(warehouse)
    with calve.server("serve", *options, log=setting.scratch / "changes.log") as server, server.session() as session:
        yield session


@contextmanager
def _calve(setting: Setting, tables: Tables) -> Iterator[Engine]:
    with _session(setting, tables.warehouse) as db:
        yield Engine("Calve", db.query, "lineitem", "source", "ALTER TABLE lineitem EXECUTE rollback_to_snapshot({})")


@contextmanager
def _trino(setting: Setting, tables: Tables) -> Iterator[Engine]:
    folder = setting.scratch / "trino"
    folder.mkdir()
    with trino.connect(folder, [f"-Xmx{HEAP}", f"-XX:ActiveProcessorCount={setting.threads}"]) as connection:

        def run(statement: str) -> list[list[object]]:
            return list(connection.cursor().execute(statement).fetchall())

        for name, file in {"lineitem": tables.lineitem, "source": tables.source}.items():
            trino.register(connection, name, file)
        rollback = "CALL system.rollback_to_snapshot('peers', 'lineitem', {})"
        yield Engine(f"Trino {trino.release(connection)}", run, "lineitem", "source", rollback)


@contextmanager
def _spark(setting: Setting, tables: Tables) -> Iterator[Engine]:
    overrides = {
        "spark.driver.extraJavaOptions": "",
        "spark.driver.memory": HEAP,
        "spark.sql.shuffle.partitions": str(setting.threads),
    }
    with spark.session(setting.scratch / "spark", setting.threads, overrides) as session:
        table, source = (spark.take_over(session, file) for file in (tables.lineitem, tables.source))
        rollback = f"CALL {table.partition('.')[0]}.system.rollback_to_snapshot('{table}', {{}})"
        yield Engine(f"Spark {version('pyspark')}", lambda sql: session.sql(sql).collect(), table, source, rollback)


def _files_read(setting: Setting, tables: Tables, merge: Change) -> Figure:
    """The MERGE runs after all other files are deleted, so it fails if it reads one of them."""
    with tables.copy(), _session(setting, tables.warehouse) as db:
        # The MERGE does not name this column, so only the bounds of its keys can rule files out.
        [(last,)] = db.rows("SELECT max(l_orderkey) FROM lineitem")
        sliced = f"SELECT *, floor(l_orderkey * {FILES} / {last + 1})::INT AS slice FROM lineitem"
        db.query(f"CREATE TABLE sliced PARTITION BY (slice) AS {sliced}")
        db.query(f"CREATE TABLE few AS SELECT * FROM sliced WHERE slice = {FILES // 2} AND l_linenumber = 1")
        files = {path for (path,) in db.rows("SELECT file_path FROM sliced$files")}
        kept = {path for (path,) in db.rows(f"SELECT DISTINCT _file FROM sliced WHERE slice = {FILES // 2}")}
        for path in files - kept:
            _local(path).unlink()
        [(keys,)] = db.rows("SELECT count(*) FROM few")
        start = time.perf_counter()
        [counts] = db.query(merge.statement.format(t="sliced", s="few")).to_pylist()
        seconds = time.perf_counter() - start
    if not counts["rows_affected"] == counts["rows_updated"] == keys > 0:
        raise WrongAnswerError(f"a MERGE of {keys} keys that the table has gave {counts}")
    print_table(
        "A MERGE whose keys fall in one file",
        ["Keys", "Files of the table", "Files left to read", "Seconds"],
        [[str(keys), str(len(files)), str(len(kept)), f"{seconds:.3f}"]],
    )
    return Figure(f"MERGE into {len(files)} files", "files read", len(kept), 1.0)


def _memory(setting: Setting, tables: Tables, merge: Change, duck: duckdb.DuckDBPyConnection) -> Figure:
    options = setting.calve_options(tables.warehouse)
    [(rows, merged)] = duck.execute("SELECT (SELECT count(*) FROM t), count(*) FROM s").fetchall()
    with tables.copy():
        with _session(setting, tables.warehouse) as db:
            db.query("CREATE TABLE larger LIKE lineitem")
            for copy in range(COPIES):
                db.query(f"INSERT INTO larger SELECT * REPLACE (l_orderkey + {8 * copy} AS l_orderkey) FROM lineitem")
        sizes = {"lineitem": rows, "larger": rows * COPIES}
        costs = {table: cost("sql", *options, merge.statement.format(t=table, s="source")) for table in sizes}
        with _session(setting, tables.warehouse) as db:
            for table, size in sizes.items():
                [found] = db.rows(f"SELECT count(*), count(*) FILTER (WHERE l_comment = 'merged') FROM {table}")
                if found != (size + merged // 2, merged):
                    raise WrongAnswerError(f"after a MERGE of {merged} rows into {size}, (all, merged) is {found}")
    print_table(
        f"The same MERGE of {merged} rows, as one `calve sql` command",
        ["Rows of the table", "Seconds", "Peak resident MiB"],
        [[str(sizes[table]), f"{each.seconds:.2f}", mebibytes(each.peak_memory)] for table, each in costs.items()],
    )
    ratio = costs["larger"].peak_memory / costs["lineitem"].peak_memory
    return Figure(f"MERGE into {COPIES} times as much", "peak memory / on lineitem", ratio, 1.5)
