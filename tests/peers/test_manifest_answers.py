"""`count`, `min` and `max` are taken from manifests only where a full scan would give the same."""

import random
import re
from dataclasses import replace

import pytest
from pyiceberg.conversions import to_bytes
from pyiceberg.types import LongType

from harness.generator import column
from places import plan_of


def tasks(db, sql):
    """How many files, or parts of files, the query reads."""
    return sum(map(int, re.findall(r"tasks=(\d+)", plan_of(db, sql))))


def check(db, sql, expected, reads):
    assert (db.rows(sql), tasks(db, sql)) == ([expected], reads), sql


def test_only_the_files_that_manifests_leave_in_doubt_are_read(db):
    db.query("""
        CREATE TABLE t (id INT, region STRING, note STRING, at TIMESTAMP_LTZ(6)) PARTITION BY (region)
        ICEBERG_VERSION = 3 ENABLE_ICEBERG_MERGE_ON_READ = TRUE
    """)
    long = "a text that is too long for a bound, "
    db.run(f"""
        INSERT INTO t VALUES (1, 'a', '{long}1', '2026-01-01'), (2, 'a', NULL, NULL), (3, 'a', '{long}3', NULL);
        INSERT INTO t VALUES (4, 'b', 'x', '2026-01-02'), (NULL, 'b', 'y', NULL), (6, 'b', 'z', NULL);
        INSERT INTO t VALUES (7, NULL, NULL, NULL), (9, NULL, NULL, NULL);
    """)
    check(db, "SELECT count(*), count(id), count(note), min(id), max(id) FROM t", (8, 7, 5, 1, 9), 0)
    check(db, "SELECT count(region), min(region), max(region) FROM t", (6, "a", "b"), 0)
    check(db, "SELECT count(*), max(x) FROM (SELECT id AS x FROM t WHERE region = 'b') s", (3, 6), 0)
    check(db, "SELECT count(*), min(id) FROM t WHERE id > 100", (0, None), 0)
    # The row without an id keeps its file from matching whole.
    check(db, "SELECT count(*), min(id), max(id) FROM t WHERE id > 0", (7, 1, 9), 1)
    check(db, "SELECT count(*), min(id), max(id) FROM t WHERE id > 1", (6, 2, 9), 2)
    check(db, "SELECT min(note) FROM t", (f"{long}1",), 1)
    check(db, "SELECT count(DISTINCT region) FROM t", (2,), 3)
    check(db, "SELECT count(*) FILTER (WHERE id > 2) FROM t", (5,), 3)
    db.query("SET timezone = 'Asia/Tokyo'")
    check(db, "SELECT hour(max(at)) FROM t", (9,), 0)

    db.query("DELETE FROM t WHERE id = 9")
    check(db, "SELECT min(id) FROM t", (1,), 0)
    check(db, "SELECT count(*), max(id) FROM t", (7, 7), 1)
    db.run("ALTER TABLE t ADD COLUMN size INT DEFAULT 50;\nINSERT INTO t (id, size) VALUES (10, 20)")
    check(db, "SELECT count(size), min(size), max(size) FROM t", (8, 20, 50), 3)
    db.query("SET pruning = false")
    check(db, "SELECT min(id) FROM t", (1,), 4)


