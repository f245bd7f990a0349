"""Which documents hold a forgotten text.

A bar has the text's hash and, from 13 words, a sample of the hashes of its runs of normalised words. It takes the
document with that hash, and every document that holds most of the sample. So case, spacing and surroundings do not
matter.
"""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np

from tokenloom.curation import overlap
from tokenloom.curation.characters import UNICODE, Hashes
from tokenloom.curation.words import Words
from tokenloom.hashing import Named, json_digest
from tokenloom.messages import Conversation, texts_in

FEWEST_WORDS = 13  # most of a shorter text turns up in unrelated documents
_RUN_WORDS = 5  # a changed word spoils so many runs, so longer ones would miss an edited copy
_FEWEST_RUNS = FEWEST_WORDS - _RUN_WORDS + 1  # different ones, so that a few words said over and over stay a short text
_SAMPLE = 256  # of a text's runs, which tells the share that a document holds to about 3 points


def words_of(content: str | bytes) -> str:
    """The text in which a bar is looked for. Ids have none, and are known by their hash alone."""
    if isinstance(content, Named):
        return Conversation.of(content).searched()
    return content if isinstance(content, str) else ""


def words_of_fields(carried: bytes) -> str:
    """The texts in a row's `keep_fields`. Their JSON may follow the eight bytes of a hash for `holdout.by`."""
    for start in (0, 8):
        with suppress(ValueError):
            return "\n\n".join(texts_in(json.loads(carried[start:])))
    return ""


def sample_runs(text: str) -> list[int]:
    """The lowest hashes of a text's runs of words, or none if the text is too short to be known by them."""
    lowest = np.empty(0, np.uint64)
    for _, division in Words([text]).divisions(_RUN_WORDS, ["parted"]):
        firsts, ends, _ = division.runs(_RUN_WORDS, _RUN_WORDS)
        lowest = np.union1d(lowest, division.hashes(firsts, ends))[:_SAMPLE]
    return lowest.tolist() if len(lowest) >= _FEWEST_RUNS else []


class Bars:
    """A store's bars, from each one's hash and sample."""

    def __init__(self, samples: Mapping[int, Sequence[int]]) -> None:
        self.hashes = sorted(samples)
        self._by_sample: dict[tuple[int, ...], int] = {}  # the copies of one text share a sample
        for value in self.hashes:
            if samples[value]:
                self._by_sample.setdefault(tuple(samples[value]), value)
        self.digest = json_digest([UNICODE, self.hashes, list(self._by_sample)])[:32]

    def __bool__(self) -> bool:
        return bool(self.hashes)

    @property
    def go_by_words(self) -> bool:
        return bool(self._by_sample)

    def taking(self, hashes: Hashes, texts: Sequence[str]) -> dict[int, int]:
        """The position of each barred document among these, with the hash of a bar that takes it."""
        named = np.flatnonzero(np.isin(hashes, np.array(self.hashes, np.uint64)))
        return self._holding_most(texts) | {position: int(hashes[position]) for position in named.tolist()}

    def _holding_most(self, texts: Sequence[str]) -> dict[int, int]:
        if not (self._by_sample and texts):
            return {}
        samples = list(self._by_sample)
        runs, sample_of_run = self._runs
        held = Counter((position, sample_of_run[run]) for position, run in runs.pairs(Words(texts)))
        return {
            position: self._by_sample[samples[number]]
            for (position, number), count in held.items()
            if 2 * count > len(samples[number])
        }

    @cached_property
    def _runs(self) -> tuple[overlap.Benchmark, list[int]]:
        """All samples as one benchmark whose items are single runs, and the sample that each item is from."""
        hashes = np.array([run for sample in self._by_sample for run in sample], np.uint64)
        sample_of_run = [number for number, sample in enumerate(self._by_sample) for _ in sample]
        order = np.argsort(hashes)
        grams = overlap.Grams(hashes[order], order, np.full(len(order), _RUN_WORDS), hashes[order])
        return overlap.Benchmark(grams, _RUN_WORDS), sample_of_run


NO_BARS = Bars({})
