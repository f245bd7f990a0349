"""Where many batches' tokens and documents lie, worked out at once: a lookup costs far more than what it finds."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenloom.loader.mixed_order import AnyOrder, by_part
from tokenloom.storage.contents import Runs
from tokenloom.storage.shards import Numbers, Shards

_PADDING = 0  # the number of the file that padding is cut from


class _Group(NamedTuple):
    """The rows of a plan that one part gives, and where their tokens lie in its split."""

    part: int
    rows: Numbers
    runs: Runs


class _Unmapped:
    """A shard that is mapped when it is read, which may fetch it. It gives copies: a view holds its file open."""

    def __init__(self, shards: Shards, number: int) -> None:
        self._shards, self._number = shards, number

    def __getitem__(self, span: slice) -> bytes:
        return bytes(self._shards.map(self._number)[span])


class Plan:
    """The rows of some samples, each a window of seq_len + 1 tokens, as cuts of bytes from the shards.

    Padding fills up a packed row, and is the whole of each row at or past the sample `end`.
    """

    def __init__(self, order: AnyOrder, samples: Numbers, end: int) -> None:
        self._order = order
        self.width = order.seq_len + 1
        real = int(np.count_nonzero(samples < end))
        self.parts, self.sequences = np.full((2, len(samples)), -1)
        self.parts[:real], self.sequences[:real] = order.draw(samples[:real])
        self._shards = [part.split.shards for part in order.parts]
        self._dtype = self._shards[0].dtype
        self._groups = []
        self._filled = np.zeros(len(samples), np.int64)  # each row's tokens, before any padding
        for part, rows in by_part(self.parts[:real]):
            runs = order.parts[part].runs(self.sequences[rows])
            self._groups.append(_Group(part, rows, runs))
            self._filled[rows] = np.bincount(runs.owners, runs.sizes)
        self._padded = np.flatnonzero(self._filled < self.width)
        rows, file_numbers, self._lows, self._highs = self._cuts()
        self._first_cuts = _firsts(rows, len(samples))
        self._files = self._files_of(file_numbers)
        # Whole rows of one file are copied in one call, which takes half the time of cutting them out one by one.
        self._windows = None
        if len(rows) == len(samples) and not np.ptp(file_numbers) and isinstance(self._files[0], memoryview):
            self._windows = _windows_in(self._files[0], self.width * self._dtype.itemsize)

    def _cuts(self) -> list[Numbers]:
        """Each cut's row, file, first byte and end, in order of row. The parts' files are numbered in turn, from 1."""
        found = []
        for part, rows, runs in self._groups:
            own, shards, lows, highs = self._shards[part].places(runs.starts, runs.sizes)
            found.append([rows[runs.owners[own]], 1 + shards * len(self._shards) + part, lows, highs])
        if len(self._padded):
            sizes = (self.width - self._filled[self._padded]) * self._dtype.itemsize
            found.append([self._padded, np.full_like(sizes, _PADDING), np.zeros_like(sizes), sizes])
        if len(found) == 1:
            return found[0]
        columns = [np.concatenate(column) for column in zip(*found, strict=True)]
        narrow_rows = columns[0].astype(np.min_scalar_type(len(self.parts)))  # so that it is a radix sort
        by_row = np.argsort(narrow_rows, kind="stable")
        return [column[by_row] for column in columns]

    def _files_of(self, numbers: Numbers) -> list[memoryview | _Unmapped]:
        """The file that each of these numbers stands for. A plan holds a shard's map only if all may stay mapped."""
        distinct = set(self._shards)
        for shards in distinct:
            shards.sharers = len(distinct)
        stay_mapped = all(shards.stay_mapped for shards in distinct)
        uses = np.bincount(numbers)
        files = np.empty(len(uses), object)
        for number in np.flatnonzero(uses).tolist():
            if number == _PADDING:
                files[number] = memoryview(bytes(self.width * self._dtype.itemsize))
            else:
                shard, part = divmod(number - 1, len(self._shards))
                shards = self._shards[part]
                files[number] = (stay_mapped and shards.maps.get(shard)) or _Unmapped(shards, shard)
        found: list[memoryview | _Unmapped] = files[numbers].tolist()
        return found

    def ids(self, first: int, end: int) -> NDArray[Any]:
        """The ids of these rows, as a matrix that is only to be read."""
        if self._windows is not None:
            return self._windows[self._lows[first:end]].view(self._dtype).reshape(-1, self.width)
        own = slice(self._first_cuts[first], self._first_cuts[end])
        cuts = zip(self._files[own], self._lows[own].tolist(), self._highs[own].tolist(), strict=True)
        data = b"".join([file[low:high] for file, low, high in cuts])
        return np.ndarray((end - first, self.width), self._dtype, data)

    def beginnings(self) -> tuple[Numbers, Numbers]:
        """Each document's first token, as a row and an offset. It comes from the index, never from an id."""
        found = [np.empty((2, 0), np.int64)]
        for part, rows, runs in self._groups:
            order = self._order.parts[part]
            if order.is_packed:
                found.append(np.stack([rows[runs.owners], _offsets(runs)]))
                found.append(np.stack([rows, self._filled[rows]]))  # the padding counts as one more document
            else:
                owners, offsets = order.split.beginnings(order.starts(self.sequences[rows]), self.width)
                found.append(np.stack([rows[owners], offsets]))
        rows, offsets = np.concatenate(found, axis=1)
        return rows, offsets

    def untrained(self) -> tuple[Numbers, Numbers, Numbers]:
        """The stretches of padding, and of tokens outside a mask: each one's row, start and end."""
        found = [np.stack([self._padded, self._filled[self._padded], np.full_like(self._padded, self.width)])]
        for part, rows, runs in self._groups:
            if self._shards[part].have_masks:
                own, starts, ends = self._shards[part].untrained(runs.starts, runs.sizes)
                offsets = _offsets(runs)[own]
                found.append(np.stack([rows[runs.owners[own]], starts + offsets, ends + offsets]))
        rows, starts, ends = np.concatenate(found, axis=1)
        return rows, starts, ends


