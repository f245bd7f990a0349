"""Every document's exact text, in a split's order.

The ids are decoded first, since that is quickest. A text that does not give the document's hash is not used: the
tokenizer was lossy, or the document is a conversation. Then the store's tables and the source's files are tried.
"""

import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenloom.errors import TextError
from tokenloom.hashing import document_hash, hash_each
from tokenloom.storage.barred import barred_hashes, refuse_without_store
from tokenloom.storage.contents import Contents, Span
from tokenloom.storage.layout import TOKENIZER, sources_in
from tokenloom.storage.tables import Columns, bytes_to_arrow, to_numpy
from tokenloom.tokenizing.encoder import Encoder, Spec, stored_encoder
from tokenloom.tokenizing.spelling import spelling_of
from tokenloom.tracing.copies import Copies
from tokenloom.tracing.places import open_index
from tokenloom.wording import counted

Flags = NDArray[np.bool_]

_COLUMNS = ("hash", "origin", "row", "length", "whole")
_BATCH_TOKENS = 1 << 20
_REPLACEMENT = "\ufffd".encode()


@dataclass(frozen=True)
class TextBatch:
    """The exact texts of some neighbouring documents of a split."""

    index: Columns  # hash, origin, row, start, length, whole, and number among those that were asked for
    texts: pa.LargeStringArray
    conversations: Flags  # such a text is in the form of `messages.stored`
    ids: dict[int, NDArray[Any]]  # by position, those of the rows that were given as ids, with no frame added
    barred_numbers: NDArray[np.int64]  # of the documents that were left out for that

    @property
    def barred(self) -> int:
        return len(self.barred_numbers)


def texts(span: Span, start: int, end: int | None) -> Iterator[str]:
    """A text for each of `documents(start, end)`. A barred document's is empty, which no other's is."""
    barred = 0
    with closing(_Texts(span)) as reader:
        for index in _batches(span, start, end):
            allowed = reader.allowed(index)
            batch = reader.read(index, allowed)
            found = zip(batch.texts.to_pylist(), batch.conversations.tolist(), strict=True)
            given = (text.partition("\n")[0] if is_conversation else text for text, is_conversation in found)
            yield from (next(given) if is_allowed else "" for is_allowed in allowed.tolist())
            barred += batch.barred
    if barred:
        warnings.warn(f"{span.contents().ref} has {counted(barred, 'barred document')}, given as empty", stacklevel=2)


def text_batches(
    span: Span,
    start: int = 0,
    end: int | None = None,
    *,
    choose: Callable[[Columns], Flags] | None = None,
    once: bool = False,
) -> Generator[TextBatch, None, None]:
    """The documents that overlap the tokens [start, end), but for the barred ones.

    `choose` picks among them before any text is made. With `once`, a repeated document comes only the first time.
    """
    repeats = _Repeats(span.contents()) if once else None
    with closing(_Texts(span)) as reader:
        for index in _batches(span, start, end):
            if repeats:
                index = _rows(index, repeats.firsts(index))
            if choose and len(index["hash"]):
                index = _rows(index, choose(index))
            allowed = reader.allowed(index)
            if len(allowed):
                yield reader.read(index, allowed)


