"""`calve ingest` and the job API, with files that PyArrow wrote and a gRPC client generated from `jobs.proto`."""

import gzip
import io
import os
import signal
import subprocess
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, date, datetime
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from job_client import Jobs

from harness import calve, services
from harness.process import environment

CLEAN = "id,name,price,day\n1,Ann,1.5,2024-02-01\n2,Bo,2000.25,2024-02-13\n"
ROWS = [(1, "Ann", 1.5, date(2024, 2, 1)), (2, "Bo", 2000.25, date(2024, 2, 13))]
DATA = pa.table(list(zip(*ROWS, strict=True)), names=["id", "name", "price", "day"])


@pytest.fixture
def table(db):
    return f"{db.database}.public.t"


@pytest.fixture
def ingest(server, table, tmp_path):
    """Writes `files` and loads their folder into `t`. Gives the error, or None."""

    def run(files, *flags):
        folder = tmp_path / uuid.uuid4().hex
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        done = calve.cli("ingest", "--url", server.url, table, folder, *flags, check=False)
        assert done.returncode in (0, 1), done.stderr
        return done.stderr if done.returncode else None

    return run


@contextmanager
def held_url():
    """A URL of `CLEAN` that answers once `release` is set, which keeps a job running for as long as a test needs."""
    asked, release = threading.Event(), threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.set()
            release.wait()
            self.send_response(200)
            self.send_header("Content-Length", str(len(CLEAN)))
            self.end_headers()
            self.wfile.write(CLEAN.encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as web:
        threading.Thread(target=web.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{web.server_port}/a.csv?signature=secret", asked, release
        finally:
            release.set()
            web.shutdown()


def parquet(data, **options):
    sink = io.BytesIO()
    pq.write_table(data, sink, **options)
    return sink.getvalue()


def ipc(new, data):
    sink = io.BytesIO()
    with new(sink, data.schema) as writer:
        writer.write_table(data)
    return sink.getvalue()


def with_a_long_buffer(data):
    """An Arrow file whose one buffer claims more bytes than its batch has."""
    before, _, after = ipc(pa.ipc.new_file, data).rpartition(bytes(8) + data.nbytes.to_bytes(8, "little") + bytes(4))
    return before + bytes(8) + (2**40).to_bytes(8, "little") + bytes(4) + after


def until(condition):
    while not condition():
        time.sleep(0.05)


JSON = [
    '{"id": 1, "name": "Ann", "price": 1.5, "day": "2024-02-01"}',
    '{"ID": 2, "day": "2024-02-13", "name": "B\\u006f", "price": 2000.25}',
]
TITLED = "Sales, by day\n\n" + CLEAN
GERMAN = "id;name;price;day\n1;Ann;1,5;01.02.2024\n2;Bo;2.000,25;13.02.2024\n"
SLASHES = CLEAN.replace("2024-02-01", "01/02/2024").replace("2024-02-13", "13/02/2024")
GROUPED = CLEAN.replace("2000.25", '"2,000.25"')
HEADLESS = CLEAN.split("\n", 1)[1]

SAME = {
    "a.PARQUET": parquet(DATA, row_group_size=1),
    "file.arrow": ipc(pa.ipc.new_file, DATA.set_column(1, "name", DATA["name"].dictionary_encode())),
    "stream.arrows": ipc(pa.ipc.new_stream, DATA),
    "lines.jsonl": "\n".join(JSON),
    "array.json": f"[\n{JSON[0]},\n{JSON[1]}\n]",
    "a.csv.gz": gzip.compress(CLEAN[:30].encode()) + gzip.compress(CLEAN[30:].encode()),
    "a.csv.zst": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "windows.csv": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "excel.csv": "sep=;\n" + CLEAN.replace(",", ";"),
    "tabs.csv": CLEAN.replace(",", "\t"),
    "pipes.csv": CLEAN.replace(",", "|").replace("\n", "|\n"),
    "spaced.csv": CLEAN.replace(",", ", "),
    "gaps.csv": "\n" + CLEAN.replace("\n", "\n,,,\n\n"),
    "dates.csv": CLEAN.replace("2024-02-01", "1 Feb 2024").replace("2024-02-13", "2024/2/13"),
}


@pytest.mark.parametrize("name", SAME)
def test_every_spelling_of_a_file_gives_the_same_table(db, ingest, name):
    assert ingest({name: SAME[name]}, "--create") is None
    assert ingest({name: SAME[name]}) is None
    assert db.rows("SELECT id, name, price, day FROM t ORDER BY id") == sorted(ROWS * 2)


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        (TITLED, ["--skip-rows", "2"]),
        (GERMAN, ["--decimal-comma"]),
        (SLASHES, ["--date-format", "%d/%m/%Y"]),
        (GROUPED, ["--thousands", ","]),
        (HEADLESS, ["--no-header"]),
    ],
)
def test_an_ambiguous_file_is_refused_with_the_flag_that_settles_it(db, ingest, text, flags):
    assert flags[0] in ingest({"a.csv": text}, "--create")
    assert db.rows("SHOW TABLES") == []
    assert ingest({"a.csv": text}, "--create", *flags) is None
    assert flags[0] in ingest({"a.csv": text})
    assert db.rows("SELECT * FROM t ORDER BY 1") == ROWS


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("name,n\nx,1\ny,2\nTotal,3\n", "line 4: this row looks like totals"),
        ("item,amount\nA,10\nB,20\nTotal,30\n", "line 4: this row looks like totals"),
        ("name,n\n,kg\nx,1\ny,2\n", "line 2: this row looks like units"),
        ("name;n\nx;12\ny;1.234\n", "line 3: column 'n': in a file with semicolons"),
    ],
)
def test_a_report_is_not_taken_for_plain_data(ingest, text, cause):
    assert cause in ingest({"a.csv": text}, "--create")


