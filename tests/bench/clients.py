"""The Python module: `lineitem` into Polars and back, beside the bare ADBC driver, and the time to a first answer."""

import json
import statistics
import subprocess
from pathlib import Path

from bench.report import Figure, print_table
from bench.setting import Setting
from harness import calve
from harness.process import TOOLS, environment

_ROOT = Path(__file__).parents[2]


def measure(setting: Setting) -> list[Figure]:
    options, folder = setting.calve_options(setting.scratch / "warehouse"), setting.scratch / "local"
    calve.cli("ingest", *options, "--create", "lineitem", setting.data / "lineitem")
    calve.cli("ingest", "--warehouse", folder, "--create", "nation", setting.data / "nation")
    variables = {"PYTHONPATH": str(_ROOT / "clients/python"), "CALVE_BIN": str(calve.binary())}
    with calve.server("serve", *options, log=setting.scratch / "serve.log") as server:
        # Polars is in the clients' environment.
        script = [TOOLS / "clients/bin/python", _ROOT / "tests/clients/timings.py"]
        printed = subprocess.check_output([*script, server.url, folder, str(setting.runs)], env=environment(variables))
    runs = json.loads(printed)
    warm = {name: statistics.median(seconds[1:]) for name, seconds in runs.items()}
    rows = [[name, f"{runs[name][0]:.3f}", f"{seconds:.3f}"] for name, seconds in sorted(warm.items())]
    print_table(f"The first run, then the median of {setting.runs} more", ["Work", "First s", "Warm s"], rows)
    data, beside = f"lineitem SF{setting.scale:g}", "time / the bare driver's"
    return [
        Figure(f"Fetch {data} into Polars", beside, warm["fetch module"] / warm["fetch bare"], 1.2),
        Figure(f"Write {data} from Polars", beside, warm["write module"] / warm["write bare"], 1.2),
        Figure("Connect to a folder, and query", "time / half a second", warm["connect"] / 0.5, 1),
    ]
