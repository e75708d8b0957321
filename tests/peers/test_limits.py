"""Admission, timeouts, cancelling, and memory."""

import hashlib
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from adbc_driver_flightsql import dbapi

from harness import calve
from harness.waiting import until
from people import PASSWORD, new_name

# Each runs for hours, and gives no row before its end.
ENDLESS = "SELECT sum(value % 7) FROM generate_series(1, 1000000000000)"
ENDLESS_ON_WORKERS = "SELECT a.n % 5, sum(a.n * b.n % c.n) FROM t a, t b, t c GROUP BY 1"
TABLE = "CREATE TABLE t PARTITION BY (BUCKET(4, n)) AS SELECT value AS n FROM generate_series(1, 20000)"


def queries(db, user=None):
    return [row for row in db.query("SHOW QUERIES").to_pylist() if user in (None, row["user_name"])]


def test_a_full_queue_is_busy_and_bulk_work_keeps_no_short_statement_waiting(tmp_path):
    limits = ("--max-queries", "1", "--max-bulk", "1", "--max-queued", "1")
    noise = pa.FixedSizeBinaryArray.from_buffers(pa.binary(1000), 1000, [None, pa.py_buffer(os.urandom(10**6))])
    for copy in range(70):
        pq.write_table(pa.table({"n": range(1000), "noise": noise}), tmp_path / f"{copy}.parquet", compression="none")
    calve.cli("ingest", "--warehouse", tmp_path / "w", "--create", "large", *tmp_path.glob("*.parquet"))
    bulk = "SELECT sum(a.n * b.n % 7 * c.n) FROM large a, large b, large c"
    with ExitStack() as stack:
        server = stack.enter_context(
            calve.server("serve", "--warehouse", tmp_path / "w", *limits, log=tmp_path / "log")
        )
        db = stack.enter_context(server.session())

        def fill(statement):
            for state in ("running", "queued"):
                stack.enter_context(server.running(statement))
                gauge = f"calve_statements_{state}"
                before = len([row for row in queries(db) if row["query_text"] != statement]) // 2
                until("the slot or the place in the queue", lambda: server.counter(gauge) == before + 1)  # noqa: B023

        fill(bulk)
        with pytest.raises(dbapi.Error, match=r"the server is busy: its queue for bulk .*ResourceExhausted"):
            db.query(bulk)
        db.query("CREATE TABLE small AS SELECT 1 AS n")
        assert db.rows("SELECT n FROM small") == [(1,)]

        fill(ENDLESS)
        with pytest.raises(dbapi.Error, match="the server is busy: its queue for short"):
            db.query("INSERT INTO small VALUES (2)")
        with pytest.raises(dbapi.Error, match="the server is busy"):
            db.append("small", pa.table({"n": [3]}))
        assert db.rows("SELECT 1") == [(1,)]
        assert sorted(row["state"] for row in queries(db)) == ["queued", "queued", "running", "running"]

        [waiting] = [row for row in queries(db) if (row["state"], row["query_text"]) == ("queued", ENDLESS)]
        db.query(f"CANCEL QUERY '{waiting['query_id']}'")
        until("the cancelled query to go", lambda: len(queries(db)) == 3)
        db.query("SET statement_queued_timeout_in_seconds = 1")
        with pytest.raises(dbapi.Error, match="still queued after 1 seconds"):
            db.query("SELECT n FROM small")
        for row in queries(db):
            db.query(f"SELECT SYSTEM$CANCEL_QUERY('{row['query_id']}')")
        until("the queries to end", lambda: not queries(db))
        assert db.rows("SELECT n FROM small") == [(1,)]


