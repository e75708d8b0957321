"""Where a server is, and the session that ADBC and the gRPC services share on it."""

import base64
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

import grpc
from adbc_driver_flightsql import DatabaseOptions

from calve._errors import failure, misuse, plain_errors

_SIGN_IN_SECONDS = 20
# The server's own limit.
_MESSAGE_BYTES = 512 << 20
_KEEP_ALIVE_MS = 30_000


@dataclass(frozen=True)
class Endpoint:
    address: str
    # What errors call the server.
    name: str
    has_tls: bool = False
    authority: bytes | None = field(default=None, repr=False)
    authorization: str | None = field(default=None, repr=False)

    @classmethod
    def of_url(cls, url: str, tls_ca: Path | None) -> Self:
        """The error does not repeat the URL, which might hold a password."""
        try:
            parts = urlsplit(url)
            is_plain = parts.hostname and parts.port and "@" not in url and not parts.path.strip("/") + parts.query
        except ValueError:
            is_plain = False
        if not is_plain or parts.scheme not in ("grpc", "grpc+tcp", "grpc+tls"):
            raise misuse("give a folder, grpc://HOST:PORT or grpc+tls://HOST:PORT; the rest are arguments of their own")
        if tls_ca is not None and parts.scheme != "grpc+tls":
            raise misuse("tls_ca needs a grpc+tls:// URL")
        try:
            authority = None if tls_ca is None else tls_ca.read_bytes()
        except OSError as error:
            raise misuse(f"cannot read tls_ca {tls_ca}: {error.strerror}") from None
        return cls(
            parts.netloc, f"the server at {parts.scheme}://{parts.netloc}", parts.scheme == "grpc+tls", authority
        )

    def sign_in(self, user: str | None, password: str | None, token: str | None) -> Self:
        """Opens a session, and gives the endpoint with its token. ADBC would open one too, but keeps the token."""
        if token is not None:
            if not (token.isascii() and token.isprintable()):
                raise misuse("the token has characters that no token has")
            authorization = f"Bearer {token}"
        elif password is not None:
            authorization = "Basic " + base64.b64encode(f"{user or 'admin'}:{password}".encode()).decode()
        elif user in (None, "admin"):
            authorization = None
        else:
            raise misuse(f"the user {user} needs a password")
        with self.channel() as channel, plain_errors(self.name):
            method: Any = channel.unary_stream("/arrow.flight.protocol.FlightService/ListActions")
            call = method(b"", metadata=replace(self, authorization=authorization).metadata, timeout=_SIGN_IN_SECONDS)
            try:
                list(call)
            except grpc.RpcError as error:
                if error.code() is grpc.StatusCode.DEADLINE_EXCEEDED:
                    raise failure(f"cannot reach {self.name}: it does not answer") from None
                raise
            return replace(self, authorization=dict(call.initial_metadata()).get("authorization", authorization))

    @property
    def metadata(self) -> tuple[tuple[str, str], ...]:
        return () if self.authorization is None else (("authorization", self.authorization),)

    @property
    def url(self) -> str:
        return f"{'grpc+tls' if self.has_tls else 'grpc'}://{self.address}"

    def adbc_options(self) -> dict[str, str]:
        options = {DatabaseOptions.WITH_MAX_MSG_SIZE.value: str(_MESSAGE_BYTES)}
        if self.authorization is not None:
            options[DatabaseOptions.AUTHORIZATION_HEADER.value] = self.authorization
        if self.authority is not None:
            options[DatabaseOptions.TLS_ROOT_CERTS.value] = self.authority.decode()
        return options

    def channel(self) -> grpc.Channel:
        is_loopback = self.address.startswith(("127.", "localhost:", "[::1]"))
        options = [
            ("grpc.enable_http_proxy", int(not is_loopback)),
            ("grpc.keepalive_time_ms", _KEEP_ALIVE_MS),
            # A shared one would still be backing off from a server that has since come up.
            ("grpc.use_local_subchannel_pool", 1),
        ]
        if self.has_tls:
            return grpc.secure_channel(self.address, grpc.ssl_channel_credentials(self.authority), options)
        return grpc.insecure_channel(self.address, options)
