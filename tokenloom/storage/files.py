"""Whole-or-absent files under one root, on a local disk or any fsspec file system.

A missing file is a FileNotFoundError. Every other fault is a StoreError that names the store.
"""

import errno
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from tokenloom.errors import StoreError, StoreUnreachableError
from tokenloom.redaction import redact

T = TypeVar("T")
R = TypeVar("R")
Range = tuple[str, int, int]


class Entry(NamedTuple):
    size: int
    modified: float


class Files(ABC):
    """Paths are relative to the root, with forward slashes."""

    url: str

    @abstractmethod
    def read(self, path: str, start: int = 0, end: int | None = None) -> bytes: ...

    @abstractmethod
    def write(self, path: str, data: bytes, *, durable: bool = True) -> None: ...

    @abstractmethod
    def create(self, path: str, data: bytes) -> bool:
        """Write unless the path exists. Of several racing writers, exactly one gets True.

        On a remote store, so does any other whose bytes are the same as that one's.
        """

    @abstractmethod
    def scratch(self) -> Path:
        """A new local path, for a file that `adopt` will take."""

    @abstractmethod
    def adopt(self, scratch: Path, path: str) -> None: ...

    @abstractmethod
    def entry(self, path: str) -> Entry | None: ...

    @abstractmethod
    def listing(self, folder: str) -> dict[str, Entry]:
        """Every file below a folder, at any depth."""

    @abstractmethod
    def delete(self, path: str) -> None: ...

    def creates_atomically(self) -> bool:
        """Whether `create` can keep its word."""
        return True

    def refuse_short_read(self, path: str, end: int) -> None:
        """For bytes that look wrong: a read that stopped at `end` of a longer file says nothing about the file."""
        if (entry := self.entry(path)) and entry.size > end:
            raise StoreUnreachableError(f"a read of {self.describe(path)} came back short")

    def secure(self, folders: Iterable[str]) -> None:  # noqa: B027
        """Make what others have put in these folders survive a power cut. An object store has done so already."""

    def each(self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """Map over many small requests, at once where that hides latency."""
        return [function(item) for item in items]

    def read_ranges(self, ranges: Sequence[Range]) -> list[bytes]:
        return self.each(lambda span: self.read(*span), ranges)

    def describe(self, path: str = "") -> str:
        return redact(f"{self.url}/{path}".rstrip("/"))

    def _refusal(self, error: OSError) -> StoreError:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            return StoreError(f"no space left for {self.describe()}: free some (see tokenloom gc) and run again")
        reason = redact(error.strerror or str(error))
        return StoreError(f"cannot use {self.describe()}: {reason} (check its permissions, or choose another place)")
