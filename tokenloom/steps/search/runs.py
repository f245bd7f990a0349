"""Runs: entries sorted by a 64-bit key, in shards that each have a range of the keys.

Beside its entries a shard stores fences, the key of every 512th, so that any range of keys is one ranged read.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenloom.steps import search
from tokenloom.steps.step import Job
from tokenloom.storage.artifacts import Artifact, Draft
from tokenloom.storage.files import Files
from tokenloom.storage.rows import RowRange, Rows, consecutive, read_rows, resealed, row_type, write_rows
from tokenloom.storage.store import Record

JOB_ENTRIES = 1 << 20  # about how many a job holds at once
FAN_IN = 32  # the most runs that a job reads side by side
BLOCK = 512  # entries from one fence to the next
_SKIPPED_BLOCKS = 32  # a shorter gap costs less to read than another request does
_PROBED_AT_ONCE = 1 << 17  # entries

_ENTRIES, _FENCES = "entries.rows", "fences.rows"
_FENCE = row_type(key="<u8")

Keys = NDArray[np.uint64]

_known_fences: dict[str, Keys] = {}


class KeyRange(NamedTuple):
    first: int
    last: int

    def split(self, count: int) -> list["KeyRange"]:
        """Split it into equal parts. Keys are hashes, so the parts have about as many each."""
        width = self.last + 1 - self.first
        edges = [self.first + width * number // count for number in range(count + 1)]
        return [KeyRange(start, end - 1) for start, end in pairwise(edges)]


ALL_KEYS = KeyRange(0, 2**64 - 1)


class Shard(NamedTuple):
    """All that a worker needs to read one shard of a run."""

    keys: KeyRange
    size: int
    entries: str  # a path
    fences: str


class Run:
    """The flow's view of a run: the artifacts of its shards, in the order of their ranges."""

    def __init__(self, artifacts: Sequence[Artifact], ranges: Sequence[KeyRange] = (ALL_KEYS,)) -> None:
        self._artifacts, self._ranges = artifacts, ranges
        self._firsts = [each.first for each in ranges]
        self.size: int = sum(each.meta["entries"] for each in artifacts)

    def within(self, keys: KeyRange) -> Iterator[tuple[Artifact, Shard]]:
        """The shards that may have any of these keys."""
        start = max(0, bisect_right(self._firsts, keys.first) - 1)
        for number in range(start, bisect_right(self._firsts, keys.last)):
            artifact = self._artifacts[number]
            if size := artifact.meta["entries"]:
                paths = artifact.files[_ENTRIES].path, artifact.files[_FENCES].path
                yield artifact, Shard(self._ranges[number], size, *paths)


def shards_of(runs: Sequence[Run], keys: KeyRange = ALL_KEYS) -> tuple[list[Artifact], list[list[Shard]]]:
    """For a job that reads a range of some runs: its inputs, and each run's shards."""
    found = [list(run.within(keys)) for run in runs]
    artifacts = [artifact for pairs in found for artifact, _ in pairs]
    return artifacts, [[shard for _, shard in pairs] for pairs in found]


