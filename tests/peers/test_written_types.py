"""The types of version 3 as Calve writes them, read by DuckDB and PyArrow."""

import json
import math
import random
import re
import struct
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness.calve import cli
from places import FAILURES, plan_of, total

V3 = "ICEBERG_VERSION = 3"
DOCUMENTS = [
    '{"b":[1,2.50,"x",null,{"c":true}],"a":{}}',
    "12345678901234567890123456789012345678",
    "-9007199254740993",
    "0.10000000000000000001",
    json.dumps("é" * 100),
    json.dumps({f"key {number}": list(range(number % 3)) for number in range(300)}),
    "[]",
]


def exact(text):
    return json.loads(text, parse_float=Decimal)


def point(x, y):
    return struct.pack("<BIdd", 1, 1, x, y)


def data_files(db, table="t"):
    return [path.removeprefix("file://") for (path,) in db.rows(f"SELECT file_path FROM {table}$files")]


def geoarrow(name, **details):
    metadata = {"ARROW:extension:name": "geoarrow.wkb", "ARROW:extension:metadata": json.dumps(details)}
    return pa.field(name, pa.binary(), metadata=metadata)


def insert_many(db, sql, rows):
    with db.connection.cursor() as cursor:
        cursor.executemany(sql, rows)


def test_duckdb_reads_variants_before_and_after_a_rewrite(db, duck):
    db.query(f"CREATE TABLE t (id INT, v VARIANT) {V3} ENABLE_ICEBERG_MERGE_ON_READ = FALSE")
    insert_many(db, "INSERT INTO t VALUES (?, PARSE_JSON(?))", list(enumerate([*DOCUMENTS, None])))
    stored = pq.read_table(data_files(db)[0])["v"].to_pylist()
    for shift in (0, 100):
        read = duck.execute("SELECT id, v FROM iceberg_scan(?) ORDER BY id", [db.metadata_location("t")]).fetchall()
        # DuckDB gives a decimal of scale 0 as a Decimal, which equals the integer.
        assert read == list(enumerate([*map(exact, DOCUMENTS), None], shift))
        assert pq.read_table(data_files(db)[0])["v"].to_pylist() == stored
        db.query("UPDATE t SET id = id + 100")


def test_nested_variants_have_the_annotation_and_unknown_is_left_out(db, duck):
    db.query(
        f"CREATE TABLE t (s OBJECT(u UNKNOWN, v VARIANT), l ARRAY(VARIANT), m MAP(STRING, VARIANT), u UNKNOWN) {V3}"
    )
    db.query("""INSERT INTO t SELECT {'v': v}, [v, v:a], MAP {'k': v}, NULL FROM (SELECT PARSE_JSON('{"a": 1}') v)""")
    [path] = data_files(db)
    assert re.findall(r"(\w+) \(Variant", str(pq.ParquetFile(path).schema)) == ["v", "element", "value"]
    nodes = dict(duck.execute("SELECT field_id, list(name) FROM parquet_schema(?) GROUP BY 1", [path]).fetchall())
    assert nodes.pop(None).count("metadata") == 3
    assert sorted(name for [name] in nodes.values()) == ["element", "key", "l", "m", "s", "v", "value"]
    assert duck.execute("SELECT * FROM read_parquet(?)", [path]).fetchall() == [
        ({"v": {"a": 1}}, [{"a": 1}, 1], {"k": {"a": 1}})
    ]


def test_nanoseconds_are_kept_and_partitioned(db):
    db.query(f"CREATE TABLE t (n TIMESTAMP_NTZ(9), z TIMESTAMP_LTZ(9)) PARTITION BY (HOUR(n), z, BUCKET(4, n)) {V3}")
    times = {"1969-12-31 23:59:59.999999999": -1, "1970-01-01 01:00:00.000000001": 3600 * 10**9 + 1}
    insert_many(db, "INSERT INTO t VALUES (?, ?)", [(time, time) for time in times])
    files = [pq.ParquetFile(path).read() for path in data_files(db)]
    assert {file.schema.field("z").type for file in files} == {pa.timestamp("ns", "UTC")}
    assert sorted(file["n"].cast(pa.int64())[0].as_py() for file in files) == list(times.values())
    assert sorted(db.rows("SELECT partition.n_hour FROM t$files")) == [(-1,), (1,)]
    for time in times:
        query = f"SELECT count(*) FROM t WHERE n = '{time}' AND z = '{time}'"
        assert db.rows(query) == [(1,)]


