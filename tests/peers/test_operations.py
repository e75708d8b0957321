"""Nodes that stop, die or hang while they work, and what an operator can see of them."""

import base64
import json
import re
import signal
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import grpc
import job_client
import pytest
from adbc_driver_flightsql import dbapi
from pyarrow import flight
from raw_flight import field, packed

from harness import calve, services
from harness.waiting import until

FILES, ROWS = 32, 4000


class Nodes:
    """Coordinators and workers on one etcd and a local warehouse, started as a test needs them."""

    def __init__(self, folder, stack):
        self.folder, self.stack, self.count = folder, stack, 0
        self.warehouse = folder / "w"
        self.etcd = stack.enter_context(services.etcd(folder))

    def start(self, *args, **env):
        self.count += 1
        log = self.folder / f"{self.count}.log"
        return self.stack.enter_context(calve.server(*args, "--etcd", self.etcd, log=log, env=env))

    def coordinator(self, *args, **env):
        return self.start("coordinator", "--warehouse", self.warehouse, *args, **env)

    def worker(self, *args, **env):
        return self.start("worker", "--threads", "1", *args, **env)

    def session(self, server):
        return self.stack.enter_context(server.session())

    def data_files(self):
        return {file.name for file in self.warehouse.glob("main/**/*.parquet")}


@pytest.fixture
def nodes(tmp_path):
    with ExitStack() as stack:
        yield Nodes(tmp_path, stack)


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """Enough for a job of many rounds."""
    folder = tmp_path_factory.mktemp("sources")
    for file in range(FILES):
        lines = (f"{n},{'x' * 250}{n}\n" for n in range(file * ROWS, (file + 1) * ROWS))
        (folder / f"{file:02}.csv").write_text("n,s\n" + "".join(lines))
    return folder


def fetch(url, body=None):
    without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with without_proxy.open(url, body, timeout=60) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as refusal:
        return refusal.code, refusal.read().decode()


def stop(server):
    server.process.terminate()
    assert server.process.wait() == 0


def submit(jobs, db, sources):
    db.query("ALTER SCHEMA public SET TARGET_FILE_SIZE = '1MB'")
    return jobs.submit(table="t", sources=[str(sources)], create=True).job_id


def reach(jobs, job_id, share):
    """Waits until the job has written that share of its rows."""
    for job in jobs.stub.Watch(jobs.pb.WatchRequest(job_id=job_id)):
        assert job.state == jobs.pb.JOB_STATE_RUNNING, job
        if job.rows >= share * FILES * ROWS:
            return


def assert_loaded_once(db, jobs, job_id, earlier):
    job = jobs.wait(job_id)
    assert (job.state, job.rows) == (jobs.pb.JOB_STATE_SUCCEEDED, FILES * ROWS), job
    assert db.rows("SELECT count(*), count(DISTINCT n) FROM t WHERE n >= 0") == [(FILES * ROWS,) * 2]
    committed = {path.rsplit("/", 1)[1] for (path,) in db.rows("SELECT file_path FROM t$files")}
    assert committed & earlier
    return job


def test_a_job_keeps_its_finished_files_when_a_worker_and_then_its_coordinator_die(nodes, modules, sources):
    first, workers = nodes.coordinator(), [nodes.worker(), nodes.worker()]
    second = nodes.coordinator()
    jobs, db = job_client.Jobs(modules, second), nodes.session(second)
    job_id = submit(job_client.Jobs(modules, first), db, sources)
    reach(jobs, job_id, 0.2)
    earlier = nodes.data_files()
    workers[0].process.kill()
    reach(jobs, job_id, 0.45)
    first.process.kill()
    assert assert_loaded_once(db, jobs, job_id, earlier).attempts == 2
    [shown] = db.query("SHOW JOBS").to_pylist()
    assert [shown[name] for name in ("job_id", "state", "rows", "error")] == [job_id, "succeeded", FILES * ROWS, None]
    assert db.rows(f"CANCEL JOB '{job_id}'") == [(f"job {job_id} had already succeeded",)]


