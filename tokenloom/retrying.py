"""Trying again after a fault that may pass."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from tokenloom.errors import PassingError

R = TypeVar("R")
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
