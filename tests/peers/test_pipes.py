"""Pipes and tasks, which a server runs by itself."""

import json
import time

import pytest

from harness import calve
from harness.waiting import until
from people import PASSWORD, new_user, refusal

pytestmark = pytest.mark.usefixtures("dropped_afterwards")


def ids(db, table="t"):
    return [key for (key,) in db.rows(f"SELECT id FROM {table} ORDER BY id")]


def status(db):
    [(text,)] = db.rows("SELECT SYSTEM$PIPE_STATUS('p')")
    return json.loads(text)


def runs(db, name):
    history = f"information_schema.task_history WHERE name = '{name}' ORDER BY scheduled_time, attempt_number"
    return [state for (state,) in db.rows(f"SELECT state FROM {history}")]


def test_a_pipe_loads_new_files_and_passes_bad_ones(place, tmp_path):
    db, stage = place.db, place.stage(tmp_path)
    stage.put("1.json", '{"id": 1}')
    stage.put("2.json", '{"id": 20}\n{"id": "two"}')
    db.run("CREATE TABLE t (id INT);\nCREATE PIPE p POLL_INTERVAL_SECONDS = 1 AS COPY INTO t FROM @inbox;")
    stage.put("3.json", '{"id": 3}')
    until("the good files", lambda: ids(db) == [1, 3])
    assert "2.json" in until("the error", lambda: status(db)["lastError"])
    db.query("ALTER PIPE p SET PIPE_EXECUTION_PAUSED = TRUE")
    assert status(db)["executionState"] == "PAUSED"
    assert "paused" in refusal(db, "ALTER PIPE p REFRESH")
    stage.put("2.json", '{"id": 2}')
    db.query("ALTER PIPE p SET PIPE_EXECUTION_PAUSED = FALSE")
    until("the mended file", lambda: ids(db) == [1, 2, 3])
    db.run("CREATE OR REPLACE PIPE p AUTO_INGEST = FALSE AS COPY INTO t FROM @inbox;\nALTER PIPE p REFRESH;")
    assert ids(db) == [1, 2, 3]


def test_a_pipe_without_its_table_stalls_and_goes_on(db, inbox):
    db.run("""
        CREATE TABLE t (id INT);
        CREATE PIPE p POLL_INTERVAL_SECONDS = 1 AS COPY INTO t FROM @inbox;
        DROP TABLE t;
    """)
    inbox.put("1.csv", "1\n")
    until("the stall", lambda: status(db)["executionState"] == "STALLED_EXECUTION_ERROR")
    db.query("UNDROP TABLE t")
    until("the file", lambda: ids(db) == [1] and status(db)["executionState"] == "RUNNING")


def test_tasks_follow_a_schedule_each_other_and_a_stream(db):
    db.run("""
        CREATE TABLE t (id INT);
        CREATE TABLE copied (id INT);
        CREATE TABLE counted (id BIGINT);
        CREATE STREAM s ON TABLE t;
        CREATE TASK feed SCHEDULE = '1 second' AS INSERT INTO t SELECT count(*) FROM t;
        CREATE TASK follow AFTER feed AS INSERT INTO counted SELECT count(*) FROM t;
        CREATE TASK consume USER_TASK_MINIMUM_TRIGGER_INTERVAL_IN_SECONDS = 1 WHEN SYSTEM$STREAM_HAS_DATA('s')
            AS INSERT INTO copied SELECT id FROM s;
        ALTER TASK follow RESUME;
        ALTER TASK consume RESUME;
        ALTER TASK feed RESUME;
    """)
    until("three runs", lambda: len(ids(db, "counted")) >= 3)
    db.run("ALTER TASK feed SUSPEND;\nEXECUTE TASK feed;")
    until("the stream to be consumed", lambda: ids(db, "copied") == ids(db))
    count = len(ids(db))
    assert (ids(db), ids(db, "counted")) == (list(range(count)), list(range(1, count + 1)))
    assert runs(db, "feed") == ["SUCCEEDED"] * count


def test_a_failing_task_is_retried_and_then_suspended(db):
    db.run("""
        CREATE TABLE t (id INT);
        CREATE TASK bad SCHEDULE = '1 second' TASK_AUTO_RETRY_ATTEMPTS = 2 SUSPEND_TASK_AFTER_NUM_FAILURES = 2
            AS INSERT INTO absent VALUES (1);
        CREATE TASK later AFTER bad AS INSERT INTO t VALUES (1);
        ALTER TASK later RESUME;
        ALTER TASK bad RESUME;
    """)
    until("the suspension", lambda: db.query("DESCRIBE TASK bad")["state"].to_pylist() == ["suspended"])
    assert (runs(db, "bad"), ids(db)) == (["FAILED"] * 6, [])
    assert "absent" in refusal(db, "EXECUTE TASK bad")
    assert "after itself" in refusal(db, "ALTER TASK bad ADD AFTER later")


