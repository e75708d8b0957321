"""Flight SQL through the ADBC driver, and through PyArrow's Flight client for calls that ADBC does not make."""

import base64
import datetime
import decimal
import os
import socket
import threading
import urllib.request
from contextlib import ExitStack, contextmanager, suppress

import pyarrow as pa
import pytest
from adbc_driver_flightsql import dbapi
from pyarrow import flight
from raw_flight import Raw, command, field, packed

from harness import calve, services

PASSWORD = "pä:ss word"
ENDLESS = "SELECT * FROM generate_series(1, 1000000000000)"


def sign_in(server, password=PASSWORD):
    with flight.FlightClient(server.url) as client:
        return client.authenticate_basic_token("admin", password)


def ingest(db, table, data, mode, **options):
    with db.connection.cursor() as cursor:
        return cursor.adbc_ingest(table, data, mode=mode, **options)


def numbers(*values):
    return pa.table({"n": pa.array(values, pa.int64())})


@pytest.fixture(scope="module")
def coordinators(tmp_path_factory):
    """Two coordinators with a password, on one etcd and with one worker."""
    folder = tmp_path_factory.mktemp("coordinators")
    with ExitStack() as stack:
        etcd = stack.enter_context(services.etcd(folder))
        stack.enter_context(calve.server("worker", "--etcd", etcd, log=folder / "worker.log"))
        args = ("coordinator", "--etcd", etcd, "--warehouse", folder / "warehouse")
        env = {"CALVE_ADMIN_PASSWORD": PASSWORD}
        yield [stack.enter_context(calve.server(*args, log=folder / f"{name}.log", env=env)) for name in "ab"]


def test_a_write_through_the_query_path_happens_without_a_fetch(db):
    with db.connection.cursor() as cursor:
        cursor.execute("CREATE TABLE t (n INT)")
        cursor.execute("INSERT INTO t VALUES (1), (2)")
        assert cursor.rowcount == 2
    assert db.query("INSERT INTO t VALUES (3)").to_pylist() == [{"rows_affected": 1}]
    assert db.rows("SELECT n FROM t ORDER BY n") == [(1,), (2,), (3,)]


def test_a_write_happens_neither_on_prepare_nor_again_on_fetch(db, server):
    db.query("CREATE TABLE t (n INT)")
    raw = Raw(server.url)
    handle, _, _ = raw.prepare(f"INSERT INTO {db.database}.public.t VALUES (1)")
    assert db.rows("SELECT count(*) FROM t") == [(0,)]
    info = raw.execute(handle)
    assert [calve.rows(raw.open(info).read_all()) for _ in range(2)] == [[(1,)], [(1,)]]
    assert db.rows("SELECT count(*) FROM t") == [(1,)]


def test_only_a_prepared_query_has_result_columns(db, server):
    db.query("CREATE TABLE t (n INT, s STRING)")
    raw, table = Raw(server.url), f"{db.database}.public.t"
    handle, result, parameters = raw.prepare(f"SELECT s FROM {table} WHERE n = ?")
    assert (result.names, result.types, parameters.types) == (["s"], [pa.string()], [pa.int32()])
    _, result, parameters = raw.prepare(f"INSERT INTO {table} VALUES (?, ?)")
    assert (result.names, parameters.types) == ([], [pa.int32(), pa.string()])
    assert raw.prepare(f"DROP TABLE {table}")[1].names == []
    assert raw.act("ClosePreparedStatement", packed("ActionClosePreparedStatementRequest", field(1, handle))) == []


@pytest.mark.parametrize(
    "select", ["min(n), max(n), count(*)", "n, s, upper(s), [s] AS l, named_struct('a', s) AS o", "s IS NULL, NULL"]
)
def test_the_promised_schema_is_the_streamed_one_and_has_plain_types(db, server, select):
    db.query("CREATE TABLE t (n INT NOT NULL, s STRING)")
    db.query("INSERT INTO t VALUES (1, 'a'), (2, 'b')")
    raw, sql = Raw(server.url), f"SELECT {select} FROM {db.database}.public.t"
    info = raw.submit(sql)
    result = raw.open(info).read_all()
    result.validate(full=True)
    assert result.schema.equals(info.schema, check_metadata=True)
    assert not any(word in str(result.schema) for word in ("view", "dictionary"))
    assert raw.client.get_schema(command("CommandStatementQuery", field(1, sql))).schema == info.schema
    with db.connection.cursor() as cursor:
        assert cursor.adbc_execute_schema(sql) == info.schema


