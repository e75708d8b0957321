"""Fixtures of the tests of Calve's own clients, which are imported from their source.

server    a `harness.calve.Server` for the whole run
guarded   another, which asks for credentials
con       a `calve.Connection` to the first, in a new database
"""

import os
import uuid
from pathlib import Path

import pytest

import calve
import harness.calve

pytest_plugins = ["dbt.tests.fixtures.project"]


@pytest.fixture(scope="session", autouse=True)
def own_environment():
    """No setting of the user's reaches a client, and the programs that tests start import the same source."""
    root = Path(__file__).parents[2]
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "CALVE_")) and name != "CALVE_BIN"]:
            patch.delenv(name)
        patch.setenv("PYTHONPATH", os.pathsep.join(str(root / "clients" / name) for name in ("python", "dbt")))
        patch.setenv("DO_NOT_TRACK", "1")
        patch.setenv("DBT_SEND_ANONYMOUS_USAGE_STATS", "false")
        yield


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("serve")
    with harness.calve.server("serve", "--warehouse", folder / "warehouse", log=folder / "serve.log") as running:
        yield running


@pytest.fixture(scope="session")
def guarded(tmp_path_factory):
    folder, env = tmp_path_factory.mktemp("guarded"), {"CALVE_ADMIN_PASSWORD": "admin's own"}
    with harness.calve.server("serve", "--warehouse", folder / "warehouse", log=folder / "log", env=env) as running:
        yield running


@pytest.fixture
def con(server):
    database = f"t_{uuid.uuid4().hex[:12]}"
    with calve.connect(server.url) as connection:
        connection.execute(f"CREATE DATABASE {database}").close()
        connection.execute(f"USE {database}").close()
        yield connection
