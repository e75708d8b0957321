"""Masking and row access policies, and secure views: no route shows a restricted user what they hide."""

from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from harness import calve, rest
from people import PASSWORD, is_denied, new_name, new_token, new_user, refusal

STORED = [(1, "north", "111", 10), (2, "south", "222", 20), (3, "north", "333", 30), (4, None, None, 40)]
SEEN = [(1, "north", "***", 10), (3, "north", "***", 30)]
ALL = "SELECT * FROM t ORDER BY id"


@pytest.fixture(params=["serve"])
def firm(request):
    """A table `t`, of which `clerk` sees the north without `ssn`, and `owner` all."""
    in_cluster = request.param == "cluster"
    server = (
        request.getfixturevalue("guarded_cluster").coordinator if in_cluster else request.getfixturevalue("guarded")
    )
    with ExitStack() as stack:
        owner = stack.enter_context(server.session(new_name()))
        owner.run("""
            CREATE TABLE t (id INT, region STRING, ssn STRING, pay INT);
            INSERT INTO t VALUES
                (1, 'north', '111', 10), (2, 'south', '222', 20), (3, 'north', '333', 30), (4, NULL, NULL, 40);
            CREATE MASKING POLICY hide AS (v STRING) RETURNS STRING ->
                IFF(IS_ROLE_IN_SESSION('accountadmin'), v, '***');
            CREATE TABLE regions (who STRING, region STRING);
            CREATE ROW ACCESS POLICY by_region AS (r STRING) RETURNS BOOLEAN ->
                IS_ROLE_IN_SESSION('accountadmin')
                OR EXISTS (SELECT 1 FROM regions m WHERE m.who = CURRENT_USER() AND m.region = r);
            ALTER TABLE t MODIFY COLUMN ssn SET MASKING POLICY hide;
            ALTER TABLE t ADD ROW ACCESS POLICY by_region ON (region);
        """)
        name = new_user(owner, "SELECT, INSERT, UPDATE, DELETE, TRUNCATE ON t", "CREATE ON SCHEMA public")
        owner.query(f"INSERT INTO regions VALUES ('{name}', 'north')")
        clerk = stack.enter_context(server.sign_in(name, PASSWORD, owner.database))
        clerk.query(f"SET distribute = '{'always' if in_cluster else 'auto'}'")
        yield SimpleNamespace(server=server, owner=owner, clerk=clerk, name=name)


everywhere = pytest.mark.parametrize("firm", ["serve", "cluster"], indirect=True)


@everywhere
def test_the_history_has_a_plan_only_where_nothing_is_hidden(firm):
    firm.clerk.run("CREATE TABLE mine AS SELECT id FROM t;\nINSERT INTO mine VALUES (9);\nUPDATE t SET pay = 1;")
    firm.clerk.query("SELECT max(pay) FROM t")
    firm.clerk.query("SELECT id + 1 FROM mine WHERE id > 5")
    firm.owner.query("SELECT ssn FROM t")
    scans = "SELECT table_name, files_kept, files_skipped FROM information_schema.query_plans WHERE operator = 'Scan'"
    assert firm.clerk.rows(scans) == [(f"{firm.owner.database}.public.mine", 1, 1)]


def test_pipeline_links_name_only_what_may_be_seen(firm):
    firm.owner.run(f"""
        CREATE DYNAMIC TABLE d TARGET_LAG = DOWNSTREAM AS SELECT id, who FROM t JOIN regions USING (region);
        CREATE TASK odd SCHEDULE = '1 hour' AS INSERT INTO a.b.c.d SELECT 1;
        GRANT SELECT ON TABLE d TO USER {firm.name};
    """)
    sources = "SELECT source_name, target_name FROM information_schema.pipeline_links ORDER BY 1"
    assert (firm.owner.rows(sources), firm.clerk.rows(sources)) == ([("regions", "d"), ("t", "d")], [("t", "d")])


@everywhere
def test_queries_see_only_what_is_left(firm):
    assert firm.owner.rows(ALL) == STORED
    assert is_denied(firm.clerk, "SELECT * FROM regions")
    firm.owner.run(f"CREATE VIEW v AS SELECT * FROM t;\nGRANT SELECT ON VIEW v TO USER {firm.name};")
    for sql, expected in {
        ALL: SEEN,
        "SELECT * FROM v ORDER BY id": SEEN,
        "SELECT * FROM t AT(OFFSET => 0) ORDER BY id": SEEN,
        "SELECT id FROM t WHERE ssn = '111' OR ssn LIKE '3%' OR ssn IS NULL": [],
        "SELECT id FROM t WHERE ssn = '111'": [],
        "SELECT id FROM t WHERE id = 2": [],
        "SELECT count(*) FROM t": [(2,)],
        "SELECT min(ssn), max(pay), count(DISTINCT ssn) FROM t": [("***", 30, 1)],
        "SELECT id FROM t JOIN (VALUES ('111'), ('222')) AS guess(ssn) USING (ssn)": [],
        "SELECT count(*) FROM t a JOIN t b USING (ssn)": [(4,)],
        "SELECT '222' IN (SELECT ssn FROM t), (SELECT max(id) FROM t)": [(False, 3)],
        "SELECT id FROM t ORDER BY pay DESC LIMIT 1": [(3,)],
        # It would fail on a hidden row.
        "SELECT id FROM t WHERE 100 / (pay - 20) > 0": [(3,)],
        "SELECT id FROM t WHERE CAST(IFF(region = 'south', 'x', '1') AS INT) = 1 ORDER BY id": [(1,), (3,)],
    }.items():
        assert firm.clerk.rows(sql) == expected, sql
    assert "111" not in refusal(firm.clerk, "SELECT CAST(ssn AS DATE) FROM t")


