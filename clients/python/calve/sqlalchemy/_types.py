"""Calve's types that are not nested, and how SQLAlchemy's own are bound, read and written as literals."""

import datetime as dt
import json
import math
import re
import uuid
from decimal import Decimal
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa
from sqlalchemy import types
from sqlalchemy.engine import Dialect
from sqlalchemy.sql import operators

import calve
from calve._results import Processor, skipping_none

if TYPE_CHECKING:
    _Double = types.DOUBLE[Any]
    _Uuid = types.UUID[Any]
    _Engine = types.TypeEngine[Any]
    _AnyFloat = types.Float[Any]
    _AnyNumeric = types.Numeric[Any]
else:
    # SQLAlchemy 1.4 has neither of the first two, and its types take no parameters.
    _Double, _Uuid = getattr(types, "DOUBLE", types.Float), getattr(types, "UUID", types.TypeEngine)
    _Engine, _AnyFloat, _AnyNumeric = types.TypeEngine, types.Float, types.Numeric


class Opaque(_Engine):
    """A type that is like none of SQLAlchemy's."""

    if hasattr(operators, "OperatorClass"):
        operator_classes = operators.OperatorClass.BASE | operators.OperatorClass.INDEXABLE


def text_literal(text: str) -> str:
    """SQLAlchemy takes `%(name)s` for a parameter even within quotes, so such a percent sign is written as its code."""
    if re.search(r"%\([^)]+\)s", text):
        return "E" + calve.literal(text.replace("\\", "\\\\").replace("%", "\\x25"))
    return calve.literal(text)


class DOUBLE(_Double):
    __visit_name__ = "DOUBLE"


class TIMESTAMP(types.TIMESTAMP):
    """`TIMESTAMP_NTZ`, or with `timezone` `TIMESTAMP_LTZ`. The precision is 6 or 9."""

    def __init__(self, timezone: bool = False, precision: int = 6) -> None:
        super().__init__(timezone)
        self.precision = precision


class FIXED(types.BINARY):
    __visit_name__ = "FIXED"

    def __init__(self, length: int) -> None:
        super().__init__(length)


class UUID(_Uuid):
    """Values are `uuid.UUID`, or without `as_uuid` strings."""

    __visit_name__ = "UUID"

    def __init__(self, as_uuid: bool = True) -> None:
        self.as_uuid, self.native_uuid = as_uuid, True

    @property
    def python_type(self) -> type:
        return uuid.UUID if self.as_uuid else str

    def bind_processor(self, dialect: Dialect) -> Processor:
        return skipping_none(str)

    def literal_processor(self, dialect: Dialect) -> Processor:
        return lambda value: f"UUID '{uuid.UUID(str(value))}'"

    def result_processor(self, dialect: Dialect, coltype: object) -> Processor:
        def read(value: Any) -> uuid.UUID | str:
            parsed = uuid.UUID(bytes=value) if isinstance(value, bytes) else uuid.UUID(str(value))
            return parsed if self.as_uuid else str(parsed)

        return skipping_none(read)


class _Path(types.JSON.JSONPathType):
    """The path of `column["a", 0]`, as `GET_PATH` takes it."""

    def bind_processor(self, dialect: Dialect) -> Processor:
        def step(key: int | str) -> str:
            return f"[{key}]" if isinstance(key, int) else f".{calve.quote(key)}"

        return lambda path: "".join(map(step, path)).removeprefix(".")

    def literal_processor(self, dialect: Dialect) -> Processor:
        return lambda path: text_literal(self.bind_processor(dialect)(path))


class VARIANT(types.JSON):
    """Values are bound as JSON. SQLAlchemy's `JSON` is this type too."""

    __visit_name__ = "VARIANT"

    def bind_processor(self, dialect: Any) -> Processor:
        serialize = dialect._json_serializer or json.dumps

        def write(value: Any) -> str | None:
            if isinstance(value, sa.sql.elements.Null) or (value is None and self.none_as_null):
                return None
            return serialize(None if value is self.NULL else value)

        return write

    def bind_expression(self, bindvalue: Any) -> Any:
        return sa.func.parse_json(bindvalue, type_=self)

    def literal_processor(self, dialect: Dialect) -> Processor:
        write = self.bind_processor(dialect)
        return lambda value: "NULL" if (text := write(value)) is None else text_literal(text)

    def result_processor(self, dialect: Dialect, coltype: object) -> None:
        """The execution context decodes every variant, since it must do so for textual queries too."""


