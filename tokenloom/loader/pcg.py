"""The draws of numpy 2's `default_rng(seed).integers`, which numpy is free to change and the `affine` order is not."""

from collections.abc import Callable
from itertools import permutations, product

_WORD = 2**32
_POOL = 4
_MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645


class Pcg64:
    """O'Neill's generator with 128 bits of state and the XSL-RR output."""

    def __init__(self, seed: int) -> None:
        words = _spread(seed)
        start, stream = (words[at + 1] << 96 | words[at] << 64 | words[at + 3] << 32 | words[at + 2] for at in (0, 4))
        self._increment = 2 * stream + 1
        self._state = start + self._increment
        self._halves: list[int] = []
        self._next64()

    def below(self, count: int) -> int:
        """Uniform in 0..count-1, by Lemire's method. A count of 1 draws nothing."""
        if count == 1:
            return 0
        size, draw = (_WORD, self._next32) if count <= _WORD else (_WORD**2, self._next64)
        while True:
            value, rest = divmod(draw() * count, size)
            if rest >= size % count:
                return value

    def _next64(self) -> int:
        self._state = (self._state * _MULTIPLIER + self._increment) % 2**128
        folded, turn = (self._state >> 64 ^ self._state) % 2**64, self._state >> 122
        return (folded >> turn | folded << 64 - turn) % 2**64

    def _next32(self) -> int:
        self._halves = self._halves or list(divmod(self._next64(), _WORD))
        return self._halves.pop()


def _spread(seed: int) -> list[int]:
    """Eight 32-bit words from a seed of any size, as SeedSequence gives them."""
    words = [seed >> shift & _WORD - 1 for shift in range(0, max(seed.bit_length(), 32 * _POOL), 32)]
    hashed = _hasher(0x43B0D7E5, 0x931E8875)
    pool = [hashed(word) for word in words[:_POOL]]

    def stir(slot: int, word: int) -> None:
        pool[slot] = _fold(0xCA01F9DD * pool[slot] - 0x4973F715 * hashed(word))

    for source, slot in permutations(range(_POOL), 2):
        stir(slot, pool[source])
    for word, slot in product(words[_POOL:], range(_POOL)):
        stir(slot, word)
    return list(map(_hasher(0x8B51F9DD, 0x58F38DED), pool * 2))


def _hasher(key: int, multiplier: int) -> Callable[[int], int]:
    """A hash whose key moves on with each word."""

    def hashed(word: int) -> int:
        nonlocal key
        word, key = word ^ key, key * multiplier % _WORD
        return _fold(word * key)

    return hashed


def _fold(value: int) -> int:
    value %= _WORD
    return value ^ value >> 16
