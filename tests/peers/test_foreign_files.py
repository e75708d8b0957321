"""Data files as other writers leave them: older schemas, no field ids, old encodings, and the types of version 3."""

import datetime as dt
import json
import math
import struct
import uuid
from dataclasses import replace
from decimal import Decimal

import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq
import pytest

from harness.generator import column, list_of, map_of, struct_of
from places import FAILURES

ID = column(1, "id", "long")
ROW_ID = column(2147483540, "_row_id", "long")
LAST_UPDATED = column(2147483539, "_last_updated_sequence_number", "long")


@pytest.fixture(params=["parquet", "avro", "orc"])
def file_format(request):
    return request.param


def select(db, table, columns="*", where="true"):
    return db.rows(f"SELECT {columns} FROM {table.scan} t WHERE {where} ORDER BY id")


def ids(db, table, where):
    return [value for (value,) in select(db, table, "id", where)]


def mapping(*fields):
    return {"schema.name-mapping.default": json.dumps(fields)}


def mapped(field_id, *names, fields=()):
    return {"field-id": field_id, "names": names, **({"fields": fields} if fields else {})}


def import_rows(table, rows, file_format="parquet", partition=(), **options):
    """Commits a file that has no field ids."""
    path = table.folder / "data" / f"{uuid.uuid4().hex}.{file_format}"
    if file_format == "orc":
        pyarrow.orc.write_table(rows, path)
    else:
        pq.write_table(rows, path, store_schema=False, **options)
    table.commit(table.imported(path, len(rows), partition=partition))


def test_columns_that_swapped_names(db, new_table, file_format):
    table = new_table(ID, column(2, "a", "int"), column(3, "b", "int"))
    table.commit(table.data([(0, 1, 2)], file_format=file_format))
    table.evolve(ID, column(3, "a", "int"), column(2, "b", "int"))
    table.commit(table.data([(1, 1, 2)], file_format=file_format))
    assert select(db, table) == [(0, 2, 1), (1, 1, 2)]
    assert ids(db, table, "a = 2") == [0]
    assert ids(db, table, "b = 2") == [1]


def test_a_column_that_was_dropped_and_added_again_is_null_in_old_files(db, new_table, file_format):
    table = new_table(ID, column(2, "a", "int"))
    table.commit(table.data([(0, 5), (1, 5)], file_format=file_format))
    table.evolve(ID, column(3, "a", "int"))
    table.commit(table.data([(2, 5)], file_format=file_format))
    assert select(db, table) == [(0, None), (1, None), (2, 5)]
    assert db.rows(f"SELECT a FROM {table.scan} ORDER BY a") == [(5,), (None,), (None,)]
    assert ids(db, table, "a = 5") == [2]
    assert ids(db, table, "a IS NULL") == [0, 1]


@pytest.mark.parametrize("file_format", ["parquet", "orc"])
def test_fields_evolve_inside_structs_lists_and_maps(db, new_table, file_format):
    def columns(fields):
        inner = [struct_of(*fields(base)) for base in (10, 20, 30)]
        return (
            ID,
            column(2, "s", inner[0]),
            column(3, "l", list_of(5, inner[1])),
            column(4, "m", map_of(6, "string", 7, inner[2])),
        )

    table = new_table(*columns(lambda n: [column(n, "a", "int"), column(n + 1, "b", "int")]))
    rows = [(0, (1, 2), [(3, 4), None], [("k", (5, 6))]), (1, None, None, None)]
    table.commit(table.data(rows, file_format=file_format))
    table.evolve(*columns(lambda n: [column(n + 1, "c", "long"), column(n + 2, "a", "int")]))
    assert select(db, table) == [
        (0, {"c": 2, "a": None}, [{"c": 4, "a": None}, None], [("k", {"c": 6, "a": None})]),
        (1, None, None, None),
    ]
    assert ids(db, table, "t.s.a IS NULL") == [0, 1]
    assert ids(db, table, "t.s.c = 2") == [0]

    # With none of the file's fields left, the file still says which structs are null and how long the lists are.
    table.evolve(*columns(lambda n: [column(n + 2, "a", "int")]))
    empty = {"a": None}
    assert select(db, table) == [(0, empty, [empty, None], [("k", empty)]), (1, None, None, None)]


