"""Other engines read the tables that Calve wrote: the same rows, and filters that prune without losing any."""

import datetime as dt
import math
from dataclasses import dataclass
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.avro.decoder import StreamingBinaryDecoder
from pyiceberg.manifest import ManifestEntryStatus
from pyiceberg.table import StaticTable
from pyiceberg.transforms import parse_transform

import harness.trino
import readers
from values import NESTED, PRIMITIVES, comparable, table_of

VERSIONS = (1, 2, 3)


@dataclass(frozen=True)
class Written:
    location: str
    schema: pa.Schema
    commits: list[list[tuple]]

    @property
    def rows(self):
        return [row for commit in self.commits for row in commit]


@pytest.fixture(scope="module")
def write(server):
    """Makes a table with an `id` and the given columns, and appends each list of rows in a commit of its own."""
    written = {}

    def write_once(version, columns, commits, partition_by="", properties=""):
        key = repr((version, columns, commits, partition_by, properties))
        if key not in written:
            name = f"t{len(written)}"
            quoted = {'"' + column.replace('"', '""') + '"': kind.sql for column, kind in columns.items()}
            definitions = ", ".join(f"{column} {kind}" for column, kind in quoted.items())
            clause = f"PARTITION BY ({partition_by})" if partition_by else ""
            if properties:
                clause += f" TBLPROPERTIES ({properties})"
            db.query(
                f"CREATE OR REPLACE TABLE {name} (id INT NOT NULL, {definitions}) {clause} ICEBERG_VERSION = {version}"
            )
            schema = pa.schema([("id", pa.int32()), *((column, kind.arrow) for column, kind in columns.items())])
            ids = iter(range(sum(map(len, commits))))
            numbered = [[(next(ids), *row) for row in commit] for commit in commits]
            for commit in numbered:
                db.append(name, table_of(schema, commit))
            written[key] = Written(db.metadata_location(name), schema, numbered)
            assert StaticTable.from_metadata(written[key].location).format_version == version
        return written[key]

    with server.session("interop") as db:
        yield write_once


@pytest.fixture(scope="module", params=["pyiceberg", "duckdb", "spark", pytest.param("trino", marks=pytest.mark.trino)])
def peer(request, tmp_path_factory):
    match request.param:
        case "pyiceberg":
            yield readers.PyIceberg()
        case "duckdb":
            yield readers.DuckDB(request.getfixturevalue("duck"))
        case "spark":
            yield readers.Spark(request.getfixturevalue("spark"))
        case "trino":
            with harness.trino.connect(tmp_path_factory.mktemp("trino")) as connection:
                yield readers.Trino(connection)


@pytest.fixture(params=VERSIONS, ids=lambda version: f"v{version}")
def version(request, peer):
    if request.param not in peer.format_versions:
        pytest.skip(f"{peer.name} does not read format version {request.param}")
    return request.param


def one_column(*commits):
    return [[(value,) for value in commit] for commit in commits]


def assert_reads(peer, table):
    assert comparable(table.schema, peer.rows(table.location)) == comparable(table.schema, table.rows)


def assert_finds(peer, table, column, value):
    position = table.schema.get_field_index(column)
    expected = [row for row in table.rows if row[position] == value]
    assert expected
    found = peer.rows(table.location, (column, value))
    assert comparable(table.schema, found) == comparable(table.schema, expected), f"{column} = {value!r}"


def skip_unreadable(peer, kind, transform=None):
    """Each of these fails as well on a table that PyIceberg wrote."""
    match peer.name, kind, transform:
        case "spark", "time", _:
            pytest.skip("Spark 3.5 has no time type")
        case "spark" | "trino", "fixed", "identity":
            pytest.skip("Iceberg Java cannot read a partition value of type fixed")


def can_plan(peer, kind, value, transform):
    """False where the peer leaves out the value's file as well in a table that PyIceberg wrote."""
    match peer.name, kind, transform:
        case _ if value is None:
            return True
        case "pyiceberg", "uuid", "identity":
            # It compares the partition's UUID with the filter's bytes, which are never equal.
            return False
        case "pyiceberg", "double", "identity":
            # Its compiled Avro decoder rounds a double to single precision.
            return pa.scalar(value, pa.float32()).as_py() == value
    return True


def can_filter(peer, kind, value, transform=None):
    """False where the peer fails or loses the row as well on a table that PyIceberg wrote."""
    match peer.name, kind, transform:
        case _ if value is None:
            return True
        case "pyiceberg", "uuid", _:
            return False
        case ("duckdb", "uuid", "bucket[7]") | ("duckdb", "decimal9" | "decimal38", "truncate[10]"):
            return False
        case "duckdb", "timestamp" | "timestamptz", "month" | "day":
            return value.year >= 1970
    return can_plan(peer, kind, value, transform)


