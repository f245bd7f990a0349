"""Where heavy work runs: in this process, in a pool of processes, or on a Dask cluster.

The pool is our own. A killed worker fails only its own call, and the workers end with a parent that is killed. They
never run the user's script again, and a call can go to the worker that has a file open. No library's does all that.
"""

import pickle
import socket
import subprocess
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, runtime_checkable

from tokenloom.errors import PassingError, StoppedError
from tokenloom.tasks.processes import start_python
from tokenloom.waiting import spawn, usable_cores

if TYPE_CHECKING:  # the command starts a spare worker before it imports anything large
    from tokenloom.sources.cutting import Spooling
    from tokenloom.storage.store import StoreUrl

R = TypeVar("R")

_ONE_THREAD = {"TOKENIZERS_PARALLELISM": "false", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
_STARTED_AT_ONCE = 16


@runtime_checkable
class DaskObject(Protocol):
    """One of Dask's cluster objects, such as a LocalCluster or a SLURMCluster, or a Client."""

    def wait_for_workers(self, n_workers: int) -> Any: ...


@dataclass(frozen=True)
class Settings:
    """How to run. None of it is ever hashed."""

    store: "StoreUrl" = None
    workers: int | None = None
    dask: str | DaskObject | None = None
    in_process: bool = False  # something that the run reads exists in this process alone
    cached_only: bool = False  # give up at the first thing that is not in the store


class Workers(Protocol):
    count: int
    spooling: "Spooling"

    def start(self) -> None:
        """Work is coming: get ready for it in the background."""

    def run(self, function: Callable[..., R], *arguments: Any, near: str = "") -> R:
        """Calls with the same `near` go to one worker, as long as it lives."""

    def close(self) -> None: ...


def answer(call: Callable[[], R]) -> tuple[R | None, Exception | None]:
    """What a worker sends back: the result of a call, or its error in a form that survives pickling."""
    try:
        return call(), None
    except Exception as error:
        if not hasattr(error, "__notes__"):
            error.add_note(f"In the worker:\n{traceback.format_exc()}")
        try:
            return None, pickle.loads(pickle.dumps(error))
        except Exception:
            return None, RuntimeError(traceback.format_exc())


class InProcess:
    count = 1
    spooling: "Spooling" = "memory"

    def __init__(self) -> None:
        self._turn = threading.Lock()
        self._closed = Future[Any]()

    def start(self) -> None:
        pass

    def run(self, function: Callable[..., R], *arguments: Any, near: str = "") -> R:
        def work() -> R:
            with nullcontext() if near else self._turn:  # reading a file mostly waits, so it need not take turns
                if self._closed.done() and not near:
                    raise StoppedError("the run was stopped")
                return function(*arguments)

        # On a thread of its own, so that a stop need not wait for it.
        wait([result := spawn(work), self._closed], return_when=FIRST_COMPLETED)
        if not result.done():
            raise StoppedError("the run was stopped")
        return result.result()

    def close(self) -> None:
        if not self._closed.done():
            self._closed.set_result(None)


class _Process:
    def __init__(self) -> None:
        ours, theirs = socket.socketpair()
        self.connection = Connection(ours.detach())
        self.busy, self.awaited = False, 0
        with theirs:  # what a transform prints must not mix with the results on stdout
            end = theirs.fileno()
            self.process = start_python(
                "tokenloom.tasks.worker_main", [str(end)], _ONE_THREAD, pass_fds=[end], stdout=2
            )

    @property
    def alive(self) -> bool:
        return self.process.poll() is None

    def end(self) -> int:
        self.process.kill()
        if self.process.stdin:
            self.process.stdin.close()
        return self.process.wait()


_spares: list[_Process] = []


def start_spare() -> None:
    """A worker for the next pool, which imports on another core while this process does. Unused, it ends with it."""
    if usable_cores() > 1:
        _spares.append(_Process())


class ProcessPool:
    spooling: "Spooling" = "machine"

    def __init__(self, count: int) -> None:
        self.count = count
        self._changed = threading.Condition()
        self._all: list[_Process] = []
        self._homes: dict[str, _Process] = {}
        self._closed = False

    def start(self) -> None:
        with self._changed:
            if not self._all and not self._closed:
                ready = [_spares.pop()] if _spares else []
                self._all = ready + [_Process() for _ in range(min(self.count, _STARTED_AT_ONCE) - len(ready))]

    def run(self, function: Callable[..., R], *arguments: Any, near: str = "") -> R:
        self.start()
        worker = self._take(near)
        try:
            worker.connection.send((function, arguments))
            result: R
            result, error = worker.connection.recv()
        except (EOFError, OSError):
            with suppress(subprocess.TimeoutExpired):
                worker.process.wait(1)
            status = worker.end()
            if self._closed:
                raise StoppedError("the run was stopped") from None
            raise PassingError(
                f"a worker ended with status {status}; if it was killed for memory, use fewer workers"
            ) from None
        finally:
            with self._changed:
                worker.busy = False
                self._changed.notify_all()
        if error:
            raise error
        return result

    def close(self) -> None:
        with self._changed:
            self._closed = True
            for worker in self._all:
                worker.process.kill()
            for worker in self._all:
                worker.end()
            self._changed.notify_all()

    def _take(self, near: str) -> _Process:
        with self._changed:
            while not (worker := self._free(near)):
                home = self._homes.get(near)
                if home:  # it is next in line there, since other tasks wait for the pieces that it cuts
                    home.awaited += 1
                self._changed.wait()
                if home:
                    home.awaited -= 1
            worker.busy = True
            if near:
                self._homes[near] = worker
            return worker

    def _free(self, near: str) -> _Process | None:
        if self._closed:
            raise StoppedError("the run was stopped")
        self._all = [worker for worker in self._all if worker.busy or worker.alive]
        if (home := self._homes.get(near)) in self._all:
            return None if not home or home.busy else home
        if idle := next((worker for worker in self._all if not (worker.busy or worker.awaited)), None):
            return idle
        if len(self._all) < self.count:
            self._all.append(_Process())
            return self._all[-1]
        return None
