"""The calls that Arrow's ODBC driver makes, and what it assumes of their answers."""

import math
from datetime import date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pytest
from drivers import FLAG, LONG, MAP, MASK, TEXT, TEXTS, Driver, told

from harness import calve
from people import PASSWORD, new_name, new_token, new_user

# What GetInfoCache takes each entry of GetSqlInfo for, without a check.
CASTS = {
    TEXT: [0, 1, 504, 513, 514, 529, 530, 531],
    FLAG: [3, 501, 502, 506, 515, 516, 518, 519, 520, 521, 523, 524, 527, 532, 537, 556, 563, 565, 566, 572],
    LONG: [503, 505, 507, *range(541, 556), *range(557, 563)],
    MASK: [522, 525, 526, 528, 533, 534, 538, 540, 564],
    TEXTS: [508, 509, 510, 511, 512],
    MAP: [517],
}
# A Saturday.
AT = "{ts '2026-01-31 09:30:15.5'}"
NUMERIC = {
    "ABS(-2)": 2,
    "ACOS(0.5)": math.acos(0.5),
    "ASIN(0.5)": math.asin(0.5),
    "ATAN(2)": math.atan(2),
    "ATAN2(1, 2)": math.atan2(1, 2),
    "CEILING(1.2)": 2,
    "COS(1)": math.cos(1),
    "COT(1)": 1 / math.tan(1),
    "DEGREES(1)": math.degrees(1),
    "EXP(1)": math.e,
    "FLOOR(-1.2)": -2,
    "LOG(100)": math.log(100),
    "LOG10(100)": 2,
    "MOD(-7, 3)": -1,
    "PI()": math.pi,
    "POWER(2, 10)": 1024,
    "RADIANS(180)": math.pi,
    "RAND()": pytest.approx(0.5, abs=0.5),
    "ROUND(1250, -2)": 1300,
    "SIGN(-3)": -1,
    "SIN(1)": math.sin(1),
    "SQRT(2)": math.sqrt(2),
    "TAN(1)": math.tan(1),
    "TRUNCATE(-1.59, 1)": Decimal("-1.5"),
}
STRING = {
    "ASCII('Ab')": 65,
    "BIT_LENGTH('é')": 16,
    "CHAR(65)": "A",
    "CHARACTER_LENGTH('é ')": 2,
    "CHAR_LENGTH('é ')": 2,
    "CONCAT('a', 'b')": "ab",
    "INSERT('abcd', 2, 2, 'X')": "aXd",
    "LCASE('Ab')": "ab",
    "LEFT('abc', 2)": "ab",
    "LENGTH(' é  ')": 2,
    "LOCATE('b', 'abab')": 2,
    "LOCATE('b', 'abab', 3)": 4,
    "LOCATE('x', 'abab')": 0,
    "LTRIM(' a ')": "a ",
    "OCTET_LENGTH('é')": 2,
    "POSITION('b' IN 'ab')": 2,
    "REPEAT('ab', 2)": "abab",
    "REPLACE('aba', 'a', 'x')": "xbx",
    "RIGHT('abc', 2)": "bc",
    "RTRIM(' a ')": " a",
    "SPACE(2)": "  ",
    "SUBSTRING('abcd', 2, 2)": "bc",
    "UCASE('Ab')": "AB",
}
SYSTEM = {"CONVERT('12', SQL_INTEGER)": 12, "DATABASE()": "main", "IFNULL(NULL, 2)": 2, "USER()": "admin"}
DATETIME = {
    f"DAYNAME({AT})": "Sat",
    f"DAYOFMONTH({AT})": 31,
    f"DAYOFWEEK({AT})": 7,
    "DAYOFWEEK({d '2026-02-01'})": 1,
    "DAYOFYEAR({d '2026-02-01'})": 32,
    f"EXTRACT(MINUTE FROM {AT})": 30,
    f"HOUR({AT})": 9,
    "MINUTE({t '09:30:15'})": 30,
    f"MONTH({AT})": 1,
    f"MONTHNAME({AT})": "Jan",
    "QUARTER({d '2026-04-01'})": 2,
    f"SECOND({AT})": 15,
    f"TIMESTAMPADD(SQL_TSI_HOUR, -10, {AT})": datetime(2026, 1, 30, 23, 30, 15, 500_000),
    f"TIMESTAMPDIFF(SQL_TSI_MONTH, {AT}, {{d '2026-04-01'}})": 3,
    f"WEEK({AT})": 5,
    f"YEAR({AT})": 2026,
}
CLOCK = {
    "CURDATE()": date,
    "CURRENT_DATE()": date,
    "CURTIME()": time,
    "CURRENT_TIME()": time,
    "NOW()": datetime,
    "CURRENT_TIMESTAMP()": datetime,
}
# The protocol's types for conversions, by their numbers.
CONVERTED = [
    *("BIGINT", "BINARY", "BIT", "CHAR", "DATE", "DECIMAL", "FLOAT", "INTEGER", "INTERVAL_DAY_TIME"),
    *("INTERVAL_YEAR_MONTH", "LONGVARBINARY", "LONGVARCHAR", "NUMERIC", "REAL", "SMALLINT", "TIME", "TIMESTAMP"),
    *("TINYINT", "VARBINARY", "VARCHAR"),
]


