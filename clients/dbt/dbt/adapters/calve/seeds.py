"""The types of a seed's columns, and its rows as text for the server to convert."""

import decimal
from collections.abc import Callable
from datetime import date
from typing import Any

import agate
import pyarrow as pa
from dbt_common.exceptions import DbtConfigError

_MAX_DIGITS = 38


def read_exactly(read: Callable[[], agate.Table]) -> agate.Table:
    """agate multiplies each number by its sign, which by default rounds it to 28 digits."""
    with decimal.localcontext(prec=decimal.MAX_PREC):
        return read()


def number_type(column: agate.Column) -> str:
    """One that holds every value exactly. There are few, so that a new row seldom changes it."""
    values: list[decimal.Decimal] = list(column.values_without_nulls())
    if not all(value.is_finite() for value in values):
        return "DOUBLE"
    scale = max([0, *(-int(value.as_tuple().exponent) for value in values)])
    if scale == 0 and all(-(2**63) <= value < 2**63 for value in values):
        return "BIGINT"
    digits = scale + max([0, *(value.adjusted() + 1 for value in values)])
    if digits > _MAX_DIGITS:
        raise DbtConfigError(
            f"column {column.name} needs {digits} digits, and a DECIMAL has at most {_MAX_DIGITS}; "
            "give it the type DOUBLE or STRING in column_types"
        )
    return f"DECIMAL({18 if digits <= 18 else _MAX_DIGITS},{scale})"


def timestamp_type(column: agate.Column) -> str:
    return "TIMESTAMP_LTZ" if any(value.tzinfo for value in column.values_without_nulls()) else "TIMESTAMP_NTZ"


def as_text(table: agate.Table) -> Any:
    """The columns are numbered, since only their order counts."""
    columns = [pa.array(map(_text, column), pa.string(), size=len(table.rows)) for column in table.columns]
    return pa.table(columns, [f"c{number}" for number in range(len(columns))])


def _text(value: object) -> str | None:
    if isinstance(value, decimal.Decimal):
        return format(value, "f")
    if isinstance(value, date):
        return value.isoformat()
    return None if value is None else str(value)
