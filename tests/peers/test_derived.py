"""Dynamic tables and materialized views: what a refresh reads, when it happens, and who else may use them."""

from collections import Counter

import pytest

import readers
from harness import calve, rest
from harness.waiting import until
from people import PASSWORD, new_user, refusal

pytestmark = pytest.mark.usefixtures("dropped_afterwards")
OPERATORS = {
    "projection": "SELECT id, n + 1 AS n, upper(pad) AS pad FROM a",
    "filter": "SELECT id, pad FROM a WHERE n % 2 = 0",
    "union_all": "SELECT id, pad FROM a UNION ALL SELECT id, pad FROM b",
    "inner_join": "SELECT a.id, a.n, b.pad FROM a JOIN b ON a.id = b.id",
    "left_join": "SELECT a.id, a.n, b.pad FROM a LEFT JOIN b ON a.id = b.id",
    "right_join": "SELECT b.id, a.n, b.pad FROM a RIGHT JOIN b ON a.id = b.id",
    "full_join": "SELECT coalesce(a.id, b.id) AS id, a.n, b.pad FROM a FULL JOIN b ON a.id = b.id",
    "sums_of_groups_in_every_file": (
        "SELECT id % 7 AS k, sum(n) AS n, count(*) AS c, count(pad) AS pads FROM a GROUP BY id % 7"
    ),
    "other_aggregates": "SELECT day, count(DISTINCT pad) AS c, avg(n) AS n FROM a GROUP BY day",
    "distinct_rows": "SELECT DISTINCT day, n, left(pad, 1) AS letter FROM a",
    "partitioned_window": "SELECT day, id, row_number() OVER (PARTITION BY day ORDER BY n, pad) AS r FROM a",
}
DAYS, ROWS = 20, 500


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    """A server whose counters no other test moves."""
    folder = tmp_path_factory.mktemp("derived")
    with calve.server("serve", "--warehouse", folder / "warehouse", "--no-upkeep", log=folder / "log") as server:
        yield server


def given_to_scans(server, db, sql):
    """The bytes of the files that a statement reads, whatever a cache spares it."""
    before = server.counter("calve_scan_task_bytes_total")
    rows = db.rows(sql)
    return server.counter("calve_scan_task_bytes_total") - before, Counter(rows)


@pytest.mark.parametrize("name", OPERATORS)
def test_a_small_change_reads_little(alone, name):
    query = OPERATORS[name]
    with alone.session(name) as db:
        for table in "ab":
            rows = (
                f"SELECT value AS id, floor(value / {ROWS})::INT AS day, value % 100 AS n, md5(value::STRING) AS"
                f" pad FROM generate_series(0, {DAYS * ROWS - 1})"
            )
            db.query(f"CREATE TABLE {table} PARTITION BY (day) AS {rows}")
        layout = (
            ""
            if name.startswith(("sums", "other"))
            else "PARTITION BY (day)"
            if "DISTINCT" in query
            else f"PARTITION BY (truncate({ROWS}, id))"
        )
        db.run(f"""
            CREATE DYNAMIC TABLE d TARGET_LAG = DOWNSTREAM {layout} AS {query};
            CREATE MATERIALIZED VIEW v {layout} AS {query};
            ALTER MATERIALIZED VIEW v SUSPEND;
            UPDATE a SET n = n + 2 WHERE id BETWEEN 9900 AND 9910;
            DELETE FROM a WHERE id = 9950;
            DELETE FROM b WHERE id = 9960;
            INSERT INTO a VALUES (10000, 19, 4, 'new');
        """)
        full, expected = given_to_scans(alone, db, query)
        refresh, _ = given_to_scans(alone, db, "ALTER DYNAMIC TABLE d REFRESH")
        stored, rows = given_to_scans(alone, db, "SELECT * FROM d")
        viewed, shown = given_to_scans(alone, db, "SELECT * FROM v")
        assert rows == shown == expected
        assert 0 < refresh < full * 0.6
        assert viewed - stored < full * 0.6
        db.query("REFRESH MATERIALIZED VIEW v")
        assert given_to_scans(alone, db, "SELECT * FROM v")[0] < stored * 1.2


def test_a_streams_cost_follows_the_files_that_changed(alone):
    costs = []
    with alone.session("costs") as db:
        for days in (2, 100):
            db.run(f"""
                CREATE OR REPLACE TABLE t PARTITION BY (day) AS SELECT value AS id, floor(value / 100)::INT AS day
                    FROM generate_series(0, {days * 100 - 1});
                CREATE OR REPLACE STREAM s ON TABLE t;
                DELETE FROM t WHERE id = 7;
            """)
            cost, rows = given_to_scans(alone, db, "SELECT id, metadata$action FROM s")
            assert rows == {(7, "DELETE"): 1}
            costs.append(cost)
    assert 0 < costs[0] == costs[1]


