"""An etcd cluster of three members."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import grpc

from faults import wire
from faults.node import Node, reserved_address
from harness.process import Command, find
from harness.waiting import until

# By default gRPC would stay away from a restarted member for much longer than it was down.
_CHANNEL = [
    ("grpc.enable_http_proxy", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 200),
    ("grpc.max_receive_message_length", -1),
]
_HEADER, _HEADER_MEMBER, _HEADER_REVISION, _STATUS_LEADER = 1, 2, 3, 4


class Member(Node):
    def __init__(self, log: Path, command: Command, address: str) -> None:
        super().__init__(log, command, "ready to serve client requests")
        self.channel = grpc.insecure_channel(address, _CHANNEL)

    def call(self, method: str, request: bytes = b"") -> bytes:
        return bytes(self.channel.unary_unary(f"/etcdserverpb.{method}")(request, timeout=10))

    def close(self) -> None:
        self.channel.close()
        super().close()


class Etcd:
    def __init__(self, members: list[Member]) -> None:
        self.members = members

    def start(self) -> None:
        """No member is ready before a second one runs."""
        for member in self.members:
            member.launch()
        for member in self.members:
            member.wait_until_ready()

    def kill(self) -> None:
        for member in self.members:
            member.kill()

    def leader(self) -> Member:
        def find_leader() -> Member | None:
            for member in filter(lambda member: member.is_serving, self.members):
                with suppress(grpc.RpcError):
                    status = member.call("Maintenance/Status")
                    if wire.number(status, _STATUS_LEADER) == wire.number(wire.part(status, _HEADER), _HEADER_MEMBER):
                        return member
            return None

        return until("etcd to elect a leader", find_leader)

    def compact(self) -> None:
        """Drops every revision but the newest."""

        def attempt() -> bool:
            leader = self.leader()
            try:
                revision = wire.number(wire.part(leader.call("Maintenance/Status"), _HEADER), _HEADER_REVISION)
                leader.call("KV/Compact", wire.field(1, revision))
            except grpc.RpcError as error:
                return "has been compacted" in error.details()
            return True

        until("etcd to compact", attempt)


@contextmanager
def start(folder: Path) -> Iterator[Etcd]:
    with ExitStack() as stack:
        peers = {f"etcd-{n}": f"http://{stack.enter_context(reserved_address())}" for n in range(3)}
        members = []
        for name, peer in peers.items():
            address = stack.enter_context(reserved_address())
            command: Command = [
                *(find("etcd"), "--name", name, "--data-dir", folder / name),
                # A member that was merely slow then does not unseat the leader.
                "--pre-vote",
                *("--listen-client-urls", f"http://{address}", "--advertise-client-urls", f"http://{address}"),
                *("--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer),
                *("--initial-cluster", ",".join(f"{name}={url}" for name, url in peers.items())),
            ]
            members.append(Member(folder / f"{name}.log", command, address))
            stack.callback(members[-1].close)
        etcd = Etcd(members)
        etcd.start()
        yield etcd
