"""A target of `profiles.yml`."""

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from dbt.adapters.contracts.connection import Credentials
from dbt_common.dataclass_schema import ValidationError

import calve


@dataclass
class CalveCredentials(Credentials):
    database: str = "main"
    schema: str = "public"
    path: str | None = None
    url: str | None = None
    user: str | None = None
    password: str | None = field(default=None, repr=False)
    token: str | None = field(default=None, repr=False)
    role: str | None = None
    tls_ca: str | None = None

    @classmethod
    def validate(cls, data: Any) -> None:
        """dbt's own check would let a misspelt key pass, and print a password that YAML has read as a number."""
        known = [each.name for each in fields(cls) if each.init]
        for key, value in data.items():
            if key not in (*known, "type", "threads"):
                raise ValidationError(f"{key} is not a setting of dbt-calve; those are {', '.join(known)} and threads")
            if key in known and not isinstance(value, str | None):
                raise ValidationError(f"{key} must be text; put it in quotes")
        path, url = data.get("path"), data.get("url")
        if bool(path) == bool(url):
            raise ValidationError("give either path, a warehouse's folder, or url, a server's")
        if url and (not url.startswith(("grpc://", "grpc+tls://")) or "@" in url):
            raise ValidationError("url must be grpc://HOST:PORT or grpc+tls://HOST:PORT")
        if path and "://" in path:
            raise ValidationError("path must be a local folder; a server is named by url")
        super().validate(data)

    @property
    def type(self) -> str:
        return "calve"

    @property
    def unique_field(self) -> str:
        return self.url or str(Path(self.path or "").expanduser().resolve())

    def _connection_keys(self) -> tuple[str, ...]:
        """What `dbt debug` shows, and `target` has."""
        return ("path", "url", "user", "role", "tls_ca", "database", "schema")

    def connect(self) -> calve.Connection:
        """The schema is not selected: dbt may have yet to create it, and writes every name in full."""
        return calve.connect(
            self.unique_field,
            user=self.user,
            password=self.password,
            token=self.token,
            database=self.database,
            role=self.role,
            tls_ca=self.tls_ca,
        )
