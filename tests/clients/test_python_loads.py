"""The Python module's jobs and channels."""

import datetime as dt
import decimal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from google.protobuf import descriptor_pb2

import calve
from calve.v1 import channels_pb2, jobs_pb2
from harness.process import find


def rows(con, sql):
    return con.execute(sql).fetchall()


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in {"a.csv": "1;x", "_year=2026/b.csv": "2;NA", "_skipped.csv": "3;z", ".d/c.csv": "4;z"}.items():
        file = tmp_path / "in [1]" / name
        file.parent.mkdir(exist_ok=True)
        file.write_text(f"id;s\n{text}\n")
    return Path("in [1]")


@pytest.fixture(params=["sent", "in place"])
def either(request, tmp_path):
    if request.param == "sent":
        yield request.getfixturevalue("con")
    else:
        with calve.connect(tmp_path / "warehouse") as con:
            yield con


def test_a_job_finds_the_same_files_whether_they_are_sent_or_not(either, files):
    either.execute("CREATE SCHEMA s")
    either.execute("USE SCHEMA s")
    job = either.submit("t", [files, files / "*.csv"], create=True, nulls="NA", format="csv")
    assert [step.state for step in job.watch()][-1] == "succeeded"
    assert (job.rows, job.status.source_files, job.error) == (2, 2, None)
    assert rows(either, "SELECT id, s, _year FROM s.t ORDER BY id") == [(1, "x", None), (2, None, 2026)]
    with pytest.raises(calve.Error, match="absent"):
        either.submit("t", files / "absent*.csv").wait()


def test_a_job_is_found_again_and_its_id_loads_once(con, files):
    name = con.adbc_current_catalog
    assert con.submit("t", files / "a.csv", create=True, job_id=name).wait().rows == 1
    assert con.submit("t", files / "a.csv", create=True, job_id=name).status.already_submitted
    assert rows(con, "SELECT count(*) FROM t") == [(1,)]
    assert con.job(name).cancel().state == "succeeded"
    assert name in [each.id for each in con.jobs()]
    assert con.submit("t", files / "a.csv", "upsert", key="id").wait().status.deleted_rows == 1


def test_a_job_that_fails_raises_its_cause(con, files):
    con.execute("CREATE TABLE t (id INT, s INT)")
    with pytest.raises(calve.JobError, match=r"a\.csv.*x"):
        con.submit("t", files / "a.csv").wait()
    for options, message in [({"delimeter": ";"}, "no option delimeter"), ({"format": "xls"}, "cannot be 'xls'")]:
        with pytest.raises(calve.ProgrammingError, match=message):
            con.submit("t", files, **options)
    (files / "broken.csv").symlink_to("nowhere")
    with pytest.raises(calve.ProgrammingError, match=r"cannot read .*broken\.csv.*nothing was loaded"):
        con.submit("u", files, create=True)
    con.execute("BEGIN")
    with pytest.raises(calve.NotSupportedError, match="inside a transaction"):
        con.submit("t", files / "a.csv")


def test_a_wait_times_out_and_the_job_can_be_cancelled(con, tmp_path):
    (tmp_path / "big.csv").write_text("id\n" + "1234567\n" * 6_000_000)
    job = con.submit("t", tmp_path / "big.csv", create=True)
    with pytest.raises(TimeoutError, match="goes on"):
        job.wait(timeout=0.01)
    with pytest.raises(calve.JobError, match="cancelled"):
        job.cancel().wait()
    assert rows(con, "SHOW TABLES") == []


def test_a_channel_takes_every_kind_of_data_and_resumes_after_its_token(con):
    con.execute("CREATE TABLE t (id BIGINT, day DATE, price DECIMAL(30, 2))")
    price = decimal.Decimal("1234567890123456789012.25")
    with con.channel("t", "feed", max_lag_ms=600_000) as channel:
        assert channel.offset_token is None
        channel.send(pa.table({"id": [1]}), 0)
        channel.send(pl.DataFrame({"id": [2]}), 0)
        channel.flush()
        assert (channel.offset_token, channel.rows, rows(con, "SELECT count(*) FROM t")) == ("0", 2, [(2,)])
        channel.send(pd.DataFrame({"id": [3]}), "b")
        channel.send('{"id": 4}\n')
        with pytest.raises(calve.ProgrammingError, match="NaN"):
            channel.send([{"id": 9, "price": float("nan")}])
        channel.send([{"id": 5, "day": dt.date(2026, 1, 2), "price": price}], "c")
    assert rows(con, "SELECT count(*), max(day), max(price) FROM t") == [(5, dt.date(2026, 1, 2), price)]
    with pytest.raises(calve.ProgrammingError, match="closed"):
        channel.send([{"id": 6}])
    assert con.channel("t", "feed").offset_token == "c"
    con.drop_channel("t", "feed")
    assert con.channel("t", "feed").offset_token is None


def test_a_feed_changes_rows_and_closing_the_connection_commits_it(con):
    con.execute("CREATE TABLE t AS FROM (VALUES (1, 'a'), (2, 'b')) v(id, s)")
    with con.adbc_clone() as other:
        feed = other.channel("t", "cdc", key="id", delete_column="op", max_lag_ms=600_000)
        feed.send([{"id": 1, "s": "new"}, {"id": 2, "op": "d"}], 7)
    assert rows(con, "FROM t") == [(1, "new")]


def test_a_program_that_ends_commits_its_open_channel(tmp_path):
    script = """if True:
        import calve
        con = calve.connect("w")
        con.execute("CREATE TABLE t (id INT)")
        con.channel("t", "feed", max_lag_ms=600_000).send([{"id": 1}])"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, timeout=120).stderr == b""
    with calve.connect(tmp_path / "w") as con:
        assert rows(con, "FROM t") == [(1,)]


def test_what_commits_by_itself_is_refused_without_autocommit(server):
    with calve.connect(server.url, autocommit=False) as con:
        for start in (con.submit, con.channel):
            with pytest.raises(calve.NotSupportedError, match="autocommit=True"):
                start("t", "x")


def test_a_channel_raises_the_servers_errors(con):
    with pytest.raises(calve.ProgrammingError, match=r"^table \S+ does not exist$"):
        con.channel("t", "feed")
    con.execute("CREATE TABLE t (id INT)")
    first = con.channel("t", "feed")
    second = con.channel("t", "feed")
    first.send([{"id": 1}], 1)
    with pytest.raises(calve.ConflictError):
        first.flush()
    second.send([{"id": "x"}], 2)
    with pytest.raises(calve.ProgrammingError, match='token "2"'):
        second.close()
    assert rows(con, "FROM t") == []


@pytest.mark.parametrize("module", [jobs_pb2, channels_pb2])
def test_the_generated_modules_are_of_todays_protos(module, tmp_path):
    root, name = Path(__file__).parents[2] / "proto", module.DESCRIPTOR.name
    subprocess.run([find("protoc"), f"-I{root}", f"-o{tmp_path / 'set'}", name], check=True)
    [compiled] = descriptor_pb2.FileDescriptorSet.FromString((tmp_path / "set").read_bytes()).file
    for message in compiled.message_type:
        for field in message.field:
            field.ClearField("json_name")
    assert descriptor_pb2.FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb) == compiled, "run make stubs"
