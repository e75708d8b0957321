"""The switch with which a proxy is partitioned."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Gate:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._refusing = self._silent = 0

    @contextmanager
    def shut(self, *, silently: bool) -> Iterator[None]:
        """A silent partition holds traffic back and delivers it late, as TCP does. The other kind refuses it."""
        self._count(silently, 1)
        try:
            yield
        finally:
            self._count(silently, -1)

    def admits(self) -> bool:
        """Waits for a silent partition to end."""
        with self._changed:
            self._changed.wait_for(lambda: not self._silent)
            return not self._refusing

    def _count(self, silently: bool, step: int) -> None:
        with self._changed:
            if silently:
                self._silent += step
            else:
                self._refusing += step
            self._changed.notify_all()
