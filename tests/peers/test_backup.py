"""`calve backup`, `calve restore` and `calve check`."""

import json
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest
from adbc_driver_flightsql import dbapi

from harness import calve, services
from harness.calve import cli

SETUP = """
CREATE TABLE t (n INT) ENABLE_ICEBERG_MERGE_ON_READ = TRUE; INSERT INTO t VALUES (1), (2); DELETE FROM t WHERE n = 1;
CREATE VIEW v AS SELECT n FROM t; CREATE TABLE gone AS SELECT 7 AS n; DROP TABLE gone;
CREATE USER ann PASSWORD = 'long enough 1'; GRANT SELECT ON TABLE t TO USER ann;
GRANT USAGE ON DATABASE main TO USER ann; GRANT USAGE ON SCHEMA public TO USER ann
"""


def sql(warehouse, script):
    done = cli("sql", "--warehouse", warehouse, "--format", "json", script)
    return [[tuple(row.values()) for row in json.loads(line)] for line in done.stdout.splitlines()]


def refused(*args):
    done = cli(*args, check=False)
    assert done.returncode == 1, done.stderr
    return done.stderr


def lose_store(warehouse):
    for file in warehouse.glob("calve-catalog.sqlite*"):
        file.unlink()


def test_a_lost_store_comes_back_as_it_was_saved(tmp_path):
    warehouse, backup = tmp_path / "w", tmp_path / "backup"
    sql(warehouse, SETUP)
    cli("backup", backup, "--warehouse", warehouse)
    assert stat.S_IMODE(backup.stat().st_mode) == 0o600
    assert "it exists" in refused("backup", backup, "--warehouse", warehouse)
    sql(warehouse, "INSERT INTO t VALUES (3)")
    assert "already holds a catalog" in refused("restore", backup, "--warehouse", warehouse)
    assert sql(warehouse, "SELECT sum(n) FROM v") == [[(5,)]]

    lose_store(warehouse)
    assert "restore a backup" in refused("sql", "--warehouse", warehouse, "SELECT 1")
    cli("restore", backup, "--warehouse", warehouse)
    script = "INSERT INTO t VALUES (4); UNDROP TABLE gone; SELECT sum(n) FROM v; SELECT n FROM gone"
    assert sql(warehouse, script) == [[(6,)], [(7,)]]
    assert "no fault" in cli("check", "--warehouse", warehouse, "--deep").stderr


def test_a_pipeline_goes_on_from_where_it_was_saved(tmp_path):
    warehouse, backup, step = (
        tmp_path / "w",
        tmp_path / "backup",
        "COPY INTO t FROM @files; INSERT INTO taken SELECT n FROM s",
    )
    sql(warehouse, "CREATE STAGE files; CREATE TABLE t (n INT); CREATE TABLE taken (n INT); CREATE STREAM s ON TABLE t")
    sql(warehouse, f"CREATE MATERIALIZED VIEW v AS SELECT * FROM t; COPY INTO @files/a/ FROM (SELECT 1); {step}")
    cli("backup", backup, "--warehouse", warehouse)
    sql(warehouse, f"COPY INTO @files/b/ FROM (SELECT 2); {step}; REFRESH MATERIALIZED VIEW v")
    lose_store(warehouse)
    cli("restore", backup, "--warehouse", warehouse)
    assert (
        sql(warehouse, f"{step}; SELECT n FROM taken ORDER BY n; SELECT n FROM v ORDER BY n")[-2:] == [[(1,), (2,)]] * 2
    )
    assert "no fault" in cli("check", "--warehouse", warehouse, "--deep").stderr


def test_a_damaged_or_foreign_backup_changes_nothing(tmp_path):
    warehouse, other, backup = tmp_path / "w", tmp_path / "other", tmp_path / "backup"
    sql(warehouse, "CREATE TABLE t AS SELECT 1 AS n")
    sql(other, "SELECT 1")
    cli("backup", backup, "--warehouse", warehouse)
    lose_store(warehouse)
    lose_store(other)
    whole, marker = backup.read_bytes(), (warehouse / "calve-warehouse.json").read_bytes()
    at = whole.index(b"metadata.json")
    for content, cause in [
        (whole[:-40], "cut short"),
        (whole[:at] + b"M" + whole[at + 1 :], "damaged"),
        (whole + whole, "damaged"),
        (b"", "not a file that `calve backup` wrote"),
    ]:
        (tmp_path / "bad").write_bytes(content)
        assert cause in refused("restore", tmp_path / "bad", "--warehouse", warehouse)
    assert "by full path" in refused("restore", backup, "--warehouse", other)
    assert (warehouse / "calve-warehouse.json").read_bytes() == marker

    for command in [("backup", tmp_path / "new"), ("restore", backup), ("check",)]:
        assert "typo" in refused(*command, "--warehouse", tmp_path / "typo")
    assert not (tmp_path / "typo").exists()
    cli("restore", backup, "--warehouse", warehouse)
    assert sql(warehouse, "SELECT n FROM t") == [[(1,)]]


