"""Runs the queries of TPC-H or TPC-DS on several engines, and checks every answer."""

import json
import math
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import duckdb
import pyarrow as pa

from bench.report import Figure, print_table
from bench.setting import Setting
from harness import answers, calve, tpcds, tpch

# Runs a query and fetches its whole answer.
Engine = Callable[[str], pa.Table]


@dataclass(frozen=True)
class Suite:
    name: str
    # The folder of each table's generated files.
    tables: dict[str, Path]
    questions: dict[int, answers.Question]


@contextmanager
def suite(setting: Setting, name: str = "TPC-H") -> Iterator[Suite]:
    source = {"TPC-H": tpch, "TPC-DS": tpcds}[name]
    data = source.generate(setting.kept, setting.scale)
    with setting.duckdb() as duck:
        texts = {n: text for n, text in source.queries(duck).items() if n in setting.queries or not setting.queries}
        if not texts:
            raise ValueError(f"{name} has none of the queries {setting.queries}")
        title = f"{name} SF{setting.scale:g}" + (f", queries {_list(texts)}" if setting.queries else "")
        tables = {table: data / table for table in source.TABLES}
        yield Suite(title, tables, answers.questions(duck, data, tables, texts))


def load(suite: Suite, *options: str | Path) -> dict[str, str]:
    """Gives each table's metadata file. `options` name a warehouse or a server."""
    for table, folder in suite.tables.items():
        calve.cli("ingest", *options, "--create", table, folder.as_uri())
    calls = ";".join(f"SELECT SYSTEM$GET_ICEBERG_TABLE_INFORMATION('{table}') AS about" for table in suite.tables)
    lines = calve.cli("sql", *options, "--format", "json", calls).stdout.splitlines()
    return {
        table: json.loads(json.loads(line)[0]["about"])["metadataLocation"]
        for table, line in zip(suite.tables, lines, strict=True)
    }


@contextmanager
def calve_engine(setting: Setting, server: calve.Server, distribute: str = "auto") -> Iterator[Engine]:
    with server.session() as session:
        seconds = math.ceil(setting.patience * max(1, setting.scale))
        session.query(f"ALTER SESSION SET STATEMENT_TIMEOUT_IN_SECONDS = {seconds}")
        session.query(f"SET distribute = '{distribute}'")
        yield session.query


def duckdb_engine(duck: duckdb.DuckDBPyConnection, locations: Mapping[str, str]) -> Engine:
    duck.execute(answers.NULL_ORDER)
    for table, location in locations.items():
        duck.table_function("iceberg_scan", [location]).create_view(table)
    return lambda text: duck.execute(text).to_arrow_table()


@dataclass
class Race:
    """The seconds of each engine's runs of each query. A query that any engine failed counts for none of them."""

    suite: Suite
    times: dict[str, dict[int, list[float]]] = field(default_factory=dict)
    faults: dict[int, str] = field(default_factory=dict)

    def run(self, engines: Mapping[str, Engine], runs: int, places: int = answers.PLACES) -> None:
        for number, question in self.suite.questions.items():
            # The engines take turns, so that a busy moment does not fall on one alone.
            for name in list(engines) * (1 + runs):
                seconds = self.times.setdefault(name, {}).setdefault(number, [])
                if number in self.faults:
                    continue
                start = time.perf_counter()
                try:
                    answer = engines[name](question.text)
                except Exception as error:
                    self.faults[number] = f"{name} failed: {error}"
                    continue
                seconds.append(time.perf_counter() - start)
                if difference := question.difference(answer, places):
                    self.faults[number] = f"{name} is wrong: {difference}"

    @property
    def answered(self) -> list[int]:
        return [number for number in self.suite.questions if number not in self.faults]

    def cold(self, name: str) -> list[float]:
        return [self.times[name][number][0] for number in self.answered]

    def warm(self, name: str) -> list[float]:
        return [statistics.median(self.times[name][number][1:]) for number in self.answered]

    def figure(self, work: str, measure: str, ours: list[float], theirs: list[float], bar: float) -> Figure:
        """`work` follows the suite's name."""
        fault = f"no right answer to {_list(self.faults)}" if self.faults else ""
        return Figure(f"{self.suite.name}{work}", measure, _ratio(sum(ours), sum(theirs)), bar, fault=fault)

    def print(self, ours: str) -> None:
        """Shows all times, and those of `ours` as a multiple of the others'."""
        columns = {f"{name}, cold": self.cold(name) for name in self.times} | {n: self.warm(n) for n in self.times}
        columns = {name: [*column, sum(column)] for name, column in columns.items()}
        cells = {name: [f"{seconds:.3f}" for seconds in column] for name, column in columns.items()}
        for name in self.times:
            if name != ours:
                cells[f"{ours} / {name}"] = [f"{each:.2f}" for each in map(_ratio, columns[ours], columns[name])]
        print_table(
            f"{self.suite.name}, in seconds: the first run (cold), then the median of the warm ones",
            ["Query", *cells],
            list(zip([*map(str, self.answered), "all"], *cells.values(), strict=True)),
        )
        for number, fault in sorted(self.faults.items()):
            print(f"\nQuery {number}: {fault}", flush=True)


def _ratio(ours: float, theirs: float) -> float:
    return ours / theirs if theirs else math.nan


def _list(numbers: Mapping[int, object]) -> str:
    return ", ".join(map(str, sorted(numbers)))
