"""A table on local disk: its files, commits and metadata."""

import itertools
import json
import uuid
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.schema import Schema, prune_columns
from pyiceberg.transforms import parse_transform
from pyiceberg.typedef import TableVersion
from pyiceberg.types import NestedField

from harness.generator import formats, manifests, metrics
from harness.generator.manifests import ADDED, DATA, DELETED, EQUALITY_DELETES, EXISTING, POSITION_DELETES, Entry, File
from harness.generator.schemas import Rows, column, to_arrow

POSITIONS = Schema(
    column(2147483546, "file_path", "string", required=True), column(2147483545, "pos", "long", required=True)
)
START_MS = 1_700_000_000_000


class Table:
    """Writing a file does not add it to the table: `commit` does. Each change writes a new metadata file."""

    def __init__(
        self,
        folder: Path,
        *columns: NestedField,
        version: TableVersion = 2,
        partition_by: Sequence[tuple[str, str]] = (),
        properties: Mapping[str, str] | None = None,
        block_records: int = formats.AVRO_BLOCK_RECORDS,
    ) -> None:
        """`partition_by` has pairs of a column and a transform, such as `("id", "bucket[4]")`."""
        for part in ("data", "metadata"):
            (folder / part).mkdir(parents=True)
        self.folder = folder
        self.version = version
        self.properties = dict(properties or {})
        self.schemas = [Schema(*columns)]
        self.specs: list[manifests.Spec] = []
        self.snapshots: list[dict[str, Any]] = []
        self.sequence = 0
        # Those of the current snapshot: what the manifest list says of each, and its live entries.
        self.manifests: list[tuple[dict[str, Any], list[Entry]]] = []
        self._block_records = block_records
        self._uuid = str(uuid.uuid4())
        self._next_row_id = 0
        self._partition_ids: dict[tuple[int, str], int] = {}
        self._numbers = itertools.count(1)
        self._saves = 0
        self.repartition(*partition_by)

    @property
    def schema(self) -> Schema:
        return self.schemas[-1]

    @property
    def location(self) -> Path:
        """The newest metadata file."""
        return self.folder / "metadata" / f"v{self._saves}.metadata.json"

    @property
    def scan(self) -> str:
        """The table in a FROM clause, of Calve or of DuckDB."""
        return f"iceberg_scan('{self.location}')"

    def evolve(self, *columns: NestedField) -> None:
        self.schemas.append(Schema(*columns, schema_id=len(self.schemas)))
        self.save()

    def repartition(self, *partition_by: tuple[str, str]) -> None:
        fields = []
        for name, transform in partition_by:
            source = self.schema.find_field(name).field_id
            field_id = self._partition_ids.setdefault((source, transform), 1000 + len(self._partition_ids))
            fields.append(PartitionField(source, field_id, parse_transform(transform), f"p{field_id}"))
        self.specs.append(manifests.Spec(PartitionSpec(*fields, spec_id=len(self.specs)), self.schema))
        self.save()

    def data(self, rows: Rows, *, columns: Sequence[NestedField] = (), **options: Any) -> File:
        """A data file of `columns`, by default the table's. See `_write` for the options."""
        return self._write(DATA, Schema(*columns) if columns else self.schema, rows, **options)

    def imported(self, path: Path, records: int, *, partition: tuple[Any, ...] = ()) -> File:
        """A data file that the caller wrote. It has no metrics."""
        return File(path, DATA, len(self.specs) - 1, partition, records, path.stat().st_size)

    def position_deletes(self, positions: Mapping[File, Iterable[int]], **options: Any) -> File:
        """One delete file, by default in the partition of the first data file."""
        rows = sorted((str(file.path), position) for file, each in positions.items() for position in each)
        first = next(iter(positions))
        options = {"partition": first.partition, "spec_id": first.spec_id, "bound_length": None, **options}
        return self._write(POSITION_DELETES, POSITIONS, rows, **options)

    def equality_deletes(self, keys: Sequence[str], rows: Rows, *, others: Sequence[str] = (), **options: Any) -> File:
        """The rows have the columns `keys` and `others`, in the table's order. A key may be a field, such as `s.a`."""
        ids = [self.schema.find_field(name).field_id for name in (*keys, *others)]
        schema = prune_columns(self.schema, set(ids), select_full_types=False)
        return replace(self._write(EQUALITY_DELETES, schema, rows, **options), equality_ids=tuple(ids[: len(keys)]))

    def vectors(self, positions: Mapping[File, Iterable[int]]) -> list[File]:
        """One deletion vector for each data file, all in one Puffin file."""
        path = self._path("data", "puffin")
        blobs = formats.write_vectors(path, {str(file.path): each for file, each in positions.items()})
        return [
            File(
                *(path, POSITION_DELETES, file.spec_id, file.partition),
                records=int(blob["properties"]["cardinality"]),
                size=path.stat().st_size,
                referenced=str(file.path),
                offset=blob["offset"],
                length=blob["length"],
            )
            for file, blob in zip(positions, blobs, strict=True)
        ]

    def commit(self, *added: File, removed: Collection[File] = ()) -> int:
        """Gives the snapshot's id. Its sequence number is the next one, or the highest that a file asks for."""
        snapshot_id = 1000 + len(self.snapshots)
        if self.version > 1:
            self.sequence = max([self.sequence + 1, *(file.sequence or 0 for file in added)])
        first_row_id = self._next_row_id

        groups: dict[tuple[int, bool], list[tuple[int, Entry]]] = defaultdict(list)
        for file in added:
            sequence = self.sequence if file.sequence is None else file.sequence
            entry = Entry(file, snapshot_id, sequence, self.sequence, None)
            groups[file.spec_id, file.content == DATA].append((ADDED, entry))
        listed = [self._manifest(snapshot_id, entries) for entries in groups.values()]
        for record, live in self.manifests:
            if any(entry.file in removed for entry in live):
                entries = [
                    (DELETED, replace(entry, snapshot_id=snapshot_id)) if entry.file in removed else (EXISTING, entry)
                    for entry in live
                ]
                listed.append(self._manifest(snapshot_id, entries))
            elif live:
                listed.append((record, live))
        self.manifests = [self._with_row_ids(record, live) for record, live in listed]

        path = self._path("metadata", "list.avro")
        manifests.write_list(path, self.version, [record for record, _ in self.manifests], self._block_records)
        snapshot = {
            "snapshot-id": snapshot_id,
            "timestamp-ms": START_MS + 1000 * len(self.snapshots),
            "manifest-list": str(path),
            "schema-id": self.schema.schema_id,
            "summary": self._summary(not removed and all(file.content == DATA for file in added)),
        }
        if self.snapshots:
            snapshot["parent-snapshot-id"] = snapshot_id - 1
        if self.version > 1:
            snapshot["sequence-number"] = self.sequence
        if self.version > 2:
            snapshot |= {"first-row-id": first_row_id, "added-rows": self._next_row_id - first_row_id}
        self.snapshots.append(snapshot)
        self.save()
        return snapshot_id

    def save(self, changes: Mapping[str, Any] | None = None) -> None:
        """Writes the next metadata file. `changes` replace its top-level fields."""
        schemas = [json.loads(schema.model_dump_json()) for schema in self.schemas]
        specs = [json.loads(each.spec.model_dump_json()) for each in self.specs]
        metadata: dict[str, Any] = {
            "format-version": self.version,
            "table-uuid": self._uuid,
            "location": str(self.folder),
            "last-updated-ms": START_MS + 1000 * len(self.snapshots),
            "last-column-id": max(schema.highest_field_id for schema in self.schemas),
            "schemas": schemas,
            "current-schema-id": self.schema.schema_id,
            "partition-specs": specs,
            "default-spec-id": len(specs) - 1,
            "last-partition-id": 999 + len(self._partition_ids),
            "sort-orders": [{"order-id": 0, "fields": []}],
            "default-sort-order-id": 0,
            "properties": self.properties,
            "snapshots": self.snapshots,
            "snapshot-log": [{key: each[key] for key in ("snapshot-id", "timestamp-ms")} for each in self.snapshots],
        }
        if self.snapshots:
            current = self.snapshots[-1]["snapshot-id"]
            metadata |= {"current-snapshot-id": current, "refs": {"main": {"snapshot-id": current, "type": "branch"}}}
        if self.version == 1:
            metadata |= {"schema": schemas[-1], "partition-spec": specs[-1]["fields"]}
        else:
            metadata["last-sequence-number"] = self.sequence
        if self.version > 2:
            metadata["next-row-id"] = self._next_row_id
        self._saves += 1
        self.location.write_text(json.dumps(metadata | dict(changes or {})))

    def _write(
        self,
        content: int,
        schema: Schema,
        rows: Rows,
        *,
        partition: tuple[Any, ...] = (),
        spec_id: int | None = None,
        sequence: int | None = None,
        file_format: str = "parquet",
        bound_length: int | None = 16,
        **options: Any,
    ) -> File:
        """Partition values are given as they are stored. `options` go to the format's writer."""
        path = self._path("data", file_format)
        table: pa.Table = to_arrow(schema, rows, file_format)
        formats.write_rows(path, schema, table, **options)
        spec_id = len(self.specs) - 1 if spec_id is None else spec_id
        found = metrics.of_rows(schema, table, bound_length)
        size, offsets = path.stat().st_size, formats.split_offsets(path)
        return File(path, content, spec_id, partition, len(table), size, found, sequence, offsets)

    def _path(self, part: str, ending: str) -> Path:
        return self.folder / part / f"file-{next(self._numbers):05}.{ending}"

    def _manifest(self, snapshot_id: int, entries: list[tuple[int, Entry]]) -> tuple[dict[str, Any], list[Entry]]:
        spec = self.specs[entries[0][1].file.spec_id]
        path = self._path("metadata", "manifest.avro")
        record = manifests.write_manifest(path, self.version, spec, entries, self._block_records)
        record |= {"added_snapshot_id": snapshot_id, "sequence_number": self.sequence}
        return record, [entry for status, entry in entries if status != DELETED]

    def _with_row_ids(self, record: dict[str, Any], live: list[Entry]) -> tuple[dict[str, Any], list[Entry]]:
        if self.version < 3 or record["content"] != DATA or "first_row_id" in record:
            return record, live
        first = row_id = self._next_row_id
        numbered = []
        for entry in live:
            if entry.first_row_id is None:
                entry = replace(entry, first_row_id=row_id)
                row_id += entry.file.records
            numbered.append(entry)
        self._next_row_id += record["added_rows_count"] + record["existing_rows_count"]
        return record | {"first_row_id": first}, numbered

    def _summary(self, appends: bool) -> dict[str, str]:
        files = [entry.file for _, live in self.manifests for entry in live]
        data = [file for file in files if file.content == DATA]
        totals = {
            "total-records": sum(file.records for file in data),
            "total-data-files": len(data),
            "total-delete-files": len(files) - len(data),
            "total-position-deletes": sum(file.records for file in files if file.content == POSITION_DELETES),
            "total-equality-deletes": sum(file.records for file in files if file.content == EQUALITY_DELETES),
        }
        return {"operation": "append" if appends else "overwrite"} | {key: str(n) for key, n in totals.items()}
