"""What a lake has beside Calve, on loopback: Azure's emulator, Glue's, SeaweedFS, and a proxy that fails and pages."""

import base64
import http.client
import json
import re
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

import boto3
from azure.storage.blob import ContainerClient
from botocore.config import Config

from harness.process import Command, find, service
from harness.services import S3
from harness.waiting import until


def aws(name: str, endpoint: str) -> Any:
    return boto3.client(
        name,
        endpoint_url=endpoint,
        region_name=S3.region,
        aws_access_key_id=S3.access_key,
        aws_secret_access_key=S3.secret_key,
        config=Config(proxies={}, retries={"total_max_attempts": 1}),
    )


@dataclass(frozen=True)
class Azure:
    endpoint: str
    account = "calvetest"
    key = base64.b64encode(b"a key for tests alone").decode()
    container = "lake"

    def client(self) -> ContainerClient:
        return ContainerClient(self.endpoint, self.container, {"account_name": self.account, "account_key": self.key})


@contextmanager
def azurite(folder: Path) -> Iterator[Azure]:
    """With one empty container."""
    options = ["--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck", "--silent"]
    with service(
        lambda ports: [find("azurite-blob"), "--blobHost", "127.0.0.1", "--blobPort", str(ports[0]), *options],
        ports=1,
        ready="successfully listens",
        log=folder / "azurite.log",
        env={"AZURITE_ACCOUNTS": f"{Azure.account}:{Azure.key}"},
    ) as running:
        azure = Azure(f"http://127.0.0.1:{running.ports[0]}/{Azure.account}")
        azure.client().create_container()
        yield azure


@contextmanager
def moto(folder: Path) -> Iterator[S3]:
    """Glue, STS and S3 at one endpoint, with one empty bucket."""
    with service(
        lambda ports: [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(ports[0])],
        ports=1,
        ready="Running on",
        log=folder / "moto.log",
        env={"AWS_EC2_METADATA_DISABLED": "true"},
    ) as running:
        emulated = S3(f"http://127.0.0.1:{running.ports[0]}")
        aws("s3", emulated.endpoint).create_bucket(Bucket=emulated.bucket)
        yield emulated


@dataclass(frozen=True)
class Seaweed:
    s3: S3
    catalog: str
    bucket = "tables"


@contextmanager
def seaweed(folder: Path) -> Iterator[Seaweed]:
    """Its S3 and its Iceberg REST catalog, with one table bucket."""
    names = ["s3.port", "s3.port.iceberg", "s3.port.grpc"]
    names += [f"{part}.port{kind}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")]

    def command(ports: list[int]) -> Command:
        data = folder / f"weed-{ports[0]}"
        data.mkdir(parents=True)
        return [
            *(find("weed"), "server", f"-dir={data}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3"),
            *("-volume.max=64", "-master.volumeSizeLimitMB=256", "-master.telemetry=false", "-master.raftHashicorp"),
            *(f"-{name}={port}" for name, port in zip(names, ports, strict=True)),
        ]

    keys = {"AWS_ACCESS_KEY_ID": S3.access_key, "AWS_SECRET_ACCESS_KEY": S3.secret_key, "HOME": str(folder)}
    with service(command, ports=len(names), ready="Iceberg REST Catalog", log=folder / "weed.log", env=keys) as running:
        s3, catalog = (f"http://127.0.0.1:{port}" for port in running.ports[:2])
        tables = aws("s3tables", s3)

        def made() -> bool:
            try:
                return bool(tables.create_table_bucket(name=Seaweed.bucket))
            except Exception:
                return False

        until("SeaweedFS to take a table bucket", made, seconds=60)
        yield Seaweed(S3(s3), catalog)


@dataclass
class Proxy:
    """Stands before a REST catalog. Listings come two items at a time, with an empty page after each."""

    url: str = ""
    # A status for every request, with a body that no catalog would send.
    fails_with: int | None = None
    # What happens to the next commits, one after the other: "lost" on its way there, or "unanswered" once applied.
    commits: list[str] = field(default_factory=list)
    # After such a commit.
    then_fails_with: int | None = None
    # Runs before the sender hears that such a commit has failed.
    meanwhile: Callable[[], object] = lambda: None
    takes_transactions: bool = True
    # Names that listings leave out.
    hidden: set[str] = field(default_factory=set)
    requests: list[str] = field(default_factory=list)


