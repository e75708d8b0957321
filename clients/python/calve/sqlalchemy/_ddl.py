"""Types and `CREATE TABLE` as Calve spells them, and what becomes of keys, checks and indexes."""

import re
import warnings
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa
from sqlalchemy import exc, types
from sqlalchemy.sql import compiler

import calve
from calve.sqlalchemy._definitions import read_type
from calve.sqlalchemy._nested import ARRAY, MAP, OBJECT, Field
from calve.sqlalchemy._types import GEOGRAPHY, GEOMETRY, UNKNOWN

TABLE_OPTIONS = dict.fromkeys(["partition_by", "cluster_by", "iceberg_version", "parameters", "properties"])
_CONSTRAINTS = {
    sa.PrimaryKeyConstraint: "PRIMARY KEY",
    sa.ForeignKeyConstraint: "FOREIGN KEY",
    sa.UniqueConstraint: "UNIQUE",
    sa.CheckConstraint: "CHECK",
}


class NotEnforcedWarning(exc.SAWarning):
    """A key, a check or an index was left out of the DDL. It is no error, since pandas and the ORM always emit some."""


def _not_null(nullable: bool | None) -> str:
    return "" if nullable else " NOT NULL"


def _named(name: str) -> Any:
    return lambda self, type_, **kw: name


class TypeCompiler(compiler.GenericTypeCompiler):
    visit_DOUBLE = visit_DOUBLE_PRECISION = _named("DOUBLE")
    visit_BINARY = visit_VARBINARY = visit_BLOB = _named("BINARY")
    visit_JSON = visit_VARIANT = _named("VARIANT")
    visit_CLOB = visit_NCLOB = visit_NCHAR = visit_NVARCHAR = _named("VARCHAR")
    visit_UUID = _named("UUID")
    visit_UNKNOWN = _named("UNKNOWN")

    def visit_float(self, type_: Any, **kw: Any) -> str:
        """Python's floats have 64 bits, and Calve's `FLOAT` has 32."""
        return "FLOAT" if (type_.precision or 53) <= 24 else "DOUBLE"

    def visit_FLOAT(self, type_: Any, **kw: Any) -> str:
        return "FLOAT" if (type_.precision or 24) <= 24 else "DOUBLE"

    def visit_DECIMAL(self, type_: Any, **kw: Any) -> str:
        """A bare `DECIMAL` has no places, and would round what SQLAlchemy's users expect a `Numeric` to keep."""
        scale = type_.scale if type_.scale is not None else 0 if type_.precision else 9
        return f"DECIMAL({type_.precision or 38},{scale})"

    visit_NUMERIC = visit_DECIMAL

    def visit_TIMESTAMP(self, type_: Any, **kw: Any) -> str:
        return f"TIMESTAMP_{'LTZ' if type_.timezone else 'NTZ'}({getattr(type_, 'precision', None) or 6})"

    visit_DATETIME = visit_TIMESTAMP

    def visit_TIME(self, type_: Any, **kw: Any) -> str:
        if type_.timezone:
            raise exc.CompileError("Calve has no TIME WITH TIME ZONE")
        return "TIME"

    def visit_type_decorator(self, type_: Any, **kw: Any) -> str:
        if isinstance(type_, types.Interval):
            raise exc.CompileError("Calve has no INTERVAL columns; store a number of seconds")
        return super().visit_type_decorator(type_, **kw)

    def visit_FIXED(self, type_: Any, **kw: Any) -> str:
        return f"FIXED({type_.length:d})"

    def visit_GEOMETRY(self, type_: GEOMETRY, **kw: Any) -> str:
        return f"GEOMETRY({calve.literal(type_.crs)})" if type_.crs else "GEOMETRY"

    def visit_GEOGRAPHY(self, type_: GEOGRAPHY, **kw: Any) -> str:
        if type_.algorithm:
            return f"GEOGRAPHY({calve.literal(type_.crs or 'OGC:CRS84')}, {calve.literal(type_.algorithm)})"
        return f"GEOGRAPHY({calve.literal(type_.crs)})" if type_.crs else "GEOGRAPHY"

    def visit_ARRAY(self, type_: Any, **kw: Any) -> str:
        depth = type_.dimensions or 1
        item = self.process(type_.item_type, **kw) + _not_null(getattr(type_, "item_nullable", True))
        return f"{'ARRAY(' * depth}{item}{')' * depth}"

    def visit_MAP(self, type_: MAP, **kw: Any) -> str:
        key, value = self.process(type_.key_type, **kw), self.process(type_.value_type, **kw)
        return f"MAP({key}, {value}{_not_null(type_.value_nullable)})"

    def visit_OBJECT(self, type_: OBJECT, **kw: Any) -> str:
        def text(field: Field) -> str:
            name = self.dialect.identifier_preparer.quote(field.name)
            return f"{name} {self.process(field.type, **kw)}{_attributes(field)}"

        return f"OBJECT({', '.join(map(text, type_.fields))})"


def _attributes(field: Field) -> str:
    default = "" if field.default is None else f" DEFAULT {field.default}"
    comment = "" if field.comment is None else f" COMMENT {calve.literal(field.comment)}"
    return _not_null(field.nullable) + default + comment


