"""Other engines with Calve as their catalog, while Calve's SQL writes to the same tables."""

import random
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pytest
from pyiceberg.exceptions import CommitFailedException
from pyiceberg.transforms import BucketTransform
from pyiceberg.types import StringType

import harness.trino
from harness import calve, rest
from people import PASSWORD, new_name, new_token, new_user


@pytest.fixture
def home(guarded):
    """Admin's session, and a user who may create whatever he likes in its database."""
    with guarded.session(new_name()) as admin:
        yield admin, new_user(admin, f"CREATE ON DATABASE {admin.database}", "CREATE ON SCHEMA public")


@pytest.fixture
def in_spark(spark, guarded, home):
    admin, user = home
    name = rest.attach_spark(spark, guarded, admin.database, credential=f"{user}:{PASSWORD}")
    return lambda sql: sorted(map(tuple, spark.sql(sql.replace("~", f"{name}.")).collect()))


def test_pyiceberg(guarded, home):
    db, user = home
    catalog = rest.pyiceberg(guarded, db.database, credential=f"{user}:{PASSWORD}")
    catalog.create_namespace(("sales", "north"))
    rows, t = pa.table({"id": [1, 2], "s": ["a", "b"]}), '"sales.north".t'
    with catalog.create_table_transaction(("sales", "north", "t"), rows.schema) as creating:
        creating.append(rows)
    db.query(f"INSERT INTO {t} VALUES (3, 'c')")
    table = catalog.load_table(("sales", "north", "t"))
    table.delete("id = 1")
    with table.update_schema() as schema:
        schema.add_column("note", StringType()).rename_column("s", "name")
    with table.update_spec() as spec:
        spec.add_field("id", BucketTransform(2))
    table.manage_snapshots().create_tag(table.current_snapshot().snapshot_id, "before").commit()
    db.query(f"UPDATE {t} SET note = 'x' WHERE id = 2")
    table.refresh().append(pa.table({"id": [4], "name": ["d"], "note": ["y"]}))
    expected = [(2, "b", "x"), (3, "c", None), (4, "d", "y")]
    assert sorted(calve.rows(table.scan().to_arrow())) == db.rows(f"SELECT * FROM {t} ORDER BY id") == expected
    catalog.rename_table(("sales", "north", "t"), "public.moved")
    assert db.rows("SELECT count(*) FROM moved") == [(3,)]
    catalog.drop_table("public.moved")
    assert catalog.list_tables("public") == []


def test_pyiceberg_and_sql_lose_no_append_in_a_race(server, db):
    db.query("CREATE TABLE t (n BIGINT)")

    def append(n):
        while n % 2:
            try:
                return rest.pyiceberg(server, db.database).load_table("public.t").append(pa.table({"n": [n]}))
            except CommitFailedException:
                pass
        with server.session(db.database) as own:
            return own.query(f"INSERT INTO t VALUES ({n})")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(append, range(24)))
    assert db.rows("SELECT n FROM t ORDER BY n") == [(n,) for n in range(24)]


def test_a_scan_planned_on_the_server_gives_the_same_rows(server, db):
    db.query("CREATE TABLE t (n BIGINT, s STRING, d DATE, m DECIMAL(9,2)) PARTITION BY (month(d), bucket(2, n))")
    chance = random.Random(5)
    for start in range(0, 60, 20):
        values = [
            (n, chance.choice(["ab", "b", None]), date(2024, n % 3 + 1, 9), Decimal(n) / 4)
            for n in range(start, start + 20)
        ]
        db.append("t", pa.Table.from_pylist([dict(zip("nsdm", row, strict=True)) for row in values]))
    db.query("DELETE FROM t WHERE n % 7 = 0")
    table = rest.pyiceberg(server, db.database, **{"scan-planning-mode": "server"}).load_table("public.t")
    plans = f"SELECT count(*) FROM information_schema.query_history WHERE query_text LIKE 'POST %{db.database}%/plan'"
    tests = [
        "true",
        "n > 41",
        "s IS NULL",
        "s LIKE 'a%'",
        "d < '2024-02-01'",
        "m IN (0.25, 14.75)",
        "NOT (n < 30 OR s = 'b')",
    ]
    for test in tests:
        scanned = table.scan(test, selected_fields=("n",)).to_arrow()
        assert sorted(calve.rows(scanned)) == db.rows(f"SELECT n FROM t WHERE {test} ORDER BY n"), test
    assert db.rows(plans) == [(len(tests),)]


