"""Where many batches' tokens and documents lie, worked out at once: a lookup costs far more than what it finds."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenloom.loader.mixed_order import AnyOrder, by_part
from tokenloom.storage.contents import Runs
from tokenloom.storage.shards import Numbers


class _Group(NamedTuple):
    part: int
    rows: Numbers
    runs: Runs


class Plan:
    """Its rows are windows of seq_len + 1 tokens. Padding fills a packed one, and any at or past the sample `end`."""

    def __init__(self, order: AnyOrder, samples: Numbers, end: int) -> None:
        self._order, self.width = order, order.seq_len + 1
        real = int(np.count_nonzero(samples < end))
        self.parts, self.sequences = np.full((2, len(samples)), -1)
        self.parts[:real], self.sequences[:real] = order.draw(samples[:real])
        self._shards = [part.split.shards for part in order.parts]
        self._dtype = self._shards[0].dtype
        for shards in (distinct := set(self._shards)):
            shards.sharers = len(distinct)
        self._stay_mapped = all(shards.stay_mapped for shards in distinct)
        self._padding = {0: memoryview(bytes(self.width * self._dtype.itemsize))}  # read like one more part's shard
        self._groups = [
            _Group(part, rows, order.parts[part].runs(self.sequences[rows]))
            for part, rows in by_part(self.parts[:real])
        ]
        found, self._filled = [], np.zeros(len(samples), np.int64)
        for part, rows, (owners, starts, sizes) in self._groups:
            runs, *places = self._shards[part].places(starts, sizes)
            found.append(np.stack([rows[owners[runs]], np.full(len(runs), part), *places]))
            self._filled[rows] = np.bincount(owners, sizes)
        if len(short := np.flatnonzero(self._filled < self.width)):
            sizes, zeros = (self.width - self._filled[short]) * self._dtype.itemsize, np.zeros_like(short)
            found.append(np.stack([short, zeros - 1, zeros, zeros, sizes]))
        table = np.concatenate(found, axis=1)
        if len(found) > 1:
            table = table[:, np.argsort(table[0].astype(np.min_scalar_type(len(samples))), kind="stable")]
        self._firsts, self._places = table[0].searchsorted(np.arange(len(samples) + 1)), table[1:]

    def ids(self, first: int, end: int) -> NDArray[Any]:
        """These rows, as a read-only matrix."""
        shards, maps = self._shards, [*(each.maps for each in self._shards), self._padding]
        places = self._places[:, self._firsts[first] : self._firsts[end]].tolist()
        views = (
            (maps[part].get(number) or shards[part].map(number))[low:high]
            for part, number, low, high in zip(*places, strict=True)
        )
        data = b"".join(views if self._stay_mapped else map(bytes, views))  # a view holds its file open
        return np.frombuffer(data, self._dtype).reshape(end - first, self.width)

    def beginnings(self) -> tuple[Numbers, Numbers]:
        """Each document's first token, as a row and an offset. It comes from the index, never from an id."""
        found = [np.empty((2, 0), np.int64)]
        for part, rows, runs in self._groups:
            if (order := self._order.parts[part]).is_packed:  # the padding counts as one more
                found += [np.stack([rows[runs.owners], _offsets(runs)]), np.stack([rows, self._filled[rows]])]
            else:
                owners, offsets = order.split.beginnings(order.starts(self.sequences[rows]), self.width)
                found.append(np.stack([rows[owners], offsets]))
        rows, offsets = np.concatenate(found, axis=1)
        return rows, offsets

    def untrained(self) -> tuple[Numbers, Numbers, Numbers]:
        """The stretches of padding, and of tokens outside a mask: each one's row, start and end."""
        short = np.flatnonzero(self._filled < self.width)
        found = [np.stack([short, self._filled[short], np.full(len(short), self.width)])]
        for part, rows, runs in self._groups:
            if self._shards[part].have_masks:
                own, starts, ends = self._shards[part].untrained(runs.starts, runs.sizes)
                offsets = _offsets(runs)[own]
                found.append(np.stack([rows[runs.owners[own]], starts + offsets, ends + offsets]))
        rows, starts, ends = np.concatenate(found, axis=1)
        return rows, starts, ends


def _offsets(runs: Runs) -> Numbers:
    """Of each run within its row."""
    before = np.cumsum(runs.sizes) - runs.sizes
    offsets: Numbers = before - before[np.flatnonzero(np.diff(runs.owners, prepend=-1))][runs.owners]
    return offsets


class Untrained:
    """The labels that padding and masks leave out, counted over a plan's rows of seq_len, end to end."""

    def __init__(self, plan: Plan, shift: int) -> None:
        (rows, *stretches), self._seq_len = plan.untrained(), plan.width - 1
        starts, ends = (rows * self._seq_len + np.clip(each - shift, 0, self._seq_len) for each in stretches)
        self._starts, self._ends = np.sort(starts[starts < ends]), np.sort(ends[starts < ends])
        self._at: list[int] = self._starts.searchsorted(np.arange(len(plan.parts) + 1) * self._seq_len).tolist()

    def within(self, first: int, end: int) -> tuple[Numbers, Numbers] | None:
        """Of these rows: the stretches' starts and ends, if there are any."""
        own, base = slice(self._at[first], self._at[end]), first * self._seq_len
        return (self._starts[own] - base, self._ends[own] - base) if own.start < own.stop else None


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
        lengths = self._lengths[self._edges_at[first] : self._edges_at[end]].tolist()
        return np.frombuffer(b"".join(map(_ramps(self._seq_len), lengths)), np.min_scalar_type(self._seq_len))


@lru_cache(maxsize=8)
def _ramps(seq_len: int) -> Callable[[int], memoryview]:
    """The positions of a document of any length. Joining these is several times as fast as numpy's `repeat`."""
    ramp = np.arange(seq_len, dtype=np.min_scalar_type(seq_len)).data
    return lru_cache(maxsize=1 << 14)(lambda length: ramp[:length])
