"""The built-in signals: numbers measured on each text, all in one pass.

Here a word is what lies between white space, as in the Gopher paper. A line is trimmed, and counts only if it has a
word. A blank line ends a paragraph. A duplicate is any occurrence after the first, within one text.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenloom.curation import long_signals
from tokenloom.curation.characters import Flags, Hashes, Numbers, Spans, blocks, code_points
from tokenloom.curation.marks import BULLET, LETTER, QUOTE, SHORT_LINE, SPACE, STOP, STOP_HASHES, classes_of
from tokenloom.randomness import scramble

Signals = dict[str, NDArray[np.float64]]

_LONG = 1 << 21  # characters; measuring a text at once takes up to 100 bytes for each


def measure(texts: Sequence[str]) -> Signals:
    parts = [_measure_block(block) for block in blocks(texts or [""])]
    return {name: np.concatenate([part[name] for part in parts], dtype=np.float64)[: len(texts)] for name in NAMES}


def _measure_block(texts: Sequence[str]) -> dict[str, NDArray[Any]]:
    if len(texts[0]) > _LONG:  # then it has the block to itself
        return {name: np.array([value]) for name, value in long_signals.measure(texts[0]).items()}
    return _Block(texts).signals()


def _share(part: NDArray[Any], whole: NDArray[Any]) -> NDArray[np.float64]:
    share: NDArray[np.float64] = part / np.maximum(whole, 1)
    return share


def _occurrences(keys: Hashes) -> tuple[Numbers, Flags]:
    """How often each key occurs, and whether this is a later occurrence."""
    order = np.argsort(keys)
    ordered = keys[order]
    starts = np.flatnonzero(np.diff(ordered, prepend=~ordered[:1]))
    counts, later = np.empty(len(keys), np.int64), np.ones(len(keys), bool)
    sizes = np.diff(starts, append=len(keys))
    counts[order] = np.repeat(sizes, sizes)
    later[np.minimum.reduceat(order, starts)] = False
    return counts, later


class _Block:
    def __init__(self, texts: Sequence[str]) -> None:
        self._texts = texts
        self._codes, text_starts = code_points(texts)
        self._classes, self._spans = classes_of(self._codes), Spans(self._codes + np.uint32(1))
        edges = np.flatnonzero(np.diff(self._classes & SPACE == 0, prepend=False))
        self._starts, self._ends = edges[::2], edges[1::2]  # of the words
        self._words = np.diff(self._starts.searchsorted(text_starts))
        self._owners = np.repeat(np.arange(len(texts)), self._words)
        self._salts = scramble(self._owners.astype(np.uint64))  # so that nothing repeats from one text to another
        self._characters = np.diff(text_starts) - 1
        self._word_characters = self._sum(self._ends - self._starts)
        breaks = np.flatnonzero(self._codes == ord("\n"))
        self._line_breaks = np.diff(breaks.searchsorted(text_starts)) - 1
        self._breaks_before = np.bincount(self._starts.searchsorted(breaks), minlength=len(self._starts) + 1)[:-1]
        self._breaks_before[np.diff(self._owners, prepend=-1) > 0] = 2

    def signals(self) -> dict[str, NDArray[Any]]:
        hashes = self._spans(self._starts, self._ends)
        return self._of_words(hashes) | self._of_lines() | self._of_duplicates() | self._of_grams(hashes)

    def _sum(self, values: NDArray[Any] | None, words: Numbers | slice = slice(None)) -> NDArray[Any]:
        """For each text, of values that belong to these words."""
        return np.bincount(self._owners[words], values, len(self._texts))

    def _count(self, *parts: str) -> Numbers:
        return np.array([sum(map(text.count, parts)) for text in self._texts])

    def _of_words(self, hashes: Hashes) -> dict[str, NDArray[Any]]:
        lettered = np.bitwise_or.reduceat(self._classes, self._starts) & LETTER > 0
        stop_words = np.zeros(len(self._texts), np.int64)
        for forms in STOP_HASHES:
            stop_words += self._sum(None, np.flatnonzero(np.any([hashes == form for form in forms], axis=0))) > 0
        return {
            "characters": self._characters,
            "words": self._words,
            "mean_word_length": _share(self._word_characters, self._words),
            "alphabetic_words": _share(self._sum(lettered), self._words),
            "stop_words": stop_words,
            "hashes_per_word": _share(self._count("#"), self._words),
            "ellipses_per_word": _share(self._count("...", "\u2026"), self._words),
            "line_breaks_per_word": _share(self._line_breaks, self._words),
            "curly_brackets": self._count("{"),
            "lorem_ipsum": np.array([text.lower().count("lorem ipsum") for text in self._texts]),
        }

    def _groups(self, breaks: int) -> tuple[Numbers, Numbers]:
        """The first and last word of each line (1) or paragraph (2)."""
        firsts = np.flatnonzero(self._breaks_before >= breaks)
        return firsts, np.append(firsts, len(self._starts))[1:] - 1

    def _of_lines(self) -> dict[str, NDArray[Any]]:
        firsts, lasts = self._groups(1)
        lines, ends = self._sum(None, firsts), self._ends[lasts]
        dots = np.all([self._codes.take(ends - back, mode="wrap") == ord(".") for back in (1, 2, 3)], axis=0)
        ellipsis = dots | (self._codes[ends - 1] == 0x2026)
        last, before = self._classes[self._ends - 1], self._classes[self._ends - 2]
        closing = (last & STOP > 0) | ((last & QUOTE > 0) & (before & STOP > 0))
        prose = (last[lasts] & (STOP | QUOTE) > 0) & ~ellipsis & (lasts - firsts >= 2)
        sentences = np.maximum(np.add.reduceat(closing, firsts, dtype=np.int64), 1) * prose
        return {
            "lines": lines,
            "bullet_lines": _share(self._sum(self._classes[self._starts[firsts]] & BULLET > 0, firsts), lines),
            "ellipsis_lines": _share(self._sum(ellipsis, firsts), lines),
            "punctuated_lines": _share(self._sum(closing[lasts], firsts), lines),
            "short_lines": _share(self._sum(ends - self._starts[firsts] <= SHORT_LINE, firsts), lines),
            "sentences": self._sum(sentences, firsts),
        }

    def _of_duplicates(self) -> dict[str, NDArray[Any]]:
        found = {}
        for name, breaks in (("line", 1), ("paragraph", 2)):
            firsts, lasts = self._groups(breaks)
            starts, ends = self._starts[firsts], self._ends[lasts]
            _, later = _occurrences(self._spans(starts, ends) + self._salts[firsts])
            found[f"duplicate_{name}s"] = _share(self._sum(later, firsts), self._sum(None, firsts))
            found[f"duplicate_{name}_characters"] = _share(self._sum(later * (ends - starts), firsts), self._characters)
        return found

    def _of_grams(self, hashes: Hashes) -> dict[str, NDArray[Any]]:
        """The signals of repeated n-grams.

        An n-gram can repeat only where the one shorter repeats, so each round has fewer to look at.
        """
        found, lengths = {}, self._ends - self._starts
        before, owners = np.append(0, np.cumsum(lengths)), np.append(self._owners, -1)
        firsts, keys = np.arange(len(hashes)), scramble(hashes + self._salts)
        for size in range(2, 11):
            whole = owners[firsts + size - 1] == owners[firsts]
            firsts = firsts[whole]
            keys = scramble(keys[whole] + hashes[firsts + size - 1])
            counts, later = _occurrences(keys)
            repeated = counts > 1
            firsts, keys, later, counts = firsts[repeated], keys[repeated], later[repeated], counts[repeated]
            if size <= 4:  # the most frequent, and of those the longest
                top = np.zeros(len(self._texts), np.int64)
                np.maximum.at(top, owners[firsts], counts << 32 | before[firsts + size] - before[firsts])
                found[f"top_{size}gram_characters"] = _share((top >> 32) * (top & 0xFFFFFFFF), self._word_characters)
            else:  # a word counts once, in however many it lies
                again = firsts[later]
                covered = before[np.minimum(again + size, np.append(again[1:], len(hashes)))] - before[again]
                found[f"duplicate_{size}gram_characters"] = _share(self._sum(covered, again), self._word_characters)
        return found


NAMES = tuple(_Block([""]).signals())
