"""What the manual's SQL examples take for granted, and which of them cannot be run. See `test_manual.py`.

A block is named by its page and by how it starts. In a block and in its set-up, `/data/` is a folder of the test's.
"""

from dataclasses import dataclass

import deltalake
import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.types import LongType, NestedField

from harness import generator


@dataclass(frozen=True)
class Exemption:
    reason: str
    # Calve's own SQL must still parse.
    is_calves: bool = True


EXEMPT = {
    ("copy.md", "CREATE STORAGE INTEGRATION"): Exemption("names a bucket on S3"),
    ("dbt.md", "{{ config(\n"): Exemption("a template of dbt's", is_calves=False),
    ("dbt.md", "{{ config(materialized='dynamic_table'"): Exemption("a template of dbt's", is_calves=False),
    ("other-catalogs.md", "CREATE CATALOG INTEGRATION polaris"): Exemption("names another host, and Glue"),
    ("rest-catalog.md", "ATTACH"): Exemption("DuckDB's", is_calves=False),
    ("rest-catalog.md", "CREATE CATALOG calve"): Exemption("Flink's", is_calves=False),
    ("snowflake.md", "COPY INTO @~"): Exemption("Snowflake's", is_calves=False),
    ("volumes.md", "CREATE EXTERNAL VOLUME cloud"): Exemption("names a bucket and a role on AWS"),
}

EVENTS = """
    CREATE TABLE events (id INT, region STRING, ts TIMESTAMP, day DATE, amount INT) PARTITION BY (region);
    INSERT INTO events VALUES (1, 'eu', '2026-01-02', '2026-01-02', 5), (2, NULL, '2025-01-02', '2025-01-02', 7);
"""
ORDERS = """
    CREATE TABLE orders (id INT, customer INT, day DATE, total INT, price NUMBER(10,2), is_paid BOOLEAN, seller STRING);
    INSERT INTO orders VALUES (1, 7, '2026-01-02', 2000, 9.5, true, 'admin');
"""
TRIPS = "CREATE TABLE trips AS SELECT 'Oslo' AS city;"


def volume(name):
    location = f"NAME = 'a' STORAGE_PROVIDER = 'LOCAL' STORAGE_BASE_URL = '/data/{name}/'"
    return f"CREATE EXTERNAL VOLUME {name} STORAGE_LOCATIONS = (({location}));"


# `$OTHER` is the address of a second server, which stands for Polaris.
POLARIS = """
    CREATE CATALOG INTEGRATION polaris CATALOG_SOURCE = ICEBERG_REST TABLE_FORMAT = ICEBERG CATALOG_NAMESPACE = 'sales'
      REST_CONFIG = (CATALOG_URI = '$OTHER' CATALOG_NAME = 'main')
      REST_AUTHENTICATION = (TYPE = OAUTH OAUTH_CLIENT_ID = 'admin' OAUTH_CLIENT_SECRET = 'any') ENABLED = TRUE;
"""

