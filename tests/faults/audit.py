"""Compares the tables with the history. Each problem is a line that begins with its class, such as `lost:`."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb

import harness.duck
from faults import recovery
from faults.client import Client
from faults.history import TABLES, TOTAL, Failure, History, Outcome, Write
from harness.services import S3
from harness.waiting import until

Rows = list[tuple[Any, ...]]
_SNAPSHOTS_IN_A_QUERY = 8


def check_read(client: Client, history: History, schema: str) -> list[str]:
    """Reads a schema's tables in one statement, while others may be writing. Raises the statement's `Failure`."""
    promised = [write for write in history.writes(schema) if write.outcome is Outcome.ACKNOWLEDGED or write.was_read]
    found = client.rows(" UNION ALL ".join(f"SELECT '{table}', id, n FROM {schema}.{table}" for table in TABLES))
    state = {table: [row[1:] for row in found if row[0] == table] for table in TABLES}
    return [f"{problem}, in a query of {schema}" for problem in check_state(state, history.writes(schema), promised)]


def check_state(state: dict[str, Rows], writes: list[Write], promised: list[Write]) -> list[str]:
    """Checks all tables of a schema at one moment, by which the `promised` writes had happened."""
    problems = [problem for table in TABLES for problem in check_rows(table, state[table], writes)]
    ids = {table: {key for key, _ in rows} for table, rows in state.items()}
    must_be_there = {write.id for write in promised}
    for write in writes:
        holders = [table for table in write.kind.tables if write.id in ids[table]]
        if not holders:
            if write.id in must_be_there:
                problems.append(f"lost: {write}")
            continue
        write.was_read = True
        if write.outcome is Outcome.FAILED:
            problems.append(f"failed but present: {write}")
        if len(holders) < len(write.kind.tables):
            problems.append(f"torn: {write} is only in {holders[0]}")
    return problems


def check_rows(table: str, rows: Rows, writes: list[Write]) -> Iterator[str]:
    """What holds in any snapshot: each write is there once and whole, or not at all."""
    known = {write.id: write for write in writes if table in write.kind.tables}
    by_id: dict[int, Rows] = defaultdict(list)
    for row in sorted(rows):
        by_id[row[0]].append(row)
    if table == "counters" and rows:
        totals = by_id.pop(TOTAL, [])
        if totals != [(TOTAL, sum(by_id))]:
            yield f"miscounted: the total is {totals}, and its MERGEs add up to {sum(by_id)}"
    for key, found in by_id.items():
        if key not in known:
            yield f"invented: {table} has {found}"
        elif found != known[key].rows:
            is_partial = Counter(found) < Counter(known[key].rows)
            yield f"{'torn' if is_partial else 'doubled'}: {known[key]} has {found} in {table}"


class Auditor:
    """For a cluster whose faults have ended. DuckDB is the second reader, and shares no code with Calve."""

    def __init__(self, client: Client, history: History, duck: duckdb.DuckDBPyConnection) -> None:
        self._client, self._history, self._duck = client, history, duck
        self.snapshots = 0

    def audit(self, schema: str, *, every_snapshot: bool = True) -> list[str]:
        writes = self._history.writes(schema)
        promised = [write for write in writes if write.outcome is Outcome.ACKNOWLEDGED or write.was_read]
        state, locations = until(f"{schema} to come to rest", lambda: self._state_at_rest(schema))
        problems = check_state(state, writes, promised)
        for table, location in locations.items():
            theirs = self._duck.execute("SELECT id, n FROM iceberg_scan(?)", [location]).fetchall()
            if sorted(theirs) != sorted(state[table]):
                problems.append(f"disputed: DuckDB finds other rows in {location}")
            if every_snapshot:
                problems += self._check_snapshots(schema, table, writes)
        return [f"{problem}, in {schema}" for problem in problems]

    def _state_at_rest(self, schema: str) -> tuple[dict[str, Rows], dict[str, str]] | None:
        """A write whose outcome is unknown may land even now, between the reads of two tables."""
        locations = self._locations(schema)
        state = {table: self._rows(f"SELECT id, n FROM {schema}.{table}") for table in TABLES}
        return (state, locations) if locations == self._locations(schema) else None

    def _locations(self, schema: str) -> dict[str, str]:
        calls = (f"SYSTEM$GET_ICEBERG_TABLE_INFORMATION('{schema}.{table}') AS {table}" for table in TABLES)
        [answers] = self._rows(f"SELECT {', '.join(calls)}")
        return {table: json.loads(it)["metadataLocation"] for table, it in zip(TABLES, answers, strict=True)}

    def _check_snapshots(self, schema: str, table: str, writes: list[Write]) -> Iterable[str]:
        parents: dict[int, int] = dict(self._rows(f'SELECT snapshot_id, parent_id FROM {schema}."{table}$snapshots"'))
        ids: dict[int, set[int]] = {}
        for start in range(0, len(parents), _SNAPSHOTS_IN_A_QUERY):
            batch = list(parents)[start : start + _SNAPSHOTS_IN_A_QUERY]
            reads = (f"SELECT {it} AS seen_at, id, n FROM {schema}.{table} AT(SNAPSHOT => {it})" for it in batch)
            try:
                found = self._rows(" UNION ALL ".join(reads))
            except Failure as failure:
                yield f"unreadable: one of the snapshots {batch} of {table}: {failure}"
                continue
            self.snapshots += len(batch)
            for snapshot in batch:
                rows = [row[1:] for row in found if row[0] == snapshot]
                ids[snapshot] = {key for key, _ in rows}
                yield from (f"{problem}, at snapshot {snapshot}" for problem in check_rows(table, rows, writes))
        for snapshot, own in ids.items():
            if gone := ids.get(parents[snapshot], set()) - own:
                yield f"lost: snapshot {snapshot} of {table} lacks its parent's writes {sorted(gone)}"

    def _rows(self, sql: str) -> Rows:
        return recovery.rows(self._client, sql)


@contextmanager
def second_reader(folder: Path, s3: S3) -> Iterator[duckdb.DuckDBPyConnection]:
    with harness.duck.connect(folder / "duckdb") as duck:
        duck.execute(s3.duckdb_secret)
        yield duck
