"""Where documents begin within batches. This comes from the index, never from looking for an id."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenloom.storage.shards import Numbers, Shards


class Boundaries(NamedTuple):
    """Of one flattened batch."""

    crossing: Numbers  # the labels that are a document's first token
    position_ids: Numbers
    cu_seqlens: NDArray[np.int32]
    max_seqlen: int


class BoundaryPlan:
    """Looks up many batches' rows at once, because a lookup costs far more than what it finds."""

    def __init__(self, shards: Shards, starts: Numbers, real: int, seq_len: int, shift: int) -> None:
        """`starts` has a line for each batch. Rows after the first `real` of them all are padding."""
        rows, offsets = shards.beginnings(starts.ravel()[:real], seq_len + 1)
        tokens = rows * seq_len + offsets
        crossing = np.sort(tokens[(offsets >= shift) & (offsets < seq_len + shift)]) - shift
        # A row's first token is at position 0 too: it can see nothing before it.
        edges = np.sort(np.append(tokens[(offsets > 0) & (offsets < seq_len)], np.arange(starts.size + 1) * seq_len))
        self._size = starts.shape[1] * seq_len
        bounds = np.arange(len(starts) + 1) * self._size
        self._crossing, self._crossing_at = crossing % self._size, crossing.searchsorted(bounds).tolist()
        self._edges, self._edges_at = edges, edges.searchsorted(bounds).tolist()
        self._lengths = np.diff(edges)
        self._longest = np.maximum.reduceat(self._lengths, self._edges_at[:-1]).tolist()
        # Positions are counted in the narrowest type that holds them, where differences wrap round to the right value.
        narrow = np.min_scalar_type(seq_len)
        self._ramp, self._firsts = np.arange(self._size).astype(narrow), (edges % self._size).astype(narrow)

    def of_batch(self, step: int) -> Boundaries:
        low, high = self._edges_at[step : step + 2]
        positions = (self._ramp - self._firsts[low:high].repeat(self._lengths[low:high])).astype(np.int64)
        edges = self._edges[low : high + 1] - step * self._size
        crossing = self._crossing[self._crossing_at[step] : self._crossing_at[step + 1]]
        return Boundaries(crossing, positions, edges.astype(np.int32), self._longest[step])