class _Relay(BaseHTTPRequestHandler):
    target: str

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def reply(self, status: int, body: bytes, headers: Iterable[tuple[str, str]] = ()) -> None:
        self.send_response_only(status)
        for name, value in ({"Content-Length": str(len(body))} | dict(headers)).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def ask(self, path: str, body: bytes) -> http.client.HTTPResponse:
        connection = http.client.HTTPConnection(urlsplit(self.target).netloc, timeout=120)
        headers = {name: value for name, value in self.headers.items() if name.lower() != "accept-encoding"}
        connection.request(self.command, path, body, headers)
        return connection.getresponse()

    def answer(self, body: bytes) -> None:
        raise NotImplementedError

    def do_GET(self) -> None:
        self.answer(self.rfile.read(int(self.headers.get("Content-Length", 0))))

    do_POST = do_PUT = do_HEAD = do_DELETE = do_GET


@contextmanager
def _serving(handler: type[_Relay], target: str) -> Iterator[str]:
    handler.target = target
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


@contextmanager
def proxy(target: str) -> Iterator[Proxy]:
    proxy = Proxy()

    class Handler(_Relay):
        def forward(self, path: str, body: bytes) -> tuple[int, bytes]:
            response = self.ask(path, body)
            return response.status, response.read()

        def page(self, path: str, query: dict[str, str]) -> tuple[int, bytes]:
            key, token = "identifiers" if path.endswith("/tables") else "namespaces", query.get("pageToken", "")
            if token.startswith("empty:"):
                return 200, json.dumps({key: [], "next-page-token": token.removeprefix("empty:")}).encode()
            status, body = self.forward(f"{path}?{urlencode(query | {'pageSize': '2'})}", b"")
            if status != 200:
                return status, body
            page = json.loads(body)
            page[key] = [it for it in page[key] if (it[-1] if key == "namespaces" else it["name"]) not in proxy.hidden]
            if page.get("next-page-token"):
                page["next-page-token"] = f"empty:{page['next-page-token']}"
            return status, json.dumps(page).encode()

        def answer(self, body: bytes) -> None:
            url = urlsplit(self.path)
            proxy.requests.append(f"{self.command} {url.path}")
            is_transaction = url.path.endswith("/transactions/commit")
            if proxy.fails_with:
                self.reply(proxy.fails_with, b"<html>the gateway has no answer</html>")
            elif is_transaction and not proxy.takes_transactions:
                self.reply(405, b"")
            elif self.command == "POST" and ("/tables/" in url.path or is_transaction) and proxy.commits:
                if proxy.commits.pop(0) == "unanswered":
                    self.forward(self.path, body)
                proxy.meanwhile()
                proxy.fails_with = proxy.then_fails_with
                self.reply(504, b"")
            elif self.command == "GET" and url.path.endswith(("/tables", "/namespaces")):
                self.reply(*self.page(url.path, dict(parse_qsl(url.query, keep_blank_values=True))))
            else:
                self.reply(*self.forward(self.path, body))

    with _serving(Handler, target) as proxy.url:
        yield proxy


@dataclass
class Gate:
    """Stands before an S3 server that takes any keys. It is STS too, and refuses its own keys once they expire."""

    url: str = ""
    # Before each read of a data file is answered.
    pause: float = 0


@contextmanager
def expiring(target: str, seconds: int) -> Iterator[Gate]:
    gate = Gate()

    class Handler(_Relay):
        def answer(self, body: bytes) -> None:
            if "Action=AssumeRole" in f"{self.path} {body!r}":
                expiry = int(time.time()) + seconds
                keys = f"<AccessKeyId>until{expiry}</AccessKeyId><SecretAccessKey>s</SecretAccessKey>"
                keys += f"<SessionToken>t</SessionToken><Expiration>{datetime.fromtimestamp(expiry, UTC).isoformat()}"
                result = f"<AssumeRoleResult><Credentials>{keys}</Expiration></Credentials></AssumeRoleResult>"
                return self.reply(200, f"<AssumeRoleResponse>{result}</AssumeRoleResponse>".encode())
            [key] = re.findall(r"Credential=until(\d+)", self.headers["Authorization"])
            if int(key) < time.time():
                return self.reply(403, b"<Error><Code>ExpiredToken</Code></Error>")
            if self.command == "GET" and self.path.endswith(".parquet"):
                time.sleep(gate.pause)
            response = self.ask(self.path, body)
            return self.reply(response.status, response.read(), response.getheaders())

    with _serving(Handler, target) as gate.url:
        yield gate
