"""`ANALYZE` and `SHOW STATS`, beside Iceberg's reference implementation and Trino."""

import json
import re
from pathlib import Path

import pytest

import harness.spark
import harness.trino
from harness.calve import cli
from places import plan_of

# With more values than a sketch keeps in `id`, and fewer in the others.
EVERY_TYPE = """
    CREATE TABLE t PARTITION BY (BUCKET(2, id)) AS SELECT
        value AS id, (value % 300 - 150)::INT AS small, value % 2 = 0 AS flag, (value % 90 / 4)::FLOAT AS single,
        (value % 91 / 4)::DOUBLE AS twice, (value % 400 * 1.28 - 256)::NUMBER(20,2) AS amount,
        IFF(value % 5 = 0, NULL, repeat('é', value % 30)) AS text, (value % 17)::STRING::BINARY AS bytes,
        DATEADD(day, value % 40 - 20, DATE '1970-01-01') AS day,
        DATEADD(second, value % 77, TIMESTAMP '2026-01-01 00:00:00')::TIMESTAMP_LTZ(6) AS moment
    FROM generate_series(1, 20000)
"""
# The format leaves the empty string out.
DISTINCT = {"small": 300, "flag": 2, "single": 90, "twice": 91, "amount": 400, "text": 24, "bytes": 17}
DISTINCT |= {"day": 40, "moment": 77}


def distinct_counts(rows):
    return {name: count for name, _, count, *_ in rows if name}


def assert_counts(found):
    assert {name: found[name] for name in DISTINCT} == DISTINCT
    assert found["id"] == pytest.approx(20000, rel=0.05)


def local(location):
    return Path(location.removeprefix("file://"))


def statistics_file(db, table):
    [file] = json.loads(local(db.metadata_location(table)).read_text())["statistics"]
    return local(file["statistics-path"])


def test_every_type_is_sketched(place):
    place.db.run(f"{EVERY_TYPE};\nANALYZE t")
    rows = place.db.rows("SHOW STATS FOR t")
    assert_counts(distinct_counts(rows))
    by_name = {name: rest for name, *rest in rows}
    assert by_name["text"][2:] == [0.2, None, None, None]
    assert by_name["amount"][2:] == [0.0, None, "-256.00", "254.72"]
    assert by_name[None] == [None, None, None, 20000, None, None]


def test_a_join_builds_on_the_side_that_the_sketches_show_to_be_smaller(db):
    db.run("""
        CREATE TABLE big AS SELECT value AS id, value % 2 * 1000000 AS kind FROM generate_series(1, 20000);
        CREATE TABLE small AS SELECT value AS id FROM generate_series(1, 1000);
    """)

    def build_side():
        plan = plan_of(db, "SELECT id FROM big JOIN small USING (id) WHERE kind = 0")
        return re.findall(r"ScanExec: \S+\.(\w+),", plan)[0]

    # By its bounds alone, `kind` could have a value for each row.
    assert build_side() == "big"
    db.run("ANALYZE big;\nINSERT INTO big VALUES (0, 0)")
    assert build_side() == "small"


def sketches_in_java(spark, location):
    """By column, as Iceberg's Puffin reader and its copy of DataSketches find them."""
    iceberg = spark._jvm.org.apache.iceberg
    library, table = iceberg.shaded.org.apache.datasketches, iceberg.hadoop.HadoopTables().load(location)
    [file] = table.statisticsFiles().toArray()
    assert file.snapshotId() == table.currentSnapshot().snapshotId()
    builder = iceberg.puffin.Puffin.read(table.io().newInputFile(file.path())).withFileSize(file.fileSizeInBytes())
    reader = builder.withFooterSize(file.fileFooterSizeInBytes()).build()
    found, blobs = {}, reader.readAll(reader.fileMetadata().blobs()).iterator()
    while blobs.hasNext():
        pair = blobs.next()
        blob, stored = pair.first(), iceberg.util.ByteBuffers.toByteArray(pair.second())
        sketch = library.theta.CompactSketch.wrap(library.memory.Memory.wrap(stored))
        assert blob.type() == "apache-datasketches-theta-v1"
        assert int(blob.properties()["ndv"]) == int(sketch.getEstimate())
        found[table.schema().findColumnName(blob.inputFields()[0])] = sketch
    reader.close()
    return found, library.theta.SetOperation.builder()


