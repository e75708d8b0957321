"""What Superset needs beside the dialect: time grains, times as SQL, catalogs and the types of results."""

import re
from datetime import datetime
from typing import Any, ClassVar

import pyarrow as pa
from flask import current_app  # type: ignore[import-not-found]
from sqlalchemy import types
from sqlalchemy.engine import URL
from superset.db_engine_specs.base import BaseEngineSpec  # type: ignore[import-not-found]
from superset.sql.parse import SQLGLOT_DIALECTS  # type: ignore[import-not-found]
from superset.utils.core import GenericDataType  # type: ignore[import-not-found]

from calve import _results
from calve.sqlalchemy import _sqlglot

SQLGLOT_DIALECTS.setdefault("calve", _sqlglot.Calve)

_PARTS = {"PT1S": "second", "PT1M": "minute", "PT1H": "hour", "P1D": "day"}
_PARTS |= {"P1W": "week", "P1M": "month", "P3M": "quarter", "P1Y": "year"}
# Adding no seconds makes a date a timestamp, which TIME_SLICE needs for these.
_SLICES = {f"PT{n}S": (n, "second") for n in (5, 30)} | {f"PT{n}M": (n, "minute") for n in (5, 10, 15, 30)}
_SLICES |= {"PT6H": (6, "hour")}
_SUNDAY = "DATEADD(day, -1, DATE_TRUNC('week', DATEADD(day, 1, {col})))"
_RESULT_TYPES = {
    "BOOLEAN": pa.types.is_boolean,
    "BIGINT": pa.types.is_integer,
    "DOUBLE": pa.types.is_floating,
    "DECIMAL": pa.types.is_decimal,
    "DATE": pa.types.is_date,
    "TIME": pa.types.is_time,
    "TIMESTAMP": pa.types.is_timestamp,
    "VARIANT": _results.is_variant,
    "ARRAY": pa.types.is_list,
    "MAP": pa.types.is_map,
    "OBJECT": pa.types.is_struct,
}


class CalveEngineSpec(BaseEngineSpec):  # type: ignore[misc]
    engine = "calve"
    engine_name = "Calve"
    drivers: ClassVar = {"adbc": "Arrow Flight SQL"}
    default_driver = "adbc"
    sqlalchemy_uri_placeholder = "calve://user:password@host:50051/database"
    supports_dynamic_schema = supports_catalog = supports_dynamic_catalog = True

    _time_grain_expressions: ClassVar[dict[Any, str]] = {
        None: "{col}",
        **{grain: f"DATE_TRUNC('{part}', {{col}})" for grain, part in _PARTS.items()},
        **{grain: f"TIME_SLICE(DATEADD(second, 0, {{col}}), {n}, '{part}')" for grain, (n, part) in _SLICES.items()},
        "1969-12-28T00:00:00Z/P1W": _SUNDAY,
        "1969-12-29T00:00:00Z/P1W": "DATE_TRUNC('week', {col})",
        "P1W/1970-01-03T00:00:00Z": f"DATEADD(day, 6, {_SUNDAY})",
        "P1W/1970-01-04T00:00:00Z": "DATEADD(day, 6, DATE_TRUNC('week', {col}))",
    }
    column_type_mappings = ((re.compile("^(ARRAY|MAP|OBJECT|VARIANT|UUID)"), types.String(), GenericDataType.STRING),)

    @classmethod
    def epoch_to_dttm(cls) -> str:
        return "TO_TIMESTAMP_NTZ({col})"

    @classmethod
    def epoch_ms_to_dttm(cls) -> str:
        return "TO_TIMESTAMP_NTZ({col}, 3)"

    @classmethod
    def convert_dttm(cls, target_type: str, dttm: datetime, db_extra: dict[str, Any] | None = None) -> str | None:
        wanted = cls.get_sqla_column_type(target_type)
        if isinstance(wanted, types.Date):
            return f"DATE '{dttm.date().isoformat()}'"
        if isinstance(wanted, types.DateTime):
            name = "TIMESTAMP" if dttm.tzinfo is None else "TIMESTAMPTZ"
            return f"CAST('{dttm.isoformat(' ', 'microseconds')}' AS {name})"
        return None

    @classmethod
    def get_datatype(cls, type_code: Any) -> str:
        return next((name for name, fits in _RESULT_TYPES.items() if fits(type_code)), "VARCHAR")

    @classmethod
    def get_view_names(cls, database: Any, inspector: Any, schema: str | None) -> set[str]:
        """SQLAlchemy 1.4's inspector does not know materialized views."""
        with inspector.bind.connect() as connection:
            materialized = inspector.dialect.get_materialized_view_names(connection, schema)
        return {*super().get_view_names(database, inspector, schema), *materialized}

    @classmethod
    def get_catalog_names(cls, database: Any, inspector: Any) -> set[str]:
        with inspector.bind.connect() as connection:
            return {row.name for row in connection.exec_driver_sql("SHOW DATABASES")}

    @classmethod
    def get_default_catalog(cls, database: Any) -> str:
        url = database.url_object
        return str((url.database if url.host else url.query.get("database")) or "main")

    @classmethod
    def get_schema_from_engine_params(cls, sqlalchemy_uri: URL, connect_args: dict[str, Any]) -> Any:
        return connect_args.get("schema") or sqlalchemy_uri.query.get("schema")

    @classmethod
    def adjust_engine_params(
        cls, uri: URL, connect_args: dict[str, Any], catalog: str | None = None, schema: str | None = None
    ) -> tuple[URL, dict[str, Any]]:
        if catalog:
            uri = uri.set(database=catalog) if uri.host else uri.update_query_dict({"database": catalog})
        if schema:
            # Superset checks permissions against this schema, so no other may be in force.
            uri, connect_args = uri.update_query_dict({"schema": schema}), connect_args | {"schema": schema}
        return uri, connect_args

    @classmethod
    def validate_database_uri(cls, sqlalchemy_uri: URL) -> None:
        """A folder gives its opener every right in it, as the SQLite files do that Superset refuses by this setting."""
        super().validate_database_uri(sqlalchemy_uri)
        if not sqlalchemy_uri.host and current_app.config["PREVENT_UNSAFE_DB_CONNECTIONS"]:
            raise ValueError("Superset does not open folders; run `calve serve`, and give calve://HOST:PORT/DATABASE")
