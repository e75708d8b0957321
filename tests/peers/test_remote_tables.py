"""Tables of another catalog: a second Calve behind a proxy that fails and pages, SeaweedFS, and Glue's emulator."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pyarrow as pa
import pytest
from pyiceberg.catalog.glue import GlueCatalog
from pyiceberg.catalog.rest import RestCatalog

from harness import calve, lake
from lakes import (
    ask,
    contents,
    eventually,
    ids,
    integration,
    keys,
    names,
    newest,
    on_disk,
    on_s3,
    refused,
    rest,
    volume,
)
from people import new_name

pytestmark = pytest.mark.usefixtures("dropped_afterwards")


@pytest.fixture
def remote(db, there, proxy):
    """The integration, whose table `t` has the ids 1 to 3 and is bound in `db`."""
    name = rest(db, proxy.url, there.database)
    there.query("CREATE TABLE t AS SELECT value AS id, 'a' AS note FROM generate_series(1, 3)")
    db.query(f"CREATE ICEBERG TABLE t CATALOG = '{name}' CATALOG_TABLE_NAME = 't'")
    return name


def change_in_every_way(db, table):
    db.run(f"""
        INSERT INTO {table} VALUES (4, 'b'), (5, 'b');
        DELETE FROM {table} WHERE id = 1;
        UPDATE {table} SET note = 'c' WHERE id = 2;
        MERGE INTO {table} t USING (VALUES (3), (6)) s (id) ON t.id = s.id
            WHEN MATCHED THEN DELETE WHEN NOT MATCHED THEN INSERT VALUES (s.id, 'd');
        ALTER TABLE {table} ADD COLUMN more INT;
        ALTER TABLE {table} RENAME COLUMN note TO text;
        ALTER TABLE {table} ADD PARTITION FIELD BUCKET(2, id);
        BEGIN;
        INSERT INTO {table} VALUES (7, 'e', 70);
        DELETE FROM {table} WHERE id = 4;
        COMMIT;
        ALTER TABLE {table} EXECUTE optimize;
    """)
    expected = [(2, "c", None), (5, "b", None), (6, "d", None), (7, "e", 70)]
    assert db.rows(f"SELECT * FROM {table} ORDER BY id") == expected
    return expected


@pytest.mark.parametrize("version", [2, 3])
def test_every_change_is_committed_there(db, there, remote, version):
    there.query(f"ALTER TABLE t SET ICEBERG_VERSION = {version}")
    assert change_in_every_way(db, "t") == there.rows("SELECT * FROM t ORDER BY id")
    assert db.metadata_location("t") == there.metadata_location("t")
    db.run("COMMENT ON TABLE t IS 'ours';\nALTER TABLE t CREATE TAG first;\nANALYZE t;\nTRUNCATE TABLE t;")
    assert (ids(there, "t"), ids(there, "t AT(TAG => 'first')")) == ([], [2, 5, 6, 7])
    assert there.query("SHOW TABLES")["comment"].to_pylist() == ["ours"]


def test_tables_are_created_and_replaced_there_and_only_unbound_here(db, there, remote):
    db.query(f"CREATE ICEBERG TABLE u (id INT) CATALOG = '{remote}'")
    db.query(f"CREATE ICEBERG TABLE v CATALOG = '{remote}' CATALOG_TABLE_NAME = 'w' AS SELECT id FROM t")
    db.query("INSERT INTO u VALUES (9)")
    assert (ids(there, "u"), ids(there, "w")) == ([9], [1, 2, 3])
    db.query(f"CREATE OR REPLACE ICEBERG TABLE u CATALOG = '{remote}' AS SELECT 'x' AS note, id + 1 AS id FROM u")
    assert there.rows("FROM u") == db.rows("FROM u") == [("x", 10)]
    db.query("DROP TABLE u")
    with refused("has a table public.u already"):
        db.query(f"CREATE OR REPLACE ICEBERG TABLE u (id INT) CATALOG = '{remote}'")
    db.query("UNDROP TABLE u")
    db.query(db.rows("SELECT GET_DDL('TABLE', 'u')")[0][0])
    assert ids(there, "u") == ids(db, "u") == [10]
    with refused("in use by"):
        db.query(f"DROP CATALOG INTEGRATION {remote}")


def test_a_write_sees_what_a_query_has_not_been_refreshed_to(db, there, remote):
    there.query("INSERT INTO t VALUES (4, 'b')")
    assert ids(db, "t") == [1, 2, 3]
    db.query("DELETE FROM t WHERE id > 2")
    assert ids(db, "t") == ids(there, "t") == [1, 2]


def test_writers_on_both_sides_lose_no_update(db, server, there, other, remote):
    def count(each):
        with each[0].session(each[1]) as own:
            for _ in range(8):
                own.query("UPDATE t SET id = id + 10 WHERE id % 10 = 1")

    with ThreadPoolExecutor() as pool:
        list(pool.map(count, [(server, db.database), (server, db.database), (other, there.database)]))
    assert ids(there, "t") == [2, 3, 241]


def test_a_transaction_is_whole_or_refused(db, there, proxy, remote):
    db.run(f"CREATE TABLE u (id INT) CATALOG = '{remote}';\nCREATE TABLE own (id INT);")

    def transact(*tables):
        db.run("".join(["BEGIN;\n", *(f"INSERT INTO {table} (id) VALUES (8);\n" for table in tables), "COMMIT;"]))

    transact("t", "u")
    with refused("two catalogs"):
        transact("t", "own")
    proxy.takes_transactions = False
    with refused(remote, "several tables at once"):
        transact("t", "u")
    assert (ids(there, "t"), ids(there, "u"), ids(db, "own")) == ([1, 2, 3, 8], [8], [])
    assert (ids(db, "t"), ids(db, "u")) == ([1, 2, 3, 8], [8])

    db.run("BEGIN;\nUPDATE t SET note = 'ours' WHERE id = 1;")
    there.query("DELETE FROM t WHERE id = 1")
    with refused("conflict"):
        db.query("COMMIT")
    assert ids(db, "t") == ids(there, "t") == [2, 3, 8]


@pytest.mark.parametrize("faults", [["lost"], ["unanswered"], ["lost", "unanswered"]], ids="-".join)
def test_a_commit_whose_answer_is_lost_is_applied_once(db, there, proxy, remote, faults):
    proxy.commits = list(faults)
    db.query("INSERT INTO t VALUES (4, 'b')")
    assert not proxy.commits
    assert ids(db, "t") == ids(there, "t") == [1, 2, 3, 4]


@pytest.mark.parametrize(("earlier", "is_tagged"), [([], False), ([1], False), ([1], True)])
def test_an_unanswered_commit_is_not_repeated_once_expired(db, there, proxy, remote, earlier, is_tagged):
    def meanwhile():
        there.run("INSERT INTO u VALUES (5);\nINSERT INTO u VALUES (6);\nALTER TABLE u EXECUTE optimize;")
        table = RestCatalog("there", uri=proxy.url, warehouse=there.database).load_table("public.u")
        table.maintenance.expire_snapshots().older_than(datetime.now(UTC)).commit()

    there.query("CREATE TABLE u (id INT)")
    for each in earlier:
        there.query(f"INSERT INTO u VALUES ({each})")
    if is_tagged:
        there.query("ALTER TABLE u CREATE TAG kept")
    db.query(f"CREATE ICEBERG TABLE u CATALOG = '{remote}' CATALOG_TABLE_NAME = 'u'")
    proxy.commits, proxy.meanwhile = ["unanswered"], meanwhile
    with refused("may or may not", remote):
        db.query("INSERT INTO u VALUES (4)")
    assert ids(there, "u") == [*earlier, 4, 5, 6]


def test_a_lost_commit_is_made_after_a_rival_s(db, there, proxy, remote):
    proxy.commits, proxy.meanwhile = ["lost"], lambda: there.query("INSERT INTO t VALUES (5, 'c')")
    db.query("INSERT INTO t VALUES (4, 'b')")
    assert ids(there, "t") == [1, 2, 3, 4, 5]


def test_a_stream_is_consumed_once_though_the_outcome_was_unknown(db, there, proxy, remote):
    db.run("CREATE TABLE source (id INT);\nCREATE STREAM s ON TABLE source;\nINSERT INTO source VALUES (4);")
    consume = "INSERT INTO t SELECT id, 'b' FROM s"
    proxy.commits, proxy.then_fails_with = ["unanswered"], 503
    with refused("may or may not", remote):
        db.query(consume)
    proxy.fails_with = None
    db.query(consume)
    assert ids(db, "t") == ids(there, "t") == [1, 2, 3, 4]
    assert db.rows("FROM s") == []


@pytest.mark.parametrize("status", [401, 404, 503])
def test_an_outage_is_named_and_queries_go_on(db, proxy, remote, status):
    proxy.fails_with = status
    for statement in ["INSERT INTO t VALUES (4, 'b')", "ALTER ICEBERG TABLE t REFRESH"]:
        with refused(f"catalog integration {remote}", str(status)):
            db.query(statement)
    assert ids(db, "t") == [1, 2, 3]
    assert not ask(db, "VERIFY_CATALOG_INTEGRATION", remote)["success"]


def test_upkeep_by_hand_deletes_no_file_of_theirs(db, there, remote):
    db.run("INSERT INTO t VALUES (4, 'b');\nDELETE FROM t WHERE id < 4;")
    folder = newest(there, "t").parents[1]
    before = contents(folder)
    db.query("ALTER TABLE t EXECUTE expire_snapshots(retention_threshold => '0s')")
    assert len(there.rows('FROM "t$snapshots"')) == 1
    with refused("another catalog"):
        db.query("ALTER TABLE t EXECUTE remove_orphan_files")
    with refused("another system may delete"):
        db.query("CREATE TABLE copy CLONE t")
    assert contents(folder).items() >= before.items()


def test_a_refresh_without_a_change_reads_no_file(db, there, remote):
    folder = newest(there, "t").parent
    hidden = folder.rename(folder.with_name("hidden"))
    try:
        db.query("ALTER ICEBERG TABLE t REFRESH")
    finally:
        hidden.rename(folder)


def test_auto_refresh_feeds_streams_and_dynamic_tables_and_stops_at_another_table(db, there, remote):
    there.query("CREATE TABLE u AS SELECT 1 AS id")
    db.run(f"""
        ALTER ICEBERG TABLE t SET AUTO_REFRESH = TRUE;
        CREATE ICEBERG TABLE u CATALOG = '{remote}' CATALOG_TABLE_NAME = 'u' AUTO_REFRESH = TRUE;
        CREATE STREAM s ON TABLE t;
        CREATE DYNAMIC TABLE d TARGET_LAG = '1 second' AS SELECT id FROM t WHERE id > 1;
    """)
    there.query("CREATE OR REPLACE TABLE u AS SELECT 2 AS id")
    eventually(lambda: ask(db, "AUTO_REFRESH_STATUS", "u")["executionState"], "STOPPED")
    assert "UUID" in ask(db, "AUTO_REFRESH_STATUS", "u")["invalidExecutionStateReason"]
    with refused("replaced at its source"):
        db.query("INSERT INTO u VALUES (3)")
    assert (ids(db, "u"), ids(there, "u")) == ([1], [2])

    there.run("INSERT INTO t VALUES (4, 'b');\nDELETE FROM t WHERE id = 2;")
    eventually(lambda: ids(db, "d"), [3, 4])
    assert db.rows("SELECT id, METADATA$ACTION FROM s ORDER BY id") == [(2, "DELETE"), (4, "INSERT")]
    status = ask(db, "AUTO_REFRESH_STATUS", "t")
    assert (status["executionState"], status["currentMetadataFile"]) == ("RUNNING", there.metadata_location("t"))


def test_a_converted_table_keeps_its_history_and_is_left_alone(db, there, remote):
    there.run("ALTER TABLE t CREATE TAG first;\nDELETE FROM t WHERE id = 1;\nINSERT INTO t VALUES (4, 'b');")
    db.query("CREATE STREAM s ON TABLE t")
    folder = newest(there, "t").parents[1]
    before = contents(folder)
    [dry] = db.query("ALTER ICEBERG TABLE t CONVERT TO MANAGED DRY RUN").to_pylist()
    assert (dry["status"], dry["files"], dry["recorded_rows"], dry["counted_rows"]) == ("READY", 2, 4, 4)
    assert contents(folder) == before
    assert db.query("ALTER ICEBERG TABLE t CONVERT TO MANAGED")["status"].to_pylist() == ["CONVERTED"]
    assert all(name.endswith(".metadata.json") for name in contents(folder).keys() - before.keys())
    db.query(f"DROP CATALOG INTEGRATION {remote}")
    db.query("INSERT INTO t VALUES (5, 'c')")
    assert (ids(db, "t"), ids(db, "t AT(TAG => 'first')"), ids(there, "t")) == ([2, 3, 4, 5], [1, 2, 3], [2, 3, 4])
    assert ids(db, "s") == [1, 4, 5]
    assert db.query("SHOW PARAMETERS LIKE 'ENABLE_DATA_COMPACTION' IN TABLE t")["value"].to_pylist() == ["false"]

    db.run("ALTER TABLE t DROP TAG first;\nDROP STREAM s;\nTRUNCATE TABLE t;")
    db.query("ALTER TABLE t EXECUTE expire_snapshots(retention_threshold => '0s')")
    assert not list(folder.rglob("*.parquet"))


def test_a_table_with_a_file_missing_is_not_converted(db, there, remote):
    [file] = newest(there, "t").parents[1].rglob("*.parquet")
    file.unlink()
    with refused(file.name):
        db.query("ALTER ICEBERG TABLE t CONVERT TO MANAGED")
    assert db.query("SHOW ICEBERG TABLES")["iceberg_table_type"].to_pylist() == ["UNMANAGED"]


@pytest.mark.parametrize("way", ["OAUTH", "BEARER"])
def test_signing_in_and_vended_credentials(db, guarded_cluster, way):
    """The server behind `db` has no keys for the bucket, nor its endpoint."""
    theirs = guarded_cluster.coordinator
    with theirs.session(new_name()) as there:
        there.query("CREATE TABLE t AS SELECT value AS id, 'a' AS note FROM generate_series(1, 3)")
        [token] = there.query(f"ALTER USER ADD PROGRAMMATIC ACCESS TOKEN {new_name()}")["token_secret"].to_pylist()
        secret = {"OAUTH": "OAUTH_CLIENT_ID = 'admin' OAUTH_CLIENT_SECRET", "BEARER": "BEARER_TOKEN"}[way]
        vended = "ACCESS_DELEGATION_MODE = VENDED_CREDENTIALS"
        name = rest(db, theirs.http, there.database, vended, f"TYPE = {way} {secret} = 'mistyped'")
        bind = f"CREATE ICEBERG TABLE t CATALOG = '{name}' CATALOG_TABLE_NAME = 't'"
        with refused(name, "^(?!.*mistyped)"):
            db.query(bind)
        db.query(f"ALTER CATALOG INTEGRATION {name} SET REST_AUTHENTICATION = ({secret} = '{token}')")
        db.query(bind)
        assert change_in_every_way(db, "t") == there.rows("SELECT * FROM t ORDER BY id")
        db.query(f"CREATE TABLE u CATALOG = '{name}' AS SELECT id FROM t")
        assert ids(there, "u") == [2, 5, 6, 7]
        assert token not in str(db.rows(f"DESCRIBE CATALOG INTEGRATION {name}"))
        with refused("create an external volume"):
            db.query("ALTER TABLE t CONVERT TO MANAGED")


def test_workers_are_lent_what_a_catalog_vends(cluster_db, tmp_path):
    with (
        calve.services.s3(tmp_path) as s3,
        calve.server("serve", "--warehouse", tmp_path / "w", log=tmp_path / "log") as theirs,
        theirs.session() as there,
    ):
        name = volume(there, on_s3(s3, f"s3://{s3.bucket}/{new_name()}"))
        there.query(f"CREATE TABLE t EXTERNAL_VOLUME = '{name}' AS SELECT value AS id, 'a' AS note FROM range(1, 4)")
        name = rest(cluster_db, theirs.http, "main", "ACCESS_DELEGATION_MODE = VENDED_CREDENTIALS")
        cluster_db.query(f"CREATE ICEBERG TABLE t CATALOG = '{name}' CATALOG_TABLE_NAME = 't'")
        assert change_in_every_way(cluster_db, "t") == there.rows("SELECT * FROM t ORDER BY id")


def properties_for(s3, *services):
    own = {"endpoint": s3.endpoint, "region": s3.region}
    own |= {"access-key-id": s3.access_key, "secret-access-key": s3.secret_key}
    return {f"{service}.{name}": value for service in services for name, value in own.items()}


def share_with_pyiceberg(db, name, catalog):
    """Both write to a table of PyIceberg's, and PyIceberg reads one of Calve's."""
    schema = pa.schema([("id", pa.int64()), ("note", pa.string())])
    catalog.create_namespace("sales")
    catalog.create_table("sales.t", schema).append(pa.table([[1, 2], ["a", "a"]], schema=schema))
    db.query(f"CREATE ICEBERG TABLE t CATALOG = '{name}' CATALOG_NAMESPACE = 'sales' CATALOG_TABLE_NAME = 't'")
    catalog.load_table("sales.t").append(pa.table([[3], ["a"]], schema=schema))
    db.query("ALTER ICEBERG TABLE t REFRESH")
    assert ids(db, "t") == [1, 2, 3]
    assert change_in_every_way(db, "t") == sorted(calve.rows(catalog.load_table("sales.t").scan().to_arrow()))

    linked = new_name()
    db.query(f"CREATE DATABASE {linked} LINKED_CATALOG = (CATALOG = '{name}')")
    db.run(f"""
        CREATE TABLE {linked}.sales.u AS SELECT id FROM {linked}.sales.t;
        CREATE TABLE {linked}.sales.empty (id INT);
        INSERT INTO {linked}.sales.empty VALUES (1);
    """)
    assert sorted(catalog.load_table("sales.u").scan().to_arrow()["id"].to_pylist()) == [2, 5, 6, 7]
    assert catalog.load_table("sales.empty").scan().to_arrow()["id"].to_pylist() == [1]
    db.query(f"DROP TABLE {linked}.sales.empty")
    catalog.drop_table("sales.u")
    db.query(f"ALTER DATABASE {linked} REFRESH")
    assert names(db, f"SHOW TABLES IN {linked}.sales") == [it[-1] for it in catalog.list_tables("sales")] == ["t"]
    return linked


def test_glue(tmp_path):
    with (
        lake.moto(tmp_path) as aws,
        calve.server("serve", "--warehouse", tmp_path / "w", log=tmp_path / "log") as own,
        own.session() as db,
    ):
        folder = f"s3://{aws.bucket}/glue"
        db.query(f"ALTER ACCOUNT SET EXTERNAL_VOLUME = '{volume(db, on_s3(aws, folder))}'")
        name = integration(db, f"CATALOG_SOURCE = GLUE GLUE_ENDPOINT = '{aws.endpoint}' {keys(aws)}")
        catalog = GlueCatalog("glue", warehouse=folder, **properties_for(aws, "glue", "s3"))
        linked = share_with_pyiceberg(db, name, catalog)
        db.query(f"ALTER TABLE {linked}.sales.t RENAME TO u")
        assert catalog.load_table("sales.u").scan().to_arrow().num_rows == 4
        db.run(f"USE {linked}.sales;\nCREATE TABLE v (id INT);\nBEGIN;\nINSERT INTO v VALUES (1);\nDELETE FROM u;")
        with refused("several tables"):
            db.query("COMMIT")


def test_seaweedfs(tmp_path, monkeypatch):
    with (
        lake.seaweed(tmp_path) as weed,
        calve.server("serve", "--warehouse", tmp_path / "w", log=tmp_path / "log") as own,
        own.session() as db,
    ):
        s3, warehouse = weed.s3, f"s3://{weed.bucket}/"
        volume(db, on_s3(s3, warehouse))
        signing = f"SIGV4_SIGNING_NAME = 's3' AWS_KEY_ID = '{s3.access_key}' AWS_SECRET_KEY = '{s3.secret_key}'"
        name = rest(db, weed.catalog, warehouse, f"PREFIX = '{weed.bucket}'", f"TYPE = SIGV4 {signing}")
        for variable, value in s3.env.items():
            monkeypatch.setenv(variable, value)
        signed = {"rest.sigv4-enabled": "true", "rest.signing-name": "s3", "rest.signing-region": s3.region}
        signed |= properties_for(s3, "s3") | {"py-io-impl": "pyiceberg.io.pyarrow.PyArrowFileIO"}
        catalog = RestCatalog("weed", uri=weed.catalog, warehouse=warehouse, prefix=weed.bucket, **signed)
        share_with_pyiceberg(db, name, catalog)


def test_metadata_files_in_storage(db, there, tmp_path):
    there.query(f"CREATE TABLE t EXTERNAL_VOLUME = '{volume(there, on_disk(tmp_path))}' AS SELECT 1 AS id")

    def file():
        return newest(there, "t").relative_to(tmp_path)

    files = integration(db, "CATALOG_SOURCE = OBJECT_STORE TABLE_FORMAT = ICEBERG")
    on = f"CATALOG = '{files}' EXTERNAL_VOLUME = '{volume(db, on_disk(tmp_path), 'ALLOW_WRITES = FALSE')}'"
    db.query(f"CREATE ICEBERG TABLE fixed {on} METADATA_FILE_PATH = '{file()}'")
    db.query(f"CREATE ICEBERG TABLE found {on} BASE_LOCATION = '{file().parents[1]}' AUTO_REFRESH = TRUE")
    there.query("INSERT INTO t VALUES (2)")
    eventually(lambda: ids(db, "found"), [1, 2])
    assert ids(db, "fixed") == [1]
    db.query(f"ALTER ICEBERG TABLE fixed REFRESH '{file()}'")
    assert ids(db, "fixed") == [1, 2]
    with refused("read-only"):
        db.query("INSERT INTO found VALUES (3)")
    with refused("ALLOW_WRITES"):
        db.query("ALTER TABLE found CONVERT TO MANAGED")


def test_a_job_whose_commit_was_unanswered_loads_once(there, proxy, tmp_path):
    there.query("CREATE TABLE t (id INT)")
    (tmp_path / "a.csv").write_text("id\n1\n")
    config = f"REST_CONFIG = (CATALOG_URI = '{proxy.url}' CATALOG_NAME = '{there.database}')"
    script = f"CREATE CATALOG INTEGRATION c CATALOG_SOURCE = ICEBERG_REST CATALOG_NAMESPACE = 'public' {config};"
    calve.cli("sql", "--warehouse", tmp_path / "w", f"{script} CREATE TABLE t CATALOG = 'c'")
    ingest = ["ingest", "--warehouse", tmp_path / "w", "--job-id", "j", "t", tmp_path / "a.csv"]
    proxy.commits, proxy.then_fails_with = ["unanswered"], 503
    assert "may or may not" in calve.cli(*ingest, check=False).stderr
    proxy.fails_with = None
    calve.cli(*ingest)
    assert ids(there, "t") == [1]


def test_the_clone_of_a_schema_names_the_same_remote_table(db, there, remote):
    db.run("CREATE SCHEMA copy CLONE public;\nINSERT INTO copy.t VALUES (4, 'b');")
    assert ids(there, "t") == [1, 2, 3, 4]
