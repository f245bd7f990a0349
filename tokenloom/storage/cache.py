"""The node's cache of a remote store's files, which all its processes share.

A file is named by its SHA-256, and takes that name only after its bytes have matched it. The operating system's
locks, which die with their process, let one process fetch each file. The least recently opened files make room;
pulled ones stay.
"""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path

import platformdirs
from filelock import FileLock, Timeout

from tokenloom.errors import DamagedError, StoreError, UsageError
from tokenloom.storage.artifacts import File, read_chunks
from tokenloom.storage.files import Files
from tokenloom.storage.local import LocalFiles
from tokenloom.waiting import patiently
from tokenloom.wording import parse_count, short_bytes

_REMEMBER_FROM_BYTES = 1 << 20  # a smaller file is hashed faster than a note is read
_DEFAULT_CAP = "50GB"
_WAITS = (0.5, 2, 8)  # seconds before each further try


def cache_folder() -> Path:
    return Path(os.environ.get("TOKENLOOM_CACHE") or platformdirs.user_cache_dir("tokenloom")).expanduser()


class Digests:
    """Notes of local files' digests, so that a node hashes each file once."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def recall(self, status: os.stat_result) -> str | None:
        """The digest of a local file, if it has not changed since `remember`."""
        with suppress(OSError, ValueError):
            stamp, _, digest = self.note(status).read_text().partition(" ")
            return digest if stamp == _stamp(status) else None
        return None

    def remember(self, status: os.stat_result, digest: str) -> None:
        if status.st_size >= _REMEMBER_FROM_BYTES:
            with suppress(StoreError):  # a node need not have a writable cache to read a local store
                data = f"{_stamp(status)} {digest}".encode()
                LocalFiles(self._root).write(f"checked/{self.note(status).name}", data, durable=False)

    def note(self, status: os.stat_result) -> Path:
        return self._root / "checked" / f"{status.st_dev}-{status.st_ino}"


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_size}/{status.st_mtime_ns}/{status.st_ctime_ns}"


class Cache:
    def __init__(self) -> None:
        self.root = cache_folder()
        self._digests = Digests(self.root)
        cap = os.environ.get("TOKENLOOM_CACHE_SIZE") or _DEFAULT_CAP
        try:
            self.cap = parse_count(cap.strip().lower().removesuffix("b"))
        except ValueError:
            raise UsageError(f"TOKENLOOM_CACHE_SIZE should be a size such as 50GB, not {cap!r}") from None

    def open(self, files: Files, file: File, *, keep: bool = False) -> int:
        """A descriptor of a sound copy, which stays readable if the copy is evicted."""
        name = Path(file.path).name
        kept, passing = self.root / "kept" / name, self.root / "files" / name
        if (found := self._open_sound(kept, file)) is not None:
            return found
        if not keep and (found := self._open_sound(passing, file)) is not None:
            return found
        with LocalFiles(self.root).explained():
            for folder in ("kept", "files", "locks"):
                (self.root / folder).mkdir(parents=True, exist_ok=True)
            with self._lock(name[:2]):
                target = kept if keep or kept.exists() else passing
                with suppress(FileNotFoundError):
                    passing.replace(target)
                found = self._open_sound(target, file)
                return self._fetch(files, file, target) if found is None else found

    @contextmanager
    def keeping(self) -> Iterator[None]:
        """Only one process at a time changes which files are kept."""
        with LocalFiles(self.root).explained():
            (self.root / "locks").mkdir(parents=True, exist_ok=True)
            with self._lock("kept"):
                yield

    def keep_only(self, names: set[str]) -> None:
        """Let all other kept files be evicted."""
        with self._lock("room"):
            for path in list(self.root.glob("kept/*")):
                if path.name not in names:
                    path.replace(self.root / "files" / path.name)

    def kept_bytes(self, but: set[str]) -> int:
        return sum(path.stat().st_size for path in self.root.glob("kept/*") if path.name not in but)

    def _lock(self, name: str) -> FileLock:
        return FileLock(self.root / "locks" / name)

    def _open_sound(self, path: Path, file: File) -> int | None:
        with suppress(FileNotFoundError), LocalFiles(self.root).explained(), path.open("rb", buffering=0) as opened:
            status = os.fstat(opened.fileno())
            if self._digests.recall(status) != file.sha256:
                if hashlib.file_digest(opened, "sha256").hexdigest() != file.sha256:
                    return None
                self._digests.remember(status, file.sha256)
            with suppress(OSError):  # its last use; touching the file itself would change its stamp
                os.utime(self._digests.note(status))
            opened.seek(0)
            return os.dup(opened.fileno())
        return None

    def _fetch(self, files: Files, file: File, target: Path) -> int:
        part = self.root / "files" / f"{target.name}.part"
        try:
            with self._lock("room"):
                target.unlink(missing_ok=True)
                part.unlink(missing_ok=True)
                self._make_room(file.size, target.name[:2])
                with part.open("wb") as opened:
                    opened.truncate(file.size)  # others count it from now on
            try:
                patiently(partial(_copy, files, file, part), _WAITS)
            except DamagedError:  # it may have been the read, and not the file
                patiently(partial(_copy, files, file, part), _WAITS)
            descriptor = os.open(part, os.O_RDONLY)
            part.replace(target)
            self._digests.remember(os.fstat(descriptor), file.sha256)
            return descriptor
        finally:
            part.unlink(missing_ok=True)

    def _make_room(self, size: int, own_lock: str) -> None:
        free = self.cap - self.kept_bytes(set()) - size
        if free < 0:
            raise StoreError(
                f"a file of {short_bytes(size)} does not fit in the cache at {self.root}, whose cap is "
                f"{short_bytes(self.cap)}: raise TOKENLOOM_CACHE_SIZE, or release a pulled version"
            )
        entries = []
        for path in (self.root / "files").iterdir():
            with suppress(FileNotFoundError):
                if path.suffix == ".part" and self._drop_if_abandoned(path, own_lock):
                    continue
                status = path.stat()
                note = self._digests.note(status)
                entries.append((note.stat().st_mtime if note.exists() else status.st_mtime, status.st_size, path, note))
        free -= sum(entry[1] for entry in entries)
        for _, held, path, note in sorted(entries):
            if free < 0 and path.suffix != ".part":
                path.unlink(missing_ok=True)
                note.unlink(missing_ok=True)
                free += held

    def _drop_if_abandoned(self, part: Path, own_lock: str) -> bool:
        """Delete a partial file that a killed process left, which it is unless someone else holds its lock."""
        lock = part.name[:2]
        with suppress(Timeout), nullcontext() if lock == own_lock else self._lock(lock).acquire(timeout=0):
            part.unlink()
            return True
        return False


def _copy(files: Files, file: File, target: Path) -> None:
    with target.open("r+b") as opened:
        opened.writelines(read_chunks(files, file))
        opened.truncate()  # an earlier try may have been longer
        opened.flush()
        os.fsync(opened.fileno())
