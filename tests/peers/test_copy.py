"""Stages, and `COPY INTO` a table."""

import bz2
import gzip
import io
import json
import lzma
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from decimal import Decimal

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import readers
from harness import calve
from people import new_name, refusal
from places import Place

TABLE = "CREATE TABLE t (id BIGINT, name STRING)"
ROWS = [(1, "Ada"), (2, "Émile")]
DATA = pa.table({"id": [1, 2], "name": ["Ada", "Émile"]})
CSV = "id,name\n1,Ada\n2,Émile\n"
LINES = "".join(f"{json.dumps(row)}\n" for row in DATA.to_pylist())
BY_NAME = "MATCH_BY_COLUMN_NAME = CASE_INSENSITIVE"
HEADED = "FILE_FORMAT = (TYPE = CSV SKIP_HEADER = 1)"


def written(write, data=DATA):
    sink = io.BytesIO()
    write(data, sink)
    return sink.getvalue()


def write_avro(data, sink):
    fields = [{"name": "id", "type": "long"}, {"name": "name", "type": ["null", "string"]}]
    fastavro.writer(sink, {"type": "record", "name": "r", "fields": fields}, data.to_pylist(), codec="deflate")


def write_arrow(data, sink):
    with pa.ipc.new_file(sink, data.schema) as writer:
        writer.write_table(data)


def loaded(db, table="t"):
    return db.rows(f"SELECT * FROM {table} ORDER BY 1")


def statuses(db, sql):
    return {row["file"].rpartition("/")[2]: row["status"] for row in db.query(sql).to_pylist() if row["file"]}


def test_every_format_loads_once(place, tmp_path):
    db, stage = place.db, place.stage(tmp_path)
    files = {
        "a.csv": CSV,
        "b.csv.gz": gzip.compress(CSV.encode()),
        "c.csv.bz2": bz2.compress(CSV.encode()),
        "d.jsonl.xz": lzma.compress(LINES.encode()),
        "e.json.zst": pa.compress(LINES.encode(), "zstd", asbytes=True),
        "f.json": json.dumps(DATA.to_pylist(), indent=2),
        "deep/g.parquet": written(pq.write_table),
        "h.avro": written(write_avro),
        "i.arrow": written(write_arrow),
    }
    for name, content in (files | {"_SUCCESS": "", ".a.csv.crc": "x"}).items():
        stage.put(name, content)
    db.query(TABLE)
    report = db.query(f"COPY INTO t FROM @inbox {BY_NAME}").to_pylist()
    assert [(row["status"], row["rows_loaded"]) for row in report] == [("LOADED", 2)] * len(files)
    assert statuses(db, f"COPY INTO t FROM @inbox {BY_NAME}") == {}
    assert loaded(db) == sorted(ROWS * len(files))
    assert db.rows("SELECT count(*) FROM t$snapshots") == [(1,)]
    assert db.rows("SELECT count(*), sum(rows_loaded) FROM information_schema.copy_history") == [(9, 18)]


def test_what_the_history_counts_as_loaded(db, inbox):
    copy = f"COPY INTO t FROM @inbox {HEADED}"
    inbox.put("a.csv", CSV)
    db.run(f"{TABLE};\nBEGIN;\n{copy};\n{copy};")
    assert loaded(db) == ROWS
    db.query("ROLLBACK")
    assert statuses(db, copy) == {"a.csv": "LOADED"}
    inbox.put("a.csv", CSV)
    assert statuses(db, f"{copy} FILES = ('a.csv')") == {"a.csv": "LOAD_SKIPPED"}
    inbox.put("a.csv", "id,name\n3,Cy\n")
    db.run(f"{copy};\n{copy} FORCE = TRUE;")
    assert loaded(db) == [*ROWS, (3, "Cy"), (3, "Cy")]
    db.run(f"TRUNCATE TABLE t;\n{copy} PURGE = TRUE;")
    assert (loaded(db), inbox.names()) == ([(3, "Cy")], [])


def test_rival_loads_take_each_file_once(server, db, inbox):
    db.query(TABLE)
    for n in range(20):
        inbox.put(f"{n}.csv", f"{n},x\n")

    def copy(pattern):
        with server.session(db.database) as own:
            own.query(f"COPY INTO t FROM @inbox PATTERN = '{pattern}'")

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(copy, [".*", "1.*", ".*", "[2-9].*", ".*0[.]csv", ".*"]))
    assert loaded(db) == [(n, "x") for n in range(20)]