def test_a_query_whose_columns_changed_before_its_fetch_fails(db, server):
    db.query("CREATE TABLE t AS SELECT 1 AS n")
    raw = Raw(server.url)
    info = raw.submit(f"SELECT * FROM {db.database}.public.t")
    db.query("CREATE OR REPLACE TABLE t AS SELECT 'one' AS n")
    with pytest.raises(pa.ArrowException, match="columns changed"):
        raw.open(info).read_all()


def test_an_ordered_result_has_one_endpoint_that_names_no_location(cluster, cluster_db):
    ingest(cluster_db, "t", numbers(*range(50_000)), "create")
    sql = f"SELECT n FROM {cluster_db.database}.public.t ORDER BY n DESC"
    assert [endpoint.locations for endpoint in Raw(cluster.coordinator.url).submit(sql).endpoints] == [[]]
    assert cluster_db.query(sql)["n"].to_pylist() == list(reversed(range(50_000)))


def test_parameters(db):
    db.query("CREATE TABLE t (n BIGINT, s STRING, d DECIMAL(9, 2), day DATE)")
    rows = [(n, f"'{n}'; --", decimal.Decimal(n) / 4, datetime.date(2024, 1, 1 + n)) for n in range(3)]
    with db.connection.cursor() as cursor:
        cursor.executemany("INSERT INTO t VALUES (?, ?, ?, ?)", rows)
        assert cursor.rowcount == 3
        for row in rows:
            cursor.execute("SELECT * FROM t WHERE s = $1", [row[1]])
            assert cursor.fetchall() == [row]
    db.query("INSERT INTO t (n, s) VALUES (?, ?)", [9, None])
    assert db.rows("SELECT s FROM t WHERE n = ?", numbers(9, 0)) == [(None,), (rows[0][1],)]
    with pytest.raises(dbapi.Error, match="2 parameters"):
        db.query("SELECT * FROM t WHERE n = ? OR n = ?", [1])


def test_large_batches_of_parameters(db):
    db.query("CREATE TABLE t (b BINARY)")
    megabytes = pa.Table.from_batches(pa.record_batch({"b": [os.urandom(1 << 20)]}) for _ in range(24))
    db.query("INSERT INTO t VALUES (?)", megabytes.slice(0, 6))
    with pytest.raises(dbapi.Error, match="executemany"):
        db.query("INSERT INTO t VALUES (?)", megabytes)
    with db.connection.cursor() as cursor:
        cursor.executemany("INSERT INTO t VALUES (?)", megabytes.slice(6))
    assert sorted(db.query("SELECT b FROM t")["b"].to_pylist()) == sorted(megabytes["b"].to_pylist())


def test_wide_rows_are_split_by_size_in_both_directions(db, server):
    # The wide rows lie together, so equal numbers of rows are not equal numbers of bytes.
    data = pa.table({"n": range(4020), "s": ["x" * (1 << 20)] * 12 + ["y"] * 4008})
    assert ingest(db, "t", data, "create") == 4020
    assert Raw(server.url).rows(f"SELECT n, s FROM {db.database}.public.t ORDER BY n") == calve.rows(data)


def test_errors_have_their_kind_and_fit_in_trailers(db):
    for sql, code, text in [
        ("SELECT * FROM missing", "NOT_FOUND", "missing does not exist"),
        ("SELEC 1", "INVALID_ARGUMENT", "syntax error"),
        (f"SELECT CAST('{'€' * 100_000}' AS INT)", "INVALID_ARGUMENT", "€€€"),
    ]:
        with pytest.raises(dbapi.Error, match=text) as error:
            db.query(sql)
        assert error.value.status_code.name == code


def test_a_result_that_fails_midway_is_an_error(db):
    with pytest.raises((dbapi.Error, pa.ArrowException), match="division by zero"):
        db.query("SELECT 1 / (value - 100000) FROM generate_series(1, 200000)")


