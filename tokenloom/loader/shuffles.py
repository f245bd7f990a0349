"""Each shuffle maps (epoch, position) to a sequence, as a pure function that is a bijection within every epoch."""

from collections.abc import Callable
from functools import lru_cache
from math import gcd

import numpy as np
from numpy.typing import NDArray

from tokenloom.loader.pcg import Pcg64
from tokenloom.randomness import derive_key, permutation, scramble
from tokenloom.storage.shards import Numbers

# From the seed, the first sequence of each shard followed by the count of all, the epochs and the positions.
Shuffle = Callable[[int, Numbers, Numbers, Numbers], Numbers]

SHARDS_AT_ONCE = 4  # in the `blocks` shuffle
_ROUNDS = 8  # even, so that the halves end where they began
_SMALLEST = 6  # bits
_POWERS = 1 << np.arange(63)
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


class _Networks:
    """Feistel networks, one for each key. Each permutes the numbers below the power of two that holds its count.

    A round sees only half of a number's bits. So where there are fewer halves than `uses`, the numbers to be permuted,
    each round is worked out once for every half, and then looked up.
    """

    def __init__(self, keys: NDArray[np.uint64], counts: Numbers, uses: int) -> None:
        bits = np.maximum(_SMALLEST, _POWERS.searchsorted(counts))
        self._low_bits = bits // 2
        high_bits = bits - self._low_bits
        # A round's output is as wide as the half that it changes, and the halves take turns.
        self._shifts = (64 - np.array([high_bits, self._low_bits] * (_ROUNDS // 2))).astype(np.uint64)
        self._round_keys = scramble(keys + np.arange(1, _ROUNDS + 1, dtype=np.uint64)[:, None] * _GOLDEN)
        self._halves = 1 << int(high_bits.max(initial=0))
        self._tables: list[Numbers] = []
        if len(keys) * self._halves <= uses:
            networks, halves = np.divmod(np.arange(len(keys) * self._halves), self._halves)
            self._tables = [self._output(number, networks, halves) for number in range(_ROUNDS)]

    def _output(self, round_number: int, networks: Numbers, halves: Numbers) -> Numbers:
        scrambled = scramble(self._round_keys[round_number][networks] ^ halves.view(np.uint64))
        outputs: Numbers = (scrambled >> self._shifts[round_number][networks]).view(np.int64)
        return outputs

    def permute(self, networks: Numbers, values: Numbers) -> Numbers:
        """Send each value once through the network whose number stands beside it."""
        low_bits = self._low_bits[networks]
        high = values >> low_bits
        low = values - (high << low_bits)
        table_starts = networks * self._halves
        for number in range(_ROUNDS):
            if self._tables:
                high ^= self._tables[number][table_starts + low]
            else:
                high ^= self._output(number, networks, low)
            high, low = low, high
        permuted: Numbers = high << low_bits | low
        return permuted


def feistel_permutation(count: int | Numbers, keys: NDArray[np.uint64], positions: Numbers) -> Numbers:
    """Where each position goes in its key's permutation of 0..count-1, in memory that does not grow with the count.

    A Feistel network permutes the next power of two. A result beyond `count` goes through it again.
    Positions may each have their own count. Neighbours with one key and count share a network, which is quicker.
    """
    counts = np.broadcast_to(count, len(keys))
    is_first = np.ones(len(keys), bool)
    is_first[1:] = (keys[1:] != keys[:-1]) | (counts[1:] != counts[:-1])
    firsts = np.flatnonzero(is_first)
    networks = _Networks(keys[firsts], counts[firsts], len(positions))
    numbers = np.repeat(np.arange(len(firsts)), np.diff(firsts, append=len(keys)))
    result = networks.permute(numbers, positions)
    beyond = np.flatnonzero(result >= counts)
    while len(beyond):
        again = networks.permute(numbers[beyond], result[beyond])
        result[beyond] = again
        beyond = beyond[again >= counts[beyond]]
    return result


def epoch_keys(seed: int, epochs: Numbers) -> NDArray[np.uint64]:
    """The key of each epoch's permutation."""
    return scramble(scramble(epochs.astype(np.uint64)) ^ np.uint64(derive_key("feistel", seed)))


def feistel(seed: int, firsts: Numbers, epochs: Numbers, positions: Numbers) -> Numbers:
    """All of an epoch's sequences, shuffled together."""
    return feistel_permutation(int(firsts[-1]), epoch_keys(seed, epochs), positions)


def blocks(seed: int, firsts: Numbers, epochs: Numbers, positions: Numbers) -> Numbers:
    """Shards in a random order, a few at a time, with the sequences of those few shuffled together."""
    result = np.empty_like(positions)
    for epoch in np.unique(epochs).tolist():
        shards = permutation(len(firsts) - 1, derive_key("shards", seed, epoch))
        dealt = np.concatenate([[0], np.cumsum(np.diff(firsts)[shards])])
        edges = np.append(dealt[:-1:SHARDS_AT_ONCE], dealt[-1])
        rows = np.flatnonzero(epochs == epoch)
        groups, member = np.unique(edges.searchsorted(positions[rows], "right") - 1, return_inverse=True)
        keys = np.array([derive_key(f"blocks/{group}", seed) for group in groups.tolist()], np.uint64)
        keys = scramble(scramble(np.array([epoch], np.uint64)) ^ keys)
        starts = edges[groups][member]
        counts = np.diff(edges)[groups][member]
        moved = starts + feistel_permutation(counts, keys[member], positions[rows] - starts)
        slot = dealt.searchsorted(moved, "right") - 1
        result[rows] = firsts[shards[slot]] + moved - dealt[slot]
    return result


@lru_cache(maxsize=64)
def affine_parameters(count: int, seed: int, epoch: int) -> tuple[int, int]:
    """An epoch's stride, which has no factor in common with the count, and its first sequence."""
    generator = Pcg64(seed + 1_000_003 * epoch)
    multiplier = 1 + generator.below(max(count - 1, 1))
    while gcd(multiplier, count) != 1:
        multiplier = multiplier + 1 if multiplier + 1 < count else 1
    return multiplier, generator.below(count)


def affine(seed: int, firsts: Numbers, epochs: Numbers, positions: Numbers) -> Numbers:
    """One fixed stride an epoch. It mixes poorly, and is here for runs that began with it."""
    count = int(firsts[-1])
    result = np.empty_like(positions)
    for epoch in np.unique(epochs).tolist():
        multiplier, offset = affine_parameters(count, seed, epoch)
        chosen = epochs == epoch
        result[chosen] = (positions[chosen].astype(object) * multiplier + offset) % count  # exact, past 64 bits
    return result


def unshuffled(seed: int, firsts: Numbers, epochs: Numbers, positions: Numbers) -> Numbers:
    return positions


SHUFFLES: dict[str, Shuffle] = {"feistel": feistel, "blocks": blocks, "affine": affine, "none": unshuffled}
