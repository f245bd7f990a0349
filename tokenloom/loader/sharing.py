"""Numbers that a process shares with its DataLoader's workers, whether those are forked or spawned."""

import os
from multiprocessing.context import get_spawning_popen
from multiprocessing.sharedctypes import RawArray
from typing import Any

import numpy as np

from tokenloom.storage.shards import Numbers


class SharedNumbers:
    """An int64 array in shared memory, zeros at first. A copy or a pickle has the same values, and shares nothing."""

    def __init__(self, count: int) -> None:
        self._use(RawArray("q", count))

    def _use(self, memory: Any, maker: int | None = None) -> None:
        self._memory = memory
        self._maker = maker or os.getpid()
        self.values: Numbers = np.frombuffer(memory, np.int64)

    def make_own(self) -> None:
        """Stop sharing, in a child process that is no worker and so must not write to its parent's numbers."""
        if self._maker != os.getpid():
            self.__setstate__(self.__getstate__())

    def __getstate__(self) -> dict[str, Any]:
        if get_spawning_popen():
            return {"memory": self._memory, "maker": self._maker}
        places = np.flatnonzero(self.values)
        return {"count": len(self.values), "places": places, "values": self.values[places]}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "memory" in state:
            self._use(state["memory"], state["maker"])
        else:
            self._use(RawArray("q", state["count"]))
            self.values[state["places"]] = state["values"]
