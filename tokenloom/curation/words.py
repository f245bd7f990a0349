"""Normalised words: what is left of a text without its case, accents, punctuation and spacing.

In a script without spaces, each character is a word.
"""

import unicodedata
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from tokenloom.curation.characters import BLOCK, Classes, Edges, Hashes, Numbers, Spans, blocks, code_points
from tokenloom.randomness import scramble

# Punctuation parts words, and "don't" is two; or it is left out, and "don't" is one, and equals "dont".
Way = Literal["parted", "joined"]
WAYS: tuple[Way, ...] = ("parted", "joined")

UNSEEN, SPACE, PUNCTUATION, LETTER, MARK, ALONE = range(6)
_UNSPACED = ("CJK", "IDEOGRAPHIC", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR", "TAI ", "YI ")


def classify(character: str) -> int:
    category, name = unicodedata.category(character), unicodedata.name(character, "")
    if character.isspace() or character == "\u200b":
        return SPACE
    if category == "Cf" or "\u0300" <= character <= "\u036f" or "VARIATION SELECTOR" in name:
        return UNSEEN
    if category[0] == "M":
        return MARK
    if category[0] in "LN":
        return ALONE if name.startswith(_UNSPACED) else LETTER
    return PUNCTUATION


classes_of = Classes(classify)


def case_folded(text: str) -> str:
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFKD", text).casefold().replace("\u0131", "i")  # the dotless i's capital is I


class Division(NamedTuple):
    """One way to divide some texts' letters into words."""

    edges: Edges  # each word's first letter, and then the end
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

    def hashes(self, firsts: Numbers, ends: Numbers) -> Hashes:
        """The hashes of runs of words, from their letters alone."""
        return scramble(self.edges.spans(firsts, ends))

    def every_run(self, size: int) -> Hashes:
        """The `hashes` of the run from each word, whichever text it ends in."""
        return scramble(self.edges.between(size))


class Letters:
    """The letters of a block of texts, all at once."""

    def __init__(self, texts: Sequence[str]) -> None:
        codes, text_starts = code_points([case_folded(text) for text in texts])
        classes = classes_of(codes)
        if not classes.all():
            text_starts = text_starts - np.flatnonzero(classes == UNSEEN).searchsorted(text_starts)
            codes, classes = codes[classes != UNSEEN], classes[classes != UNSEEN]
        self._classes, self._letters = classes, np.flatnonzero(classes >= LETTER)
        self._first_letters = self._letters.searchsorted(text_starts)
        self._spans = Spans(codes.take(self._letters))

    def __len__(self) -> int:
        return len(self._letters)

    def division(self, way: Way, preceding: int = SPACE) -> Division:
        """`preceding` is the class of the character before the first."""
        classes, letters = self._classes, self._letters
        if way == "joined":
            classes = np.frombuffer(self._heeded(way), np.uint8)
            letters = np.flatnonzero(classes >= LETTER)
        before = np.roll(classes, 1)
        before[:1] = preceding
        opens = (before < LETTER) | (classes == ALONE) | ((before == ALONE) & (classes != MARK))
        starts = np.flatnonzero(opens.take(letters))
        return Division(self._spans.at(np.append(starts, len(letters))), starts.searchsorted(self._first_letters))

    def last_class(self, way: Way, preceding: int) -> int:
        """What precedes the next part of the last text."""
        classes = self._heeded(way)[:-1]  # without the line break that ends each text
        return classes[-1] if classes else preceding

    def _heeded(self, way: Way) -> bytes:
        return self._classes.tobytes().translate(None, bytes([PUNCTUATION] if way == "joined" else []))


class Words:
    """The words of texts of any length, a block at a time."""

    def __init__(self, texts: Sequence[str]) -> None:
        self.texts = texts

    def divisions(self, size: int, ways: Sequence[Way] = WAYS) -> Iterator[tuple[int, Division]]:
        """Each with the number of its first text. Every run of up to `size` words lies whole in some division."""
        first = 0
        for block in blocks(self.texts):
            if len(block[0]) > BLOCK:
                yield from ((first, window) for window in _windows(block[0], size, ways))
            else:
                letters = Letters(block)
                yield from ((first, letters.division(way)) for way in ways)
            first += len(block)


def _windows(text: str, size: int, ways: Sequence[Way]) -> Iterator[Division]:
    """A long text in overlapping parts, of which each has `size` words or more, unless the whole has fewer."""
    end = Letters([""]).division("parted").edges
    held = dict.fromkeys(ways, end.part(slice(0)))  # the last words' edges
    preceding = dict.fromkeys(ways, SPACE)
    count = 0
    for part in _parts(text):
        letters, total = Letters([part]), int(end.sums[0])
        for way in ways:
            edges = letters.division(way, preceding[way]).edges.after(count, total)
            preceding[way] = letters.last_class(way, preceding[way])
            end = edges.part(slice(-1, None))  # the last word may go on in the next part
            held[way] = held[way].then(edges.part(slice(-1)))
            if len(held[way].sums) > size:
                yield _of_one_text(held[way])
                held[way] = held[way].part(slice(-size, None))
        count += len(letters)
    for way in ways:
        yield _of_one_text(held[way].then(end))


def _of_one_text(edges: Edges) -> Division:
    return Division(edges, np.array([0, len(edges.sums) - 1]))


def _parts(text: str) -> Iterator[str]:
    """About BLOCK characters at a time. None starts among the marks on a letter, which normalising puts in order."""
    start = 0
    while start < len(text):
        end, furthest = start + BLOCK, min(len(text), start + 2 * BLOCK)
        while end < furthest and unicodedata.combining(unicodedata.normalize("NFKD", text[end])[0]):
            end += 1
        yield text[start:end]
        start = end