class _Shape(Opaque):
    """Values are read as WKB, and bound as WKB or as text."""

    def literal_processor(self, dialect: Dialect) -> Processor:
        return lambda value: text_literal(value if isinstance(value, str) else bytes(value).hex())


class GEOMETRY(_Shape):
    __visit_name__ = "GEOMETRY"

    def __init__(self, crs: str | None = None) -> None:
        self.crs = crs


class GEOGRAPHY(_Shape):
    __visit_name__ = "GEOGRAPHY"

    def __init__(self, crs: str | None = None, algorithm: str | None = None) -> None:
        self.crs, self.algorithm = crs, algorithm


class UNKNOWN(Opaque):
    __visit_name__ = "UNKNOWN"


class _Number:
    """An expression's type in Calve need not be the one that SQLAlchemy expects: `7 / 2` is a double."""

    asdecimal: bool
    _effective_decimal_return_scale: Any

    def bind_processor(self, dialect: Dialect) -> None:
        return None

    def literal_processor(self, dialect: Dialect) -> Processor:
        def write(value: Any) -> str:
            number = Decimal(str(value))
            if not number.is_finite():
                return f"CAST('{float(number)}' AS DOUBLE)"
            # With an exponent it is a double, and without one a decimal.
            if isinstance(value, float) and isinstance(self, types.Float):
                return f"{number:e}"
            return f"{number:e}" if isinstance(value, float) and abs(number.adjusted()) > 20 else f"{number:f}"

        return write

    def result_processor(self, dialect: Dialect, coltype: object) -> Processor:
        def exact(value: Any) -> Decimal:
            if isinstance(value, float) and math.isfinite(value):
                return Decimal(f"{value:.{self._effective_decimal_return_scale}f}")
            return Decimal(value)

        return skipping_none(exact if self.asdecimal else float)


class _Numeric(_Number, _AnyNumeric):
    pass


class _Float(_Number, _AnyFloat):
    pass


def _moment_literal(value: Any) -> str:
    if isinstance(value, dt.datetime):
        return f"{'TIMESTAMP' if value.utcoffset() is None else 'TIMESTAMPTZ'} '{value.isoformat(' ')}'"
    return f"{'DATE' if isinstance(value, dt.date) else 'TIME'} '{value.isoformat()}'"


class _Moment:
    def literal_processor(self, dialect: Dialect) -> Processor:
        return _moment_literal


class _Date(_Moment, types.Date):
    pass


class _Time(_Moment, types.Time):
    pass


class _DateTime(_Moment, types.DateTime):
    pass


class _Interval(types.Interval):
    """A `timedelta` in an expression. SQLAlchemy would make it a time since 1970, which cannot be added to another."""

    cache_ok = True

    def bind_processor(self, dialect: Dialect) -> Processor:
        return lambda value: value

    def literal_processor(self, dialect: Dialect) -> Processor:
        return lambda value: f"INTERVAL '{value // dt.timedelta(microseconds=1)} microseconds'"

    def result_processor(self, dialect: Dialect, coltype: object) -> Processor:
        return lambda value: value


class _Bytes(types.LargeBinary):
    def literal_processor(self, dialect: Dialect) -> Processor:
        return lambda value: f"X'{bytes(value).hex()}'"


COLSPECS: dict[Any, Any] = {
    types.Numeric: _Numeric,
    types.Float: _Float,
    types.Date: _Date,
    types.Time: _Time,
    types.DateTime: _DateTime,
    types.Interval: _Interval,
    types._Binary: _Bytes,
    types.JSON: VARIANT,
    types.JSON.JSONPathType: _Path,
}
