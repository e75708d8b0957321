"""Expiry and the removal of orphans, each as one `calve sql` command, on tables of two sizes."""

import os
import time
from pathlib import Path

from bench.command import Cost, cost
from bench.report import Figure, mebibytes, print_table
from bench.setting import Setting, WrongAnswerError
from harness import calve, rest
from harness.generator import crowd

# How much more a file may cost in the larger table.
LINEAR = 1.25
WORKS = ("Remove orphans", "Expire")


def measure(setting: Setting) -> list[Figure]:
    sizes = (setting.files // 4, setting.files)
    small, large = (_costs(setting, files) for files in sizes)
    print_table(
        "Removing as many orphans as the table has files, and then expiring the only snapshot that has those",
        ["Work", "Files", "Seconds", "µs a file", "Peak resident MiB"],
        [
            [work, f"{files:,}", f"{it.seconds:.2f}", f"{1e6 * it.seconds / files:.0f}", mebibytes(it.peak_memory)]
            for files, costs in zip(sizes, (small, large), strict=True)
            for work, it in zip(WORKS, costs, strict=True)
        ],
    )
    figures = []
    for work, few, many in zip(WORKS, small, large, strict=True):
        work = f"{work}, {setting.files:,} files"
        figures.append(Figure(work, f"time for a file / at {sizes[0]:,}", many.seconds / few.seconds / 4, LINEAR))
        figures.append(Figure(work, "peak memory / 1 GiB", many.peak_memory / 2**30, 1))
    return figures


def _costs(setting: Setting, files: int) -> tuple[Cost, Cost]:
    """The data files are empty, since nothing here reads one."""
    options = setting.calve_options(warehouse := setting.scratch / f"w{files}")
    with calve.server("serve", *options, log=setting.scratch / "serve.log") as server:
        rest.register(server, {"t": crowd.write(folder := warehouse / "raw" / "t", files, real=())})
        # A server that is killed holds every file until its lease has lapsed.
        server.process.terminate()
        server.process.wait()
    own, long_ago = {crowd.path(folder, number) for number in range(files)}, time.time() - 30 * 24 * 3600
    for path in [*own, *(it.with_suffix(".lost") for it in own)]:
        path.touch()
        os.utime(path, (long_ago, long_ago))

    def run(procedure: str, left: set[Path]) -> Cost:
        spent = cost("sql", *options, f"ALTER TABLE t EXECUTE {procedure}")
        if set(folder.glob("data/*")) != left:
            raise WrongAnswerError(f"{procedure} left other files than it should")
        return spent

    orphans = run("remove_orphan_files", own)
    calve.cli("sql", *options, "TRUNCATE TABLE t")
    return orphans, run("expire_snapshots('0s')", set())
