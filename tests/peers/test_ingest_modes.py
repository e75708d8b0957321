"""Jobs that replace rows, go to a branch or load several tables. DuckDB reads what they leave."""

import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime
from decimal import Decimal

import grpc
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from job_client import Jobs
from pyarrow import flight
from raw_flight import Raw, command, field

import specification
from harness import calve
from readers import DuckDB

FORMS = {
    "copy": "ICEBERG_VERSION = 2 ENABLE_ICEBERG_MERGE_ON_READ = FALSE",
    "positions": "ICEBERG_VERSION = 2",
    "vectors": "ICEBERG_VERSION = 3",
}


def pairs(*rows):
    return pa.table([[key for key, _ in rows], [v for _, v in rows]], pa.schema({"id": pa.int64(), "v": pa.string()}))


@pytest.fixture
def saved(tmp_path):
    def save(data):
        pq.write_table(data, path := tmp_path / f"{uuid.uuid4().hex}.parquet")
        return str(path)

    return save


@pytest.fixture
def ingest(server, db, saved):
    """Loads data into `t`, and gives what the command says."""
    table = f"{db.database}.public.t"
    return lambda data, *flags: calve.cli("ingest", "--url", server.url, table, saved(data), *flags, check=False).stderr


@pytest.fixture
def read(db, duck):
    """The rows of a table, on which DuckDB and Calve must agree."""

    def rows(table="t"):
        specification.check(db.metadata_location(table))
        theirs = sorted(DuckDB(duck).rows(db.metadata_location(table)), key=repr)
        assert sorted(db.rows(f"SELECT * FROM {table}"), key=repr) == theirs
        return theirs

    return rows


def test_overwrite_counts_the_rows_that_were_live(db, ingest, read):
    assert "loaded 3 rows" in ingest(pairs((1, "a"), (2, "b"), (3, "c")), "--create", "--mode", "overwrite")
    db.query("DELETE FROM t WHERE id = 2")
    assert "(replacing 2 rows)" in ingest(pairs((4, "d")), "--mode", "overwrite")
    assert read() == [(4, "d")]
    assert "(replacing 1 row)" in ingest(pairs(), "--mode", "overwrite")
    assert read() == []


@pytest.mark.parametrize("form", FORMS)
def test_upsert_replaces_by_key_across_partitions(db, ingest, read, form):
    db.query(f"CREATE TABLE t (id BIGINT, v STRING) PARTITION BY (TRUNCATE(1, v)) {FORMS[form]}")
    db.query("INSERT INTO t VALUES (1, 'a1'), (2, 'a2'), (3, 'a3'), (3, 'b3'), (5, 'a5'), (NULL, 'a')")
    assert "(replacing 3 rows)" in ingest(pairs((1, "c"), (3, "a"), (4, "b")), "--mode", "upsert", "--key", "ID")
    assert "(replacing 1 row)" in ingest(pairs((2, "a2"), (5, "x")), "--mode", "upsert", "--key", "id, v")
    assert read() == [(1, "c"), (2, "a2"), (3, "a"), (4, "b"), (5, "a5"), (5, "x"), (None, "a")]


@pytest.mark.parametrize(
    ("data", "flags", "message"),
    [
        (pairs((7, "a"), (8, "a"), (7, "a")), "--mode upsert --key id,v", "have the key id = 7, v = a"),
        (pairs((7, "a"), (None, "a")), "--mode upsert --key id", "no value for the key column id"),
        (pa.table({"v": ["a"]}), "--mode upsert --key id", "no value for the key column id"),
        (pairs((7, "a")), "--mode upsert", "needs a key"),
        (pairs((7, "a")), "--mode upsert --key nope", 'no column "nope"'),
        (pairs((7, "a")), "--mode upsert --key x", "cannot be part of a key"),
        (pairs((7, "a")), "--key id", "only for the mode upsert"),
        (pairs((7, "a")), "--branch nope", "no branch 'nope'"),
        (pairs((7, "a")), "--branch q1", "is a tag"),
    ],
)
def test_a_refused_load_changes_nothing(db, ingest, data, flags, message):
    db.query("CREATE TABLE t (id BIGINT, v STRING, x DOUBLE)")
    db.query("INSERT INTO t VALUES (7, 'a', 0)")
    db.query("ALTER TABLE t CREATE TAG q1")
    before = db.metadata_location("t")
    assert message in ingest(data, *flags.split())
    assert db.metadata_location("t") == before


