"""Transactions and temporary tables through ADBC, raw Flight SQL and the command line."""

import json
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pyarrow as pa
import pytest
from adbc_driver_flightsql import dbapi
from pyarrow import flight
from pyiceberg.table import StaticTable
from raw_flight import Raw

import specification
from harness import calve, services

IDLE = "SET transaction_idle_timeout_in_seconds"


def numbers(*values):
    return pa.table({"n": pa.array(values, pa.int64())})


def values(session, table="t"):
    return [n for (n,) in session.rows(f"SELECT n FROM {table} ORDER BY n")]


def metadata_file(session, table):
    return Path(session.metadata_location(table).removeprefix("file://"))


@contextmanager
def manual(server, database):
    """A connection as ADBC makes it by default: with autocommit off."""
    with dbapi.connect(server.url) as connection:
        connection.adbc_current_catalog = database
        yield calve.Session(connection, database)


def test_adbc_commits_and_rolls_back_statements_of_every_kind(server, db):
    db.query("CREATE TABLE old AS SELECT 1 AS n")

    def work(session):
        session.query("CREATE TABLE t (n BIGINT)")
        with session.connection.cursor() as cursor:
            cursor.executemany("INSERT INTO t VALUES (?)", [(1,), (2,)])
            cursor.adbc_ingest("t", numbers(3, 4), mode="append")
            cursor.adbc_ingest("loaded", numbers(9), mode="create")
        session.query("DELETE FROM t WHERE n = ?", [3])
        session.query("ALTER TABLE t ADD COLUMN note STRING")
        session.query("CREATE TABLE copy AS SELECT * FROM t")
        session.query("DROP TABLE old")
        assert (values(session, "copy"), values(session, "loaded")) == ([1, 2, 4], [9])
        assert session.connection.adbc_get_table_schema("t", catalog_filter=db.database).names == ["n", "note"]
        assert db.query("SHOW TABLES")["name"].to_pylist() == ["old"]

    with manual(server, db.database) as session:
        work(session)
        session.connection.rollback()
        work(session)
        session.connection.commit()
    assert db.query("SHOW TABLES")["name"].to_pylist() == ["copy", "loaded", "t"]
    assert values(db) == [1, 2, 4]


def test_a_cursor_keeps_its_statement_across_commits_and_sees_what_came_in_between(server, db):
    db.query("CREATE TABLE t (n BIGINT)")
    with manual(server, db.database) as session, session.connection.cursor() as cursor:
        for n, end in [(1, "commit"), (2, "rollback"), (3, "commit")]:
            cursor.execute("INSERT INTO t VALUES (?)", [n])
            assert n not in values(db)
            getattr(session.connection, end)()
        db.query("INSERT INTO t VALUES (4)")
        assert values(session) == [1, 3, 4]
        for n, end in [(5, "COMMIT"), (6, "ROLLBACK"), (7, "SELECT 1")]:
            cursor.execute("INSERT INTO t VALUES (?)", [n])
            session.query(end)
    assert values(db) == [1, 3, 4, 5]


def test_a_statement_with_many_rows_of_parameters_fails_as_a_whole(server, db):
    db.query("CREATE TABLE t AS SELECT 1 AS n")
    with manual(server, db.database) as session, session.connection.cursor() as cursor:
        cursor.executemany("UPDATE t SET n = n + 12 / ?", [(1,), (2,)])
        with pytest.raises(dbapi.Error, match="division by zero"):
            cursor.executemany("UPDATE t SET n = n + 12 / ?", [(3,), (0,)])
        assert (values(session), values(db)) == ([19], [1])
        session.connection.commit()
    assert values(db) == [19]


def test_an_insert_sees_what_it_inserted_for_earlier_rows_of_parameters(db):
    db.query("CREATE TABLE t (n BIGINT)")
    with db.connection.cursor() as cursor:
        cursor.executemany("INSERT INTO t SELECT $1 WHERE NOT EXISTS (SELECT 1 FROM t WHERE n = $1)", [(1,), (1,)])
        cursor.executemany("INSERT INTO t VALUES ((SELECT max(n) FROM t) + ?)", [(1,), (1,)])
    assert values(db) == [1, 2, 3]


