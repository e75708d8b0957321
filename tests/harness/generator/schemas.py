"""Short spellings of Iceberg's types, and rows as Arrow tables with field ids."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import pyarrow as pa
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.manifest import FileFormat
from pyiceberg.schema import Schema
from pyiceberg.types import IcebergType, ListType, MapType, NestedField, StructType

# A primitive type is given by its name in the specification, such as `decimal(9, 2)`.
Kind = IcebergType | str
Rows: TypeAlias = pa.Table | Sequence[tuple[Any, ...]]


def _type(kind: Kind) -> IcebergType:
    return IcebergType.model_validate(kind) if isinstance(kind, str) else kind


def column(field_id: int, name: str, kind: Kind, *, required: bool = False, default: Any = None) -> NestedField:
    return NestedField(field_id, name, _type(kind), required=required, initial_default=default)


def struct_of(*fields: NestedField) -> StructType:
    return StructType(*fields)


def list_of(element_id: int, kind: Kind, *, required: bool = False) -> ListType:
    return ListType(element_id, _type(kind), element_required=required)


def map_of(key_id: int, key: Kind, value_id: int, value: Kind) -> MapType:
    return MapType(key_id, _type(key), value_id, _type(value), value_required=False)


def to_arrow(schema: Schema, rows: Rows, file_format: str = "parquet") -> pa.Table:
    """A date, time or timestamp may be given as the integer that is stored."""
    target = schema_to_pyarrow(schema, file_format=FileFormat(file_format))
    if isinstance(rows, pa.Table):
        return rows.cast(target)
    return pa.table([pa.array([row[n] for row in rows], field.type) for n, field in enumerate(target)], schema=target)


def as_stored(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Dates, times and timestamps as integers and UUIDs as bytes, which is how PyIceberg's encoders take them."""
    if pa.types.is_temporal(values.type):
        return values.cast(pa.int32() if values.type == pa.date32() else pa.int64())
    return values.cast(pa.binary(16)) if values.type == pa.uuid() else values
