"""What row changes leave on disk: files as specified, which Spark and DuckDB read and Spark changes."""

import datetime as dt
import json
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import harness.spark
import specification
from harness import calve
from places import FAILURES
from specification import kinds, local
from values import comparable

LINEAGE = "_row_id, _last_updated_sequence_number"
# The format version, and whether changes merge on read.
LAYOUTS = {"positions": (2, True), "vectors": (3, True), "copies_v2": (2, False), "copies_v3": (3, False)}


def options(layout):
    version, merge_on_read = LAYOUTS[layout]
    return f"ICEBERG_VERSION = {version} ENABLE_ICEBERG_MERGE_ON_READ = {merge_on_read}"


def insert(start, end):
    kind = "CASE value % 3 WHEN 0 THEN 'a' WHEN 1 THEN 'é/b' END"
    values = f"value, {kind}, value * 10, DATE '2024-01-30' + (value % 4)::INT, {{'x': value}}"
    return f"INSERT INTO t (id, kind, n, day, s) SELECT {values} FROM generate_series({start}, {end - 1})"


def create(layout):
    columns = "id BIGINT NOT NULL, kind STRING, n INT, day DATE, s OBJECT(x INT)"
    return [f"CREATE TABLE t ({columns}) PARTITION BY (kind) {options(layout)}", insert(0, 40)]


CHANGES = [
    "DELETE FROM t WHERE id % 7 = 0",
    "UPDATE t SET n = -n, kind = 'a' WHERE id % 5 = 0",
    """MERGE INTO t USING (SELECT value AS id FROM generate_series(25, 44)) u ON t.id = u.id
        WHEN MATCHED AND t.id % 2 = 0 THEN DELETE WHEN MATCHED THEN UPDATE SET n = NULL
        WHEN NOT MATCHED THEN INSERT (id, kind, n) VALUES (u.id, 'new', 0)""",
]
UPGRADE = "ALTER TABLE t SET ICEBERG_VERSION = 3"
EVOLUTION = [
    "ALTER TABLE t ADD PARTITION FIELD MONTH(day)",
    insert(50, 60),
    "ALTER TABLE t DROP PARTITION FIELD kind",
    "ALTER TABLE t ADD PARTITION FIELD TRUNCATE(200, n)",
    insert(60, 70),
    "ALTER TABLE t ALTER COLUMN n TYPE BIGINT",
    "ALTER TABLE t RENAME COLUMN s.x TO y",
    "ALTER TABLE t ADD COLUMN s.x STRING",
    "ALTER TABLE t ALTER COLUMN day FIRST",
    "ALTER TABLE t CLUSTER BY (id DESC)",
    *CHANGES,
]
DEFAULTS = [
    "ALTER TABLE t ADD COLUMN region STRING DEFAULT 'eu'",
    "ALTER TABLE t ADD COLUMN price DECIMAL(9, 2) NOT NULL DEFAULT 1.25",
    "ALTER TABLE t ALTER COLUMN region SET DEFAULT 'us'",
    insert(50, 53),
    "UPDATE t SET n = 1 WHERE id = 1",
    "UPDATE t SET region = DEFAULT WHERE id = 2",
    "UPDATE t SET region = NULL WHERE id = 3",
]
REFS = [
    *("ALTER TABLE t CREATE TAG early", "ALTER TABLE t CREATE BRANCH side", "ALTER SESSION SET BRANCH = 'side'"),
    *(*CHANGES, "ALTER SESSION UNSET BRANCH", "UPDATE t SET n = 7 WHERE id < 9"),
]
CLONE = [CHANGES[0], "ALTER TABLE t RENAME TO origin", "CREATE TABLE t CLONE origin", "DELETE FROM origin WHERE id < 9"]
TRANSACTION = ["BEGIN", insert(50, 60), *CHANGES, "COMMIT"]
# The statements, and the kinds of delete file that they must leave.
HISTORIES = {
    "positions": ([*create("positions"), *CHANGES], {"positions"}),
    "vectors": ([*create("vectors"), *CHANGES], {"vector"}),
    "copies_v2": ([*create("copies_v2"), *CHANGES], set()),
    "copies_v3": ([*create("copies_v3"), *CHANGES], set()),
    "upgraded": ([*create("positions"), *CHANGES, UPGRADE, "UPDATE t SET n = 0 WHERE id = 3"], {"positions", "vector"}),
    "evolved_v2": ([*create("positions"), *EVOLUTION], {"positions"}),
    "evolved_v3": ([*create("vectors"), *EVOLUTION], {"vector"}),
    "defaults": ([*create("vectors"), *DEFAULTS], {"vector"}),
    "refs": ([*create("vectors"), *REFS], {"vector"}),
    "clone": ([*create("vectors"), *CLONE, *CHANGES[1:]], {"vector"}),
    "transaction": ([*create("vectors"), *TRANSACTION], {"vector"}),
}


