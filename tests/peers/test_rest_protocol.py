"""The REST catalog on the wire: what clients depend on, and what must be refused."""

import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import calve, rest, services
from harness.generator import column

TABLES = "namespaces/public/tables"
T = f"{TABLES}/t"


def struct(*fields):
    return {
        "type": "struct",
        "fields": [{"id": id, "name": name, "type": kind, "required": False} for id, name, kind in fields],
    }


SCHEMA = struct((1, "n", "long"))


@pytest.fixture
def api(server, db):
    return rest.Client(server, db.database)


@pytest.fixture
def table(db, api):
    db.run("CREATE TABLE t (n BIGINT);\nINSERT INTO t VALUES (1);\nINSERT INTO t VALUES (2);")
    return api.ok(f"GET {T}")["metadata"]


def change(*updates, requirements=()):
    return {"requirements": list(requirements), "updates": list(updates)}


def setting(**properties):
    return {"action": "set-properties", "updates": properties}


def ref(name, snapshot, kind="branch"):
    return {"action": "set-snapshot-ref", "ref-name": name, "type": kind, "snapshot-id": snapshot}


def error(response):
    body = response.json()["error"]
    assert body["code"] == response.status_code
    assert body["message"]
    return response.status_code, body["type"]


def test_config_names_the_prefix_and_the_endpoints(api, db):
    config = api.ok(f"GET /config?warehouse={db.database.upper()}")
    assert (config["defaults"], config["overrides"]) == ({}, {"prefix": db.database})
    assert "POST /v1/{prefix}/namespaces/{namespace}/tables/{table}/tasks" in config["endpoints"]
    assert api.ok("GET /config")["overrides"] == {"prefix": "main"}
    assert error(api.send("GET /config?warehouse=absent")) == (404, "NoSuchWarehouseException")
    manual = (Path(__file__).parents[2] / "docs/rest-catalog.md").read_text()
    assert [it for it in config["endpoints"] if f"`{it.split('/{prefix}/')[1]}`" not in manual] == []


@pytest.mark.parametrize(
    ("levels", "path"),
    [
        (["a", "b"], "a%1Fb"),
        (["a.b"], "a.b"),
        (["a/b"], "a%2Fb"),
        (["a b"], "a+b"),
        (["a+b"], "a%2Bb"),
        (["%2F"], "%252F"),
    ],
)
def test_a_path_is_decoded_once(api, db, levels, path):
    api.ok("POST namespaces", {"namespace": levels})
    assert api.ok(f"GET namespaces/{path}")["namespace"] == levels
    api.ok(f"POST namespaces/{path}/tables", {"name": "t", "schema": SCHEMA})
    assert api.ok(f"GET namespaces/{path}/tables")["identifiers"] == [{"namespace": levels, "name": "t"}]
    assert db.rows(f"""SELECT count(*) FROM "{".".join(levels)}".t""") == [(0,)]


def test_namespaces(api):
    api.ok("POST namespaces", {"namespace": ["a", "b", "c"], "properties": {"k": "v", "comment": "c"}})
    assert api.ok("GET namespaces")["namespaces"] == [["a"], ["public"]]
    assert api.ok("GET namespaces?parent=a%1Fb")["namespaces"] == [["a", "b", "c"]]
    changed = api.ok("POST namespaces/a%1Fb%1Fc/properties", {"removals": ["k", "x"], "updates": {"y": "1"}})
    assert changed == {"updated": ["y"], "removed": ["k"], "missing": ["x"]}
    assert api.ok("GET namespaces/a%1Fb%1Fc")["properties"].keys() == {"comment", "location", "y"}
    assert api.send("POST namespaces/a/properties", {"removals": ["y"], "updates": {"y": "1"}}).status_code == 422
    assert error(api.send("POST namespaces", {"namespace": ["a"]})) == (409, "AlreadyExistsException")
    assert error(api.send("DELETE namespaces/a")) == (409, "NamespaceNotEmptyException")
    for request in (
        "GET namespaces?parent=x",
        "GET namespaces/x/tables",
        "GET namespaces/x/views",
        "DELETE namespaces/x",
    ):
        assert error(api.send(request)) == (404, "NoSuchNamespaceException")
    assert error(api.send(f"GET {T}")) == (404, "NoSuchTableException")
    heads = [api.send(f"HEAD namespaces/{name}") for name in "ax"]
    assert [(head.status_code, head.content) for head in heads] == [(204, b""), (404, b"")]


