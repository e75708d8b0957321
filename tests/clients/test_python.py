"""The Python module: connections, frames in and out, transactions and errors."""

import datetime as dt
import decimal
import os
import signal
import subprocess
import sys
import traceback
import uuid

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from adbc_driver_manager import dbapi

import calve
import harness.calve
from harness.process import free_ports
from harness.waiting import until
from peers.certificates import certify

FRAMES = {
    "pandas": pd.DataFrame,
    "polars": pl.DataFrame,
    "lazy": pl.LazyFrame,
    "arrow": pa.table,
    "batch": pa.record_batch,
    "reader": lambda columns: pa.table(columns).to_reader(),
}


def rows(con, sql, *parameters):
    return con.execute(sql, parameters).fetchall()


def is_running(pid):
    """A process that has ended stays listed until its new parent has waited for it."""
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")


@pytest.mark.parametrize("frame", FRAMES.values(), ids=FRAMES)
def test_every_mode_takes_every_kind_of_frame(con, frame):
    def write(mode, ids, days, **options):
        written = con.write("t", frame({"id": ids, "day": days}), mode, **options)
        assert written == len(ids)
        return rows(con, "SELECT id, day FROM t ORDER BY id")

    assert write("create", [1], ["a"]) == [(1, "a")]
    with pytest.raises(calve.ProgrammingError, match=r"^table \S+\.t already exists$"):
        write("create", [9], ["z"])
    assert write("replace", [2], ["a"]) == [(2, "a")]
    assert write("create_append", [3], ["b"]) == [(2, "a"), (3, "b")]
    con.execute("ALTER TABLE t ADD PARTITION FIELD day")
    assert write("append", [4], ["b"]) == [(2, "a"), (3, "b"), (4, "b")]
    assert write("replace_partitions", [5], ["b"]) == [(2, "a"), (5, "b")]
    assert write("upsert", [2, 6], ["c", "c"], key="id") == [(2, "c"), (5, "b"), (6, "c")]
    assert write("overwrite", [7], ["d"]) == [(7, "d")]


def test_values_come_back_as_they_were_written(con):
    data = pa.table(
        {
            "big": [2**63 - 1, None],
            "money": pa.array([decimal.Decimal("12345678901234567890.12"), None], pa.decimal128(22, 2)),
            "text": ["it's \\ 漢", ""],
            "bytes": [b"\0\xff", None],
            "day": [dt.date(1, 1, 1), None],
            "at": pa.array([dt.datetime(2026, 1, 2, 3, 4, 5, 6, dt.UTC), None], pa.timestamp("us", "UTC")),
            "nested": [{"tags": ["a", None], "n": 1.5}, None],
        }
    )
    for name, frame in {"a": data, "p": pl.from_arrow(data), "d": data.to_pandas(types_mapper=pd.ArrowDtype)}.items():
        con.write(name, frame)
        query = f"SELECT * FROM {name} ORDER BY big"
        assert con.execute(query).fetch_arrow_table().to_pylist() == data.to_pylist()
        assert con.execute(query).fetch_polars().to_dicts() == data.to_pylist()
        assert con.execute(query).fetch_record_batch().read_all().to_pylist() == data.to_pylist()
        assert con.execute(query).fetch_df()["text"].tolist() == data["text"].to_pylist()


def test_a_pandas_frame_takes_a_table_back_whole(con):
    big = 1234567890123456789
    con.execute(f"""CREATE TABLE t AS SELECT * FROM (VALUES
        ({big}, [{big}, NULL], MAP {{'k': 1}}, 1.25), (NULL, NULL, NULL, NULL)) v(n, list, map, price)""")
    con.write("t", con.execute("FROM t").fetch_df(), "overwrite")
    assert rows(con, "SELECT * FROM t ORDER BY n") == [(big, [big, None], {"k": 1}, 1.25), (None,) * 4]
    variant = "SELECT parse_json('{\"a\": [1]}') AS v, 1 AS v"
    assert [rows(con, variant)[0], tuple(con.execute(variant).fetch_df().iloc[0])] == [({"a": [1]}, 1)] * 2


