"""Measures the program that CALVE_BIN names beside other engines. A wrong answer ends the run."""

import argparse
import os
import platform
import tempfile
from importlib.metadata import version
from pathlib import Path

from bench import catalog, changes, deletes, limits, loading, queries, stopping
from bench.report import print_figures
from bench.setting import Setting
from harness import calve, tpch
from harness.process import TOOLS

PARTS = ["queries", "load", "memory", "deletes", "changes", "catalog", "stopping"]
# It needs a scale of 10 or more.
ON_REQUEST = ["limits"]
QUERIES = range(1, 23)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def arguments() -> argparse.Namespace:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    parser = argparse.ArgumentParser("bench", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS + ON_REQUEST, default=PARTS, help="(all but limits)")
    parser.add_argument("--queries", nargs="+", type=int, choices=QUERIES, default=QUERIES, metavar="N", help="(1-22)")
    parser.add_argument("--runs", type=positive, default=3, help="warm runs of each statement, and loads (%(default)s)")
    parser.add_argument("--scale", type=float, default=1, help="the TPC-H scale factor (%(default)s)")
    parser.add_argument("--threads", type=positive, default=cores, help="for every engine (%(default)s)")
    parser.add_argument("--data", type=Path, default=TOOLS.parent / "bench", help="keeps generated data (%(default)s)")
    parser.add_argument("--patience", type=positive, default=60, help="seconds for DuckDB on deletes (%(default)s)")
    parser.add_argument("--memory", type=positive, default=2048, help="the MiB of the part limits (%(default)s)")
    return parser.parse_args()


def main() -> None:
    args = arguments()
    print(f"{calve.cli('--version').stdout.strip()}, DuckDB {version('duckdb')}, DataFusion {version('datafusion')}")
    print(f"TPC-H SF{args.scale:g}, {args.threads} threads, {platform.system()} {platform.machine()}", flush=True)
    folder = args.data.resolve()
    data = tpch.generate(folder, args.scale)
    figures = []
    with tempfile.TemporaryDirectory(prefix="run-", dir=folder) as scratch:
        setting = Setting(data, Path(scratch), args.threads, args.runs)
        if "queries" in args.parts:
            figures.append(queries.measure(setting, args.queries))
        if "load" in args.parts:
            figures.append(loading.measure_time(setting))
        if "memory" in args.parts:
            figures.append(loading.measure_memory(setting))
        if "deletes" in args.parts:
            figures.extend(deletes.measure(setting, args.scale, args.patience))
        if "changes" in args.parts:
            figures.extend(changes.measure(setting, args.scale))
        if "catalog" in args.parts:
            figures.extend(catalog.measure(setting))
        if "stopping" in args.parts:
            figures.extend(stopping.measure(setting))
        if "limits" in args.parts:
            figures.extend(limits.measure(setting, args.queries, args.memory << 20))
    print_figures(figures)


if __name__ == "__main__":
    main()