def test_no_value_lies_beneath_a_masks_null(firm):
    firm.owner.run(f"""
        CREATE TABLE u AS SELECT value % 2 = 0 AS open, 7000 + value AS pay, {{'n': 7000 + value}} AS more
        FROM generate_series(1, 4);
        CREATE SECURE VIEW v AS SELECT [CASE WHEN open THEN pay END] a, CASE WHEN open THEN more END b FROM u;
        CREATE TABLE masked CLONE u;
        CREATE MASKING POLICY some AS (n BIGINT, open BOOLEAN) RETURNS BIGINT -> CASE WHEN open THEN n END;
        ALTER TABLE masked MODIFY COLUMN pay SET MASKING POLICY some USING (pay, open);
        GRANT SELECT ON TABLE masked TO USER {firm.name};
        GRANT SELECT ON VIEW v TO USER {firm.name};
    """)
    for column in firm.clerk.query("SELECT pay FROM masked").columns + firm.clerk.query("SELECT * FROM v").columns:
        sent = b"".join(buffer for chunk in column.chunks for buffer in chunk.buffers() if buffer)
        assert [n for n in range(7001, 7005) if n.to_bytes(8, "little") in sent] == [7002, 7004]


def test_side_doors_are_shut(firm):
    for sql in (
        *(f'SELECT * FROM "t${name}"' for name in ("files", "manifests", "partitions", "snapshots")),
        "SELECT _file, _pos FROM t",
        "SHOW STATS FOR t",
        "ANALYZE t",
        "INSERT OVERWRITE INTO t VALUES (9, 'north', '9', 9)",
        "ALTER TABLE t EXECUTE rollback_to_timestamp('2100-01-01')",
        "ALTER TABLE t MODIFY COLUMN ssn UNSET MASKING POLICY",
    ):
        assert is_denied(firm.clerk, sql), sql
    for sql in (
        "EXPLAIN SELECT * FROM t",
        "EXPLAIN ANALYZE SELECT * FROM t WHERE pay > 15",
        "EXPLAIN DELETE FROM t WHERE id = 1",
    ):
        plan = str(firm.clerk.rows(sql))
        assert "Protected" in plan
        assert [word for word in ("regions", "rows=", "files") if word in plan] == [], plan
    counts = "SELECT row_count, bytes FROM information_schema.tables WHERE table_name = 't'"
    assert firm.clerk.rows(counts) == [(None, None)]


@everywhere
@pytest.mark.parametrize(
    "settings", ["ENABLE_ICEBERG_MERGE_ON_READ = FALSE", "ICEBERG_VERSION = 2", "ICEBERG_VERSION = 3"]
)
def test_a_restricted_users_changes_leave_the_rest_intact(firm, settings):
    firm.owner.query(f"ALTER TABLE t SET {settings}")
    assert firm.clerk.rows("UPDATE t SET pay = pay + 1, ssn = ssn") == [(2,)]
    assert firm.clerk.rows("DELETE FROM t WHERE ssn = '111' OR id = 2") == [(0,)]
    firm.clerk.query("""MERGE INTO t USING (VALUES (2), (3)) s(id) ON t.id = s.id
                        WHEN MATCHED THEN UPDATE SET pay = length(t.ssn || 'x')""")
    hidden = [STORED[1], STORED[3]]
    assert firm.owner.rows(ALL) == sorted([(1, "north", "111", 11), (3, "north", "333", 4), *hidden])
    firm.clerk.query("UPDATE t SET region = ssn WHERE id = 1")
    assert firm.owner.rows("SELECT region, ssn FROM t WHERE id = 1") == [("***", "111")]
    firm.clerk.query("DELETE FROM t")
    firm.clerk.query("TRUNCATE TABLE t")
    assert firm.owner.rows("SELECT id FROM t ORDER BY id") == [(1,), (2,), (4,)]


