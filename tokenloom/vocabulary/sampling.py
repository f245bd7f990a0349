"""Chooses some bytes of a split's text, by the documents' hashes alone.

The distinct documents stand in one fixed random order. A sample is the start of that order, and the document that
meets its size is cut to fit. So it owes nothing to the version's order, seed, repeats or tokenizer, and a smaller
sample lies inside a larger one.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tokenloom.messages import Conversation
from tokenloom.randomness import ranks
from tokenloom.storage.contents import Span
from tokenloom.storage.hashset import Hashes, HashSet
from tokenloom.storage.tables import Columns
from tokenloom.tracing.exact import text_batches

Mask = NDArray[np.bool_]

_DOCUMENT = np.dtype([("rank", "u8"), ("bytes", "i8")])
_LAST_RANK = np.uint64(2**64 - 1)
_SLACK = 1.25  # how far the candidates may outgrow the sample before they are sorted and cut again


@dataclass(frozen=True)
class Sample:
    """The documents of a span up to some rank."""

    span: Span
    documents: int
    bytes: int
    last_rank: np.uint64
    last_bytes: int  # how much of the last document fits

    def texts(self) -> Iterator[str]:
        """Each document's words, once."""
        for document_ranks, texts in _distinct_words(self.span, lambda found: found <= self.last_rank):
            for rank, text in zip(document_ranks, texts, strict=True):
                if rank == self.last_rank:
                    text = text.encode()[: self.last_bytes].decode(errors="ignore")  # the cut may split a character
                yield text


def sample_of(span: Span, size: int) -> Sample:
    """The first `size` bytes of the order, or all the text if there is less.

    Only its text tells a document's size. The rank at which the sample ends falls as documents are read, and those
    past it are not read, so a split of 1,000 times the size costs about 8 times the reading.
    """
    candidates = [np.empty(0, _DOCUMENT)]
    held_bytes = 0
    last_rank = _LAST_RANK

    def may_belong(found: Hashes) -> Mask:
        return found <= last_rank

    for document_ranks, texts in _distinct_words(span, may_belong):
        rows = np.empty(len(texts), _DOCUMENT)
        rows["rank"] = document_ranks
        rows["bytes"] = [len(text.encode()) for text in texts]
        candidates.append(rows)
        held_bytes += int(rows["bytes"].sum())
        if held_bytes > _SLACK * size:
            first = _first_bytes(candidates, size)
            candidates, held_bytes, last_rank = [first], size, first["rank"][-1]
    chosen = _first_bytes(candidates, size)
    if not len(chosen):
        return Sample(span, 0, 0, _LAST_RANK, 0)
    taken = min(size, int(chosen["bytes"].sum()))
    before_last = int(chosen["bytes"][:-1].sum())
    return Sample(span, len(chosen), taken, chosen["rank"][-1], taken - before_last)


def _first_bytes(candidates: list[NDArray[np.void]], size: int) -> NDArray[np.void]:
    """The documents in the order of their ranks, up to the one that meets `size`."""
    rows = np.concatenate(candidates)
    rows = rows[np.argsort(rows["rank"])]
    bytes_before = np.cumsum(rows["bytes"]) - rows["bytes"]
    first: NDArray[np.void] = rows[bytes_before < size]
    return first


def _distinct_words(span: Span, is_wanted: Callable[[Hashes], Mask]) -> Iterator[tuple[Hashes, list[str]]]:
    """In batches, the ranks and the words of the documents whose rank is wanted. Repeats are passed over."""
    seen = HashSet()

    def choose(index: Columns) -> Mask:
        found = _ranks(index["hash"])
        is_first = np.zeros(len(found), np.bool_)
        is_first[np.unique(found, return_index=True)[1]] = True
        chosen = is_first & is_wanted(found) & ~seen.holds(found)
        seen.add(found[chosen])
        return chosen

    for batch in text_batches(span, choose=choose):
        texts = zip(batch.texts.to_pylist(), batch.conversations.tolist(), strict=True)
        words = [Conversation.of(text).judged() if is_conversation else text for text, is_conversation in texts]
        yield _ranks(batch.index["hash"]), words


def _ranks(hashes: Hashes) -> Hashes:
    return ranks(hashes, "tokenizer", 0)