@pytest.mark.parametrize(
    ("narrow", "wide", "stored", "read", "literal"),
    [
        ("int", "long", -7, -7, "-7"),
        ("float", "double", 0.5, 0.5, "0.5"),
        ("decimal(5, 0)", "decimal(38, 0)", Decimal(-128), Decimal(-128), "-128"),
        ("date", "timestamp", dt.date(1969, 12, 31), dt.datetime(1969, 12, 31), "'1969-12-31 00:00:00'"),
        ("date", "timestamp_ns", dt.date(2024, 2, 29), dt.datetime(2024, 2, 29), "'2024-02-29 00:00:00'"),
    ],
)
def test_a_promoted_column(db, new_table, file_format, narrow, wide, stored, read, literal):
    table = new_table(ID, column(2, "a", narrow), version=3)
    table.commit(table.data([(0, stored), (1, None)], file_format=file_format))
    table.evolve(ID, column(2, "a", wide))
    assert select(db, table) == [(0, read), (1, None)]
    assert ids(db, table, f"a = {literal}") == [0]


def test_a_missing_column_takes_its_partition_value_then_its_default_then_null(db, new_table, file_format):
    columns = [column(n, name, "string", default="default") for n, name in enumerate("abcd", start=2)]
    spec = [("a", "identity"), ("b", "void"), ("c", "truncate[1]"), ("d", "identity")]
    table = new_table(ID, *columns, column(6, "e", "string"), version=3, partition_by=spec)
    table.commit(table.data([(0,)], columns=[ID], partition=("part", None, "d", None), file_format=file_format))
    assert select(db, table) == [(0, "part", "default", "default", None, None)]
    assert ids(db, table, "a = 'part' AND b = 'default' AND d IS NULL") == [0]


def test_a_partition_value_comes_before_the_name_mapping(db, new_table):
    names = mapping(mapped(1, "id"), mapped(2, "p"))
    table = new_table(ID, column(2, "p", "int"), partition_by=[("p", "identity")], properties=names)
    import_rows(table, pa.table({"id": [0], "p": pa.array([1], pa.int32())}), partition=(7,))
    assert select(db, table) == [(0, 7)]
    assert ids(db, table, "p = 7") == [0]


def test_a_promoted_partition_column(db, new_table):
    table = new_table(ID, column(2, "p", "int"), partition_by=[("p", "identity")])
    old = table.commit(table.data([(0,), (1,)], columns=[ID], partition=(-7,)))
    table.evolve(ID, column(2, "p", "long"))
    # The spec is the same, and new manifests hold its values as longs.
    table.specs[0] = replace(table.specs[0], schema=table.schema)
    table.commit(table.equality_deletes(["id"], [(0,)], partition=(-7,)))
    assert select(db, table, where="p = -7") == [(1, -7)]
    db.query(f"CREATE EXTERNAL TABLE t USING ICEBERG LOCATION '{table.location}'")
    answer = db.query(f"SELECT p FROM t AT(SNAPSHOT => {old}) WHERE p = -7")
    assert answer.column(0) == pa.chunked_array([[-7, -7]], pa.int32())


def test_a_partition_value_for_a_field_of_a_struct(db, new_table):
    a, b = column(3, "a", "int"), column(4, "b", "date")
    table = new_table(ID, column(2, "s", struct_of(a, b)), partition_by=[("s.b", "identity")])
    table.commit(table.data([(0, (5,))], columns=[ID, column(2, "s", struct_of(a))], partition=(-1,)))
    assert select(db, table) == [(0, {"a": 5, "b": dt.date(1969, 12, 31)})]


