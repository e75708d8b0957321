"""Every statement and route, tried by a stranger, a user with no grants, a reader, a writer, the owner and admin.

A row names the least of those who may. Each of them gets objects of his own, which `OBJECTS` makes for every `{name}`
in the row. Those below must be turned away, or for a listing not be shown the object.
"""

# A row is easier to read on one line.
# ruff: noqa: E501

import re
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path

import grpc
import job_client
import pyarrow as pa
import pytest
from adbc_driver_flightsql import dbapi

from harness import channels, rest
from harness.calve import Session
from harness.protos import message
from people import PASSWORD, new_name, new_token
from places import FAILURES

SOURCE = Path(__file__).parents[2] / "coordinator"
CALLERS = NOBODY, READER, WRITER, OWNER, ADMIN = "nobody", "reader", "writer", "owner", "admin"
HOME = "matrix.home"

# The statements that make each kind of object, as the owner unless they start with "!". "@" is its name.
# Here and in the rows, "~" is the schema, and "^" the sign before a stage.
OBJECTS = {
    "new": [],
    "t": [f"CREATE TABLE {HOME}.@ AS SELECT 1 AS n, 'a' AS s"],
    "u": [f"CREATE TABLE {HOME}.@ (n BIGINT, s STRING)"],
    "branched": [f"CREATE TABLE {HOME}.@ AS SELECT 1 AS n", f"ALTER TABLE {HOME}.@ CREATE BRANCH b"],
    "dropped": [f"CREATE TABLE {HOME}.@ (n INT)", f"DROP TABLE {HOME}.@"],
    "view": [f"CREATE VIEW {HOME}.@ AS SELECT 1 AS n"],
    "function": [f"CREATE FUNCTION {HOME}.@(x INT) RETURNS INT AS 'x + 1'"],
    "mask": [f"CREATE MASKING POLICY {HOME}.@ AS (v STRING) RETURNS STRING -> v"],
    "filter": [f"CREATE ROW ACCESS POLICY {HOME}.@ AS (v STRING) RETURNS BOOLEAN -> true"],
    "tag": [f"CREATE TAG {HOME}.@ ALLOWED_VALUES 'x', 'y'"],
    "schema": ["CREATE SCHEMA matrix.@"],
    "external": [f"!CREATE EXTERNAL TABLE {HOME}.@ USING ICEBERG LOCATION '{{file}}'"],
    "stage": [f"CREATE STAGE {HOME}.@", "COPY INTO ^~@ FROM (SELECT 2, 'b')"],
    "format": [f"CREATE FILE FORMAT {HOME}.@ TYPE = CSV"],
    "integration": ["!CREATE STORAGE INTEGRATION @ STORAGE_ALLOWED_LOCATIONS = ('{folder}')"],
    "pipe": [f"CREATE PIPE {HOME}.@ AUTO_INGEST = FALSE AS COPY INTO {{t}} FROM ^~{{stage}}"],
    "stream": [f"CREATE STREAM {HOME}.@ ON TABLE ~{{t}}"],
    "task": [f"CREATE TASK {HOME}.@ SCHEDULE = '9 days' AS SELECT 1"],
    "dynamic": [f"CREATE DYNAMIC TABLE {HOME}.@ TARGET_LAG = DOWNSTREAM AS SELECT * FROM {{t}}"],
    "materialized": [f"CREATE MATERIALIZED VIEW {HOME}.@ AS SELECT * FROM {{t}}"],
    "volume": [
        "!CREATE EXTERNAL VOLUME @ STORAGE_LOCATIONS = ((NAME = 'a' STORAGE_PROVIDER = 'LOCAL' STORAGE_BASE_URL = '{folder}/@'))",
        "!GRANT USAGE ON EXTERNAL VOLUME @ TO USER owner",
    ],
    "catalog": [
        "!CREATE CATALOG INTEGRATION @ CATALOG_SOURCE = ICEBERG_REST CATALOG_NAMESPACE = 'far' REST_CONFIG = (CATALOG_URI = '{other}' CATALOG_NAME = 'main')",
        "!GRANT USAGE ON CATALOG INTEGRATION @ TO USER owner",
    ],
    "remote": [f"CREATE TABLE {HOME}.@ (n INT) CATALOG = '{{catalog}}'"],
    "linked": [
        "!CREATE DATABASE @ LINKED_CATALOG = (CATALOG = '{catalog}' ALLOWED_NAMESPACES = ('none'))",
        "!ALTER DATABASE @ SUSPEND DISCOVERY",
    ],
    "replica": [f"CREATE TABLE {HOME}.@ AS REPLICA OF ~{{t}} EXTERNAL_VOLUME = '{{volume}}'"],
    "user": ["!CREATE USER @", "!ALTER USER @ ADD PAT first"],
    "role": ["!CREATE ROLE @"],
}


def listing(sql):
    """A statement that anyone may run, and that shows its first object only to some."""
    return ("lists", sql)