def test_a_rolling_restart_fails_no_job(nodes, modules, sources):
    coordinator, worker = nodes.coordinator(), nodes.worker()
    jobs = job_client.Jobs(modules, coordinator)
    job_id = submit(jobs, nodes.session(coordinator), sources)
    reach(jobs, job_id, 0.1)
    earlier = nodes.data_files()
    # For a moment there is no worker at all, and then no coordinator.
    stop(worker)
    nodes.worker()
    reach(jobs, job_id, 0.4)
    with ThreadPoolExecutor() as pool:
        watch = pool.submit(jobs.wait, job_id)
        stop(coordinator)
        assert watch.exception().code() == grpc.StatusCode.UNAVAILABLE
    coordinator = nodes.coordinator()
    job = assert_loaded_once(nodes.session(coordinator), job_client.Jobs(modules, coordinator), job_id, earlier)
    assert job.attempts == 2


def test_a_job_is_cancelled_in_sql(nodes, modules, sources):
    coordinator = nodes.coordinator()
    jobs, db = job_client.Jobs(modules, coordinator), nodes.session(coordinator)
    nodes.worker().process.send_signal(signal.SIGSTOP)
    job_id = submit(jobs, db, sources)
    assert db.rows(f"CANCEL JOB '{job_id}'") == [(f"job {job_id} is cancelled",)]
    assert jobs.wait(job_id).state == jobs.pb.JOB_STATE_CANCELLED
    assert db.rows("SHOW TABLES") == []


def test_a_result_outlasts_a_drain_and_breaks_with_a_kill(nodes):
    coordinator, workers = nodes.coordinator("--drain-timeout", "600"), [nodes.worker("--drain-timeout", "600")]
    calve.cli("sql", "--url", coordinator.url, "CREATE TABLE t AS SELECT value AS n FROM generate_series(1, 200000)")
    # More than all the buffers on its way hold.
    query = packed(
        "CommandStatementQuery", field(1, "SELECT max(n), repeat(md5(n::STRING), 40) AS s FROM t GROUP BY s")
    )

    def read(interrupt):
        with flight.connect(coordinator.url) as client:
            rows = client.do_get(client.get_flight_info(flight.FlightDescriptor.for_command(query)).endpoints[0].ticket)
            first = rows.read_chunk().data
            assert workers[-1].counter("calve_worker_tasks") > 0
            interrupt()
            return first.num_rows + sum(chunk.data.num_rows for chunk in rows)

    with pytest.raises(flight.FlightUnavailableError, match="the connection to a worker broke"):
        read(workers[-1].process.kill)
    workers.append(nodes.worker("--drain-timeout", "600"))

    def drain():
        for server in (workers[-1], coordinator):
            server.process.terminate()
        until("the drain to start", lambda: fetch(f"{workers[-1].http}/readyz") == (503, "this process is stopping\n"))

    assert read(drain) == 200000
    assert (workers[-1].process.wait(), coordinator.process.wait()) == (0, 0)


def test_a_worker_that_hangs_is_given_up_on(nodes):
    coordinator, workers = nodes.coordinator(), [nodes.worker(), nodes.worker()]
    db = nodes.session(coordinator)
    db.query("SET distribute = 'always'")
    db.query("CREATE TABLE t PARTITION BY (BUCKET(4, n)) AS SELECT value AS n FROM generate_series(1, 100)")
    workers[0].process.send_signal(signal.SIGSTOP)
    assert db.rows("INSERT INTO t SELECT n FROM t") == [(100,)]
    assert coordinator.counter("calve_statement_retries_total") == 1
    assert db.rows("SELECT sum(n) FROM t") == [(10100,)]


