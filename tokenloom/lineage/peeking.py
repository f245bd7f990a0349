"""Some of a split's documents as a model gets them, with the trained tokens told apart."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain, pairwise
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from tokenloom.curation.ordering import Values
from tokenloom.errors import DamagedError, at_least
from tokenloom.lineage.answers import Measured, Peek, PeekedDocument, Place, Stretch
from tokenloom.lineage.querying import Leaders, Query
from tokenloom.storage.artifacts import Manifests
from tokenloom.storage.barred import barred_hashes
from tokenloom.storage.contents import Span, open_ref
from tokenloom.storage.holdouts import HeldOutPiece, pieces_of
from tokenloom.storage.lookups import Numbers, places_of
from tokenloom.storage.signals import signals_at
from tokenloom.storage.store import Store, StoreUrl
from tokenloom.tokenizing.encoder import stored_encoder
from tokenloom.tracing.places import Index, as_measured, column, open_index, own_rows, signals_of
from tokenloom.tracing.texts import text_before_edits

_THREADS = min(4, os.cpu_count() or 1)  # each holds one piece's columns
_JUDGED_AT_ONCE = 1 << 20

_Shown = tuple[Place, Measured]


class _Candidate(NamedTuple):
    piece: HeldOutPiece
    position: int
    hash: int


def peek(
    ref: str,
    *,
    split: str = "train",
    source: str | None = None,
    where: str | None = None,
    order_by: str | None = None,
    limit: int = 3,
    before_edits: bool = False,
    store: StoreUrl = None,
) -> Peek:
    """A split's first documents. The text is decoded from the ids, with their control tokens.

    `where` and `order_by` are SQL over signals and kept fields. With either, a repeated document is given once.
    Barred documents are passed over. `before_edits` adds each document's earlier text.
    """
    at_least(0, limit=limit)
    dataset = open_ref(Store.open(store), ref)
    part = dataset.part(split)
    wanted = (part.source(source) if source else part).name.partition("/")[2]
    sources = [wanted] if wanted else dataset.sources
    whole = dataset.splits[part.whole_name]
    query = Query.of(dataset, where, order_by)
    chosen = _best(whole, sources, query, limit) if query and query.order else _first(whole, sources, query, limit)

    decode = stored_encoder(dataset).engine.decode
    documents = []
    for place, signals in chosen:
        documents.append(cast(PeekedDocument, {**place, **signals, "stretches": _stretches(whole, place, decode)}))
        if before_edits:
            documents[-1]["before_edits"] = text_before_edits(dataset, place)
    return Peek(ref=dataset.ref, documents=documents, warnings=query.warnings() if query else [])


def _stretches(split: Span, place: Place, decode: Callable[[list[int]], str]) -> list[Stretch]:
    """A document's text, parted wherever its mask changes."""
    start, end = place["start"], place["start"] + place["length"]
    ids, mask = split.read(start, end).tolist(), split.mask(start, end)
    text = decode(ids)
    edges = [0, *(np.flatnonzero(np.diff(mask)) + 1).tolist(), len(ids)]
    ends = [len(decode(ids[:edge])) for edge in edges]  # alone, a stretch could lose the space before it
    return [
        Stretch(text=text[low:high], tokens=last - first, trained=bool(mask[first]))
        for (first, low), (last, high) in pairwise(zip(edges, ends, strict=True))
    ]


def _first(split: Span, sources: list[str], query: Query | None, limit: int) -> list[_Shown]:
    """The first documents that match, in the split's own order."""
    found: list[tuple[Place, int]] = []
    seen: set[int] = set()
    for index, row, place in _matching(split, sources, query) if limit else ():
        if not (query and place in seen):
            seen.add(place)
            found.append(index.place(row))
        if len(found) == limit:
            break
    return list(zip((place for place, _ in found), signals_of(split.contents(), found), strict=True))