def test_a_timeout_stops_a_query_or_a_write_and_changes_nothing(db):
    db.run("CREATE TABLE t (n BIGINT);\nALTER SESSION SET STATEMENT_TIMEOUT_IN_SECONDS = 1;")
    for statement in (ENDLESS, f"INSERT INTO t SELECT 1 UNION ALL {ENDLESS}"):
        with pytest.raises(dbapi.Error, match=r"timeout of 1 seconds.*DeadlineExceeded"):
            db.query(statement)
    db.query("UNSET STATEMENT_TIMEOUT_IN_SECONDS")
    assert db.rows("SELECT count(*) FROM t") == [(0,)]


def test_an_unread_result_is_held_back_and_gives_up_its_slot_and_then_times_out(tmp_path):
    options = ("--max-queries", "1", "--statement-timeout", "12")
    with (
        calve.server("serve", "--warehouse", tmp_path / "w", *options, log=tmp_path / "log") as server,
        server.session() as db,
        server.running(
            "SELECT value, repeat('x', 500) FROM generate_series(1, 1000000000)", CALVE_FORMAT="csv"
        ) as slow,
    ):
        until("the query to start", lambda: server.counter("calve_statements_running") == 1)
        assert db.rows("SELECT count(*) FROM generate_series(1, 3)") == [(3,)]
        until("the queries to end", lambda: not queries(db))
        output, errors = slow.communicate()
        assert slow.returncode == 1
        assert "timeout of 12 seconds" in errors
        assert 0 < len(output) < 100 << 20


@pytest.mark.parametrize("how", ["cancel elsewhere", "disconnect"])
def test_a_stopped_query_frees_the_workers(cluster, cluster_db, tmp_path, how):
    def total(gauge):
        return sum(worker.counter(gauge) for worker in cluster.workers)

    def cpu_ticks():
        stats = [open(f"/proc/{worker.process.pid}/stat").read().split() for worker in cluster.workers]  # noqa: SIM115
        return sum(int(stat[13]) for stat in stats)

    cluster_db.query(TABLE)
    with cluster.coordinator.running(ENDLESS_ON_WORKERS, cluster_db.database) as client:
        until("the workers to be busy", lambda: total("calve_worker_tasks") and total("calve_memory_reserved_bytes"))
        if how != "disconnect":
            with cluster.second_coordinator(tmp_path / "log") as other, other.session() as operator:
                [query] = until("the query to be listed", lambda: queries(operator))
                assert query["query_text"] == ENDLESS_ON_WORKERS
                operator.query(f"CANCEL QUERY '{query['query_id']}'")
                assert "the statement was cancelled" in client.communicate()[1]
            status = (
                f"SELECT execution_status FROM information_schema.query_history WHERE query_id = '{query['query_id']}'"
            )
            assert cluster_db.rows(status) == [("cancelled",)]
    until("the stages to end", lambda: total("calve_worker_tasks") == 0)
    until("their memory to be free", lambda: total("calve_memory_reserved_bytes") == 0)
    ticks = [cpu_ticks()]
    until("the workers to be idle", lambda: ticks.append(cpu_ticks()) or (len(ticks) > 5 and ticks[-1] - ticks[-5] < 3))


def test_only_its_user_or_an_admin_sees_or_cancels_a_query(guarded):
    ann, bob = new_name(), new_name()
    with guarded.session() as admin:
        for user in (ann, bob):
            admin.query(f"CREATE USER {user} PASSWORD = '{PASSWORD}'")
        for canceller in (ann, "admin"):
            with (
                guarded.running(ENDLESS, CALVE_USER=ann, CALVE_PASSWORD=PASSWORD) as client,
                guarded.sign_in(ann, PASSWORD) as own,
                guarded.sign_in(bob, PASSWORD) as other,
            ):
                # Before that it is planned, under another id.
                until("the query to have a slot", lambda: guarded.counter("calve_statements_running") == 1)
                [query] = queries(own)
                assert query["query_id"] in [row["query_id"] for row in queries(admin, ann)]
                assert queries(other) == []
                cancel = f"CANCEL QUERY '{query['query_id']}'"
                with pytest.raises(dbapi.Error, match="PermissionDenied"):
                    other.query(cancel)
                (own if canceller == ann else admin).query(cancel)
                assert client.wait() == 1
            until("the slot to be free", lambda: guarded.counter("calve_statements_running") == 0)
        with pytest.raises(dbapi.Error, match="is not running"):
            admin.query(cancel)