def test_two_coordinators_run_each_round_once(cluster, cluster_db, tmp_path):
    db = cluster_db
    with cluster.second_coordinator(tmp_path / "second.log"):
        for n in range(4):
            db.run(f"""
                CREATE TABLE t{n} (id BIGINT);
                CREATE TASK feed{n} SCHEDULE = '1 second' AS INSERT INTO t{n} SELECT count(*) FROM t{n};
                ALTER TASK feed{n} RESUME;
            """)
        until("some runs", lambda: all(len(ids(db, f"t{n}")) >= 2 for n in range(4)))
    seen = [len(ids(db, f"t{n}")) for n in range(4)]
    until("the first to take over", lambda: all(len(ids(db, f"t{n}")) > seen[n] for n in range(4)))
    for n in range(4):
        db.run(f"ALTER TASK feed{n} SUSPEND;\nEXECUTE TASK feed{n};")
        assert ids(db, f"t{n}") == list(range(runs(db, f"feed{n}").count("SUCCEEDED")))


def test_background_work_has_its_owners_rights(guarded):
    with guarded.session("owners") as admin:
        admin.run("""
            CREATE TABLE secret AS SELECT 1 AS id;
            CREATE TABLE t (id BIGINT);
            CREATE STAGE files;
            COPY INTO @files FROM secret;
        """)
        creates = "CREATE TABLE, CREATE TASK, CREATE PIPE ON SCHEMA public"
        user = new_user(admin, creates, "SELECT ON secret", "SELECT, INSERT ON t", "READ ON STAGE files")
        with guarded.sign_in(user, PASSWORD, "owners") as own:
            own.run("""
                CREATE TASK copying AS INSERT INTO t SELECT id FROM secret;
                CREATE PIPE p AUTO_INGEST = FALSE AS COPY INTO t FROM @files;
                CREATE DYNAMIC TABLE d TARGET_LAG = DOWNSTREAM AS SELECT id FROM secret;
            """)
        work = ["EXECUTE TASK copying", "ALTER PIPE p REFRESH", "ALTER DYNAMIC TABLE d REFRESH"]
        admin.run(";\n".join(work))
        admin.run(f"REVOKE SELECT ON secret FROM USER {user};\nREVOKE READ ON STAGE files FROM USER {user};")
        for sql in work:
            assert "secret" in refusal(admin, sql) or "files" in refusal(admin, sql)
        assert ids(admin) == [1, 1]


def test_a_missed_round_runs_a_task_that_was_run_by_hand_since(tmp_path):
    def sql(script):
        return calve.cli("sql", "--warehouse", tmp_path / "w", "--format", "csv", script).stdout

    sql("""
        CREATE TABLE t (id INT);
        CREATE TASK first SCHEDULE = '1 second' AS SELECT 1;
        CREATE TASK second AFTER first AS INSERT INTO t VALUES (1);
        ALTER TASK second RESUME;
        ALTER TASK first RESUME
    """)
    time.sleep(1)
    sql("EXECUTE TASK second")
    with calve.server("serve", "--warehouse", tmp_path / "w", log=tmp_path / "log") as server, server.session() as db:
        until("a round", lambda: len(runs(db, "second")) > 1)
        db.run("ALTER TASK first SUSPEND;\nEXECUTE TASK first;")
        assert runs(db, "second") == ["SUCCEEDED"] * len(ids(db))


def test_a_schemas_definition_makes_its_pipeline_again(db):
    db.run("""
        CREATE FILE FORMAT f TYPE = CSV SKIP_HEADER = 1 NULL_IF = ('a', 'b');
        CREATE STAGE files FILE_FORMAT = f COMMENT = 'raw';
        CREATE TABLE t (id INT);
        CREATE PIPE p AUTO_INGEST = FALSE AS COPY INTO t FROM @files;
        CREATE STREAM s ON TABLE t APPEND_ONLY = TRUE;
        CREATE DYNAMIC TABLE d TARGET_LAG = '1 hour' PARTITION BY (id) AS SELECT id, count(*) AS n FROM t GROUP BY id;
        CREATE MATERIALIZED VIEW v AS SELECT * FROM d;
        CREATE TASK a SCHEDULE = 'USING CRON 0 2 * * * Europe/Paris' AS DELETE FROM t WHERE id < 0;
        CREATE TASK b AFTER a WHEN SYSTEM$STREAM_HAS_DATA('s') AS INSERT INTO t SELECT id FROM s;
    """)
    [(script,)] = db.rows("SELECT GET_DDL('SCHEMA', 'public')")
    assert script.count("CREATE OR REPLACE") == 10
    db.run(script)
    assert db.rows("SELECT GET_DDL('SCHEMA', 'public')") == [(script,)]
