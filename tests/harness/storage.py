"""The files that a table names, and those in its folder, as general-purpose readers find them."""

import io
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import fastavro
from pyarrow import fs

from harness.services import S3

_DELETED = 2


def bare(location: str) -> str:
    return location.removeprefix("file://").removeprefix("s3://")


def folder_of(metadata_location: str) -> str:
    return bare(metadata_location).rpartition("/metadata/")[0]


@dataclass(frozen=True)
class Storage:
    """Local disk, or an S3 server. It gives paths without a scheme."""

    s3: S3 | None = None

    def metadata(self, location: str) -> Any:
        return json.loads(self._read(location))

    def referenced(self, location: str) -> set[str]:
        """All that a metadata file leads to, and itself."""
        metadata = self.metadata(location)
        lists = {snapshot["manifest-list"] for snapshot in metadata.get("snapshots", [])}
        manifests = {entry["manifest_path"] for each in lists for entry in self._records(each)}
        entries = (entry for each in manifests for entry in self._records(each))
        files = {entry["data_file"]["file_path"] for entry in entries if entry["status"] != _DELETED}
        files |= {entry["metadata-file"] for entry in metadata.get("metadata-log", [])}
        files |= {entry["statistics-path"] for entry in metadata.get("statistics", [])}
        return set(map(bare, {location} | lists | manifests | files))

    def stored(self, folder: str) -> set[str]:
        found = self._filesystem().get_file_info(fs.FileSelector(folder, allow_not_found=True, recursive=True))
        return {each.path for each in found if each.is_file}

    def copy(self, folder: str, target: Path) -> None:
        for path in self.stored(folder):
            file = target / path
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(self._read(path))

    def _filesystem(self) -> fs.FileSystem:
        return self.s3.filesystem() if self.s3 else fs.LocalFileSystem()

    def _read(self, location: str) -> bytes:
        with self._filesystem().open_input_file(bare(location)) as file:
            return bytes(file.read())

    def _records(self, location: str) -> Any:
        return fastavro.reader(io.BytesIO(self._read(location)))
