"""What SQLAlchemy's inspector asks of the catalog.

It uses `SHOW` and `DESCRIBE`, which read one schema or one table. `information_schema` loads a whole database.
"""

import functools
import re
from collections.abc import Callable
from typing import Any, TypeVar, cast

from adbc_driver_manager import AdbcStatusCode
from sqlalchemy import exc
from sqlalchemy.engine import Connection, default
from sqlalchemy.sql import quoted_name

import calve
from calve.sqlalchemy._definitions import read_table, read_type
from calve.sqlalchemy._nested import Field

Row = dict[str, Any]
_Method = TypeVar("_Method", bound=Callable[..., Any])


def _cached(method: _Method) -> _Method:
    """Keeps an answer for the life of an inspector. SQLAlchemy 1.4's own decorator fails on annotations."""

    @functools.wraps(method)
    def cached(self: Any, connection: Connection, *args: Any, info_cache: Any = None, **kw: Any) -> Any:
        answers = {} if info_cache is None else info_cache
        names = [name for name in (*args, *kw.values()) if isinstance(name, str)]
        key = (method.__name__, *((name, getattr(name, "quote", None)) for name in names))
        if key not in answers:
            answers[key] = method(self, connection, *args, info_cache=info_cache, **kw)
        return answers[key]

    return cast(_Method, cached)


def _rows(connection: Connection, statement: str) -> list[Row] | None:
    """None if something that the statement names does not exist."""
    try:
        return [dict(row) for row in connection.exec_driver_sql(statement).mappings()]
    except exc.DBAPIError as error:
        if getattr(error.orig, "status_code", None) == AdbcStatusCode.NOT_FOUND:
            return None
        raise


