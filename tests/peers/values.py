"""Awkward values of every type of format version 2, and a form in which engines' answers can be compared."""

import datetime as dt
import math
import struct
import sys
import uuid
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal

import pyarrow as pa


@dataclass(frozen=True)
class Column:
    """A type, and values of it: ascending for a primitive type."""

    sql: str
    arrow: pa.DataType
    values: list


def decimals(precision, scale, *unscaled):
    """The given unscaled values, between the least and the greatest of the type."""
    most = 10**precision - 1
    values = [Decimal(f"{digits}e-{scale}") for digits in (-most, *unscaled, most)]
    return Column(f"DECIMAL({precision}, {scale})", pa.decimal128(precision, scale), values)


FLOAT_MAX = (2 - 2**-23) * 2**127
DOUBLE_MAX = sys.float_info.max
# The first and last stay clear of the ends of Python's range, which a client's local time zone could cross.
MOMENTS = [
    dt.datetime(1, 1, 3),
    dt.datetime(1582, 10, 10, 12),
    dt.datetime(1969, 12, 31, 23, 59, 59, 999999),
    dt.datetime(1970, 1, 1),
    dt.datetime(2024, 2, 29, 23, 30, 0, 1),
    dt.datetime(9999, 12, 29, 23, 59, 59, 999999),
]
DAYS = [dt.date.min, *(moment.date() for moment in MOMENTS[1:-1]), dt.date.max]
# Each half ends in a value too long for a bound, which must be cut and raised. The highest code point cannot be raised.
STRINGS = ["", "Zürich", "a" * 15 + "é" * 100, "日本語", "🧊", "🧊" + "\U0010ffff" * 100]
BINARIES = [b"", b"\x00", b"\x7f" * 100, b"\x80", b"\xfe\x00", b"\xff" * 100]
UUIDS = [uuid.UUID(int=n) for n in (0, 2**64, 2**127 - 1, 2**127, 2**127 + 2**63, 2**128 - 1)]

PRIMITIVES = {
    "boolean": Column("BOOLEAN", pa.bool_(), [False, True]),
    "int": Column("INT", pa.int32(), [-(2**31), -1, 0, 2**31 - 1]),
    "long": Column("BIGINT", pa.int64(), [-(2**63), -1, 2**31, 2**63 - 1]),
    "float": Column("FLOAT", pa.float32(), [-FLOAT_MAX, -1.5, 2**-126, FLOAT_MAX]),
    "double": Column("DOUBLE", pa.float64(), [-DOUBLE_MAX, -0.1, 5e-324, DOUBLE_MAX]),
    # One for each of Parquet's three physical forms.
    "decimal9": decimals(9, 2, -128, -1, 0, 128),
    "decimal18": decimals(18, 4, -129, 2**31),
    "decimal38": decimals(38, 10, -1, 2**64),
    "date": Column("DATE", pa.date32(), DAYS),
    "time": Column("TIME", pa.time64("us"), [dt.time.min, dt.time(0, 0, 0, 1), dt.time(12, 30), dt.time.max]),
    "timestamp": Column("TIMESTAMP_NTZ(6)", pa.timestamp("us"), MOMENTS),
    "timestamptz": Column("TIMESTAMP_LTZ(6)", pa.timestamp("us", "UTC"), [m.replace(tzinfo=dt.UTC) for m in MOMENTS]),
    "string": Column("STRING", pa.string(), STRINGS),
    "uuid": Column("UUID", pa.uuid(), UUIDS),
    "fixed": Column("FIXED(3)", pa.binary(3), [b"\x00\x00\x00", b"\x7f\xff\xff", b"\x80\x00\x00", b"\xff\xff\xff"]),
    "binary": Column("BINARY", pa.binary(), BINARIES),
}

POINT = pa.struct([("x", pa.float64()), ("seen", pa.timestamp("us"))])
NESTED = {
    "struct": Column(
        "OBJECT(a INT, b STRING)",
        pa.struct([("a", pa.int32()), ("b", pa.string())]),
        [{"a": 1, "b": "é"}, {"a": None, "b": None}],
    ),
    "list": Column("ARRAY(BIGINT)", pa.list_(pa.int64()), [[], [None], [-(2**63), None, 2**63 - 1]]),
    "map": Column("MAP(STRING, INT)", pa.map_(pa.string(), pa.int32()), [{}, {"": None}, {"a": 1, "日本": -1}]),
    "list_of_lists": Column("ARRAY(ARRAY(DATE))", pa.list_(pa.list_(pa.date32())), [[[]], [None, DAYS], []]),
    "deep": Column(
        "OBJECT(price DECIMAL(9, 2), tracks MAP(INT, ARRAY(OBJECT(x DOUBLE, seen TIMESTAMP_NTZ(6)))))",
        pa.struct([("price", pa.decimal128(9, 2)), ("tracks", pa.map_(pa.int32(), pa.list_(POINT)))]),
        [
            {"price": Decimal("-1.28"), "tracks": {1: [{"x": math.nan, "seen": MOMENTS[2]}, None], 2: [], 3: None}},
            {"price": None, "tracks": None},
        ],
    ),
}


def table_of(schema, rows):
    columns = zip(*rows, strict=True)
    return pa.table([pa.array(values, field.type) for values, field in zip(columns, schema, strict=True)], schema)


def comparable(schema, rows):
    """Rows as a multiset, equal whichever Python types an engine's client chose, and with NaN equal to itself."""
    return Counter(_comparable(pa.struct(schema), row) for row in rows)


def _comparable(kind, value):
    if value is None:
        return None
    if pa.types.is_struct(kind):
        members = value.values() if isinstance(value, dict) else value
        return tuple(_comparable(field.type, member) for field, member in zip(kind, members, strict=True))
    if pa.types.is_map(kind):
        return frozenset((key, _comparable(kind.item_type, item)) for key, item in dict(value).items())
    if pa.types.is_list(kind):
        return tuple(_comparable(kind.value_type, item) for item in value)
    if pa.types.is_floating(kind):
        return repr(struct.unpack("f", struct.pack("f", value))[0] if kind == pa.float32() else value)
    if pa.types.is_timestamp(kind) and kind.tz:
        # Spark's client gives a local time with no zone.
        return value.astimezone(dt.UTC)
    if kind == pa.uuid():
        return uuid.UUID(bytes=value) if isinstance(value, bytes) else uuid.UUID(str(value))
    return bytes(value) if isinstance(value, bytearray) else value
