"""Clients that have no keys of their own, on a real S3 server with STS."""

from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest
import requests
from pyarrow.fs import FileSelector, S3FileSystem
from pyiceberg.utils.concurrent import ExecutorFactory

import harness.duck
from harness import calve, rest
from people import new_name, new_token, new_user, refusal

VENDED = {"X-Iceberg-Access-Delegation": "vended-credentials"}
T = "namespaces/public/tables/t"


@pytest.fixture
def db(guarded_cluster):
    with guarded_cluster.coordinator.session(new_name()) as admin:
        admin.run("CREATE TABLE t AS SELECT 1 AS n;\nCREATE TABLE t2 AS SELECT 2 AS n;")
        yield admin


@pytest.fixture
def client(guarded_cluster, db):
    return lambda grant: rest.Client(guarded_cluster.coordinator, db.database, new_token(db, new_user(db, grant)))


def key_of(db, table):
    return db.metadata_location(table).removeprefix("s3://")


def filesystem(config):
    keys = {"access_key": "access-key-id", "secret_key": "secret-access-key", "session_token": "session-token"}
    keys |= {"endpoint_override": "endpoint", "region": "region"}
    return S3FileSystem(**{name: config[f"s3.{key}"] for name, key in keys.items()})


def read(store, key):
    with store.open_input_stream(key) as stream:
        return stream.read()


def write(store, key):
    with store.open_output_stream(key) as stream:
        stream.write(b"x")


@pytest.mark.parametrize("writes", [False, True])
def test_credentials_reach_one_table_with_the_callers_privilege(guarded_cluster, db, client, writes):
    api = client("SELECT, INSERT, UPDATE, DELETE, TRUNCATE ON t" if writes else "SELECT, INSERT ON t")
    response = api.send(f"GET {T}", headers=VENDED)
    assert guarded_cluster.s3.secret_key not in response.text
    loaded = response.json()
    [refreshed] = api.ok(f"GET {loaded['config']['client.refresh-credentials-endpoint'].removeprefix('v1')}")[
        "storage-credentials"
    ]
    folder = loaded["metadata"]["location"].removeprefix("s3://")
    for store in map(filesystem, (loaded["config"], refreshed["config"])):
        assert read(store, key_of(db, "t"))
        assert store.get_file_info(FileSelector(f"{folder}/metadata"))
        denied = [
            lambda store: read(store, key_of(db, "t2")),
            lambda store: write(store, f"{key_of(db, 't2')}.x"),
            lambda store: write(store, f"{folder}x/y"),
            lambda store: store.get_file_info(FileSelector(folder.rsplit("/", 1)[0])),
        ]
        if writes:
            write(store, f"{folder}/data/x")
            denied.append(lambda store: write(store, key_of(db, "t")))
        else:
            denied += [lambda store: write(store, f"{folder}/data/x"), lambda store: store.delete_file(key_of(db, "t"))]
        for attempt in denied:
            with pytest.raises(OSError, match="ACCESS_DENIED"):
                attempt(store)


def test_nothing_is_lent_unasked_or_after_a_revoke(db, guarded_cluster):
    user = new_user(db, "SELECT ON t")
    api = rest.Client(guarded_cluster.coordinator, db.database, new_token(db, user))
    assert api.ok(f"GET {T}")["config"] == {}
    api.ok(f"GET {T}/credentials")
    db.query(f"REVOKE SELECT ON t FROM USER {user}")
    assert api.send(f"GET {T}/credentials").status_code == 403


def test_only_requests_for_the_tables_own_files_are_signed(guarded_cluster, db, client):
    api, s3, own = client("SELECT ON t"), guarded_cluster.s3, key_of(db, "t")

    def sign(method, url, **headers):
        return api.send(f"POST {T}/sign", {"region": s3.region, "method": method, "uri": url, "headers": headers})

    signed = sign("GET", f"{s3.endpoint}/{own}").json()
    with requests.Session() as http:
        http.trust_env = False
        fetched = http.get(signed["uri"], headers={name: values[0] for name, values in signed["headers"].items()})
    assert fetched.json()["format-version"] == 2
    for method, path in [
        ("GET", key_of(db, "t2")),
        ("GET", f"{own}/../../../{key_of(db, 't2').split('/', 4)[-1]}"),
        ("GET", f"{s3.bucket}?list-type=2"),
        ("GET", f"{own}?acl"),
        ("PUT", own),
        ("DELETE", own),
    ]:
        assert sign(method, f"{s3.endpoint}/{path}").status_code == 403, (method, path)
    api, copy = client("ALL ON t"), {"x-amz-copy-source": [key_of(db, "t2")]}
    assert [sign("PUT", f"{s3.endpoint}/{own}.x", **headers).status_code for headers in ({}, copy)] == [200, 403]
    assert sign("PUT", f"{s3.endpoint}/{own}").status_code == 403


def test_a_manifest_that_is_overwritten_leads_to_no_other_table(guarded_cluster, db, tmp_path):
    store = guarded_cluster.s3.filesystem()
    own, other = (
        db.rows(f'SELECT manifest_list FROM "{t}$snapshots"')[0][0].removeprefix("s3://") for t in ("t", "t2")
    )
    store.copy_file(other, own)
    with guarded_cluster.second_coordinator(tmp_path / "log") as cold, cold.session(db.database) as session:
        assert "outside the table's location" in refusal(session, "SELECT n FROM t")


@pytest.mark.parametrize("way", ["vended-credentials", "remote-signing"])
def test_pyiceberg_creates_and_reads_without_keys(guarded_cluster, db, way, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    properties = {"token": new_token(db, new_user(db, "CREATE TABLE ON SCHEMA public"))}
    properties |= {"header.X-Iceberg-Access-Delegation": way, "s3.endpoint": guarded_cluster.s3.endpoint}
    # With these, a client that was lent nothing fails rather than looks elsewhere.
    properties |= {"s3.access-key-id": "unknown", "s3.secret-access-key": "unknown"}
    if way == "remote-signing":
        properties["py-io-impl"] = "pyiceberg.io.fsspec.FsspecFileIO"
        # Each of PyIceberg's threads takes the signer off their shared client for a moment, and another's request
        # may then go out unsigned.
        one_thread = ThreadPoolExecutor(1)
        monkeypatch.setattr(ExecutorFactory, "get_or_create", lambda: one_thread)
    catalog, rows = rest.pyiceberg(guarded_cluster.coordinator, db.database, **properties), pa.table({"n": [1]})
    with catalog.create_table_transaction("public.own", rows.schema) as creating:
        creating.append(rows)
    db.query("INSERT INTO own VALUES (2)")
    catalog.load_table("public.own").append(pa.table({"n": [3]}))
    scanned = sorted(calve.rows(catalog.load_table("public.own").scan().to_arrow()))
    assert scanned == db.rows("SELECT n FROM own ORDER BY n") == [(1,), (2,), (3,)]


def test_duckdb_reads_and_writes_with_vended_credentials(guarded_cluster, db, tmp_path):
    with harness.duck.connect(tmp_path) as duck:
        duck.execute(guarded_cluster.s3.duckdb_secret.replace(guarded_cluster.s3.secret_key, "wrong"))
        name = rest.attach_duckdb(
            duck, guarded_cluster.coordinator, db.database, new_token(db, new_user(db, "ALL ON t"))
        )
        duck.execute(f"INSERT INTO {name}.public.t VALUES (5)")
        assert (
            duck.execute(f"SELECT sum(n) FROM {name}.public.t").fetchall() == db.rows("SELECT sum(n) FROM t") == [(6,)]
        )
