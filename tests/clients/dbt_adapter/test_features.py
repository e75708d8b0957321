"""Seeds, contracts, hooks, tests, freshness, functions, clones and dbt's cross-database macros."""

import json
import shutil
from datetime import UTC, date, datetime
from decimal import Decimal


def test_a_seed_is_exact_and_replaces_its_table_whole(shop):
    huge, fine = "123456789012345678901234567890123456", "0.123456789012345678901234567891"
    header = "id,huge,fine,price,day,at,zoned,yes,note,zip,v,nothing\n"
    rows = f"9223372036854775807,{huge},{fine},1.10,2026-01-31,2026-01-31 09:30:00,"
    rows += """2026-01-31T09:30:00+02:00,true,"a,'b",007,[1],\n"""
    config = {"column_types": {"zip": "STRING", "v": "VARIANT", "id": "BIGINT"}, "iceberg_version": 3}
    shop.write({"seeds/all.csv": header + rows + "-1,,,-20,,,,false,,,,\n", "seeds/none.csv": "a,b\n"})
    shop.write({"seeds/seeds.yml": json.dumps({"seeds": [{"name": "all", "config": config}]})})
    assert shop.dbt("seed") == {}
    query = 'SELECT * REPLACE (to_json(v) AS v) FROM "all" ORDER BY id DESC'
    times = date(2026, 1, 31), datetime(2026, 1, 31, 9, 30), datetime(2026, 1, 31, 7, 30, tzinfo=UTC)
    expected = [
        (2**63 - 1, Decimal(huge), Decimal(fine), Decimal("1.10"), *times, True, "a,'b", "007", "[1]", None),
        (-1, None, None, -20, None, None, None, False, None, None, None, None),
    ]
    assert shop.sql(query) == expected
    assert shop.sql('SELECT a, b FROM "none"') == []

    shop.write({"seeds/all.csv": header + rows + "x,,,,,,,,,,,\n", "seeds/none.csv": f"a\n{huge}000\n"})
    failed = shop.dbt("seed")
    assert 'column "id"' in failed["all"]
    assert "column a needs 39 digits" in failed["none"]
    assert shop.sql(query) == expected


def test_a_contract_is_enforced_and_other_constraints_are_refused(shop):
    def contract(name, kind, *constraints):
        columns = [{"name": "id", "data_type": "int", "constraints": list(constraints)}]
        columns += [{"name": "made", "data_type": "timestamptz"}, {"name": "price", "data_type": "decimal(5,2)"}]
        config = {"materialized": kind, "contract": {"enforced": True}, "on_schema_change": "fail"}
        return {"name": name, "config": config, "columns": columns}

    def describe(*later):
        documented = {"type": "primary_key", "warn_unsupported": False}
        models = [contract("good", "table", {"type": "not_null"}, documented), contract("later", "incremental", *later)]
        models += [contract("keyed", "table", {"type": "unique"}), contract("scale", "view")]
        shop.write({"models/models.yml": json.dumps({"models": models})})

    shop.sql("CREATE TABLE source AS SELECT 1::INT AS id")
    query = "select now() as made, 1::decimal(5,2) as price, id from source"
    shop.models(good=query, later=query, keyed=query, scale=query.replace("5,2", "5,1"))
    describe()
    failed = shop.dbt("run")
    assert "cannot enforce the constraint unique" in failed.pop("keyed")
    assert "DECIMAL(5,1)" in failed.pop("scale")
    assert failed == {}
    assert shop.sql("DESCRIBE good")[0][:3] == ("id", "INT", "N")
    describe({"type": "not_null"})
    assert shop.dbt("run", "-s", "later") == {}
    assert shop.sql("DESCRIBE later")[0][:3] == ("id", "INT", "N")
    shop.sql("INSERT INTO source VALUES (NULL)")
    assert set(shop.dbt("run", "-s", "good", "later")) == {"good", "later"}
    assert shop.sql("SELECT id FROM good UNION ALL SELECT id FROM later") == [(1,)] * 3


