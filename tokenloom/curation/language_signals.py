"""The signals that depend on a text's language: which it is, and how many of its stop words the text has."""

from collections.abc import Sequence
from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenloom.curation.characters import excerpt
from tokenloom.curation.marks import STOP_WORDS
from tokenloom.languages import OTHER_CODES

NAMES = {"language": True, "language_score": False}  # and whether each is text

_SEEN_CHARACTERS = 1200  # the model is nearly always right on a tenth of that
_LEAST_SCORE = 0.02  # a text with no letters has about the same score for every language


def identifier_version() -> str:
    return f"py3langid {version('py3langid')}"


def stop_words_version() -> str:
    return f"stopwordsiso {version('stopwordsiso')}"


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


def identify(text: str) -> tuple[str | None, float]:
    """A text's language, or None if nothing speaks for any, and the model's confidence from 0 to 1."""
    code, score = _identifier().classify(excerpt(text, _SEEN_CHARACTERS))
    return OTHER_CODES.get(code, code) if score >= _LEAST_SCORE else None, round(score, 4)


@cache
def stop_words_of(language: str) -> frozenset[str]:
    """A language's stop words, or none if no list is known. English has the eight of the Gopher paper."""
    if language == "en":
        return frozenset(STOP_WORDS)
    import stopwordsiso

    return frozenset(stopwordsiso.stopwords(language))


def count_stop_words(texts: Sequence[str], languages: Sequence[str]) -> NDArray[np.float64]:
    """How many different stop words each text has, of the language of which it has the most."""
    lists = [stop_words_of(language) for language in languages]
    words = (set(text.lower().split()) for text in texts)
    return np.array([max(len(own & each) for each in lists) for own in words], np.float64)
