"""What all parts of a run share."""

from dataclasses import dataclass
from pathlib import Path

import duckdb

from harness import duck


@dataclass(frozen=True)
class Setting:
    data: Path
    scratch: Path
    threads: int
    runs: int

    def duckdb(self) -> duckdb.DuckDBPyConnection:
        connection = duck.connect(self.scratch / "duckdb")
        connection.execute(f"SET threads = {self.threads}")
        return connection

    def calve_options(self, warehouse: Path) -> list[str | Path]:
        return ["--warehouse", warehouse, "--threads", str(self.threads)]


class WrongAnswerError(Exception):
    """A time means nothing if the work was not done right."""