# By the variant of the parser's enums that the statement is.
STATEMENTS = [
    ("Kind::Query", NOBODY, "SELECT 1"),
    ("Kind::Query", READER, "SELECT * FROM ~{t}"),
    ("Kind::Query", READER, "SELECT 1 WHERE EXISTS (SELECT 1 FROM ~{t})"),
    ("Kind::Query", READER, "SELECT count(*) FROM ~{t} AT(OFFSET => 0)"),
    ("Kind::Query", READER, 'SELECT * FROM ~"{t}$files"'),
    ("Kind::Query", READER, "SELECT SYSTEM$GET_ICEBERG_TABLE_INFORMATION('~{t}')"),
    ("Kind::Query", READER, "SELECT GET_DDL('TABLE', '~{t}')"),
    ("Kind::Query", READER, "SELECT * FROM ~{view}"),
    ("Kind::Query", READER, "SELECT * FROM ~{external}"),
    ("Kind::Query", READER, "SELECT ~{function}(1)"),
    ("Kind::Query", ADMIN, "SELECT * FROM iceberg_scan('{file}')"),
    ("Kind::Query", READER, listing("SELECT * FROM matrix.information_schema.tables -- {t}")),
    ("Kind::Query", READER, listing("SELECT * FROM matrix.information_schema.columns WHERE table_name = '{t}'")),
    ("Kind::Query", ADMIN, listing("SELECT query_text FROM information_schema.query_history WHERE user_name = 'admin' -- {role}")),
    ("Kind::Explain", READER, "EXPLAIN SELECT * FROM ~{t}"),
    ("Kind::Explain", READER, "EXPLAIN ANALYZE SELECT * FROM ~{t}"),
    ("Kind::Insert", WRITER, "INSERT INTO ~{t} VALUES (2, 'b')"),
    ("Kind::Insert", WRITER, "INSERT OVERWRITE INTO ~{t} VALUES (2, 'b')"),
    ("Kind::Change", WRITER, "UPDATE ~{t} SET n = 2"),
    ("Kind::Change", WRITER, "DELETE FROM ~{t} WHERE n = 7"),
    ("Kind::Change", WRITER, "TRUNCATE TABLE ~{t}"),
    ("Kind::Change", WRITER, "MERGE INTO ~{t} t USING (SELECT 1 AS n) s ON t.n = s.n WHEN MATCHED THEN DELETE"),
    ("Kind::ExplainChange", WRITER, "EXPLAIN DELETE FROM ~{t} WHERE n = 7"),
    ("Kind::Analyze", WRITER, "ANALYZE ~{t}"),
    ("Kind::Upkeep", OWNER, "ALTER TABLE ~{t} EXECUTE optimize"),
    ("Kind::Upkeep", OWNER, "ALTER TABLE ~{t} EXECUTE rewrite_manifests"),
    ("Kind::Upkeep", OWNER, "ALTER TABLE ~{t} EXECUTE refresh_statistics"),
    ("Kind::Upkeep", OWNER, "ALTER TABLE ~{t} EXECUTE expire_snapshots"),
    ("Kind::Upkeep", OWNER, "ALTER TABLE ~{t} EXECUTE remove_orphan_files"),
    ("Kind::Upkeep", OWNER, "ALTER TABLE ~{t} EXECUTE remove_orphan_files(dry_run => true)"),
    ("Kind::Upkeep", ADMIN, "ALTER ACCOUNT EXECUTE purge_dropped"),
    ("Kind::Query", READER, "SELECT SYSTEM$CLUSTERING_INFORMATION('~{t}', '(n)')"),
    ("Kind::Query", READER, listing("SELECT * FROM matrix.information_schema.table_health -- {t}")),
    ("Kind::Query", READER, listing("SELECT * FROM matrix.information_schema.table_storage_metrics -- {t}")),
    ("Kind::Set", NOBODY, "SET timezone = 'UTC'"),
    ("Control::Begin Control::Commit", NOBODY, "BEGIN; COMMIT"),
    ("Control::Rollback", WRITER, "BEGIN; INSERT INTO ~{t} VALUES (2, 'b'); ROLLBACK"),
    ("Kind::CreateTable", OWNER, "CREATE TABLE ~{new} (n INT)"),
    ("Kind::CreateTable", OWNER, "CREATE TABLE ~{new} AS SELECT * FROM ~{t}"),
    ("Kind::CreateTable", OWNER, "CREATE TABLE ~{new} LIKE ~{t}"),
    ("Kind::CreateTable", OWNER, "CREATE OR REPLACE TABLE ~{t} (n INT)"),
    ("Kind::CreateTable", READER, "CREATE TEMPORARY TABLE ~{new} (n INT)"),
    ("Kind::CreateTable", OWNER, "CREATE TABLE ~{new} (n INT) BASE_LOCATION = 'raw/{new}'"),
    ("LakeStatement::CreateConnection", ADMIN, "CREATE CATALOG INTEGRATION {new} CATALOG_SOURCE = OBJECT_STORE"),
    ("LakeStatement::Alter LakeStep::Connection", ADMIN, "ALTER EXTERNAL VOLUME {volume} SET ALLOW_WRITES = FALSE"),
    ("Kind::Query", OWNER, "SELECT SYSTEM$VERIFY_EXTERNAL_VOLUME('{volume}')"),
    ("Kind::Query", OWNER, "SELECT SYSTEM$VERIFY_CATALOG_INTEGRATION('{catalog}')"),
    ("Kind::Query", READER, "SELECT SYSTEM$AUTO_REFRESH_STATUS('~{remote}')"),
    ("Kind::Query", ADMIN, "SELECT SYSTEM$CATALOG_LINK_STATUS('{linked}')"),
    ("Kind::CreateTable", OWNER, "CREATE TABLE ~{new} CATALOG = '{catalog}' CATALOG_TABLE_NAME = '{remote}'"),
    ("LakeStatement::CreateLinked", ADMIN, "CREATE DATABASE {new} LINKED_CATALOG = (CATALOG = '{catalog}' ALLOWED_NAMESPACES = ('none'))"),
    ("LakeStatement::CreateReplica", OWNER, "CREATE TABLE ~{new} AS REPLICA OF ~{t} EXTERNAL_VOLUME = '{volume}'"),
    ("LakeStep::Link", ADMIN, "ALTER DATABASE {linked} SUSPEND DISCOVERY"),
    ("LakeStep::Refresh", WRITER, "ALTER TABLE ~{remote} REFRESH"),
    ("LakeStep::AutoRefresh", OWNER, "ALTER TABLE ~{remote} SET AUTO_REFRESH = FALSE"),
    ("LakeStep::Convert", ADMIN, "ALTER TABLE ~{remote} CONVERT TO MANAGED DRY RUN"),
    ("LakeStep::Schedule", OWNER, "ALTER TABLE ~{replica} UNSET REPLICATION_SCHEDULE"),
    ("LakeStep::RefreshFull", WRITER, "ALTER TABLE ~{replica} REFRESH FULL"),
    ("LakeStep::Promote", OWNER, "ALTER TABLE ~{replica} PROMOTE"),
    ("Subject::Objects", OWNER, listing("SHOW EXTERNAL VOLUMES -- {volume}")),
    ("Subject::IcebergTables", READER, listing("SHOW ICEBERG TABLES IN SCHEMA matrix.home -- {remote}")),
    ("Subject::Databases", READER, ("lists", "SHOW DATABASES -- {database}")),
    ("Subject::Schemas", OWNER, listing("SHOW SCHEMAS IN DATABASE matrix -- {schema}")),
    ("Subject::Tables", READER, listing("SHOW TABLES IN ACCOUNT LIKE '{t}'")),
    ("Subject::ExternalTables", READER, listing("SHOW EXTERNAL TABLES IN ACCOUNT LIKE '{external}'")),
    ("Subject::History", READER, listing("SHOW TABLES HISTORY IN ACCOUNT LIKE '{dropped}'")),
    ("Subject::Objects", READER, listing("SHOW VIEWS IN ACCOUNT LIKE '{view}'")),
    ("Subject::Objects", OWNER, listing("SHOW MASKING POLICIES IN ACCOUNT LIKE '{mask}'")),
    ("Subject::Functions", READER, listing("SHOW USER FUNCTIONS IN ACCOUNT LIKE '{function}'")),
    ("Subject::Function", READER, "DESCRIBE FUNCTION ~{function}(INT)"),
    ("Subject::Columns", READER, "DESCRIBE TABLE ~{t}"),
    ("Subject::Properties", READER, "SHOW TBLPROPERTIES ~{t}"),
    ("Subject::Statistics", READER, "SHOW STATS FOR ~{t}"),
    ("Subject::CreateTable", READER, "SHOW CREATE TABLE ~{t}"),
    ("Subject::CreateView", READER, "SHOW CREATE VIEW ~{view}"),
    ("Subject::Parameters", READER, "SHOW PARAMETERS IN TABLE ~{t}"),
    ("Subject::Object", OWNER, "DESCRIBE MASKING POLICY ~{mask}"),
    ("Subject::Workers", ADMIN, "SHOW WORKERS"),
    ("Subject::Queries", NOBODY, "SHOW QUERIES"),
    ("Subject::Jobs", OWNER, listing("SHOW JOBS LIKE '{job}'")),
    ("Kind::Cancel", OWNER, "CANCEL JOB '{job}'"),
    ("AccessSubject::Users", ADMIN, listing("SHOW USERS LIKE '{user}'")),
    ("AccessSubject::Tokens", ADMIN, "SHOW USER PATS FOR USER {user}"),
    ("AccessSubject::Roles", ADMIN, listing("SHOW ROLES LIKE '{role}'")),
    ("AccessSubject::GrantsOn", READER, "SHOW GRANTS ON TABLE ~{t}"),
    ("AccessSubject::GrantsTo", NOBODY, "SHOW GRANTS"),
    ("AccessSubject::GrantsTo", ADMIN, "SHOW GRANTS TO USER {user}"),
    ("AccessSubject::GrantsOfRole", ADMIN, "SHOW GRANTS OF ROLE {role}"),
    ("Alter::Account", ADMIN, "ALTER ACCOUNT UNSET TARGET_FILE_SIZE"),
    ("Alter::Container", OWNER, f"ALTER SCHEMA {HOME} SET COMMENT = 'c'"),
    ("TableAction::Columns", OWNER, "ALTER TABLE ~{t} ADD COLUMN c INT"),
    ("TableAction::PartitionField", OWNER, "ALTER TABLE ~{t} ADD PARTITION FIELD s"),
    ("TableAction::Search", OWNER, "ALTER TABLE ~{t} ADD SEARCH OPTIMIZATION"),
    ("TableAction::Set", OWNER, "ALTER TABLE ~{t} SET TBLPROPERTIES ('a' = 'b')"),
    ("ObjectStatement::CreateContainer", OWNER, "CREATE SCHEMA matrix.{new}"),
    ("ObjectStatement::CreateContainer", ADMIN, "CREATE DATABASE {new}"),
    ("ObjectStatement::CreateExternalTable", ADMIN, "CREATE EXTERNAL TABLE ~{new} USING ICEBERG LOCATION '{file}'"),
    ("ObjectStatement::Drop", OWNER, "DROP TABLE ~{t}"),
    ("ObjectStatement::Drop", OWNER, "DROP VIEW ~{view}"),
    ("ObjectStatement::Drop", OWNER, "DROP SCHEMA matrix.{schema} CASCADE"),
    ("ObjectStatement::Drop", OWNER, "DROP MASKING POLICY ~{mask}"),
    ("ObjectStatement::Rename", OWNER, "ALTER TABLE ~{t} RENAME TO ~{new}"),
    ("ObjectStatement::Use", READER, f"USE SCHEMA {HOME}"),
    ("ObjectStatement::UseWarehouse", NOBODY, "USE WAREHOUSE any_name"),
    ("FunctionStatement::Create", OWNER, "CREATE FUNCTION ~{new}() RETURNS INT AS '1'"),
    ("FunctionStatement::Drop", OWNER, "DROP FUNCTION ~{function}(INT)"),
    ("History::Undrop", OWNER, "UNDROP TABLE ~{dropped}"),
    ("History::Clone", OWNER, "CREATE TABLE ~{new} CLONE ~{t}"),
    ("History::Clone", OWNER, "CREATE SCHEMA matrix.{new} CLONE matrix.{schema}"),
    ("History::Swap", OWNER, "ALTER TABLE ~{t} SWAP WITH ~{u}"),
    ("RefAction::Set", WRITER, "ALTER TABLE ~{t} CREATE TAG x"),
    ("RefAction::Drop", WRITER, "ALTER TABLE ~{branched} DROP BRANCH b"),
    ("RefAction::FastForward", WRITER, "ALTER TABLE ~{branched} FAST FORWARD main TO b"),
    ("RefAction::Rollback", WRITER, "ALTER TABLE ~{t} EXECUTE rollback_to_timestamp('{now}')"),
    ("RefAction::SetCurrent", WRITER, "ALTER TABLE ~{branched} EXECUTE set_current_snapshot(ref => 'b')"),
    ("AccessStatement::CreateUser", ADMIN, "CREATE USER {new}"),
    ("AccessStatement::CreateRole", ADMIN, "CREATE ROLE {new}"),
    ("AccessStatement::DropRole", ADMIN, "DROP ROLE {role}"),
    ("AccessStatement::UseRole", ADMIN, "USE ROLE accountadmin"),
    ("AccessStatement::UseSecondaryRoles", NOBODY, "USE SECONDARY ROLES ALL"),
    ("UserAction::Set", ADMIN, "ALTER USER {user} SET PASSWORD = 'another one'"),
    ("UserAction::AddToken", ADMIN, "ALTER USER {user} ADD PAT second"),
    ("UserAction::AddToken", NOBODY, "ALTER USER ADD PAT {new}"),
    ("UserAction::RemoveToken", ADMIN, "ALTER USER {user} REMOVE PAT first"),
    ("UserAction::Drop", ADMIN, "DROP USER {user}"),
    ("Granted::Roles", ADMIN, "GRANT ROLE {role} TO USER {user}"),
    ("Granted::Roles", ADMIN, "REVOKE ROLE {role} FROM USER {user}"),
    ("Granted::Privileges", OWNER, "GRANT SELECT ON TABLE ~{t} TO ROLE {role}"),
    ("Granted::Privileges", OWNER, "REVOKE SELECT ON TABLE ~{t} FROM USER reader"),
    ("Granted::Privileges", OWNER, "GRANT SELECT ON ALL TABLES IN SCHEMA matrix.{schema} TO ROLE {role}"),
    ("Granted::Privileges", OWNER, "GRANT SELECT ON FUTURE TABLES IN SCHEMA matrix.{schema} TO ROLE {role}"),
    ("Granted::Privileges", ADMIN, "GRANT USE LOCATION ON ACCOUNT TO ROLE {role}"),
    ("Granted::Ownership", OWNER, "GRANT OWNERSHIP ON TABLE ~{t} TO ROLE {role}"),
    ("ViewStatement::Create", OWNER, "CREATE VIEW ~{new} AS SELECT * FROM ~{t}"),
    ("ViewStatement::Alter", OWNER, "ALTER VIEW ~{view} SET SECURE"),
    ("RuleStatement::Create", OWNER, "CREATE TAG ~{new}"),
    ("RuleStatement::Create", OWNER, "CREATE MASKING POLICY ~{new} AS (v INT) RETURNS INT -> 0"),
    ("RuleAction::Body", OWNER, "ALTER MASKING POLICY ~{mask} SET BODY -> '*'"),
    ("RuleAction::AllowValues", OWNER, "ALTER TAG ~{tag} ADD ALLOWED_VALUES 'z'"),
    ("RuleAction::ForbidValues", OWNER, "ALTER TAG ~{tag} DROP ALLOWED_VALUES 'y'"),
    ("RuleAction::SetMask", OWNER, "ALTER TAG ~{tag} SET MASKING POLICY ~{mask}"),
    ("RuleAction::UnsetMask", OWNER, "!ALTER TAG ~{tag} SET MASKING POLICY ~{mask}; ALTER TAG ~{tag} UNSET MASKING POLICY ~{mask}"),
    ("Protecting::SetMask", OWNER, "ALTER TABLE ~{t} MODIFY COLUMN s SET MASKING POLICY ~{mask}"),
    ("Protecting::UnsetMask", OWNER, "ALTER TABLE ~{t} MODIFY COLUMN s UNSET MASKING POLICY"),
    ("Protecting::AddRowFilter", OWNER, "ALTER TABLE ~{t} ADD ROW ACCESS POLICY ~{filter} ON (s)"),
    ("Protecting::DropRowFilter", OWNER, "ALTER TABLE ~{t} DROP ALL ROW ACCESS POLICIES"),
    ("Protecting::Tag", OWNER, "ALTER TABLE ~{t} SET TAG ~{tag} = 'x'"),
    ("Kind::Query", READER, "SELECT $1 FROM ^~{stage}"),
    ("Kind::Query", READER, "SELECT * FROM ~{stream}"),
    ("Kind::Query", READER, "SELECT SYSTEM$STREAM_HAS_DATA('~{stream}')"),
    ("Kind::Query", READER, "SELECT * FROM ~{t} CHANGES(INFORMATION => DEFAULT) AT(OFFSET => 0)"),
    ("Kind::Query", READER, "SELECT * FROM ~{dynamic}, ~{materialized} m"),
    ("Kind::Query", OWNER, "SELECT SYSTEM$PIPE_STATUS('~{pipe}')"),
    ("Kind::Query", OWNER, listing("SELECT * FROM matrix.information_schema.dynamic_table_refresh_history -- {dynamic}")),
    ("Kind::Query", OWNER, listing("!EXECUTE TASK ~{task}; SELECT * FROM matrix.information_schema.task_history")),
    ("Kind::Query", READER, listing("!COPY INTO ~{t} FROM ^~{stage}; SELECT * FROM matrix.information_schema.copy_history")),
    ("FileStatement::CopyIn", WRITER, "COPY INTO ~{t} FROM ^~{stage}"),
    ("FileStatement::CopyIn", OWNER, "COPY INTO ~{t} FROM ^~{stage} FILE_FORMAT = ~{format}"),
    ("FileStatement::CopyIn", ADMIN, "COPY INTO ~{t} FROM '{csv}' FILE_FORMAT = (SKIP_HEADER = 1)"),
    ("FileStatement::CopyOut", WRITER, "COPY INTO ^~{stage}/out/ FROM ~{t}"),
    ("FileStatement::CopyOut", ADMIN, "COPY INTO '{folder}/{new}/' FROM ~{t}"),
    ("FileStatement::List", READER, "LIST ^~{stage}"),
    ("FileStatement::Remove", WRITER, "REMOVE ^~{stage}"),
    ("PipelineStatement::Create", OWNER, "CREATE STAGE ~{new}"),
    ("PipelineStatement::Create", ADMIN, "CREATE STAGE ~{new} URL = '{folder}'"),
    ("PipelineStatement::Create", ADMIN, "CREATE STAGE ~{new} URL = '{folder}' STORAGE_INTEGRATION = {integration}"),
    ("PipelineStatement::Create", ADMIN, "CREATE STORAGE INTEGRATION {new} STORAGE_ALLOWED_LOCATIONS = ('*')"),
    ("PipelineStatement::Create", OWNER, "CREATE FILE FORMAT ~{new} TYPE = JSON"),
    ("PipelineStatement::Create", OWNER, "CREATE PIPE ~{new} AUTO_INGEST = FALSE AS COPY INTO {t} FROM ^{stage}"),
    ("PipelineStatement::Create", OWNER, "CREATE STREAM ~{new} ON TABLE ~{t}"),
    ("PipelineStatement::Create", OWNER, "CREATE TASK ~{new} AS SELECT 1"),
    ("PipelineStatement::CreateDerived", OWNER, "CREATE DYNAMIC TABLE ~{new} TARGET_LAG = DOWNSTREAM AS SELECT * FROM {t}"),
    ("PipelineStatement::Alter", ADMIN, "ALTER STAGE ~{stage} SET URL = '{folder}'"),
    ("PipelineStatement::Alter", OWNER, "ALTER PIPE ~{pipe} REFRESH"),
    ("PipelineStatement::Alter", OWNER, "ALTER TASK ~{task} MODIFY AS SELECT 2"),
    ("PipelineStatement::Alter", OWNER, "ALTER TASK ~{task} RESUME"),
    ("PipelineStatement::Alter", OWNER, "ALTER DYNAMIC TABLE ~{dynamic} REFRESH"),
    ("PipelineStatement::Alter", OWNER, "ALTER MATERIALIZED VIEW ~{materialized} SUSPEND"),
    ("PipelineStatement::ExecuteTask", OWNER, "EXECUTE TASK ~{task}"),
    ("ObjectStatement::Drop", OWNER, "DROP STAGE ~{stage}"),
    ("ObjectStatement::Drop", OWNER, "DROP STREAM ~{stream}"),
    ("ObjectStatement::Drop", ADMIN, "DROP STORAGE INTEGRATION {integration}"),
    ("Subject::Objects", READER, listing("SHOW STREAMS IN ACCOUNT LIKE '{stream}'")),
    ("Subject::Objects", OWNER, listing("SHOW TASKS IN ACCOUNT LIKE '{task}'")),
    ("Subject::Objects", ADMIN, listing("SHOW INTEGRATIONS LIKE '{integration}'")),
    ("Subject::Derived", READER, listing("SHOW DYNAMIC TABLES IN ACCOUNT LIKE '{dynamic}'")),
    ("Subject::Channels", READER, listing("SHOW CHANNELS IN ACCOUNT LIKE '{channel}'")),
]  # fmt: skip
# The variants that only hold another of these enums, and the one that a client turns into a call.
HOLDERS = {
    "Kind": "Show Alter Object Function History Access View Rule Transaction Files Pipeline Lake",
    "FileStatement": "Put",
    "Subject": "Access",
    "Alter": "Table",
    "History": "Refs",
    "AccessStatement": "User Grant",
    "RuleStatement": "Alter Protect",
}

