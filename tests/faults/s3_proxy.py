"""One process's way to the object store, on which requests can be made to fail."""

import http.client
import math
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from enum import Enum
from http.server import BaseHTTPRequestHandler

from faults.tcp_proxy import LoopbackServer

_SLOW_DOWN = b"<Error><Code>SlowDown</Code><Message>Please reduce your request rate.</Message></Error>"


class Mishap(Enum):
    THROTTLE = "503 SlowDown"
    STALL = "stall"
    CUT_BODY = "body cut halfway"
    LOST_REPLY = "reply lost after a PUT"


class Spell:
    """A mishap for the next `times` requests to which it can apply, of those with `within` in their path.

    A stall lasts until the spell ends.
    """

    def __init__(self, mishap: Mishap, times: float, within: str) -> None:
        self.mishap, self.has_hit, self.has_ended = mishap, threading.Event(), threading.Event()
        self._left, self._within, self._lock = times, within, threading.Lock()

    def hits(self, path: str) -> bool:
        with self._lock:
            if self._left <= 0 or self._within not in path:
                return False
            self._left -= 1
        self.has_hit.set()
        return True


class S3Proxy(LoopbackServer):
    def __init__(self, upstream: str) -> None:
        self.spells: list[Spell] = []
        super().__init__(_Requests, upstream)

    def strikes(self, mishap: Mishap, path: str) -> Spell | None:
        return next((spell for spell in list(self.spells) if spell.mishap is mishap and spell.hits(path)), None)


@contextmanager
def failing(proxies: Iterable[S3Proxy], mishap: Mishap, times: float = math.inf, within: str = "") -> Iterator[Spell]:
    spell = Spell(mishap, times, within)
    with ExitStack() as stack:
        stack.callback(spell.has_ended.set)
        for proxy in proxies:
            proxy.spells.append(spell)
            stack.callback(proxy.spells.remove, spell)
        yield spell


class _Requests(BaseHTTPRequestHandler):
    server: S3Proxy
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        # The caller may be killed at any moment.
        with suppress(OSError, http.client.HTTPException):
            super().handle()

    def _relay(self) -> None:
        length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length)
        if len(body) < length or not self.server.gate.admits():
            raise ConnectionAbortedError
        if self._suffers(Mishap.THROTTLE):
            self._reply(503, {"content-length": str(len(_SLOW_DOWN))}, b"" if self.command == "HEAD" else _SLOW_DOWN)
            return
        if stall := self._suffers(Mishap.STALL):
            stall.has_ended.wait()
        with closing(http.client.HTTPConnection(*self.server.upstream)) as upstream:
            # The Host header stays ours, since the signature covers it.
            upstream.request(self.command, self.path, body or None, dict(self.headers))
            response = upstream.getresponse()
            content = response.read()
        headers = {name.lower(): value for name, value in response.getheaders()}
        if headers.pop("transfer-encoding", None):
            headers["content-length"] = str(len(content))
        if self.command == "PUT" and response.status == 200 and self._suffers(Mishap.LOST_REPLY):
            raise ConnectionAbortedError
        if self.command == "GET" and response.status < 300 and content and self._suffers(Mishap.CUT_BODY):
            self._reply(response.status, headers, content[: len(content) // 2])
            raise ConnectionAbortedError
        self._reply(response.status, headers, content)

    do_DELETE = do_GET = do_HEAD = do_POST = do_PUT = _relay

    def _suffers(self, mishap: Mishap) -> Spell | None:
        return self.server.strikes(mishap, self.path)

    def _reply(self, status: int, headers: dict[str, str], content: bytes) -> None:
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)