@pytest.mark.parametrize("file_format", ["parquet", "orc"])
def test_a_name_mapping(db, new_table, file_format):
    table = new_table(
        ID,
        column(2, "renamed", "long"),
        column(3, "a.b", "long"),
        column(4, "s", struct_of(column(5, "b", "long"))),
        column(6, "l", list_of(7, struct_of(column(8, "y", "long")))),
        column(9, "m", map_of(10, "string", 11, struct_of(column(12, "y", "long")))),
        column(13, "unmapped", "long"),
        properties=mapping(
            mapped(1, "id"),
            mapped(2, "old", "older"),
            mapped(3, "a.b"),
            mapped(4, "a", fields=[mapped(5, "b")]),
            mapped(6, "l", fields=[mapped(7, "element", fields=[mapped(8, "x")])]),
            mapped(9, "m", fields=[mapped(10, "key"), mapped(11, "value", fields=[mapped(12, "x")])]),
            {"names": ["unmapped"]},
        ),
    )
    maps = pa.array([[("k", {"x": 5})]], pa.map_(pa.string(), pa.struct([("x", pa.int64())])))
    rows = {"unmapped": [6], "m": maps, "l": [[{"x": 4}]], "a": [{"b": 3}], "a.b": [2], "old": [1], "id": [0]}
    import_rows(table, pa.table(rows), file_format)
    import_rows(table, pa.table({"id": [1], "older": [7]}), file_format)
    assert select(db, table) == [(0, 1, 2, {"b": 3}, [{"y": 4}], [("k", {"y": 5})], None), (1, 7, *[None] * 5)]
    assert ids(db, table, "renamed = 7") == [1]
    assert ids(db, table, '"a.b" = 2 AND t.s.b = 3') == [0]
    assert ids(db, table, "unmapped IS NULL") == [0, 1]


def test_field_ids_come_before_the_name_mapping(db, new_table):
    names = mapping(mapped(1, "id"), mapped(2, "b"), mapped(3, "a"))
    table = new_table(ID, column(2, "a", "int"), column(3, "b", "int"), properties=names)
    table.commit(table.data([(0, 1, 2)]))
    assert select(db, table) == [(0, 1, 2)]


@pytest.mark.parametrize("file_format", ["parquet", "orc"])
def test_without_ids_or_a_mapping_names_and_positions_must_agree(db, new_table, file_format):
    table = new_table(ID, column(2, "a", "long"), column(3, "B", "long"), column(4, "added", "long"))
    import_rows(table, pa.table({"id": [0], "a": [1], "b": [2]}), file_format)
    assert select(db, table) == [(0, 1, 2, None)]
    for a, b in [("B", "a"), ("renamed", "B")]:
        table.evolve(ID, column(2, a, "long"), column(3, b, "long"))
        with pytest.raises(FAILURES, match="no name mapping"):
            select(db, table)


def test_a_list_whose_element_has_an_old_name(db, new_table):
    names = mapping(mapped(1, "id"), mapped(2, "l", fields=[mapped(3, "element")]))
    table = new_table(ID, column(2, "l", list_of(3, "long")), properties=names)
    import_rows(table, pa.table({"id": [0, 1], "l": [[1, None], []]}), use_compliant_nested_type=False)
    assert select(db, table) == [(0, [1, None]), (1, [])]


def test_filters_see_defaults(db, new_table, file_format):
    table = new_table(ID, version=3)
    table.commit(table.data([(0,), (1,)], file_format=file_format))
    table.evolve(ID, column(2, "c", "string", default="US"))
    table.commit(table.data([(2, None), (3, "FR")], file_format=file_format))
    assert select(db, table) == [(0, "US"), (1, "US"), (2, None), (3, "FR")]
    assert ids(db, table, "c = 'US'") == [0, 1]
    assert ids(db, table, "c IS NULL") == [2]
    assert ids(db, table, "c <> 'US'") == [3]
    assert db.rows(f"SELECT count(c), max(c) FROM {table.scan}") == [(3, "US")]


def test_a_default_inside_a_struct_leaves_null_structs_null(db, new_table):
    a = column(3, "a", "int")
    table = new_table(ID, column(2, "s", struct_of(a)), version=3)
    table.commit(table.data([(0, (1,)), (1, None)]))
    table.evolve(ID, column(2, "s", struct_of(a, column(4, "b", "int", required=True, default=9))))
    assert select(db, table) == [(0, {"a": 1, "b": 9}), (1, None)]
    assert select(db, table, "t.s.b") == [(9,), (None,)]
    assert ids(db, table, "t.s.b = 9") == [0]
    assert ids(db, table, "t.s.b IS NULL") == [1]


