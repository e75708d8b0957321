"""`$snapshots`, `$files` and the other metadata tables, against Spark's own on tables that Spark wrote."""

import datetime as dt
import json
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness.generator import column
from places import FAILURES

ID = column(1, "id", "long")
CHANGES = [
    "INSERT INTO {t} VALUES (1, 'north', DATE '1969-12-31', 1.5, 9.99),"
    " (2, 'north', DATE '1969-12-30', double('NaN'), NULL), (3, NULL, DATE '2024-02-29', NULL, -1)",
    "ALTER TABLE {t} CREATE TAG first RETAIN 5 DAYS",
    "ALTER TABLE {t} ADD PARTITION FIELD month(day)",
    "INSERT INTO {t} VALUES (4, 'north', DATE '2024-01-01', -2, 0), (5, 'north', DATE '2024-01-09', 7, 1)",
    "INSERT INTO {t} VALUES (6, 'süd', DATE '1969-01-01', 0.25, 2)",
    "CALL default_iceberg.system.rollback_to_snapshot('{t}', {parent})",
    "ALTER TABLE {t} CREATE BRANCH audit WITH SNAPSHOT RETENTION 3 SNAPSHOTS 2 DAYS",
    "INSERT INTO {t}.branch_audit VALUES (7, 'east', DATE '2024-01-01', 0, 0)",
    "INSERT INTO {t} VALUES (8, 'north', DATE '2024-01-31', 3, 4)",
    "DELETE FROM {t} WHERE id = 4",
]


@dataclass(frozen=True)
class Written:
    spark: object
    name: str
    folder: Path

    def rows(self, sql):
        return [tuple(row) for row in self.spark.sql(sql.format(t=self.name)).collect()]


@pytest.fixture(scope="module", params=[2, 3], ids=["v2", "v3"])
def written(request, spark):
    """A table with two specs, a rollback, a tag, a branch, and a delete file or a vector."""
    name = f"default_iceberg.inspected.v{request.param}"
    spark.sql(
        f"CREATE TABLE {name} (id BIGINT, region STRING, day DATE, x DOUBLE, price DECIMAL(9, 2)) USING iceberg"
        f" PARTITIONED BY (region) TBLPROPERTIES ('format-version' = '{request.param}',"
        " 'write.delete.mode' = 'merge-on-read', 'team' = 'données')"
    )
    for change in CHANGES:
        parent = None
        if "{parent}" in change:
            parent = spark.sql(f"SELECT parent_id FROM {name}.history ORDER BY made_current_at DESC").first()[0]
        spark.sql(change.format(t=name, parent=parent))
    warehouse = Path(spark.conf.get("spark.sql.catalog.default_iceberg.warehouse"))
    return Written(spark, name, warehouse / "inspected" / f"v{request.param}")


def attach(place, folder):
    location = place.publish(folder)
    place.db.query(f"CREATE EXTERNAL TABLE t USING ICEBERG LOCATION '{location}' OPTIONS (allow_moved_paths = 'true')")
    return place.db


@pytest.fixture
def ours(place, written):
    return attach(place, written.folder)


def plain(value):
    """The same for either client's Python types."""
    if isinstance(value, dt.datetime):
        return value.astimezone(dt.UTC)
    if hasattr(value, "asDict"):
        return plain(value.asDict())
    if isinstance(value, dict):
        return sorted((key, plain(member)) for key, member in value.items())
    if isinstance(value, list) and all(type(member) is tuple for member in value):
        return plain(dict(value))
    return [plain(member) for member in value] if isinstance(value, list) else value


def same(ours, theirs):
    ours, theirs = (sorted(([plain(value) for value in row] for row in rows), key=repr) for rows in (ours, theirs))
    assert theirs
    assert ours == theirs


@pytest.mark.parametrize("table", ["snapshots", "history", "refs"])
def test_the_metadata_file_reads_as_in_spark(ours, written, table):
    found = ours.query(f"SELECT * FROM t${table}")
    assert found.column_names == written.spark.table(f"{written.name}.{table}").columns
    same(ours.rows(f"SELECT * FROM t${table}"), written.rows(f"SELECT * FROM {{t}}.{table}"))


