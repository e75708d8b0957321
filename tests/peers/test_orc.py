"""ORC files of Apache's C++ and Java writers, with enough rows to use every encoding, chunk after chunk."""

import datetime as dt
import json
import random
from decimal import Decimal

import pyarrow as pa
import pyarrow.orc
import pytest

from harness.generator import column, list_of, map_of, struct_of

ROWS = 30_000
EPOCH = dt.datetime(1970, 1, 1)
POINT = pa.struct([("x", pa.int32()), ("tags", pa.list_(pa.string()))])
SCHEMA = pa.schema(
    {
        "id": pa.int64(),
        "n": pa.int32(),
        "price": pa.decimal128(20, 3),
        "moment": pa.timestamp("us"),
        "flags": pa.list_(pa.bool_()),
        "points": pa.map_(pa.string(), POINT),
    }
)
COLUMNS = [
    column(1, "id", "long"),
    column(2, "n", "int"),
    column(3, "price", "decimal(20, 3)"),
    column(4, "moment", "timestamp"),
    column(5, "flags", list_of(6, "boolean")),
    column(
        7,
        "points",
        map_of(8, "string", 9, struct_of(column(10, "x", "int"), column(11, "tags", list_of(12, "string")))),
    ),
]


def mapped(field_id, name, *fields):
    return {"field-id": field_id, "names": [name], "fields": fields}


MAPPING = [
    *(mapped(field_id, name) for field_id, name in enumerate(SCHEMA.names[:4], 1)),
    mapped(5, "flags", mapped(6, "element")),
    mapped(
        7, "points", mapped(8, "key"), mapped(9, "value", mapped(10, "x"), mapped(11, "tags", mapped(12, "element")))
    ),
]


@pytest.fixture(scope="module")
def rows():
    chance = random.Random(1)

    def maybe(value):
        return None if chance.random() < 0.1 else value

    def small(row):
        """By turns constant, rising, falling, random, and low with outliers: one run-length encoding for each."""
        outlier = chance.randrange(2000) if chance.random() < 0.02 else chance.randrange(4)
        return [3, row % 20, 40 - row % 20 * 2 - row % 2, chance.randrange(9), outlier][row // 1500 % 5]

    def moment(row):
        # The second before 1970 cannot be told from the one after it.
        seconds = chance.choice([chance.randrange(-60 * 10**9, -1), chance.randrange(250 * 10**9)])
        return EPOCH + dt.timedelta(seconds=seconds, microseconds=chance.choice([0, 1000]) * (row % 2) + small(row))

    def point():
        return maybe(
            {"x": maybe(chance.randrange(99)), "tags": maybe([maybe("é" * chance.randrange(3))] * chance.randrange(3))}
        )

    def row(n):
        number = -(2**31) + small(n) if chance.random() < 0.98 else 2**31 - 1
        price = Decimal(chance.randrange(-(10**20) + 1, 10**20)).scaleb(-3)
        points = [(f"k{key}", point()) for key in range(chance.randrange(3))]
        return (n, maybe(number), maybe(price), maybe(moment(n)), maybe([n % 3 == 0] * small(n)), maybe(points))

    return pa.Table.from_pylist([dict(zip(SCHEMA.names, row(n), strict=True)) for n in range(ROWS)], SCHEMA)


def imported(new_table, columns, mapping, write, count):
    table = new_table(*columns, properties={"schema.name-mapping.default": json.dumps(mapping)})
    path = table.folder / "data" / "imported.orc"
    write(path)
    table.commit(table.imported(path, count))
    return table


@pytest.mark.parametrize(
    ("version", "compression"),
    [("0.11", "uncompressed"), ("0.12", "zlib"), ("0.12", "snappy"), ("0.12", "lz4"), ("0.12", "zstd")],
)
def test_every_encoding_and_compression(db, new_table, rows, version, compression):
    def write(path):
        options = {"stripe_size": 200_000, "dictionary_key_size_threshold": 0.5}
        pyarrow.orc.write_table(rows, path, file_version=version, compression=compression, **options)
        assert pyarrow.orc.ORCFile(path).nstripes > 1

    table = imported(new_table, COLUMNS, MAPPING, write, ROWS)
    assert db.query(f"SELECT * FROM {table.scan} ORDER BY id").to_pylist() == rows.to_pylist()
    assert db.rows(f"SELECT count(*) FROM {table.scan} WHERE _pos = id") == [(ROWS,)]


@pytest.mark.parametrize("zone", ["America/Los_Angeles", "Asia/Kolkata", "GMT+08:00"])
def test_a_timestamp_is_what_the_writer_s_clock_showed(db, new_table, spark, zone, tmp_path):
    moments = ["1955-07-01 12:00:00.25", "1970-01-01 03:00:00.5", "2015-01-01 00:00:00", "2024-07-01 23:59:59.999999"]

    def write(path):
        zones = spark._jvm.java.util.TimeZone
        before = zones.getDefault()
        zones.setDefault(zones.getTimeZone(zone))
        try:
            spark.conf.set("spark.sql.session.timeZone", zone)
            values = ", ".join(f"(TIMESTAMP '{moment}')" for moment in moments)
            spark.sql(f"VALUES {values} t(moment)").coalesce(1).write.orc(str(tmp_path / "out"), compression="lzo")
        finally:
            zones.setDefault(before)
            spark.conf.set("spark.sql.session.timeZone", "UTC")
        next((tmp_path / "out").glob("*.orc")).rename(path)

    table = imported(new_table, [column(1, "moment", "timestamp")], [mapped(1, "moment")], write, len(moments))
    assert db.rows(f"SELECT * FROM {table.scan} ORDER BY 1") == [(dt.datetime.fromisoformat(text),) for text in moments]
