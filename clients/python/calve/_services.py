"""Calls to Calve's own gRPC services."""

from collections.abc import Iterator
from typing import Any

from google.protobuf import message_factory
from google.protobuf.message import Message

from calve._endpoint import Endpoint
from calve.v1 import channels_pb2, jobs_pb2

_METHODS = {
    method.name: method
    for module in (jobs_pb2, channels_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
    for method in service.methods
}


class Services:
    def __init__(self, endpoint: Endpoint) -> None:
        self.server = endpoint.name
        self._metadata = endpoint.metadata
        self._channel = endpoint.channel()

    def call(self, name: str, request: Message | Iterator[Message], timeout: float | None = None) -> Any:
        """The answer, or for a method that streams its answers the call, which yields them."""
        method = _METHODS[name]
        kind = "_".join("stream" if it else "unary" for it in (method.client_streaming, method.server_streaming))
        stub = getattr(self._channel, kind)(
            f"/{method.containing_service.full_name}/{name}",
            request_serializer=message_factory.GetMessageClass(method.input_type).SerializeToString,
            response_deserializer=message_factory.GetMessageClass(method.output_type).FromString,
        )
        return stub(request, metadata=self._metadata, timeout=timeout)

    def close(self) -> None:
        self._channel.close()
