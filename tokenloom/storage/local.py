"""Files on a local disk."""

import errno
import os
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import groupby
from operator import itemgetter
from pathlib import Path

from tokenloom.storage.files import Entry, Files, Range


class LocalFiles(Files):
    """Writes go to a scratch file that is synced and then renamed, so that a power cut leaves all or nothing."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.url = str(root)
        self._anchored: frozenset[Path] = frozenset()  # immutable: other threads pickle the store meanwhile

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise
        except OSError as error:
            raise self._refusal(error) from error

    def read(self, path: str, start: int = 0, end: int | None = None) -> bytes:
        with self.explained(), open(f"{self.url}/{path}", "rb") as file:
            file.seek(start)
            return file.read(-1 if end is None else end - start)

    def read_ranges(self, ranges: Sequence[Range]) -> list[bytes]:
        found: list[bytes] = []
        for path, spans in groupby(ranges, itemgetter(0)):
            with self.explained(), open(f"{self.url}/{path}", "rb", buffering=0) as file:
                found += [os.pread(file.fileno(), end - start, start) for _, start, end in spans]
        return found

    def write(self, path: str, data: bytes, *, durable: bool = True) -> None:
        with self._written(data) as scratch:
            self._move(scratch, path, os.replace, durable)

    def create(self, path: str, data: bytes) -> bool:
        with self._written(data) as scratch:
            try:
                self._move(scratch, path, os.link, durable=True)  # unlike open("x"), never shows a partial file
            except FileExistsError:
                return False
        return True

    def scratch(self) -> Path:
        try:
            _make_folder(self.root / "scratch")
        except OSError as error:
            raise self._refusal(error) from error
        return self.root / "scratch" / uuid.uuid4().hex

    def adopt(self, scratch: Path, path: str) -> None:
        with self.explained():
            self._move(scratch, path, os.replace, durable=True)

    def entry(self, path: str) -> Entry | None:
        with suppress(FileNotFoundError), self.explained():
            status = os.stat(f"{self.url}/{path}")
            return Entry(status.st_size, status.st_mtime)
        return None

    def listing(self, folder: str) -> dict[str, Entry]:
        found: dict[str, Entry] = {}
        with self.explained():
            try:
                with os.scandir(self.root / folder) as entries:
                    children = list(entries)
            except FileNotFoundError:
                # Another process may have made it just now. If not, this raises again.
                children = list(os.scandir(self.root / folder)) if (self.root / folder).is_dir() else []
            for child in children:
                path = f"{folder}/{child.name}".lstrip("/")
                if child.is_dir(follow_symlinks=False):  # a link may lead out of the store
                    found |= self.listing(path)
                elif child.is_file() and (entry := self.entry(path)):
                    found[path] = entry
        return found

    def delete(self, path: str) -> None:
        with self.explained():
            (self.root / path).unlink(missing_ok=True)

    def secure(self, folders: Iterable[str]) -> None:
        with self.explained():
            for folder in folders:
                with suppress(FileNotFoundError):
                    self._anchor(self.root / folder)
                    _sync(self.root / folder)

    def _anchor(self, folder: Path) -> None:
        """Sync the names that lead to a folder. Whoever made them may not have yet, or may have been killed first."""
        if folder in self._anchored:
            return
        if folder != self.root:
            self._anchor(folder.parent)
            _sync(folder.parent)
        else:
            with suppress(OSError):  # what lies above the store may not be ours to open
                _sync(folder.parent)
        self._anchored |= {folder}  # if two threads race, a folder is only synced again

    @contextmanager
    def _written(self, data: bytes) -> Iterator[Path]:
        scratch = self.scratch()
        with self.explained():
            try:
                scratch.write_bytes(data)
                yield scratch
            finally:
                scratch.unlink(missing_ok=True)

    def _move(self, scratch: Path, path: str, move: Callable[[Path, Path], None], durable: bool) -> None:
        target = self.root / path
        _make_folder(target.parent)
        if durable:
            self._anchor(target.parent)
            _sync(scratch)
        move(scratch, target)
        if durable:
            _sync(target.parent)


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        try:
            folder.mkdir(exist_ok=True)
        except FileExistsError:
            raise NotADirectoryError(errno.ENOTDIR, f"{folder} is not a folder") from None
        _sync(folder.parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
