"""Versions that a node keeps whole, so that they load while the store is out of reach.

Their records are copied into a small store of their own in the cache, where refs resolve as usual.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path

from tokenloom.errors import DamagedError, RefError, StoreError
from tokenloom.hashing import json_digest
from tokenloom.storage.artifacts import Artifact, manifest_path
from tokenloom.storage.cache import Cache
from tokenloom.storage.digests import cache_folder
from tokenloom.storage.store import Record, Store
from tokenloom.storage.versions import (
    dataset_of,
    kept_versions,
    refuse_removed,
    resolve_ref,
    set_tag,
    tags_on,
    untag,
    version_path,
)
from tokenloom.wording import short_bytes


def pulled_records(store: Store) -> Store:
    return Store(cache_folder() / "stores" / json_digest(store.files.describe())[:16])


def pull(store: Store, ref: str) -> Record:
    cache, records = Cache(), pulled_records(store)
    version = resolve_ref(store, ref)
    dataset = dataset_of(store, version)
    files = list(dict.fromkeys(dataset.files.values()))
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


def release(store: Store, ref: str) -> Record:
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
    return {Path(file.path).name for file in dataset.files.values()}