@pytest.mark.parametrize("autocommit", [True, False])
def test_many_rows_of_parameters_leave_one_private_file_and_too_many_are_refused(server, db, autocommit):
    db.query("CREATE TABLE t AS SELECT 0 AS n")
    folder = metadata_file(db, "t").parent / "transactions"
    with manual(server, db.database) as session:
        with (db if autocommit else session).connection.cursor() as cursor:
            cursor.executemany("UPDATE t SET n = n + ?", [(1,), (2,), (3,), (4,)])
            with pytest.raises(dbapi.Error, match=r"at most 2500 rows of parameters.*MERGE from"):
                cursor.executemany("UPDATE t SET n = n + ?", [(1,)] * 2501)
        session.connection.commit()
    assert values(db) == [10]
    assert len(list(folder.iterdir())) == 1


def test_private_metadata_holds_only_the_last_step(server, db):
    db.query("CREATE TABLE t AS SELECT 0 AS n")
    base = json.loads(metadata_file(db, "t").read_text())
    with manual(server, db.database) as session:
        for _ in range(4):
            session.query("UPDATE t SET n = n + 1")
        own = json.loads(metadata_file(session, "t").read_text())
        assert [each.get("parent-snapshot-id") for each in own["snapshots"]] == [None, base["current-snapshot-id"]]
        assert (len(own["snapshot-log"]), len(own["metadata-log"])) == (2, len(base.get("metadata-log", [])) + 1)
        session.query("DROP TABLE t")
        session.connection.commit()
    db.query("UNDROP TABLE t")
    db.query("INSERT INTO t VALUES (5)")
    assert values(db) == [4, 5]
    assert sorted(StaticTable.from_metadata(db.metadata_location("t")).scan().to_arrow()["n"].to_pylist()) == [4, 5]


def test_a_partition_field_that_gives_way_to_a_column_stays_renamed(server, db):
    db.query("CREATE TABLE t (ts DATE) PARTITION BY (month(ts))")
    with manual(server, db.database) as session:
        session.query("ALTER TABLE t ADD COLUMN ts_month INT")
        session.connection.commit()
    specs = json.loads(metadata_file(db, "t").read_text())["partition-specs"]
    assert [field["name"] for spec in specs for field in spec["fields"]] == ["ts_month_1000"]


def test_a_connection_retries_after_conflicts_if_it_commits_in_sql(server, db):
    db.query("CREATE TABLE t AS SELECT 0 AS n")
    with manual(server, db.database) as session, session.connection.cursor() as cursor:
        for _ in range(2):
            cursor.execute("UPDATE t SET n = n + ?", [1])
            db.query("UPDATE t SET n = n + 10")
            with pytest.raises(dbapi.Error) as failure:
                cursor.execute("COMMIT")
            assert calve.is_conflict(failure.value)
            session.connection.rollback()
        cursor.execute("UPDATE t SET n = n + ?", [1])
        cursor.execute("COMMIT")
    assert values(db) == [21]


@pytest.mark.parametrize("by", ["driver", "sql"])
def test_write_skew_is_aborted(server, db, by):
    db.query("CREATE TABLE a AS SELECT 1 AS n")
    db.query("CREATE TABLE b AS SELECT 1 AS n")
    with manual(server, db.database) as first, manual(server, db.database) as second:
        for session, read, written in [(first, "a", "b"), (second, "b", "a")]:
            assert values(session, read) == [1]
            session.query(f"DELETE FROM {written}")
        first.connection.commit()
        with pytest.raises(dbapi.Error, match=r"run it again.*Aborted"):
            second.connection.commit() if by == "driver" else second.query("COMMIT")
        if by == "driver":
            with pytest.raises(dbapi.Error, match="transaction"):
                second.append("b", numbers(2))
        else:
            second.append("a", numbers(2))
            assert values(db, "a") == [1]
            second.connection.commit()
    assert (values(db, "a"), values(db, "b")) == ([1] if by == "driver" else [1, 2], [])