def test_a_chain_keeps_its_lag_from_one_snapshot(db):
    db.run("""
        CREATE TABLE moves (account INT, amount INT);
        CREATE DYNAMIC TABLE debits TARGET_LAG = DOWNSTREAM AS SELECT * FROM moves WHERE amount < 0;
        CREATE DYNAMIC TABLE credits TARGET_LAG = '1 second' AS SELECT * FROM moves WHERE amount > 0;
        CREATE DYNAMIC TABLE books TARGET_LAG = '1 second' AS SELECT * FROM debits UNION ALL SELECT * FROM credits;
    """)

    def is_at(count):
        [(found, balance)] = db.rows("SELECT count(*), coalesce(sum(amount), 0) FROM books")
        assert balance == 0
        return found == count

    for n in range(1, 41):
        db.query(f"INSERT INTO moves VALUES (1, {n}), (2, -{n})")
        is_at(0)
    until("the last move", lambda: is_at(80))
    db.run("ALTER DYNAMIC TABLE debits SUSPEND;\nINSERT INTO moves VALUES (1, 5), (2, -5);")
    failures = (
        "information_schema.dynamic_table_refresh_history WHERE name = 'books' AND error_message LIKE '%suspended%'"
    )
    until("the reason", lambda: db.rows(f"SELECT 1 FROM {failures}"))
    db.query("ALTER DYNAMIC TABLE debits RESUME")
    until("the move after it", lambda: is_at(82))


def test_other_engines_read_and_cannot_write(server, db, duck, spark):
    db.run("""
        CREATE TABLE t AS SELECT value AS n FROM generate_series(1, 10);
        CREATE DYNAMIC TABLE d TARGET_LAG = DOWNSTREAM AS SELECT n % 2 AS odd, count(*) AS c FROM t GROUP BY 1;
        CREATE MATERIALIZED VIEW v AS SELECT * FROM t;
        DELETE FROM t WHERE n = 3;
        ALTER DYNAMIC TABLE d REFRESH;
    """)
    for reader in (readers.PyIceberg(), readers.DuckDB(duck), readers.Spark(spark)):
        assert sorted(reader.rows(db.metadata_location("d"))) == [(0, 5), (1, 4)]
    client, path = rest.Client(server, db.database), "namespaces/public/tables"
    assert client.send(f"GET {path}/d").status_code == 200
    change = {"requirements": [], "updates": [{"action": "remove-snapshot-ref", "ref-name": "main"}]}
    assert client.send(f"POST {path}/d", change).status_code in (400, 403)
    assert "materialized view" in client.send(f"GET {path}/v").text
    assert db.rows("SELECT count(*) FROM d") == [(2,)]


def test_policies_hold_in_streams_and_derived_tables(guarded):
    with guarded.session("derived") as admin:
        admin.run("""
            CREATE TABLE t (region STRING, secret STRING);
            CREATE STREAM s ON TABLE t;
            INSERT INTO t VALUES ('eu', 'a'), ('us', 'b');
            CREATE ROW ACCESS POLICY own AS (r STRING) RETURNS BOOLEAN -> current_user() = 'admin' OR r = 'eu';
            CREATE MASKING POLICY hide AS (v STRING) RETURNS STRING -> CASE
                WHEN current_user() = 'admin' THEN v ELSE '*' END;
            ALTER TABLE t ADD ROW ACCESS POLICY own ON (region);
            ALTER TABLE t MODIFY COLUMN secret SET MASKING POLICY hide;
        """)
        user = new_user(admin, "SELECT ON STREAM s", "CREATE TABLE ON SCHEMA public")
        with guarded.sign_in(user, PASSWORD, "derived") as own:
            assert "PermissionDenied" in refusal(own, "SELECT * FROM s")
            admin.query(f"GRANT SELECT ON t TO USER {user}")
            own.query("CREATE DYNAMIC TABLE d TARGET_LAG = DOWNSTREAM AS SELECT * FROM t")
            admin.run("INSERT INTO t VALUES ('us', 'c');\nALTER DYNAMIC TABLE d REFRESH;")
            for source in ("s", "d", "t CHANGES(INFORMATION => DEFAULT) AT(STREAM => 's')"):
                assert own.rows(f"SELECT region, secret FROM {source}") == [("eu", "*")]


def test_nobody_borrows_the_owners_rights(guarded):
    with guarded.session("borrowing") as admin:
        admin.run("""
            CREATE TABLE pay AS SELECT 100 AS n;
            CREATE MATERIALIZED VIEW shown AS SELECT * FROM pay;
            CREATE DATABASE borrowed;
            CREATE SCHEMA dev;
            CREATE TABLE dev.pay AS SELECT 1 AS n;
            CREATE MATERIALIZED VIEW dev.v AS SELECT * FROM pay;
            CREATE STORAGE INTEGRATION narrow STORAGE_ALLOWED_LOCATIONS = ('s3://absent/');
        """)
        grants = (
            "ADMIN ON SCHEMA dev",
            "CREATE TABLE ON SCHEMA public",
            "SELECT ON shown",
            "ADMIN ON DATABASE borrowed",
            "ADMIN ON INTEGRATION narrow",
        )
        with guarded.sign_in(new_user(admin, *grants), PASSWORD, "borrowing") as own:
            for sql in (
                "ALTER TABLE dev.v RENAME TO public.v",
                "ALTER STORAGE INTEGRATION narrow SET STORAGE_ALLOWED_LOCATIONS = ('*')",
                "ALTER SCHEMA dev RENAME TO borrowed.dev",
                "SELECT * FROM shown$files",
                "SHOW STATS FOR shown",
            ):
                assert "PermissionDenied" in refusal(own, sql)
            assert "materialized view" in refusal(own, "CREATE TABLE twin CLONE shown")
            own.query("ALTER SCHEMA dev RENAME TO trial")
        admin.query("ALTER SCHEMA trial RENAME TO borrowed.dev")
