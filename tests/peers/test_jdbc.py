"""The calls that Arrow's JDBC driver makes, by itself and for DBeaver, and what it assumes of their answers."""

import json
import urllib.request
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pytest
from drivers import FLAG, JDBC_AGENT, LONG, MAP, MASK, TEXT, TEXTS, Driver, told
from pyarrow import flight
from raw_flight import field, packed

from harness import calve
from harness.waiting import until
from people import PASSWORD, new_name, new_token, new_user

# What ArrowDatabaseMetadata casts each entry of GetSqlInfo to.
CASTS = {
    TEXT: [0, 1, 504, 513, 514, 529, 530, 531],
    FLAG: [3, 515, 516, 518, 519, 520, 521, 523, 524, 527, 532, 536, 537, 539, 556, 563, 565, 566, *range(572, 577)],
    LONG: [*range(541, 556), *range(557, 563)],
    MASK: [522, 525, 526, 528, 533, 534, 535, 538, 540, 564, 567],
    TEXTS: [508, 509, 510, 511, 512],
    MAP: [517],
}
KEYWORDS = {
    "ANALYZE": "EXPLAIN ANALYZE SELECT 1",
    "CLONE": "CREATE TABLE c CLONE t",
    "EXCLUDE": "SELECT * EXCLUDE (a) FROM t",
    "EXPLAIN": "EXPLAIN SELECT 1",
    "ICEBERG": "DROP ICEBERG TABLE c",
    "ILIKE": "SELECT 'a' ILIKE 'A'",
    "LIMIT": "SELECT 1 LIMIT 1",
    "MINUS": "SELECT 1 MINUS SELECT 2",
    "OFFSET": "SELECT 1 OFFSET 1",
    "PIVOT": "SELECT * FROM t PIVOT (sum(a) FOR b IN (2))",
    "QUALIFY": "SELECT a FROM t QUALIFY row_number() OVER (ORDER BY a) = 1",
    "REGEXP": "SELECT 'a' REGEXP 'a'",
    "RLIKE": "SELECT 'a' RLIKE 'a'",
    "SHOW": "SHOW TABLES",
    "UNDROP": "UNDROP TABLE c",
    "UNPIVOT": "SELECT * FROM t UNPIVOT (v FOR k IN (a, b))",
    "USE": "USE SCHEMA public",
}


class Jdbc(Driver):
    def __init__(self, url, agent=JDBC_AGENT, **properties):
        super().__init__(url, properties, agent)

    def run(self, sql, *rows):
        """Every statement is prepared, and is an update if it has no columns. Values are put into the parameters'
        types as they are, so a timestamp is its milliseconds whatever the unit."""
        handle, columns, parameters = self.prepare(sql)
        arrays = [pa.array([row[at] for row in rows], it.type) for at, it in enumerate(parameters)]
        values = pa.record_batch(arrays, schema=parameters)
        if not columns.names:
            result = self.update(handle, values)
        else:
            result = calve.rows(self.read(self.execute(self.bind(handle, pa.table(values)) if rows else handle)))
        assert self.act("ClosePreparedStatement", packed("ActionClosePreparedStatementRequest", field(1, handle))) == []
        return result

    def place(self):
        return self.run("SELECT current_database(), current_schema()")[0]

    def keys(self, kind, *names):
        return self.metadata(f"CommandGet{kind}", *(field(tag, it) for tag, it in enumerate(names, 1) if it))


@pytest.fixture
def jdbc(db, server):
    return Jdbc(server.url, database=db.database)


def millis(*parts):
    return round(datetime(*parts, tzinfo=UTC).timestamp() * 1000)


def test_sql_info_has_every_entry_in_the_type_that_it_is_cast_to(jdbc):
    info = jdbc.sql_info()
    for member, names in CASTS.items():
        assert {name: info[name][0] for name in names} == dict.fromkeys(names, member)
    assert [info[name][1] for name in (0, 3, 504, 513, 531)] == ["Calve", False, '"', "\\", "database"]
    # An older driver has no name for these, and fails.
    assert not {10, 11} & set(info)
    conversions = jdbc.metadata("CommandGetSqlInfo", field(1, 517)).schema.field("value").type.field(MAP).type
    assert (conversions.key_field.name, conversions.item_field.name) == ("key", "value")