def test_files_are_chosen_by_path_name_and_pattern(db, inbox):
    for n, name in enumerate(["may/1.csv", "may/2.txt", "mayor.csv", "june/1.csv"]):
        inbox.put(name, f"{n},x\n")
    db.query(TABLE)
    assert [name.removeprefix(f"file://{inbox.url}") for name, *_ in db.rows("LIST @inbox/may/")] == [
        "/may/1.csv",
        "/may/2.txt",
    ]
    for clause, ids in {"/may": [0, 1, 2], "/may/ PATTERN = '.*[.]csv'": [0], " FILES = ('june/1.csv')": [3]}.items():
        db.run(f"TRUNCATE TABLE t;\nCOPY INTO t FROM @inbox{clause} FILE_FORMAT = (TYPE = CSV);")
        assert [key for key, _ in loaded(db)] == ids
    assert "absent.csv" in refusal(db, "COPY INTO t FROM @inbox FILES = ('absent.csv')")
    assert "dots alone" in refusal(db, "LIST '@inbox/../'")
    db.query("REMOVE @inbox PATTERN = '.*1[.]csv'")
    assert inbox.names() == ["may/2.txt", "mayor.csv"]


@pytest.mark.parametrize(
    ("on_error", "ids", "status"),
    [
        ("CONTINUE", [1, 2, 3, 6], "PARTIALLY_LOADED"),
        ("SKIP_FILE", [1, 2], "LOAD_FAILED"),
        ("SKIP_FILE_2", [1, 2], "LOAD_FAILED"),
        ("SKIP_FILE_3", [1, 2, 3, 6], "PARTIALLY_LOADED"),
        ("'SKIP_FILE_49%'", [1, 2], "LOAD_FAILED"),
    ],
)
def test_a_bad_row_is_named_and_dealt_with_as_asked(place, tmp_path, on_error, ids, status):
    db, stage, copy = place.db, place.stage(tmp_path), f"COPY INTO t FROM @inbox {HEADED}"
    stage.put("good.csv", CSV)
    stage.put("bad.csv", 'id,name\n3,"two\nlines"\nfour,d\n5,e,extra\n6,f\n')
    db.query(TABLE)
    message = refusal(db, copy)
    assert all(part in message for part in ("bad.csv", "line 4", "id", "four")), message
    errors = db.query(f"{copy} VALIDATION_MODE = RETURN_ERRORS").to_pylist()
    assert [(row["line"], row["column_name"]) for row in errors] == [(4, "id"), (5, None)]
    assert (errors[0]["value"], loaded(db)) == ("four", [])
    assert statuses(db, f"{copy} ON_ERROR = {on_error} PURGE = TRUE") == {"bad.csv": status, "good.csv": "LOADED"}
    assert ([key for key, _ in loaded(db)], stage.names()) == (ids, ["bad.csv"])
    assert db.rows("SELECT line, value FROM information_schema.copy_errors WHERE column_name = 'id'") == [(4, "four")]


