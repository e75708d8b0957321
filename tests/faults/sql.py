"""A session through ADBC, whose errors say whether they are definite."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import pyarrow as pa
from adbc_driver_flightsql import dbapi

from faults.history import Failure
from harness import calve

_STATUS = re.compile(r"\[FlightSQL\] (?P<message>.*) \((?P<code>[A-Z][A-Za-z]+); ", re.DOTALL)
# The driver gives a broken connection the same codes as the server's own errors. These are how its texts begin.
_BROKEN = re.compile(
    r"connection error: desc|error reading from server|closing transport|transport is closing|transport: "
    r"|the connection is draining|stream terminated by RST_STREAM|server closed the stream|last connection error"
    r"|(read|write) tcp |(unexpected )?EOF|grpc: "
)
_OPEN_CODES = ("UNKNOWN", "DEADLINE_EXCEEDED", "CANCELED")


class Session:
    def __init__(self, url: str, deadline: float) -> None:
        timeouts = {f"adbc.flight.sql.rpc.timeout_seconds.{it}": str(deadline) for it in ("query", "fetch", "update")}
        with _failures():
            self._connection = dbapi.connect(url, db_kwargs=timeouts, autocommit=True)

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        with self.cursor() as cursor:
            cursor.execute(sql)
            return calve.rows(cursor.fetch_arrow_table())

    def update(self, sql: str) -> None:
        """Runs a statement in one call, where `rows` prepares it, runs it and fetches its result."""
        with self.cursor() as cursor:
            cursor.adbc_statement.set_sql_query(sql)
            cursor.adbc_statement.execute_update()

    def append(self, schema: str, table: str, data: pa.Table) -> None:
        with self.cursor() as cursor:
            cursor.adbc_ingest(table, data, mode="append", db_schema_name=schema)

    @contextmanager
    def cursor(self) -> Iterator[dbapi.Cursor]:
        with _failures():
            cursor = self._connection.cursor()
            try:
                yield cursor
            finally:
                # The statement has had its answer, whatever becomes of its handle.
                with suppress(dbapi.Error):
                    cursor.close()
                # Otherwise a cursor whose closing failed is closed again when it is collected, and raises an error.
                cursor._closed = True

    def close(self) -> None:
        with suppress(dbapi.Error):
            self._connection.close()


@contextmanager
def _failures() -> Iterator[None]:
    try:
        yield
    except (dbapi.Error, pa.ArrowException, OSError) as error:
        status = _STATUS.search(str(error))
        if status is None:
            raise Failure("CLIENT", str(error), is_definite=False) from error
        code, message = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", status["code"]).upper(), status["message"]
        raise Failure(code, message, is_definite=code not in _OPEN_CODES and not _BROKEN.match(message)) from error