def test_a_warehouse_moves_to_etcd_and_its_old_store_is_out_of_use(tmp_path):
    warehouse, backup = tmp_path / "w", tmp_path / "backup"
    # More records than one of etcd's transactions holds.
    sql(warehouse, SETUP + "".join(f"; CREATE SCHEMA s{n}" for n in range(70)))
    secret = {"CALVE_ADMIN_PASSWORD": "admin's own"}
    with (
        services.etcd(tmp_path) as etcd,
        calve.server("serve", "--warehouse", warehouse, log=tmp_path / "old.log", env=secret) as old,
        old.session() as forgotten,
        calve.server("worker", "--etcd", etcd, log=tmp_path / "worker.log"),
    ):
        cli("backup", backup, "--warehouse", warehouse)
        unclear = cli("restore", backup, "--warehouse", warehouse, env={"CALVE_ETCD": etcd}, check=False)
        assert (unclear.returncode, "type --etcd" in unclear.stderr) == (2, True)
        cli("restore", backup, "--etcd", etcd)
        nested = cli("restore", backup, "--etcd", etcd, "--etcd-prefix", "/calve/staging", check=False)
        assert "/calve/staging/ overlaps the catalog at /calve/" in nested.stderr
        assert "already holds a catalog" in refused("restore", backup, "--etcd", etcd)
        assert "restored into another store" in refused("sql", "--warehouse", warehouse, "SELECT 1")
        assert "restored into another store" in refused("backup", tmp_path / "stale", "--warehouse", warehouse)
        cli("backup", tmp_path / "stale", "--warehouse", warehouse, "--superseded")
        for statement in ("INSERT INTO t VALUES (9)", "DROP USER ann", "SELECT n FROM t"):
            with pytest.raises(dbapi.Error, match="restored into another store"):
                forgotten.query(statement)

        new = ("coordinator", "--etcd", etcd, "--warehouse", warehouse)
        with calve.server(*new, log=tmp_path / "new.log", env=secret) as server, server.session() as admin:
            admin.query("INSERT INTO t VALUES (5)")
            assert len(admin.rows("SHOW SCHEMAS")) == 71
            with server.sign_in("ann", "long enough 1") as ann:
                assert ann.rows("SELECT sum(n) FROM t") == [(7,)]
            assert "no fault" in cli("check", "--etcd", etcd).stderr


def test_a_backup_beside_transactions_has_each_whole(tmp_path):
    warehouse = tmp_path / "w"
    # Padding, so that the records of the two tables are read in different pages.
    sql(
        warehouse,
        "CREATE TABLE a (n INT);" + "".join(f"CREATE SCHEMA s{n};" for n in range(130)) + "CREATE TABLE b (n INT)",
    )
    with (
        calve.server("serve", "--warehouse", warehouse, log=tmp_path / "log") as server,
        server.session() as db,
        ThreadPoolExecutor() as pool,
    ):
        backups = pool.submit(lambda: [cli("backup", tmp_path / f"{n}", "--warehouse", warehouse) for n in range(3)])
        while not backups.done():
            db.run("BEGIN;\nINSERT INTO a VALUES (1);\nINSERT INTO b VALUES (1);\nCOMMIT;")
        backups.result()
    for n in range(3):
        lose_store(warehouse)
        cli("restore", tmp_path / f"{n}", "--warehouse", warehouse)
        a, b = sql(warehouse, "SELECT count(*) FROM a; SELECT count(*) FROM b")
        assert a == b


def test_check_names_each_file_that_is_missing_or_damaged(tmp_path):
    warehouse = tmp_path / "w"
    names = ["sound", "missing", "short", "footer", "page", "manifest", "old"]
    script = "".join(f"CREATE TABLE {name} AS SELECT value AS n FROM generate_series(1, 5000);" for name in names)
    sql(warehouse, script + "TRUNCATE TABLE old; CREATE VIEW seen AS SELECT 1 AS n")
    assert "of 8 tables and views, and found no fault" in cli("check", "--warehouse", warehouse, "--deep").stderr

    def file(name, pattern="data/*.parquet"):
        [found] = warehouse.glob(f"main/public/{name}*/{pattern}")
        return found

    def overwrite(path, at):
        content = bytearray(path.read_bytes())
        content[at : at + 30] = b"\xff" * 30
        path.write_bytes(content)

    damaged = {name: file(name) for name in ["missing", "short", "footer", "page", "old"]}
    damaged["manifest"] = file("manifest", "metadata/*-m*.avro")
    damaged["seen"] = file("seen", "metadata/*.json")
    for name in ["missing", "old", "manifest", "seen"]:
        damaged[name].unlink()
    damaged["short"].write_bytes(damaged["short"].read_bytes()[:-1])
    overwrite(damaged["footer"], -40)
    overwrite(damaged["page"], 4)

    for options, hidden in [((), {"page"}), (("--deep",), set())]:
        done = cli("check", "--warehouse", warehouse, *options, check=False)
        faults = dict(line.removeprefix("main.public.").split(": ", 1) for line in done.stdout.splitlines())
        assert (done.returncode, set(faults)) == (1, set(damaged) - hidden), done.stdout
        assert all(damaged[name].name in fault for name, fault in faults.items())
    assert "no fault" in cli("check", "--warehouse", warehouse, "SOUND").stderr
    assert "does not exist" in refused("check", "--warehouse", warehouse, "nothing")
