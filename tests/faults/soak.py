"""Runs many clients on a cluster without faults, and checks that its processes come back to their resting level."""

import argparse
import shutil
import sys
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

from faults import audit, report
from faults.levels import Level
from faults.mix import Mix
from harness import calve
from harness.waiting import until


def soak(folder: Path, clients: int, seconds: float, warm_up: float, rest: float) -> list[str]:
    """Prints its figures, and gives the problems."""
    with calve.cluster(folder) as cluster, cluster.second_coordinator(folder / "coordinator-1.log") as second:
        servers = {server.log.stem: server for server in (cluster.coordinator, second, *cluster.workers)}

        def levels() -> dict[str, Level]:
            return {name: Level.of(server) for name, server in servers.items()}

        def excess(now: dict[str, Level]) -> list[str]:
            return [f"leak: {name}: {it}" for name, level in now.items() for it in level.excess_over(resting[name])]

        mix = Mix(cluster, [cluster.coordinator, second], clients)
        mix.create_tables()
        mix.work(warm_up)
        time.sleep(rest)
        resting = levels()
        mix.work(seconds)
        at_the_end = after = levels()

        def is_at_rest() -> bool:
            nonlocal after
            after = levels()
            return not excess(after)

        with suppress(TimeoutError):
            until("the resting level", is_at_rest, pause=1)
        problems = mix.problems + excess(after)
        with closing(mix.new_client(0)) as client, audit.second_reader(folder, cluster.s3) as duck:
            auditor = audit.Auditor(client, mix.history, duck)
            problems += [it for schema in mix.schemas for it in auditor.audit(schema, every_snapshot=False)]

    print(f"{clients} clients for {seconds:.0f} s, after a warm-up of {warm_up:.0f} s that is counted too")
    print(f"{'':18}{'done':>8}{'busy':>8}")
    for action in sorted(mix.done | mix.busy):
        print(f"{action:18}{mix.done[action]:8}{mix.busy[action]:8}")
    for name in servers:
        for moment, taken in (("at rest", resting), ("at the end", at_the_end), ("afterwards", after)):
            print(f"{name:15}{moment:11}{taken[name]}")
    return problems


def main() -> int:
    parser = argparse.ArgumentParser("faults.soak", description=__doc__)
    parser.add_argument("--clients", type=int, default=64, metavar="N", help="(64)")
    parser.add_argument("--minutes", type=float, default=10, metavar="M", help="(10)")
    parser.add_argument("--warm-up", type=float, default=60, metavar="SECONDS", help="work before the first rest (60)")
    # Longer than the 90 seconds for which an idle connection stays in a pool, where it would raise the resting level.
    parser.add_argument("--rest", type=float, default=100, metavar="SECONDS", help="length of that rest (100)")
    options = parser.parse_args()

    folder = Path(tempfile.mkdtemp(prefix="calve-soak-"))
    print(f"Logs are in {folder}", file=sys.stderr)
    problems = soak(folder, options.clients, options.minutes * 60, options.warm_up, options.rest)
    print("\n".join(report.verdict(problems)))
    if not problems:
        shutil.rmtree(folder)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
