"""Deals out the faults. The seed fixes each lane's faults and their order; where they fall is up to the machine."""

import random
import threading
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from faults.crew import Crew
from faults.injections import Fault, Lane


class Nemesis:
    def __init__(self, lanes: list[Lane], seed: int, log: Path, problems: list[str]) -> None:
        self.struck: list[Fault] = []
        # While this is clear, no new fault begins.
        self.storming = threading.Event()
        self._log, self._crew = log, Crew(problems)
        for lane in lanes:
            chance = random.Random(f"{seed}/{lane.name}")
            self._crew.repeat(f"the faults of {lane.name}", partial(self._strike, lane, _deal(lane, chance), chance))

    @property
    def inside_commits(self) -> int:
        return sum(fault.is_inside_commit for fault in list(self.struck))

    def stop(self) -> None:
        """Returns once every fault has healed."""
        self._crew.stopping.set()
        self.storming.set()
        self._crew.stop()

    def _strike(self, lane: Lane, deck: Iterator[Fault], chance: random.Random) -> None:
        self.storming.wait()
        if self._crew.stopping.wait(chance.uniform(0, 2 * lane.mean_gap_seconds)):
            return
        fault, began = next(deck), time.strftime("%T", time.gmtime())
        # With a generator of its own, a fault that misses does not change those that follow.
        if fault.inject(random.Random(chance.random())):
            self.struck.append(fault)
            with self._log.open("a") as log:
                print(began, time.strftime("%T", time.gmtime()), fault.name, file=log)


def _deal(lane: Lane, chance: random.Random) -> Iterator[Fault]:
    """A shuffled deck, unlike dice, soon brings up every fault."""
    deck = [fault for fault in lane.faults for _ in range(fault.copies)]
    while True:
        chance.shuffle(deck)
        yield from deck
