"""The messages of Calve's gRPC services, compiled from its `.proto` files."""

import tempfile
from functools import cache
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from grpc_tools import protoc

_ROOT = Path(__file__).parents[2] / "proto"


def message(name: str) -> Any:
    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(f"calve.v1.{name}"))


@cache
def _pool() -> Any:
    files = [f"calve/v1/{name}.proto" for name in ("jobs", "channels", "stages")]
    with tempfile.NamedTemporaryFile() as compiled:
        if protoc.main(["", f"-I{_ROOT}", f"--descriptor_set_out={compiled.name}", *files]) != 0:
            raise RuntimeError(f"protoc refuses {files}")
        compiled_files = descriptor_pb2.FileDescriptorSet.FromString(Path(compiled.name).read_bytes()).file
    pool = descriptor_pool.DescriptorPool()
    for file in compiled_files:
        pool.Add(file)
    return pool
