"""Loading `lineitem` with `calve ingest`: its time beside DuckDB's copy, and its memory at ten times the size."""

import json
import shutil
import statistics
import time
from dataclasses import dataclass
from pathlib import Path

import pyarrow.parquet as pq

from bench.command import cost
from bench.report import Figure, mebibytes, print_table
from bench.setting import Setting, WrongAnswerError
from harness import calve, tpch

COPIES = 10


@dataclass(frozen=True)
class Load:
    seconds: float
    size: int
    peak_memory: int | None = None


def measure_time(setting: Setting) -> Figure:
    files = tpch.files(setting.data, "lineitem")
    loads: dict[str, list[Load]] = {"DuckDB COPY": [], "calve ingest": []}
    for _ in range(setting.runs):
        loads["DuckDB COPY"].append(_copy(setting, files))
        loads["calve ingest"].append(_ingest(setting, files))
    seconds = {name: statistics.median(load.seconds for load in runs) for name, runs in loads.items()}
    print_table(
        f"Loading lineitem into zstd Parquet: the median of {setting.runs}",
        ["Engine", "Seconds", "MiB written"],
        [[name, f"{seconds[name]:.2f}", mebibytes(runs[0].size)] for name, runs in loads.items()],
    )
    return Figure("Load lineitem", "time / DuckDB's", seconds["calve ingest"] / seconds["DuckDB COPY"], 1.5)


def measure_memory(setting: Setting) -> Figure:
    # Hard links, which no loader can take for one file named twice. They need the data's own file system.
    folder = setting.scratch / "copies"
    folder.mkdir()
    for copy in range(COPIES):
        for file in tpch.files(setting.data, "lineitem"):
            (folder / f"{copy}-{file.name}").hardlink_to(file)
    load = _ingest(setting, sorted(folder.iterdir()))
    assert load.peak_memory is not None
    print_table(
        f"Loading lineitem {COPIES} times over, in one job",
        ["Seconds", "MiB written", "Peak resident MiB"],
        [[f"{load.seconds:.2f}", mebibytes(load.size), mebibytes(load.peak_memory)]],
    )
    return Figure(f"Load {COPIES} times as much", "peak memory / 1 GiB", load.peak_memory / 2**30, 1.0)


def _copy(setting: Setting, files: list[Path]) -> Load:
    target = setting.scratch / "copy.parquet"
    with setting.duckdb() as duck:
        start = time.perf_counter()
        duck.read_parquet(list(map(str, files))).write_parquet(str(target), compression="zstd")
        load = Load(time.perf_counter() - start, target.stat().st_size)
    target.unlink()
    return load


def _ingest(setting: Setting, files: list[Path]) -> Load:
    """Times the whole command, from the start of its process to the end, into a new warehouse."""
    warehouse = setting.scratch / "load"
    options = setting.calve_options(warehouse)
    spent = cost("ingest", *options, "--create", "lineitem", *files)

    [count] = json.loads(calve.cli("sql", *options, "--format", "json", "SELECT count(*) AS n FROM lineitem").stdout)
    written = list(warehouse.rglob("*.parquet"))
    if not count["n"] == _rows(written) == _rows(files):
        raise WrongAnswerError(f"of {_rows(files)} rows, Calve wrote {_rows(written)} and committed {count['n']}")
    size = sum(file.stat().st_size for file in written)
    shutil.rmtree(warehouse)
    return Load(spent.seconds, size, spent.peak_memory)


def _rows(files: list[Path]) -> int:
    return sum(pq.read_metadata(file).num_rows for file in files)
