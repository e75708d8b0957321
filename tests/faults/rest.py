"""PyIceberg as an outside writer, whose outcome is taken from the HTTP answers rather than from its exceptions."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import requests
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.exceptions import ValidationException
from pyiceberg.io import FileIO
from pyiceberg.io.pyarrow import PyArrowFileIO
from requests.adapters import HTTPAdapter

from faults.history import Failure
from harness.services import S3

# It warns of every conflict.
logging.getLogger("pyiceberg.table").setLevel(logging.ERROR)


class Catalog(RestCatalog):
    """Its files go straight to the object store, so that only the catalog's answers can fail."""

    def __init__(self, http: str, s3: S3, deadline: float) -> None:
        self._wire = _Wire(deadline)
        settings = {"s3.access-key-id": s3.access_key, "s3.secret-access-key": s3.secret_key}
        settings |= {"s3.connect-timeout": str(deadline), "s3.request-timeout": str(deadline)}
        self._io = PyArrowFileIO(settings | {"s3.endpoint": s3.endpoint, "s3.region": s3.region})
        with self._failures():
            super().__init__("calve", uri=http, warehouse="main", **{"header.X-Iceberg-Access-Delegation": ""})

    def load(self, schema: str, table: str) -> Any:
        with self._failures():
            return self.load_table((schema, table))

    def append(self, schema: str, table: str, data: pa.Table) -> None:
        loaded = self.load(schema, table)
        with self._failures():
            loaded.append(data)

    @contextmanager
    def _failures(self) -> Iterator[None]:
        self._wire.failure = None
        try:
            yield
        except ValidationException as error:
            raise Failure("CLIENT", str(error), is_definite=True) from error
        except Exception as error:
            if self._wire.failure is None:
                raise
            raise self._wire.failure from error

    def _create_session(self) -> requests.Session:
        session = super()._create_session()
        session.trust_env = False
        session.mount("http://", self._wire)
        return session

    def _load_file_io(self, *args: Any, **options: Any) -> FileIO:
        return self._io


class _Wire(HTTPAdapter):
    """Remembers the last failure. PyIceberg repeats a commit only after a 409, so that one decides."""

    def __init__(self, deadline: float) -> None:
        super().__init__()
        self.deadline = deadline
        self.failure: Failure | None = None

    def send(self, request: requests.PreparedRequest, *args: Any, **options: Any) -> requests.Response:
        is_commit = request.method == "POST"
        try:
            response = super().send(request, timeout=self.deadline)
            text = response.text
        except requests.RequestException as error:
            self._note(Failure("CLIENT", str(error), is_definite=not is_commit))
            raise
        if response.ok and is_commit:
            self.failure = None
        elif not response.ok:
            is_open = is_commit and response.status_code >= 500 and "CommitStateUnknownException" in text
            self._note(Failure(f"HTTP {response.status_code}", text, is_definite=not is_open))
        return response

    def _note(self, failure: Failure) -> None:
        if self.failure is None or self.failure.is_definite:
            self.failure = failure
