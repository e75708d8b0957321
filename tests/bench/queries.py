"""TPC-H and TPC-DS: `calve serve` through ADBC, beside DuckDB on the same Iceberg tables."""

import operator
from dataclasses import replace

from bench import suites
from bench.report import Figure
from bench.setting import Setting
from harness import calve


def measure_tpch(setting: Setting) -> list[Figure]:
    race = _race(setting, "TPC-H")
    ours, theirs = race.warm("Calve"), race.warm("DuckDB")
    total = race.figure("", "time / DuckDB's", ours, theirs, 0.8)
    ratio, number = max(zip(map(operator.truediv, ours, theirs), race.answered, strict=True), default=(total.ratio, 0))
    return [total, replace(total, work=f"{total.work}, the worst query ({number})", ratio=ratio, bar=2)]


def measure_large_tpch(setting: Setting) -> list[Figure]:
    return measure_tpch(replace(setting, scale=10 * setting.scale))


def measure_tpcds(setting: Setting) -> list[Figure]:
    race = _race(setting, "TPC-DS")
    total = race.figure("", "time / DuckDB's", race.warm("Calve"), race.warm("DuckDB"), 1.2)
    asked = len(race.suite.questions)
    right = replace(total, measure=f"right answers / {asked}", ratio=len(race.answered) / asked, bar=1, floor=True)
    return [right, total]


def _race(setting: Setting, name: str) -> suites.Race:
    options = setting.calve_options(setting.scratch / "warehouse")
    with suites.suite(setting, name) as suite:
        # Loaded before the server starts, so that its first run finds nothing cached.
        locations = suites.load(suite, *options)
        race = suites.Race(suite)
        with (
            calve.server("serve", *options, log=setting.scratch / "serve.log") as server,
            suites.calve_engine(setting, server) as ours,
            setting.duckdb() as duck,
        ):
            race.run({"DuckDB": suites.duckdb_engine(duck, locations), "Calve": ours}, setting.runs)
    race.print("Calve")
    return race
