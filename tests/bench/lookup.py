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
LOOKUPS = 20


def measure(setting: Setting) -> list[Figure]:
    options, chance, rows = setting.calve_options(setting.scratch / "w"), random.Random(0), []
    with calve.server("serve", *options, log=setting.scratch / "serve.log") as server, server.session() as db:
        columns = f"value AS id, md5(value::STRING) AS code, value % {FILES} AS slice"
        db.query(f"CREATE TABLE t PARTITION BY (slice) AS SELECT {columns} FROM generate_series(1, {FILES * ROWS})")
        for state in ("Without", "With"):
            if state == "With":
                db.query("ALTER TABLE t ADD SEARCH OPTIMIZATION ON EQUALITY(code)")
            [(files, size)] = db.rows("SELECT count(*), sum(file_size_in_bytes) FROM t$files")
            read, seconds, before = [], [], server.counter("calve_scan_bytes_total")
            for wanted in chance.sample(range(1, FILES * ROWS), LOOKUPS):
                lookup, start = f"SELECT id FROM t WHERE code = md5('{wanted}')", time.perf_counter()
                if (found := db.rows(lookup)) != [(wanted,)]:
                    raise WrongAnswerError(f"{lookup} gave {found}")
                seconds.append(time.perf_counter() - start)
                plan = "".join(line for (line,) in db.rows(f"EXPLAIN ANALYZE {lookup}"))
                # Each file is one row group.
                kept, skipped = (
                    sum(map(int, re.findall(it, plan))) for it in (r"files=(\d+) kept", r"row_groups_skipped=(\d+)")
                )
                read.append(kept - skipped)
            scanned = (server.counter("calve_scan_bytes_total") - before) / (2 * LOOKUPS)
            rows.append(
                [
                    state,
                    str(files),
                    f"{size / 1e6:.0f}",
                    str(max(read)),
                    f"{scanned / 1e6:.1f}",
                    f"{statistics.median(seconds):.3f}",
                ]
            )
    header = ["Search optimization", "Files", "MB", "Most files with data read", "Mean MB read", "Median s"]
    print_table(f"{LOOKUPS} lookups of one row", header, rows)
    return [Figure(f"Lookup in {files:,} files", "share of files with data read", max(read) / files, 0.02)]
