"""The orders of training documents, as windows: runs of the sources' documents that are arranged among themselves.

An order is worked out from a few numbers for each block, and any window then stands alone. The constants below decide
every shuffled dataset, and are pinned by golden values.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenloom.randomness import derive_key, permutation, sort_keys
from tokenloom.storage.spilling import in_order

BLOCK_TOKENS = 1 << 15
WINDOW_TOKENS = 1 << 23
MARK_DOCUMENTS = 1 << 16  # the windows of the orders that do not shuffle; it changes no dataset

Lengths = NDArray[Any]
Numbers = NDArray[np.int64]
Runs = NDArray[Any]  # rows of RUN

# Neighbouring documents of one source. The shuffle sorts by the last two columns.
RUN = np.dtype(
    [("source", "i8"), ("first", "i8"), ("count", "i8"), ("tokens", "i8"), ("key", "u8"), ("progress", "f8")]
)


class Edges(NamedTuple):
    """Where some runs of a source begin."""

    firsts: Numbers  # each run's first document
    starts: Numbers  # and the tokens before it


class Sizes(NamedTuple):
    """What the orders need to know of one source."""

    documents: int
    tokens: int
    marks: Numbers  # the tokens before every MARK_DOCUMENTS-th document
    blocks: Iterable[Edges]  # a block's documents start within the same BLOCK_TOKENS


@dataclass
class Tally:
    """Counts a source's documents as their lengths go by."""

    documents: int = 0
    tokens: int = 0
    last_length: int = 0
    marks: list[int] = field(default_factory=list)

    def add(self, lengths: Lengths) -> Edges:
        """Gives the blocks that begin among these documents."""
        starts = self.tokens + np.cumsum(lengths, dtype=np.int64) - lengths
        open_block = (self.tokens - self.last_length) // BLOCK_TOKENS if self.documents else -1
        opening = np.flatnonzero(np.diff(starts // BLOCK_TOKENS, prepend=open_block))
        blocks = Edges(self.documents + opening, starts[opening])

        self.marks += starts[-self.documents % MARK_DOCUMENTS :: MARK_DOCUMENTS].tolist()
        self.documents += len(lengths)
        self.last_length = int(lengths[-1])
        self.tokens = int(starts[-1]) + self.last_length
        return blocks


class Order(NamedTuple):
    windows: Callable[[Sequence[Sizes], int], Iterable[Runs]]  # from the sources and the seed
    arrange: Callable[[Numbers, int, int], Numbers]  # a window's order, from its positions, its number and the seed


def _concat(sources: Sequence[Sizes], seed: int) -> Iterable[Runs]:
    runs = _marked(sources)
    return (runs[at : at + 1] for at in range(len(runs)))


def _round_robin(sources: Sequence[Sizes], seed: int) -> Iterable[Runs]:
    runs = _marked(sources)
    runs = runs.take(np.argsort(runs["first"], kind="stable"))
    return _grouped(runs, runs["first"])


def _shuffle(sources: Sequence[Sizes], seed: int) -> Iterator[Runs]:
    """Blocks of neighbouring documents are dealt to windows in the sources' proportions; each window is shuffled.

    So pack reads blocks rather than single documents, and holds one window rather than a shard.
    """
    dealt = (runs for number, source in enumerate(sources) for runs in _dealt(number, source, seed))
    unfinished, start = np.empty(0, RUN), 0
    for batch in in_order(dealt, "progress"):
        runs = np.concatenate([unfinished, batch])
        starts = start + np.cumsum(runs["tokens"]) - runs["tokens"]
        *finished, unfinished = _grouped(runs, starts // WINDOW_TOKENS)
        yield from finished
        start = int(starts[-len(unfinished)])
    if len(unfinished):
        yield unfinished


def _dealt(number: int, source: Sizes, seed: int) -> Iterator[Runs]:
    """A source's blocks in a random order, each with the share of the source that is dealt by its middle."""
    blocks = _keyed(_runs(number, source, source.blocks), derive_key("blocks", seed, number))
    before = 0
    for runs in in_order(blocks, "key"):
        ends = before + np.cumsum(runs["tokens"])
        runs["progress"] = (ends - runs["tokens"] / 2) / max(1, source.tokens)
        before = int(ends[-1])
        yield runs


def _keyed(batches: Iterable[Runs], key: int) -> Iterator[Runs]:
    before = 0
    for runs in batches:
        runs["key"] = sort_keys(before, before + len(runs), key)
        before += len(runs)
        yield runs


def _marked(sources: Sequence[Sizes]) -> Runs:
    found: list[Runs] = []
    for number, source in enumerate(sources):
        marks = Edges(np.arange(0, source.documents, MARK_DOCUMENTS), source.marks)
        found += _runs(number, source, [marks])
    return np.concatenate(found)


def _runs(number: int, source: Sizes, batches: Iterable[Edges]) -> Iterator[Runs]:
    """The runs from each edge to the next, and from the last to the source's end."""
    end = Edges(np.array([source.documents]), np.array([source.tokens]))
    firsts = starts = np.empty(0, np.int64)
    for edges in chain(batches, [end]):
        firsts = np.append(firsts[-1:], edges.firsts)
        starts = np.append(starts[-1:], edges.starts)
        runs = np.zeros(len(firsts[:-1]), RUN)
        runs["source"] = number
        runs["first"] = firsts[:-1]
        runs["count"] = np.diff(firsts)
        runs["tokens"] = np.diff(starts)
        yield runs


def _grouped(runs: Runs, groups: Numbers) -> list[Runs]:
    """Neighbouring runs of one group make a window."""
    return np.split(runs, np.flatnonzero(np.diff(groups)) + 1)


def _as_they_are(positions: Numbers, window: int, seed: int) -> Numbers:
    return np.arange(len(positions))


def _in_turns(positions: Numbers, window: int, seed: int) -> Numbers:
    return np.argsort(positions, kind="stable")


def _at_random(positions: Numbers, window: int, seed: int) -> Numbers:
    return permutation(len(positions), derive_key("window", seed, window))


ORDERS = {
    "shuffle": Order(_shuffle, _at_random),
    "concat": Order(_concat, _as_they_are),
    "round_robin": Order(_round_robin, _in_turns),
}
