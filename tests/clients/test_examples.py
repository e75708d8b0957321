"""The programs in `examples/`. The dbt project is run with the adapter's tests."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import calve
import harness.calve
from harness.process import TOOLS, find

ROOT = Path(__file__).parents[2]
# Only a wheel has the dialect's entry point.
REGISTER = 'import sqlalchemy.dialects as d; d.registry.register("calve", "calve.sqlalchemy", "CalveDialect")'


def run(*command, check=True, cwd=None, **variables):
    env = os.environ | {"PATH": f"{TOOLS / 'bin'}{os.pathsep}{os.environ['PATH']}"} | variables
    done = subprocess.run(command, capture_output=True, text=True, cwd=cwd, env=env)
    assert not check or done.returncode == 0, done.stderr
    return done


def test_the_notebook(tmp_path):
    script = f"{REGISTER}; import runpy; runpy.run_path({str(ROOT / 'examples/notebook.py')!r})"
    done = run(sys.executable, "-c", script, cwd=tmp_path)
    assert done.stdout.endswith("\n1008 trips\n")
    assert done.stdout.count("<Job april: succeeded, 2 rows into main.public.trips>") == 2
    assert done.stderr == ""


def test_the_rust_client(guarded):
    program = harness.calve.binary().with_name("examples") / "flight-client"
    lines = run(program, guarded.url.replace("grpc", "http"), CALVE_PASSWORD=guarded.password).stdout.splitlines()
    assert lines[0] == "wrote 3 rows"
    assert [line for line in lines if line.startswith("|")] == ["| city | fares |", "| Oslo | 17.5  |"]


def test_the_job_from_javascript(server, tmp_path):
    example = shutil.copytree(ROOT / "examples/grpc-job", tmp_path / "examples/grpc-job")
    (example / "node_modules").symlink_to(TOOLS / "js-example/node_modules")
    (tmp_path / "proto").symlink_to(ROOT / "proto")
    run(find("npm"), "run", "generate", cwd=example, NPM_CONFIG_UPDATE_NOTIFIER="false")
    submit = (find("node"), "submit.mjs", server.url.replace("grpc", "http"), "from_js", "trips.csv")
    (example / "trips.csv").write_text("city,fare\nOslo,10\nLima,4\n")
    assert run(*submit, cwd=example).stdout.endswith("succeeded: 2 rows\n")
    (example / "trips.csv").write_text("city,fare\nPune,free\n")
    failed = run(*submit, cwd=example, check=False)
    assert (failed.returncode, "free" in failed.stderr) == (1, True)
    with calve.connect(server.url) as con:
        assert con.execute("SELECT sum(fare) FROM from_js").fetchall() == [(14,)]