def test_dicts_are_rows_and_a_guessed_decimal_has_room(con):
    con.write("t", [{"price": decimal.Decimal("1.5")}, {"note": "x", "price": pd.NA}])
    con.write("t", pd.DataFrame({"price": [decimal.Decimal("1000.5")]}))
    assert rows(con, "SELECT sum(price), max(note) FROM t") == [(1002, "x")]


@pytest.mark.filterwarnings("error::UserWarning")
def test_nanoseconds_are_not_lost_without_a_word(con):
    frame = pd.DataFrame({"at": pd.to_datetime(["2026-01-01 00:00:00.000000001"])})
    con.execute("CREATE TABLE kept (at TIMESTAMP_NTZ(9)) ICEBERG_VERSION = 3")
    con.write("kept", frame)
    con.write("whole", frame.assign(at=frame["at"].dt.floor("us")))
    with pytest.warns(UserWarning, match="'at' of lost has lost its nanoseconds"):
        con.write("lost", frame)


@pytest.mark.parametrize("fetch", ["fetchall()", "fetch_df()", "fetch_record_batch().read_all()"])
def test_ctrl_c_stops_a_query_and_leaves_the_connection(server, fetch):
    sql = f"SELECT max(a.value + b.value) FROM range(1000000) a, range(1000000) b -- {uuid.uuid4()}"
    script = f"""if True:
        import calve
        con = calve.connect({server.url!r})
        try:
            con.execute({sql!r}).{fetch}
        except KeyboardInterrupt:
            print(con.execute("SELECT 1").fetchall())"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as program, server.session() as db:
        running = "SHOW QUERIES"
        until("it to run", lambda: any(row[-1] == sql and row[4] > 500 for row in db.rows(running)))
        program.send_signal(signal.SIGINT)
        assert program.stdout.read() == b"[(1,)]\n"


def test_tuples_and_frames_are_not_mixed_with_rows_lost(con):
    cursor = con.execute("SELECT * FROM generate_series(1, 3)")
    assert cursor.fetchone() == (1,)
    for fetch in (cursor.fetch_df, cursor.fetch_polars, cursor.fetch_arrow_table, cursor.fetch_record_batch):
        with pytest.raises(calve.ProgrammingError):
            fetch()
    assert (cursor.fetchall(), cursor.fetchall()) == ([(2,), (3,)], [])


def test_the_usual_types_of_pandas_and_polars_are_taken(con):
    days = pd.to_datetime(["2026-01-01 10:00", None])
    frame = pd.DataFrame({"c": pd.Categorical(["x", None]), "n": pd.array([1, None]), "at": days.as_unit("ns")})
    con.write("p", frame.set_index(pd.Index([7, 8], name="id")).iloc[::-1])
    assert rows(con, "SELECT * FROM p ORDER BY id") == [(7, "x", 1, dt.datetime(2026, 1, 1, 10)), (8, None, None, None)]
    con.write("unnamed", frame.iloc[::-1])
    assert [row[0] for row in rows(con, "DESCRIBE unnamed")] == ["c", "n", "at"]
    kinds = {"c": pl.Categorical, "e": pl.Enum(["x"]), "u": pl.UInt32, "a": pl.Array(pl.Int8, 2)}
    con.write("q", pl.DataFrame({"c": ["x"], "e": ["x"], "u": [2**32 - 1], "a": [[1, 2]]}, schema=kinds))
    assert rows(con, "SELECT * FROM q") == [("x", "x", 2**32 - 1, [1, 2])]


@pytest.mark.parametrize("kind", [pa.string(), pa.string_view()])
def test_one_batch_may_be_larger_than_a_message(con, kind):
    text = pa.array([f"{n:01000}" for n in range(20_000)], kind)
    assert con.write("t", pa.table({"s": text})) == 20_000
    assert rows(con, "SELECT count(DISTINCT s), max(s) FROM t") == [(20_000, f"{19_999:01000}")]


@pytest.mark.parametrize("empty", [pl.DataFrame(schema={"id": pl.Int64}), pa.schema({"id": "int64"}).empty_table()])
def test_no_rows_make_a_table_and_empty_one(con, empty):
    assert con.write("t", empty) == 0
    con.execute("INSERT INTO t VALUES (1)")
    con.write("t", empty, "overwrite")
    assert rows(con, "SELECT count(*) FROM t") == [(0,)]


def test_data_that_breaks_off_writes_nothing_and_raises_its_own_error(con):
    con.write("t", pa.table({"id": [1]}))

    def batches():
        yield pa.record_batch({"id": [2]})
        raise ZeroDivisionError("mine")

    with pytest.raises(ZeroDivisionError, match="mine"):
        con.write("t", pa.RecordBatchReader.from_batches(pa.schema({"id": "int64"}), batches()), "overwrite")
    assert rows(con, "SELECT * FROM t") == [(1,)]


def test_a_name_is_spelled_as_in_sql(con):
    odd = 'a.b"; DROP TABLE t --'
    con.execute(f"CREATE SCHEMA {calve.quote('Sales 1')}")
    con.write(calve.quote("Sales 1", odd), pa.table({"ü,&=": [1], "v": [1]}))
    con.write("T", pa.table({"n": [2]}))
    assert rows(con, f"SELECT v FROM {calve.quote(con.adbc_current_catalog, 'Sales 1', odd)}") == [(1,)]
    assert rows(con, f'SELECT n, {calve.literal(odd + chr(39) + chr(92))} FROM "t"') == [(2, odd + "'\\")]
    con.write("k", pa.table({"ü &=": [1], "v": [1]}))
    con.write("k", pa.table({"ü &=": [1], "v": [2]}), "upsert", key=["ü &="])
    assert rows(con, "SELECT * FROM k") == [(1, 2)]


def test_a_write_goes_to_a_branch_or_a_temporary_table(con, server):
    con.write("t", pa.table({"id": [1]}))
    con.execute("ALTER TABLE t CREATE BRANCH audit")
    con.write("t", pa.table({"id": [2]}), "overwrite", branch="audit")
    assert (rows(con, "FROM t"), rows(con, "FROM t AT(BRANCH => 'audit')")) == ([(1,)], [(2,)])
    con.write("t", pa.table({"id": [3]}), temporary=True)
    with con.adbc_clone() as other:
        assert (rows(con, "FROM t"), rows(other, "FROM t")) == ([(3,)], [(1,)])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"table": "my table"}, "not a table's name"),
        ({"table": "t\n"}, "not a table's name"),
        ({"data": [1]}, "not a list$"),
        ({"data": pd.DataFrame({"id": [1, "x"]})}, "no Arrow form.*column id"),
        ({"data": pl.DataFrame({"id": [object()]})}, "Python objects"),
        ({"data": pd.DataFrame({"id": pd.period_range("2026", periods=1)})}, "pandas.period"),
        ({"data": pd.DataFrame({"id": [2]}, pd.date_range("2026", periods=1))}, "index has no name"),
        ({"data": pd.DataFrame({("id", "sum"): [2]})}, "several levels"),
        ({"mode": "merge"}, "not 'merge'"),
        ({"mode": "append", "key": "id"}, "key"),
        ({"mode": "upsert"}, "key"),
        ({"mode": "upsert", "key": "id,id"}, "cannot have a comma"),
        ({"data": pd.DataFrame({"id": [2]}, pd.Index([3], name="id"))}, "both an index and a column"),
        ({"mode": "replace", "branch": "b"}, "branch"),
        ({"mode": "append", "table": "tt"}, "does not exist"),
    ],
)
def test_a_wrong_write_is_refused_with_its_cause(con, arguments, message):
    con.write("t", pa.table({"id": [1]}))
    with pytest.raises(calve.ProgrammingError, match=message):
        con.write(**{"table": "t", "data": pa.table({"id": [2]})} | arguments)
    assert rows(con, "FROM t") == [(1,)]


def test_parameters_keep_their_values_or_are_refused(con):
    con.execute("CREATE TABLE t (n DECIMAL(38,0), at TIMESTAMP)")
    noon, insert = dt.datetime(2026, 1, 2, 12, 30), "INSERT INTO t VALUES (?, ?)"
    with con.cursor() as cursor:
        cursor.executemany(insert, iter([(1, noon.date()), (2**64, noon)]))
        cursor.executemany(insert, [])
        with pytest.raises(calve.DataError, match="some of its timestamps have a zone"):
            cursor.executemany(insert, [(3, noon), (4, noon.replace(tzinfo=dt.UTC))])
        with pytest.raises(calve.ProgrammingError, match="as a list or a tuple"):
            cursor.execute("SELECT ?", "x")
    assert rows(con, "SELECT * FROM t ORDER BY n") == [(1, dt.datetime(2026, 1, 2)), (2**64, noon)]


def test_pandas_and_polars_take_the_connection_themselves(con):
    assert isinstance(con, dbapi.Connection)
    pd.DataFrame({"id": [1]}).to_sql("by_pandas", con, index=False)
    pl.DataFrame(schema={"id": pl.Int64}).write_database("by_pandas", con, if_table_exists="append")
    pl.DataFrame({"id": [2]}).write_database("by_pandas", con, if_table_exists="append")
    assert pd.read_sql("SELECT id FROM by_pandas ORDER BY id", con)["id"].tolist() == [1, 2]
    # Fetched by rows, an INT would have become 64 bits wide.
    assert pl.read_database("SELECT max(id)::INT AS id FROM by_pandas", con).schema == {"id": pl.Int32}


def test_commit_ends_either_kind_of_transaction_and_survives_a_conflict(con, server):
    con.execute("CREATE TABLE t AS SELECT 0 AS n")
    con.execute("BEGIN")
    con.write("t", pa.table({"n": [5]}))
    con.rollback()
    with calve.connect(server.url, database=con.adbc_current_catalog, autocommit=False) as manual:
        manual.execute("UPDATE t SET n = n + 1")
        con.execute("BEGIN")
        con.execute("UPDATE t SET n = n + 10")
        con.commit()
        with pytest.raises(calve.ConflictError):
            manual.commit()
        manual.execute("UPDATE t SET n = n + 1")
        assert rows(con, "FROM t") == [(10,)]
        manual.commit()
        manual.execute("DELETE FROM t")
    assert rows(con, "FROM t") == [(11,)]


@pytest.mark.parametrize(
    ("sql", "kind", "message"),
    [
        ("SELECT * FROM tt", calve.ProgrammingError, r"table \S+\.tt does not exist"),
        ("SELEC 1", calve.ProgrammingError, "syntax error: .*; did you mean SELECT[?]"),
        ("CREATE TABLE t (n INT)", calve.ProgrammingError, r"table \S+ already exists"),
        ("SELECT 1 / (n - n) FROM t", calve.ProgrammingError, "division by zero"),
        ("SELECT * FROM t, LATERAL (SELECT t.n + u.n FROM t u LIMIT 1)", calve.NotSupportedError, "this LATERAL.*"),
    ],
)
def test_an_error_is_the_servers_message_alone(con, sql, kind, message):
    con.execute("CREATE TABLE t AS SELECT 1 AS n")
    with con.cursor() as cursor:
        cursor.execute("SELECT 1")
        for _ in range(2):
            with pytest.raises(kind, match=f"^{message}$"):
                cursor.execute(sql).fetchall()


@pytest.mark.parametrize(
    "fetch",
    [
        calve.Cursor.fetchall,
        calve.Cursor.fetch_df,
        calve.Cursor.fetch_polars,
        calve.Cursor.fetch_arrow_table,
        lambda cursor: cursor.fetch_record_batch().read_all(),
    ],
)
def test_a_result_that_breaks_off_is_an_error(con, fetch):
    cursor = con.execute("SELECT 1 / (value - 60000) FROM generate_series(1, 70000)")
    with pytest.raises(calve.ProgrammingError, match=r"^division by zero$"):
        fetch(cursor)


def test_a_server_that_is_down_or_a_wrong_password_is_one_line(guarded):
    url = f"grpc://127.0.0.1:{free_ports(1)[0]}"
    with pytest.raises(calve.OperationalError, match=f"^cannot reach the server at {url}: the connection was refused$"):
        calve.connect(url)
    secret = "hunter" + "2"
    for arguments in ({"password": secret}, {"token": secret}, {}):
        with pytest.raises(calve.OperationalError, match=r"^[^\n]*(password|token)[^\n]*$") as raised:
            calve.connect(guarded.url, **arguments)
        assert secret not in "".join(traceback.format_exception(raised.value))
    with pytest.raises(calve.ProgrammingError) as raised:
        calve.connect(f"grpc://admin:{secret}@127.0.0.1:1")
    assert secret not in str(raised.value)


def test_a_user_signs_in_with_a_role_and_a_schema(guarded):
    name = f"u{uuid.uuid4().hex[:8]}"
    with calve.connect(guarded.url, password=guarded.password) as admin:
        admin.execute(f"CREATE USER {name} PASSWORD = {calve.literal('pä:ss')}")
        for sql in ("CREATE ROLE {}_r", "GRANT ROLE {0}_r TO USER {0}", "CREATE DATABASE {}", 'CREATE SCHEMA {}."S s"'):
            admin.execute(sql.format(name))
        admin.execute(f"GRANT ADMIN ON DATABASE {name} TO ROLE {name}_r")
    place = {"database": name.upper(), "schema": "S s", "role": f"{name}_r"}
    with calve.connect(guarded.url, user=name, password="pä:ss", **place) as con:
        assert rows(con, "SELECT current_role(), current_database(), current_schema()") == [(f"{name}_r", name, "S s")]
        with pytest.raises(calve.ProgrammingError, match="denied"):
            con.execute("CREATE DATABASE another")


def test_tls_needs_its_authority(tmp_path):
    authority, certificate, key = certify(tmp_path)
    flags = ("--warehouse", tmp_path / "w", "--tls-cert", certificate, "--tls-key", key)
    with harness.calve.server("serve", *flags, log=tmp_path / "log") as server:
        with calve.connect(server.url, tls_ca=authority) as con:
            assert (rows(con, "SELECT 1"), con.jobs()) == ([(1,)], [])
        with pytest.raises(calve.OperationalError, match=r"^cannot reach .*certificate is not trusted[^\n]*$"):
            calve.connect(server.url)


def test_a_folder_has_one_server_until_its_last_connection_closes(tmp_path):
    first = calve.connect(tmp_path / "-w h")
    first.execute("CREATE USER ann PASSWORD = 'x'")
    with calve.connect(str(tmp_path / "." / "-w h")) as second:
        url = second._endpoint.url
        assert first._endpoint.url == url
        first.close()
        second.execute("CREATE TABLE t AS SELECT 1 AS n")
        with pytest.raises(calve.OperationalError, match="needs a user name"):
            calve.connect(url)
    with pytest.raises(calve.OperationalError, match="refused"):
        calve.connect(url)
    with pytest.raises(calve.ProgrammingError, match="closed"):
        second.execute("SELECT 1")
    with calve.connect(tmp_path / "-w h", user="ann", password="x") as ann:
        assert rows(ann, "SELECT current_user()") == [("ann",)]
    assert harness.calve.cli("sql", f"--warehouse={tmp_path / '-w h'}", "FROM t", "--format", "csv").stdout == "n\n1\n"


@pytest.mark.parametrize("end", ["pass", "import os; os.kill(os.getpid(), 9)"])
def test_the_server_ends_with_a_program_that_does_not_close(tmp_path, end):
    script = f"""if True:
        import calve
        def function(): pass
        con = calve.connect("w")
        cursor = con.execute("SELECT 1")
        [server] = calve._local.LocalServer._running.values()
        print(server._process.pid, flush=True)
        {end}"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.stderr == ""
    until("the server to end", lambda: not is_running(int(done.stdout)))


def test_a_server_that_dies_is_one_line_and_the_folder_opens_again(tmp_path):
    with calve.connect(tmp_path) as con:
        process = calve._local.LocalServer._running[os.getpid(), tmp_path]._process
        process.send_signal(signal.SIGKILL)
        process.wait()
        with pytest.raises(calve.OperationalError, match=f"^cannot reach the server of {tmp_path}: [^\n]*$"):
            con.execute("SELECT 1")
        with calve.connect(tmp_path) as again:
            assert rows(again, "SELECT 1") == [(1,)]


def test_a_folder_that_cannot_be_a_warehouse_is_refused_with_the_cause(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(calve.OperationalError, match=r"^cannot open the warehouse \S+file: [^\n]*$"):
        calve.connect(tmp_path / "file")
    with pytest.raises(calve.ProgrammingError, match="give grpc://localhost:50051"):
        calve.connect("localhost:50051")
    with pytest.raises(calve.ProgrammingError, match="give a folder"):
        calve.connect("s3://bucket/warehouse")
