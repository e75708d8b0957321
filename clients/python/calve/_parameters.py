"""Rows of Python values as the one Arrow batch that binds them.

PyArrow's own inference knows no maps, and silently drops a time of day, a zone or nanoseconds from some values.
"""

import datetime as dt
import itertools
import sys
import uuid
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

import pyarrow as pa
from adbc_driver_manager import AdbcStatusCode
from adbc_driver_manager.dbapi import DataError, Error


class Entries(list[tuple[Any, Any]]):
    """The keys and values of a map. A dict is a struct."""


def batch(rows: Sequence[Sequence[Any]]) -> pa.RecordBatch:
    if len({len(row) for row in rows}) > 1:
        raise _refusal("the rows of parameters differ in length")
    columns = []
    for number, values in enumerate(zip(*rows, strict=True), 1):
        try:
            columns.append(_column(values))
        except (pa.ArrowException, ArithmeticError, TypeError, ValueError) as error:
            raise _refusal(f"cannot bind parameter {number}: {error}") from None
    return pa.record_batch(columns, names=[str(index) for index in range(len(columns))])


def records(rows: Sequence[Mapping[str, Any]]) -> pa.RecordBatch:
    """With a column for each key of any row."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    return batch([[row.get(name) for name in names] for row in rows]).rename_columns(names)


def _refusal(message: str) -> Error:
    return DataError(message, status_code=AdbcStatusCode.INVALID_DATA)


def _column(values: Sequence[Any]) -> pa.Array:
    if pandas := sys.modules.get("pandas"):
        values = [None if value is pandas.NA else value for value in values]
    kinds = set(map(type, values)) - {type(None)}

    def are(wanted: Any) -> bool:
        return all(issubclass(kind, wanted) for kind in kinds)

    if not kinds:
        return pa.nulls(len(values))
    if are(list | tuple):
        return _lists(values, is_map=are(Entries))
    if are(Mapping):
        names = list(dict.fromkeys(name for value in values for name in value or ()))
        fields = [_column([value.get(name) if value else None for value in values]) for name in names]
        return pa.StructArray.from_arrays(fields, names, mask=_nulls(values)) if names else pa.array(values)
    if are(dt.date) and kinds != {dt.date}:
        return _timestamps(values)
    if are(dt.time) and any(value is not None and value.tzinfo is not None for value in values):
        raise ValueError("a time of day cannot have a zone")
    if any(issubclass(kind, uuid.UUID) for kind in kinds):
        return pa.array([str(value) if isinstance(value, uuid.UUID) else value for value in values])
    if are(int | float | Decimal) and bool not in kinds:
        return _numbers(values, kinds)
    if bool in kinds and len(kinds) > 1:
        raise ValueError("it has booleans beside values of another type")
    return pa.array(values)


def _nulls(values: Sequence[Any]) -> pa.Array:
    return pa.array([value is None for value in values])


def _lists(values: Sequence[Any], is_map: bool) -> pa.Array:
    ends = list(itertools.accumulate((len(value or ()) for value in values), initial=0))
    # A null offset makes its list null.
    offsets = pa.array(
        [*(None if v is None else at for v, at in zip(values, ends, strict=False)), ends[-1]], pa.int32()
    )
    items = [item for value in values for item in value or ()]
    if not is_map:
        return pa.ListArray.from_arrays(offsets, _column(items))
    keys = [key for key, _ in items]
    if any(key is None for key in keys):
        raise ValueError("a map's key cannot be None")
    if not keys:
        return pa.array(values, pa.map_(pa.string(), pa.null()))
    return pa.MapArray.from_arrays(offsets, _column(keys), _column([item for _, item in items]))


def _timestamps(values: Sequence[Any]) -> pa.Array:
    moments = [v if isinstance(v, dt.datetime | None) else dt.datetime.combine(v, dt.time()) for v in values]
    # pandas' NaT is a datetime that is not equal to itself.
    moments = [moment if moment == moment else None for moment in moments]
    zones = {None if moment.utcoffset() is None else "UTC" for moment in moments if moment is not None}
    if len(zones) > 1:
        raise ValueError("some of its timestamps have a zone, and some have none")
    unit = "ns" if any(getattr(moment, "nanosecond", 0) for moment in moments) else "us"
    return pa.array(moments, pa.timestamp(unit, next(iter(zones), None)))


def _numbers(values: Sequence[Any], kinds: set[type]) -> pa.Array:
    """Decimals hold what neither longs nor doubles do."""
    if Decimal not in kinds:
        try:
            return pa.array(values)
        except (OverflowError, pa.ArrowInvalid):
            pass
    exact = [None if value is None else Decimal(str(value)) for value in values]
    if all(number is None or number.is_finite() for number in exact):
        return pa.array(exact)
    return pa.array([None if number is None else str(number) for number in exact])
