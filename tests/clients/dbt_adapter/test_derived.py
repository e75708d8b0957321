"""Dynamic tables and materialized views, and changing a model from one materialization to another."""

import itertools


def model(config, query="select * from source"):
    return f"{{{{ config({config}) }}}}\n{query}"


def test_a_changed_definition_is_applied_warned_of_or_refused(shop, capsys):
    def locations():
        return {row[0]: row[9] for row in shop.sql("SHOW TABLES")}

    dynamic, ids, tens = (
        "materialized='dynamic_table', target_lag='1 hour'",
        "select id from source",
        "select id * 10 as id from source",
    )
    view = "materialized='materialized_view'"
    stays, fails = f"{dynamic}, on_configuration_change='continue'", f"{dynamic}, on_configuration_change='fail'"
    shop.sql("CREATE TABLE source AS SELECT 1 AS id")
    shop.models(**{name: model(dynamic, ids) for name in ("same", "lag", "query", "layout")}, star=model(dynamic))
    shop.models(stays=model(stays, ids), fails=model(fails, ids), view=model(view, ids), same_view=model(view, ids))
    assert shop.dbt("run") == {}
    before = locations()

    shop.sql("ALTER TABLE source ADD COLUMN more INT", "INSERT INTO source VALUES (2, 5)")
    shop.models(
        lag=model("materialized='dynamic_table', target_lag='downstream', refresh_mode='full'", ids),
        query=model(dynamic, tens),
        layout=model(f"{dynamic}, partition_by='id'", ids),
        stays=model(stays, tens),
        fails=model(fails, tens),
        view=model(view, tens),
        no_lag=model("materialized='dynamic_table'"),
    )
    failed = shop.dbt("run")
    assert "on_configuration_change is fail" in failed.pop("fails")
    assert "needs a target_lag" in failed.pop("no_lag")
    assert failed == {}
    assert "on_configuration_change is continue" in capsys.readouterr().out
    assert {name for name, place in locations().items() if place != before[name]} == {"query", "layout", "star", "view"}
    expected = {"same": 3, "same_view": 3, "lag": 3, "stays": 3, "fails": 1, "query": 30, "view": 30}
    assert {name: shop.sql(f'SELECT sum(id) FROM "{name}"')[0][0] for name in expected} == expected
    assert shop.sql("SELECT * FROM star ORDER BY id") == [(1, None), (2, 5)]
    assert shop.sql("SHOW DYNAMIC TABLES LIKE 'lag'")[0][6:8] == ("DOWNSTREAM", "FULL")
    assert "PARTITION BY (id)" in shop.ddl("layout")


def test_each_materialization_can_become_each_other(shop):
    kinds = {"view": None, "table": "TABLE", "incremental": "TABLE"}
    kinds |= {"dynamic_table": "DYNAMIC", "materialized_view": "MATERIALIZED VIEW"}
    pairs = {f"{old}_to_{new}": (old, new) for old, new in itertools.permutations(kinds, 2)}

    def of(kind, query):
        return model(f"materialized='{kind}'" + (", target_lag='1 hour'" if kind == "dynamic_table" else ""), query)

    shop.sql("CREATE TABLE source AS SELECT 1 AS id")
    shop.models(**{name: of(old, "select id from source") for name, (old, _) in pairs.items()})
    shop.models(broken=of("view", "select id from source"))
    assert shop.dbt("run") == {}
    shop.models(**{name: of(new, "select id + 1 as id from source") for name, (_, new) in pairs.items()})
    shop.models(broken=of("table", "select 1 / (id - 1) as id from source"))
    assert list(shop.dbt("run")) == ["broken"]

    assert shop.sql("SELECT * FROM broken") == [(1,)]
    found = {row[0]: row[10] for row in shop.sql("SHOW TABLES")}
    assert {name: found.get(name) for name in pairs} == {name: kinds[new] for name, (_, new) in pairs.items()}
    rows = {name: shop.sql(f"SELECT id FROM {name} ORDER BY id") for name in pairs}
    assert rows == {name: [(2,)] for name in pairs} | {"table_to_incremental": [(1,), (2,)]}