@dataclass(frozen=True)
class Changed:
    db: calve.Session
    location: str
    deletes: set[str]
    # All columns, and in version 3 the lineage.
    columns: str
    # The snapshot of each branch and tag.
    refs: dict[str, int]


def run(db, *statements):
    for statement in statements:
        db.query(statement)


@pytest.fixture(scope="module", params=HISTORIES)
def changed(request, server):
    statements, deletes = HISTORIES[request.param]
    with server.session(f"changes_{uuid.uuid4().hex}") as db:
        run(db, *statements)
        location = db.metadata_location("t")
        columns = f"*, {LINEAGE}" if json.loads(local(location).read_text())["format-version"] == 3 else "*"
        yield Changed(db, location, deletes, columns, dict(db.rows("SELECT name, snapshot_id FROM t$refs")))


def assert_same(ours, theirs):
    assert ours.num_rows > 0
    assert comparable(ours.schema, calve.rows(ours)) == comparable(ours.schema, theirs)


def test_the_files_are_as_specified(changed):
    assert kinds(specification.check(changed.location)[-1].live) == {"data", *changed.deletes}


def test_duckdb_reads_the_same_rows(changed, duck):
    for ref, snapshot in changed.refs.items():
        scan = f"iceberg_scan('{changed.location}', snapshot_from_id => {snapshot})"
        ours = changed.db.query(f"SELECT {changed.columns} FROM t AT(REF => '{ref}')")
        assert_same(ours, duck.execute(f"SELECT {changed.columns} FROM {scan}").fetchall())


def test_spark_reads_the_same_rows_and_changes_them(changed, spark):
    db, columns = changed.db, changed.columns
    name = harness.spark.take_over(spark, local(changed.location))
    for ref in changed.refs:
        ours = db.query(f"SELECT {columns} FROM t AT(REF => '{ref}')")
        assert_same(ours, spark.sql(f"SELECT {columns} FROM {name} VERSION AS OF '{ref}'").collect())

    spark.sql(f"UPDATE {name} SET n = 99 WHERE id % 3 = 0")
    spark.sql(f"DELETE FROM {name} WHERE id % 4 = 1")
    newest = local(changed.location).with_name("v3.metadata.json")
    db.query(f"CREATE EXTERNAL TABLE theirs USING ICEBERG LOCATION '{newest}'")
    assert_same(db.query(f"SELECT {columns} FROM theirs"), spark.sql(f"SELECT {columns} FROM {name}").collect())
    # Spark's deletes are added to ours, and its updates keep our row ids.
    row_id = "_row_id" if LINEAGE in columns else "0"
    expected = db.rows(f"SELECT id, CASE WHEN id % 3 = 0 THEN 99 ELSE n END, {row_id} FROM t WHERE id % 4 <> 1")
    assert_same(db.query(f"SELECT id, n, {row_id} FROM theirs"), expected)


