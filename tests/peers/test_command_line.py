"""The demo, scripts, and how servers start and stop."""

import json
import signal
import subprocess

import pytest

from harness import calve, services
from harness.process import environment


def query(folder, sql):
    return json.loads(calve.cli("sql", "--format=json", sql, cwd=folder).stdout)


def start(*args, cwd):
    pipe = subprocess.PIPE
    return subprocess.Popen([calve.binary(), *args], stdout=pipe, stderr=pipe, text=True, env=environment(), cwd=cwd)


def test_the_demo_runs_twice_and_leaves_a_users_schema_alone(tmp_path):
    calve.cli("sql", "CREATE SCHEMA tpch; CREATE TABLE tpch.orders AS SELECT 1 AS mine", cwd=tmp_path)
    first, second = (calve.cli("demo", "--scale", "0.001", cwd=tmp_path) for _ in range(2))
    assert "files=1 kept/6 skipped" in first.stdout
    assert second.stdout == first.stdout
    assert query(tmp_path, "SELECT * FROM tpch.orders") == [{"mine": 1}]
    assert query(tmp_path, "SELECT count(*) AS n FROM tpch_2.orders") == [{"n": 1500}]


def test_a_failing_statement_of_a_script_is_identified(tmp_path):
    (tmp_path / "script.sql").write_bytes(
        b"\xef\xbb\xbfSELECT ';' AS a;\r\n-- a comment;\r\nSELECT nothing;\r\nSELECT 3"
    )
    failed = calve.cli("sql", "-f", "script.sql", "--format=csv", check=False, cwd=tmp_path)
    assert (failed.returncode, failed.stdout) == (1, "a\n;\n")
    assert failed.stderr.startswith("error: statement 2, at line 3 of script.sql: ")


def test_a_script_comes_from_standard_input_or_opens_with_a_comment(tmp_path):
    assert calve.cli("sql", "--format=json", stdin="SELECT 1 a; SELECT 2 b", cwd=tmp_path).stdout.split() == [
        '[{"a":1}]',
        '[{"b":2}]',
    ]
    assert query(tmp_path, "-- one\nSELECT 1 AS a") == [{"a": 1}]


@pytest.mark.parametrize(("rest", "code"), [("", 0), ("; SELECT 1", 1)])
def test_a_closed_pipe_fails_only_if_statements_are_left(tmp_path, rest, code):
    with start("sql", f"SELECT * FROM generate_series(1, 1000000000000){rest}", cwd=tmp_path) as process:
        assert process.stdout.readline()
        process.stdout.close()
        assert (process.wait(), bool(process.stderr.read())) == (code, bool(code))


def test_a_typed_target_wins_over_the_variable_of_the_other(server, tmp_path):
    calve.cli("sql", "--url", server.url, "SELECT 1", env={"CALVE_WAREHOUSE": "w"}, cwd=tmp_path)
    assert calve.cli("sql", "--url", server.url, "--warehouse", "w", check=False, cwd=tmp_path).returncode == 2
    assert not (tmp_path / "w").exists()
    calve.cli("sql", "--warehouse", "w", "SELECT 1", env={"CALVE_URL": server.url}, cwd=tmp_path)
    assert (tmp_path / "w").exists()


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_worker_prints_its_port_and_leaves_when_it_is_stopped(tmp_path, stop):
    with (
        services.etcd(tmp_path) as etcd,
        calve.server("coordinator", "--etcd", etcd, "--warehouse", tmp_path / "w", log=tmp_path / "log") as coordinator,
    ):
        with start("worker", "--etcd", etcd, cwd=tmp_path) as worker:
            try:
                line = worker.stderr.readline()
                assert int(line.removeprefix("calve: listening on grpc://127.0.0.1:")) > 0
                calve.cli("sql", "--url", coordinator.url, "CREATE TABLE t AS SELECT 1 AS n")
            finally:
                worker.send_signal(stop)
            assert worker.wait() == 0
        refused = calve.cli("sql", "--url", coordinator.url, "INSERT INTO t SELECT n FROM t", check=False)
        assert "no worker is available" in refused.stderr