SCHEMA = {"type": "struct", "schema-id": 0, "fields": [{"id": 1, "name": "n", "type": "int", "required": False}]}
VERSION = {
    **{"version-id": 1, "timestamp-ms": 1, "schema-id": 0, "summary": {}, "default-namespace": ["home"]},
    "representations": [{"type": "sql", "sql": "SELECT 1 AS n", "dialect": "spark"}],
}
TABLE, VIEW = "namespaces/{namespace}/tables/{table}", "namespaces/{namespace}/views/{view}"
UNTAG = {"requirements": [], "updates": [{"action": "remove-snapshot-ref", "ref-name": "b"}]}
SET = {"requirements": [], "updates": [{"action": "set-properties", "updates": {"a": "b"}}]}


def named(name):
    return {"namespace": ["home"], "name": name}


# A row's last item is a body, the name of what a listing must show, or what the path's variables stand for.
ROUTES = [
    ("GET /config?warehouse=matrix", NOBODY, {}),
    ("GET namespaces", OWNER, {"lists": "{schema}"}),
    ("POST namespaces", OWNER, {"body": {"namespace": ["{new}"]}}),
    ("GET namespaces/{namespace}", READER, {}),
    ("HEAD namespaces/{namespace}", READER, {}),
    ("DELETE namespaces/{namespace}", OWNER, {"namespace": "{schema}"}),
    ("POST namespaces/{namespace}/properties", OWNER, {"body": {"updates": {"a": "b"}}}),
    ("GET namespaces/{namespace}/tables", READER, {"lists": "{t}"}),
    ("POST namespaces/{namespace}/tables", OWNER, {"body": {"name": "{new}", "schema": SCHEMA}}),
    ("POST namespaces/{namespace}/tables", OWNER, {"body": {"name": "{new}", "schema": SCHEMA, "stage-create": True}}),
    ("POST namespaces/{namespace}/tables", ADMIN, {"body": {"name": "{new}", "schema": SCHEMA, "location": "{folder}/{new}"}}),
    ("POST namespaces/{namespace}/register", ADMIN, {"body": {"name": "{new}", "metadata-location": "{loose}"}}),
    (f"GET {TABLE}", READER, {}),
    (f"HEAD {TABLE}", READER, {}),
    (f"POST {TABLE}", WRITER, {"table": "{branched}", "body": UNTAG}),
    (f"POST {TABLE}", OWNER, {"body": SET}),
    (f"DELETE {TABLE}", OWNER, {}),
    (f"DELETE {TABLE}?purgeRequested=true", OWNER, {}),
    (f"POST {TABLE}/unregister", OWNER, {}),
    (f"POST {TABLE}/metrics", READER, {"body": {"report-type": "scan-report", "snapshot-id": 1, "metrics": {}}}),
    (f"GET {TABLE}/credentials", READER, {}),
    # Those who get past the check are told that the table is not on S3, or that there is no such plan.
    (f"POST {TABLE}/sign", READER, {"body": {}, "gives": 400}),
    (f"POST {TABLE}/plan", READER, {"body": {}}),
    (f"GET {TABLE}/plan/{{plan-id}}", READER, {"gives": 404}),
    (f"DELETE {TABLE}/plan/{{plan-id}}", READER, {"gives": 404}),
    (f"POST {TABLE}/tasks", READER, {"body": {"plan-task": "x"}, "gives": 404}),
    ("POST tables/rename", OWNER, {"body": {"source": named("{t}"), "destination": named("{new}")}}),
    ("POST transactions/commit", WRITER, {"body": {"table-changes": [UNTAG | {"identifier": named("{branched}")}]}}),
    ("GET namespaces/{namespace}/views", READER, {"lists": "{view}"}),
    ("POST namespaces/{namespace}/views", OWNER, {"body": {"name": "{new}", "schema": SCHEMA, "view-version": VERSION}}),
    ("POST namespaces/{namespace}/register-view", ADMIN, {"body": {"name": "{new}", "metadata-location": "{loose_view}"}}),
    (f"GET {VIEW}", READER, {}),
    (f"HEAD {VIEW}", READER, {}),
    (f"POST {VIEW}", OWNER, {"body": SET}),
    (f"DELETE {VIEW}", OWNER, {}),
    ("POST views/rename", OWNER, {"body": {"source": named("{view}"), "destination": named("{new}")}}),
]  # fmt: skip

