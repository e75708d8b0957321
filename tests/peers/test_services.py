"""etcd and the object store fail. Calve retries or names the service, and then works again with no restart."""

import sys
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial

import pytest

from faults import audit, etcd_proxy, jobs, recovery, s3_proxy
from faults import cluster as clusters
from faults.history import Failure, History, Kind, Outcome
from faults.s3_proxy import Mishap
from faults.sql import Session
from harness.process import PATIENCE_SECONDS
from harness.waiting import until
from people import new_name

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="a restarted server's port is held in Linux's way")

ETCD, BUCKET = "etcd at http://", "s3://calve/warehouse"


class Site:
    """New tables on the module's cluster. `client` uses the coordinator `node`, and `other` the second one."""

    def __init__(self, stack, cluster, duck):
        self.cluster, self.node, self.schema, self.history = cluster, cluster.coordinators[0], new_name(), History()
        clients = [recovery.client_of(node, cluster, self.history) for node in cluster.coordinators]
        self.client, self.other = (stack.enter_context(closing(client)) for client in clients)
        self.auditor = audit.Auditor(self.other, self.history, duck)
        self.pool = stack.enter_context(ThreadPoolExecutor())
        self.query = f"SELECT id, n FROM {self.schema}.events"
        recovery.create_tables(self.client, self.schema)

    def write(self, kind=Kind.INSERT):
        return self.client.write(kind, self.schema)

    def succeed(self, kind=Kind.INSERT):
        """Only etcd may stand in the way, as during an election."""
        for write in recovery.write_until_acknowledged(self.client, kind, self.schema):
            assert is_due_to_etcd(write.failure), write

    def query_failure(self):
        with pytest.raises(Failure) as raised:
            self.client.rows(self.query)
        return raised.value

    def storage(self, mishap, nodes=None, **options):
        return s3_proxy.failing((node.to_s3 for node in nodes or self.cluster.nodes), mishap, **options)

    @contextmanager
    def caught(self, start):
        """Gives the future of `start`, and the commit that it leads to."""
        with etcd_proxy.trap([self.node.to_etcd]) as trap:
            futures = []

            def attempt():
                if not futures or futures[-1].done():
                    futures.append(self.pool.submit(start))
                return trap.wait(1)

            commit = until("a commit", attempt)
            yield futures[-1], commit

    def problems_once_recovered(self):
        recovery.wait_for_workers(self.client, len(self.cluster.workers))
        self.succeed()
        return self.auditor.audit(self.schema, every_snapshot=False) + self.cluster.panics()


def is_due_to_etcd(failure):
    """An outage of etcd can also cost workers and jobs their leases."""
    names_a_lease = any(holder in failure.message for holder in ("worker", "job")) and BUCKET not in failure.message
    return ETCD in failure.message or (failure.code in ("UNAVAILABLE", "JOB_FAILED") and names_a_lease)


def past_etcd(attempt):
    """The first failure of `attempt` that an election did not cause."""

    def fail():
        failure = attempt()
        assert failure is not None
        return None if is_due_to_etcd(failure) else failure

    return until("a failure that is not etcd's", fail, pause=0.5)


def assert_outage(failure, service):
    assert failure is not None
    assert (failure.code, failure.is_definite) == ("UNAVAILABLE", True), failure
    assert service in failure.message


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    folder = tmp_path_factory.mktemp("services")
    with clusters.start(folder) as cluster, audit.second_reader(folder, cluster.s3) as duck:
        yield cluster, duck


@pytest.fixture
def site(stage):
    with ExitStack() as stack:
        site = Site(stack, *stage)
        recovery.wait_for_workers(site.client, len(site.cluster.workers))
        site.succeed()
        yield site


def test_writes_go_on_when_etcd_loses_its_leader(site):
    leader = site.cluster.etcd.leader()
    leader.kill()
    try:
        assert site.problems_once_recovered() == []
    finally:
        leader.start()


def test_etcd_is_named_while_it_is_down_and_used_again_after_its_restart(site):
    site.cluster.etcd.kill()
    try:
        failures = [site.query_failure(), *(site.write(kind).failure for kind in (Kind.INSERT, Kind.JOB))]
    finally:
        site.cluster.etcd.start()
    for failure in failures:
        assert_outage(failure, ETCD)
    site.succeed(Kind.JOB)
    assert site.problems_once_recovered() == []


def test_a_compaction_ends_only_the_transactions_that_began_before_it(site):
    with site.other.session() as session:
        session.update("BEGIN")
        session.rows(site.query)
        site.succeed()
        site.cluster.etcd.compact()
        with pytest.raises(Failure, match=r"ABORTED: .*no longer keeps"):
            session.rows(f"SELECT * FROM {site.schema}.debits")
        session.update("ROLLBACK")
    site.succeed(Kind.TRANSACTION)
    assert site.problems_once_recovered() == []


