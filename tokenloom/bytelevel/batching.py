"""Batches of windows whose size depends on their length."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from tokenloom.bytelevel.codecs import Values, whole_numbers
from tokenloom.errors import UsageError, at_least


def pad_batch(rows: Iterable[Values]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The rows followed by zeros, and their true lengths. No rows give a 0 x 0 matrix."""
    arrays = [whole_numbers(row, f"row {number}") for number, row in enumerate(rows)]
    lengths = np.array([len(array) for array in arrays], np.int64)
    padded = np.zeros((len(arrays), lengths.max(initial=0)), np.int64)
    for row, array in zip(padded, arrays, strict=True):
        row[: len(array)] = array
    return padded, lengths


def size_by_length(max_batch_size: int, table: Iterable[tuple[int | None, int]]) -> Callable[[int], int]:
    """A length's batch size: max_batch_size over the divisor of the first (max_length, divisor) row that admits it."""
    at_least(1, max_batch_size=max_batch_size)
    rows = list(table)
    for _, divisor in rows:
        at_least(1, divisor=divisor)

    def size(length: int) -> int:
        for longest, divisor in rows:
            if longest is None or length <= longest:
                return max(1, max_batch_size // divisor)
        raise UsageError(f"the table has no row for length {length}: end it with one whose max_length is None")

    return size


def batch_range(
    lengths: Sequence[int], start: int, size: Callable[[int], int], *, bisect: bool = False
) -> tuple[int, int]:
    """The batch [start, end): the windows from `start` that have its batch size, and no more than that many.

    `bisect` looks at only a few of them. That is the same for sorted lengths; for others it can let a long window
    into a large batch.
    """
    at_least(0, start=start)
    if start >= len(lengths):
        return start, start
    wanted = size(lengths[start])
    at_least(1, size=wanted)
    low, high = start, min(start + wanted, len(lengths))
    if not bisect:
        return start, next((at for at in range(start + 1, high) if size(lengths[at]) != wanted), high)
    if size(lengths[high - 1]) == wanted:
        return start, high
    while low < high:
        middle = (low + high) // 2
        if size(lengths[middle]) == wanted:
            low = middle + 1
        else:
            high = middle
    return start, max(low, start + 1)


def batch_ranges(
    lengths: Sequence[int], size: Callable[[int], int], *, bisect: bool = False
) -> Iterator[tuple[int, int]]:
    """Every batch in turn."""
    start = 0
    while start < len(lengths):
        _, end = batch_range(lengths, start, size, bisect=bisect)
        yield start, end
        start = end
