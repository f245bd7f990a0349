"""The folder that an export fills.

Files are written under names that no reader looks for. Only when all are complete do they get their own, each in
one step and in the order in which they were opened. A failure takes everything back; a kill leaves UNFINISHED.
"""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO, Self

from tokenloom.errors import StoreError, TokenloomError, UsageError
from tokenloom.storage.local import LocalFiles
from tokenloom.storage.remote import RemoteFiles
from tokenloom.storage.store import open_files
from tokenloom.waiting import patiently

UNFINISHED = "UNFINISHED"
# As a README it is front matter that the datasets library refuses.
_NOTICE = (
    b"---\nThis export is still running, or was killed. If it was killed, delete the folder and export again.\n---\n"
)
_ATOMIC_UPLOADS = ("s3", "s3a", "gs", "gcs", "az", "abfs", "abfss", "hf")


class Destination:
    """An export's folder. Its files appear when the `with` block ends without an error."""

    def __init__(self, url: str) -> None:
        if not url:
            raise UsageError("the place to export to is empty: give a folder or a URL")
        self._files = open_files(url)
        self.place = self._files.describe()
        self.names: list[str] = []
        self._staged: dict[str, Path] = {}
        self._scratches: list[Path] = []
        self._guarded: list[str] = []
        self._placed: list[str] = []

    def __enter__(self) -> Self:
        # The claim is unique, so that of two exports to one place only one goes on.
        claim = _NOTICE + uuid.uuid4().hex.encode()
        if patiently(self._is_taken) or not patiently(lambda: self._files.create(UNFINISHED, claim)):
            raise UsageError(f"{self.place} is not an empty folder: export to a new one, or delete what is there")
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if kind is None:
                self._publish()
        finally:
            self._clear()

    @contextmanager
    def open(self, name: str, *, guard: bool = False) -> Iterator[BinaryIO]:
        """Open one of the export's files for writing.

        With `guard`, a stand-in that no reader accepts holds the name from before any file appears.
        That is for readers that take whichever files they find.
        """
        path = self.scratch()
        self.names.append(name)
        self._staged[name] = path
        if guard:
            self._guarded.append(name)
        with self.explained(name), path.open("wb") as file:
            yield file

    @contextmanager
    def explained(self, name: str) -> Iterator[None]:
        """Says which file, and where, if a write to an open one fails."""
        try:
            yield
        except OSError as error:
            folder = self._staged[name].parent
            raise StoreError(
                f"cannot write {name} in {folder}: {error.strerror or error} (the whole export needs room there)"
            ) from error

    def scratch(self) -> Path:
        """A local path that is deleted when the export ends."""
        self._scratches.append(self._files.scratch())
        return self._scratches[-1]

    def _is_taken(self) -> bool:
        if isinstance(self._files, LocalFiles):
            root = self._files.root
            with self._files.explained():
                return root.exists() and (not root.is_dir() or any(root.iterdir()))
        return bool(self._files.listing(""))

    def _publish(self) -> None:
        for name in self._guarded:
            self._placed.append(name)
            patiently(partial(self._files.write, name, _NOTICE))
        for name, path in self._staged.items():
            self._placed.append(name)
            patiently(partial(self._place, path, name))
        patiently(lambda: self._files.delete(UNFINISHED))
        self._placed = []

    def _place(self, path: Path, name: str) -> None:
        files = self._files
        if not isinstance(files, RemoteFiles) or files.url.partition("://")[0] in _ATOMIC_UPLOADS:
            files.adopt(path, name)
            return
        # SFTP and its like show a file while it grows.
        self._placed.append(path.name)
        files.adopt(path, path.name)
        files.move(path.name, name)

    def _clear(self) -> None:
        for path in self._scratches:
            path.unlink(missing_ok=True)
        # Backwards, and no further than the first fault: what stays must still look unfinished.
        with suppress(TokenloomError):
            for name in reversed(self._placed):
                if name in self._guarded:
                    self._files.write(name, _NOTICE)
                else:
                    self._files.delete(name)
            for name in (*(self._guarded if self._placed else ()), UNFINISHED):
                self._files.delete(name)
        if isinstance(self._files, LocalFiles):
            for folder in {"scratch", *(name.rpartition("/")[0] for name in self._placed)} - {""}:
                with suppress(OSError):
                    (self._files.root / folder).rmdir()
