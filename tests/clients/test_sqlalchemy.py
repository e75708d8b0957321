"""The SQLAlchemy dialect against a real server. These tests also run on SQLAlchemy 1.4 and 2.0."""

import datetime as dt
import math
import socket
import uuid
from decimal import Decimal

import pandas as pd
import polars as pl
import pytest
import sqlalchemy as sa
from sqlalchemy import orm
from sqlalchemy.dialects import registry

import calve
import calve.sqlalchemy as cs
import harness.calve

registry.register("calve", "calve.sqlalchemy", "CalveDialect")
since_2 = pytest.mark.skipif(sa.__version__ < "2", reason="SQLAlchemy 1.4 lacks it")
pytestmark = pytest.mark.filterwarnings("error::sqlalchemy.exc.SAWarning", "error::sqlalchemy.exc.SADeprecationWarning")

ODD = ["it's", 'a "b"', "back\\slash\\", "100%", "%s %(x)s %%", ":name ::x", "? $1", "--", "é\n", "select", "MiXed"]
ID = uuid.UUID("0191b7c2-1c3a-7e55-8a10-00000000abcd")
NOON = dt.datetime(2026, 1, 31, 12, 0, 1, 234567)


def address(server):
    return server.url.replace("grpc://", "calve://")


@pytest.fixture
def engine(server, con):
    made = sa.create_engine(f"{address(server)}/{con.adbc_current_catalog}", future=True)
    yield made
    made.dispose()


@pytest.fixture
def db(engine):
    with engine.connect() as connection:
        yield connection.execution_options(isolation_level="AUTOCOMMIT")


def run(con, *statements):
    for statement in statements:
        con.execute(statement).close()


def rows(con, query):
    with con.execute(query) as cursor:
        return cursor.fetchall()


def create(db, *columns, name="t", **options):
    table = sa.Table(name, sa.MetaData(), *columns, **options)
    table.create(db)
    return table


def reflect(db, name, **options):
    return sa.Table(name, sa.MetaData(), autoload_with=db, **options)


def inline(db, statement):
    return db.exec_driver_sql(str(statement.compile(db, compile_kwargs={"literal_binds": True})))


@pytest.fixture
def numbers(db):
    table = create(db, sa.Column("n", sa.Integer), sa.Column("s", sa.String))
    db.execute(table.insert(), [{"n": n, "s": f"row {n}"} for n in range(6)])
    return table


# Connecting


def test_a_folder_is_relative_or_absolute(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    relative = sa.create_engine("calve:///lake", future=True)
    with relative.begin() as connection:
        connection.exec_driver_sql("CREATE DATABASE shop")
        connection.exec_driver_sql("CREATE SCHEMA shop.sales")
        connection.exec_driver_sql("CREATE TABLE shop.sales.t AS SELECT 7 AS n")
    absolute = sa.create_engine(f"calve:///{tmp_path}/lake?database=shop&schema=sales", future=True)
    with absolute.connect() as connection:
        assert connection.scalar(sa.text("SELECT n FROM t")) == 7
    assert sa.inspect(absolute).default_schema_name == "sales"
    relative.dispose()
    absolute.dispose()


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("calve://127.0.0.1:1/main?warehouse=w", "no option warehouse"),
        ("calve://127.0.0.1:1/main?tls=maybe", "tls is true or false"),
        ("calve://127.0.0.1:1/main?schema=a&schema=b", "schema twice"),
        ("calve:///lake?tls=true", "folder has no option tls"),
        ("calve://", "give a folder or a server"),
    ],
)
def test_a_bad_url_is_refused(url, message):
    with pytest.raises(sa.exc.ArgumentError, match=message):
        sa.create_engine(url)


def test_tls_options_reach_the_module():
    url = sa.engine.make_url("calve://[::1]/shop?tls=true&tls_ca=ca.pem&token=abc")
    [target], options = cs.CalveDialect().create_connect_args(url)
    assert target == "grpc+tls://[::1]:50051"
    assert options == {"user": None, "password": None, "database": "shop", "tls_ca": "ca.pem", "token": "abc"}


