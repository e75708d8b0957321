"""Every write that was attempted, and what its client was told.

All tables have the columns `id` and `n`. A write adds the rows `(id, 0)` to `(id, ROWS - 1)` to each of its tables. A
MERGE instead adds 1 to the row of its own id and its id to the row `TOTAL`, so a repeat or a lost update shows in `n`.
"""

import threading
from dataclasses import dataclass
from enum import Enum

ROWS = 4
TOTAL = 0
TABLES = ("events", "counters", "debits", "credits")


class Kind(Enum):
    INSERT = "insert"
    INGEST = "ingest"
    MERGE = "merge"
    TRANSACTION = "transaction"
    JOB = "job"
    REST = "rest"

    @property
    def tables(self) -> tuple[str, ...]:
        return {Kind.MERGE: ("counters",), Kind.TRANSACTION: ("debits", "credits")}.get(self, ("events",))


class Outcome(Enum):
    ACKNOWLEDGED = "acknowledged"
    FAILED = "failed"
    UNKNOWN = "unknown"


@dataclass
class Failure(Exception):
    """An error as a client sees it. One that is definite promises that the write did not happen and never will."""

    code: str
    message: str
    is_definite: bool

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


@dataclass
class Write:
    id: int
    kind: Kind
    schema: str
    # None while it runs.
    outcome: Outcome | None = None
    failure: Failure | None = None
    # Whether a query has returned its rows.
    was_read: bool = False

    @property
    def rows(self) -> list[tuple[int, int]]:
        return [(self.id, 1)] if self.kind is Kind.MERGE else [(self.id, n) for n in range(ROWS)]

    def __str__(self) -> str:
        outcome = self.outcome.value if self.outcome else "running"
        return f"{self.kind.value} {self.id} ({outcome}{f' with {self.failure}' if self.failure else ''})"


class History:
    def __init__(self) -> None:
        self._writes: list[Write] = []
        self._lock = threading.Lock()

    def begin(self, kind: Kind, schema: str) -> Write:
        with self._lock:
            self._writes.append(Write(len(self._writes) + 1, kind, schema))
            return self._writes[-1]

    def writes(self, schema: str | None = None) -> list[Write]:
        with self._lock:
            return [write for write in self._writes if schema in (None, write.schema)]

    def count(self, outcome: Outcome, kind: Kind | None = None) -> int:
        return sum(write.outcome is outcome and kind in (None, write.kind) for write in self.writes())
