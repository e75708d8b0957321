"""The dialect: URLs, connections, transactions, and sending statements."""

import contextlib
import re
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import grpc
import sqlalchemy as sa
from sqlalchemy import exc, types
from sqlalchemy.engine import URL, default

import calve
from calve import _parameters
from calve.sqlalchemy._compiler import Compiler, Preparer
from calve.sqlalchemy._ddl import TABLE_OPTIONS, DDLCompiler, TypeCompiler
from calve.sqlalchemy._nested import ARRAY
from calve.sqlalchemy._reflection import Reflection
from calve.sqlalchemy._types import COLSPECS, UUID

_IS_1_4 = sa.__version__.startswith("1.")
_FOLDER_OPTIONS = ["database", "schema", "role"]
_SERVER_OPTIONS = ["schema", "role", "tls", "tls_ca", "token"]
_DEFAULT_PORT = 50051
_GONE = [code.value[0] for code in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.UNAUTHENTICATED)]


class CalveDialect(Reflection):
    name = "calve"
    driver = "adbc"
    supports_statement_cache = True

    statement_compiler = Compiler
    ddl_compiler = DDLCompiler
    type_compiler = type_compiler_cls = TypeCompiler
    preparer = Preparer
    colspecs = {**COLSPECS, types.ARRAY: ARRAY}  # noqa: RUF012
    construct_arguments = [(sa.Table, TABLE_OPTIONS)]  # noqa: RUF012

    max_identifier_length = 255
    supports_native_boolean = supports_native_decimal = supports_native_uuid = True
    supports_comments = inline_comments = True
    supports_default_values = supports_default_metavalue = supports_multivalues_insert = True
    cte_follows_insert = True
    supports_empty_insert = postfetch_lastrowid = div_is_floordiv = False

    def __init__(self, isolation_level: str | None = None, json_serializer: Any = None, **kwargs: Any) -> None:
        # With `$1`, an expression in the select list and in GROUP BY is the same one, also if it has a parameter.
        kwargs["paramstyle"] = kwargs.get("paramstyle") or ("qmark" if _IS_1_4 else "numeric_dollar")
        if not _IS_1_4:
            kwargs["isolation_level"] = isolation_level
        default.DefaultDialect.__init__(self, **kwargs)
        self.isolation_level, self._json_serializer = isolation_level, json_serializer
        self._autocommitting: weakref.WeakSet[Any] = weakref.WeakSet()

    @classmethod
    def import_dbapi(cls) -> Any:
        return calve

    if _IS_1_4:
        dbapi: Any = import_dbapi

    def type_descriptor(self, typeobj: Any) -> Any:
        if not _IS_1_4 and isinstance(typeobj, types.Uuid) and typeobj.native_uuid:
            return UUID(typeobj.as_uuid)
        return types.adapt_type(typeobj, self.colspecs)

    def create_connect_args(self, url: URL) -> tuple[list[Any], dict[str, Any]]:
        known = _SERVER_OPTIONS if url.host else _FOLDER_OPTIONS
        for name, value in url.query.items():
            if name not in known:
                place = "a server" if url.host else "a folder"
                raise exc.ArgumentError(f"the URL of {place} has no option {name}; it takes {', '.join(known)}")
            if not isinstance(value, str):
                raise exc.ArgumentError(f"the URL gives {name} twice")
        options: dict[str, Any] = {"user": url.username or None, "password": url.password, **url.query}
        if not url.host:
            if not url.database or url.port:
                raise exc.ArgumentError("give a folder or a server: calve:///FOLDER or calve://HOST:PORT/DATABASE")
            return [url.database], options
        tls = options.pop("tls", "true" if "tls_ca" in options else "false").lower()
        if tls not in ("true", "false"):
            raise exc.ArgumentError(f"tls is true or false, not {tls}")
        host = f"[{url.host}]" if ":" in url.host else url.host
        target = f"{'grpc+tls' if tls == 'true' else 'grpc'}://{host}:{url.port or _DEFAULT_PORT}"
        return [target], options | {"database": url.database or None}

    def on_connect(self) -> Any:
        """From 2.0 on, SQLAlchemy itself applies the engine's level."""
        level = self.isolation_level
        return (lambda connection: self.set_isolation_level(connection, level)) if _IS_1_4 and level else None

    def _get_server_version_info(self, connection: sa.engine.Connection) -> tuple[int, ...]:
        version = connection.exec_driver_sql("SELECT VERSION()").scalar_one()
        return tuple(map(int, re.findall(r"\d+", version)[:3]))

    def is_disconnect(self, e: Exception, connection: Any, cursor: Any) -> bool:
        return getattr(e, "vendor_code", None) in _GONE or str(e) == "the connection is closed"

    def get_isolation_level_values(self, dbapi_conn: Any) -> list[Any]:
        return ["SERIALIZABLE", "AUTOCOMMIT"]

    def get_default_isolation_level(self, dbapi_conn: Any) -> Any:
        return (_IS_1_4 and self.isolation_level) or "SERIALIZABLE"

    def get_isolation_level(self, dbapi_connection: Any) -> Any:
        return "AUTOCOMMIT" if self.detect_autocommit_setting(dbapi_connection) else "SERIALIZABLE"

    def detect_autocommit_setting(self, dbapi_conn: Any) -> bool:
        return _own(dbapi_conn) in self._autocommitting

    def set_isolation_level(self, dbapi_connection: Any, level: str) -> None:
        if level.upper() not in self.get_isolation_level_values(dbapi_connection):
            raise exc.ArgumentError(f"Calve's isolation level is SERIALIZABLE or AUTOCOMMIT, not {level}")
        change = self._autocommitting.add if level.upper() == "AUTOCOMMIT" else self._autocommitting.discard
        change(_own(dbapi_connection))

    def do_begin(self, dbapi_connection: Any) -> None:
        if not self.detect_autocommit_setting(dbapi_connection):
            with dbapi_connection.cursor() as cursor:
                cursor.executescript("BEGIN")

    def do_commit(self, dbapi_connection: Any) -> None:
        """SQLAlchemy takes a failed commit for the end, so a transaction that outlives one must not join the next."""
        try:
            dbapi_connection.commit()
        except calve.Error:
            with contextlib.suppress(calve.Error):
                dbapi_connection.rollback()
            raise

    def do_execute(self, cursor: Any, statement: str, parameters: Any, context: Any = None) -> None:
        if context is not None and (context.isddl or (context.is_crud and not context.is_text)):
            # Such a statement has a count and no rows, which is how `executemany` sends it.
            self.do_executemany(cursor, statement, [parameters], context)
        else:
            cursor.execute(statement, _bound([parameters]))

    def do_execute_no_params(self, cursor: Any, statement: str, context: Any = None) -> None:
        self.do_execute(cursor, statement, (), context)

    def do_executemany(self, cursor: Any, statement: str, parameters: Any, context: Any = None) -> None:
        if not statement:
            return
        if (batch := _bound(parameters)) is not None:
            cursor.executemany(statement, batch)
            return
        # Rows without values, as for `DEFAULT VALUES`, cannot be bound.
        total = 0
        for _ in parameters:
            cursor.executemany(statement, None)
            total += cursor.rowcount
        cursor._rowcount = total


def _own(connection: Any) -> Any:
    """Calve's connection, which SQLAlchemy passes either bare or within the pool's proxy."""
    return getattr(connection, "dbapi_connection", connection)


def _bound(rows: Sequence[Any]) -> Any:
    if not any(len(row) for row in rows):
        return None
    if isinstance(rows[0], Mapping):
        raise exc.ArgumentError("Calve's own parameters are ? or $1, and take a tuple; use text() for :names")
    return _parameters.batch(rows)