def test_duckdb(duck, guarded, home):
    db, user = home
    name = rest.attach_duckdb(duck, guarded, db.database, new_token(db, user))
    duck.execute(
        f"CREATE SCHEMA {name}.ducks; CREATE TABLE {name}.ducks.t AS SELECT range AS id, 'a' AS s FROM range(4)"
    )
    t = f"{name}.ducks.t"
    db.run("INSERT INTO ducks.t VALUES (4, 'c');\nDELETE FROM ducks.t WHERE id = 0;")
    duck.execute(f"BEGIN; UPDATE {t} SET s = 'd' WHERE id = 1; DELETE FROM {t} WHERE id = 2; COMMIT")
    duck.execute(f"ALTER TABLE {t} ADD COLUMN note VARCHAR")
    db.query("UPDATE ducks.t SET note = 'x' WHERE id = 3")
    duck.execute(f"INSERT INTO {t} VALUES (5, 'e', 'y')")
    expected = [(1, "d", None), (3, "a", "x"), (4, "c", None), (5, "e", "y")]
    assert duck.execute(f"FROM {t} ORDER BY id").fetchall() == db.rows("SELECT * FROM ducks.t ORDER BY id") == expected
    duck.execute(f"DROP TABLE {t}; DROP SCHEMA {name}.ducks; DETACH {name}")
    assert db.rows("SHOW SCHEMAS LIKE 'ducks'") == []


def test_spark_changes_a_table(in_spark, home):
    db, _ = home

    def agree(expected, columns="id, s"):
        assert (
            in_spark(f"SELECT {columns} FROM ~public.t") == db.rows(f"SELECT {columns} FROM t ORDER BY id") == expected
        )

    modes = ", ".join(f"'write.{verb}.mode' = 'merge-on-read'" for verb in ("delete", "update", "merge"))
    in_spark(f"CREATE TABLE ~public.t TBLPROPERTIES ({modes}) AS SELECT id, 'a' AS s FROM range(0, 3, 1, 1)")
    db.query("INSERT INTO t VALUES (3, 'c')")
    in_spark("""MERGE INTO ~public.t t USING (SELECT id * 4 AS id, 'm' AS s FROM range(2)) s ON t.id = s.id
                WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *""")
    db.query("DELETE FROM t WHERE id = 1")
    agree(before := [(0, "m"), (2, "a"), (3, "c"), (4, "m")])

    [(snapshot,)] = in_spark("SELECT snapshot_id FROM ~public.t.refs")
    in_spark("ALTER TABLE ~public.t CREATE BRANCH audit")
    in_spark("INSERT INTO ~public.t.branch_audit VALUES (9, 'b')")
    agree(before)
    in_spark("CALL ~system.fast_forward('public.t', 'main', 'audit')")
    agree([*before, (9, "b")])
    in_spark(f"CALL ~system.rollback_to_snapshot('public.t', {snapshot})")
    in_spark("ALTER TABLE ~public.t DROP BRANCH audit")
    agree(before)

    for step in ("ADD COLUMN n INT", "ADD PARTITION FIELD bucket(2, id)", "WRITE ORDERED BY id"):
        in_spark(f"ALTER TABLE ~public.t {step}")
    in_spark("CALL ~system.rewrite_data_files(table => 'public.t', options => map('rewrite-all', 'true'))")
    in_spark("CALL ~system.rewrite_manifests('public.t')")
    in_spark("CALL ~system.compute_table_stats('public.t')")
    in_spark("CALL ~system.expire_snapshots('public.t', TIMESTAMP '2100-01-01 00:00:00')")
    assert db.rows('SELECT count(*) FROM "t$snapshots"') == [(1,)]
    agree(before)

    in_spark("ALTER TABLE ~public.t SET TBLPROPERTIES ('format-version' = '3')")
    in_spark("UPDATE ~public.t SET n = 1 WHERE id = 2")
    db.query("UPDATE t SET n = 2 WHERE id = 3")
    in_spark("DELETE FROM ~public.t WHERE id = 4")
    agree([(0, None), (2, 1), (3, 2)], "id, n")
    agree(in_spark("SELECT id, _row_id FROM ~public.t"), "id, _row_id")

    in_spark("TRUNCATE TABLE ~public.t")
    agree([])
    in_spark("REPLACE TABLE ~public.t USING iceberg AS SELECT 'x' AS s, 7 AS id")
    db.query("INSERT INTO t VALUES ('y', 8)")
    agree([(7, "x"), (8, "y")])
    in_spark("DROP TABLE ~public.t PURGE")
    assert db.rows("SHOW TABLES") == []


