"""A short run of the fault test, and proof that its auditor notices when a safeguard of the commit is taken away.

`CALVE_FAULT_SEED` chooses the faults. `python -m faults` makes longer runs.
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from faults import audit, etcd_proxy, recovery, wire
from faults import cluster as clusters
from faults.history import TABLES, TOTAL, History, Kind, Outcome, Write
from faults.mix import Mix
from faults.run import Plan, run
from harness import calve
from harness.process import PATIENCE_SECONDS
from people import new_name

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="a restarted server's port is held in Linux's way")


def test_faults_lose_and_double_nothing(tmp_path, spark):
    # A short run deals only the top of each deck. With this seed, it begins with coordinators killed in their commits.
    report = run(Plan(seed=int(os.environ.get("CALVE_FAULT_SEED", "15")), seconds=40), tmp_path, spark)
    print(report)
    assert not report.problems, f"{report}\nLogs are in {tmp_path}"
    assert all((*report.upkeep[:2], report.keepsakes, *report.pipelines)), report


class Scene:
    """Writes to new tables, whose commits the test catches on their way to etcd."""

    def __init__(self, stack, cluster, duck):
        self.stack, self.nodes, self.schema, history = stack, cluster.coordinators, new_name(), History()
        self.clients = [stack.enter_context(closing(recovery.client_of(it, cluster, history))) for it in self.nodes]
        self.auditor = audit.Auditor(self.clients[0], history, duck)
        self.pool = stack.enter_context(ThreadPoolExecutor())
        recovery.wait_for_workers(self.clients[0], len(cluster.workers))
        recovery.create_tables(self.clients[0], self.schema)

    def start(self, kind, coordinator=0, attempts=1):
        """Gives the future of a write, and its first attempts to commit, each as it is made."""
        traps = [self.stack.enter_context(etcd_proxy.trap([self.nodes[coordinator].to_etcd])) for _ in range(attempts)]
        write = self.pool.submit(self.clients[coordinator].write, kind, self.schema)

        def commits():
            for trap in traps:
                while not (commit := trap.wait(0.1)):
                    if write.done():
                        return
                yield commit

        return write, commits()

    def findings(self):
        return {problem.partition(":")[0] for problem in self.auditor.audit(self.schema)}


class Missed(Exception):
    """The machine was so slow that Calve gave up on etcd before the scene was set."""


def two_appends_to_one_base(scene, sabotage):
    writes, commits = zip(*(scene.start(Kind.INSERT, coordinator) for coordinator in range(2)), strict=True)
    first, second = (next(it, None) for it in commits)
    if not (first and second and first.deliver()):
        raise Missed
    first.answer()
    if sabotage:
        second.request = wire.without_comparisons(second.request, wire.OBJECTS)
    if not second.deliver() and sabotage:
        raise Missed
    second.answer()
    return [write.result(PATIENCE_SECONDS) for write in writes], Outcome.ACKNOWLEDGED


def reply_lost(scene, sabotage):
    write, commits = scene.start(Kind.MERGE)
    if not (commit := next(commits, None)):
        raise Missed
    if sabotage:
        commit.request = wire.without_puts(commit.request, wire.TOKENS)
    if not commit.deliver():
        raise Missed
    commit.hang_up()
    return [write.result(PATIENCE_SECONDS)], Outcome.ACKNOWLEDGED


def attempt_outlives_its_failure(scene, sabotage):
    write, commits = scene.start(Kind.INSERT, attempts=100)
    commit = None
    for commit in commits:
        commit.hang_up()
    failed = write.result(PATIENCE_SECONDS)
    if commit is None:
        raise Missed
    if sabotage:
        commit.request = wire.without_comparisons(commit.request, wire.TOKENS)
    if not commit.deliver() and sabotage:
        raise Missed
    return [failed], Outcome.FAILED


class TestSabotage:
    @pytest.fixture(scope="class")
    @staticmethod
    def stage(tmp_path_factory):
        folder = tmp_path_factory.mktemp("sabotage")
        with clusters.start(folder, workers=1) as cluster, audit.second_reader(folder, cluster.s3) as duck:
            yield cluster, duck

    @pytest.mark.parametrize(
        ("play", "finding"),
        [
            pytest.param(two_appends_to_one_base, "lost", id="the revision is not compared"),
            pytest.param(reply_lost, "doubled", id="the token is not stored"),
            pytest.param(attempt_outlives_its_failure, "failed but present", id="the token is not compared"),
        ],
    )
    def test_the_auditor_finds_a_problem_only_without_the_safeguard(self, stage, play, finding):
        def findings(sabotage):
            for _ in range(10):
                with ExitStack() as stack:
                    scene = Scene(stack, *stage)
                    try:
                        writes, intended = play(scene, sabotage)
                    except Missed:
                        continue
                    if all(write.outcome is intended for write in writes):
                        return scene.findings()
            pytest.fail(f"{play.__name__} never went as intended")

        assert findings(sabotage=False) == set()
        assert finding in findings(sabotage=True)


@pytest.mark.parametrize(
    ("kind", "state", "finding"),
    [
        (Kind.TRANSACTION, {"debits": [(7, 0), (7, 1), (7, 2), (7, 3)]}, "torn"),
        (Kind.JOB, {"events": [(7, 0), (7, 2)]}, "torn"),
        (Kind.INSERT, {"events": [(7, 0), (7, 1), (7, 2), (7, 3)] * 2}, "doubled"),
        (Kind.INSERT, {"events": [(8, 0)]}, "invented"),
        (Kind.MERGE, {"counters": [(TOTAL, 6), (7, 1)]}, "miscounted"),
    ],
)
def test_an_unknown_outcome_excuses_only_absence(kind, state, finding):
    writes, empty = [Write(7, kind, "s", Outcome.UNKNOWN)], {table: [] for table in TABLES}
    assert audit.check_state(empty, writes, promised=[]) == []
    [problem] = audit.check_state(empty | state, writes, promised=[])
    assert problem.startswith(f"{finding}: ")


def test_the_soaks_work_runs_without_an_error(tmp_path):
    with calve.cluster(tmp_path, workers=1) as cluster:
        mix = Mix(cluster, [cluster.coordinator], clients=2)
        mix.create_tables()
        mix.work(seconds=0)
    assert mix.problems == []
