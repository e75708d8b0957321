"""`examples/dbt`, built by the `dbt` command on a folder."""

import json
import shutil
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import calve


def test_the_example_builds_twice_with_the_same_rows(tmp_path):
    project = tmp_path / "shop"
    made = shutil.ignore_patterns("warehouse", "target", "logs")
    shutil.copytree(Path(__file__).parents[3] / "examples" / "dbt", project, ignore=made)

    def build():
        done = subprocess.run(
            [Path(sys.executable).with_name("dbt"), "build", "--warn-error"],
            cwd=project,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        with calve.connect(project / "warehouse", schema="shop") as con:
            tables = con.execute("SELECT table_name FROM information_schema.tables WHERE table_schema = 'shop'")
            return {name: sorted(con.execute(f"SELECT * FROM {name}").fetchall()) for (name,) in tables.fetchall()}

    first = build()
    assert build() == first
    assert {name: len(rows) for name, rows in first.items()} == {
        **dict.fromkeys(("raw_customers", "stg_customers", "customers", "customers_history"), 4),
        **dict.fromkeys(("raw_orders", "stg_orders", "orders", "daily_revenue"), 7),
        "raw_payments": 8,
    }
    assert first["customers"][1] == (2, "Liam O'Neill", "IE", 2, Decimal("38.24"))
    results = json.loads((project / "target" / "run_results.json").read_text())["results"]
    assert sum(result["status"] == "pass" for result in results) == 7