def connect(server, **properties):
    return Driver(server.url, {"calve-client": "odbc", **properties})


@pytest.fixture
def odbc(db, server):
    return connect(server, database=db.database)


def values(odbc, calls):
    [row] = odbc.rows("SELECT " + ", ".join(f"{{fn {call}}}" for call in calls))
    return dict(zip(calls, row, strict=True))


def test_sql_info_has_every_entry_in_the_type_that_it_is_taken_for(odbc, server):
    # A connection string need not say what the client is.
    for info in (odbc.sql_info(), Driver(server.url, {}).sql_info()):
        for member, names in CASTS.items():
            assert {name: info[name][0] for name in names} == dict.fromkeys(names, member)
        assert [info[name][1] for name in (503, 505, 507)] == [3, 0, 0]
    assert odbc.sql_info()[563] == (FLAG, False)
    with pytest.raises(pa.ArrowInvalid, match="calve-client is jdbc or odbc, not 'obdc'"):
        connect(server, **{"calve-client": "obdc"}).rows("SELECT 1")


@pytest.mark.parametrize(("entry", "expected"), [(509, NUMERIC), (510, STRING), (511, SYSTEM), (512, DATETIME)])
def test_each_listed_function_has_its_meaning(server, entry, expected):
    odbc = connect(server)
    tested = {call.split("(")[0] for call in [*expected, *(CLOCK if expected is DATETIME else ())]}
    assert set(odbc.sql_info()[entry][1]) - {"LOCATE_2"} == tested
    near = {call: pytest.approx(it) if isinstance(it, float) else it for call, it in expected.items()}
    assert values(odbc, expected) == near


def test_the_functions_of_the_clock(odbc):
    digits = {date: "DATE", time: "TIME", datetime: "TIMESTAMP"}
    same = ", ".join(
        f"{{fn {call}}}::{digits[kind]} = now()::TIMESTAMP::{digits[kind]}" for call, kind in CLOCK.items()
    )
    assert odbc.rows(f"SELECT {same}") == [(True,) * len(CLOCK)]
    kinds = {date: pa.types.is_date, time: pa.types.is_time, datetime: pa.types.is_timestamp}
    schema = odbc.submit("SELECT " + ", ".join(f"{{fn {call}}}" for call in CLOCK)).schema
    assert all(kinds[kind](column.type) for kind, column in zip(CLOCK.values(), schema, strict=True))


def test_every_interval_that_the_driver_offers(odbc):
    seconds = {"SECOND": 1, "MINUTE": 60, "HOUR": 3600, "DAY": 86400, "WEEK": 7 * 86400, "MONTH": 31 * 86400}
    seconds |= {"QUARTER": 90 * 86400, "YEAR": 365 * 86400, "FRAC_SECOND": 1}
    start = "{ts '2026-01-01 00:00:00'}"
    for unit, length in seconds.items():
        count = 10**9 if unit == "FRAC_SECOND" else 1
        end = f"{{fn TIMESTAMPADD(SQL_TSI_{unit}, {count}, {start})}}"
        calls = [f"TIMESTAMPDIFF(SQL_TSI_{it}, {start}, {end})" for it in (unit, "SECOND")]
        assert values(odbc, calls) == {calls[0]: count, calls[1]: length}


def test_every_listed_conversion_keeps_a_value(odbc):
    def sample(*types):
        texts = {"TIME": "09:30:00", "DATE": "2026-01-31", "TIMESTAMP": "2026-01-31 00:00:00"}
        if set(types) == {"TIME", "TIMESTAMP"}:
            return "2026-01-31 09:30:00", "09:30:00"
        return (next((texts[it] for it in types if it in texts), "1"),) * 2

    conversions = dict(odbc.sql_info()[517][1])
    assert len(conversions) == 18
    for source, targets in conversions.items():
        own, tests = CONVERTED[source], []
        for target in (CONVERTED[it] for it in targets):
            given, expected = sample(own, target)
            value = f"{{fn CONVERT('{given}', SQL_{own})}}"
            converted = f"{{fn CONVERT({value}, SQL_{target})}}"
            # Text has several spellings of one value.
            if "CHAR" in target:
                tests.append(f"{{fn CONVERT({converted}, SQL_{own})}} = {value}")
            else:
                tests.append(f"{converted} = {{fn CONVERT('{expected}', SQL_{target})}}")
        assert odbc.rows(f"SELECT {', '.join(tests)}") == [(True,) * len(tests)], own


