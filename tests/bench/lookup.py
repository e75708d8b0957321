"""Point lookups on an unsorted column of a table of many files, with search optimization and without."""

import random
import re
import statistics
import time

from bench.report import Figure, print_table
from bench.setting import Setting, WrongAnswerError
from harness import calve

FILES = 1000
ROWS = 10_000
LOOKUPS = 10


def measure(setting: Setting) -> list[Figure]:
    options, chance, rows = setting.calve_options(setting.scratch / "w"), random.Random(0), []
    columns = f"value AS id, md5(value::STRING) AS code, value % {FILES} AS slice"
    steps = {
        "Without": f"CREATE TABLE t PARTITION BY (slice) AS SELECT {columns} FROM generate_series(1, {FILES * ROWS})",
        "With": "ALTER TABLE t ADD SEARCH OPTIMIZATION ON EQUALITY(code)",
    }
    for state, step in steps.items():
        calve.cli("sql", *options, step)
        lookups = []
        for wanted in chance.sample(range(1, FILES * ROWS), LOOKUPS):
            # A new server has no column in memory, where it would need no filter.
            with calve.server("serve", *options, log=setting.scratch / "serve.log") as server, server.session() as db:
                lookup, start = f"SELECT id FROM t WHERE code = md5('{wanted}')", time.perf_counter()
                plan = "".join(line for (line,) in db.rows(f"EXPLAIN ANALYZE {lookup}"))
                seconds, scanned = time.perf_counter() - start, server.counter("calve_scan_bytes_total")
                if (found := db.rows(lookup)) != [(wanted,)]:
                    raise WrongAnswerError(f"{lookup} gave {found}")
            # Each file is one row group.
            kept, skipped = (
                sum(map(int, re.findall(it, plan))) for it in (r"files=(\d+) kept", r"row_groups_skipped=(\d+)")
            )
            lookups.append((kept - skipped, scanned / 1e6, seconds))
        read, megabytes, times = zip(*lookups, strict=True)
        rows.append([state, str(max(read)), f"{statistics.median(megabytes):.0f}", f"{statistics.median(times):.3f}"])
    header = ["Search optimization", "Most files with data read", "Median MB read", "Median s"]
    print_table(f"{LOOKUPS} lookups of one row in {FILES:,} files, each on a new server", header, rows)
    return [Figure(f"Lookup in {FILES:,} files", "share of files with data read", max(read) / FILES, 0.02)]