@pytest.mark.parametrize("form", FORMS)
def test_replacing_a_day_spares_the_rest_of_an_older_monthly_file(db, ingest, read, form):
    db.query(f"CREATE TABLE t (day DATE, v STRING) PARTITION BY (MONTH(day)) {FORMS[form]}")
    db.query("INSERT INTO t VALUES ('2024-05-01', 'old'), ('2024-05-02', 'old'), ('2024-06-02', 'old'), (NULL, 'old')")
    db.query("ALTER TABLE t DROP PARTITION FIELD MONTH(day)")
    db.query("ALTER TABLE t ADD PARTITION FIELD DAY(day)")
    db.query("INSERT INTO t VALUES ('2024-05-02', 'newer'), ('2024-05-03', 'newer')")
    new = pa.table({"day": [date(2024, 5, 2), None], "v": ["new", "new"]})
    assert "(replacing 3 rows)" in ingest(new, "--mode", "replace-partitions")
    assert "(replacing 0 rows)" in ingest(new.slice(0, 0), "--mode", "replace-partitions")
    days = [(5, 1, "old"), (5, 2, "new"), (5, 3, "newer"), (6, 2, "old")]
    assert read() == [(None, "new"), *((date(2024, month, day), v) for month, day, v in days)]


def moment(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


@pytest.mark.parametrize(
    ("kind", "transform", "new", "same", "other"),
    [
        ("BIGINT", "BUCKET(16, k)", 34, 34, 1),
        ("INT", "TRUNCATE(10, k)", -1, -10, 0),
        ("NUMBER(5,2)", "TRUNCATE(50, k)", Decimal("1.00"), Decimal("1.49"), Decimal("1.50")),
        ("STRING", "TRUNCATE(2, k)", "é", "é", "éa"),
        ("DOUBLE", "k", float("nan"), float("nan"), 1.0),
        ("DATE", "YEAR(k)", date(1969, 1, 1), date(1969, 12, 31), date(1970, 1, 1)),
        ("TIMESTAMPTZ", "MONTH(k)", moment("2024-02-01"), moment("2024-02-29T23:59:59.999999"), moment("2024-03-01")),
        ("TIMESTAMPTZ", "HOUR(k)", moment("1969-12-31T23:30"), moment("1969-12-31T23:00"), moment("1970-01-01")),
    ],
)
def test_partitions_of_each_transform_are_found_in_files_of_any_spec(db, ingest, kind, transform, new, same, other):
    db.query(f"CREATE TABLE t (k {kind}, v STRING)")
    # Alone in its file, so that a filter which is too narrow would skip it.
    db.append("t", pa.table({"k": [same], "v": ["same"]}))
    db.append("t", pa.table({"k": [same, other], "v": ["same", "other"]}))
    db.query(f"ALTER TABLE t ADD PARTITION FIELD {transform}")
    db.append("t", pa.table({"k": [same, other], "v": ["same", "other"]}))
    assert "(replacing 3 rows)" in ingest(pa.table({"k": [new], "v": ["new"]}), "--mode", "replace-partitions")
    assert db.rows("SELECT v FROM t ORDER BY v") == [("new",), ("other",), ("other",)]


def test_a_partition_may_come_from_a_field_of_a_null_struct(db, ingest):
    db.query("CREATE TABLE t (s OBJECT(k BIGINT NOT NULL), v STRING)")
    db.append("t", pa.table({"s": [None, {"k": 0}, {"k": 1}], "v": ["null", "zero", "one"]}))
    db.query("ALTER TABLE t ADD PARTITION FIELD s.k")
    new = pa.table({"s": [{"k": 0}], "v": ["new"]})
    assert "(replacing 1 row)" in ingest(new, "--mode", "replace-partitions")
    assert db.rows("SELECT v FROM t ORDER BY v") == [("new",), ("null",), ("one",)]


def test_keys_of_any_exact_type_match(db, ingest):
    db.query("CREATE TABLE t (u UUID, at TIMESTAMPTZ, n NUMBER(5,2), b BINARY, v STRING)")

    def rows(*numbers, v):
        columns = [(uuid.UUID(int=n), moment(f"200{n}-01-01"), Decimal(n), bytes([n]), v) for n in numbers]
        return pa.table(list(zip(*columns, strict=True)), names=["u", "at", "n", "b", "v"])

    for n in range(3):
        db.append("t", rows(n, v="old"))
    assert "(replacing 1 row)" in ingest(rows(1, 4, v="new"), "--mode", "upsert", "--key", "u,at,n,b")
    assert f"key u = {uuid.UUID(int=1)};" in ingest(rows(1, 1, v="twice"), "--mode", "upsert", "--key", "u")
    assert db.rows("SELECT v FROM t ORDER BY n") == [("old",), ("new",), ("old",), ("new",)]


def test_a_new_table_has_the_format_version_that_its_schema_sets(db, ingest):
    db.query("ALTER SCHEMA public SET ICEBERG_VERSION_DEFAULT = 3")
    ingest(pairs((1, "a")), "--create")
    assert db.rows("SELECT _row_id FROM t") == [(0,)]


def test_a_load_into_a_branch_leaves_main_alone(db, ingest, read):
    ingest(pairs((1, "a"), (2, "b")), "--create")
    db.query("ALTER TABLE t CREATE BRANCH audit")
    assert "into branch audit of" in ingest(pairs((3, "c")), "--branch", "audit")
    assert "(replacing 1 row)" in ingest(pairs((3, "d")), "--branch", "audit", "--mode", "upsert", "--key", "id")
    assert read() == [(1, "a"), (2, "b")]
    db.query("ALTER TABLE t FAST FORWARD main TO audit")
    assert read() == [(1, "a"), (2, "b"), (3, "d")]


def test_a_repeated_job_id_replaces_nothing_again(db, jobs, saved, read):
    db.query("CREATE TABLE t AS SELECT 1::BIGINT AS id, 'a' AS v")
    request = {"job_id": db.database, "table": f"{db.database}.public.t", "sources": [saved(pairs((2, "b")))]}
    first = jobs.load(**request, mode="MODE_OVERWRITE")
    db.query("INSERT INTO t VALUES (3, 'c')")
    assert jobs.load(**request, mode="MODE_OVERWRITE") == first
    assert (first.rows, first.deleted_rows, read()) == (1, 1, [(2, "b"), (3, "c")])
    with pytest.raises(grpc.RpcError, match="other options"):
        jobs.submit(**request)


def test_several_tables_change_together_or_not_at_all(db, jobs, saved, read):
    db.query("CREATE TABLE t AS SELECT 1::BIGINT AS id, 'a' AS v")
    old, new = f"{db.database}.public.t", f"{db.database}.public.u"

    def load(changes, table=old):
        message = jobs.pb.SubmitFilesRequest
        more = [{"table": table, "mode": "MODE_UPSERT", "key": ["id"], "create": True}]
        request = {"table": new, "create": True, "sources": [saved(pairs((9, "z")))], "more_tables": more}
        parts = [{"request": request}, {"table_number": 1}, {"name": "a.csv"}, {"data": changes}, {"finish": {}}]
        return jobs.wait(jobs.stub.SubmitFiles(message(**part) for part in parts).job_id)

    assert "the key id = 1" in load(b"id,v\n1,b\n1,c\n").error
    assert "twice" in load(b"id,v\n1,b\n", table=new.upper()).error
    assert db.rows("SELECT table_name FROM information_schema.tables WHERE table_schema = 'public'") == [("t",)]
    job = load(b"id,v\n1,b\n2,c\n")
    assert [(result.table, result.rows, result.deleted_rows) for result in job.tables] == [(new, 1, 0), (old, 2, 1)]
    assert (job.rows, read("t"), read("u")) == (3, [(1, "b"), (2, "c")], [(9, "z")])


def test_a_job_can_create_as_many_tables_as_it_may_name(db, jobs, saved):
    source = saved(pairs((1, "a")))
    first, *more = ({"table": f"{db.database}.public.t{n}", "sources": [source], "create": True} for n in range(17))
    with pytest.raises(grpc.RpcError, match="at most 16 tables"):
        jobs.submit(**first, more_tables=more)
    job = jobs.load(**first, more_tables=more[1:])
    assert (job.error, job.rows) == ("", 16)


def test_racing_upserts_leave_one_row_for_each_key_and_load_their_files_once(db, jobs, saved, read, warehouse):
    db.query("CREATE TABLE t (id BIGINT, v STRING) ICEBERG_VERSION = 3")

    def upsert(n):
        source = saved(pairs((100, "shared"), (n, "own")))
        return jobs.load(table=f"{db.database}.public.t", sources=[source], mode="MODE_UPSERT", key=["id"])

    with ThreadPoolExecutor(6) as pool:
        done = list(pool.map(upsert, range(6)))
    assert sorted((job.error, job.deleted_rows) for job in done) == [("", 0), *[("", 1)] * 5]
    assert sorted(read()) == [*((n, "own") for n in range(6)), (100, "shared")]
    assert len(list((warehouse / db.database).rglob("*.parquet"))) == 6


def put(raw, db, data, transaction=b"", **options):
    """Bulk ingest into the existing table `t`, with options, which ADBC cannot send."""
    body = [field(1, field(1, 2) + field(2, 2)), field(2, "t"), field(4, db.database)]
    body += [field(6, transaction)] if transaction else []
    body += [field(1000, field(1, name) + field(2, value)) for name, value in options.items()]
    descriptor = command("CommandStatementIngest", *body)
    writer, _ = raw.client.do_put(descriptor, data.schema)
    writer.write_table(data)
    writer.close()


def test_bulk_ingest_takes_the_same_options(db, server, read):
    db.query("CREATE TABLE t AS SELECT 1::BIGINT AS id, 'a' AS v")
    raw = Raw(server.url)
    put(raw, db, pairs((1, "b"), (2, "c")), mode="upsert", key="id")
    with pytest.raises((flight.FlightError, pa.ArrowException), match="option colour"):
        put(raw, db, pairs((3, "d")), colour="red")
    db.query("ALTER TABLE t CREATE BRANCH audit")
    db.query("ALTER SESSION SET BRANCH = 'audit'")
    db.append("t", pairs((3, "d")))
    assert db.rows("SELECT count(*) FROM t") == [(3,)]
    db.query("ALTER SESSION UNSET BRANCH")
    assert read() == [(1, "b"), (2, "c")]


def test_a_bulk_upsert_takes_part_in_a_transaction(db, server, read):
    db.query("CREATE TABLE t ICEBERG_VERSION = 3 AS SELECT value AS id, 'old' AS v FROM generate_series(1, 3)")
    raw = Raw(server.url)
    transaction = raw.begin()
    put(raw, db, pairs((1, "first"), (4, "first"), (5, "first")), transaction, mode="upsert", key="id")
    put(raw, db, pairs((2, "second"), (4, "second")), transaction, mode="upsert", key="id")
    assert read() == [(1, "old"), (2, "old"), (3, "old")]
    raw.end(transaction, commit=True)
    assert read() == [(1, "first"), (2, "second"), (3, "old"), (4, "second"), (5, "first")]


def test_workers_do_the_replacing_on_a_cluster(cluster, cluster_db, modules):
    db, jobs = cluster_db, Jobs(modules, cluster.coordinator)
    db.query("CREATE TABLE t AS SELECT value AS id, 'old' AS v FROM generate_series(0, 29)")
    db.query("ALTER TABLE t ADD PARTITION FIELD TRUNCATE(10, id)")

    def load(data, **request):
        job = jobs.stub.SubmitArrow(iter(jobs.arrow(data, table=f"{db.database}.public.t", **request)))
        job = jobs.wait(job.job_id)
        return job.error, job.deleted_rows

    assert load(pairs((15, "new")), mode="MODE_REPLACE_PARTITIONS") == ("", 10)
    assert load(pairs((15, "newer"), (0, "newer"), (16, "newer")), mode="MODE_UPSERT", key=["id"]) == ("", 2)
    assert db.rows("SELECT v, count(*) FROM t GROUP BY v ORDER BY v") == [("newer", 3), ("old", 19)]
