"""Sessions, the statements that run in them, and their errors."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, ClassVar

import agate
import pyarrow as pa
from adbc_driver_manager import AdbcStatusCode
from dbt.adapters.calve.credentials import CalveCredentials
from dbt.adapters.calve.script import first_word, statements
from dbt.adapters.contracts.connection import AdapterResponse, Connection, ConnectionState
from dbt.adapters.exceptions.connection import FailedToConnectError
from dbt.adapters.sql.connections import SQLConnectionManager
from dbt_common.clients.agate_helper import table_from_data_flat
from dbt_common.exceptions import DbtDatabaseError

import calve

# As often as the server tries a statement that stands alone.
TRANSACTION_ATTEMPTS = 10

# ADBC imports Polars where that is installed, and Polars makes waits resume after SIGINT. dbt would never see Ctrl-C.
if hasattr(signal, "siginterrupt"):
    signal.siginterrupt(signal.SIGINT, True)


class NotFoundError(DbtDatabaseError):
    """A table, a schema or a database does not exist."""


class ConflictError(DbtDatabaseError):
    """Another commit got in first, and nothing was changed."""


class Session:
    """A connection that runs one statement at a time, and that another thread can cancel."""

    def __init__(self, connection: calve.Connection) -> None:
        self.connection = connection
        self.in_transaction = False
        self._cursor: calve.Cursor | None = None
        self._cancelled = False
        self._lock = threading.Lock()

    def cursor(self) -> calve.Cursor:
        with self._lock:
            # A model is several statements, and must not go on to the next.
            if self._cancelled:
                raise DbtDatabaseError("the run was cancelled")
            if self._cursor is not None:
                self._cursor.close()
            self._cursor = self.connection.cursor()
            return self._cursor

    def cancel(self) -> None:
        with self._lock, suppress(calve.Error):
            self._cancelled = True
            if self._cursor is not None:
                self._cursor.adbc_cancel()

    def close(self) -> None:
        """Rolls back, and drops the temporary tables. A server that is gone does both when the session expires."""
        with self._lock, suppress(calve.OperationalError):
            self._cursor = None
            self.connection.close()


class CalveConnectionManager(SQLConnectionManager):
    TYPE = "calve"

    # dbt closes a connection after each node. These stay open, so that a folder's server lives for the whole run.
    _keepers: ClassVar[dict[str, Session]] = {}
    _keepers_lock: ClassVar[threading.Lock] = threading.Lock()

    @classmethod
    def open(cls, connection: Connection) -> Connection:
        if connection.state == ConnectionState.OPEN:
            return connection
        credentials: CalveCredentials = connection.credentials
        try:
            with cls._keepers_lock:
                if credentials.path and credentials.unique_field not in cls._keepers:
                    cls._keepers[credentials.unique_field] = Session(credentials.connect())
            connection.handle = Session(credentials.connect())
        except calve.Error as error:
            connection.handle, connection.state = None, ConnectionState.FAIL
            raise FailedToConnectError(str(error)) from None
        connection.state = ConnectionState.OPEN
        return connection

    def cleanup_all(self) -> None:
        try:
            super().cleanup_all()
        finally:
            with self._keepers_lock:
                while self._keepers:
                    self._keepers.popitem()[1].close()

    def cancel(self, connection: Connection) -> None:
        connection.handle.cancel()

    @contextmanager
    def exception_handler(self, sql: str) -> Iterator[None]:
        try:
            yield
        except calve.ConflictError as error:
            raise ConflictError(str(error)) from None
        except calve.Error as error:
            kind = NotFoundError if error.status_code == AdbcStatusCode.NOT_FOUND else DbtDatabaseError
            raise kind(str(error)) from None

    @classmethod
    def get_response(cls, cursor: Any) -> AdapterResponse:
        rows = cursor.rowcount if cursor.rowcount >= 0 else None
        return AdapterResponse("OK" if rows is None else f"OK {rows}", code="OK", rows_affected=rows)

    def execute(
        self, sql: str, auto_begin: bool = False, fetch: bool = False, limit: int | None = None
    ) -> tuple[AdapterResponse, agate.Table]:
        """Gives the last statement's result."""
        response, table = AdapterResponse("OK", code="OK"), agate.Table([])
        for statement in statements(sql):
            session, word = self.get_thread_connection().handle, first_word(statement)
            # A COMMIT that fails has ended its transaction too.
            session.in_transaction &= word not in ("commit", "rollback")
            _, cursor = self.add_query(self._add_query_comment(statement), auto_begin=False)
            session.in_transaction |= word in ("begin", "start")
            response = self.get_response(cursor)
            with self.exception_handler(statement):
                if fetch:
                    table = self.get_result_from_cursor(cursor, limit)
                else:
                    # A query runs, and so fails, only as far as its rows are read.
                    while cursor.fetchmany(10_000):
                        pass
        return response, table

    @classmethod
    def get_result_from_cursor(cls, cursor: Any, limit: int | None) -> agate.Table:
        rows = cursor.fetch_arrow_table()
        rows = rows.slice(0, limit) if limit else rows
        names, values = rows.column_names, [_values(column) for column in rows.columns]
        # This also renames repeated names, in place.
        records = list(cls.process_results(names, zip(*values, strict=True)))
        return table_from_data_flat(records, names)

    # A transaction around each model would fail whenever a source is written to meanwhile, and could not hold grants.
    # So statements commit by themselves, and `transaction` joins those that belong together.
    def begin(self) -> None:
        pass

    def commit(self) -> None:
        """Ends a transaction that a hook or a macro has begun."""
        if self.get_thread_connection().handle.in_transaction:
            self.execute("commit")

    def transaction(self, body: Callable[[], object]) -> None:
        """Commits all that `body` runs, or none of it. After a conflict, it is run again, unless it joined a hook's."""
        if self.get_thread_connection().handle.in_transaction:
            body()
            return
        for attempts_left in reversed(range(TRANSACTION_ATTEMPTS)):
            self.execute("begin")
            try:
                body()
                self.execute("commit")
                return
            except BaseException as error:
                with suppress(DbtDatabaseError):
                    self.execute("rollback")
                if not (isinstance(error, ConflictError) and attempts_left):
                    raise


def _values(column: Any) -> Any:
    """Python's timestamps have no nanoseconds."""
    if pa.types.is_timestamp(column.type):
        column = column.cast(pa.timestamp("us", column.type.tz), safe=False)
    return column.to_pylist()
