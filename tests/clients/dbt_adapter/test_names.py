"""Names that need quotes, through every materialization, with comments, grants and the catalog."""

import json
import uuid

import calve

SCHEMA, COLUMNS = """Odd "schema"; it's""", ["select", "Mixed Case", """a "b"; it's"""]
NOTE = """It's a "note"; -- with \\ and $$"""


def test_odd_names_are_built_documented_and_granted(shop, server):
    database = f'Odd "db" {uuid.uuid4().hex[:8]}'
    reader, writer = (f"{name}-{uuid.uuid4().hex[:8]}" for name in ("reader", "writer"))
    shop.sql(f"CREATE DATABASE {calve.quote(database)}", f'CREATE ROLE "{reader}"', f'CREATE ROLE "{writer}"')
    shop.target(url=server.url, database=database, schema=SCHEMA)
    key = '"select"'
    configs = {
        "view": {"materialized": "view"},
        "table": {"materialized": "table", "partition_by": '"Mixed Case"', "cluster_by": key},
        "merged": {"materialized": "incremental", "unique_key": key, "on_schema_change": "sync_all_columns"},
        "swapped": {"materialized": "incremental", "unique_key": [key], "incremental_strategy": "delete+insert"},
        "dynamic": {"materialized": "dynamic_table", "target_lag": "1 hour"},
        "stored": {"materialized": "materialized_view"},
    }
    names = {name: f"""The "{name}"; it's""" for name in (*configs, "seed", "history")}

    def describe(grants):
        def node(name, config, **more):
            config = {**config, "alias": names[name], "grants": grants}
            config["persist_docs"] = {"relation": True, "columns": True}
            columns = [{"name": column, "quote": True, "description": NOTE} for column in COLUMNS]
            return {"name": name, "description": NOTE, "config": config, "columns": columns, **more}

        history = {"unique_key": key, "strategy": "check", "check_cols": "all"}
        nodes = {"models": [node(*each) for each in configs.items()], "seeds": [node("seed", {})]}
        nodes["snapshots"] = [node("history", history, relation="ref('seed')")]
        shop.write({"models/nodes.yml": json.dumps(nodes)})

    header = """select,Mixed Case,"a ""b""; it's"\n"""
    shop.write({"seeds/seed.csv": header + "1,old,x\n"})
    shop.models(**dict.fromkeys(configs, "select * from {{ ref('inline') }} -- a last comment"))
    shop.models(inline="{{ config(materialized='ephemeral', alias='In line') }} select * from {{ ref('seed') }}")
    describe({"select": [reader, writer]})
    assert shop.dbt("build") == {}
    shop.write({"seeds/seed.csv": header + "1,new,x\n"})
    describe({"select": [reader], "monitor": [writer]})
    assert shop.dbt("build") == {}
    assert shop.dbt("docs", "generate", "--no-compile") == {}

    catalog = json.loads((shop.folder / "target" / "catalog.json").read_text())["nodes"]
    assert len(catalog) == len(names)
    for node_id, node in catalog.items():
        kind = node_id.split(".")[-1]
        name = calve.quote(database, SCHEMA, names[kind])
        rows = shop.sql(f'SELECT "select", "Mixed Case" FROM {name} ORDER BY 2')
        assert rows == [(1, "new"), *([(1, "old")] if kind == "history" else [])], kind
        assert [node["metadata"]["comment"], *(node["columns"][it]["comment"] for it in COLUMNS)] == [NOTE] * 4, kind
        grants = shop.sql(f"SHOW GRANTS ON {'VIEW' if kind == 'view' else 'TABLE'} {name}")
        assert {(row[1], row[5]) for row in grants} == {("OWNERSHIP", "admin"), ("SELECT", reader), ("MONITOR", writer)}
