"""Reads the types and the table definitions that the server prints."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

from sqlalchemy import types, util

from calve.sqlalchemy._nested import ARRAY, MAP, OBJECT, Field
from calve.sqlalchemy._types import DOUBLE, FIXED, GEOGRAPHY, GEOMETRY, TIMESTAMP, UNKNOWN, UUID, VARIANT

_Item = TypeVar("_Item")
_TOKEN = re.compile(r"""'(?:[^']|'')*'|"(?:[^"]|"")*"|[(),;=]|[^\s(),;='"]+""")
_SCALARS: dict[str, Callable[..., Any]] = {
    "BOOLEAN": types.BOOLEAN,
    "INT": types.INTEGER,
    "BIGINT": types.BIGINT,
    "FLOAT": types.FLOAT,
    "DOUBLE": DOUBLE,
    "DECIMAL": types.DECIMAL,
    "STRING": types.VARCHAR,
    "BINARY": types.BINARY,
    "FIXED": FIXED,
    "UUID": UUID,
    "DATE": types.DATE,
    "TIME": types.TIME,
    "TIMESTAMP_NTZ": lambda precision: TIMESTAMP(False, precision),
    "TIMESTAMP_LTZ": lambda precision: TIMESTAMP(True, precision),
    # Rows that are copied from a reflected table keep their NULLs.
    "VARIANT": lambda: VARIANT(none_as_null=True),
    "GEOMETRY": GEOMETRY,
    "GEOGRAPHY": GEOGRAPHY,
    "UNKNOWN": UNKNOWN,
}


def read_type(text: str) -> Any:
    return _Reader(text).type()


def read_table(ddl: str) -> tuple[list[Field], dict[str, Any]]:
    """The columns and the `calve_` options in the `CREATE TABLE` of a table that the warehouse manages."""
    reader = _Reader(ddl)
    while not reader.accept("TABLE"):
        reader.take()
    reader.take()
    columns = reader.listed(reader.field)
    options: dict[str, Any] = {}
    while not reader.accept(";"):
        if reader.accept("PARTITION", "BY"):
            options["calve_partition_by"] = reader.listed(reader.expression)
        elif reader.accept("CLUSTER", "BY"):
            options["calve_cluster_by"] = reader.listed(reader.expression)
        elif reader.accept("TBLPROPERTIES"):
            options["calve_properties"] = dict(reader.listed(reader.setting))
        elif reader.accept("ICEBERG_VERSION", "="):
            options["calve_iceberg_version"] = reader.value()
        else:
            name, value = reader.setting()
            if name != "COMMENT":
                options.setdefault("calve_parameters", {})[name] = value
    return columns, options


class _Reader:
    def __init__(self, text: str) -> None:
        self._text, self._tokens, self._at = text, list(_TOKEN.finditer(text)), 0

    def peek(self, ahead: int = 0) -> str:
        at = self._at + ahead
        return self._tokens[at][0] if at < len(self._tokens) else ""

    def take(self) -> str:
        if not (token := self.peek()):
            raise ValueError(f"cannot read the server's definition {self._text!r}")
        self._at += 1
        return token

    def accept(self, *words: str) -> bool:
        found = all(self.peek(ahead) == word for ahead, word in enumerate(words))
        self._at += len(words) * found
        return found

    def listed(self, item: Callable[[], _Item]) -> list[_Item]:
        items: list[_Item] = []
        if self.accept("("):
            while not self.accept(")"):
                items.append(item())
                self.accept(",")
        return items

    def value(self) -> Any:
        """A name, a string, a number or a boolean."""
        token = self.take()
        if token[0] in "'\"":
            return token[1:-1].replace(token[0] * 2, token[0])
        return int(token) if token.isdigit() else {"TRUE": True, "FALSE": False}.get(token, token)

    def setting(self) -> tuple[str, Any]:
        name = self.value()
        self.accept("=")
        return name, self.value()

    def expression(self) -> str:
        """The text up to the next item of a list, or up to a field's comment."""
        first, depth = self._at, 0
        while depth or self.peek() not in (",", ")", "COMMENT"):
            depth += {"(": 1, ")": -1}.get(self.take(), 0)
        return self._text[self._tokens[first].start() : self._tokens[self._at - 1].end()]

    def field(self) -> Field:
        name, (of, nullable) = self.value(), self.element()
        default = self.expression() if self.accept("DEFAULT") else None
        return Field(name, of, nullable, default, self.value() if self.accept("COMMENT") else None)

    def element(self) -> tuple[Any, bool]:
        return self.type(), not self.accept("NOT", "NULL")

    def type(self) -> Any:
        name = self.take()
        if name == "OBJECT":
            return OBJECT(self.listed(self.field))
        if name == "ARRAY":
            [(item, nullable)] = self.listed(self.element)
            return ARRAY(item, item_nullable=nullable)
        if name == "MAP":
            (key, _), (item, nullable) = self.listed(self.element)
            return MAP(key, item, nullable)
        arguments = self.listed(self.value)
        if name not in _SCALARS:
            util.warn(f"this version of the dialect does not know the type {name}")
            return types.NullType()
        return _SCALARS[name](*arguments)
