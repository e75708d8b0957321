"""Compaction: beside Spark's, in memory, what it does to queries while it runs, and what it leaves."""

import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

from bench.command import cost
from bench.report import Figure, mebibytes, print_table
from bench.setting import Setting, WrongAnswerError
from harness import answers, calve, spark
from harness.process import upkeep
from harness.storage import bare
from harness.waiting import until

FILES = 2000
LARGER = 10
QUERIES = [
    "SELECT l_returnflag, l_linestatus, sum(l_quantity), count(*) FROM {} GROUP BY 1, 2 ORDER BY 1, 2",
    "SELECT count(*), sum(l_extendedprice) FROM {} WHERE l_comment LIKE '%final%' AND l_discount > 0.05",
    "SELECT l_partkey, l_comment FROM {} WHERE l_orderkey = 100 ORDER BY l_linenumber",
]
LIVE_DATA = "status <> 'DELETED' AND manifest_content = 'DATA'"
HEALTH = "FROM information_schema.table_health WHERE table_name = '{}'"
NEEDS_WORK = f"SELECT files_to_rewrite {HEALTH}"
COMPACTIONS = "FROM information_schema.upkeep_history WHERE action = 'optimize'"


@contextmanager
def _serve(setting: Setting, warehouse: Path, env: dict[str, str] | None = None) -> Iterator[calve.Server]:
    with calve.server("serve", *setting.calve_options(warehouse), log=setting.scratch / "serve.log", env=env) as server:
        yield server


def _load(setting: Setting, warehouse: Path) -> None:
    calve.cli("ingest", *setting.calve_options(warehouse), "--create", "lineitem", setting.data / "lineitem")


def _scatter(db: calve.Session, table: str, copies: int = 1) -> None:
    """Makes a table of `lineitem` in small files, each with a file of deletes."""
    [(last,)] = db.rows("SELECT max(l_orderkey) FROM lineitem")
    sliced = f"SELECT *, floor(l_orderkey * {FILES} / {last + 1})::INT AS slice FROM lineitem"
    options = "ICEBERG_VERSION = 2 ENABLE_ICEBERG_MERGE_ON_READ = TRUE ENABLE_DATA_COMPACTION = FALSE"
    db.query(f"CREATE TABLE {table} PARTITION BY (slice) {options} AS {sliced}")
    for _ in range(copies - 1):
        db.query(f"INSERT INTO {table} {sliced}")
    db.query(f"DELETE FROM {table} WHERE l_partkey % 100 = 7")
    db.query(f"ALTER TABLE {table} DROP PARTITION FIELD slice")


def measure(setting: Setting) -> list[Figure]:
    warehouse = setting.scratch / "w"
    _load(setting, warehouse)
    with _serve(setting, warehouse) as server, server.session() as db:
        _scatter(db, "small")
        _scatter(db, "larger", LARGER)
        [(snapshot,)], location = db.rows("SELECT snapshot_id FROM small$refs"), db.metadata_location("small")
        files = {it: db.rows(f"SELECT count(*) FROM {it}$files WHERE content = 0")[0][0] for it in ("small", "larger")}

    def sql(text: str) -> list[str | Path]:
        return ["sql", *setting.calve_options(warehouse), text]

    with setting.duckdb() as duck:

        def check(who: str) -> None:
            newest = max(Path(bare(location)).parent.glob("*.metadata.json"), key=lambda it: it.stat().st_mtime_ns)
            [(left,)] = duck.execute(f"SELECT count(*) FROM iceberg_metadata('{newest}') WHERE {LIVE_DATA}").fetchall()
            if answers.digest(duck, f"iceberg_scan('{newest}')") != expected or left > files["small"] / 100:
                raise WrongAnswerError(f"{who} left other rows, or {left} files")

        expected, ours = answers.digest(duck, f"iceberg_scan('{location}')"), []
        for _ in range(setting.runs):
            ours.append(cost(*sql("ALTER TABLE small EXECUTE optimize")))
            check("Calve")
            calve.cli(*sql(f"ALTER TABLE small EXECUTE rollback_to_snapshot({snapshot})"))
        larger = cost(*sql("ALTER TABLE larger EXECUTE optimize"))

        overrides = {
            "spark.driver.extraJavaOptions": "",
            "spark.driver.memory": "6g",
            "spark.sql.shuffle.partitions": str(setting.threads),
        }
        with spark.session(setting.scratch / "spark", setting.threads, overrides) as session:
            table, theirs = spark.take_over(session, Path(bare(location))), []
            procedures = f"{table.partition('.')[0]}.system"
            for _ in range(setting.runs):
                start = time.perf_counter()
                session.sql(f"CALL {procedures}.rewrite_data_files(table => '{table}')").collect()
                theirs.append(time.perf_counter() - start)
                check("Spark")
                session.sql(f"CALL {procedures}.rollback_to_snapshot('{table}', {snapshot})")

    seconds, peak = statistics.median(it.seconds for it in ours), statistics.median(it.peak_memory for it in ours)
    print_table(
        f"Compacting small files, each with deletes: the median of {setting.runs} runs, and one of the larger table",
        ["Engine", "Data files", "Seconds", "Peak resident MiB"],
        [
            ["Calve", f"{files['small']:,}", f"{seconds:.2f}", mebibytes(peak)],
            [f"Spark {version('pyspark')}", f"{files['small']:,}", f"{statistics.median(theirs):.2f}", ""],
            ["Calve", f"{files['larger']:,}", f"{larger.seconds:.2f}", mebibytes(larger.peak_memory)],
        ],
    )
    return [
        Figure(
            f"Compact {files['small']:,} files with deletes", "time / Spark's", seconds / statistics.median(theirs), 0.5
        ),
        Figure(f"Compact {LARGER} times as much", "peak memory / at the first", larger.peak_memory / peak, 1.5),
    ]


