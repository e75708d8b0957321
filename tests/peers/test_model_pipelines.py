"""Random changes, rollbacks and compaction. Streams must rebuild their table, and derived tables equal their queries.

DuckDB answers the queries, over the rows of a model in Python. `CALVE_MODEL_SEEDS=10-20` plays those seeds.
"""

import random
from collections import Counter
from decimal import Decimal

import pyarrow as pa
import pytest
from histories import SEEDS

QUERIES = {
    "projected": "SELECT k, n * 2 AS twice, upper(s) AS s FROM a WHERE n % 3 <> 0",
    "united": "SELECT k, n FROM a UNION ALL SELECT k, n FROM b WHERE n > 5 UNION ALL SELECT k, n FROM a",
    "joined": "SELECT a.k, a.n, b.s FROM a JOIN b ON a.k = b.k",
    "left_joined": "SELECT a.k, a.n, b.n AS m FROM a LEFT JOIN b ON a.k = b.k AND a.n < b.n",
    "right_joined": "SELECT a.s, b.k FROM a RIGHT JOIN b ON a.k = b.k",
    "fully_joined": "SELECT a.k, b.k AS j, a.n + b.n AS n FROM a FULL JOIN b ON a.k = b.k",
    "self_joined": "SELECT x.k, y.s FROM a x JOIN a y ON x.n = y.k",
    "unmatched": "SELECT k, s FROM a WHERE NOT EXISTS (SELECT 1 FROM b WHERE b.k = a.k)",
    "added_up": "SELECT k, count(*) AS c, sum(n) AS total, min(n) AS low, max(s) AS high FROM a GROUP BY k",
    "only_sums": "SELECT s, sum(n) AS total, sum(d) AS exact FROM a GROUP BY s",
    "grouped": "SELECT s, k % 2 AS odd, count(DISTINCT n) AS c FROM a GROUP BY s, k % 2 HAVING count(*) > 1",
    "keyless": "SELECT count(*) AS c FROM a GROUP BY k",
    "join_total": "SELECT b.s, count(a.n) AS c, sum(a.d) AS total FROM b LEFT JOIN a ON a.k = b.k GROUP BY b.s",
    "total_join": "SELECT b.n, t.top FROM b JOIN (SELECT k, max(n) AS top FROM a GROUP BY k) t ON t.k = b.k",
    "distinct_rows": "SELECT DISTINCT k, s FROM a",
    "ranked": (
        "SELECT k, n, rank() OVER (PARTITION BY k ORDER BY n NULLS LAST) AS r, sum(n) OVER (PARTITION BY k) AS t FROM a"
    ),
    "numbered": (
        "SELECT k, row_number() OVER w AS r, count(n) OVER w AS c"
        " FROM a WINDOW w AS (PARTITION BY k ORDER BY s NULLS LAST)"
    ),
    "latest": "SELECT k, n FROM a QUALIFY row_number() OVER (PARTITION BY k ORDER BY n DESC NULLS LAST) = 1",
}
CHAINED = "SELECT t.k, t.c, count(*) AS pairs FROM added_up t JOIN joined j ON t.k = j.k GROUP BY t.k, t.c"
COLUMNS = {"k": pa.int64(), "n": pa.int64(), "s": pa.string(), "d": pa.decimal128(9, 2)}


def literal(value):
    return "NULL" if value is None else f"'{value}'" if isinstance(value, str) else str(value)


class Model:
    def __init__(self, db, seed):
        self.db, self.chance, self.rows = db, random.Random(seed), {"a": [], "b": []}
        # Each table's tags, with its rows at each.
        self.saved = {"a": [], "b": []}

    def row(self):
        pick = self.chance.choice
        values = (pick(range(8)), pick(range(-2, 10)), pick("xyz"), Decimal(pick(range(-3, 4))) / 4)
        return tuple(None if self.chance.random() < 0.12 else value for value in values)

    def change(self, table):
        run, old, key = self.db.query, self.rows[table], self.chance.randrange(8)
        match self.chance.choice(["insert"] * 3 + ["delete", "delete some", "update", "move", "same", "merge"]):
            case "insert":
                new = [self.row() for _ in range(self.chance.randint(1, 6))] * self.chance.choice([1, 1, 2])
                values = ", ".join(f"({', '.join(map(literal, row))})" for row in new)
                run(f"INSERT INTO {table} VALUES {values}")
                self.rows[table] = old + new
            case "delete":
                run(f"DELETE FROM {table} WHERE k = {key}")
                self.rows[table] = [row for row in old if row[0] != key]
            case "delete some":
                run(f"DELETE FROM {table} WHERE n = {key} OR n IS NULL")
                self.rows[table] = [row for row in old if row[1] not in (key, None)]
            case "update":
                run(f"UPDATE {table} SET n = {key}, s = NULL WHERE k <= 2")
                self.rows[table] = [
                    (k, key, None, d) if k is not None and k <= 2 else (k, n, s, d) for k, n, s, d in old
                ]
            case "move":
                run(f"UPDATE {table} SET k = n WHERE k = {key}")
                self.rows[table] = [(n if k == key else k, n, s, d) for k, n, s, d in old]
            case "same":
                run(f"UPDATE {table} SET n = n WHERE k >= {key}")
            case "merge":
                run(
                    f"MERGE INTO {table} t USING (SELECT {key} AS k) u ON t.k = u.k"
                    " WHEN MATCHED THEN UPDATE SET s = 'm' WHEN NOT MATCHED THEN INSERT (k) VALUES (u.k)"
                )
                self.rows[table] = [(k, n, "m" if k == key else s, d) for k, n, s, d in old]
                self.rows[table] += [(key, None, None, None)] * all(row[0] != key for row in old)

    def step(self):
        table, draw = self.chance.choice("aab"), self.chance.random()
        if draw < 0.15:
            self.db.query(f"ALTER TABLE {table} EXECUTE optimize")
        elif draw < 0.27 and self.saved[table]:
            snapshot, self.rows[table] = self.saved[table].pop()
            self.db.query(f"ALTER TABLE {table} EXECUTE rollback_to_snapshot({snapshot})")
        elif draw < 0.42:
            before = dict(self.rows)
            self.db.query("BEGIN")
            self.change("a")
            self.change("b")
            if self.chance.random() < 0.5:
                self.rows = before
            self.db.query("ROLLBACK" if self.rows is before else "COMMIT")
        else:
            for (snapshot,) in self.db.rows(f"SELECT snapshot_id FROM {table}$refs WHERE name = 'main'"):
                self.saved[table].append((snapshot, self.rows[table]))
            self.change(table)