def test_pages(api):
    names = [f"t{n}" for n in range(5)]
    for name in names:
        api.ok(f"POST {TABLES}", {"name": name, "schema": SCHEMA})
    assert len(api.ok(f"GET {TABLES}?pageSize=2")["identifiers"]) == 5
    pages, token = [], ""
    while token is not None:
        page = api.ok(f"GET {TABLES}?pageSize=2&pageToken={token}")
        pages.append([it["name"] for it in page["identifiers"]])
        token = page["next-page-token"]
    assert pages == [names[:2], names[2:4], names[4:]]


def test_creating_renumbers_the_fields(api):
    request = {
        "name": "t",
        "schema": struct((70, "a", "int"), (30, "b", "string")),
        "partition-spec": {"fields": [{"source-id": 30, "name": "b", "transform": "identity"}]},
        "write-order": {
            "order-id": 1,
            "fields": [{"source-id": 70, "transform": "identity", "direction": "asc", "null-order": "nulls-first"}],
        },
        "properties": {"format-version": "3"},
    }
    metadata = api.ok(f"POST {TABLES}", request)["metadata"]
    assert [field["id"] for field in metadata["schemas"][0]["fields"]] == [1, 2]
    assert metadata["partition-specs"][0]["fields"][0]["source-id"] == 2
    assert metadata["sort-orders"][-1]["fields"][0]["source-id"] == 1
    assert (metadata["format-version"], "format-version" in metadata["properties"]) == (3, False)


def test_a_staged_table_is_made_from_its_updates_alone(api):
    staged = api.ok(f"POST {TABLES}", {"name": "t", "schema": SCHEMA, "stage-create": True})
    location = staged["metadata"]["location"]
    assert (staged.get("metadata-location"), api.send(f"HEAD {T}").status_code) == (None, 404)
    assert not any(it.is_file() for it in Path(location).rglob("*"))
    commit = change(
        {"action": "assign-uuid", "uuid": staged["metadata"]["table-uuid"]},
        {"action": "upgrade-format-version", "format-version": 1},
        {"action": "add-schema", "schema": struct((7, "other", "int"))},
        {"action": "set-current-schema", "schema-id": -1},
        {"action": "add-spec", "spec": {"spec-id": 0, "fields": []}},
        {"action": "set-default-spec", "spec-id": -1},
        {"action": "add-sort-order", "sort-order": {"order-id": 0, "fields": []}},
        {"action": "set-default-sort-order", "sort-order-id": -1},
        {"action": "set-location", "location": location},
        requirements=[{"type": "assert-create"}],
    )
    metadata = api.ok(f"POST {T}", commit)["metadata"]
    assert (metadata["format-version"], metadata["last-column-id"], metadata["location"]) == (1, 7, location)
    assert api.send(f"POST {T}", commit).status_code == 409


def test_each_door_sees_the_other_at_once(api, db, table):
    first = table["snapshots"][0]["snapshot-id"]
    api.ok(f"POST {T}", change(ref("main", first)))
    assert db.rows("SELECT n FROM t") == [(1,)]
    db.query("INSERT INTO t VALUES (3)")
    assert api.ok(f"GET {T}")["metadata-location"] == db.metadata_location("t")


