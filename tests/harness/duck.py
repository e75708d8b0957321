"""DuckDB with its extensions, which come from Python packages and never from the network."""

from pathlib import Path

import duckdb
from duckdb_extensions import import_extension


def connect(folder: Path) -> duckdb.DuckDBPyConnection:
    """An in-memory database that keeps its extensions and spill files in `folder`."""
    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "extension_directory": str(folder / "extensions"),
            "temp_directory": str(folder / "spill"),
        }
    )
    for name in ("avro", "httpfs", "iceberg", "tpch"):
        load(connection, name)
    connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    return connection


def load(connection: duckdb.DuckDBPyConnection, extension: str) -> None:
    import_extension(extension, con=connection)
    connection.load_extension(extension)
