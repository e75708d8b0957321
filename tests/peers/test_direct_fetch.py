"""Clients that fetch the parts of a result straight from the workers."""

from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest
from pyarrow import flight
from raw_flight import Raw, field

from harness import calve
from harness.waiting import until
from people import PASSWORD, new_name, new_user
from places import FAILURES

ROWS = 4000
# It spreads over the workers, and has more rows than anyone reads.
ENDLESS = "SELECT t.id, u.id, v.id FROM t, t u, t v"


def fill(db):
    db.run(f"""
        CREATE TABLE t PARTITION BY (BUCKET(8, id)) AS
        SELECT value AS id, 'row number ' || value AS name, [(value % 3)::STRING] AS tags
        FROM generate_series(1, {ROWS});
        SET distribute = 'always';
        SET direct_fetch = true;
    """)


@pytest.fixture(scope="module")
def database(cluster):
    with cluster.coordinator.session(new_name()) as db:
        fill(db)
        return db.database


@pytest.fixture
def direct(cluster, database):
    with cluster.coordinator.session(database) as db:
        db.run("SET distribute = 'always';\nSET direct_fetch = true")
        yield db


def partitions(db, sql, parameters=None):
    with db.connection.cursor() as cursor:
        return cursor.adbc_execute_partitions(sql, parameters)[0]


def endpoint(partition):
    [only] = flight.FlightInfo.deserialize(partition).endpoints
    return only


def address(url):
    return url.split("://")[1]


def worker_of(partition):
    return [address(location.uri.decode()) for location in endpoint(partition).locations]


def open_at_worker(partition):
    [location] = endpoint(partition).locations
    return flight.FlightClient(location).do_get(endpoint(partition).ticket)


def read(server, partition):
    with server.connect() as connection, connection.cursor() as cursor:
        cursor.adbc_read_partition(partition)
        return cursor.fetch_arrow_table()


def drain(reader):
    for _ in reader:
        pass


def outcome(server, mark):
    """Of the statement that has this in a comment, once it has ended."""
    sql = f"SELECT * FROM information_schema.query_history WHERE query_text LIKE '%-- {mark}'"
    with server.session() as db:
        [entry] = until("the query's end", lambda: db.query(sql).to_pylist())
    return entry


def test_each_worker_serves_a_part(cluster, direct):
    mark, coordinator = new_name(), cluster.coordinator
    parts = partitions(direct, f"SELECT *, repeat(name, 100) AS long FROM t -- {mark}")
    assert sorted(map(worker_of, parts)) == sorted([address(worker.url)] for worker in cluster.workers)
    assert endpoint(parts[0]).expiration_time is None
    before = coordinator.counter("calve_exchange_received_bytes_total")
    with ThreadPoolExecutor() as pool:
        tables = list(pool.map(lambda part: read(coordinator, part), parts))
    assert all(map(len, tables))
    entry = outcome(coordinator, mark)
    assert (entry["execution_status"], entry["row_count"]) == ("success", ROWS)
    assert coordinator.counter("calve_exchange_received_bytes_total") - before < 10_000
    direct.query("UNSET direct_fetch")
    assert pa.concat_tables(tables).sort_by("id") == direct.query(
        "SELECT *, repeat(name, 100) AS long FROM t ORDER BY id"
    )


@pytest.mark.parametrize(
    ("sql", "parts"),
    [
        ("SELECT id % 500, count(*) FROM t GROUP BY 1", 2),
        ("SELECT t.id, u.name FROM t FULL JOIN t u ON t.id = u.id + 3000", 2),
        ("SELECT id FROM t WHERE id % 2 = 7", 2),
        ("SELECT id FROM t UNION ALL SELECT -id FROM t", 2),
        ("SELECT id, name FROM t ORDER BY id DESC", 1),
        ("SELECT 1 FROM t LIMIT 5", 1),
        ("SELECT sum(id) FROM t", 1),
    ],
)
def test_parts_read_one_by_one_make_the_result(cluster, direct, sql, parts):
    found = partitions(direct, sql)
    assert [len(worker_of(part)) for part in found] == [1] * parts
    one_by_one = [row for part in reversed(found) for row in calve.rows(read(cluster.coordinator, part))]
    by_the_driver = direct.rows(sql)
    direct.query("UNSET direct_fetch")
    arrange = list if "ORDER" in sql else lambda rows: sorted(rows, key=repr)
    assert arrange(one_by_one) == arrange(by_the_driver) == arrange(direct.rows(sql))


def test_what_runs_on_the_coordinator_is_fetched_there(direct, db):
    for sql in ("SELECT 1", "SELECT count(*) FROM t", "SHOW TABLES", "EXPLAIN SELECT * FROM t"):
        assert list(map(worker_of, partitions(direct, sql))) == [[]]
    assert direct.rows("SELECT name FROM t WHERE id = ?", [7]) == [("row number 7",)]
    fill(db)
    assert list(map(worker_of, partitions(db, "SELECT * FROM t"))) == [[]]