def test_what_sql_info_claims_is_true(jdbc, db):
    info = {name: value for name, (_, value) in jdbc.sql_info().items()}
    jdbc.run("CREATE TABLE t AS SELECT 1 AS a, 2 AS b")
    assert info[508] == list(KEYWORDS)
    for statement in KEYWORDS.values():
        jdbc.run(statement)
    assert jdbc.run(f"CREATE TABLE {'n' * info[559]} (a{info[514]} INT)") == 0
    with pytest.raises(pa.ArrowInvalid, match="a name must have"):
        jdbc.run(f"CREATE TABLE {'n' * (info[559] + 1)} (a INT)")
    assert info[507] == 0
    assert jdbc.run("SELECT * FROM (VALUES (NULL), (1)) v (n) ORDER BY n") == [(1,), (None,)]
    assert jdbc.run("SELECT * FROM (VALUES (1), (NULL)) v (n) ORDER BY n DESC") == [(None,), (1,)]


def test_only_jdbc_is_told_that_there_are_no_transactions_and_sql_has_them_still(jdbc, db, server):
    assert [jdbc.sql_info()[name][1] for name in (562, 563, 564)] == [0, False, 0b1]
    assert [Driver(server.url, {}).sql_info()[name][1] for name in (562, 563, 564)] == [4, True, 0b10000]
    jdbc.run("CREATE TABLE t (n INT)")
    for end, kept in [("ROLLBACK", []), ("COMMIT", [(1,)])]:
        jdbc.run("BEGIN")
        assert jdbc.run("INSERT INTO t VALUES (?)", [1]) == 1
        assert (jdbc.run("SELECT n FROM t"), db.rows("SELECT n FROM t")) == ([(1,)], [])
        jdbc.run(end)
        assert db.rows("SELECT n FROM t") == kept


def test_dbeaver_browses_the_catalog(jdbc, db):
    db.run("""
        CREATE SCHEMA s_1;
        CREATE SCHEMA sx1;
        CREATE TABLE s_1.a_b (id BIGINT NOT NULL COMMENT 'the key', price DECIMAL(10,2), at TIMESTAMPTZ, s STRING,
            u UUID, v VARIANT, g GEOGRAPHY, tags ARRAY(STRING)) ICEBERG_VERSION = 3;
        CREATE TABLE s_1.axb (n INT);
        CREATE TABLE sx1.a_b (n INT);
        CREATE VIEW s_1.a AS SELECT price FROM s_1.a_b;
    """)
    here = db.database
    assert (here,) in calve.rows(jdbc.metadata("CommandGetCatalogs"))
    assert calve.rows(jdbc.metadata("CommandGetTableTypes")) == [("TABLE",), ("VIEW",)]
    schemas = jdbc.metadata("CommandGetDbSchemas", field(1, here), field(2, "%"))
    assert schemas["db_schema_name"].to_pylist() == ["public", "s_1", "sx1"]
    assert [row[2:] for row in calve.rows(jdbc.tables(here, r"s\_1", "%"))] == [
        ("a", "VIEW"),
        ("a_b", "TABLE"),
        ("axb", "TABLE"),
    ]
    # An empty name asks for the tables that have no such parent.
    assert jdbc.tables("").num_rows == jdbc.tables(here, "").num_rows == 0

    columns = jdbc.columns(here, r"s\_1", r"a\_b")
    assert [(it.name, it.nullable, *told(it, "TYPE_NAME", "PRECISION", "SCALE", "REMARKS")) for it in columns] == [
        ("id", False, "BIGINT", "19", "0", "the key"),
        ("price", True, "DECIMAL", "10", "2", None),
        ("at", True, "TIMESTAMPTZ", "26", "6", None),
        ("s", True, "STRING", None, None, None),
        ("u", True, "UUID", "16", None, None),
        ("v", True, "VARIANT", None, None, None),
        ("g", True, "GEOGRAPHY", None, None, None),
        ("tags", True, "ARRAY", None, None, None),
    ]
    assert told(columns[0], "CATALOG_NAME", "SCHEMA_NAME", "TABLE_NAME") == (here, "s_1", "a_b")
    assert [told(it, "TYPE_NAME", "SCALE") for it in jdbc.columns(here, r"s\_1", "a")] == [("DECIMAL", "2")]
    # The driver would show a remark as the column's label.
    result = jdbc.prepare("SELECT id, price FROM s_1.a_b")[1]
    assert [told(it, "PRECISION", "SCALE", "REMARKS") for it in result] == [("19", "0", None), ("10", "2", None)]


