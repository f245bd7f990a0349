"""A phrase to look for in UTF-8 text: byte for byte, or by its normalised words.

Each kind finds its occurrences in many texts at once. It also says what a token could give to an occurrence, so that a
scan can pass over nearly all ids without spelling them.
"""

import codecs
import unicodedata
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenloom.curation import words
from tokenloom.curation.characters import Classes, Flags, Numbers
from tokenloom.errors import UsageError

Bytes = NDArray[np.uint8]

_MOST_PARTS = 64
_LINE_BREAK = 10


class Found(NamedTuple):
    """Occurrences, in order: the first byte of each, and the byte after its last."""

    starts: Numbers
    ends: Numbers


class Phrase(ABC):
    """It is a row of units: bytes, or letters. Up to 64 different units are its parts, and each part has a bit."""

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
    def __init__(self, data: bytes) -> None:
        super().__init__(data, len(data))
        self._data = data

    def find(self, data: Bytes, edges: Numbers) -> Found:
        starts = _places_of(np.frombuffer(self._data, np.uint8), data)
        starts = starts[_within_one_text(starts, self.size, edges)]
        return Found(starts, starts + self.size)

    def size_of(self, data: Bytes) -> int:
        return len(data)

    def parts_from(self, token: bytes) -> int | None:
        phrase = self._data
        if token in phrase:
            return self._bits_of(token)
        if phrase in token:
            return self._bits_of(phrase)
        given = b""
        if phrase[0] in token:  # an occurrence may begin inside it
            given += next((token[at:] for at in range(len(token)) if phrase.startswith(token[at:])), b"")
        if phrase[-1] in token:  # or end inside it
            given += next((token[:at] for at in range(len(token), 0, -1) if phrase.endswith(token[:at])), b"")
        return self._bits_of(given) if given else None


class WordedPhrase(Phrase):
    """It occurs where a text has the same normalised words in a row, with punctuation taken in either way."""

    def __init__(self, text: str) -> None:
        self._spaced = _SpacedLetters()
        self._letters = text.translate(self._spaced).replace(" ", "")
        if not self._letters:
            raise UsageError(f"{text!r} has no letter or digit, so it has no words to compare: search for it exactly")
        own = _Letters(text + "\n")
        self._rows = {way: own.row(way, np.zeros(1, np.int64))[:-1] for way in words.WAYS}
        super().__init__(self._letters, len(own.places))

    def find(self, data: Bytes, edges: Numbers) -> Found:
        # A line break after each text keeps the broken characters of two from making a whole one.
        text = _decoded(np.insert(data, edges[1:], _LINE_BREAK))
        codes, letters = _codes(text), _Letters(text)
        byte_edges, folded_edges = _edges(_byte_sizes(codes)), _edges(_folded_sizes(codes))
        text_edges = byte_edges.searchsorted(edges + np.arange(len(edges)))
        first_letters = letters.places.searchsorted(folded_edges[text_edges])

        found = []
        for way, own in self._rows.items():
            row = letters.row(way, first_letters)
            firsts = _places_of(own, row)
            firsts = firsts[_within_one_text(firsts, self.size, first_letters)]
            found.append(firsts[row[firsts + self.size] % 2 == 1])  # the last word must end there too
        firsts = np.union1d(*found)

        line_breaks = first_letters.searchsorted(firsts, "right") - 1
        first_characters = folded_edges.searchsorted(letters.places[firsts], "right") - 1
        end_characters = folded_edges.searchsorted(letters.places[firsts + self.size - 1], "right")
        return Found(byte_edges[first_characters] - line_breaks, byte_edges[end_characters] - line_breaks)

    def size_of(self, data: Bytes) -> int:
        return len(_Letters(_decoded(data)).places)

    def parts_from(self, token: bytes) -> int | None:
        """A character that is split over tokens counts with the one that has its first byte."""
        text, used = codecs.utf_8_decode(token, "surrogateescape", False)
        whole = self._parts_from_text(text)
        if used == len(token):
            return whole
        begun = self._parts_from_begun(token[used:])
        if whole is None or begun is None:
            return whole or begun or None
        return whole | begun

    def _parts_from_text(self, text: str) -> int | None:
        """An occurrence begins and ends where words do, so it has all or nothing of each of a token's words."""
        own = text.translate(self._spaced).split()
        fitting = [word for word in own if word in self._letters]
        return None if own and not fitting else self._bits_of("".join(fitting))

    def _parts_from_begun(self, beginning: bytes) -> int | None:
        """What any character could give that begins with these bytes."""
        if beginning[0] >= 0xF0:  # a million characters have four bytes, and few texts have many of them
            return (1 << self.parts) - 1
        return self._by_beginning.get(beginning)

    @cached_property
    def _by_beginning(self) -> dict[bytes, int]:
        found: dict[bytes, int] = defaultdict(int)
        for character in map(chr, range(0x80, 0x10000)):
            if (bits := self._parts_from_text(character)) is not None:
                data = character.encode("utf-8", "surrogatepass")
                for size in range(1, len(data)):
                    found[data[:size]] |= bits
        return found


