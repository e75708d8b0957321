"""Clients that do every kind of work on tables of their own, and expect no error but "busy"."""

import random
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from faults.audit import check_read
from faults.client import Client
from faults.crew import Crew
from faults.history import Failure, History, Kind
from harness.calve import Cluster, Server
from harness.waiting import until

_NUMBERS = 100_000


class Mix:
    def __init__(self, cluster: Cluster, coordinators: list[Server], clients: int) -> None:
        self.history = History()
        self.schemas = [f"client{number}" for number in range(clients)]
        self.done: Counter[str] = Counter()
        self.busy: Counter[str] = Counter()
        self.problems: list[str] = []
        self._cluster, self._coordinators, self._lock = cluster, coordinators, threading.Lock()
        self._actions: dict[str, Callable[[Client, str], None]] = {
            **{kind.value: partial(self._write, kind) for kind in Kind},
            "own tables": self._read_own_tables,
            "join": self._join,
            "rest load": self._load_over_rest,
            "abandoned result": self._abandon,
        }

    def new_client(self, number: int) -> Client:
        coordinator = self._coordinators[number % len(self._coordinators)]
        return Client(self.history, self._cluster.s3, lambda: coordinator, str(number))

    def create_tables(self) -> None:
        client = self.new_client(0)
        client.rows(f"CREATE TABLE numbers AS SELECT value AS n FROM generate_series(1, {_NUMBERS})")
        for schema in self.schemas:
            client.create_tables(schema)
        client.close()

    def work(self, seconds: float) -> None:
        """Goes on past `seconds` until each action has succeeded, or there is a problem. Then all clients leave."""
        crew, before = Crew(self.problems), self.done.copy()
        clients = [self.new_client(number) for number in range(len(self.schemas))]
        for client, schema in zip(clients, self.schemas, strict=True):
            crew.repeat(schema, partial(self._step, client, schema, random.Random(schema), [], crew.stopping))
        try:
            with suppress(TimeoutError):
                until("a problem", lambda: self.problems, seconds)
            until(
                "each action to succeed",
                lambda: bool(self.problems) or all(self.done[it] > before[it] for it in self._actions),
            )
        finally:
            crew.stop()
        for client in clients:
            client.close()

    def _step(
        self, client: Client, schema: str, chance: random.Random, deck: list[str], stopping: threading.Event
    ) -> None:
        if not deck:
            deck += chance.sample(list(self._actions), len(self._actions))
        action, failures = deck.pop(), []
        try:
            self._actions[action](client, schema)
        except Failure as failure:
            failures.append(failure)
        with self._lock:
            (self.busy if failures else self.done)[action] += 1
            self.problems += [f"{action} failed: {it}" for it in [*failures, *client.overcome] if not _is_busy(it)]
        client.overcome.clear()
        if failures:
            stopping.wait(chance.uniform(0.1, 1))

    def _write(self, kind: Kind, client: Client, schema: str) -> None:
        if failure := client.write(kind, schema).failure:
            raise failure

    def _read_own_tables(self, client: Client, schema: str) -> None:
        self.problems.extend(check_read(client, self.history, schema))

    def _join(self, client: Client, _schema: str) -> None:
        found = client.rows("SELECT a.n % 2, count(*) FROM numbers a JOIN numbers b USING (n) GROUP BY 1 ORDER BY 1")
        if found != [(0, _NUMBERS // 2), (1, _NUMBERS // 2)]:
            self.problems.append(f"wrong answer: {found}")

    def _load_over_rest(self, client: Client, schema: str) -> None:
        client.catalog().load(schema, "events")

    def _abandon(self, client: Client, _schema: str) -> None:
        """The result is far larger than any buffer, so the workers are still at it when the client leaves."""
        with client.session() as session, session.cursor() as cursor:
            cursor.execute("SELECT a.n, b.n AS m FROM numbers a JOIN numbers b ON a.n % 10 = b.n % 10")
            cursor.fetchone()


def _is_busy(failure: Failure) -> bool:
    return failure.code == "RESOURCE_EXHAUSTED" and failure.message.startswith("the server is busy")