def test_etags(api, db, table):
    whole, heads = (api.send(f"GET {T}?snapshots={mode}") for mode in ("all", "refs"))
    assert [len(it.json()["metadata"]["snapshots"]) for it in (whole, heads)] == [2, 1]
    known = {"If-None-Match": whole.headers["ETag"]}
    assert [api.send(f"GET {T}?snapshots={mode}", headers=known).status_code for mode in ("all", "refs")] == [304, 200]
    db.query("INSERT INTO t VALUES (3)")
    assert api.send(f"GET {T}", headers=known).status_code == 200


def test_a_requirement_that_fails_is_a_conflict(api, table):
    for requirement in (
        {"type": "assert-create"},
        {"type": "assert-table-uuid", "uuid": str(uuid.uuid4())},
        {"type": "assert-ref-snapshot-id", "ref": "main", "snapshot-id": None},
        {"type": "assert-ref-snapshot-id", "ref": "main", "snapshot-id": 1},
        {"type": "assert-last-assigned-field-id", "last-assigned-field-id": 9},
        {"type": "assert-current-schema-id", "current-schema-id": 9},
        {"type": "assert-last-assigned-partition-id", "last-assigned-partition-id": 9},
        {"type": "assert-default-spec-id", "default-spec-id": 9},
        {"type": "assert-default-sort-order-id", "default-sort-order-id": 9},
    ):
        assert api.send(f"POST {T}", change(setting(a="b"), requirements=[requirement])).status_code == 409, requirement
    stale = table["snapshots"][-1] | {"snapshot-id": 5, "parent-snapshot-id": table["current-snapshot-id"]}
    response = api.send(f"POST {T}", change({"action": "add-snapshot", "snapshot": stale}, ref("main", 5)))
    assert error(response) == (409, "CommitFailedException")
    assert api.ok(f"GET {T}")["metadata"] == table
    absent = {"type": "assert-ref-snapshot-id", "ref": "other", "snapshot-id": None}
    api.ok(f"POST {T}", change(setting(a="b"), requirements=[absent]))


def test_what_would_break_the_table_is_refused(api, db, table):
    head = table["snapshots"][-1]
    following = head | {"snapshot-id": 5, "parent-snapshot-id": head["snapshot-id"], "sequence-number": 3}

    def snapshot(**fields):
        return [{"action": "add-snapshot", "snapshot": following | fields}, ref("main", 5)]

    def schema(fields):
        return [{"action": "add-schema", "schema": fields}, {"action": "set-current-schema", "schema-id": -1}]

    for updates in (
        [{"action": "levitate"}],
        [ref("main", 404)],
        [ref("main", head["snapshot-id"], "tag")],
        [{"action": "set-current-schema", "schema-id": 9}],
        [{"action": "set-current-schema", "schema-id": -1}],
        [{"action": "remove-schemas", "schema-ids": [0]}],
        [{"action": "remove-partition-specs", "spec-ids": [0]}],
        [{"action": "upgrade-format-version", "format-version": 1}],
        [{"action": "upgrade-format-version", "format-version": 9}],
        [{"action": "assign-uuid", "uuid": str(uuid.uuid4())}],
        [{"action": "add-spec", "spec": {"fields": [{"source-id": 9, "name": "p", "transform": "identity"}]}}],
        [{"action": "add-spec", "spec": {"fields": [{"source-id": 1, "name": "p", "transform": "day"}]}}],
        schema(struct((1, "n", "string"))),
        schema(struct((1, "n", "int"))),
        schema(struct((1, "n", "long"), (1, "m", "long"))),
        schema(struct((1, "n", "long"), (2, "n", "long"))),
        schema(struct((1, "n", "long"), (2, "v", "variant"))),
        snapshot(**{"manifest-list": f"{table['location']}/metadata/absent.avro"}),
        snapshot(**{"manifest-list": db.metadata_location("t")}),
        snapshot(**{"schema-id": 9}),
    ):
        assert error(api.send(f"POST {T}", change(setting(a="b"), *updates))) == (400, "BadRequestException"), updates
    assert api.ok(f"GET {T}")["metadata"] == table


