"""Documents to ids, each framed by its begin and end ids."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import orjson
from numpy.typing import NDArray

from tokenloom import limits
from tokenloom.errors import TokenizerError
from tokenloom.hashing import json_digest
from tokenloom.storage.layout import TOKENIZER, TokenizerSpec
from tokenloom.storage.store import from_record
from tokenloom.tokenizing.engines import Engine, open_engine
from tokenloom.tokenizing.resolve import Definition, parse_json
from tokenloom.tokenizing.special import USUAL_ENDS

if TYPE_CHECKING:  # a worker needs nothing that reads a version
    from tokenloom.storage.contents import Contents

_SHORT_IDS = 200  # on average, up to which joining bytes beats numpy's cost for each array
_WORD_KINDS = {
    "letters": re.compile(r"[^\W\d_]*"),
    "digits": re.compile(r"\d*"),
    "white space": re.compile(r"\s*"),
    "symbols": re.compile(r"(?:[^\w\s]++|_++)*+"),
}


@dataclass(frozen=True)
class Spec:
    """All that decides a text's ids, beside the definition's own bytes."""

    engine: str
    digest: str  # of the definition as JSON, however it was laid out
    vocab_size: int  # one more than the largest id, added tokens counted
    begin: list[int]
    end: list[int]
    special_text: str

    @classmethod
    def of(cls, record: TokenizerSpec) -> "Spec":
        return from_record(cls, record)

    @property
    def dtype(self) -> str:
        return "uint16" if self.vocab_size <= 2**16 else "uint32"


def specify(options: dict[str, str], definition: Definition) -> tuple[Spec, bytes]:
    """The spec, and the definition as the engine is to read it, from a recipe's keys and what `with_end` gave."""
    try:
        parsed = parse_json(definition.read())
        if definition.engine == "tokenizers":  # a dataset holds whole documents, and the same ids every time
            parsed |= {"truncation": None, "padding": None}
            parsed["model"] |= {"dropout": None} if "dropout" in parsed["model"] else {}
        data = orjson.dumps(parsed)
        engine = open_engine(definition.engine, data)
        begin, end = engine.frame()
    except TokenizerError:
        raise
    except Exception as error:  # tokenizers raises plain Exception
        raise TokenizerError(
            f"tokenizer {options['name']} is not a tokenizer.json that can be loaded: {error}"
        ) from None
    if options["eos"] == "auto" and not end:
        ids = [engine.token_id(token) for token in (definition.eos_token, *USUAL_ENDS) if token]
        end = [found for found in ids if found is not None][:1]
        if not end:
            raise TokenizerError(
                f"tokenizer {options['name']} names no end token: write tokenizer: {{name: ..., eos: ...}} "
                "with a token's text, an id, or none"
            )
    begin, end = _chosen(engine, "bos", options["bos"], begin), _chosen(engine, "eos", options["eos"], end)
    size = max(engine.vocab_size(), *(1 + token for token in [0, *begin, *end]))
    return Spec(definition.engine, json_digest(parsed), size, begin, end, options["special_text"]), data


def _chosen(engine: Engine, option: str, choice: str, own: list[int]) -> list[int]:
    if choice in ("auto", "none"):
        return own if choice == "auto" else []
    found = int(choice) if choice.isdecimal() else engine.token_id(choice)
    if found is None or found >= engine.vocab_size():
        raise TokenizerError(f"{option}: {choice} is not in the tokenizer's vocabulary of {engine.vocab_size():,}")
    return [found]


class Encoder:
    def __init__(self, spec: Spec, definition: bytes) -> None:
        self.spec = spec
        self.engine = open_engine(spec.engine, definition)
        self.dtype = np.dtype(spec.dtype).newbyteorder("<")
        self._begin, self._end = np.array(spec.begin, self.dtype), np.array(spec.end, self.dtype)

    def encode(self, contents: Sequence[str | bytes]) -> tuple[NDArray[Any], NDArray[np.int64]]:
        """All the documents' ids in a row, and each one's length. Bytes are ids already, within the vocabulary."""
        texts = [content for content in contents if type(content) is str]
        bodies = self.engine.encode(texts, special=self.spec.special_text == "special")
        if len(texts) < len(contents):
            encoded = iter(bodies)
            bodies = [self._unframed(item) if isinstance(item, bytes) else next(encoded) for item in contents]
        lengths = np.fromiter(map(len, bodies), np.int64, len(bodies)) + len(self._begin) + len(self._end)
        # No cast here can wrap: the dtype was chosen for the largest id of the vocabulary.
        if len(texts) == len(contents) and lengths.sum() < _SHORT_IDS * len(texts):
            given, *others = {body.dtype for body in bodies}
            if not others and np.can_cast(self.dtype, given):
                begin, end = self._begin.astype(given).tobytes(), self._end.astype(given).tobytes()
                joined = begin + (end + begin).join(cast(list[bytes], bodies)) + end
                return np.frombuffer(joined, given).astype(self.dtype), lengths
        pattern = [part for part in (self._begin, None, self._end) if part is None or len(part)]
        parts: list[Any] = pattern * len(bodies)
        parts[bool(len(self._begin)) :: len(pattern)] = bodies
        return np.concatenate(parts or [self._end[:0]], dtype=self.dtype, casting="unsafe"), lengths

    def framed_mask(self, content: bytes, mask: bytes) -> bytes:
        """That of a row of ids, once it is encoded. An end id that is added is trained on if the last id is."""
        ids, begin, end = np.frombuffer(content, "<u4"), self.spec.begin, self.spec.end
        has_begin = ids[: len(begin)].tolist() == begin
        added_end: int = len(self._unframed(content)) + len(end) + len(begin) * has_begin - len(ids)
        return bytes(0 if has_begin else len(begin)) + mask + mask[-1:] * added_end

    def decode(self, ids: Sequence[int]) -> str:
        return self.engine.decode(self._unframed(np.array(ids, "<u4").tobytes()).tolist())

    def _unframed(self, content: bytes) -> NDArray[Any]:
        ids = np.frombuffer(content, "<u4")
        if ids[: len(self._begin)].tolist() == self.spec.begin:
            ids = ids[len(self._begin) :]
        if self.spec.end and ids[-len(self._end) :].tolist() == self.spec.end:
            ids = ids[: -len(self._end)]
        return ids


def stored_encoder(data: "Contents") -> Encoder:
    """The encoder that built a version."""
    spec = Spec.of(data.artifact.meta["tokenizer"])
    return Encoder(spec, data.node.read(data.artifact.files[TOKENIZER]))


def overlong_word(text: str) -> str | None:
    """Why the text cannot be encoded, if it cannot.

    A tokenizer takes each word whole, and no cut is sure to leave its ids alone.
    """
    stride = limits.WORD_BYTES // 4  # a word past the limit has more characters than this, so a probe lands in it
    probe = stride
    while probe < len(text):
        kind = next(kind for kind in _WORD_KINDS if _run(kind, text[probe], 0))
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
    found = _WORD_KINDS[kind].match(text, start)
    return found.end() - start if found else 0
