"""Delta tables that `deltalake` writes, and folders of Parquet: read, followed, shown to Iceberg engines, converted."""

import datetime as dt
import json
import shutil
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from test_corpus import CORPUS, DELTA

from harness.calve import rows
from lakes import ask, contents, eventually, ids, in_storage, newest, on_disk, refused, volume
from places import plan_of, total
from readers import DuckDB, PyIceberg

pytestmark = pytest.mark.usefixtures("dropped_afterwards")


def numbered(*ids, **more):
    return pa.table({"id": pa.array(ids, pa.int64()), "part": [f"p {id % 2}/%" for id in ids]} | more)


@pytest.fixture
def folder(tmp_path):
    write_deltalake(tmp_path / "orders", numbered(1, 2, 3), partition_by=["part"])
    return tmp_path / "orders"


def mirror(db, folder, table_format="DELTA", options=""):
    on = f"CATALOG = '{in_storage(db, table_format)}' EXTERNAL_VOLUME = '{volume(db, on_disk(folder.parent))}'"
    db.query(f"CREATE ICEBERG TABLE m {on} BASE_LOCATION = '{folder.name}' {options}")


def everyone_reads(db, table, duck, expected):
    location = db.metadata_location(table)
    for found in [db.rows(f"FROM {table}"), DuckDB(duck).rows(location), PyIceberg().rows(location)]:
        assert sorted(found, key=str) == sorted(expected, key=str)


def test_each_kind_of_commit_is_followed(db, duck, folder):
    db.query(f"CREATE EXTERNAL TABLE t USING DELTA LOCATION '{folder}'")
    mirror(db, folder)
    replaced = pa.table({"id": pa.array([7], pa.int64()), "part": [1.5], "day": [dt.date(2026, 1, 1)]})
    counts = [3]
    for commit in [
        lambda: write_deltalake(folder, numbered(4, 5), mode="append"),
        lambda: DeltaTable(folder).delete("id = 2"),
        lambda: DeltaTable(folder).update({"id": "id + 10"}, predicate="id = 3"),
        lambda: write_deltalake(folder, numbered(6, note=["new"]), mode="append", schema_mode="merge"),
        lambda: (DeltaTable(folder).optimize.compact(), DeltaTable(folder).create_checkpoint()),
        lambda: DeltaTable(folder).restore(1),
        lambda: write_deltalake(folder, replaced, mode="overwrite", schema_mode="overwrite", partition_by=["day"]),
    ]:
        commit()
        expected = rows(DeltaTable(folder).to_pyarrow_dataset().to_table())
        counts.append(len(expected))
        assert sorted(db.rows("FROM t")) == sorted(expected)
        db.query("ALTER ICEBERG TABLE m REFRESH")
        everyone_reads(db, "m", duck, expected)
    for table in ["t", "m", f"delta_scan('{folder}')"]:
        assert [len(db.rows(f"FROM {table} AT(VERSION => {version})")) for version in range(8)] == counts
    with refused("99"):
        db.query("FROM t AT(VERSION => 99)")


def test_time_travel_by_the_time_of_a_commit(db, folder):
    between = dt.datetime.now(dt.UTC)
    eventually(lambda: dt.datetime.now(dt.UTC) - between > dt.timedelta(milliseconds=50), True)
    write_deltalake(folder, numbered(4), mode="append")
    assert ids(db, f"delta_scan('{folder}') AT(TIMESTAMP => '{between}')") == [1, 2, 3]


def test_files_are_pruned_by_partitions_and_statistics(place, tmp_path):
    for start in range(0, 400, 100):
        write_deltalake(tmp_path / "t", numbered(*range(start, start + 100)), mode="append", partition_by=["part"])
    db = place.db
    db.query(f"CREATE EXTERNAL TABLE t USING DELTA LOCATION '{place.publish(tmp_path / 't')}'")
    query = "SELECT id FROM t WHERE id BETWEEN 150 AND 153 AND part = 'p 1/%'"
    assert sorted(db.rows(query)) == [(151,), (153,)]
    assert total(plan_of(db, query), r"files[=_a-z ]*?(\d+)") == 1


def test_statistics_that_writers_cut_short_lose_no_row(db, tmp_path):
    moment, text = dt.datetime(2026, 1, 1, 0, 0, 0, 999, dt.UTC), "z" * 100
    columns = {"id": [1], "at": [moment], "text": [text], "x": [float("nan")], "d": [Decimal("12345678901234567.891")]}
    write_deltalake(tmp_path / "t", pa.table(columns))
    for condition in [f"at >= '{moment}'", f"text >= '{text}'", "x > 1", "d = 12345678901234567.891"]:
        assert ids(db, f"(SELECT id FROM delta_scan('{tmp_path / 't'}') WHERE {condition})") == [1], condition