def test_signing_in(guarded):
    with calve.connect(guarded.url, password=guarded.password) as admin:
        run(admin, "CREATE USER sa_user PASSWORD = 'p@ss/word 1'", "CREATE ROLE sa_role")
        run(admin, "GRANT ROLE sa_role TO USER sa_user")
    url = sa.engine.make_url(f"{address(guarded)}?role=sa_role".replace("//", "//sa_user:p%40ss%2Fword%201@"))
    engine = sa.create_engine(url, poolclass=sa.pool.NullPool)
    with engine.connect() as connection:
        assert connection.exec_driver_sql("SELECT CURRENT_USER(), CURRENT_ROLE()").one() == ("sa_user", "sa_role")
    with pytest.raises(sa.exc.OperationalError) as refused:
        sa.create_engine(url.set(password="not-the-one")).connect()
    assert "not-the-one" not in str(refused.value)


def test_a_server_that_is_down():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        with pytest.raises(sa.exc.OperationalError, match="cannot reach"):
            sa.create_engine(f"calve://127.0.0.1:{bound.getsockname()[1]}").connect()


def test_a_lost_server_invalidates_connections_and_pre_ping_replaces_them(server, tmp_path):
    with harness.calve.server("serve", "--warehouse", tmp_path / "lake", log=tmp_path / "log") as doomed:
        urls = iter([doomed.url, doomed.url, server.url])
        engine = sa.create_engine(address(doomed), creator=lambda: calve.connect(next(urls)), pool_pre_ping=True)
        other = sa.create_engine(address(doomed), creator=lambda: calve.connect(next(urls)))
        engine.connect().close()
        held = other.connect()
        doomed.process.kill()
        doomed.process.wait()
        with pytest.raises(sa.exc.OperationalError) as lost:
            held.exec_driver_sql("SELECT 1")
        assert lost.value.connection_invalidated
        held.close()
        with engine.connect() as connection:
            assert connection.exec_driver_sql("SELECT 1").scalar() == 1
        engine.dispose()


# Transactions


def test_commit_and_rollback(engine, con, numbers):
    with engine.connect() as connection:
        connection.execute(numbers.delete())
        assert rows(con, "SELECT count(*) FROM t") == [(6,)]
        connection.rollback()
        connection.execute(numbers.delete().where(numbers.c.n > 3))
        connection.commit()
        connection.execute(numbers.delete())
    assert rows(con, "SELECT count(*) FROM t") == [(4,)]


def test_autocommit_ends_with_its_connection(engine, con):
    run(con, "CREATE TABLE t (n INT)")
    with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        connection.exec_driver_sql("INSERT INTO t VALUES (1)")
    with engine.connect() as connection:
        connection.exec_driver_sql("INSERT INTO t VALUES (2)")
    always = sa.create_engine(engine.url, isolation_level="AUTOCOMMIT", future=True)
    for n in (3, 4):
        with always.connect() as connection:
            connection.exec_driver_sql("INSERT INTO t VALUES (?)", (n,))
    always.dispose()
    assert rows(con, "SELECT n FROM t ORDER BY n") == [(1,), (3,), (4,)]
    with engine.connect() as connection, pytest.raises(sa.exc.ArgumentError, match="SERIALIZABLE"):
        connection.execution_options(isolation_level="READ COMMITTED")


def test_a_conflict_can_be_tried_again(engine, con, numbers):
    with engine.connect() as connection:
        connection.execute(numbers.update().values(n=numbers.c.n + 1))
        run(con, "UPDATE t SET n = n + 10")
        with pytest.raises(sa.exc.OperationalError) as failed:
            connection.commit()
        assert isinstance(failed.value.orig, calve.ConflictError)
        connection.rollback()
        connection.execute(numbers.update().values(n=numbers.c.n + 1))
        connection.commit()
    assert rows(con, "SELECT min(n) FROM t") == [(11,)]


# Statements


def test_many_rows_are_one_statement_and_one_commit(db, con):
    table, sent = create(db, sa.Column("n", sa.BigInteger), sa.Column("s", sa.String)), []
    sa.event.listen(db, "before_cursor_execute", lambda *call: sent.append(call[2]))
    result = db.execute(table.insert(), [{"n": n, "s": None if n % 2 else "x"} for n in range(20_000)])
    assert (result.rowcount, result.returns_rows, len(sent)) == (20_000, False, 1)
    assert rows(con, "SELECT count(*), count(s), sum(n) FROM t") == [(20_000, 10_000, sum(range(20_000)))]
    assert rows(con, "SELECT count(*) FROM t$snapshots") == [(1,)]


