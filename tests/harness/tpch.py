"""TPC-H: its data as Parquet files, its queries, and the comparison of their answers."""

import math
import shutil
import subprocess
import sys
from decimal import Decimal
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from harness.calve import rows

# The number of files of each table.
FILES = {"lineitem": 8, "orders": 4, "partsupp": 2, "part": 2, "customer": 2, "supplier": 1, "nation": 1, "region": 1}
TABLES = list(FILES)


def generate(folder: Path, scale: float) -> Path:
    """Gives a folder under `folder` with a folder of Parquet files for each table. An earlier one is used again."""
    done = folder / f"tpch-sf{scale:g}"
    if not done.exists():
        partial = folder / f"{done.name}.partial"
        shutil.rmtree(partial, ignore_errors=True)
        generator = [str(Path(sys.executable).with_name("tpchgen-cli")), "parquet", "--scale-factor", str(scale)]
        for table, files in FILES.items():
            options = ["--tables", table, "--parts", str(files), "--output-dir", str(partial)]
            subprocess.run([*generator, *options, "--compression", "ZSTD(3)", "--quiet"], check=True)
        partial.rename(done)
    return done


def files(data: Path, table: str) -> list[Path]:
    return sorted((data / table).glob("*.parquet"))


def queries(duck: duckdb.DuckDBPyConnection) -> dict[int, str]:
    texts = duck.execute("SELECT query_nr, query FROM tpch_queries()").fetchall()
    return {number: text.strip().removesuffix(";") for number, text in texts}


def difference(actual: pa.Table, expected: pa.Table) -> str | None:
    """The first difference between two answers, row by row, or None if they agree."""
    if actual.shape != expected.shape:
        return f"(rows, columns) is {actual.shape}, not {expected.shape}"
    for number, (row, wanted) in enumerate(zip(rows(actual), rows(expected), strict=True), start=1):
        if not all(map(_same, row, wanted)):
            return f"row {number} is {row}, not {wanted}"
    return None


def _same(value: Any, wanted: Any) -> bool:
    if not isinstance(wanted, float) or value is None:
        return bool(value == wanted)
    # DuckDB divides decimals as doubles. Others give a decimal, which may be cut after six places.
    return math.isclose(value, wanted, rel_tol=1e-9, abs_tol=1e-6 if isinstance(value, Decimal) else 0)
