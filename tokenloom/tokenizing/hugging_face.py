"""tokenizer.json files, on tokenizers 1.0's compiled encoder, or on the 0.2x line with the accelerator before it."""

import os
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import orjson
import tokenizers
from numpy.typing import NDArray

from tokenloom.errors import TokenizerError
from tokenloom.tokenizing.accelerator import Accelerator, is_installed
from tokenloom.tokenizing.families import family_of

OLD_LINE = "tokenizers 0.x"


def installed_line() -> str:
    line = f"tokenizers {tokenizers.__version__.partition('.')[0]}.x"
    return f"{line} with fastokens" if line == OLD_LINE and is_installed() else line


def is_accelerated(definition: Callable[[], bytes]) -> bool:
    """Whether fastokens encodes for this tokenizer.json."""
    if not installed_line().endswith("fastokens"):
        return False
    try:
        return family_of(orjson.loads(definition())) is not None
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
        if self._compiled and os.environ.get("TOKENIZERS_PARALLELISM") == "false":  # as the 0.2x line does by itself
            tokenizers.set_max_threads(1)

    def encode(self, texts: list[str], *, special: bool) -> list[NDArray[Any]]:
        if self._accelerator:
            return self._accelerator.encode(texts, special)
        return self._encode(texts, special)

    @cached_property
    def _accelerator(self) -> Accelerator | None:
        """Made on first use, since a process that only decodes or plans need not wait for it."""
        if not is_accelerated(lambda: self._definition):
            return None
        added = self._tokenizer.get_added_tokens_decoder()
        try:
            return Accelerator(orjson.loads(self._definition), added, self._encode)
        except ValueError:  # fastokens cannot load it, though the library could
            return None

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