@pytest.mark.parametrize("kind", PRIMITIVES)
def test_primitive_types_and_their_bounds(write, peer, version, kind):
    skip_unreadable(peer, kind)
    column = PRIMITIVES[kind]
    middle = len(column.values) // 2
    commits = [column.values[:middle], column.values[middle:], [None]]
    table = write(version, {"v": column}, one_column(*commits))
    assert_reads(peer, table)
    for commit in commits:
        # The values at a file's bounds are those that a wrong bound loses.
        for value in dict.fromkeys([commit[0], commit[-1]]):
            if can_filter(peer, kind, value):
                assert_finds(peer, table, "v", value)
            if peer.shows_plans:
                planned = peer.planned_rows(table.location, ("v", value))
                if kind == "uuid" and value is not None:
                    # Calve writes no bounds for UUIDs, so only the file of nulls can be left out.
                    assert planned == len(column.values), f"v = {value!r}"
                else:
                    assert 0 < planned <= len(commit), f"v = {value!r}"


@pytest.mark.parametrize("kind", ["float", "double"])
def test_nan_infinity_and_negative_zero(write, peer, version, kind):
    commits = one_column([math.nan, 1.0, None], [math.nan], [-math.inf, -0.0], [2.0, math.inf])
    table = write(version, {"v": PRIMITIVES[kind]}, commits)
    assert_reads(peer, table)
    assert_finds(peer, table, "v", 1.0)
    if peer.shows_plans:
        assert peer.planned_rows(table.location, ("v", 1.0)) == 3


@pytest.mark.parametrize("kind", NESTED)
def test_nested_types(write, peer, version, kind):
    assert_reads(peer, write(version, {"v": NESTED[kind]}, one_column([*NESTED[kind].values, None], [None])))


def test_table_without_rows(write, peer, version):
    assert peer.rows(write(version, {"v": PRIMITIVES["string"]}, []).location) == []


HASHABLE = [kind for kind in PRIMITIVES if kind not in ("boolean", "float", "double")]
TRANSFORMS = [
    *(("identity", "v", kind) for kind in PRIMITIVES),
    *(("bucket[7]", "BUCKET(7, v)", kind) for kind in HASHABLE),
    *(("truncate[10]", "TRUNCATE(10, v)", kind) for kind in ("int", "long", "decimal9", "decimal38")),
    *(("truncate[2]", "TRUNCATE(2, v)", kind) for kind in ("string", "binary")),
    *((unit, f"{unit}(v)", kind) for unit in ("year", "month", "day") for kind in ("date", "timestamp", "timestamptz")),
    *(("hour", "HOUR(v)", kind) for kind in ("timestamp", "timestamptz")),
]
each_transform = pytest.mark.parametrize(
    ("transform", "sql", "kind"), TRANSFORMS, ids=[f"{transform}-{kind}" for transform, _, kind in TRANSFORMS]
)


def partitioned(write, version, transform, sql, kind):
    """A table written in one commit, so that only the transform can have told its rows apart."""
    values = PRIMITIVES[kind].values
    if transform == "truncate[10]":
        # Rounding the least value down would leave the type's range.
        values = values[1:]
    return write(version, {"v": PRIMITIVES[kind]}, one_column([*values, None]), partition_by=sql)


@each_transform
@pytest.mark.parametrize("format_version", VERSIONS)
def test_files_hold_the_partition_that_pyiceberg_computes(write, monkeypatch, format_version, transform, sql, kind):
    if kind == "double":
        # PyIceberg's compiled Avro decoder rounds a double to single precision; the one in Python does not.
        monkeypatch.setattr("pyiceberg.avro.file.new_decoder", StreamingBinaryDecoder)
    table = StaticTable.from_metadata(partitioned(write, format_version, transform, sql, kind).location)
    [field] = table.spec().fields
    assert field.transform == parse_transform(transform)
    apply = field.transform.transform(table.schema().find_type("v"))
    files = [task.file for task in table.scan().plan_files()]
    assert len(files) > 1
    for file in files:
        with table.io.new_input(file.file_path).open() as stream:
            values = pq.read_table(stream)["v"]
        if pa.types.is_temporal(values.type):
            values = values.cast(pa.int32() if kind == "date" else pa.int64())
        assert {apply(value) for value in values.to_pylist()} == {file.partition[0]}


