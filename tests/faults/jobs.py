"""Detached jobs, through the gRPC job API."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import grpc

from faults.history import Failure, Write
from harness.process import PATIENCE_SECONDS
from harness.protos import message

# A channel of its own for each call, which knows nothing of earlier refusals and so does not back off.
_CHANNEL = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1), ("grpc.enable_retries", 0)]
_OPEN_CODES = ("UNKNOWN", "DEADLINE_EXCEEDED", "CANCELLED")
RUNNING, SUCCEEDED = 1, 2


def submit(url: str, write: Write, deadline: float = PATIENCE_SECONDS) -> None:
    """Sends the rows as two files, so that a job can be half done. A repeat has the same job id."""
    part = message("SubmitFilesRequest")
    parts = [part(request={"job_id": _job_id(write), "table": f"{write.schema}.events"})]
    for half in range(2):
        text = "id,n\n" + "".join(f"{key},{n}\n" for key, n in write.rows[half::2])
        parts += [part(name=f"{half}.csv"), part(data=text.encode())]
    parts.append(part(finish={}))
    with _channel(url) as channel:
        channel.stream_unary("/calve.v1.Jobs/SubmitFiles", part.SerializeToString)(iter(parts), timeout=deadline)


def watch(url: str, write: Write, deadline: float = PATIENCE_SECONDS) -> Any:
    """The job, once it has finished."""
    request = message("WatchRequest")(job_id=_job_id(write)).SerializeToString()
    with _channel(url) as channel:
        call = channel.unary_stream("/calve.v1.Jobs/Watch", response_deserializer=message("Job").FromString)
        *_, job = call(request, timeout=deadline)
    if job.state == RUNNING:
        raise RuntimeError(f"the watch of {write} ended without an error while the job was running")
    return job


def _job_id(write: Write) -> str:
    return f"{write.schema}-{write.id}"


@contextmanager
def _channel(url: str) -> Iterator[Any]:
    with grpc.insecure_channel(url.removeprefix("grpc://"), _CHANNEL) as channel:
        try:
            yield channel
        except grpc.RpcError as error:
            # The server dates its answers. A status that the client's library made up has no headers.
            was_sent = any(name == "date" for name, _ in error.trailing_metadata() or ())
            code = error.code().name
            raise Failure(code, error.details(), is_definite=was_sent and code not in _OPEN_CODES) from error
