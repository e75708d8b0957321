"""Joins give DuckDB's answers in whatever order they run, and their keys spare the scans beneath them."""

import random
import re
from collections import Counter

import pyarrow as pa
import pytest

from harness.calve import rows
from people import new_name
from places import plan_of, total

SEEDS = range(3)
QUERIES = 25
SIZES = {"a": 6, "b": 40, "c": 300, "d": 2000, "e": 0}
NUMBERS = ("id", "k", "far", "v")


def table(rng, name, size):
    """Every table has the same column names, which must never be taken for each other."""

    def some(values):
        return [None if rng.random() < 0.1 else value for value in values]

    keys = [rng.randrange(max(size, 30)) for _ in range(size)]
    columns = {
        "id": pa.array(range(size), pa.int64()),
        "k": pa.array(some(keys), pa.int32() if name in "ac" else pa.int64()),
        "far": pa.array(some(rng.randrange(max(size, 30)) * 10**12 for _ in keys), pa.int64()),
        "v": pa.array(some(rng.randrange(-5, 20) for _ in keys), pa.int64()),
        "s": pa.array(some(f"text of the key {key}" for key in keys), pa.string()),
    }
    return pa.table(columns)


@pytest.fixture(scope="module")
def tables():
    rng = random.Random(0)
    return {name: table(rng, name, size) for name, size in SIZES.items()}


