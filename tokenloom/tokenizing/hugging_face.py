"""tokenizer.json files, on tokenizers 1.0's compiled encoder or on the 0.2x line.

On 0.2x, gigatoken accelerates GPT-2's BPE, and tokenizers stays the reference.
gigatoken turns special tokens' text into ids, splits recent Unicode differently, and is wrong for other
pre-tokenizers. So it gets only the tokenizers and texts for which the tests show equal ids; the rest go to the
reference, and so does a sample of every batch, to be compared.
"""

import json
import os
import threading
import unicodedata
from collections.abc import Callable
from functools import cache, lru_cache
from importlib.util import find_spec
from typing import Any

import numpy as np
import orjson
import tokenizers
from numpy.typing import NDArray

from tokenloom.errors import TokenizerError
from tokenloom.hashing import json_digest

OLD_LINE = "tokenizers 0.x"

Reference = Callable[[list[str]], list[NDArray[Any]]]

_MERGES = "e707935c815087d8103fec742a07d7e8b50d1acf997ddcde53c73213db1141a4"  # GPT-2's, and so RoBERTa's
_SAMPLE_CHARACTERS = 4000  # of each batch, which is about a thousandth
_RENEW_CHARACTERS = 128 << 20  # its cache of words has no bound, so it is dropped this often
_EMOJI = slice(0x1F300, 0x1FB00)  # symbols in every version of Unicode


def installed_line() -> str:
    line = f"tokenizers {tokenizers.__version__.partition('.')[0]}.x"
    return f"{line} with gigatoken" if line == OLD_LINE and find_spec("gigatoken") else line


def is_accelerated(definition: Callable[[], bytes]) -> bool:
    """Whether gigatoken encodes for this tokenizer.json."""
    if not installed_line().endswith("gigatoken"):
        return False
    try:
        return suits(json.loads(definition()))
    except (ValueError, LookupError, TypeError, AttributeError):  # loading it will say what is wrong
        return False


@lru_cache(maxsize=2)
def load(definition: bytes) -> "HuggingFace":
    return HuggingFace(definition)


class HuggingFace:
    def __init__(self, definition: bytes) -> None:
        self._definition = definition
        tokenizer = tokenizers.Tokenizer.from_str(definition.decode())
        self._compiled = hasattr(tokenizer, "compile")
        self._tokenizer = tokenizer.compile() if self._compiled else tokenizer
        self._special: Any = None
        self._accelerator = Gigatoken(definition) if is_accelerated(lambda: definition) else None
        if self._compiled and os.environ.get("TOKENIZERS_PARALLELISM") == "false":  # as the 0.2x line does by itself
            tokenizers.set_max_threads(1)

    def encode(self, texts: list[str], *, special: bool) -> list[NDArray[Any]]:
        if self._accelerator:
            return self._accelerator.encode(texts, lambda rest: self._encode(rest, special))
        return self._encode(texts, special)

    def _encode(self, texts: list[str], special: bool) -> list[NDArray[Any]]:
        try:
            if self._compiled:
                found = self._tokenizer.encode_batch(texts, add_special_tokens=False, encode_special_tokens=not special)
                return [np.from_dlpack(encoding.ids_dlpack) for encoding in found]
            found = self._old_line(special).encode_batch_fast(texts, add_special_tokens=False)
            return [np.array(encoding.ids, np.uint32) for encoding in found]
        except MemoryError:
            raise
        except Exception as error:  # the library raises plain Exception
            raise TokenizerError(f"the tokenizer cannot encode this text: {error}") from None

    def _old_line(self, special: bool) -> Any:
        """There the choice is an attribute, so each choice has a tokenizer of its own, and threads cannot mix them."""
        if special:
            self._special = self._special or tokenizers.Tokenizer.from_str(self._definition.decode())
            return self._special
        self._tokenizer.encode_special_tokens = True
        return self._tokenizer

    def decode(self, ids: list[int]) -> str:
        return str(self._tokenizer.decode(ids, skip_special_tokens=False))

    def token_id(self, token: str) -> int | None:
        found: int | None = self._tokenizer.token_to_id(token)
        return found

    def vocab_size(self) -> int:
        return 1 + int(max(self._tokenizer.get_vocab(with_added_tokens=True).values()))  # ids may have gaps

    def frame(self) -> tuple[list[int], list[int]]:
        return frame_of(orjson.loads(self._definition))


def frame_of(definition: dict[str, Any]) -> tuple[list[int], list[int]]:
    return _frame(definition.get("post_processor") or {"type": "ByteLevel"})


def _frame(processor: dict[str, Any]) -> tuple[list[int], list[int]]:
    sides: tuple[list[int], list[int]] = ([], [])
    match processor["type"]:
        case "Sequence":
            for begin, end in map(_frame, processor["processors"]):
                sides = (begin + sides[0], sides[1] + end)
        case "BertProcessing" | "RobertaProcessing":
            sides = ([processor["cls"][1]], [processor["sep"][1]])
        case "TemplateProcessing":
            after = False
            for part in processor["single"]:
                if "Sequence" in part:
                    after = True
                else:
                    sides[after].extend(processor["special_tokens"][part["SpecialToken"]["id"]]["ids"])
        case "ByteLevel":
            pass
        case other:
            raise TokenizerError(f"the tokenizer's post-processor, {other}, is not one that Tokenloom knows")
    return sides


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
