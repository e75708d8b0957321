"""What a process holds: memory, tasks and descriptors. It takes Linux, for `/proc`."""

import os
from dataclasses import astuple, dataclass, fields
from pathlib import Path

from harness.calve import Server

_MIB = 1 << 20
_CACHES = ("calve_memory_cached_bytes", "calve_metadata_cached_bytes")


@dataclass(frozen=True)
class Level:
    resident_mib: int
    cached_mib: int
    reserved_bytes: int
    tasks: int
    descriptors: int

    @classmethod
    def of(cls, server: Server) -> "Level":
        proc = Path(f"/proc/{server.process.pid}")
        return cls(
            resident_mib=int((proc / "statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") // _MIB,
            cached_mib=int(sum(map(server.counter, _CACHES))) // _MIB,
            descriptors=len(list((proc / "fd").iterdir())),
            reserved_bytes=int(server.counter("calve_memory_reserved_bytes")),
            tasks=int(server.counter("calve_tasks")),
        )

    def excess_over(self, rest: "Level") -> list[str]:
        """Caches fill up to their bounds, and upkeep comes and goes. What statements reserved must all come back."""
        resident = rest.resident_mib * 3 // 2 + max(self.cached_mib - rest.cached_mib, 0)
        bound = Level(resident, self.cached_mib, rest.reserved_bytes, rest.tasks + 4, rest.descriptors + 4)
        compared = zip(fields(self), astuple(self), astuple(rest), astuple(bound), strict=True)
        return [f"{field.name} is {now}, and was {then} at rest" for field, now, then, most in compared if now > most]

    def __str__(self) -> str:
        memory = f"{self.resident_mib:6} MiB {self.cached_mib:5} MiB cached {self.reserved_bytes:10} reserved"
        return f"{memory} {self.tasks:5} tasks {self.descriptors:5} fds"
