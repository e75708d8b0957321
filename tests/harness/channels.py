"""A client of the `Channels` service."""

import json
import queue
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import grpc
import pyarrow as pa

from harness.process import PATIENCE_SECONDS
from harness.protos import message

# A connection of its own, which knows nothing of earlier refusals and so does not back off.
_OPTIONS = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1), ("grpc.enable_retries", 0)]
Rows: TypeAlias = pa.Table | bytes | Iterable[Mapping[str, Any] | None]


def connect(url: str) -> Any:
    return grpc.insecure_channel(url.removeprefix("grpc://"), _OPTIONS)


def request(token: object, rows: Rows, *, flush: bool = False) -> Any:
    """A table travels as Arrow, and anything else as JSON."""
    if isinstance(rows, pa.Table):
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, rows.schema) as writer:
            writer.write_table(rows)
        data = {"arrow": sink.getvalue().to_pybytes()}
    else:
        data = {"json": rows if isinstance(rows, bytes) else "".join(f"{json.dumps(row)}\n" for row in rows).encode()}
    return message("WriteRequest")(rows={"offset_token": str(token), "flush": flush, **data})


class Channel:
    """An open channel. `token` is the last one that it has heard to be committed."""

    def __init__(
        self,
        url: str,
        table: str,
        name: str = "c",
        *,
        bearer: str = "",
        seconds: float = PATIENCE_SECONDS,
        **options: Any,
    ) -> None:
        self._connection = connect(url)
        self._requests: queue.Queue[Any] = queue.Queue()
        self._requests.put(message("WriteRequest")(open={"table": table, "channel": name, **options}))
        write = self._connection.stream_stream(
            "/calve.v1.Channels/Write", message("WriteRequest").SerializeToString, message("ChannelStatus").FromString
        )
        metadata = [("authorization", f"Bearer {bearer}")] if bearer else []
        self._call = write(iter(self._requests.get, None), timeout=seconds, metadata=metadata)
        try:
            self.token: str = next(self._call).offset_token
        except grpc.RpcError:
            self.abandon()
            raise

    def __enter__(self) -> "Channel":
        return self

    def __exit__(self, *_: object) -> None:
        self.abandon()

    def send(self, request: Any) -> None:
        self._requests.put(request)

    def wait_for(self, token: object) -> None:
        while self.token != str(token):
            self.token = next(self._call).offset_token

    def commit(self, token: object, rows: Rows) -> None:
        self.send(request(token, rows, flush=True))
        self.wait_for(token)

    def finish(self) -> None:
        """Ends the stream, and waits for the rest to be committed."""
        self._requests.put(None)
        for status in self._call:
            self.token = status.offset_token

    def abandon(self) -> None:
        self._call.cancel()
        self._requests.put(None)
        self._connection.close()


def ask(url: str, method: str, table: str, name: str = "c", bearer: str = "") -> Any:
    """`GetChannel` or `DropChannel`."""
    with connect(url) as connection:
        call = connection.unary_unary(
            f"/calve.v1.Channels/{method}",
            message("ChannelName").SerializeToString,
            message("ChannelStatus").FromString,
        )
        return call(
            message("ChannelName")(table=table, channel=name),
            metadata=[("authorization", f"Bearer {bearer}")] if bearer else [],
        )
