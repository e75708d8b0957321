"""Threads that each repeat a step until they are told to stop."""

import threading
import traceback
from collections.abc import Callable

from harness.process import PATIENCE_SECONDS


class Crew:
    """A step that raises an error adds it to `problems`, and ends its thread."""

    def __init__(self, problems: list[str]) -> None:
        self.stopping = threading.Event()
        self._problems = problems
        self._threads: list[threading.Thread] = []

    def repeat(self, name: str, step: Callable[[], object]) -> None:
        def loop() -> None:
            try:
                while not self.stopping.is_set():
                    step()
            except Exception:
                self._problems.append(f"error in {name}: {traceback.format_exc()}")

        self._threads.append(threading.Thread(target=loop, name=name, daemon=True))
        self._threads[-1].start()

    def stop(self) -> None:
        """Lets each thread finish its step."""
        self.stopping.set()
        for thread in self._threads:
            thread.join(PATIENCE_SECONDS)
            if thread.is_alive():
                self._problems.append(f"hung: {thread.name}")
                return
