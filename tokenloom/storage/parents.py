"""What a version keeps of a parent, which is a version that one of its sources read.

The child stores the texts itself. Of the parent it needs only the indexes, which say where each document came from.
They are an artifact of the child's, so they outlive the parent, and go along with a copy.
"""

from typing import NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray

from tokenloom.storage.artifacts import Artifact, inputs_made_by
from tokenloom.storage.layout import Origin, ShardCounts, read_origins, shard_name
from tokenloom.storage.lookups import Numbers, places_of
from tokenloom.storage.store import Store
from tokenloom.storage.tables import read_columns, read_index

STEP_NAME = "parent"
SCHEME = "tokenloom://"


class Params(TypedDict):
    ref: str
    fingerprint: str
    provenance: str


class Result(TypedDict):
    shards: dict[str, list[ShardCounts]]  # by split


Parent = Artifact[Params, Result]


class Earlier(TypedDict):
    """Where a parent had a document from."""

    ref: str
    hash: str  # as it was there, before the child's edits
    source: str
    file: str
    row: int
    line: int | None


class ParentSplit(NamedTuple):
    """What a child reads as one file. Its rows are the split's documents, numbered as `documents()` has them."""

    ref: str
    split: str

    @property
    def url(self) -> str:
        return f"{SCHEME}{self.ref}/{self.split}"

    @classmethod
    def of(cls, file: str) -> "ParentSplit | None":
        ref, _, split = file.removeprefix(SCHEME).partition("/")
        return cls(ref, split) if file.startswith(SCHEME) else None


def parents_of(store: Store, child: Artifact) -> list[Parent]:
    """The parents of a dataset, or of a parent."""
    return inputs_made_by(store, child, STEP_NAME)


def ancestors_of(store: Store, child: Artifact) -> list[Parent]:
    """Its parents, theirs, and so on."""
    return [each for parent in parents_of(store, child) for each in (parent, *ancestors_of(store, parent))]


def places_made_from(store: Store, child: Artifact, hashes: NDArray[np.uint64]) -> Numbers:
    """The places of a child's rows that are one of these documents in its parent, or were made from one before that."""
    parents = {each.params["ref"]: each for each in parents_of(store, child)}
    found = [np.empty(0, np.int64)]
    for number, origin in enumerate(read_origins(store.files, child) if parents else []):
        if part := ParentSplit.of(origin["file"]):
            rows = _rows_made_from(store, parents[part.ref], part.split, hashes)
            found.append(places_of(np.full(len(rows), number), rows))
    return np.concatenate(found)


def _rows_made_from(store: Store, parent: Parent, split: str, hashes: NDArray[np.uint64]) -> Numbers:
    earlier = places_made_from(store, parent, hashes)
    found = [np.empty(0, np.int64)]
    first = 0
    for number, shard in enumerate(parent.meta["shards"][split]):
        file = parent.files[f"{shard_name(split, number)}.parquet"]
        for index in read_index(store.files, file, shard["skip"], ["hash", "origin", "row"]):
            is_wanted = np.isin(index["hash"], hashes) | np.isin(places_of(index["origin"], index["row"]), earlier)
            found.append(first + np.flatnonzero(is_wanted))
            first += len(is_wanted)
    return np.concatenate(found)


def read_from(store: Store, child: Artifact, file: str, rows: list[int]) -> list[list[Earlier]]:
    """For these rows of one of a child's files: their places in its parent, in that one's, and so on."""
    found: list[list[Earlier]] = [[] for _ in rows]
    if not (part := ParentSplit.of(file)):
        return found
    parent = next(each for each in parents_of(store, child) if each.params["ref"] == part.ref)
    by_file: dict[str, list[int]] = {}
    for position, place in enumerate(_places(store, parent, part.split, rows)):
        found[position].append(place)
        by_file.setdefault(place["file"], []).append(position)
    for name, positions in by_file.items():
        further = read_from(store, parent, name, [found[position][0]["row"] for position in positions])
        for position, places in zip(positions, further, strict=True):
            found[position] += places
    return found


def _places(store: Store, parent: Parent, split: str, rows: list[int]) -> list[Earlier]:
    origins: list[Origin] = read_origins(store.files, parent)
    shards = parent.meta["shards"][split]
    firsts = np.cumsum([0, *(shard["documents"] for shard in shards)])
    numbers = firsts.searchsorted(rows, "right") - 1
    places = {}
    for number in set(numbers.tolist()):
        file = parent.files[f"{shard_name(split, number)}.parquet"]
        index = read_columns(store.files, file, ["hash", "origin", "row"])
        carried_over = int(shards[number]["skip"] > 0)
        for position in np.flatnonzero(numbers == number).tolist():
            at = rows[position] - int(firsts[number]) + carried_over
            origin, row = origins[index["origin"][at]], int(index["row"][at])
            places[position] = Earlier(
                ref=parent.params["ref"],
                hash=f"{index['hash'][at]:016x}",
                source=origin["source"],
                file=origin["file"],
                row=row,
                line=row + 1 if origin["lined"] else None,
            )
    return [places[position] for position in range(len(rows))]
