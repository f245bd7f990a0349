"""A published version, opened for reading: its `Contents`, and each split as one long row of ids, a `Span`.

Users see them through `Dataset` and `Split`.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from tokenloom.errors import UsageError, suggestion
from tokenloom.hashing import json_digest
from tokenloom.storage.layout import ORIGINS, SPLITS, DatasetArtifact, Origin, split_files
from tokenloom.storage.node import Node
from tokenloom.storage.shards import Numbers, Shard, Shards
from tokenloom.storage.store import Store
from tokenloom.storage.versions import Version, dataset_of, resolve_ref


class Contents:
    def __init__(self, store: Store, version: Version, artifact: DatasetArtifact, node: Node) -> None:
        self.store, self.version, self.artifact, self.node = store, version, artifact, node
        self.ref = version.ref
        self.tokenizer = artifact.meta["tokenizer"]
        self.sources: list[str] = [source["name"] for source in artifact.meta["sources"]]
        self.splits: dict[str, Span] = {name: self._split(name) for name in SPLITS}
        self.train, self.validation = self.splits.values()

    @cached_property
    def origins(self) -> list[Origin]:
        origins: list[Origin] = orjson.loads(self.node.read(self.artifact.files[ORIGINS]))
        return origins

    def _split(self, name: str) -> "Span":
        split = self.artifact.meta["splits"][name]
        ids, indexes = (split_files(self.artifact, name, suffix) for suffix in (".bin", ".parquet"))
        shards = [
            Shard(file, index, counts["tokens"], counts["documents"], counts["skip"])
            for file, index, counts in zip(ids, indexes, split["shards"], strict=True)
        ]
        return Span.whole(name, Shards(self.node, shards, self.version.dtype), split["fingerprint"], self)


def open_version(store: Store, version: Version) -> Contents:
    """Read in place: a query should not fill the cache of the machine that asks it."""
    return Contents(store, version, dataset_of(store, version), Node(store.files, in_place=True))


def open_ref(store: Store, ref: str) -> Contents:
    return open_version(store, resolve_ref(store, ref))


@dataclass(eq=False)
class Span:
    """A whole split, or one source's part of the validation split. Its methods count tokens from its own start."""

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
        """Of its version, for whatever needs the documents."""
        if self.owner is None:
            raise UsageError("plain token files have no document index")
        return self.owner

    def read(self, start: int, end: int) -> NDArray[Any]:
        return self.shards.read(self.start + min(start, self.num_tokens), self.start + min(end, self.num_tokens))

    def source(self, name: str) -> "Span":
        contents = self.contents()
        if self.name != "validation":
            raise UsageError("only the validation split is laid out by source; see documents() for the others")
        if name not in (names := contents.sources):
            raise UsageError(f'there is no source "{name}"{suggestion(name, names)}; they are {", ".join(names)}')
        *before, own = (source["validation"] for source in contents.artifact.meta["sources"][: names.index(name) + 1])
        start = sum(each["tokens"] for each in before)
        return replace(
            self,
            name=f"validation/{name}",
            start=start,
            num_tokens=own["tokens"],
            num_documents=own["documents"],
            identity=json_digest([self.fingerprint, start, own["tokens"]]),
        )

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