def test_ingest_modes(db):
    def contents():
        return sorted(db.query("SELECT n FROM t")["n"].to_pylist())

    with pytest.raises(dbapi.Error, match="does not exist"):
        ingest(db, "t", numbers(0), "append")
    assert ingest(db, "t", numbers(1, 2), "create") == 2
    with pytest.raises(dbapi.Error, match="already exists"):
        ingest(db, "t", numbers(0), "create")
    assert ingest(db, "T", numbers(3), "append") == 1
    assert ingest(db, "t", numbers(4), "create_append") == 1
    assert contents() == [1, 2, 3, 4]
    assert ingest(db, "t", numbers(5), "replace") == 1
    assert ingest(db, "t", pa.record_batch([[]], numbers().schema), "append") == 0
    with pytest.raises(dbapi.Error, match="no record batch"):
        ingest(db, "t", pa.Table.from_batches([], numbers().schema), "replace")
    with pytest.raises(dbapi.Error, match='column "n"'):
        ingest(db, "t", pa.table({"n": ["five"]}), "append")
    with pytest.raises(dbapi.Error, match="does not exist"):
        ingest(db, "t", numbers(0), "append", temporary=True)
    assert contents() == [5]
    for mode in ("create_append", "replace"):
        ingest(db, f"New.{mode}", numbers(6), mode)
        assert db.rows(f'SELECT n FROM "New.{mode}"') == [(6,)]


def test_ingest_of_dictionaries_into_a_named_schema(db):
    db.query("CREATE SCHEMA other")
    batches = [pa.record_batch({"s": pa.array([text, None]).dictionary_encode()}) for text in "ab"]
    ingest(db, "t", pa.Table.from_batches(batches), "create", catalog_name=db.database, db_schema_name="other")
    assert db.rows("SELECT s FROM other.t ORDER BY s") == [("a",), ("b",), (None,), (None,)]


def test_an_ingest_whose_source_fails_commits_nothing(server, db):
    def batches():
        yield from numbers(1, 2).to_batches()
        raise RuntimeError("the source broke")

    ingest(db, "t", numbers(0), "create")
    with server.session(db.database) as other, pytest.raises(Exception, match="the source broke"):
        ingest(other, "t", pa.RecordBatchReader.from_batches(numbers().schema, batches()), "append")
    ingest(db, "t", numbers(3), "append")
    assert db.rows("SELECT n FROM t ORDER BY n") == [(0,), (3,)]


