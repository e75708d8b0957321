"""The name and kind of a table or a view."""

from dataclasses import dataclass

from dbt.adapters.base.relation import BaseRelation
from dbt_common.dataclass_schema import StrEnum

import calve


class CalveRelationType(StrEnum):
    Table = "table"
    View = "view"
    CTE = "cte"
    MaterializedView = "materialized_view"
    DynamicTable = "dynamic_table"
    Ephemeral = "ephemeral"
    External = "external"
    Function = "function"


@dataclass(frozen=True, eq=False, repr=False)
class CalveRelation(BaseRelation):
    type: CalveRelationType | None = None  # type: ignore[assignment]
    # Otherwise `--empty` and microbatches would break a query that gives a `ref` an alias of its own.
    require_alias: bool = False

    @staticmethod
    def add_ephemeral_prefix(name: str) -> str:
        """dbt never quotes this name."""
        prefixed = f"__dbt__cte__{name}"
        return prefixed if prefixed.isascii() and prefixed.isidentifier() else calve.quote(prefixed)

    @property
    def is_dynamic_table(self) -> bool:
        return self.type == CalveRelationType.DynamicTable

    @property
    def keyword(self) -> str:
        """What GRANT, COMMENT and DROP call it. Dynamic tables and materialized views are tables there."""
        return "view" if self.is_view else "table"
