"""TPC-H queries: `calve serve` and DuckDB on the same Iceberg tables, and DataFusion on those tables' bare files."""

import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import datafusion
import duckdb
import pyarrow as pa
from pyiceberg.table import StaticTable

from bench.report import Figure, print_table
from bench.setting import Setting, WrongAnswerError
from harness import calve, tpch

# Runs a query and fetches its whole answer.
Engine = Callable[[str], pa.Table]


def measure(setting: Setting, numbers: Sequence[int]) -> Figure:
    options = setting.calve_options(setting.scratch / "tpch")
    # Loaded before the server starts, so that its first run finds nothing cached.
    for table in tpch.TABLES:
        calve.cli("ingest", *options, "--create", table, setting.data / table)

    with (
        calve.server("serve", *options, log=setting.scratch / "serve.log") as server,
        server.session() as session,
        setting.duckdb() as duck,
    ):
        locations = {table: session.metadata_location(table) for table in tpch.TABLES}
        engines: dict[str, Engine] = {
            "DuckDB": _duckdb(duck, locations),
            "DataFusion": _datafusion(setting, locations),
            "Calve": session.query,
        }
        texts = tpch.queries(duck)
        expected = answers(duck, setting.data, {number: texts[number] for number in numbers})
        times = {number: _time(engines, number, texts[number], expected[number], setting.runs) for number in numbers}

    cold = {name: [times[number][name][0] for number in numbers] for name in engines}
    warm = {name: [statistics.median(times[number][name][1:]) for number in numbers] for name in engines}
    # Each column ends in its total.
    columns = [[*column, sum(column)] for column in (*cold.values(), *warm.values())]
    rows = []
    for label, *seconds in zip([*map(str, numbers), "all"], *columns, strict=True):
        *_, duckdb_time, datafusion_time, calve_time = seconds
        ratios = [f"{calve_time / duckdb_time:.2f}", f"{calve_time / datafusion_time:.2f}"]
        rows.append([label, *(f"{each:.3f}" for each in seconds), *ratios])
    print_table(
        f"TPC-H, in seconds: the first run (cold), then the median of {setting.runs} more",
        ["Query", *(f"{name} cold" for name in engines), *engines, "Calve / DuckDB", "Calve / DataFusion"],
        rows,
    )
    ratio = sum(warm["Calve"]) / sum(warm["DataFusion"])
    return Figure(f"TPC-H, {len(numbers)} queries", "time / DataFusion's on bare files", ratio, 1.0)


def _time(engines: dict[str, Engine], number: int, text: str, expected: pa.Table, runs: int) -> dict[str, list[float]]:
    times: dict[str, list[float]] = {name: [] for name in engines}
    # The engines take turns, so that a busy moment does not fall on one alone.
    for _ in range(1 + runs):
        for name, engine in engines.items():
            start = time.perf_counter()
            answer = engine(text)
            times[name].append(time.perf_counter() - start)
            if difference := tpch.difference(answer, expected):
                raise WrongAnswerError(f"{name}, query {number}: {difference}")
    return times


def answers(duck: duckdb.DuckDBPyConnection, data: Path, texts: dict[int, str]) -> dict[int, pa.Table]:
    """DuckDB's answers from the generated files, which a fault in Calve's loading cannot have touched."""
    with duck.cursor() as cursor:
        cursor.execute("CREATE SCHEMA generated; USE generated")
        for table in tpch.TABLES:
            cursor.read_parquet(str(data / table / "*.parquet")).create_view(table)
        return {number: cursor.execute(text).to_arrow_table() for number, text in texts.items()}


def _duckdb(duck: duckdb.DuckDBPyConnection, locations: dict[str, str]) -> Engine:
    for table, location in locations.items():
        duck.table_function("iceberg_scan", [location]).create_view(table)
    return lambda text: duck.execute(text).to_arrow_table()


def _datafusion(setting: Setting, locations: dict[str, str]) -> Engine:
    config = datafusion.SessionConfig().with_target_partitions(setting.threads)
    # As in the other engines, 0.06 + 0.01 must be exactly 0.07.
    context = datafusion.SessionContext(config.set("datafusion.sql_parser.parse_float_as_decimal", "true"))
    for table, location in locations.items():
        folder = setting.scratch / "bare" / table
        folder.mkdir(parents=True)
        for number, task in enumerate(StaticTable.from_metadata(location).scan().plan_files()):
            (folder / f"{number}.parquet").hardlink_to(task.file.file_path.removeprefix("file://"))
        context.register_parquet(table, str(folder))
    return lambda text: context.sql(text).to_arrow_table()
