"""Partitioning, clustering and properties, and the strategies that remove rows."""

from decimal import Decimal

from dbt.adapters.calve.connections import CalveConnectionManager


def incremental(config, query="select * from source"):
    return f"{{{{ config(materialized='incremental', {config}) }}}}\n{query}"


def test_insert_overwrite_replaces_only_the_partitions_that_have_new_rows(shop):
    overwrite = "incremental_strategy='insert_overwrite'"
    shop.models(
        by_day=incremental(f"{overwrite}, partition_by=['day(ts)', '\"The Region\"']"),
        by_bucket=incremental(f"{overwrite}, partition_by='bucket(16, id)'"),
        whole=incremental(overwrite),
    )
    shop.sql(
        """CREATE TABLE source (id INT, ts TIMESTAMP, "The Region" STRING, run INT)""",
        """INSERT INTO source VALUES (34, '2026-01-01 01:00', 'eu', 1), (1, '2026-01-01 02:00', 'us', 1),
           (3, '2026-01-02', 'eu', 1), (4, NULL, 'eu', 1), (NULL, '2026-01-01', NULL, 1), (6, NULL, NULL, 1)""",
    )
    assert shop.dbt("run") == {}
    shop.sql("INSERT OVERWRITE source VALUES (34, '2026-01-01 23:00', 'eu', 2), (NULL, NULL, 'eu', 2)")
    assert shop.dbt("run") == {}
    new = [(34, 2), (None, 2)]
    assert shop.sql("SELECT id, run FROM by_day ORDER BY run, id") == [(1, 1), (3, 1), (6, 1), (None, 1), *new]
    # Iceberg puts 3 in the bucket of 34.
    assert shop.sql("SELECT id, run FROM by_bucket ORDER BY run, id") == [(1, 1), (4, 1), (6, 1), *new]
    assert shop.sql("SELECT id, run FROM whole ORDER BY id") == new

    before = shop.ddl("by_day"), shop.sql("SELECT * FROM by_day ORDER BY run, id")
    shop.models(by_day=incremental(f"{overwrite}, partition_by='month(ts)'"))
    assert "run with --full-refresh" in shop.dbt("run", "-s", "by_day")["by_day"]
    assert (shop.ddl("by_day"), shop.sql("SELECT * FROM by_day ORDER BY run, id")) == before


def test_a_changed_layout_is_applied_or_refused(shop):
    shop.sql("CREATE TABLE source AS SELECT 1 AS id, DATE '2026-01-01' AS born")
    first = "partition_by='born', cluster_by='id desc', table_properties={'a': true, 'b': \"it's\"}"
    snapshot = "{%% snapshot kept %%}{{ config(unique_key='id', strategy='check', check_cols='all', %s) }}"
    snapshot += "select * from source{%% endsnapshot %%}"
    shop.models(changed=incremental(first), cleared=incremental(f"{first}, target_file_size='16MB'"))
    shop.models(moved=incremental("transient=true"))
    shop.write({"snapshots/kept.sql": snapshot % "partition_by='born'"})
    assert shop.dbt("build") == {}
    for clause in ("PARTITION BY (born)", "CLUSTER BY (id DESC)", "'a' = 'true'", "'b' = 'it''s'"):
        assert clause in shop.ddl("changed")
    assert "16777216" in str(shop.sql("SHOW TBLPROPERTIES cleared"))
    assert "TRANSIENT" in shop.ddl("moved")

    second = "partition_by='bucket(4, n)', cluster_by=['born'], iceberg_version=3, table_properties={'a': 2}"
    wider = "select *, 5 as n, parse_json('[1]') as v from source"
    shop.models(changed=incremental(f"{second}, on_schema_change='append_new_columns'", wider))
    shop.models(cleared=incremental(""), moved=incremental(""), odd=incremental("partition_by={'field': 'id'}"))
    shop.write({"snapshots/kept.sql": snapshot % "partition_by='year(born)'"})
    failed = shop.dbt("build")
    assert "transient cannot change" in failed.pop("moved")
    assert "partition_by must be SQL" in failed.pop("odd")
    assert failed == {}
    for clause in ("PARTITION BY (BUCKET(4, n)", "CLUSTER BY (born)", "ICEBERG_VERSION = 3", "'a' = '2'"):
        assert clause in shop.ddl("changed")
    assert "'b' =" not in shop.ddl("changed")
    assert shop.sql("SELECT n, to_json(v) FROM changed ORDER BY n") == [(5, "[1]"), (None, None)]
    assert " BY " not in shop.ddl("cleared")
    assert shop.sql("SHOW TBLPROPERTIES cleared") == [("dbt.layout", "{}")]
    assert "PARTITION BY (YEAR(born))" in shop.ddl("kept")


