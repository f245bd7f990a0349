"""A published version, opened for reading: its `Contents`, and each split as one long row of ids, a `Span`.

Users see them through `Dataset` and `Split`.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np
import orjson
from numpy.typing import NDArray

from tokenloom.errors import UsageError, one_of, suggestion
from tokenloom.hashing import json_digest
from tokenloom.storage.artifacts import File
from tokenloom.storage.layout import ORIGINS, Counts, DatasetArtifact, Origin, split_files, split_masks, splits_of
from tokenloom.storage.node import Node
from tokenloom.storage.shards import Numbers, Shard, Shards, flags, ranges
from tokenloom.storage.store import Store
from tokenloom.storage.versions import Version, dataset_of, resolve_ref


class Runs(NamedTuple):
    """Where some ranges of a span lie in its whole split, in their order."""

    owners: Numbers  # each run's range
    starts: Numbers
    sizes: Numbers


class Contents:
    """A published version, with its splits."""

    def __init__(self, store: Store, version: Version, artifact: DatasetArtifact, node: Node) -> None:
        self.store, self.version, self.artifact, self.node = store, version, artifact, node
        self.ref = version.ref
        self.tokenizer = artifact.meta["tokenizer"]
        self.sources: list[str] = [source["name"] for source in artifact.meta["sources"]]
        self.splits: dict[str, Span] = {name: self._split(name) for name in splits_of(artifact)}
        self.train, self.validation = self.splits["train"], self.splits["validation"]
        self.test = self.splits.get("test") or Span.whole(
            "test", Shards(node, [], version.dtype), json_digest([]), self
        )

    @cached_property
    def origins(self) -> list[Origin]:
        origins: list[Origin] = orjson.loads(self.node.read(self.artifact.files[ORIGINS]))
        return origins

    def part(self, name: str) -> "Span":
        """A split, or a source's part of one, such as train/web."""
        whole, _, source = name.partition("/")
        one_of(self.splits, split=whole)
        return self.splits[whole].source(source) if source else self.splits[whole]

    def _split(self, name: str) -> "Span":
        split = self.artifact.meta["splits"][name]
        ids, indexes = (split_files(self.artifact, name, suffix) for suffix in (".bin", ".parquet"))
        masks: Sequence[File | None] = split_masks(self.artifact, name) or [None] * len(ids)
        shards = [
            Shard(file, index, counts["tokens"], counts["documents"], counts["skip"], mask)
            for file, index, counts, mask in zip(ids, indexes, split["shards"], masks, strict=True)
        ]
        return Span.whole(name, Shards(self.node, shards, self.version.dtype), split["fingerprint"], self)


def open_version(store: Store, version: Version) -> Contents:
    """Open a version to be read in place: a query should not fill the cache of the machine that asks it."""
    return Contents(store, version, dataset_of(store, version), Node(store.files, in_place=True))


def open_ref(store: Store, ref: str) -> Contents:
    return open_version(store, resolve_ref(store, ref))