def test_properties(ours, written):
    newest = (written.folder / "metadata" / "version-hint.text").read_text()
    stored = json.loads((written.folder / "metadata" / f"v{newest}.metadata.json").read_text())
    assert dict(ours.rows("SELECT key, value FROM t$properties")) == stored["properties"]


def test_manifests(ours, written):
    common = "content, path, length, partition_spec_id, added_snapshot_id, partition_summaries"
    states = ["added", "existing", "deleted"]
    counts = ", ".join(f"{state}_data_files_count" for state in states)
    # Spark counts delete files apart.
    sums = ", ".join(f"{state}_data_files_count + {state}_delete_files_count" for state in states)
    same(
        ours.rows(f"SELECT {common}, {counts} FROM t$manifests"),
        written.rows(f"SELECT {common}, {sums} FROM {{t}}.manifests"),
    )
    same(
        ours.rows("SELECT sum(added_rows_count + existing_rows_count) FROM t$manifests"),
        written.rows("SELECT sum(record_count) FROM {t}.files"),
    )


def test_files(ours, written):
    columns = (
        "content, file_path, file_format, spec_id, f.partition, record_count, file_size_in_bytes, column_sizes,"
        " value_counts, null_value_counts, split_offsets, equality_ids, sort_order_id, referenced_data_file,"
        " first_row_id, content_offset, content_size_in_bytes"
    )
    same(ours.rows(f"SELECT {columns} FROM t$files f"), written.rows(f"SELECT {columns} FROM {{t}}.files f"))
    assert ours.rows("SELECT DISTINCT content FROM t$files ORDER BY 1") == [(0,), (1,)]
    same(
        ours.rows("SELECT file_path, added_snapshot_id, data_sequence_number, file_sequence_number FROM t$files"),
        written.rows(
            "SELECT data_file.file_path, snapshot_id, sequence_number, file_sequence_number FROM {t}.entries"
            " WHERE status < 2"
        ),
    )


def test_bounds_are_readable(ours, written):
    theirs = dict(written.rows("SELECT file_path, readable_metrics FROM {t}.data_files"))
    found = ours.rows("SELECT file_path, lower_bounds, upper_bounds, readable_metrics FROM t$files WHERE content = 0")
    assert len(found) == len(theirs) > 0
    for path, lower, upper, readable in found:
        for field_id, name in enumerate(["id", "region", "day", "x", "price"], 1):
            expected = {
                key: value if value is None else str(value) for key, value in theirs[path][name].asDict().items()
            }
            assert {
                key: value if value is None else str(value) for key, value in json.loads(readable)[name].items()
            } == expected
            assert (dict(lower).get(field_id), dict(upper).get(field_id)) == (
                expected["lower_bound"],
                expected["upper_bound"],
            )


def test_partitions(ours, written):
    same(
        ours.rows("SELECT p.partition, record_count, file_count, total_size FROM t$partitions p"),
        written.rows(
            "SELECT p.partition, record_count, file_count, total_data_file_size_in_bytes FROM {t}.partitions p"
        ),
    )
    ranges = ", ".join(
        f"data['{name}']['{part}']" for name in ("id", "x", "price") for part in ("min", "max", "null_count")
    )
    summed = ", ".join(
        f"min(m.{name}.lower_bound), max(m.{name}.upper_bound), sum(m.{name}.null_value_count)"
        for name in ("id", "x", "price")
    )
    files = "(SELECT f.partition p, readable_metrics m FROM {t}.data_files f)"
    same(
        ours.rows(f"SELECT p.partition, {ranges}, data['x']['nan_count'] FROM t$partitions p"),
        written.rows(f"SELECT p, {summed}, sum(m.x.nan_value_count) FROM {files} GROUP BY p"),
    )


