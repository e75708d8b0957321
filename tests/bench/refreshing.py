"""What follows a change to the newest orders: refreshing a dynamic table, and reading a stream."""

import statistics
import time
from dataclasses import replace

from bench.changes import MODES
from bench.report import Figure, print_table
from bench.setting import Setting, WrongAnswerError
from harness import calve

REVENUE = (
    "SELECT o_orderdate, o_orderpriority, count(*) AS items, sum(l_extendedprice * (1 - l_discount)) AS revenue"
    " FROM orders JOIN lineitem ON o_orderkey = l_orderkey GROUP BY o_orderdate, o_orderpriority"
)
STREAMED_ROWS = 10_000


def _timed(db: calve.Session, sql: str) -> float:
    start = time.perf_counter()
    db.query(sql)
    return time.perf_counter() - start


def _change_newest(db: calve.Session, table: str, count: int, run: int) -> None:
    """Orders get their keys in turn, so the newest have the highest."""
    [(first,)] = db.rows(f"SELECT o_orderkey FROM {table} ORDER BY 1 DESC LIMIT 1 OFFSET {count - 1}")
    db.query(f"UPDATE {table} SET o_orderpriority = 'changed {run}' WHERE o_orderkey >= {first}")


def measure(setting: Setting) -> list[Figure]:
    large, options = replace(setting, scale=10 * setting.scale), setting.calve_options(setting.scratch / "warehouse")
    for table, files in {
        "lineitem": large.data / "lineitem",
        "orders": large.data / "orders",
        "fewer": setting.data / "orders",
    }.items():
        calve.cli("ingest", *options, "--create", table, files)
    with calve.server("serve", *options, "--no-upkeep", log=setting.scratch / "log") as server, server.session() as db:
        [(orders,)] = db.rows("SELECT count(*) FROM orders")
        refreshes: dict[str, list[float]] = {"INCREMENTAL": [], "FULL": []}
        for mode in refreshes:
            db.query(f"CREATE DYNAMIC TABLE by_{mode} TARGET_LAG = DOWNSTREAM REFRESH_MODE = {mode} AS {REVENUE}")
        for run in range(1 + setting.runs):
            _change_newest(db, "orders", orders // 1000, run)
            for mode, times in refreshes.items():
                times.append(_timed(db, f"ALTER DYNAMIC TABLE by_{mode} REFRESH"))
            if sorted(db.rows("SELECT * FROM by_incremental")) != sorted(db.rows("SELECT * FROM by_full")):
                raise WrongAnswerError("an incremental refresh gave other rows than a full one")

        reads: dict[str, list[float]] = {"fewer": [], "orders": []}
        for table, times in reads.items():
            db.query(f"ALTER TABLE {table} SET TBLPROPERTIES ({MODES})")
            for run in range(1 + setting.runs):
                db.query(f"CREATE OR REPLACE STREAM s ON TABLE {table}")
                _change_newest(db, table, STREAMED_ROWS, -1 - run)
                times.append(_timed(db, "SELECT * FROM s"))
                if (found := db.rows("SELECT count(*) FROM s")) != [(2 * STREAMED_ROWS,)]:
                    raise WrongAnswerError(f"a stream has {found} rows for {STREAMED_ROWS} updates")
    medians = patch, full, small, big = [statistics.median(it[1:]) for it in (*refreshes.values(), *reads.values())]
    print_table(
        f"After a change to the newest orders, in seconds: the median of {setting.runs} runs",
        ["Incremental refresh", "Full refresh", f"Stream at SF{setting.scale:g}", f"Stream at SF{large.scale:g}"],
        [[f"{seconds:.3f}" for seconds in medians]],
    )
    return [
        Figure(f"Refresh of a join at SF{large.scale:g}", "a full one's time / its own", full / patch, 10, floor=True),
        Figure("Stream on 10 times as many orders", "time / on the fewer", big / small, 1.5),
    ]
