"""Where many batches' tokens and documents lie, worked out at once: a lookup costs far more than what it finds."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenloom.loader.mixed_order import AnyOrder, by_part
from tokenloom.storage.shards import Numbers


class Plan:
    """Its rows are windows of seq_len + 1 tokens, or padding where a sample is at or past `end`."""

    def __init__(self, order: AnyOrder, samples: Numbers, end: int) -> None:
        self._order, self._width = order, order.seq_len + 1
        self.real = int(np.count_nonzero(samples < end))
        self.parts, self.sequences = np.full((2, len(samples)), -1)
        self.parts[: self.real], self.sequences[: self.real] = order.draw(samples[: self.real])
        self._groups = by_part(self.parts[: self.real])
        self._shards = [part.split.shards for part in order.parts]
        self._dtype = self._shards[0].dtype
        for shards in (distinct := set(self._shards)):
            shards.sharers = len(distinct)
        self._stay_mapped = all(shards.stay_mapped for shards in distinct)
        found = [np.empty((5, 0), np.int64)]
        for part, rows in self._groups:
            owners, starts, sizes = order.parts[part].runs(self.sequences[rows])
            runs, *places = self._shards[part].places(starts, sizes)
            found.append(np.stack([rows[owners[runs]], np.full(len(runs), part), *places]))
        table = np.concatenate(found, axis=1)
        if len(self._groups) > 1:
            table = table[:, np.argsort(table[0].astype(np.min_scalar_type(len(samples))), kind="stable")]
        self._firsts, self._places = table[0].searchsorted(np.arange(len(samples) + 1)), table[1:]

    def ids(self, first: int, end: int) -> NDArray[Any]:
        """These rows, as a read-only matrix."""
        shards, maps = self._shards, [each.maps for each in self._shards]
        places = self._places[:, self._firsts[first] : self._firsts[end]].tolist()
        found = (
            (maps[part].get(number) or shards[part].map(number))[low:high]
            for part, number, low, high in zip(*places, strict=True)
        )
        # A view holds its file open.
        views: list[memoryview | bytes] = list(found if self._stay_mapped else map(bytes, found))
        if end > self.real:
            views.append(bytes((end - max(first, self.real)) * self._width * self._dtype.itemsize))
        return np.frombuffer(b"".join(views), self._dtype).reshape(end - first, self._width)

    def beginnings(self) -> tuple[Numbers, Numbers]:
        """Each document's first token, as a row and an offset. It comes from the index, never from an id."""
        found = [np.empty((2, 0), np.int64)]
        for part, rows in self._groups:
            owners, offsets = self._order.parts[part].beginnings(self.sequences[rows])
            found.append(np.stack([rows[owners], offsets]))
        rows, offsets = np.concatenate(found, axis=1)
        return rows, offsets


class Boundaries:
    """A plan's documents, counted over its rows of seq_len inputs, end to end."""

    def __init__(self, plan: Plan, seq_len: int, shift: int) -> None:
        rows, offsets = plan.beginnings()
        tokens, row_starts = rows * seq_len + offsets, np.arange(len(plan.parts) + 1) * seq_len
        self._seq_len = seq_len
        self._crossing = np.sort(tokens[(offsets >= shift) & (offsets < seq_len + shift)]) - shift
        # A row's first token is at position 0 too: it can see nothing before it.
        self._edges = np.sort(np.append(tokens[(offsets > 0) & (offsets < seq_len)], row_starts))
        self._lengths = np.diff(self._edges)
        self._offsets = (self._edges % seq_len).astype(np.min_scalar_type(seq_len))
        self._crossing_at: list[int] = self._crossing.searchsorted(row_starts).tolist()
        self._edges_at: list[int] = self._edges.searchsorted(row_starts).tolist()
        self._longest: list[int] = np.maximum.reduceat(self._lengths, self._edges_at[:-1]).tolist()

    def crossing(self, first: int, end: int) -> Numbers:
        """The labels of these rows that are a document's first token."""
        found: Numbers = self._crossing[self._crossing_at[first] : self._crossing_at[end]] - first * self._seq_len
        return found

    def edges(self, first: int, end: int) -> NDArray[np.int32]:
        edges: Numbers = self._edges[self._edges_at[first] : self._edges_at[end] + 1] - first * self._seq_len
        return edges.astype(np.int32)

    def longest(self, first: int, end: int) -> int:
        return max(self._longest[first:end])

    def positions(self, first: int, end: int) -> NDArray[Any]:
        """In the narrowest type that holds them."""
        own, kind = slice(self._edges_at[first], self._edges_at[end]), self._offsets.dtype
        ramp = _ramp(end - first, self._seq_len, kind)
        positions: NDArray[Any] = ramp - self._offsets[own].repeat(self._lengths[own])
        return positions


@lru_cache(maxsize=8)
def _ramp(rows: int, seq_len: int, kind: np.dtype[Any]) -> NDArray[Any]:
    return np.tile(np.arange(seq_len, dtype=kind), rows)