@pytest.mark.parametrize("zone", [None, dt.UTC], ids=["timestamp", "timestamptz"])
def test_int96_beyond_the_years_of_nanoseconds(db, new_table, zone):
    kind = "timestamptz" if zone else "timestamp"
    table = new_table(ID, column(2, "at", kind), column(3, "l", list_of(4, kind)))
    moments = [
        dt.datetime(3332, 12, 14, 11, 33, 10, 11, zone),
        dt.datetime(1600, 1, 1, tzinfo=zone),
        dt.datetime(1969, 12, 31, 23, 59, 59, 999999, zone),
    ]
    rows = [(n, moment, [moment]) for n, moment in enumerate(moments)]
    table.commit(table.data(rows, use_deprecated_int96_timestamps=True))
    assert select(db, table) == rows
    assert ids(db, table, "t.at > '3000-01-01 00:00:00'") == [0]


@pytest.mark.parametrize(
    ("stored", "kind", "value"),
    [
        (pa.int8(), "int", -5),
        (pa.int16(), "long", -5),
        (pa.uint8(), "int", 200),
        (pa.uint32(), "long", 2**32 - 1),
        (pa.timestamp("ms"), "timestamp", dt.datetime(1969, 12, 31, 23, 59, 59, 999000)),
        (pa.timestamp("ms", "UTC"), "timestamptz", dt.datetime(3332, 1, 1, tzinfo=dt.UTC)),
        (pa.time32("ms"), "time", dt.time(1, 2, 3, 4000)),
        (pa.binary(), "string", "é"),
        (pa.decimal128(5, 2), "decimal(9, 2)", Decimal("-1.28")),
        (pa.binary(16), "uuid", uuid.UUID(int=2**127)),
    ],
    ids=str,
)
def test_an_imported_column_of_a_kindred_type(db, new_table, stored, kind, value):
    table = new_table(ID, column(2, "a", kind), properties=mapping(mapped(1, "id"), mapped(2, "a")))
    import_rows(table, pa.table({"id": [0], "a": pa.array([value.bytes if kind == "uuid" else value], stored)}))
    assert select(db, table) == [(0, value)]
    assert ids(db, table, f"a = '{value}'") == [0]


@pytest.mark.parametrize("codec", ["none", "snappy", "gzip", "brotli", "lz4", "zstd"])
def test_every_parquet_codec(db, new_table, codec):
    table = new_table(ID)
    table.commit(table.data([(1,), (2,)], compression=codec, data_page_version="2.0"))
    assert select(db, table) == [(1,), (2,)]


@pytest.mark.parametrize("error", [-100, 100_000])
def test_a_stale_recorded_size(place, new_table, file_format, error):
    def stale(file):
        return replace(file, size=file.size + error)

    table = new_table(ID)
    data = stale(table.data([(n,) for n in range(300)], file_format=file_format))
    table.commit(data)
    table.commit(
        stale(table.position_deletes({data: [0]}, file_format=file_format)),
        stale(table.equality_deletes(["id"], [(1,)], file_format=file_format)),
    )
    assert sorted(place.db.rows(f"SELECT id FROM {place.scan(table)}")) == [(n,) for n in range(2, 300)]


