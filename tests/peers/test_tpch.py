"""TPC-H from end to end: loaded by `calve ingest`, queried through ADBC, and checked against DuckDB."""

import os

import pytest

from harness import answers, tpch
from harness.calve import cli

# Small, yet every query finds rows.
SCALE = float(os.environ.get("CALVE_TPCH_SCALE", "0.02"))
LEAST_SHARE = 0.3

each_query = pytest.mark.parametrize("number", range(1, 23))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return tpch.generate(tmp_path_factory.mktemp("tpch"), SCALE)


@pytest.fixture(scope="module")
def questions(duck, data):
    """Each query's text and DuckDB's answer, by number."""
    with duck.cursor() as cursor:
        for table in tpch.TABLES:
            cursor.execute(f"CREATE TEMP TABLE {table} AS FROM read_parquet(?)", [str(data / table / "*.parquet")])
        return {n: (text, cursor.execute(text).to_arrow_table()) for n, text in tpch.queries(cursor).items()}


def counters(processes, name):
    return [process.counter(name) for process in processes]


def growth(processes, name, before):
    return [now - then for now, then in zip(counters(processes, name), before, strict=True)]


def assert_shared(amounts):
    _, *workers = amounts
    assert min(workers) >= LEAST_SHARE * sum(amounts) > 0, f"bytes of the coordinator and each worker: {amounts}"


def assert_answers(session, question):
    text, expected = question
    assert any(column.null_count < len(column) for column in expected.columns), "the scale is too small to tell"
    assert answers.difference(session.query(text), expected) is None


@pytest.fixture(scope="module")
def served(server, data):
    with server.session("tpch") as session:
        for table in tpch.TABLES:
            cli("ingest", "--url", server.url, "--create", f"tpch.public.{table}", data / table)
        yield session


@pytest.fixture(scope="module")
def loaded(cluster, data):
    """Loads the cluster. Gives the bytes that the coordinator wrote, followed by those of each worker."""
    processes = [cluster.coordinator, *cluster.workers]
    before = counters(processes, "calve_written_bytes_total")
    with cluster.coordinator.session("tpch"):
        for table in tpch.TABLES:
            cli("ingest", "--url", cluster.coordinator.url, "--create", f"tpch.public.{table}", data / table)
    return growth(processes, "calve_written_bytes_total", before)


@pytest.fixture(scope="module")
def distributed(cluster, loaded):
    with cluster.coordinator.session("tpch") as session:
        session.query("SET distribute = 'always'")
        yield session


@each_query
def test_serve_gives_duckdbs_answer(served, questions, number):
    assert_answers(served, questions[number])


@each_query
def test_cluster_gives_duckdbs_answer(distributed, questions, number):
    assert_answers(distributed, questions[number])


def test_workers_share_the_writing(loaded):
    assert_shared(loaded)


def test_workers_share_the_reading_and_shuffle_among_themselves(cluster, distributed, questions):
    processes = [cluster.coordinator, *cluster.workers]
    scanned = counters(processes, "calve_scan_task_bytes_total")
    received = counters(processes, "calve_exchange_received_bytes_total")
    for text, _ in questions.values():
        distributed.query(text)

    assert_shared(growth(processes, "calve_scan_task_bytes_total", scanned))

    # The coordinator fetches only the last stage's output and metrics.
    # To relay shuffles it would fetch as much as the workers.
    coordinator, *workers = growth(processes, "calve_exchange_received_bytes_total", received)
    assert min(workers) > 0
    assert 0 < coordinator < 0.6 * sum(workers)
