"""How soon a cluster's workers are free once a statement is cancelled, or its client is killed."""

import time

from bench.report import Figure, print_table
from bench.setting import Setting
from harness import calve
from harness.waiting import until

# Each runs for far longer than it is let.
STATEMENTS = {
    "A join and an aggregate": (
        "SELECT a.l_partkey, max(b.l_comment) FROM lineitem a JOIN lineitem b USING (l_suppkey) GROUP BY 1"
    ),
    "A sorted write": (
        "CREATE TABLE copy AS SELECT a.*, b.l_comment AS other FROM lineitem a JOIN lineitem b USING (l_partkey)"
        " ORDER BY other"
    ),
}
WAYS = ["CANCEL QUERY", "A killed client"]
WORKING_SECONDS = 2


def measure(setting: Setting) -> list[Figure]:
    folder = setting.scratch / "stopping"
    folder.mkdir()
    with calve.cluster(folder) as cluster, cluster.coordinator.session() as session:
        calve.cli("ingest", "--url", cluster.coordinator.url, "--create", "lineitem", setting.data / "lineitem")
        slowest = {
            (name, way): max(_seconds_to_stop(cluster, session, statement, way) for _ in range(setting.runs))
            for name, statement in STATEMENTS.items()
            for way in WAYS
        }
    print_table(
        f"Seconds until no worker has a task or reserved memory, the most of {setting.runs} runs",
        ["Statement", *WAYS],
        [[name, *(f"{slowest[name, way]:.2f}" for way in WAYS)] for name in STATEMENTS],
    )
    return [Figure("Stopping a statement", "slowest / one second", max(slowest.values()), 1)]


def _seconds_to_stop(cluster: calve.Cluster, session: calve.Session, statement: str, way: str) -> float:
    def is_busy() -> bool:
        gauges = ("calve_worker_tasks", "calve_memory_reserved_bytes")
        return any(worker.counter(gauge) for worker in cluster.workers for gauge in gauges)

    with cluster.coordinator.running(statement) as client:
        until("the workers to be busy", is_busy)
        time.sleep(WORKING_SECONDS)
        [query] = session.query("SHOW QUERIES").to_pylist()
        if not is_busy():
            raise RuntimeError(f"the workers were done before they could be stopped: {statement}")
        started = time.perf_counter()
        if way == "CANCEL QUERY":
            session.query(f"CANCEL QUERY '{query['query_id']}'")
        else:
            client.kill()
        until("the workers to be free", lambda: not is_busy(), pause=0.01)
        return time.perf_counter() - started
