"""Streaming rows in, over gRPC and Flight."""

import base64
import random
from datetime import date, datetime
from decimal import Decimal

import grpc
import pyarrow as pa
import pytest
from pyarrow import flight

import readers
from harness import calve
from harness.channels import Channel, ask, request
from harness.waiting import until

FEED = {"key": ["id"], "order_by": "seq", "delete_column": "op"}


@pytest.fixture
def channel(server, db):
    return lambda name="c", **options: Channel(server.url, f"{db.database}.public.t", name, **options)


def rows(db):
    return db.rows("SELECT * FROM t ORDER BY 1")


def failure(call, *arguments):
    with pytest.raises(grpc.RpcError) as raised:
        call(*arguments)
    return f"{raised.value.code().name}: {raised.value.details()}"


def test_rows_appear_with_their_token_and_a_second_writer_fences_the_first(server, db, channel):
    db.query("CREATE TABLE t (id BIGINT NOT NULL, s STRING)")
    with channel() as first:
        assert first.token == ""
        first.send(request("a", [{"id": 1, "s": "x"}]))
        first.send(request("b", pa.table({"ID": [2]})))
        until("the rows, without a flush", lambda: len(rows(db)) == 2)
        with channel() as second:
            assert second.token == "b"
            assert failure(first.commit, "c", [{"id": 3}]).startswith("ABORTED")
            second.send(request("c", [{"id": 4}]))
            second.finish()
    assert rows(db) == [(1, "x"), (2, None), (4, None)]
    assert db.query("SHOW CHANNELS").select(["name", "offset_token", "rows"]).to_pylist() == [
        {"name": "c", "offset_token": "c", "rows": 3}
    ]
    table = f"{db.database}.public.t"
    assert ask(server.url, "DropChannel", table).offset_token == "c"
    assert failure(ask, server.url, "GetChannel", table).startswith("NOT_FOUND")


@pytest.mark.parametrize(
    ("bad", "cause"),
    [([{"id": "x"}], "id"), ([{"s": "x"}], "id"), ([{"id": 1, "new": 1}], "new"), (b'{"id": 1', "JSON")],
)
def test_a_bad_message_commits_nothing(db, channel, bad, cause):
    db.query("CREATE TABLE t (id BIGINT NOT NULL, s STRING)")
    with channel() as own:
        own.commit(1, [{"id": 1}])
        message = failure(own.commit, 2, bad)
    assert message.startswith("INVALID_ARGUMENT")
    assert cause in message
    with channel() as own:
        assert (own.token, rows(db)) == ("1", [(1, None)])


def test_flight_writes_to_a_channel(server, db):
    db.query("CREATE TABLE t (id BIGINT, seq BIGINT)")
    path = flight.FlightDescriptor.for_path("channel", f"{db.database}.public.t", "f", "key=id")
    with flight.connect(server.url) as client:
        for earlier, token in [(b"", b"1"), (b"1", b"2")]:
            batch = pa.record_batch({"id": [1, int(token) + 1], "seq": [int(token)] * 2})
            writer, statuses = client.do_put(path, batch.schema)
            assert (statuses.read() or b"") == earlier
            writer.write_with_metadata(batch, token)
            writer.done_writing()
            assert statuses.read() == token
            writer.close()
    assert rows(db) == [(1, 2), (2, 1), (3, 2)]


@pytest.mark.parametrize("version", [2, 3])
def test_late_and_repeated_events_leave_the_newest_state(db, channel, duck, spark, version):
    db.query(f"CREATE TABLE t (id BIGINT NOT NULL, seq BIGINT, s STRING NOT NULL) ICEBERG_VERSION = {version}")
    chance, state, events = random.Random(version), {}, []
    for seq in range(600):
        key, deletes = chance.randrange(60), chance.random() < 0.3
        state[key] = None if deletes else (key, seq, f"v{seq}")
        events.append({"id": key, "seq": seq} | ({"op": "d"} if deletes else {"op": "u", "s": f"v{seq}"}))
    events = sorted(events + chance.sample(events, 200), key=lambda event: event["seq"] + chance.randrange(300))
    for start in range(0, len(events), 200):
        with channel(**FEED) as own:
            for at in range(start, start + 200, 50):
                own.commit(at, events[at : at + 50])
        if start == 200:
            db.query("ALTER TABLE t EXECUTE optimize")
    expected = sorted(filter(None, state.values()))
    assert rows(db) == expected
    assert {kind for (kind,) in db.rows("SELECT content FROM t$files")} == {0, 1}
    for reader in (readers.PyIceberg(), readers.DuckDB(duck), readers.Spark(spark)):
        assert sorted(reader.rows(db.metadata_location("t"))) == expected, reader.name


