"""A phrase to look for in UTF-8 text: byte for byte, or by its normalised words.

Each kind finds its occurrences in many texts at once. It also says what a token could give to an occurrence, so that a
scan can pass over nearly all ids without spelling them.
"""

import codecs
import unicodedata
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenloom.curation import words
from tokenloom.curation.characters import Classes, Numbers
from tokenloom.errors import UsageError

Bytes = NDArray[np.uint8]

_MOST_PARTS = 64
_LINE_BREAK = 10


class Found(NamedTuple):
    """Occurrences, in order: the first byte of each, and the byte after its last."""

    starts: Numbers
    ends: Numbers


class Phrase(ABC):
    """A phrase, as a row of units: bytes, or letters.

    Up to 64 different units are its parts, and each part has a bit.
    """

    heeds_neighbours: bool  # whether what stands beside an occurrence decides if it is one

    def __init__(self, units: bytes | str, size: int) -> None:
        self.size = size  # as `size_of` counts
        parts = list(dict.fromkeys(units))[:_MOST_PARTS]
        self._bits = {unit: 1 << number for number, unit in enumerate(parts)}
        self.parts = len(parts)

    @abstractmethod
    def find(self, data: Bytes, edges: Numbers) -> Found:
        """Every occurrence that lies within one text. The texts lie between the edges, which begin with 0."""

    @abstractmethod
    def size_of(self, data: Bytes) -> int:
        """How many units a text has."""

    @abstractmethod
    def parts_from(self, token: bytes) -> int | None:
        """The bits of the parts that a token could give to an occurrence, or None if it can have no place in one."""

    def _bits_of(self, units: Iterable[Any]) -> int:
        return sum(self._bits.get(unit, 0) for unit in set(units))


def phrase_of(text: str, *, ignore_case: bool) -> Phrase:
    if not isinstance(text, str) or not text:
        raise UsageError(f"the phrase must be a text of at least one character, not {text!r}")
    try:
        data = text.encode()
    except UnicodeEncodeError:
        raise UsageError(f"the phrase {text!a} is not valid Unicode: give it in UTF-8") from None
    return WordedPhrase(text) if ignore_case else ExactPhrase(data)


class ExactPhrase(Phrase):
    heeds_neighbours = False

    def __init__(self, data: bytes) -> None:
        super().__init__(data, len(data))
        self._data = data

    def find(self, data: Bytes, edges: Numbers) -> Found:
        starts = _places_of(np.frombuffer(self._data, np.uint8), data)
        starts = starts[starts + self.size <= edges[edges.searchsorted(starts, "right")]]
        return Found(starts, starts + self.size)

    def size_of(self, data: Bytes) -> int:
        return len(data)

    def parts_from(self, token: bytes) -> int | None:
        phrase = self._data
        if token in phrase:
            return self._bits_of(token)
        if phrase in token:
            return self._bits_of(phrase)
        opening = token.find(phrase[0])  # an occurrence may begin inside it
        while opening >= 0 and not phrase.startswith(token[opening:]):
            opening = token.find(phrase[0], opening + 1)
        closing = token.rfind(phrase[-1])  # or end inside it
        while closing >= 0 and not phrase.endswith(token[: closing + 1]):
            closing = token.rfind(phrase[-1], 0, closing)
        given = token[: closing + 1] + (token[opening:] if opening >= 0 else b"")
        return self._bits_of(given) if given else None


class WordedPhrase(Phrase):
    """A phrase that occurs where a text has the same normalised words in a row, with punctuation taken either way."""

    heeds_neighbours = True

    def __init__(self, text: str) -> None:
        self._letters = text.translate(_SPACED_LETTERS).replace(" ", "")
        if not self._letters:
            raise UsageError(f"{text!r} has no letter or digit, so it has no words to compare: search for it exactly")
        own = _Letters(text + "\n")
        self._rows = {way: own.row(way, np.zeros(1, np.int64))[:-1] for way in words.WAYS}
        self._by_beginning: dict[bytes, int | None] = {}
        super().__init__(self._letters, len(own.places))

    def find(self, data: Bytes, edges: Numbers) -> Found:
        # A line break after each text keeps the broken characters of two from making a whole one.
        text = _decoded(np.insert(data, edges[1:], _LINE_BREAK))
        letters, sizes = _Letters(text), _Sizes(text)
        first_letters = letters.places.searchsorted(sizes.folded_at(edges + np.arange(len(edges))))

        is_first = np.zeros(len(letters.places), bool)
        for way, own in self._rows.items():
            row = letters.row(way, first_letters)
            firsts = _places_of(own, row)
            is_first[firsts[row[firsts + self.size] % 2 == 1]] = True  # the last word must end there too
        firsts = np.flatnonzero(is_first)
        texts = first_letters.searchsorted(firsts, "right") - 1
        within = firsts + self.size <= first_letters[texts + 1]
        firsts, line_breaks = firsts[within], texts[within]

        starts, _ = sizes.bytes_around(letters.places[firsts])
        _, ends = sizes.bytes_around(letters.places[firsts + self.size - 1])
        return Found(starts - line_breaks, ends - line_breaks)

    def size_of(self, data: Bytes) -> int:
        return len(_Letters(_decoded(data)).places)

    def parts_from(self, token: bytes) -> int | None:
        """A character that is split over tokens counts with the one that has its first byte."""
        text, used = codecs.utf_8_decode(token, "surrogateescape", False)
        own = text.translate(_SPACED_LETTERS).split()
        whole = self._parts_from_words(own) if own else 0
        if used == len(token):
            return whole
        begun = self._parts_from_begun(token[used:])
        if whole is None or begun is None:  # an occurrence may still end before the one, or begin after the other
            return whole or begun or None
        return whole | begun

    def _parts_from_words(self, own: Iterable[str]) -> int | None:
        """An occurrence begins and ends where words do, so it has all or nothing of each of a token's words."""
        fitting = [word for word in own if word in self._letters]
        return self._bits_of("".join(fitting)) if fitting else None

    def _parts_from_begun(self, beginning: bytes) -> int | None:
        """What any character could give that begins with these bytes."""
        if beginning[0] >= 0xF0:  # a million characters have four bytes, and few texts have many of them
            return (1 << self.parts) - 1
        if beginning not in self._by_beginning:
            self._by_beginning[beginning] = self._parts_from_words(_words_by_beginning().get(beginning, ()))
        return self._by_beginning[beginning]


