"""Profiles, signing in, a folder's server, scripts and Ctrl-C."""

import signal
import socket
import subprocess
import sys
import uuid
from pathlib import Path

import dbt.adapters
import pytest
import yaml
from dbt.adapters.calve.script import statements

import calve
from harness.waiting import until


def only_line(outcome):
    """Of the error, under dbt's heading."""
    heading, line = str(outcome.exception).strip().splitlines()[-2:]
    assert heading.strip().endswith("Error")
    return line.strip()


def test_a_server_that_is_down_is_one_line(shop):
    shop.models(one="select 1 as id")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"grpc://127.0.0.1:{unused.getsockname()[1]}"
        shop.target(url=url)
        assert only_line(shop.invoke("run")) == f"cannot reach the server at {url}: the connection was refused"


def test_a_user_signs_in_with_a_role_and_a_wrong_password_is_one_line(shop, guarded, capsys):
    name = f"u{uuid.uuid4().hex[:8]}"
    with calve.connect(guarded.url, user="admin", password=guarded.password) as admin:
        for statement in (
            f"CREATE DATABASE {name}",
            f"CREATE ROLE {name}_role",
            f"CREATE USER {name} PASSWORD = 'the right secret'",
            f"GRANT ROLE {name}_role TO USER {name}",
            f"GRANT USAGE, CREATE SCHEMA ON DATABASE {name} TO ROLE {name}_role",
        ):
            admin.execute(statement).close()
        shop.models(one="{{ config(materialized='incremental') }} select 1 as id")
        settings = {"url": guarded.url, "database": name, "schema": "own", "user": name, "role": f"{name}_role"}
        shop.target(**settings, password="the right secret")
        assert shop.dbt("run") == shop.dbt("run") == {}
        owners = admin.execute(
            f"SELECT table_owner, row_count FROM {name}.information_schema.tables WHERE table_schema = 'own'"
        )
        assert owners.fetchall() == [(f"{name}_role", 2)]
    shop.target(**settings, password="the wrong secret")
    assert "password" in only_line(shop.invoke("run"))
    assert not shop.invoke("debug", "--connection").success
    assert "secret" not in capsys.readouterr().out + (shop.folder / "logs" / "dbt.log").read_text()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "give either path"),
        ({"path": "w", "url": "grpc://127.0.0.1:1"}, "give either path"),
        ({"url": "warehouse"}, "url must be grpc://"),
        ({"path": "w", "pasword": "8675309"}, "pasword is not a setting"),
        ({"path": "w", "password": 8675309}, "password must be text"),
    ],
)
def test_a_bad_profile_is_refused_by_name(shop, settings, message):
    shop.target(**settings)
    error = str(shop.invoke("run").exception)
    assert message in error
    assert "8675309" not in error


def test_init_asks_for_a_folder_whose_server_lives_for_the_whole_run(shop, monkeypatch):
    (shop.folder / "profiles.yml").unlink()
    # `dbt init` looks for adapters only where dbt is installed, and this one runs from its source.
    monkeypatch.setattr(dbt.adapters.__spec__, "submodule_search_locations", dbt.adapters.__path__)
    answers = iter([1, 1, "lake", "main", "public", 1])
    monkeypatch.setattr("click.prompt", lambda *_, **__: next(answers))
    assert shop.invoke("init").success
    [target] = yaml.safe_load((shop.folder / "profiles.yml").read_text())["shop"]["outputs"].values()
    assert target == {"type": "calve", "path": "lake", "database": "main", "schema": "public", "threads": 1}

    started, start = [], subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda *args, **more: started.append(start(*args, **more)) or started[-1])
    shop.models(first="select 1 as id", second="select * from {{ ref('first') }}")
    assert shop.dbt("run") == {}
    assert [process.returncode for process in started if "serve" in process.args] == [0]


def test_ctrl_c_cancels_the_statement_and_leaves_the_table(shop):
    shop.sql("CREATE TABLE slow AS SELECT 1 AS n")
    marker = uuid.uuid4().hex
    endless = f"select count(*) as n from range(1000000000000) where md5(value::string) = '{marker}'"
    shop.models(slow="{{ config(materialized='table') }}" + endless)

    def is_running():
        return marker in str(shop.sql("SHOW QUERIES"))

    command = [Path(sys.executable).with_name("dbt"), "run"]
    with subprocess.Popen(command, cwd=shop.folder, stdout=subprocess.PIPE, text=True) as run:
        try:
            until("the model to run", is_running)
            run.send_signal(signal.SIGINT)
            output, _ = run.communicate(timeout=60)
        finally:
            run.kill()
    assert "CANCEL query model.shop.slow" in output
    until("the statement to end", lambda: not is_running())
    assert shop.sql("SELECT * FROM slow") == [(1,)]


@pytest.mark.parametrize(
    "statement",
    [
        "select ';', 'it''s;', '\\', \";\", `;`",
        "select E'\\';', $$;$$, $a$ $$; $a$, $1",
        "select 1 -- it's;\n, 2 // ;\n, /* ; /* ; */ ; */ 3",
        "select * from t$files, t$a$",
    ],
)
def test_a_script_is_split_only_between_statements(statement):
    assert statements(f"{statement};;\n {statement}; -- done") == [statement, statement]


@pytest.mark.parametrize("rest", ["select 'a; drop table t", "/* a; drop table t"])
def test_what_is_never_closed_stays_whole(rest):
    assert statements(f"select 1; {rest}") == ["select 1", rest]
