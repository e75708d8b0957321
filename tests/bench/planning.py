"""A query that needs one file of very many: `calve serve` beside DuckDB, and at ten times the files."""

import shutil
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

import pyarrow as pa

from bench.report import Figure, mebibytes, print_table
from bench.setting import Setting, WrongAnswerError
from harness import calve, rest
from harness.generator import crowd

REAL_FILES = 100
# How much more a file may cost in the larger table.
LINEAR = 1.25


@dataclass(frozen=True)
class ManyFiles:
    location: Path
    # Those that exist, so that a query which opens any other fails.
    real: range

    def ids(self) -> Iterator[int]:
        """Ids that one row has, each in another file."""
        return map(crowd.first_id, cycle(self.real))


@dataclass(frozen=True)
class Cost:
    files: int
    cold: float
    warm: float
    peak_memory: int = 0


def many_files(kept: Path, files: int) -> ManyFiles:
    """An earlier table is used again."""
    folder, real = kept / f"files-{files}", range(0, files, max(1, files // REAL_FILES))
    # A table holds absolute paths, so it cannot be made elsewhere and moved.
    done = folder / "location"
    if not done.exists():
        shutil.rmtree(folder, ignore_errors=True)
        done.write_text(str(crowd.write(folder, files, real)))
    return ManyFiles(Path(done.read_text()), real)


def measure(setting: Setting) -> list[Figure]:
    ours, theirs = _calve(setting, setting.files), _duckdb(setting)
    _print(setting, [("Calve", ours), ("DuckDB", theirs)])
    work = f"Plan over {setting.files:,} files"
    return [
        Figure(f"{work}, cold", "time / DuckDB's", ours.cold / theirs.cold, 0.25),
        Figure(f"{work}, warm", "time / DuckDB's", ours.warm / theirs.warm, 0.005),
    ]


def measure_large(setting: Setting) -> list[Figure]:
    small, large = _calve(setting, setting.files), _calve(setting, 10 * setting.files)
    _print(setting, [("Calve", small), ("Calve", large)])
    work, each = f"Plan over {large.files:,} files", f"time for a file / at {small.files:,}"
    return [
        Figure(f"{work}, cold", each, large.cold / small.cold / 10, LINEAR),
        Figure(f"{work}, warm", each, large.warm / small.warm / 10, LINEAR),
        Figure(work, "peak memory / 2 GiB", large.peak_memory / 2**31, 1),
    ]


def _calve(setting: Setting, files: int) -> Cost:
    table = many_files(setting.kept, files)
    options, log = setting.calve_options(setting.scratch / f"warehouse-{files}"), setting.scratch / "serve.log"
    with calve.server("serve", *options, log=log) as server:
        rest.register(server, {"many": table.location})
    ids, cold, warm, peak = table.ids(), [], [], 0
    for run in range(setting.runs):
        with calve.server("serve", *options, log=log) as server, server.session() as db:
            cold.append(_seconds(db.query, "many", next(ids)))
            if run == 0:
                warm = [_seconds(db.query, "many", next(ids)) for _ in range(setting.runs)]
            peak = max(peak, server.peak_memory())
    return Cost(files, statistics.median(cold), statistics.median(warm), peak)


def _duckdb(setting: Setting) -> Cost:
    table = many_files(setting.kept, setting.files)
    ids, scan = table.ids(), f"iceberg_scan('{table.location}')"
    with setting.duckdb() as duck:
        cold, *warm = (
            _seconds(lambda text: duck.execute(text).to_arrow_table(), scan, next(ids)) for _ in range(1 + setting.runs)
        )
    return Cost(setting.files, cold, statistics.median(warm))


def _seconds(engine: Callable[[str], pa.Table], table: str, wanted: int) -> float:
    start = time.perf_counter()
    answer = engine(f"SELECT id, c20 FROM {table} WHERE id = {wanted}")
    seconds = time.perf_counter() - start
    if answer["id"].to_pylist() != [wanted]:
        raise WrongAnswerError(f"the row {wanted} of {table} came as {answer.to_pylist()}")
    return seconds


def _print(setting: Setting, costs: list[tuple[str, Cost]]) -> None:
    print_table(
        f"Finding one row by a new id: in a new process (cold), then the median of {setting.runs} more",
        ["Engine", "Files", "Cold s", "Warm s", "Cold µs a file", "Warm µs a file", "Peak resident MiB"],
        [
            [
                *(name, f"{cost.files:,}", f"{cost.cold:.4f}", f"{cost.warm:.4f}"),
                *(f"{1e6 * seconds / cost.files:.3f}" for seconds in (cost.cold, cost.warm)),
                mebibytes(cost.peak_memory) if cost.peak_memory else "",
            ]
            for name, cost in costs
        ],
    )