def test_type_info_has_the_types_of_columns_in_the_order_that_is_read(odbc, db):
    types = odbc.metadata("CommandGetXdbcTypeInfo")
    text, number, flag = pa.string(), pa.int32(), pa.bool_()
    assert types.schema.types[:5] == [text, number, number, text, text]
    assert types.schema.types[5].value_type == text
    assert types.schema.types[6:] == [number, flag, number, flag, flag, flag, text, *[number] * 6]
    assert types["data_type"].to_pylist() == sorted(types["data_type"].to_pylist())

    names = types["type_name"].to_pylist()
    odbc.rows(f"CREATE TABLE t ({', '.join(f'c{n} {it}' + '(1)' * (it == 'FIXED') for n, it in enumerate(names))})")
    listed = [told(column, "TYPE_NAME")[0] for column in odbc.columns(db.database, None, "t")]
    assert listed == [name.replace("REAL", "FLOAT") for name in names]
    samples = {"BOOLEAN": "TRUE", "BINARY": "01", "FIXED": "01", "UUID": "0f8fad5b-d9cb-469f-a165-70867728950e"}
    samples |= {"TIME": "09:30:00", "DATE": "2026-01-31", "TIMESTAMP": "2026-01-31", "TIMESTAMPTZ": "2026-01-31"}
    literals = [
        f"{it['literal_prefix'] or ''}{samples.get(it['type_name'], 1)}{it['literal_suffix'] or ''}"
        for it in types.to_pylist()
    ]
    assert odbc.rows(f"INSERT INTO t VALUES ({', '.join(literals)})") == [(1,)]


def test_the_catalog_may_be_a_pattern(odbc, db, server):
    db.run("CREATE TABLE t (n INT, s STRING);\nCREATE VIEW v AS SELECT 1 AS n;")
    here = db.database
    both = [(here, "public", "t", "TABLE"), (here, "public", "v", "VIEW")]
    for catalog in (here, f"{here}%", here.replace("_", r"\_")):
        assert calve.rows(odbc.tables(catalog, "%", "%", ["TABLE", "VIEW", "SYSTEM TABLE"])) == both
    assert calve.rows(odbc.tables(here, types=["VIEW"])) == both[1:]
    assert odbc.tables(here[:-1] + "_").num_rows == 0
    # The driver crashes on a column without metadata.
    assert all(column.metadata for column in Driver(server.url, {}).columns(here))


def test_results_have_types_that_the_driver_reads(odbc, server):
    uuid = "0f8fad5b-d9cb-469f-a165-70867728950e"
    sql = f"""SELECT '{uuid}'::UUID, NULL::UUID, PARSE_JSON('{{"a": 1}}'), NULL, INTERVAL '1 day', X'01'::FIXED(1),
        TIME '01:02:03.5'::TIME, 1.25::DECIMAL(10,2)"""
    handle, prepared, _ = odbc.prepare(sql)
    for info in (odbc.submit(sql), odbc.execute(handle)):
        result = odbc.read(info)
        assert result.schema.equals(prepared, check_metadata=True)
        assert result.schema.types == [*[pa.string()] * 5, pa.binary(), pa.time64("ns"), pa.decimal128(10, 2)]
        assert calve.rows(result) == [
            (uuid, None, '{"a":1}', None, "1 days", b"\x01", time(1, 2, 3, 500_000), Decimal("1.25"))
        ]
    # The driver takes a decimal's digits from here alone, and any client is given them.
    plain = Driver(server.url, {}).submit(sql).schema
    assert told(plain.field(7), "TYPE_NAME", "PRECISION", "SCALE") == ("DECIMAL", "10", "2")
    assert plain.types[0] == pa.uuid()


def test_changes_go_through_the_query_path_and_run_once(odbc, db):
    odbc.rows("CREATE TABLE t (n INT)")
    handle = odbc.prepare("INSERT INTO t VALUES (1), (2)")[0]
    assert db.rows("SELECT count(*) FROM t") == [(0,)]
    for _ in range(2):
        assert calve.rows(odbc.read(odbc.execute(handle))) == [(2,)]
    for statement in ("BEGIN", "DELETE FROM t", "ROLLBACK"):
        odbc.rows(statement)
    assert db.rows("SELECT count(*) FROM t") == [(4,)]


def test_signing_in_with_a_catalog_and_a_schema(guarded):
    with guarded.session(new_name()) as admin:
        admin.query("CREATE SCHEMA eu")
        user = new_user(admin, "USAGE ON SCHEMA eu")
        token = new_token(admin, user)
    by_password, by_token = (connect(guarded, catalog=admin.database, schema="eu") for _ in range(2))
    by_password.sign_in(user, PASSWORD)
    by_token.use_token(token)
    for odbc in (by_password, by_token):
        assert odbc.rows("SELECT {fn USER()}, {fn DATABASE()}, current_schema()") == [(user, admin.database, "eu")]
        odbc.rows("USE SCHEMA public")
        assert odbc.rows("SELECT current_schema()") == [("public",)]
