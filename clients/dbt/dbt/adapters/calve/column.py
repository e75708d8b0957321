"""Columns, and the SQL names of their types."""

import re
from dataclasses import dataclass
from typing import Any, ClassVar

import pyarrow as pa
from dbt.adapters.base.column import Column

import calve

_DECIMAL = re.compile(r"DECIMAL\((\d+),(\d+)\)")
_EXTENSIONS = {"arrow.parquet.variant": "VARIANT", "arrow.uuid": "UUID", "geoarrow.wkb": "GEOMETRY"}
_PLAIN_TYPES = {
    pa.null(): "UNKNOWN",
    pa.bool_(): "BOOLEAN",
    **dict.fromkeys((pa.int8(), pa.int16(), pa.int32(), pa.uint8(), pa.uint16()), "INT"),
    **dict.fromkeys((pa.int64(), pa.uint32(), pa.uint64()), "BIGINT"),
    pa.float32(): "FLOAT",
    pa.float64(): "DOUBLE",
    **dict.fromkeys((pa.string(), pa.large_string()), "STRING"),
    **dict.fromkeys((pa.binary(), pa.large_binary()), "BINARY"),
    pa.date32(): "DATE",
}


@dataclass
class CalveColumn(Column):
    TYPE_LABELS: ClassVar[dict[str, str]] = {}

    nullable: bool = True

    @classmethod
    def described(cls, name: str, data_type: str, nullable: bool = True) -> "CalveColumn":
        """Takes a type as `DESCRIBE` spells it."""
        if decimal := _DECIMAL.fullmatch(data_type):
            return cls(name, "DECIMAL", None, int(decimal[1]), int(decimal[2]), nullable)
        return cls(name, data_type, nullable=nullable)

    @classmethod
    def string_type(cls, size: int) -> str:
        return "STRING"

    def is_string(self) -> bool:
        return self.dtype.lower() == "string" or super().is_string()

    def is_integer(self) -> bool:
        return self.dtype.lower() in ("int", "long") or super().is_integer()

    def widens_to(self, data_type: str) -> bool:
        """Whether Iceberg changes the type without writing rows."""
        new = self.described(self.name, data_type)
        if self.is_numeric() and new.is_numeric():
            return self.numeric_scale == new.numeric_scale and (self.numeric_precision or 0) <= (
                new.numeric_precision or 0
            )
        return (self.dtype, new.dtype) in (("INT", "BIGINT"), ("FLOAT", "DOUBLE"))


def type_name(field: Any) -> str:
    """Of a field of a query's result. A timestamp gets no precision, since a table may store `NOW()` with either."""
    kind = field.type
    extension = getattr(kind, "extension_name", (field.metadata or {}).get(b"ARROW:extension:name", b"").decode())
    if extension in _EXTENSIONS:
        return _EXTENSIONS[extension]
    if pa.types.is_decimal(kind):
        return f"DECIMAL({kind.precision},{kind.scale})"
    if pa.types.is_timestamp(kind):
        return "TIMESTAMP_LTZ" if kind.tz else "TIMESTAMP_NTZ"
    if pa.types.is_time(kind):
        return "TIME"
    if pa.types.is_fixed_size_binary(kind):
        return f"FIXED({kind.byte_width})"
    if pa.types.is_struct(kind):
        return f"OBJECT({', '.join(f'{calve.quote(each.name)} {type_name(each)}' for each in kind)})"
    if pa.types.is_map(kind):
        return f"MAP({type_name(kind.key_field)}, {type_name(kind.item_field)})"
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return f"ARRAY({type_name(kind.value_field)})"
    return _PLAIN_TYPES.get(kind, str(kind))
