"""Row changes that fail, are stopped or race each other: each happens once and wholly, or not at all."""

import json
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from adbc_driver_flightsql import StatementOptions, dbapi

import specification
from harness import calve
from harness.process import environment
from places import FAILURES
from specification import local

LAYOUTS = {
    "positions": "ICEBERG_VERSION = 2",
    "vectors": "ICEBERG_VERSION = 3",
    "copies": "ICEBERG_VERSION = 3 ENABLE_ICEBERG_MERGE_ON_READ = FALSE",
}
ROWS = 40_000
INCREMENT = "UPDATE t SET n = n + 1 WHERE id % 2 = 0"
PROCESSES = 3


def create(db, layout, rows):
    db.query(f"CREATE TABLE t (id BIGINT NOT NULL, n INT) PARTITION BY (BUCKET(8, id)) {LAYOUTS[layout]}")
    db.query(f"INSERT INTO t SELECT value, 0 FROM generate_series(1, {rows})")


def increments(db):
    """How often `INCREMENT` has happened, which must be the same for all of its rows."""
    even, odd = db.rows("SELECT id % 2, count(*), count(DISTINCT id), min(n), max(n) FROM t GROUP BY 1 ORDER BY 1")
    assert (odd, even) == ((1, ROWS // 2, ROWS // 2, 0, 0), (0, ROWS // 2, ROWS // 2, even[3], even[3]))
    return even[3]


def wait_for_more(count, before, ended):
    while not (finished := ended()) and count() == before:
        time.sleep(0.005)
    assert not finished or count() > before, "the statement ended without such a file"


@pytest.mark.parametrize("layout", ["vectors", "copies"])
def test_a_statement_that_fails_changes_nothing(place, layout):
    db = place.db
    create(db, layout, 100)
    before = db.metadata_location("t")
    merge = "MERGE INTO t USING (VALUES (1), (2), ({})) s (id) ON t.id = s.id WHEN MATCHED THEN"
    for statement, message in {
        "UPDATE t SET n = 1 / (id - 100)": "division by zero",
        "UPDATE t SET id = NULLIF(id, 100)": "(?i)null",
        "DELETE FROM t WHERE 1 / (id - 100) < 0": "division by zero",
        f"{merge.format(2)} UPDATE SET n = 1": "more than once",
        f"{merge.format('NULL')} DELETE WHEN NOT MATCHED THEN INSERT VALUES (s.id, 0)": "(?i)null",
        "INSERT OVERWRITE INTO t SELECT id, 1 / (id - 100) FROM t": "division by zero",
    }.items():
        with pytest.raises(FAILURES, match=message):
            db.query(statement)
        assert db.metadata_location("t") == before
    assert db.rows("SELECT count(*), sum(id), sum(n) FROM t") == [(100, 5050, 0)]


def test_a_killed_process_leaves_all_or_nothing(db, warehouse):
    create(db, "vectors", ROWS)
    folder = local(db.metadata_location("t")).parent.parent
    command = [calve.binary(), "sql", "--warehouse", warehouse, f"USE {db.database}; {INCREMENT}"]
    done = 0
    # Each kind of file marks a later step, up to the moment before the pointer moves.
    for pattern in ["*.parquet", "*.puffin", "*.avro", "*.metadata.json"]:

        def count(pattern=pattern):
            return len(list(folder.rglob(pattern)))

        before = count()
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, env=environment()) as process:
            wait_for_more(count, before, lambda: process.poll() is not None)
            process.kill()
        before, done = done, increments(db)
        assert done in (before, before + 1)
    db.query(INCREMENT)
    assert increments(db) == done + 1
    specification.check(db.metadata_location("t"))


def test_a_cancelled_statement_and_a_killed_worker(tmp_path):
    with calve.cluster(tmp_path) as cluster, cluster.coordinator.session() as db:
        db.query("SET distribute = 'always'")
        create(db, "vectors", ROWS)

        # With the workers stopped, the statement is still running when gRPC cancels it at its deadline.
        for worker in cluster.workers:
            worker.process.send_signal(signal.SIGSTOP)
        with db.connection.cursor() as cursor:
            cursor.adbc_statement.set_options(**{StatementOptions.TIMEOUT_QUERY.value: "1"})
            with pytest.raises(dbapi.Error, match=r"(?i)deadline|timeout|cancel"):
                cursor.execute(INCREMENT)
        for worker in cluster.workers:
            worker.process.send_signal(signal.SIGCONT)
        db.query(INCREMENT)
        assert increments(db) == 1

        def count():
            return len(list((tmp_path / "minio" / cluster.s3.bucket).rglob("*.parquet")))

        before, done = count(), 1
        with ThreadPoolExecutor() as pool:
            running = pool.submit(db.query, INCREMENT)
            wait_for_more(count, before, running.done)
            cluster.workers[0].process.kill()
            with suppress(*FAILURES):
                running.result()
                done += 1
        assert increments(db) == done
        specification.check(db.metadata_location("t"), cluster.s3)


def in_processes(db, warehouse, script):
    """Runs the statements that `script(n)` gives in each of several processes at once. All must succeed."""

    def run(n):
        calve.cli("sql", "--warehouse", warehouse, "; ".join([f"USE {db.database}", *script(n)]))

    with ThreadPoolExecutor(PROCESSES) as pool:
        list(pool.map(run, range(PROCESSES)))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_racing_updates_of_one_counter_lose_nothing(db, warehouse, layout):
    create(db, layout, 20)
    in_processes(db, warehouse, lambda _: ["UPDATE t SET n = n + 1 WHERE id = 1"] * 5)
    assert db.rows("SELECT count(*), sum(n), max(n) FROM t") == [(20, PROCESSES * 5, PROCESSES * 5)]
    specification.check(db.metadata_location("t"))


def test_racing_deletes_from_one_file_and_inserts_all_land(db, warehouse):
    db.query("CREATE TABLE t ICEBERG_VERSION = 3 AS SELECT value AS id FROM generate_series(0, 19)")
    keys = [range(n * 4, n * 4 + 4) for n in range(PROCESSES)]
    step = "DELETE FROM t WHERE id = {0}; INSERT INTO t VALUES (100 + {0})"
    in_processes(db, warehouse, lambda n: map(step.format, keys[n]))
    moved = PROCESSES * 4
    assert db.rows("SELECT id FROM t ORDER BY id") == [(n,) for n in [*range(moved, 20), *range(100, 100 + moved)]]
    specification.check(db.metadata_location("t"))


def upsert(key, part):
    return (
        f"MERGE INTO t USING (SELECT {key} AS id) s ON t.id = s.id"
        f" WHEN MATCHED THEN UPDATE SET n = n + 1 WHEN NOT MATCHED THEN INSERT VALUES (s.id, {part}, 1)"
    )


def test_racing_merges_insert_a_key_once(db, warehouse):
    db.query("CREATE TABLE t (id INT, part INT, n INT) PARTITION BY (part)")
    in_processes(db, warehouse, lambda n: [upsert(key, n) for key in range(4)])
    assert db.rows("SELECT id, n FROM t ORDER BY id") == [(key, PROCESSES) for key in range(4)]


def test_racing_schema_changes_share_no_field_id(db, warehouse):
    db.query("CREATE TABLE t (id INT)")
    in_processes(db, warehouse, lambda n: [f"ALTER TABLE t ADD COLUMN c{n}_{each} INT" for each in range(5)])
    metadata = json.loads(local(db.metadata_location("t")).read_text())
    assert len(db.query("SELECT * FROM t").column_names) == 1 + PROCESSES * 5
    fields = {(field["id"], field["name"]) for schema in metadata["schemas"] for field in schema["fields"]}
    assert len(dict(fields)) == len(fields) == 1 + PROCESSES * 5


def overtake(server, db, ours, *theirs):
    """Commits `theirs` between the work of `ours` and its commit. Tells whether that succeeded."""
    db.query("BEGIN")
    db.query(ours)
    with server.session(db.database) as other:
        for statement in theirs:
            other.query(statement)
    try:
        db.query("COMMIT")
    except dbapi.Error as error:
        if not calve.is_conflict(error):
            raise
        return False
    return True


@pytest.mark.parametrize(("level", "copies"), [("serializable", 1), ("snapshot", 2)])
def test_only_snapshot_isolation_lets_two_merges_insert_one_key(server, db, level, copies):
    levels = ", ".join(f"'write.{each}.isolation-level' = '{level}'" for each in ("delete", "update", "merge"))
    db.query(f"CREATE TABLE t (id INT, part INT, n INT) PARTITION BY (part) TBLPROPERTIES ({levels})")
    assert overtake(server, db, upsert(1, 1), upsert(1, 2)) == (level == "snapshot")
    assert db.rows("SELECT count(*) FROM t") == [(copies,)]
    # At neither level is an update lost, and at neither do other keys conflict.
    assert not overtake(server, db, upsert(1, 1), upsert(1, 2))
    assert overtake(server, db, upsert(5, 1), upsert(6, 1))
    assert db.rows("SELECT id, max(n) FROM t GROUP BY id ORDER BY id") == [(1, 2), (5, 1), (6, 1)]


@pytest.mark.parametrize(
    ("theirs", "left"),
    [
        (["DELETE FROM t WHERE id = 2"], [1, 3]),
        (["INSERT OVERWRITE INTO t SELECT * FROM t"], [1, 2, 3]),
        (["DROP TABLE t", "CREATE TABLE t AS SELECT 1 AS id"], [1]),
    ],
)
def test_a_delete_conflicts_if_its_file_got_a_vector_or_went(server, db, theirs, left):
    db.query(
        "CREATE TABLE t ICEBERG_VERSION = 3 TBLPROPERTIES ('write.delete.isolation-level' = 'snapshot')"
        " AS SELECT value AS id FROM generate_series(1, 3)"
    )
    assert not overtake(server, db, "DELETE FROM t WHERE id = 1", *theirs)
    assert db.rows("SELECT id FROM t ORDER BY id") == [(n,) for n in left]