def _needs_version_3(field: Field) -> bool:
    def parts(of: Any) -> Iterator[Field]:
        if isinstance(of, OBJECT):
            yield from of.fields
        elif isinstance(of, ARRAY):
            yield Field("element", of.item_type)
        elif isinstance(of, MAP):
            yield from (Field("key", of.key_type), Field("value", of.value_type))

    return (
        field.default is not None
        or isinstance(field.type, types.JSON | GEOMETRY | GEOGRAPHY | UNKNOWN)
        or (isinstance(field.type, types.DateTime) and getattr(field.type, "precision", 6) == 9)
        or any(map(_needs_version_3, parts(field.type)))
    )


class DDLCompiler(compiler.DDLCompiler):
    """A statement that is left out compiles to no text, which the dialect does not send."""

    def _type_text(self, column: Any) -> str:
        return str(self.dialect.type_compiler.process(column.type, type_expression=column))

    def _field(self, column: Any, of: Any) -> Field:
        return Field(column.name, of, column.nullable, self.get_column_default_string(column), column.comment)

    def get_column_specification(self, column: Any, **kw: Any) -> str:
        generated = {
            "autoincrement": column.autoincrement is True,
            "Identity": column.identity is not None,
            "Computed": column.computed is not None,
            "Sequence": isinstance(column.default, sa.Sequence) and not column.default.optional,
        }
        for name in (name for name, is_asked in generated.items() if is_asked):
            raise exc.CompileError(f"Calve has no {name}; give the values, or a default in Python such as uuid.uuid4")
        attributes = _attributes(self._field(column, column.type))
        return f"{self.preparer.format_column(column)} {self._type_text(column)}{attributes}"

    def visit_create_column(self, create: Any, first_pk: bool = False, **kw: Any) -> str | None:
        column = create.element
        for constraint in column.constraints:
            self._leave_out(constraint, column.table)
        return None if column.system else self.get_column_specification(column)

    def create_table_constraints(self, table: Any, *args: Any, **kw: Any) -> str:
        for constraint in table._sorted_constraints:
            is_empty = constraint is table.primary_key and not constraint.columns
            # The check of a `Boolean` has a rule that excuses a database with that type.
            if not is_empty and (constraint._create_rule is None or constraint._create_rule(self)):
                self._leave_out(constraint, table)
        return ""

    def _leave_out(self, constraint: Any, table: Any) -> None:
        kind = next((name for of, name in _CONSTRAINTS.items() if isinstance(constraint, of)), "a constraint")
        what = constraint.sqltext if kind == "CHECK" else ", ".join(column.name for column in constraint.columns)
        message = f"Calve does not enforce {kind} ({what}), so table {table.name} is made without it"
        if constraint is table.primary_key and (column := table._autoincrement_column) is not None:
            message += f"; {column.name} does not autoincrement, so every row must give it"
        warnings.warn(message, NotEnforcedWarning, stacklevel=2)

    def visit_add_constraint(self, create: Any, **kw: Any) -> str:
        self._leave_out(create.element, create.element.table)
        return ""

    def visit_create_index(self, create: Any, *args: Any, **kw: Any) -> str:
        index = create.element
        message = f"Calve has no indexes, so {'UNIQUE ' * bool(index.unique)}INDEX {index.name} is not made"
        warnings.warn(f"{message}; calve_cluster_by speeds up filters", NotEnforcedWarning, stacklevel=2)
        return ""

    def visit_drop_index(self, drop: Any, **kw: Any) -> str:
        return ""

    def visit_drop_constraint(self, drop: Any, **kw: Any) -> str:
        return ""

    def post_create_table(self, table: Any) -> str:
        options, clauses = table.dialect_options["calve"], []
        for name in ("partition_by", "cluster_by"):
            keys = options[name]
            if keys is not None and not isinstance(keys, list | tuple):
                keys = [keys]
            if keys:
                clauses.append(f"{name.replace('_', ' ').upper()} ({', '.join(self._key(table, key) for key in keys)})")
        if properties := options["properties"]:
            pairs = (f"{calve.literal(name)} = {calve.literal(str(value))}" for name, value in properties.items())
            clauses.append(f"TBLPROPERTIES ({', '.join(pairs)})")
        settings = {"ICEBERG_VERSION": options["iceberg_version"] or self._version(table), "COMMENT": table.comment}
        for name, value in (options["parameters"] or {}).items():
            if not re.fullmatch(r"\w+", name):
                raise exc.CompileError(f"{name!r} in calve_parameters is not the name of a parameter")
            settings[name.upper()] = value
        for name, value in settings.items():
            if value is not None:
                text = str(value).upper() if isinstance(value, int) else calve.literal(str(value))
                clauses.append(f"{name} = {text}")
        return "".join(f"\n{clause}" for clause in clauses)

    def _version(self, table: Any) -> int | None:
        """A type is judged by its text, which has its decorators and variants worked out."""
        if "format-version" in (table.dialect_options["calve"]["properties"] or ()):
            return None
        with warnings.catch_warnings(action="ignore"):
            fields = [self._field(column, read_type(self._type_text(column))) for column in table.columns]
        return 3 if any(map(_needs_version_3, fields)) else None

    def _key(self, table: Any, key: Any) -> str:
        """A string is a column's name, or else SQL."""
        if isinstance(key, str):
            return self.preparer.format_column(table.c[key]) if key in table.c else key
        return self.sql_compiler.process(key, include_table=False, literal_binds=True)
