"""`COPY INTO` a location."""

import csv
import gzip
import io
import json

import pyarrow.parquet as pq
import pytest

from people import refusal

VALUES = {
    "BOOLEAN": "TRUE",
    "INT": "-7",
    "BIGINT": "9007199254740993",
    "FLOAT4": "1.5",
    "DOUBLE": "0.1",
    "DECIMAL(38, 10)": "1234567890123456789012345678.0123456789",
    "DATE": "'1815-12-10'",
    "TIME": "'23:59:59.123456'",
    "TIMESTAMP": "'2024-02-29 12:00:00.000001'",
    "TIMESTAMPTZ": "'2024-02-29 12:00:00+02:00'",
    "TIMESTAMP(9)": "'2024-02-29 12:00:00.123456789'",
    "STRING": "'a,\"b\"\nc'",
    "VARCHAR": "''",
    "UUID": "'f79c3e09-677c-4bbd-a479-3f349cb785e7'",
    "BINARY": "X'00ff'",
    "ARRAY(INT)": "[1, NULL]",
    "MAP(STRING, INT)": "MAP {'k': 1}",
    "OBJECT(a INT, b STRING)": "named_struct('a', 1, 'b', 'x')",
    "VARIANT": 'PARSE_JSON(\'{"a": [1, "x"]}\')',
    "GEOMETRY": "TO_GEOMETRY('POINT(1 2)')",
}


@pytest.mark.parametrize("form", ["CSV", "JSON", "PARQUET"])
def test_every_type_comes_back(place, tmp_path, form):
    db, _ = place.db, place.stage(tmp_path)
    columns = ", ".join(f"c{n} {kind}" for n, kind in enumerate(VALUES))
    db.query(f"CREATE TABLE t (id INT, {columns}) ICEBERG_VERSION = 3")
    db.query(f"INSERT INTO t VALUES (1, {', '.join(VALUES.values())}), (2{', NULL' * len(VALUES)})")
    db.run(f"""
        COPY INTO @inbox/out/ FROM t FILE_FORMAT = (TYPE = {form}) {"HEADER = TRUE" * (form == "CSV")};
        CREATE TABLE back LIKE t;
        COPY INTO back FROM @inbox/out/ MATCH_BY_COLUMN_NAME = CASE_SENSITIVE;
    """)
    assert db.query("SELECT * FROM back ORDER BY id").equals(db.query("SELECT * FROM t ORDER BY id"))


def test_other_programs_read_the_files(db, inbox):
    query = "(SELECT * FROM (VALUES (1, 'a,\"b\"'), (2, NULL)) v(n, s) ORDER BY n)"
    for name, options in {
        "a.csv.gz": "(TYPE = CSV) HEADER",
        "a.json": "(TYPE = JSON COMPRESSION = NONE)",
        "a.pq": "(TYPE = PARQUET)",
    }.items():
        assert db.rows(f"COPY INTO @inbox/{name} FROM {query} SINGLE = TRUE FILE_FORMAT = {options}")[0][:2] == (2, 1)
    assert list(csv.reader(gzip.decompress(inbox.get("a.csv.gz")).decode().splitlines())) == [
        ["n", "s"],
        ["1", 'a,"b"'],
        ["2", ""],
    ]
    expected = [{"n": 1, "s": 'a,"b"'}, {"n": 2, "s": None}]
    assert [json.loads(line) for line in inbox.get("a.json").splitlines()] == expected
    assert pq.read_table(io.BytesIO(inbox.get("a.pq"))).to_pylist() == expected


def test_partitions_are_folders_below_the_location(place, tmp_path):
    db, stage = place.db, place.stage(tmp_path)
    db.query(
        "CREATE TABLE t AS SELECT value AS n, ['k=a', '../up', NULL][value % 3 + 1] AS k FROM generate_series(1, 300)"
    )
    copy = "COPY INTO @inbox/out FROM t PARTITION BY k FILE_FORMAT = (TYPE = PARQUET)"
    db.query(copy)
    counts = {name.rpartition("/")[0]: pq.read_metadata(io.BytesIO(stage.get(name))).num_rows for name in stage.names()}
    assert counts == {"out/k=a": 100, "out/%2E./up": 100, "out/__NULL__": 100}
    assert "OVERWRITE" in refusal(db, copy)
    db.run(f"DELETE FROM t WHERE k IS NOT NULL OR n > 30;\n{copy} OVERWRITE = TRUE;")
    assert db.rows("SELECT count(*) FROM @inbox/out/") == [(210,)]


def test_the_workers_write(cluster, cluster_db):
    cluster_db.run("CREATE STAGE own;\nCREATE TABLE t AS SELECT value AS n FROM generate_series(1, 300000);")
    before = cluster.coordinator.counter("calve_exchange_received_bytes_total")
    [(rows, files, _)] = cluster_db.rows(
        "COPY INTO @own FROM t MAX_FILE_SIZE = 100000 FILE_FORMAT = (COMPRESSION = NONE)"
    )
    assert (rows, files > 10) == (300_000, True)
    assert cluster.coordinator.counter("calve_exchange_received_bytes_total") - before < 100_000
    assert cluster_db.rows("SELECT count(DISTINCT $1) FROM @own") == [(300_000,)]


def test_a_failed_unload_leaves_no_file(db, inbox):
    assert "zero" in refusal(db, "COPY INTO @inbox FROM (SELECT 1 / (100000 - value) FROM generate_series(1, 100000))")
    assert inbox.names() == []


def test_one_column_keeps_what_looks_like_a_delimiter(db, inbox):
    db.query("COPY INTO @inbox FROM (SELECT 'p;q' UNION ALL SELECT 'r;s')")
    assert db.rows("SELECT $1 FROM @inbox ORDER BY 1") == [("p;q",), ("r;s",)]
