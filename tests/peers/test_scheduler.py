"""Servers that look after their tables by themselves."""

import pyarrow as pa
import pytest
from upkeep import EAGER, LOCAL, done_by_upkeep, health, surplus

from harness import calve, rest
from harness.generator import column
from harness.process import upkeep
from harness.storage import Storage, folder_of
from harness.waiting import until


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scheduler")
    with calve.server("serve", "--warehouse", folder / "w", log=folder / "serve.log", env=EAGER) as running:
        yield running


def fill(db, table, commits=3):
    db.query(f"CREATE TABLE IF NOT EXISTS {table} (id BIGINT)")
    for n in range(commits):
        db.query(f"INSERT INTO {table} VALUES ({n})")


def files(db, table="t"):
    return db.rows(f"SELECT count(*) FROM {table}$files")[0][0]


def let_it_work(db):
    """Waits until a newer table has been through all of upkeep, so that older ones have had their turn."""
    db.query(
        "CREATE OR REPLACE TABLE public.witness (id BIGINT)"
        " DATA_RETENTION_TIME_IN_DAYS = 0 ENABLE_DATA_COMPACTION = TRUE"
    )
    fill(db, "public.witness", 2)
    tidy = "SELECT data_files + snapshots FROM information_schema.table_health WHERE table_name = 'witness'"
    until("the upkeep of a new table", lambda: db.rows(tidy) == [(2,)])


def test_a_table_that_another_engine_writes_is_tidied_and_then_left_alone(server, db):
    db.query("CREATE TABLE t (id BIGINT) DATA_RETENTION_TIME_IN_DAYS = 0 ENABLE_DATA_COMPACTION = FALSE")
    table = rest.pyiceberg(server, db.database).load_table("public.t")
    for n in range(5):
        table.append(pa.table({"id": [n]}))
    db.run("DELETE FROM t WHERE id = 0;\nALTER TABLE t UNSET ENABLE_DATA_COMPACTION")
    until("one file and one snapshot", lambda: files(db) == health(db)["snapshots"] == 1 and surplus(db) == set())
    location = db.metadata_location("t")
    let_it_work(db)
    assert db.metadata_location("t") == location
    assert sorted(table.refresh().scan().to_arrow()["id"].to_pylist()) == [1, 2, 3, 4]
    assert {"optimize", "expire_snapshots"} <= done_by_upkeep(db, "t")
    assert server.counter("calve_upkeep_deleted_bytes_total") > server.counter("calve_upkeep_written_bytes_total") > 0


@pytest.mark.parametrize("level", ["TABLE t", "SCHEMA public", "DATABASE {}"])
def test_it_can_be_turned_off(db, level):
    fill(db, "t", 0)
    db.query(f"ALTER {level.format(db.database)} SET ENABLE_DATA_COMPACTION = FALSE")
    fill(db, "t")
    let_it_work(db)
    assert files(db) == 3
    assert "ENABLE_DATA_COMPACTION" in health(db)["upkeep_limit"]
    db.query(f"ALTER {level.format(db.database)} UNSET ENABLE_DATA_COMPACTION")
    until("a compaction", lambda: files(db) == 1)


def test_it_purges_no_table_that_a_client_dropped_without_a_purge(server, db):
    db.query("ALTER SCHEMA public SET DATA_RETENTION_TIME_IN_DAYS = 0")
    for table in ("t", "u"):
        fill(db, table, 1)
    kept, purged = (folder_of(db.metadata_location(table)) for table in ("t", "u"))
    rest.pyiceberg(server, db.database).drop_table("public.t")
    db.query("DROP TABLE u")
    until("a purge", lambda: not LOCAL.stored(purged))
    assert LOCAL.stored(kept)
    until("a purge", lambda: db.rows("ALTER ACCOUNT EXECUTE purge_dropped") and not LOCAL.stored(kept))


def test_an_external_table_is_left_alone(db, new_table):
    table = new_table(column(1, "id", "long"))
    for n in range(3):
        table.commit(table.data([(n,)]))
    before = LOCAL.stored(str(table.folder))
    db.query(f"CREATE EXTERNAL TABLE t USING ICEBERG LOCATION '{table.location}'")
    let_it_work(db)
    assert LOCAL.stored(str(table.folder)) == before