def test_at_an_earlier_snapshot(ours, written):
    [(first,)] = written.rows("SELECT snapshot_id FROM {t}.refs WHERE name = 'first'")
    # Spark fails on its own metadata tables with VERSION AS OF.
    for ref, snapshot in written.rows("SELECT name, snapshot_id FROM {t}.refs WHERE name <> 'main'"):
        for our_query, their_query in [
            ("SELECT file_path FROM t$files", f"SELECT DISTINCT _file FROM {{t}} VERSION AS OF {snapshot}"),
            ("SELECT sum(record_count) FROM t$partitions", f"SELECT count(*) FROM {{t}} VERSION AS OF {snapshot}"),
            (
                "SELECT path FROM t$manifests",
                f"SELECT path FROM {{t}}.all_manifests WHERE reference_snapshot_id = {snapshot}",
            ),
        ]:
            same(ours.rows(f"{our_query} AT(REF => '{ref}')"), written.rows(their_query))
    for table in ("snapshots", "history"):
        assert ours.rows(f"SELECT snapshot_id FROM t${table} AT(SNAPSHOT => {first})") == [(first,)]
    for table in ("refs", "properties"):
        with pytest.raises(FAILURES, match=f"reading \\${table} of table .* at a snapshot other than its current one"):
            ours.rows(f"SELECT * FROM t${table} AT(SNAPSHOT => {first})")


def test_joined_with_the_table(ours):
    live = ours.rows(
        "SELECT id, s.operation FROM t JOIN t$files f ON t._file = f.file_path"
        " JOIN t$snapshots s ON s.snapshot_id = f.added_snapshot_id ORDER BY id"
    )
    assert live == [(n, "append") for n in (1, 2, 3, 5, 8)]


def test_a_dropped_source_column_keeps_its_partition_field(place, new_table):
    table = new_table(ID, column(2, "k", "int"), partition_by=[("k", "identity")])
    table.commit(table.data([(1, 7), (2, 7)], partition=(7,)))
    table.repartition(("id", "truncate[10]"))
    table.evolve(ID)
    table.commit(table.data([(13,)], partition=(10,)), table.equality_deletes(["id"], [(14,)], partition=(10,)))
    db = attach(place, table.folder)
    old, new = {"p1000": 7, "p1001": None}, {"p1000": None, "p1001": 10}
    assert db.rows("SELECT p.partition, record_count FROM t$partitions p ORDER BY 2") == [(new, 1), (old, 2)]
    files = db.rows("SELECT content, f.partition, equality_ids, lower_bounds FROM t$files f ORDER BY spec_id, content")
    assert files == [(0, old, None, [(1, "1"), (2, "7")]), (0, new, None, [(1, "13")]), (2, new, [1], [(1, "14")])]


def test_a_promoted_source_column_keeps_its_partitions_together(place, new_table):
    table = new_table(ID, column(2, "k", "int"), partition_by=[("k", "identity")])
    table.commit(table.data([(1, 7)], partition=(7,)))
    table.evolve(ID, column(2, "k", "long"))
    table.repartition(("k", "identity"))
    table.commit(table.data([(2, 7)], partition=(7,)))
    assert attach(place, table.folder).rows("SELECT p.partition, file_count FROM t$partitions p") == [({"p1000": 7}, 2)]


def test_a_file_without_metrics_makes_the_range_unknown(place, new_table):
    table = new_table(ID)
    measured, other = table.data([(1,)]), table.data([(9,)])
    table.commit(measured, table.imported(other.path, 1))
    unknown = {"id": {"min": None, "max": None, "null_count": None, "nan_count": None}}
    assert attach(place, table.folder).rows("SELECT record_count, data FROM t$partitions") == [(2, unknown)]


def test_a_missing_manifest_is_an_error_that_names_it(db, new_table):
    table = new_table(ID)
    table.commit(table.data([(1,)]))
    db.query(f"CREATE EXTERNAL TABLE t USING ICEBERG LOCATION '{table.folder}'")
    [(path,)] = db.rows("SELECT path FROM t$manifests")
    Path(path).unlink()
    for name in ("files", "partitions"):
        with pytest.raises(FAILURES, match=Path(path).name):
            db.rows(f"SELECT * FROM t${name}")