def test_limit_offset_and_in(db, numbers):
    query = sa.select(numbers.c.n).order_by(numbers.c.n)
    assert db.scalars(query.limit(2).offset(1)).all() == [1, 2]
    assert db.scalars(query.offset(4)).all() == [4, 5]
    assert db.scalars(query.fetch(1).offset(2)).all() == [2]
    assert db.scalars(query.where(numbers.c.n.in_([]))).all() == []
    assert db.scalars(query.where(numbers.c.n.in_([1, 9]) | numbers.c.s.regexp_match("W 5", flags="i"))).all() == [1, 5]
    with pytest.raises(sa.exc.CompileError, match="FOR UPDATE"):
        db.execute(query.with_for_update())


def test_like_windows_and_with(db, numbers):
    doubled = sa.select((numbers.c.n * 2).label("n"), (numbers.c.s + "\\_%").label("s")).cte()
    db.execute(numbers.insert().from_select(["n", "s"], sa.select(doubled).where(doubled.c.n > 6)))
    query = sa.select(numbers.c.n).order_by(numbers.c.n)
    assert db.scalars(query.where(numbers.c.s.contains("4\\_%", autoescape=True))).all() == [8]
    pairs = sa.func.sum(numbers.c.n).over(order_by=numbers.c.n, rows=(-1, 0))
    assert db.scalars(query.with_only_columns(pairs)).all() == [0, 1, 3, 5, 7, 9, 13, 18]


def test_parameters_in_sums_and_date_parts(db, numbers):
    def share(weight):
        return sa.func.sum(sa.case((numbers.c.n > 2, weight), else_=0))

    assert db.execute(sa.select(share(1), share(0.5))).one() == (3, 1.5)
    later = sa.func.dateadd("day", 1, NOON)
    assert [db.scalar(sa.select(sa.func.date_part(part, later))) for part in ("month", "day")] == [2, 1]


def test_update_and_delete_count_their_rows(db, numbers):
    other = create(db, sa.Column("n", sa.Integer), name="other")
    db.execute(other.insert().values([{"n": 1}, {"n": 2}]))
    assert db.execute(numbers.update().where(numbers.c.n == other.c.n).values(s="joined")).rowcount == 2
    each = numbers.update().where(numbers.c.n == sa.bindparam("key"))
    assert db.execute(each, [{"key": 0, "s": "zero"}, {"key": 9, "s": "none"}]).rowcount == 1
    assert db.execute(numbers.delete().where(numbers.c.n > other.c.n + 1)).rowcount == 3
    assert db.scalars(sa.select(numbers.c.s).order_by(numbers.c.n)).all() == ["zero", "joined", "joined"]


def test_one_parameter_meets_columns_of_different_types(db, numbers):
    query = sa.text("SELECT n FROM t WHERE :x IS NULL OR n = :x OR n * 0.5 = :x ORDER BY n")
    found = [db.scalars(query, {"x": x}).all() for x in (2, Decimal("1.5"), None)]
    assert found == [[2, 4], [3], list(range(6))]


