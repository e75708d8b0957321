"""ADBC's cursor, with the server's own messages in its errors."""

import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Protocol, Self, TypeVar

import pyarrow as pa
from adbc_driver_manager import dbapi

from calve._errors import plain_errors

if TYPE_CHECKING:
    from calve._connection import Connection


class _OnServer(Protocol):
    _server: str


_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def plain(method: Callable[Concatenate[Any, _Arguments], _Result]) -> Callable[Concatenate[Any, _Arguments], _Result]:
    """An inherited method, with its errors mapped."""

    @functools.wraps(method)
    def mapped(self: _OnServer, /, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        try:
            return method(self, *args, **kwargs)
        except Exception:
            # Entered only now, since `fetchone` is called for each row.
            with plain_errors(self._server):
                raise

    return mapped


class Cursor(dbapi.Cursor):
    """`fetch_df`, `fetch_polars`, `fetch_arrow_table` and `fetch_record_batch` give a result in columns."""

    def __init__(self, connection: "Connection", options: Any = None) -> None:
        self._server = connection._server
        super().__init__(connection, options)

    def execute(self, operation: bytes | str, parameters: Any = None) -> Self:
        with plain_errors(self._server):
            try:
                return super().execute(operation, parameters)
            except BaseException:
                # The base class would take a statement that failed to prepare for one that it has prepared.
                self._last_query = None
                raise

    def fetch_record_batch(self) -> pa.RecordBatchReader:
        """The result as a stream, which is valid until the cursor is closed or used again."""
        reader = super().fetch_record_batch()

        def batches() -> Iterator[pa.RecordBatch]:
            with plain_errors(self._server):
                yield from reader

        return pa.RecordBatchReader.from_batches(reader.schema, batches())

    executemany = plain(dbapi.Cursor.executemany)
    executescript = plain(dbapi.Cursor.executescript)
    fetchone = plain(dbapi.Cursor.fetchone)
    fetchmany = plain(dbapi.Cursor.fetchmany)
    fetchall = plain(dbapi.Cursor.fetchall)
    fetch_arrow_table = plain(dbapi.Cursor.fetch_arrow_table)
    fetch_df = plain(dbapi.Cursor.fetch_df)
    fetch_polars = plain(dbapi.Cursor.fetch_polars)
    adbc_ingest = plain(dbapi.Cursor.adbc_ingest)
    adbc_prepare = plain(dbapi.Cursor.adbc_prepare)
    adbc_execute_schema = plain(dbapi.Cursor.adbc_execute_schema)
    adbc_execute_partitions = plain(dbapi.Cursor.adbc_execute_partitions)
    adbc_read_partition = plain(dbapi.Cursor.adbc_read_partition)
