"""One run: faults among writes, then recovery, then the audit."""

import time
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from pyspark.sql import SparkSession

from faults import audit, injections, upkeep
from faults import cluster as clusters
from faults.history import Failure, History, Kind, Outcome
from faults.nemesis import Nemesis
from faults.recovery import client_of, create_tables, rows, wait_for_workers, write_until_acknowledged
from faults.report import Report
from faults.workload import KEEP_NOTHING, Workload
from harness.waiting import until

_STORM_SECONDS = 25
# For each storm, each kind of write must be acknowledged this often.
_QUOTA = 2
_LEAST_INSIDE_COMMITS = 3
_MOST_EXTRA_STORMS = 10
_UPKEEP = (
    "SELECT sum(files_replaced), sum(snapshots_expired), sum(files_deleted) FROM information_schema.upkeep_history"
)


@dataclass(frozen=True)
class Plan:
    """The run goes on until it has had both so many faults and so many seconds of them."""

    seed: int
    faults: int = 0
    seconds: float = 0
    workers: int = 3


def run(plan: Plan, folder: Path, spark: SparkSession) -> Report:
    """Leaves the processes' logs in `folder`, with `faults.log` and `writes.log`."""
    report = Report(plan.seed)
    history, problems = report.history, report.problems
    with ExitStack() as stack:
        stack.callback(lambda: (folder / "writes.log").write_text("".join(f"{it}\n" for it in history.writes())))
        cluster = stack.enter_context(clusters.start(folder, plan.workers, upkeep.AMONG_FAULTS))
        clients = [stack.enter_context(closing(client_of(node, cluster, history))) for node in cluster.coordinators]
        workload = Workload(cluster, history, plan.seed, problems)
        create_tables(clients[0], workload.schemas[0])
        rows(clients[0], KEEP_NOTHING.format(workload.schemas[0]))
        workload.pipelines.create(clients[0])

        began = time.monotonic()
        with ExitStack() as running:
            workload.start()
            running.callback(workload.stop)
            nemesis = Nemesis(injections.lanes(cluster), plan.seed, folder / "faults.log", problems)
            running.callback(nemesis.stop)
            _storms(plan, nemesis, workload, history, problems)
        report.faults, report.reads, report.seconds = nemesis.struck, workload.reads, time.monotonic() - began

        try:
            for node in [*cluster.etcd.members, *cluster.nodes]:
                node.running()
            for client in clients:
                wait_for_workers(client, len(cluster.workers))
                write_until_acknowledged(client, Kind.MERGE, workload.schemas[-1])
            flow = workload.pipelines
            problems += flow.audit(clients[0], cluster.coordinators[0])
            report.pipelines = (flow.files, flow.messages, flow.openings, flow.consumed)
            [report.upkeep] = rows(clients[0], _UPKEEP)
            rows(clients[0], "ALTER ACCOUNT SET ENABLE_FILE_DELETION = FALSE")
            # A new coordinator does the rest of upkeep, and none of what these have begun is left to disturb the audit.
            for node in cluster.coordinators:
                node.terminate()
            last = clusters.Calve(
                stack, folder / "last.log", clusters.COORDINATOR, cluster.etcd, cluster.s3, upkeep.AFTER_WRITES
            )
            last.start()
            client = stack.enter_context(closing(client_of(last, cluster, history)))
            duck = stack.enter_context(audit.second_reader(folder, cluster.s3))
            auditor = audit.Auditor(client, history, duck)
            for schema in workload.schemas:
                problems += auditor.audit(schema)
            problems += workload.keeper.audit(client, workload.schemas, duck, spark, cluster.s3)
            report.snapshots, report.keepsakes = auditor.snapshots, len(workload.keeper.kept)
            problems += upkeep.let_all_expire(client, workload.schemas, cluster.s3)
            for schema in workload.schemas:
                problems += auditor.audit(schema, every_snapshot=False)
        except (Failure, RuntimeError, TimeoutError) as error:
            problems.append(f"not recovered: {error}")
        problems += cluster.panics()
    return report


def _storms(plan: Plan, nemesis: Nemesis, workload: Workload, history: History, problems: list[str]) -> None:
    """After each storm the faults hold off until the writes have met their quota, however slow the machine is."""
    storms, extra, began = 0, 0, time.monotonic()

    def is_planned() -> bool:
        return len(nemesis.struck) < plan.faults or time.monotonic() - began < plan.seconds

    def has_caught_up() -> bool:
        """The kinds that are behind get the machine to themselves."""
        workload.kinds = [kind for kind in Kind if history.count(Outcome.ACKNOWLEDGED, kind) < storms * _QUOTA]
        return bool(problems) or not workload.kinds

    while not problems and (is_planned() or nemesis.inside_commits < _LEAST_INSIDE_COMMITS):
        is_extra = not is_planned()
        storms, extra = storms + 1, extra + is_extra
        if extra > _MOST_EXTRA_STORMS:
            problems.append(f"too easy: only {nemesis.inside_commits} faults fell inside a commit")
            return
        workload.kinds = list(Kind)
        nemesis.storming.set()
        end = time.monotonic() + _STORM_SECONDS
        while time.monotonic() < end and not problems and (is_extra or is_planned()):
            time.sleep(0.2)
        nemesis.storming.clear()
        try:
            until("the quota", has_caught_up)
        except TimeoutError:
            problems.append(f"rarely acknowledged: {', '.join(kind.value for kind in workload.kinds)}")
