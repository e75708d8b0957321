"""ADBC's cursor, with the server's own messages in its errors."""

import functools
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Protocol, Self, TypeVar

import pyarrow as pa
from adbc_driver_manager import dbapi

from calve import _parameters
from calve._errors import misuse, plain_errors

if TYPE_CHECKING:
    import pandas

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
        with self._preparing():
            return super().execute(operation, parameters if _is_arrow(parameters) else _bound([parameters]))

    def executemany(self, operation: bytes | str, seq_of_parameters: Any) -> None:
        with self._preparing():
            if _is_arrow(seq_of_parameters):
                super().executemany(operation, seq_of_parameters)
            else:
                rows = list(seq_of_parameters)
                super().executemany(operation, _bound(rows) or rows)

    @contextmanager
    def _preparing(self) -> Iterator[None]:
        with plain_errors(self._server):
            try:
                yield
            except BaseException:
                # The base class would take a statement that failed to prepare for one that it has prepared.
                self._last_query = None
                raise

    def fetchall(self) -> list[tuple[Any, ...]]:
        if self._results is None or self.rownumber:
            with plain_errors(self._server):
                return super().fetchall()
        # By columns, this is five times as fast.
        batches = self.fetch_arrow_table().to_batches()
        rows = [row for batch in batches for row in zip(*(it.to_pylist() for it in batch.columns), strict=True)]
        self._results.rownumber = len(rows)
        return rows

    def fetch_arrow_table(self) -> pa.Table:
        self._require_all_rows()
        with plain_errors(self._server):
            return super().fetch_arrow_table()

    def fetch_df(self) -> "pandas.DataFrame":
        self._require_all_rows()
        with plain_errors(self._server):
            return super().fetch_df()

    def _require_all_rows(self) -> None:
        """The base class would leave out the rest of the batch from which it took a row."""
        if self.rownumber:
            raise misuse("some rows have been fetched as tuples; fetch the rest so too, or run the query again")

    def fetch_record_batch(self) -> pa.RecordBatchReader:
        """The result as a stream, which is valid until the cursor is closed or used again."""
        self._require_all_rows()
        reader = super().fetch_record_batch()

        def batches() -> Iterator[pa.RecordBatch]:
            with plain_errors(self._server):
                yield from reader

        return pa.RecordBatchReader.from_batches(reader.schema, batches())

    executescript = plain(dbapi.Cursor.executescript)
    fetchone = plain(dbapi.Cursor.fetchone)
    fetchmany = plain(dbapi.Cursor.fetchmany)
    fetch_polars = plain(dbapi.Cursor.fetch_polars)
    adbc_ingest = plain(dbapi.Cursor.adbc_ingest)
    adbc_prepare = plain(dbapi.Cursor.adbc_prepare)
    adbc_execute_schema = plain(dbapi.Cursor.adbc_execute_schema)
    adbc_execute_partitions = plain(dbapi.Cursor.adbc_execute_partitions)
    adbc_read_partition = plain(dbapi.Cursor.adbc_read_partition)


def _is_arrow(parameters: Any) -> bool:
    return parameters is None or hasattr(parameters, "__arrow_c_array__") or hasattr(parameters, "__arrow_c_stream__")


def _bound(rows: list[Any]) -> pa.RecordBatch | None:
    if any(isinstance(row, Mapping | str | bytes) and row for row in rows):
        raise misuse("give the parameters as a list or a tuple, with a value for each ? or $1")
    return _parameters.batch(rows) if any(map(len, rows)) else None
