"""Streams over what other engines write, among rival consumers, and beside expiry."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from upkeep import EAGER, execute

from harness import calve
from harness.generator import column
from harness.waiting import until
from people import refusal

CHANGES = "SELECT id, s, metadata$action, metadata$isupdate FROM s ORDER BY id, metadata$action"


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("mode", ["copy-on-write", "merge-on-read"])
def test_what_spark_changes(db, spark, version, mode):
    name, modes = (
        f"default_iceberg.{db.database}.t",
        ", ".join(f"'write.{it}.mode' = '{mode}'" for it in ("delete", "update")),
    )
    spark.sql(
        f"CREATE TABLE {name} USING iceberg TBLPROPERTIES ('format-version' = '{version}', {modes}) AS"
        " SELECT id, 'old' AS s FROM range(10)"
    )
    folder = Path(spark.conf.get("spark.sql.catalog.default_iceberg.warehouse")) / db.database / "t"
    db.run(f"""
        CREATE EXTERNAL TABLE t USING ICEBERG LOCATION '{folder}';
        CREATE STREAM s ON TABLE t;
        CREATE STREAM added ON EXTERNAL TABLE t INSERT_ONLY = TRUE;
    """)
    for change in (
        "UPDATE {} SET s = 'new' WHERE id = 1",
        "DELETE FROM {} WHERE id = 2",
        "INSERT INTO {} VALUES (10, 'new'), (11, 'new')",
        "DELETE FROM {} WHERE id = 11",
    ):
        spark.sql(change.format(name))
    compact = (
        f"CALL default_iceberg.system.rewrite_data_files(table => '{db.database}.t',"
        " options => map('rewrite-all', 'true'))"
    )
    spark.sql(compact)
    paired = version == 3
    assert db.rows(CHANGES) == [
        (1, "old", "DELETE", paired),
        (1, "new", "INSERT", paired),
        (2, "old", "DELETE", False),
        (10, "new", "INSERT", False),
    ]
    assert db.rows("SELECT id FROM added ORDER BY id") == [(1,), (10,)]
    db.query("CREATE TABLE taken AS SELECT * FROM s")
    spark.sql(compact)
    assert db.rows(CHANGES) == []


def test_equality_deletes(db, new_table):
    table = new_table(column(1, "id", "long"), column(2, "s", "string"))
    table.commit(table.data([(n, "old") for n in range(5)]))
    table.commit(table.equality_deletes(["id"], [(0,)]))
    db.run(f"CREATE EXTERNAL TABLE t USING ICEBERG LOCATION '{table.folder}';\nCREATE STREAM s ON TABLE t;")
    table.commit(table.equality_deletes(["id"], [(0,), (1,), (2,), (3,)]), table.data([(1, "new"), (3, "old")]))
    assert db.rows(CHANGES) == [(1, "old", "DELETE", False), (1, "new", "INSERT", False), (2, "old", "DELETE", False)]


def test_rival_consumers_take_each_change_once(server, db):
    db.run("CREATE TABLE t (id INT);\nCREATE STREAM s ON TABLE t;\nCREATE TABLE a (id INT);\nCREATE TABLE b (id INT);")

    def work(worker):
        with server.session(db.database) as own:
            for n in range(10):
                own.query(f"INSERT INTO t VALUES ({worker * 10 + n})")
                own.query(f"INSERT INTO {'ab'[worker % 2]} SELECT id FROM s")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert db.rows("SELECT id FROM a UNION ALL SELECT id FROM b ORDER BY id") == [(n,) for n in range(40)]


def test_a_stream_holds_its_history_for_a_limited_time(tmp_path):
    with (
        calve.server("serve", "--warehouse", tmp_path / "w", log=tmp_path / "log", env=EAGER) as server,
        server.session() as db,
    ):
        db.run("""
            CREATE TABLE t DATA_RETENTION_TIME_IN_DAYS = 0 AS SELECT 1 AS id, 'old' AS s;
            CREATE STREAM s ON TABLE t;
            CREATE STREAM added ON TABLE t APPEND_ONLY = TRUE;
            INSERT INTO t VALUES (2, 'brief');
            DELETE FROM t;
            INSERT INTO t VALUES (3, 'new');
            CREATE TABLE control DATA_RETENTION_TIME_IN_DAYS = 0 AS SELECT 1 AS id;
            DELETE FROM control;
        """)
        until("expiry", lambda: db.rows("SELECT count(*) FROM control$snapshots") == [(1,)])
        execute(db, "expire_snapshots")
        assert db.rows(CHANGES) == [(1, "old", "DELETE", False), (3, "new", "INSERT", False)]
        assert db.rows("SELECT id FROM added ORDER BY id") == [(2,), (3,)]
        db.query("ALTER TABLE t SET MAX_DATA_EXTENSION_TIME_IN_DAYS = 0")
        until("both to be stale", lambda: all(db.query("SHOW STREAMS")["stale"].to_pylist()))
        for sql in (CHANGES, "SELECT SYSTEM$STREAM_HAS_DATA('added')"):
            assert "is stale" in refusal(db, sql)
