"""The types that hold others: `ARRAY`, `MAP` and `OBJECT`."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy import types
from sqlalchemy.engine import Dialect
from sqlalchemy.sql import operators

from calve._parameters import Entries
from calve._results import Processor, skipping_none
from calve.sqlalchemy._types import Opaque, text_literal

if TYPE_CHECKING:
    _Array = types.ARRAY[Any]
    _Indexing = types.Indexable.Comparator[Any]
else:
    _Array, _Indexing = types.ARRAY, types.Indexable.Comparator

# A type, or its class.
AnyType = Any


def _writer(of: AnyType, dialect: Dialect) -> Processor:
    return skipping_none(of.dialect_impl(dialect).bind_processor(dialect) or (lambda value: value))


def _reader(of: AnyType, dialect: Dialect) -> Processor:
    return of.dialect_impl(dialect).result_processor(dialect, None) or (lambda value: value)


def _literal(of: AnyType, value: Any, dialect: Dialect) -> str:
    if value is None:
        return "NULL"
    return str(sa.literal(value, of).compile(dialect=dialect, compile_kwargs={"literal_binds": True}))


def _pairs(value: Any) -> Iterable[tuple[Any, Any]]:
    return value.items() if isinstance(value, Mapping) else list(value)


class ARRAY(_Array):
    """Values are lists. Unlike SQLAlchemy's `ARRAY`, which works too, it may hold arrays."""

    def __init__(
        self,
        item_type: AnyType,
        as_tuple: bool = False,
        dimensions: int | None = None,
        zero_indexes: bool = False,
        item_nullable: bool = True,
    ) -> None:
        self.item_type = types.to_instance(item_type)
        self.as_tuple, self.dimensions, self.zero_indexes = as_tuple, dimensions, zero_indexes
        self.item_nullable = item_nullable

    @property
    def element_type(self) -> AnyType:
        if self.dimensions is None or self.dimensions == 1:
            return self.item_type
        return ARRAY(self.item_type, self.as_tuple, self.dimensions - 1, item_nullable=self.item_nullable)

    def bind_processor(self, dialect: Dialect) -> Processor:
        write = _writer(self.element_type, dialect)
        # Anything else is left for the server to refuse: a string must not become a list of its letters.
        return lambda value: value if isinstance(value, str | bytes | Mapping | None) else list(map(write, value))

    def result_processor(self, dialect: Dialect, coltype: object) -> Processor:
        read, collect = _reader(self.element_type, dialect), tuple if self.as_tuple else list
        return skipping_none(lambda value: collect(map(read, value)))

    def literal_processor(self, dialect: Dialect) -> Processor:
        return lambda value: f"[{', '.join(_literal(self.element_type, item, dialect) for item in value)}]"


class MAP(types.Indexable, Opaque):
    """Values are dicts, or lists of pairs where the keys are nested."""

    __visit_name__ = "MAP"
    hashable = False

    def __init__(self, key_type: AnyType, value_type: AnyType, value_nullable: bool = True) -> None:
        self.key_type, self.value_type = types.to_instance(key_type), types.to_instance(value_type)
        self.value_nullable = value_nullable

    class Comparator(_Indexing):
        type: "MAP"

        def _setup_getitem(self, index: Any) -> Any:
            key = index if isinstance(index, sa.sql.ColumnElement) else sa.literal(index, self.type.key_type)
            return operators.getitem, key, self.type.value_type

    comparator_factory = Comparator

    @property
    def python_type(self) -> type:
        return dict

    def bind_processor(self, dialect: Dialect) -> Processor:
        key, item = _writer(self.key_type, dialect), _writer(self.value_type, dialect)
        return skipping_none(lambda value: Entries((key(k), item(v)) for k, v in _pairs(value)))

    def result_processor(self, dialect: Dialect, coltype: object) -> Processor:
        key, item = _reader(self.key_type, dialect), _reader(self.value_type, dialect)
        return skipping_none(lambda value: type(value)((key(k), item(v)) for k, v in _pairs(value)))

    def literal_processor(self, dialect: Dialect) -> Processor:
        def entry(key: Any, item: Any) -> str:
            return f"{_literal(self.key_type, key, dialect)}: {_literal(self.value_type, item, dialect)}"

        return lambda value: f"MAP {{{', '.join(entry(*pair) for pair in _pairs(value))}}}"


class Field(NamedTuple):
    """A field of an `OBJECT`. Its default is SQL."""

    name: str
    type: AnyType
    nullable: bool = True
    default: str | None = None
    comment: str | None = None


class OBJECT(types.Indexable, Opaque):
    """A struct, whose values are dicts: `OBJECT({"a": Integer})` or `OBJECT([Field("a", Integer, nullable=False)])`."""

    __visit_name__ = "OBJECT"
    hashable = False

    def __init__(self, fields: Mapping[str, AnyType] | Iterable[Field]) -> None:
        given = (Field(*field) for field in _pairs(fields))
        self.fields = tuple(field._replace(type=types.to_instance(field.type)) for field in given)

    class Comparator(_Indexing):
        type: "OBJECT"

        def _setup_getitem(self, index: Any) -> Any:
            # The field decides the result's type, so the server needs it before it gets the parameters.
            return operators.getitem, sa.literal_column(text_literal(index)), self.type.type_of(index)

    comparator_factory = Comparator

    @property
    def python_type(self) -> type:
        return dict

    def type_of(self, name: str) -> AnyType:
        for field in self.fields:
            if field.name == name:
                return field.type
        raise KeyError(f"the OBJECT has no field {name!r}")

    def _each_field(self, processors: dict[str, Processor]) -> Processor:
        """A field that the type lacks is passed on, for the server to refuse."""
        return skipping_none(
            lambda value: {name: processors[name](item) if name in processors else item for name, item in value.items()}
        )

    def bind_processor(self, dialect: Dialect) -> Processor:
        return self._each_field({field.name: _writer(field.type, dialect) for field in self.fields})

    def result_processor(self, dialect: Dialect, coltype: object) -> Processor:
        return self._each_field({field.name: _reader(field.type, dialect) for field in self.fields})

    def literal_processor(self, dialect: Dialect) -> Processor:
        def entry(name: str, item: Any) -> str:
            return f"{text_literal(name)}: {_literal(self.type_of(name), item, dialect)}"

        return lambda value: f"{{{', '.join(entry(*pair) for pair in value.items())}}}"


STRUCT = OBJECT
