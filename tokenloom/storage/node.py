"""How a training node reaches a version's files: in place on a local store, else through its cache.

A pulled version is kept whole, so that it loads while the store is out of reach. Its records are copied into a small
store of their own in the cache, where refs resolve as usual.
"""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import asdict
from functools import cached_property
from pathlib import Path

from tokenloom.errors import DamagedError, RefError, StoreError
from tokenloom.hashing import json_digest
from tokenloom.storage.answers import Pulled
from tokenloom.storage.artifacts import Artifact, File, damage, manifest_path, read_chunks, read_file
from tokenloom.storage.cache import Cache, Digests, cache_folder
from tokenloom.storage.files import Files
from tokenloom.storage.layout import loaded_files
from tokenloom.storage.local import LocalFiles
from tokenloom.storage.store import Store
from tokenloom.storage.versions import (
    Version,
    dataset_of,
    history_of,
    kept_versions,
    refuse_removed,
    resolve_ref,
    set_tag,
    tags_on,
    untag,
    version_path,
)
from tokenloom.wording import short_bytes


@contextmanager
def removal_explained(store: Store, version: Version) -> Iterator[None]:
    """Turn the loss of a removed version's files into a RefError. They are meant to go, so it is no damage."""
    try:
        yield
    except DamagedError:
        with suppress(StoreError):
            if version.number in history_of(store, version.name).removed:
                raise RefError(
                    f"{version.ref} was removed from {store.files.describe()} while it was in use, and its files "
                    "were deleted: load another version (gc keeps one that has a tag)"
                ) from None
        raise


class Node:
    """Opens a version's files on this machine."""

    def __init__(
        self,
        files: Files,
        *,
        pulled: bool = False,
        check: bool = False,
        in_place: bool = False,
        loaded: tuple[Store, Version] | None = None,
    ) -> None:
        self.files = files
        self.through_cache = pulled or not isinstance(files, LocalFiles)
        self._check = check  # hash a local shard before its first use; a fetched one always is
        self._in_place = in_place  # read indexes from the store, not through the cache
        self._loaded = loaded
        self._sound: set[File] = set()

    @cached_property
    def cache(self) -> Cache:
        return Cache()

    def open(self, file: File) -> int:
        """A descriptor of the whole file, which the caller closes."""
        with self._explained():
            return self._open(file)

    def read(self, file: File) -> bytes:
        with self._explained():
            if self._in_place or not self.through_cache:
                return read_file(self.files, file)
            with open(self._open(file), "rb") as opened:
                return opened.read()

    def _explained(self) -> AbstractContextManager[None]:
        return removal_explained(*self._loaded) if self._loaded else nullcontext()

    def _open(self, file: File) -> int:
        if self.through_cache:
            return self.cache.open(self.files, file)
        try:
            descriptor = os.open(os.path.join(self.files.url, file.path), os.O_RDONLY)
        except FileNotFoundError:
            raise damage(self.files, file.path, "is missing") from None
        try:
            self._vet(file, os.fstat(descriptor))
        except BaseException:
            os.close(descriptor)
            raise
        return descriptor

    def _vet(self, file: File, status: os.stat_result) -> None:
        if status.st_size != file.size:
            raise damage(self.files, file.path, f"is damaged: it has {status.st_size:,} bytes, not {file.size:,}")
        if self._check and file not in self._sound:
            digests = Digests(cache_folder())
            if digests.recall(status) != file.sha256:
                for _ in read_chunks(self.files, file):
                    pass
                digests.remember(status, file.sha256)
            self._sound.add(file)


def pulled_records(store: Store) -> Store:
    return Store(cache_folder() / "stores" / json_digest(store.files.describe())[:16])


def pull(store: Store, ref: str) -> Pulled:
    cache, records = Cache(), pulled_records(store)
    version = resolve_ref(store, ref)
    dataset = dataset_of(store, version)
    files = loaded_files(dataset)
    size = sum(file.size for file in files)
    tags = tags_on(store, version)
    with cache.keeping():
        cache.keep_only(_needed(cache) | _names(dataset))  # a killed pull leaves files that no record names
        if size > (room := max(0, cache.cap - cache.kept_bytes(but=_names(dataset)))):
            raise StoreError(
                f"{version.ref} needs {short_bytes(size)}, and the cache has {short_bytes(room)}: "
                "raise TOKENLOOM_CACHE_SIZE, or free some with tokenloom pull --release"
            )
        try:
            with ThreadPoolExecutor(4) as threads:
                list(threads.map(lambda file: os.close(cache.open(store.files, file, keep=True)), files))
            records.put(manifest_path(dataset.id), dataset.record())
            records.put(version_path(version.name, version.number), asdict(version))
            untag(records, version)
            for tag in tags:
                set_tag(records, version, tag)
        except DamagedError:
            refuse_removed(store, version)
            raise
        finally:
            cache.keep_only(_needed(cache))
    return {"ref": version.ref, "files": len(files), "bytes": size, "cache": str(cache.root)}


def release(store: Store, ref: str) -> Pulled:
    """Let a pulled version's files be evicted, except those that another pulled version needs."""
    cache, records = Cache(), pulled_records(store)
    with cache.keeping():
        try:
            version = resolve_ref(records, ref)
        except RefError:
            pulled = ", ".join(version.ref for version in kept_versions(records)) or "nothing"
            raise RefError(f"{ref} is not pulled: from {store.files.describe()}, this node has {pulled}") from None
        else:
            untag(records, version)
            records.files.delete(version_path(version.name, version.number))
        finally:
            cache.keep_only(_needed(cache))
    return {"ref": version.ref, "released": True}


def _needed(cache: Cache) -> set[str]:
    stores = [Store(path) for path in cache.root.glob("stores/*")]
    return {name for store in stores for kept in kept_versions(store) for name in _names(dataset_of(store, kept))}


def _names(dataset: Artifact) -> set[str]:
    return {Path(file.path).name for file in loaded_files(dataset)}