def test_copies_keep_the_policies_and_their_owner_cannot_shed_them(firm):
    firm.clerk.run("""
        CREATE TABLE copied AS SELECT * FROM t;
        CREATE TABLE cloned CLONE t;
        CREATE MASKING POLICY reveal AS (a STRING, b STRING) RETURNS STRING -> b;
        CREATE TABLE trap (id INT, region STRING, ssn STRING, pay INT);
        ALTER TABLE trap MODIFY COLUMN region SET MASKING POLICY reveal USING (region, ssn);
        ALTER TABLE cloned RENAME COLUMN ssn TO renamed;
    """)
    for table in ("copied", "cloned"):
        assert firm.clerk.rows(f"SELECT * FROM {table} ORDER BY id") == SEEN
    for sql in (
        "ALTER TABLE cloned MODIFY COLUMN renamed UNSET MASKING POLICY",
        "ALTER TABLE cloned DROP ALL ROW ACCESS POLICIES",
        "ALTER TABLE cloned MODIFY COLUMN region SET MASKING POLICY reveal USING (region, renamed)",
        "CREATE OR REPLACE TABLE trap CLONE t",
    ):
        assert is_denied(firm.clerk, sql), sql


def test_replacing_a_table_loses_neither_its_masks_nor_its_hidden_rows(firm):
    assert "needs the column ssn" in refusal(firm.owner, "CREATE OR REPLACE TABLE t AS SELECT region, ssn AS s FROM t")
    firm.owner.query(f"GRANT OWNERSHIP ON t TO USER {firm.name}")
    assert is_denied(firm.clerk, "CREATE OR REPLACE TABLE t AS SELECT * FROM t")
    firm.owner.query("CREATE OR REPLACE TABLE t AS SELECT * FROM t")
    assert (firm.owner.rows(ALL), firm.clerk.rows(ALL)) == (STORED, SEEN)


@pytest.mark.parametrize(
    "test",
    [
        *("CURRENT_ROLE() = 'PUBLIC'", "CURRENT_ROLE() IN ('PUBLIC', 'X')", "CURRENT_ROLE() LIKE 'PUB%'"),
        *("CURRENT_ROLE() IN (SELECT 'PUBLIC')", "DECODE(CURRENT_ROLE(), 'X', false, 'PUBLIC', true, false)"),
    ],
)
def test_a_role_has_its_name_in_any_case(firm, test):
    firm.owner.query(f"ALTER MASKING POLICY hide SET BODY -> CASE WHEN {test} THEN '***' ELSE v END")
    assert (firm.owner.rows(ALL), firm.clerk.rows(ALL)) == (STORED, SEEN)


def test_the_condition_of_a_mask_cannot_be_changed_from_under_it(firm):
    firm.owner.run("""
        CREATE MASKING POLICY if_poor AS (v STRING, pay INT) RETURNS STRING -> IFF(pay < 20, v, '?');
        ALTER TABLE t MODIFY COLUMN ssn SET MASKING POLICY if_poor USING (ssn, pay) FORCE;
    """)
    assert firm.clerk.rows("SELECT ssn FROM t ORDER BY id") == [("111",), ("?",)]
    assert is_denied(firm.clerk, "UPDATE t SET pay = 0")
    assert firm.clerk.rows("UPDATE t SET pay = 0, ssn = 'new'") == [(2,)]


def test_a_tag_masks_every_column_of_its_types_wherever_the_table_goes(firm):
    firm.owner.run(f"""
        CREATE MASKING POLICY no_date AS (v DATE) RETURNS DATE -> NULL;
        CREATE TAG personal;
        ALTER TAG personal SET MASKING POLICY hide, MASKING POLICY no_date;
        CREATE SCHEMA people;
        ALTER SCHEMA people SET TAG personal = 'yes';
        CREATE TABLE people.p ICEBERG_VERSION = 3 AS SELECT 1 AS id, 'Ann' AS name, DATE '2000-01-02' AS born;
        GRANT USAGE ON SCHEMA people TO USER {firm.name};
        GRANT ADMIN ON TABLE people.p TO USER {firm.name};
    """)
    firm.clerk.run(
        "CREATE TABLE cloned CLONE people.p;\nALTER TABLE cloned ALTER COLUMN born SET DATA TYPE TIMESTAMP_NTZ;"
    )
    for table in ("people.p", "cloned"):
        assert firm.clerk.rows(f"SELECT * FROM {table}") == [(1, "***", None)]
    assert is_denied(firm.clerk, "ALTER TABLE people.p RENAME TO public.moved")
    assert firm.owner.rows("SELECT SYSTEM$GET_TAG('personal', 'people.p.name', 'COLUMN')") == [("yes",)]
    assert "in use" in refusal(firm.owner, "DROP TAG personal")


