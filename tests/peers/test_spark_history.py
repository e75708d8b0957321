"""Tables that Spark created, evolved, changed and compacted give Spark's answers at every snapshot, ref and time."""

import datetime as dt
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness.calve import rows
from values import comparable

CATALOG = "default_iceberg"
MODES = ", ".join(f"'write.{change}.mode' = '{{mode}}'" for change in ("delete", "update", "merge"))


def properties(version, mode="merge-on-read", file_format="parquet"):
    modes = MODES.format(mode=mode)
    return f"TBLPROPERTIES ('format-version' = '{version}', 'write.format.default' = '{file_format}', {modes})"


def call(procedure, arguments=""):
    return f"CALL {CATALOG}.system.{procedure}(table => '{{t}}'{arguments and ', '}{arguments})"


def upgrade(version):
    return f"ALTER TABLE {{t}} SET TBLPROPERTIES ('format-version' = '{version}')"


def insert(start, end):
    day = "TIMESTAMP '1969-12-31 20:00:00' + make_interval(0, 0, 0, 0, CAST(id AS INT))"
    kind = "elt(id % 3 + 1, 'a', 'é/b', NULL)"
    return f"INSERT INTO {{t}} SELECT id, {kind}, id * 10, {day} FROM range({start}, {end}, 1, 1)"


ALL = "options => map('rewrite-all', 'true')"
EVENTS = "CREATE TABLE {t} (id BIGINT, kind STRING, n INT, ts TIMESTAMP) USING iceberg PARTITIONED BY (kind)"
MERGE = """MERGE INTO {t} t USING (SELECT id FROM range(25, 45)) s ON t.id = s.id
    WHEN MATCHED AND t.id % 2 = 0 THEN DELETE WHEN MATCHED THEN UPDATE SET n = NULL
    WHEN NOT MATCHED THEN INSERT (id, kind, n, ts) VALUES (s.id, 'new', 0, NULL)"""
CHANGES = [
    insert(0, 40),
    "DELETE FROM {t} WHERE id % 7 = 0",
    "ALTER TABLE {t} CREATE TAG early",
    "ALTER TABLE {t} ADD PARTITION FIELD days(ts)",
    "UPDATE {t} SET n = -n, kind = 'a' WHERE id % 5 = 0",
    MERGE,
]
UPKEEP = [
    call("rewrite_position_delete_files", ALL),
    call("rewrite_data_files", f"{ALL}, where => 'kind = \"a\"'"),
    call("rewrite_manifests"),
    "DELETE FROM {t} WHERE id IN (1, 10, 11)",
]
BRANCHES = [
    "ALTER TABLE {t} CREATE BRANCH side",
    "DELETE FROM {t}.branch_side WHERE id < 20",
    "ALTER TABLE {t} RENAME COLUMN n TO amount",
    "DELETE FROM {t} WHERE id > 12",
    call("rollback_to_snapshot", "snapshot_id => {parent}"),
    insert(50, 53),
]

EVOLUTION = [
    """INSERT INTO {t} VALUES
        (1, 1, 1.5, 1.25, 'x', struct(1, 'p'), array(struct(1, 2), NULL), map('k', struct(3, 4))),
        (2, -2, NULL, -1.28, 'yy', NULL, array(), NULL), (3, 3, 0.1, NULL, NULL, struct(NULL, 'q'), NULL, map())""",
    "ALTER TABLE {t} ALTER COLUMN a TYPE BIGINT",
    "ALTER TABLE {t} ALTER COLUMN f TYPE DOUBLE",
    "ALTER TABLE {t} ALTER COLUMN d TYPE DECIMAL(20, 2)",
    "ALTER TABLE {t} ALTER COLUMN l.element.x TYPE BIGINT",
    "ALTER TABLE {t} RENAME COLUMN s.y TO z",
    "ALTER TABLE {t} ALTER COLUMN s.z FIRST",
    "ALTER TABLE {t} DROP COLUMN m.value.x",
    "ALTER TABLE {t} ADD COLUMNS (m.value.x STRING, l.element.w DATE)",
    "ALTER TABLE {t} REPLACE PARTITION FIELD truncate(2, a) WITH bucket(2, id)",
    "DELETE FROM {t} WHERE id = 3",
    """INSERT INTO {t} VALUES (4, 4294967296, 0.1, 123456789012.5, 'z', struct('r', 5),
        array(struct(4294967296, 1, DATE '1969-01-01')), map('j', struct(6, 'six')))""",
    "ALTER TABLE {t} DROP COLUMN c",
    "ALTER TABLE {t} ADD COLUMN c STRING FIRST",
    "ALTER TABLE {t} RENAME COLUMN d TO was_d",
    "ALTER TABLE {t} RENAME COLUMN f TO d",
    "UPDATE {t} SET c = 'set' WHERE id = 2",
]
EVOLVING = """CREATE TABLE {t} (id BIGINT, a INT, f FLOAT, d DECIMAL(5, 2), c STRING, s STRUCT<x: INT, y: STRING>,
    l ARRAY<STRUCT<x: INT, y: INT>>, m MAP<STRING, STRUCT<x: INT, y: INT>>) USING iceberg
    PARTITIONED BY (truncate(2, a))"""