def _windows_in(file: memoryview, size: int) -> NDArray[np.void]:
    """A view of a file whose item n is the `size` bytes from byte n on."""
    return np.ndarray(len(file) - size + 1, f"V{size}", file, strides=(1,))


def _firsts(rows: Numbers, count: int) -> Numbers:
    """Where each row begins among things that are in order of row, and then where the last one ends."""
    return np.append(0, np.bincount(rows, minlength=count).cumsum())


def _offsets(runs: Runs) -> Numbers:
    """Where each run begins within its row."""
    before = np.cumsum(runs.sizes) - runs.sizes
    offsets: Numbers = before - before[np.flatnonzero(np.diff(runs.owners, prepend=-1))][runs.owners]
    return offsets


class Untrained:
    """The labels that padding and masks leave out, counted over a plan's rows of seq_len, end to end."""

    def __init__(self, plan: Plan, shift: int) -> None:
        self._seq_len = seq_len = plan.width - 1
        rows, starts, ends = plan.untrained()
        starts = rows * seq_len + np.clip(starts - shift, 0, seq_len)
        ends = rows * seq_len + np.clip(ends - shift, 0, seq_len)
        has_labels = starts < ends
        self._starts = np.sort(starts[has_labels])
        self._ends = np.sort(ends[has_labels])
        self._at = _firsts(rows[has_labels], len(plan.parts))

    def within(self, first: int, end: int) -> tuple[Numbers, Numbers] | None:
        """The starts and ends of the stretches in these rows, counted from the first row, if there are any."""
        if not len(self._starts) or self._at[first] == self._at[end]:
            return None
        own = slice(self._at[first], self._at[end])
        base = first * self._seq_len
        return self._starts[own] - base, self._ends[own] - base


class Boundaries:
    """Where a plan's documents begin, counted over its rows of seq_len inputs, end to end."""

    def __init__(self, plan: Plan, batch_size: int, shift: int, dtype: np.dtype[Any]) -> None:
        self._seq_len = seq_len = plan.width - 1
        self._dtype = dtype  # of the positions
        count = len(plan.parts)
        rows, offsets = plan.beginnings()
        tokens = rows * seq_len + offsets
        is_label = (offsets >= shift) & (offsets < seq_len + shift)
        self._crossing = np.sort(tokens[is_label]) - shift
        self._crossing_at = _firsts(rows[is_label], count)
        # A row's first token is at position 0 too: it can see nothing before it.
        is_inside = (offsets > 0) & (offsets < seq_len)
        self._edges = np.sort(np.append(tokens[is_inside], np.arange(count + 1) * seq_len))
        self._edges_at = _firsts(rows[is_inside], count) + np.arange(count + 1)
        lengths = np.diff(self._edges)
        self._ramps = _ramps(seq_len, dtype).of(lengths)
        longest = np.maximum.reduceat(lengths, self._edges_at[:-1:batch_size]).tolist()
        self.longest: dict[int, int] = dict(zip(range(0, count, batch_size), longest, strict=True))  # by first row

    def crossing(self, first: int, end: int) -> Numbers:
        """The labels of these rows that are a document's first token."""
        found: Numbers = self._crossing[self._crossing_at[first] : self._crossing_at[end]] - first * self._seq_len
        return found

    def edges(self, first: int, end: int) -> NDArray[np.int32]:
        """The `cu_seqlens` of these rows."""
        edges: Numbers = self._edges[self._edges_at[first] : self._edges_at[end] + 1] - first * self._seq_len
        return edges.astype(np.int32)

    def positions(self, first: int, end: int) -> NDArray[Any]:
        """The `position_ids` of these rows."""
        joined = bytearray().join(self._ramps[self._edges_at[first] : self._edges_at[end]])
        return np.frombuffer(joined, self._dtype).reshape(end - first, self._seq_len)


class _Ramps:
    """The positions of a document of any length. Joining these is several times as fast as numpy's `repeat`."""

    def __init__(self, seq_len: int, dtype: np.dtype[Any]) -> None:
        self._whole = np.arange(seq_len, dtype=dtype).data
        self._views = np.empty(seq_len + 1, object)  # by length
        self._is_made = np.zeros(seq_len + 1, bool)

    def of(self, lengths: Numbers) -> list[memoryview]:
        for length in set(lengths[~self._is_made[lengths]].tolist()):
            self._views[length] = self._whole[:length]
            self._is_made[length] = True
        found: list[memoryview] = self._views[lengths].tolist()
        return found


_ramps = lru_cache(maxsize=8)(_Ramps)
