"""The one mapping from what the drivers raise to the DB-API's classes, with the server's message alone."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import grpc
from adbc_driver_manager import AdbcStatusCode as Adbc
from adbc_driver_manager.dbapi import Error, InternalError, NotSupportedError, OperationalError, ProgrammingError
from grpc import StatusCode as Grpc


class ConflictError(OperationalError):
    """Another commit got in first, and nothing was changed. Run the statement or the transaction again."""


class JobError(OperationalError):
    """A job failed or was cancelled, and committed nothing."""


_KINDS: dict[Grpc, tuple[type[Error], Adbc]] = {
    Grpc.INVALID_ARGUMENT: (ProgrammingError, Adbc.INVALID_ARGUMENT),
    Grpc.NOT_FOUND: (ProgrammingError, Adbc.NOT_FOUND),
    Grpc.ALREADY_EXISTS: (ProgrammingError, Adbc.ALREADY_EXISTS),
    Grpc.PERMISSION_DENIED: (ProgrammingError, Adbc.UNAUTHORIZED),
    Grpc.UNIMPLEMENTED: (NotSupportedError, Adbc.NOT_IMPLEMENTED),
    Grpc.ABORTED: (ConflictError, Adbc.UNKNOWN),
    Grpc.UNAUTHENTICATED: (OperationalError, Adbc.UNAUTHENTICATED),
    Grpc.UNAVAILABLE: (OperationalError, Adbc.IO),
    Grpc.DATA_LOSS: (OperationalError, Adbc.IO),
    Grpc.CANCELLED: (OperationalError, Adbc.CANCELLED),
    Grpc.DEADLINE_EXCEEDED: (OperationalError, Adbc.TIMEOUT),
    Grpc.INTERNAL: (InternalError, Adbc.INTERNAL),
}
# As gRPC for Go spells them, in lower case.
_CODES = {code.name.replace("_", "").lower(): code for code in Grpc} | {"canceled": Grpc.CANCELLED}
_CODE = f"(?P<code>(?i:{'|'.join(_CODES)}))"
# ADBC's driver words the failure of a call in one way, and one in the middle of a result in another.
_FORMS = [
    re.compile(rf"\[FlightSQL\] (?P<text>.*) \({_CODE}; ", re.DOTALL),
    re.compile(rf"rpc error: code = {_CODE} desc = (?P<text>.*)", re.DOTALL),
]
# How the two gRPC libraries begin what they say of the connection themselves.
_UNREACHABLE = re.compile(
    r"failed to connect|connection error|error reading from server|name resolver|errors resolving|DNS resolution"
    r"|closing transport|transport is closing|Socket closed|Stream removed|recvmsg|sendmsg|GOAWAY|ping timeout"
    r"|keepalive",
    re.IGNORECASE,
)
_CAUSES = {
    "refused": "the connection was refused",
    "resol": "its name is not known",
    "certificate": "its certificate is not trusted, or is for another name; tls_ca names the authority",
    "peer name": "its certificate is for another name",
    "handshake": "it does not speak TLS",
    "timeout": "it does not answer",
    "timed out": "it does not answer",
}


def misuse(message: str) -> ProgrammingError:
    return ProgrammingError(message, status_code=Adbc.INVALID_ARGUMENT)


def failure(message: str) -> OperationalError:
    return OperationalError(message, status_code=Adbc.IO)


def of_status(code: Grpc, message: str, server: str) -> Error:
    """`vendor_code` is the number of the gRPC status."""
    if code is Grpc.UNAVAILABLE and _UNREACHABLE.match(message):
        causes = (cause for word, cause in _CAUSES.items() if word in message.lower())
        message = f"cannot reach {server}: {next(causes, 'the connection was closed')}"
    kind, status = _KINDS.get(code, (OperationalError, Adbc.UNKNOWN))
    error = NotSupportedError(message) if kind is NotSupportedError else kind(message, status_code=status)
    error.vendor_code = code.value[0]
    return error


@contextmanager
def plain_errors(server: str) -> Iterator[None]:
    """The driver's own error is left out of the traceback: it holds the call's headers, and so the session's token."""
    try:
        yield
    except grpc.RpcError as error:
        raise of_status(error.code(), error.details() or error.code().name, server) from None
    except Exception as error:
        # PyArrow and Polars raise classes of their own for a result that breaks off.
        found = next(filter(None, (form.search(str(error)) for form in _FORMS)), None)
        if found is None:
            raise
        raise of_status(_CODES[found["code"].lower()], found["text"], server) from None
