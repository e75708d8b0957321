"""Roles, grants and ownership over time, and the history of who did what. `test_access_matrix` has each statement."""

import job_client
import pyarrow as pa
import pytest

from harness import calve, rest
from people import PASSWORD, is_denied, new_name, new_token, new_user, refusal

HISTORY = "SELECT {} FROM information_schema.query_history WHERE {} ORDER BY query_id"


@pytest.fixture
def admin(guarded):
    with guarded.session(new_name()) as session:
        session.query("CREATE TABLE t AS SELECT 1 AS n")
        yield session


@pytest.fixture
def name(admin):
    return new_user(admin)


@pytest.fixture
def user(guarded, admin, name):
    with guarded.sign_in(name, PASSWORD, admin.database) as session:
        yield session


def new_roles(admin, count):
    roles = [new_name() for _ in range(count)]
    admin.run("".join(f"CREATE ROLE {role};\n" for role in roles))
    return roles


def test_roles_inherit_and_use_role_narrows(admin, name, user):
    low, high, other = new_roles(admin, 3)
    admin.run(f"""
        GRANT USAGE ON DATABASE {admin.database} TO ROLE {low};
        GRANT USAGE ON SCHEMA public TO ROLE {low};
        GRANT SELECT ON t TO ROLE {low};
        GRANT ROLE {low} TO ROLE {high};
        GRANT ROLE {high}, {other} TO USER {name};
    """)
    assert "itself" in refusal(admin, f"GRANT ROLE {high} TO ROLE {low}")
    assert user.rows("FROM t") == [(1,)]
    user.query(f"USE ROLE {other}")
    assert is_denied(user, "FROM t")
    user.query(f"USE ROLE {low}")
    assert user.rows("SELECT n, current_role() FROM t") == [(1, low)]
    admin.run(f"DROP ROLE {high};\nCREATE ROLE {high};\nGRANT ROLE {low} TO ROLE {high};")
    assert is_denied(user, "FROM t")


def test_a_revoke_holds_from_the_next_statement_on_every_coordinator(guarded_cluster, tmp_path):
    with (
        guarded_cluster.coordinator.session(new_name()) as admin,
        guarded_cluster.second_coordinator(tmp_path / "log") as second,
    ):
        admin.query("CREATE TABLE t AS SELECT 1 AS n")
        name = new_user(admin, "SELECT, INSERT ON t")
        with second.sign_in(name, PASSWORD, admin.database) as user:
            user.run("BEGIN;\nINSERT INTO t VALUES (2);")
            assert user.rows("SELECT count(*) FROM t") == [(2,)]
            admin.query(f"REVOKE SELECT, INSERT ON t FROM USER {name}")
            assert is_denied(user, "FROM t")
            assert is_denied(user, "INSERT INTO t VALUES (3)")
        assert admin.rows("FROM t") == [(1,)]


def test_all_is_what_exists_and_future_what_is_to_come(admin, name, user):
    admin.run(f"""
        GRANT SELECT ON ALL TABLES IN SCHEMA public TO USER {name};
        CREATE TABLE between_them (n INT);
        GRANT SELECT ON FUTURE TABLES IN DATABASE {admin.database} TO USER {name};
        CREATE TABLE later (n INT);
        REVOKE SELECT ON FUTURE TABLES IN DATABASE {admin.database} FROM USER {name};
        CREATE TABLE last (n INT);
    """)
    assert user.rows("SELECT table_name FROM information_schema.tables WHERE table_schema = 'public' ORDER BY 1") == [
        ("later",),
        ("t",),
    ]
    granted = user.query("SHOW GRANTS").select(["privilege", "granted_on", "name"])
    assert ("SELECT", "TABLE", f"{admin.database}.public.later") in calve.rows(granted)


def test_grants_follow_the_object_and_not_its_name(admin, name, user):
    admin.run(f"GRANT SELECT ON t TO USER {name};\nALTER TABLE t RENAME TO u;\nCREATE TABLE t (n INT);")
    assert (user.rows("FROM u"), is_denied(user, "FROM t")) == ([(1,)], True)
    admin.run("DROP TABLE u;\nUNDROP TABLE u;\nCREATE OR REPLACE TABLE u AS SELECT 2 AS n;\nCREATE TABLE c CLONE u;")
    assert (user.rows("FROM u"), is_denied(user, "FROM c")) == ([(2,)], True)
    admin.query(f"REVOKE USAGE ON SCHEMA public FROM USER {name}")
    assert "USAGE" in refusal(user, "FROM u")