ROW = pa.table({"n": [2], "s": ["b"]})


def send_arrow(jobs, **request):
    return jobs.wait(jobs.stub.SubmitArrow(iter(jobs.arrow(ROW, **request))).job_id)


def succeeded(jobs, job):
    return job.state == jobs.pb.JOB_STATE_SUCCEEDED


# Each gives whether it got what it asked for. `job` is one of the owner's.
JOB_CALLS = [
    ("Submit", ADMIN, lambda jobs, it: succeeded(jobs, jobs.load(table=it.fill("~{t}"), sources=[it["csv"]]))),
    ("SubmitFiles", WRITER, lambda jobs, it: succeeded(jobs, jobs.upload("a.csv", b"n,s\n2,b\n", table=it.fill("~{t}")))),
    ("SubmitArrow", WRITER, lambda jobs, it: succeeded(jobs, send_arrow(jobs, table=it.fill("~{t}")))),
    ("SubmitArrow", OWNER, lambda jobs, it: succeeded(jobs, send_arrow(jobs, table=it.fill("~{new}"), create=True))),
    ("Get", OWNER, lambda jobs, it: jobs.stub.Get(jobs.pb.GetRequest(job_id=it["job"]))),
    ("Watch", OWNER, lambda jobs, it: jobs.wait(it["job"])),
    ("List", OWNER, lambda jobs, it: it["job"] in str(jobs.stub.List(jobs.pb.ListRequest()))),
    ("Cancel", OWNER, lambda jobs, it: jobs.stub.Cancel(jobs.pb.CancelRequest(job_id=it["job"]))),
    ("IdentifyFiles", ADMIN, lambda jobs, it: jobs.stub.IdentifyFiles(jobs.pb.IdentifyFilesRequest(sources=[it["csv"]])).ByteSize()),
]  # fmt: skip


