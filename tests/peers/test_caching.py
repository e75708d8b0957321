"""Columns that are kept decoded give the answers of their files, whatever happens to the table, within the limit."""

from collections import Counter

import pytest

from harness import calve
from harness.waiting import until

ROWS = 20_000
# A column is kept at its second reading, so the third is the first without the file.
READINGS = 3
FILTERS = [
    "TRUE",
    "id BETWEEN 9000 AND 9010",
    "small IN (1, 5) AND label <> 'label number 2'",
    "label IS NULL",
    "label LIKE '%3' AND price > 100.5",
    "wide > 99999999999999999999999",
    "day <= DATE '2024-01-05' AND ratio > 1",
    "note = 'note of row 12345'",
    "small = id",
]


def create(db):
    db.query(f"""
        CREATE TABLE t ICEBERG_VERSION = 3 ENABLE_ICEBERG_MERGE_ON_READ = TRUE AS SELECT
          value AS id, NULLIF(value % 7, 3)::INT AS small, 'label number ' || NULLIF(value % 5, 4) AS label,
          (value / 8)::DECIMAL(12, 3) AS price, value::DECIMAL(38, 0) * 10000000000000000000 AS wide,
          DATEADD(day, value % 100, DATE '2024-01-01')::DATE AS day, 'note of row ' || value AS note,
          IFF(value % 1000 = 1, 'NaN'::DOUBLE, (value % 2)::DOUBLE) AS ratio
        FROM range({ROWS})
    """)


def answer(db, text):
    return Counter(map(repr, db.rows(text)))


def test_kept_columns_are_not_read_again_and_give_the_same_rows(server, db):
    create(db)
    for name in range(len(FILTERS)):
        db.query(f"CREATE TABLE copy{name} AS SELECT * FROM t")
    # The first filter fetches the index of the file's pages.
    db.query("SELECT * FROM t WHERE small = 1")
    for name, condition in enumerate(FILTERS):
        expected = answer(db, f"SELECT * FROM copy{name} WHERE {condition}")
        before = server.counter("calve_scan_bytes_total")
        assert answer(db, f"SELECT * FROM t WHERE {condition}") == expected != {}, condition
        assert server.counter("calve_scan_bytes_total") == before


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ("DELETE FROM t WHERE id % 2 = 0 OR id > 10", (5, 8)),
        ("UPDATE t SET small = 1", (ROWS, ROWS)),
        ("ALTER TABLE t ALTER COLUMN small SET DATA TYPE BIGINT", (ROWS, 51_426)),
        ("ALTER TABLE t DROP COLUMN small;\nALTER TABLE t ADD COLUMN small INT DEFAULT 2", (ROWS, 2 * ROWS)),
        ("ALTER TABLE t DROP COLUMN small;\nALTER TABLE t RENAME COLUMN id TO small", (ROWS, ROWS * (ROWS - 1) // 2)),
        ("CREATE OR REPLACE TABLE t AS SELECT 3 AS small", (1, 3)),
    ],
)
def test_a_change_shows_at_once(db, change, expected):
    create(db)
    text = "SELECT count(*), sum(small) FROM t"
    assert [db.rows(text) for _ in range(READINGS)] == [[(ROWS, 51_426)]] * READINGS
    db.run(change)
    assert [db.rows(text) for _ in range(READINGS)] == [[expected]] * READINGS


def test_the_cache_stays_within_half_of_the_limit_and_gives_way_to_a_sort(tmp_path):
    options = ("--warehouse", tmp_path / "warehouse", "--memory-limit", "16MiB", "--threads", "1")
    with calve.server("serve", *options, log=tmp_path / "serve.log") as server, server.session() as db:
        rows = "SELECT value % 30 AS part, repeat('x', 200) || value AS s FROM range(50000)"
        db.query(f"CREATE TABLE t PARTITION BY (part) AS {rows}")
        assert [db.rows("SELECT count(*) FROM t WHERE s LIKE '%7'") for _ in range(READINGS)] == [[(5000,)]] * READINGS
        filled = server.counter("calve_memory_cached_bytes")
        assert 6 << 20 < filled <= 8 << 20
        assert len(db.query(f"{rows} ORDER BY s")) == 50000
        assert server.counter("calve_memory_cached_bytes") < filled / 2


def test_the_disk_cache_spares_remote_storage_stays_within_its_size_and_outlives_damage(tmp_path, cluster, cluster_db):
    rows = "SELECT value % 12 AS part, [md5(value::STRING)] AS s FROM range(1200)"
    cluster_db.query("CREATE TABLE small AS SELECT [value] AS a FROM range(1000)")
    cluster_db.query(f"CREATE TABLE large PARTITION BY (part) AS {rows}")
    small, large = (f"SELECT * FROM iceberg_scan('{cluster_db.metadata_location(it)}')" for it in ("small", "large"))
    options = ("--warehouse", tmp_path / "warehouse", "--cache-dir", tmp_path / "cache", "--cache-size", "32KiB")

    def files():
        return [file for file in (tmp_path / "cache").rglob("*") if file.is_file()]

    with calve.server("serve", *options, log=tmp_path / "log", env=cluster.s3.env) as server, server.session() as db:

        def is_fetched():
            before = server.counter("calve_scan_bytes_total")
            assert sorted(db.rows(small)) == [([n],) for n in range(1000)]
            return server.counter("calve_scan_bytes_total") > before

        assert is_fetched()
        until("the file to be kept", lambda: not is_fetched())
        for file in files():
            file.write_bytes(bytes(file.stat().st_size))
        assert is_fetched()
        assert len(db.query(large)) == 1200
        until("the oldest ranges to go", lambda: len(files()) <= 8, seconds=30)
