"""Which part of a mixture gives sample n, and how many samples it gave before: computed from n, never replayed.

The parts are halved again and again. Of the first n samples that reach a node, its left half gets n times its share,
rounded. Each rounding is off by at most a half, so 64 parts stay within three samples of their shares. A share is a
64-bit fraction, and these numbers are pinned by golden values.
"""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from tokenloom.storage.shards import Numbers

Shares = Mapping[str, Fraction]  # above 0, and 1 in all
LAST_SAMPLE = 2**62

_HALF = 1 << 63
_LOW = np.uint64(0xFFFFFFFF)
_SHIFT = np.uint64(32)


class _Stage:
    """One stage's halvings, as a tree in arrays. Its first nodes are the parts, and each of those leads to itself."""

    def __init__(self, names: Sequence[str], shares: Shares) -> None:
        self._nodes = [(0, part, part) for part in range(len(names))]  # the left half's share, the left, the right
        self._parts = len(names)
        # By name, so that neither the parts' order nor a part with no share changes anything.
        numbers = {name: number for number, name in enumerate(names)}
        self._root = self._halve([(numbers[name], shares[name]) for name in sorted(shares)])
        self._parents = {
            child: node for node in range(self._parts, len(self._nodes)) for child in self._nodes[node][1:]
        }
        self._depth = (len(shares) - 1).bit_length()
        self._shares = np.array([share for share, _, _ in self._nodes], np.uint64)
        self._children = np.array([(right, left) for _, left, right in self._nodes]).ravel()

    def _halve(self, parts: list[tuple[int, Fraction]]) -> int:
        if len(parts) == 1:
            return parts[0][0]
        left, right = parts[: len(parts) // 2], parts[len(parts) // 2 :]
        share = sum(weight for _, weight in left) * Fraction(2**64) / sum(weight for _, weight in parts)
        self._nodes.append((min(round(share), 2**64 - 1), self._halve(left), self._halve(right)))
        return len(self._nodes) - 1

    def counts(self, samples: int) -> list[int]:
        counts = [0] * len(self._nodes)
        counts[self._root] = samples
        for node in reversed(range(self._parts, len(self._nodes))):
            share, left, right = self._nodes[node]
            counts[left] = (counts[node] * share + _HALF) >> 64
            counts[right] = counts[node] - counts[left]
        return counts[: self._parts]

    def samples_for(self, part: int, count: int) -> int | None:
        """The fewest samples of which the part gives so many, if it ever does: `counts` backwards, up to the root."""
        node = part
        while node != self._root:
            if (parent := self._parents.get(node)) is None:
                return None
            share, left, _ = self._nodes[parent]
            if node != left:
                count = (((count - 1) << 64) + _HALF) // (2**64 - share) + 1
            elif share:
                count = -((_HALF - (count << 64)) // share)
            else:
                return None
            node = parent
        return count

    def draw(self, samples: Numbers) -> tuple[Numbers, Numbers]:
        nodes = np.full(len(samples), self._root)
        numbers = samples.astype(np.uint64)
        for _ in range(self._depth):
            shares = self._shares[nodes]
            rest = numbers * shares + np.uint64(_HALF)
            before = _high_word(numbers, shares) + (rest < _HALF)
            left = rest + shares < rest  # one more sample would round up
            nodes = self._children[2 * nodes + left]
            numbers = np.where(left, before, numbers - before)
        return nodes, numbers.astype(np.int64)


def _high_word(one: NDArray[np.uint64], other: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """The upper 64 bits of each 128-bit product."""
    a = one >> _SHIFT
    b = one & _LOW
    c = other >> _SHIFT
    d = other & _LOW
    middle = a * d + (b * d >> _SHIFT)
    high: NDArray[np.uint64] = a * c + (middle >> _SHIFT) + (b * c + (middle & _LOW) >> _SHIFT)
    return high


class Schedule:
    """Gives each sample to a part, through all of a mixture's stages."""

    def __init__(self, names: Sequence[str], stages: Mapping[int, Shares]) -> None:
        self._firsts = sorted(stages)
        self._stages = [_Stage(names, stages[first]) for first in self._firsts]
        self._before = np.zeros((len(stages), len(names)), np.int64)  # each part's samples in the earlier stages
        for number, length in enumerate(np.diff(self._firsts).tolist()):
            self._before[number + 1] = self._before[number] + self._stages[number].counts(length)

    def counts(self, samples: int) -> list[int]:
        """How many of the first so many samples each part gives."""
        number = bisect_right(self._firsts, samples) - 1
        return list((self._before[number] + self._stages[number].counts(samples - self._firsts[number])).tolist())

    def draw(self, samples: Numbers) -> tuple[Numbers, Numbers]:
        """Each sample's part, and how many that part gave before."""
        stages = np.searchsorted(self._firsts, samples, "right") - 1
        parts, turns = np.empty((2, len(samples)), np.int64)
        for number in np.flatnonzero(np.bincount(stages)).tolist():
            own = np.flatnonzero(stages == number)
            drawn, before = self._stages[number].draw(samples[own] - self._firsts[number])
            parts[own] = drawn
            turns[own] = before + self._before[number][drawn]
        return parts, turns

    def runs_out_at(self, part: int, most: int) -> int | None:
        """The sample that would be the part's one too many."""
        number = bisect_right(self._before[:, part], most) - 1  # the last stage that it begins within its limit
        samples = self._stages[number].samples_for(part, most + 1 - int(self._before[number, part]))
        if samples is None or self._firsts[number] + samples >= LAST_SAMPLE:
            return None
        return self._firsts[number] + samples - 1