def test_old_rows_keep_the_initial_default_and_new_ones_get_the_write_default(db, duck):
    run(db, *HISTORIES["defaults"][0])
    query = f"SELECT id, region, price FROM iceberg_scan('{db.metadata_location('t')}') WHERE id IN (0, 1, 2, 3, 50)"
    regions = {0: "eu", 1: "eu", 2: "us", 3: None, 50: "us"}
    assert sorted(duck.execute(query).fetchall()) == [(*each, Decimal("1.25")) for each in regions.items()]


@pytest.mark.parametrize("layout", ["vectors", "copies_v3"])
def test_duckdb_reads_variants_and_nanoseconds(db, duck, layout):
    documents = [{"a": {"b": [1, "é", None, True]}, "z": 2**40}, [], "text" * 30, -7, {"changed": 1}]
    rows = ", ".join(
        f"({n}, PARSE_JSON('{json.dumps(each)}'), '1969-12-31 23:59:59.99999999{n}')"
        for n, each in enumerate([*documents[:-1], 0, 0])
    )
    run(
        db,
        f"CREATE TABLE t (id INT, v VARIANT, ns TIMESTAMP_NTZ(9)) {options(layout)}",
        f"INSERT INTO t VALUES {rows}",
        "UPDATE t SET v = OBJECT_CONSTRUCT('changed', 1) WHERE id = 4",
        "DELETE FROM t WHERE v = 0",
    )
    found = duck.execute("SELECT v::JSON, epoch_ns(ns) FROM iceberg_scan(?) ORDER BY id", [db.metadata_location("t")])
    assert [(json.loads(v), ns) for v, ns in found.fetchall()] == [(v, n - 10) for n, v in enumerate(documents)]


def test_a_vector_takes_in_all_older_deletes_of_its_file(db):
    run(db, "CREATE TABLE t AS SELECT value AS id FROM generate_series(0, 9)")
    run(db, "DELETE FROM t WHERE id = 1", "DELETE FROM t WHERE id = 3", UPGRADE)
    run(db, "DELETE FROM t WHERE id = 5", "DELETE FROM t WHERE id = 7")
    *_, first, second = specification.check(db.metadata_location("t"))
    assert [(file.kind, file.records) for file in first.added + second.added] == [("vector", 3), ("vector", 4)]
    assert (kinds(first.removed), kinds(second.removed)) == ({"positions"}, {"vector"})


@pytest.mark.parametrize("layout", ["vectors", "copies_v3"])
def test_a_rewritten_row_stores_its_id_and_only_an_untouched_one_its_sequence_number(db, layout):
    db.query(f"CREATE TABLE t {options(layout)} AS SELECT value AS id, 0 AS n FROM generate_series(0, 2)")
    db.query("UPDATE t SET n = 1 WHERE id = 1")
    added = [file for file in specification.check(db.metadata_location("t"))[-1].added if file.kind == "data"]
    stored = pa.concat_tables(pq.ParquetFile(local(file.path)).read() for file in added)
    assert [int(each.metadata[b"PARQUET:field_id"]) for each in stored.schema][2:] == [2147483540, 2147483539]
    untouched = [(0, 0, 0, 1), (2, 0, 2, 1)] if layout == "copies_v3" else []
    assert sorted(calve.rows(stored)) == sorted([(1, 1, 1, None), *untouched])


@pytest.mark.parametrize("layout", ["positions", "copies_v3"])
@pytest.mark.parametrize(
    ("values", "where", "left"),
    [
        ("(NULL), (5), (7)", "x <> 5", ["5.0", None]),
        ("(NULL), (7), (8)", "x > 5", [None]),
        ("('NaN'::DOUBLE), (1), (2)", "x < 5", ["NaN"]),
        ("(1), (2)", "false", ["1.0", "2.0"]),
        ("(1), (2)", "x IN (SELECT 2)", ["1.0"]),
        ("(1), (2)", "x > 0 AND EXISTS (SELECT 1 WHERE false)", ["1.0", "2.0"]),
    ],
)
def test_a_file_goes_whole_only_if_every_row_matches(db, layout, values, where, left):
    run(db, f"CREATE TABLE t (x DOUBLE) {options(layout)}", f"INSERT INTO t VALUES {values}")
    db.query(f"DELETE FROM t WHERE {where}")
    assert db.rows("SELECT x::STRING FROM t ORDER BY x") == [(each,) for each in left]


