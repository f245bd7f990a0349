"""MinHash over word 5-grams. A sketch serves any threshold, which only chooses how it is cut into bands."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenloom.curation.characters import Hashes, Numbers
from tokenloom.curation.words import Division, Words
from tokenloom.randomness import derive_key, scramble

SIZE = 112
SHINGLE = 5
BRIEF_BYTES = 32  # two bits of each value, in whole words

Sketches = NDArray[np.uint32]  # SIZE odd numbers for each text, or zeros for one with no words

_FACTORS = np.array([derive_key("minhash", number) & 0xFFFFFFFF | 1 for number in range(SIZE)], np.uint32)
_SPREAD = np.uint32(0x9E3779B1)
_DIFFERING_PAIRS = np.array([((byte | byte >> 1) & 0x55).bit_count() for byte in range(256)], np.uint8)
_DEFAULT_LEAST = 0.72  # where the default banding's curve is steepest
_MARGIN = 0.05  # below the threshold, for the noise in a brief sketch
_ALWAYS_ALIKE = 0.8  # above this the bands are long enough to decide alone, and the noise would only lose copies


class Banding(NamedTuple):
    bands: int = 14
    rows: int = 8

    def recall(self, similarity: float) -> float:
        """The chance that two texts share a band, given the Jaccard similarity of their 5-grams."""
        return 1 - (1 - min(1, max(0, similarity)) ** self.rows) ** self.bands

    @classmethod
    def for_threshold(cls, threshold: float) -> "Banding":
        """One that finds 90% at 0.1 above it and 5% at 0.3 below, with room to spare: the nearest to a sharp step."""

        def faults(banding: Banding) -> tuple[float, float]:
            room = min(0.03, (banding.recall(threshold + 0.1) - 0.9) / 2.5, 0.05 - banding.recall(threshold - 0.3))
            return -room, sum(abs((n / 100 >= threshold) - banding.recall(n / 100)) for n in range(101))

        every = (cls(bands, rows) for rows in range(2, SIZE + 1) for bands in range(1, SIZE // rows + 1))
        return min(every, key=faults)

    def keys(self, sketches: Sketches) -> Hashes:
        """A key for each text and band. Two bands never share a key, so all can be sorted together."""
        values = sketches[:, : self.bands * self.rows].reshape(len(sketches), self.bands, self.rows)
        keys = np.tile(scramble(np.arange(1, self.bands + 1, dtype=np.uint64)), (len(sketches), 1))
        for row in range(self.rows):
            keys = scramble(keys + values[:, :, row])
        return keys


class Likeness(NamedTuple):
    """What makes a near-copy: a band in common, and sketches that are alike."""

    banding: Banding
    least: float  # similarity

    @classmethod
    def of(cls, threshold: float | None) -> "Likeness":
        if threshold is None:
            return cls(Banding(), _DEFAULT_LEAST)
        return cls(Banding.for_threshold(threshold), min(threshold - _MARGIN, _ALWAYS_ALIKE))

    @property
    def bands(self) -> int:
        return self.banding.bands

    def holds(self, firsts: NDArray[np.uint8], seconds: NDArray[np.uint8]) -> NDArray[np.bool_]:
        """Which pairs of brief sketches are alike. Values that differ agree on their two bits one time in four."""
        differing = _DIFFERING_PAIRS[firsts ^ seconds].sum(axis=1, dtype=np.uint8)
        alike: NDArray[np.bool_] = differing <= SIZE * 0.75 * (1 - self.least)
        return alike


def brief(sketches: Sketches) -> NDArray[np.uint8]:
    """Two bits for each value. They are a product's highest, because a least value's own are mostly zero."""
    pairs = ((sketches * _SPREAD) >> np.uint32(30)).astype(np.uint8)
    packed = np.zeros((len(sketches), BRIEF_BYTES), np.uint8)
    for number in range(4):
        packed[:, : SIZE // 4] |= pairs[:, number::4] << 2 * number
    return packed


def sketch(texts: Sequence[str]) -> Sketches:
    sketches = np.zeros((len(texts), SIZE), np.uint32)
    for first, division in Words(texts).divisions(SHINGLE, ["parted"]):
        owners, least = _least(division)
        earlier = sketches[first + owners]  # from other parts of a long text
        sketches[first + owners] = np.where(earlier == 0, least, np.minimum(earlier, least))
    return sketches


def _least(division: Division) -> tuple[Numbers, Sketches]:
    """The texts that have words, and their sketches."""
    firsts, ends, owners = division.runs(SHINGLE, fewest=1)
    shingles = division.hashes(firsts, ends)
    # Neighbouring values come from different halves, or texts of one shingle would agree on 31 bits by chance.
    halves = [(half | np.uint64(1)).astype(np.uint32) for half in (shingles, shingles >> np.uint64(32))]
    starts = np.flatnonzero(np.diff(owners, prepend=-1))
    least, permuted = np.empty((SIZE, len(starts)), np.uint32), np.empty(len(shingles), np.uint32)
    for number, factor in enumerate(_FACTORS):
        np.minimum.reduceat(np.multiply(halves[number % 2], factor, out=permuted), starts, out=least[number])
    return owners[starts], least.T
