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

Sketches = NDArray[np.uint32]  # SIZE odd numbers for each text, or zeros for one with no words

_FACTORS = np.array([derive_key("minhash", number) & 0xFFFFFFFF | 1 for number in range(SIZE)], np.uint32)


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
        """One for each text and band. Two bands never share a key, so all can be sorted together."""
        values = sketches[:, : self.bands * self.rows].reshape(len(sketches), self.bands, self.rows)
        keys = np.tile(scramble(np.arange(1, self.bands + 1, dtype=np.uint64)), (len(sketches), 1))
        for row in range(self.rows):
            keys = scramble(keys + values[:, :, row])
        return keys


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
