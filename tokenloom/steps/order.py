"""The orders of training documents. Each takes the sources' document lengths, and permutes their concatenation.

The constants below decide every shuffled dataset, and are pinned by golden values.
"""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenloom.randomness import derive_key, permutation

BLOCK_TOKENS = 1 << 15
WINDOW_TOKENS = 1 << 23

Lengths = NDArray[Any]
Order = NDArray[np.int64]


def running_totals(lengths: Lengths) -> NDArray[np.int64]:
    totals = lengths.astype(np.int64)
    return np.cumsum(totals, out=totals)  # with `dtype`, cumsum would hold a widened copy too


def concat(sources: list[Lengths], seed: int) -> Order:
    return np.arange(sum(map(len, sources)))


def round_robin(sources: list[Lengths], seed: int) -> Order:
    return np.argsort(np.concatenate([np.arange(len(lengths)) for lengths in sources]), kind="stable")


def shuffle(sources: list[Lengths], seed: int) -> Order:
    """Blocks of neighbouring documents are dealt to windows in the sources' proportions; each window is shuffled.

    So pack reads blocks rather than single documents, and holds one window rather than a shard.
    """
    blocks, base = [], 0
    for number, lengths in enumerate(sources):
        if len(lengths):
            firsts, tokens = _blocks(lengths)
            dealt = permutation(len(firsts), derive_key("blocks", seed, number))
            tokens = tokens[dealt]
            progress = (np.cumsum(tokens) - tokens / 2) / tokens.sum()
            blocks.append((progress, base + firsts[dealt], np.diff(firsts, append=len(lengths))[dealt], tokens))
        base += len(lengths)
    progress, firsts, counts, tokens = (np.concatenate(column) for column in zip(*blocks, strict=True))
    merged = np.argsort(progress, kind="stable")
    firsts, counts, tokens = firsts[merged], counts[merged], tokens[merged]
    positions = np.cumsum(counts) - counts
    order = np.repeat(firsts - positions, counts)
    windows = (np.cumsum(tokens) - tokens) // WINDOW_TOKENS
    edges = [*positions[np.flatnonzero(np.diff(windows, prepend=-1))].tolist(), base]
    for number, (start, end) in enumerate(pairwise(edges)):
        moved = start + permutation(end - start, derive_key("window", seed, number))
        order[start:end] = order[moved] + moved
    return order


def _blocks(lengths: Lengths) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Each block's first document and its tokens. A block's documents start within the same BLOCK_TOKENS."""
    starts = running_totals(lengths)
    total = int(starts[-1])
    starts -= lengths
    firsts = np.unique(starts.searchsorted(np.arange(0, starts[-1] + 1, BLOCK_TOKENS)))
    return firsts, np.diff(starts[firsts], append=total)


ORDERS = {"shuffle": shuffle, "concat": concat, "round_robin": round_robin}
