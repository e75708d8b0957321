"""The clients that write and read while the faults fall."""

import random
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from faults.audit import check_read
from faults.client import Client
from faults.cluster import Calve, Cluster
from faults.crew import Crew
from faults.history import Failure, History, Kind, Outcome
from faults.pipelines import Pipelines
from faults.upkeep import Keeper

# MERGEs need a rival, a transaction is long enough for most to meet a fault, and a job may wait out a lease.
_WRITERS = [*Kind, Kind.MERGE, Kind.TRANSACTION, Kind.JOB]
_DEADLINE_SECONDS = 60
# Reading every snapshot of a table takes time with the square of its commits, so the writers move on to new tables.
_WRITES_TO_A_SCHEMA = 40
KEEP_NOTHING = "ALTER SCHEMA {} SET DATA_RETENTION_TIME_IN_DAYS = 0"


class Workload:
    def __init__(self, cluster: Cluster, history: History, seed: int, problems: list[str]) -> None:
        self.schemas, self.reads, self.keeper = ["s0"], 0, Keeper(history)
        self.pipelines = Pipelines(cluster.s3)
        # The kinds of write whose clients are at work.
        self.kinds = list(Kind)
        self._cluster, self._history, self._seed, self._problems = cluster, history, seed, problems
        self._crew = Crew(problems)
        self._clients: list[Client] = []

    def start(self) -> None:
        """The first of `schemas` must exist."""
        for number, kind in enumerate(_WRITERS):
            self._crew.repeat(f"writer {number} ({kind.value})", partial(self._write, self._new_client(), kind))
        self._crew.repeat("the reader", partial(self._read, self._new_client()))
        self._crew.repeat("the maker of tags and clones", partial(self._keep, self._new_client()))
        self._crew.repeat("the maker of tables", partial(self._move_on, self._new_client()))
        choose = partial(self._choose, random.Random(f"{self._seed}/channel"))
        steps: dict[str, Callable[[], object]] = {
            "the writer of files": self.pipelines.put_file,
            "the channel's client": partial(self.pipelines.stream, choose),
            "the stream's consumer": partial(self.pipelines.consume, self._new_client()),
        }
        for name, step in steps.items():
            self._crew.repeat(name, partial(self._then_rest, step))

    def stop(self) -> None:
        self._crew.stop()
        self.pipelines.close()
        for client in self._clients:
            client.close()

    def _new_client(self) -> Client:
        seed = f"{self._seed}/client {len(self._clients)}"
        choose = partial(self._choose, random.Random(seed))
        self._clients.append(Client(self._history, self._cluster.s3, choose, seed, _DEADLINE_SECONDS))
        return self._clients[-1]

    def _choose(self, chance: random.Random) -> Calve:
        """Otherwise every client would soon be waiting for the one coordinator that is paused."""
        coordinators = self._cluster.coordinators
        return chance.choice([node for node in coordinators if node.is_serving] or coordinators)

    def _write(self, client: Client, kind: Kind) -> None:
        if kind in self.kinds:
            client.write(kind, self.schemas[-1])
        self._crew.stopping.wait(0.3)

    def _then_rest(self, step: Callable[[], object]) -> None:
        step()
        self._crew.stopping.wait(1)

    def _read(self, client: Client) -> None:
        try:
            self._problems += check_read(client, self._history, self.schemas[-1])
            self.reads += 1
        except Failure as failure:
            # A download that the proxy broke says nothing against the file.
            if failure.code == "DATA_LOSS" and "HTTP error" not in failure.message:
                self._problems.append(f"unreadable: {failure}")
        self._crew.stopping.wait(2)

    def _keep(self, client: Client) -> None:
        self.keeper.keep(client, self.schemas[-1])
        self._crew.stopping.wait(4)

    def _move_on(self, client: Client) -> None:
        writes = self._history.writes(self.schemas[-1])
        if sum(write.outcome is not Outcome.FAILED for write in writes) >= _WRITES_TO_A_SCHEMA:
            with suppress(Failure):
                client.create_tables(schema := f"s{len(self.schemas)}")
                # The others keep their history, so that the audit has every snapshot of those to read.
                if len(self.schemas) % 2 == 0:
                    client.rows(KEEP_NOTHING.format(schema))
                self.schemas.append(schema)
        self._crew.stopping.wait(1)
