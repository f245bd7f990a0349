"""Learns a byte-level BPE with rustbpe, and works out the merges that a tokenizer.json lists."""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise

Merge = tuple[bytes, bytes]

BYTE_TOKENS = 256
MOST_BYTES = 2**31 - 1  # of text, since the trainer counts in 32 bits

# How text is split into words, which no token crosses. This is the pattern of tiktoken's o200k_base: it keeps combining
# marks with their letters, and tokenizers 1.0 runs it five times faster than a pattern that it does not know.
PATTERN = "|".join(
    [
        r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
        r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
        r"\p{N}{1,3}",
        r" ?[^\s\p{L}\p{N}]+[\r\n/]*",
        r"\s*[\r\n]+",
        r"\s+(?!\S)",
        r"\s+",
    ]
)

_PART_CHARACTERS = 2048
_UP_TO_A_SPACE = re.compile(r".*\S(?= )", re.DOTALL)  # PATTERN always ends a word there


def learn_tokens(texts: Iterable[str], count: int) -> list[bytes]:
    """Each id's bytes: the 256 single ones, and then the merged ones. They are fewer than `count` if the text runs out.

    The trainer goes by counts of words and breaks ties by id, so neither order nor threads change the result.
    """
    import rustbpe

    trainer = rustbpe.Tokenizer()
    trainer.train_from_iterator((part for text in texts for part in _parts(text)), count, pattern=PATTERN)
    ranked = sorted(trainer.get_mergeable_ranks(), key=lambda pair: pair[1])
    return [bytes(token) for token, _ in ranked]


def _parts(text: str) -> Iterator[str]:
    """A text in short parts, cut between words wherever there is a space.

    The trainer holds thousands of texts at once, fails on a very long run of white space, and reads a whole word again
    for each merge in it.
    """
    start = 0
    while len(text) - start > _PART_CHARACTERS:
        words = _UP_TO_A_SPACE.match(text, start, start + _PART_CHARACTERS)
        end = words.end() if words else start + _PART_CHARACTERS
        yield text[start:end]
        start = end
    yield text[start:]


def merges_of(tokens: list[bytes]) -> list[Merge]:
    """The pair that made each merged token, which the trainer does not tell.

    The earlier merges turn a token's bytes into exactly that pair.
    """
    numbers: dict[Merge, int] = {}
    for token in tokens[BYTE_TOKENS:]:
        left, right = _merged(token, numbers)
        numbers[left, right] = len(numbers)
    return list(numbers)


def _merged(word: bytes, numbers: dict[Merge, int]) -> list[bytes]:
    """A word's tokens under these merges, of which the earliest always goes first."""
    parts = [bytes([value]) for value in word]
    never = len(numbers)
    turns = [numbers.get(pair, never) for pair in pairwise(parts)]  # of each part and the next
    while (earliest := min(turns, default=never)) < never:
        at = turns.index(earliest)
        parts[at : at + 2] = [parts[at] + parts[at + 1]]
        del turns[at]
        for changed in range(max(0, at - 1), min(at + 1, len(turns))):
            turns[changed] = numbers.get((parts[changed], parts[changed + 1]), never)
    return parts
