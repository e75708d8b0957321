"""A connection: ADBC's, which also writes frames, submits jobs and opens channels."""

import atexit
import functools
import os
import re
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path
from typing import Any, Literal, get_args
from urllib.parse import urlencode

import adbc_driver_flightsql
import pyarrow as pa
import pyarrow.compute
from adbc_driver_flightsql import StatementOptions
from adbc_driver_manager import AdbcConnection, dbapi

from calve import _frames, _jobs
from calve._channels import Channel
from calve._cursor import Cursor, plain
from calve._endpoint import Endpoint
from calve._errors import misuse, plain_errors
from calve._local import LocalServer
from calve._services import Services
from calve._sql import quote, split_name
from calve.v1 import channels_pb2, jobs_pb2

StrPath = str | os.PathLike[str]
RowMode = Literal["append", "overwrite", "replace_partitions", "upsert"]
TableMode = Literal["create", "create_append", "replace"]


def connect(
    target: StrPath = "warehouse",
    *,
    user: str | None = None,
    password: str | None = None,
    token: str | None = None,
    database: str | None = None,
    schema: str | None = None,
    role: str | None = None,
    tls_ca: StrPath | None = None,
    autocommit: bool = True,
) -> "Connection":
    """Connects to `grpc://HOST:PORT` or `grpc+tls://HOST:PORT`, or to the warehouse in a folder.

    A folder is made on first use. It gets a server of its own, which stops when its last connection is closed.
    """
    if token is not None and (user is not None or password is not None):
        raise misuse("give either a token, or a user and a password")
    target = os.fspath(target)
    if not target or target == ":memory:":
        raise misuse("a warehouse is a folder; for a scratch one, use tempfile.TemporaryDirectory()")
    if re.fullmatch(r"[\w.\[\]:-]+:\d+", target) and not os.path.isdir(target):
        raise misuse(f"for a server, give grpc://{target}; for a new folder of that name, ./{target}")
    if "://" not in target:
        target = str(Path(target).expanduser().resolve())
    again = functools.partial(connect, target, user=user, password=password, token=token, role=role, tls_ca=tls_ca)
    with ExitStack() as undo:
        shares_files = False
        if "://" in target:
            endpoint = Endpoint.of_url(target, None if tls_ca is None else Path(tls_ca))
        elif tls_ca is not None:
            raise misuse("tls_ca needs a grpc+tls:// URL")
        else:
            local = LocalServer.acquire(Path(target))
            undo.callback(local.release)
            endpoint = Endpoint(local.address, f"the server of {target}")
            if user in (None, "admin") and password is None and token is None:
                password, shares_files = local.password, True
        endpoint = endpoint.sign_in(user, password, token)
        connection = Connection(endpoint, undo, shares_files, again)
    try:
        connection._begin(role, database, schema, autocommit)
    except BaseException:
        connection.close()
        raise
    return connection