def _matching(split: Span, sources: list[str], query: Query | None) -> Iterator[tuple[Index, int, int]]:
    """The documents that match and are not barred, each as its shard's index, its row in that, and its place."""
    dataset = split.contents()
    is_wanted = np.array([origin["source"] in sources for origin in dataset.origins])
    barred = np.array(barred_hashes(dataset.store), np.uint64)
    for shard in range(len(split.shards.all)):
        index = Index(split, shard)
        origins, hashes = index.columns["origin"], index.columns["hash"]
        places = places_of(origins, index.columns["row"])
        rows = np.flatnonzero(is_wanted[origins] & ~np.isin(hashes, barred))
        for start in range(0, len(rows), _JUDGED_AT_ONCE):
            some = rows[start : start + _JUDGED_AT_ONCE]
            if query:
                some = some[query.matching(places[some], hashes[some])]
            yield from ((index, row, int(places[row])) for row in own_rows(split, shard, some))


def _best(split: Span, sources: list[str], query: Query, limit: int) -> list[_Shown]:
    """The first documents in the query's order. It goes through the pieces, where signals lie side by side."""
    dataset = split.contents()
    leaders = Leaders[_Candidate](query, limit)
    pieces = [piece for piece in pieces_of(dataset, Manifests(dataset.store)) if piece.source in sources]

    def best_of(piece: HeldOutPiece) -> list[tuple[Values, _Candidate]]:
        found = query.best(piece, split.name, limit, leaders.last()) if limit and piece.count(split.name) else []
        return [(values, _Candidate(piece, position, value)) for values, position, value in found]

    threads = ThreadPoolExecutor(_THREADS)
    try:
        for entries in threads.map(best_of, pieces):
            leaders.add(entries)
        return _located(split, leaders.items(), threads)
    finally:
        threads.shutdown(cancel_futures=True)


def _located(split: Span, candidates: list[_Candidate], threads: ThreadPoolExecutor) -> list[_Shown]:
    """The candidates with their signals, each at the place where it first lies in the split."""
    by_piece: dict[HeldOutPiece, list[_Candidate]] = defaultdict(list)
    for candidate in candidates:
        by_piece[candidate.piece].append(candidate)
    known = dict(chain.from_iterable(threads.map(_places_and_signals, by_piece.values())))
    places = np.array([place for place, _ in known.values()], np.int64)
    hashes = np.array([each.hash for each in candidates], np.uint64)

    found: dict[int, Place] = {}
    for own in threads.map(partial(_in_shard, split, places, hashes), range(len(split.shards.all)) if known else ()):
        found = own | found
        if len(found) == len(candidates):
            break
    if len(found) < len(candidates):
        raise DamagedError(f"{split.name} of {split.contents().ref} lacks a document that its build kept: verify it")
    return [(found[place], signals) for place, signals in map(known.__getitem__, candidates)]


def _places_and_signals(candidates: list[_Candidate]) -> list[tuple[_Candidate, tuple[int, Measured]]]:
    """Some candidates from one piece, each with its place and its signals."""
    piece = candidates[0].piece
    positions = np.array([each.position for each in candidates], np.int64)
    index = piece.index()
    places = places_of(index["origin"][positions], index["row"][positions]).tolist()
    signals = map(as_measured, signals_at(piece, positions))
    return list(zip(candidates, zip(places, signals, strict=True), strict=True))


def _in_shard(split: Span, places: Numbers, hashes: NDArray[np.uint64], shard: int) -> dict[int, Place]:
    """The first copy in one shard of each of these documents."""
    table, found = open_index(split, shard), {}
    if len(hits := np.flatnonzero(np.isin(column(table, "hash"), hashes))):
        index = Index(split, shard, table)
        there = places_of(index.columns["origin"][hits], index.columns["row"][hits])
        is_wanted = np.isin(there, places)  # and no other row with the same text
        for row, place in zip(hits[is_wanted].tolist(), there[is_wanted].tolist(), strict=True):
            if place not in found:
                found[place] = index.place(row)[0]
    return found
