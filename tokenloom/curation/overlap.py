"""Which texts share a run of normalised words with a benchmark's items.

Both sides are divided into words in both ways, so it does not matter whether punctuation was replaced or removed.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tokenloom.curation.characters import Hashes, Numbers, blocks
from tokenloom.curation.words import Division, Letters, Words
from tokenloom.storage.rows import consecutive

FEWEST_WORDS = 5  # a shorter item would be found everywhere


class Grams(NamedTuple):
    """Runs of the items' words. An item that is shorter than a run is one run."""

    hashes: Hashes
    items: Numbers
    sizes: Numbers  # in words
    openings: Hashes  # of their first FEWEST_WORDS words


def grams(items: Sequence[str], size: int) -> Grams:
    """The runs of the items' words, sorted by hash and item, each once. An item that has none cannot be checked."""
    parts, before = [Grams(*(np.empty(0, kind) for kind in ("u8", "i8", "i8", "u8")))], 0
    for block in blocks(items):
        letters = Letters(block)
        parted, joined = letters.division("parted"), letters.division("joined")
        for division in (parted, joined):
            firsts, ends, owners = division.runs(size, FEWEST_WORDS)
            # "1,000 to 2,000" has three words for a reader, however its punctuation is taken.
            firsts, ends, owners = (each[joined.counts[owners] >= FEWEST_WORDS] for each in (firsts, ends, owners))
            openings = division.hashes(firsts, firsts + FEWEST_WORDS)
            parts.append(Grams(division.hashes(firsts, ends), before + owners, ends - firsts, openings))
        before += len(block)
    found = Grams(*map(np.concatenate, zip(*parts, strict=True)))
    order = np.lexsort(found[::-1])
    new = np.ones(len(order), bool)
    new[1:] = np.any([np.diff(column[order]) != 0 for column in found], axis=0)
    return Grams._make(column[order[new]] for column in found)


class _Lookup:
    """Sorted hashes behind two tables of flags, which turn nearly all other hashes away with a read or two."""

    def __init__(self, hashes: Hashes) -> None:
        self._hashes, self._bits = hashes, min(27, max(10, len(hashes).bit_length() + 3))
        self._flags = np.zeros((2, 1 << self._bits), bool)
        for table, flags in enumerate(self._flags):
            flags[self._slots(hashes, table)] = True

    def _slots(self, hashes: Hashes, table: int) -> Numbers:
        slots: Numbers = (hashes & (1 << self._bits) - 1 if table else hashes >> 64 - self._bits).view(np.int64)
        return slots

    def find(self, hashes: Hashes) -> tuple[Numbers, Numbers, Numbers]:
        """Which of these it holds, where first, and how many times."""
        maybe = np.flatnonzero(self._flags[0].take(self._slots(hashes, 0)))
        maybe = maybe[self._flags[1].take(self._slots(hashes[maybe], 1))]
        starts, ends = self._hashes.searchsorted(hashes[maybe]), self._hashes.searchsorted(hashes[maybe], "right")
        held = ends > starts
        return maybe[held], starts[held], (ends - starts)[held]


class Benchmark:
    def __init__(self, found: Grams, size: int) -> None:
        self.items, self.size, self._runs = found.items, size, _Lookup(found.hashes)
        short = found.sizes < size
        self._short_sizes = np.unique(found.sizes[short]).tolist()
        self._openings = _Lookup(np.unique(found.openings[short]))

    def pairs(self, words: Words) -> list[tuple[int, int]]:
        """Every text and item that overlap."""
        found: set[tuple[int, int]] = set()
        for first, division in words.divisions(self.size):
            for texts, starts, counts in self.hits(division):
                items = self.items[consecutive(starts, counts)]
                found.update(zip(np.repeat(first + texts, counts).tolist(), items.tolist(), strict=True))
        return sorted(found)

    def hits(self, division: Division) -> Iterator[tuple[Numbers, Numbers, Numbers]]:
        """For each run that is found: its text, where its items start in `items`, and how many they are."""
        for firsts, hashes, size in self._candidates(division):
            which, starts, counts = self._runs.find(hashes)
            which = which if firsts is None else firsts[which]
            texts = division.firsts.searchsorted(which, "right") - 1
            within = which + size <= division.firsts[texts + 1]
            yield texts[within], starts[within], counts[within]

    def _candidates(self, division: Division) -> Iterator[tuple[Numbers | None, Hashes, int]]:
        """Runs, by their first words or all. Few are found, so those that cross into the next text go later."""
        yield None, division.every_run(self.size), self.size
        if self._short_sizes:
            opened, _, _ = self._openings.find(division.every_run(FEWEST_WORDS))
            for size in self._short_sizes if len(opened) else ():
                firsts = opened[opened + size <= division.firsts[-1]]
                yield firsts, division.hashes(firsts, firsts + size), size


def first_items(benchmarks: Sequence[Benchmark], words: Words) -> Numbers:
    """For each benchmark and text, the earliest item that the text overlaps, or -1."""
    none = np.iinfo(np.int64).max
    earliest = np.full((len(benchmarks), len(words.texts)), none)
    for first, division in words.divisions(max(benchmark.size for benchmark in benchmarks)):
        for own, benchmark in zip(earliest, benchmarks, strict=True):
            for texts, starts, _ in benchmark.hits(division):
                np.minimum.at(own, first + texts, benchmark.items[starts])
    return np.where(earliest == none, -1, earliest)
