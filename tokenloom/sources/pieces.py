"""Pieces: the units of parallel work and of caching.

A piece is one or more slices, and is known by the digests of its own bytes. So no file is hashed further than it is
read, and appending to a file leaves its earlier pieces as they were. How a file was cut is remembered by its stamp:
a repeat opens nothing.

A folder of very many small files would cost more in manifests and tasks than in tokenizing, so there a piece holds a
bundle of them. Bundles end at files chosen by name, so that an edit, a new file or a removed one changes one bundle.
"""

import threading
import time
import weakref
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

from tokenloom.errors import OutdatedError, SourceError, UnavailableError
from tokenloom.sources import compression, formats
from tokenloom.sources.entries import Entry
from tokenloom.sources.inputs import InputFile, WrongBytesError
from tokenloom.sources.reading import Reading
from tokenloom.sources.slices import SKIPPED, Cutting, Slice
from tokenloom.storage.store import Store

PIECE_BYTES = 16 << 20
_VERSION = 3  # of how files are cut
_BUNDLE_FROM_FILES = 200
_BUNDLE_FILES = 64  # on average
_SMALL_BYTES = 1 << 20


@dataclass(eq=False)
class Piece:
    files: list[InputFile]
    slices: list[Slice]

    @property
    def size(self) -> int:
        return sum(piece.size for piece in self.wanted)

    @property
    def wanted(self) -> list[Slice]:
        return [piece for piece in self.slices if piece.kind != SKIPPED]

    @property
    def loaded(self) -> bool:
        return all(piece.at is not None or piece.data is not None for piece in self.wanted)

    def key(self) -> list[Any]:
        return [[piece.kind, piece.digest, piece.skip, piece.first_row == 0] for piece in self.wanted]


def bundles(files: list[InputFile]) -> Iterator[list[InputFile]]:
    bundle: list[InputFile] = []
    for file in files:
        small = len(files) > _BUNDLE_FROM_FILES and file.size is not None and file.size < _SMALL_BYTES
        if bundle and not small:
            yield bundle
            bundle = []
        bundle.append(file)
        if not small or zlib.crc32("/".join(file.label.split("/")[-2:]).encode()) % _BUNDLE_FILES == 0:
            yield bundle
            bundle = []
    if bundle:
        yield bundle


class Cutter:
    """The pieces of one file or bundle, from memory where they are known, else by reading as far as is asked."""

    def __init__(self, files: list[InputFile], reading: Reading, skip: int, store: Store) -> None:
        self._files, self._store = files, store
        identities = [file.identity for file in files]
        stamped = all(file.stamp is not None for file in files)
        self._key = ["pieces", _VERSION, PIECE_BYTES, identities, reading.key(), skip] if stamped else None
        memo = (self._key and store.recall(self._key)) or {"pieces": [], "complete": False}
        self._known: list[list[dict[str, Any]]] = memo["pieces"]
        self._complete: bool = memo["complete"]
        self._saved = (len(self._known), self._complete)
        self._saved_at = time.monotonic()
        self._reader = cut_files(files, reading, skip)
        self._read = 0
        self._fault: Exception | None = None
        self._in_use: weakref.WeakValueDictionary[int, Piece] = weakref.WeakValueDictionary()
        self._lock = threading.Lock()

    def pieces(self, *, known_only: bool = False) -> Iterator[tuple[Piece, Callable[[], Piece]]]:
        """Each piece, and a function that gives it with the bytes that must travel to its worker."""
        number = 0
        while True:
            with self._lock:
                if number < len(self._known):
                    piece: Piece | None = Piece(self._files, [Slice(**fields) for fields in self._known[number]])
                else:
                    piece = None if self._complete or known_only else self._read_to(number)
                if piece is None:
                    return
                self._in_use[number] = piece
            yield piece, self._loader(number, piece)
            number += 1

    @property
    def complete(self) -> bool:
        return self._complete

    def close(self) -> None:
        with self._lock:
            self._reader.close()
            self._save()

    def _loader(self, number: int, piece: Piece) -> Callable[[], Piece]:
        def load() -> Piece:
            with self._lock:
                if not piece.loaded:
                    self._read_to(number)
            return piece

        return load

    def _read_to(self, wanted: int) -> Piece | None:
        while not self._fault:
            number = self._read
            try:
                slices = next(self._reader, None)
            except Exception as error:
                self._fault = error
                if isinstance(error, WrongBytesError) and self._key:  # no later build may trust the earlier pieces
                    self._store.remember(self._key, {"pieces": [], "complete": False})
                    self._key = None
                break
            self._read += 1
            described = [vars(piece) | {"data": None} for piece in slices or []]
            if number < len(self._known) and _content(described) != _content(self._known[number]):
                self._known, self._complete = [], False
                self._save()
                raise OutdatedError(f"{self._files[0].label} no longer reads as it did")
            if not slices:
                self._complete = True
                self._save()
                return None
            if number == len(self._known):
                self._known.append(described)
                if time.monotonic() - self._saved_at > 5:
                    self._save()
            if waiting := self._in_use.get(number):  # another thread is about to ask for it
                waiting.slices = slices
            if number == wanted:
                return Piece(self._files, slices)
        raise self._fault

    def _save(self) -> None:
        if self._key and self._saved != (len(self._known), self._complete):
            self._store.remember(self._key, {"pieces": self._known, "complete": self._complete})
            self._saved, self._saved_at = (len(self._known), self._complete), time.monotonic()


def _content(slices: list[dict[str, Any]]) -> list[tuple[str, int]]:
    return [(piece["digest"], piece["first_row"]) for piece in slices]


def cut_files(files: list[InputFile], reading: Reading, skip: int) -> Generator[list[Slice], None, None]:
    """The files' slices, with small ones gathered until they are worth a task."""
    cutting = Cutting(reading, skip, PIECE_BYTES, files[0].remote)
    gathered: list[Slice] = []
    size = 0
    try:
        for number, file in enumerate(files):
            with reading_errors(file), ExitStack() as opened:
                entry = Entry(file.label, file.name, file, opened)
                for piece in formats.cut(entry, cutting, reading.format):
                    file.check_unchanged()
                    gathered.append(replace(piece, file=number, reach=piece.reach or entry.packed_bytes()))
                    size += piece.size
                    if size >= cutting.target * 3 // 4:
                        yield gathered
                        gathered, size, cutting.cut_bytes = [], 0, cutting.cut_bytes + size
                file.check_unchanged()
    except SourceError as error:
        if gathered and not isinstance(error, UnavailableError):  # these may be all that the budget needs
            yield gathered
        raise
    if gathered:
        yield gathered


@contextmanager
def reading_errors(file: InputFile) -> Iterator[None]:
    """Name the file in whatever goes wrong while it is read."""
    try:
        yield
    except UnicodeError as error:
        reason = f"it is not {error.encoding} (set encoding)" if isinstance(error, UnicodeDecodeError) else error
        raise SourceError(f"{file.label} cannot be read as text: {reason}") from None
    except (*compression.FAULTS, OSError) as error:
        if isinstance(error, OSError) and error.errno:
            raise UnavailableError(f"cannot read {file.label}: {error.strerror}") from None
        file.check_unchanged()
        raise SourceError(f"{file.label} is cut short or damaged ({error}): fetch or copy it again") from None
