"""The faults. Each heals before it returns, and says whether it struck: a trap may catch nothing."""

import random
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

from faults import etcd_proxy, s3_proxy
from faults.cluster import Calve, Cluster
from faults.etcd_proxy import Commit
from faults.node import Node
from faults.s3_proxy import Mishap

# In seconds. A long fault outlasts Calve's leases of 10.
BRIEF, LONG = (0.2, 2.0), (11.0, 13.0)
_TRAP_SECONDS = 5
# More than Calve makes.
_RESENDS = 8

Span = tuple[float, float]


@dataclass(frozen=True)
class Fault:
    name: str
    inject: Callable[[random.Random], bool]
    # How many of it a lane's deck holds.
    copies: int = 1
    is_inside_commit: bool = False


@dataclass(frozen=True)
class Lane:
    """Faults that follow one another. Lanes run side by side, and no two signal the same process."""

    name: str
    mean_gap_seconds: float
    faults: list[Fault]


def lanes(cluster: Cluster) -> list[Lane]:
    def inside_commit(name: str, act: Callable[[Calve, Commit, random.Random], None], copies: int = 1) -> Fault:
        return Fault(name, partial(_inside_commit, cluster, act), copies, is_inside_commit=True)

    coordinators = [
        inside_commit("coordinator killed before its commit lands", _kill_before, 2),
        inside_commit("coordinator killed after its commit lands", _kill_after, 2),
        inside_commit("coordinator paused in its commit", partial(_pause_inside, BRIEF)),
        inside_commit("coordinator paused in its commit, past its lease", partial(_pause_inside, LONG)),
    ]
    commits = [
        inside_commit("commit dropped", _drop_request, 2),
        inside_commit("commit's reply dropped", _drop_reply, 2),
        inside_commit("commit delivered late", _deliver_late, 2),
        inside_commit("commit delivered after every resend was dropped", _outlast_resends),
        inside_commit("commit's reply dropped, and etcd cut off", _drop_reply_and_cut_off),
        inside_commit("commit delivered late, with etcd cut off", _deliver_late_while_cut_off),
    ]
    etcd = [
        Fault("etcd leader killed", lambda chance: _kill([cluster.etcd.leader()], chance)),
        Fault("etcd restarted wholly", partial(_restart_etcd, cluster)),
        Fault("etcd compacted", partial(_compact, cluster), 4),
    ]
    network = [
        Fault(f"{role} cut off from {service}{suffix}", partial(_partition, nodes, service, span), copies)
        for role, nodes in (("coordinator", cluster.coordinators), ("worker", cluster.workers))
        for service in nodes[0].gates
        for suffix, span, copies in (("", BRIEF, 3), (", past its lease", LONG, 1))
        if span is BRIEF or service == "etcd"
    ]
    storage = [Fault(f"storage: {mishap.value}", partial(_spoil_storage, cluster, mishap)) for mishap in Mishap]
    return [
        Lane("coordinators", 3.0, _of_processes("coordinator", cluster.coordinators) + coordinators),
        Lane("workers", 2.5, _of_processes("worker", cluster.workers)),
        Lane("etcd", 2.5, _of_processes("etcd member", cluster.etcd.members) + etcd),
        Lane("commits", 1.0, commits),
        Lane("network", 1.0, network),
        Lane("storage", 0.5, storage),
    ]


def _of_processes(role: str, nodes: Sequence[Node]) -> list[Fault]:
    return [
        Fault(f"{role} killed", partial(_kill, nodes), 3),
        Fault(f"{role} terminated", partial(_terminate, nodes), 2),
        Fault(f"{role} paused", partial(_pause, nodes, BRIEF), 3),
        Fault(f"{role} paused, past a lease", partial(_pause, nodes, LONG)),
    ]


def _kill(nodes: Sequence[Node], chance: random.Random) -> bool:
    node = chance.choice(nodes)
    node.kill()
    time.sleep(chance.uniform(0, 1))
    node.start()
    return True


def _terminate(nodes: Sequence[Node], chance: random.Random) -> bool:
    node = chance.choice(nodes)
    node.terminate()
    node.start()
    return True


def _pause(nodes: Sequence[Node], span: Span, chance: random.Random) -> bool:
    with chance.choice(nodes).paused():
        time.sleep(chance.uniform(*span))
    return True


def _restart_etcd(cluster: Cluster, _: random.Random) -> bool:
    cluster.etcd.kill()
    cluster.etcd.start()
    return True


def _compact(cluster: Cluster, _: random.Random) -> bool:
    cluster.etcd.compact()
    return True


def _partition(nodes: Sequence[Calve], service: str, span: Span, chance: random.Random) -> bool:
    with chance.choice(nodes).gates[service].shut(silently=chance.random() < 0.5):
        time.sleep(chance.uniform(*span))
    return True


def _spoil_storage(cluster: Cluster, mishap: Mishap, chance: random.Random) -> bool:
    # Calve's retries absorb a few failures, and a burst exhausts them.
    times, seconds = chance.choice([1, 2, 3, 30]), chance.choice([0.3, 0.3, 1, 4])
    with s3_proxy.failing((node.to_s3 for node in cluster.nodes), mishap, times) as spell:
        has_hit = spell.has_hit.wait(_TRAP_SECONDS)
        time.sleep(seconds)
    return has_hit


def _inside_commit(
    cluster: Cluster, act: Callable[[Calve, Commit, random.Random], None], chance: random.Random
) -> bool:
    owners = {node.to_etcd: node for node in cluster.coordinators}
    with etcd_proxy.trap(owners) as trap:
        commit = trap.wait(_TRAP_SECONDS)
        if commit is not None:
            act(owners[commit.proxy], commit, chance)
    return commit is not None


def _kill_before(node: Calve, commit: Commit, chance: random.Random) -> None:
    """The commit lands after the restart, and so races with the successor's work."""
    _kill([node], chance)
    commit.deliver()


def _kill_after(node: Calve, commit: Commit, chance: random.Random) -> None:
    commit.deliver()
    _kill([node], chance)


def _pause_inside(span: Span, node: Calve, commit: Commit, chance: random.Random) -> None:
    with node.paused():
        time.sleep(chance.uniform(*span))
        commit.deliver()
        commit.answer()


def _drop_request(_node: Calve, commit: Commit, _: random.Random) -> None:
    commit.hang_up()


def _drop_reply(_node: Calve, commit: Commit, _: random.Random) -> None:
    commit.deliver()
    commit.hang_up()


def _deliver_late(_node: Calve, commit: Commit, chance: random.Random) -> None:
    commit.hang_up()
    time.sleep(chance.uniform(0, 1.5))
    commit.deliver()


def _outlast_resends(node: Calve, commit: Commit, chance: random.Random) -> None:
    """The coordinator gives up and reports a failure, and then the commit arrives."""
    with ExitStack() as stack:
        traps = [stack.enter_context(etcd_proxy.trap([node.to_etcd])) for _ in range(_RESENDS)]
        commit.hang_up()
        for trap in traps:
            if not (resent := trap.wait(1)):
                break
            resent.hang_up()
    _deliver_late(node, commit, chance)


def _drop_reply_and_cut_off(node: Calve, commit: Commit, chance: random.Random) -> None:
    with node.to_etcd.gate.shut(silently=False):
        _drop_reply(node, commit, chance)
        time.sleep(chance.uniform(*BRIEF))


def _deliver_late_while_cut_off(node: Calve, commit: Commit, chance: random.Random) -> None:
    with node.to_etcd.gate.shut(silently=False):
        _deliver_late(node, commit, chance)
