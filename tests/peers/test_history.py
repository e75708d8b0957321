"""Branches, rollbacks and clones, as Calve and other engines read them."""

import datetime as dt
import time
from pathlib import Path

import pytest
from adbc_driver_flightsql import dbapi
from pyiceberg.table import StaticTable

import readers


def run(db, *statements):
    for statement in statements:
        db.query(statement)


def metadata(db, table):
    return StaticTable.from_metadata(db.metadata_location(table))


def head(db, table):
    return metadata(db, table).current_snapshot().snapshot_id


def ids(db, source):
    return [id for (id,) in db.rows(f"SELECT id FROM {source} ORDER BY id")]


def moment():
    """A time that lies strictly between the statements before it and those after it."""
    time.sleep(0.005)
    now = dt.datetime.now(dt.UTC)
    time.sleep(0.005)
    return f"'{now.isoformat()}'"


@pytest.fixture
def agree(db, duck):
    def check(table, expected):
        assert sorted(db.rows(f"SELECT * FROM {table}")) == expected
        for reader in (readers.DuckDB(duck), readers.PyIceberg()):
            assert sorted(reader.rows(db.metadata_location(table))) == expected, reader.name

    return check


def test_other_engines_see_branches_tags_and_their_retention(db, agree):
    run(
        db,
        "CREATE TABLE t (id INT)",
        "ALTER TABLE t CREATE BRANCH audit RETAIN 7 DAYS WITH SNAPSHOT RETENTION 2 SNAPSHOTS 3 DAYS",
        "ALTER SESSION SET BRANCH = 'audit'",
        "INSERT INTO t VALUES (1), (2)",
        "ALTER TABLE t CREATE TAG both_rows",
        "DELETE FROM t WHERE id = 1",
        "ALTER SESSION UNSET BRANCH",
    )
    table = metadata(db, "t")
    audit, day_ms = table.refs()["audit"], 86_400_000
    assert (audit.max_ref_age_ms, audit.min_snapshots_to_keep, audit.max_snapshot_age_ms) == (7 * day_ms, 2, 3 * day_ms)
    assert table.current_snapshot() is None
    assert table.scan().use_ref("audit").to_arrow()["id"].to_pylist() == [2]
    assert table.scan().use_ref("both_rows").to_arrow()["id"].to_pylist() == [1, 2]
    db.query("ALTER TABLE t FAST FORWARD main TO audit")
    agree("t", [(2,)])


@pytest.mark.parametrize("version", [2, 3])
def test_a_rollback_is_one_more_step_in_history(db, agree, version):
    run(db, f"CREATE TABLE t (id INT) ICEBERG_VERSION = {version}", "INSERT INTO t VALUES (1), (2)")
    first = head(db, "t")
    run(db, "DELETE FROM t WHERE id = 1", "INSERT INTO t VALUES (3)")
    undone, before_rollback = head(db, "t"), moment()
    db.query(f"ALTER TABLE t EXECUTE rollback_to_snapshot({first})")
    after_rollback = moment()
    db.query("INSERT INTO t VALUES (4)")
    agree("t", [(1,), (2,), (4,)])
    assert ids(db, f"t AT(TIMESTAMP => {before_rollback})") == [2, 3]
    assert ids(db, f"t AT(TIMESTAMP => {after_rollback})") == [1, 2]
    if version == 3:
        # Row 3 keeps its id for good.
        assert db.rows("SELECT _row_id FROM t WHERE id = 4")[0][0] > 2

    with pytest.raises(dbapi.Error, match="not its ancestor"):
        db.query(f"ALTER TABLE t EXECUTE rollback_to_snapshot({undone})")
    db.query(f"ALTER TABLE t EXECUTE set_current_snapshot(snapshot_id => {undone})")
    agree("t", [(2,), (3,)])
    db.query(f"ALTER TABLE t EXECUTE rollback_to_timestamp({after_rollback})")
    assert head(db, "t") == first


def test_a_rollback_under_a_session_branch_moves_only_that_branch(db):
    run(db, "CREATE TABLE t AS SELECT 1 AS id", "INSERT INTO t VALUES (2)")
    run(db, f"ALTER TABLE t CREATE BRANCH b AS OF VERSION {head(db, 't')}", "SET BRANCH = 'b'")
    db.query("INSERT INTO t VALUES (3)")
    then = moment()
    run(db, "INSERT INTO t VALUES (4)", f"ALTER TABLE t EXECUTE rollback_to_timestamp({then})")
    assert (ids(db, "t"), ids(db, "t AT(BRANCH => 'main')")) == ([1, 2, 3], [1, 2])