@since_2
def test_arithmetic_is_pythons(db, numbers):
    half = numbers.c.n // 2
    assert db.execute(sa.select(half, sa.func.count()).group_by(half).order_by(half)).all() == [(0, 2), (1, 2), (2, 2)]
    pairs = [(7, 2), (-7, 2), (7, -2), (2**62 + 3, 2), (9_999_999, 10_000_000)]
    assert db.execute(sa.select(*(sa.literal(a) // b for a, b in pairs))).one() == tuple(a // b for a, b in pairs)
    assert db.scalar(sa.select(sa.literal(7) / 2)) == Decimal("3.5")


def test_times_and_intervals(db):
    later = sa.literal(NOON) + dt.timedelta(days=1, microseconds=5)
    query = sa.select(later, later - sa.literal(NOON), -sa.literal(-1))
    expected = (NOON + dt.timedelta(days=1, microseconds=5), dt.timedelta(days=1, microseconds=5), 1)
    assert db.execute(query).one() == inline(db, query).one() == expected


def test_odd_text_and_names(db):
    names = [name for name in ODD if "%(" not in name] + ["top", "sample", "values"]
    table = create(db, *(sa.Column(name, sa.String, key=f"c{n}") for n, name in enumerate(names)), name="A b'%:c")
    db.execute(table.insert(), {f"c{n}": name for n, name in enumerate(names)})
    reflected = reflect(db, table.name)
    assert reflected.c.keys() == names
    assert list(db.execute(reflected.select()).one()) == names
    query = sa.select(*map(sa.literal, ODD))
    assert list(db.execute(query).one()) == list(inline(db, query).one()) == ODD
    assert db.execute(sa.text(r"SELECT '100%', 'a\:b', :x"), {"x": "\\"}).one() == ("100%", "a:b", "\\")


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([NOON, NOON.replace(tzinfo=dt.UTC)], "some of its timestamps have a zone"),
        ([dt.time(1, tzinfo=dt.UTC)], "cannot have a zone"),
        ([True, 1.5], "booleans"),
        ([object()], "cannot bind parameter 1"),
    ],
)
def test_what_cannot_be_bound_is_refused(db, con, values, message):
    run(con, "CREATE TABLE t (s STRING)")
    with pytest.raises(sa.exc.DataError, match=message):
        db.execute(sa.text("INSERT INTO t VALUES (:x)"), [{"x": value} for value in values])
    assert rows(con, "SELECT * FROM t") == []


def test_mixed_parameters_lose_nothing(db, con):
    run(con, "CREATE TABLE t (at TIMESTAMP(9), n DECIMAL(38,2)) ICEBERG_VERSION = 3")
    given = [(NOON.date(), 0.25), (NOON, 2**70), (pd.Timestamp("2026-01-01 00:00:00.000000001"), Decimal("1.01"))]
    db.exec_driver_sql("INSERT INTO t VALUES (?, ?)", given)
    assert rows(con, "SELECT * FROM t ORDER BY n") == [(dt.datetime(2026, 1, 31), 0.25), given[2], given[1]]


# Types

DEEP = cs.ARRAY(cs.OBJECT({'a, "b" (c)': cs.MAP(sa.Integer, cs.ARRAY(cs.ARRAY(cs.UUID))), "Not": cs.VARIANT}))
TYPED = {
    "yes": (sa.Boolean, "BOOLEAN", True),
    "small": (sa.SmallInteger, "INT", -3),
    "big": (sa.BigInteger, "BIGINT", -(2**63) + 1),
    "single": (sa.Float(24), "FLOAT", 0.5),
    "wide": (sa.Float, "DOUBLE", 1.2345678901234567e-300),
    "infinite": (cs.DOUBLE, "DOUBLE", math.inf),
    "exact": (sa.Numeric(38, 10), "DECIMAL(38,10)", Decimal("1234567890123456789012345678.0123456789")),
    "bare": (sa.Numeric, "DECIMAL(38,9)", Decimal("1.5")),
    "words": (sa.Unicode(3), "STRING", "it's é"),
    "choice": (sa.Enum("a", "b"), "STRING", "b"),
    "bytes": (sa.LargeBinary, "BINARY", b"\0'\xff"),
    "fixed": (cs.FIXED(2), "FIXED(2)", b"\0\xff"),
    "id": (cs.UUID, "UUID", ID),
    "day": (sa.Date, "DATE", dt.date(1, 2, 3)),
    "clock": (sa.Time, "TIME", NOON.time()),
    "naive": (sa.DateTime, "TIMESTAMP_NTZ(6)", NOON),
    "aware": (sa.DateTime(True), "TIMESTAMP_LTZ(6)", NOON.replace(tzinfo=dt.timezone(dt.timedelta(hours=2)))),
    "nanos": (cs.TIMESTAMP(precision=9), "TIMESTAMP_NTZ(9)", pd.Timestamp("2026-01-01 00:00:00.000000001")),
    "doc": (sa.JSON, "VARIANT", {"a": [1, 0.1, None, "it's"], "b": {}}),
    "grid": (sa.ARRAY(sa.Integer, dimensions=2), "ARRAY(ARRAY(INT))", [[1, None], []]),
    "counts": (cs.MAP(sa.String, sa.Integer), "MAP(STRING, INT)", {"k": 1, "l": None}),
    "empty": (cs.MAP(sa.Date, sa.Integer), "MAP(DATE, INT)", {}),
    "deep": (
        DEEP,
        'ARRAY(OBJECT("a, ""b"" (c)" MAP(INT, ARRAY(ARRAY(UUID))), "Not" VARIANT))',
        [{'a, "b" (c)': {1: [[ID], None]}, "Not": {"x": "y"}}, None],
    ),
    "place": (cs.GEOMETRY("EPSG:3857"), "GEOMETRY('EPSG:3857')", bytes.fromhex("0101000000" + "000000000000f03f" * 2)),
}


def test_each_type_keeps_its_values(db, con):
    table = create(db, sa.Column("n", sa.Integer), *(sa.Column(name, of) for name, (of, _, _) in TYPED.items()))
    assert [row[1] for row in rows(con, "DESCRIBE t")][1:] == [text for _, text, _ in TYPED.values()]
    values, nulls = {name: value for name, (_, _, value) in TYPED.items()}, dict.fromkeys(TYPED)
    db.execute(table.insert(), [{"n": 0, **values}, {"n": 1, **nulls}])
    inline(db, table.insert().values(n=2, **values))
    reflected = reflect(db, "t")
    db.execute(reflected.insert(), {"n": 3, **values})
    expected = [{"n": n, **(nulls if n == 1 else values)} for n in range(4)]
    for query in (table.select().order_by("n"), reflected.select().order_by("n")):
        assert [dict(row) for row in db.execute(query).mappings()] == expected


def test_parts_of_nested_values(db):
    point = cs.OBJECT({"it's": sa.Integer, "tags": cs.ARRAY(sa.String), "by": cs.MAP(sa.String, sa.Date)})
    table = create(db, sa.Column("o", point), sa.Column("v", cs.VARIANT))
    db.execute(table.insert(), {"o": {"it's": 1, "tags": ["a"], "by": {"k": NOON.date()}}, "v": {'a."b': [{"c": 5}]}})
    o, v = table.c
    parts = [o["it's"] + 1, o["tags"][1], o["by"]["k"], v['a."b'][0], v['a."b', 0, "c"].as_integer()]
    assert db.execute(sa.select(*parts)).one() == (2, "a", NOON.date(), {"c": 5}, 5)
    with pytest.raises(sa.exc.ProgrammingError, match="no such field"):
        db.execute(table.insert(), {"o": {"misspelt": 1}})


def test_variants_are_decoded_in_textual_queries_too(db):
    wide = {f"key {n}": [n * 1000, "x" * n] for n in range(300)}
    assert db.scalar(sa.select(sa.literal([wide, list(range(300))], cs.VARIANT))) == [wide, list(range(300))]
    scalars = {
        "TRUE": True,
        "-70000": -70000,
        "-5000000000": -5000000000,
        "1.5e300": 1.5e300,
        "0.5::FLOAT": 0.5,
        "-1.25": -1.25,
        "0.12345678901234567890123456789012345678": Decimal("0.12345678901234567890123456789012345678"),
        "DATE '1969-12-31'": dt.date(1969, 12, 31),
        f"TIME '{NOON.time()}'": NOON.time(),
        f"TIMESTAMP '{NOON}'": NOON,
        f"TIMESTAMPTZ '{NOON}'": NOON.replace(tzinfo=dt.UTC),
        f"'{NOON}891'::TIMESTAMP(9)": NOON,
        "X'00ff'": b"\0\xff",
        f"UUID '{ID}'": ID,
    }
    found = db.exec_driver_sql(f"SELECT {', '.join(f'TO_VARIANT({sql})' for sql in scalars)}").one()
    assert list(found) == list(scalars.values())


@since_2
def test_sqlalchemys_own_uuid(db, con):
    table = create(db, sa.Column("a", sa.Uuid), sa.Column("b", sa.Uuid(False)), sa.Column("c", sa.Uuid(True, False)))
    db.execute(table.insert(), {"a": ID, "b": str(ID), "c": ID})
    assert db.execute(table.select().where(table.c.a.in_([ID]))).one() == (ID, str(ID), ID)
    assert [row[1] for row in rows(con, "DESCRIBE t")] == ["UUID", "UUID", "STRING"]


# Reflection and DDL


def test_each_kind_of_object_is_listed(db, con):
    run(con, 'CREATE SCHEMA "Odd.one"', 'CREATE TABLE "Odd.one".a_b (n INT)', 'CREATE TABLE "Odd.one"."a%b" (s STRING)')
    run(
        con, "CREATE TABLE \"EVENTS\" (n INT) COMMENT = 'all of them'", "CREATE VIEW v COMMENT = 'few' AS SELECT 1 AS n"
    )
    run(con, "CREATE MATERIALIZED VIEW m AS SELECT n FROM events")
    create(db, sa.Column("n", sa.Integer), name="scratch", prefixes=["TEMPORARY"])
    inspector = sa.inspect(db)
    odd, _ = schemas = inspector.get_schema_names()
    assert schemas == ["Odd.one", "public"]
    assert sorted(inspector.get_table_names(odd)) == ["a%b", "a_b"]
    assert reflect(db, "a%b", schema=odd).c.keys() == ["s"]
    assert inspector.get_table_names() == inspector.get_table_names(f"{db.engine.url.database}.public") == ["EVENTS"]
    assert inspector.get_view_names() == ["v"]
    assert db.dialect.get_materialized_view_names(db) == ["m"]
    assert inspector.get_temp_table_names() == ["scratch"]
    assert [inspector.get_view_definition(name) for name in "vm"] == ["SELECT 1 AS n", "SELECT n FROM events"]
    comments = {"EVENTS": "all of them", "events": "all of them", "v": "few", "m": None, "scratch": None}
    assert {name: reflect(db, name).comment for name in comments} == comments
    assert all(map(inspector.has_table, comments))
    assert not any([inspector.has_table("Events"), inspector.has_table("v", "absent"), inspector.has_table("v", "a.b")])
    assert [db.dialect.has_schema(db, name) for name in ("public", "absent")] == [True, False]
    with pytest.raises(sa.exc.NoSuchTableError):
        reflect(db, "absent")


def test_a_reflected_table_is_created_the_same(db, con):
    run(
        con,
        """CREATE TABLE t (
          id BIGINT NOT NULL COMMENT 'it''s 100%, :a', ts TIMESTAMP_LTZ(9), "Re gion" STRING DEFAULT 'a,''b) COMMENT',
          price DECIMAL(9,2) DEFAULT -1.50, raw BINARY DEFAULT X'00', nothing UNKNOWN,
          g GEOGRAPHY('EPSG:4269', 'karney'),
          o OBJECT("not" INT NOT NULL DEFAULT 3 COMMENT 'x)',
            "1" MAP(OBJECT(k UUID), ARRAY(FIXED(3) NOT NULL) NOT NULL))
        ) PARTITION BY (DAY(ts), BUCKET(16, id) AS b, "Re gion") CLUSTER BY (id DESC, price) ICEBERG_VERSION = 3
        TARGET_FILE_SIZE = '16MB' ENABLE_DATA_COMPACTION = FALSE TBLPROPERTIES ('a' = 'b''c') COMMENT = 'a;\\b'""",
        "CREATE SCHEMA other",
    )
    table = reflect(db, "t")
    assert table.dialect_options["calve"]["partition_by"] == ["DAY(ts)", "BUCKET(16, id) AS b", '"Re gion"']
    assert (table.c.id.nullable, table.c.id.comment, table.comment) == (False, "it's 100%, :a", "a;\\b")
    assert table.c.o.type.fields[0][2:] == (False, "3", "x)")
    table.to_metadata(sa.MetaData(), schema="other").create(db)
    assert rows(con, "SHOW CREATE TABLE other.t") == rows(con, "SHOW CREATE TABLE t")


def test_a_default_with_a_colon_survives_reflection(db, con):
    run(con, "CREATE TABLE t (s STRING DEFAULT 'a :b \\:c %(d)s') ICEBERG_VERSION = 3", "CREATE SCHEMA other")
    reflect(db, "t").to_metadata(sa.MetaData(), schema="other").create(db)
    assert rows(con, "SHOW CREATE TABLE other.t") == rows(con, "SHOW CREATE TABLE t")


def test_layout_options_and_defaults(db, con):
    region = sa.Column("Region", sa.String, server_default="it's")
    layout = {"calve_partition_by": ["Region", "BUCKET(4, id)"], "calve_cluster_by": sa.desc(sa.column("id"))}
    table = create(db, sa.Column("id", sa.Integer), region, **layout)
    [(ddl,)] = rows(con, "SHOW CREATE TABLE t")
    assert 'PARTITION BY ("Region", BUCKET(4, id))\nCLUSTER BY (id DESC)\nICEBERG_VERSION = 3' in ddl
    assert db.execute(table.insert(), [{}, {}]).rowcount == 2
    assert db.execute(table.select()).all() == [(None, "it's")] * 2
    with pytest.raises(sa.exc.ArgumentError, match="calve_sort_by"):
        sa.Table("u", sa.MetaData(), calve_sort_by="id")


def test_keys_checks_and_indexes_are_left_out_with_a_warning(db):
    columns = [
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("parent", sa.Integer, sa.ForeignKey("t.id"), sa.CheckConstraint("parent > 0"), index=True),
        sa.Column("code", sa.String, unique=True),
    ]
    with pytest.warns(cs.NotEnforcedWarning) as warned:
        table = create(db, *columns)
    for what in (
        "PRIMARY KEY (id)",
        "FOREIGN KEY (parent)",
        "CHECK (parent > 0)",
        "UNIQUE (code)",
        "INDEX ix_t_parent",
    ):
        assert sum(what in str(warning.message) for warning in warned) == 1
    with pytest.raises(sa.exc.SQLAlchemyError, match="id"):
        db.execute(table.insert(), {"code": "no id"})
    table.drop(db)
    assert not sa.inspect(db).has_table("t")


@pytest.mark.parametrize(
    ("column", "name"),
    [
        (sa.Column("n", sa.Integer, primary_key=True, autoincrement=True), "autoincrement"),
        (sa.Column("n", sa.Integer, sa.Identity()), "Identity"),
        (sa.Column("n", sa.Integer, sa.Sequence("s")), "Sequence"),
        (sa.Column("n", sa.Integer, sa.Computed("1")), "Computed"),
        (sa.Column("n", sa.Interval), "INTERVAL"),
        (sa.Column("n", sa.Time(timezone=True)), "TIME WITH TIME ZONE"),
    ],
)
def test_what_calve_cannot_do_for_a_column_is_refused(column, name):
    with pytest.raises(sa.exc.CompileError, match=f"Calve has no {name}"):
        sa.schema.CreateTable(sa.Table("t", sa.MetaData(), column)).compile(dialect=cs.CalveDialect())


# What is built on SQLAlchemy


def test_the_orm(engine):
    class User(orm.declarative_base()):
        __tablename__ = "users"
        id = sa.Column(cs.UUID, primary_key=True, default=uuid.uuid4)
        name = sa.Column(sa.String)

    with pytest.warns(cs.NotEnforcedWarning, match="PRIMARY KEY"):
        User.metadata.create_all(engine)
    with orm.Session(engine, future=True) as session:
        ann, bob = User(name="Ann"), User(name="Bob")
        session.add_all([ann, bob])
        session.commit()
        ann.name = "Anne"
        session.delete(bob)
        session.commit()
        assert session.execute(sa.select(User.id, User.name)).all() == [(ann.id, "Anne")]


def test_pandas_and_polars(engine, con):
    moments = pd.to_datetime([NOON, None])
    frame = pd.DataFrame({"n": [2**60 + 1, 2], "X %": [0.1, None], "s": ["it's", None], "at": moments, "ok": True})
    frame["zoned"] = moments.tz_localize("UTC")
    with pytest.warns(cs.NotEnforcedWarning, match="INDEX"):
        assert frame.to_sql("t", engine) == 2
    assert rows(con, "SELECT count(*) FROM t$snapshots") == [(1,)]
    frame.to_sql("t", engine, index=False, if_exists="replace")
    found = pd.read_sql_table("t", engine)
    pd.testing.assert_frame_equal(found, frame, check_dtype=False)
    frame.to_sql("t", engine, index=False, if_exists="append", method="multi")
    query = "SELECT n, PARSE_JSON('[1]') AS v FROM t WHERE s LIKE 'it%' AND n > ?"
    assert pd.read_sql(query, engine, params=(5,)).to_dict("records") == [{"n": 2**60 + 1, "v": [1]}] * 2
    assert pl.read_database("SELECT n, at FROM t ORDER BY n DESC LIMIT 1", engine).rows() == [(2**60 + 1, NOON)]
