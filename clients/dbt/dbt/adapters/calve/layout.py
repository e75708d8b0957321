"""What a model's config says of its table: partitioning, clustering, parameters and properties."""

import json
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Protocol

from dbt_common.exceptions import DbtConfigError

from calve import literal

# The table's own record of the layout that dbt gave it. What is not in there was set by others, and is left alone.
LAYOUT_PROPERTY = "dbt.layout"
_PARAMETERS = ("iceberg_version", "target_file_size", "data_retention_time_in_days")
_FIXED = ("transient", "external_volume", "base_location")
_REFUSED = {
    "indexes": "use cluster_by",
    "partitioned_by": "use partition_by",
    "tblproperties": "use table_properties",
    "catalog_name": "use external_volume",
}


class Config(Protocol):
    def get(self, name: str, /) -> Any: ...


@dataclass(frozen=True)
class Layout:
    partition_by: list[str] = field(default_factory=list)
    cluster_by: list[str] = field(default_factory=list)
    # Their values are SQL.
    parameters: dict[str, str] = field(default_factory=dict)
    properties: dict[str, str] = field(default_factory=dict)
    transient: bool = False
    external_volume: str | None = None
    base_location: str | None = None

    @classmethod
    def of(cls, config: Config) -> "Layout":
        for name, remedy in _REFUSED.items():
            if config.get(name):
                raise DbtConfigError(f"dbt-calve does not support the config {name}; {remedy}")
        parameters = {name.lower(): value for name, value in _mapping(config, "table_parameters").items()}
        parameters |= {name: config.get(name) for name in _PARAMETERS if config.get(name) is not None}
        for name in parameters:
            if not re.fullmatch(r"[a-z_]+", name):
                raise DbtConfigError(f"{name!r} in table_parameters is not the name of a parameter")
        return cls(
            partition_by=_expressions(config, "partition_by"),
            cluster_by=_expressions(config, "cluster_by"),
            parameters={name: _value(value) for name, value in parameters.items()},
            properties={name: _text(value) for name, value in _mapping(config, "table_properties").items()},
            transient=bool(config.get("transient")),
            external_volume=config.get("external_volume"),
            base_location=config.get("base_location"),
        )

    @classmethod
    def recorded(cls, properties: Mapping[str, str]) -> "Layout":
        try:
            return cls(**json.loads(properties.get(LAYOUT_PROPERTY, "{}")))
        except (TypeError, ValueError):
            raise DbtConfigError(f"the table's property {LAYOUT_PROPERTY} is not dbt's; unset it") from None

    @property
    def record(self) -> str:
        return json.dumps({name: value for name, value in asdict(self).items() if value}, sort_keys=True)

    def clauses(self, more_properties: Mapping[str, str] | None = None) -> str:
        """For CREATE, after the columns."""
        properties = {**self.properties, **({LAYOUT_PROPERTY: self.record} if self != Layout() else {})}
        properties |= more_properties or {}
        clauses = [
            self.partition_by and f"partition by ({', '.join(self.partition_by)})",
            self.cluster_by and f"cluster by ({', '.join(self.cluster_by)})",
            *(f"{name} = {value}" for name, value in self.parameters.items()),
            self.external_volume and f"external_volume = {literal(self.external_volume)}",
            self.base_location and f"base_location = {literal(self.base_location)}",
            properties and f"tblproperties ({_pairs(properties)})",
        ]
        return "\n".join(str(clause) for clause in clauses if clause)

    @property
    def set_partitioning(self) -> str:
        """For ALTER TABLE. It changes nothing in a table that is partitioned so already."""
        return f"set properties partitioning = array[{', '.join(map(literal, self.partition_by))}]"

    def changes_from(self, old: "Layout") -> list[str]:
        """Each is for one ALTER TABLE."""
        for name in _FIXED:
            if getattr(self, name) != getattr(old, name):
                raise DbtConfigError(f"{name} cannot change in a table that exists; run with --full-refresh")
        if self == old:
            return []
        changes = [f"set {name} = {value}" for name, value in self.parameters.items()]
        # A format version stays, since it never goes down.
        changes += [f"unset {name}" for name in old.parameters if name not in (*self.parameters, "iceberg_version")]
        if self.partition_by != old.partition_by:
            changes.append(self.set_partitioning)
        if self.cluster_by != old.cluster_by:
            changes.append(f"cluster by ({', '.join(self.cluster_by)})" if self.cluster_by else "drop clustering key")
        if removed := [literal(name) for name in old.properties if name not in self.properties]:
            changes.append(f"unset tblproperties ({', '.join(removed)})")
        return [*changes, f"set tblproperties ({_pairs({**self.properties, LAYOUT_PROPERTY: self.record})})"]


def _expressions(config: Config, name: str) -> list[str]:
    value = config.get(name) or []
    values = [value] if isinstance(value, str) else value
    if not isinstance(values, list | tuple) or not all(isinstance(each, str) for each in values):
        raise DbtConfigError(f"{name} must be SQL or a list of it, such as ['day(ts)', 'region'], not {value!r}")
    return list(values)


def _mapping(config: Config, name: str) -> dict[str, Any]:
    value = config.get(name) or {}
    if not isinstance(value, Mapping):
        raise DbtConfigError(f"{name} must map names to values, not be {value!r}")
    return {str(key): each for key, each in value.items() if each is not None}


def _text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _value(value: object) -> str:
    text = _text(value)
    return text if re.fullmatch(r"[0-9]+|true|false", text) else literal(text)


def _pairs(properties: Mapping[str, str]) -> str:
    return ", ".join(f"{literal(name)} = {literal(value)}" for name, value in properties.items())
