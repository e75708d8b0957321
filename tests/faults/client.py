"""One application: it makes each kind of write, and records what it was told."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import pyarrow as pa

from faults import jobs, rest
from faults.history import TABLES, TOTAL, Failure, History, Kind, Outcome, Write
from faults.sql import Session
from harness.process import PATIENCE_SECONDS
from harness.services import S3
from harness.waiting import until

# How often a call is made that the manual says is safe to repeat.
_TRIES = 3
_IDLE_SECONDS = 30


class Coordinator(Protocol):
    @property
    def url(self) -> str: ...

    @property
    def http(self) -> str: ...


class Client:
    """For one thread. `choose` is its load balancer."""

    def __init__(
        self, history: History, s3: S3, choose: Callable[[], Coordinator], seed: str, deadline: float = PATIENCE_SECONDS
    ) -> None:
        self._history, self._s3, self._choose = history, s3, choose
        self._chance, self._deadline = random.Random(seed), deadline
        self._sessions: dict[str, Session] = {}
        self._catalogs: dict[str, rest.Catalog] = {}
        # The share of SQL writes that take the query path, which has more calls than an update.
        self.share_as_queries = 0.5
        # Errors that a repeat made up for.
        self.overcome: list[Failure] = []

    def write(self, kind: Kind, schema: str) -> Write:
        write = self._history.begin(kind, schema)
        try:
            self._perform(write)
        except Failure as failure:
            write.failure, write.outcome = failure, Outcome.FAILED if failure.is_definite else Outcome.UNKNOWN
        else:
            write.outcome = Outcome.ACKNOWLEDGED
        return write

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        with self.session() as session:
            return session.rows(sql)

    def create_tables(self, schema: str) -> None:
        """Can be repeated after a failure."""
        # PyIceberg writes only version 2.
        versions = {table: 2 if table == "events" else self._chance.choice([2, 3]) for table in TABLES}
        with self.session() as session:
            session.update(f"CREATE SCHEMA IF NOT EXISTS {schema}")
            for table, version in versions.items():
                columns = f"(id BIGINT, n BIGINT) ICEBERG_VERSION = {version}"
                session.update(f"CREATE TABLE IF NOT EXISTS {schema}.{table} {columns}")

    @contextmanager
    def session(self) -> Iterator[Session]:
        """A session that has failed is not used again, since it may be in a transaction."""
        url = self._choose().url
        try:
            if url not in self._sessions:
                with _before_the_commit():
                    self._sessions[url] = Session(url, self._deadline)
                    self._sessions[url].update("SET distribute = 'always'")
                    # One that a fault leaves open holds every file until then.
                    self._sessions[url].update(f"SET TRANSACTION_IDLE_TIMEOUT_IN_SECONDS = {_IDLE_SECONDS}")
            yield self._sessions[url]
        except Failure:
            if url in self._sessions:
                self._sessions.pop(url).close()
            raise

    def catalog(self) -> rest.Catalog:
        http = self._choose().http
        if http not in self._catalogs:
            self._catalogs[http] = rest.Catalog(http, self._s3, self._deadline)
        return self._catalogs[http]

    def close(self) -> None:
        while self._sessions:
            self._sessions.popitem()[1].close()
        while self._catalogs:
            self._catalogs.popitem()[1].close()

    def _perform(self, write: Write) -> None:
        if write.kind is Kind.JOB:
            return self._job(write)
        if write.kind is Kind.REST:
            return self.catalog().append(write.schema, "events", _arrow(write))
        with self.session() as session:
            run = session.rows if self._chance.random() < self.share_as_queries else session.update
            match write.kind:
                case Kind.INSERT:
                    run(_insert(write, "events"))
                case Kind.INGEST:
                    session.append(write.schema, "events", _arrow(write))
                case Kind.MERGE:
                    run(_merge(write))
                case Kind.TRANSACTION:
                    with _before_the_commit():
                        for statement in ("BEGIN", _insert(write, "debits"), _insert(write, "credits")):
                            run(statement)
                    self._commit(run)

    def _commit(self, run: Callable[[str], object]) -> None:
        """Sends COMMIT again after UNKNOWN or UNAVAILABLE, which a broken connection gives too."""
        is_in_doubt = False
        for left in reversed(range(_TRIES)):
            try:
                run("COMMIT")
                return
            except Failure as failure:
                # Only this speaks of the transaction as a whole. Any other error is about the one call.
                if failure.code == "ABORTED":
                    raise
                is_in_doubt |= not failure.is_definite
                if not left or failure.code not in ("UNKNOWN", "UNAVAILABLE"):
                    raise Failure(failure.code, failure.message, is_definite=not is_in_doubt) from failure
                self.overcome.append(failure)

    def _job(self, write: Write) -> None:
        # A submission whose answer was lost may yet arrive, and would run a failed job again.
        is_in_doubt = False
        for left in reversed(range(_TRIES)):
            try:
                jobs.submit(self._choose().url, write, self._deadline)
                break
            except Failure as failure:
                is_in_doubt |= not failure.is_definite
                if failure.is_definite or not left:
                    raise Failure(failure.code, failure.message, is_definite=not is_in_doubt) from failure
                self.overcome.append(failure)
        job = until(f"the end of {write}", lambda: self._watch(write))
        if job.state != jobs.SUCCEEDED:
            raise Failure("JOB_FAILED", job.error, is_definite=not is_in_doubt)
        if job.rows != len(write.rows):
            raise RuntimeError(f"{write} reports {job.rows} rows")

    def _watch(self, write: Write) -> Any:
        try:
            return jobs.watch(self._choose().url, write, self._deadline)
        except Failure as failure:
            if failure.code == "NOT_FOUND":
                raise RuntimeError(f"{write} was accepted, and is gone: {failure}") from failure
            self.overcome.append(failure)
            return None


@contextmanager
def _before_the_commit() -> Iterator[None]:
    """However these calls fail, the client has not asked for anything to be committed."""
    try:
        yield
    except Failure as failure:
        raise Failure(failure.code, failure.message, is_definite=True) from failure


def _arrow(write: Write) -> pa.Table:
    return pa.table({"id": [key for key, _ in write.rows], "n": [n for _, n in write.rows]})


def _insert(write: Write, table: str) -> str:
    return f"INSERT INTO {write.schema}.{table} VALUES {', '.join(map(str, write.rows))}"


def _merge(write: Write) -> str:
    return (
        f"MERGE INTO {write.schema}.counters t USING (VALUES ({TOTAL}, {write.id}), ({write.id}, 1)) s (id, n)"
        " ON t.id = s.id WHEN MATCHED THEN UPDATE SET n = t.n + s.n WHEN NOT MATCHED THEN INSERT VALUES (s.id, s.n)"
    )
