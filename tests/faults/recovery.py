"""Steps that must succeed sooner or later. On a busy machine etcd can hold an election with no help from a test."""

from collections.abc import Callable
from typing import Any, TypeVar

from faults.client import Client
from faults.cluster import Calve, Cluster
from faults.history import Failure, History, Kind, Outcome, Write
from harness.waiting import until

T = TypeVar("T")


def client_of(node: Calve, cluster: Cluster, history: History) -> Client:
    return Client(history, cluster.s3, lambda: node, node.name)


def despite_outages(what: str, step: Callable[[], T]) -> T:
    """For a step that is safe to repeat."""

    def attempt() -> list[T]:
        try:
            return [step()]
        except Failure as failure:
            if failure.code not in ("UNAVAILABLE", "UNKNOWN"):
                raise
            return []

    return until(what, attempt, pause=0.3)[0]


def create_tables(client: Client, schema: str) -> None:
    despite_outages(f"the tables of {schema}", lambda: client.create_tables(schema))


def rows(client: Client, sql: str) -> list[tuple[Any, ...]]:
    return despite_outages(f"an answer to {sql}", lambda: client.rows(sql))


def wait_for_workers(client: Client, count: int) -> None:
    until(f"{count} workers", lambda: len(rows(client, "SHOW WORKERS")) == count, pause=0.5)


def write_until_acknowledged(client: Client, kind: Kind, schema: str) -> list[Write]:
    """Gives the writes that went wrong first."""
    writes: list[Write] = []

    def attempt() -> bool:
        writes.append(client.write(kind, schema))
        return writes[-1].outcome is Outcome.ACKNOWLEDGED

    try:
        until(f"an acknowledged {kind.value}", attempt, pause=0.3)
    except TimeoutError as error:
        raise TimeoutError(f"{error}; the last was {writes[-1]}") from None
    return writes[:-1]
