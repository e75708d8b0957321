"""Measures the program that CALVE_BIN names beside other engines, and prints each ratio with its bar."""

import argparse
import os
import platform
import sys
import tempfile
import traceback
from collections.abc import Callable
from dataclasses import fields
from importlib.metadata import version
from pathlib import Path
from typing import Any

from bench import (
    catalog,
    changes,
    chart,
    clean_up,
    clients,
    cluster,
    commits,
    compaction,
    copying,
    deletes,
    fetching,
    lake,
    limits,
    loading,
    lookup,
    planning,
    queries,
    refreshing,
    remote,
    report,
    stopping,
    streaming,
)
from bench.report import Figure
from bench.setting import Setting
from harness import calve
from harness.process import TOOLS

Part = Callable[[Setting], list[Figure]]

SPEED: dict[str, Part] = {
    "tpch": queries.measure_tpch,
    "tpch-large": queries.measure_large_tpch,
    "trino": cluster.measure_beside_trino,
    "cluster": cluster.measure_beside_serve,
    "tpcds": queries.measure_tpcds,
    "load": loading.measure_time,
    "planning": planning.measure,
    "planning-large": planning.measure_large,
    "commits": commits.measure,
    "fetch": fetching.measure,
    "s3": remote.measure,
    "scaling": cluster.measure_scaling,
}
UPKEEP: dict[str, Part] = {
    "aged": compaction.measure_aged,
    "compaction-beside": compaction.measure_beside_queries,
    "lookup": lookup.measure,
    "clean-up": clean_up.measure,
    # Spark's Java process stays until ours ends.
    "compaction": compaction.measure,
}
PIPELINES: dict[str, Part] = {
    "copy": copying.measure,
    "channels": streaming.measure_appends,
    "refresh": refreshing.measure,
    "upserts": streaming.measure_upserts,
}
PARTS: dict[str, Part] = {
    **SPEED,
    **PIPELINES,
    **UPKEEP,
    "memory": loading.measure_memory,
    "deletes": deletes.measure,
    "changes": changes.measure,
    "catalog": catalog.measure,
    "delta": lake.measure_delta,
    "link": lake.measure_link,
    "python": clients.measure,
    "stopping": stopping.measure,
    "limits": limits.measure,
}
GROUPS = {
    "speed": list(SPEED),
    "upkeep": list(UPKEEP),
    "pipelines": list(PIPELINES),
    "quick": [name for name in SPEED if name not in ("tpch-large", "trino", "planning-large")],
}


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def arguments() -> argparse.Namespace:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    parser = argparse.ArgumentParser("bench", description=__doc__)
    add, names = parser.add_argument, [*GROUPS, *PARTS]
    add("--parts", nargs="*", choices=names, default=["speed"], metavar="PART", help=f"{', '.join(names)} (speed)")
    add("--queries", nargs="+", type=positive, default=[], metavar="N", help="of TPC-H or TPC-DS (all)")
    add("--runs", type=positive, default=5, help="warm runs of each piece of work (%(default)s)")
    add("--scale", type=float, default=1, help="of TPC-H and TPC-DS; tpch-large takes ten times it (%(default)s)")
    add("--threads", type=positive, default=cores, help="for every engine (%(default)s)")
    add("--commits", type=positive, default=10_000, help="that age a table; a run has a hundredth (%(default)s)")
    add("--files", type=positive, default=100_000, help="to plan over; planning-large has ten times (%(default)s)")
    add("--workers", type=positive, default=16, help="the most in the part scaling (%(default)s)")
    add("--patience", type=positive, default=60, help="seconds for a query, for each unit of scale (%(default)s)")
    add("--memory", type=positive, default=2048, help="the MiB of the part limits (%(default)s)")
    add("--data", type=Path, default=TOOLS.parent / "bench", dest="kept", help="keeps generated data (%(default)s)")
    add("--figures", type=Path, metavar="JSON", help="saves the figures, and keeps its own of the parts not run")
    add("--chart", type=Path, metavar="SVG", help="draws the figures")
    return parser.parse_args()


def run(part: Part, args: argparse.Namespace) -> list[Figure]:
    kept = args.kept.resolve()
    kept.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="run-", dir=kept) as scratch:
        options: dict[str, Any] = vars(args) | {"kept": kept, "scratch": Path(scratch), "queries": tuple(args.queries)}
        return part(Setting(**{field.name: options[field.name] for field in fields(Setting)}))


def main() -> int:
    args = arguments()
    wanted = {name for each in args.parts for name in GROUPS.get(each, [each])}
    if wanted:
        print(f"{calve.cli('--version').stdout.strip()}, DuckDB {version('duckdb')}, PyIceberg {version('pyiceberg')}")
        print(f"{args.threads} threads, {platform.system()} {platform.machine()}", flush=True)

    results = report.load(args.figures) if args.figures and args.figures.exists() else {}
    failed = []
    for name in filter(wanted.__contains__, PARTS):
        results.pop(name, None)
        # A run takes long, so one part's failure does not cost the others' figures.
        try:
            results[name] = run(PARTS[name], args)
        except Exception:
            traceback.print_exc()
            failed.append(name)
        if args.figures:
            report.save(args.figures, results)

    figures = [figure for name in PARTS for figure in results.get(name, [])]
    report.print_figures(figures)
    notes = {
        "From an earlier run": [name for name in results if name not in wanted],
        "Not measured": [name for name in SPEED if name not in results and name not in failed],
        "FAILED": failed,
    }
    for note, names in notes.items():
        if names:
            print(f"\n{note}: {', '.join(names)}")
    if args.chart:
        args.chart.write_text(chart.draw(figures), encoding="utf-8")
    return int(bool(failed) or any(figure.fault for figure in figures))


if __name__ == "__main__":
    sys.exit(main())