class Reflection(default.DefaultDialect):
    def _path(self, name: str, schema: str | None) -> str:
        quoted = self.identifier_preparer.quote(name)
        return f"{self.identifier_preparer.quote_schema(schema)}.{quoted}" if schema else quoted

    def _show(self, connection: Connection, kind: str, schema: str | None, name: str | None = None) -> list[Row]:
        like = "" if name is None else " LIKE " + calve.literal(re.sub(r"[\\%_]", r"\\\g<0>", name))
        scope = self.identifier_preparer.quote_schema(schema) if schema else ""
        return _rows(connection, f"SHOW {kind}{like} IN SCHEMA {scope}") or []

    @_cached
    def _find(self, connection: Connection, kind: str, name: str, schema: str | None, **kw: Any) -> Row | None:
        """As in SQL, a name without quotes matches a stored one in any case, where only one fits."""
        found = self._show(connection, kind, schema, name)
        if self.identifier_preparer.quote(name) == name and len(found) == 1:
            return found[0]
        exact = [row for row in found if row["name"] == name]
        return min(exact, key=lambda row: row.get("kind") != "TEMPORARY", default=None)

    @_cached
    def _describe(self, connection: Connection, name: str, schema: str | None, **kw: Any) -> list[Row] | None:
        return _rows(connection, f"DESCRIBE TABLE {self._path(name, schema)}")

    def _described(self, connection: Connection, name: str, schema: str | None, **kw: Any) -> list[Row]:
        columns = self._describe(connection, name, schema, info_cache=kw.get("info_cache"))
        if columns is None:
            raise exc.NoSuchTableError(f"{schema}.{name}" if schema else name)
        return columns

    @_cached
    def _definition(
        self, connection: Connection, name: str, schema: str | None, **kw: Any
    ) -> tuple[list[Field], dict[str, Any]]:
        """Defaults and options, which only a plain table of the warehouse has."""
        found = self._find(connection, "ICEBERG TABLES", name, schema, **kw)
        if found is None or found["kind"] not in ("TABLE", "TRANSIENT", "TEMPORARY") or not _is_managed(found):
            return [], {}
        rows = _rows(connection, f"SHOW CREATE TABLE {self._path(name, schema)}")
        return read_table(rows[0]["ddl"]) if rows else ([], {})

    def _get_default_schema_name(self, connection: Connection) -> str:
        return _schema_name(connection.exec_driver_sql("SELECT CURRENT_SCHEMA()").scalar_one())

    @_cached
    def get_schema_names(self, connection: Connection, **kw: Any) -> list[str]:
        return [_schema_name(row.name) for row in connection.exec_driver_sql("SHOW SCHEMAS IN DATABASE")]

    @_cached
    def has_schema(self, connection: Connection, schema_name: str, **kw: Any) -> bool:
        schema = self.identifier_preparer.quote_schema(schema_name)
        return _rows(connection, f"SHOW VIEWS LIKE '' IN SCHEMA {schema}") is not None

    def has_table(self, connection: Connection, table_name: str, schema: str | None = None, **kw: Any) -> bool:
        self._ensure_has_table_connection(connection)
        return self._describe(connection, table_name, schema, info_cache=kw.get("info_cache")) is not None

    @_cached
    def get_table_names(self, connection: Connection, schema: str | None = None, **kw: Any) -> list[str]:
        tables = self._show(connection, "TABLES", schema)
        return [row["name"] for row in tables if row["kind"] not in ("TEMPORARY", "MATERIALIZED VIEW")]

    @_cached
    def get_temp_table_names(self, connection: Connection, schema: str | None = None, **kw: Any) -> list[str]:
        return [row["name"] for row in self._show(connection, "TABLES", schema) if row["kind"] == "TEMPORARY"]

    @_cached
    def get_view_names(self, connection: Connection, schema: str | None = None, **kw: Any) -> list[str]:
        return [row["name"] for row in self._show(connection, "VIEWS", schema)]

    @_cached
    def get_materialized_view_names(self, connection: Connection, schema: str | None = None, **kw: Any) -> list[str]:
        return [row["name"] for row in self._show(connection, "MATERIALIZED VIEWS", schema)]

    def get_temp_view_names(self, connection: Connection, schema: str | None = None, **kw: Any) -> list[str]:
        return []

    def get_sequence_names(self, connection: Connection, schema: str | None = None, **kw: Any) -> list[str]:
        return []

    def get_view_definition(self, connection: Connection, view_name: str, schema: str | None = None, **kw: Any) -> str:
        """Empty for a secure view of another owner."""
        for kind in ("VIEWS", "MATERIALIZED VIEWS"):
            if found := self._find(connection, kind, view_name, schema, info_cache=kw.get("info_cache")):
                return found["text"] or ""
        raise exc.NoSuchTableError(f"{schema}.{view_name}" if schema else view_name)

    def get_columns(self, connection: Connection, table_name: str, schema: str | None = None, **kw: Any) -> list[Any]:
        described = self._described(connection, table_name, schema, **kw)
        fields, _ = self._definition(connection, table_name, schema, info_cache=kw.get("info_cache"))
        defaults = {field.name: field.default and _for_text(field.default) for field in fields}
        return [
            {
                "name": row["name"],
                "type": read_type(row["type"]),
                "nullable": row["null?"] == "Y",
                "default": defaults.get(row["name"]),
                "comment": row["comment"],
            }
            for row in described
        ]

    def get_table_options(self, connection: Connection, table_name: str, schema: str | None = None, **kw: Any) -> Any:
        self._described(connection, table_name, schema, **kw)
        return dict(self._definition(connection, table_name, schema, info_cache=kw.get("info_cache"))[1])

    def get_table_comment(self, connection: Connection, table_name: str, schema: str | None = None, **kw: Any) -> Any:
        self._described(connection, table_name, schema, **kw)
        for kind in ("ICEBERG TABLES", "VIEWS"):
            if found := self._find(connection, kind, table_name, schema, info_cache=kw.get("info_cache")):
                return {"text": found["comment"]}
        return {"text": None}

    def get_pk_constraint(self, connection: Connection, table_name: str, schema: str | None = None, **kw: Any) -> Any:
        self._described(connection, table_name, schema, **kw)
        return {"name": None, "constrained_columns": []}

    def _none(self, connection: Connection, table_name: str, schema: str | None = None, **kw: Any) -> list[Any]:
        self._described(connection, table_name, schema, **kw)
        return []

    get_foreign_keys = get_indexes = get_unique_constraints = get_check_constraints = _none


def _is_managed(table: Row) -> bool:
    return bool(table["is_external"] == "N" and table["iceberg_table_type"] == "MANAGED")


def _schema_name(name: str) -> str:
    """Without `quoted_name`, a dot would be taken to follow a database's name."""
    return quoted_name(name, True) if "." in name else name


def _for_text(default: str) -> str:
    """SQLAlchemy puts a default into `text()`, which takes `:name` for a parameter even within quotes."""
    if not re.search(r"\W:", default):
        return default
    return "E" + default.replace("\\", "\\\\").replace(":", "\\x3a")