@pytest.mark.parametrize(("version", "merge_on_read"), [(2, True), (3, True), (3, False)])
def test_other_engines_see_one_snapshot_for_a_transaction(server, db, duck, version, merge_on_read):
    options = f"ICEBERG_VERSION = {version} ENABLE_ICEBERG_MERGE_ON_READ = {merge_on_read}"
    db.query(f"CREATE TABLE t (n BIGINT, v INT) {options}")
    db.query("INSERT INTO t VALUES (1, 0), (2, 0), (3, 0)")
    folder = metadata_file(db, "t").parent
    with server.session(db.database) as session:
        session.query("BEGIN")
        session.query("INSERT INTO t VALUES (4, 0), (5, 0), (6, 0)")
        session.query("UPDATE t SET v = v + 1 WHERE n IN (1, 4)")
        session.query("DELETE FROM t WHERE n IN (2, 5)")
        session.query("UPDATE t SET v = v + 1 WHERE n IN (1, 4)")
        db.query("INSERT INTO t VALUES (100, 0), (101, 0)")
        assert max(folder.glob("*.metadata.json")) == metadata_file(db, "t")
        session.query("COMMIT")
    expected = [(1, 2), (3, 0), (4, 2), (6, 0), (100, 0), (101, 0)]
    location = db.metadata_location("t")
    specification.check(location)
    assert duck.execute("SELECT * FROM iceberg_scan(?) ORDER BY n", [location]).fetchall() == expected
    assert db.rows("SELECT * FROM t ORDER BY n") == expected
    metadata = StaticTable.from_metadata(location).metadata
    assert [snapshot.sequence_number for snapshot in metadata.snapshots] == [1, 2, 3]
    assert not [entry for entry in metadata.metadata_log if "/transactions/" in entry.metadata_file]
    if version == 3:
        lineage = db.rows("SELECT _row_id, _last_updated_sequence_number FROM t ORDER BY n")
        assert lineage[:2] == [(0, 3), (2, 1)]
        assert [updated for _, updated in lineage[2:]] == [3, 3, 2, 2]
        assert len({row_id for row_id, _ in lineage}) == len(expected)


def test_a_ticket_gives_the_rows_of_its_moment_and_an_ending_is_once_only(server, db):
    db.query("CREATE TABLE t (n BIGINT)")
    raw, table = Raw(server.url), f"{db.database}.public.t"
    kept, dropped = raw.begin(), raw.begin()
    raw.submit(f"INSERT INTO {table} VALUES (1)", kept)
    ticket = raw.submit(f"SELECT n FROM {table}", kept)
    raw.submit(f"INSERT INTO {table} VALUES (2)", kept)
    raw.submit(f"INSERT INTO {table} VALUES (3)", dropped)
    assert raw.rows(f"SELECT n FROM {table}") == []
    for _ in range(2):
        raw.end(kept, commit=True)
        raw.end(dropped, commit=False)
    assert calve.rows(raw.open(ticket).read_all()) == [(1,)]
    for refused in (lambda: raw.end(kept, commit=False), lambda: raw.submit(f"DELETE FROM {table}", kept)):
        with pytest.raises(pa.ArrowInvalid, match="committed already"):
            refused()
    for refused in (lambda: raw.end(dropped, commit=True), lambda: raw.submit(f"DELETE FROM {table}", dropped)):
        with pytest.raises((flight.FlightError, pa.ArrowException), match="rolled back"):
            refused()
    assert values(db) == [1, 2]


