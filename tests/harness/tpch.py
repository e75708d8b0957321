"""TPC-H: its data as Parquet files, and its queries."""

import shutil
import subprocess
import sys
from pathlib import Path

import duckdb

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
