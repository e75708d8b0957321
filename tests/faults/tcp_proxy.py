"""The way to a worker, for coordinators and other workers."""

import socket
import socketserver
import threading
from contextlib import suppress

from faults.gate import Gate


class LoopbackServer(socketserver.ThreadingTCPServer):
    """Serves from the moment it is made."""

    daemon_threads = True
    request_queue_size = 256

    def __init__(self, handler: type[socketserver.BaseRequestHandler], upstream: str) -> None:
        super().__init__(("127.0.0.1", 0), handler)
        self.address, self.gate = f"127.0.0.1:{self.server_address[1]}", Gate()
        self.upstream = ("127.0.0.1", int(upstream.rpartition(":")[2]))
        threading.Thread(target=self.serve_forever, args=[0.1], daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()


class TcpProxy(LoopbackServer):
    def __init__(self, upstream: str) -> None:
        super().__init__(_Connection, upstream)


class _Connection(socketserver.BaseRequestHandler):
    server: TcpProxy

    def handle(self) -> None:
        with suppress(OSError), socket.create_connection(self.server.upstream) as upstream:
            back = threading.Thread(target=self._copy, args=[upstream, self.request], daemon=True)
            back.start()
            self._copy(self.request, upstream)
            back.join()

    def _copy(self, source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while (data := source.recv(1 << 16)) and self.server.gate.admits():
                sink.sendall(data)
        for end in (source, sink):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