def test_totals_are_data_in_a_table_that_exists(db, ingest):
    db.query("CREATE TABLE t (item STRING, amount BIGINT)")
    assert ingest({"a.csv": "item,amount\nA,10\nB,20\nTotal,30\n"}, "--create") is None
    assert db.rows("SELECT count(*) FROM t") == [(3,)]


@pytest.mark.parametrize(
    ("text", "flags", "rows"),
    [
        ("x\n1\n\n3\n\n\n", [], [(1,), (3,), (None,)]),
        ("\r\nx\r\n\r\n1\r\n\r\n\r\n3\r\n", [], [(1,), (3,), (None,), (None,), (None,)]),
        ("x\n1\nNA\n", ["--null", "NA"], [(1,), (None,)]),
        ('a,b\n1,x\n,\n3,""', [], [(1, "x"), (3, "")]),
        ('a,b\n1,x\n,""\n', [], [(1, "x"), (None, "")]),
        ("a,b\n1,x\nNA,NA\n,\n", ["--null", "NA"], [(1, "x"), (None, None)]),
    ],
)
def test_which_empty_rows_are_rows(db, ingest, text, flags, rows):
    assert ingest({"a.csv": text}, "--create", *flags) is None
    assert db.rows("SELECT * FROM t ORDER BY 1 NULLS LAST") == rows


def test_blank_lines_are_nulls_across_batches(db, ingest):
    assert ingest({"a.csv": "x\n1\n" + "\n" * 70_000 + "3\n"}, "--create") is None
    assert db.rows("SELECT count(*), count(x) FROM t") == [(70_002, 2)]


@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_a_repeated_header_is_refused(db, ingest, mark):
    files = {"a.csv": f"id,name\n1,a\n{mark}id,name\n3,c"}
    assert "line 3: this row repeats the header" in ingest(files, "--create")
    db.query("CREATE TABLE t (id STRING, name STRING)")
    assert "--skip-rows 1 --no-header" in ingest(files)
    assert ingest(files, "--skip-rows", "1", "--no-header") is None
    assert db.rows("SELECT count(*) FROM t") == [(3,)]


def test_a_bad_timestamp_gets_advice_that_can_help(db, ingest):
    slashes = {"a.csv": "ts\n13/02/2024\n"}
    mismatch = "does not match --date-format '%m/%d/%Y'"
    assert mismatch in ingest(slashes, "--create", "--date-format", "%m/%d/%Y")
    db.query("CREATE TABLE t (ts TIMESTAMP)")
    assert mismatch in ingest(slashes, "--date-format", "%m/%d/%Y")
    error = ingest({"a.json": '{"ts":1704067200000}'})
    assert "a number is not a timestamp" in error
    assert "to_timestamp_millis" in error
    assert "--date-format" not in error
    assert "--date-format %Y%m%d" in ingest({"a.csv": "ts\n20240201\n"})
    assert "is not a time," in ingest({"a.csv": "ts\n2024-02-01 25:00:00\n"})


def test_guessed_types_keep_every_digit(db, ingest):
    text = 'zip,id,amount,note\n007,12345678901234567890,0.12345678901234567891,"a\n""b"""\n10,1,1,""\n11,2,2,\n'
    assert ingest({"a.csv": text}, "--create") is None
    assert db.rows("SELECT * FROM t ORDER BY zip") == [
        ("007", Decimal("12345678901234567890"), Decimal("0.12345678901234567891"), 'a\n"b"'),
        ("10", 1, 1, ""),
        ("11", 2, 2, None),
    ]


