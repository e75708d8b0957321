"""Variant, geometry and unknown columns, from the files to each kind of client."""

import json
import struct

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from adbc_driver_manager import Error

from harness.calve import cli
from harness.generator import column

POINT = struct.pack("<BIdd", 1, 1, 1.5, 2)
# The dictionary of the names a and b, and the object {"b": "x"}.
NAMES = bytes([1, 2, 0, 1, 2]) + b"ab"
ONLY_B = bytes([2, 1, 1, 0, 2, 5]) + b"x"


def field(field_id, name, data_type):
    return pa.field(name, data_type, metadata={"PARQUET:field_id": str(field_id)})


def typed(field_id, name, type_):
    return {"id": field_id, "name": name, "required": False, "type": type_}


@pytest.fixture
def table(new_table):
    """PyIceberg lacks these types, so they are put into the metadata afterwards."""
    table = new_table(column(1, "id", "int"), version=3)
    plain = [("metadata", pa.binary()), ("value", pa.binary())]
    shredded = pa.struct([*plain, ("typed_value", pa.struct([("a", pa.struct([("typed_value", pa.int64())]))]))])
    inner = pa.struct([field(5, "v", pa.struct(plain)), field(6, "g", pa.binary())])
    schema = pa.schema(
        [field(1, "id", pa.int32()), field(2, "v", shredded), field(3, "g", pa.binary()), field(4, "s", inner)]
    )
    whole = {"metadata": NAMES, "value": ONLY_B}
    rows = [
        {"id": 1, "v": whole | {"typed_value": {"a": {"typed_value": 7}}}, "g": POINT, "s": {"v": whole, "g": POINT}},
        {"id": 2},
    ]
    files = []
    for row in rows:
        path = table.folder / "data" / f"{row['id']}.parquet"
        pq.write_table(pa.Table.from_pylist([row], schema), path)
        files.append(table.imported(path, 1))
    table.commit(*files)
    members = [typed(5, "v", "variant"), typed(6, "g", "geography"), typed(7, "u", "unknown")]
    fields = [
        *(typed(1, "id", "int"), typed(2, "v", "variant"), typed(3, "g", "geometry(EPSG:3857)")),
        *(typed(4, "s", {"type": "struct", "fields": members}), typed(8, "u", "unknown")),
    ]
    table.save({"schemas": [{"type": "struct", "schema-id": 0, "fields": fields}], "last-column-id": 8})
    return table


@pytest.fixture
def db_with_table(place, table):
    location = place.publish(table.folder)
    place.db.query(f"CREATE EXTERNAL TABLE t USING ICEBERG LOCATION '{location}' OPTIONS (allow_moved_paths = 'true')")
    return place.db


def extension(arrow_field):
    name = (arrow_field.metadata or {}).get(b"ARROW:extension:name", b"").decode()
    return name or getattr(arrow_field.type, "extension_name", None)


def test_clients_get_the_extension_types(db_with_table):
    result = db_with_table.query(
        "SELECT *, s.g AS inner, CASE WHEN id = 1 THEN g END AS chosen, coalesce(v, s.v) AS either FROM t ORDER BY id"
    )
    variant, geometry = "arrow.parquet.variant", "geoarrow.wkb"
    assert [extension(each) for each in result.schema] == [
        *(None, variant, geometry, None, None, geometry, geometry, variant)
    ]
    assert [extension(each) for each in result.schema.field("s").type] == [variant, geometry, None]
    assert json.loads(result.schema.field("g").metadata[b"ARROW:extension:metadata"]) == {"crs": "EPSG:3857"}
    assert result["g"].to_pylist() == [POINT, None]
    assert result["u"].to_pylist() == [None, None]
    assert result["s"].to_pylist() == [{"v": {"metadata": NAMES, "value": ONLY_B}, "g": POINT, "u": None}, None]


def test_queries_use_the_values(db_with_table):
    rows = db_with_table.rows
    assert rows("SELECT to_json(v), s.v:b::STRING, st_astext(s.g), g::STRING FROM t WHERE v:a = 7") == [
        ('{"a":7,"b":"x"}', "x", "POINT(1.5 2)", "POINT(1.5 2)")
    ]
    assert rows("SELECT id FROM t WHERE v:a = ? AND v:b = ?", (7, "x")) == [(1,)]
    assert rows("SELECT id FROM t WHERE v IS NULL AND g IS NULL AND s.v IS NULL AND s.u IS NULL") == [(2,)]
    assert rows("SELECT count(*), count(u), count(s.u), count(v), count(g) FROM t WHERE u IS NULL") == [(2, 0, 0, 1, 1)]
    assert rows("SELECT id FROM t WHERE u IS NOT NULL OR s.u IS NOT NULL") == []
    assert rows("SELECT count(*) FROM (SELECT DISTINCT v, g, u FROM (SELECT * FROM t UNION ALL SELECT * FROM t))") == [
        (2,)
    ]
    for mixed in ("SELECT g FROM t UNION SELECT s.g FROM t", "SELECT CASE WHEN id = 1 THEN g ELSE s.g END FROM t"):
        with pytest.raises(Error, match="differ in their kind, CRS or edges"):
            rows(mixed)
    assert [row[1] for row in rows("DESCRIBE t")] == [
        *("INT", "VARIANT", "GEOMETRY('EPSG:3857')", "OBJECT(v VARIANT, g GEOGRAPHY, u UNKNOWN)", "UNKNOWN")
    ]


def test_a_copy_has_the_same_types_and_values(db_with_table):
    db = db_with_table
    db.query("CREATE TABLE c ICEBERG_VERSION = 3 AS SELECT * FROM t")
    assert db.rows("DESCRIBE c") == db.rows("DESCRIBE t")
    assert db.rows("SELECT * FROM c ORDER BY id") == db.rows("SELECT * FROM t ORDER BY id")


@pytest.mark.parametrize("remote", [False, True])
def test_the_command_line_prints_json_and_text(server, table, tmp_path, remote):
    where = ("--url", server.url) if remote else ("--warehouse", tmp_path / "warehouse")
    printed = cli("sql", *where, "--format", "json", f"SELECT * FROM {table.scan} ORDER BY id").stdout
    nested = {"v": {"b": "x"}, "g": "POINT(1.5 2)", "u": None}
    assert json.loads(printed) == [
        {"id": 1, "v": {"a": 7, "b": "x"}, "g": "POINT(1.5 2)", "s": nested, "u": None},
        {"id": 2, "v": None, "g": None, "s": None, "u": None},
    ]
