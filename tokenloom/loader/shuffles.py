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
_TWO = np.uint64(2)
_POWERS = np.uint64(1) << np.arange(64, dtype=np.uint64)
_GOLDEN = 0x9E3779B97F4A7C15


def feistel_permutation(count: int | Numbers, keys: NDArray[np.uint64], positions: Numbers) -> Numbers:
    """Where each position goes in its key's permutation of 0..count-1, in constant memory.

    A Feistel network permutes the next power of two. A result beyond `count` goes through it again.
    Positions may each have their own count. Those that share a key should be neighbours, which is quicker.
    """
    limits = np.asarray(count, np.uint64)
    bits = np.maximum(_SMALLEST, _POWERS.searchsorted(limits)).astype(np.uint64)
    firsts = np.flatnonzero(np.diff(keys, prepend=~keys[:1]))
    round_keys = scramble(keys[firsts] + np.arange(1, _ROUNDS + 1, dtype=np.uint64)[:, None] * np.uint64(_GOLDEN))
    if len(firsts) > 1:
        round_keys = round_keys.repeat(np.diff(firsts, append=len(keys)), axis=1)
    values, walking, result = positions.astype(np.uint64), np.arange(len(positions)), np.empty_like(positions)
    while len(walking):
        high_bits, low_bits = bits - bits // _TWO, bits // _TWO
        high = values >> low_bits
        low, shifts = values - (high << low_bits), [np.uint64(64) - high_bits, np.uint64(64) - low_bits]
        for number, key in enumerate(round_keys):
            high, low = low, high ^ (scramble(key ^ low) >> shifts[number % 2])
        result[walking] = values = high << low_bits | low
        again = np.flatnonzero(values >= limits)
        values, walking = values[again], walking[again]
        limits, bits = (limits[again], bits[again]) if limits.ndim else (limits, bits)
        round_keys = round_keys[:, again] if len(firsts) > 1 else round_keys
    return result


def epoch_keys(seed: int, epochs: Numbers) -> NDArray[np.uint64]:
    return scramble(scramble(epochs.astype(np.uint64)) ^ np.uint64(derive_key("feistel", seed)))


def feistel(seed: int, firsts: Numbers, epochs: Numbers, positions: Numbers) -> Numbers:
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
        starts, counts = edges[groups], np.diff(edges)[groups]
        moved = starts[member] + feistel_permutation(counts[member], keys[member], positions[rows] - starts[member])
        slot = dealt.searchsorted(moved, "right") - 1
        result[rows] = firsts[shards[slot]] + moved - dealt[slot]
    return result


@lru_cache(maxsize=64)
def affine_parameters(count: int, seed: int, epoch: int) -> tuple[int, int]:
    generator = Pcg64(seed + 1_000_003 * epoch)
    multiplier = 1 + generator.below(max(count - 1, 1))
    while gcd(multiplier, count) != 1:
        multiplier = multiplier + 1 if multiplier + 1 < count else 1
    return multiplier, generator.below(count)


def affine(seed: int, firsts: Numbers, epochs: Numbers, positions: Numbers) -> Numbers:
    """One fixed stride an epoch. It mixes poorly, and is here for runs that began with it."""
    count, result = int(firsts[-1]), np.empty_like(positions)
    for epoch in np.unique(epochs).tolist():
        multiplier, offset = affine_parameters(count, seed, epoch)
        chosen = epochs == epoch
        result[chosen] = (positions[chosen].astype(object) * multiplier + offset) % count  # exact, past 64 bits
    return result


def unshuffled(seed: int, firsts: Numbers, epochs: Numbers, positions: Numbers) -> Numbers:
    return positions


SHUFFLES: dict[str, Shuffle] = {"feistel": feistel, "blocks": blocks, "affine": affine, "none": unshuffled}