@pytest.mark.parametrize(("sampled", "later"), [("1", "007"), ("1.5", "9007199254740993")])
def test_a_value_past_the_sample_is_not_altered(ingest, sampled, later):
    error = ingest({"a.csv": "n\n" + f"{sampled}\n" * 20_000 + later}, "--create")
    assert f"a.csv, line 20002: column 'n': '{later}'" in error


def test_text_is_parsed_to_the_table_s_types(db, ingest):
    db.query("CREATE TABLE t (n DECIMAL(38,2), ts TIMESTAMPTZ, s STRUCT<a BIGINT, b ARRAY<DATE>>, m MAP(INT, STRING))")
    big = "123456789012345678901234567890.12"
    nested = '"s": {"A": 9007199254740993, "b": ["2024-02-01", null]}, "m": {"1": {"x": 1}}'
    assert ingest({"a.json": f'{{"n": {big}, "ts": "2024-02-01T05:30:00+05:30", {nested}}}\n{{}}'}) is None
    assert db.rows("SELECT * FROM t ORDER BY n") == [
        (
            Decimal(big),
            datetime(2024, 2, 1, tzinfo=UTC),
            {"a": 9007199254740993, "b": [date(2024, 2, 1), None]},
            [(1, '{"x": 1}')],
        ),
        (None, None, None, None),
    ]


def test_a_folder_gives_the_union_of_its_files_and_its_partition_columns(db, ingest):
    files = {
        "year=2023/a.parquet": parquet(pa.table({"id": pa.array([1], pa.int32())})),
        "year=2024/b.parquet": parquet(pa.table({"ID": [2**40], "note": ["x"]})),
        "year=__HIVE_DEFAULT_PARTITION__/c.csv": "id\n3\n",
        "_SUCCESS": "",
        "year=2023/.a.parquet.crc": "crc",
    }
    assert ingest(files, "--create") is None
    assert db.rows("SELECT id, note, year FROM t ORDER BY id") == [(1, None, 2023), (3, None, None), (2**40, "x", 2024)]


def test_spark_s_old_timestamps_keep_distant_years(db, ingest):
    data = pa.table({"ts": [datetime(9999, 12, 31)]})
    assert ingest({"a.parquet": parquet(data, use_deprecated_int96_timestamps=True)}, "--create") is None
    assert db.rows("SELECT * FROM t") == calve.rows(data)


BAD = {
    "value.csv": ("id,price\n1,1\n\nx,1\n", "line 4: column 'id': 'x'"),
    "digits.csv": ("id,price\n1,1.005\n", "line 2: column 'price': '1.005'"),
    "null.csv": ("id,price\n1,1\n,1\n", "line 3: column 'id' is null"),
    "extra.csv": ("id,cost\n1,1\n", "line 1: the table has no column 'cost'"),
    "missing.csv": ("price\n1\n", "column 'id' is missing"),
    "twice.csv": ("id,ID\n1,2\n", "column 'ID' appears twice"),
    "short.csv": ("id,price\n1,1\n2\n", "line 3: the number of fields is 1, not 2"),
    "quote.csv": ('id,price\n1,"1\n2,2\n', "line 2: a quoted field"),
    "latin.csv": (b"id,price\n1,\xe9\n", "line 2: the text is not UTF-8"),
    "cut.csv.gz": (gzip.compress(b"id\n" + b"1\n" * 1000)[:-9], "cannot be read as CSV"),
    "cut.json": ('{"id": 1}\n{"id": 2\n{"id": 3}\n', "line 2: cannot be read as JSON"),
    "null.parquet": (parquet(pa.table({"id": [1, 2, None]}), row_group_size=2), "row 3: column 'id' is null"),
    "large.parquet": (parquet(pa.table({"id": [1, 2**40]})), "row 2: cannot load the value '1099511627776'"),
    "cut.parquet": (parquet(pa.table({"id": [1]}))[:-20], "cannot be read as Parquet"),
    "cut.arrow": (ipc(pa.ipc.new_file, pa.table({"id": [1]}))[:-20], "cannot be read as Arrow"),
    "cut.arrows": (ipc(pa.ipc.new_stream, pa.table({"id": [1]}))[:-12], "cannot be read as Arrow"),
    "length.arrow": (with_a_long_buffer(pa.table({"id": range(77)})), "corrupt"),
    "notes.md": ("text", "--format"),
}