@cache
def _words_by_beginning() -> dict[bytes, set[str]]:
    """The words of all characters of two or three bytes, by their first bytes. One with no letter has an empty word."""
    found: dict[bytes, set[str]] = defaultdict(set)
    for first in range(0x80, 0x10000, 64):  # so many share all bytes but the last
        characters = [_SPACED_LETTERS[code] for code in range(first, first + 64)]
        own = {word for spaced in characters for word in spaced.split() or [""]}
        beginning = chr(first).encode("utf-8", "surrogatepass")[:-1]
        found[beginning] |= own
        found[beginning[:1]] |= own
    return found


class _SpacedLetters(dict[int, str]):
    """A table for `str.translate`: each character's normalised letters, with a space wherever a word may end.

    It leaves out combining marks, since normalising may move one past its neighbours.
    """

    def __missing__(self, code: int) -> str:
        self[code] = "".join(map(self._spaced, words.case_folded(chr(code))))
        return self[code]

    @staticmethod
    def _spaced(character: str) -> str:
        kind = words.classify(character)
        if kind == words.UNSEEN or unicodedata.combining(character):
            return ""
        if kind < words.LETTER:
            return " "
        return f" {character} " if kind == words.ALONE else character


_SPACED_LETTERS = _SpacedLetters()


class _Letters:
    """The letters of a text as `words.Letters` has them, and the place of each in the folded text."""

    def __init__(self, text: str) -> None:
        codes = _codes(words.case_folded(text))
        self._classes = words.classes_of(codes)
        self.places = np.flatnonzero(self._classes >= words.LETTER)
        self._codes = codes.take(self.places)

    def row(self, way: words.Way, first_letters: Numbers) -> NDArray[np.uint32]:
        """Twice each letter's code, plus one if it opens a word. One more value at the end opens a word too."""
        passed_over = [words.UNSEEN, words.PUNCTUATION] if way == "joined" else [words.UNSEEN]
        classes = np.frombuffer(self._classes.tobytes().translate(None, bytes(passed_over)), np.uint8)
        before = np.roll(classes, 1)
        after_alone = (before == words.ALONE) & (classes != words.MARK)
        opens = (before < words.LETTER) | (classes == words.ALONE) | after_alone
        row = np.append(self._codes * 2 + opens[classes >= words.LETTER], np.uint32(1))
        row[first_letters] |= 1
        return row


class _Sizes:
    """Turns places in a text's UTF-8 into places in the folded text, and back. Only what is not ASCII moves them."""

    def __init__(self, text: str) -> None:
        codes = _codes(text)
        wide = np.flatnonzero(codes >= 0x80)
        # The first values stand for a character of no size, before the text.
        self._byte_sizes = np.append(0, _byte_sizes(codes[wide]))
        self._folded_sizes = np.append(0, _folded_sizes(codes[wide]))
        plain_before = np.append(0, wide - np.arange(len(wide)))
        self._byte_ends = plain_before + np.cumsum(self._byte_sizes)
        self._folded_ends = plain_before + np.cumsum(self._folded_sizes)

    def folded_at(self, places: Numbers) -> Numbers:
        """From bytes at which characters begin."""
        last_wide = self._byte_ends.searchsorted(places, "right") - 1
        folded: Numbers = places + (self._folded_ends - self._byte_ends)[last_wide]
        return folded

    def bytes_around(self, places: Numbers) -> Found:
        """The characters that these folded ones come from."""
        last_wide = (self._folded_ends - self._folded_sizes).searchsorted(places, "right") - 1
        beyond, wide_end = places - self._folded_ends[last_wide], self._byte_ends[last_wide]
        is_plain = beyond >= 0
        starts = wide_end + np.where(is_plain, beyond, -self._byte_sizes[last_wide])
        return Found(starts, np.where(is_plain, starts + 1, wide_end))


_byte_sizes = Classes(lambda character: len(character.encode("utf-8", "surrogateescape")))
_folded_sizes = Classes(lambda character: len(words.case_folded(character)))


def _decoded(data: Bytes) -> str:
    """A byte that is no part of a character becomes a surrogate, which counts as punctuation."""
    return str(data.data, "utf-8", "surrogateescape")


def _codes(text: str) -> NDArray[np.uint32]:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")


def _places_of(wanted: NDArray[Any], row: NDArray[Any]) -> Numbers:
    """Every place in a row at which the wanted values begin, though they overlap."""
    count = max(0, len(row) - len(wanted) + 1)
    places = np.flatnonzero((row[:count] == wanted[0]) & (row[len(row) - count :] == wanted[-1]))
    for offset in range(1, len(wanted) - 1):
        if not len(places):
            break
        places = places[row.take(places + offset) == wanted[offset]]
    return places
