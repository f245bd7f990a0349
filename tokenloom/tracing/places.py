"""Reads a version's document indexes, and ranges of its ids, for the queries."""

import mmap
from collections.abc import Iterator
from functools import cached_property
from hashlib import sha256
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenloom.errors import DamagedError
from tokenloom.storage.artifacts import damage
from tokenloom.storage.barred import barred_hashes
from tokenloom.storage.contents import Contents, Span
from tokenloom.storage.fields import fields_at, places_of
from tokenloom.storage.layout import Origin, shard_name
from tokenloom.storage.signals import Found, Signals
from tokenloom.storage.tables import Parquet, to_numpy
from tokenloom.tracing.answers import Measured, Place


def source_numbers(dataset: Contents) -> NDArray[np.int32]:
    """For each origin, its source's place among the version's."""
    return np.array([dataset.sources.index(origin["source"]) for origin in dataset.origins], np.int32)


def line_of(origin: Origin, row: int) -> int | None:
    """A row's line, counted from 1, if its file's rows are lines."""
    return row + 1 if origin["lined"] else None


def ids_by_range(split: Span, start: int, end: int) -> Iterator[tuple[str, NDArray[Any]]]:
    """The ids [start, end) in parts, each with its shard's path. No shard is fetched whole, or put in a cache."""
    shards = split.shards
    files = shards.node.files
    _, numbers, lows, highs = shards.places(np.array([start]), np.array([end - start]))
    for number, low, high in zip(numbers.tolist(), lows.tolist(), highs.tolist(), strict=True):
        path = shards.all[number].ids.path
        try:
            data = files.read(path, low, high)
        except FileNotFoundError:
            raise damage(files, path, "is missing") from None
        if len(data) != high - low:
            files.refuse_short_read(path, low + len(data))
            raise damage(files, path, "is damaged: it is cut short")
        yield path, np.frombuffer(data, shards.dtype)


def open_index(split: Span, shard: int) -> Parquet:
    """A shard's index, checked against its hash. A local one is mapped, which saves copying tens of megabytes."""
    contents = split.contents()
    node = contents.node
    file = contents.artifact.files[f"{shard_name(split.whole_name, shard)}.parquet"]
    if not node.through_cache:
        with open(node.open(file), "rb") as opened:
            data = mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ)
        if sha256(data).hexdigest() == file.sha256:
            return Parquet(data)
    return Parquet(node.read(file))  # which names any damage


def column(table: Parquet, name: str) -> NDArray[Any]:
    return to_numpy(table.read([name])[name])


class Index:
    """The documents of one shard."""

    def __init__(self, split: Span, shard: int, table: Parquet | None = None) -> None:
        self._split = split
        names = ["hash", "origin", "row", "length", "whole"]
        read = (table or open_index(split, shard)).read(names)
        self.columns = {name: to_numpy(read[name]) for name in names}
        self.lengths = self.columns["length"]
        self.starts = split.shards.document_starts(shard, self.lengths)

    @cached_property
    def _barred(self) -> set[int]:
        return set(barred_hashes(self._split.contents().store))

    def place(self, at: int) -> tuple[Place, int]:
        """A row of the index, and the number of its origin."""
        dataset = self._split.contents()
        value = {name: int(values[at]) for name, values in self.columns.items()}
        origin = dataset.origins[value["origin"]]
        place = Place(
            ref=dataset.ref,
            split=self._split.whole_name,
            start=int(self.starts[at]),
            length=value["length"],
            cut=value["length"] < value["whole"],
            hash=f"{value['hash']:016x}",
            source=origin["source"],
            file=origin["file"],
            row=value["row"],
            line=line_of(origin, value["row"]),
        )
        if value["hash"] in self._barred:
            place["barred"] = True
        elif "fields" in dataset.artifact.meta:
            (place["fields"],) = fields_at(dataset, places_of(np.array([value["origin"]]), np.array([value["row"]])))
        return place, value["origin"]

    def overlapping(self, start: int, end: int) -> range:
        """The rows that hold any of the whole split's tokens [start, end)."""
        return range(max(0, int(self.starts.searchsorted(start, "right")) - 1), int(self.starts.searchsorted(end)))


def places_in(split: Span, shard: int, ranges: list[tuple[int, int]]) -> list[list[tuple[Place, int]]]:
    """For each range of tokens, the shard's documents that overlap it, with the numbers of their origins."""
    index = Index(split, shard)
    return [[index.place(at) for at in index.overlapping(start, end)] for start, end in ranges]


def signals_of(dataset: Contents, places: list[tuple[Place, int]]) -> list[Measured]:
    """Each document's signals. A barred one has none, since they were learnt of its text."""
    origins = np.array([origin for _, origin in places], np.int64)
    rows = np.array([place["row"] for place, _ in places], np.int64)
    try:
        found = Signals(dataset).each(places_of(origins, rows))
    except DamagedError as error:
        found = [error] * len(places)
    return [as_measured({} if "barred" in place else own) for (place, _), own in zip(places, found, strict=True)]


def as_measured(found: Found) -> Measured:
    """A query still gives a document whose signals are lost, and says why."""
    return Measured(signals={}, signals_lost=str(found)) if isinstance(found, DamagedError) else Measured(signals=found)


def own_rows(split: Span, shard: int, chosen: NDArray[np.intp]) -> list[int]:
    """The chosen rows of a shard's index, without a first document that an earlier shard already has."""
    return [at for at in chosen.tolist() if at or not split.shards.all[shard].skip]