@pytest.mark.parametrize("name", BAD)
def test_one_bad_file_is_named_and_nothing_is_loaded(db, ingest, name):
    db.query("CREATE TABLE t (id INT NOT NULL, price DECIMAL(5,2))")
    content, cause = BAD[name]
    error = ingest({"a.csv": "id\n1\n", name: content})
    assert name in error
    assert cause in error
    assert db.rows("SELECT count(*) FROM t") == [(0,)]


def test_a_flag_that_cannot_be_honoured_is_refused_by_name(ingest):
    assert "--skip-rows" in ingest({"a.parquet": parquet(DATA)}, "--create", "--skip-rows", "1")


def test_embedded_sources_and_job_ids(tmp_path):
    def run(*args):
        return calve.cli(*args, cwd=tmp_path, check=False)

    (tmp_path / "in[1]").mkdir()
    (tmp_path / "in[1]/a.csv").write_text(CLEAN)
    load = ["ingest", "t", "in[1]/*.csv", "in[1]", "./in[1]/a.csv", "--create", "--job-id", "j"]
    assert "loaded 2 rows from 1 file into main.public.t" in run(*load).stderr
    (tmp_path / "in[1]/a.csv").unlink()
    assert "already loaded 2 rows" in run(*load).stderr
    assert "use a new job id" in run("ingest", "t", "other.csv", "--job-id", "j").stderr
    assert "*.csv matches no file" in run("ingest", "t", "*.csv").stderr
    assert run("sql", "--format", "csv", "SELECT count(*) AS n FROM t").stdout == "n\n2\n"
    assert list(tmp_path.glob("warehouse/.staging/*")) == []


def test_a_killed_command_loads_once_when_it_is_repeated(tmp_path):
    with held_url() as (url, asked, release):
        load = ["ingest", "t", url, "--create", "--job-id", "j"]
        with subprocess.Popen([calve.binary(), *load], cwd=tmp_path, env=environment()) as killed:
            asked.wait()
            killed.kill()
        release.set()
        assert "loaded 2 rows" in calve.cli(*load, cwd=tmp_path).stderr
    assert calve.cli("sql", "--format", "csv", "SELECT count(*) AS n FROM t", cwd=tmp_path).stdout == "n\n2\n"


def test_ctrl_c_cancels_the_job_on_the_server(db, jobs, server, table):
    with held_url() as (url, asked, release):
        load = ["ingest", "--url", server.url, table, url, "--create", "--job-id", table]
        with subprocess.Popen([calve.binary(), *load], env=environment(), stderr=subprocess.PIPE, text=True) as client:
            asked.wait()
            client.send_signal(signal.SIGINT)
            assert "cancelled" in client.stderr.read()
        assert jobs.wait(table).state == jobs.pb.JOB_STATE_CANCELLED
        assert db.rows("SHOW TABLES") == []
        release.set()
        calve.cli(*load)
    assert db.rows("SELECT count(*) FROM t") == [(2,)]


def test_an_id_loads_once_and_racing_creators_all_load(db, jobs, table, tmp_path):
    (tmp_path / "a.csv").write_text(CLEAN)
    ids = [f"{table}/{n % 3}" for n in range(9)]
    with ThreadPoolExecutor(len(ids)) as pool:
        done = list(pool.map(lambda id: jobs.load(job_id=id, table=table, sources=[str(tmp_path)], create=True), ids))
    assert {(job.state, job.rows, job.attempts, job.error) for job in done} == {(jobs.pb.JOB_STATE_SUCCEEDED, 2, 1, "")}
    assert db.rows("SELECT count(*) FROM t") == [(6,)]

    listed, token = [], None
    while token != "":
        page = jobs.stub.List(jobs.pb.ListRequest(page_size=2, page_token=token))
        listed, token = listed + [job.job_id for job in page.jobs], page.next_page_token
    assert [id for id in listed if id.startswith(table)] == ids[:3]
    assert jobs.stub.Cancel(jobs.pb.CancelRequest(job_id=ids[0])).state == jobs.pb.JOB_STATE_SUCCEEDED


def test_a_failed_job_runs_again(jobs, table, tmp_path):
    request = {"job_id": table, "table": table, "sources": [str(tmp_path / "a.csv")], "create": True}
    assert "a.csv matches no file" in jobs.load(**request).error
    (tmp_path / "a.csv").write_text(CLEAN)
    job = jobs.load(**request)
    assert (job.rows, job.attempts, job.error) == (2, 2, "")


