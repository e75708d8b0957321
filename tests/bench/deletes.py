"""TPC-H Q1 on one set of data files, without deletes and with each kind: `calve serve` beside DuckDB."""

import multiprocessing
import shutil
import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyiceberg.typedef import TableVersion

from bench.report import Figure, print_table
from bench.setting import Setting, WrongAnswerError
from bench.suites import Engine
from harness import answers, calve, tpch
from harness.generator import File, Table, column

KEY = ["l_orderkey", "l_linenumber"]
TYPES = {
    pa.int32(): "int",
    pa.int64(): "long",
    pa.decimal128(15, 2): "decimal(15, 2)",
    pa.date32(): "date",
    pa.string_view(): "string",
}
DELETED_SHARE = 0.05
# At scale factor 1. At another, the same share of the rows is deleted.
KEYS_PER_FILE = 1000
# Each file has a sequence number of its own, and they are listed as Iceberg's merging of manifests leaves them.
FILES_PER_MANIFEST = 100
PLAIN, VECTORS, POSITIONS, FEW, MANY = TABLES = ("none", "vectors", "positions", "equality-500", "equality-5000")


def measure(setting: Setting) -> list[Figure]:
    patience = setting.patience * max(1, setting.scale)
    folder = _generate(setting.data, max(1, round(KEYS_PER_FILE * setting.scale)))
    with setting.duckdb() as duck:
        text = tpch.queries(duck)[1]
        expected = {name: _answer(duck, setting.data, folder / name, text) for name in TABLES}
    texts = {name: f"WITH lineitem AS (SELECT * FROM {(folder / name / 'scan').read_text()}) {text}" for name in TABLES}

    options = setting.calve_options(setting.scratch / "deletes")
    with calve.server("serve", *options, log=setting.scratch / "deletes.log") as server, server.session() as session:
        ours = _time("Calve", session.query, texts, expected, setting.runs)
    # One table after the other, since a run that is given up ends the process.
    theirs: dict[str, list[float]] = {}
    try:
        with _duckdb(setting, patience) as engine:
            for name in TABLES:
                theirs |= _time("DuckDB", engine, {name: texts[name]}, expected, setting.runs)
    except multiprocessing.TimeoutError:
        print(f"\nDuckDB did not answer on {TABLES[len(theirs)]} within {patience:g} s, and got no harder table.")

    warm = {name: statistics.median(times[1:]) for name, times in ours.items()}
    duck_warm = {name: statistics.median(times[1:]) for name, times in theirs.items()}
    rows = []
    for name in TABLES:
        row = [name, f"{ours[name][0]:.3f}", f"{warm[name]:.3f}", f"{warm[name] / warm[PLAIN]:.2f}"]
        other = duck_warm.get(name)
        rows.append(row + ([f"{other:.3f}", f"{other / duck_warm[PLAIN]:.2f}"] if other else ["no answer", ""]))
    print_table(
        f"TPC-H Q1 with deletes, in seconds: the first run (cold), then the median of {setting.runs} more",
        ["Deletes", "Calve cold", "Calve", "/ none", "DuckDB", "/ none"],
        rows,
    )
    plain = "time / without deletes"
    beside = "time / DuckDB's" if FEW in duck_warm else "time / DuckDB's time limit"
    return [
        Figure("Q1, 5% deleted by vectors", plain, warm[VECTORS] / warm[PLAIN], 1.2),
        Figure("Q1, 5% deleted by positions", plain, warm[POSITIONS] / warm[PLAIN], 1.2),
        Figure("Q1, 500 equality delete files", plain, warm[FEW] / warm[PLAIN], 2.0),
        Figure("Q1, 500 equality delete files", beside, warm[FEW] / duck_warm.get(FEW, patience), 1.0),
        Figure("Q1, 5,000 equality delete files", "time / with 500", warm[MANY] / warm[FEW], 10.0),
    ]


def _time(
    who: str, engine: Engine, texts: dict[str, str], expected: dict[str, pa.Table], runs: int
) -> dict[str, list[float]]:
    times: dict[str, list[float]] = {name: [] for name in texts}
    # The tables take turns, so that a busy moment does not fall on one alone.
    for _ in range(1 + runs):
        for name, text in texts.items():
            start = time.perf_counter()
            answer = engine(text)
            times[name].append(time.perf_counter() - start)
            if difference := answers.difference(answer, expected[name]):
                raise WrongAnswerError(f"{who}, deletes {name}: {difference}")
    return times