# Two values of each type.
TYPES = {
    "BOOLEAN": ("false", "true"),
    "TINYINT": ("-128", "127"),
    "INT": ("-2147483648", "2147483647"),
    "BIGINT": ("-9223372036854775807", "9223372036854775807"),
    "FLOAT": ("'NaN'", "-1.5"),
    "DOUBLE": ("'-Infinity'", "0.1"),
    "DECIMAL(9, 2)": ("-1.28", "9999999.99"),
    "DECIMAL(18, 4)": ("-0.0001", "100"),
    "DECIMAL(38, 10)": ("-1234567890123456789012345678.0123456789", "0"),
    "DATE": ("'1969-12-31'", "'9999-12-31'"),
    "TIMESTAMP": ("'1969-12-31 23:59:58.999999'", "'3332-12-14 11:33:10.000011'"),
    "TIMESTAMP_NTZ": ("'1900-01-01 00:00:00.5'", "'2024-02-29 23:30:00.000001'"),
    "STRING": ("''", "'日本語🧊'"),
    "BINARY": ("X''", "X'00ff80'"),
    "ARRAY<INT>": ("array()", "array(1, NULL)"),
    "ARRAY<ARRAY<STRING>>": ("array(array(), NULL)", "array(array('a', NULL))"),
    "MAP<STRING, DATE>": ("map()", "map('a', DATE '1969-12-31', 'b', NULL)"),
    "MAP<INT, ARRAY<DECIMAL(9, 2)>>": ("map(1, array())", "map(-1, array(1.28, NULL), 2, NULL)"),
    "STRUCT<a: INT, b: STRUCT<c: TIMESTAMP>>": ("struct(NULL, NULL)", "struct(1, struct(TIMESTAMP '2024-01-01'))"),
}
EVERY_TYPE = " UNION ALL ".join(
    f"SELECT {row} AS id, "
    + ", ".join(
        f"CAST({(*values, 'NULL', *values)[row]} AS {kind}) c{n}" for n, (kind, values) in enumerate(TYPES.items())
    )
    for row in range(4)
)


def typed(version, file_format):
    one_file = f"SELECT /*+ COALESCE(1) */ * FROM ({EVERY_TYPE})"
    return [
        f"CREATE TABLE {{t}} USING iceberg {properties(version, file_format=file_format)} AS {one_file}",
        "DELETE FROM {t} WHERE id = 0",
    ]


HISTORIES = {
    "v2_merge_on_read": [f"{EVENTS} {properties(2)}", *CHANGES, *UPKEEP, *BRANCHES],
    "v3_merge_on_read": [f"{EVENTS} {properties(3)}", *CHANGES, *UPKEEP],
    "v3_copy_on_write": [f"{EVENTS} {properties(3, 'copy-on-write')}", *CHANGES],
    "upgraded": [
        *(f"{EVENTS} {properties(1, 'copy-on-write')}", insert(0, 40), "DELETE FROM {t} WHERE id = 2"),
        *("ALTER TABLE {t} DROP PARTITION FIELD kind", insert(60, 66), upgrade(2)),
        f"ALTER TABLE {{t}} SET TBLPROPERTIES ({MODES.format(mode='merge-on-read')})",
        "ALTER TABLE {t} SET TBLPROPERTIES ('write.delete.granularity' = 'partition')",
        *("DELETE FROM {t} WHERE id % 4 = 0", upgrade(3), "UPDATE {t} SET n = 0 WHERE id IN (3, 61)"),
        call("rewrite_data_files", ALL),
    ],
    "evolved_parquet": [f"{EVOLVING} {properties(3)}", *EVOLUTION],
    "evolved_orc": [f"{EVOLVING} {properties(2, file_format='orc')}", *EVOLUTION],
    "evolved_avro": [f"{EVOLVING} {properties(2, file_format='avro')}", *EVOLUTION],
    "types_parquet": typed(2, "parquet"),
    "types_orc": typed(3, "orc"),
    "types_avro": typed(3, "avro"),
}


@dataclass(frozen=True)
class Answer:
    """What Spark gave for a query in which `{t}` stands for the table, and the same query in Calve's other spelling."""

    queries: list[str]
    columns: list[str]
    rows: list[tuple]


def plain(value):
    """Spark's rows as tuples, and its maps as dictionaries."""
    match value:
        case tuple():
            return tuple(map(plain, value))
        case list():
            return list(map(plain, value))
        case dict():
            return {key: plain(item) for key, item in value.items()}
        case _:
            return value