def _round(db: calve.Session, table: str) -> float:
    start = time.perf_counter()
    for query in QUERIES:
        db.query(query.format(table))
    return time.perf_counter() - start


def measure_beside_queries(setting: Setting) -> list[Figure]:
    """One client queries without a pause, which keeps every thread busy."""
    warehouse = setting.scratch / "w"
    _load(setting, warehouse)
    with _serve(setting, warehouse, upkeep(delay="1s")) as server, server.session() as db, server.session() as watcher:
        _scatter(db, "small")
        until("the upkeep of lineitem", lambda: db.rows(NEEDS_WORK.format("lineitem")) == [(0,)])
        quiet = [_round(db, "lineitem") for _ in range(1 + 10 * setting.runs)][1:]
        db.query("ALTER TABLE small UNSET ENABLE_DATA_COMPACTION")
        done = f"SELECT start_time, total_elapsed_time {COMPACTIONS} AND table_name = 'small'"
        rounds = []
        with ThreadPoolExecutor(1) as pool:
            runs = pool.submit(until, "the compaction", lambda: watcher.rows(done), seconds=1800, pause=1)
            while not runs.done():
                rounds.append((time.time(), _round(db, "lineitem")))
        [(began, elapsed_ms)] = runs.result()
        if db.rows(NEEDS_WORK.format("small")) != [(0,)]:
            raise WrongAnswerError("the compaction has not run to its end")
        quiet += [_round(db, "lineitem") for _ in range(10 * setting.runs)]
    busy = [seconds for start, seconds in rounds if 0 <= start - began.timestamp() < elapsed_ms / 1000]
    print_table(
        f"Rounds of {len(QUERIES)} queries, while the scheduler compacts another table in {elapsed_ms / 1000:.0f} s",
        ["When", "Rounds", "Mean s", "Slowest s"],
        [
            [when, str(len(it)), f"{statistics.mean(it):.4f}", f"{max(it):.4f}"]
            for when, it in {"Before and after": quiet, "Meanwhile": busy}.items()
        ],
    )
    return [
        Figure("Queries during a compaction", "time / without one", statistics.mean(busy) / statistics.mean(quiet), 1.3)
    ]


def measure_aged(setting: Setting) -> list[Figure]:
    """The scheduler has its usual times. Every tenth commit updates rows of an earlier one."""
    warehouse, keys = setting.scratch / "w", 100
    _load(setting, warehouse)
    with _serve(setting, warehouse, upkeep()) as server, server.session() as db:
        db.query("CREATE TABLE aged ENABLE_ICEBERG_MERGE_ON_READ = TRUE AS SELECT * FROM lineitem LIMIT 0")
        start = time.perf_counter()
        for n in range(setting.commits):
            if n % 10 == 9:
                db.query(
                    f"UPDATE aged SET l_comment = 'final' WHERE l_orderkey = {n * 7919 % (n * keys) // 32 * 32 + 1}"
                )
            else:
                low, high = n * keys, (n + 1) * keys - 1
                db.query(f"INSERT INTO aged SELECT * FROM lineitem WHERE l_orderkey BETWEEN {low} AND {high}")
        writing, start = time.perf_counter() - start, time.perf_counter()
        until("the table to be healthy", lambda: db.rows(NEEDS_WORK.format("aged")) == [(0,)], pause=1)
        settling = time.perf_counter() - start
        rewritten = server.counter("calve_upkeep_written_bytes_total")
        db.query("CREATE TABLE fresh AS SELECT * FROM aged ORDER BY l_orderkey")
        for query in QUERIES:
            if db.rows(query.format("aged")) != db.rows(query.format("fresh")):
                raise WrongAnswerError(f"the two tables differ in {query}")
        rounds = [(_round(db, "aged"), _round(db, "fresh")) for _ in range(20 * setting.runs)]
        aged, fresh = map(statistics.median, zip(*rounds, strict=True))
        state = f"SELECT data_files, delete_files, manifests, data_bytes {HEALTH}"
        states = {table: db.rows(state.format(table))[0] for table in ("aged", "fresh")}
    print_table(
        f"After {setting.commits:,} commits in {writing:.0f} s, and {settling:.0f} s more until upkeep had ended",
        ["Table", "Data files", "Delete files", "Manifests", "Bytes", f"{len(QUERIES)} queries, s"],
        [
            [table, *map(str, states[table]), f"{seconds:.4f}"]
            for table, seconds in {"aged": aged, "fresh": fresh}.items()
        ],
    )
    print(f"\nUpkeep wrote {rewritten / states['aged'][-1]:.2f} times the bytes that the table now has")
    return [
        Figure(f"Queries after {setting.commits:,} commits", "time / on a fresh load", aged / fresh, 1.2),
        Figure("Compaction after the last write", "wait / 2 minutes", settling / 120, 1),
    ]
