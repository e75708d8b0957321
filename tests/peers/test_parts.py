"""Scans read only the fields of structs and the paths of variants that a query names, and give the same answers."""

import random
import re

import pyarrow as pa
import pytest
from test_shredding import TYPED, create, document

from harness.generator import column, struct_of
from places import FAILURES, plan_of, total

# No part is taken through a union.
WHOLE = "(SELECT * FROM {0} UNION ALL SELECT * FROM {0} WHERE id < 0)"
ROWS = 6000


def measured(db, sql, metric):
    return total(plan_of(db, sql, analyze=True), rf"{metric}=(\d+)")


def test_paths_give_what_they_give_of_whole_variants(place):
    db, rng = place.db, random.Random(9)
    create(db, "t", shreds=False)
    # One file is not shredded, and one has other fields.
    for start, documents in [(0, 100), (100, 400), (500, ['{"in": "text", "other": 1}', '{"in": "7", "price": 3}'])]:
        texts = documents if isinstance(documents, list) else [document(rng) for _ in range(documents)]
        db.append("t", pa.table({"id": range(start, start + len(texts)), "v": texts}))
        db.query("ALTER TABLE t SET TBLPROPERTIES ('write.parquet.shred-variants' = 'true')")
    types = ["INT", "BIGINT", "FLOAT", "DOUBLE", "DECIMAL(3,2)", "DECIMAL(20,1)", "STRING", "BOOLEAN", "DATE", "TIME"]
    paths = ["v", "v:price", 'v:"in"', 'v:"in".n', "v['in']['a.b']", "v:tags[0]", "v:rare7", "v:price.x", 'v:"in"[0]']
    for path in paths:
        items = ", ".join([f"TO_JSON({path})" if path != "v" else "id", *(f"TRY_CAST({path} AS {to})" for to in types)])
        parts, whole = (db.rows(f"SELECT {items} FROM {table} ORDER BY id") for table in ("t", WHOLE.format("t")))
        assert parts == whole, path
    assert "v:in:n::int" in plan_of(db, 'SELECT v:"in".n::INT FROM t')


def test_each_typed_column_is_cast_as_its_variants_are(db):
    create(db, "t")
    pairs = ", ".join(f"'{name}', {value}" for name, (value, _) in TYPED.items())
    db.query(f"INSERT INTO t SELECT 1, OBJECT_CONSTRUCT({pairs})")
    for to in ["INT", "FLOAT", "DOUBLE", "DECIMAL(5,3)", "STRING", "BOOLEAN", "DATE", "TIMESTAMP_NTZ(6)"]:
        items = ", ".join(f'TRY_CAST(v:"{name}" AS {to})' for name in TYPED)
        assert db.rows(f"SELECT {items} FROM t") == db.rows(f"SELECT {items} FROM {WHOLE.format('t')}"), to


@pytest.fixture
def wide(db):
    """In row groups of ascending numbers, beside much text. The last row has other types."""
    rng = random.Random(1)
    db.query("CREATE TABLE t (id INT, s OBJECT(n INT, k STRING, text STRING), v VARIANT) ICEBERG_VERSION = 3")
    db.query(
        "ALTER TABLE t SET TBLPROPERTIES "
        "('write.parquet.shred-variants' = 'true', 'write.parquet.row-group-size-bytes' = '400000')"
    )
    structs = [{"n": n, "k": f"k{n:05}", "text": rng.randbytes(100).hex()} for n in range(ROWS)]
    texts = [f'{{"a": {{"n": {it["n"]}}}, "k": "{it["k"]}", "text": "{it["text"]}"}}' for it in structs]
    data = pa.table({"id": range(ROWS + 1), "s": [*structs, None], "v": [*texts, '{"a": {"n": "5"}, "k": 5}']})
    db.append("t", pa.Table.from_batches(data.to_batches(500)))
    return db


