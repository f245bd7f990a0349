"""Normalised words: what is left of a text without its case, accents, punctuation and spacing.

In a script without spaces, each character is a word.
"""

import unicodedata
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenloom.curation.characters import Classes, Hashes, Numbers, Spans, code_points
from tokenloom.randomness import scramble

_UNSEEN, _SPACE, _PUNCTUATION, _LETTER, _MARK, _ALONE = range(6)
_UNSPACED = ("CJK", "IDEOGRAPHIC", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR", "TAI ", "YI ")


def _classify(character: str) -> int:
    category, name = unicodedata.category(character), unicodedata.name(character, "")
    if character.isspace() or character == "\u200b":
        return _SPACE
    if category == "Cf" or "\u0300" <= character <= "\u036f" or "VARIATION SELECTOR" in name:
        return _UNSEEN
    if category[0] == "M":
        return _MARK
    if category[0] in "LN":
        return _ALONE if name.startswith(_UNSPACED) else _LETTER
    return _PUNCTUATION


_classes = Classes(_classify)


def _folded(text: str) -> str:
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFKD", text).casefold().replace("\u0131", "i")  # the dotless i's capital is I


class Division(NamedTuple):
    """One way to divide some texts' letters into words."""

    starts: Numbers  # each word's first letter, and then the end
    firsts: Numbers  # each text's first word, and then the end

    @property
    def counts(self) -> Numbers:
        return np.diff(self.firsts)

    def runs(self, size: int, fewest: int) -> tuple[Numbers, Numbers, Numbers]:
        """The first word, the end and the text of every run of `size` words.

        A shorter text is one run, if it has `fewest` words.
        """
        counts = self.counts
        runs = np.where(counts < fewest, 0, np.maximum(counts - size + 1, 1))
        texts = np.repeat(np.arange(len(counts)), runs)
        firsts = np.arange(len(texts)) + (self.firsts[:-1] - (np.cumsum(runs) - runs)).take(texts)
        return firsts, firsts + np.minimum(counts, size).take(texts), texts


class Words:
    def __init__(self, texts: Sequence[str]) -> None:
        codes, text_starts = code_points([_folded(text) for text in texts])
        classes = _classes(codes)
        if not classes.all():
            text_starts = text_starts - np.flatnonzero(classes == _UNSEEN).searchsorted(text_starts)
            codes, classes = codes[classes != _UNSEEN], classes[classes != _UNSEEN]
        self._classes, self._letters = classes, np.flatnonzero(classes >= _LETTER)
        self._first_letters = self._letters.searchsorted(text_starts)
        self._spans = Spans(codes.take(self._letters))

    @cached_property
    def parted(self) -> Division:
        """Punctuation parts words: "don't" is two."""
        return self._division(self._classes, self._letters)

    @cached_property
    def joined(self) -> Division:
        """Punctuation is left out: "don't" is one, and equals "dont"."""
        classes = np.frombuffer(self._classes.tobytes().translate(None, bytes([_PUNCTUATION])), np.uint8)
        return self._division(classes, np.flatnonzero(classes >= _LETTER))

    def hashes(self, division: Division, firsts: Numbers, ends: Numbers) -> Hashes:
        """Of runs of words, from their letters alone."""
        return scramble(self._spans(division.starts.take(firsts), division.starts.take(ends)))

    def every_run(self, division: Division, size: int) -> Hashes:
        """The `hashes` of the run from each word, whichever text it ends in."""
        return scramble(self._spans.between(division.starts, size))

    def _division(self, classes: NDArray[np.uint8], letters: Numbers) -> Division:
        before = np.roll(classes, 1)  # a line break ends the last text
        opens = (before < _LETTER) | (classes == _ALONE) | ((before == _ALONE) & (classes != _MARK))
        starts = np.flatnonzero(opens.take(letters))
        return Division(np.append(starts, len(letters)), starts.searchsorted(self._first_letters))
