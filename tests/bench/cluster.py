"""TPC-H on workers of one thread: two beside `calve serve` and beside Trino, and how more of them share the work."""

import re
import statistics
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from bench import planning, suites
from bench.report import Figure, mebibytes, print_table
from bench.setting import Setting, WrongAnswerError
from harness import calve, rest, services, trino

WORKERS = 2
OURS = "Two workers"
TRINO_HEAP = "8g"
# Trino rounds an average to the places of its argument.
TRINO_PLACES = 2


def measure_beside_serve(setting: Setting) -> list[Figure]:
    options = replace(setting, threads=WORKERS).calve_options(setting.scratch / "warehouse")
    with (
        _loaded(setting) as (race, locations),
        _cluster(setting, locations, WORKERS) as servers,
        calve.server("serve", *options, log=setting.scratch / "serve.log") as server,
        suites.calve_engine(setting, server) as alone,
        suites.calve_engine(setting, servers[0]) as ours,
    ):
        race.run({"calve serve": alone, OURS: ours}, setting.runs)
    race.print(OURS)
    return [race.figure(" on two workers", "time / calve serve's", race.warm(OURS), race.warm("calve serve"), 1.5)]


def measure_beside_trino(setting: Setting) -> list[Figure]:
    """One after the other, since Java compiles and collects between its queries too."""
    with _loaded(setting) as (race, locations):
        with _cluster(setting, locations, WORKERS) as servers, suites.calve_engine(setting, servers[0]) as ours:
            race.run({OURS: ours}, setting.runs)
        with _trino(setting, locations) as (name, theirs):
            race.run({name: theirs}, setting.runs, TRINO_PLACES)
    race.print(OURS)
    return [race.figure(" on two workers", f"time / {name}'s", race.warm(OURS), race.warm(name), 0.2)]


def measure_scaling(setting: Setting) -> list[Figure]:
    """Every scan goes to all workers, as it would on a large table. This has no bar."""
    counts = sorted({min(2**n, setting.workers) for n in range(setting.workers.bit_length() + 1)})
    summary, shares, plans = [], [], []
    with _loaded(setting) as (race, locations):
        for count in counts:
            # With more workers than threads, times say little.
            runs = setting.runs if count <= max(2, setting.threads) else 1
            with (
                _cluster(setting, locations, count) as servers,
                suites.calve_engine(setting, servers[0], "always") as engine,
            ):
                before = list(map(_usage, servers))
                race.run({str(count): engine}, runs)
                if race.faults:
                    raise WrongAnswerError(f"on {count} workers: {race.faults}")
                coordinator, *workers = (
                    [(now - then) / (1 + runs) for now, then in zip(_usage(server), earlier, strict=True)]
                    for server, earlier in zip(servers, before, strict=True)
                )
                plans.append([str(count), *_plan_all_files(setting, servers[0], engine)])
            cpu, scanned, shuffled = zip(*workers, strict=True)
            cold, warm = sum(race.cold(str(count))), sum(race.warm(str(count)))
            seconds = [cold, warm, sum(race.warm("1")) / warm, sum(cpu), coordinator[0]]
            sizes = [sum(scanned), sum(shuffled), coordinator[2]]
            summary.append([str(count), *(f"{each:.2f}" for each in seconds), *map(mebibytes, sizes)])
            shares += [[str(count), "Bytes scanned", *_shares(scanned)], [str(count), "CPU time", *_shares(cpu)]]
    print_table(
        f"{race.suite.name} on workers of one thread. CPU time and bytes are of one pass, the mean of all runs",
        [
            *("Workers", "Cold s", "Warm s", "Speed / one worker's", "Workers' CPU s", "Coordinator's CPU s"),
            *("MiB scanned", "MiB between workers", "MiB to the coordinator"),
        ],
        summary,
    )
    print_table("How they share it", ["Workers", "Of", "Most / an equal share", "Each worker's, in %"], shares)
    title = f"The coordinator plans a scan of all {setting.files:,} files, whose manifests it has read"
    print_table(title, ["Workers", "µs a file", "More peak memory, bytes a file"], plans)
    return []


def _plan_all_files(setting: Setting, coordinator: calve.Server, engine: suites.Engine) -> list[str]:
    table = planning.many_files(setting.kept, setting.files)
    rest.register(coordinator, {"many": table.location})
    engine(f"SELECT id FROM many WHERE id = {next(table.ids())}")
    before, seconds = coordinator.peak_memory(), []
    for _ in range(setting.runs):
        start = time.perf_counter()
        engine("EXPLAIN SELECT sum(id) FROM many")
        seconds.append(time.perf_counter() - start)
    more = coordinator.peak_memory() - before
    return [f"{1e6 * statistics.median(seconds) / setting.files:.2f}", f"{more / setting.files:.0f}"]


def _usage(server: calve.Server) -> list[float]:
    counters = ("calve_scan_task_bytes_total", "calve_exchange_received_bytes_total")
    return [server.cpu_seconds(), *map(server.counter, counters)]


def _shares(amounts: tuple[float, ...]) -> list[str]:
    shares = [amount / (sum(amounts) or 1) for amount in amounts]
    return [f"{max(shares) * len(shares):.2f}", " ".join(f"{100 * share:.1f}" for share in shares)]


@contextmanager
def _loaded(setting: Setting) -> Iterator[tuple[suites.Race, dict[str, str]]]:
    with suites.suite(setting) as suite:
        yield suites.Race(suite), suites.load(suite, *setting.calve_options(setting.scratch / "warehouse"))


@contextmanager
def _cluster(setting: Setting, locations: Mapping[str, str], workers: int) -> Iterator[list[calve.Server]]:
    """A new cluster that has registered the tables, so that all engines read the very same files."""
    folder = Path(tempfile.mkdtemp(prefix="cluster-", dir=setting.scratch))
    with services.etcd(folder) as etcd, calve.nodes(etcd, folder / "warehouse", folder, workers, 1) as servers:
        rest.register(servers[0], locations)
        yield servers


@contextmanager
def _trino(setting: Setting, locations: Mapping[str, str]) -> Iterator[tuple[str, suites.Engine]]:
    folder = setting.scratch / "trino"
    folder.mkdir()
    with trino.connect(folder, [f"-Xmx{TRINO_HEAP}", f"-XX:ActiveProcessorCount={WORKERS}"]) as connection:

        def query(text: str) -> pa.Table:
            cursor = connection.cursor()
            # DuckDB's text of query 15 groups by an alias, which Trino does not know there.
            rows = cursor.execute(re.sub(r"GROUP BY\s+supplier_no", "GROUP BY l_suppkey", text)).fetchall()
            names = [column.name for column in cursor.description]
            return pa.table([[row[n] for row in rows] for n in range(len(names))], names=names)

        for table, location in locations.items():
            trino.register(connection, table, Path(location.removeprefix("file://")))
            # Trino orders joins by distinct counts, which it would have if it had written the tables.
            connection.cursor().execute(f"ANALYZE {table}").fetchall()
        yield f"Trino {trino.release(connection)}", query
