"""The identities of documents and of JSON values."""

import re
from collections.abc import Iterable
from hashlib import blake2b, sha256
from typing import Any, NamedTuple, Self

import orjson

BUCKETS = 1000
_STEPS = 1_000_000  # within a bucket
PLACES = BUCKETS * _STEPS

_EMPTY = blake2b(digest_size=8)
_SURROGATES = re.compile("[\ud800-\udfff]")


class Named(str):
    """A conversation as text. Its hash is that of its first line alone, which has its messages."""

    __slots__ = ()


def document_hash(content: str | bytes) -> int:
    """The 64-bit BLAKE2b of a text's UTF-8, untrimmed and without lone surrogates, or of a row of ids' bytes."""
    content = content.partition("\n")[0] if isinstance(content, Named) else content
    data = content.encode("utf-8", "ignore") if isinstance(content, str) else content
    return int.from_bytes(hash_bytes(data), "little")


def hash_bytes(data: bytes) -> bytes:
    """A document's hash as it is stored, from its bytes."""
    state = _EMPTY.copy()  # quicker than a new one, which counts with short documents
    state.update(data)
    return state.digest()


def hash_each(documents: Iterable[bytes]) -> bytes:
    """`hash_bytes` of each, in a row, without a call for each."""
    fresh, hashes = _EMPTY.copy, []
    for data in documents:
        state = fresh()
        state.update(data)
        hashes.append(state.digest())
    return b"".join(hashes)


class Sides(NamedTuple):
    """Where the sides meet, among the places that hashes have.

    Test takes the lowest places and validation the highest, so that neither's fraction moves the other.
    """

    test_below: int
    validation_from: int

    @classmethod
    def of(cls, fraction: float, test_fraction: float = 0) -> Self:
        return cls(round(test_fraction * PLACES), PLACES - round(fraction * PLACES))

    def numbers(self, hashes: Any) -> Any:
        """The side of a hash, or of each in an array: 0 for train, 1 for validation and 2 for test."""
        place = hashes % BUCKETS * _STEPS + hashes // BUCKETS % _STEPS
        return (place >= self.validation_from) + 2 * (place < self.test_below)


def is_blank(text: str) -> bool:
    return not text or text.isspace()


def without_surrogates(text: str) -> str:
    return _SURROGATES.sub("\ufffd", text)


def json_digest(value: Any) -> str:
    """The SHA-256 of a JSON value, written compactly with sorted keys."""
    return sha256(orjson.dumps(value, option=orjson.OPT_SORT_KEYS)).hexdigest()
