"""Clients of Calve's REST catalog: bare HTTP, PyIceberg, Spark and DuckDB."""

import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import duckdb
import requests
from pyiceberg.catalog.rest import RestCatalog
from pyspark.sql import SparkSession

from harness.calve import Server


class Client:
    """Sends requests under one database's prefix. Without a token or a user, it is `admin`."""

    def __init__(self, server: Server, database: str = "main", auth: tuple[str, str] | str | None = None) -> None:
        self.root, self.prefix = f"{server.http}/v1", database
        self.http = requests.Session()
        self.http.trust_env = False
        if isinstance(auth, str):
            self.http.headers["Authorization"] = f"Bearer {auth}"
        else:
            self.http.auth = auth or (("admin", server.password) if server.password else None)

    def send(self, request: str, body: Any = None, **options: Any) -> requests.Response:
        """`request` is a method and a path, which with a leading slash has no prefix."""
        method, path = request.split(" ", 1)
        url = f"{self.root}{path}" if path.startswith("/") else f"{self.root}/{self.prefix}/{path}"
        return self.http.request(method, url, json=body, timeout=300, **options)

    def ok(self, request: str, body: Any = None, **options: Any) -> Any:
        response = self.send(request, body, **options)
        if not response.ok:
            raise RuntimeError(f"{request} gave {response.status_code}: {response.text}")
        return response.json() if response.content else None


def register(server: Server, locations: Mapping[str, str | Path]) -> None:
    """Adds existing tables to `main.public`, each by its name and its metadata file."""
    for name, location in locations.items():
        Client(server).ok("POST namespaces/public/register", {"name": name, "metadata-location": str(location)})


def pyiceberg(server: Server, database: str, **properties: str) -> RestCatalog:
    if "credential" in properties:
        properties["oauth2-server-uri"] = f"{server.http}/v1/oauth/tokens"
    return RestCatalog("calve", uri=server.http, warehouse=database, **properties)


def attach_spark(spark: SparkSession, server: Server, database: str, **properties: str) -> str:
    """Gives the name of a new catalog in Spark."""
    name = f"c{uuid.uuid4().hex}"
    spark.conf.set(f"spark.sql.catalog.{name}", "org.apache.iceberg.spark.SparkCatalog")
    own = {"type": "rest", "uri": server.http, "warehouse": database, "cache-enabled": "false"}
    for key, value in (own | properties).items():
        spark.conf.set(f"spark.sql.catalog.{name}.{key}", value)
    return name


def attach_duckdb(duck: duckdb.DuckDBPyConnection, server: Server, database: str, token: str | None = None) -> str:
    """Gives the name of a new catalog in DuckDB."""
    name, auth = f"c{uuid.uuid4().hex}", f"TOKEN '{token}'" if token else "AUTHORIZATION_TYPE 'none'"
    duck.execute(f"ATTACH '{database}' AS {name} (TYPE iceberg, ENDPOINT '{server.http}', {auth})")
    return name