def test_an_abandoned_transaction_expires_and_its_session_does_not_autocommit(server, db):
    db.query("CREATE TABLE t (n BIGINT)")
    with server.session(db.database) as session, manual(server, db.database) as driven:
        with manual(server, db.database) as unused:
            for each in (session, driven, unused):
                each.query(f"{IDLE} = 2")
            session.query("BEGIN")
            for each in (session, driven):
                each.query("INSERT INTO t VALUES (1)")
            time.sleep(3)
            assert values(unused) == []
        for each in (session, driven):
            with pytest.raises(dbapi.Error, match="expired"):
                each.query("INSERT INTO t VALUES (2)")
        with pytest.raises(dbapi.Error, match="expired"):
            session.query("COMMIT")
        driven.connection.rollback()
        assert values(session) == values(driven) == []


def test_a_transaction_outlives_the_coordinator_that_began_it(tmp_path):
    with ExitStack() as stack:
        etcd = stack.enter_context(services.etcd(tmp_path))
        stack.enter_context(calve.server("worker", "--etcd", etcd, log=tmp_path / "worker.log"))
        args = ("coordinator", "--etcd", etcd, "--warehouse", tmp_path / "warehouse")
        env = {"CALVE_ADMIN_PASSWORD": "secret"}
        survivor = stack.enter_context(calve.server(*args, log=tmp_path / "b.log", env=env))
        with calve.server(*args, log=tmp_path / "a.log", env=env) as killed:
            with flight.FlightClient(killed.url) as client:
                token, other_token = (client.authenticate_basic_token("admin", "secret") for _ in range(2))
            first = Raw(killed.url, token)
            first.submit("CREATE TABLE t AS SELECT 1 AS n")
            first.submit("CREATE TEMPORARY TABLE scratch AS SELECT 7 AS n")
            first.submit("BEGIN")
            first.submit("UPDATE t SET n = 2")
            first.submit("CREATE TABLE u AS SELECT * FROM t")
        second, bystander = Raw(survivor.url, token), Raw(survivor.url, other_token)
        second.submit("INSERT INTO u SELECT * FROM scratch")
        assert (second.rows("SELECT n FROM t"), bystander.rows("SELECT n FROM t")) == ([(2,)], [(1,)])
        second.submit("COMMIT")
        assert bystander.rows("SELECT n FROM t UNION ALL SELECT n FROM u ORDER BY n") == [(2,), (2,), (7,)]


@pytest.mark.parametrize("where", ["embedded", "remote"])
def test_a_script_that_ends_or_fails_in_a_transaction_commits_nothing(server, db, warehouse, where):
    target = ("--warehouse", warehouse) if where == "embedded" else ("--url", server.url)
    db.query("CREATE TABLE t (n BIGINT)")
    start = f"USE {db.database}; CREATE TEMP TABLE one AS SELECT 1 AS n; BEGIN; INSERT INTO t SELECT * FROM one;"
    spaces = set(warehouse.glob(".temporary/*"))
    for rest, cause in [("", "ended inside a transaction"), ("SELECT 1 / 0; COMMIT", "division by zero")]:
        done = calve.cli("sql", *target, start + rest, check=False)
        assert (done.returncode, cause in done.stderr, "rolled back" in done.stderr) == (1, True, True)
    calve.cli("sql", *target, start + "COMMIT")
    assert values(db) == [1]
    assert set(warehouse.glob(".temporary/*")) == spaces


def test_a_temporary_table_is_its_sessions_alone_and_goes_with_its_files(server, db):
    db.query("CREATE TABLE t AS SELECT 1 AS n")
    with server.session(db.database) as session:
        with session.connection.cursor() as cursor:
            cursor.adbc_ingest("t", numbers(2), mode="create", temporary=True)
            cursor.adbc_ingest("t", numbers(3), mode="append", temporary=True)
        assert (values(session), values(db)) == ([2, 3], [1])
        folder = metadata_file(session, "t").parents[1]
        assert list(folder.rglob("*.parquet"))
    assert not folder.exists()
    assert values(db) == [1]