@pytest.mark.parametrize(("version", "kept"), [(2, 1000), (3, 1001)])
def test_a_load_creates_a_column_of_nanoseconds_in_version_three(db, version, kept):
    db.query(f"ALTER DATABASE {db.database} SET ICEBERG_VERSION_DEFAULT = {version}")
    with db.connection.cursor() as cursor:
        cursor.adbc_ingest("t", pa.table({"n": pa.array([1001], pa.timestamp("ns"))}), mode="create")
    assert pq.read_table(data_files(db)[0])["n"].cast(pa.timestamp("ns")).cast(pa.int64()).to_pylist() == [kept]


def test_geometries_have_their_logical_types_and_bounds(db):
    db.query(f"CREATE TABLE t (a GEOMETRY, b GEOMETRY(3857), c GEOGRAPHY, d GEOGRAPHY('EPSG:4269', 'vincenty')) {V3}")
    extended = struct.pack(">BIIdd", 0, 0x20000001, 3857, 5, 6)
    rows = [("POINT Z(1 2 3)", extended, "POINT(179 1)", "POINT(1 2)"), ("POINT(-1 7)", None, "POINT(-178 2)", None)]
    insert_many(db, "INSERT INTO t VALUES (?, ?, ?, ?)", rows)
    file = pq.ParquetFile(data_files(db)[0])
    assert [json.loads(file.schema.column(at).logical_type.to_json()) for at in range(4)] == [
        {"Type": "Geometry"},
        {"Type": "Geometry", "crs": "srid:3857"},
        {"Type": "Geography"},
        {"Type": "Geography", "crs": "EPSG:4269", "algorithm": "vincenty"},
    ]
    assert file.read()["b"].to_pylist() == [point(5, 6), None]
    [(lower, upper)] = db.rows("SELECT lower_bounds, upper_bounds FROM t$files")
    assert [dict(lower)[1], dict(upper)[1], dict(lower)[3]] == ["POINT Z(-1 2 3)", "POINT Z(1 7 3)", "POINT(179 1)"]
    assert dict(upper)[3].startswith("POINT(-177.99999")


def test_text_files_are_loaded_into_variants_and_geometries(db, server, tmp_path):
    db.query(f"CREATE TABLE t (id INT, v VARIANT, g GEOGRAPHY, u UNKNOWN) {V3}")
    (tmp_path / "a.csv").write_text(f'id,v,g,u\n1,"{{""a"": 1.50}}",POINT(1 2),\n2,,{point(3, 4).hex()},\n')
    (tmp_path / "b.json").write_text(
        '{"id": 3, "v": "text", "g": {"type": "Point", "coordinates": [5, 6]}, "u": null}\n'
        '{"id": 4, "v": null}\n{"id": 5}'
    )
    (tmp_path / "bad.csv").write_text("id,g\n6,POINT(1 2)\n7,POINT(1)\n")

    def load(name):
        return cli("ingest", "--url", server.url, f"{db.database}.public.t", tmp_path / name, check=False).stderr

    assert ["error" in load(name) for name in ("a.csv", "b.json")] == [False, False]
    assert all(clue in load("bad.csv") for clue in ("line 3", "not WKT"))
    assert db.rows("SELECT id, TO_JSON(v), g::STRING FROM t ORDER BY id") == [
        (1, '{"a":1.50}', "POINT(1 2)"),
        (2, None, "POINT(3 4)"),
        (3, '"text"', "POINT(5 6)"),
        (4, "null", None),
        (5, None, None),
    ]


def test_a_table_is_created_from_shredded_variants_that_duckdb_wrote(db, duck, server, tmp_path):
    rows = "SELECT i id, {'n': i, 's': 'x'}::VARIANT v, 'POINT(1 2)'::GEOMETRY g FROM range(2) r(i)"
    duck.execute(f"COPY ({rows}) TO '{tmp_path}/v.parquet' (GEOPARQUET_VERSION 'NONE')")
    cli("ingest", "--url", server.url, f"{db.database}.public.t", tmp_path / "v.parquet", "--create")
    assert [row[1] for row in db.rows("DESCRIBE t")] == ["BIGINT", "VARIANT", "GEOMETRY"]
    assert db.rows("SELECT TO_JSON(v), ST_X(g) FROM t ORDER BY id") == [('{"n":0,"s":"x"}', 1), ('{"n":1,"s":"x"}', 1)]


