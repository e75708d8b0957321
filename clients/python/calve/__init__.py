"""Calve from Python: `connect` gives an ADBC connection to a warehouse's folder, or to a server.

This is also a DB-API 2.0 module.
"""

from adbc_driver_manager.dbapi import (
    BINARY,
    DATETIME,
    NUMBER,
    ROWID,
    STRING,
    DatabaseError,
    DataError,
    Date,
    DateFromTicks,
    Error,
    IntegrityError,
    InterfaceError,
    InternalError,
    NotSupportedError,
    OperationalError,
    ProgrammingError,
    Time,
    TimeFromTicks,
    Timestamp,
    TimestampFromTicks,
    Warning,
)

from calve._channels import Channel
from calve._connection import Connection, connect
from calve._cursor import Cursor
from calve._errors import ConflictError, JobError
from calve._jobs import Job
from calve._sql import literal, quote

apilevel = "2.0"
threadsafety = 1
paramstyle = "qmark"
Binary = bytes

__all__ = [
    "BINARY",
    "DATETIME",
    "NUMBER",
    "ROWID",
    "STRING",
    "Binary",
    "Channel",
    "ConflictError",
    "Connection",
    "Cursor",
    "DataError",
    "DatabaseError",
    "Date",
    "DateFromTicks",
    "Error",
    "IntegrityError",
    "InterfaceError",
    "InternalError",
    "Job",
    "JobError",
    "NotSupportedError",
    "OperationalError",
    "ProgrammingError",
    "Time",
    "TimeFromTicks",
    "Timestamp",
    "TimestampFromTicks",
    "Warning",
    "apilevel",
    "connect",
    "literal",
    "paramstyle",
    "quote",
    "threadsafety",
]