def test_an_unreadable_file_gives_none_of_its_rows(db, inbox):
    whole = gzip.compress("".join(f"{n},{n * 7919}\n" for n in range(10, 200_000)).encode())
    inbox.put("cut.csv.gz", whole[: len(whole) // 2])
    inbox.put("junk.parquet", "not Parquet")
    inbox.put("good.csv", "1,Ada\n2,Émile\n")
    db.query(TABLE)
    found = statuses(db, "COPY INTO t FROM @inbox ON_ERROR = CONTINUE")
    assert found == {"cut.csv.gz": "LOAD_FAILED", "junk.parquet": "LOAD_FAILED", "good.csv": "LOADED"}
    assert loaded(db) == ROWS


def test_a_select_list_transforms(place, tmp_path):
    db, stage = place.db, place.stage(tmp_path)
    stage.put("a.csv", CSV)
    stage.put("b.json", '{"user": {"id": 9, "name": "zoe"}}\n{"user": {"id": "?"}}\n')
    db.run(f"""
        CREATE TABLE t (id BIGINT, name STRING, origin STRING DEFAULT 'none') ICEBERG_VERSION = 3;
        COPY INTO t FROM (SELECT s.$1::INT * 10, upper($2), metadata$filename || metadata$file_row_number
            FROM @inbox/a s) {HEADED};
        COPY INTO t (name, id) FROM (SELECT $1:user.name::STRING, $1:user.id::INT FROM @inbox/b) ON_ERROR = CONTINUE;
    """)
    assert loaded(db) == [(9, "zoe", "none"), (10, "ADA", "a.csv1"), (20, "ÉMILE", "a.csv2")]
    assert "INSERT INTO" in refusal(db, "COPY INTO t (id) FROM (SELECT $1 FROM @inbox/a WHERE $1 = '1')")
    shown = f"COPY INTO t (id, name) FROM @inbox/a {HEADED} FORCE = TRUE VALIDATION_MODE = RETURN_1_ROWS"
    assert db.rows(shown) == [(1, "Ada", "none")]


def test_json_loads_into_a_variant(db, inbox):
    inbox.put("a.json", '[{"id": 12345678901234567890, "tags": ["a"]}, {}]')
    db.run("CREATE TABLE t (v VARIANT) ICEBERG_VERSION = 3;\nCOPY INTO t FROM @inbox;")
    assert db.rows("SELECT to_json(v) FROM t ORDER BY 1") == [('{"id":12345678901234567890,"tags":["a"]}',), ("{}",)]


@pytest.mark.parametrize("form", ["csv", "json"])
def test_a_large_file_is_split_among_the_workers(cluster, cluster_db, tmp_path, form):
    db, count = cluster_db, 700_000
    line = {"csv": '{0},"{1}\n{1}"\n', "json": '{{"id": {0}, "name": "{1}\\n{1}"}}\n'}[form]
    Place(db, cluster.s3).stage(tmp_path).put(f"big.{form}", "".join(line.format(n, "x" * 45) for n in range(count)))
    db.query(TABLE)
    before = [worker.counter("calve_scan_task_bytes_total") for worker in cluster.workers]
    db.query("COPY INTO t FROM @inbox")
    assert all(it.counter("calve_scan_task_bytes_total") > was for it, was in zip(cluster.workers, before, strict=True))
    assert db.rows("SELECT count(*), count(DISTINCT id), min(length(name)) FROM t") == [(count, count, 91)]


def test_new_columns_come_only_where_the_table_asks(db, inbox):
    inbox.put("a.csv", "id,name,Born On\n1,Ada,1815-12-10\n")
    inbox.put("b.json", '{"id": 2, "zip": "007"}\n')
    db.query(TABLE)
    assert "Born On" in refusal(db, f"COPY INTO t FROM @inbox {BY_NAME}")
    db.run(f"ALTER TABLE t SET ENABLE_SCHEMA_EVOLUTION = TRUE;\nCOPY INTO t FROM @inbox {BY_NAME};")
    assert loaded(db) == [(1, "Ada", date(1815, 12, 10), None), (2, None, None, "007")]


def test_compatible_parquet_is_added_as_it_is(db, inbox, duck):
    inbox.put("a.parquet", content := written(pq.write_table, DATA.select(["name", "id"])))
    inbox.put("b.parquet", written(pq.write_table, pa.table({"id": ["x"]})))
    db.query(TABLE)
    copy = "COPY INTO t FROM @inbox LOAD_MODE = ADD_FILES_COPY"
    assert "b.parquet" in refusal(db, copy)
    assert statuses(db, f"{copy} ON_ERROR = SKIP_FILE") == {"a.parquet": "LOADED", "b.parquet": "LOAD_FAILED"}
    [(path,)] = db.rows("SELECT file_path FROM t$files")
    assert pa.input_stream(path.removeprefix("file://")).read() == content
    db.run("REMOVE @inbox;\nALTER TABLE t RENAME COLUMN name TO called;")
    assert db.rows("SELECT * FROM t WHERE id = 2") == ROWS[1:]
    for reader in (readers.PyIceberg(), readers.DuckDB(duck)):
        assert sorted(reader.rows(db.metadata_location("t"))) == ROWS


def test_a_stage_is_queried_and_gives_a_template(place, tmp_path):
    db, stage = place.db, place.stage(tmp_path)
    stage.put("a.csv", "zip,id,price,day\n00123,123456789012345678901,1.5,2024-02-29\n")
    db.query("CREATE FILE FORMAT headed TYPE = CSV PARSE_HEADER = TRUE")
    expected = [("00123", Decimal(123456789012345678901), 1.5, date(2024, 2, 29))]
    assert db.rows("SELECT * FROM @inbox ORDER BY metadata$filename") == expected
    assert db.rows("SELECT s.$4, metadata$filename FROM @inbox (FILE_FORMAT => 'headed') s") == [
        ("2024-02-29", "a.csv")
    ]
    infer = "TABLE(INFER_SCHEMA(LOCATION => '@inbox', FILE_FORMAT => 'headed'))"
    assert db.rows(f"SELECT column_name, type FROM {infer} WHERE order_id IN (0, 3)") == [
        ("zip", "STRING"),
        ("day", "DATE"),
    ]
    db.run(f"""
        CREATE TABLE t USING TEMPLATE (SELECT ARRAY_AGG(OBJECT_CONSTRUCT(*)) FROM {infer});
        COPY INTO t FROM @inbox FILE_FORMAT = (FORMAT_NAME = headed) {BY_NAME};
    """)
    assert loaded(db) == expected


@pytest.mark.parametrize("is_remote", [True, False])
def test_put_sends_the_clients_files(server, db, tmp_path, is_remote):
    for name in ("a.csv", "b.csv"):
        (tmp_path / name).write_text(CSV)
    target = ("--url", server.url) if is_remote else ("--warehouse", tmp_path / "warehouse")

    def sql(script):
        use = f"CREATE DATABASE IF NOT EXISTS {db.database}; USE {db.database}"
        return calve.cli("sql", *target, "--format", "csv", f"{use}; {script}").stdout

    assert (
        sql(f"CREATE STAGE own; {TABLE}; PUT file://{tmp_path}/*.csv @own/in AUTO_COMPRESS = TRUE").count("UPLOADED")
        == 2
    )
    assert "SKIPPED" in sql(f"PUT 'file://{tmp_path}/a.csv' @own/in AUTO_COMPRESS = TRUE")
    assert "own/in/b.csv.gz,LOADED,2,2" in sql(f"COPY INTO t FROM @own {HEADED}")
    assert "calve sql" in refusal(db, "PUT file:///a.csv @own")


def test_credentials_reach_a_bucket_and_are_never_shown(cluster, db):
    s3, name = cluster.s3, new_name()
    with s3.filesystem().open_output_stream(f"{s3.bucket}/{name}/in/a.csv") as output:
        output.write(CSV.encode())
    keys = (
        f"ENDPOINT = '{s3.endpoint}' REGION = '{s3.region}'"
        f" CREDENTIALS = (AWS_KEY_ID = '{s3.access_key}' AWS_SECRET_KEY = '{s3.secret_key}')"
    )
    root = f"s3://{s3.bucket}/{name}"
    db.run(f"""
        {TABLE};
        CREATE STAGE keyed URL = '{root}/in' {keys} {HEADED};
        CREATE STORAGE INTEGRATION {name} TYPE = EXTERNAL_STAGE STORAGE_ALLOWED_LOCATIONS = ('{root}/in/') {keys};
        CREATE STAGE lent URL = '{root}/in/' STORAGE_INTEGRATION = {name} {HEADED};
        COPY INTO t FROM @keyed;
        COPY INTO t FROM @lent FORCE = TRUE;
        COPY INTO t FROM '{root}/in/a.csv' {keys} {HEADED} FORCE = TRUE;
    """)
    assert loaded(db) == sorted(ROWS * 3)
    assert "does not allow" in refusal(db, f"CREATE STAGE other URL = '{root}/inner' STORAGE_INTEGRATION = {name}")
    db.query(f"ALTER STORAGE INTEGRATION {name} SET ENABLED = FALSE")
    assert "not enabled" in refusal(db, "LIST @lent")
    shown = ["SHOW STAGES", "DESCRIBE STAGE keyed", "SHOW INTEGRATIONS", "SELECT GET_DDL('SCHEMA', 'public')"]
    for sql in [*shown, "SELECT query_text FROM information_schema.query_history"]:
        assert s3.secret_key not in str(db.rows(sql))


def test_a_stage_cannot_reach_the_warehouse(db, warehouse):
    for url in (warehouse, warehouse.parent, warehouse / "main"):
        assert "overlaps the warehouse" in refusal(db, f"CREATE STAGE s URL = '{url}'")


def test_a_url_does_not_reach_past_its_bounds_as_the_start_of_names(db, warehouse, tmp_path):
    for folder in ("out/open", "out/payroll", "outside"):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "a.csv").write_text(f"1,{folder}\n")
    allowed, blocking = new_name(), new_name()
    bounds = f"STORAGE_ALLOWED_LOCATIONS = ('{tmp_path}/out/')"
    db.run(f"""
        {TABLE};
        CREATE TABLE other AS SELECT 1 AS id;
        CREATE STORAGE INTEGRATION {allowed} {bounds};
        CREATE STORAGE INTEGRATION {blocking} {bounds} STORAGE_BLOCKED_LOCATIONS = ('{tmp_path}/out/payroll/');
        COPY INTO t FROM '{str(warehouse)[:-1]}' PATTERN = '.*{db.database}.*parquet';
        COPY INTO t FROM '{tmp_path}/out/pay' STORAGE_INTEGRATION = {blocking};
    """)
    assert loaded(db) == []
    db.query(f"COPY INTO t FROM '{tmp_path}/out' STORAGE_INTEGRATION = {allowed}")
    assert sorted(loaded(db)) == [(1, "out/open"), (1, "out/payroll")]


def test_purge_spares_a_file_that_it_did_not_load(db, inbox):
    inbox.put("a.csv", CSV)
    db.run(f"{TABLE};\nCOPY INTO t FROM @inbox;\nDELETE FROM t;\nCOPY INTO t FROM @inbox PURGE = TRUE;")
    assert inbox.names() == ["a.csv"]
