"""Times the Python module beside the bare ADBC driver, for `bench/clients.py`. It prints lists of seconds as JSON.

timings.py URL FOLDER RUNS      URL has the table lineitem; FOLDER is a warehouse with the table nation
"""

import json
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from adbc_driver_flightsql import dbapi

import calve

FIRST_QUERY = """
import sys, time
start = time.perf_counter()
import calve
imported = time.perf_counter()
with calve.connect(sys.argv[1]) as con:
    assert con.execute("SELECT count(DISTINCT n_name) FROM nation").fetchall() == [(25,)]
    print(imported - start, time.perf_counter() - imported)
"""

seconds: dict[str, list[float]] = defaultdict(list)


@contextmanager
def timed(name: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    seconds[name].append(time.perf_counter() - start)


def round_trip(name: str, con: dbapi.Connection) -> None:
    with con.cursor() as cursor:
        with timed(f"fetch {name}"):
            frame = cursor.execute("SELECT * FROM lineitem").fetch_polars()
        with timed(f"write {name}"):
            if isinstance(con, calve.Connection):
                con.write("copy", frame, "replace")
            else:
                # The frame itself would be one batch, which is too large for the driver.
                cursor.adbc_ingest("copy", frame.to_arrow().to_reader(max_chunksize=16_384), "replace")
        summary = "SELECT count(*), sum(l_extendedprice), sum(length(l_comment)) FROM"
        if cursor.execute(f"{summary} copy").fetchall() != cursor.execute(f"{summary} lineitem").fetchall():
            raise SystemExit(f"the copy that {name} wrote differs")


def main(url: str, folder: str, runs: str) -> None:
    with calve.connect(url) as ours, dbapi.connect(url, autocommit=True) as bare:
        turns = [("module", ours), ("bare", bare)]
        for run in range(1 + int(runs)):
            for name, con in turns[:: 1 if run % 2 else -1]:
                round_trip(name, con)
    for _ in range(1 + int(runs)):
        printed = subprocess.check_output([sys.executable, "-c", FIRST_QUERY, folder], text=True)
        for name, taken in zip(("import", "connect"), printed.split(), strict=True):
            seconds[name].append(float(taken))
    print(json.dumps(seconds))


if __name__ == "__main__":
    main(*sys.argv[1:])