class _SpacedLetters(dict[int, str]):
    """A table for `str.translate`: each character's normalised letters, with a space wherever a word may end.

    It leaves out combining marks, since normalising may move one past its neighbours.
    """

    def __missing__(self, code: int) -> str:
        self[code] = "".join(map(self._spaced, words._folded(chr(code))))
        return self[code]

    @staticmethod
    def _spaced(character: str) -> str:
        kind = words._classify(character)
        if kind == words._UNSEEN or unicodedata.combining(character):
            return ""
        if kind < words._LETTER:
            return " "
        return f" {character} " if kind == words._ALONE else character


class _Letters:
    """The letters of a text as `words.Letters` has them, and the place of each in the folded text."""

    def __init__(self, text: str) -> None:
        codes = _codes(words._folded(text))
        self._classes = words._classes(codes)
        self.places = np.flatnonzero(self._classes >= words._LETTER)
        self._codes = codes.take(self.places)

    def row(self, way: words.Way, first_letters: Numbers) -> NDArray[np.uint32]:
        """Twice each letter's code, plus one if it opens a word. One more value at the end opens a word too."""
        passed_over = [words._UNSEEN, words._PUNCTUATION] if way == "joined" else [words._UNSEEN]
        classes = np.frombuffer(self._classes.tobytes().translate(None, bytes(passed_over)), np.uint8)
        before = np.roll(classes, 1)
        after_alone = (before == words._ALONE) & (classes != words._MARK)
        opens = (before < words._LETTER) | (classes == words._ALONE) | after_alone
        row = np.append(self._codes * 2 + opens[classes >= words._LETTER], np.uint32(1))
        row[first_letters] |= 1
        return row


_byte_sizes = Classes(lambda character: len(character.encode("utf-8", "surrogateescape")))
_folded_sizes = Classes(lambda character: len(words._folded(character)))


def _decoded(data: Bytes) -> str:
    """A byte that is no part of a character becomes a surrogate, which counts as punctuation."""
    return str(data.data, "utf-8", "surrogateescape")


def _codes(text: str) -> NDArray[np.uint32]:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")


def _edges(sizes: Bytes) -> Numbers:
    edges = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, dtype=np.int64, out=edges[1:])
    return edges


def _places_of(wanted: NDArray[Any], row: NDArray[Any]) -> Numbers:
    """Every place in a row at which the wanted values begin, though they overlap."""
    count = max(0, len(row) - len(wanted) + 1)
    places = np.flatnonzero((row[:count] == wanted[0]) & (row[len(row) - count :] == wanted[-1]))
    for offset in range(1, len(wanted) - 1):
        if not len(places):
            break
        places = places[row.take(places + offset) == wanted[offset]]
    return places


def _within_one_text(starts: Numbers, size: int, edges: Numbers) -> Flags:
    return starts + size <= edges.take(edges.searchsorted(starts, "right"), mode="clip")
