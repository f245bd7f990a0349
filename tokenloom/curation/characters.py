"""Many texts as one array of code points, in which any span's hash costs two lookups.

The constants here decide every sketch and n-gram, and are pinned by golden values.
"""

import unicodedata
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Hashes = NDArray[np.uint64]
Numbers = NDArray[np.int64]
Flags = NDArray[np.bool_]

UNICODE = unicodedata.unidata_version  # a new one may class a rare character anew, so it goes into keys
BLOCK = 1 << 17  # characters at a time, so that the arrays stay in the processor's cache

_BASE = 0x9E3779B97F4A7C15  # odd, so that it has an inverse modulo 2**64
_UNKNOWN = 255


def blocks(texts: Sequence[str]) -> Iterator[Sequence[str]]:
    """Whole texts, about BLOCK characters at a time."""
    ends, start = np.cumsum([0, *(len(text) + 1 for text in texts)]), 0
    while start < len(texts):
        end = max(start + 1, int(ends.searchsorted(ends[start] + BLOCK, "right")) - 1)
        yield texts[start:end]
        start = end


def code_points(texts: Sequence[str]) -> tuple[NDArray[np.uint32], Numbers]:
    """The texts with a line break after each, and where each starts; and then the end."""
    data = "\n".join([*texts, ""]).encode("utf-32-le", "surrogatepass")
    return np.frombuffer(data, "<u4"), np.cumsum([0, *(len(text) + 1 for text in texts)])


class Classes:
    """A number below 255 for each character, worked out when it first turns up: all of Unicode would take a second."""

    def __init__(self, classify: Callable[[str], int]) -> None:
        self._classify, self._table = classify, np.full(0x110000, _UNKNOWN, np.uint8)

    def __call__(self, codes: NDArray[np.uint32]) -> NDArray[np.uint8]:
        found = self._table.take(codes)
        if found.max(initial=0) == _UNKNOWN:
            new = np.unique(codes[found == _UNKNOWN])
            self._table[new] = [self._classify(chr(code)) for code in new.tolist()]
            found = self._table.take(codes)
        return found


class Spans:
    """Polynomial hashes, from one running sum. Equal spans hash alike wherever they lie; scramble before other use."""

    def __init__(self, values: NDArray[Any]) -> None:
        count = len(values) + 1
        powers, self._inverses = _usual_powers() if count <= 2 * BLOCK else _powers(count)
        self._sums = np.zeros(count, np.uint64)
        np.cumsum(powers[: len(values)] * values, out=self._sums[1:])

    def __call__(self, starts: Numbers, ends: Numbers) -> Hashes:
        return (self._sums.take(ends) - self._sums.take(starts)) * self._inverses.take(starts)

    def at(self, places: Numbers) -> "Edges":
        return Edges(self._sums.take(places), self._inverses.take(places))


class Edges(NamedTuple):
    """Places in a text, with all that it takes to hash the span between any two, as `Spans` would."""

    sums: Hashes
    inverses: Hashes

    def spans(self, starts: Numbers, ends: Numbers) -> Hashes:
        return (self.sums.take(ends) - self.sums.take(starts)) * self.inverses.take(starts)

    def between(self, apart: int) -> Hashes:
        """The hash from each edge to the one so many after it."""
        return (self.sums[apart:] - self.sums[:-apart]) * self.inverses[:-apart]

    def after(self, count: int, total: int) -> "Edges":
        """As they would be if `count` values, whose running sum is `total`, stood before theirs."""
        up, down = np.uint64(pow(_BASE, count, 1 << 64)), np.uint64(pow(_BASE, -count, 1 << 64))
        return Edges(self.sums * up + np.uint64(total), self.inverses * down)

    def part(self, which: slice) -> "Edges":
        return Edges(self.sums[which], self.inverses[which])

    def then(self, other: "Edges") -> "Edges":
        return Edges(np.append(self.sums, other.sums), np.append(self.inverses, other.inverses))


def _powers(count: int) -> tuple[Hashes, Hashes]:
    up, down = (
        np.cumprod(np.full(count, base, np.uint64), dtype=np.uint64) for base in (_BASE, pow(_BASE, -1, 1 << 64))
    )
    return up, down


@cache
def _usual_powers() -> tuple[Hashes, Hashes]:
    return _powers(2 * BLOCK)


def excerpt(text: str, size: int) -> str:
    """At most so many of a text's characters, from four places in it. Its start alone is often a menu or a title."""
    if len(text) <= size:
        return text
    part = size // 4 - 1
    starts = ((len(text) - part) * number // 7 for number in (0, 2, 4, 6))
    return "\n".join(text[start : start + part] for start in starts)
