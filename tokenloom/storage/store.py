"""A store's root, and its records: JSON files that carry a format version and a checksum of themselves."""

import inspect
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any, Self, TypeVar

import orjson

from tokenloom.errors import DamagedError, StoreError, UsageError
from tokenloom.hashing import json_digest
from tokenloom.storage.files import Files
from tokenloom.storage.local import LocalFiles
from tokenloom.storage.remote import RemoteFiles

FORMAT = 3  # of every record that this code writes, and the newest that it reads
FEATURES: frozenset[str] = frozenset({"held_out", "masks", "test"})  # that this code understands
MARKER = "tokenloom-store.json"

T = TypeVar("T")
Record = dict[str, Any]  # a JSON object, before it is given its type
StoreUrl = str | os.PathLike[str] | None


class NewerFormatError(StoreError):
    """A sound record that only a later release can read. It is not damage, so nothing replaces or deletes it."""


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def store_url(url: StoreUrl) -> str:
    """The URL given, else TOKENLOOM_STORE, else a folder in the user's data directory."""
    if url is not None and not os.fspath(url):
        raise UsageError("the store is an empty string: name a folder or a URL")
    if chosen := url or os.environ.get("TOKENLOOM_STORE"):
        return os.fspath(chosen)
    import platformdirs

    return os.path.join(platformdirs.user_data_dir("tokenloom"), "store")


def open_files(url: str) -> Files:
    if "://" in url and not url.startswith(("file://", "local://")):
        return RemoteFiles(url)
    return LocalFiles(Path(os.path.abspath(os.path.expanduser(url.split("://")[-1]))))


class Store:
    def __init__(self, url: StoreUrl = None) -> None:
        self.files = open_files(store_url(url))
        # Files that this build found damaged. It makes them again, and so replaces them: it never deletes one.
        self.damaged: frozenset[str] = frozenset()  # immutable: other threads pickle the store meanwhile

    @classmethod
    def open(cls, url: StoreUrl = None) -> Self:
        """A store for reading, refused if its format is newer. One that does not exist yet is empty."""
        store = cls(url)
        store.check_format()
        return store

    @classmethod
    def existing(cls, url: StoreUrl = None) -> Self:
        """A store that must be there, for where a mistyped one must not pass as empty."""
        if not (store := cls.open(url)).files.entry(MARKER):
            raise StoreError(
                f"{store.files.describe()} is not a Tokenloom store: check its spelling, or build into it first"
            )
        return store

    def check_format(self) -> None:
        with suppress(DamagedError):  # every other record carries the format too
            self.get(MARKER)

    @classmethod
    def create(cls, url: StoreUrl = None) -> "Store":
        """A store for writing. Its marker gets this format, so that earlier releases refuse the whole store."""
        store = cls.open(url)
        if not store.files.entry(MARKER):
            store.add(MARKER, {})
        elif store._marked_format() != FORMAT:
            store.put(MARKER, {})
        return store

    def _marked_format(self) -> int | None:
        """The format in the store's marker, or None if that is damaged."""
        with suppress(ValueError, TypeError, KeyError):
            return int(orjson.loads(self.files.read(MARKER))["format"])
        return None

    def get(self, path: str) -> Record | None:
        try:
            data = self.files.read(path)
        except FileNotFoundError:
            return None
        try:
            return unseal(data, self.files.describe(path))
        except DamagedError:
            self.files.refuse_short_read(path, len(data))
            raise

    def put(self, path: str, record: Record, *, durable: bool = True) -> None:
        self.files.write(path, seal(record), durable=durable)

    def add(self, path: str, record: Record) -> bool:
        """Write a record unless one is there. Of several racing writers, exactly one gets True."""
        return self.files.create(path, seal(record))

    def recall(self, key: Any) -> Record | None:
        """A memo: something remembered only to save time."""
        with suppress(DamagedError):
            return self.get(f"memos/{json_digest(key)[:32]}.json")
        return None

    def remember(self, key: Any, record: Record) -> None:
        self.put(f"memos/{json_digest(key)[:32]}.json", record, durable=False)


def seal(record: Record) -> bytes:
    return orjson.dumps({"format": FORMAT, **record, "checksum": json_digest(record)[:16]}) + b"\n"


def unseal(data: bytes, place: str) -> Record:
    with suppress(ValueError, TypeError, KeyError, AttributeError):
        record: Record = orjson.loads(data)
        if (found := record.pop("format")) > FORMAT:
            raise NewerFormatError(
                f"{place} has format {found}, newer than this Tokenloom's {FORMAT}: upgrade Tokenloom"
            )
        if record.pop("checksum") == json_digest(record)[:16]:
            if lacking := ", ".join(sorted(set(record.get("features", ())) - FEATURES)):
                raise NewerFormatError(
                    f"{place} needs features that this Tokenloom lacks ({lacking}): upgrade Tokenloom"
                )
            return record
    raise DamagedError(f"{place} is damaged: it is not a record that matches its checksum")


def from_record(kind: Callable[..., T], record: Mapping[str, Any]) -> T:
    """A dataclass or named tuple from its stored fields. Those that a later release added are passed over."""
    names = _parameters(kind)
    return kind(**{name: value for name, value in record.items() if name in names})


@cache
def _parameters(kind: Callable[..., Any]) -> frozenset[str]:
    return frozenset(inspect.signature(kind).parameters)
