"""What the built-in signals look for in a text: kinds of characters, and stop words."""

import numpy as np

from tokenloom.curation.characters import Classes, Spans, code_points

SPACE, LETTER, BULLET, STOP, QUOTE = 1, 2, 4, 8, 16
STOP_WORDS = ("the", "be", "to", "of", "and", "that", "have", "with")
SHORT_LINE = 30


def _classify(character: str) -> int:
    return (
        SPACE * character.isspace()
        + LETTER * character.isalpha()
        + BULLET * (character in "-*\u2022\u2023\u2043\u2013\u25aa\u25ab\u25a0\u25a1\u25b6\u25cf\u25e6")
        + STOP * (character in ".!?\u3002\uff01\uff1f\uff0e\u061f\u06d4\u0964\u0965\u1362\u104b\u0589")
        + QUOTE * (character in "\"'\u201d\u2019")
    )


classes_of = Classes(_classify)


def _hash(word: str) -> np.uint64:
    value: np.uint64 = Spans(code_points([word])[0] + np.uint32(1))(np.array([0]), np.array([len(word)]))[0]
    return value


STOP_HASHES = [[_hash(form) for form in (word, word.title(), word.upper())] for word in STOP_WORDS]
