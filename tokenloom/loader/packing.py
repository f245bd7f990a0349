"""Rows of whole documents, by best fit, longest first. It needs no torch.

Documents of one length are placed together, and so are rows with the same room, so the work in Python goes by the
number of lengths and not of documents. The result is that of placing them one by one, and golden values pin it.
"""

from bisect import bisect_left, insort
from typing import Any, NamedTuple, TypedDict
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from tokenloom.storage.contents import Span
from tokenloom.storage.rows import consecutive
from tokenloom.storage.shards import Numbers, ranges

_DOCUMENTS_AT_ONCE = 1 << 20  # whose masks are looked up


class PackingCounts(TypedDict):
    """What packing made of one epoch."""

    rows: int
    fill: float  # the share of their tokens that are not padding
    long_documents: int  # longer than a row, and so split, cut or dropped
    rows_with_no_label: int  # which are left out
    tokens_left_out: int


class Packing(NamedTuple):
    """A span's documents, in the order of the rows that hold them."""

    firsts: Numbers  # each row's first document, and then the count
    starts: Numbers  # of the documents, in their span
    sizes: NDArray[Any]
    counts: PackingCounts


_packings: WeakKeyDictionary[Span, dict[tuple[int, str, bool], Packing]] = WeakKeyDictionary()


def packing_of(span: Span, seq_len: int, long: str, *, keeps_unlabelled: bool) -> Packing:
    """A span's packing, which is worked out once for all the loaders that read it."""
    known = _packings.setdefault(span, {})
    key = (seq_len, long, keeps_unlabelled)
    if key not in known:
        lengths = [index["length"].astype(np.uint32) for index in span.indexes(("length",))]
        packing = pack(np.concatenate([np.empty(0, np.uint32), *lengths]), seq_len, long)
        known[key] = packing if keeps_unlabelled else _without_unlabelled_rows(packing, span, seq_len)
    return known[key]


def _without_unlabelled_rows(packing: Packing, span: Span, seq_len: int) -> Packing:
    """Leave out the rows that have no label, since a batch of those would have a loss of NaN."""
    firsts, starts, sizes, counts = packing
    suspects = np.flatnonzero(~_have_labels(span, starts[firsts[:-1]], sizes[firsts[:-1]]))  # by their first documents
    owners, documents = ranges(firsts[suspects], firsts[suspects + 1])
    is_labelled = np.zeros(len(suspects), bool)
    is_labelled[owners[_have_labels(span, starts[documents], sizes[documents])]] = True
    if is_labelled.all():
        return packing
    empty_rows = suspects[~is_labelled]
    left_out = documents[~is_labelled[owners]]
    row_sizes = np.delete(np.diff(firsts), empty_rows)
    kept_sizes = np.delete(sizes, left_out)
    counts = PackingCounts(
        rows=len(row_sizes),
        fill=int(kept_sizes.sum(dtype=np.int64)) / max(1, len(row_sizes) * seq_len),
        long_documents=counts["long_documents"],
        rows_with_no_label=len(empty_rows),
        tokens_left_out=counts["tokens_left_out"] + int(sizes[left_out].sum(dtype=np.int64)),
    )
    return Packing(np.append(0, np.cumsum(row_sizes)), np.delete(starts, left_out), kept_sizes, counts)


def _have_labels(span: Span, starts: Numbers, sizes: NDArray[Any]) -> NDArray[np.bool_]:
    """Whether each document has a trained token after its first, which nothing predicts."""
    found: NDArray[np.bool_] = sizes > 1
    candidates = np.flatnonzero(found) if span.shards.have_masks else np.empty(0, np.int64)
    for first in range(0, len(candidates), _DOCUMENTS_AT_ONCE):
        own = candidates[first : first + _DOCUMENTS_AT_ONCE]
        predicted = sizes[own].astype(np.int64) - 1
        runs = span.runs(starts[own] + 1, predicted)
        members, lows, highs = span.shards.untrained(runs.starts, runs.sizes)
        found[own] = np.bincount(runs.owners[members], highs - lows, len(own)) < predicted
    return found


def pack(lengths: NDArray[np.uint32], seq_len: int, long: str) -> Packing:
    """Pack documents of these lengths. Rows are in the order of their first documents, and hold theirs in order."""
    starts = np.cumsum(lengths, dtype=np.int64) - lengths
    too_long = np.flatnonzero(lengths > seq_len)
    sizes = np.minimum(lengths, seq_len).astype(np.min_scalar_type(seq_len))
    if long == "drop":
        starts = np.delete(starts, too_long)
        sizes = np.delete(sizes, too_long)
    elif long == "split":
        more = (lengths[too_long].astype(np.int64) - 1) // seq_len
        owners = np.repeat(too_long, more)
        offsets = consecutive(np.ones_like(more), more) * seq_len
        starts = np.insert(starts, owners + 1, starts[owners] + offsets)
        sizes = np.insert(sizes, owners + 1, np.minimum(lengths[owners] - offsets, seq_len))
    rows = np.empty(len(sizes), np.uint64)
    rows[np.argsort(seq_len - sizes, kind="stable")] = _best_fit(np.bincount(sizes), seq_len)
    # One sort of (the row's first document, the document) orders both.
    numbers = np.arange(len(sizes), dtype=np.uint64)
    first_documents = np.full(int(rows.max(initial=0)) + 1, len(sizes), np.uint64)
    np.minimum.at(first_documents, rows.view(np.int64), numbers)
    keys = first_documents.take(rows.view(np.int64)) << np.uint64(32) | numbers
    del rows, numbers
    keys.sort()
    order = keys.astype(np.uint32)
    firsts = np.append(np.flatnonzero(order == keys >> np.uint64(32)), len(order))
    del keys
    tokens = int(sizes.sum(dtype=np.int64))
    count = len(firsts) - 1
    left_out = int(lengths.sum(dtype=np.int64)) - tokens
    counts = PackingCounts(
        rows=count,
        fill=tokens / max(1, count * seq_len),
        long_documents=len(too_long),
        rows_with_no_label=0,
        tokens_left_out=left_out,
    )
    return Packing(firsts, starts[order], sizes[order], counts)


def _best_fit(counts: Numbers, seq_len: int) -> Numbers:
    """Each document's row, from the longest to the shortest, given how many have each length."""
    rooms: list[int] = []  # those that some row has, in order
    rows: dict[int, list[tuple[int, int]]] = {}  # with each room, as runs: the first row and how many
    placed: list[tuple[int, int, int]] = []  # a run of rows, and how many documents each gets
    opened = 0

    def leave(room: int, first: int, count: int) -> None:
        if room and count:
            if room not in rows:
                insort(rooms, room)
            rows.setdefault(room, []).append((first, count))

    for length in np.flatnonzero(counts)[::-1].tolist():
        left = int(counts[length])
        while left:
            at = bisect_left(rooms, length)
            room = rooms[at] if at < len(rooms) else seq_len
            # A row that takes one is the best fit for the next too, as long as that fits.
            each = min(room // length, left)
            first, count = rows[room].pop() if at < len(rooms) else (opened, left // each)
            if at == len(rooms):
                opened += count
            elif not rows[room]:
                del rows[room], rooms[at]
            used = min(count, left // each)
            placed.append((first, used, each))
            leave(room, first + used, count - used)
            leave(room - each * length, first, used)
            left -= used * each
    first_rows, sizes, takes = np.array(placed, np.int64).reshape(-1, 3).T
    return np.repeat(consecutive(first_rows, sizes), np.repeat(takes, sizes))