def test_it_waits_for_a_transaction_that_has_changed_the_table(server, db):
    db.query("CREATE TABLE t (id BIGINT) ENABLE_DATA_COMPACTION = FALSE")
    fill(db, "t")
    with server.session(db.database) as writer:
        writer.run("BEGIN;\nDELETE FROM t WHERE id = 1")
        db.query("ALTER TABLE t UNSET ENABLE_DATA_COMPACTION")
        notes = "SELECT 1 FROM information_schema.upkeep_history WHERE note LIKE '%open transaction%'"
        until("a note that it waits", lambda: db.rows(notes))
        writer.query("COMMIT")
    until("a compaction", lambda: files(db) == 1)
    assert db.rows("SELECT id FROM t ORDER BY id") == [(0,), (2,)]


def test_it_waits_for_a_branch_that_may_be_published(db):
    db.query("CREATE TABLE t (id BIGINT) ENABLE_DATA_COMPACTION = FALSE")
    fill(db, "t")
    db.run("ALTER TABLE t CREATE BRANCH audit;\nALTER TABLE t UNSET ENABLE_DATA_COMPACTION")
    notes = "SELECT 1 FROM information_schema.upkeep_history WHERE note LIKE '%audit%'"
    until("a compaction, or a note that it waits", lambda: db.rows(notes) or files(db) == 1)
    assert db.rows(notes)
    db.query("ALTER TABLE t DROP BRANCH audit")
    until("a compaction", lambda: files(db) == 1)


def test_rows_stay_in_an_old_spec_while_a_writer_deletes_by_key(server, db, new_table):
    table = new_table(column(1, "id", "long"), column(2, "k", "int"), partition_by=[("k", "identity")])
    old = [table.data([(n, 0), (n + 10, 0)], partition=(0,)) for n in range(2)]
    table.commit(*old)
    table.commit(table.equality_deletes(["id"], [(0,)], partition=(0,)))
    table.repartition()
    table.commit(table.data([(20, 0)]), table.data([(21, 0)]))
    rest.Client(server, db.database).ok(
        "POST namespaces/public/register", {"name": "t", "metadata-location": str(table.location)}
    )
    until("a compaction", lambda: done_by_upkeep(db, "t"))
    assert db.rows("SELECT spec_id FROM t$files WHERE content = 0 ORDER BY 1") == [(0,), (0,), (1,)]


def test_statistics_and_filters_are_kept_up(db):
    fill(db, "t", 2)
    db.run("ANALYZE t;\nINSERT INTO t SELECT value FROM generate_series(2, 9)")
    until("new statistics", lambda: db.query("SHOW STATS FOR t")["distinct_values_count"][0].as_py() == 10)
    db.query("ALTER TABLE t ADD SEARCH OPTIMIZATION")
    until("filters", lambda: all("-b2-" in path for (path,) in db.rows("SELECT file_path FROM t$files")))


def test_two_coordinators_do_the_work_once_and_on_the_workers(tmp_path):
    env = upkeep(delay="200ms")
    with (
        calve.cluster(tmp_path, workers=1, env=env) as cluster,
        cluster.second_coordinator(tmp_path / "second.log", env) as second,
        cluster.coordinator.session() as db,
    ):
        db.run("ALTER ACCOUNT SET ENABLE_DATA_COMPACTION = FALSE;\nALTER ACCOUNT SET DATA_RETENTION_TIME_IN_DAYS = 0")
        tables = [f"t{n}" for n in range(4)]
        for table in tables:
            fill(db, table)
        db.query("ALTER ACCOUNT UNSET ENABLE_DATA_COMPACTION")
        for table in tables:
            until("one snapshot", lambda table=table: health(db, table)["snapshots"] == 1)
            until("its files to go", lambda table=table: surplus(db, table, Storage(cluster.s3)) == set())
        runs = "SELECT files_replaced, files_written FROM information_schema.upkeep_history WHERE action = 'optimize'"
        assert db.rows(runs) == [(3, 1)] * len(tables)
        read = [each.counter("calve_scan_task_bytes_total") for each in (cluster.coordinator, second, *cluster.workers)]
        assert [each > 0 for each in read] == [False, False, True]
