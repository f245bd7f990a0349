"""Random orders as pure functions of a key and a position. No library upgrade can change them."""

from hashlib import blake2b

import numpy as np
from numpy.typing import NDArray


def derive_key(*parts: int | str) -> int:
    """A 64-bit key. Unlike `seed + epoch`, no two tuples of parts give related keys."""
    return int.from_bytes(blake2b("/".join(map(str, parts)).encode(), digest_size=8).digest(), "little")


def scramble(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64's finaliser: a bijection in which each input bit affects every output bit."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def sort_keys(start: int, end: int, key: int) -> NDArray[np.uint64]:
    """The SplitMix64 outputs for the numbers start..end-1. These are distinct, so any sorting algorithm agrees."""
    return scramble(np.arange(start + 1, end + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(key))


def permutation(count: int, key: int) -> NDArray[np.int64]:
    """0..count-1, sorted by their `sort_keys`."""
    return np.argsort(sort_keys(0, count, key))


def ranks(hashes: NDArray[np.uint64], purpose: str, seed: int) -> NDArray[np.uint64]:
    """Documents' places in a random order that owes nothing to their side, nor to an order with another purpose."""
    return scramble(hashes ^ np.uint64(derive_key(purpose, seed)))
