"""Variants that Calve shreds as it writes, read back by Calve and by DuckDB."""

import json
import random
import re
import struct
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from places import FAILURES

SCALARS = [
    *("null", "true", "0", "-129", "9007199254740993", "1.5", "1.50", "-0.05", "1e300", '""', '"7"', '"é"', "[1, {}]"),
    *("12345678901234567890123456789012345678", "0.10000000000000000001", json.dumps("long " * 20), "{}"),
]
TYPED = {
    "b": ("TRUE", "BOOLEAN"),
    "i": ("7", "INT64"),
    "d": ("1.50", "INT64"),
    "wide": ("12345678901234567890.5", "FIXED_LEN_BYTE_ARRAY"),
    "f": ("1.5::FLOAT", "FLOAT"),
    "g": ("-2.5::DOUBLE", "DOUBLE"),
    "s": ("'text'", "BYTE_ARRAY"),
    "x": ("X'00ff'", "BYTE_ARRAY"),
    "u": ("'f79c3e09-677c-4bbd-a479-3f349cb785e7'::UUID", "FIXED_LEN_BYTE_ARRAY"),
    "day": ("DATE '1969-12-31'", "INT32"),
    "time": ("TIME '01:02:03.000004'", "INT64"),
    "ntz": ("'2024-02-01 01:02:03.000004'::TIMESTAMP_NTZ(6)", "INT64"),
    "ltz": ("'2024-02-01 01:02:03.000004'::TIMESTAMP_LTZ(6)", "INT64"),
    "nanos": ("'2024-02-01 01:02:03.000000005'::TIMESTAMP_NTZ(9)", "INT64"),
}


def create(db, name, shreds=True, rest=""):
    db.query(f"CREATE TABLE {name} (id INT, v VARIANT) {rest} ICEBERG_VERSION = 3")
    if shreds:
        db.query(f"ALTER TABLE {name} SET TBLPROPERTIES ('write.parquet.shred-variants' = 'true')")


def typed_columns(db, table):
    """For each file, the physical types of its typed columns, by their paths in the variant."""
    files = [
        pq.ParquetFile(path.removeprefix("file://")) for (path,) in db.rows(f"SELECT file_path FROM {table}$files")
    ]
    typed = [[leaf for leaf in file.schema if leaf.name == "typed_value"] for file in files]
    return [{leaf.path.replace(".typed_value", ""): leaf.physical_type for leaf in leaves} for leaves in typed]


def document(rng):
    """Mostly of one shape, in which any field may be missing, null or of another type."""

    def usually(text):
        return text if rng.random() < 0.7 else rng.choice(SCALARS)

    def of(fields):
        return usually("{" + ",".join(f'"{name}":{value}' for name, value in fields if rng.random() < 0.8) + "}")

    inner = of([("n", usually(str(rng.randrange(-300, 300)))), ("typed_value", usually('"t"')), ("a.b", "true")])
    fields = [("price", usually(f"{rng.randrange(100)}.25")), ("in", inner), ("tags", usually('["a", null]'))]
    return of([*fields, (f"rare{rng.randrange(100)}", rng.choice(SCALARS))]) if rng.random() < 0.95 else None


def test_documents_come_back_byte_for_byte(db, duck):
    rng = random.Random(5)
    documents = [document(rng) for _ in range(1500)]
    for name in ("whole", "shredded"):
        create(db, name, shreds=name == "shredded")
        db.append(name, pa.table({"id": pa.array(range(len(documents)), pa.int32()), "v": documents}))
    assert typed_columns(db, "whole") == [{}]
    assert typed_columns(db, "shredded") == [
        {"v.in.a.b": "BOOLEAN", "v.in.n": "INT64", "v.in": "BYTE_ARRAY", "v.price": "INT64"}
    ]
    assert db.rows("SELECT * FROM shredded ORDER BY id") == db.rows("SELECT * FROM whole ORDER BY id")

    read = duck.execute("SELECT v FROM iceberg_scan(?) ORDER BY id", [db.metadata_location("shredded")]).fetchall()
    exact = [
        text and json.loads(text, parse_float=lambda it: (float if "e" in it else Decimal)(it)) for text in documents
    ]
    assert [v for (v,) in read] == exact


def test_every_type_of_scalar_gets_a_column(db, duck):
    pairs = ", ".join(f"'{name}', {value}" for name, (value, _) in TYPED.items())
    for name in ("whole", "shredded"):
        create(db, name, shreds=name == "shredded")
        db.query(f"INSERT INTO {name} SELECT 1, OBJECT_CONSTRUCT({pairs})")
    assert typed_columns(db, "shredded") == [{f"v.{name}": stored for name, (_, stored) in TYPED.items()}]
    assert db.rows("SELECT v FROM shredded") == db.rows("SELECT v FROM whole")
    query = "SELECT " + ", ".join(f"v.{name}::STRING" for name in TYPED) + " FROM iceberg_scan(?)"
    [shredded, whole] = [duck.execute(query, [db.metadata_location(name)]).fetchall() for name in ("shredded", "whole")]
    assert shredded == whole


def test_a_scalar_in_a_longer_encoding_keeps_it_and_a_repeated_field_is_refused(db):
    create(db, "t")
    values = [bytes([3 << 2, 5]), bytes([3 << 2, 6]), struct.pack("<Bq", 6 << 2, 5)]
    variants = [{"metadata": bytes([1, 0, 0]), "value": value} for value in values]
    db.append("t", pa.table({"id": [1, 2, 3], "v": variants}))
    assert typed_columns(db, "t") == [{"v": "INT64"}]
    assert db.rows("SELECT v FROM t ORDER BY id") == [(variant,) for variant in variants]

    twice = {"metadata": bytes([1, 1, 0, 1]) + b"a", "value": bytes([2, 2, 0, 0, 0, 1, 2, 1 << 2, 2 << 2])}
    with pytest.raises(FAILURES, match='has the field "a" twice'):
        db.append("t", pa.table({"v": [twice]}))


def test_each_file_goes_by_its_own_first_rows(db):
    create(db, "t", rest="PARTITION BY (TRUNCATE(10, id))")
    db.query("ALTER TABLE t SET TBLPROPERTIES ('write.parquet.variant-inference-buffer-size' = '2')")
    documents = [*['{"a": 1}'] * 2, *['{"b": "x"}'] * 10]
    db.append("t", pa.table({"id": range(12), "v": documents}))
    assert sorted(map(list, typed_columns(db, "t"))) == [["v.a"], ["v.b"]]
    db.query("UPDATE t SET id = id + 20 WHERE id < 3")
    assert sorted(db.rows("SELECT TO_JSON(v) FROM t")) == [(text.replace(" ", ""),) for text in documents]
    with pytest.raises(FAILURES, match=re.escape("true or false")):
        db.query("ALTER TABLE t SET TBLPROPERTIES ('write.parquet.shred-variants' = 'yes')")