def play(spark, name, statements):
    """Runs a history. Gives the table's folder and Spark's answers."""
    table = f"{CATALOG}.history.{name}"

    def load():
        return spark._jvm.org.apache.iceberg.spark.Spark3Util.loadIcebergTable(spark._jsparkSession, table)

    for statement in statements:
        parent = load().currentSnapshot().parentId() if "{parent}" in statement else None
        spark.sql(statement.format(t=table, parent=parent))

    def answer(columns, clause, *others):
        result = spark.sql(f"SELECT {columns} FROM {table} {clause}")
        queries = [f"SELECT {columns} FROM {{t}} {each}" for each in (clause, *others)]
        return Answer(queries, result.columns, plain(result.collect()))

    everything = "*, _file, _pos"
    metadata = load().operations().current()
    # Spark's ORC and Avro readers give every row of a file the same id.
    if metadata.formatVersion() == 3 and metadata.property("write.format.default", "") == "parquet":
        everything += ", _row_id, _last_updated_sequence_number"
    answers = [answer(everything, ""), answer("id", "WHERE id BETWEEN 2 AND 11")]
    for (snapshot,) in spark.sql(f"SELECT snapshot_id FROM {table}.snapshots").collect():
        answers.append(answer(everything, f"VERSION AS OF {snapshot}", f"AT(SNAPSHOT => {snapshot})"))
    for (ref,) in spark.sql(f"SELECT name FROM {table}.refs WHERE name <> 'main'").collect():
        answers.append(answer("*", f"VERSION AS OF '{ref}'", f"AT(REF => '{ref}')"))
    for (millis,) in spark.sql(f"SELECT unix_millis(made_current_at) FROM {table}.history").collect():
        moment = dt.datetime(1970, 1, 1) + dt.timedelta(milliseconds=millis)
        answers.append(answer("*", f"TIMESTAMP AS OF '{moment}'", f"AT(TIMESTAMP => '{moment}'::TIMESTAMPTZ)"))
    return Path(load().location()), answers


@pytest.fixture(scope="module", params=HISTORIES)
def history(request, spark):
    return play(spark, request.param, HISTORIES[request.param])


def assert_same(answer, columns, expected, query):
    assert answer.column_names == columns, query
    assert comparable(answer.schema, rows(answer)) == comparable(answer.schema, expected), query


@pytest.mark.parametrize("session", ["db", "cluster_db"])
def test_sparks_answers(request, history, session):
    # The cluster reads the table where Spark left it, so that `_file` is the same.
    db = request.getfixturevalue(session)
    folder, answers = history
    db.query(f"CREATE EXTERNAL TABLE t USING ICEBERG LOCATION '{folder}'")
    for answer in answers if session == "db" else answers[:1]:
        for query in answer.queries:
            assert_same(db.query(query.format(t="t")), answer.columns, answer.rows, query)


# Spark's old layout has lists of two levels where elements cannot be null, and fields named `bag` where they can.
LEGACY = """SELECT id, CAST(id % 2 AS INT) AS part, array(id, 7) AS two_levels, array(id, NULL) AS three_levels,
    array(array(id), array(1L, 2L)) AS nested, array(named_struct('only', id)) AS structs, map(id, 'x') AS pairs,
    CAST(id - 1.28 AS DECIMAL(5, 2)) AS price, TIMESTAMP '3332-12-14 11:33:10.000011' AS int96 FROM range(0, 6, 1, 1)"""


@pytest.mark.parametrize(("file_format", "legacy"), [("parquet", True), ("parquet", False), ("orc", False)])
def test_files_imported_by_add_files(db, spark, tmp_path, file_format, legacy):
    source = spark.sql(LEGACY)
    spark.conf.set("spark.sql.parquet.writeLegacyFormat", legacy)
    try:
        source.write.partitionBy("part").format(file_format).save(str(tmp_path / "files"))
    finally:
        spark.conf.unset("spark.sql.parquet.writeLegacyFormat")
    table = f"{CATALOG}.history.{db.database}"
    spark.sql(f"CREATE TABLE {table} USING iceberg PARTITIONED BY (part) AS {LEGACY} LIMIT 0")
    spark.sql(call("add_files", f"source_table => '`{file_format}`.`{tmp_path / 'files'}`'").format(t=table))
    spark.sql(f"ALTER TABLE {table} RENAME COLUMN two_levels TO renamed")
    [(file,)] = spark.sql(f"SELECT max_by(file, timestamp) FROM {table}.metadata_log_entries").collect()

    # Iceberg's own readers do not take all of these layouts, so the rows that went in are the measure.
    columns = [name.replace("two_levels", "renamed") for name in source.columns]
    expected = plain(source.collect())
    query = f"SELECT * FROM iceberg_scan('{file}')"
    assert_same(db.query(query), columns, expected, query)
    assert_same(db.query(f"{query} WHERE part = 1"), columns, expected[1::2], query)
