"""One process's way to etcd. It understands gRPC, so that a commit can be caught between the coordinator and etcd."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import grpc

from faults import wire
from faults.etcd import Etcd, Member
from faults.gate import Gate

_TXN = "/etcdserverpb.KV/Txn"
_STREAMS = ("/etcdserverpb.Watch/Watch", "/etcdserverpb.Lease/LeaseKeepAlive")
_TXN_SUCCEEDED = 2
_SERVER = [("grpc.so_reuseport", 0), ("grpc.http2.max_ping_strikes", 0)]
# Longer than Calve waits, so that a paused member is Calve's to give up on.
_UPSTREAM_SECONDS = 30


class Commit:
    """A commit that has left its coordinator, which waits for the answer, and has not reached etcd."""

    def __init__(self, proxy: "EtcdProxy", request: bytes, send: Callable[[bytes], bytes]) -> None:
        self.proxy, self.request = proxy, request
        self._send, self._is_released = send, threading.Event()
        self._reply: bytes | None = None
        self._answer: bytes | None = None

    def deliver(self) -> bool:
        """Whether etcd is known to have applied it. The coordinator hears nothing yet."""
        with suppress(grpc.RpcError):
            self._reply = self._send(self.request)
        return bool(wire.number(self._reply or b"", _TXN_SUCCEEDED))

    def answer(self) -> None:
        self._answer = self._reply
        self._is_released.set()

    def hang_up(self) -> None:
        """Fails the coordinator's call, unless it was answered. The commit can still be delivered."""
        self._is_released.set()

    def wait_for_answer(self) -> bytes | None:
        self._is_released.wait()
        return self._answer


class Trap:
    """Catches one commit."""

    def __init__(self) -> None:
        self._changed, self._is_armed = threading.Condition(), True
        self._caught: Commit | None = None

    def wait(self, seconds: float) -> Commit | None:
        with self._changed:
            return self._changed.wait_for(lambda: self._caught, seconds)

    def catches(self, commit: Commit) -> bool:
        with self._changed:
            if not self._is_armed:
                return False
            self._is_armed, self._caught = False, commit
            self._changed.notify_all()
            return True

    def release(self) -> None:
        with self._changed:
            self._is_armed = False
            if self._caught is not None:
                self._caught.hang_up()


class EtcdProxy:
    """Listens on one port for each member."""

    def __init__(self, etcd: Etcd) -> None:
        self.gate = Gate()
        self.traps: list[Trap] = []
        self._pool = ThreadPoolExecutor(256)
        self._servers = [grpc.server(self._pool, [_Relay(self, member)], options=_SERVER) for member in etcd.members]
        self.endpoints = ",".join(f"http://127.0.0.1:{it.add_insecure_port('127.0.0.1:0')}" for it in self._servers)
        for server in self._servers:
            server.start()

    def close(self) -> None:
        for server in self._servers:
            server.stop(None).wait()
        self._pool.shutdown(wait=False, cancel_futures=True)


@contextmanager
def trap(proxies: Iterable[EtcdProxy]) -> Iterator[Trap]:
    """Arms a trap for the next commit through any of these proxies. Several traps spring in the order of arming."""
    armed = Trap()
    with ExitStack() as stack:
        stack.callback(armed.release)
        for proxy in proxies:
            proxy.traps.append(armed)
            stack.callback(proxy.traps.remove, armed)
        yield armed


class _Relay(grpc.GenericRpcHandler):  # type: ignore[misc]
    def __init__(self, proxy: EtcdProxy, member: Member) -> None:
        self._proxy, self._channel = proxy, member.channel

    def service(self, call: Any) -> Any:
        metadata = [(name, value) for name, value in call.invocation_metadata if name != "user-agent"]
        if call.method in _STREAMS:
            send = partial(self._channel.stream_stream(call.method), metadata=metadata)
            return grpc.stream_stream_rpc_method_handler(partial(self._stream, send))
        send = partial(self._channel.unary_unary(call.method), metadata=metadata, timeout=_UPSTREAM_SECONDS)
        return grpc.unary_unary_rpc_method_handler(partial(self._unary, call.method, send))

    def _unary(self, method: str, send: Callable[[bytes], bytes], request: bytes, context: Any) -> bytes | None:
        self._pass_gate(context)
        if method == _TXN and self._proxy.traps and wire.is_commit(request):
            commit = Commit(self._proxy, request, send)
            if any(armed.catches(commit) for armed in list(self._proxy.traps)):
                return commit.wait_for_answer() or self._break_off(context)
        try:
            reply = send(request)
        except grpc.RpcError as error:
            context.abort(error.code(), error.details())
        self._pass_gate(context)
        return reply

    def _stream(self, send: Callable[..., Any], requests: Iterator[bytes], context: Any) -> Iterator[bytes]:
        def until_cancelled() -> Iterator[bytes]:
            with suppress(grpc.RpcError):
                yield from requests

        self._pass_gate(context)
        replies = send(until_cancelled())
        if not context.add_callback(replies.cancel):
            replies.cancel()
        try:
            for reply in replies:
                self._pass_gate(context)
                yield reply
        except grpc.RpcError as error:
            context.abort(error.code(), error.details())

    def _pass_gate(self, context: Any) -> None:
        if not self._proxy.gate.admits():
            self._break_off(context)

    def _break_off(self, context: Any) -> Any:
        # The text does not name etcd, so that Calve's message has to.
        return context.abort(grpc.StatusCode.UNAVAILABLE, "connection reset")
