"""Points the fixtures of dbt-tests-adapter at the shared server, and gives our own tests the fixture `shop`."""

import json

import pytest
from dbt.adapters.factory import reset_adapters
from dbt.cli.main import dbtRunner
from dbt_common.events.event_manager_client import cleanup_event_logger


@pytest.fixture(scope="class")
def dbt_profile_target(server):
    return {"type": "calve", "url": server.url, "threads": 2}


@pytest.fixture(scope="class")
def logs_dir(tmp_path_factory):
    """dbt's own would be in the checkout."""
    folder = str(tmp_path_factory.mktemp("logs"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DBT_LOG_PATH", folder)
        yield folder


def pytest_configure(config):
    """dbt-tests-adapter defines its fixtures in a way that pytest warns of, hundreds of times."""
    config.addinivalue_line("filterwarnings", "ignore:Class-scoped fixtures defined as instance methods")


class Shop:
    """A project that a test fills with files, in a database of its own."""

    def __init__(self, folder, con, url):
        self.folder, self.con = folder, con
        self.write({"dbt_project.yml": "{name: shop, profile: shop}"})
        self.target(url=url, database=con.adbc_current_catalog)

    def target(self, **settings):
        profile = {"target": "test", "outputs": {"test": {"type": "calve", "threads": 2, **settings}}}
        self.write({"profiles.yml": json.dumps({"shop": profile})})

    def write(self, files):
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)

    def models(self, **models):
        self.write({f"models/{name}.sql": sql for name, sql in models.items()})

    def invoke(self, *args):
        return dbtRunner().invoke([*args, "--project-dir", str(self.folder), "--profiles-dir", str(self.folder)])

    def dbt(self, *args):
        """Gives the message of each node that failed, by its name."""
        outcome = self.invoke(*args)
        if outcome.exception:
            raise outcome.exception
        results = getattr(outcome.result, "results", [])
        return {it.node.name: it.message for it in results if it.status in ("error", "fail", "runtime error")}

    def sql(self, *statements):
        """Gives the rows of the last."""
        for statement in statements:
            with self.con.execute(statement) as cursor:
                rows = cursor.fetchall()
        return rows

    def ddl(self, table):
        return self.sql(f"SELECT GET_DDL('TABLE', '{table}')")[0][0]


@pytest.fixture
def shop(tmp_path, con, server, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield Shop(tmp_path, con, server.url)
    reset_adapters()
    cleanup_event_logger()