def test_a_ticket_gives_its_own_part_once_and_nothing_else(cluster, direct):
    first, second = partitions(direct, "SELECT id FROM t")
    ticket, worker = endpoint(first).ticket, flight.FlightClient(endpoint(first).locations[0])
    with pytest.raises(flight.FlightUnauthenticatedError, match="not from a worker of this cluster"):
        worker.do_get(flight.Ticket(ticket.ticket[:-1] + b"\1")).read_all()
    with pytest.raises(pa.ArrowKeyError, match="no such part"):
        worker.do_get(endpoint(second).ticket).read_all()
    with pytest.raises(pa.ArrowInvalid, match="is for the worker"):
        Raw(cluster.coordinator.url).client.do_get(ticket).read_all()
    with pytest.raises(pa.ArrowInvalid, match="is for a coordinator"):
        worker.do_get(Raw(cluster.coordinator.url).submit("SELECT 1").endpoints[0].ticket).read_all()
    assert len(open_at_worker(first).read_all()) + len(open_at_worker(second).read_all()) == ROWS
    with pytest.raises(pa.ArrowKeyError, match="no such part"):
        open_at_worker(first).read_all()


@pytest.mark.parametrize("how", ["statement", "action", "client", "timeout", "idle"])
def test_a_query_that_is_stopped_ends_every_part_in_an_error(cluster, direct, how):
    mark, coordinator = new_name(), cluster.coordinator
    settings = {"timeout": "statement_timeout_in_seconds = 4", "idle": "direct_fetch_idle_timeout_in_seconds = 3"}
    if how in settings:
        direct.query(f"SET {settings[how]}")
    first, second = partitions(direct, f"{ENDLESS} -- {mark}")
    reader = open_at_worker(first)
    assert reader.read_chunk().data.num_rows > 0
    if how == "statement":
        [query] = [row[0] for row in direct.rows("SHOW QUERIES") if mark in repr(row)]
        direct.query(f"CANCEL QUERY '{query}'")
    elif how == "action":
        Raw(coordinator.url).act("CancelFlightInfo", field(1, second))
    elif how == "client":
        open_at_worker(second).cancel()
    assert outcome(coordinator, mark)["execution_status"] == ("failed" if how in settings else "cancelled")
    with pytest.raises(FAILURES, match="cancelled, timed out or failed"):
        drain(reader)
    until("the stages' end", lambda: not any(worker.counter("calve_worker_tasks") for worker in cluster.workers))
    with pytest.raises(pa.ArrowKeyError, match="no such part"):
        open_at_worker(second).read_all()


def test_a_failure_reaches_the_client(cluster, direct):
    with pytest.raises(FAILURES, match="division by zero"):
        partitions(direct, "SELECT 1 / (id - id) FROM t")
    mark = new_name()
    numbered = "SELECT row_number() OVER (ORDER BY t.id) n FROM t, t u WHERE u.id <= 10"
    [part] = partitions(direct, f"SELECT 1 / (n - 30000) FROM ({numbered}) -- {mark}")
    with pytest.raises(FAILURES, match="division by zero"):
        drain(open_at_worker(part))
    assert "division by zero" in outcome(cluster.coordinator, mark)["error_message"]


def test_privileges_and_policies_hold(guarded_cluster):
    server = guarded_cluster.coordinator
    with server.session(new_name()) as owner:
        fill(owner)
        owner.run("""
            CREATE ROW ACCESS POLICY few AS (n BIGINT) RETURNS BOOLEAN -> n < 3;
            ALTER TABLE t ADD ROW ACCESS POLICY few ON (id);
            CREATE TABLE other CLONE t;
        """)
        with server.sign_in(new_user(owner, "SELECT ON t"), PASSWORD, owner.database) as user:
            user.query("SET direct_fetch = true")
            [part] = partitions(user, "SELECT id FROM t")
            assert sorted(calve.rows(open_at_worker(part).read_all())) == [(1,), (2,)]
            assert user.rows("SELECT id FROM t ORDER BY id") == [(1,), (2,)]
            with pytest.raises(FAILURES, match="PermissionDenied"):
                partitions(user, "SELECT id FROM other")


def test_a_process_that_dies_breaks_the_stream_and_one_that_stops_finishes_it(tmp_path):
    with calve.cluster(tmp_path) as cluster, cluster.coordinator.session() as db:
        fill(db)
        with cluster.second_coordinator(tmp_path / "second.log") as second, second.session() as other:
            other.run("SET distribute = 'always';\nSET direct_fetch = true")
            parts = partitions(other, "SELECT id FROM t")
            other.connection.close()
            second.process.terminate()
            assert sum(len(open_at_worker(part).read_all()) for part in parts) == ROWS
            assert second.process.wait(60) == 0

        readers = [open_at_worker(part) for part in partitions(db, ENDLESS)]
        cluster.workers[0].process.kill()
        for reader in readers:
            with pytest.raises(FAILURES):
                drain(reader)
        # The dead worker is still listed, so this query runs twice.
        assert len(db.rows("SELECT id FROM t")) == ROWS