def test_hooks_headers_functions_stored_failures_freshness_and_clones(shop, server):
    shop.sql("CREATE TABLE log (what STRING, at TIMESTAMP)", "CREATE TABLE idle (id INT)")
    hooks = """pre_hook="insert into log values ('a;', '2020-01-01'); insert into log values ('b', '2020-01-01');" """
    header = """sql_header="set timezone = 'Asia/Tokyo';" """
    freshness = {"freshness": {"error_after": {"count": 1, "period": "hour"}}}
    tables = [{"name": "log", "config": freshness}, {"name": "idle", "config": freshness}]
    tables.append({"name": "old", "identifier": "log", "config": {**freshness, "loaded_at_field": '"at"'}})
    twice = {"name": "twice", "arguments": [{"name": "n", "data_type": "int"}], "returns": {"data_type": "int"}}
    shop.models(
        zoned=f"{{{{ config(materialized='table', {hooks}, {header}) }}}}"
        "select hour(to_timestamp(0)) as h, {{ function('twice') }}(2) as four",
        late_error="{{ config(post_hook='select 1 / (value - 50000) from range(60000)') }} select 1 as id",
    )
    shop.write(
        {
            "functions/twice.sql": "n * 2",
            "models/all.yml": json.dumps({"sources": [{"name": "public", "tables": tables}], "functions": [twice]}),
            "tests/is_noon.sql": "{{ config(store_failures=true) }} select h from {{ ref('zoned') }} where h <> 12",
        }
    )
    assert set(shop.dbt("build")) == {"is_noon", "late_error"}
    assert shop.sql("SELECT * FROM zoned") == [(9, 4)]
    assert shop.sql("SELECT what FROM log ORDER BY 1") == [("a;",), ("b",)]
    assert shop.sql("SELECT * FROM public_dbt_test__audit.is_noon") == [(9,)]
    results = shop.invoke("source", "freshness").result.results
    assert {it.node.name: it.status for it in results} == {"log": "pass", "idle": "error", "old": "error"}

    shutil.copytree(shop.folder / "target", shop.folder / "state")
    shop.target(url=server.url, database=shop.con.adbc_current_catalog, schema="copy")
    assert shop.dbt("clone", "--state", "state", "-s", "zoned") == {}
    assert shop.sql("SELECT * FROM copy.zoned") == [(9, 4)]
    assert ("gc.enabled", "false") in shop.sql("SHOW TBLPROPERTIES copy.zoned")


MACROS = {
    """dateadd('month', 1, "date '2026-01-31'")""": date(2026, 2, 28),
    """datediff("date '2025-12-31'", "date '2026-01-01'", 'year')""": 1,
    """date_trunc('month', dbt.date(2026, 3, 9))""": date(2026, 3, 1),
    """last_day("date '2026-02-03'", 'quarter')""": date(2026, 3, 31),
    """listagg('s', "'-'", 'order by s desc')""": "c-b-a",
    """listagg('s', "'-'", 'order by s desc', 2)""": "c-b",
    """split_part("'a|b|c'", "'|'", -1)""": "c",
    """safe_cast("'x'", dbt.type_int())""": None,
    """cast("'0.1'", dbt.type_float())""": 0.1,
    """cast("'0.1'", dbt.type_numeric())""": Decimal("0.1"),
    """string_literal(dbt.escape_single_quotes("it's"))""": "it's",
    """array_append(dbt.array_construct([1, 2]), 3)""": [1, 2, 3],
    """array_concat(dbt.array_construct([]), dbt.array_construct([4]))""": [4],
    """bool_or("s = 'b'")""": True,
    """cast_bool_to_text('1 = 2')""": "false",
    """concat([dbt.right("'abc'", 2), dbt.replace("'xy'", "'x'", "'z'")])""": "bczy",
    """position("'b'", "'abc'")""": 2,
    """hash("'a'")""": "0cc175b9c0f1b6a831c399e269772661",
    """equals('1', '1')""": True,
}


def test_cross_database_macros(shop):
    columns = ", ".join(f"{{{{ dbt.{call} }}}} as c{number}" for number, call in enumerate(MACROS))
    shop.models(
        macros=f"select {columns} from (values ('b'), ('a'), ('c')) letters (s)",
        spine="""{{ dbt.date_spine('day', "date '2026-02-27'", "date '2026-03-02'") }}""",
    )
    assert shop.dbt("run") == {}
    assert dict(zip(MACROS, shop.sql("SELECT * FROM macros")[0], strict=True)) == MACROS
    assert shop.sql("SELECT * FROM spine ORDER BY 1") == [
        (date(2026, 2, 27),),
        (date(2026, 2, 28),),
        (date(2026, 3, 1),),
    ]
