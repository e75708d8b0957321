"""Loading `lineitem` with `calve ingest`: its time beside DuckDB's copy, and its memory at ten times the size."""

import json
import shutil
import statistics
import time
from dataclasses import dataclass
from pathlib import Path

import duckdb
import pyarrow.parquet as pq

from bench.command import cost
from bench.report import Figure, mebibytes, print_table
from bench.setting import Setting, WrongAnswerError
from harness import answers, calve, tpch

COPIES = 10


@dataclass(frozen=True)
class Source:
    files: list[Path]
    rows: int
    # A statement that makes the table. Without one, the load does.
    create: str = ""


@dataclass(frozen=True)
class Load:
    seconds: float
    size: int
    peak_memory: int = 0


def measure_time(setting: Setting) -> list[Figure]:
    files = tpch.files(setting.data, "lineitem")
    parquet = f"read_parquet({list(map(str, files))})"
    with setting.duckdb() as duck:
        csv, expected = _csv(setting, duck, parquet), answers.digest(duck, parquet)
        types = {name: kind for name, kind, *_ in duck.execute(f"DESCRIBE FROM {parquet}").fetchall()}
    # Both engines are told the types of the text, so that they write the same columns.
    create = f"CREATE TABLE lineitem ({', '.join(f'{name} {kind}' for name, kind in types.items())})"
    sources = {
        "Parquet": (Source(files, _rows(files)), parquet),
        "CSV": (Source([csv], _rows(files), create), f"read_csv('{csv}', header = true, columns = {types})"),
    }

    rows, figures = [], []
    for kind, (source, scan) in sources.items():
        runs = [(_copy(setting, scan), _ingest(setting, source, expected)) for _ in range(1 + setting.runs)]
        medians = []
        for name, (first, *later) in zip(["DuckDB COPY", "calve ingest"], zip(*runs, strict=True), strict=True):
            median = Load(statistics.median(load.seconds for load in later), max(load.size for load in later))
            rows.append([kind, name, f"{first.seconds:.2f}", f"{median.seconds:.2f}", mebibytes(median.size)])
            medians.append(median)
        theirs, ours = medians
        work = f"Load lineitem SF{setting.scale:g} from {kind}"
        figures.append(Figure(work, "time / DuckDB's", ours.seconds / theirs.seconds, 1))
        figures.append(Figure(work, "size / DuckDB's", ours.size / theirs.size, 1.1))
    print_table(
        f"Loading lineitem into zstd Parquet, in seconds: the first run, then the median of {setting.runs} more",
        ["From", "Engine", "First", "Median", "MiB written"],
        rows,
    )
    return figures


def measure_memory(setting: Setting) -> list[Figure]:
    # Hard links, which no loader can take for one file named twice. They need the data's own file system.
    folder = setting.scratch / "copies"
    folder.mkdir()
    for copy in range(COPIES):
        for file in tpch.files(setting.data, "lineitem"):
            (folder / f"{copy}-{file.name}").hardlink_to(file)
    files = sorted(folder.iterdir())
    load = _ingest(setting, Source(files, _rows(files)))
    print_table(
        f"Loading lineitem {COPIES} times over, in one job",
        ["Seconds", "MiB written", "Peak resident MiB"],
        [[f"{load.seconds:.2f}", mebibytes(load.size), mebibytes(load.peak_memory)]],
    )
    return [Figure(f"Load {COPIES} times as much", "peak memory / 1 GiB", load.peak_memory / 2**30, 1.0)]


def _csv(setting: Setting, duck: duckdb.DuckDBPyConnection, scan: str) -> Path:
    """One file. An earlier one is used again."""
    done = setting.kept / f"lineitem-sf{setting.scale:g}.csv"
    if not done.exists():
        partial = setting.scratch / done.name
        duck.execute(f"COPY (FROM {scan}) TO '{partial}' (HEADER)")
        partial.rename(done)
    return done


def _copy(setting: Setting, scan: str) -> Load:
    target = setting.scratch / "copy.parquet"
    with setting.duckdb() as duck:
        start = time.perf_counter()
        duck.execute(f"COPY (FROM {scan}) TO '{target}' (COMPRESSION zstd)")
        load = Load(time.perf_counter() - start, target.stat().st_size)
    target.unlink()
    return load


def _ingest(setting: Setting, source: Source, digest: object = None) -> Load:
    """Times the whole command, from the start of its process to the end, into a new warehouse."""
    warehouse = setting.scratch / "load"
    options = setting.calve_options(warehouse)
    if source.create:
        calve.cli("sql", *options, source.create)
    spent = cost("ingest", *options, *([] if source.create else ["--create"]), "lineitem", *source.files)

    [count] = json.loads(calve.cli("sql", *options, "--format", "json", "SELECT count(*) AS n FROM lineitem").stdout)
    written = list(warehouse.rglob("*.parquet"))
    if not count["n"] == _rows(written) == source.rows:
        raise WrongAnswerError(f"of {source.rows} rows, Calve wrote {_rows(written)} and committed {count['n']}")
    with setting.duckdb() as duck:
        if digest and (found := answers.digest(duck, f"read_parquet({list(map(str, written))})")) != digest:
            raise WrongAnswerError(f"the count and checksum of the loaded rows are {found}, not {digest}")
    size = sum(file.stat().st_size for file in written)
    shutil.rmtree(warehouse)
    return Load(spent.seconds, size, spent.peak_memory)


def _rows(files: list[Path]) -> int:
    return sum(pq.read_metadata(file).num_rows for file in files)