@pytest.fixture(scope="module", params=["server", "cluster"])
def loaded(request, tables):
    server = request.getfixturevalue(request.param)
    with getattr(server, "coordinator", server).session(new_name()) as db:
        for name, data in tables.items():
            key = "INT" if name in "ac" else "BIGINT"
            db.query(f"CREATE TABLE {name} (id BIGINT, k {key}, far BIGINT, v BIGINT, s STRING)")
            for part in data.to_batches(max(len(data) // 3, 1)):
                db.append(name, pa.table(part))
        db.query("SET distribute = 'always'")
        yield db


def source(rng):
    name = rng.choices(list(SIZES), [3, 5, 5, 5, 0.3])[0]
    forms = [
        f"(SELECT * FROM {name} WHERE v {rng.choice(['<', '>', '<>'])} {rng.randrange(15)})",
        f"(SELECT min(id) AS id, k, max(far) AS far, count(v) AS v, min(s) AS s FROM {name} GROUP BY k)",
        f"(SELECT id, k, far, count(*) OVER (PARTITION BY k) AS v, s FROM {name})",
        f"(SELECT * FROM {name} ORDER BY id DESC LIMIT 20)",
        f"(SELECT * FROM {name} UNION ALL SELECT v, id, far, k, s FROM a)",
    ]
    return name if rng.random() < 0.6 else rng.choice(forms)


def equality(rng, one, other):
    own, theirs = rng.choice([("id", "k"), ("k", "id"), ("id", "id"), ("k", "k"), ("far", "far"), ("s", "s")])
    return f"{one}.{own} = {other}.{theirs}"


def query(rng):
    names = [f"t{n}" for n in range(rng.randint(2, 6))]
    text = f"{source(rng)} t0"
    for at, name in enumerate(names[1:], start=1):
        on = [equality(rng, name, rng.choice(names[:at])) for _ in range(rng.choice([1, 1, 1, 1, 2]))]
        if rng.random() < 0.25:
            on.append(f"{name}.v{rng.choice(['', ' + 1'])} >= {rng.choice(names[:at])}.v")
        kind = rng.choices(["", "LEFT", "RIGHT", "FULL"], [9, 2, 1, 1])[0]
        text += f" {kind} JOIN {source(rng)} {name} ON {' AND '.join(on)}"
    conditions = [
        f"{rng.choice(names)}.id < {rng.randrange(50)}",
        f"{rng.choice(['', 'NOT'])} EXISTS (FROM_ {source(rng)} u WHERE {equality(rng, 'u', rng.choice(names))})",
        f"{rng.choice(names)}.k IN (SELECT id FROM {source(rng)} u)",
        f"{rng.choice(names)}.k IS NULL",
    ]
    where = " AND ".join(["TRUE", *(it.replace("FROM_", "SELECT 1 FROM") for it in conditions if rng.random() < 0.2)])
    columns = list(dict.fromkeys(f"{rng.choice(names)}.{rng.choice(NUMBERS)}" for _ in range(3)))
    listed = ", ".join(f"{column} AS c{n}" for n, column in enumerate(columns))
    order = ", ".join(
        f"{column} {rng.choice(['ASC', 'DESC'])} NULLS {rng.choice(['FIRST', 'LAST'])}" for column in columns
    )
    return rng.choice(
        [
            f"SELECT {listed} FROM {text} WHERE {where}",
            f"SELECT {listed} FROM {text} WHERE {where} ORDER BY {order} LIMIT 5",
            f"SELECT {listed}, count(*) AS n FROM {text} WHERE {where} GROUP BY {', '.join(columns)}",
            f"SELECT count(*) FROM {text} WHERE {where}",
        ]
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_random_joins_give_duckdbs_answers(loaded, duck, tables, seed):
    rng, with_rows = random.Random(seed), 0
    with duck.cursor() as cursor:
        # With it, DuckDB at times applies a join's keys beneath a LIMIT.
        cursor.execute("PRAGMA disable_optimizer")
        for name, data in tables.items():
            cursor.from_arrow(data).create_view("arrow_rows")
            cursor.execute(f"CREATE TEMP TABLE {name} AS FROM arrow_rows")
        for text in (query(rng) for _ in range(QUERIES)):
            expected = rows(cursor.execute(text).to_arrow_table())
            assert Counter(loaded.rows(text)) == Counter(expected), text
            with_rows += expected not in ([], [(0,)])
    assert with_rows > QUERIES / 3


def test_more_tables_than_are_searched_are_joined_without_a_cross_join(loaded):
    names = [f"t{n}" for n in range(14)]
    keys = " AND ".join(f"{name}.id = {names[n // 2]}.id" for n, name in enumerate(names[1:]))
    listed = ", ".join(f"{'cbd'[n % 3]} {name}" for n, name in enumerate(reversed(names)))
    text = f"SELECT count(*) FROM {listed} WHERE {keys}"
    assert loaded.rows(text) == [(SIZES["b"],)]
    assert "CrossJoin" not in plan_of(loaded, text)


def test_the_selective_join_runs_first_however_the_query_is_written(db):
    db.run("""
        CREATE TABLE sales AS SELECT value % 100 AS shop, value % 5000 AS item FROM range(20000);
        CREATE TABLE visits AS SELECT value % 100 AS shop FROM range(10000);
        CREATE TABLE items AS SELECT value AS item, value % 1000 AS brand FROM range(5000);
    """)
    text = "SELECT count(*) FROM visits JOIN sales USING (shop) JOIN items USING (item) WHERE brand = 7"
    assert db.rows(text) == [(2000,)]
    assert re.findall(r"on=\[\((\w+)@", plan_of(db, text)) == ["shop", "item"]


def scanned(db, text, name):
    """The rows that the scan of one table gave, and the tasks that it skipped."""
    lines = [line for line in plan_of(db, text, analyze=True).splitlines() if f".{name}, columns" in line]
    return tuple(total(" ".join(lines), rf"{counter}=(\d+)") for counter in ("output_rows", "tasks_skipped"))


@pytest.mark.parametrize("key", ["day", "name"])
def test_a_joins_keys_skip_files_unopened(place, key):
    db = place.db
    db.run("""
        CREATE TABLE facts PARTITION BY (day) AS
          SELECT value % 10 AS day, 'day ' || (value % 10) AS name, value AS n FROM range(1000);
        CREATE TABLE days AS SELECT value AS day, 'day ' || value AS name, value IN (2, 7) AS is_free FROM range(10);
    """)
    text = f"SELECT count(n) FROM facts JOIN days USING ({key}) WHERE is_free"
    assert db.rows(text) == [(200,)]
    assert scanned(db, text, "facts") == (200, 8)


def test_keys_reach_a_scan_in_another_stage(cluster_db):
    cluster_db.run("""
        CREATE TABLE lines PARTITION BY (part) AS SELECT value % 4 AS part, value AS id FROM range(3000);
        CREATE TABLE orders AS SELECT value * 100 AS id FROM range(40);
    """)
    text = "SELECT count(*) FROM orders o WHERE NOT EXISTS (SELECT 1 FROM lines l WHERE l.id = o.id)"
    assert cluster_db.rows(text) == [(10,)]
    assert "NetworkShuffle" in plan_of(cluster_db, text)
    assert scanned(cluster_db, text, "lines") == (30, 0)


def test_a_group_that_a_join_drops_is_not_computed_from_some_of_its_rows(place):
    """The file with only group 2 is skipped. What is left of that group in the other would sum to zero."""
    place.db.run("""
        CREATE TABLE parts (k BIGINT, n BIGINT);
        INSERT INTO parts SELECT IFF(value = 0, 2, value + 2), IFF(value = 0, 0, 5) FROM range(-1, 200);
        INSERT INTO parts VALUES (2, 5);
        CREATE TABLE wanted AS SELECT value AS k FROM range(1, 190) WHERE value <> 2;
    """)
    sums = "SELECT k, 10 / sum(n) AS share FROM parts GROUP BY k"
    assert place.db.rows(f"SELECT count(*), sum(share) FROM wanted JOIN ({sums}) s USING (k)") == [(188, 376)]
