"""TPC-DS: its data as Parquet files and its queries, both from DuckDB's extension."""

import shutil
import tempfile
from pathlib import Path

import duckdb

from harness import duck

TABLES = [
    *("call_center", "catalog_page", "catalog_returns", "catalog_sales", "customer", "customer_address"),
    *("customer_demographics", "date_dim", "household_demographics", "income_band", "inventory", "item", "promotion"),
    *("reason", "ship_mode", "store", "store_returns", "store_sales", "time_dim", "warehouse", "web_page"),
    *("web_returns", "web_sales", "web_site"),
]


def generate(folder: Path, scale: float) -> Path:
    """Gives a folder under `folder` with a folder of Parquet files for each table. An earlier one is used again."""
    done = folder / f"tpcds-sf{scale:g}"
    if not done.exists():
        partial = folder / f"{done.name}.partial"
        shutil.rmtree(partial, ignore_errors=True)
        with tempfile.TemporaryDirectory() as scratch, duck.connect(Path(scratch)) as connection:
            duck.load(connection, "tpcds")
            connection.execute(f"CALL dsdgen(sf = {scale})")
            for table in TABLES:
                (partial / table).mkdir(parents=True)
                connection.table(table).write_parquet(str(partial / table / f"{table}.parquet"), compression="zstd")
        partial.rename(done)
    return done


def queries(connection: duckdb.DuckDBPyConnection) -> dict[int, str]:
    duck.load(connection, "tpcds")
    texts = connection.execute("SELECT query_nr, query FROM tpcds_queries()").fetchall()
    return {number: text.strip().removesuffix(";") for number, text in texts}