def write_channel(it, token, name="c", **options):
    with channels.Channel(it.world.server.url, it.fill("~{t}"), name, bearer=token, **options) as channel:
        channel.commit(1, ROW)
    return True


def ask_channel(method):
    return lambda it, token: channels.ask(it.world.server.url, method, it.fill("~{t}"), it["channel"], token)


def put(it, token):
    parts = [{"file": {"folder": it.fill("^~{stage}"), "name": "a"}}, {"data": b"a"}, {"finish": {}}]
    with channels.connect(it.world.server.url) as connection:
        call = connection.stream_unary("/calve.v1.Stages/Put", message("PutRequest").SerializeToString)
        return call((message("PutRequest")(**part) for part in parts), metadata=[("authorization", f"Bearer {token}")])


PIPELINE_CALLS = [
    ("Write", WRITER, write_channel),
    ("Write", WRITER, lambda it, token: write_channel(it, token, key=["n"])),
    ("GetChannel", WRITER, ask_channel("GetChannel")),
    ("DropChannel", WRITER, ask_channel("DropChannel")),
    ("Put", WRITER, put),
]


def ingest(session, table, mode):
    with session.connection.cursor() as cursor:
        return cursor.adbc_ingest(table, ROW, mode=mode, catalog_name="matrix", db_schema_name="home") == 1


