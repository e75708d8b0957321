"""What all parts of a run share."""

from dataclasses import dataclass
from pathlib import Path

import duckdb

from harness import duck, tpch


@dataclass(frozen=True)
class Setting:
    """The options that `--help` describes."""

    # Holds generated data from run to run.
    kept: Path
    # Empty when a part starts.
    scratch: Path
    scale: float
    threads: int
    runs: int
    queries: tuple[int, ...]
    commits: int
    files: int
    workers: int
    patience: int
    memory: int

    @property
    def data(self) -> Path:
        """The files of TPC-H."""
        return tpch.generate(self.kept, self.scale)

    def duckdb(self) -> duckdb.DuckDBPyConnection:
        connection = duck.connect(self.scratch / "duckdb")
        connection.execute(f"SET threads = {self.threads}")
        return connection

    def calve_options(self, warehouse: Path) -> list[str | Path]:
        return ["--warehouse", warehouse, "--threads", str(self.threads)]


class WrongAnswerError(Exception):
    """A time means nothing if the work was not done right."""
