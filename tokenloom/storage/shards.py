"""A split's token files, mapped a few at a time."""

import mmap
import os
import resource
import threading
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenloom.errors import TokenloomError
from tokenloom.storage.artifacts import File
from tokenloom.storage.node import Node

Numbers = NDArray[np.int64]

_INDEX_BYTES = 256 << 20  # of document starts kept in memory


class Shard(NamedTuple):
    """One file of a split's ids, with its index and its mask."""

    ids: File
    documents_file: File | None
    tokens: int
    documents: int  # that start in it
    skip: int  # tokens of its first document that lie in earlier shards
    mask: File | None = None


class Shards:
    """A split's shards, read as one long row of ids. Tokens are counted from the start of the whole split."""

    def __init__(self, node: Node, shards: list[Shard], dtype: str) -> None:
        self.node, self.all = node, shards
        self.dtype = np.dtype(dtype).newbyteorder("<")
        self.starts = np.cumsum([0, *(shard.tokens for shard in shards)], dtype=np.int64)
        self.is_fetched = node.through_cache
        self.maps: dict[int, memoryview] = {}  # those that are open
        self._document_starts: dict[int, Numbers] = {}
        self._flips: dict[int, Numbers] = {}
        self._fetcher: threading.Thread | None = None
        self._due = -1
        self.sharers = 1  # of the process's open files: the splits that are mixed with this one

    def __reduce__(self) -> tuple[Any, ...]:
        return Shards, (self.node, self.all, self.dtype.name)

    def overlapping(self, start: int, end: int) -> range:
        if start >= end:
            return range(0)
        return range(int(self.starts.searchsorted(start, "right")) - 1, int(self.starts.searchsorted(end)))

    def read(self, start: int, end: int) -> NDArray[Any]:
        ids = np.empty(end - start, self.dtype)
        for number in self.overlapping(start, end):
            base = int(self.starts[number])
            low = max(start, base)
            high = min(end, int(self.starts[number + 1]))
            offset = (low - base) * self.dtype.itemsize
            ids[low - start : high - start] = np.frombuffer(self.map(number), self.dtype, high - low, offset)
        return ids

    def places(self, starts: Numbers, sizes: Numbers) -> tuple[Numbers, Numbers, Numbers, Numbers]:
        """Runs of tokens, cut where shards end: each part's run, its shard, and where its bytes start and end."""
        runs, numbers = self._shards_of(starts, starts + sizes)
        base = self.starts[numbers]
        low = np.maximum(starts[runs], base)
        high = np.minimum((starts + sizes)[runs], self.starts[numbers + 1])
        return runs, numbers, (low - base) * self.dtype.itemsize, (high - base) * self.dtype.itemsize

    def _shards_of(self, starts: Numbers, ends: Numbers) -> tuple[Numbers, Numbers]:
        """Each shard that each range of tokens overlaps, as the range's number and the shard's."""
        return ranges(self.starts.searchsorted(starts, "right") - 1, self.starts.searchsorted(ends))

    def index(self, number: int, names: Iterable[str]) -> dict[str, NDArray[Any]]:
        from tokenloom.storage.tables import parse_columns

        file = self.all[number].documents_file
        return parse_columns(self.node.read(file), sorted(names)) if file else {}

    def document_starts(self, number: int, lengths: NDArray[Any]) -> Numbers:
        """Where each document of a shard's index starts in the split. The first may start before the shard."""
        starts: Numbers = np.cumsum(lengths, dtype=np.int64) - lengths
        starts += int(self.starts[number]) - self.all[number].skip
        return starts

    def beginnings(self, starts: Numbers, length: int) -> tuple[Numbers, Numbers]:
        """Each document's first token within these windows, as a window's number and an offset, in no set order."""
        windows, numbers = self._shards_of(starts, starts + length)
        order = np.argsort(np.maximum(starts[windows], self.starts[numbers]))  # by shard, and in order within each
        shards, firsts = np.unique(numbers[order], return_index=True)
        found = [np.empty((2, 0), np.int64)]
        for number, group in zip(shards.tolist(), np.split(windows[order], firsts)[1:], strict=True):
            own = self._begun_in(number)
            lows = starts[group]
            member, at = ranges(own.searchsorted(lows), own.searchsorted(lows + length))
            found.append(np.stack([group[member], own[at] - lows[member]]))
        windows, offsets = np.concatenate(found, axis=1)
        return windows, offsets

    @property
    def have_masks(self) -> bool:
        return bool(self.all and self.all[0].mask)

    def untrained(self, starts: Numbers, sizes: Numbers) -> tuple[Numbers, Numbers, Numbers]:
        """The stretches of these runs of tokens that have no loss: each one's run, and its start and end there."""
        if not self.have_masks:
            nothing = np.empty(0, np.int64)
            return nothing, nothing, nothing
        found = [np.empty((3, 0), np.int64)]
        runs, numbers = self._shards_of(starts, starts + sizes)
        order = np.argsort(numbers, kind="stable")
        shards, firsts = np.unique(numbers[order], return_index=True)
        for number, own in zip(shards.tolist(), np.split(runs[order], firsts)[1:], strict=True):
            flips = self._flips_in(number)
            lows = starts[own]
            highs = starts[own] + sizes[own]
            member, at = ranges(flips.searchsorted(lows, "right") // 2, (flips.searchsorted(highs) + 1) // 2)
            low = np.maximum(flips[2 * at], lows[member])
            high = np.minimum(flips[2 * at + 1], highs[member])
            found.append(np.stack([own[member], low - lows[member], high - lows[member]]))
        owners, lows, highs = np.concatenate(found, axis=1)
        return owners, lows, highs

    def _flips_in(self, number: int) -> Numbers:
        """Where each untrained stretch starts and ends, in the split."""
        if (flips := self._flips.get(number)) is None:
            file = self.all[number].mask
            listed = np.frombuffer(self.node.read(file) if file else b"", "<i8")
            flips = listed[: len(listed) // 2 * 2] + self.starts[number]
            _keep(self._flips, number, flips, max(2, _INDEX_BYTES // max(1, flips.nbytes)))
        return flips

    def unmap(self) -> None:
        """Close the maps, for a reader that comes back to nothing: mapped pages count as the process's memory."""
        self.maps.clear()

    def fit_in_cache(self) -> bool:
        return not self.is_fetched or int(self.starts[-1]) * self.dtype.itemsize <= self.node.cache.cap

    def due(self, period: int) -> bool:
        """Whether it is time to look ahead again: once in each period, when the last fetches are done."""
        if period == self._due or (self._fetcher and self._fetcher.is_alive()):
            return False
        self._due = period
        return True

    def fetch_ahead(self, starts: Numbers) -> None:
        """Begin to fetch the shards that hold these tokens into the cache, on another thread."""
        holders = self.starts.searchsorted(starts, "right") - 1
        numbers = list(dict.fromkeys(holders.tolist()))[: self._most_open]
        files = [self.all[number].ids for number in numbers if number not in self.maps]

        def fetch() -> None:
            with suppress(TokenloomError, OSError, RuntimeError):  # the read that needs the shard will say why
                for file in files:
                    os.close(self.node.open(file))

        self._fetcher = threading.Thread(target=fetch, daemon=True)
        self._fetcher.start()

    @property
    def _most_open(self) -> int:
        return max(2, self._most_alone // self.sharers)

    @property
    def stay_mapped(self) -> bool:
        return len(self.all) <= self._most_open

    @cached_property
    def _most_alone(self) -> int:
        """How many maps may be open, if no other split is mixed with this one.

        Each map holds a file descriptor, and keeps the disk space of a shard that the cache has evicted.
        """
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        most = min(512, descriptors // 8) if descriptors > 0 else 512
        if not self.fit_in_cache():
            most = min(most, self.node.cache.cap // self.all[0].ids.size // 2)
        return max(2, most)

    def _begun_in(self, number: int) -> Numbers:
        """Where each document that begins in a shard starts in the split."""
        if (starts := self._document_starts.get(number)) is None:
            starts = self.document_starts(number, self.index(number, ["length"])["length"])
            _keep(self._document_starts, number, starts, max(2, _INDEX_BYTES // starts.nbytes))
        return starts[1:] if self.all[number].skip else starts

    def map(self, number: int) -> memoryview:
        if not (mapped := self.maps.get(number)):
            descriptor = self.node.open(self.all[number].ids)
            try:
                mapped = memoryview(mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ))
            finally:
                os.close(descriptor)
            _keep(self.maps, number, mapped, self._most_open)
        return mapped


def ranges(lows: Numbers, highs: Numbers) -> tuple[Numbers, Numbers]:
    """Every number in each range [low, high), after the number of its range."""
    counts = highs - lows
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) + (highs - np.cumsum(counts))[owners]


def _keep(kept: dict[int, Any], number: int, value: Any, most: int) -> None:
    """Keep a value, and drop the oldest if there are too many. It takes no lock, which a fork could inherit held."""
    kept[number] = value
    if len(kept) > most:
        kept.pop(next(iter(kept.copy())), None)


def flags(starts: Numbers, ends: Numbers, size: int) -> NDArray[np.bool_]:
    """True within the stretches, which are in order and do not overlap."""
    runs = np.diff(np.stack([starts, ends], axis=1).ravel(), prepend=0, append=size)
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs)