def test_a_feed_on_a_cluster_takes_new_columns(cluster, cluster_db):
    cluster_db.query("CREATE TABLE t (id STRING, seq INT) ENABLE_SCHEMA_EVOLUTION = TRUE PARTITION BY (bucket(4, id))")
    with Channel(cluster.coordinator.url, f"{cluster_db.database}.public.t", **FEED) as own:
        own.commit(1, pa.table({"id": ["a", "b", "c"], "seq": [1, 1, 1], "op": [False] * 3}))
        own.commit(2, [{"id": "a", "seq": 2, "price": 1.5}, {"id": "b", "seq": 2, "op": True}])
        assert "key" in failure(own.commit, 3, [{"seq": 3}])
    assert rows(cluster_db) == [("a", 2, 1.5), ("c", 1, None)]


def test_debeziums_envelope(db, channel):
    db.query("CREATE TABLE t (id INT, price DECIMAL(10, 2), day DATE, at TIMESTAMP, lsn BIGINT)")
    fields = [
        {
            "field": "price",
            "type": "bytes",
            "name": "org.apache.kafka.connect.data.Decimal",
            "parameters": {"scale": "2"},
        },
        {"field": "day", "type": "int32", "name": "io.debezium.time.Date"},
        {"field": "at", "type": "int64", "name": "io.debezium.time.MicroTimestamp"},
    ]
    price = base64.b64encode((-12345).to_bytes(2, "big", signed=True)).decode()

    def event(op, lsn, before=None, after=None):
        return {"op": op, "before": before, "after": after, "source": {"lsn": lsn}}

    typed = event("c", 1, after={"id": 1, "price": price, "day": 19782, "at": 1_000_001})
    with channel(key=["id"], debezium=True, order_by="lsn", order_from="source.lsn") as own:
        own.commit(1, [{"schema": {"fields": [{"field": "after", "fields": fields}]}, "payload": typed}])
        own.commit(2, [event("r", 2, after={"id": n, "price": "1.10", "day": 0}) for n in (2, 3)])
        own.commit(3, [event("d", 4, before={"id": 2}), None, event("u", 5, {"id": 3}, {"id": 4})])
        own.commit(4, [event("u", 3, after={"id": 2})])
        assert "REPLICA IDENTITY" in failure(
            own.commit, 5, [event("u", 9, after={"id": 1, "price": "__debezium_unavailable_value"})]
        )
    assert rows(db) == [
        (1, Decimal("-123.45"), date(2024, 2, 29), datetime(1970, 1, 1, 0, 0, 1, 1), 1),
        (4, None, None, None, 5),
    ]


@pytest.mark.parametrize("stop", ["terminate", "kill"])
def test_a_client_resumes_after_the_server_ends(tmp_path, stop):
    serve = ("serve", "--warehouse", tmp_path / "warehouse")
    with calve.server(*serve, log=tmp_path / "first.log") as server:
        calve.cli("sql", "--url", server.url, "CREATE TABLE t (id BIGINT)")
        with Channel(server.url, "t", max_lag_ms=0) as own:
            own.commit(0, [{"id": 0}])
            for n in range(1, 50):
                own.send(request(n, [{"id": n}]))
            getattr(server.process, stop)()
            assert failure(own.wait_for, "never").startswith("UNAVAILABLE")
        server.process.wait()
    with (
        calve.server(*serve, log=tmp_path / "second.log") as server,
        server.session() as db,
        Channel(server.url, "t") as own,
    ):
        for n in range(int(own.token) + 1, 60):
            own.send(request(n, [{"id": n}]))
        own.finish()
        assert rows(db) == [(n,) for n in range(60)]


def test_a_lone_variant_takes_whole_rows(db, channel):
    db.query("CREATE TABLE t (v VARIANT) ICEBERG_VERSION = 3")
    with channel() as own:
        own.commit(1, [{"a": 1}])
    db.query("CREATE DYNAMIC TABLE d TARGET_LAG = DOWNSTREAM AS SELECT * FROM t")
    assert db.rows("SELECT v:a::INT FROM d") == [(1,)]


@pytest.mark.parametrize(
    ("kind", "low", "high"),
    [
        ("UUID", "00000000-0000-0000-0000-000000000001", "f79c3e09-677c-4bbd-a479-3f349cb785e7"),
        ("BINARY", "00ff", "01"),
        ("BOOLEAN", False, True),
        ("DECIMAL(20, 2)", "-10.50", "2.00"),
        ("DATE", "1969-12-31", "2024-02-29"),
        ("TIME", "01:00:00", "23:00:00"),
        ("TIMESTAMPTZ", "1960-01-01 00:00:00Z", "2024-01-01 00:00:00+02:00"),
        ("TIMESTAMP(9)", "2024-01-01 00:00:00.000000001", "2024-01-01 00:00:00.000000002"),
        ("STRING", "a text of more than twelve bytes", "é"),
    ],
)
def test_every_type_of_key_and_order(db, channel, kind, low, high):
    db.query(f"CREATE TABLE t (n INT, id {kind}, seq {kind}) ICEBERG_VERSION = 3")
    with channel(**FEED) as own:
        own.commit(1, [{"n": 1, "id": low, "seq": low}, {"n": 2, "id": high, "seq": high}])
        own.commit(2, [{"n": 3, "id": low, "seq": high}, {"n": 4, "id": high, "seq": low}])
    assert db.rows("SELECT n FROM t ORDER BY n") == [(2,), (3,)]
