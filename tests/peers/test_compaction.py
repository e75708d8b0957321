"""Compaction, clustering, manifests and search optimization change how rows are stored, and never the rows."""

import json
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from functools import partial

import pyarrow.parquet as pq
import pytest
from adbc_driver_flightsql import dbapi
from py4j.protocol import Py4JJavaError
from upkeep import execute, health

import readers
import specification
from harness import rest
from harness.generator import Table, column
from harness.waiting import until
from people import refusal
from places import plan_of, total
from specification import local

ID, K = column(1, "id", "long"), column(2, "k", "int")


def ids(db, table="t"):
    return [each for (each,) in db.rows(f"SELECT id FROM {table} ORDER BY id")]


def files(db, content="0"):
    return {path for (path,) in db.rows(f"SELECT file_path FROM t$files WHERE content IN ({content})")}


def files_kept(db, where):
    return total(plan_of(db, f"SELECT * FROM t WHERE {where}"), r"files=(\d+) kept")


@pytest.fixture
def foreign(server, db, warehouse):
    """Makes a table within the warehouse as another engine would, and a function that hands it to Calve as `t`."""

    def make(*columns, **options):
        table = Table(warehouse / "foreign" / uuid.uuid4().hex, *columns, **options)
        body = lambda: {"name": "t", "metadata-location": str(table.location)}  # noqa: E731
        return table, lambda: rest.Client(server, db.database).ok("POST namespaces/public/register", body())

    return make


@pytest.mark.parametrize("version", [2, 3])
def test_small_files_deletes_and_old_specs_become_one_file_in_each_partition(place, duck, version):
    db = place.db
    db.query(f"CREATE TABLE t (id BIGINT, k INT) ICEBERG_VERSION = {version} ENABLE_ICEBERG_MERGE_ON_READ = TRUE")
    for start in range(0, 60, 10):
        db.query(f"INSERT INTO t SELECT value, value % 2 FROM generate_series({start}, {start + 9})")
        if start == 20:
            db.query("ALTER TABLE t ADD PARTITION FIELD k")
    db.run("DELETE FROM t WHERE id % 7 = 0;\nUPDATE t SET id = id + 100 WHERE id % 10 = 3")
    everything = f"SELECT *{', _row_id, _last_updated_sequence_number' * (version == 3)} FROM t ORDER BY id"
    before = db.rows(everything)

    assert "replaced by" in execute(db, "optimize")
    assert db.rows(everything) == before
    assert db.rows("SELECT content, spec_id FROM t$files") == [(0, 1), (0, 1)]
    assert "nothing to do" in execute(db, "optimize")
    location = db.metadata_location("t")
    assert specification.check(location, place.s3)[-1].operation == "replace"
    with duck.cursor() as reader:
        if place.s3:
            reader.execute(place.s3.duckdb_secret)
        assert sorted(readers.DuckDB(reader).rows(location)) == [row[:2] for row in before]


def test_another_engines_deletes_are_folded_in_and_dangling_ones_dropped(db, foreign, spark):
    table, register = foreign(ID, K)
    first, second, gone = (table.data([(n, n % 3) for n in range(start, start + 6)]) for start in (0, 6, 50))
    table.commit(
        first, second, gone, table.data([(20, 1)], file_format="avro"), table.data([(21, 2)], file_format="orc")
    )
    table.commit(table.position_deletes({first: [0], second: [1]}), table.position_deletes({gone: [0]}))
    table.commit(table.equality_deletes(["k"], [(2,)]), table.data([(30, 2)]), removed=[gone])
    register()
    execute(db, "optimize")
    assert (len(files(db)), files(db, "1, 2")) == (1, set())
    assert ids(db) == [1, 3, 4, 6, 9, 10, 20, 30]
    assert sorted(each for each, _ in readers.Spark(spark).rows(db.metadata_location("t"))) == ids(db)


@pytest.mark.parametrize("version", [2, 3])
def test_deletes_stay_for_the_files_that_are_not_rewritten(db, foreign, version):
    """In version 2 one delete file covers both, and in version 3 one Puffin file."""
    table, register = foreign(ID, version=version)
    low, high = table.data([(1,), (2,), (3,)]), table.data([(101,), (102,), (103,)])
    table.commit(low, high)
    positions = {low: [0], high: [1]}
    table.commit(*(table.vectors(positions) if version == 3 else [table.position_deletes(positions)]))
    table.commit(table.equality_deletes(["id"], [(3,), (103,)]))
    register()
    execute(db, "optimize WHERE id < 100")
    assert files(db) & {str(low.path), str(high.path)} == {str(high.path)}
    assert db.rows("SELECT content FROM t$files WHERE content > 0 ORDER BY 1") == [(1,), (2,)]
    execute(db, "expire_snapshots('0s')")
    assert not low.path.exists()
    assert ids(db) == [2, 101]


