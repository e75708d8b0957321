"""etcd and an S3 server, on loopback."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pyarrow.fs import S3FileSystem

from harness.process import Command, find, service


@contextmanager
def etcd(folder: Path) -> Iterator[str]:
    """Gives the client URL of an empty etcd."""

    def command(ports: list[int]) -> Command:
        client, peer = (f"http://127.0.0.1:{port}" for port in ports)
        return [
            *(find("etcd"), "--data-dir", tempfile.mkdtemp(prefix="etcd-", dir=folder)),
            *("--listen-client-urls", client, "--advertise-client-urls", client),
            *("--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer),
            *("--initial-cluster", f"default={peer}"),
        ]

    with service(command, ports=2, ready="ready to serve client requests", log=folder / "etcd.log") as running:
        yield f"http://127.0.0.1:{running.ports[0]}"


@dataclass(frozen=True)
class S3:
    endpoint: str
    bucket = "calve"
    access_key = "calve-test"
    secret_key = "calve-test-secret"
    region = "us-east-1"

    @property
    def env(self) -> dict[str, str]:
        """The variables that point a client at this server and nowhere else."""
        return {
            "AWS_ACCESS_KEY_ID": self.access_key,
            "AWS_SECRET_ACCESS_KEY": self.secret_key,
            "AWS_REGION": self.region,
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ALLOW_HTTP": "true",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    @property
    def duckdb_secret(self) -> str:
        """The statement that points DuckDB at this server."""
        return (
            f"CREATE OR REPLACE SECRET (TYPE s3, KEY_ID '{self.access_key}', SECRET '{self.secret_key}',"
            f" REGION '{self.region}', ENDPOINT '{self.endpoint.removeprefix('http://')}',"
            " USE_SSL false, URL_STYLE 'path')"
        )

    def filesystem(self) -> S3FileSystem:
        """A PyArrow file system, whose paths are `bucket/key`."""
        return S3FileSystem(
            endpoint_override=self.endpoint, access_key=self.access_key, secret_key=self.secret_key, region=self.region
        )


@contextmanager
def s3(folder: Path) -> Iterator[S3]:
    """Gives a MinIO server with one empty bucket."""
    data = folder / "minio"
    # MinIO takes each top-level folder for a bucket.
    (data / S3.bucket).mkdir(parents=True)
    with service(
        lambda ports: [find("minio"), "server", data, "--address", f"127.0.0.1:{ports[0]}"],
        ports=1,
        ready="API: http://",
        log=folder / "minio.log",
        env={
            "HOME": str(folder),
            "MINIO_ROOT_USER": S3.access_key,
            "MINIO_ROOT_PASSWORD": S3.secret_key,
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
        },
    ) as running:
        yield S3(f"http://127.0.0.1:{running.ports[0]}")