def test_results_go_back_in_by_bulk_ingest_and_as_parameters(place):
    db = place.db
    data = db.query("""SELECT PARSE_JSON('{"a": [1]}') v, TO_GEOMETRY('POINT(1 2)', 3857) g""")
    with db.connection.cursor() as cursor:
        cursor.adbc_ingest("t", data, mode="create")
    assert [row[1] for row in db.rows("DESCRIBE t")] == ["VARIANT", "GEOMETRY('srid:3857')"]
    insert_many(db, "INSERT INTO t VALUES (?, ?)", data)
    db.query("UPDATE t SET v = ?, g = ? WHERE ST_INTERSECTS(g, ?)", ('{"a": [1]}', point(1, 2), "POINT(1 2)"))
    assert db.rows("SELECT v:a[0]::INT, g FROM t") == [(1, point(1, 2))] * 2

    with pytest.raises(FAILURES, match="differ in their kind, CRS or edges"):
        db.append("t", pa.table([[point(1, 2)]], pa.schema([geoarrow("g", crs="EPSG:27700")])))
    damaged = pa.array([{"metadata": bytes([1, 0, 0]), "value": bytes([3, 9])}])
    with pytest.raises(FAILURES, match="invalid variant"):
        db.append("t", pa.table({"v": damaged}))
    assert db.rows("SELECT count(*) FROM t") == [(2,)]


def random_shape(rng, x, y):
    """Around a place, which may be on the antimeridian or at a pole."""

    def corner(angle):
        reach = rng.uniform(3, 12)
        east, north = x + 4 * reach * math.cos(angle), y + reach * math.sin(angle)
        return f"{round((east + 180) % 360 - 180)} {round(max(-90, min(90, north)))}"

    a, b, c = (corner(rng.uniform(0, 1) + turn * 2.1) for turn in range(3))
    return rng.choice([f"POINT({a})", f"LINESTRING({a}, {b})", f"POLYGON(({a}, {b}, {c}, {a}))"])


def test_on_a_small_patch_the_sphere_agrees_with_the_plane(db):
    """At the equator a thousandth of a degree is flat, and 111.195 metres in both directions."""
    rng = random.Random(7)

    def shape():
        a, b, c = (f"{rng.uniform(-1e-3, 1e-3):.9f} {rng.uniform(-1e-3, 1e-3):.9f}" for _ in range(3))
        return rng.choice([f"POINT({a})", f"LINESTRING({a}, {b}, {c})", f"POLYGON(({a}, {b}, {c}, {a}))"])

    db.query("CREATE TABLE t (s STRING)")
    insert_many(db, "INSERT INTO t VALUES (?)", [(shape(),) for _ in range(40)])
    sphere, plane = (
        db.rows(
            f"SELECT ST_INTERSECTS(a.g, b.g), ST_CONTAINS(a.g, b.g), ST_DISTANCE(a.g, b.g) * {metres} "
            f"FROM (SELECT s, s::{kind} g FROM t) a, (SELECT s, s::{kind} g FROM t) b ORDER BY a.s, b.s"
        )
        for kind, metres in (("GEOGRAPHY", 1), ("GEOMETRY", 111195.101))
    )
    assert sum(contains for _, contains, _ in plane) > 40
    assert [row[:2] for row in sphere] == [row[:2] for row in plane]
    assert [row[2] for row in sphere] == pytest.approx([row[2] for row in plane], abs=1e-4)


@pytest.mark.parametrize("kind", ["GEOMETRY", "GEOGRAPHY"])
def test_bounding_boxes_skip_files_and_no_rows(db, kind):
    rng = random.Random(4)
    centres = [(0, 0), (180, 0), (-150, 50), (170, 84), (-20, 85), (60, -70), (-179, -40)]
    shapes = [random_shape(rng, *centre) for centre in centres for _ in range(3)]
    shapes += ["LINESTRING(-40 60, 40 60)", "POLYGON((0 80, 120 80, -120 80, 0 80))", "POINT(180 5)", "POINT(9 90)"]
    db.query(f"CREATE TABLE t (id INT, g {kind}) PARTITION BY (id) {V3}")
    insert_many(db, "INSERT INTO t VALUES (?, ?)", list(enumerate(shapes)))
    probes = [random_shape(rng, *centre) for centre in centres[1:4]] + shapes[::7]
    probes += ["LINESTRING(0 64, 0 68)", "POINT(55 89)", "POINT(-180 5)", "POINT(-100 90)", shapes[1]]
    queries = [f"SELECT id FROM t WHERE ST_INTERSECTS(g, TO_{kind}('{probe}')) ORDER BY id" for probe in probes]
    queries += [f"SELECT id FROM t WHERE ST_WITHIN('{probe}', g) ORDER BY id" for probe in probes[-4:-2]]
    queries += ["SELECT id FROM t WHERE NOT ST_INTERSECTS(g, ST_POINT(0, 0)) ORDER BY id"]
    pruned = [db.rows(query) for query in queries]
    assert sum(map(len, pruned[:-1])) >= 5
    assert total(plan_of(db, queries[0]), r"files=(\d+)") <= len(shapes) // 2
    db.query("SET pruning = false")
    assert total(plan_of(db, queries[0]), r"files=(\d+)") == len(shapes)
    assert [db.rows(query) for query in queries] == pruned