# Statements that run just before a block. A page's blocks run in order, on a warehouse of its own.
SET_UP = {
    ("access.md", "CREATE ROLE"): """
        CREATE DATABASE shop; CREATE SCHEMA shop.sales; CREATE TABLE shop.sales.salaries (id INT); CREATE USER ann""",
    ("changing.md", "DELETE"): """
        CREATE TABLE orders (id INT, total DOUBLE, address OBJECT(zip STRING));
        INSERT INTO orders VALUES (1, 10, NULL), (2, 20, {'zip': '0150'});
        CREATE TABLE returns AS SELECT 1 AS id; CREATE TABLE coupons AS SELECT 2 AS id;
        CREATE TABLE changes AS SELECT 3 AS id, 30 AS total, false AS gone""",
    ("converting.md", "ALTER"): f"""
        CREATE EXTERNAL TABLE orders USING DELTA LOCATION '/data/lake/orders';
        {POLARIS} CREATE DATABASE lake LINKED_CATALOG = (CATALOG = 'polaris' ALLOWED_NAMESPACES = ('public'))""",
    ("copy.md", "CREATE STAGE"): """
        CREATE TABLE orders (id INT, day DATE, total NUMBER(10,2), origin STRING);
        COPY INTO '/data/exports/may/' FROM (SELECT 1 AS id, DATE '2026-05-01' AS day, 250 AS total, 'web' AS origin)
          HEADER = TRUE""",
    ("copy.md", "COPY INTO orders (id"): "REMOVE @inbox/out/; TRUNCATE orders",
    ("delta.md", "CREATE CATALOG"): "DROP TABLE orders;" + volume("lake"),
    ("dynamic-tables.md", "CREATE DYNAMIC"): ORDERS + TRIPS,
    ("functions.md", "CREATE FUNCTION"): ORDERS,
    ("history.md", "ALTER TABLE events CREATE"): EVENTS,
    ("history.md", "SHOW TABLES"): "DROP TABLE events",
    ("history.md", "ALTER TABLE events SWAP"): "CREATE SCHEMA staging; CREATE TABLE staging.events_rebuilt LIKE events",
    ("metadata-tables.md", "SELECT"): EVENTS + "ALTER TABLE events CREATE TAG q1",
    ("other-catalogs.md", "SELECT SYSTEM$VERIFY"): POLARIS,
    ("other-catalogs.md", "-- Without columns"): POLARIS + volume("lake"),
    ("other-catalogs.md", "ALTER DATABASE sales"): "CREATE DATABASE sales; CREATE TABLE sales.public.orders (id INT)",
    ("other-engines.md", "SELECT"): TRIPS,
    ("parameters.md", "ALTER ACCOUNT"): EVENTS,
    ("policies.md", "CREATE VIEW"): ORDERS,
    ("policies.md", "CREATE MASKING"): """
        CREATE TABLE staff (ssn STRING, phone STRING, region STRING);
        CREATE TABLE managers (who STRING, region STRING)""",
    ("replication.md", "CREATE TABLE"): f"""
        {ORDERS} {volume("spare")} CREATE DATABASE sales; CREATE TABLE sales.public.orders AS SELECT 1 AS id""",
    ("replication.md", "CREATE EXTERNAL"): volume("spare"),
    ("signing-in.md", "CREATE USER"): "CREATE ROLE analyst",
    ("signing-in.md", "ALTER USER ann ADD"): "CREATE ROLE loader; GRANT ROLE loader TO USER ann",
    ("snowflake.md", "ALTER ACCOUNT"): """
        COPY INTO '/data/orders/' FROM (SELECT 1::NUMBER AS "ID", 9.5 AS "TOTAL", '{"a": 1}' AS "DETAILS")
          FILE_FORMAT = (TYPE = PARQUET)""",
    ("sql.md", "INSERT"): EVENTS + "CREATE SCHEMA archive; CREATE TABLE archive.recent AS SELECT * FROM events",
    ("sql.md", "SELECT TOP"): f"""
        {ORDERS} CREATE TABLE sales AS SELECT 'eu' AS region, 'Q1' AS quarter, 5 AS amount;
        CREATE TABLE wide AS SELECT 1 AS id, 2 AS jan, 3 AS feb""",
    ("statistics.md", "ANALYZE"): ORDERS + EVENTS,
    ("streams.md", "CREATE STREAM"): f"""
        {ORDERS} ALTER TABLE orders CREATE TAG may;
        CREATE TABLE audit (id INT, action STRING); CREATE TABLE copy (id INT, total INT)""",
    ("streams.md", "MERGE"): "INSERT INTO orders (id, total) VALUES (2, 5)",
    ("tables.md", "CREATE TABLE events"): "CREATE SCHEMA archive",
    ("tasks.md", "CREATE TASK"): f"""
        {EVENTS} CREATE STAGE outbox; CREATE STREAM news ON TABLE events; CREATE TABLE log (id INT)""",
    ("transactions.md", "BEGIN"): f"""
        {EVENTS} CREATE TABLE checking AS SELECT 1 AS id, 50 AS balance; CREATE TABLE savings CLONE checking""",
    ("upkeep.md", "ALTER TABLE events CLUSTER"): """
        CREATE TABLE events AS
        SELECT 1 AS customer_id, DATE '2026-01-02' AS ts, 's' AS session_id, {'serial': 1} AS device""",
    ("volumes.md", "CREATE EXTERNAL VOLUME lake"): "CREATE DATABASE sales",
}

# Blocks that are meant for another warehouse than the rest of their page.
ELSEWHERE = {("replication.md", "CREATE EXTERNAL"): "a new Calve"}

NOW = "SELECT now()::TIMESTAMP::STRING"


def newest(table):
    return f"SELECT snapshot_id FROM {table}$refs WHERE name = 'main'"


# Ids and times that only the reader can know, each with a query for the value that takes its place.
STAND_INS = {
    "history.md": {"3600": "SELECT 0", "2026-01-30 18:00:00": NOW},
    "limits.md": {"01a2...": "SHOW QUERIES LIKE 'SELECT SEQ8%'"},
    "replication.md": {
        "orders.4f1c2a9be07d5386": r"""
            SELECT REGEXP_SUBSTR(SYSTEM$GET_ICEBERG_TABLE_INFORMATION('sales_copy.public.orders'), 'orders\.\w+')"""
    },
    "sql.md": {"123": newest("events"), "1 hour": "SELECT '0 hours'"},
    "streams.md": {"3600": "SELECT 0", "4711": newest("orders")},
}


def write_lake(folder):
    """The tables of other systems that the examples read."""
    rows = pa.table({"id": [1, 2]})
    for _version in range(13):
        deltalake.write_deltalake(folder / "orders", rows, mode="append")
    (folder / "events").mkdir()
    pq.write_table(rows, folder / "events/1.parquet")
    for name in ("shipments", "a", "b"):
        table = generator.Table(folder / name, NestedField(1, "id", LongType()))
        table.commit(table.data([(1,)]))
