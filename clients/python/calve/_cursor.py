"""ADBC's cursor, with exact values, and the server's own messages in its errors."""

import functools
import itertools
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Protocol, Self, TypeVar

import pyarrow as pa
from adbc_driver_manager import AdbcStatusCode, dbapi
from adbc_driver_manager._lib import _blocking_call

from calve import _frames, _parameters, _results
from calve._errors import misuse, plain_errors

if TYPE_CHECKING:
    import pandas

    from calve._connection import Connection


class _Calling(Protocol):
    def _calling(self) -> AbstractContextManager[None]: ...


_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def plain(method: Callable[Concatenate[Any, _Arguments], _Result]) -> Callable[Concatenate[Any, _Arguments], _Result]:
    """An inherited method, with its errors mapped."""

    @functools.wraps(method)
    def mapped(self: _Calling, /, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        with self._calling():
            return method(self, *args, **kwargs)

    return mapped


class Cursor(dbapi.Cursor):
    """`fetch_df`, `fetch_polars`, `fetch_arrow_table` and `fetch_record_batch` give a result in columns."""

    def __init__(self, connection: "Connection", options: Any = None) -> None:
        self._server = connection._server
        self._was_cancelled = False
        # A result, and what is left of its latest batch as tuples.
        self._tuples: tuple[object, Iterator[tuple[Any, ...]]] = (None, iter(()))
        super().__init__(connection, options)

    @contextmanager
    def _calling(self) -> Iterator[None]:
        try:
            with plain_errors(self._server):
                yield
        except BaseException as error:
            # The base class would take a statement that failed to prepare for one that it has prepared.
            self._last_query = None
            # ADBC answers Ctrl-C by cancelling the call, and then raises only that call's error.
            is_own = (
                getattr(error, "status_code", None) == AdbcStatusCode.CANCELLED and str(error) == "context canceled"
            )
            if is_own and not self._was_cancelled and threading.current_thread() is threading.main_thread():
                raise KeyboardInterrupt from None
            raise

    def adbc_cancel(self) -> None:
        self._was_cancelled = True
        super().adbc_cancel()

    def execute(self, operation: bytes | str, parameters: Any = None) -> Self:
        if not operation.strip():
            raise misuse("the statement is empty")
        self._was_cancelled = False
        with self._calling():
            return super().execute(operation, parameters if _is_arrow(parameters) else _bound([parameters]))

    def executemany(self, operation: bytes | str, seq_of_parameters: Any) -> None:
        with self._calling():
            if _is_arrow(seq_of_parameters):
                super().executemany(operation, seq_of_parameters)
            else:
                rows = list(seq_of_parameters)
                super().executemany(operation, _bound(rows) or rows)

    def adbc_ingest(self, table_name: str, data: Any, *args: Any, **options: Any) -> int:
        """pandas and Polars pass a whole frame here, which may be larger than a message."""
        if hasattr(data, "__arrow_c_stream__") and not isinstance(data, pa.RecordBatchReader):
            data = pa.RecordBatchReader.from_batches(*_frames.batches(data))
        with self._calling():
            return super().adbc_ingest(table_name, data, *args, **options)

    def fetchone(self) -> tuple[Any, ...] | None:
        return next(iter(self._take(1)), None)

    def fetchmany(self, size: int | None = None) -> list[tuple[Any, ...]]:
        return self._take(self.arraysize if size is None else size)

    def fetchall(self) -> list[tuple[Any, ...]]:
        return self._take(None)

    def _take(self, most: int | None) -> list[tuple[Any, ...]]:
        if self._results is None:
            raise misuse("there is no result to fetch")
        results, rows, batches = self._results, list[tuple[Any, ...]](), self._batches()
        if self._tuples[0] is not results:
            self._tuples = (results, iter(()))
        try:
            while True:
                rows.extend(itertools.islice(self._tuples[1], None if most is None else most - len(rows)))
                if len(rows) == most or (batch := next(batches, None)) is None:
                    results.rownumber += len(rows)
                    return rows
                self._tuples = (results, zip(*map(_results.values, batch.columns), strict=True))
        except BaseException:
            # Or the next call would go on after the rows that this one had taken.
            self._clear()
            raise

    def _batches(self) -> Iterator[pa.RecordBatch]:
        results = self._results
        while results is not None:
            with self._calling():
                try:
                    # This is how the base class lets Ctrl-C in.
                    batch = _blocking_call(results.reader.read_next_batch, (), {}, self._stmt.cancel)
                except StopIteration:
                    return
            yield batch

    def fetch_record_batch(self) -> pa.RecordBatchReader:
        """The result as a stream, which is valid until the cursor is closed or used again."""
        self._require_all_rows()
        return pa.RecordBatchReader.from_batches(super().fetch_record_batch().schema, self._batches())

    def fetch_arrow_table(self) -> pa.Table:
        self._require_all_rows()
        with self._calling():
            return super().fetch_arrow_table()

    def fetch_df(self) -> "pandas.DataFrame":
        """Whole numbers stay whole beside nulls, and nested columns keep their Arrow types."""
        return _frames.to_pandas(self.fetch_arrow_table())

    def _require_all_rows(self) -> None:
        if self._results is not None and self._tuples[0] is self._results:
            raise misuse("some rows have been fetched as tuples; fetch the rest so too, or run the query again")

    executescript = plain(dbapi.Cursor.executescript)
    fetch_polars = plain(dbapi.Cursor.fetch_polars)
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
