"""Threads that wait, and trying again after a fault that may pass."""

import os
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import TypeVar

from tokenloom.errors import PassingError

R = TypeVar("R")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def settle(future: Future[R], work: Callable[[], R]) -> None:
    try:
        future.set_result(work())
    except BaseException as error:
        future.set_exception(error)


def spawn(work: Callable[[], R]) -> Future[R]:
    """Do the work on a daemon thread, which cannot hold up an exit."""
    future: Future[R] = Future()
    threading.Thread(target=settle, args=(future, work), daemon=True).start()
    return future


WAITS: Sequence[float] = (0.5, 1, 2, 4, 8, 15)  # seconds before each further try


def patiently(
    call: Callable[[], R], waits: Sequence[float] | None = None, sleep: Callable[[float], None] = time.sleep
) -> R:
    """The call's result. Its last PassingError is raised when the waits run out."""
    from tenacity import Retrying, retry_if_exception_type, stop_after_attempt

    pauses = [*(WAITS if waits is None else waits), 0]
    return Retrying(
        retry=retry_if_exception_type(PassingError),
        stop=stop_after_attempt(len(pauses)),
        wait=lambda state: pauses[state.attempt_number - 1],
        sleep=sleep,
        reraise=True,
    )(call)