def objects(session, depth, table=None):
    return str(session.connection.adbc_get_objects(depth=depth, table_name_filter=table).read_all().to_pylist())


# Flight SQL's commands that are not statements. The others tell nothing of the warehouse.
COMMANDS = [
    ("GetCatalogs", READER, lambda session, it: "matrix" in objects(session, "catalogs")),
    ("GetDbSchemas", OWNER, lambda session, it: it["schema"] in objects(session, "db_schemas")),
    ("GetTables", READER, lambda session, it: it["t"] in objects(session, "all", it["t"])),
    ("GetTables", READER, lambda session, it: it["view"] in objects(session, "all", it["view"])),
    ("StatementIngest", WRITER, lambda session, it: ingest(session, it["t"], "append")),
    ("StatementIngest", OWNER, lambda session, it: ingest(session, it["t"], "replace")),
    ("StatementIngest", OWNER, lambda session, it: ingest(session, it["new"], "create")),
]
COMMANDS_WITHOUT_OBJECTS = """StatementQuery StatementUpdate PreparedStatementQuery PreparedStatementUpdate GetTableTypes
GetSqlInfo GetXdbcTypeInfo GetPrimaryKeys GetImportedKeys GetExportedKeys GetCrossReference"""


class World:
    def __init__(self, server, modules, folder, stack):
        self.server, self.folder = server, folder
        admin = stack.enter_context(server.session("matrix"))
        self.sessions, self.tokens = {ADMIN: admin}, {ADMIN: new_token(admin, ADMIN)}
        admin.query(f"CREATE SCHEMA {HOME}")
        for user in CALLERS[:-1]:
            admin.query(f"CREATE USER {user} PASSWORD = '{PASSWORD}'")
            self.sessions[user] = stack.enter_context(server.sign_in(user, PASSWORD))
            self.tokens[user] = new_token(admin, user)
        admin.run(f"""
            CREATE ROLE readers;
            GRANT USAGE ON DATABASE matrix TO ROLE readers;
            GRANT USAGE ON SCHEMA {HOME} TO ROLE readers;
            GRANT SELECT ON FUTURE TABLES IN SCHEMA {HOME} TO ROLE readers;
            GRANT SELECT ON FUTURE VIEWS IN SCHEMA {HOME} TO ROLE readers;
            GRANT SELECT ON FUTURE STREAMS IN SCHEMA {HOME} TO ROLE readers;
            GRANT READ ON FUTURE STAGES IN SCHEMA {HOME} TO ROLE readers;
            CREATE ROLE writers;
            GRANT WRITE ON FUTURE STAGES IN SCHEMA {HOME} TO ROLE writers;
            GRANT ROLE readers TO ROLE writers;
            GRANT INSERT, UPDATE, DELETE, TRUNCATE ON FUTURE TABLES IN SCHEMA {HOME} TO ROLE writers;
            GRANT ROLE readers TO USER reader;
            GRANT ROLE writers TO USER writer;
            GRANT OWNERSHIP ON DATABASE matrix TO USER owner;
            CREATE TABLE main.public.{(source := new_name())} AS SELECT 1 AS n;
        """)
        self.file = admin.metadata_location(f"main.public.{source}")
        (folder / "a.csv").write_text("n,s\n2,b\n")
        self.rest = {user: rest.Client(server, "matrix", token) for user, token in self.tokens.items()}
        self.jobs = {user: job_client.Jobs(modules, server, token) for user, token in self.tokens.items()}


