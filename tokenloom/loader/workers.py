"""What a DataLoader's workers tell each other of their passes. Each has only a copy of the loader, and may be new.

A worker writes to one slot, which goes by its id and the number of workers, so no lock is needed. The slot holds where
its latest pass stops, and whether it has given all of its share. Whenever the loader itself is moved, a new round
begins, and the slots of earlier rounds count as empty.
"""

from typing import NamedTuple

import numpy as np

from tokenloom.errors import UsageError
from tokenloom.loader.sharing import SharedNumbers
from tokenloom.storage.shards import Numbers

_MOST_WORKERS = 128
_FIRST_SLOTS = np.cumsum(np.arange(_MOST_WORKERS))  # worker 0's, for each number of workers from 1
_SLOTS = int(_FIRST_SLOTS[-1]) + _MOST_WORKERS
_ROUND, _START, _STOP, _USED_ROUND, _HEADER = range(5)


class Worker(NamedTuple):
    """One of a DataLoader's workers, and how many there are."""

    id: int
    of: int

    @property
    def slot(self) -> int:
        if self.of > _MOST_WORKERS:
            raise UsageError(f"a Loader takes up to {_MOST_WORKERS} workers, not {self.of}: lower num_workers")
        return int(_FIRST_SLOTS[self.of - 1]) + self.id


class EarlierPass(NamedTuple):
    """A pass that workers have begun."""

    stop: int
    is_whole: bool  # every worker gave all of its share


class WorkerPasses:
    """The slots of a loader's workers, in memory that they share with it."""

    def __init__(self) -> None:
        self._shared = SharedNumbers(_HEADER + 2 * _SLOTS)
        self._round = 0
        self._has_served = False  # this copy, in a worker

    @property
    def _marks(self) -> Numbers:
        """Each slot's mark: twice the round, and 1 more once the worker has given its share."""
        return self._shared.values[_HEADER : _HEADER + _SLOTS]

    @property
    def _stops(self) -> Numbers:
        return self._shared.values[_HEADER + _SLOTS :]

    # In the loader's own process.

    def new_round(self) -> None:
        self._shared.make_own()
        self._round += 1
        self._shared.values[_ROUND] = self._round

    def announce(self, start: int, stop: int) -> None:
        """Leave the samples of the next pass for persistent workers, whose copies are stale."""
        values = self._shared.values
        values[_START], values[_STOP] = start, stop

    @property
    def have_served(self) -> bool:
        return bool(self._shared.values[_USED_ROUND] == self._round)

    def latest(self) -> EarlierPass | None:
        return self._latest_of(np.arange(_SLOTS)) if self.have_served else None

    # In a worker.

    def announced(self) -> tuple[int, int] | None:
        """Catch up with the loader's process, if this worker has outlived a pass."""
        if not self._has_served:
            return None
        self._round, start, stop = self._shared.values[[_ROUND, _START, _STOP]].tolist()
        return start, stop

    def before(self, worker: Worker) -> EarlierPass | None:
        """The pass before this worker's. Its fellows may have begun the new one, so it asks only its own slot."""
        return self._latest_of(np.append(np.delete(_FIRST_SLOTS, worker.of - 1), worker.slot))

    def begin(self, worker: Worker, stop: int, *, resumed: bool) -> None:
        self._has_served = True
        if self._is_current:
            if resumed:  # what other numbers of workers gave is no longer the past
                first = worker.slot - worker.id
                self._marks[:first] = self._marks[first + worker.of :] = 0
            self._stops[worker.slot] = stop
            self._marks[worker.slot] = 2 * self._round
            self._shared.values[_USED_ROUND] = self._round

    def finish(self, worker: Worker) -> None:
        if self._is_current:
            self._marks[worker.slot] = 2 * self._round + 1

    @property
    def _is_current(self) -> bool:
        return bool(self._shared.values[_ROUND] == self._round)

    def _latest_of(self, slots: Numbers) -> EarlierPass | None:
        marks = self._marks.copy()  # before the stops, which are written first: a new mark never has an old stop
        stops = self._stops.copy()
        if not len(used := slots[marks[slots] // 2 == self._round]):
            return None
        stop = int(stops[used].max())
        return EarlierPass(stop, is_whole=not np.any((marks == 2 * self._round) & (stops <= stop)))