def test_the_bounds_of_other_writers_are_no_values(place, new_table):
    table = new_table(column(1, "n", "long"))

    def file(values, lower, upper, **metrics):
        written = table.data([(value,) for value in values])
        bounds = {"lower_bounds": {1: to_bytes(LongType(), lower)}, "upper_bounds": {1: to_bytes(LongType(), upper)}}
        return replace(written, metrics=written.metrics | bounds | metrics)

    table.commit(file([5, 8], -100, 10), file([20, None], 20, 20), file([30, 40], 25, 1000))
    sql = f"SELECT %s FROM {place.scan(table)}"
    for calls, expected in {"count(n)": (5,), "min(n), max(n)": (5, 40)}.items():
        assert place.db.rows(sql % calls) == [expected]
    if place.s3 is None:
        assert [tasks(place.db, sql % call) for call in ("count(n)", "min(n)", "max(n)")] == [0, 1, 1]
    # Without its counts, a file may hold nothing but nulls.
    table.commit(file([None], 2000, 2000, null_value_counts={}), file([None], -2000, -2000, value_counts={}))
    assert place.db.rows(f"SELECT count(n), min(n), max(n) FROM {place.scan(table)}") == [(5, 5, 40)]
    table.commit(table.equality_deletes(["n"], [(5,), (40,)]))
    assert place.db.rows(f"SELECT count(*), count(n), min(n), max(n) FROM {place.scan(table)}") == [(6, 3, 8, 30)]


VALUES = {
    "k": ("INT", ["0", "1", "2"]),
    "i": ("INT", ["-2147483648", "-1", "0", "5", "6", "2147483647"]),
    "f": ("FLOAT", [f"'{it}'::FLOAT" for it in ("NaN", "-inf", "-0.0", "0.0", "0.1", "-2.5", "7")]),
    "d": ("NUMBER(9,2)", ["-1.28", "0", "1.28", "9999999.99"]),
    "s": ("STRING", ["''", "'a'", "'ab'", "'abc'", "'abd'", "'é'"]),
    "b": ("BOOLEAN", ["true", "false"]),
    "day": ("DATE", ["'1969-12-31'::DATE", "'1970-01-01'::DATE", "'2026-05-05'::DATE"]),
}
FILTERS = [
    "true",
    "k = 1",
    "k <> 1",
    "i >= 0",
    "i < 6 OR i IS NULL",
    "f > -1",
    "NOT f < 1",
    "s LIKE 'a%'",
    "b",
    "d > 0",
]
CHANGES = [
    "DELETE FROM t WHERE i = 5",
    "ALTER TABLE t ADD PARTITION FIELD s",
    "ALTER TABLE t SET TBLPROPERTIES ('write.metadata.metrics.default' = 'truncate(1)')",
    "ALTER TABLE t ALTER COLUMN f TYPE DOUBLE",
    "ALTER TABLE t ALTER COLUMN i TYPE BIGINT",
    "ALTER TABLE t SET TBLPROPERTIES ('write.metadata.metrics.column.d' = 'counts')",
    "UPDATE t SET d = NULL WHERE d = 0",
]


@pytest.mark.parametrize("seed", [1, 2])
def test_random_tables_give_what_a_full_scan_does(server, db, seed):
    dice = random.Random(seed)
    columns = ", ".join(f"{name} {kind}" for name, (kind, _) in VALUES.items())
    db.query(f"CREATE TABLE t ({columns}) PARTITION BY (k) ENABLE_ICEBERG_MERGE_ON_READ = TRUE")
    spared = 0
    with server.session(db.database) as oracle:
        oracle.query("SET pruning = false")
        for change in dice.sample(CHANGES, len(CHANGES)):
            # Few values in each file, so that its bounds decide much.
            choices = [dice.sample([*values, "NULL"], dice.choice([1, 2])) for _, values in VALUES.values()]
            rows = ", ".join(f"({', '.join(map(dice.choice, choices))})" for _ in range(4))
            db.run(f"INSERT INTO t VALUES {rows};\n{change}")
            for _ in range(6):
                calls = [f"{dice.choice(['count', 'min', 'max'])}({name})" for name in dice.sample([*VALUES], 2)]
                calls = [*calls, "count(*)"][: dice.randint(1, 3)]
                sql = f"SELECT {', '.join(calls)} FROM t WHERE {dice.choice(FILTERS)}"
                # As text, which tells the zeros apart and has NaN equal to itself.
                assert repr(db.rows(sql)) == repr(oracle.rows(sql)), sql
                spared += tasks(db, sql) == 0
    assert spared > 5