def data_files(db, where="TRUE"):
    return {local(path) for (path,) in db.rows(f"SELECT DISTINCT _file FROM t WHERE {where}")}


@contextmanager
def unreadable(db, files):
    for file in files:
        file.rename(file.with_suffix(".away"))
    with pytest.raises(FAILURES):
        db.query("SELECT * FROM t")
    yield
    for file in files:
        file.with_suffix(".away").rename(file)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("statement", "gone"),
    [
        ("DELETE FROM t WHERE kind = 'a'", "kind = 'a'"),
        ("DELETE FROM t WHERE id >= 50 OR kind IS NULL", "id >= 50 OR kind IS NULL"),
        ("DELETE FROM t", "TRUE"),
        ("TRUNCATE TABLE t", "TRUE"),
    ],
)
def test_a_delete_of_whole_files_reads_and_writes_none(db, layout, statement, gone):
    run(db, *create(layout), insert(50, 60), "DELETE FROM t WHERE id IN (3, 52)")
    files, everything, doomed = data_files(db), db.rows("SELECT id FROM t"), db.rows(f"SELECT id FROM t WHERE {gone}")
    with unreadable(db, files):
        assert db.rows(statement) == [(len(doomed),)]
    assert sorted(db.rows("SELECT id FROM t") + doomed) == sorted(everything)
    snapshot = specification.check(db.metadata_location("t"))[-1]
    assert (snapshot.operation, snapshot.added) == ("delete", [])


@pytest.mark.parametrize("layout", ["positions", "vectors", "copies_v3"])
def test_a_merge_reads_only_the_files_that_may_hold_its_keys(db, layout):
    db.query(f"CREATE TABLE t (id BIGINT, n INT) {options(layout)}")
    for start in range(0, 800, 100):
        db.append("t", pa.table({"id": range(start, start + 100), "n": [0] * 100}))
    # The new keys lie on both sides, so the source's least and greatest key would rule out no file.
    db.query("CREATE TABLE u AS SELECT * FROM (VALUES (-5), (310), (399), (9000)) v (id)")
    with unreadable(db, data_files(db) - data_files(db, "id = 310")):
        db.query(
            "MERGE INTO t USING u ON t.id = u.id"
            " WHEN MATCHED THEN UPDATE SET n = 1 WHEN NOT MATCHED THEN INSERT VALUES (u.id, 2)"
        )
    assert db.rows("SELECT n, count(*) FROM t GROUP BY n ORDER BY n") == [(0, 798), (1, 2), (2, 2)]


@pytest.mark.parametrize("layout", ["vectors", "copies_v2"])
def test_replacing_a_day_keeps_the_rest_of_an_older_month(db, server, duck, tmp_path, layout):
    run(
        db,
        f"CREATE TABLE t (id BIGINT, day DATE) PARTITION BY (MONTH(day)) {options(layout)}",
        "INSERT INTO t VALUES (1, '2024-03-01'), (2, '2024-03-02'), (3, '2024-03-03')",
        "ALTER TABLE t DROP PARTITION FIELD MONTH(day)",
        "ALTER TABLE t ADD PARTITION FIELD DAY(day)",
    )
    pq.write_table(pa.table({"id": [4], "day": [dt.date(2024, 3, 2)]}), tmp_path / "day.parquet")
    table = f"{db.database}.public.t"
    calve.cli("ingest", "--url", server.url, "--mode", "replace-partitions", table, tmp_path / "day.parquet")
    location = db.metadata_location("t")
    specification.check(location)
    assert duck.execute("SELECT id FROM iceberg_scan(?) ORDER BY id", [location]).fetchall() == [(1,), (3,), (4,)]