def test_row_groups_beyond_a_stale_size_are_read(db, new_table):
    table = new_table(ID)
    data = table.data([(n,) for n in range(1000)], row_group_size=100)
    table.commit(replace(data, size=data.size // 4))
    assert select(db, table) == [(n,) for n in range(1000)]


@pytest.mark.parametrize("nan_counts", [True, False])
@pytest.mark.parametrize("kind", ["float", "double"])
@pytest.mark.parametrize("nan", [math.nan, -math.nan], ids=["nan", "signed"])
def test_bounds_do_not_hide_nan(db, new_table, kind, nan_counts, nan):
    table = new_table(ID, column(2, "x", kind))
    data = table.data([(0, 1.0), (1, nan)], write_page_index=True)
    table.commit(data if nan_counts else replace(data, metrics=data.metrics | {"nan_value_counts": {}}))
    for where in ("x > 2", "x <> 1", "x NOT IN (1, 2)", "NOT x <= 1", "x = 'NaN'::DOUBLE"):
        assert ids(db, table, where) == [1], where


def test_a_required_field_of_a_null_struct_is_null(db, new_table):
    table = new_table(ID, column(2, "s", struct_of(column(3, "f", "float", required=True))))
    data = table.data([(0, None), (1, (1.0,))])
    # Java has counted so.
    table.commit(replace(data, metrics=data.metrics | {"null_value_counts": {1: 0, 3: 0}}))
    assert ids(db, table, "t.s.f IS NULL") == [0]


def test_extremes_do_not_come_from_cut_bounds(db, new_table):
    table = new_table(ID, column(2, "s", "string"))
    table.commit(table.data([(0, "a" * 100), (1, "z" * 100)]))
    assert db.rows(f"SELECT min(s), max(s) FROM {table.scan}") == [("a" * 100, "z" * 100)]


def test_a_row_id_is_the_stored_one_or_else_counted(db, new_table, file_format):
    table = new_table(ID, version=3)
    first, second, third = (table.data([(n,), (n + 1,)], file_format=file_format) for n in (0, 10, 20))
    table.commit(first, second, third)
    rewritten = [(10, 2, 1), (11, 3, None), (12, None, None)]
    table.commit(table.data(rewritten, columns=[ID, ROW_ID, LAST_UPDATED], file_format=file_format), removed=[second])
    lineage = "id, _row_id, _last_updated_sequence_number"
    assert select(db, table, lineage) == [
        (0, 0, 1),
        (1, 1, 1),
        (10, 2, 1),
        (11, 3, 2),
        (12, 8, 2),
        (20, 4, 1),
        (21, 5, 1),
    ]
    assert ids(db, table, "_row_id = 8") == [12]
    assert ids(db, table, "_last_updated_sequence_number = 2") == [11, 12]
    assert db.query(f"SELECT * FROM {table.scan}").column_names == ["id"]


def test_rows_get_ids_with_the_first_commit_after_an_upgrade(db, new_table):
    table = new_table(ID)
    first, second, third = (table.data([(n,), (n + 1,)]) for n in (0, 10, 20))
    table.commit(first, second, third)
    table.commit(removed=[first])
    table.version = 3
    table.save()
    assert select(db, table, "_row_id") == [(None,)] * 4
    table.commit(table.data([(30,)]))
    assert select(db, table, "id, _row_id") == [(10, 1), (11, 2), (20, 3), (21, 4), (30, 0)]


def test_file_and_position(db, new_table, file_format):
    table = new_table(ID)
    files = [table.data([(n,), (n + 1,)], file_format=file_format) for n in (0, 10)]
    table.commit(*files)
    places = [(str(file.path), position) for file in files for position in (0, 1)]
    assert sorted(db.rows(f"SELECT _file, _pos FROM {table.scan}")) == places
    assert ids(db, table, f"_file = '{files[1].path}' AND _pos = 1") == [11]


@pytest.mark.parametrize("kind", ["timestamp_ns", "timestamptz_ns"])
def test_nanoseconds(db, new_table, file_format, kind):
    table = new_table(ID, column(2, "at", kind), version=3)
    values = [-1_000_000_001, 1, 1_700_000_000_123_456_789, None]
    table.commit(*(table.data([row], file_format=file_format) for row in enumerate(values)))
    answer = db.query(f"SELECT t.at FROM {table.scan} t ORDER BY id").column(0)
    assert answer.type == pa.timestamp("ns", "+00:00" if "tz" in kind else None)
    assert answer.cast(pa.int64()).to_pylist() == values
    assert ids(db, table, "t.at > '2023-11-14 22:13:20.123456788'") == [2]


def test_an_unknown_column_is_null_until_it_gets_a_type(place, new_table):
    inner = column(4, "a", "int")
    table = new_table(
        ID, column(2, "u", "unknown"), column(3, "s", struct_of(inner, column(5, "u", "unknown"))), version=3
    )
    table.commit(table.data([(0, (1,))], columns=[ID, column(3, "s", struct_of(inner))]))
    assert place.db.rows(f"SELECT * FROM {place.scan(table)} WHERE u IS NULL") == [(0, None, {"a": 1, "u": None})]
    table.evolve(ID, column(2, "u", "string"))
    table.commit(table.data([(1, "x")]))
    assert place.db.rows(f"SELECT * FROM {place.scan(table)} ORDER BY id") == [(0, None), (1, "x")]


class Wkb(pa.ExtensionType):
    """PyArrow annotates a column of this type as GEOMETRY or GEOGRAPHY."""

    def __init__(self, metadata):
        self.metadata = metadata
        super().__init__(pa.binary(), "geoarrow.wkb")

    def __arrow_ext_serialize__(self):
        return self.metadata

    @classmethod
    def __arrow_ext_deserialize__(cls, _, metadata):
        return cls(metadata)


def with_id(field_id, name, kind):
    return pa.field(name, kind, metadata={"PARQUET:field_id": str(field_id)})


def retype(table, kind):
    """Gives the second column a type that PyIceberg cannot spell."""
    [schema] = json.loads(table.location.read_text())["schemas"]
    schema["fields"][1]["type"] = kind
    table.save({"schemas": [schema]})


@pytest.mark.parametrize("kind", ["geometry", "geometry(srid:3857)", "geography", "geography(OGC:CRS84, vincenty)"])
def test_shapes_are_read_as_wkb(place, new_table, kind):
    point = struct.pack("<BIdd", 1, 1, 30.0, 10.0)
    table = new_table(ID, column(2, "g", "binary"), version=3)
    wkb = Wkb(b'{"edges": "spherical"}' if "geography" in kind else b"{}")
    schema = pa.schema([with_id(1, "id", pa.int64()), with_id(2, "g", wkb)])
    import_rows(table, pa.table([[0, 1], wkb.wrap_array(pa.array([point, None]))], schema=schema))
    retype(table, kind)
    scan = place.scan(table)
    assert place.db.rows(f"SELECT * FROM {scan} ORDER BY id") == [(0, point), (1, None)]
    assert place.db.rows(f"SELECT id FROM {scan} WHERE g IS NOT NULL") == [(0,)]


def test_a_shredded_variant_is_put_together(place, new_table):
    no_keys, true = b"\x01\x00\x00", b"\x04"
    table = new_table(ID, column(2, "v", "binary"), version=3)
    parts = [pa.field("metadata", pa.binary(), nullable=False), ("value", pa.binary()), ("typed_value", pa.int64())]
    schema = pa.schema([with_id(1, "id", pa.int64()), with_id(2, "v", pa.struct(parts))])
    import_rows(table, pa.table([[0, 1, 2], [(no_keys, None, 2**40), (no_keys, true, None), None]], schema=schema))
    retype(table, "variant")
    values = place.db.rows(f"SELECT v FROM {place.scan(table)} ORDER BY id")
    assert [value and value["value"] for (value,) in values] == [b"\x18" + struct.pack("<q", 2**40), true, None]


def test_a_filter_finer_than_a_files_milliseconds(db, new_table):
    table = new_table(ID, column(2, "ts", "timestamptz"), properties=mapping(mapped(1, "id"), mapped(2, "ts")))
    import_rows(table, pa.table({"id": [0], "ts": pa.array([1000], pa.timestamp("ms", "UTC"))}))
    for operator, expected in [("<", [0]), ("<>", [0]), ("=", []), (">", [])]:
        assert ids(db, table, f"ts {operator} '1970-01-01 00:00:01.000500'") == expected, operator


def test_a_bloom_filter_does_not_hide_negative_zero(db, new_table):
    table = new_table(ID, column(2, "x", "double"))
    table.commit(table.data([(0, -0.0), (1, 5.0), (2, -5.0)], bloom_filter_options={"x": {"ndv": 10, "fpp": 0.001}}))
    assert ids(db, table, "x = 0") == [0]


def test_an_imported_file_whose_rows_were_not_counted(db, new_table):
    table = new_table(ID)
    table.commit(replace(table.data([(1,), (2,)], file_format="avro"), records=-1, metrics={}))
    assert select(db, table) == [(1,), (2,)]
    assert db.rows(f"SELECT count(*) FROM {table.scan}") == [(2,)]


def test_a_path_that_is_used_again(db, new_table):
    table = new_table(ID)
    old = table.data([(1,), (2,)])
    table.commit(old)
    assert ids(db, table, "id = 2") == [2]
    new = table.data([(7,), (8,)])
    assert new.size == old.size
    old.path.write_bytes(new.path.read_bytes())
    table.commit(removed=[old])
    table.commit(replace(old, metrics=new.metrics))
    assert ids(db, table, "id = 8") == [8]
