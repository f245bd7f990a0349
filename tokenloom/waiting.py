"""Threads that wait, and trying again after a fault that may pass."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, wait
from typing import TypeVar

from tokenloom.errors import PassingError

T = TypeVar("T")
R = TypeVar("R")


def settle(future: Future[R], work: Callable[[], R]) -> None:
    try:
        future.set_result(work())
    except BaseException as error:
        future.set_exception(error)


def spawn(work: Callable[[], R]) -> Future[R]:
    """On a daemon thread, which cannot hold up an exit."""
    future: Future[R] = Future()
    threading.Thread(target=settle, args=(future, work), daemon=True).start()
    return future


def ahead(
    start: Callable[[T], Future[R]], items: Iterable[T], wanted: Callable[[Sequence[T]], bool]
) -> Generator[tuple[T, R], None, None]:
    """Each item with its result, in order. A further item starts whenever `wanted` says so of those under way.

    A failure, of an item or of the iteration, is raised in its turn, so one past the caller's needs is never seen.
    """
    remaining = iter(items)
    under_way: deque[tuple[T, Future[R]]] = deque()
    ended: Exception | None = None
    try:
        while True:
            while not ended and (not under_way or wanted([item for item, _ in under_way])):
                try:
                    item = next(remaining)
                except Exception as error:
                    ended = error
                else:
                    under_way.append((item, start(item)))
            if not under_way:
                break
            item, future = under_way.popleft()
            yield item, future.result()
    finally:
        wait([future for _, future in under_way])
    if ended and not isinstance(ended, StopIteration):
        raise ended


WAITS: Sequence[float] = (0.5, 1, 2, 4, 8, 15)  # seconds before each further try


def patiently(call: Callable[[], R], waits: Sequence[float] | None = None) -> R:
    """The call's result. Its last PassingError is raised when the waits run out."""
    from tenacity import Retrying, retry_if_exception_type, stop_after_attempt

    pauses = [*(WAITS if waits is None else waits), 0]
    return Retrying(
        retry=retry_if_exception_type(PassingError),
        stop=stop_after_attempt(len(pauses)),
        wait=lambda state: pauses[state.attempt_number - 1],
        reraise=True,
    )(call)
