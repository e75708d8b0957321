"""Expiry, purge and the removal of orphans delete all that nothing needs, and nothing else."""

import os
import shutil
import time
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest
from upkeep import LOCAL, execute, health, surplus

import readers
from harness import calve, rest
from harness.generator import Table, column
from harness.storage import Storage, bare, folder_of
from people import new_name, refusal

EXPIRE = "expire_snapshots(retention_threshold => '0s')"
ORPHANS = "remove_orphan_files"
WEEK = 7 * 24 * 3600


# Any statement that another test left open on a shared server would hold the files.
@pytest.fixture(scope="module")
def warehouse(tmp_path_factory):
    return tmp_path_factory.mktemp("clean-up") / "warehouse"


@pytest.fixture(scope="module")
def server(warehouse):
    with calve.server("serve", "--warehouse", warehouse, log=warehouse.with_name("serve.log")) as running:
        yield running


def ids(db, table="t"):
    return [each for (each,) in db.rows(f"SELECT id FROM {table} ORDER BY id")]


def folder(db, table="t"):
    return Path(folder_of(db.metadata_location(table)))


def data_files(db, table="t"):
    return len(list(folder(db, table).rglob("*.parquet")))


def overwrite(db, *values):
    """Each becomes the only row, in a file of its own."""
    db.query("CREATE TABLE IF NOT EXISTS t (id BIGINT)")
    for value in values:
        db.query(f"INSERT OVERWRITE INTO t VALUES ({value})")