def test_an_unknown_reader_feature_is_refused_by_name(db, folder):
    db.query(f"CREATE EXTERNAL TABLE t USING DELTA LOCATION '{folder}'")
    features = {"readerFeatures": ["fromTheFuture"], "writerFeatures": ["fromTheFuture"]}
    protocol = {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7} | features}
    (folder / "_delta_log" / f"{1:020}.json").write_text(json.dumps(protocol))
    with refused("fromTheFuture"):
        db.query("FROM t")


def test_auto_refresh_feeds_a_stream_and_stops_at_another_table(db, folder):
    mirror(db, folder, options="AUTO_REFRESH = TRUE")
    db.query("CREATE STREAM s ON TABLE m")
    write_deltalake(folder, numbered(4), mode="append")
    eventually(lambda: ids(db, "s"), [4])
    with refused("read-only"):
        db.query("DELETE FROM m")
    write_deltalake(folder.with_name("next"), numbered(9))
    shutil.rmtree(folder)
    folder.with_name("next").rename(folder)
    eventually(lambda: ask(db, "AUTO_REFRESH_STATUS", "m")["executionState"], "STOPPED")


@pytest.mark.parametrize("name", [name for name, case in DELTA.items() if "deletion" in str(case["features"])])
def test_deletion_vectors_are_followed_version_by_version(db, duck, tmp_path, name):
    folder = shutil.copytree(CORPUS / DELTA[name]["metadata"], tmp_path / "t", copy_function=shutil.copyfile)
    (folder / "_delta_log").chmod(0o755)
    log = (folder / "_delta_log").rename(tmp_path / "log")
    (folder / "_delta_log").mkdir()
    for number, file in enumerate(sorted(log.glob("[0-9]" * 20 + ".json"))):
        shutil.copy(file, folder / "_delta_log")
        db.query("ALTER TABLE m REFRESH") if number else mirror(db, folder)
        assert sorted(db.rows("FROM m"), key=str) == sorted(db.rows(f"FROM delta_scan('{folder}')"), key=str)
    assert len(DuckDB(duck).rows(db.metadata_location("m"))) == DELTA[name]["rows"]


@pytest.mark.parametrize("is_external", [False, True], ids=["mirror", "external"])
def test_a_delta_table_is_converted_in_place(db, duck, folder, is_external):
    DeltaTable(folder).delete("id = 1")
    before = contents(folder)
    db.query(f"CREATE EXTERNAL TABLE m USING DELTA LOCATION '{folder}'") if is_external else mirror(db, folder)
    for ending, status in [("DRY RUN", "READY"), ("", "CONVERTED")]:
        [found] = db.query(f"ALTER TABLE m CONVERT TO MANAGED {ending}").to_pylist()
        assert (found["status"], found["format"], found["counted_rows"]) == (status, "DELTA", 2)
    db.run("""
        ALTER TABLE m RENAME COLUMN id TO key;
        ALTER TABLE m ADD COLUMN id INT;
        INSERT INTO m VALUES (4, 'new', 40);
    """)
    assert sorted(db.rows("FROM m")) == [(2, "p 0/%", None), (3, "p 1/%", None), (4, "new", 40)]
    assert sorted(DuckDB(duck).rows(db.metadata_location("m"))) == sorted(db.rows("FROM m"))
    assert contents(folder) == before
    db.run("TRUNCATE TABLE m;\nALTER TABLE m EXECUTE expire_snapshots(retention_threshold => '0s');")
    assert len(before.keys() - contents(folder).keys()) == 2


def test_a_folder_of_parquet_with_hive_partitions(db, duck, tmp_path):
    folder = tmp_path / "events"

    def put(path, **columns):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(columns), folder / path)

    put("day=2026-01-01/kind=a%2Fb/0.parquet", id=pa.array([1], pa.int32()))
    put("day=2026-01-02/kind=__HIVE_DEFAULT_PARTITION__/0.parquet", id=[2], note=["x"])
    put("_temporary/0.parquet", id=[99])
    (folder / "_SUCCESS").touch()
    expected = [(1, None, dt.date(2026, 1, 1), "a/b"), (2, "x", dt.date(2026, 1, 2), None)]
    db.query(f"CREATE EXTERNAL TABLE t USING PARQUET LOCATION '{folder}'")
    assert sorted(db.rows("FROM t")) == expected
    mirror(db, folder, "NONE")
    put("day=2026-01-02/kind=__HIVE_DEFAULT_PARTITION__/0.parquet", id=[3], note=["y"])
    db.query("ALTER TABLE m REFRESH")
    assert db.rows("SELECT note FROM m WHERE id = 3") == db.rows("SELECT note FROM t WHERE id = 3") == [("y",)]
    db.query("ALTER TABLE t CONVERT TO MANAGED")
    with refused("overlaps"):
        db.query("ALTER TABLE m CONVERT TO MANAGED")
    everyone_reads(db, "t", duck, [expected[0], (3, "y", *expected[1][2:])])