@each_transform
def test_transforms(write, peer, version, transform, sql, kind):
    skip_unreadable(peer, kind, transform)
    table = partitioned(write, version, transform, sql, kind)
    assert_reads(peer, table)
    values = [value for _, value in table.rows]
    for value in values:
        # The versions differ only in their metadata, so for the others a check of the plan is enough.
        if can_filter(peer, kind, value, transform) and (version == 2 or not peer.shows_plans):
            assert_finds(peer, table, "v", value)
        if peer.shows_plans and can_plan(peer, kind, value, transform):
            assert 0 < peer.planned_rows(table.location, ("v", value)) < len(values), f"v = {value!r}"


def test_partition_values_that_are_not_folder_names(write, peer, version):
    values = ["a/b", "a%2Fb", "#1", "100%", "a b", "a+b", "x=y?z", "..", "", "null", "日本/語", "é" * 300, None]
    table = write(version, {"v": PRIMITIVES["string"]}, one_column(values), partition_by="v")
    assert_reads(peer, table)
    for value in values:
        assert_finds(peer, table, "v", value)
        if peer.shows_plans:
            assert peer.planned_rows(table.location, ("v", value)) == 1


def test_odd_column_names(write, peer, version):
    names = ["a.b", "9x", "with space", "größe", "a/b#c%d", "select", "MixedCase"]
    rows = [tuple(f"{name} {n}" for name in names) for n in range(3)]
    columns = dict.fromkeys(names, PRIMITIVES["string"])
    table = write(version, columns, [rows], partition_by='"a.b", "9x", BUCKET(4, "größe"), "a/b#c%d"')
    assert StaticTable.from_metadata(table.location).schema().as_struct().fields[1].name == "a.b"
    assert_reads(peer, table)
    for name in ("9x", "with space"):
        assert_finds(peer, table, name, f"{name} 1")
        if peer.shows_plans:
            assert peer.planned_rows(table.location, (name, f"{name} 1")) == 1


def test_merged_manifests(write, peer, version):
    days = [dt.date(1969, 12, 28) + dt.timedelta(n) for n in range(8)]
    table = write(
        version,
        {"day": PRIMITIVES["date"], "n": PRIMITIVES["long"]},
        [[(day, 10 * n), (day, 10 * n + 1)] for n, day in enumerate(days)],
        partition_by="MONTH(day)",
        properties="'commit.manifest.min-count-to-merge' = '3'",
    )
    loaded = StaticTable.from_metadata(table.location)
    manifests = loaded.current_snapshot().manifests(loaded.io)
    entries = [entry for manifest in manifests for entry in manifest.fetch_manifest_entry(loaded.io)]
    assert len(manifests) <= 3
    assert any(entry.status == ManifestEntryStatus.EXISTING for entry in entries)
    # A carried entry keeps the snapshot and the sequence number of the commit that added it.
    added_by = {(snapshot.snapshot_id, snapshot.sequence_number or 0) for snapshot in loaded.snapshots()}
    assert {(entry.snapshot_id, entry.sequence_number or 0) for entry in entries} == added_by

    assert_reads(peer, table)
    for where in [("day", days[0]), ("day", days[-1]), ("n", 31)]:
        assert_finds(peer, table, *where)
        if peer.shows_plans:
            assert peer.planned_rows(table.location, where) == 2


def test_rows_from_sql_literals(db, peer):
    db.query("""
        CREATE TABLE t PARTITION BY (DAY(ts)) AS
        SELECT 1::INT AS id, -1.28::DECIMAL(9, 2) AS price, 'é' AS name, DATE '1969-12-31' AS day,
               '1970-01-01 00:30:00+01:00'::TIMESTAMPTZ AS ts, [1, 2] AS items, named_struct('a', 0.5::DOUBLE) AS point
    """)
    db.query("INSERT INTO t (id, name) VALUES (2, 'it''s')")
    kinds = [pa.int32(), pa.decimal128(9, 2), pa.string(), pa.date32(), pa.timestamp("us", "UTC")]
    kinds += [pa.list_(pa.int64()), pa.struct([("a", pa.float64())])]
    schema = pa.schema(zip(["id", "price", "name", "day", "ts", "items", "point"], kinds, strict=True))
    moment = dt.datetime(1969, 12, 31, 23, 30, tzinfo=dt.UTC)
    first = (1, Decimal("-1.28"), "é", moment.date(), moment, [1, 2], {"a": 0.5})
    assert_reads(peer, Written(db.metadata_location("t"), schema, [[first], [(2, None, "it's", *[None] * 4)]]))
