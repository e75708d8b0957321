"""A cluster in which each Calve process reaches etcd, the object store and the workers through proxies."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from faults import etcd
from faults.etcd_proxy import EtcdProxy
from faults.node import Node, reserved_address
from faults.s3_proxy import S3Proxy
from faults.tcp_proxy import TcpProxy
from harness import calve, services
from harness.process import Command

COORDINATOR = ["coordinator", "--warehouse", f"s3://{services.S3.bucket}/warehouse"]


class Calve(Node):
    """A coordinator or a worker. `stack` ends it and its proxies."""

    def __init__(
        self,
        stack: ExitStack,
        log: Path,
        role: Command,
        store: etcd.Etcd,
        s3: services.S3,
        env: Mapping[str, str] | None = None,
    ) -> None:
        grpc, http = (stack.enter_context(reserved_address()) for _ in range(2))
        self.url, self.http = f"grpc://{grpc}", f"http://{http}"
        self.to_etcd = stack.enter_context(closing(EtcdProxy(store)))
        self.to_s3 = stack.enter_context(closing(S3Proxy(s3.endpoint)))
        self.gates = {"etcd": self.to_etcd.gate, "storage": self.to_s3.gate}
        command = [calve.binary(), *role, "--threads", "2", "--etcd", self.to_etcd.endpoints]
        command += ["--listen", grpc, "--http", http]
        if role[0] == "worker":
            inbound = stack.enter_context(closing(TcpProxy(grpc)))
            self.gates["its callers"] = inbound.gate
            command += ["--advertise", inbound.address]
        env = services.S3(f"http://{self.to_s3.address}").env | dict(env or {})
        super().__init__(log, command, "calve: listening on grpc", env)
        stack.callback(self.close)


@dataclass(frozen=True)
class Cluster:
    etcd: etcd.Etcd
    # The server itself, on which nothing fails.
    s3: services.S3
    coordinators: list[Calve]
    workers: list[Calve]

    @property
    def nodes(self) -> list[Calve]:
        return [*self.coordinators, *self.workers]

    def panics(self) -> list[str]:
        logs = {node.name: node.log.read_text(errors="replace").splitlines() for node in self.nodes}
        return [f"{name}: {line}" for name, lines in logs.items() for line in lines if "panicked at" in line]


@contextmanager
def start(folder: Path, workers: int = 2, env: Mapping[str, str] | None = None) -> Iterator[Cluster]:
    """Runs three members of etcd, an S3 server, two coordinators and workers. Their logs are in `folder`."""
    with ExitStack() as stack:
        s3 = stack.enter_context(services.s3(folder))
        store = stack.enter_context(etcd.start(folder))
        cluster = Cluster(
            store,
            s3,
            [Calve(stack, folder / f"coordinator-{n}.log", COORDINATOR, store, s3, env) for n in range(2)],
            [Calve(stack, folder / f"worker-{n}.log", ["worker"], store, s3) for n in range(workers)],
        )
        for node in cluster.nodes:
            node.start()
        yield cluster