@contextmanager
def relay(url):
    """Forwards one connection to `url`, and cuts it at the end of the block."""

    def pump(source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                sink.sendall(data)

    def forward():
        downstream, _ = listener.accept()
        threading.Thread(target=pump, args=(upstream, downstream), daemon=True).start()
        with downstream:
            pump(downstream, upstream)

    port = int(url.rpartition(":")[2])
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_connection(("127.0.0.1", port)) as upstream:
        threading.Thread(target=forward, daemon=True).start()
        yield f"grpc://127.0.0.1:{listener.getsockname()[1]}"
        upstream.shutdown(socket.SHUT_RDWR)


def test_a_cancelled_or_cut_ingest_commits_nothing(tmp_path):
    data = numbers(*range(200_000))
    warehouse = tmp_path / "warehouse"
    with calve.server("serve", "--warehouse", warehouse, log=tmp_path / "log") as server, server.session() as db:
        ingest(db, "t", numbers(-1), "create")
        # At its deadline gRPC resets the stream, as it does for any cancelled call.
        raw = Raw(server.url)
        raw.options = flight.FlightCallOptions(timeout=1)
        writer, results = raw.start_append("main", "t", data.schema)
        writer.write_table(data)
        with suppress(flight.FlightError):
            assert results.read() is None
        with pytest.raises((flight.FlightTimedOutError, flight.FlightCancelledError)):
            writer.close()
        with relay(server.url) as url:
            raw = Raw(url)
            writer, _ = raw.start_append("main", "t", data.schema)
            writer.write_table(data)
        # The same calls, left to end, do commit.
        raw = Raw(server.url)
        writer, results = raw.start_append("main", "t", data.schema)
        writer.write_table(numbers(-2))
        writer.done_writing()
        assert results.read().to_pybytes() == field(1, 1)
        assert db.rows("SELECT count(*) FROM t") == [(2,)]
    assert calve.cli("sql", "--warehouse", warehouse, "--format=csv", "SELECT count(*) n FROM t").stdout == "n\n2\n"


def test_catalog_metadata(db, server):
    for sql in ["CREATE SCHEMA s2", "CREATE TABLE a_b (n INT NOT NULL, s STRING)", "CREATE TABLE s2.axb (x DATE)"]:
        db.query(sql)
    connection, raw = db.connection, Raw(server.url)
    assert connection.adbc_get_info()["vendor_name"] == "Calve"
    assert connection.adbc_get_table_types() == ["TABLE", "VIEW"]
    columns = connection.adbc_get_table_schema("a_b", catalog_filter=db.database, db_schema_filter="public")
    assert [(c.name, c.type, c.nullable) for c in columns] == [("n", pa.int32(), False), ("s", pa.string(), True)]
    for depth in ("tables", "all"):
        objects = connection.adbc_get_objects(depth=depth, catalog_filter=db.database, table_name_filter="a_b")
        [database] = objects.read_all().to_pylist()
        tables = {
            s["db_schema_name"]: [t["table_name"] for t in s["db_schema_tables"]]
            for s in database["catalog_db_schemas"]
        }
        assert tables == {"public": ["a_b"], "s2": ["axb"]}

    here = field(1, db.database)
    assert calve.rows(raw.metadata("CommandGetTables", here, field(3, r"a\_%"))) == [
        (db.database, "public", "a_b", "TABLE")
    ]
    assert raw.metadata("CommandGetTables", here, field(5, 1)).column_names[4:] == ["table_schema"]
    assert raw.metadata("CommandGetTables", here, field(4, "VIEW")).num_rows == 0
    assert calve.rows(raw.metadata("CommandGetDbSchemas", here, field(2, "s%"))) == [(db.database, "s2")]
    for name, width in [("PrimaryKeys", 6), ("ImportedKeys", 13), ("ExportedKeys", 13), ("CrossReference", 13)]:
        assert raw.metadata(f"CommandGet{name}", field(3, "a_b")).shape == (0, width)
    assert raw.metadata("CommandGetXdbcTypeInfo", field(1, 12))["type_name"].to_pylist() == ["STRING"]


def test_a_plain_connection_keeps_its_own_session(db, server):
    db.query("CREATE SCHEMA other")
    with dbapi.connect(server.url) as connection, server.connect() as bystander:
        session = calve.Session(connection, db.database)
        session.query(f"USE SCHEMA {db.database}.other")
        session.query("CREATE TABLE t AS SELECT 1 AS n")
        connection.commit()
        assert (connection.adbc_current_catalog, connection.adbc_current_db_schema) == (db.database, "other")
        assert (bystander.adbc_current_catalog, bystander.adbc_current_db_schema) == ("main", "public")
    assert db.rows("SELECT n FROM other.t") == [(1,)]


def test_session_options(db):
    connection, option = db.connection.adbc_connection, "adbc.flight.sql.session.option."
    db.query('CREATE SCHEMA "Mixed"')
    db.query('CREATE TABLE "Mixed".t AS SELECT 1 AS n')
    db.connection.adbc_current_db_schema = "mixed"
    db.connection.adbc_current_catalog = db.database
    assert db.rows("SELECT n FROM t") == [(1,)]
    connection.set_options(**{f"{option}timezone": "Asia/Tokyo"})
    assert db.query("SELECT now() AS t").schema.types[0].tz == "Asia/Tokyo"
    for name, value, text in [("schema", "missing", "value"), ("timezone", "Mars", "value"), ("colour", "red", "name")]:
        with pytest.raises(dbapi.Error, match=f"invalid {text}"):
            connection.set_options(**{option + name: value})
    assert (db.connection.adbc_current_db_schema, connection.get_option(f"{option}timezone")) == ("Mixed", "Asia/Tokyo")
    connection.set_options(**{"adbc.flight.sql.session.optionerase.timezone": ""})
    assert db.query("SELECT now() AS t").schema.types[0].tz != "Asia/Tokyo"


def test_a_cookie_alone_names_the_session(db, server):
    db.query("CREATE TABLE t AS SELECT 1 AS n")
    cookie = ("cookie", "arrow_flight_session_id=" + sign_in(server)[1].decode().removeprefix("Bearer "))
    raw = Raw(server.url, tuple(part.encode() for part in cookie))
    raw.submit(f"USE {db.database}")
    assert raw.rows("SELECT n FROM t") == [(1,)]


def test_a_session_and_its_statements_move_between_coordinators(coordinators):
    token = sign_in(coordinators[0])
    a, b = (Raw(server.url, token) for server in coordinators)
    a.submit("CREATE SCHEMA moving")
    b.submit("USE SCHEMA moving")
    a.submit("CREATE TABLE t AS SELECT value AS n FROM generate_series(1, 9)")
    handle, _, _ = b.prepare("SELECT n * 10 FROM t WHERE n = ?")
    first, second = a.bind(handle, numbers(1)), b.bind(handle, numbers(2))
    tickets = [b.execute(first), a.execute(second)]
    a.submit("USE SCHEMA public")
    assert [calve.rows(raw.open(info).read_all()) for raw, info in zip((a, b), tickets, strict=True)] == [
        [(10,)],
        [(20,)],
    ]
    assert a.act("CloseSession") == [field(1, 1)]
    with pytest.raises(flight.FlightUnauthenticatedError, match="closed"):
        b.submit("SELECT 1")


@pytest.mark.parametrize("action", ["CancelFlightInfo", "CancelQuery"])
def test_a_query_is_cancelled_through_the_other_coordinator(coordinators, action):
    token = sign_in(coordinators[0])
    a, b = (Raw(server.url, token) for server in coordinators)
    info = a.submit(ENDLESS)
    reader = a.open(info)
    assert reader.read_chunk().data.num_rows > 0
    request = field(1, info.serialize())
    [result] = b.act(action, request if action == "CancelFlightInfo" else packed("ActionCancelQueryRequest", request))
    assert result.endswith(field(1, 2))
    with pytest.raises(flight.FlightCancelledError, match="the query was cancelled"):
        for _ in reader:
            pass


def test_a_connection_outlives_a_result_that_it_drops(db):
    with db.connection.cursor() as cursor:
        cursor.execute(ENDLESS)
        assert cursor.fetchone() == (1,)
    assert db.rows("SELECT 2") == [(2,)]


def test_with_a_password_every_call_needs_credentials(coordinators, server):
    guarded = coordinators[0]
    with guarded.connect(db_kwargs={"username": "admin", "password": PASSWORD}) as connection:
        assert calve.Session(connection, "main").rows("SELECT 1") == [(1,)]
    for user, password in [("admin", "wrong"), ("other", PASSWORD)]:
        with pytest.raises(dbapi.Error, match="wrong user name or password"):
            guarded.connect(db_kwargs={"username": user, "password": password})

    basic = (b"authorization", b"Basic " + base64.b64encode(f"admin:{PASSWORD}".encode()))
    info = Raw(guarded.url, basic).submit("SELECT 1")
    for raw in [Raw(guarded.url), Raw(guarded.url, (b"authorization", b"Bearer x")), Raw(guarded.url, sign_in(server))]:
        with pytest.raises(flight.FlightUnauthenticatedError):
            raw.submit("SELECT 1")
        with pytest.raises(flight.FlightUnauthenticatedError):
            raw.open(info).read_all()
        with pytest.raises(flight.FlightUnauthenticatedError):
            raw.act("GetSessionOptions")
    assert PASSWORD not in guarded.log.read_text()


def test_the_command_line_signs_in(coordinators, tmp_path):
    url, token = coordinators[1].url, sign_in(coordinators[0])[1].decode().removeprefix("Bearer ")
    (tmp_path / "password").write_text(f"{PASSWORD}\n")
    (tmp_path / "n.csv").write_text("n\n1\n")
    for env in [
        {"CALVE_PASSWORD": PASSWORD},
        {"CALVE_PASSWORD_FILE": str(tmp_path / "password")},
        {"CALVE_TOKEN": token},
    ]:
        assert calve.cli("sql", "--url", url, "--format=json", "SELECT 1 AS n", env=env).stdout == '[{"n":1}]\n'
    for args in [("sql", "SELECT 1"), ("ingest", "--create", "t", tmp_path / "n.csv")]:
        refused = calve.cli(*args, "--url", url, check=False)
        assert (refused.returncode, "password" in refused.stderr) == (1, True)


def test_what_is_malformed_or_unsupported_is_refused_by_name(server):
    raw = Raw(server.url)
    with pytest.raises(pa.ArrowNotImplementedError, match="BeginSavepoint"):
        raw.act("BeginSavepoint", packed("ActionBeginSavepointRequest"))
    with pytest.raises(pa.ArrowInvalid, match="transaction_id"):
        raw.metadata("CommandStatementQuery", field(1, "SELECT 1"), field(2, "id"))
    with pytest.raises(pa.ArrowNotImplementedError, match="Substrait"):
        raw.metadata("CommandStatementSubstraitPlan")
    with pytest.raises(pa.ArrowInvalid, match="malformed"):
        raw.client.do_get(flight.Ticket(b"\xff\xff")).read_all()
    with pytest.raises(pa.ArrowInvalid, match="malformed parameters"):
        raw.execute(field(1, 1) + field(2, "SELECT ?") + field(3, b"\x04\0\0\0junk"))
    with pytest.raises(pa.ArrowInvalid, match="version 4"):
        raw.execute(field(1, 4) + field(2, "SELECT 1"))


def test_probes_need_no_credentials(coordinators):
    without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for path in ("healthz", "readyz", "metrics"):
        with without_proxy.open(f"{coordinators[0].http}/{path}", timeout=60) as response:
            assert response.status == 200
