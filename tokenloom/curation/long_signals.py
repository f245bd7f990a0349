"""The built-in signals of one very long text, exactly as `signals` would give them, a block at a time.

To find duplicates it keeps 14 bytes for each word, and looks for them among a few million words at once.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenloom.curation.characters import BLOCK, Flags, Hashes, Numbers, Spans, code_points
from tokenloom.curation.marks import BULLET, LETTER, QUOTE, SHORT_LINE, SPACE, STOP, STOP_HASHES, classes_of
from tokenloom.randomness import scramble

_Stretches = dict[str, NDArray[Any]]  # words, lines or paragraphs, by column

_AT_ONCE = 1 << 22  # words, lines or n-grams that are sorted together
_WORD, _LINE, _PARAGRAPH = range(3)  # the line breaks in the gap before one
_NO_GAP = -1  # before the rest of a word that a block's end has cut

# How a stretch gets each column from its parts.
_OF_FIRST = ("gap", "start", "start_sum", "start_inverse", "bullet")
_OF_LAST = ("end", "end_sum", "closing", "stopped", "ellipsis")
_OF_ALL = ("words", "closings", "lettered")


def measure(text: str) -> dict[str, float]:
    return _of_words(text) | _of_lines(text) | _of_paragraphs(text)


def _share(part: float, whole: float) -> float:
    return part / max(whole, 1)


class _Kept:
    """The hash and the length of each stretch."""

    def __init__(self) -> None:
        self._hashes, self._lengths = bytearray(), bytearray()  # these grow without a second copy

    def add(self, stretches: _Stretches) -> None:
        self._hashes += scramble(_hashes(stretches)).tobytes()
        self._lengths += (stretches["end"] - stretches["start"]).astype(np.uint32).tobytes()

    def columns(self) -> tuple[Hashes, NDArray[np.uint32]]:
        return np.frombuffer(self._hashes, np.uint64), np.frombuffer(self._lengths, np.uint32)


def _hashes(stretches: _Stretches) -> Hashes:
    hashes: Hashes = (stretches["end_sum"] - stretches["start_sum"]) * stretches["start_inverse"]
    return hashes


def _of_words(text: str) -> dict[str, float]:
    kept, lettered, stop_words = _Kept(), 0, set[int]()
    for found in _stretches(text, _WORD):
        kept.add(found)
        lettered += int(np.count_nonzero(found["lettered"]))
        own = _hashes(found)
        stop_words |= {number for number, forms in enumerate(STOP_HASHES) if np.isin(own, forms).any()}
    hashes, lengths = kept.columns()
    words, phrase = len(hashes), "lorem ipsum"
    lowered = (text[start : start + BLOCK + len(phrase) - 1].lower() for start in range(0, len(text), BLOCK))
    return _of_grams(hashes, lengths) | {
        "characters": len(text),
        "words": words,
        "mean_word_length": _share(int(lengths.sum()), words),
        "alphabetic_words": _share(lettered, words),
        "stop_words": len(stop_words),
        "hashes_per_word": _share(text.count("#"), words),
        "ellipses_per_word": _share(text.count("...") + text.count("\u2026"), words),
        "line_breaks_per_word": _share(text.count("\n"), words),
        "curly_brackets": text.count("{"),
        "lorem_ipsum": sum(part.count(phrase) for part in lowered),
    }


def _of_lines(text: str) -> dict[str, float]:
    kept, counts, lines, sentences = _Kept(), Counter[str](), 0, 0
    for found in _stretches(text, _LINE):
        kept.add(found)
        lines += len(found["start"])
        counts["bullet_lines"] += int(found["bullet"].sum())
        counts["ellipsis_lines"] += int(found["ellipsis"].sum())
        counts["punctuated_lines"] += int(found["closing"].sum())
        counts["short_lines"] += int((found["end"] - found["start"] <= SHORT_LINE).sum())
        prose = found["stopped"] & ~found["ellipsis"] & (found["words"] >= 3)
        sentences += int(np.maximum(found["closings"], 1)[prose].sum())
    shares = {f"{kind}_lines": 0.0 for kind in ("bullet", "ellipsis", "punctuated", "short")}
    shares |= {name: _share(count, lines) for name, count in counts.items()}
    return shares | _of_duplicates("line", kept, len(text)) | {"lines": lines, "sentences": sentences}


def _of_paragraphs(text: str) -> dict[str, float]:
    kept = _Kept()
    for found in _stretches(text, _PARAGRAPH):
        kept.add(found)
    return _of_duplicates("paragraph", kept, len(text))


def _of_duplicates(name: str, kept: _Kept, characters: int) -> dict[str, float]:
    hashes, lengths = kept.columns()
    later, later_characters = 0, 0
    for firsts, counts in _distinct(hashes, 1, np.ones(len(hashes), bool)):
        later += int((counts - 1).sum())
        later_characters += int(((counts - 1) * lengths[firsts]).sum())
    return {
        f"duplicate_{name}s": _share(later, len(hashes)),
        f"duplicate_{name}_characters": _share(later_characters, characters),
    }


def _of_grams(hashes: Hashes, lengths: NDArray[np.uint32]) -> dict[str, float]:
    """An n-gram can repeat only where the one shorter repeats, so each round has fewer to look at."""
    found, characters = {}, int(lengths.sum())
    repeated = np.ones(len(hashes), bool)
    for size in range(2, 11):
        repeated[max(0, len(hashes) - size + 1) :] = False
        later, top = repeated.copy(), 0
        for firsts, counts in _distinct(hashes, size, repeated):
            later[firsts] = False
            repeated[firsts[counts == 1]] = False
            most = int(counts.max(initial=0))
            if size <= 4 and most > 1:  # the most frequent, and of those the longest
                own = sum(lengths[firsts[counts == most] + step] for step in range(size))
                top = max(top, most << 32 | int(np.max(own)))
        if size <= 4:
            found[f"top_{size}gram_characters"] = _share((top >> 32) * (top & 0xFFFFFFFF), characters)
        else:
            for _ in range(size - 1):  # from each duplicate's first word to all its words
                later[1:] |= later[:-1]
            found[f"duplicate_{size}gram_characters"] = _share(int(lengths.sum(where=later)), characters)
    return found


def _distinct(hashes: Hashes, size: int, wanted: Flags) -> Iterator[tuple[Numbers, Numbers]]:
    """Where each distinct run of `size` hashes first starts, and how often, among the wanted starts.

    Each pass gives those whose keys lie in one range.
    """
    passes = -(-int(np.count_nonzero(wanted)) // _AT_ONCE)
    for number in range(passes):
        parts = []
        for start in range(0, len(hashes), BLOCK):
            firsts = np.flatnonzero(wanted[start : start + BLOCK])
            keys = Spans(hashes[start : start + BLOCK + size])(firsts, firsts + size)
            own = np.flatnonzero((keys >> 32) * passes >> 32 == number)
            parts.append(_tally(keys[own], start + firsts[own], np.ones(len(own), np.int64)))
        columns = [np.concatenate(column) for column in zip(*parts, strict=True)]
        parts.clear()
        yield _tally(*columns)[1:]


def _tally(keys: Hashes, firsts: Numbers, counts: Numbers) -> tuple[Hashes, Numbers, Numbers]:
    """One entry for each key, with its earliest start and the sum of its counts."""
    order = np.argsort(keys)
    keys = keys[order]
    starts = np.flatnonzero(np.diff(keys, prepend=~keys[:1]))
    return keys[starts], np.minimum.reduceat(firsts[order], starts), np.add.reduceat(counts[order], starts)


def _stretches(text: str, gap: int) -> Iterator[_Stretches]:
    """The text's words, lines or paragraphs. A block's last one is held back, since it may go on in the next."""
    held: _Stretches = {}
    for parts in _parts_of_words(text):
        if held:
            parts = {name: np.append(held[name], column) for name, column in parts.items()}
        firsts = np.flatnonzero(parts["gap"] >= gap)
        lasts = np.append(firsts[1:], len(parts["gap"])) - 1
        whole = {name: parts[name][firsts] for name in _OF_FIRST}
        whole |= {name: parts[name][lasts] for name in _OF_LAST}
        whole |= {name: np.add.reduceat(parts[name], firsts, dtype=np.int64) for name in _OF_ALL}
        held = {name: column[-1:] for name, column in whole.items()}
        yield {name: column[:-1] for name, column in whole.items()}
    if held:
        yield held


def _parts_of_words(text: str) -> Iterator[_Stretches]:
    """The words of each block that has any. One that crosses a block's end comes in parts."""
    total, open_breaks = 0, _PARAGRAPH  # the running sum of the hash, and the line breaks since the last word
    for offset in range(0, len(text), BLOCK):
        size = min(BLOCK, len(text) - offset)
        # With three characters before the block, and one after it.
        around, _ = code_points([text[max(0, offset - 3) : offset].rjust(3) + text[offset : offset + size + 1]])
        classes = classes_of(around)
        codes, own = around[3 : 3 + size], classes[3 : 3 + size]
        places = np.flatnonzero(np.diff(own & SPACE == 0, prepend=False, append=False))
        starts, ends = places[::2], places[1::2]
        edges = Spans(codes + np.uint32(1)).at(np.append(places, size)).after(offset, total)
        total = int(edges.sums[-1])
        gaps = np.bincount(starts.searchsorted(np.flatnonzero(codes == ord("\n"))), minlength=len(starts) + 1)
        gaps[0] += open_breaks
        open_breaks = int(gaps[-1])
        if not len(starts):
            continue
        begins, finishes = classes[starts + 2] & SPACE > 0, classes[ends + 3] & SPACE > 0
        last, before = classes[ends + 2], classes[ends + 1]
        closing = (last & STOP > 0) | ((last & QUOTE > 0) & (before & STOP > 0))
        dots = np.all([around[ends + step] == ord(".") for step in range(3)], axis=0)
        yield {
            "gap": np.where(begins, gaps[:-1], _NO_GAP),
            "start": offset + starts,
            "start_sum": edges.sums[:-1:2],
            "start_inverse": edges.inverses[:-1:2],
            "bullet": own[starts] & BULLET > 0,
            "end": offset + ends,
            "end_sum": edges.sums[1::2],
            "closing": closing,
            "stopped": last & (STOP | QUOTE) > 0,
            "ellipsis": dots | (around[ends + 2] == 0x2026),
            "words": begins,
            "closings": closing & finishes,
            "lettered": np.bitwise_or.reduceat(own, starts) & LETTER > 0,
        }
