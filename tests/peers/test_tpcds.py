"""All of TPC-DS against DuckDB's answers, and what that comparison allows."""

import os

import pyarrow as pa
import pytest

import harness.duck
from harness import answers, tpcds
from harness.calve import cli

# Here a third of the queries find no rows. The benchmark checks them at a larger scale.
SCALE = float(os.environ.get("CALVE_TPCDS_SCALE", "0.01"))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return tpcds.generate(tmp_path_factory.mktemp("tpcds"), SCALE)


@pytest.fixture(scope="module")
def questions(data, tmp_path_factory):
    # Not the shared DuckDB, whose order of nulls this would change.
    with harness.duck.connect(tmp_path_factory.mktemp("duckdb")) as duck:
        yield answers.questions(duck, data, tpcds.TABLES, tpcds.queries(duck))


@pytest.fixture(scope="module")
def served(server, data):
    with server.session("tpcds") as session:
        for table in tpcds.TABLES:
            cli("ingest", "--url", server.url, "--create", f"tpcds.public.{table}", data / table)
        yield session


@pytest.mark.parametrize("number", range(1, 100))
def test_serve_gives_duckdbs_answer(served, questions, number):
    question = questions[number]
    assert question.difference(served.query(question.text)) is None


@pytest.mark.parametrize(
    ("ending", "given", "is_right"),
    [
        ("ORDER BY k LIMIT 4", "1a 1a 1b 2c", True),
        ("ORDER BY k LIMIT 4", "1b 1a 1a 2d", True),
        ("ORDER BY k LIMIT 4", "1a 1b 1b 2c", False),
        ("ORDER BY k LIMIT 4", "1a 1a 2c 1b", False),
        ("ORDER BY k LIMIT 4", "1a 1a 1b 3e", False),
        ("ORDER BY k LIMIT 4", "1a 1a 1b", False),
        ("ORDER BY k, v LIMIT 4", "1a 1a 1b 2d", False),
        ("", "3e 1a 2d 1b 2c 1a", True),
        ("", "3e 1a 2d 1b 2c 1b", False),
    ],
)
def test_only_ties_may_differ(duck, ending, given, is_right):
    values = "VALUES ('1', 'a'), ('1', 'b'), ('1', 'a'), ('2', 'c'), ('2', 'd'), ('3', 'e')"
    question = answers.Question(duck, f"SELECT * FROM (FROM ({values}) t(k, v) ORDER BY v) {ending}")
    actual = pa.Table.from_pylist([{"k": k, "v": v} for k, v in given.split()])
    assert (question.difference(actual) is None) == is_right
