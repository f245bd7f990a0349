"""Finds a phrase in a row of ids, wherever the tokens' edges fall, and spells out very few of them.

The vocabulary tells which ids could have a place in an occurrence, and which parts of the phrase each could give. An
occurrence then lies in an unbroken run of such ids that gives every part. Only those runs are spelled and compared.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tokenloom.curation.characters import Flags, Numbers
from tokenloom.curation.phrases import Bytes, Phrase
from tokenloom.storage.shards import ranges
from tokenloom.storage.tables import to_arrow, to_numpy
from tokenloom.tokenizing.spelling import Spelling
from tokenloom.waiting import usable_cores

R = TypeVar("R")
Ids = NDArray[Any]

BLOCK = 1 << 20  # ids that a thread scans at once
MARGIN = 256  # ids that are read on each side of a block, at the least: enough for a snippet

_SAMPLE_STEP = 509  # a prime, so that the sample does not fall in step with a repeating text
_POSSIBLE, _RARE = 1, 2


class Stretches(NamedTuple):
    """Ranges of ids, in order."""

    starts: Numbers
    ends: Numbers


class Hits(NamedTuple):
    """The first few occurrences, in order."""

    bodies: Numbers  # the number of the body that holds each
    tokens: Numbers  # its first token
    skips: Numbers  # how many bytes of that token come before it
    last_tokens: Numbers
    takes: Numbers  # how many bytes of its last token it reaches


def spelled(spelling: Spelling, ids: Ids) -> tuple[Bytes, Numbers]:
    """The ids' bytes; and where each token begins in them, and then the end."""
    _, offsets, data = spelling.spell(ids).buffers()
    edges = np.frombuffer(offsets, np.int64, len(ids) + 1)
    return np.frombuffer(data or b"", np.uint8, edges[-1]), edges


