"""Makes a result's variants and maps into Python's own values, by the column's Arrow type."""

import datetime as dt
import struct
import uuid
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import pyarrow as pa

Processor = Callable[[Any], Any]

_VARIANT = pa.struct([pa.field("metadata", pa.binary(), False), pa.field("value", pa.binary(), False)])
_EPOCH = dt.datetime(1970, 1, 1)


def skipping_none(convert: Processor) -> Processor:
    return lambda value: None if value is None else convert(value)


def is_variant(of: pa.DataType) -> bool:
    return bool(getattr(of, "storage_type", of) == _VARIANT)


def converter(of: pa.DataType) -> Processor | None:
    """None where PyArrow's values are right as they are."""
    if is_variant(of):
        return skipping_none(lambda value: _decode(memoryview(value["value"]), _names(value["metadata"])))
    if pa.types.is_map(of):
        key, item = converter(of.key_type) or _same, converter(of.item_type) or _same
        collect: Any = list if pa.types.is_nested(of.key_type) else dict
        return skipping_none(lambda pairs: collect((key(k), item(v)) for k, v in pairs))
    if pa.types.is_list(of) and (element := converter(of.value_type)):
        return skipping_none(lambda items: list(map(element, items)))
    if pa.types.is_struct(of):
        fields = {field.name: convert for field in of if (convert := converter(field.type))}
        if fields:
            return skipping_none(lambda value: {name: fields.get(name, _same)(item) for name, item in value.items()})
    return None


def values(column: pa.Array | pa.ChunkedArray) -> list[Any]:
    convert = converter(column.type)
    return list(map(convert, column.to_pylist()) if convert else column.to_pylist())


def _same(value: Any) -> Any:
    return value


# What follows reads Parquet's Variant Binary Encoding, for which PyArrow has no reader.


def _unsigned(data: bytes | memoryview, start: int, width: int, count: int) -> list[int]:
    return [int.from_bytes(data[at : at + width], "little") for at in range(start, start + width * count, width)]


def _names(metadata: bytes) -> list[str]:
    width = (metadata[0] >> 6) + 1
    [count] = _unsigned(metadata, 1, width, 1)
    offsets, text = _unsigned(metadata, 1 + width, width, count + 1), metadata[1 + width * (count + 2) :]
    return [text[offsets[index] : offsets[index + 1]].decode() for index in range(count)]


def _decode(data: memoryview, names: list[str]) -> Any:
    """The value at the start of `data`. Loops keep it to one frame a level, since a variant nests up to 500 deep."""
    kind, header, body = data[0] & 3, data[0] >> 2, data[1:]
    if kind == 0:
        return _PRIMITIVES[header](body)
    if kind == 1:
        return str(body[:header], "utf-8")
    is_object, offset_width = kind == 2, (header & 3) + 1
    at = 4 if header & (16 if is_object else 4) else 1
    [count] = _unsigned(body, 0, at, 1)
    id_width = (header >> 2 & 3) + 1 if is_object else 0
    offsets_at = at + id_width * count
    values_at, items = offsets_at + offset_width * (count + 1), []
    for offset in _unsigned(body, offsets_at, offset_width, count):
        items.append(_decode(body[values_at + offset :], names))
    if not is_object:
        return items
    return {names[index]: item for index, item in zip(_unsigned(body, at, id_width, count), items, strict=True)}


def _signed(body: memoryview, width: int) -> int:
    return int.from_bytes(body[:width], "little", signed=True)


def _decimal(body: memoryview, width: int) -> int | float | Decimal:
    """The server keeps JSON's fractions as decimals. They come back as floats, unless that would lose digits."""
    digits, scale = _signed(body[1:], width), body[0]
    if scale == 0:
        return digits
    exact = Decimal(f"{digits}e-{scale}")
    return float(exact) if Decimal(repr(float(exact))) == exact else exact


def _sized(body: memoryview) -> bytes:
    return bytes(body[4 : 4 + int.from_bytes(body[:4], "little")])


def _moment(body: memoryview, per_microsecond: int = 1) -> dt.datetime:
    return _EPOCH + dt.timedelta(microseconds=_signed(body, 8) // per_microsecond)


_PRIMITIVES: dict[int, Callable[[memoryview], Any]] = {
    0: lambda _: None,
    1: lambda _: True,
    2: lambda _: False,
    3: lambda body: _signed(body, 1),
    4: lambda body: _signed(body, 2),
    5: lambda body: _signed(body, 4),
    6: lambda body: _signed(body, 8),
    7: lambda body: struct.unpack_from("<d", body)[0],
    8: lambda body: _decimal(body, 4),
    9: lambda body: _decimal(body, 8),
    10: lambda body: _decimal(body, 16),
    11: lambda body: _EPOCH.date() + dt.timedelta(days=_signed(body, 4)),
    12: lambda body: _moment(body).replace(tzinfo=dt.UTC),
    13: _moment,
    14: lambda body: struct.unpack_from("<f", body)[0],
    15: _sized,
    16: lambda body: _sized(body).decode(),
    17: lambda body: _moment(body).time(),
    18: lambda body: _moment(body, 1000).replace(tzinfo=dt.UTC),
    19: lambda body: _moment(body, 1000),
    20: lambda body: uuid.UUID(bytes=bytes(body[:16])),
}