@dataclass(eq=False)
class Span:
    """A whole split, or one source's part of one. Its methods count tokens from its own start."""

    name: str
    shards: Shards  # of the whole split
    start: int  # within the whole split
    num_tokens: int
    num_documents: int
    identity: str | Callable[[], str]  # the fingerprint, or how to work it out
    owner: Contents | None  # plain token files have none

    @classmethod
    def whole(cls, name: str, shards: Shards, identity: str | Callable[[], str], owner: Contents | None) -> "Span":
        return cls(name, shards, 0, int(shards.starts[-1]), sum(s.documents for s in shards.all), identity, owner)

    @cached_property
    def fingerprint(self) -> str:
        return self.identity if isinstance(self.identity, str) else self.identity()

    @property
    def whole_name(self) -> str:
        return self.name.partition("/")[0]

    @property
    def dtype(self) -> str:
        return self.shards.dtype.name

    @cached_property
    def edges(self) -> Numbers:
        """Where each shard begins, and then the end."""
        return np.unique(np.clip(self.shards.starts - self.start, 0, self.num_tokens))

    def contents(self) -> Contents:
        """The version that it belongs to, for whatever needs the documents."""
        if self.owner is None:
            raise UsageError("plain token files have no document index")
        return self.owner

    def read(self, start: int, end: int) -> NDArray[Any]:
        return self.shards.read(self.start + min(start, self.num_tokens), self.start + min(end, self.num_tokens))

    def runs(self, starts: Numbers, sizes: Numbers) -> Runs:
        return Runs(np.arange(len(starts)), starts + self.start, sizes)

    def mask(self, start: int, end: int) -> NDArray[np.bool_]:
        if (size := min(end, self.num_tokens) - start) <= 0:
            return np.ones(0, bool)
        _, starts, sizes = self.runs(np.array([start]), np.array([size]))
        runs, lows, highs = self.shards.untrained(starts, sizes)
        before = (np.cumsum(sizes) - sizes)[runs]
        return ~flags(np.sort(before + lows), np.sort(before + highs), size)

    def beginnings(self, starts: Numbers, length: int) -> tuple[Numbers, Numbers]:
        """Each document's first token within these windows, as a window's number and an offset, in no set order."""
        return self.shards.beginnings(starts + self.start, length)

    def held_out(self) -> "Span":
        """The same part of the validation split."""
        return self.contents().part("validation" + self.name.removeprefix(self.whole_name))

    def source(self, name: str) -> "Span":
        contents = self.contents()
        if self.name != self.whole_name:
            raise UsageError(f"{self.name} is one source's part already")
        if name not in (names := contents.sources):
            raise UsageError(f'there is no source "{name}"{suggestion(name, names)}; they are {", ".join(names)}')
        sources = contents.artifact.meta["sources"][: names.index(name) + 1]
        nothing = Counts(tokens=0, documents=0)
        *before, own = (
            cast(Counts, each if self.name == "train" else each.get(self.name, nothing)) for each in sources
        )
        counts, part = (own["tokens"], own["documents"]), f"{self.name}/{name}"
        if self.name == "train" and len(names) > 1 and contents.artifact.params["recipe"].get("order") != "concat":
            return Scattered(
                part, self.shards, 0, *counts, json_digest([self.fingerprint, len(before), counts]), contents
            )
        start = sum(each["tokens"] for each in before)
        return Span(part, self.shards, start, *counts, json_digest([self.fingerprint, start, own["tokens"]]), contents)

    def indexes(
        self, names: tuple[str, ...], start: int = 0, end: int | None = None
    ) -> Iterator[dict[str, NDArray[Any]]]:
        """A shard at a time, the named columns and `start` of each document that overlaps [start, end), once."""
        start, end = self.start + start, self.start + min(self.num_tokens if end is None else end, self.num_tokens)
        numbers = self.shards.overlapping(start, end)
        for number in numbers:
            index = self.shards.index(number, {*names, "length"})
            lengths = index["length"].astype(np.int64)
            starts = self.shards.document_starts(number, lengths)
            carried_over = int(self.shards.all[number].skip > 0)
            first = int(np.searchsorted(starts, start, "right")) - 1 if number == numbers[0] else carried_over
            last = int(np.searchsorted(starts, end))
            index |= {"start": starts - self.start, "length": lengths}
            yield {name: index[name][first:last] for name in (*names, "start")}


class Scattered(Span):
    """One source's training documents, end to end, where they lie among the other sources'. 16 bytes for each."""

    @cached_property
    def _own_origins(self) -> NDArray[np.bool_]:
        return np.array([origin["source"] == self.name.partition("/")[2] for origin in self.contents().origins])

    @cached_property
    def _documents(self) -> tuple[Numbers, Numbers]:
        """Where each starts in the whole split; and where here, and then the end."""
        there = np.empty(self.num_documents, np.int64)
        here = np.zeros(self.num_documents + 1, np.int64)
        filled = 0
        for index in self.contents().train.indexes(("origin", "length")):
            own = self._own_origins[index["origin"]]
            count = np.count_nonzero(own)
            there[filled : filled + count] = index["start"][own]
            here[filled + 1 : filled + 1 + count] = here[filled] + np.cumsum(index["length"][own])
            filled += int(count)
        return there, here

    @cached_property
    def edges(self) -> Numbers:
        there, here = self._documents
        edges: Numbers = np.unique(here[there.searchsorted(self.shards.starts)])
        return edges

    def runs(self, starts: Numbers, sizes: Numbers) -> Runs:
        there, here = self._documents
        ends = starts + sizes
        owners, numbers = ranges(here.searchsorted(starts, "right") - 1, here.searchsorted(ends))
        low, high = np.maximum(starts[owners], here[numbers]), np.minimum(ends[owners], here[numbers + 1])
        return Runs(owners, there[numbers] + low - here[numbers], high - low)

    def beginnings(self, starts: Numbers, length: int) -> tuple[Numbers, Numbers]:
        here = self._documents[1]
        windows, numbers = ranges(here.searchsorted(starts), here.searchsorted(starts + length))
        return windows, here[numbers] - starts[windows]

    def read(self, start: int, end: int) -> NDArray[Any]:
        size = min(end, self.num_tokens) - start
        _, starts, sizes = self.runs(np.array([start] * (size > 0), np.int64), np.array([size] * (size > 0), np.int64))
        places = zip(*(column.tolist() for column in self.shards.places(starts, sizes)[1:]), strict=True)
        data = bytearray()
        for number, low, high in places:
            data += self.shards.map(number)[low:high]
        return np.frombuffer(data, self.shards.dtype)

    def indexes(
        self, names: tuple[str, ...], start: int = 0, end: int | None = None
    ) -> Iterator[dict[str, NDArray[Any]]]:
        there, here = self._documents
        end = min(self.num_tokens if end is None else end, self.num_tokens)
        if start < end:
            first, last = here.searchsorted([start, end - 1], "right") - 1
            for index in self.contents().train.indexes((*names, "origin"), int(there[first]), int(there[last]) + 1):
                own = self._own_origins[index["origin"]]
                starts = here[there.searchsorted(index["start"][own])]
                yield {name: index[name][own] for name in names} | {"start": starts}
