"""A mixture's held-out documents, less those that any of its parts trains on. It needs no torch."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenloom.errors import UsageError
from tokenloom.hashing import json_digest
from tokenloom.storage.contents import Scattered, Span
from tokenloom.storage.hashset import Hashes, HashSet
from tokenloom.storage.shards import Numbers


class Unseen(Scattered):
    """Some documents of a held-out span, end to end."""

    def __init__(self, held: Span, trained: Sequence[Span], starts: Numbers, lengths: Numbers) -> None:
        fingerprint = json_digest([held.fingerprint, hashlib.sha256(starts.astype("<i8").tobytes()).hexdigest()])
        super().__init__(held.name, held.shards, 0, int(lengths.sum()), len(starts), fingerprint, held.owner)
        self.trained = trained  # the spans whose documents are left out
        self._held = held
        self._starts = starts
        self._lengths = lengths

    @cached_property
    def _documents(self) -> tuple[Numbers, Numbers]:
        return self._starts + self._held.start, np.append(0, np.cumsum(self._lengths))

    def source(self, name: str) -> Span:
        return unseen(self._held.source(name), self.trained)

    def indexes(
        self, names: tuple[str, ...], start: int = 0, end: int | None = None
    ) -> Iterator[dict[str, NDArray[Any]]]:
        here = self._documents[1]
        end = min(self.num_tokens if end is None else end, self.num_tokens)
        if start < end:
            first, last = here.searchsorted([start, end - 1], "right") - 1
            for index in self._held.indexes(names, int(self._starts[first]), int(self._starts[last]) + 1):
                numbers = self._starts.searchsorted(index["start"])
                own = self._starts[numbers] == index["start"]
                yield {name: index[name][own] for name in names} | {"start": here[numbers[own]]}


def held_out_of(parts: Mapping[str, Span]) -> dict[str, Span]:
    """Each part's validation documents that no part trains on."""
    held = {name: part.held_out() for name, part in parts.items()}
    versions = {part.contents().version.fingerprint for part in parts.values()}
    if len(versions) == 1 and all(part.whole_name != "validation" for part in parts.values()):
        return held  # a build keeps its own splits apart
    trained = {part.fingerprint: part for part in parts.values()}
    seen, culprits = _seen(list(held.values()), list(trained.values()))
    kept = {name: _without(span, seen, culprits) for name, span in held.items()}
    for name, span in kept.items():
        if held[name].num_documents and not span.num_documents:
            others = ", ".join(f"{each.name} of {each.contents().ref}" for each in culprits)
            raise UsageError(
                f'part "{name}": all {held[name].num_documents:,} of its held-out documents are trained on, in '
                f"{others}: mix training splits, of versions that were built with the same holdout"
            )
    return kept


def unseen(held: Span, trained: Sequence[Span]) -> Span:
    """A held-out span, less the documents that any of the trained spans has."""
    seen, culprits = _seen([held], trained)
    return _without(held, seen, culprits)


def _hashes(span: Span) -> Iterator[Hashes]:
    return (index["hash"] for index in span.indexes(("hash",)))


def _seen(held: Sequence[Span], trained: Sequence[Span]) -> tuple[HashSet, list[Span]]:
    """The held-out hashes that are trained on, and the spans that do so. Only held-out ones are kept in memory."""
    wanted = HashSet(hashes for span in held for hashes in _hashes(span))
    seen = HashSet()
    culprits = []
    for span in trained:
        shared = [hashes[wanted.holds(hashes)] for hashes in _hashes(span)]
        if any(map(len, shared)):
            seen.add(np.concatenate(shared))
            culprits.append(span)
    return seen, culprits


def _without(held: Span, seen: HashSet, culprits: Sequence[Span]) -> Span:
    found = [np.empty((2, 0), np.int64)]
    for index in held.indexes(("hash", "length")):
        found.append(np.stack([index["start"], index["length"]])[:, ~seen.holds(index["hash"])])
    starts, lengths = np.concatenate(found, axis=1)
    return held if len(starts) == held.num_documents else Unseen(held, culprits, starts, lengths)
