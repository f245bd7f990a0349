"""gigatoken as an accelerator for GPT-2's BPE on tokenizers 0.2x, which stays the reference.

gigatoken turns special tokens' text into ids, splits recent Unicode differently, and is wrong for other
pre-tokenizers. So it gets only the tokenizers and texts for which the tests show equal ids; the rest go to the
reference, and so does a sample of every batch, to be compared.
"""

import threading
import unicodedata
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from tokenloom.errors import TokenizerError
from tokenloom.hashing import json_digest

Reference = Callable[[list[str]], list[NDArray[Any]]]

_MERGES = "e707935c815087d8103fec742a07d7e8b50d1acf997ddcde53c73213db1141a4"  # GPT-2's, and so RoBERTa's
_SAMPLE_CHARACTERS = 4000  # of each batch, which is about a thousandth
_RENEW_CHARACTERS = 128 << 20  # its cache of words has no bound, so it is dropped this often
_EMOJI = slice(0x1F300, 0x1FB00)  # symbols in every version of Unicode


def suits(definition: dict[str, Any]) -> bool:
    model, splitter = definition["model"], definition.get("pre_tokenizer") or {}
    extras = ("unk_token", "continuing_subword_prefix", "end_of_word_suffix", "byte_fallback", "ignore_merges")
    return (
        model.get("type", "BPE") == "BPE"
        and not any(model.get(key) for key in extras)
        and not definition.get("normalizer")
        and splitter.get("type") == "ByteLevel"
        and splitter.get("use_regex", True)
        and splitter.get("add_prefix_space") is False
        and json_digest([pair if isinstance(pair, str) else " ".join(pair) for pair in model["merges"]]) == _MERGES
    )


@cache
def settled_code_points() -> NDArray[np.bool_]:
    """Those that every regular-expression library classes alike: in Unicode since 3.2, and of the same class still."""
    settled = np.zeros(0x110000, np.bool_)
    old, new = unicodedata.ucd_3_2_0.category, unicodedata.category
    settled[:0x10000] = [(was := old(c)) not in ("Cn", "Cs") and was[0] == new(c)[0] for c in map(chr, range(0x10000))]
    settled[_EMOJI] = True
    return settled


class Gigatoken:
    def __init__(self, definition: bytes) -> None:
        self._definition = definition
        self._added = [token["content"] for token in orjson.loads(definition).get("added_tokens") or []]
        self._lock = threading.Lock()
        self._renew()

    def _renew(self) -> None:
        import gigatoken

        self._backend: Any = None  # freed before the next is made
        self._backend = gigatoken.Tokenizer.from_json(self._definition).backend
        self._characters = 0

    def encode(self, texts: list[str], reference: Reference) -> list[NDArray[Any]]:
        risky = [number for number, text in enumerate(texts) if self._is_risky(text)]
        others = dict(zip(risky, reference([texts[number] for number in risky]), strict=True))
        with self._lock:
            if self._characters > _RENEW_CHARACTERS:
                self._renew()
            self._characters += sum(map(len, texts))
            encode = self._backend.encode
            ids = [others[number] if number in others else encode(text) for number, text in enumerate(texts)]
            safe = [text for number, text in enumerate(texts[:64]) if number not in others]
            sample = safe[self._characters % len(safe)][:_SAMPLE_CHARACTERS] if safe else ""
            if not np.array_equal(encode(sample), reference([sample])[0]):
                raise TokenizerError(
                    f"gigatoken and tokenizers give different ids for {sample[:80]!r}: uninstall gigatoken"
                )
        return ids

    def _is_risky(self, text: str) -> bool:
        if any(token in text for token in self._added):
            return True
        if text.isascii():
            return False
        points = np.frombuffer(text.encode("utf-32-le"), "<u4")
        return not settled_code_points()[points[points > 127]].all()
