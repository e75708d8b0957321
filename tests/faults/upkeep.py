"""What upkeep must leave of a run's tables: the tags and clones made among the faults, and at last nothing else."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import duckdb
from pyspark.sql import SparkSession

import harness.spark
from faults import recovery
from faults.audit import Rows, check_rows
from faults.client import Client
from faults.history import TABLES, Failure, History, Outcome
from harness.process import upkeep
from harness.services import S3
from harness.storage import Storage, folder_of
from harness.waiting import until

# No write of PyIceberg's, which Calve cannot see, may outlast the age of orphans.
AMONG_FAULTS = upkeep(delay="500ms", orphan_age="15m")
AFTER_WRITES = upkeep(delay="200ms", orphan_age="1s")


@dataclass(frozen=True)
class Keepsake:
    """A tag or a clone of `table`, and the writes that it must hold."""

    schema: str
    table: str
    name: str
    is_clone: bool
    promised: set[int]


class Keeper:
    def __init__(self, history: History) -> None:
        self._history, self._tries = history, 0
        self.kept: list[Keepsake] = []

    def keep(self, client: Client, schema: str) -> None:
        self._tries += 1
        table, name, is_clone = TABLES[self._tries // 2 % len(TABLES)], f"kept{self._tries}", self._tries % 2 == 0
        writes = (it for it in self._history.writes(schema) if table in it.kind.tables)
        promised = {it.id for it in writes if it.outcome is Outcome.ACKNOWLEDGED}
        tag, clone = (
            f"ALTER TABLE {schema}.{table} CREATE TAG {name}",
            f"CREATE TABLE {schema}.{name} CLONE {schema}.{table}",
        )
        with suppress(Failure):
            if promised:
                client.rows(clone if is_clone else tag)
                self.kept.append(Keepsake(schema, table, name, is_clone, promised))

    def audit(
        self, client: Client, schemas: list[str], duck: duckdb.DuckDBPyConnection, spark: SparkSession, s3: S3
    ) -> Iterator[str]:
        """Nothing may be deleted meanwhile."""

        def rows_at(table: str, snapshot: int) -> Rows:
            return sorted(recovery.rows(client, f"SELECT id, n FROM {table} AT(SNAPSHOT => {snapshot})"))

        def disputes(location: str, snapshot: int, rows: Rows, what: object) -> Iterator[str]:
            scan = "SELECT id, n FROM iceberg_scan(?, snapshot_from_id => ?)"
            frame = spark.read.format("iceberg").option("snapshot-id", snapshot).load(location)
            theirs: dict[str, Rows] = {
                "DuckDB": duck.execute(scan, [location, snapshot]).fetchall(),
                "Spark": list(map(tuple, frame.collect())),
            }
            return (f"disputed: {name} finds other rows in {what}" for name, it in theirs.items() if sorted(it) != rows)

        tables = {table: _location(client, table) for table in _tables(schemas)}
        locations = [_location(client, f"{it.schema}.{it.name if it.is_clone else it.table}") for it in self.kept]
        harness.spark.mirror(spark, s3, s3.bucket)
        for kept, location in zip(self.kept, locations, strict=True):
            table = f"{kept.schema}.{kept.name if kept.is_clone else kept.table}"
            snapshot = Storage(s3).metadata(location)["refs"]["main" if kept.is_clone else kept.name]["snapshot-id"]
            rows = rows_at(table, snapshot)
            yield from (f"{it}, in {kept}" for it in check_rows(kept.table, rows, self._history.writes(kept.schema)))
            if lost := kept.promised - {key for key, _ in rows}:
                yield f"lost: {kept} lacks the writes {sorted(lost)}"
            yield from disputes(location, snapshot, rows, kept)
        for table, location in tables.items():
            for snapshot in (it["snapshot-id"] for it in Storage(s3).metadata(location).get("snapshots", [])):
                yield from disputes(location, snapshot, rows_at(table, snapshot), f"snapshot {snapshot} of {table}")


def _tables(schemas: list[str]) -> list[str]:
    return [f"{schema}.{table}" for schema in schemas for table in TABLES]


def _location(client: Client, table: str) -> str:
    [(information,)] = recovery.rows(client, f"SELECT SYSTEM$GET_ICEBERG_TABLE_INFORMATION('{table}')")
    return str(json.loads(information)["metadataLocation"])


def let_all_expire(client: Client, schemas: list[str], s3: S3) -> Iterator[str]:
    """Afterwards each table has one snapshot, and its folder just the files that it names."""
    storage, tables = Storage(s3), _tables(schemas)
    for schema, name in recovery.rows(client, "SELECT table_schema, table_name FROM information_schema.tables"):
        if name.startswith("kept"):
            recovery.rows(client, f"DROP TABLE IF EXISTS {schema}.{name}")
    for table in tables:
        for (name,) in recovery.rows(client, f"SELECT name FROM {table}$refs WHERE name <> 'main'"):
            recovery.rows(client, f"ALTER TABLE {table} DROP TAG IF EXISTS {name}")
    for schema in schemas:
        recovery.rows(client, f"ALTER SCHEMA {schema} SET DATA_RETENTION_TIME_IN_DAYS = 0")
    recovery.rows(client, "ALTER ACCOUNT UNSET ENABLE_FILE_DELETION")

    amiss: dict[str, object] = {}

    def is_bare(table: str) -> bool:
        location = _location(client, table)
        with suppress(FileNotFoundError):
            amiss[table] = storage.stored(folder_of(location)) ^ storage.referenced(location)
            return not amiss[table] and len(storage.metadata(location).get("snapshots", [])) <= 1
        return False

    for table in tables:
        try:
            until(table, partial(is_bare, table), pause=0.5)
        except TimeoutError:
            yield f"untidy: {table} has old snapshots, or it and its folder differ in {amiss.get(table)}"
            return
