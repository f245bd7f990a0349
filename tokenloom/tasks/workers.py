"""Where heavy work runs: in this process, or in a pool of processes.

The standard library's pool would import the caller's `__main__` again, stay broken after one worker is killed, and
leave its workers behind when the parent is killed. This one does none of that.
"""

import os
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol, TypeVar

from tokenloom.errors import PassingError, StoppedError
from tokenloom.tasks.channel import Channel

R = TypeVar("R")

_ONE_THREAD = {"TOKENIZERS_PARALLELISM": "false", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
_STARTED_AT_ONCE = 16


class Workers(Protocol):
    count: int

    def start(self) -> None:
        """Work is coming: get ready for it in the background."""

    def run(self, function: Callable[..., R], *arguments: Any) -> R: ...

    def close(self) -> None: ...


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def start_python(module: str, arguments: list[str], env: dict[str, str], **options: Any) -> subprocess.Popen[bytes]:
    """Run a module that calls `end_with_parent`, in a session of its own, so that Ctrl-C reaches the parent alone."""
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module, *arguments],
        stdin=subprocess.PIPE,
        env={**os.environ, **env, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
        start_new_session=True,
        **options,
    )


class InProcess:
    count = 1

    def __init__(self) -> None:
        self._turn = threading.Lock()
        self._closed = False

    def start(self) -> None:
        pass

    def run(self, function: Callable[..., R], *arguments: Any) -> R:
        with self._turn:
            if self._closed:
                raise StoppedError("the run was stopped")
            return function(*arguments)

    def close(self) -> None:
        self._closed = True


class _Process:
    def __init__(self) -> None:
        ours, theirs = socket.socketpair()
        self.channel = Channel(ours)
        with theirs:  # what a transform prints must not mix with the results on stdout
            end = theirs.fileno()
            self.process = start_python("tokenloom.tasks.worker", [str(end)], _ONE_THREAD, pass_fds=[end], stdout=2)

    def end(self) -> int:
        self.process.kill()
        if self.process.stdin:
            self.process.stdin.close()
        self.channel.close()
        return self.process.wait()


_spares: list[_Process] = []


def start_spare() -> None:
    """A worker for the next pool, which imports on another core while this process does. Unused, it ends with it."""
    if usable_cores() > 1:
        _spares.append(_Process())


class ProcessPool:
    def __init__(self, count: int) -> None:
        self.count = count
        self._turns = threading.Semaphore(count)
        self._lock = threading.Lock()
        self._all: list[_Process] = []
        self._idle: list[_Process] = []
        self._closed = False

    def start(self) -> None:
        with self._lock:
            if not self._all and not self._closed:
                ready = [_spares.pop()] if _spares else []
                self._all = [_Process() for _ in range(min(self.count, _STARTED_AT_ONCE) - len(ready))] + ready
                self._idle = list(self._all)

    def run(self, function: Callable[..., R], *arguments: Any) -> R:
        with self._turns:
            worker = self._take()
            try:
                worker.channel.send((function, arguments))
                result: R
                result, error = worker.channel.receive()
            except (EOFError, OSError):
                with suppress(subprocess.TimeoutExpired):
                    worker.process.wait(1)
                status = worker.end()
                if self._closed:
                    raise StoppedError("the run was stopped") from None
                raise PassingError(
                    f"a worker ended with status {status}; if it was killed for memory, use fewer --workers"
                ) from None
            with self._lock:
                self._idle.append(worker)
        if error:
            raise error
        return result

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for worker in self._all:
                worker.process.kill()
            for worker in self._all:
                worker.end()

    def _take(self) -> _Process:
        with self._lock:
            if self._closed:
                raise StoppedError("the run was stopped")
            self._idle = [worker for worker in self._idle if worker.process.poll() is None]
            if self._idle:
                return self._idle.pop()
            self._all.append(started := _Process())
            return started