def test_malformed_requests(api, table):
    deep = '{"requirements": [], "updates": ' + "[" * 100_000
    for body in (b"", b"{", b"[]", b"\xff", b'{"updates": 1}', deep.encode()):
        assert error(api.send(f"POST {T}", data=body)) == (400, "BadRequestException")
    assert api.send(f"POST {T}", change(setting(a="b" * (16 << 20)))).status_code == 413
    assert error(api.send("GET nothing/here"))[0] == 404
    assert error(api.send(f"PUT {T}"))[0] == 405
    assert api.ok(f"GET {T}")["metadata"] == table


def test_replacing_removes_main_and_may_reuse_a_sequence_number(api, db, table):
    remove = {"action": "remove-snapshot-ref", "ref-name": "main"}
    assert api.ok(f"POST {T}", change(remove))["metadata"].get("current-snapshot-id") in (None, -1)
    assert db.rows("SELECT n FROM t") == []
    parentless = {"action": "add-snapshot", "snapshot": table["snapshots"][0] | {"snapshot-id": 5}}
    assert api.ok(f"POST {T}", change(parentless, ref("main", 5)))["metadata"]["last-sequence-number"] == 2
    assert db.rows("SELECT n FROM t") == [(1,)]


def test_a_transaction_changes_all_tables_or_none(api, db, table):
    db.query("CREATE TABLE u (n INT)")

    def commit(schema_id):
        required = [{"type": "assert-current-schema-id", "current-schema-id": schema_id}]
        changes = {"t": change(setting(a="b")), "u": change(setting(a="b"), requirements=required)}
        changes = [it | {"identifier": {"namespace": ["public"], "name": name}} for name, it in changes.items()]
        status = api.send("POST transactions/commit", {"table-changes": changes}).status_code
        return status, ["a" in api.ok(f"GET {TABLES}/{name}")["metadata"]["properties"] for name in "tu"]

    assert [commit(9), commit(0)] == [(409, [False, False]), (204, [True, True])]


def test_an_idempotency_key_gives_the_first_answer_on_any_coordinator(cluster, cluster_db, tmp_path):
    with cluster.second_coordinator(tmp_path / "second.log") as second:
        apis = [rest.Client(server, cluster_db.database) for server in (cluster.coordinator, second) * 2]

        def everywhere(request, body=None):
            key = {"Idempotency-Key": str(uuid.uuid4())}
            with ThreadPoolExecutor() as pool:
                return list(pool.map(lambda api: api.ok(request, body, headers=key), apis)), key

        created, key = everywhere(f"POST {TABLES}", {"name": "t", "schema": SCHEMA})
        assert len({it["metadata-location"] for it in created}) == 1
        assert apis[0].send(f"POST {TABLES}", {"name": "u", "schema": SCHEMA}, headers=key).status_code == 400
        everywhere(f"POST {T}", change(setting(a="b")))
        assert len(apis[1].ok(f"GET {T}")["metadata"]["metadata-log"]) == 1
        assert everywhere(f"DELETE {T}")[0] == [None] * 4


def test_a_commit_without_the_store_is_of_unknown_state(tmp_path):
    with services.s3(tmp_path) as s3:
        etcd = services.etcd(tmp_path)
        arguments = ("coordinator", "--etcd", etcd.__enter__(), "--warehouse", f"s3://{s3.bucket}/w")
        with calve.server(*arguments, log=tmp_path / "log", env=s3.env) as server:
            try:
                api = rest.Client(server)
                api.ok(f"POST {TABLES}", {"name": "t", "schema": SCHEMA})
            finally:
                etcd.__exit__(None, None, None)
            assert error(api.send(f"POST {T}", change(setting(a="b")))) == (500, "CommitStateUnknownException")


@pytest.mark.parametrize(("query", "kept"), [("", True), ("?purgeRequested=True", False)])
def test_only_a_purge_deletes_files(api, table, query, kept):
    api.ok(f"DELETE {T}{query}")
    assert bool(list(Path(table["location"].removeprefix("file://")).rglob("*.parquet"))) == kept


