"""The bytes of Avro, Parquet, ORC and Puffin files."""

import json
import struct
import zlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq
from pyiceberg.avro.file import AvroOutputFile
from pyiceberg.io.pyarrow import PyArrowFileIO
from pyiceberg.schema import Schema
from pyiceberg.typedef import Record
from pyiceberg.types import IcebergType, ListType, StructType
from pyroaring import BitMap64

from harness.generator.schemas import as_stored

AVRO_BLOCK_RECORDS = 100
PUFFIN_MAGIC = b"PFA1"
VECTOR_MAGIC = bytes.fromhex("d1d33964")
POSITION_ID = 2147483645


def write_avro(
    path: Path,
    name: str,
    schema: Schema,
    records: Sequence[Mapping[str, Any]],
    header: Mapping[str, str],
    block_records: int = AVRO_BLOCK_RECORDS,
) -> None:
    """A field that a record lacks is null."""
    output: AvroOutputFile[Record] = AvroOutputFile(
        PyArrowFileIO().new_output(str(path)), schema, name, None, {**header}
    )
    with output:
        for start in range(0, len(records), block_records):
            output.write_block([_record(schema.as_struct(), each) for each in records[start : start + block_records]])


def _record(kind: IcebergType, value: Any) -> Any:
    if value is not None and isinstance(kind, StructType):
        return Record(*(_record(field.field_type, value.get(field.name)) for field in kind.fields))
    if value is not None and isinstance(kind, ListType):
        return [_record(kind.element_type, item) for item in value]
    return value


def write_rows(path: Path, schema: Schema, rows: pa.Table, **options: Any) -> None:
    """The format is the one that the name ends in. `options` go to its writer."""
    match path.suffix:
        case ".parquet":
            pq.write_table(rows, path, **{"store_schema": False, "store_decimal_as_integer": True, **options})
        case ".orc":
            pyarrow.orc.write_table(rows.cast(pa.schema(map(_with_orc_unit, rows.schema))), path, **options)
        case ".avro":
            stored = pa.table([as_stored(values) for values in rows.columns], names=rows.column_names)
            write_avro(path, "table", schema, stored.to_pylist(), {}, **options)
        case other:
            raise ValueError(f"{other} is no format of Iceberg's")


def _with_orc_unit(field: pa.Field) -> pa.Field:
    """An ORC timestamp that does not say otherwise holds microseconds."""
    if pa.types.is_timestamp(field.type) and field.type.unit == "ns":
        return field.with_metadata({**field.metadata, "iceberg.timestamp-unit": "NANOS"})
    return field


def split_offsets(path: Path) -> tuple[int, ...] | None:
    """Where the row groups of a Parquet file start."""
    if path.suffix != ".parquet":
        return None
    footer = pq.read_metadata(path)
    chunks = (footer.row_group(n).column(0) for n in range(footer.num_row_groups))
    return tuple(chunk.dictionary_page_offset or chunk.data_page_offset for chunk in chunks)


def write_vectors(path: Path, positions: Mapping[str, Iterable[int]]) -> list[dict[str, Any]]:
    """Writes a Puffin file with one deletion vector for each data file, and gives the footer's list of them."""
    content = bytearray(PUFFIN_MAGIC)
    blobs = []
    for data_file, deleted in positions.items():
        bitmap = BitMap64(deleted)
        bitmap.run_optimize()
        vector = VECTOR_MAGIC + bitmap.serialize()
        blob = struct.pack(">I", len(vector)) + vector + struct.pack(">I", zlib.crc32(vector))
        blobs.append(
            {
                "type": "deletion-vector-v1",
                "fields": [POSITION_ID],
                "snapshot-id": -1,
                "sequence-number": -1,
                "offset": len(content),
                "length": len(blob),
                "properties": {"referenced-data-file": data_file, "cardinality": str(len(bitmap))},
            }
        )
        content += blob
    footer = json.dumps({"blobs": blobs}).encode()
    path.write_bytes(content + PUFFIN_MAGIC + footer + struct.pack("<II", len(footer), 0) + PUFFIN_MAGIC)
    return blobs
