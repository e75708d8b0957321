"""A one-node Trino server with the Iceberg connector, on loopback."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import trino.dbapi

from harness.process import TOOLS, Command, service

PREFIX = TOOLS / "trino"
HOME = PREFIX / "opt" / "trino-server"
# A test is too short for the optimizing compiler to pay.
BRIEF_RUN = ("-Xmx2G", "-XX:TieredStopAtLevel=1")


@contextmanager
def connect(
    folder: Path, java_options: Sequence[str] = BRIEF_RUN, catalog: Mapping[str, str] | None = None
) -> Iterator[Any]:
    """Starts Trino and gives a connection whose schema, `iceberg.peers`, can register tables on local disk.

    With `catalog`, those settings take the place of its own metastore.
    """
    if not HOME.exists():
        raise FileNotFoundError("Trino is not installed: run `scripts/tools.sh trino`")
    for name in ("plugin", "catalog", "metastore"):
        (folder / name).mkdir()
    # Loading every plugin would take minutes.
    (folder / "plugin" / "iceberg").symlink_to(HOME / "plugin" / "iceberg")
    catalog = catalog or {
        "iceberg.catalog.type": "TESTING_FILE_METASTORE",
        "iceberg.register-table-procedure.enabled": "true",
        "hive.metastore.catalog.dir": (folder / "metastore").as_uri(),
    }
    _write_properties(folder / "catalog" / "iceberg.properties", {"connector.name": "iceberg", **catalog})

    def command(ports: list[int]) -> Command:
        config = {
            "coordinator": "true",
            "node.environment": "test",
            "node.bind-ip": "127.0.0.1",
            "node.internal-address": "127.0.0.1",
            "http-server.http.port": str(ports[0]),
            "http-server.log.enabled": "false",
            "discovery.uri": f"http://127.0.0.1:{ports[0]}",
            "plugin.dir": str(folder / "plugin"),
            # Otherwise a node has a catalog only once it has announced that, some time after it has started.
            "catalog.management": "dynamic",
            "catalog.config-dir": str(folder / "catalog"),
        }
        _write_properties(folder / "config.properties", config)
        java = [str(PREFIX / "bin" / "java"), *java_options, "-Djdk.attach.allowAttachSelf=true"]
        return [*java, f"-Dconfig={folder}/config.properties", "-cp", f"{HOME}/lib/*", "io.trino.server.TrinoServer"]

    with (
        service(command, ports=1, ready="SERVER STARTED", log=folder / "trino.log") as running,
        trino.dbapi.connect(
            "127.0.0.1", running.ports[0], "test", catalog="iceberg", schema="peers", timezone="UTC"
        ) as client,
    ):
        client.cursor().execute("CREATE SCHEMA peers").fetchall()
        yield client


def release(connection: Any) -> str:
    [[version]] = connection.cursor().execute("SELECT version()").fetchall()
    return str(version).partition("-")[0]


def register(connection: Any, name: str, metadata: Path) -> None:
    call = f"CALL system.register_table('peers', '{name}', 'file://{metadata.parent.parent}', '{metadata.name}')"
    connection.cursor().execute(call).fetchall()


def _write_properties(path: Path, properties: dict[str, str]) -> None:
    path.write_text("".join(f"{name}={value}\n" for name, value in properties.items()))
