"""The counts and bounds that a manifest holds for a file, and that a manifest list holds for partition values."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.conversions import to_bytes
from pyiceberg.schema import Schema
from pyiceberg.types import (
    GeographyType,
    GeometryType,
    IcebergType,
    NestedField,
    PrimitiveType,
    StructType,
    UnknownType,
)
from pyiceberg.utils.truncate import truncate_upper_bound_binary_string, truncate_upper_bound_text_string

from harness.generator.schemas import as_stored

Metrics = dict[str, dict[int, Any]]
NAMES = ("value_counts", "null_value_counts", "nan_value_counts", "lower_bounds", "upper_bounds")


def of_rows(schema: Schema, rows: pa.Table, bound_length: int | None = 16) -> Metrics:
    """The metrics of each primitive field that is in no list or map. Strings and binaries are cut at `bound_length`."""
    metrics: Metrics = {name: {} for name in NAMES}
    for field, values in _leaves(schema.fields, rows.columns):
        found = {"value_counts": len(values), "null_value_counts": values.null_count}
        if pa.types.is_floating(values.type):
            found["nan_value_counts"] = pc.sum(pc.is_nan(values), min_count=0).as_py()
            ends = _ends(values.to_pylist())
        else:
            ends = _ends(list(pc.min_max(as_stored(values)).as_py().values()))
        if ends:
            lower, upper = ends
            if pa.types.is_large_string(values.type):
                lower, upper = lower[:bound_length], truncate_upper_bound_text_string(upper, bound_length)
            elif pa.types.is_large_binary(values.type):
                lower, upper = lower[:bound_length], truncate_upper_bound_binary_string(upper, bound_length)
            found |= {"lower_bounds": _bytes(field.field_type, lower), "upper_bounds": _bytes(field.field_type, upper)}
        for name, value in found.items():
            if value is not None:
                metrics[name][field.field_id] = value
    return metrics


def of_partitions(kind: IcebergType, values: Sequence[Any]) -> dict[str, Any]:
    lower, upper = _ends(values) or (None, None)
    return {
        "contains_null": None in values,
        "contains_nan": any(value != value for value in values),
        "lower_bound": _bytes(kind, lower),
        "upper_bound": _bytes(kind, upper),
    }


def _leaves(
    fields: Sequence[NestedField], columns: Sequence[pa.ChunkedArray]
) -> Iterator[tuple[NestedField, pa.ChunkedArray]]:
    for field, values in zip(fields, columns, strict=True):
        kind = field.field_type
        if isinstance(kind, StructType):
            yield from _leaves(kind.fields, values.flatten())
        elif kind.is_primitive and not isinstance(kind, GeographyType | GeometryType | UnknownType):
            yield field, values


def _ends(values: Sequence[Any]) -> tuple[Any, Any] | None:
    """Bounds leave out null and NaN, and have -0.0 before 0.0."""
    present = [value for value in values if value is not None and value == value]
    present.sort(key=lambda value: (value, math.copysign(1, value)) if isinstance(value, float) else value)
    return (present[0], present[-1]) if present else None


def _bytes(kind: IcebergType, value: Any) -> bytes | None:
    assert isinstance(kind, PrimitiveType)
    return None if value is None else to_bytes(kind, value)