def test_a_run_that_fails_leaves_rows_and_columns_as_they_were(shop):
    shop.sql("CREATE TABLE source AS SELECT 1 AS id, 'old' AS name, 1 AS gone")
    shop.models(
        swapped=incremental(
            "incremental_strategy='delete+insert', unique_key='id', on_schema_change='sync_all_columns'"
        ),
        whole="{{ config(materialized='table') }} select 6 / coalesce(length(name), 0) as n from source",
    )
    assert shop.dbt("run") == {}
    shop.sql(
        "ALTER TABLE swapped ALTER COLUMN name SET NOT NULL",
        "CREATE OR REPLACE TABLE source AS SELECT 1 AS id, NULL::STRING AS name, 2 AS added",
    )
    failed = shop.dbt("run")
    assert "null" in failed["swapped"].lower()
    assert "division by zero" in failed["whole"]
    assert shop.sql("SELECT id, name, gone FROM swapped") == shop.sql("SELECT * FROM swapped") == [(1, "old", 1)]
    assert shop.sql("SELECT * FROM whole") == [(2,)]


def test_types_follow_the_query_and_predicates_stay_within_the_key(shop):
    shop.sql("CREATE TABLE source AS SELECT value::INT AS id, 7 AS code, 1.5::DECIMAL(4,1) AS price FROM range(1, 4)")
    either = "incremental_predicates=['id = 1 or id = 2']"
    shop.models(
        synced=incremental("unique_key=['id'], on_schema_change='sync_all_columns'"),
        some=incremental("unique_key='id', merge_update_columns=['price']"),
        either=incremental(f"unique_key='id', incremental_strategy='delete+insert', {either}"),
    )
    assert shop.dbt("run") == {}
    shop.sql("CREATE OR REPLACE TABLE source AS SELECT 1 AS id, 8::INT AS code, 2.5::DECIMAL(9,1) AS price")
    assert shop.dbt("run") == {}
    assert [row[1] for row in shop.sql("DESCRIBE synced")] == ["BIGINT", "BIGINT", "DECIMAL(9,1)"]
    shop.sql("CREATE OR REPLACE TABLE source AS SELECT 1 AS id, 9 AS code, 3::DECIMAL(9,0) AS price")
    assert "cannot be widened to DECIMAL(9,0)" in shop.dbt("run", "--select", "synced")["synced"]
    assert shop.sql("SELECT code, price::STRING FROM synced ORDER BY id") == [(8, "2.5"), (7, "1.5"), (7, "1.5")]
    assert shop.sql("SELECT * FROM some WHERE id = 1") == [(1, 7, Decimal("2.5"))]
    assert shop.sql("SELECT id, code FROM either ORDER BY id") == [(1, 8), (2, 7), (3, 7)]


def test_a_run_that_loses_to_another_writer_is_made_again(shop, monkeypatch):
    shop.sql("CREATE TABLE source AS SELECT 1 AS id, 'dbt' AS who")
    shop.models(raced=incremental("unique_key='id', incremental_strategy='delete+insert'"))
    assert shop.dbt("run") == {}
    execute, commits = CalveConnectionManager.execute, []

    def with_a_rival(self, sql, *args, **kwargs):
        if sql == "commit":
            commits.append(sql)
            if len(commits) == 1:
                shop.sql("INSERT INTO raced VALUES (1, 'rival'), (2, 'rival')")
        return execute(self, sql, *args, **kwargs)

    monkeypatch.setattr(CalveConnectionManager, "execute", with_a_rival)
    assert shop.dbt("run") == {}
    assert len(commits) == 2
    assert shop.sql("SELECT * FROM raced ORDER BY id") == [(1, "dbt"), (2, "rival")]


def test_a_transaction_that_a_hook_begins_holds_the_whole_model(shop):
    shop.sql("CREATE TABLE source AS SELECT 1 AS id", "CREATE TABLE log (n INT)")
    hooks = "pre_hook='/* a */ begin; insert into log values (1)', post_hook='select 1 / (2 - max(id)) from source'"
    shop.models(whole="{{ config(materialized='table', pre_hook='begin') }} from source", grown=incremental(hooks))
    assert shop.dbt("run") == {}
    shop.sql("INSERT INTO source VALUES (2)")
    assert list(shop.dbt("run")) == ["grown"]
    assert [shop.sql(f"SELECT count(*) FROM {name}") for name in ("whole", "grown", "log")] == [[(2,)], [(1,)], [(1,)]]


def test_a_microbatch_that_would_repeat_rows_fails(shop):
    shop.sql("CREATE TABLE source AS SELECT DATE '2026-01-01' AS day")
    batches = "incremental_strategy='microbatch', event_time='day', batch_size='day', begin='2026-01-01'"
    shop.models(batched=incremental(batches))
    assert not shop.invoke("run", "--event-time-start", "2026-01-01", "--event-time-end", "2026-01-03").success
    assert shop.sql("SELECT count(*) FROM batched") == [(1,)]