class Connection(dbapi.Connection):
    """Made by `connect`. A table's name is given as in SQL: `orders`, `sales.orders` or `shop.sales."Q1 orders"`."""

    # By this name Polars knows an ADBC connection, and fetches columns instead of rows.
    __module__ = "adbc_driver_calve"

    def __init__(
        self, endpoint: Endpoint, resources: ExitStack, shares_files: bool, again: Callable[..., "Connection"]
    ) -> None:
        self._closed = True
        self._endpoint, self._server, self._shares_files, self._again = endpoint, endpoint.name, shares_files, again
        self._channels: list[Channel] = []
        with plain_errors(self._server):
            database = resources.enter_context(adbc_driver_flightsql.connect(endpoint.url, endpoint.adbc_options()))
            super().__init__(database, AdbcConnection(database), autocommit=True)
        self._resources = resources.pop_all()
        _OPEN.add(self)

    def _calling(self) -> AbstractContextManager[None]:
        return plain_errors(self._server)

    def _begin(self, role: str | None, database: str | None, schema: str | None, autocommit: bool) -> None:
        for kind, name in (("ROLE", role), ("DATABASE", database), ("SCHEMA", schema)):
            if name is not None:
                self._run(f"USE {kind} {_name(name)}")
        if not autocommit:
            with plain_errors(self._server):
                self._conn.set_autocommit(False)
            self._autocommit = False

    def _run(self, statement: str) -> None:
        with self.cursor() as cursor, plain_errors(self._server):
            cursor.adbc_statement.set_sql_query(statement)
            cursor.adbc_statement.execute_update()

    def cursor(self, *, adbc_stmt_kwargs: Mapping[str, Any] | None = None) -> Cursor:
        if self._closed:
            raise misuse("the connection is closed")
        cursor = Cursor(self, adbc_stmt_kwargs)
        self._cursors.add(cursor)
        return cursor

    def execute(
        self, operation: bytes | str, parameters: Any = None, *, adbc_stmt_kwargs: Mapping[str, Any] | None = None
    ) -> Cursor:
        """Runs one statement on a new cursor. Each `?` in it stands for one of the parameters."""
        return self.cursor(adbc_stmt_kwargs=adbc_stmt_kwargs).execute(operation, parameters)

    def commit(self) -> None:
        """Also ends a transaction that `BEGIN` began. After a `ConflictError`, the connection can try again."""
        self._run("COMMIT")

    def rollback(self) -> None:
        self._run("ROLLBACK")

    def close(self) -> None:
        """Commits what open channels hold, and rolls an open transaction back."""
        if self._closed:
            return
        with self._resources, ExitStack() as last:
            last.callback(self._close_session)
            for channel in self._channels:
                last.callback(channel.close)

    def _close_session(self) -> None:
        try:
            with plain_errors(self._server):
                super().close()
        finally:
            self._closed = True

    def adbc_clone(self) -> "Connection":
        """Another session of the same user, in the same schema."""
        names = {"database": self.adbc_current_catalog, "schema": self.adbc_current_db_schema}
        return self._again(**names, autocommit=self._autocommit)

    adbc_get_info = plain(dbapi.Connection.adbc_get_info)
    adbc_get_objects = plain(dbapi.Connection.adbc_get_objects)
    adbc_get_table_schema = plain(dbapi.Connection.adbc_get_table_schema)
    adbc_get_table_types = plain(dbapi.Connection.adbc_get_table_types)

    def write(
        self,
        table: str,
        data: Any,
        mode: RowMode | TableMode = "create_append",
        *,
        key: str | Sequence[str] = (),
        branch: str | None = None,
        temporary: bool = False,
    ) -> int:
        """Writes a pandas or Polars frame or Arrow data in one commit, and gives the number of rows.

        `create` needs a new name, `replace` makes the table anew, and `create_append` makes it if it is absent. The
        other modes need the table: `overwrite` removes its rows, `replace_partitions` those of the partitions that the
        data has, and `upsert` those with the data's `key`.
        """
        adbc_mode, options = _ingest_options(mode, _columns(key), branch)
        database, schema, name = split_name(table)
        columns, batches = _frames.batches(data)
        unread: list[Exception] = []
        precise: set[str] = set()

        def guarded() -> Iterator[pa.RecordBatch]:
            try:
                for batch in batches:
                    precise.update(_with_nanoseconds(batch, known=precise))
                    yield batch
            except Exception as error:
                unread.append(error)
                raise

        header = f"{StatementOptions.RPC_CALL_HEADER_PREFIX.value}calve-ingest-options"
        with self.cursor(adbc_stmt_kwargs={header: urlencode(options)} if options else None) as cursor:
            try:
                rows = pa.RecordBatchReader.from_batches(columns, guarded())
                written = cursor.adbc_ingest(
                    name, rows, adbc_mode, catalog_name=database, db_schema_name=schema, temporary=temporary
                )
            except dbapi.Error:
                if unread:
                    raise unread[0] from None
                raise
        if precise:
            self._warn_of_rounding(table, precise)
        return written

    def _warn_of_rounding(self, table: str, precise: set[str]) -> None:
        # The rows are committed, and a writer may have no right to read them.
        with suppress(dbapi.Error), self.execute(f"DESCRIBE TABLE {table}") as cursor:
            kept = {name.lower() for name, kind, *_ in cursor.fetchall() if kind.endswith("(9)")}
            for name in sorted(name for name in precise if name.lower() not in kept):
                advice = "a TIMESTAMP_NTZ(9) or TIMESTAMP_LTZ(9) keeps them"
                warnings.warn(f"column {name!r} of {table} has lost its nanoseconds; {advice}", stacklevel=3)

    def submit(
        self,
        table: str,
        sources: StrPath | Sequence[StrPath],
        mode: RowMode = "append",
        *,
        create: bool = False,
        key: str | Sequence[str] = (),
        branch: str | None = None,
        job_id: str | None = None,
        **read_options: Any,
    ) -> _jobs.Job:
        """Starts a job that loads files, folders, globs or URLs in one commit. A `job_id` never loads twice.

        The options for reading are those of `calve ingest`, such as `format="csv"`, `delimiter=";"` or `nulls=["NA"]`.
        """
        self._require_autocommit("a job")
        names = [os.fspath(each) for each in ([sources] if isinstance(sources, str | os.PathLike) else sources)]
        fields = {"table": table, "create": create, "key": _columns(key), "branch": branch, "job_id": job_id}
        return _jobs.submit(self._services, names, self._shares_files, read_options, mode=_jobs.mode_of(mode), **fields)

    def job(self, job_id: str) -> _jobs.Job:
        return _jobs.Job(self._services, jobs_pb2.Job(job_id=job_id)).refresh()

    def jobs(self) -> list[_jobs.Job]:
        """Those that run, and those of the last seven days."""
        return list(_jobs.listed(self._services))

    def channel(
        self,
        table: str,
        name: str,
        *,
        key: str | Sequence[str] = (),
        order_by: str | None = None,
        delete_column: str | None = None,
        debezium: bool = False,
        order_from: str | None = None,
        max_lag_ms: int | None = None,
    ) -> Channel:
        """Opens a channel into a table, and fences its earlier writer. With a `key`, its rows are a change feed."""
        self._require_autocommit("a channel")
        opening = channels_pb2.OpenChannel(
            table=table,
            channel=name,
            key=_columns(key),
            order_by=order_by,
            delete_column=delete_column,
            debezium=debezium,
            order_from=order_from,
            max_lag_ms=max_lag_ms,
        )
        channel = Channel(self._services, opening)
        self._channels = [*(each for each in self._channels if not each.closed), channel]
        return channel

    def drop_channel(self, table: str, name: str) -> None:
        """Forgets a channel's offset token."""
        with plain_errors(self._server):
            self._services.call("DropChannel", channels_pb2.ChannelName(table=table, channel=name))

    def _require_autocommit(self, what: str) -> None:
        if not self._autocommit:
            raise dbapi.NotSupportedError(f"{what} commits by itself, so it needs a connection with autocommit=True")

    @functools.cached_property
    def _services(self) -> Services:
        if self._closed:
            raise misuse("the connection is closed")
        # Only ADBC follows the session's newer tokens. The first stays good once the session has been stored, and
        # setting any option stores it. If that fails, so will the call that follows, with a better message.
        with suppress(dbapi.Error):
            self.adbc_current_catalog = self.adbc_current_catalog
        services = Services(self._endpoint)
        self._resources.callback(services.close)
        return services