def test_spark_and_calve_hash_alike_and_read_each_other(db, spark):
    db.run(f"{EVERY_TYPE};\nANALYZE t")
    location = local(db.metadata_location("t"))
    ours, operations = sketches_in_java(spark, str(location))
    assert_counts({name: sketch.getEstimate() for name, sketch in ours.items()})

    name = harness.spark.take_over(spark, location)
    catalog, table = name.split(".", 1)
    spark.sql(f"CALL {catalog}.system.compute_table_stats('{table}')").collect()
    folder = location.parent.parent
    theirs, _ = sketches_in_java(spark, str(folder))
    assert_counts({name: operations.buildUnion().union(ours[name], theirs[name]).getEstimate() for name in ours})

    newest = location.with_name("v2.metadata.json")
    assert statistics_file(db, "t").name not in newest.read_text()
    db.query(f"CREATE EXTERNAL TABLE theirs USING ICEBERG LOCATION '{newest}'")
    assert_counts(distinct_counts(db.rows("SHOW STATS FOR theirs")))


@pytest.mark.trino
def test_trino_reads_and_extends_the_sketches(db, tmp_path):
    db.run(f"{EVERY_TYPE};\nANALYZE t")
    folder, file = db.metadata_location("t").rsplit("/metadata/", 1)
    with harness.trino.connect(tmp_path) as trino:
        run = lambda sql: trino.cursor().execute(sql).fetchall()  # noqa: E731
        run(f"CALL system.register_table('peers', 't', '{folder}', '{file}')")
        assert_counts(distinct_counts(run("SHOW STATS FOR t")))
        # It unites the sketches of what it writes with those that it finds.
        run("INSERT INTO t SELECT * FROM t WHERE id < 3000")
        assert_counts(distinct_counts(run("SHOW STATS FOR t")))
    newest = max(local(f"{folder}/metadata").glob("*.metadata.json"))
    assert len(json.loads(newest.read_text())["statistics"]) == 2
    db.query(f"CREATE EXTERNAL TABLE theirs USING ICEBERG LOCATION '{newest}'")
    assert_counts(distinct_counts(db.rows("SHOW STATS FOR theirs")))


def test_a_lost_file_stops_no_query_and_is_found_by_check(db, warehouse):
    db.run("CREATE TABLE t AS SELECT value AS a, value % 3 AS b FROM generate_series(1, 10);\nANALYZE t")
    db.query("CREATE TABLE early CLONE t")
    lost = statistics_file(db, "t")
    lost.unlink()
    assert distinct_counts(db.rows("SHOW STATS FOR t")) == {"a": 10, "b": 3}
    assert db.rows("SELECT count(*) FROM t JOIN t u USING (b)") == [(34,)]
    db.query("CREATE TABLE late CLONE t")
    assert "no fault" in cli("check", "--warehouse", warehouse, f"{db.database}.public.early").stderr
    done = cli("check", "--warehouse", warehouse, f"{db.database}.public.t", check=False)
    assert done.returncode == 1
    assert lost.name in done.stdout + done.stderr

    db.query("ANALYZE t")
    assert "no fault" in cli("check", "--warehouse", warehouse, f"{db.database}.public.t").stderr


def test_only_statistics_that_a_reference_uses_are_kept(db):
    def listed():
        return len(json.loads(local(db.metadata_location("t")).read_text())["statistics"])

    db.run("CREATE TABLE t (a INT, b INT);\nINSERT INTO t VALUES (1, 1);\nANALYZE t")
    db.run("INSERT INTO t VALUES (2, 2);\nANALYZE t (a)")
    assert listed() == 1
    db.run("ALTER TABLE t CREATE TAG two;\nINSERT INTO t VALUES (3, 3);\nANALYZE t (a)")
    db.run("INSERT INTO t VALUES (4, 4);\nANALYZE t (a)")
    assert listed() == 2
    assert all(distinct_counts(db.rows("SHOW STATS FOR t"))[column] for column in "ab")