def test_a_damaged_file_keeps_only_its_own_partition_from_being_compacted(db):
    db.query("CREATE TABLE t (id BIGINT, k INT) PARTITION BY (k)")
    db.run("INSERT INTO t VALUES (1, 0), (2, 1);\nINSERT INTO t VALUES (3, 0), (4, 1)")
    damaged = local(next(path for path in files(db) if "k=0" in path))
    damaged.write_bytes(bytes(damaged.stat().st_size))
    assert damaged.name in refusal(db, "ALTER TABLE t EXECUTE optimize")
    assert len(files(db)) == 3
    assert damaged.name in health(db)["last_error"]


class Compactor:
    """Compacts a table again and again for the length of a block."""

    def __init__(self, server, database):
        self.server, self.database, self.stop, self.pool = server, database, threading.Event(), ThreadPoolExecutor(1)

    def __enter__(self):
        self.messages = self.pool.submit(self.run)
        return self

    def run(self):
        with self.server.session(self.database) as db:
            return [execute(db, "optimize") for _ in iter(self.stop.is_set, True)]

    def __exit__(self, *_):
        self.stop.set()
        self.pool.shutdown()
        assert any("replaced by" in message for message in self.messages.result())


@pytest.mark.parametrize(
    "layout",
    [
        "2 ENABLE_ICEBERG_MERGE_ON_READ = TRUE",
        "3 ENABLE_ICEBERG_MERGE_ON_READ = TRUE",
        "3 ENABLE_ICEBERG_MERGE_ON_READ = FALSE",
    ],
)
def test_a_statement_that_races_a_compaction_succeeds_and_no_row_comes_back(server, db, layout):
    db.query(f"CREATE TABLE t (id BIGINT, n INT) ICEBERG_VERSION = {layout}")
    db.query("INSERT INTO t SELECT value, 0 FROM generate_series(0, 19999)")
    with Compactor(server, db.database):
        for n in range(12):
            db.query(f"INSERT INTO t VALUES ({20000 + n}, {n})")
            db.query(f"DELETE FROM t WHERE id = {n}")
            db.query("UPDATE t SET n = n + 1 WHERE id = 19999")
            assert db.rows("SELECT count(*), min(id), max(n) FROM t") == [(20000, n + 1, n + 1)]
    specification.check(db.metadata_location("t"))


@pytest.mark.parametrize("version", [2, 3])
def test_a_delete_of_sparks_that_races_a_compaction_fails_or_holds(server, db, spark, version):
    db.query(f"CREATE TABLE t (id BIGINT) ICEBERG_VERSION = {version} ENABLE_ICEBERG_MERGE_ON_READ = TRUE")
    db.query("INSERT INTO t SELECT value FROM generate_series(0, 49999)")
    name = f"{rest.attach_spark(spark, server, db.database)}.public.t"

    def deletes(n):
        try:
            spark.sql(f"DELETE FROM {name} WHERE id = {n}")
        except Py4JJavaError as error:
            if "ValidationException" not in str(error):
                raise
            return False
        return True

    with Compactor(server, db.database):
        for n in range(3):
            # Each statement gives the compactor work, which the next one meets.
            db.query(f"INSERT INTO t VALUES ({50000 + n})")
            until("a delete to win", partial(deletes, n), pause=0)
            assert db.rows("SELECT count(*), min(id) FROM t") == [(50000, n + 1)]
    assert ids(db) == list(range(3, 50003))
    assert spark.table(name).count() == 50000


@pytest.mark.parametrize("kind", ["positions", "vector", "equality"])
def test_a_delete_that_lands_during_a_compaction_holds(server, db, foreign, kind):
    """The compaction has planned, and is reading, when another engine's commit comes."""
    table, register = foreign(ID, version=3 if kind == "vector" else 2)
    first, second = table.data([(1,), (2,)]), table.data([(3,), (4,)])
    table.commit(first, second, *(table.data([(n,) for n in range(10, 100_000)]) for _ in range(4)))
    table.commit(table.equality_deletes(["id"], [(10,)]))
    register()
    base = table.snapshots[-1]["snapshot-id"]
    deletes = {
        "positions": lambda: [table.position_deletes({first: [0]})],
        "vector": lambda: table.vectors({first: [0]}),
        "equality": lambda: [table.equality_deletes(["id"], [(1,)])],
    }
    table.commit(*deletes[kind]())
    snapshot = table.snapshots[-1]
    commit = {
        "requirements": [{"type": "assert-ref-snapshot-id", "ref": "main", "snapshot-id": base}],
        "updates": [
            {"action": "add-snapshot", "snapshot": snapshot},
            {"action": "set-snapshot-ref", "ref-name": "main", "type": "branch", "snapshot-id": base + 1},
        ],
    }
    read = server.counter("calve_scan_task_bytes_total")
    with server.session(db.database) as other, ThreadPoolExecutor(1) as pool:
        compaction = pool.submit(execute, other, "optimize")
        while server.counter("calve_scan_task_bytes_total") == read and not compaction.done():
            pass
        landed = rest.Client(server, db.database).send("POST namespaces/public/tables/t", commit)
        compaction.result()
    assert landed.status_code in (200, 409), landed.text
    assert db.rows("SELECT id FROM t WHERE id < 10 ORDER BY id") == [(n,) for n in range(1 + landed.ok, 5)]
    assert files(db, "1, 2") == set()