def test_identifier_fields_are_the_primary_key(jdbc, db, server):
    def create(name, key):
        inner = {"type": "struct", "fields": [{"id": 4, "name": "n", "type": "int", "required": True}]}
        columns = [
            {"id": id, "name": column, "type": kind, "required": True}
            for id, (column, kind) in enumerate([("a", "int"), ("b", "int"), ("c", inner)], 1)
        ]
        body = {"name": name, "schema": {"type": "struct", "fields": columns, "identifier-field-ids": key}}
        url = f"{server.http}/v1/{db.database}/namespaces/public/tables"
        request = urllib.request.Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).close()

    for name, key in [("t_1", [1, 2]), ("tx1", [2]), ("nested", [1, 4]), ("plain", [])]:
        create(name, key)
    here = db.database
    keys = jdbc.keys("PrimaryKeys", here, "public", "t_1")
    assert calve.rows(keys) == [(here, "public", "t_1", "a", "t_1_pk", 1), (here, "public", "t_1", "b", "t_1_pk", 2)]
    # The driver takes each column by its name, and refuses another type.
    assert keys.schema.names == [
        "catalog_name",
        "db_schema_name",
        "table_name",
        "column_name",
        "key_name",
        "key_sequence",
    ]
    assert keys.schema.types == [pa.string()] * 5 + [pa.int32()]
    assert jdbc.keys("PrimaryKeys", here, None, "%")["table_name"].to_pylist() == ["t_1", "t_1", "tx1"]
    assert jdbc.keys("PrimaryKeys", here, "other", "t_1").num_rows == 0
    names = [f"{side}_{part}_name" for side in ("pk", "fk") for part in ("catalog", "db_schema", "table", "column")]
    types = dict.fromkeys([*names, "fk_key_name", "pk_key_name"], pa.string())
    types |= {"key_sequence": pa.int32(), "update_rule": pa.uint8(), "delete_rule": pa.uint8()}
    for kind in ("ImportedKeys", "ExportedKeys", "CrossReference"):
        foreign = jdbc.keys(kind, here, "public", "t_1")
        assert (foreign.num_rows, {it.name: it.type for it in foreign.schema}) == (0, types)


@pytest.mark.parametrize(("agent", "named"), [(JDBC_AGENT, {}), ("grpc-java-netty/1.65.0", {"calve-client": "jdbc"})])
def test_bound_times_keep_their_values(db, server, agent, named):
    jdbc = Jdbc(server.url, agent, database=db.database, timeZone="Asia/Tokyo", **named)
    jdbc.run("CREATE TABLE t (n INT, at TIMESTAMP, zoned TIMESTAMPTZ, day DATE, clock TIME, price DECIMAL(5,2))")
    noon = millis(2026, 1, 31, 12, 0, 0, 250_000)
    row = [noon, noon, 20484, 3_600_500, Decimal("1.50")]
    assert jdbc.run("INSERT INTO t VALUES (?, ?, ?, ?, ?, ?)", [1, *row], [2, *row], [None] * 6) == 3
    at = datetime(2026, 1, 31, 12, 0, 0, 250_000)
    assert db.rows("SELECT * FROM t WHERE n = 1") == [
        (1, at, at.replace(hour=3, tzinfo=UTC), date(2026, 1, 31), time(1, 0, 0, 500_000), Decimal("1.50"))
    ]
    same = "at = ? AND zoned = ? AND day = ? AND clock = ? AND price = ?"
    assert jdbc.run(f"SELECT count(*) FROM t WHERE {same}", row) == [(2,)]
    assert jdbc.run(f"UPDATE t SET zoned = ? WHERE n = ? AND {same}", [noon + 1000, 2, *row]) == 1
    assert db.rows("SELECT zoned FROM t WHERE n = 2") == [(at.replace(hour=3, second=1, tzinfo=UTC),)]
    assert jdbc.run("DELETE FROM t WHERE n = ?", [2**32 + 1]) == 0
    with pytest.raises(pa.ArrowInvalid, match="4294967297"):
        jdbc.run("INSERT INTO t (n) VALUES (?)", [2**32 + 1])


