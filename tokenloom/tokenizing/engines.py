"""What turns text into ids. A new engine is a class and a line in _ENGINES. Its library is imported on first use."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import orjson
from numpy.typing import NDArray


class Engine(Protocol):
    def encode(self, texts: list[str], *, special: bool) -> list[NDArray[Any]]:
        """Each text's ids, with nothing added.

        `special` lets a special token's text become its id.
        """

    def decode(self, ids: list[int]) -> str: ...

    def token_id(self, token: str) -> int | None: ...

    def vocab_size(self) -> int:
        """One more than the largest id."""

    def frame(self) -> tuple[list[int], list[int]]:
        """The ids that the tokenizer itself puts before and after a text."""


class RawBytes:
    """A text's UTF-8 bytes as its ids. The end id is the first after the values."""

    def __init__(self, definition: bytes) -> None:
        self._end: int = orjson.loads(definition)["values"]

    def encode(self, texts: list[str], *, special: bool) -> list[NDArray[Any]]:
        return [np.frombuffer(text.encode(), np.uint8) for text in texts]

    def decode(self, ids: list[int]) -> str:
        return bytes(value if value < 256 else 0xFF for value in ids).decode(errors="replace")

    def token_id(self, token: str) -> int | None:
        data = token.encode()
        return data[0] if len(data) == 1 else None

    def vocab_size(self) -> int:
        return self._end + 1

    def frame(self) -> tuple[list[int], list[int]]:
        return [], [self._end]


class Tiktoken:
    """tiktoken's encodings, on tiktoken itself."""

    def __init__(self, definition: bytes) -> None:
        import tiktoken

        parsed = orjson.loads(definition)
        ranks = {bytes.fromhex(token): rank for token, rank in parsed["ranks"].items()}
        self._encoding = tiktoken.Encoding(
            "stored", pat_str=parsed["pattern"], mergeable_ranks=ranks, special_tokens=parsed["special"]
        )

    def encode(self, texts: list[str], *, special: bool) -> list[NDArray[Any]]:
        if special:
            return [self._encoding.encode_to_numpy(text, allowed_special="all") for text in texts]
        return [self._encoding.encode_to_numpy(text, disallowed_special=()) for text in texts]

    def decode(self, ids: list[int]) -> str:
        return self._encoding.decode(ids)

    def token_id(self, token: str) -> int | None:
        try:
            return self._encoding.encode_single_token(token)
        except KeyError:
            return None

    def vocab_size(self) -> int:
        return self._encoding.n_vocab

    def frame(self) -> tuple[list[int], list[int]]:
        return [], []


def _hugging_face(definition: bytes) -> Engine:
    from tokenloom.tokenizing.hugging_face import load

    return load(definition)


_ENGINES: dict[str, Callable[[bytes], Engine]] = {"tokenizers": _hugging_face, "tiktoken": Tiktoken, "bytes": RawBytes}


def open_engine(name: str, definition: bytes) -> Engine:
    return _ENGINES[name](definition)


def library_line(name: str) -> str:
    """Part of the cache key, because the two lines of tokenizers disagree on some rare code points."""
    if name != "tokenizers":
        return name
    from tokenloom.tokenizing.hugging_face import installed_line

    return installed_line()


def slow_engine_notice(name: str, definition: Callable[[], bytes]) -> str | None:
    if name != "tokenizers":
        return None
    from tokenloom.tokenizing.hugging_face import OLD_LINE, installed_line, is_accelerated

    if not installed_line().startswith(OLD_LINE) or is_accelerated(definition):
        return None
    return (
        "this tokenizer runs on tokenizers 0.2x alone, which is 10 to 35 times slower than 1.0. For the fast path, "
        "build with a copy of Tokenloom that is installed apart from transformers, as by uv tool install or pipx"
    )