def consume(db, replayed, table, is_undone):
    db.run(f"""
        BEGIN;
        INSERT OVERWRITE INTO taken SELECT k, n, s, d, metadata$action, metadata$isupdate, metadata$row_id
            FROM s_{table};
    """)
    changes = db.rows("SELECT * FROM taken")
    db.query("ROLLBACK" if is_undone else "COMMIT")
    pairs = Counter((row_id, action) for *_, action, is_update, row_id in changes if is_update)
    assert all(pairs[row_id, "INSERT"] == pairs[row_id, "DELETE"] == 1 for row_id, _ in pairs)
    sides = [{(*row, row_id) for *row, action, _, row_id in changes if action == it} for it in ("INSERT", "DELETE")]
    assert not sides[0] & sides[1]
    for *row, action, _, _ in [] if is_undone else changes:
        replayed[tuple(row)] += 1 if action == "INSERT" else -1


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("where", "version"), [("db", 2), ("db", 3), ("cluster_db", 3)])
def test_streams_and_derived_tables_follow(request, duck, where, version, seed):
    db = request.getfixturevalue(where)
    model, replayed = Model(db, f"{where} {version} {seed}"), {"a": Counter(), "b": Counter()}
    queries = (
        QUERIES if where == "db" else {name: QUERIES[name] for name in ("joined", "added_up", "fully_joined", "ranked")}
    )
    for table, mode in zip("ab", model.chance.sample(["copy-on-write", "merge-on-read"], 2), strict=True):
        modes = ", ".join(f"'write.{change}.mode' = '{mode}'" for change in ("delete", "update", "merge"))
        db.query(
            f"CREATE TABLE {table} (k BIGINT, n BIGINT, s STRING, d DECIMAL(9, 2))"
            f" ICEBERG_VERSION = {version} TBLPROPERTIES ({modes})"
        )
        db.query(f"CREATE STREAM s_{table} ON TABLE {table}")
    db.query(
        "CREATE TABLE taken (k BIGINT, n BIGINT, s STRING, d DECIMAL(9, 2), action STRING, is_update"
        " BOOLEAN, row_id STRING)"
    )
    for name, query in queries.items():
        db.query(
            f"CREATE DYNAMIC TABLE {name} TARGET_LAG = DOWNSTREAM REFRESH_MODE = INCREMENTAL"
            f" ICEBERG_VERSION = {version} AS {query}"
        )
        db.run(f"CREATE MATERIALIZED VIEW v_{name} AS {query};\nALTER MATERIALIZED VIEW v_{name} SUSPEND;")
    db.query(f"CREATE DYNAMIC TABLE chained TARGET_LAG = DOWNSTREAM AS {CHAINED}")

    for _ in range(6 if where == "db" else 3):
        for _ in range(model.chance.randint(1, 5)):
            model.step()
        for table, rows in model.rows.items():
            duck.register(
                table, pa.Table.from_pylist([dict(zip(COLUMNS, row, strict=True)) for row in rows], pa.schema(COLUMNS))
            )
            consume(db, replayed[table], table, is_undone := model.chance.random() < 0.25)
            assert is_undone or replayed[table] == Counter(rows)
        db.query("ALTER DYNAMIC TABLE chained REFRESH")
        chained = f"WITH added_up AS ({QUERIES['added_up']}), joined AS ({QUERIES['joined']}) {CHAINED}"
        assert Counter(db.rows("SELECT * FROM chained")) == Counter(duck.execute(chained).fetchall())
        for name, query in queries.items():
            expected = Counter(duck.execute(query).fetchall())
            assert Counter(db.rows(f"SELECT * FROM v_{name}")) == expected, f"v_{name}"
            db.query(f"ALTER DYNAMIC TABLE {name} REFRESH")
            assert Counter(db.rows(f"SELECT * FROM {name}")) == expected, name
            if model.chance.random() < 0.4:
                db.query(f"REFRESH MATERIALIZED VIEW v_{name}")
    full = "information_schema.dynamic_table_refresh_history WHERE refresh_action = 'FULL'"
    assert db.rows(f"SELECT DISTINCT refresh_action_reason FROM {full}") == [("it was created",)]