def test_few_bytes_are_read_and_row_groups_are_skipped(wide):
    db = wide
    db.query("SELECT max(id) FROM t WHERE id > 0")
    for part, whole in [("t.s.n", "s"), ("v:a.n::INT", "v"), ("v:a", "v")]:
        read = [plan_of(db, f"SELECT {it} FROM t", analyze=True) for it in (part, whole)]
        [few, many] = [size_of(plan) for plan in read]
        assert few * 10 < many, read
    for condition, ids in {
        "t.s.n = 5": [5],
        "t.s.k >= 'k05999'": [5999],
        "t.s.n IS NULL": [ROWS],
        "v:a.n::INT = 5": [5, ROWS],
        "v:a.n::DECIMAL(9,1) BETWEEN 4.5 AND 5.5": [5, ROWS],
        "v:k = 'k00007'": [7],
        "v:k::STRING = '5'": [ROWS],
    }.items():
        sql = f"SELECT id FROM t WHERE {condition} ORDER BY id"
        assert measured(db, sql, "row_groups_skipped") >= 3, condition
        assert db.rows(sql) == [(id,) for id in ids], condition
    assert db.rows("SELECT count(*) FROM t WHERE TRY_CAST(v:a.n AS DECIMAL(3,0)) IS NULL") == [(ROWS - 1000,)]


def test_a_filter_on_a_part_drops_rows_in_the_scan_of_many_files(db):
    """Later files are those for which the scan has learnt that the filter pays."""
    db.query("""
        CREATE TABLE t PARTITION BY (part) AS
        SELECT value % 8 AS part, value AS id, {'n': (value * 7919) % 1000, 'k': 'k'} AS s FROM range(40000)
    """)
    sql = "SELECT id FROM t WHERE t.s.n IN (1, 2, 3, 4) ORDER BY id"
    expected = [(n,) for n in range(40000) if n * 7919 % 1000 in (1, 2, 3, 4)]
    [scan] = [line for line in plan_of(db, sql, analyze=True).splitlines() if " kept" in line]
    assert re.search(rf"output_rows={len(expected)}\b", scan), scan
    assert db.rows(sql) == expected


def size_of(plan):
    [(number, unit)] = re.findall(r"bytes_read=([\d.]+) ?([KM]?)", plan)
    return float(number) * {"": 1, "K": 1e3, "M": 1e6}[unit]


def test_a_cast_fails_only_on_a_row_that_reaches_it(db):
    create(db, "t")
    db.query("ALTER TABLE t SET TBLPROPERTIES ('write.delete.mode' = 'merge-on-read')")
    db.append("t", pa.table({"id": range(4), "v": ['{"a": 1}', '{"a": 2}', '{"a": "x"}', '{"a": 3000000000}']}))
    assert db.rows("SELECT sum(v:a::INT) FROM t WHERE id < 2") == [(3,)]
    for row, shown in [(2, '"x"'), (3, "3000000000")]:
        with pytest.raises(FAILURES, match=f"the variant {shown} cannot be cast to INT"):
            db.rows(f"SELECT v:a::INT FROM t WHERE id = {row}")
    db.query("DELETE FROM t WHERE TRY_CAST(v:a AS INT) IS NULL")
    assert db.rows("SELECT sum(v:a::INT) FROM t") == [(3,)]


def test_fields_are_found_by_id_whatever_happened_to_the_struct(db):
    db.run("""
        CREATE TABLE t (id INT) ICEBERG_VERSION = 3;
        INSERT INTO t VALUES (0);
        ALTER TABLE t ADD COLUMN s OBJECT(x INT, y INT, o OBJECT(z STRING), m MAP(STRING, INT), v VARIANT), v VARIANT;
        INSERT INTO t (id, s) VALUES
            (1, {'x': 1, 'y': 2, 'o': {'z': 'z'}, 'm': MAP {'k': 3}, 'v': PARSE_JSON('{"a": 4}')});
        INSERT INTO t (id, s) VALUES (2, {'x': 5}), (3, NULL);
    """)
    # Often enough for the column to be kept decoded.
    for _ in range(3):
        assert db.rows("SELECT t.s.y FROM t ORDER BY id") == [(None,), (2,), (None,), (None,)]
    db.run("""
        ALTER TABLE t DROP COLUMN s.y;
        ALTER TABLE t RENAME COLUMN s.x TO y;
        ALTER TABLE t ADD COLUMN s.x INT DEFAULT 7;
    """)
    assert db.rows("SELECT t.s.y FROM t ORDER BY id") == [(None,), (1,), (5,), (None,)]
    db.query("ALTER TABLE t ALTER COLUMN s.y TYPE BIGINT")
    assert db.rows("SELECT t.s.x FROM t ORDER BY id") == [(None,), (7,), (7,), (None,)]
    assert db.rows("SELECT id FROM t WHERE t.s.y = 5 AND t.s.x = 7") == [(2,)]
    assert db.rows("SELECT count(*), max(id) FROM t WHERE t.s.y IS NOT NULL") == [(2, 2)]
    assert db.rows("SELECT count(t.s.y), min(t.s.y) FROM t") == [(2, 1)]
    assert db.rows("SELECT s:o.z, s:m.k, s:v.a::INT, v:a::INT FROM t WHERE id < 3 ORDER BY id") == [
        (None, None, None, None),
        ("z", 3, 4, None),
        (None, None, None, None),
    ]