@pytest.mark.parametrize("privilege", ["SELECT", "INSERT", "UPDATE", "DELETE", "TRUNCATE"])
def test_each_data_privilege_allows_its_own_statement_alone(admin, name, user, privilege):
    statements = [
        "SELECT * FROM t",
        "INSERT INTO t VALUES (2)",
        "UPDATE t SET n = 3",
        "DELETE FROM t",
        "TRUNCATE TABLE t",
    ]
    admin.query(f"GRANT {privilege} ON t TO USER {name}")
    for sql in statements:
        assert user.query(sql) if sql.startswith(privilege) else is_denied(user, sql)


def test_a_view_runs_with_its_owners_rights_of_today(guarded, admin, name, user):
    author = new_user(admin, "SELECT ON t", "CREATE VIEW ON SCHEMA public")
    with guarded.sign_in(author, PASSWORD, admin.database) as session:
        session.run(f"CREATE VIEW v AS SELECT n + 1 AS m FROM t;\nGRANT SELECT ON v TO USER {name};")
    admin.run("ALTER TABLE t CREATE BRANCH draft;\nSET branch = 'draft';\nINSERT INTO t VALUES (5);")
    user.run("CREATE TEMPORARY TABLE t AS SELECT 100 AS n;\nSET branch = 'draft';")
    assert user.rows("FROM v") == [(2,)]
    admin.query(f"REVOKE SELECT ON t FROM USER {author}")
    assert is_denied(user, "FROM v")


def test_a_job_has_the_roles_of_its_token(guarded, modules, admin):
    [role] = new_roles(admin, 1)
    name = new_user(admin, "INSERT ON t", f"ROLE {role}")
    jobs = job_client.Jobs(modules, guarded, new_token(admin, name, f"ROLE_RESTRICTION = '{role}'"))
    with pytest.raises(Exception, match="PERMISSION_DENIED"):
        jobs.upload("a.csv", b"n\n2\n", table=f"{admin.database}.public.t")


def test_the_history(guarded, admin, name, user):
    admin.query(f"GRANT SELECT, INSERT ON t TO USER {name}")
    user.run("INSERT INTO t VALUES (2), (3);\nSELECT sum(n) FROM t;")
    user.append("t", pa.table({"n": [4]}))
    refusal(user, "DELETE FROM t")
    refusal(user, "SELECT absent FROM t")
    api, change = rest.Client(guarded, admin.database, (name, PASSWORD)), {"requirements": [], "updates": []}
    assert api.send("POST namespaces/public/tables/t", change).status_code == 403
    admin.query(f"GRANT ALL ON t TO USER {name}")
    api.ok("POST namespaces/public/tables/t", change)
    columns = "interface, execution_status, row_count, bytes_scanned > 0, bytes_written > 0"
    assert admin.rows(HISTORY.format(columns, f"user_name = '{name}' AND tables = '{admin.database}.public.t'")) == [
        ("sql", "success", 2, False, True),
        ("sql", "success", 1, True, False),
        ("job", "success", 1, False, True),
        ("sql", "denied", 0, False, False),
        ("sql", "failed", 0, False, False),
        ("rest", "denied", 0, False, False),
        ("rest", "success", 0, False, False),
    ]
    refusal(user, "CREAT USER x PASSWORD 'secret'")
    assert user.rows(HISTORY.format("query_text", "query_text LIKE 'CREAT %'")) == [("CREAT USER x ",)]
    others = HISTORY.format("user_name", f"user_name <> '{name}'")
    assert user.rows(others) == []
    admin.query(f"GRANT MONITOR ON ACCOUNT TO USER {name}")
    assert ("admin",) in user.rows(others)


def test_the_history_outlasts_its_processes_and_moves_to_the_warehouse(tmp_path):
    for start in range(0, 600, 200):
        calve.cli(
            "sql",
            "--warehouse",
            tmp_path,
            stdin="".join(f"SET timezone = 'UTC' /* {n} {'x' * 9000} */;" for n in range(start, start + 200)),
        )
    count = (
        "SELECT count(*), count(DISTINCT query_text) FROM information_schema.query_history WHERE query_text LIKE 'SET%'"
    )
    assert calve.cli("sql", "--warehouse", tmp_path, "--format", "csv", count).stdout.split()[-1] == "600,600"
    assert list((tmp_path / ".history").rglob("*"))
