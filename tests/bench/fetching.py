"""Fetching all of `lineitem` through ADBC: from `calve serve`, and from a bare Flight server that holds its batches."""

import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
from adbc_driver_flightsql import dbapi
from adbc_driver_manager import AdbcStatement

from bench.report import Figure, mebibytes, print_table
from bench.setting import Setting, WrongAnswerError
from harness import answers, calve
from harness.process import service


def measure(setting: Setting) -> list[Figure]:
    options, sent = setting.calve_options(setting.scratch / "warehouse"), setting.scratch / "batches.arrow"
    calve.cli("ingest", *options, "--create", "lineitem", setting.data / "lineitem")
    with calve.server("serve", *options, log=setting.scratch / "serve.log") as server:
        cold = _fetch(server.url)
        with server.connect() as connection, _result(connection) as batches:
            rows, size = _save(setting, batches.read_all(), sent)
        with service(
            lambda ports: [sys.executable, Path(__file__).with_name("bare_flight.py"), sent, str(ports[0])],
            ports=1,
            ready="listening",
            log=setting.scratch / "bare.log",
        ) as bare:
            bare_url = f"grpc://127.0.0.1:{bare.ports[0]}"
            runs = {"Calve": [cold], "Bare Flight": [_fetch(bare_url)]}
            for _ in range(setting.runs):
                runs["Calve"].append(_fetch(server.url))
                runs["Bare Flight"].append(_fetch(bare_url))

    lines, warm = [], []
    for name, each in runs.items():
        if (counts := {count for _, count in each}) != {rows}:
            raise WrongAnswerError(f"{name} sent {counts} rows of {rows}")
        first, *later = (seconds for seconds, _ in each)
        warm.append(statistics.median(later))
        lines.append([name, f"{first:.3f}", f"{warm[-1]:.3f}", mebibytes(size / warm[-1])])
    print_table(
        f"Fetching {rows:,} rows, {mebibytes(size)} MiB: the first run (cold), then the median of {setting.runs} more",
        ["Server", "Cold s", "Warm s", "MiB a second"],
        lines,
    )
    ours, theirs = warm
    work = f"Fetch lineitem SF{setting.scale:g}"
    return [Figure(work, "rate / a bare Flight server's", theirs / ours, 0.7, floor=True)]


@contextmanager
def _result(connection: dbapi.Connection) -> Iterator[pa.RecordBatchReader]:
    """Not through a cursor, which would first ask the bare server to prepare the statement."""
    with AdbcStatement(connection.adbc_connection) as statement:
        statement.set_sql_query("SELECT * FROM lineitem")
        stream, _ = statement.execute_query()
        with pa.RecordBatchReader.from_stream(stream) as batches:
            yield batches


def _fetch(url: str) -> tuple[float, int]:
    """Seconds and rows. The client keeps no batch, so that its own page faults are not what is measured."""
    with dbapi.connect(url, autocommit=True) as connection:
        start = time.perf_counter()
        with _result(connection) as batches:
            rows = sum(map(len, batches))
        return time.perf_counter() - start, rows


def _save(setting: Setting, result: pa.Table, file: Path) -> tuple[int, int]:
    """Checks Calve's result, and writes it batch for batch. Gives its rows and bytes."""
    with setting.duckdb() as duck:
        duck.register("result", result)
        found = answers.digest(duck, "result")
        expected = answers.digest(duck, f"read_parquet('{setting.data}/lineitem/*.parquet')")
    if found != expected:
        raise WrongAnswerError(f"the count and checksum of the fetched rows are {found}, not {expected}")
    with pa.ipc.new_file(file, result.schema) as writer:
        writer.write_table(result)
    return len(result), result.nbytes
