"""Queries give DuckDB's answers, in one process and spread over workers, and filters skip what they can."""

import datetime
import decimal
import json
import random
import re
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import duckdb
import pyarrow as pa
import pytest
from adbc_driver_flightsql import dbapi

from harness import calve

QUERIES = [
    *(
        f"SELECT a.id, a.k, b.id, b.k FROM {left} a {kind} JOIN {right} b ON a.k = b.k AND a.id % 7 = b.id % 7"
        for kind in ("INNER", "LEFT", "RIGHT", "FULL")
        for left, right in (("big", "small"), ("small", "big"))
    ),
    "SELECT a.id, b.id FROM small a FULL JOIN small b ON a.k < b.k - 35",
    "SELECT a.id, count(b.id) FROM small a LEFT JOIN big b ON a.k > b.k + 20 GROUP BY 1",
    "SELECT count(*), sum(a.k * b.k) FROM small a, big b",
    "SELECT id FROM big WHERE k IN (SELECT k FROM small WHERE id < 10)",
    "SELECT id FROM big WHERE k NOT IN (SELECT k FROM small)",
    "SELECT id FROM big WHERE k NOT IN (SELECT k FROM small WHERE k > 5)",
    "SELECT id FROM small WHERE k NOT IN (SELECT k FROM big WHERE k > 5)",
    "SELECT id FROM small a WHERE NOT EXISTS (SELECT 1 FROM big b WHERE a.k = b.k AND b.id < 50)",
    "SELECT id FROM small a WHERE id < 3 OR EXISTS (SELECT 1 FROM big b WHERE a.k = b.k AND b.id < 50)",
    "SELECT id, (SELECT count(*) FROM big b WHERE a.k = b.k) FROM small a",
    "SELECT id FROM big WHERE n > (SELECT max(n) FROM small)",
    "SELECT a.id, t.top FROM small a, LATERAL (SELECT max(id) AS top FROM big b WHERE b.k = a.k) t",
    "SELECT s, count(*), count(DISTINCT k), sum(n), min(ts), max(day), median(id * 2) FROM big GROUP BY s",
    "SELECT count(DISTINCT s), count(DISTINCT k), sum(DISTINCT k), bool_or(k = 3), bit_xor(id) FROM big",
    "SELECT s, k % 3, count(*), grouping(s) FROM big GROUP BY ROLLUP (s, k % 3)",
    "SELECT k, sum(id) FILTER (WHERE s LIKE 'a%') FROM big GROUP BY ALL HAVING count(*) > 70",
    "SELECT k, string_agg(s, ',' ORDER BY id), array_agg(id ORDER BY id DESC) FROM small GROUP BY k",
    "SELECT min(k), max(id), min(ts) FROM big WHERE s <> 'a'",
    "SELECT max(id), min(k + 1), count(s), max(id) FILTER (WHERE k = 1) FROM big",
    "SELECT min(id), max(id + 1), max(CASE WHEN id > 2500 THEN k END) FROM big",
    *(
        sql.format(f"small {kind} JOIN (SELECT id + 30 AS id, k AS j FROM small) a USING (id)")
        for kind in ("INNER", "LEFT", "RIGHT", "FULL")
        for sql in ("SELECT * FROM {}", "SELECT id, j FROM {} WHERE id > 9 ORDER BY id", "SELECT j FROM {} ORDER BY id")
    ),
    "SELECT id % 2, count(*) FROM small NATURAL FULL JOIN (SELECT id * 2 AS id FROM small) a GROUP BY id % 2",
    "SELECT * FROM (SELECT id FROM small) a FULL JOIN (SELECT -id AS id FROM small) b USING (id) JOIN big USING (id)",
    "SELECT a.id, b.id FROM small a JOIN small b ON a.k IS NOT DISTINCT FROM b.k AND a.s IS NOT DISTINCT FROM b.s",
    "SELECT id FROM small WHERE id > 30 AND NOT k IS DISTINCT FROM NULL AND id < 50 OR id = 3",
    "SELECT id FROM small WHERE k NOT IN (1, 2) OR k NOT IN (3, 4)",
    "SELECT id, k IN (1, 2, 5, 6) AND k IN (3, 4, 7, 8), NOT s ~ '.*' FROM small",
    "SELECT id FROM big WHERE k IN (1, 2, 3, 4) AND k NOT IN (2, NULL, 7, 8)",
    "SELECT id FROM small a WHERE 0 IN (SELECT count(*) FROM small b WHERE b.k = a.id)",
    "SELECT id FROM small a WHERE EXISTS (SELECT max(id) FROM small b WHERE b.k = a.id)",
    "SELECT id FROM small a WHERE EXISTS (SELECT 1 FROM small b WHERE b.k = a.id HAVING count(*) < 2)",
    "SELECT id FROM small a WHERE NOT EXISTS (SELECT 1 FROM small b WHERE b.k = a.id HAVING count(*) > 1)",
    "SELECT id, (SELECT 7 FROM small b WHERE b.k = a.id HAVING count(*) < 2) FROM small a",
    "SELECT count(k), sum(k) FROM big GROUP BY GROUPING SETS (())",
    "SELECT day + INTERVAL '36 hours', day - INTERVAL '1 second' FROM small WHERE ts < '1969-12-28 23:00'",
    "SELECT id FROM small WHERE round(n::DOUBLE / 10) IN (0, 1, 2, 3, 4)",
    "SELECT k FROM big EXCEPT ALL SELECT k FROM small",
    "SELECT k, s FROM big INTERSECT ALL SELECT k, s FROM small",
    "SELECT id FROM big WHERE id < 3 OR k NOT IN (SELECT k FROM small)",
    "SELECT id FROM big WHERE id < 3 OR k NOT IN (SELECT k FROM small WHERE k > 5)",
    "SELECT id FROM big WHERE id < 3 OR k NOT IN (SELECT k FROM small WHERE k > 99)",
    "SELECT id FROM big WHERE (k IN (SELECT k FROM small)) IS NULL",
    "SELECT id FROM big WHERE NOT (k IN (SELECT k FROM small WHERE k > 5))",
    "SELECT id FROM big a WHERE k NOT IN (SELECT k FROM small b WHERE a.s = b.s)",
    "SELECT id FROM big WHERE k <> 0 AND id / k > 100",
    "SELECT id FROM big WHERE NOT (k = 0 OR id / k > 100)",
    "SELECT sum(k - (SELECT min(k) FROM small)) FROM big JOIN (SELECT 1) ON id > (SELECT max(id) FROM small)",
    "SELECT id, (SELECT k FROM small WHERE id < 0) FROM small WHERE id < (SELECT (SELECT count(*) FROM small) / 2)",
    "SELECT id, sum(k) FILTER (WHERE k > 9) OVER (ORDER BY id) FROM big",
    "SELECT a.id, b.id FROM small a JOIN big b ON a.k IS NOT DISTINCT FROM b.k WHERE a.id < 12",
    "SELECT k FROM big ORDER BY k NULLS FIRST LIMIT 400",
    "SELECT k, count(*) FROM big GROUP BY k ORDER BY k DESC NULLS LAST LIMIT 3",
    "SELECT DISTINCT s, k FROM big",
    "SELECT DISTINCT k + 1, upper(s) AS u FROM big ORDER BY k + 1 DESC NULLS LAST, upper(s) LIMIT 9",
    "SELECT DISTINCT ON (k) k, id FROM big ORDER BY k, id DESC",
    "SELECT id, rank() OVER (PARTITION BY s ORDER BY k), lag(k) OVER (PARTITION BY s ORDER BY id) FROM big",
    "SELECT id, sum(k) OVER (ORDER BY id ROWS BETWEEN 3 PRECEDING AND 1 FOLLOWING), count(*) OVER () FROM big",
    # Without a frame, Snowflake's LAST_VALUE and NTH_VALUE see the whole partition, and DuckDB's the rows so far.
    "SELECT id, last_value(k IGNORE NULLS) OVER (ORDER BY id ROWS UNBOUNDED PRECEDING) FROM small",
    "SELECT id, lag(k) OVER (ORDER BY id), lag(k) OVER (ORDER BY id DESC) FROM big",
    "SELECT id, nth_value(k, 2) OVER (ORDER BY id ROWS UNBOUNDED PRECEDING), first_value(k) OVER (ORDER BY id DESC) "
    "FROM big",
    "SELECT id, lag(k, 2, -1) OVER (PARTITION BY s ORDER BY id), ntile(4) OVER (ORDER BY id) FROM big",
    "SELECT id, count(DISTINCT k) OVER (PARTITION BY s) FROM big",
    "SELECT id, count(*) OVER (ORDER BY ts RANGE BETWEEN INTERVAL '1 hour' PRECEDING AND CURRENT ROW) FROM big",
    "SELECT id, k FROM big QUALIFY row_number() OVER (PARTITION BY k ORDER BY id DESC) <= 2",
    "SELECT k FROM big UNION SELECT id FROM small",
    "SELECT k, s FROM big UNION ALL SELECT k, s FROM small UNION ALL SELECT 1, 'one'",
    "SELECT k FROM big EXCEPT SELECT k FROM small",
    "SELECT k, s FROM big INTERSECT SELECT k, s FROM small",
    "SELECT id, k FROM big ORDER BY k DESC NULLS LAST, id LIMIT 20 OFFSET 5",
    "SELECT count(*) FROM (SELECT k FROM big LIMIT 1234)",
    "SELECT count(*) FROM (SELECT k FROM big WHERE k > 3 LIMIT 100 OFFSET 50)",
    "SELECT count(*) FROM (SELECT DISTINCT k FROM big LIMIT 11)",
    "SELECT a.id, b.id FROM (SELECT * FROM big ORDER BY id LIMIT 30) a JOIN small b USING (k)",
    "SELECT count(*) FROM (SELECT id FROM big LIMIT 10) a, (SELECT id FROM small LIMIT 3) b",
    "WITH t AS (SELECT k, count(*) AS c FROM big GROUP BY k) SELECT a.k, b.k FROM t a JOIN t b ON a.c = b.c + 1",
    "WITH RECURSIVE r(i) AS (SELECT 0::BIGINT UNION ALL SELECT id + 1 FROM r JOIN small ON id = i) SELECT i FROM r",
    "SELECT id, unnest([k, id]) FROM small",
    "SELECT s, count(*) FROM big JOIN generate_series(1, 5) AS g(k) USING (k) GROUP BY s",
    "SELECT id, label FROM big JOIN (VALUES (1, 'one'), (2, 'two')) AS v(k, label) USING (k)",
    "SELECT id, upper(s) || '!', n * 2 - 1, k / 4, CASE WHEN k > 9 THEN s END, extract(year FROM ts) FROM small",
    "SELECT id FROM big WHERE s ILIKE 'A%' AND day < ts + INTERVAL '1 day'",
]

