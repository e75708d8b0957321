"""What a run did and found."""

from collections import Counter
from dataclasses import dataclass, field

from faults.history import History, Kind, Outcome
from faults.injections import Fault

_CODES_OF_OUTAGES = {"UNAVAILABLE", "ABORTED", "UNKNOWN", "DEADLINE_EXCEEDED", "CANCELED", "CANCELLED", "CLIENT"}
_CODES_OF_OUTAGES |= {"RESOURCE_EXHAUSTED", "JOB_FAILED", "HTTP 409", "HTTP 500", "HTTP 503"}


@dataclass
class Report:
    seed: int
    history: History = field(default_factory=History)
    faults: list[Fault] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    seconds: float = 0
    reads: int = 0
    snapshots: int = 0
    keepsakes: int = 0
    # The files replaced, snapshots expired and files deleted, as far as the tables' logs go back.
    upkeep: tuple[int, ...] = (0, 0, 0)
    pipelines: tuple[int, ...] = (0, 0, 0, 0)

    def __str__(self) -> str:
        inside = sum(fault.is_inside_commit for fault in self.faults)
        counts = Counter(fault.name for fault in self.faults)
        lines = [f"Seed {self.seed}: {len(self.faults)} faults in {self.seconds:.0f} s, {inside} inside a commit"]
        lines += [f"{count:6}  {name}" for name, count in sorted(counts.items())]
        lines += ["", *outcomes(self.history), ""]
        failures = {write.failure.code: write for write in self.history.writes() if write.failure}
        lines += [f"Not reported as an outage: {it}" for code, it in failures.items() if code not in _CODES_OF_OUTAGES]
        lines += ["Upkeep replaced at least {} files, expired {} snapshots and deleted {} files".format(*self.upkeep)]
        lines += [f"Checked {self.reads} queries among the faults, and {self.snapshots} snapshots afterwards"]
        lines += [f"Checked {self.keepsakes} tags and clones, also with DuckDB and Spark"]
        flow = "Checked {} files of a pipe, {} messages of a channel opened {} times, and a stream consumed {} times"
        lines += [flow.format(*self.pipelines)]
        return "\n".join([*lines, *verdict(self.problems)])


def outcomes(history: History) -> list[str]:
    lines = [f"{'':12}{'acknowledged':>14}{'failed':>9}{'unknown':>9}{'of which landed':>17}"]
    for kind in Kind:
        acknowledged, failed, unknown = (history.count(outcome, kind) for outcome in Outcome)
        landed = sum(it.kind is kind and it.outcome is Outcome.UNKNOWN and it.was_read for it in history.writes())
        lines.append(f"{kind.value:12}{acknowledged:14}{failed:9}{unknown:9}{landed:17}")
    return lines


def verdict(problems: list[str], shown: int = 20) -> list[str]:
    return [f"{len(problems)} problems", *problems[:shown]] if problems else ["No problem"]
