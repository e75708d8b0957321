"""A channel: rows streamed into a table, and committed together with an offset token."""

import atexit
import datetime
import decimal
import json
import sys
import threading
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from types import TracebackType
from typing import Any, Self

import grpc
import pyarrow as pa

from calve import _frames
from calve._errors import misuse, plain_errors
from calve._services import Services
from calve.v1 import channels_pb2 as pb

_MESSAGE_BYTES = 64 << 20
_WAITING_MESSAGES = 2


class Channel:
    """Go on after `offset_token`, and every row arrives once, whichever side has crashed. One thread may use it."""

    def __init__(self, services: Services, opening: pb.OpenChannel) -> None:
        self._server = services.server
        self._changed = threading.Condition()
        self._waiting = deque([pb.WriteRequest(open=opening)])
        self._sent = 0
        self._is_closing = self._has_ended = False
        self._failure: grpc.RpcError | None = None
        self._call = services.call("Write", self._requests())
        self._status: pb.ChannelStatus | None = None
        threading.Thread(target=self._listen, daemon=True).start()
        self._wait(lambda: self._status is not None)
        # Later than that, the threads that serve it no longer run.
        atexit.register(self.close)

    @property
    def offset_token(self) -> str | None:
        """Of the last message that is committed, by this writer or an earlier one."""
        return self._status.offset_token if self._status and self._status.HasField("offset_token") else None

    @property
    def rows(self) -> int:
        """How many rows and events the channel has ever committed."""
        return self._status.rows if self._status else 0

    @property
    def closed(self) -> bool:
        """Whether it was closed or given up, or its failure has been raised."""
        return self._is_closing

    def send(self, data: Any, offset_token: str | int | None = None) -> None:
        """Sends a frame, Arrow data, a list of dicts, or JSON lines, as one message. It waits only while the server is
        behind, and raises the error of any earlier message."""
        token = None if offset_token is None else str(offset_token)
        rows = pb.ChannelRows(offset_token=token, **_encoded(data))
        if rows.ByteSize() > _MESSAGE_BYTES:
            raise misuse(f"a message may have {_MESSAGE_BYTES >> 20} MiB; send fewer rows at a time")
        self._put(rows)

    def flush(self) -> None:
        """Returns once all that was sent is committed."""
        self._put(pb.ChannelRows(flush=True))
        self._wait(lambda: self._status is not None and self._status.messages == self._sent)

    def close(self) -> None:
        """Commits the rest."""
        atexit.unregister(self.close)
        with self._changed:
            if self._is_closing:
                return
            self._is_closing = True
            self._changed.notify_all()
        self._wait(lambda: self._has_ended)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        """After an error, the next opening tells which of the last messages were committed."""
        if error is None:
            self.close()
        else:
            self._call.cancel()
            self._is_closing = True
            self.close()

    def _put(self, rows: pb.ChannelRows) -> None:
        self._wait(lambda: len(self._waiting) < _WAITING_MESSAGES)
        with self._changed:
            if self._is_closing or self._has_ended:
                raise misuse("the channel is closed")
            self._waiting.append(pb.WriteRequest(rows=rows))
            self._sent += 1
            self._changed.notify_all()

    def _wait(self, is_done: Callable[[], bool]) -> None:
        with self._changed, plain_errors(self._server):
            # Once Polars is imported, Ctrl-C does not interrupt a wait for a lock.
            while not self._changed.wait_for(lambda: self._has_ended or is_done(), timeout=0.1):
                pass
            if self._failure is not None:
                self._is_closing = True
                raise self._failure

    def _requests(self) -> Iterator[pb.WriteRequest]:
        """gRPC draws from this on a thread of its own."""
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._is_closing or self._has_ended)
                if not self._waiting:
                    return
                request = self._waiting.popleft()
                self._changed.notify_all()
            yield request

    def _listen(self) -> None:
        try:
            for status in self._call:
                with self._changed:
                    self._status = status
                    self._changed.notify_all()
        except grpc.RpcError as error:
            self._failure = error
        with self._changed:
            self._has_ended = True
            self._changed.notify_all()


def _encoded(data: Any) -> dict[str, Any]:
    if isinstance(data, str | bytes):
        return {"json": data.encode() if isinstance(data, str) else data}
    if isinstance(data, Mapping | list | tuple):
        records = [data] if isinstance(data, Mapping) else data
        try:
            return {"json": "".join(json.dumps(it, default=_plain, allow_nan=False) + "\n" for it in records).encode()}
        except ValueError:
            raise misuse(
                "JSON has no NaN or infinity; give None for a missing value, or send the frame itself"
            ) from None
    schema, batches = _frames.batches(data)
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, schema) as writer:
        for batch in batches:
            writer.write_batch(batch)
    return {"arrow": sink.getvalue().to_pybytes()}


def _plain(value: Any) -> Any:
    if (pandas := sys.modules.get("pandas")) and (value is pandas.NA or value is pandas.NaT):
        return None
    if (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.number | numpy.bool_):
        return value.item()
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, decimal.Decimal):
        return format(value, "f")
    if isinstance(value, uuid.UUID):
        return str(value)
    raise misuse(f"the type {type(value).__name__} has no form in JSON; send a frame or Arrow data")
