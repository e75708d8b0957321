"""Manifests and manifest lists."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pyiceberg.manifest import (
    MANIFEST_LIST_FILE_SCHEMAS,
    data_file_with_partition,
    manifest_entry_schema_with_data_file,
)
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.typedef import TableVersion
from pyiceberg.types import StructType

from harness.generator import formats
from harness.generator.metrics import Metrics, of_partitions
from harness.generator.schemas import column, list_of

DATA, POSITION_DELETES, EQUALITY_DELETES = range(3)
EXISTING, ADDED, DELETED = range(3)
# PyIceberg's own field is a list of longs, which Java cannot read.
EQUALITY_IDS = column(135, "equality_ids", list_of(136, "int", required=True))


@dataclass(frozen=True)
class File:
    """What a manifest says of a data or delete file. `dataclasses.replace` makes it say something else."""

    path: Path
    content: int
    spec_id: int
    partition: tuple[Any, ...]
    records: int
    size: int
    metrics: Metrics = field(default_factory=dict, compare=False, repr=False)
    # The data sequence number. None stands for that of the commit which adds the file.
    sequence: int | None = None
    split_offsets: tuple[int, ...] | None = None
    equality_ids: tuple[int, ...] | None = None
    referenced: str | None = None
    # A deletion vector's place in its Puffin file.
    offset: int | None = None
    length: int | None = None


@dataclass(frozen=True)
class Entry:
    """A file with all that it inherits from the commit that added it."""

    file: File
    snapshot_id: int
    sequence: int
    file_sequence: int
    first_row_id: int | None


@dataclass(frozen=True)
class Spec:
    spec: PartitionSpec
    # The schema at the time when the spec was made, which has all of its source columns.
    schema: Schema

    @property
    def type(self) -> StructType:
        return self.spec.partition_type(self.schema)


def write_manifest(
    path: Path, version: TableVersion, spec: Spec, entries: Sequence[tuple[int, Entry]], block_records: int
) -> dict[str, Any]:
    """Takes entries of one spec and kind of content, with their statuses. Gives what the manifest list says of them."""
    deletes = entries[0][1].file.content != DATA
    names = [each.name for each in spec.spec.fields]
    records = [_record(status, entry, names) for status, entry in entries]
    write_entries(path, version, spec, records, deletes=deletes, block_records=block_records)

    listed = {
        "manifest_path": str(path),
        "manifest_length": path.stat().st_size,
        "partition_spec_id": spec.spec.spec_id,
        "content": int(deletes),
        "min_sequence_number": min(entry.sequence for _, entry in entries),
        "partitions": [
            of_partitions(each.field_type, [entry.file.partition[n] for _, entry in entries])
            for n, each in enumerate(spec.type.fields)
        ],
    }
    for name, wanted in {"added": ADDED, "existing": EXISTING, "deleted": DELETED}.items():
        counts = [entry.file.records for status, entry in entries if status == wanted]
        listed |= {f"{name}_files_count": len(counts), f"{name}_rows_count": sum(counts)}
    return listed


def write_entries(
    path: Path,
    version: TableVersion,
    spec: Spec,
    records: Sequence[Mapping[str, Any]],
    *,
    deletes: bool,
    block_records: int = formats.AVRO_BLOCK_RECORDS,
) -> None:
    header = {
        "schema": spec.schema.model_dump_json(),
        "partition-spec": json.dumps([each.model_dump() for each in spec.spec.fields]),
        "partition-spec-id": str(spec.spec.spec_id),
        "format-version": str(version),
        "content": "deletes" if deletes else "data",
    }
    fields = data_file_with_partition(spec.type, version).fields
    data_file = StructType(*(EQUALITY_IDS if each.name == EQUALITY_IDS.name else each for each in fields))
    schema = manifest_entry_schema_with_data_file(version, data_file)
    formats.write_avro(path, "manifest_entry", schema, records, header, block_records)


def write_list(path: Path, version: TableVersion, manifests: Sequence[Mapping[str, Any]], block_records: int) -> None:
    header = {"format-version": str(version)}
    formats.write_avro(path, "manifest_file", MANIFEST_LIST_FILE_SCHEMAS[version], manifests, header, block_records)


def _record(status: int, entry: Entry, partition_names: Sequence[str]) -> dict[str, Any]:
    file = entry.file
    inherits = status == ADDED
    return {
        "status": status,
        "snapshot_id": entry.snapshot_id,
        "sequence_number": file.sequence if inherits else entry.sequence,
        "file_sequence_number": None if inherits else entry.file_sequence,
        "data_file": {
            "content": file.content,
            "file_path": str(file.path),
            "file_format": file.path.suffix[1:].upper(),
            "partition": dict(zip(partition_names, file.partition, strict=True)),
            "record_count": file.records,
            "file_size_in_bytes": file.size,
            "block_size_in_bytes": 64 << 20,
            "split_offsets": file.split_offsets,
            "equality_ids": file.equality_ids,
            "first_row_id": None if inherits else entry.first_row_id,
            "referenced_data_file": file.referenced,
            "content_offset": file.offset,
            "content_size_in_bytes": file.length,
            **file.metrics,
        },
    }