def test_a_worker_of_another_release_is_passed_over_and_named(nodes):
    db = nodes.session(nodes.coordinator())
    record = field(1, "worker") + field(2, 1) + field(3, field(1, "old:1") + field(3, "9.9.9") + field(5, 99))
    pair = {"key": b"/calve/workers/other", "value": record}
    fetch(f"{nodes.etcd}/v3/kv/put", json.dumps({k: base64.b64encode(v).decode() for k, v in pair.items()}).encode())
    until("the worker to be listed", lambda: db.rows("SHOW WORKERS"))
    with pytest.raises(dbapi.Error, match=r"worker old:1 is Calve 9\.9\.9, with plans of version 99, and this is"):
        db.query("CREATE TABLE t AS SELECT 1 AS n")
    nodes.worker()
    until("both to be listed", lambda: len(db.rows("SHOW WORKERS")) == 2)
    assert sorted(db.query("SHOW WORKERS")["state"].to_pylist()) == ["incompatible", "ready"]
    db.query("SET distribute = 'always'")
    assert db.rows("CREATE TABLE t AS SELECT 1 AS n") == [(1,)]


def test_readiness_follows_the_warehouse(nodes):
    servers = [nodes.coordinator(), nodes.worker()]
    nodes.session(servers[0]).query("CREATE TABLE t AS SELECT 1 AS n")
    nodes.warehouse.rename(nodes.folder / "away")
    for server in servers:
        until("the probe to fail", lambda: fetch(f"{server.http}/readyz") == (503, "the warehouse is unavailable\n"))  # noqa: B023
        assert fetch(f"{server.http}/healthz")[0] == 200
    (nodes.folder / "away").rename(nodes.warehouse)
    until("the probes to pass", lambda: all(fetch(f"{server.http}/readyz")[0] == 200 for server in servers))


def test_one_id_leads_through_history_logs_and_traces(nodes):
    exported = []

    class Collector(grpc.GenericRpcHandler):
        def service(self, _):
            return grpc.unary_unary_rpc_method_handler(lambda request, _: exported.append(request) or b"")

    collector = grpc.server(ThreadPoolExecutor(2), [Collector()])
    options = (
        "--log-format",
        "json",
        "--otlp-endpoint",
        f"http://127.0.0.1:{collector.add_insecure_port('127.0.0.1:0')}",
    )
    collector.start()
    nodes.stack.callback(collector.stop, 0)
    coordinator, worker = nodes.coordinator(*options, CALVE_LOG="info"), nodes.worker(*options, CALVE_LOG="info")
    with coordinator.session() as db:
        db.query("CREATE TABLE t AS SELECT 'private' AS s")
        history = "SELECT query_id FROM information_schema.query_history WHERE query_text LIKE 'CREATE TABLE%'"
        [(query_id,)] = db.rows(history)

    metrics = fetch(f"{coordinator.http}/metrics")[1]
    for line in ('calve_commits_total{outcome="committed"} 1', "calve_commit_seconds_count 1", "calve_workers 1"):
        assert line in metrics.splitlines()
    assert set(re.findall(r"# TYPE (\S+)", metrics)) == set(re.findall(r"# HELP (\S+)", metrics))
    assert coordinator.counter("process_resident_memory_bytes") > 1 << 20
    stop(coordinator)
    stop(worker)

    def logged(server):
        return [json.loads(line) for line in server.log.read_text().splitlines() if not line.startswith("calve: ")]

    [ended] = [line for line in logged(coordinator) if line.get("query_id") == query_id]
    assert (ended["outcome"], ended["user"], ended["rows"]) == ("success", "admin", 1)
    assert query_id in [line["span"]["query_id"] for line in logged(worker) if line["message"] == "stage ended"]
    assert "private" not in coordinator.log.read_text()

    def traces(service):
        """A span starts with its trace's id, of 16 bytes, and its own, of 8."""
        bodies = [body for body in exported if service in body and query_id.encode() in body]
        return {found for body in bodies for found in re.findall(rb"\x0a\x10(.{16})\x12\x08", body, re.DOTALL)}

    assert traces(b"calve-coordinator") & traces(b"calve-worker")
