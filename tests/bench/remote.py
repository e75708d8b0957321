"""TPC-H on S3 with a delay on each request: a cluster of one worker, beside the same on disk and beside DuckDB."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from bench import suites
from bench.report import Figure, mebibytes, print_table
from bench.setting import Setting
from harness import calve, latency, services

DELAY_SECONDS = 0.020
OURS, LOCAL, PEER = "Calve", "Calve on disk", "DuckDB"


def measure(setting: Setting) -> list[Figure]:
    with (
        suites.suite(setting) as suite,
        services.s3(setting.scratch) as s3,
        # One for each engine, to count their requests apart.
        latency.proxy(s3.endpoint, DELAY_SECONDS) as ours,
        latency.proxy(s3.endpoint, DELAY_SECONDS) as theirs,
        _loaded(setting, suite, "disk", setting.scratch / "warehouse", {}) as (local, _),
        _loaded(setting, suite, "s3", f"s3://{s3.bucket}/warehouse", services.S3(ours.url).env) as (remote, locations),
        setting.duckdb() as duck,
    ):
        duck.execute(services.S3(theirs.url).duckdb_secret)
        peer = suites.duckdb_engine(duck, locations)
        proxies = {PEER: theirs, OURS: ours}
        for proxy in proxies.values():
            proxy.requests.value = proxy.answered_bytes.value = 0
        race = suites.Race(suite)
        race.run({PEER: peer, LOCAL: local, OURS: remote}, setting.runs)

    race.print(OURS)
    print_table(
        f"Requests to S3 in all those runs, each {1000 * DELAY_SECONDS:g} ms late",
        ["Engine", "Requests", "MiB"],
        [[name, str(each.requests.value), mebibytes(each.answered_bytes.value)] for name, each in proxies.items()],
    )
    return [
        race.figure(" on S3, warm", "time / on local disk", race.warm(OURS), race.warm(LOCAL), 1.3),
        race.figure(" on S3, cold", "time / DuckDB's", race.cold(OURS), race.cold(PEER), 1),
    ]


@contextmanager
def _loaded(
    setting: Setting, suite: suites.Suite, name: str, warehouse: str | Path, env: Mapping[str, str]
) -> Iterator[tuple[suites.Engine, dict[str, str]]]:
    """A cluster, and its tables' metadata files. Other processes load them, so that it has nothing cached."""
    folder = setting.scratch / name
    folder.mkdir()
    with services.etcd(folder) as etcd:
        with calve.nodes(etcd, warehouse, folder, 1, setting.threads, env=env) as (coordinator, _):
            locations = suites.load(suite, "--url", coordinator.url)
        with (
            calve.nodes(etcd, warehouse, folder, 1, setting.threads, env=env) as (coordinator, _),
            suites.calve_engine(setting, coordinator) as engine,
        ):
            yield engine, locations
