"""A loopback proxy that makes an HTTP server seem far away.

It has a process of its own, since DuckDB holds Python's lock during some of its requests.
"""

import multiprocessing
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

METHODS = (b"GET /", b"HEAD /", b"PUT /", b"POST /", b"DELETE /")
PROCESSES = multiprocessing.get_context("spawn")


class Proxy:
    """Holds back each request, on every connection at once, and passes answers on without parsing them."""

    def __init__(self, listener: socket.socket, port: int, seconds: float) -> None:
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self.requests, self.answered_bytes = PROCESSES.Value("q"), PROCESSES.Value("q")
        self._listener, self._port, self._seconds = listener, port, seconds

    def serve(self) -> None:
        while True:
            client, _ = self._listener.accept()
            threading.Thread(target=self._requests, args=[client], daemon=True).start()

    def _requests(self, client: socket.socket) -> None:
        with client, socket.create_connection(("127.0.0.1", self._port)) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            back = threading.Thread(target=self._answers, args=[server, client], daemon=True)
            back.start()
            with suppress(OSError):
                while data := client.recv(1 << 16):
                    # A client waits for each answer, so a request always starts a read.
                    if data.startswith(METHODS):
                        _add(self.requests, 1)
                        time.sleep(self._seconds)
                    server.sendall(data)
            with suppress(OSError):
                server.shutdown(socket.SHUT_RDWR)
            back.join()

    def _answers(self, server: socket.socket, client: socket.socket) -> None:
        buffer = memoryview(bytearray(1 << 18))
        with suppress(OSError):
            while size := server.recv_into(buffer):
                _add(self.answered_bytes, size)
                client.sendall(buffer[:size])
        with suppress(OSError):
            client.shutdown(socket.SHUT_RDWR)


def _add(counter: Any, amount: int) -> None:
    with counter.get_lock():
        counter.value += amount


@contextmanager
def proxy(url: str, seconds: float) -> Iterator[Proxy]:
    """Stands before the loopback server at `url`."""
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        made = Proxy(listener, int(url.rpartition(":")[2]), seconds)
        process = PROCESSES.Process(target=made.serve, daemon=True)
        process.start()
        try:
            yield made
        finally:
            process.kill()
            process.join()