def test_a_mapping_table_holds_at_once_even_in_a_transaction(firm):
    firm.clerk.query("BEGIN")
    assert firm.clerk.rows(ALL) == SEEN
    firm.owner.query("UPDATE regions SET region = 'south'")
    assert firm.clerk.rows("SELECT id FROM t") == [(2,)]


def test_a_policy_calls_nobody_elses_function(firm):
    firm.clerk.query("CREATE FUNCTION scramble(v STRING) RETURNS STRING AS 'v'")
    firm.owner.query("ALTER MASKING POLICY hide SET BODY -> scramble(v)")
    assert "cannot be applied" in refusal(firm.clerk, "SELECT ssn FROM t")


def test_rest_refuses_those_whom_a_policy_restricts(firm):
    clerk = rest.Client(firm.server, firm.owner.database, new_token(firm.owner, firm.name))
    t = "namespaces/public/tables/t"
    for request in (
        f"GET {t}",
        f"GET {t}/credentials",
        *(f"POST {t}{more}" for more in ("", "/plan", "/sign", "/tasks")),
    ):
        response = clerk.send(request, {"requirements": [], "updates": []})
        assert (response.status_code, "Flight SQL" in response.text) == (403, True), request
    rest.Client(firm.server, firm.owner.database).ok(f"GET {t}")


@pytest.mark.parametrize(
    "column",
    [
        *(
            "1::INT",
            "1.5::NUMBER(9,2)",
            "1.5::DOUBLE",
            "true",
            "'a'",
            "'a'::BINARY",
            "CURRENT_DATE",
            "now()::TIMESTAMP_LTZ(6)",
        ),
        *(
            "'2020-01-01'::TIMESTAMP_NTZ",
            "'10:00'::TIME",
            "UUID_STRING()::UUID",
            "[1]",
            "{'a': 'b'}",
            "PARSE_JSON('1')",
        ),
        "ST_POINT(1, 2)",
    ],
)
def test_a_mask_that_shows_the_value_does_not_restrict(db, server, column):
    db.query(f"CREATE TABLE t ICEBERG_VERSION = 3 AS SELECT {column} AS c")
    [kind] = db.query("DESCRIBE t")["type"].to_pylist()
    stored, api = db.rows("FROM t"), rest.Client(server, db.database)
    db.run(f"""
        CREATE MASKING POLICY m AS (v {kind}) RETURNS {kind} -> CASE WHEN CURRENT_USER() IN ('ADMIN') THEN v END;
        ALTER TABLE t MODIFY COLUMN c SET MASKING POLICY m;
    """)
    assert (db.rows("FROM t"), api.send("GET namespaces/public/tables/t").status_code) == (stored, 200)
    db.query("ALTER MASKING POLICY m SET BODY -> CASE WHEN CURRENT_ROLE() <> 'ACCOUNTADMIN' THEN v END")
    assert (db.rows("SELECT c IS NULL FROM t"), api.send("GET namespaces/public/tables/t").status_code) == (
        [(True,)],
        403,
    )


def test_ingest_cannot_replace_hidden_rows(firm, tmp_path):
    (file := tmp_path / "rows.csv").write_text("id,region,ssn,pay\n2,north,x,0\n")
    command = (
        "ingest",
        "--url",
        firm.server.url,
        "--user",
        firm.name,
        f"{firm.owner.database}.public.t",
        file,
        "--mode",
    )
    for mode in (["overwrite"], ["replace-partitions"], ["upsert", "--key", "id"]):
        assert "get around it" in calve.cli(*command, *mode, env={"CALVE_PASSWORD": PASSWORD}, check=False).stderr
    assert firm.owner.rows(ALL) == STORED


@everywhere
def test_a_secure_view_hides_its_text_and_its_other_rows(firm):
    firm.owner.run(f"""
        CREATE TABLE secrets AS SELECT * FROM (VALUES (1, '5'), (2, 'password')) AS v(id, word);
        CREATE SECURE VIEW first AS SELECT word FROM secrets WHERE id + 0 = 1;
        GRANT SELECT ON VIEW first TO USER {firm.name};
    """)
    assert firm.clerk.rows("SELECT * FROM first WHERE CAST(word AS INT) = 5") == [("5",)]
    shown = [
        firm.clerk.rows(sql)
        for sql in (
            "SHOW VIEWS",
            "EXPLAIN ANALYZE FROM first",
            "FROM information_schema.views",
            "FROM information_schema.query_history",
        )
    ]
    assert "secrets" not in str(shown)
    assert is_denied(firm.clerk, "SELECT GET_DDL('VIEW', 'first')")
    api = rest.Client(firm.server, firm.owner.database, new_token(firm.owner, firm.name))
    assert api.send("GET namespaces/public/views/first").status_code == 403
    firm.owner.query("DROP TABLE secrets")
    assert "secrets" not in refusal(firm.clerk, "FROM first")
    assert "secrets" in refusal(firm.owner, "FROM first")
