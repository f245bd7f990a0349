"""Finds the documents of some pieces that share a MinHash band with an earlier one.

The rule is "first with this key", so it needs no clusters. A job takes some buckets of the keys, and streams the
earlier pieces' past them.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypedDict

import numpy as np

from tokenloom.hashing import json_digest
from tokenloom.steps import copies
from tokenloom.steps.screen import BAND, BUCKETS, Screened
from tokenloom.steps.step import Job, Step
from tokenloom.steps.take import Limit, within
from tokenloom.storage.artifacts import Draft
from tokenloom.storage.files import Files
from tokenloom.storage.layout import BANDS
from tokenloom.storage.reasons import Reason
from tokenloom.storage.rows import RowRange, Rows, read_rows

PARTITION_KEYS = 1 << 21
_STREAMED_KEYS = 1 << 20


class Earlier(NamedTuple):
    """A piece that has been settled, and how much of it lies within its source's budget."""

    screened: Screened
    rows: int
    limit: Limit | None


class Params(TypedDict):
    earlier: str  # a digest
    buckets: tuple[int, int]


class _Given(NamedTuple):
    own: list[RowRange]
    earlier: list[tuple[RowRange, int, Limit | None]]


def jobs(pieces: Sequence[Screened], earlier: Sequence[Earlier]) -> list[Job[Params, copies.Result]]:
    earlier = [each for each in earlier if BANDS in each.screened.files]
    digest = json_digest([[screened.files[BANDS].sha256, rows, limit] for screened, rows, limit in earlier])
    own, before = (sum(sum(each.meta["buckets"]) for each in some) for some in (pieces, [e.screened for e in earlier]))
    count = min(BUCKETS, 1 + (own + before // 4) // PARTITION_KEYS)

    def job(first: int, end: int) -> Job[Params, copies.Result]:
        def bands(piece: Screened) -> RowRange:
            file, sizes = piece.files.get(BANDS), piece.meta["buckets"]
            return RowRange(file.path if file else "", sum(sizes[:first]), sum(sizes[:end]))

        def given() -> _Given:
            return _Given([*map(bands, pieces)], [(bands(piece), rows, limit) for piece, rows, limit in earlier])

        return STEP.job(Params(earlier=digest, buckets=(first, end)), pieces, given, "run")

    return [job(BUCKETS * number // count, BUCKETS * (number + 1) // count) for number in range(count)]


def _work(draft: Draft, params: Params, given: _Given) -> copies.Result:
    files = draft.store.files
    rows = read_rows(files, given.own, BAND)
    order = np.argsort(keys := rows["key"].copy())
    starts = np.flatnonzero(np.diff(keys := keys[order], prepend=~keys[:1]))
    distinct, firsts = keys[starts], np.minimum.reduceat(order, starts)
    # For each key, the hash of the first document that has it, and whether that one lies in an earlier piece.
    holders, held = rows["hash"][firsts], np.zeros(len(distinct), bool)
    for earlier in _earlier_rows(files, given) if len(distinct) else ():
        by_key = np.argsort(earlier["key"])  # sorted probes stay in the processor's cache
        at = np.minimum(distinct.searchsorted(probes := earlier["key"][by_key]), len(distinct) - 1)
        hits = (distinct[at] == probes) & ~held[at]
        in_order = np.argsort(by_key[hits])
        new, first = np.unique(at[hits][in_order], return_index=True)
        holders[new], held[new] = earlier["hash"][by_key[hits][in_order][first]], True
    which = np.empty(len(rows), np.int64)
    which[order] = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(rows)))
    dropped = np.flatnonzero(held[which] | (firsts[which] != np.arange(len(rows))))
    pieces = np.cumsum([each.end - each.start for each in given.own]).searchsorted(dropped, "right")
    places, matches = pieces << 32 | rows["position"][dropped], holders[which[dropped]]
    best = np.lexsort((matches, places))  # the least hash, so that the buckets' grouping does not show
    best = best[np.diff(places[best], prepend=-1) != 0]
    reasons = np.full(len(best), Reason.NEAR_DUPLICATE)
    return copies.write(draft, len(given.own), pieces[best], places[best] & 0xFFFFFFFF, reasons, matches[best])


def _earlier_rows(files: Files, given: _Given) -> Iterator[Rows]:
    """In order, and several pieces to a read."""
    start = 0
    while start < len(given.earlier):
        sizes = [span.end - span.start for span, _, _ in given.earlier[start : start + 1024]]
        count = max(1, int(np.cumsum(sizes).searchsorted(_STREAMED_KEYS)))
        some, start = given.earlier[start : start + count], start + count
        read = np.split(read_rows(files, [span for span, _, _ in some], BAND), np.cumsum(sizes[: len(some) - 1]))
        yield np.concatenate(
            [
                rows[(rows["position"] < extent) & (within(limit, rows["hash"]) if limit else True)]
                for rows, (_, extent, limit) in zip(read, some, strict=True)
            ]
        )


STEP = Step("near", 1, _work)
