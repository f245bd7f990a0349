"""Artifacts: data files named by their SHA-256, and a manifest, written last, that is named by the step's key."""

import os
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, fields
from functools import cached_property, partial
from hashlib import sha256
from pathlib import Path
from typing import Any, Generic, NamedTuple

from typing_extensions import TypeVar

from tokenloom.errors import DamagedError, StoreError
from tokenloom.hashing import json_digest
from tokenloom.storage.files import Files
from tokenloom.storage.local import LocalFiles
from tokenloom.storage.store import Record, Store, from_record
from tokenloom.waiting import spawn

P = TypeVar("P", default=Any, covariant=True)
R = TypeVar("R", default=Any, covariant=True)

_LIBRARIES = ("tokenloom", "tokenizers", "tiktoken", "pyarrow", "numpy")
_READ_BYTES = 16 << 20
_WRITE_BACK_BYTES = 16 << 20


class File(NamedTuple):
    path: str
    size: int
    sha256: str


@dataclass(frozen=True)
class Artifact(Generic[P, R]):
    """A manifest. Its step declares the types of its parameters and of its result, `meta`."""

    id: str  # step/key
    params: P
    inputs: list[str]
    files: dict[str, File]
    meta: R
    run: str
    created: str
    libraries: dict[str, str]
    features: list[str] = field(default_factory=list)  # that a reader must understand

    @property
    def step(self) -> str:
        return self.id.partition("/")[0]

    @cached_property
    def digest(self) -> str:
        """What a later step's key takes from this one."""
        return json_digest([self.id, {name: file.sha256 for name, file in self.files.items()}, self.meta])[:32]

    def record(self) -> Record:
        record = {column.name: getattr(self, column.name) for column in fields(self)}
        return record | {"files": {name: file._asdict() for name, file in self.files.items()}}

    @classmethod
    def from_record(cls, record: Record) -> "Artifact":
        files: Record = {"files": {name: from_record(File, file) for name, file in record["files"].items()}}
        return from_record(Artifact, record | files)


def manifest_path(artifact_id: str) -> str:
    return f"artifacts/{artifact_id}.json"


def read_manifest(store: Store, artifact_id: str) -> Artifact | None:
    record = store.get(manifest_path(artifact_id))
    return Artifact.from_record(record) if record else None


def inputs_made_by(store: Store, artifact: Artifact, step: str) -> list[Artifact]:
    """Those of an artifact's inputs that one step made. It is an error if any has lost its manifest."""
    found = {name: read_manifest(store, name) for name in artifact.inputs if name.startswith(f"{step}/")}
    if lost := [name for name, each in found.items() if not each]:
        raise DamagedError(f"{store.files.describe()} has lost the manifest of {lost[0]}")
    return list(filter(None, found.values()))


def all_artifact_ids(store: Store, step: str = "") -> list[str]:
    paths = store.files.listing(f"artifacts/{step}".rstrip("/"))
    return [path.removeprefix("artifacts/").removesuffix(".json") for path in paths if path.endswith(".json")]


def lookup(store: Store, artifact_id: str) -> Artifact | None:
    """The artifact, if its manifest is whole and all its files are there at their full size."""
    try:
        artifact = read_manifest(store, artifact_id)
    except DamagedError:
        return None
    if artifact is None:
        return None
    files = list(artifact.files.values())
    if any(file.path in store.damaged for file in files):
        return None
    entries = store.files.each(lambda file: store.files.entry(file.path), files)
    is_whole = all(entry and entry.size == file.size for entry, file in zip(entries, files, strict=True))
    return artifact if is_whole else None


def damage(files: Files, path: str, fault: str) -> DamagedError:
    return DamagedError(f"{files.describe(path)} {fault}", path)


def read_chunks(files: Files, file: File) -> Iterator[bytes]:
    """A file's bytes in bounded memory. They are sound only if the iteration ends without an error."""
    digest = sha256()
    try:
        if file.size > _READ_BYTES and (entry := files.entry(file.path)) and entry.size != file.size:
            raise damage(files, file.path, f"is damaged: it has {entry.size:,} bytes, not {file.size:,}")
        for start in range(0, file.size, _READ_BYTES):
            chunk = files.read(file.path, start, start + _READ_BYTES if file.size > _READ_BYTES else None)
            if len(chunk) < min(_READ_BYTES, file.size - start):
                files.refuse_short_read(file.path, start + len(chunk))
            digest.update(chunk)
            yield chunk
    except FileNotFoundError:
        raise damage(files, file.path, "is missing") from None
    if digest.hexdigest() != file.sha256:
        raise damage(files, file.path, "is damaged: its bytes do not match its SHA-256")


def read_file(files: Files, file: File) -> bytes:
    return b"".join(read_chunks(files, file))