def test_views_of_spark_and_of_calve(in_spark, spark, home):
    db, user = home
    # Not `t`, which other tests make a temporary view of the shared session.
    in_spark("CREATE TABLE ~public.numbers AS SELECT id FROM range(4)")
    in_spark("USE ~public")
    try:
        in_spark("CREATE VIEW ~public.sparks AS SELECT id, id * 2 AS twice FROM numbers WHERE id > 1")
        assert db.rows("SELECT * FROM sparks ORDER BY id") == in_spark("SELECT * FROM sparks") == [(2, 4), (3, 6)]
        in_spark("CREATE OR REPLACE VIEW ~public.sparks AS SELECT count(*) AS n FROM numbers")
        assert db.rows("SELECT n FROM sparks") == [(4,)]
        db.run(
            f"CREATE VIEW calves AS SELECT max(id) AS top FROM numbers;\nGRANT SELECT ON VIEW calves TO USER {user};"
        )
        assert in_spark("SELECT top FROM calves") == [(3,)]
        in_spark("ALTER VIEW sparks RENAME TO public.renamed")
        in_spark("DROP VIEW renamed")
        assert [name for _, name, is_temporary in in_spark("SHOW VIEWS") if not is_temporary] == ["calves"]
    finally:
        spark.sql("USE spark_catalog.default")


def test_spark_is_held_to_the_grants(in_spark, home):
    db, user = home
    db.run(f"CREATE TABLE t AS SELECT 1 AS n;\nGRANT SELECT, INSERT ON t TO USER {user};")
    assert in_spark("SELECT * FROM ~public.t") == [(1,)]
    with pytest.raises(Exception, match=r"Forbidden.*UPDATE, DELETE, TRUNCATE"):
        in_spark("INSERT INTO ~public.t VALUES (2)")
    assert db.rows("SELECT * FROM t") == [(1,)]


@pytest.mark.trino
def test_trino(guarded, home, tmp_path):
    db, user = home
    settings = {
        "uri": guarded.http,
        "warehouse": db.database,
        "security": "OAUTH2",
        "oauth2.token": new_token(db, user),
    }
    catalog = {"iceberg.catalog.type": "rest"} | {f"iceberg.rest-catalog.{key}": it for key, it in settings.items()}
    with harness.trino.connect(tmp_path, catalog=catalog) as trino:

        def run(sql):
            return list(map(tuple, trino.cursor().execute(sql).fetchall()))

        run("CREATE TABLE t AS SELECT * FROM (VALUES (1, 'a'), (2, 'b')) v(id, s)")
        db.query("INSERT INTO peers.t VALUES (3, 'c')")
        run("DELETE FROM t WHERE id = 1")
        run("ALTER TABLE t ADD COLUMN note VARCHAR")
        db.query("UPDATE peers.t SET note = 'x' WHERE id = 2")
        run("UPDATE t SET note = 'y' WHERE id = 3")
        run("ALTER TABLE t EXECUTE optimize")
        expected = [(2, "b", "x"), (3, "c", "y")]
        assert run("SELECT * FROM t ORDER BY id") == db.rows("SELECT * FROM peers.t ORDER BY id") == expected
        run("DROP TABLE t")
        assert db.rows("SHOW TABLES IN SCHEMA peers") == []