def test_parameters_in_escapes_and_casts(jdbc):
    sql = "SELECT {fn LOCATE(?, ?)}, CAST(? AS INT) + 1, 'a_' LIKE ? {escape '!'}, 'ab' LIKE ? {escape '!'} {limit ?}"
    assert jdbc.run(sql, ["b", "ab", 4, "a!_", "a!_", 1]) == [(2, 5, True, False)]
    assert jdbc.run("SELECT {fn TIMESTAMPADD(SQL_TSI_DAY, CAST(? AS INT), {d '2026-01-31'})}", [1]) == [
        (date(2026, 2, 1),)
    ]
    with pytest.raises(pa.ArrowInvalid, match=r"\{call \.\.\.\}"):
        jdbc.run("{? = call p(?)}")


def test_variants_are_json_and_maps_have_the_names_that_java_looks_for(jdbc):
    jdbc.run("CREATE TABLE t (v VARIANT, m MAP(STRING, INT)) ICEBERG_VERSION = 3")
    assert jdbc.run("INSERT INTO t (v) VALUES (?)", ['{"a": [1]}'], [None]) == 2
    assert jdbc.run("SELECT v, v:a[0]::INT FROM t ORDER BY 2") == [('{"a":[1]}', 1), (None, None)]
    maps = jdbc.prepare("SELECT m, MAP {'a': 1} FROM t")[1].types
    assert [(it.key_field.name, it.item_field.name) for it in maps] == [("key", "value")] * 2


def test_properties_say_where_a_session_starts(db, server):
    here = db.database
    db.query("CREATE SCHEMA eu")
    jdbc = Jdbc(server.url, database=here.upper(), schema="eu", unknown="to the server")
    assert jdbc.place() == (here, "eu")
    jdbc.run("USE main.public")
    assert jdbc.place() == ("main", "public")

    # The driver sends `catalog` as an option, and again whenever a property of the connection changes.
    jdbc = Jdbc(server.url, schema="eu")
    for _ in range(2):
        assert jdbc.set_catalog(here)
        assert jdbc.place() == (here, "eu")
    assert not jdbc.set_catalog("absent")
    assert jdbc.act("CloseSession") == [b"\x08\x01"]
    with pytest.raises(flight.FlightUnauthenticatedError, match="closed"):
        jdbc.place()

    jdbc = Jdbc(server.url, database=here, schema="eu")
    assert jdbc.set_catalog("main")
    assert jdbc.place() == ("main", "public")
    for name in ("database", "schema", "timezone", "role"):
        with pytest.raises((pa.ArrowException, flight.FlightError), match="absent"):
            Jdbc(server.url, **{name: "absent"}).place()


def test_signing_in(guarded):
    with guarded.session(new_name()) as admin:
        user, role = new_user(admin), new_name()
        admin.run(f"CREATE ROLE {role};\nGRANT ROLE {role} TO USER {user};")
        token = new_token(admin, user)
    with pytest.raises(flight.FlightUnauthenticatedError):
        Jdbc(guarded.url).sign_in(user, "wrong")
    by_password, by_token = Jdbc(guarded.url, role=role), Jdbc(guarded.url, role=role)
    by_password.sign_in(user, PASSWORD)
    by_token.use_token(token)
    for jdbc in (by_password, by_token):
        assert jdbc.run("SELECT {fn USER()}, current_role()") == [(user, role)]
        jdbc.run("SET timezone = 'Asia/Tokyo'")
        assert jdbc.run("SELECT hour('2026-01-01 00:00:00Z'::TIMESTAMPTZ), current_role()") == [(9, role)]


def test_cancelling_drops_the_stream_and_stops_the_query(jdbc, db):
    sql = f"SELECT value AS {db.database} FROM range(1000000000000)"
    running = f"SHOW QUERIES LIKE '{sql}'"
    stream = jdbc.open(jdbc.execute(jdbc.prepare(sql)[0]))
    stream.read_chunk()
    assert len(db.rows(running)) == 1
    stream.cancel()
    until("the query's end", lambda: db.rows(running) == [])
    assert jdbc.run("SELECT 1") == [(1,)]