def test_a_transaction_that_only_adds_rows_and_a_fast_forward_outlast_a_compaction(server, db):
    db.run("CREATE TABLE t (id BIGINT);\nINSERT INTO t VALUES (1);\nINSERT INTO t VALUES (2)")
    db.run("ALTER TABLE t CREATE BRANCH b;\nALTER SESSION SET BRANCH = 'b';\nINSERT INTO t VALUES (3)")
    db.query("ALTER SESSION UNSET BRANCH")
    execute(db, "optimize")
    assert "2 snapshots expired" in execute(db, "expire_snapshots('0s')")
    db.query("ALTER TABLE t FAST FORWARD main TO b")
    db.run("BEGIN;\nINSERT INTO t SELECT max(id) + 1 FROM t")
    with server.session(db.database) as other:
        assert "3 files" in execute(other, "optimize")
    db.query("COMMIT")
    assert ids(db) == [1, 2, 3, 4]
    with pytest.raises(dbapi.Error, match="not an ancestor"):
        db.query("ALTER TABLE t FAST FORWARD main TO b")


@pytest.mark.parametrize(
    ("statements", "table", "expected"),
    [
        ("ALTER TABLE t SWAP WITH u", "u", [1, 2]),
        ("INSERT INTO t VALUES (3);\nALTER TABLE t RENAME TO v", "v", [1, 2, 3]),
        ("DROP TABLE t", "t", [1, 2]),
        ("CREATE TABLE c CLONE t", "c", [1, 2]),
    ],
)
def test_a_transaction_on_a_whole_table_follows_upkeep_and_no_other_writer(server, db, statements, table, expected):
    def race(meanwhile):
        db.run("CREATE OR REPLACE TABLE t AS SELECT 1 AS id;\nINSERT INTO t VALUES (2)")
        db.run(f"BEGIN;\n{statements}")
        with server.session(db.database) as other:
            other.run(meanwhile)
        db.query("COMMIT")

    db.query("CREATE TABLE u (id BIGINT)")
    expiry = "ALTER TABLE t EXECUTE optimize;\nALTER TABLE t EXECUTE expire_snapshots('0s')"
    for meanwhile in ["INSERT INTO t VALUES (9)", *[expiry] * ("CLONE" in statements)]:
        with pytest.raises(dbapi.Error, match="Aborted"):
            race(meanwhile)
    race("ALTER TABLE t EXECUTE optimize" if "CLONE" in statements else expiry)
    if "DROP" in statements:
        db.query("UNDROP TABLE t")
    execute(db, "expire_snapshots('0s')", table)
    assert ids(db, table) == expected


def clustering(db):
    [(text,)] = db.rows("SELECT SYSTEM$CLUSTERING_INFORMATION('t')")
    return json.loads(text)


def test_only_files_that_overlap_are_reclustered(db):
    db.query("CREATE TABLE t (id BIGINT) CLUSTER BY (id) TARGET_FILE_SIZE = '1KB'")
    db.query("INSERT INTO t SELECT value FROM generate_series(10000, 10999)")
    apart = files(db)
    for start in range(3):
        db.query(f"INSERT INTO t SELECT value FROM generate_series({start}, 2999, 3)")
    before, rows = clustering(db), ids(db)
    assert (before["total_partition_count"], before["average_depth"], before["average_overlaps"]) == (4, 2.5, 1.5)
    db.query("ALTER TABLE t RECLUSTER")
    assert (clustering(db)["average_depth"], clustering(db)["average_overlaps"]) == (1, 0)
    assert apart < files(db)
    assert ids(db) == rows
    assert "nothing to do" in execute(db, "optimize")


def test_several_keys_each_skip_most_files(place):
    db = place.db
    db.query("CREATE TABLE t (id BIGINT, x INT, y STRING) TARGET_FILE_SIZE = '40KB'")
    for start in range(2):
        values = "value, value * 7919 % 1009, lpad((value * 104729 % 997)::STRING, 3, '0')"
        db.query(f"INSERT INTO t SELECT {values} FROM generate_series({start}, 299999, 2)")
    summed = "SELECT count(*), sum(id), sum(id * x), count(DISTINCT y) FROM t"
    before = db.rows(summed)
    db.query("ALTER TABLE t CLUSTER BY (x, y)")
    execute(db, "optimize")
    count = len(files(db))
    assert count >= 16
    assert max(files_kept(db, "x = 300"), files_kept(db, "y = '300'")) <= count / 2
    assert db.rows(summed) == before
    assert "nothing to do" in execute(db, "optimize")