def test_joins_spill_and_what_cannot_fit_fails_alone(tmp_path):
    options = ("--memory-limit", "24MiB", "--threads", "2", "--spill-dir", tmp_path / "spill")
    with (
        calve.server("serve", "--warehouse", tmp_path / "w", *options, log=tmp_path / "log") as server,
        server.session() as db,
    ):
        rows = "SELECT value AS n, md5(value::STRING) || repeat('x', 300) AS s FROM generate_series"
        db.run(f"CREATE TABLE a AS {rows}(1, 100000);\nCREATE TABLE b AS {rows}(50001, 150000);")
        compare = "SELECT count(*), count(a.s), count(b.s), sum((a.s = b.s)::INT) FROM a FULL JOIN b USING (n)"

        def too_large():
            with server.session() as other, pytest.raises(dbapi.Error, match="out of memory; raise --memory-limit"):
                other.query("SELECT sum(length(a.s || b.s)) FROM a, b")

        assert db.rows(compare) == [(150000, 100000, 100000, 50000)]
        assert server.counter("calve_join_spilled_bytes_total") > 48 << 20
        with ThreadPoolExecutor() as pool:
            failing = pool.submit(too_large)
            while not failing.done():
                assert db.rows("SELECT max(n) FROM b WHERE n % 7 = 0") == [(149996,)]
            failing.result()

        db.query(
            "MERGE INTO a USING b ON a.n = b.n WHEN MATCHED AND a.s = b.s AND b.n % 2 = 0 THEN DELETE"
            " WHEN NOT MATCHED THEN INSERT VALUES (b.n, b.s)"
        )
        assert db.rows(compare) == [(150000, 125000, 100000, 75000)]
        until("the memory to be free", lambda: server.counter("calve_memory_reserved_bytes") == 0)


def test_a_window_function_needs_memory_for_one_partition(tmp_path):
    def run(statement):
        options = ("--warehouse", tmp_path, "--memory-limit", "32MiB", "--threads", "1", "--format", "csv")
        return calve.cli("sql", *options, statement, check=False)

    rows = "SELECT value AS n, md5(value::STRING) || repeat('x', 100) AS s FROM generate_series(0, 294911)"
    run(f"CREATE TABLE a AS {rows}")
    sizes = "SELECT min(size), max(size), count(s) FROM (SELECT s, count(*) OVER ({}) AS size FROM a)"
    # Partitions that end within batches, and with them.
    for size in (96, 8192):
        assert run(sizes.format(f"PARTITION BY n - n % {size}")).stdout.split()[-1] == f"{size},{size},294912"
    assert "out of memory; raise --memory-limit (a window function's partition" in run(sizes.format("")).stderr


@pytest.mark.parametrize("mebibytes", [32, 48, 80, 112])
def test_a_sort_of_text_fits_whether_or_not_it_spills(texts, mebibytes):
    warehouse, expected = texts
    options = ("--warehouse", warehouse, "--memory-limit", f"{mebibytes}MiB", "--threads", "2", "--format", "csv")
    sort = "SELECT s FROM a ORDER BY s"
    lines = calve.cli("sql", *options, f"{sort}; {sort} LIMIT 3 OFFSET 100000").stdout.split()
    assert lines == ["s", *expected, "s", *expected[100_000:100_003]]


@pytest.fixture(scope="module")
def texts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("texts")
    values = [hashlib.sha384(str(n).encode()).hexdigest() for n in range(120_000)]
    pq.write_table(pa.table({"s": values}), folder / "a.parquet", row_group_size=20_000)
    calve.cli("ingest", "--warehouse", folder / "w", "--create", "a", folder / "a.parquet")
    return folder / "w", sorted(values)
