"""Finds a word too long to encode. A tokenizer takes each word whole, and no cut is sure to leave its ids alone."""

import re

from tokenloom import limits

_KINDS = {
    "letters": re.compile(r"[^\W\d_]*"),
    "digits": re.compile(r"\d*"),
    "white space": re.compile(r"\s*"),
    "symbols": re.compile(r"(?:[^\w\s]++|_++)*+"),
}


def overlong_word(text: str) -> str | None:
    """Why the text cannot be encoded, if it cannot."""
    stride = limits.WORD_BYTES // 4  # a word past the limit has more characters than this, so a probe lands in it
    probe = stride
    while probe < len(text):
        kind = next(kind for kind in _KINDS if _run(kind, text[probe], 0))
        before = _run(kind, text[probe - stride : probe][::-1], 0)
        end = probe + _run(kind, text, probe)
        if len(text[probe - before : end].encode()) > limits.WORD_BYTES:
            return (
                f"has {end - probe + before:,} characters of {kind} in a row. The limit is "
                f"{limits.WORD_BYTES >> 20} MiB, since a tokenizer needs about 50 times that in memory: break it up"
            )
        probe = end + stride
    return None


def _run(kind: str, text: str, start: int) -> int:
    found = _KINDS[kind].match(text, start)
    return found.end() - start if found else 0
