"""One run: faults among writes, then recovery, then the audit."""

import time
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from faults import audit, injections
from faults import cluster as clusters
from faults.history import Failure, History, Kind, Outcome
from faults.nemesis import Nemesis
from faults.recovery import client_of, create_tables, wait_for_workers, write_until_acknowledged
from faults.report import Report
from faults.workload import Workload
from harness.waiting import until

_STORM_SECONDS = 25
# For each storm, each kind of write must be acknowledged this often.
_QUOTA = 2
_LEAST_INSIDE_COMMITS = 3
_MOST_EXTRA_STORMS = 10


@dataclass(frozen=True)
class Plan:
    """The run goes on until it has had both so many faults and so many seconds of them."""

    seed: int
    faults: int = 0
    seconds: float = 0
    workers: int = 3


def run(plan: Plan, folder: Path) -> Report:
    """Leaves the processes' logs in `folder`, with `faults.log` and `writes.log`."""
    report = Report(plan.seed)
    history, problems = report.history, report.problems
    with ExitStack() as stack:
        stack.callback(lambda: (folder / "writes.log").write_text("".join(f"{it}\n" for it in history.writes())))
        cluster = stack.enter_context(clusters.start(folder, plan.workers))
        clients = [stack.enter_context(closing(client_of(node, cluster, history))) for node in cluster.coordinators]
        workload = Workload(cluster, history, plan.seed, problems)
        create_tables(clients[0], workload.schemas[0])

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
            auditor = audit.Auditor(clients[0], history, stack.enter_context(audit.second_reader(folder, cluster.s3)))
            for schema in workload.schemas:
                problems += auditor.audit(schema)
            report.snapshots = auditor.snapshots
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
