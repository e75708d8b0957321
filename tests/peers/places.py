"""Where a test reads a table that Calve did not write: `calve serve` on local disk, or the cluster on S3."""

import re
import uuid
from dataclasses import dataclass

import pyarrow as pa
from adbc_driver_flightsql import dbapi
from pyarrow.fs import FileSelector, FileSystem, LocalFileSystem

from harness.calve import Session
from harness.services import S3

# ADBC raises the first before a result starts, and PyArrow the others in the middle of one.
FAILURES = (dbapi.Error, pa.ArrowException, OSError)


@dataclass(frozen=True)
class Stage:
    """The files of a stage, as another program reaches them."""

    filesystem: FileSystem
    root: str
    url: str

    def put(self, name, content):
        if isinstance(self.filesystem, LocalFileSystem):
            self.filesystem.create_dir(f"{self.root}/{name}".rpartition("/")[0])
        with self.filesystem.open_output_stream(f"{self.root}/{name}", compression=None) as output:
            output.write(content.encode() if isinstance(content, str) else content)

    def get(self, name):
        with self.filesystem.open_input_stream(f"{self.root}/{name}", compression=None) as file:
            return file.read()

    def names(self):
        found = self.filesystem.get_file_info(FileSelector(self.root, recursive=True, allow_not_found=True))
        return sorted(file.path.removeprefix(f"{self.root}/") for file in found if file.is_file)


@dataclass(frozen=True)
class Place:
    db: Session
    s3: S3 | None

    def publish(self, folder):
        """The location of a table's folder, which is copied to S3 if need be."""
        if self.s3 is None:
            return str(folder)
        target = f"{self.s3.bucket}/foreign/{uuid.uuid4().hex}"
        filesystem = self.s3.filesystem()
        for file in folder.rglob("*"):
            if file.is_file():
                with filesystem.open_output_stream(f"{target}/{file.relative_to(folder)}", compression=None) as output:
                    output.write(file.read_bytes())
        return f"s3://{target}"

    def stage(self, folder, options=""):
        """Creates the stage `inbox`."""
        stage = Stage(LocalFileSystem(), str(folder), str(folder))
        if self.s3 is not None:
            root = f"{self.s3.bucket}/inbox/{uuid.uuid4().hex}"
            stage = Stage(self.s3.filesystem(), root, f"s3://{root}")
        self.db.query(f"CREATE STAGE inbox URL = '{stage.url}' {options}")
        return stage

    def scan(self, table):
        """A generated table, as it is now, in a FROM clause."""
        if self.s3 is None:
            return table.scan
        return f"iceberg_scan('{self.publish(table.folder)}/metadata/{table.location.name}', allow_moved_paths => true)"


def plan_of(db, sql, analyze=False):
    return "\n".join(line for (line,) in db.rows(f"EXPLAIN {'ANALYZE ' * analyze}{sql}"))


def total(plan, pattern):
    """The sum of the numbers that the pattern's group matches in a plan. There must be one."""
    numbers = re.findall(pattern, plan)
    assert numbers, plan
    return sum(map(int, numbers))
