"""Where many batches' tokens and documents lie, worked out at once: a lookup costs far more than what it finds."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenloom.loader.mixed_order import AnyOrder, by_part
from tokenloom.storage.contents import Runs
from tokenloom.storage.shards import Numbers, Shards


class _Group(NamedTuple):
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
        self._firsts, self._places = _firsts(table[0], len(samples)), table[3:]
        self._files = self._files_of(table[1], table[2])

    def _files_of(self, parts: Numbers, numbers: Numbers) -> list[memoryview | _Unmapped]:
        """What each run of bytes is cut from. Part -1 is padding."""
        keys, which = np.unique(np.where(parts < 0, -1, numbers * len(self._shards) + parts), return_inverse=True)
        files = np.empty(len(keys), object)
        for at, key in enumerate(keys.tolist()):
            number, part = divmod(key, len(self._shards))
            if key < 0:
                files[at] = memoryview(bytes(self.width * self._dtype.itemsize))
            else:
                shards = self._shards[part]
                files[at] = (self._stay_mapped and shards.maps.get(number)) or _Unmapped(shards, number)
        found: list[memoryview | _Unmapped] = files[which].tolist()
        return found

    def ids(self, first: int, end: int) -> NDArray[Any]:
        """These rows, as a read-only matrix."""
        own = slice(self._firsts[first], self._firsts[end])
        places = zip(self._files[own], *self._places[:, own].tolist(), strict=True)
        data = b"".join([file[low:high] for file, low, high in places])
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


def _firsts(rows: Numbers, count: int) -> Numbers:
    """Where each row begins among things that are in order of row, and then where the last one ends."""
    return np.append(0, np.bincount(rows, minlength=count).cumsum())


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
        self._at = _firsts(rows[starts < ends], len(plan.parts))

    def within(self, first: int, end: int) -> tuple[Numbers, Numbers] | None:
        """Of these rows: the stretches' starts and ends, if there are any."""
        own, base = slice(self._at[first], self._at[end]), first * self._seq_len
        return (self._starts[own] - base, self._ends[own] - base) if own.start < own.stop else None


class Boundaries:
    """A plan's documents, counted over its rows of seq_len inputs, end to end."""

    def __init__(self, plan: Plan, batch_size: int, shift: int, dtype: np.dtype[Any]) -> None:
        (rows, offsets), count, seq_len = plan.beginnings(), len(plan.parts), plan.width - 1
        tokens, self._seq_len, self._dtype = rows * seq_len + offsets, seq_len, dtype
        labelled, inside = (offsets >= shift) & (offsets < seq_len + shift), (offsets > 0) & (offsets < seq_len)
        self._crossing, self._crossing_at = np.sort(tokens[labelled]) - shift, _firsts(rows[labelled], count)
        # A row's first token is at position 0 too: it can see nothing before it.
        self._edges = np.sort(np.append(tokens[inside], np.arange(count + 1) * seq_len))
        self._edges_at = _firsts(rows[inside], count) + np.arange(count + 1)
        lengths = np.diff(self._edges)
        self._ramps = _ramps(seq_len, dtype).of(lengths)
        longest = np.maximum.reduceat(lengths, self._edges_at[:-1:batch_size]).tolist()
        self.longest: dict[int, int] = dict(zip(range(0, count, batch_size), longest, strict=True))  # by first row

    def crossing(self, first: int, end: int) -> Numbers:
        """The labels of these rows that are a document's first token."""
        found: Numbers = self._crossing[self._crossing_at[first] : self._crossing_at[end]] - first * self._seq_len
        return found

    def edges(self, first: int, end: int) -> NDArray[np.int32]:
        edges: Numbers = self._edges[self._edges_at[first] : self._edges_at[end] + 1] - first * self._seq_len
        return edges.astype(np.int32)

    def positions(self, first: int, end: int) -> NDArray[Any]:
        joined = bytearray().join(self._ramps[self._edges_at[first] : self._edges_at[end]])
        return np.frombuffer(joined, self._dtype).reshape(end - first, self._seq_len)


class _Ramps:
    """The positions of a document of any length. Joining these is several times as fast as numpy's `repeat`."""

    def __init__(self, seq_len: int, dtype: np.dtype[Any]) -> None:
        self._whole = np.arange(seq_len, dtype=dtype).data
        self._views, self._made = np.empty(seq_len + 1, object), np.zeros(seq_len + 1, bool)

    def of(self, lengths: Numbers) -> list[memoryview]:
        for length in set(lengths[~self._made[lengths]].tolist()):
            self._views[length], self._made[length] = self._whole[:length], True
        found: list[memoryview] = self._views[lengths].tolist()
        return found


_ramps = lru_cache(maxsize=8)(_Ramps)
