"""What turns text into ids. A new engine is a module with a `load` function, and a line in _ENGINES."""

import json
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from numpy.typing import NDArray

_OLD_LINE = "tokenizers 0.x"
_ENGINES = {"tokenizers": "hugging_face", "tiktoken": "tiktoken_bpe", "bytes": "raw_bytes"}


class Engine(Protocol):
    def encode(self, texts: list[str], *, special: bool) -> "list[NDArray[Any]]":
        """Each text's ids, with nothing added. `special` lets a special token's text become its id."""

    def decode(self, ids: list[int]) -> str: ...

    def token_id(self, token: str) -> int | None: ...

    def vocab_size(self) -> int:
        """One more than the largest id."""

    def frame(self) -> tuple[list[int], list[int]]:
        """The ids that the tokenizer itself puts before and after a text."""


def open_engine(name: str, definition: bytes) -> Engine:
    engine: Engine = import_module(f"{__name__}.{_ENGINES[name]}").load(definition)
    return engine


def library_line(name: str) -> str:
    """Part of the cache key, because the two lines of tokenizers disagree on some rare code points."""
    if name != "tokenizers":
        return name
    import tokenizers

    line = f"tokenizers {tokenizers.__version__.partition('.')[0]}.x"
    return f"{line} with gigatoken" if line == _OLD_LINE and find_spec("gigatoken") else line


def is_accelerated(definition: Callable[[], bytes]) -> bool:
    """Whether gigatoken encodes for this tokenizer.json."""
    if not library_line("tokenizers").endswith("gigatoken"):
        return False
    from tokenloom.tokenizing.engines.gigatoken_bpe import suits

    try:
        return suits(json.loads(definition()))
    except (ValueError, LookupError, TypeError, AttributeError):  # loading it will say what is wrong
        return False


def slow_engine_notice(name: str, definition: Callable[[], bytes]) -> str | None:
    if not library_line(name).startswith(_OLD_LINE) or is_accelerated(definition):
        return None
    return (
        "tokenizers 0.2x is 10 to 35 times slower than 1.0. For the fast path, build in an environment without "
        'transformers and run: pip install "tokenizers>=1". For GPT-2\'s BPE, the gigatoken extra is as fast'
    )