def test_a_log_cannot_lead_off_its_volume(db, folder, tmp_path_factory):
    secret = tmp_path_factory.mktemp("elsewhere") / "secret.parquet"
    pq.write_table(pa.table({"id": [99]}), secret)
    mirror(db, folder)
    add = {"path": secret.as_uri(), "partitionValues": {"part": "x"}, "size": secret.stat().st_size}
    add |= {"modificationTime": 0, "dataChange": True}
    (folder / "_delta_log" / f"{1:020}.json").write_text(json.dumps({"add": add}))
    for statement in ["ALTER TABLE m REFRESH", "FROM m AT(VERSION => 1)"]:
        with refused("not on its external volume"):
            db.query(statement)


def test_what_follows_a_file_that_is_overwritten_does_not_stay_behind(db, tmp_path):
    (folder := tmp_path / "files").mkdir()
    pq.write_table(pa.table({"id": [1, 2]}), folder / "a.parquet")
    mirror(db, folder, "PARQUET")
    db.run(f"""
        CREATE STREAM s ON TABLE m;
        CREATE DYNAMIC TABLE d TARGET_LAG = DOWNSTREAM AS SELECT id FROM m;
        CREATE TABLE r AS REPLICA OF m EXTERNAL_VOLUME = '{volume(db, on_disk(tmp_path / "spare"))}';
    """)
    pq.write_table(pa.table({"id": [5, 6]}), folder / "a.parquet")
    db.run("ALTER TABLE m REFRESH;\nALTER TABLE d REFRESH;\nALTER TABLE r REFRESH;")
    assert [ids(db, table) for table in "mdr"] == [[5, 6]] * 3
    with refused("stale"):
        db.query("FROM s")


def test_a_promoted_replica_of_a_delta_table_is_like_any_other(db, folder):
    mirror(db, folder)
    db.run(f"""
        CREATE TABLE r AS REPLICA OF m EXTERNAL_VOLUME = '{volume(db, on_disk(folder.with_name("spare")))}';
        ALTER TABLE r PROMOTE;
        ALTER TABLE r RENAME COLUMN id TO key;
        ALTER TABLE r ADD COLUMN id INT;
        INSERT INTO r VALUES (4, 'new', 40);
    """)
    assert db.rows("SELECT key, id FROM r WHERE key > 2 ORDER BY key") == [(3, None), (4, 40)]


def test_a_conversion_takes_no_files_of_another_table(db, folder, tmp_path):
    db.query(f"CREATE TABLE own EXTERNAL_VOLUME = '{volume(db, on_disk(tmp_path / 'v'))}' AS SELECT 1 AS id")
    own = newest(db, "own").parents[1]
    for table_format, location in [("ICEBERG", own), ("PARQUET", own / "data")]:
        db.query(f"CREATE OR REPLACE EXTERNAL TABLE e USING {table_format} LOCATION '{location}'")
        with refused("overlaps that of the table own"):
            db.query("ALTER TABLE e CONVERT TO MANAGED")
    write_deltalake(folder / "backup", numbered(9))
    db.run(f"CREATE EXTERNAL TABLE t USING DELTA LOCATION '{folder}';\nALTER TABLE t CONVERT TO MANAGED;")
    with refused("another table"):
        db.query("ALTER TABLE t EXECUTE remove_orphan_files")


def test_columns_that_differ_only_in_letter_case_are_refused(db, tmp_path):
    (folder := tmp_path / "twins").mkdir()
    pq.write_table(pa.table({"a": [1, 2], "A": [100, 200]}), folder / "a.parquet")
    with refused("differs from another only in letter case"):
        db.query(f"CREATE EXTERNAL TABLE t USING PARQUET LOCATION '{folder}'")


def test_files_that_readers_would_disagree_on_are_refused(db, tmp_path):
    (tmp_path / "hive" / "p=1").mkdir(parents=True)
    pq.write_table(pa.table({"id": [1], "p": [7]}), tmp_path / "hive" / "p=1" / "a.parquet")
    with refused("other values than its folder"):
        db.query(f"CREATE EXTERNAL TABLE t USING PARQUET LOCATION '{tmp_path / 'hive'}'")
    pq.write_table(pa.table({"id": [1], "p": [1]}), tmp_path / "hive" / "p=1" / "a.parquet")
    db.query(f"CREATE EXTERNAL TABLE t USING PARQUET LOCATION '{tmp_path / 'hive'}'")
    assert ids(db, "(SELECT id FROM t WHERE p = 1)") == [1]

    (tmp_path / "ids").mkdir()
    swapped = [pa.field(name, pa.int64(), metadata={"PARQUET:field_id": id}) for name, id in ["a2", "b1"]]
    pq.write_table(pa.table([[1], [100]], schema=pa.schema(swapped)), tmp_path / "ids" / "a.parquet")
    with refused("field ids"):
        mirror(db, tmp_path / "ids", "PARQUET")
    db.query(f"CREATE EXTERNAL TABLE u USING PARQUET LOCATION '{tmp_path / 'ids'}'")
    assert db.rows("SELECT a, b FROM u") == [(1, 100)]