COLUMNS = "id BIGINT NOT NULL, k INT, s STRING, n DECIMAL(9, 2), ts TIMESTAMP, day DATE"
EPOCH = datetime.datetime(1970, 1, 1)
WORDS = ["", "a", "ab", "abc", "b", "é", "éa", "z%"]


def table(ids, rng):
    def column(value, arrow_type):
        return pa.array([None if rng.random() < 0.1 else value(i) for i in ids], arrow_type)

    return pa.table(
        {
            "id": pa.array(ids, pa.int64()),
            "k": column(lambda _: rng.randrange(-5, 40), pa.int32()),
            "s": column(lambda _: rng.choice(WORDS), pa.string()),
            "n": column(lambda _: decimal.Decimal(rng.randrange(-300, 300)) / 100, pa.decimal128(9, 2)),
            "ts": column(lambda i: EPOCH + datetime.timedelta(minutes=3 * i - 4500), pa.timestamp("us")),
            "day": column(lambda i: (EPOCH + datetime.timedelta(days=i // 40 - 35)).date(), pa.date32()),
        }
    )


LAYOUTS = {
    "big": "",
    "by_time": "PARTITION BY (DAY(ts), MONTH(day))",
    "by_value": "PARTITION BY (BUCKET(3, k), TRUNCATE(1, s))",
    "by_range": "PARTITION BY (TRUNCATE(10, k), TRUNCATE(200, n))",
}


@pytest.fixture(scope="module")
def engines(server, cluster):
    """The same rows, in several files, in DuckDB and in a session of each kind."""
    rng = random.Random(7)
    parts = [table(range(start, start + 1000), rng) for start in (0, 1000, 2000)]
    small = table(range(60), rng)
    with ExitStack() as stack:
        reference = stack.enter_context(duckdb.connect())
        # DuckDB 1.5 sometimes filters an Arrow table by a join's keys beneath a LIMIT, which then keeps other rows.
        reference.execute("SET disabled_optimizers = 'join_filter_pushdown'")
        reference.register("big", pa.concat_tables(parts))
        reference.register("small", small)
        sessions = {
            "serve": stack.enter_context(server.session("queries")),
            "spread": stack.enter_context(cluster.coordinator.session("queries")),
        }
        for session in sessions.values():
            session.query(f"CREATE TABLE small ({COLUMNS})")
            session.append("small", small[:30])
            session.append("small", small[30:])
            for name, layout in LAYOUTS.items():
                session.query(f"CREATE TABLE {name} ({COLUMNS}) {layout}")
                for part in parts:
                    session.append(name, part)
        sessions["spread"].query("SET distribute = 'always'")
        sessions["auto"] = stack.enter_context(cluster.coordinator.session("queries"))
        yield reference, sessions


def bag(rows):
    return Counter(tuple(tuple(v) if isinstance(v, list) else v for v in row) for row in rows)


@pytest.mark.parametrize("sql", QUERIES)
def test_a_query_gives_duckdbs_rows(engines, sql):
    reference, sessions = engines
    expected = reference.execute(sql).fetchall()
    for name, session in sessions.items():
        rows = session.rows(sql)
        assert rows == expected if " OFFSET 5" in sql else bag(rows) == bag(expected), name


def condition(rng, depth):
    if depth > 0:
        left, right = condition(rng, depth - 1), condition(rng, rng.randrange(depth))
        return rng.choice([f"({left} AND {right})", f"({left} OR {right})", f"(NOT {left})"])
    column, literal = rng.choice(
        [
            ("k", lambda: rng.choice([rng.randrange(-12, 45), rng.randrange(-120, 450) / 10])),
            ("n", lambda: rng.randrange(-3200, 3200) / rng.choice([100, 1000])),
            ("s", lambda: f"'{rng.choice(WORDS)}'"),
            ("ts", lambda: f"TIMESTAMP '{EPOCH + datetime.timedelta(hours=12 * rng.randrange(-7, 7))}'"),
            ("ts::DATE", lambda: f"DATE '{(EPOCH + datetime.timedelta(days=rng.randrange(-4, 4))).date()}'"),
            ("day", lambda: f"TIMESTAMP '{EPOCH + datetime.timedelta(hours=12 * rng.randrange(-75, 75))}'"),
        ]
    )
    negation = rng.choice(["", "NOT "])
    return rng.choice(
        [
            *[f"({column} {rng.choice(['=', '<>', '<', '<=', '>', '>='])} {literal()})"] * 4,
            f"({column} {negation}IN ({', '.join(str(literal()) for _ in range(rng.randrange(1, 6)))}))",
            f"({column} {negation}BETWEEN {literal()} AND {literal()})",
            f"({column} IS {negation}NULL)",
            f"(s {negation}LIKE '{rng.choice(WORDS)}{rng.choice(['%', '_', ''])}')",
        ]
    )


def test_pruning_never_changes_an_answer(engines):
    reference, sessions = engines
    rng = random.Random(11)
    for _ in range(60):
        where = condition(rng, rng.randrange(3))
        [expected] = reference.execute(f"SELECT count(id), sum(id) FROM big WHERE {where}").fetchall()
        sql = " UNION ALL ".join(f"SELECT count(id), sum(id) FROM {name} WHERE {where}" for name in LAYOUTS)
        assert sessions["serve"].rows(sql) == [expected] * len(LAYOUTS), where


def explain(session, sql):
    return "\n".join(line for (line,) in session.rows(f"EXPLAIN ANALYZE {sql}"))


@pytest.mark.parametrize(
    ("where", "manifests", "files"),
    [
        ("id = 7", "3 kept/0 skipped", "1 kept/2 skipped"),
        ("ts::DATE = '2024-01-02'", "1 kept/2 skipped", "1 kept/2 skipped"),
        ("ts >= '2024-01-02' AND who.name LIKE 'c%'", "2 kept/1 skipped", "1 kept/2 skipped"),
        ("id = (SELECT max(id) FROM t)", "3 kept/0 skipped", "1 kept/2 skipped"),
        ("id = 7 OR length(who.name) = 9", "3 kept/0 skipped", "3 kept/0 skipped"),
    ],
)
def test_explain_counts_the_manifests_and_files_skipped(db, where, manifests, files):
    db.query("CREATE TABLE t (id INT, ts TIMESTAMPTZ, who OBJECT(name STRING)) PARTITION BY (DAY(ts))")
    for day, name in enumerate("abc", start=1):
        db.query(f"INSERT INTO t VALUES ({day * 7}, '2024-01-0{day} 10:00:00', {{'name': '{name}'}})")
    assert f"manifests={manifests}, files={files}" in explain(db, f"SELECT id FROM t WHERE {where}")


def test_a_bucket_prunes_where_bounds_cannot(db):
    db.query("CREATE TABLE t PARTITION BY (BUCKET(8, id)) AS SELECT value AS id FROM generate_series(1, 1000)")
    assert "files=1 kept/7 skipped" in explain(db, "SELECT id FROM t WHERE id = 500")


@pytest.mark.parametrize("where", ["id = 300000", "ts = 300000::TIMESTAMPTZ", "x = 300000", "s = '0300000'"])
def test_row_groups_and_pages_are_skipped(db, where):
    columns = "value AS id, value::TIMESTAMPTZ AS ts, value::DOUBLE AS x, lpad(value::STRING, 7, '0') AS s"
    column = where.split()[0]
    db.query(f"CREATE TABLE t AS SELECT {column} FROM (SELECT {columns} FROM generate_series(1, 400000)) ORDER BY 1")
    [scan] = [line for line in explain(db, f"SELECT * FROM t WHERE {where}").splitlines() if "ScanExec" in line]
    figures = {name: int(value) for name, value in re.findall(r"(\w+)=(\d+)\b", scan)}
    assert (figures["row_groups_kept"], figures["row_groups_skipped"]) == (1, 1), scan
    assert figures["pages_skipped"] > 0, scan
    assert figures["output_rows"] < 30000, scan


def test_explain_names_what_each_worker_read(engines, cluster):
    plan = explain(engines[1]["spread"], "SELECT s, count(*) FROM by_value GROUP BY s")
    for worker in cluster.workers:
        assert re.search(rf"worker {worker.url.removeprefix('grpc://')}, bytes_read=[1-9]", plan), plan


def test_a_plan_in_the_history_has_the_rows_and_time_of_the_workers(cluster_db):
    cluster_db.run("SET distribute = 'always';\nCREATE TABLE t AS SELECT value AS id FROM generate_series(1, 5000)")
    cluster_db.query("INSERT INTO t SELECT id + 5000 FROM t")
    assert cluster_db.rows("SELECT id % 2, count(*) FROM t GROUP BY 1 ORDER BY 1") == [(0, 5000), (1, 5000)]
    steps = f"""information_schema.query_plans WHERE query_id IN
        (SELECT query_id FROM information_schema.query_plans WHERE table_name = '{cluster_db.database}.public.t')"""
    assert cluster_db.rows(f"SELECT row_count FROM {steps} AND operator = 'Scan' ORDER BY 1") == [(5000,), (10000,)]
    assert cluster_db.rows(f"SELECT min(compute_time) > 0 FROM {steps} AND operator = 'Aggregate'") == [(True,)]
    assert cluster_db.rows(f"SELECT count(DISTINCT query_id) FROM {steps} AND tasks > 0") == [(2,)]


def test_information_schema_loads_only_the_tables_that_a_query_needs(tmp_path):
    def rows(sql):
        with calve.server("serve", "--warehouse", tmp_path / "w", log=tmp_path / "log") as it, it.session() as db:
            return db.rows(sql)

    rows("CREATE TABLE good AS SELECT 1 AS id")
    rows("CREATE TABLE broken (id INT)")
    [(information,)] = rows("SELECT SYSTEM$GET_ICEBERG_TABLE_INFORMATION('broken')")
    Path(json.loads(information)["metadataLocation"].removeprefix("file://")).unlink()
    asked = """SELECT (SELECT count(table_name) FROM information_schema.tables),
        (SELECT sum(row_count) FROM information_schema.tables WHERE upper(table_name) LIKE 'G%'),
        (SELECT max(column_name) FROM information_schema.columns WHERE table_name IN ('good', 'other')),
        (SELECT count(data_files) FROM information_schema.table_health WHERE table_schema = 'other')"""
    assert rows(asked) == [(2, 1, "id", 0)]
    with pytest.raises(dbapi.Error, match=r"metadata\.json"):
        rows("SELECT row_count FROM information_schema.tables")


@pytest.mark.parametrize("damage", ["missing", "truncated", "zeroed"])
def test_a_damaged_data_file_is_named_and_nothing_is_committed(db, damage):
    db.query("CREATE TABLE t AS SELECT value AS id FROM generate_series(1, 5000)")
    [file] = Path(db.metadata_location("t").removeprefix("file://")).parents[1].glob("data/*.parquet")
    content = file.read_bytes()
    file.unlink()
    if damage != "missing":
        file.write_bytes(content[:-100] if damage == "truncated" else content[:4] + bytes(200) + content[204:])
    with pytest.raises(dbapi.Error, match=file.name):
        db.query("CREATE TABLE copy AS SELECT * FROM t")
    assert db.rows("SELECT table_name FROM information_schema.tables") == [("t",)]


@pytest.mark.parametrize(
    ("start", "link"),
    [("SELECT id FROM t WHERE id = 0", " OR id = {}"), ("SELECT id", " + {}"), ("SELECT 0", " UNION ALL SELECT {}")],
)
def test_long_chains_run_up_to_a_limit_and_are_refused_past_it(cluster_db, start, link):
    def chain(length):
        return start + "".join(link.format(n) for n in range(length)) + (" FROM t" if "+" in link else "")

    cluster_db.query("CREATE TABLE t AS SELECT 5 AS id")
    assert cluster_db.rows(chain(300))
    with pytest.raises(dbapi.Error, match="chains more than"):
        cluster_db.query(chain(100_000))
