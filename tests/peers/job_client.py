"""The job API, through a gRPC client that is generated from `jobs.proto`."""

import importlib
import io
import sys
from functools import partial
from pathlib import Path

import grpc
import pyarrow as pa
from grpc_tools import protoc

PROTO = Path(__file__).parents[2] / "proto/calve/v1"


def generate(out):
    """The modules of the messages and of the stubs."""
    assert protoc.main(["", f"-I{PROTO}", f"--python_out={out}", f"--grpc_python_out={out}", "jobs.proto"]) == 0
    sys.path.append(str(out))
    return importlib.import_module("jobs_pb2"), importlib.import_module("jobs_pb2_grpc")


class Jobs:
    """A client of one server's job service."""

    def __init__(self, modules, server, token=None):
        self.pb, stubs = modules
        self.stub = stubs.JobsStub(grpc.insecure_channel(server.url.removeprefix("grpc://")))
        if token is not None:
            for name, call in vars(self.stub).items():
                setattr(self.stub, name, partial(call, metadata=[("authorization", f"Bearer {token}")]))

    def submit(self, **request):
        return self.stub.Submit(self.pb.SubmitRequest(**request))

    def wait(self, job_id):
        *_, last = self.stub.Watch(self.pb.WatchRequest(job_id=job_id))
        return last

    def load(self, **request):
        return self.wait(self.submit(**request).job_id)

    def arrow(self, data, *, finish=True, **request):
        """The messages of an Arrow stream, cut where no IPC message ends."""
        sink = io.BytesIO()
        with pa.ipc.new_stream(sink, data.schema) as writer:
            writer.write_table(data)
        message, body = self.pb.SubmitArrowRequest, sink.getvalue()
        chunks = [message(data=body[at : at + 999_983]) for at in range(0, len(body), 999_983)]
        return [message(request=self.pb.SubmitRequest(**request)), *chunks, *[message(finish={})] * finish]

    def upload(self, name, content, **request):
        message = self.pb.SubmitFilesRequest
        parts = [{"request": request}, {"name": name}, {"data": content}, {"finish": {}}]
        return self.wait(self.stub.SubmitFiles(message(**part) for part in parts).job_id)
