"""The orders of training documents, as windows: runs of the sources' documents that are arranged among themselves.

An order is worked out from a few numbers for each block, and any window then stands alone. The constants below decide
every shuffled dataset, and are pinned by golden values.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenloom.randomness import derive_key, permutation

BLOCK_TOKENS = 1 << 15
WINDOW_TOKENS = 1 << 23
MARK_DOCUMENTS = 1 << 16  # the windows of the orders that do not shuffle; it changes no dataset

Lengths = NDArray[Any]
Numbers = NDArray[np.int64]


class Sizes(NamedTuple):
    """What the orders need to know of one source. A block's documents start within the same BLOCK_TOKENS."""

    documents: int
    tokens: int
    marks: Numbers  # the tokens before every MARK_DOCUMENTS-th document
    block_firsts: Numbers  # each block's first document
    block_starts: Numbers  # and the tokens before it
    last_length: int


def measure(chunks: Iterable[Lengths]) -> Sizes:
    documents = tokens = last_length = 0
    marks, firsts, block_starts = ([np.empty(0, np.int64)] for _ in range(3))
    block = -1
    for lengths in chunks:
        starts = tokens + np.cumsum(lengths, dtype=np.int64) - lengths
        opening = np.flatnonzero(np.diff(starts // BLOCK_TOKENS, prepend=block))
        firsts.append(documents + opening)
        block_starts.append(starts[opening])
        marks.append(starts[-documents % MARK_DOCUMENTS :: MARK_DOCUMENTS].copy())
        last_length, block = int(lengths[-1]), int(starts[-1]) // BLOCK_TOKENS
        documents, tokens = documents + len(lengths), int(starts[-1]) + last_length
    return Sizes(
        documents, tokens, np.concatenate(marks), np.concatenate(firsts), np.concatenate(block_starts), last_length
    )


class Runs(NamedTuple):
    """Neighbouring documents of one source each."""

    sources: Numbers
    firsts: Numbers
    counts: Numbers
    tokens: Numbers

    def take(self, chosen: Numbers | slice) -> "Runs":
        return Runs(*(column[chosen] for column in self))


@dataclass
class Windows:
    runs: Runs
    edges: Numbers  # each window's first run, and then the end
    starts: Numbers  # the tokens before each window, and then all
    arrange: Callable[[int, Numbers], Numbers]  # from a window's number and its documents' positions, to their order

    @classmethod
    def of(cls, runs: Runs, groups: Numbers, arrange: Callable[[int, Numbers], Numbers]) -> "Windows":
        """Neighbouring runs of one group make a window."""
        edges = np.append(np.flatnonzero(np.diff(groups, prepend=-1)), len(groups))
        return cls(runs, edges, np.append(0, np.cumsum(runs.tokens))[edges], arrange)

    def overlapping(self, start: int, end: int) -> range:
        return range(int(self.starts.searchsorted(start, "right")) - 1, int(self.starts.searchsorted(end)))

    def runs_of(self, number: int) -> Runs:
        return self.runs.take(slice(self.edges[number], self.edges[number + 1]))


def concat(sources: list[Sizes], seed: int) -> Windows:
    runs = _marked(sources)
    return Windows.of(runs, np.arange(len(runs.firsts)), lambda _, positions: np.arange(len(positions)))


def round_robin(sources: list[Sizes], seed: int) -> Windows:
    runs = _marked(sources)
    runs = runs.take(np.argsort(runs.firsts, kind="stable"))
    return Windows.of(runs, runs.firsts, lambda _, positions: np.argsort(positions, kind="stable"))


def shuffle(sources: list[Sizes], seed: int) -> Windows:
    """Blocks of neighbouring documents are dealt to windows in the sources' proportions; each window is shuffled.

    So pack reads blocks rather than single documents, and holds one window rather than a shard.
    """
    dealt, progress = [], []
    for number, source in enumerate(sources):
        blocks = _runs(number, source, source.block_firsts, source.block_starts)
        dealt.append(blocks := blocks.take(permutation(len(blocks.firsts), derive_key("blocks", seed, number))))
        progress.append((np.cumsum(blocks.tokens) - blocks.tokens / 2) / max(1, source.tokens))
    runs = _joined(dealt).take(np.argsort(np.concatenate(progress), kind="stable"))
    return Windows.of(
        runs,
        (np.cumsum(runs.tokens) - runs.tokens) // WINDOW_TOKENS,
        lambda number, positions: permutation(len(positions), derive_key("window", seed, number)),
    )


def _marked(sources: list[Sizes]) -> Runs:
    return _joined(
        [_runs(n, each, np.arange(0, each.documents, MARK_DOCUMENTS), each.marks) for n, each in enumerate(sources)]
    )


def _runs(number: int, source: Sizes, firsts: Numbers, starts: Numbers) -> Runs:
    counts, tokens = np.diff(firsts, append=source.documents), np.diff(starts, append=source.tokens)
    return Runs(np.full(len(firsts), number), firsts, counts, tokens)


def _joined(runs: list[Runs]) -> Runs:
    return Runs(*(np.concatenate(column) for column in zip(*runs, strict=True)))


ORDERS = {"shuffle": shuffle, "concat": concat, "round_robin": round_robin}
