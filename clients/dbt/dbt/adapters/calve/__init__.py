"""The dbt adapter for Calve. dbt finds it by this package's name, for a profile with `type: calve`."""

from dbt.adapters.base.plugin import AdapterPlugin
from dbt.adapters.calve.adapter import CalveAdapter
from dbt.adapters.calve.credentials import CalveCredentials
from dbt.include import calve

Plugin = AdapterPlugin(
    adapter=CalveAdapter,  # type: ignore[arg-type]
    credentials=CalveCredentials,
    include_path=calve.PACKAGE_PATH,
)
