"""Jobs that load files: submitting them, and following them to their end."""

import glob
import os
import time
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal, Self, cast

import grpc
from adbc_driver_manager import AdbcStatusCode

from calve._errors import JobError, failure, misuse, of_status, plain_errors
from calve._services import Services
from calve.v1 import jobs_pb2 as pb

State = Literal["running", "succeeded", "failed", "cancelled"]

_CHUNK_BYTES = 1 << 20
# A job outlives its server, and another takes it over about ten seconds later.
_RECONNECT_SECONDS = 20


class Job:
    """A load, which commits all of its rows or none. It shows what was last heard of it."""

    def __init__(self, services: Services, status: pb.Job) -> None:
        self._services = services
        #: All that the server reports, such as `source_files` and `deleted_rows`.
        self.status = status

    @property
    def id(self) -> str:
        return self.status.job_id

    @property
    def state(self) -> State:
        return cast(State, pb.JobState.Name(self.status.state).removeprefix("JOB_STATE_").lower())

    @property
    def rows(self) -> int:
        """Written so far; once the job has succeeded, committed."""
        return self.status.rows

    @property
    def error(self) -> str | None:
        return self.status.error or None

    def __repr__(self) -> str:
        return f"<Job {self.id}: {self.state}, {self.rows} rows into {self.status.table}>"

    def refresh(self) -> Self:
        with plain_errors(self._services.server):
            self.status = self._services.call("Get", pb.GetRequest(job_id=self.id))
        return self

    def cancel(self) -> Self:
        """A job that has already finished stays as it is."""
        with plain_errors(self._services.server):
            self.status = self._services.call("Cancel", pb.CancelRequest(job_id=self.id))
        return self

    def watch(self, timeout: float | None = None) -> Iterator[Self]:
        """Yields the job now and at each change, until it has finished. Past `timeout`, raises TimeoutError."""
        heard = started = time.monotonic()
        while True:
            left = None if timeout is None else started + timeout - time.monotonic()
            changes = self._services.call("Watch", pb.WatchRequest(job_id=self.id), left)
            with plain_errors(self._services.server):
                try:
                    for self.status in changes:
                        yield self
                        if self.state != "running":
                            return
                        heard = 0.0
                except grpc.RpcError as error:
                    if timeout is not None and time.monotonic() >= started + timeout:
                        raise TimeoutError(f"job {self.id} has not finished within {timeout} s, and goes on") from None
                    heard = heard or time.monotonic()
                    if error.code() is not grpc.StatusCode.UNAVAILABLE or time.monotonic() > heard + _RECONNECT_SECONDS:
                        raise
                finally:
                    changes.cancel()
            time.sleep(0.5)

    def wait(self, timeout: float | None = None) -> Self:
        """Returns once the job has succeeded, and raises `JobError` if it fails or is cancelled."""
        for _ in self.watch(timeout):
            pass
        if self.state != "succeeded":
            raise JobError(self.error or f"job {self.id} was cancelled", status_code=AdbcStatusCode.UNKNOWN)
        return self


def submit(services: Services, sources: Iterable[str], shares_files: bool, options: Any, **fields: Any) -> Job:
    """Local files are sent along, unless the server `shares_files` with this process."""
    request = pb.SubmitRequest(options=_read_options(options), **fields)
    request.job_id = request.job_id or str(uuid.uuid4())
    local = []
    for source in sources:
        if "://" in source:
            request.sources.append(source)
        elif shares_files:
            request.sources.append(os.path.abspath(os.path.expanduser(source)))
        else:
            local += _files(os.path.abspath(os.path.expanduser(source)))
    unread: list[OSError] = []
    with plain_errors(services.server):
        try:
            if local:
                return Job(services, services.call("SubmitFiles", _parts(request, local, unread)))
            return Job(services, services.call("Submit", request))
        except grpc.RpcError as error:
            if unread:
                raise misuse(f"cannot read {unread[0].filename}: {unread[0].strerror}; nothing was loaded") from None
            if error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.UNKNOWN):
                cause = of_status(error.code(), error.details() or "", services.server)
                advice = f"submit it again with job_id={request.job_id!r}, which does not load twice"
                raise failure(f"{cause}. The job may have started: {advice}") from None
            raise


def listed(services: Services) -> Iterator[Job]:
    request = pb.ListRequest(page_size=1000)
    while True:
        with plain_errors(services.server):
            page = services.call("List", request)
        yield from (Job(services, status) for status in page.jobs)
        if not page.next_page_token:
            return
        request.page_token = page.next_page_token


def mode_of(name: str) -> int:
    try:
        return pb.Mode.Value(f"MODE_{name.upper().replace('-', '_')}")
    except ValueError:
        raise misuse(f"the mode of a job is append, overwrite, replace_partitions or upsert, not {name!r}") from None


def _read_options(options: dict[str, Any]) -> pb.ReadOptions:
    known = [field.name for field in pb.ReadOptions.DESCRIPTOR.fields]
    read = pb.ReadOptions()
    for name, value in options.items():
        if name not in known:
            raise misuse(f"a job has no option {name}; those for reading files are {', '.join(known)}")
        spelled: Any = f"FORMAT_{value}".upper() if name == "format" else value
        if name == "nulls" and isinstance(value, str):
            spelled = [value]
        try:
            read.MergeFrom(pb.ReadOptions(**{name: spelled}))
        except (TypeError, ValueError):
            raise misuse(f"the option {name} cannot be {value!r}") from None
    return read


def _files(source: str) -> list[Path]:
    """As the server finds them: folders to any depth, without the names that start with `.` or `_`."""
    base = next(folder for folder in (Path(source), *Path(source).parents) if folder.exists())
    pattern = str(Path(source).relative_to(base))
    tops = map(Path, [pattern] if pattern == "." else sorted(glob.glob(pattern, root_dir=base, recursive=True)))
    found = [file for top in tops if not any(map(_is_hidden, top.parts)) for file in _walk(base / top, set())]
    if not found:
        raise misuse(f"no file matches {source}")
    return found


def _walk(path: Path, above: set[Path]) -> Iterator[Path]:
    if not path.is_dir():
        yield path
    elif path.resolve() not in above:
        for inner in sorted(path.iterdir()):
            if not _is_hidden(inner.name):
                yield from _walk(inner, above | {path.resolve()})


def _is_hidden(name: str) -> bool:
    """A partition's folder is not, whatever its column is called."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _parts(request: pb.SubmitRequest, files: list[Path], unread: list[OSError]) -> Iterator[pb.SubmitFilesRequest]:
    """Ends early at a file that cannot be read. Without `finish`, no job starts."""
    yield pb.SubmitFilesRequest(request=request)
    try:
        # A file that is named twice loads once.
        for path in {path.resolve(): path for path in files}.values():
            with path.open("rb") as file:
                before = os.fstat(file.fileno())
                yield pb.SubmitFilesRequest(name=str(path))
                while chunk := file.read(_CHUNK_BYTES):
                    yield pb.SubmitFilesRequest(data=chunk)
                after = os.fstat(file.fileno())
            if (before.st_size, before.st_mtime_ns) != (after.st_size, after.st_mtime_ns):
                raise OSError(0, "it changed while it was being sent", str(path))
    except OSError as error:
        unread.append(error)
    else:
        yield pb.SubmitFilesRequest(finish=pb.Finish())