def test_manifests_are_regrouped_by_partition(db, duck):
    db.query("CREATE TABLE t (id BIGINT, k INT) PARTITION BY (k) ICEBERG_VERSION = 3")
    for _ in range(4):
        db.query("INSERT INTO t SELECT value, value FROM generate_series(0, 7)")
    lineage = "SELECT *, _row_id, _last_updated_sequence_number FROM t ORDER BY _row_id"
    before, [(length,)] = db.rows(lineage), db.rows("SELECT max(length) FROM t$manifests")
    db.query(f"ALTER TABLE t SET TBLPROPERTIES ('commit.manifest.target-size-bytes' = '{length}')")
    assert "4 manifests" in execute(db, "rewrite_manifests")
    assert total(plan_of(db, "SELECT * FROM t WHERE k = 3"), r"manifests=(\d+) kept") == 1
    assert db.rows(lineage) == before
    assert "nothing to do" in execute(db, "rewrite_manifests")
    specification.check(db.metadata_location("t"))
    assert len(readers.DuckDB(duck).rows(db.metadata_location("t"))) == 32


KEYS = {
    "INT": lambda n: n,
    "BIGINT": lambda n: n << 33,
    "DECIMAL(9, 2)": lambda n: Decimal(n - 500) / 100,
    "DECIMAL(18, 2)": lambda n: Decimal(n - 500) / 100,
    "DECIMAL(30, 2)": lambda n: Decimal(n - 500) / 100,
    "STRING": lambda n: f"é{n:04}",
    "UUID": lambda n: uuid.UUID(int=n << 100),
}


@pytest.mark.parametrize("kind", KEYS)
def test_a_lookup_skips_the_files_that_lack_its_value(db, duck, kind):
    def insert(start):
        db.query(f"INSERT INTO t VALUES {', '.join(f'({n}, {literal(n)})' for n in range(start, 1000, 10))}")

    def literal(n):
        return f"'{KEYS[kind](n)}'::{kind}"

    db.query(f"CREATE TABLE t (id BIGINT, c {kind})")
    for start in range(10):
        if start == 5:
            db.query("ALTER TABLE t ADD SEARCH OPTIMIZATION ON EQUALITY(c)")
        insert(start)
    for cached, n in enumerate([342, 347, 501]):
        lookup = f"SELECT id FROM t WHERE c = {literal(n)}"
        plan = plan_of(db, lookup, analyze=True)
        # What an earlier lookup has left in memory is searched there.
        assert total(plan, r"row_groups_skipped=(\d+)") == 9 - cached
        assert db.rows(lookup) == [(n,)]
        assert readers.DuckDB(duck).rows(db.metadata_location("t"), ("c", KEYS[kind](n))) == [(n, KEYS[kind](n))]
    assert db.rows(f"SELECT id FROM t WHERE c IN ({literal(342)}, {literal(347)}) ORDER BY id") == [(342,), (347,)]


def test_filters_follow_a_column_through_its_changes(db, spark):
    db.query("CREATE TABLE t (id INT, m DECIMAL(9, 2), s OBJECT(a STRING))")
    db.query("ALTER TABLE t ADD SEARCH OPTIMIZATION ON EQUALITY(id, m, s.a)")
    db.query("INSERT INTO t VALUES (1, 1, {'a': 'a'}), (2, -2.5, {'a': 'b'}), (3, -3, {'a': 'c'})")
    db.run("ALTER TABLE t ALTER COLUMN id TYPE BIGINT;\nALTER TABLE t ALTER COLUMN m TYPE DECIMAL(30, 2)")
    db.query("ALTER TABLE t RENAME COLUMN id TO n")
    assert health(db)["search_optimization"] == "m, n, s.a"
    for where in ("n = 2", "m = -2.5", "s.a = 'b'"):
        assert db.rows(f"SELECT n FROM t WHERE {where}") == [(2,)]
    assert [row[0] for row in readers.Spark(spark).rows(db.metadata_location("t"), ("n", 2))] == [2]
    db.run("ALTER TABLE t DROP SEARCH OPTIMIZATION ON EQUALITY(m);\nINSERT OVERWRITE INTO t VALUES (1, 1, {'a': 'a'})")
    [path] = files(db)
    group = pq.read_metadata(local(path)).row_group(0)
    assert [group.column(at).bloom_filter_offset is not None for at in range(3)] == [True, False, True]
