"""How a training node reaches a version's files: in place on a local store, else through its cache."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cached_property

from tokenloom.errors import DamagedError, RefError, StoreError
from tokenloom.storage.artifacts import File, damage, read_chunks, read_file
from tokenloom.storage.cache import Cache
from tokenloom.storage.digests import Digests, cache_folder
from tokenloom.storage.files import Files
from tokenloom.storage.local import LocalFiles
from tokenloom.storage.store import Store
from tokenloom.storage.versions import Version, history_of


@contextmanager
def removal_explained(store: Store, version: Version) -> Iterator[None]:
    """A removed version's files are meant to go, so their loss is no damage."""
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