class Writer:
    """A write-only file that hashes what passes through."""

    closed = False

    def __init__(self, scratch: Path) -> None:
        self.digest = sha256()
        self.size = self._on_its_way = 0
        self._file = scratch.open("wb")

    def write(self, data: Any) -> int:
        self.digest.update(data)
        written = self._file.write(data)
        self.size += written
        self._send(_WRITE_BACK_BYTES)
        return written

    def close(self) -> None:
        self._send(_WRITE_BACK_BYTES // 8)  # or the flow's one process would do this work for all workers
        self._file.close()

    def _send(self, least: int) -> None:
        if self.size - self._on_its_way >= least and hasattr(os, "posix_fadvise"):
            spawn(partial(_write_back, os.dup(self._file.fileno()), self.size))  # it waits while the disk is busy
            self._on_its_way = self.size


def _write_back(descriptor: int, size: int) -> None:
    """Start the new pages on their way to the disk, so that the commit's sync has little left.

    Those that have arrived are freed, so a shard does not push the pieces that are yet to be packed out of memory.
    """
    try:
        os.posix_fadvise(descriptor, 0, size, os.POSIX_FADV_DONTNEED)
    finally:
        os.close(descriptor)


@dataclass
class Draft:
    """An artifact's files before they are visible.

    A local store's files wait in scratch until `commit`, so that the worker need not wait for the disk.
    """

    store: Store
    files: dict[str, File] = field(default_factory=dict)
    waiting: dict[Path, str] = field(default_factory=dict)
    written: set[str] = field(default_factory=set)  # as against the files that it only lists
    features: list[str] = field(default_factory=list)

    @contextmanager
    def open(self, name: str) -> Iterator[Writer]:
        """Add a file, unless nothing gets written to it."""
        scratch = self.store.files.scratch()
        try:
            with LocalFiles(scratch.parent).explained():
                writer = Writer(scratch)
                try:
                    yield writer
                finally:
                    writer.close()
            if writer.size:
                digest = writer.digest.hexdigest()
                file = self.files[name] = File(f"data/{digest[0]}/{digest}{Path(name).suffix}", writer.size, digest)
                self.written.add(file.path)
                if isinstance(self.store.files, LocalFiles):
                    self.waiting[scratch] = file.path
                else:
                    self.store.files.adopt(scratch, file.path)
        finally:
            if scratch not in self.waiting:
                scratch.unlink(missing_ok=True)

    def write(self, name: str, data: Any) -> None:
        with self.open(name) as writer:
            writer.write(data)

    def copy(self, name: str, files: Files, file: File) -> None:
        """Add a file from another store, checked against its hash."""
        with self.open(name) as writer:
            for chunk in read_chunks(files, file):
                writer.write(chunk)

    def abandon(self) -> None:
        for scratch in self.waiting:
            with suppress(OSError):
                scratch.unlink()

    def place_files(self) -> None:
        try:
            for scratch, path in self.waiting.items():
                self.store.files.adopt(scratch, path)
        except FileNotFoundError:
            raise DamagedError("a new file vanished before it was committed") from None
        except StoreError:
            self.abandon()
            raise

    def commit(self, artifact: Artifact) -> Artifact:
        """Make the artifact visible. If another run has just made it too, that one stands."""
        self.place_files()
        self.store.damaged -= self.written
        if not self.store.add(manifest_path(artifact.id), artifact.record()):
            if standing := lookup(self.store, artifact.id):
                return standing
            self.store.put(manifest_path(artifact.id), artifact.record())
        return artifact


def loaded_libraries() -> dict[str, str]:
    versions = {name: getattr(sys.modules.get(name), "__version__", "") for name in _LIBRARIES}
    return {"python": sys.version.split()[0]} | {name: version for name, version in versions.items() if version}


class Manifests:
    """Reads many manifests at once, and each only once."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._read: dict[str, Artifact | None] = {}

    def get(self, artifact_ids: Iterable[str]) -> dict[str, Artifact | None]:
        """These artifacts, by id.

        None stands for a manifest that is missing or damaged, and is tried again the next time.
        """
        wanted = list(dict.fromkeys(artifact_ids))
        new = [artifact_id for artifact_id in wanted if not self._read.get(artifact_id)]
        self._read |= zip(new, self._store.files.each(self._one, new), strict=True)
        return {artifact_id: self._read[artifact_id] for artifact_id in wanted}

    def upstream(self, artifact_ids: Iterable[str]) -> dict[str, Artifact | None]:
        """These artifacts and all that they were made from, nearest first."""
        found: dict[str, Artifact | None] = {}
        level = self.get(artifact_ids)
        while level:
            found |= level
            level = self.get(name for each in level.values() if each for name in each.inputs if name not in found)
        return found

    def reports(self, dataset_ids: Collection[str]) -> dict[str, Artifact | None]:
        """The evaluations of these datasets."""
        found = self.get(sorted(all_artifact_ids(self._store, "evaluate")))
        return {name: report for name, report in found.items() if report and report.inputs[0] in dataset_ids}

    def _one(self, artifact_id: str) -> Artifact | None:
        with suppress(DamagedError):
            return read_manifest(self._store, artifact_id)
        return None