def test_uploads_are_compared_by_content_and_named_as_the_user_names_them(db, jobs, table):
    request = {"job_id": table, "table": table, "create": True}
    assert jobs.upload("a.csv", CLEAN.encode(), **request).rows == 2
    assert jobs.upload("renamed.csv", CLEAN.encode(), **request).rows == 2
    with pytest.raises(grpc.RpcError) as refused:
        jobs.upload("a.csv", CLEAN.replace("Ann", "Amy").encode(), **request)
    assert refused.value.code() == grpc.StatusCode.ALREADY_EXISTS
    assert jobs.upload("mine/b.csv", b"id\nx\n", table=table).error.startswith("mine/b.csv, line 2")
    assert db.rows("SELECT * FROM t ORDER BY id") == ROWS


def test_arrow_in_one_large_batch_is_loaded_whole(db, jobs, table):
    count = 20_000
    data = pa.table({"id": range(count), "text": pa.array([f"{n:01000}" for n in range(count)], pa.string_view())})
    job = jobs.wait(jobs.stub.SubmitArrow(iter(jobs.arrow(data, table=table, create=True))).job_id)
    assert (job.rows, job.error) == (count, "")
    assert job.source_files > 1
    assert job.source_bytes < 1.1 * data.nbytes
    assert db.rows("SELECT count(DISTINCT id) FROM t WHERE CAST(text AS BIGINT) = id") == [(count,)]


def test_an_empty_stream_creates_its_table(db, jobs, table):
    assert not jobs.wait(jobs.stub.SubmitArrow(iter(jobs.arrow(DATA[:0], table=table, create=True))).job_id).error
    assert db.query("SELECT * FROM t").column_names == DATA.column_names


def test_a_stream_that_does_not_finish_starts_no_job_and_leaves_nothing(jobs, table, warehouse):
    def staged():
        # Unlike `Path.glob`, it passes over a folder that is deleted meanwhile.
        return [name for _, _, names in os.walk(warehouse / ".staging") for name in names]

    data = pa.table({"text": ["x" * 1000] * 40_000})
    messages = jobs.arrow(data, finish=False, job_id=table, table=table, create=True)
    with pytest.raises(grpc.RpcError, match="without `finish`"):
        jobs.stub.SubmitArrow(iter(messages))
    until(lambda: not staged())

    def stalled():
        yield from messages
        cancelled.wait()

    cancelled = threading.Event()
    call = jobs.stub.SubmitArrow.future(stalled())
    until(staged)
    call.cancel()
    cancelled.set()
    until(lambda: not staged())
    with pytest.raises(grpc.RpcError) as missing:
        jobs.stub.Get(jobs.pb.GetRequest(job_id=table))
    assert missing.value.code() == grpc.StatusCode.NOT_FOUND


def test_a_cluster_loads_uploads_and_objects(cluster, cluster_db, tmp_path):
    bucket, prefix = cluster.s3.filesystem(), f"{cluster.s3.bucket}/{cluster_db.database}"
    for key in ["a.parquet", "deep/b.parquet", "_temporary/c.parquet"]:
        pq.write_table(DATA, f"{prefix}/{key}", filesystem=bucket)
    (tmp_path / "a.csv").write_text(CLEAN)
    load = ["ingest", "--url", cluster.coordinator.url, f"{cluster_db.database}.public.t", "--create"]
    assert "from 3 files" in calve.cli(*load, tmp_path / "a.csv", f"s3://{prefix}/", f"s3://{prefix}/*.parquet").stderr
    assert cluster_db.rows("SELECT * FROM t ORDER BY id") == sorted(ROWS * 3)
    (tmp_path / "a.csv").write_text("id\nx\n")
    assert f"{tmp_path}/a.csv, line 2" in calve.cli(*load, tmp_path, check=False).stderr


def test_another_coordinator_takes_over_a_job(modules, tmp_path):
    with services.etcd(tmp_path) as etcd, held_url() as (url, asked, release):

        def start(name, *args):
            return calve.server(*args, "--etcd", etcd, log=tmp_path / f"{name}.log")

        coordinator = ["coordinator", "--warehouse", tmp_path / "warehouse"]
        with start("second", *coordinator) as second, start("worker", "worker"):
            with start("first", *coordinator) as first:
                Jobs(modules, first).submit(job_id="j", table="t", sources=[url], create=True)
                asked.wait()
            release.set()
            job = Jobs(modules, second).wait("j")
            assert (job.rows, job.attempts, job.error) == (2, 2, "")
            with second.session() as db:
                assert db.rows("SELECT * FROM t ORDER BY id") == ROWS