_OPEN: weakref.WeakSet[Connection] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    """As the interpreter ends, it would close a connection before its cursors."""
    with ExitStack() as closing:
        for connection in list(_OPEN):
            closing.callback(connection.close)


def _with_nanoseconds(batch: pa.RecordBatch, known: set[str]) -> Iterator[str]:
    for field, column in zip(batch.schema, batch.columns, strict=True):
        if pa.types.is_timestamp(field.type) and field.type.unit == "ns" and field.name not in known:
            counts = column.cast(pa.int64())
            whole = pyarrow.compute.multiply(pyarrow.compute.divide(counts, 1000), 1000)
            if not whole.equals(counts):
                yield field.name


def _name(name: str) -> str:
    """A plain name in capitals gets no quotes, so that it finds the stored one in lower case."""
    return name if name.isascii() and name.isidentifier() and name.isupper() else quote(name)


def _columns(key: str | Sequence[str]) -> list[str]:
    return [key] if isinstance(key, str) else list(key)


def _ingest_options(mode: str, key: list[str], branch: str | None) -> tuple[Any, dict[str, str]]:
    """ADBC's mode, and what Calve adds to it."""
    if odd := [name for name in key if "," in name or name != name.strip()]:
        raise misuse(f"the name of a key's column cannot have a comma, or a space at an end: {odd[0]!r}; give a list")
    options = {"key": ",".join(key), "branch": branch}
    if str(mode).replace("-", "_") in get_args(RowMode):
        mode, options["mode"] = "append", None if mode == "append" else mode
    elif mode not in get_args(TableMode):
        *choices, last = get_args(TableMode) + get_args(RowMode)
        raise misuse(f"the mode is {', '.join(choices)} or {last}, not {mode!r}")
    return mode, {name: value for name, value in options.items() if value}