@pytest.mark.parametrize("file_format", ["parquet", "avro", "orc"])
def test_a_required_field_of_a_null_struct_beside_a_deleted_key(place, new_table, file_format):
    fields = struct_of(column(3, "a", "int", required=True), column(4, "key", "int"), column(5, "other", "string"))
    table = new_table(column(1, "id", "long"), column(2, "s", fields))
    rows = [(1, {"a": 1, "key": 1, "other": "x"}), (2, {"a": 2, "key": 2, "other": "y"}), (3, None)]
    table.commit(table.data(rows, file_format=file_format))
    table.commit(table.equality_deletes(["s.key"], [({"key": 1},)]))
    scan = place.scan(table)
    assert place.db.rows(f"SELECT id, t.s.a FROM {scan} t ORDER BY id") == [(2, 2), (3, None)]
    assert place.db.rows(f"SELECT id FROM {scan} t WHERE t.s.a IS NULL") == [(3,)]


def test_parts_pass_through_joins_groups_windows_and_subqueries(place):
    db = place.db
    db.run("""
        CREATE TABLE t (id INT, s OBJECT(n INT, k STRING), v VARIANT) ICEBERG_VERSION = 3;
        ALTER TABLE t SET TBLPROPERTIES ('write.parquet.shred-variants' = 'true');
        INSERT INTO t VALUES (1, {'n': 2, 'k': 'a'}, '{"n": 1}'), (2, {'n': 9, 'k': 'a'}, '{"n": 3}'), (3, NULL, NULL);
    """)
    for sql in [
        "SELECT a.s.k, b.s.k, b.v:n::INT FROM {0} a LEFT JOIN {0} b ON a.s.n = b.id ORDER BY a.id",
        "SELECT a.s.k, sum(a.v:n::INT) FROM {0} a GROUP BY ROLLUP (a.s.k) ORDER BY 1, 2",
        "SELECT a.s, sum(a.s.n) OVER (PARTITION BY a.s.k ORDER BY a.v:n::INT) FROM {0} a ORDER BY a.id",
        "SELECT a.s.n FROM {0} a WHERE EXISTS (SELECT 1 FROM {0} b WHERE b.v:n::INT = a.id) ORDER BY a.id",
        "SELECT b.z.n, b.z.n + 1 FROM (SELECT s AS z, s FROM {0} ORDER BY id LIMIT 2) b ORDER BY b.s.n DESC",
        "SELECT * FROM {0} a ORDER BY a.v:n::INT DESC NULLS LAST LIMIT 1",
    ]:
        assert db.rows(sql.format("t")) == db.rows(sql.format(WHOLE.format("t"))), sql
        assert "#" in plan_of(db, sql.format("t")), sql


def test_policies_hold_for_parts(db):
    db.run("""
        CREATE TABLE t (id INT, v VARIANT, secret VARIANT) ICEBERG_VERSION = 3;
        ALTER TABLE t SET TBLPROPERTIES ('write.parquet.shred-variants' = 'true');
        INSERT INTO t VALUES (1, '{"a": 1}', '{"a": 5}'), (2, '{"a": "hidden"}', '{"a": 6}');
        CREATE MASKING POLICY hide AS (v VARIANT) RETURNS VARIANT -> OBJECT_CONSTRUCT('a', 0);
        CREATE ROW ACCESS POLICY first AS (id INT) RETURNS BOOLEAN -> id % 2 = 1;
        ALTER TABLE t MODIFY COLUMN secret SET MASKING POLICY hide;
        ALTER TABLE t ADD ROW ACCESS POLICY first ON (id);
    """)
    assert db.rows("SELECT v:a::INT, secret:a::INT FROM t WHERE v:a::INT > 0") == [(1, 0)]
    assert db.rows("SELECT id FROM t WHERE secret:a::INT = 5") == []
