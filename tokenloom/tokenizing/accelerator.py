"""Encodes with fastokens beside tokenizers 0.2x, which is slow, and gives that library's ids.

fastokens gets only the kinds of tokenizer and of text for which the tests show equal ids. Other texts go to the
library. So does a sample of every batch, and the work stops if the two disagree.
"""

import os
import re
import unicodedata
from collections.abc import Callable
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from itertools import pairwise
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from tokenloom.errors import TokenizerError
from tokenloom.tokenizing.families import BYTE_LEVEL, family_of, lacking_bytes

Ids = NDArray[Any]
Reference = Callable[[list[str], bool], list[Ids]]  # the library's ids; the flag is `special`

PROVEN_RELEASE = "0.3.5"

_SAMPLE_SHARE = 1000  # one character in so many is compared
_SAMPLE_LEAST = 200
_EMOJI = slice(0x1F110, 0x1FB00)  # symbols in every version of Unicode
_LONG_S = 0x17F  # the library takes it for an s in a contraction, and fastokens does not
_PHARYNGEAL = 0x295  # a lower-case letter until Unicode 17
_TAG = re.compile(r"<[!-;=?-~]+>")  # ASCII with no space or bracket inside, so that two can never overlap


@cache
def is_installed() -> bool:
    try:
        return version("fastokens") == PROVEN_RELEASE
    except PackageNotFoundError:
        return False


@cache
def settled_code_points() -> NDArray[np.bool_]:
    """Those that both libraries class alike, whichever Unicode they know: the ones in Unicode 3.2, and symbols."""
    old, new = unicodedata.ucd_3_2_0.category, unicodedata.category
    settled = np.zeros(0x110000, np.bool_)
    settled[:0x10000] = [old(c) not in ("Cn", "Cs") or new(c) in ("So", "Sc") for c in map(chr, range(0x10000))]
    settled[_EMOJI] = True
    settled[[_LONG_S, _PHARYNGEAL]] = False
    return settled


@cache
def _telling_digits() -> re.Pattern[str]:
    """Finds the digits at which GPT-2's splitting alone would give other ids than it does after a Digits step.

    They are those after two white spaces, whose run it would break, and those outside ASCII, whose bytes may merge with
    a neighbour's. No merge holds an ASCII digit, so the rest stand alone anyway.
    """
    digits = "".join(c for c in map(chr, range(0x10000)) if unicodedata.category(c)[0] == "N")
    return re.compile(rf"[{digits}](?:(?<=\s\s.)|(?<![0-9]))")


def _cut_at_digits(text: str) -> list[str]:
    cuts = [edge for digit in _telling_digits().finditer(text) for edge in digit.span()]
    return [text[start:end] for start, end in pairwise([0, *cuts, len(text)])]


class Accelerator:
    """fastokens for one tokenizer.json that has a family.

    `added` are the library's added tokens by id, since it may number them otherwise than the file does.
    """

    def __init__(self, definition: dict[str, Any], added: dict[int, Any], reference: Reference) -> None:
        if os.environ.get("TOKENIZERS_PARALLELISM") == "false":
            os.environ.setdefault("FASTOKENS_BPE_THREADS", "1")
        import fastokens

        self._reference = reference
        self._cuts_digits = family_of(definition) == "digits"
        self._normalizes = bool(definition.get("normalizer"))
        self._characters = 0  # so far, which picks the text to sample

        tags = {number: token for number, token in added.items() if _is_tag(token)}
        foreign = [token.content for number, token in added.items() if number not in tags]
        foreign += [unicodedata.normalize("NFC", content) for content in foreign]
        self._foreign = re.compile("|".join(map(re.escape, foreign))) if foreign else None
        self._lacking = [chr(byte) for byte in lacking_bytes(definition) if byte < 128]

        # It runs a Digits step 15 times slower than the rest, so the texts are cut here instead.
        splitter = BYTE_LEVEL if self._cuts_digits else definition["pre_tokenizer"]
        reduced = {
            "model": definition["model"] | {"type": "BPE"},
            "pre_tokenizer": splitter,
            "added_tokens": [_entry(number, token) for number, token in tags.items()],
        }
        self._tokenizer = fastokens.Tokenizer.from_json_str(orjson.dumps(reduced).decode())

    def encode(self, texts: list[str], special: bool) -> list[Ids]:
        taken = [self.takes(text) for text in texts]
        own = [text for text, is_taken in zip(texts, taken, strict=True) if is_taken]
        rest = [text for text, is_taken in zip(texts, taken, strict=True) if not is_taken]
        own_ids = iter(self._checked(own, special) if own else [])
        rest_ids = iter(self._reference(rest, special) if rest else [])
        return [next(own_ids if is_taken else rest_ids) for is_taken in taken]

    def takes(self, text: str) -> bool:
        """Whether fastokens is known to give the library's ids for this text."""
        if self._foreign and self._foreign.search(text):
            return False
        for character in self._lacking:
            if character in text:
                return False
        if text.isascii():
            return True
        if self._normalizes and not unicodedata.is_normalized("NFC", text):
            return False
        points = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")
        return bool(settled_code_points()[points[points > 127]].all())

    def _checked(self, texts: list[str], special: bool) -> list[Ids]:
        """The texts' ids, once the start of one of them has had the same ids from both libraries."""
        characters = sum(map(len, texts))
        self._characters += characters
        chosen = texts[self._characters % len(texts)]
        sample = chosen[: max(_SAMPLE_LEAST, characters // _SAMPLE_SHARE)]
        *ids, sample_ids = self._encode([*texts, sample], special)
        if not np.array_equal(sample_ids, self._reference([sample], special)[0]):
            raise TokenizerError(
                f"fastokens and tokenizers give different ids for {sample[:80]!r}: "
                "uninstall fastokens, or build with tokenizers 1.0"
            )
        return ids

    def _encode(self, texts: list[str], special: bool) -> list[Ids]:
        parts: list[str] = []
        firsts = [0]  # of each text's parts, and one past the last
        for text in texts:
            parts += _cut_at_digits(text) if self._cuts_digits else [text]
            firsts.append(len(parts))
        id_bytes, offset_bytes = self._tokenizer.encode_batch_flat(parts, split_special_tokens=not special)
        ids = np.frombuffer(id_bytes, "<u4")
        offsets = np.frombuffer(offset_bytes, "<u8")[firsts].tolist()
        return [ids[start:end] for start, end in pairwise(offsets)]


def _is_tag(token: Any) -> bool:
    """Whether an added token is like <|im_start|>, and matches just its own text wherever that stands."""
    return bool(_TAG.fullmatch(token.content)) and not (token.lstrip or token.rstrip or token.single_word)


def _entry(number: int, tag: Any) -> dict[str, Any]:
    flags = dict.fromkeys(("lstrip", "rstrip", "single_word", "normalized"), False)
    return {"id": number, "content": tag.content, "special": tag.special} | flags