@contextmanager
def _duckdb(setting: Setting, patience: float) -> Iterator[Engine]:
    """DuckDB in a process of its own, which can be ended in the middle of a query."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        pool.apply(_query, (setting, "SELECT 1"))
        yield lambda text: pool.apply_async(_query, (setting, text)).get(patience)


@cache
def _connection(setting: Setting) -> duckdb.DuckDBPyConnection:
    return setting.duckdb()


def _query(setting: Setting, text: str) -> pa.Table:
    return _connection(setting).execute(text).to_arrow_table()


def _answer(duck: duckdb.DuckDBPyConnection, data: Path, table: Path, text: str) -> pa.Table:
    """The answer from the generated files and the list of deleted keys, with no Iceberg reader in between."""
    left = f"SELECT l.* FROM read_parquet(?) l ANTI JOIN read_parquet(?) gone USING ({', '.join(KEY)})"
    files = [str(data / "lineitem" / "*.parquet"), str(table / "deleted.parquet")]
    return duck.execute(f"WITH lineitem AS ({left}) {text}", files).to_arrow_table()


def _generate(data: Path, keys_per_file: int) -> Path:
    """Gives a folder with a folder for each table. An earlier one is used again."""
    folder = data.with_name(f"{data.name}-deletes")
    # The tables hold absolute paths, so they cannot be made elsewhere and moved.
    done = folder / "done"
    if done.exists():
        return folder
    shutil.rmtree(folder, ignore_errors=True)

    sources = tpch.files(data, "lineitem")
    fields = enumerate(pq.read_schema(sources[0]), start=1)
    columns = [column(n, field.name, TYPES[field.type], required=not field.nullable) for n, field in fields]
    tables: dict[str, Table] = {}
    for name in TABLES:
        version: TableVersion = 3 if name == VECTORS else 2
        tables[name] = Table(folder / name, *columns, version=version)
    files = [tables[PLAIN].data(pq.read_table(source), compression="zstd") for source in sources]
    for table in tables.values():
        table.commit(*files)

    keys = pa.concat_tables(pq.read_table(source, columns=KEY) for source in sources).combine_chunks()
    shuffled = pc.sort_indices(pc.random(len(keys), initializer=1))
    scattered = shuffled[: round(len(keys) * DELETED_SHARE)]
    positions = _positions(files, scattered.to_pylist())
    tables[VECTORS].commit(*tables[VECTORS].vectors(positions))
    tables[POSITIONS].commit(
        *(tables[POSITIONS].position_deletes({file: each}, compression="zstd") for file, each in positions.items())
    )
    deleted = {PLAIN: shuffled[:0], VECTORS: scattered, POSITIONS: scattered}
    for name, count in {FEW: 500, MANY: 5000}.items():
        deleted[name] = shuffled[: count * keys_per_file]
        _delete_keys(tables[name], keys.take(deleted[name]), keys_per_file)

    for name, table in tables.items():
        pq.write_table(keys.take(deleted[name]), table.folder / "deleted.parquet")
        (table.folder / "scan").write_text(table.scan)
    done.touch()
    return folder


def _positions(files: list[File], rows: list[int]) -> dict[File, list[int]]:
    """Turns row numbers of the table into positions in its files."""
    positions = {}
    start = 0
    for file in files:
        positions[file] = [row - start for row in rows if start <= row < start + file.records]
        start += file.records
    return positions


def _delete_keys(table: Table, keys: pa.Table, keys_per_file: int) -> None:
    files = [
        table.equality_deletes(KEY, keys.slice(start, keys_per_file), compression="zstd")
        for start in range(0, len(keys), keys_per_file)
    ]
    files = [replace(file, sequence=sequence) for sequence, file in enumerate(files, start=table.sequence + 1)]
    for start in range(0, len(files), FILES_PER_MANIFEST):
        table.commit(*files[start : start + FILES_PER_MANIFEST])
