"""The bytes that each id stands for, in tokenizers where that does not depend on its neighbours.

With them, any number of ids becomes text in one gather, many times faster than by the library's decoder.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import orjson
import pyarrow as pa
from numpy.typing import NDArray

from tokenloom.storage.tables import bytes_to_arrow, to_arrow
from tokenloom.storage.tokenizer_files import spelt

_NOT_TEXT = b"\xff"  # which no UTF-8 has. It stands for an id that has no bytes


class Spelling:
    def __init__(self, tokens: list[bytes]) -> None:
        self.tokens = tokens
        self._table = bytes_to_arrow(tokens, text=False)

    def spell(self, ids: NDArray[Any]) -> pa.LargeBinaryArray:
        """A value for each id. So the array's data is the text, and its offsets are the tokens' edges."""
        return self._table.take(to_arrow(ids))


def byte_alphabet() -> list[str]:
    """The character that a byte-level tokenizer.json writes for each byte."""
    return list(spelt(bytes(range(256))))


def _byte_level(definition: dict[str, Any]) -> dict[int, bytes] | None:
    vocabulary = definition["model"].get("vocab")
    if (definition.get("decoder") or {}).get("type") != "ByteLevel" or not isinstance(vocabulary, dict):
        return None
    values = {character: value for value, character in enumerate(byte_alphabet())}

    def spelled(token: str) -> bytes:
        return bytes(map(values.__getitem__, token)) if values.keys() >= set(token) else token.encode()

    tokens = {number: spelled(token) for token, number in vocabulary.items()}
    return tokens | {added["id"]: added["content"].encode() for added in definition.get("added_tokens") or []}


def _tiktoken(definition: dict[str, Any]) -> dict[int, bytes]:
    tokens = {rank: bytes.fromhex(token) for token, rank in definition["ranks"].items()}
    return tokens | {number: token.encode() for token, number in definition["special"].items()}


def _raw_bytes(definition: dict[str, Any]) -> dict[int, bytes]:
    return {value: bytes([value]) for value in range(256)} | {definition["values"]: _NOT_TEXT}


_TOKENS: dict[str, Callable[[dict[str, Any]], dict[int, bytes] | None]] = {
    "tokenizers": _byte_level,
    "tiktoken": _tiktoken,
    "bytes": _raw_bytes,
}


@lru_cache(maxsize=2)
def spelling_of(engine: str, definition: bytes) -> Spelling | None:
    """None if the tokenizer's ids do not each stand for fixed bytes, as WordPiece's and SentencePiece's do not."""
    tokens = _TOKENS[engine](orjson.loads(definition))
    if tokens is None:
        return None
    return Spelling([tokens.get(number, _NOT_TEXT) for number in range(max(tokens) + 1)])