def ranges_for(entries: int, keys: KeyRange = ALL_KEYS) -> list[KeyRange]:
    """One range for each job that so many entries need."""
    return keys.split(max(1, -(-entries // JOB_ENTRIES)))


def by_key(entries: Rows) -> Rows:
    """Sorted, with equal keys in the order that they had."""
    return entries.take(np.argsort(entries["key"], kind="stable"))


def joined(parts: Iterable[Rows], kind: Any) -> Rows:
    """The parts, end to end. numpy joins plain bytes several times faster than records."""
    plain = np.dtype((np.void, kind.itemsize))
    whole: Rows = np.concatenate([np.empty(0, plain), *(part.view(plain) for part in parts)]).view(kind)
    return whole


def starts_a_key(keys: Keys) -> NDArray[np.bool_]:
    """Which of some sorted keys differ from the one before."""
    starts = np.ones(len(keys), np.bool_)
    starts[1:] = keys[1:] != keys[:-1]
    return starts


def write(draft: Draft, chunks: Iterable[Rows]) -> Record:
    """A shard, from sorted entries."""
    size, fences = 0, [np.empty(0, np.uint64)]
    with draft.open(_ENTRIES) as writer:
        for chunk in filter(len, chunks):
            fences.append(chunk["key"][-size % BLOCK :: BLOCK].copy())
            writer.write(resealed(chunk, size))
            size += len(chunk)
    write_rows(draft, _FENCES, _FENCE, {"key": np.concatenate(fences)})
    return {"entries": size}


def scan(files: Files, runs: Sequence[Sequence[Shard]], keys: KeyRange, kind: Any) -> Iterator[Rows]:
    """The runs' entries in a range, sorted, with equal keys in the order of the runs.

    They come as one chunk, unless a key is so common that the range has far more than its share.
    """
    spans = [[_span(files, shard, keys) for shard in shards] for shards in runs]
    sizes = [sum(span.end - span.start for span in own) for own in spans]
    parts = max(1, round(sum(sizes) / JOB_ENTRIES))
    unread = [_slices(own, -(-size // parts)) for own, size in zip(spans, sizes, strict=True)]
    held = [np.empty(0, kind) for _ in runs]
    while any(unread) or any(map(len, held)):
        for number, slices in enumerate(unread):
            while slices and not len(held[number]):
                held[number] = _inside(read_rows(files, slices.pop(0), kind), keys)

        # Whatever sorts after the last that is held of an unfinished run must wait for more of that run.
        frontiers = [(int(held[number]["key"][-1]), number) for number, slices in enumerate(unread) if slices]
        last_key, last_run = min(frontiers, default=(keys.last, len(runs)))
        ready = []
        for number, entries in enumerate(held):
            count = int(entries["key"].searchsorted(np.uint64(last_key), "right" if number <= last_run else "left"))
            ready.append(entries[:count])
            held[number] = entries[count:].copy()
        chunk = joined(ready, kind)
        del ready, entries
        chunk = by_key(chunk)
        yield chunk


def probe(files: Files, runs: Sequence[Sequence[Shard]], wanted: Keys, kind: Any) -> Rows:
    """The runs' entries that have any of some sorted keys, in the order of `scan`. Only their blocks are read."""
    found = []
    for shard in (shard for shards in runs for shard in shards):
        start = wanted.searchsorted(np.uint64(shard.keys.first), "left")
        end = wanted.searchsorted(np.uint64(shard.keys.last), "right")
        if not len(own := wanted[start:end]):
            continue
        for spans in _slices(_blocks(files, shard, own), _PROBED_AT_ONCE):
            entries = read_rows(files, spans, kind)
            keys = entries["key"].copy()
            starts, ends = keys.searchsorted(own, "left"), keys.searchsorted(own, "right")
            found.append(entries.take(consecutive(starts, ends - starts)))
    return by_key(joined(found, kind))


def _fences(files: Files, shard: Shard) -> Keys:
    """A shard's fences.

    A worker keeps them, because its next jobs read other ranges of the same shards. A path names its content.
    """
    if (fences := _known_fences.get(shard.fences)) is None:
        fences = read_rows(files, [RowRange(shard.fences, 0, -(-shard.size // BLOCK))], _FENCE)["key"].copy()
        if len(_known_fences) >= 4 * FAN_IN:
            _known_fences.clear()
        _known_fences[shard.fences] = fences
    return fences


def _span(files: Files, shard: Shard, keys: KeyRange) -> RowRange:
    """The blocks that may have keys of a range."""
    if shard.size <= BLOCK or (keys.first <= shard.keys.first and shard.keys.last <= keys.last):
        return RowRange(shard.entries, 0, shard.size)
    fences = _fences(files, shard)
    start = max(0, int(fences.searchsorted(np.uint64(keys.first), "left")) - 1)
    end = int(fences.searchsorted(np.uint64(keys.last), "right"))
    return RowRange(shard.entries, start * BLOCK, min(end * BLOCK, shard.size))


def _blocks(files: Files, shard: Shard, wanted: Keys) -> list[RowRange]:
    """The blocks that may have any of some keys, with neighbours as one range."""
    if shard.size <= BLOCK * _SKIPPED_BLOCKS:
        return [RowRange(shard.entries, 0, shard.size)]
    fences = _fences(files, shard)
    starts = np.maximum(fences.searchsorted(wanted, "left") - 1, 0)
    ends = fences.searchsorted(wanted, "right")
    gaps = starts[1:] - ends[:-1] > _SKIPPED_BLOCKS
    pairs = zip(starts[np.append(True, gaps)].tolist(), ends[np.append(gaps, True)].tolist(), strict=True)
    return [RowRange(shard.entries, start * BLOCK, min(end * BLOCK, shard.size)) for start, end in pairs]


def _slices(spans: list[RowRange], most: int) -> list[list[RowRange]]:
    """Spans, cut into reads of so many entries."""
    slices: list[list[RowRange]] = []
    room = 0
    for path, start, end in spans:
        while start < end:
            if not room:
                slices.append([])
                room = most
            count = min(room, end - start)
            slices[-1].append(RowRange(path, start, start + count))
            start, room = start + count, room - count
    return slices


def _inside(entries: Rows, keys: KeyRange) -> Rows:
    start = entries["key"].searchsorted(np.uint64(keys.first), "left")
    end = entries["key"].searchsorted(np.uint64(keys.last), "right")
    return entries[start:end]


def merge_job(runs: Sequence[Run], keys: KeyRange, kind: Any) -> Job[Record, Record]:
    """One shard of the run that has all the entries of these."""
    inputs, shards = shards_of(runs, keys)
    return search.job("merge", {"keys": list(keys)}, inputs, partial(_merge, shards, keys, kind))


def _merge(runs: list[list[Shard]], keys: KeyRange, kind: Any, draft: Draft) -> Record:
    return write(draft, scan(draft.store.files, runs, keys, kind))