class Objects(dict):
    """Makes each object when it is first named."""

    def __init__(self, world):
        self.world = world
        super().__init__(database="matrix", folder=world.folder, file=world.file, csv=str(world.folder / "a.csv"))

    def __missing__(self, kind):
        name = self[kind] = new_name()
        admin = self.world.rest[ADMIN]
        if kind == "other":
            self[kind] = self.world.other
        elif kind == "now":
            self[kind] = datetime.now(UTC).isoformat()
        elif kind == "job":
            send_arrow(self.world.jobs[OWNER], table=self.fill("~{t}"), job_id=name)
        elif kind == "channel":
            write_channel(self, self.world.tokens[OWNER], name)
        elif kind == "loose":
            body = {"name": name, "schema": SCHEMA, "location": f"{self['folder']}/{name}"}
            admin.ok("POST namespaces/home/tables", body)
            self[kind] = admin.ok(f"POST namespaces/home/tables/{name}/unregister")["metadata-location"]
        elif kind == "loose_view":
            body = {"name": name, "schema": SCHEMA, "view-version": VERSION, "location": f"{self['folder']}/{name}"}
            self[kind] = admin.ok("POST namespaces/home/views", body)["metadata-location"]
            admin.ok(f"DELETE namespaces/home/views/{name}")
        else:
            for sql in OBJECTS[kind]:
                self.world.sessions[ADMIN if sql[0] == "!" else OWNER].query(
                    self.fill(sql.lstrip("!").replace("@", name))
                )
        return self[kind]

    def fill(self, value):
        if isinstance(value, dict):
            return {key: self.fill(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.fill(item) for item in value]
        return value.replace("~", f"{HOME}.").replace("^", "@").format_map(self) if isinstance(value, str) else value


@pytest.fixture(scope="module")
def world(guarded, other, modules, tmp_path_factory):
    with ExitStack() as stack:
        made = World(guarded, modules, tmp_path_factory.mktemp("outside"), stack)
        stack.enter_context(other.session()).query("CREATE SCHEMA far")
        made.other = other.http
        yield made


def check(world, least, attempt):
    """The callers below the least share their objects with him, so he finds them as they were. Admin is tried only
    where nobody else may."""
    it, found = Objects(world), {}
    for caller in CALLERS[: max(CALLERS.index(least), CALLERS.index(OWNER)) + 1]:
        found[caller] = bool(attempt(caller, it))
        it = Objects(world) if found[caller] else it
    assert found == {caller: CALLERS.index(caller) >= CALLERS.index(least) for caller in found}


def unless_denied(attempt):
    try:
        return attempt()
    except FAILURES as error:
        # Without USAGE on its schema, a function is not found.
        if not re.search(r"PermissionDenied|Invalid function 'matrix|function matrix\S+ does not exist", str(error)):
            raise
    except grpc.RpcError as error:
        if error.code() != grpc.StatusCode.PERMISSION_DENIED:
            raise
    return False


@pytest.mark.parametrize(
    ("variant", "least", "sql"), STATEMENTS, ids=[f"{row[0]}-{n}" for n, row in enumerate(STATEMENTS)]
)
def test_statement(world, variant, least, sql):
    lists, sql = sql if isinstance(sql, tuple) else (None, sql)

    def attempt(caller, it):
        for statement in it.fill(sql).split("; "):
            session = world.sessions[ADMIN if statement[0] == "!" else caller]
            result = unless_denied(lambda: [session.rows(statement.lstrip("!"))])  # noqa: B023
            if not result:
                session.query("ROLLBACK")
                return False
        return not lists or it[re.search(r"{(\w+)}", sql)[1]] in str(result)

    with pytest.raises(dbapi.Error, match="Unauthenticated"), world.server.connect(db_kwargs={}) as stranger:
        Session(stranger, "main").query(sql)
    check(world, least, attempt)


@pytest.mark.parametrize(("route", "least", "row"), ROUTES, ids=[f"{row[0]}-{n}" for n, row in enumerate(ROUTES)])
def test_route(world, route, least, row):
    variables = {"namespace": "home", "table": "{t}", "view": "{view}", "plan-id": "1"} | row
    request = re.sub(r"{([\w-]+)}", lambda found: variables[found[1]], route)

    def attempt(caller, it):
        listed = it.fill(row.get("lists", ""))
        response = world.rest[caller].send(it.fill(request), it.fill(row.get("body")))
        assert response.status_code in (403, *([row["gives"]] if "gives" in row else [200, 204])), response.text
        return response.status_code != 403 and listed in response.text

    for auth in ("no token", ("owner", "no password")) if least == NOBODY else ("no token",):
        assert rest.Client(world.server, "matrix", auth).send(request, row.get("body")).status_code == 401
    check(world, least, attempt)


@pytest.mark.parametrize(("method", "least", "call"), JOB_CALLS, ids=[row[0] for row in JOB_CALLS])
def test_job_call(world, modules, method, least, call):
    with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
        call(job_client.Jobs(modules, world.server), Objects(world))
    check(world, least, lambda caller, it: unless_denied(lambda: call(world.jobs[caller], it)))


@pytest.mark.parametrize(("method", "least", "call"), PIPELINE_CALLS, ids=[row[0] for row in PIPELINE_CALLS])
def test_pipeline_call(world, method, least, call):
    with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
        call(Objects(world), "no token")
    check(world, least, lambda caller, it: unless_denied(lambda: call(it, world.tokens[caller])))


@pytest.mark.parametrize(("command", "least", "call"), COMMANDS, ids=[row[0] for row in COMMANDS])
def test_flight_command(world, command, least, call):
    with pytest.raises(FAILURES, match="Unauthenticated"), world.server.connect(db_kwargs={}) as stranger:
        call(Session(stranger, "main"), Objects(world))
    check(world, least, lambda caller, it: unless_denied(lambda: call(world.sessions[caller], it)))


def test_every_statement_has_a_row():
    source = "".join(file.read_text() for file in (SOURCE / "sql/src/parse").glob("*.rs"))
    covered = {variant for row in STATEMENTS for variant in row[0].split()}
    covered |= {f"{enum}::{variant}" for enum, variants in HOLDERS.items() for variant in variants.split()}
    declared = set()
    for enum in {variant.split("::")[0] for variant in covered}:
        [body] = re.findall(rf"enum {enum} {{\n(.*?)\n}}", source, re.DOTALL)
        declared |= {f"{enum}::{variant}" for variant in re.findall(r"^    ([A-Z]\w*)", body, re.MULTILINE)}
    assert covered == declared


def test_every_route_has_a_row(world, modules):
    served = {endpoint.replace(" /v1/{prefix}/", " ") for endpoint in world.rest[NOBODY].ok("GET /config")["endpoints"]}
    assert {row[0].split("?")[0] for row in ROUTES} == served | {"GET /config"}
    assert {row[0] for row in JOB_CALLS} == set(modules[0].DESCRIPTOR.services_by_name["Jobs"].methods_by_name)
    source = "".join(file.read_text() for file in (SOURCE / "server/src/flight").glob("*.rs"))
    handled = set(re.findall(r"Command::Command(\w+)", source))
    assert {row[0] for row in COMMANDS} | set(COMMANDS_WITHOUT_OBJECTS.split()) == handled