@pytest.mark.parametrize(("version", "merge_on_read"), [(2, True), (2, False), (3, True)])
def test_a_clone_copies_no_data_and_both_sides_go_their_own_way(db, agree, version, merge_on_read):
    run(
        db,
        f"CREATE TABLE t (id INT, kind STRING) PARTITION BY (kind) ICEBERG_VERSION = {version}"
        f" ENABLE_ICEBERG_MERGE_ON_READ = {merge_on_read}",
        "INSERT INTO t VALUES (1, 'a'), (2, 'a'), (3, 'a'), (4, 'b')",
        "DELETE FROM t WHERE id = 1",
        "CREATE TABLE c CLONE t",
    )
    source, clone = metadata(db, "t"), metadata(db, "c")
    assert clone.metadata.table_uuid != source.metadata.table_uuid
    assert clone.properties["gc.enabled"] == "false"
    assert [path.name for path in Path(clone.location().removeprefix("file://")).iterdir()] == ["metadata"]
    agree("c", [(2, "a"), (3, "a"), (4, "b")])

    run(db, "DELETE FROM t WHERE id = 2", "UPDATE c SET id = 30 WHERE id = 3", "CREATE TABLE cc CLONE c")
    run(db, "INSERT INTO c VALUES (5, 'c')", "DELETE FROM cc WHERE id = 4")
    agree("t", [(3, "a"), (4, "b")])
    agree("c", [(2, "a"), (4, "b"), (5, "c"), (30, "a")])
    agree("cc", [(2, "a"), (30, "a")])


def test_a_clone_of_an_old_snapshot_has_the_columns_of_its_time(db, agree):
    run(db, "CREATE TABLE t (id INT)", "INSERT INTO t VALUES (1)")
    first = head(db, "t")
    run(db, "ALTER TABLE t ADD COLUMN kind STRING", "ALTER TABLE t ADD PARTITION FIELD kind")
    then = moment()
    db.query("INSERT INTO t VALUES (2, 'b')")
    run(
        db,
        f"CREATE TABLE old CLONE t BEFORE(SNAPSHOT => {head(db, 't')})",
        f"CREATE TABLE nothing CLONE t BEFORE(SNAPSHOT => {first})",
        f"CREATE TABLE timed CLONE t AT(TIMESTAMP => {then})",
        "INSERT INTO old VALUES (3)",
    )
    agree("old", [(1,), (3,)])
    agree("timed", [(1, None)])
    assert ids(db, "nothing") == []


def test_a_schema_at_a_time_holds_the_tables_as_they_were_then(place):
    db = place.db
    names = ["changed", "dropped", "replaced", "renamed", "left_one", "right_one", "moved", "absent"]
    run(db, "CREATE SCHEMA s", "CREATE TABLE s.blank (id INT)")
    run(db, *(f"CREATE TABLE s.{name} AS SELECT {id} AS id" for id, name in enumerate(names)), "DROP TABLE s.absent")
    then = moment()
    run(
        db,
        "INSERT INTO s.blank VALUES (10)",
        "UPDATE s.changed SET id = 11",
        "DROP TABLE s.dropped",
        "CREATE OR REPLACE TABLE s.replaced AS SELECT 12 AS id",
        "ALTER TABLE s.renamed RENAME TO s.dropped",
        "ALTER TABLE s.left_one SWAP WITH s.right_one",
        "ALTER TABLE s.moved RENAME TO public.moved",
        "UNDROP TABLE s.absent",
        "CREATE TABLE s.newer (id INT)",
        f"CREATE SCHEMA past CLONE s AT(TIMESTAMP => {then})",
        "DROP SCHEMA s CASCADE",
        f"CREATE DATABASE {db.database}_past CLONE {db.database} AT(TIMESTAMP => {then})",
    )
    expected = {"blank": []} | {name: [id] for id, name in enumerate(names) if name != "absent"}
    for schema in ("past", f"{db.database}_past.s"):
        tables = db.query(f"SHOW TABLES IN SCHEMA {schema}")["name"].to_pylist()
        assert {name: ids(db, f"{schema}.{name}") for name in tables} == expected
    assert db.query(f"SHOW SCHEMAS IN DATABASE {db.database}_past")["name"].to_pylist() == ["public", "s"]


def test_a_table_past_its_retention_fails_a_clone_unless_it_is_to_be_ignored(db):
    run(db, "CREATE TABLE kept (id INT)", "CREATE TABLE brief (id INT) DATA_RETENTION_TIME_IN_DAYS = 0")
    clone = f"CREATE SCHEMA past CLONE public AT(TIMESTAMP => {moment()})"
    db.query("DROP TABLE brief")
    with pytest.raises(dbapi.Error, match=r"brief.*IGNORE TABLES WITH INSUFFICIENT DATA RETENTION"):
        db.query(clone)
    db.query(f"{clone} IGNORE TABLES WITH INSUFFICIENT DATA RETENTION")
    assert db.query("SHOW TABLES IN past")["name"].to_pylist() == ["kept"]


def test_history_lists_what_can_be_restored(db):
    run(db, "CREATE TABLE t (id INT)", "CREATE OR REPLACE TABLE t (id INT)", "CREATE SCHEMA s", "DROP SCHEMA s")
    run(db, "CREATE TABLE brief (id INT) DATA_RETENTION_TIME_IN_DAYS = 0", "DROP TABLE brief")
    run(db, f"CREATE DATABASE {db.database}_gone", f"DROP DATABASE {db.database}_gone")

    def listed(statement):
        return [(row["name"], row["dropped_on"] is not None) for row in db.query(statement).to_pylist()]

    assert listed("SHOW TABLES HISTORY") == [("t", False), ("t", True)]
    assert listed(f"SHOW SCHEMAS HISTORY IN DATABASE {db.database}") == [("public", False), ("s", True)]
    assert listed(f"SHOW DATABASES HISTORY LIKE '{db.database}_g%'") == [(f"{db.database}_gone", True)]
