"""What dbt and the macros ask of the adapter."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import agate
from dbt.adapters.base.impl import ConstraintSupport
from dbt.adapters.base.meta import available
from dbt.adapters.base.relation import BaseRelation
from dbt.adapters.calve import seeds
from dbt.adapters.calve.column import CalveColumn, type_name
from dbt.adapters.calve.connections import CalveConnectionManager, NotFoundError
from dbt.adapters.calve.layout import Config, Layout
from dbt.adapters.calve.relation import CalveRelation
from dbt.adapters.calve.script import statements
from dbt.adapters.capability import Capability, CapabilityDict, CapabilitySupport, Support
from dbt.adapters.contracts.connection import Connection
from dbt.adapters.sql.impl import SQLAdapter
from dbt_common.contracts.constraints import ColumnLevelConstraint, ConstraintType, ModelLevelConstraint
from dbt_common.contracts.metadata import CatalogTable, ColumnMetadata, StatsItem, TableMetadata
from dbt_common.exceptions import DbtConfigError

import calve

Method = TypeVar("Method", bound=Callable[..., Any])
_KINDS = {"DYNAMIC": "dynamic_table", "MATERIALIZED VIEW": "materialized_view"}


def for_macros(method: Method) -> Method:
    """dbt's `available`, with the method's type kept."""
    return cast(Method, available(method))


def for_running_macros(while_parsing: object) -> Callable[[Method], Method]:
    """For a method that needs the server, which is not asked while a project is parsed."""
    return cast(Callable[[Method], Method], available.parse(lambda *_, **__: while_parsing))


class CalveAdapter(SQLAdapter):
    ConnectionManager = CalveConnectionManager
    Relation = CalveRelation
    Column = CalveColumn
    connections: CalveConnectionManager

    CONSTRAINT_SUPPORT = dict.fromkeys(ConstraintType, ConstraintSupport.NOT_SUPPORTED) | {
        ConstraintType.not_null: ConstraintSupport.ENFORCED
    }
    _capabilities = CapabilityDict(
        dict.fromkeys(
            (Capability.TableLastModifiedMetadata, Capability.GetCatalogForSingleRelation),
            CapabilitySupport(support=Support.Full),
        )
    )

    @classmethod
    def date_function(cls) -> str:
        return "now()"

    def valid_incremental_strategies(self) -> list[str]:
        return ["append", "merge", "delete+insert", "insert_overwrite", "microbatch"]

    def _rows(self, sql: str) -> list[agate.Row]:
        """A listing of what does not exist has none."""
        try:
            return list(self.connections.execute(sql, fetch=True)[1])
        except NotFoundError:
            return []

    def list_schemas(self, database: str) -> list[str]:
        """dbt has quoted the name already, if the project asks for that."""
        return [row["name"] for row in self.connections.execute(f"show schemas in database {database}", fetch=True)[1]]

    def check_schema_exists(self, database: str, schema: str) -> bool:
        rows = self._rows(f"show schemas in database {self.quote_as_configured(database, 'database')}")
        return any(row["name"].lower() == schema.lower() for row in rows)

    def list_relations_without_caching(self, schema_relation: BaseRelation) -> list[BaseRelation]:
        schema = schema_relation.without_identifier().render()
        found = [(row, _KINDS.get(row["kind"], "table")) for row in self._rows(f"show tables in schema {schema}")]
        found += [(row, "view") for row in self._rows(f"show views in schema {schema}")]
        return [
            self.Relation.create(row["database_name"], row["schema_name"], row["name"], cast(Any, kind))
            for row, kind in found
        ]

    @for_running_macros([])
    def get_columns_in_relation(self, relation: BaseRelation) -> list[CalveColumn]:
        rows = self._rows(f"describe {relation.render()}")
        return [CalveColumn.described(row["name"], row["type"], row["null?"] == "Y") for row in rows]

    @for_running_macros([])
    def get_column_schema_from_query(self, sql: str) -> list[Any]:
        # An `sql_header` may come first.
        *header, query = statements(sql) or [sql]
        for statement in header:
            self.connections.execute(statement)
        _, cursor = self.connections.add_select_query(query)
        with self.connections.exception_handler(query):
            return [CalveColumn(field.name, type_name(field)) for field in cursor.fetch_arrow_table().schema]

    def expand_column_types(self, goal: BaseRelation, current: BaseRelation) -> None:
        """This is for strings that have grown, and Calve's have no length."""

    def get_catalog_for_single_relation(self, relation: BaseRelation) -> CatalogTable | None:
        arguments = {"information_schema": relation.information_schema(), "schemas": [relation.schema]}
        rows = self.execute_macro("calve__get_catalog", kwargs={**arguments, "table": relation.identifier})
        if not rows:
            return None
        first = next(iter(rows))
        parts = {part: first[f"table_{part}"] for part in ("type", "schema", "name", "database", "comment", "owner")}
        columns = [
            ColumnMetadata(row["column_type"], int(row["column_index"]), row["column_name"], row["column_comment"])
            for row in rows
        ]
        stats = [
            StatsItem(name, first[f"stats:{name}:label"], int(first[f"stats:{name}:value"]), include=True)
            for name in ("rows", "bytes")
            if first[f"stats:{name}:include"]
        ]
        return CatalogTable(TableMetadata(**parts), {it.name: it for it in columns}, {it.id: it for it in stats})

    @for_macros
    def standardize_grants_dict(self, grants_table: agate.Table) -> dict[str, list[str]]:
        grants: dict[str, list[str]] = {}
        for row in grants_table:
            if row["privilege"] != "OWNERSHIP":
                grants.setdefault(row["privilege"].lower(), []).append(row["grantee_name"])
        return grants

    @classmethod
    def process_parsed_constraint(
        cls, parsed_constraint: ColumnLevelConstraint | ModelLevelConstraint, render_func: Any
    ) -> str | None:
        """dbt would only warn of a constraint that is left out, and says nothing of `not_null` on a whole model."""
        kind = parsed_constraint.type
        if kind == ConstraintType.not_null and isinstance(parsed_constraint, ModelLevelConstraint):
            raise DbtConfigError("the constraint not_null belongs on a column, not on the model")
        if kind not in (ConstraintType.not_null, ConstraintType.custom) and parsed_constraint.warn_unsupported:
            raise DbtConfigError(
                f"Calve cannot enforce the constraint {kind.value}; check it with a data test, and remove it or keep "
                "it as documentation with warn_unsupported: false"
            )
        return super().process_parsed_constraint(parsed_constraint, render_func)

    @for_macros
    def run_sql_for_tests(self, sql: str, fetch: str | None, conn: Connection) -> Any:
        """For dbt's test fixtures, some of which are scripts."""
        cursor = conn.handle.cursor()
        for statement in statements(sql):
            cursor.execute(statement)
        return cursor.fetchone() if fetch == "one" else cursor.fetchall() if fetch == "all" else None

    @for_macros
    def literal(self, text: object) -> str:
        return calve.literal(str(text))

    @for_running_macros("")
    def in_transaction(self, caller: Callable[[], object]) -> str:
        """For `{% call adapter.in_transaction() %}`. The block may run more than once."""
        self.connections.transaction(caller)
        return ""

    @for_macros
    def layout(self, config: Config) -> Layout:
        return Layout.of(config)

    @for_running_macros({})
    def table_properties(self, relation: BaseRelation) -> dict[str, str]:
        return {row["key"]: row["value"] for row in self._rows(f"show tblproperties {relation.render()}")}

    @for_running_macros([])
    def layout_changes(self, relation: BaseRelation, config: Config) -> list[str]:
        return Layout.of(config).changes_from(Layout.recorded(self.table_properties(relation)))

    @for_macros
    def read_seed(self, read: Callable[[], agate.Table]) -> agate.Table:
        return seeds.read_exactly(read)

    @for_running_macros(None)
    def stage_seed(self, relation: BaseRelation, table: agate.Table) -> None:
        """Sends the rows to a temporary table, in one Arrow stream."""
        connection: calve.Connection = self.connections.get_thread_connection().handle.connection
        with self.connections.exception_handler(relation.render()):
            connection.write(relation.render(), seeds.as_text(table), "replace", temporary=True)

    @classmethod
    def convert_text_type(cls, agate_table: agate.Table, col_idx: int) -> str:
        return "STRING"

    @classmethod
    def convert_integer_type(cls, agate_table: agate.Table, col_idx: int) -> str:
        return "BIGINT"

    @classmethod
    def convert_number_type(cls, agate_table: agate.Table, col_idx: int) -> str:
        return seeds.number_type(agate_table.columns[col_idx])

    @classmethod
    def convert_datetime_type(cls, agate_table: agate.Table, col_idx: int) -> str:
        return seeds.timestamp_type(agate_table.columns[col_idx])