def stray(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("left behind")
    return path


def age(root):
    for path in root.rglob("*"):
        os.utime(path, (time.time() - WEEK,) * 2)


def purge(db):
    [(message,)] = db.rows("ALTER ACCOUNT EXECUTE purge_dropped")
    return message


def storage_metrics(db, table="t"):
    found = db.query(f"SELECT * FROM information_schema.table_storage_metrics WHERE table_name = '{table}'")
    [row] = found.to_pylist()
    return {name.removesuffix("_bytes") for name, size in row.items() if name.endswith("_bytes") and size} - {
        "manifest"
    }


def test_after_an_expiry_storage_holds_what_the_table_names(tmp_path):
    with calve.cluster(tmp_path, workers=1) as cluster, cluster.coordinator.session() as db:
        db.query(
            "CREATE TABLE t (id BIGINT) ICEBERG_VERSION = 3"
            " TBLPROPERTIES ('write.metadata.previous-versions-max' = '2')"
        )
        for n in range(4):
            db.run(f"INSERT INTO t VALUES ({n}), ({n + 10});\nDELETE FROM t WHERE id = {n}")
        db.query("ANALYZE t")
        execute(db, "optimize")
        assert "nothing to do" not in execute(db, EXPIRE)
        execute(db, EXPIRE)
        assert surplus(db, storage=Storage(cluster.s3)) == set()
        assert (ids(db), health(db)["snapshots"]) == ([10, 11, 12, 13], 1)
        assert db.query("SHOW STATS FOR t")["distinct_values_count"][0].as_py() == 4


def test_history_within_the_retention_stays(db):
    overwrite(db, 1, 2)
    assert "nothing to do" in execute(db, "expire_snapshots")
    assert storage_metrics(db) == {"active", "time_travel"}
    db.query("ALTER SCHEMA public SET DATA_RETENTION_TIME_IN_DAYS = 0")
    assert storage_metrics(db) == {"active", "reclaimable"}
    assert "1 snapshot expired" in execute(db, "expire_snapshots")
    assert (storage_metrics(db), data_files(db)) == ({"active"}, 1)


def test_refs_keep_their_heads_and_what_their_rules_ask_for(db, duck):
    overwrite(db, 1)
    db.query("ALTER TABLE t CREATE TAG one")
    overwrite(db, 2, 3, 4)
    db.query("ALTER TABLE t CREATE BRANCH b WITH SNAPSHOT RETENTION 2 SNAPSHOTS")
    overwrite(db, 5, 6)
    execute(db, EXPIRE)
    location, scan = db.metadata_location("t"), "SELECT id FROM iceberg_scan(?, snapshot_from_id => ?)"
    metadata = LOCAL.metadata(location)
    kept = [duck.execute(scan, [location, each["snapshot-id"]]).fetchall() for each in metadata["snapshots"]]
    assert kept == [[(1,)], [(3,)], [(4,)], [(6,)]]
    assert [entry["snapshot-id"] for entry in metadata["snapshot-log"]] == [metadata["current-snapshot-id"]]
    assert (data_files(db), surplus(db)) == (4, set())

    db.query("ALTER TABLE t SET TBLPROPERTIES ('history.expire.max-ref-age-ms' = '1')")
    assert "2 refs expired" in execute(db, EXPIRE)
    assert (ids(db), data_files(db), db.rows("SELECT name FROM t$refs")) == ([6], 1, [("main",)])


def test_a_file_that_a_rollback_brought_back_stays(db):
    overwrite(db, 1)
    [(first,)] = db.rows("SELECT snapshot_id FROM t$refs")
    overwrite(db, 2)
    execute(db, f"rollback_to_snapshot({first})")
    db.query("INSERT INTO t VALUES (3)")
    execute(db, EXPIRE)
    assert (ids(db), data_files(db), surplus(db)) == ([1, 3], 2, set())


def test_clones_hold_their_sources_files_until_they_have_their_own(db):
    db.query("ALTER SCHEMA public SET DATA_RETENTION_TIME_IN_DAYS = 0")
    overwrite(db, 1)
    db.run("CREATE TABLE c CLONE t;\nINSERT INTO c VALUES (5);\nCREATE TABLE d CLONE c")
    overwrite(db, 2)
    assert (storage_metrics(db), storage_metrics(db, "d")) == ({"active", "retained_for_clone"}, {"borrowed"})
    source, first = folder(db), folder(db, "c")
    db.query("INSERT OVERWRITE INTO c VALUES (6)")
    age(source.parent)
    for table in ("d", "c", "t"):
        for procedure in (EXPIRE, ORPHANS):
            execute(db, procedure, table)
    db.run("DROP TABLE t;\nDROP TABLE c")
    assert "keeps its files" in purge(db)
    assert (ids(db, "d"), storage_metrics(db)) == ([1, 5], {"retained_for_clone"})

    for procedure in ("optimize", EXPIRE):
        execute(db, procedure, "d")
    assert "2 tables purged" in purge(db)
    assert LOCAL.stored(str(source)) | LOCAL.stored(str(first)) == set()
    assert ids(db, "d") == [1, 5]


@contextmanager
def in_a_transaction(server, db):
    with server.session(db.database) as reader:
        reader.run("BEGIN;\nSELECT 1 FROM t LIMIT 1")
        yield lambda: reader.query("SELECT * FROM t").num_rows
        reader.query("COMMIT")


@contextmanager
def in_a_query(server, db):
    with server.session(db.database) as reader, reader.connection.cursor() as cursor:
        cursor.execute("SELECT id, repeat('x', 500) FROM t")
        batches = cursor.fetch_record_batch()
        first = batches.read_next_batch().num_rows
        yield lambda: first + sum(batch.num_rows for batch in batches)


@pytest.mark.parametrize("reading", [in_a_transaction, in_a_query])
def test_files_stay_while_something_reads_them(server, db, warehouse, reading):
    db.query("CREATE TABLE t (id BIGINT) PARTITION BY (BUCKET(20, id))")
    db.query("INSERT INTO t SELECT value FROM generate_series(1, 1000000)")
    with reading(server, db) as count:
        overwrite(db, 1)
        # Another process knows of the reader only through the store.
        done = calve.cli("sql", "--warehouse", warehouse, f"USE {db.database}; ALTER TABLE t EXECUTE {EXPIRE}")
        assert "stay until every statement" in done.stdout + done.stderr
        assert storage_metrics(db) == {"active", "reclaimable"}
        assert count() == 1_000_000
    execute(db, EXPIRE)
    assert (data_files(db), surplus(db)) == (1, set())


def test_what_was_dropped_is_purged_after_its_retention(db):
    db.run("CREATE SCHEMA s;\nCREATE TABLE s.u AS SELECT 1 AS id;\nCREATE TABLE t AS SELECT 2 AS id")
    folders = [str(folder(db, table)) for table in ("s.u", "t")]
    db.run("DROP SCHEMA s CASCADE;\nDROP TABLE t")
    purge(db)
    assert storage_metrics(db) == {"time_travel"}
    db.run("UNDROP TABLE t;\nUNDROP SCHEMA s")
    assert ids(db, "s.u") + ids(db) == [1, 2]

    db.query(f"ALTER DATABASE {db.database} SET DATA_RETENTION_TIME_IN_DAYS = 0")
    db.run("DROP SCHEMA s CASCADE;\nCREATE OR REPLACE TABLE t AS SELECT 3 AS id")
    purge(db)
    db.query(f"ALTER DATABASE {db.database} UNSET DATA_RETENTION_TIME_IN_DAYS")
    assert "has passed" in refusal(db, "UNDROP SCHEMA s")
    assert [LOCAL.stored(each) for each in folders] == [set(), set()]
    assert ids(db) == [3]


def test_a_purge_leaves_other_files_in_a_folder_that_a_user_chose(server, db, warehouse):
    table, _ = foreign(warehouse / "raw")
    register(server, db, table)
    notes = stray(table.folder / "data" / "notes.txt")
    db.run("ALTER TABLE t SET DATA_RETENTION_TIME_IN_DAYS = 0;\nDROP TABLE t")
    purge(db)
    assert LOCAL.stored(str(table.folder / "data")) == {str(notes)}


def test_only_old_orphans_of_the_table_itself_are_removed(db, tmp_path):
    db.run("CREATE TABLE t AS SELECT 1 AS id;\nINSERT INTO t VALUES (3);\nANALYZE t")
    own, other = folder(db), Path(f"{folder(db)}2")
    orphans = [stray(own / "data" / "k=1" / "lost.parquet"), stray(own / "metadata" / "lost.avro")]
    spared = [
        stray(own / "_SUCCESS"),
        stray(own / "_checkpoints" / "0"),
        stray(other / "data" / "lost.parquet"),
        stray(tmp_path / "outside" / "file"),
    ]
    (own / "data" / "link").symlink_to(tmp_path / "outside")
    age(own.parent)
    age(tmp_path)
    spared.append(stray(own / "data" / "young.parquet"))

    listed = db.rows(f"ALTER TABLE t EXECUTE {ORPHANS}(dry_run => true)")
    assert [(bare(path), size) for path, size, _ in listed] == [(str(each), 11) for each in orphans]
    assert "still running" in refusal(db, f"ALTER TABLE t EXECUTE {ORPHANS}(retention_threshold => '1h')")
    assert all(each.exists() for each in orphans)
    assert "2 files (22 bytes) deleted" in execute(db, ORPHANS)
    assert [each.exists() for each in orphans + spared] == [False] * 2 + [True] * 5
    assert surplus(db) is not None
    assert ids(db) == [1, 3]


def register(server, db, table):
    body = {"name": "t", "metadata-location": str(table.location)}
    rest.Client(server, db.database).ok("POST namespaces/public/register", body)


def foreign(root, **options):
    """Its first file is in no snapshot but the first."""
    table = Table(root / new_name(), column(1, "id", "long"), **options)
    first = table.data([(1,)])
    table.commit(first)
    table.commit(table.data([(2,)]), removed=[first])
    return table, first.path


def test_another_spelling_of_a_path_is_the_same_file(server, db, warehouse, spark):
    """Spark writes `file:/x` for a location that is given so."""
    name = f"{rest.attach_spark(spark, server, db.database)}.public.t"
    spark.sql(f"CREATE TABLE {name} (id BIGINT) LOCATION 'file:{warehouse}/raw/{new_name()}'")
    for statement in ("INSERT INTO {} VALUES (1)", "INSERT OVERWRITE {} VALUES (2)"):
        spark.sql(statement.format(name))
    own = Path(folder_of(db.metadata_location("t")).removeprefix("file:"))
    execute(db, EXPIRE)
    age(own)
    execute(db, ORPHANS)
    assert len(list(own.rglob("*.parquet"))) == 1
    assert readers.Spark(spark).rows(db.metadata_location("t")) == [(2,)]


def test_a_file_that_may_be_a_live_one_by_another_path_stops_the_removal_of_orphans(server, db, warehouse, tmp_path):
    table, _ = foreign(warehouse / "raw")
    live, twin = table.data([(3,)]), table.data([(4,)])
    (tmp_path / "link").symlink_to(live.path.parent)
    table.commit(replace(live, path=tmp_path / "link" / live.path.name), twin)
    copy = Path(shutil.copy(twin.path, table.folder))
    register(server, db, table)
    age(table.folder)
    assert "same name" in refusal(db, f"ALTER TABLE t EXECUTE {ORPHANS}")
    assert ids(db) == [2, 3, 4]
    db.query("DELETE FROM t WHERE id = 3")
    for procedure in (EXPIRE, ORPHANS):
        execute(db, procedure)
    assert (copy.exists(), ids(db)) == (False, [2, 4])


def test_a_folder_that_another_table_has_had_keeps_its_orphans(server, db, warehouse):
    table, _ = foreign(warehouse / "raw")
    register(server, db, table)
    api = rest.Client(server, db.database)
    api.ok("POST namespaces/public/tables/t/unregister")
    before = LOCAL.stored(str(table.folder))
    other = Table(warehouse / "raw" / new_name(), column(1, "id", "long"))
    other.save({"location": str(table.folder)})
    location = shutil.copy(other.location, table.folder / "metadata" / "v99.metadata.json")
    api.ok("POST namespaces/public/register", {"name": "u", "metadata-location": str(location)})
    age(table.folder)
    assert "another table" in refusal(db, f"ALTER TABLE u EXECUTE {ORPHANS}")
    assert before <= LOCAL.stored(str(table.folder))


def test_snapshots_stay_that_explain_another_engines_wrong_totals(server, db, warehouse):
    table, _ = foreign(warehouse / "raw")
    table.snapshots[-1]["summary"] |= {"added-data-files": "1", "total-data-files": "2", "total-records": "2"}
    table.save()
    register(server, db, table)
    assert "wrong totals" in execute(db, EXPIRE)
    assert "2" in calve.cli("sql", "--warehouse", warehouse, f"SELECT id FROM {db.database}.public.t").stdout
    db.query("INSERT INTO t VALUES (3)")
    assert "2 snapshots expired" in execute(db, EXPIRE)


def test_a_damaged_manifest_stops_every_deletion(db):
    overwrite(db, 1, 2)
    own = folder(db)
    orphan, [(manifest,)] = (
        stray(own / "data" / "lost.parquet"),
        db.rows("SELECT path FROM t$manifests WHERE added_data_files_count = 1"),
    )
    age(own)
    Path(bare(manifest)).write_bytes(b"damaged")
    for procedure in (ORPHANS, EXPIRE):
        assert Path(manifest).name in refusal(db, f"ALTER TABLE t EXECUTE {procedure}")
    assert orphan.exists()
    assert data_files(db) == 3


@pytest.mark.parametrize(
    ("reason", "properties"), [("gc.enabled", {"gc.enabled": "false"}), ("outside the warehouse", {})]
)
def test_nothing_is_deleted_of_a_table_whose_files_may_be_shared(server, db, warehouse, tmp_path, reason, properties):
    table, _ = foreign(warehouse / "raw" if properties else tmp_path, properties=properties)
    register(server, db, table)
    db.query("ALTER TABLE t SET DATA_RETENTION_TIME_IN_DAYS = 0")
    age(table.folder)
    before = LOCAL.stored(str(table.folder))
    for procedure in (EXPIRE, ORPHANS):
        assert reason in refusal(db, f"ALTER TABLE t EXECUTE {procedure}")
    assert reason in health(db)["upkeep_limit"]
    db.query("DROP TABLE t")
    purge(db)
    assert LOCAL.stored(str(table.folder)) == before


def test_an_imported_file_outside_the_tables_folder_stays(server, db, warehouse):
    table, first = foreign(warehouse / "raw")
    other, imported = foreign(warehouse / "raw")
    file = table.imported(imported, 1)
    table.commit(file)
    table.commit(removed=[file])
    register(server, db, table)
    execute(db, EXPIRE)
    assert (first.exists(), imported.exists(), ids(db)) == (False, True, [2])
    assert db.rows(f"SELECT id FROM {other.scan}") == [(2,)]


def test_a_restore_turns_deletion_off(tmp_path):
    warehouse, backup = tmp_path / "w", tmp_path / "backup"

    def sql(script):
        return calve.cli("sql", "--warehouse", warehouse, script, check=False)

    sql("CREATE TABLE t AS SELECT 1 AS id")
    calve.cli("backup", backup, "--warehouse", warehouse)
    sql("INSERT INTO t VALUES (2)")
    for file in warehouse.glob("calve-catalog.sqlite*"):
        file.unlink()
    calve.cli("restore", backup, "--warehouse", warehouse)
    age(warehouse)
    assert "ENABLE_FILE_DELETION" in sql(f"ALTER TABLE t EXECUTE {ORPHANS}").stderr
    assert len(list(warehouse.rglob("*.parquet"))) == 2
    assert sql("ALTER ACCOUNT SET ENABLE_FILE_DELETION = TRUE").returncode == 0
    assert sql(f"ALTER TABLE t EXECUTE {ORPHANS}").returncode == 0
    assert len(list(warehouse.rglob("*.parquet"))) == 1
