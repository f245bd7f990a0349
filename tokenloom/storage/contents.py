"""A published version, opened for reading. Users see it through `Dataset`."""

from functools import cached_property

import orjson

from tokenloom.storage.artifacts import Artifact
from tokenloom.storage.layout import ORIGINS, SPLITS, shard_name
from tokenloom.storage.node import Node
from tokenloom.storage.shards import Shard, Shards
from tokenloom.storage.span import Span
from tokenloom.storage.store import Record, Store
from tokenloom.storage.versions import Version, dataset_of, resolve_ref


class Contents:
    def __init__(self, store: Store, version: Version, artifact: Artifact, node: Node) -> None:
        self.store, self.version, self.artifact, self.node = store, version, artifact, node
        self.ref = version.ref
        self.tokenizer: Record = artifact.meta["tokenizer"]
        self.sources: list[str] = [source["name"] for source in artifact.meta["sources"]]
        self.splits: dict[str, Span] = {name: self._split(name) for name in SPLITS}
        self.train, self.validation = self.splits.values()

    @cached_property
    def origins(self) -> list[Record]:
        origins: list[Record] = orjson.loads(self.node.read(self.artifact.files[ORIGINS]))
        return origins

    def _split(self, name: str) -> Span:
        files, split = self.artifact.files, self.artifact.meta["splits"][name]
        shards = [
            Shard(files[f"{shard_name(name, number)}.bin"], files[f"{shard_name(name, number)}.parquet"], **counts)
            for number, counts in enumerate(split["shards"])
        ]
        return Span.whole(name, Shards(self.node, shards, self.version.dtype), split["fingerprint"], self)


def open_version(store: Store, version: Version) -> Contents:
    """Read in place: a query should not fill the cache of the machine that asks it."""
    return Contents(store, version, dataset_of(store, version), Node(store.files, in_place=True))


def open_ref(store: Store, ref: str) -> Contents:
    return open_version(store, resolve_ref(store, ref))
