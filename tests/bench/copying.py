"""`COPY INTO` a table from 1 GB of CSV and of JSON lines: its time beside DuckDB's, and its memory for 10 GB."""

import shutil
import statistics
import time
from pathlib import Path

import duckdb

from bench.command import Cost, cost
from bench.report import Figure, mebibytes, print_table
from bench.setting import Setting, WrongAnswerError
from harness import answers, calve

COPIES = 10
# So many rows of `lineitem` make 1 GB.
ROWS = {"CSV": 7_800_000, "JSON": 2_700_000}


def measure(setting: Setting) -> list[Figure]:
    rows, figures = [], []
    for form, count in ROWS.items():
        folder, scan = setting.scratch / form, f"read_parquet('{setting.data}/lineitem/*.parquet')"
        folder.mkdir()
        file = folder / f"lineitem.{form.lower()}"
        with setting.duckdb() as duck:
            source = f"(FROM {scan} UNION ALL FROM {scan} LIMIT {round(count * setting.scale)})"
            duck.execute(f"COPY {source} TO '{file}' (FORMAT {form})")
            types = {name: kind for name, kind, *_ in duck.execute(f"DESCRIBE FROM {scan}").fetchall()}
            runs = [
                (_convert(setting, duck, file, types), _copy(setting, folder, types)) for _ in range(1 + setting.runs)
            ]
            found, expected = (
                answers.digest(duck, f"read_parquet('{setting.scratch}/{it}.parquet')") for it in ("load/**/*", "copy")
            )
        if found != expected:
            raise WrongAnswerError(f"from {form}, the count and checksum are {found}, not {expected}")
        theirs, ours = statistics.median(it for it, _ in runs[1:]), statistics.median(it.seconds for _, it in runs[1:])
        for copy in range(1, COPIES):
            file.with_stem(f"copy{copy}").hardlink_to(file)
        large = _copy(setting, folder, types)
        times = (f"{seconds:.2f}" for seconds in (theirs, ours, large.seconds))
        rows.append([form, f"{file.stat().st_size / 1e9:.2f}", *times, mebibytes(large.peak_memory)])
        figures.append(Figure(f"COPY of {form}", "time / DuckDB's", ours / theirs, 1))
        figures.append(
            Figure(f"COPY of {COPIES} times as much {form}", "peak memory / 1 GiB", large.peak_memory / 2**30, 1)
        )
        shutil.rmtree(folder)
    print_table(
        f"COPY into zstd Parquet, in seconds: the median of {setting.runs} runs, and one of {COPIES} such files",
        ["From", "GB", "DuckDB", "Calve", f"{COPIES} files", "Their peak resident MiB"],
        rows,
    )
    return figures


def _convert(setting: Setting, duck: duckdb.DuckDBPyConnection, file: Path, types: dict[str, str]) -> float:
    """Both engines are told the types of the text."""
    scan = f"read_csv('{file}', header = true" if file.suffix == ".csv" else f"read_json('{file}', format = 'nd'"
    start = time.perf_counter()
    duck.execute(f"COPY (FROM {scan}, columns = {types})) TO '{setting.scratch}/copy.parquet' (COMPRESSION zstd)")
    return time.perf_counter() - start


def _copy(setting: Setting, folder: Path, types: dict[str, str]) -> Cost:
    """Times a whole `calve sql` command, into a new warehouse."""
    shutil.rmtree(setting.scratch / "load", ignore_errors=True)
    options, columns = setting.calve_options(setting.scratch / "load"), ", ".join(map(" ".join, types.items()))
    calve.cli("sql", *options, f"CREATE TABLE t ({columns}); CREATE STAGE s URL = '{folder}'")
    return cost("sql", *options, "COPY INTO t FROM @s MATCH_BY_COLUMN_NAME = CASE_INSENSITIVE")
