"""Channels: appends beside bulk ingest, and upserts beside Spark's MERGE."""

import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from bench.changes import HEAP, KEY, MODES, ON
from bench.report import Figure, print_table
from bench.setting import Setting, WrongAnswerError
from harness import answers, calve, channels, spark
from harness.protos import message

CHANNELS = 8
MESSAGE_ROWS = 4096
BULK_ROWS = 65_536
UPSERT_ROWS = 10_000
UPSERTS = 20


def measure_appends(setting: Setting) -> list[Figure]:
    data = pq.read_table(setting.data / "lineitem")
    starts = range(0, len(data), MESSAGE_ROWS)
    messages = [
        channels.request(n // CHANNELS, data.slice(at, MESSAGE_ROWS)).SerializeToString() for n, at in enumerate(starts)
    ]
    batches = pa.Table.from_batches(data.to_batches(BULK_ROWS))
    bulk, streamed, waits = [], [], []
    options = setting.calve_options(setting.scratch / "warehouse")
    with calve.server("serve", *options, "--no-upkeep", log=setting.scratch / "log") as server, server.session() as db:
        with db.connection.cursor() as cursor:
            cursor.adbc_ingest("model", data.slice(0, 1), mode="create")
        for _ in range(1 + setting.runs):
            db.run("CREATE OR REPLACE TABLE bulk LIKE model;\nCREATE OR REPLACE TABLE t LIKE model;")
            start = time.perf_counter()
            db.append("bulk", batches)
            bulk.append(time.perf_counter() - start)
            with ThreadPoolExecutor(CHANNELS) as pool:
                start = time.perf_counter()
                waits.append(max(pool.map(partial(_stream, server.url, messages), range(CHANNELS))))
                streamed.append(time.perf_counter() - start)
            totals = [
                db.rows(f"SELECT count(*), sum(l_extendedprice), sum(l_partkey) FROM {it}") for it in ("bulk", "t")
            ]
            if totals[0] != totals[1]:
                raise WrongAnswerError(f"bulk ingest and the channels gave {totals}")
    whole, parts, wait = (statistics.median(each[1:]) for each in (bulk, streamed, waits))
    print_table(
        f"Appending lineitem, as the median of {setting.runs} runs",
        ["Bulk ingest, rows a second", f"{CHANNELS} channels", "Longest wait for a commit, seconds"],
        [[f"{len(data) / whole:.0f}", f"{len(data) / parts:.0f}", f"{wait:.2f}"]],
    )
    work = f"Streaming from {CHANNELS} channels"
    return [
        Figure(work, "rate / bulk ingest's", whole / parts, 0.5, floor=True),
        Figure(work, "longest wait / 2 s", wait / 2, 1),
    ]


def _stream(url: str, messages: list[bytes], number: int) -> float:
    """Sends as fast as the server takes. Gives the longest time from sending a message to hearing of its commit."""
    sent: list[float] = []

    def requests() -> Iterator[bytes]:
        yield message("WriteRequest")(open={"table": "t", "channel": str(number)}).SerializeToString()
        for each in messages[number::CHANNELS]:
            sent.append(time.perf_counter())
            yield each

    longest, oldest = 0.0, 0
    with channels.connect(url) as connection:
        write = connection.stream_stream("/calve.v1.Channels/Write", None, message("ChannelStatus").FromString)
        for status in write(requests()):
            if status.offset_token:
                longest, oldest = max(longest, time.perf_counter() - sent[oldest]), int(status.offset_token) + 1
    return longest


def measure_upserts(setting: Setting) -> list[Figure]:
    """Each batch has keys from all over the table, and a fifth of them are new. The first only warms up."""
    with setting.duckdb() as duck:
        duck.read_parquet(str(setting.data / "lineitem" / "*.parquet")).create_view("t")
        new_key = "l_orderkey + if(n % 5 = 0, 1000000000000, 0) AS l_orderkey, 'upserted' AS l_comment"
        numbered = f"SELECT *, row_number() OVER (ORDER BY hash({KEY})) - 1 AS n FROM t"
        duck.execute(
            f"CREATE TABLE s AS SELECT * REPLACE ({new_key}) FROM ({numbered}) WHERE n < {(1 + UPSERTS) * UPSERT_ROWS}"
        )
        files = [setting.scratch / f"{n}.parquet" for n in range(1 + UPSERTS)]
        for n, file in enumerate(files):
            duck.execute(f"COPY (SELECT * EXCLUDE n FROM s WHERE n // {UPSERT_ROWS} = {n}) TO '{file}'")
        expected = answers.digest(duck, f"(FROM t ANTI JOIN s USING ({KEY}) UNION ALL SELECT * EXCLUDE n FROM s)")
        options = setting.calve_options(setting.scratch / "warehouse")
        for table in ("ours", "theirs"):
            calve.cli("ingest", *options, "--create", table, setting.data / "lineitem")
            calve.cli("sql", *options, f"ALTER TABLE {table} SET TBLPROPERTIES ({MODES})")

        ours, theirs = [], []
        with (
            calve.server("serve", *options, "--no-upkeep", log=setting.scratch / "log") as server,
            server.session() as db,
        ):
            with channels.Channel(server.url, "ours", key=KEY.split(", ")) as channel:
                for file in files:
                    start = time.perf_counter()
                    channel.commit(file.name, pq.read_table(file))
                    ours.append(time.perf_counter() - start)
            own, other = (Path(db.metadata_location(it).removeprefix("file://")) for it in ("ours", "theirs"))
        overrides = {
            "spark.driver.extraJavaOptions": "",
            "spark.driver.memory": HEAP,
            "spark.sql.shuffle.partitions": str(setting.threads),
        }
        with spark.session(setting.scratch / "spark", setting.threads, overrides) as session:
            table = spark.take_over(session, other)
            for file in files:
                start = time.perf_counter()
                session.sql(
                    f"MERGE INTO {table} t USING parquet.`{file}` s {ON} WHEN MATCHED THEN UPDATE SET *"
                    " WHEN NOT MATCHED THEN INSERT *"
                )
                theirs.append(time.perf_counter() - start)
        for location in (own, other.with_name(f"v{len(files) + 1}.metadata.json")):
            if (found := answers.digest(duck, f"iceberg_scan('{location}')")) != expected:
                raise WrongAnswerError(f"the count and checksum of {location} are {found}, not {expected}")
    rates = [UPSERTS * UPSERT_ROWS / sum(each[1:]) for each in (ours, theirs)]
    print_table(
        f"{UPSERTS} upserts of {UPSERT_ROWS} rows into lineitem, in rows a second",
        ["A channel", "Spark's MERGE"],
        [[f"{it:.0f}" for it in rates]],
    )
    return [Figure("Upserts into lineitem", "rate / Spark's", rates[0] / rates[1], 5, floor=True)]