class Scanner:
    """One phrase, in one vocabulary. Threads may share it."""

    def __init__(self, phrase: Phrase, spelling: Spelling) -> None:
        self._phrase, self._spelling = phrase, spelling
        parts = [phrase.parts_from(token) for token in spelling.tokens]
        self._is_possible = np.array([bits is not None for bits in parts], np.uint8)
        self._parts = np.array([bits or 0 for bits in parts], "<u8")
        self._ends_character = np.array([b"\x80" <= token[:1] < b"\xc0" for token in spelling.tokens])
        self._kinds: dict[int, pa.Array] = {}  # of each id, for each part that has been the rarest

    def surroundings(self, read: Callable[[int, int], Ids], block: range, bounds: range) -> tuple[int, Ids]:
        """A block's ids with enough on each side to judge an occurrence that begins in it, and where they start.

        `bounds` reaches from the start of the block's first document to the end of its last.
        """
        margin = MARGIN + self._phrase.size
        while True:
            low, high = max(bounds.start, block.start - margin), min(bounds.stop, block.stop + margin)
            ids = read(low, high)
            has_before = low == bounds.start or self._size_of(ids[: block.start - low]) > 1
            has_after = high == bounds.stop or self._size_of(ids[block.stop - low :]) > self._phrase.size + 1
            if has_before and has_after:
                return low, ids
            margin *= 4

    def _size_of(self, ids: Ids) -> int:
        return self._phrase.size_of(spelled(self._spelling, ids)[0])

    def scan(self, ids: Ids, bodies: Stretches, block: range, limit: int) -> tuple[int, Hits]:
        """How many occurrences lie within one of the bodies and begin in the block, and the first `limit` of them.

        All places count from the first id. Every id must be in the vocabulary.
        """
        runs = self._runs(ids)
        wide = self._widened(ids, runs) if self._phrase.heeds_neighbours else runs
        run_numbers, body_numbers = ranges(*_overlapping(bodies, runs))
        starts = np.maximum(wide.starts[run_numbers], bodies.starts[body_numbers])
        ends = np.minimum(wide.ends[run_numbers], bodies.ends[body_numbers])
        windows, places = ranges(starts, ends)

        data, token_edges = spelled(self._spelling, ids.take(places))
        found = self._phrase.find(data, token_edges[np.append(0, np.cumsum(ends - starts))])
        firsts = token_edges.searchsorted(found.starts, "right") - 1

        tokens, own_runs = places[firsts], run_numbers[windows[firsts]]
        in_run = (tokens >= runs.starts[own_runs]) & (tokens < runs.ends[own_runs])  # its neighbours may be another's
        counted = np.flatnonzero(in_run & (tokens >= block.start) & (tokens < block.stop))
        listed = counted[:limit]
        firsts, lasts = firsts[listed], token_edges.searchsorted(found.ends[listed]) - 1
        return len(counted), Hits(
            bodies=body_numbers[windows[firsts]],
            tokens=places[firsts],
            skips=found.starts[listed] - token_edges[firsts],
            last_tokens=places[lasts],
            takes=found.ends[listed] - token_edges[lasts],
        )

    def _runs(self, ids: Ids) -> Stretches:
        """The unbroken runs of possible ids that give every part of the phrase. They grow from its rarest part."""
        table = self._kinds_for(self._rarest_part(ids))
        kinds = to_numpy(pc.take(table, to_arrow(ids), boundscheck=False))  # twice as quick as numpy's
        rare = np.flatnonzero(kinds == _RARE)
        passable = np.pad(kinds == _POSSIBLE, 1)
        starts, ends = rare - _reach(passable, rare + 1, -1), rare + 1 + _reach(passable, rare + 1, 1)
        opens_run = np.ones(len(rare) + 1, bool)
        opens_run[1:-1] = ends[:-1] < rare[1:]  # or else it has grown up to the next, and the two are one run
        starts, ends = starts[opens_run[:-1]], ends[opens_run[1:]]

        sizes = ends - starts
        parts = self._parts.take(ids.take(ranges(starts, ends)[1]))
        given = np.bitwise_or.reduceat(parts, np.cumsum(sizes) - sizes)
        has_all: Flags = given == np.uint64((1 << self._phrase.parts) - 1)
        return Stretches(starts[has_all], ends[has_all])

    def _rarest_part(self, ids: Ids) -> int:
        sample = self._parts.take(ids[::_SAMPLE_STEP])
        bits = np.unpackbits(sample.view(np.uint8), bitorder="little").reshape(-1, 64)
        return int(bits[:, : self._phrase.parts].sum(axis=0).argmin())

    def _kinds_for(self, part: int) -> pa.Array:
        if part not in self._kinds:
            gives_it = self._parts & np.uint64(1 << part) != 0
            self._kinds[part] = to_arrow(np.where(gives_it, _RARE, self._is_possible).astype(np.uint8))
        return self._kinds[part]

    def _widened(self, ids: Ids, runs: Stretches) -> Stretches:
        """With a token on each side, and the rest of its last character, which show whether a word goes on."""
        ends = runs.ends + 1
        for _ in range(3):
            ends += self._ends_character.take(ids.take(ends, mode="clip"))
        return Stretches(np.maximum(runs.starts - 1, 0), np.minimum(ends, len(ids)))


def _overlapping(bodies: Stretches, runs: Stretches) -> tuple[Numbers, Numbers]:
    """For each run, the first body that it overlaps and the one after the last."""
    return bodies.ends.searchsorted(runs.starts, "right"), bodies.starts.searchsorted(runs.ends)


def _reach(passable: Flags, places: Numbers, direction: int) -> Numbers:
    """How many steps can be taken from each place. The first and the last flag must be false."""
    reach = np.zeros(len(places), np.int64)
    walking, taken, steps = np.flatnonzero(passable.take(places + direction)), 1, 3
    while len(walking):  # most stop at once, so the few that go on may look further each time
        ahead = places[walking, None] + direction * np.arange(taken + 1, taken + 1 + steps)
        free = passable.take(ahead, mode="clip")
        first_stops = free.argmin(axis=1)
        reach[walking] = taken + first_stops
        walking = walking[free[np.arange(len(walking)), first_stops]]
        taken, steps = taken + steps, 4 * steps
    return reach


def on_all_cores(jobs: Iterable[Callable[[], R]]) -> Iterator[R]:
    """The jobs' results in order. Only a few are taken ahead, so that memory is bounded."""
    cores = usable_cores()
    pending: deque[Future[R]] = deque()
    with ThreadPoolExecutor(cores) as threads:
        for job in jobs:
            pending.append(threads.submit(job))
            if len(pending) > 2 * cores:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