def _batches(span: Span, start: int, end: int | None) -> Iterator[Columns]:
    first = 0
    for index in span.indexes(_COLUMNS, start, end):
        index["number"] = first + np.arange(len(index["start"]))
        first += len(index["start"])
        edges = np.flatnonzero(np.diff(index["start"] // _BATCH_TOKENS)) + 1
        for low, high in zip([0, *edges], [*edges, len(index["start"])], strict=True):
            yield _rows(index, slice(low, high))
            span.shards.unmap()


def _rows(index: Columns, which: Flags | slice) -> Columns:
    return {name: column[which] for name, column in index.items()}


class _Repeats:
    """Which rows have come before. It holds a bit for each row of the sources that may be repeated."""

    def __init__(self, dataset: Contents) -> None:
        recipe = dataset.artifact.params["recipe"]
        sources = sources_in(recipe)
        restarts = bool(recipe.get("restart_short_sources"))
        self._may_repeat = np.array(
            [restarts or sources[origin["source"]].get("on_short") == "repeat" for origin in dataset.origins], bool
        )
        self._seen: dict[int, bytearray] = {}

    def firsts(self, index: Columns) -> Flags:
        firsts = np.ones(len(index["row"]), bool)
        watched = np.flatnonzero(self._may_repeat[index["origin"]])
        places = zip(watched.tolist(), index["origin"][watched].tolist(), index["row"][watched].tolist(), strict=True)
        for position, origin, row in places:
            seen = self._seen.setdefault(origin, bytearray())
            byte, bit = divmod(row, 8)
            seen.extend(bytes(max(0, byte + 1 - len(seen))))
            firsts[position] = not seen[byte] >> bit & 1
            seen[byte] |= 1 << bit
        return firsts


class _Texts:
    """Finds the texts of one split's documents."""

    def __init__(self, span: Span) -> None:
        self._span = span
        self._dataset = dataset = span.contents()
        refuse_without_store(dataset)
        self._spec = Spec.of(dataset.tokenizer)
        self._spelling = spelling_of(self._spec.engine, dataset.node.read(dataset.artifact.files[TOKENIZER]))
        self._barred = np.array(barred_hashes(dataset.store), np.uint64)
        self._copies = Copies(dataset)
        sources = sources_in(dataset.artifact.params["recipe"])
        chats = {name for name, source in sources.items() if source.get("messages_field") or source.get("prompt_field")}
        self._is_chat = np.array([origin["source"] in chats for origin in dataset.origins], bool)

    def close(self) -> None:
        self._copies.close()

    @cached_property
    def _encoder(self) -> Encoder:
        return stored_encoder(self._dataset)

    def allowed(self, index: Columns) -> Flags:
        return ~np.isin(index["hash"], self._barred)

    def read(self, index: Columns, allowed: Flags) -> TextBatch:
        barred = index["number"][~allowed]
        index = _rows(index, allowed)
        found = self._decoded(index)
        conversations = np.zeros(len(found), bool)
        given_ids = {}
        is_wrong = np.frombuffer(hash_each(found), "<u8") != index["hash"]
        values = zip(*(column[is_wrong].tolist() for column in index.values()), strict=True)
        for position, own in zip(np.flatnonzero(is_wrong).tolist(), values, strict=True):
            document = dict(zip(index, own, strict=True))
            ids = None if self._is_chat[document["origin"]] else self._whole_ids(document)
            if ids is not None and (given := self._as_given(ids, document["hash"])) is not None:
                given_ids[position] = given
                found[position] = self._encoder.decode(ids.tolist()).encode()
            elif ids is not None and (mended := self._mended(ids, document["hash"])):
                found[position] = mended
            elif copy := self._copies.find(document["origin"], document["row"], document["hash"]):
                found[position], conversations[position] = copy
            else:
                raise TextError(self._why_not(document))
        return TextBatch(index, bytes_to_arrow(found, text=True), conversations, given_ids, barred)

    def _decoded(self, index: Columns) -> list[bytes]:
        """What each document's ids in the split say, without their frame."""
        if self._is_chat[index["origin"]].all():
            return [b""] * len(index["origin"])
        first = int(index["start"][0])
        ids = self._span.read(first, int(index["start"][-1] + index["length"][-1]))
        starts = index["start"] - first
        ends = starts + index["length"]
        if not self._spelling:
            return [
                b"" if is_chat else self._encoder.decode(ids[low:high].tolist()).encode()
                for low, high, is_chat in zip(starts, ends, self._is_chat[index["origin"]], strict=True)
            ]
        _, offsets, data = self._spelling.spell(ids).buffers()
        edges, text = np.frombuffer(offsets, np.int64), memoryview(data)
        lows = edges[np.minimum(starts + len(self._spec.begin), ends)].tolist()
        highs = edges[np.maximum(ends - len(self._spec.end), starts)].tolist()
        return [text[low:high].tobytes() for low, high in zip(lows, highs, strict=True)]

    def _whole_ids(self, document: dict[str, int]) -> NDArray[Any] | None:
        """All of a document's ids. Those of a cut one are in its piece, or None if gc has freed that."""
        start = document["start"]
        if document["length"] == document["whole"]:
            return self._span.read(start, start + document["length"])
        shards = self._span.shards
        at = int(self._span.runs(np.array([start]), np.array([1])).starts[0])
        number = shards.overlapping(at, at + 1)[0]
        table = open_index(self._span, number).read(["length", "piece", "offset"])
        position = int(shards.document_starts(number, to_numpy(table["length"])).searchsorted(at))
        low = table["offset"][position].as_py() * shards.dtype.itemsize
        size = document["whole"] * shards.dtype.itemsize
        with suppress(FileNotFoundError):
            data = self._dataset.store.files.read(table["piece"][position].as_py(), low, low + size)
            if len(data) == size:
                return np.frombuffer(data, shards.dtype)
        return None

    def _as_given(self, ids: NDArray[Any], value: int) -> NDArray[Any] | None:
        """The ids as a row gave them, or None if the document is no row of ids.

        Such a row is known by their hash, and may have had its begin and end ids already.
        """
        for low in {0, len(self._spec.begin)}:
            for high in {len(ids), len(ids) - len(self._spec.end)}:
                if document_hash((given := ids[low:high].astype("<u4")).tobytes()) == value:
                    return given
        return None

    def _mended(self, ids: NDArray[Any], value: int) -> bytes | None:
        """The text of whole ids. A lone surrogate is no part of a hash, but was encoded as a replacement mark."""
        data = self._encoder.decode(ids.tolist()).encode()
        return next((each for each in (data, data.replace(_REPLACEMENT, b"")) if document_hash(each) == value), None)

    def _why_not(self, document: dict[str, int]) -> str:
        origin = self._dataset.origins[document["origin"]]
        if self._is_chat[document["origin"]]:
            cause = "ids do not give a conversation back"
        elif document["length"] < document["whole"] and self._whole_ids(document) is None:
            cause = "a budget cut it and its other ids are gone"
        else:
            cause = f"the tokenizer {self._dataset.tokenizer['name']} does not give it back from its ids"
        return (
            f"{self._dataset.ref} has no exact text for row {document['row']} of {origin['file']}: {cause}, the store "
            "has no copy, and that file is out of reach or has changed. Put the file back, or build the recipe again"
        )