def test_workers_that_were_cut_off_from_etcd_join_again(site):
    with ExitStack() as partition:
        for node in (site.node, *site.cluster.workers):
            partition.enter_context(node.to_etcd.gate.shut(silently=False))
        assert_outage(site.write().failure, ETCD)
        recovery.wait_for_workers(site.other, 0)
    assert site.problems_once_recovered() == []


def test_a_write_is_not_called_failed_when_etcd_goes_just_after_its_commit(site):
    as_queries, as_updates = [Kind.TRANSACTION], [Kind.MERGE, Kind.INGEST, Kind.REST, Kind.TRANSACTION]
    for share, kinds in ((1, as_queries), (0, as_updates)):
        site.client.share_as_queries = share
        for kind in kinds:
            gate = site.node.to_etcd.gate
            with site.caught(partial(site.write, kind)) as (write, commit), gate.shut(silently=False):
                commit.deliver()
                commit.answer()
                wait([write], timeout=2)
            write.result()
    assert site.problems_once_recovered() == []


def test_a_write_is_not_called_failed_when_etcd_is_gone_as_its_result_is_fetched(site):
    site.client.share_as_queries = 1
    with site.caught(site.write) as (write, commit), site.node.to_etcd.gate.shut(silently=False):
        commit.deliver()
        commit.answer()
        write.result()
    assert site.problems_once_recovered() == []


def test_a_client_that_connects_during_an_outage_gets_a_real_transaction_or_an_error(site):
    table = f"{site.schema}.debits"
    with suppress(Failure):
        with site.node.to_etcd.gate.shut(silently=False):
            session = Session(site.node.url, PATIENCE_SECONDS)
        with closing(session):
            for statement in ("BEGIN", f"INSERT INTO {table} VALUES (1, 1)", "ROLLBACK"):
                session.update(statement)
    assert recovery.rows(site.other, f"SELECT * FROM {table}") == []


@pytest.mark.parametrize("mishap", [Mishap.THROTTLE, Mishap.CUT_BODY, Mishap.LOST_REPLY], ids=lambda it: it.value)
def test_a_passing_fault_of_the_storage_is_retried(site, mishap):
    for kind in (Kind.MERGE, Kind.INGEST):
        site.succeed(kind)
        with site.storage(mishap, times=2) as spell:
            site.succeed(kind)
        assert spell.has_hit.is_set(), kind
    assert site.problems_once_recovered() == []


def test_storage_that_keeps_throttling_is_named(site):
    with site.storage(Mishap.THROTTLE):
        ingest = site.pool.submit(past_etcd, lambda: site.other.write(Kind.INGEST, site.schema).failure)
        failures = [past_etcd(lambda: site.write().failure), past_etcd(site.query_failure), ingest.result()]
    for failure in failures:
        assert_outage(failure, BUCKET)
    assert site.problems_once_recovered() == []


def test_a_file_that_always_breaks_off_gives_an_error_and_no_short_result(site):
    with site.storage(Mishap.CUT_BODY, site.cluster.workers):
        failure = past_etcd(site.query_failure)
    assert_outage(failure, BUCKET)
    assert site.problems_once_recovered() == []


def test_a_stalled_request_holds_up_only_its_own_statement(site):
    with site.storage(Mishap.STALL, [site.node], within="/counters.") as spell:
        stalled = site.pool.submit(site.succeed, Kind.MERGE)
        until("a request to stall", spell.has_hit.is_set)
        with closing(recovery.client_of(site.node, site.cluster, site.history)) as second:
            recovery.write_until_acknowledged(second, Kind.INSERT, site.schema)
        assert not stalled.done()
    stalled.result()
    assert site.problems_once_recovered() == []


def test_a_paused_coordinator_whose_job_was_taken_over_commits_nothing_when_it_wakes(site):
    write, successor = site.history.begin(Kind.JOB, site.schema), site.cluster.coordinators[1]

    def submit():
        recovery.despite_outages("a job", lambda: jobs.submit(site.node.url, write))

    with site.caught(submit) as (_, commit), site.node.paused():
        job = recovery.despite_outages("the job's end", lambda: jobs.watch(successor.url, write))
        write.outcome = Outcome.ACKNOWLEDGED
        assert (job.state, job.rows) == (jobs.SUCCEEDED, len(write.rows))
        assert job.attempts > 1
        assert not commit.deliver()
        commit.answer()
    # The next write to the table queues behind whatever the woken coordinator does about its commit.
    assert site.problems_once_recovered() == []
    assert recovery.despite_outages("the job", lambda: jobs.watch(site.node.url, write)) == job