def test_a_table_that_was_cloned_keeps_its_files(api, db, table):
    db.query("CREATE TABLE copy CLONE t")
    assert api.ok(f"GET {T}")["metadata"]["properties"]["gc.enabled"] == "false"
    api.ok(f"DELETE {T}?purgeRequested=true")
    assert db.rows("SELECT sum(n) FROM copy") == [(3,)]


def test_register_and_unregister(api, db, new_table):
    foreign = new_table(column(1, "n", "long"))
    foreign.commit(foreign.data([(9,)]))
    request = {"name": "t", "metadata-location": str(foreign.location)}
    api.ok("POST namespaces/public/register", request)
    assert api.send("POST namespaces/public/register", request).status_code == 409
    assert api.send("POST namespaces/public/register", request | {"name": "twin"}).status_code in (400, 409)
    db.query("INSERT INTO t VALUES (10)")
    last = api.ok(f"POST {T}/unregister")["metadata-location"]
    assert api.send(f"HEAD {T}").status_code == 404
    api.ok("POST namespaces/public/register", {"name": "again", "metadata-location": last})
    assert db.rows("SELECT sum(n) FROM again") == [(19,)]


def test_no_table_is_put_in_the_folder_of_another(api, table):
    for location in (table["location"], f"{table['location']}/data", str(Path(table["location"]).parent)):
        response = api.send(f"POST {TABLES}", {"name": uuid.uuid4().hex, "schema": SCHEMA, "location": location})
        if response.ok:
            given, taken = f"{response.json()['metadata']['location']}/", f"{table['location']}/"
            assert not given.startswith(taken)
            assert not taken.startswith(given)
        else:
            assert response.status_code in (400, 409)


def test_rename(api, db, table):
    def rename(source, namespace, name):
        names = {"source": ("public", source), "destination": (namespace, name)}
        return api.send("POST tables/rename", {key: {"namespace": [a], "name": b} for key, (a, b) in names.items()})

    db.query("CREATE VIEW v AS SELECT 1 AS n")
    assert error(rename("x", "public", "y")) == (404, "NoSuchTableException")
    assert error(rename("t", "x", "y")) == (404, "NoSuchNamespaceException")
    assert error(rename("t", "public", "v")) == (409, "AlreadyExistsException")
    assert rename("t", "public", "u").status_code == 204
    assert db.rows("SELECT sum(n) FROM u") == [(3,)]


def test_a_plan_comes_in_pages_even_once_it_is_forgotten(api, new_table):
    foreign = new_table(column(1, "n", "long"))
    files = [foreign.data([(n,)]) for n in range(1200)]
    foreign.commit(*files)
    foreign.commit(foreign.position_deletes({files[-1]: [0]}))
    api.ok("POST namespaces/public/register", {"name": "t", "metadata-location": str(foreign.location)})
    first = api.ok(f"POST {T}/plan", {"filter": {"type": "gt-eq", "term": "n", "value": 100}})
    assert first["status"] == "completed"
    [task] = first["plan-tasks"]
    api.ok(f"DELETE {T}/plan/{first['plan-id']}")
    pages = [first, api.ok(f"POST {T}/tasks", {"plan-task": task})]
    assert not pages[1].get("plan-tasks")
    found = [
        (
            task["data-file"]["file-path"],
            [page["delete-files"][at]["content"] for at in task.get("delete-file-references", [])],
        )
        for page in pages
        for task in page["file-scan-tasks"]
    ]
    assert sorted(found) == sorted((str(file.path), ["position-deletes"] * (file is files[-1])) for file in files[100:])
    for request in ({"filter": {"type": "eq", "term": "absent", "value": 1}}, {"snapshot-id": 404}):
        assert api.send(f"POST {T}/plan", request).status_code in (400, 404)
