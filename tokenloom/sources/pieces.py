"""Pieces: the units of parallel work and of caching.

A piece is one or more slices, and is known by the digests of its own bytes. So no file is hashed further than it is
read, and appending to a file leaves its earlier pieces as they were.

A folder of very many small files would cost more in manifests and tasks than in tokenizing, so there a piece holds a
bundle of them. Bundles end at files chosen by name, so that an edit, a new file or a removed one changes one bundle.
"""

import uuid
import zlib
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

from tokenloom.errors import DamagedError, SourceError, UnavailableError
from tokenloom.sources import formats
from tokenloom.sources.entries import DECOMPRESSION_FAULTS, Entry
from tokenloom.sources.inputs import InputFile
from tokenloom.sources.reading import Reading
from tokenloom.sources.slices import SKIPPED, Cutting, Slice, content_digest
from tokenloom.storage.files import Files
from tokenloom.storage.local import LocalFiles

PIECE_BYTES = 16 << 20
_BUNDLE_FROM_FILES = 200
_BUNDLE_FILES = 64  # on average
_SMALL_BYTES = 1 << 20


class RowFile(InputFile, ABC):
    """An input that has rows and no bytes, and so cuts itself."""

    @abstractmethod
    def slices(self, cutting: Cutting) -> Iterator[Slice]: ...


@dataclass(eq=False)
class Piece:
    files: list[InputFile]
    slices: list[Slice]
    spool: "Spool | None" = None

    @property
    def size(self) -> int:
        return sum(each.size for each in self.wanted)

    @property
    def wanted(self) -> list[Slice]:
        return [each for each in self.slices if each.kind != SKIPPED]

    @property
    def loaded(self) -> bool:
        return all(each.at is not None or each.data is not None for each in self.wanted)

    @property
    def has_data(self) -> bool:
        return any(each.data is not None for each in self.slices)

    def without_data(self) -> "Piece":
        return Piece(self.files, [replace(each, data=None) for each in self.slices])

    def with_data(self) -> "Piece":
        if not self.spool:
            return self
        return Piece(
            self.files, [replace(each, data=data) for each, data in zip(self.slices, self.spool.read(), strict=True)]
        )

    def path(self, slice_: Slice) -> str:
        return self.files[slice_.file].below + (f"::{slice_.member}" if slice_.member else "")

    def key(self) -> list[Any]:
        return [[each.kind, each.digest, each.skip, each.first_row == 0] for each in self.wanted]


class OriginNumbers:
    """Numbers a source's origins as its pieces come. An origin is a file, or a member of an archive."""

    def __init__(self) -> None:
        self._numbers: dict[tuple[str, str], int] = {}

    def places(self, piece: Piece) -> list[tuple[int, int]]:
        """The origin and first row of each slice."""
        places = []
        for each in piece.wanted:
            origin = piece.files[each.file].url, each.member
            places.append((self._numbers.setdefault(origin, len(self._numbers)), each.first_row))
        return places


@dataclass(frozen=True)
class Spool:
    """The bytes of a piece's slices, on their way from the worker that cut them to the one that parses them."""

    files: Files
    path: str
    sizes: list[int | None]
    digest: str

    @classmethod
    def written(cls, piece: Piece, files: Files, *, in_store: bool) -> Piece:
        """Unless it must be `in_store`, it stays on this machine."""
        if not piece.has_data:
            return piece
        data = b"".join([each.data for each in piece.slices if each.data])
        if in_store:
            files.write(path := f"scratch/{uuid.uuid4().hex}", data, durable=False)
        else:
            scratch = files.scratch()
            files, path = (local := LocalFiles(scratch.parent)), scratch.name
            with local.explained():
                scratch.write_bytes(data)
        sizes = [None if each.data is None else len(each.data) for each in piece.slices]
        return replace(piece.without_data(), spool=cls(files, path, sizes, content_digest(data)))

    def read(self) -> list[bytes | None]:
        data = b""
        with suppress(FileNotFoundError):
            data = self.files.read(self.path)
        if content_digest(data) != self.digest:
            raise DamagedError("a piece's bytes were lost on their way between two workers")
        ends = accumulate(size or 0 for size in self.sizes)
        return [None if size is None else data[end - size : end] for size, end in zip(self.sizes, ends, strict=True)]

    def remove(self) -> None:
        self.files.delete(self.path)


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


def cut_files(
    files: list[InputFile], reading: Reading, skip: int, piece_bytes: int = PIECE_BYTES
) -> Generator[list[Slice], None, None]:
    """The files' slices, with small ones gathered until they are worth a task."""
    cutting = Cutting(reading, skip, piece_bytes, files[0].remote)
    gathered: list[Slice] = []
    size = 0
    try:
        for number, file in enumerate(files):
            with reading_errors(file), closing(_slices_of(file, cutting)) as slices:
                for slice_ in slices:
                    file.check_unchanged()
                    gathered.append(replace(slice_, file=number))
                    size += slice_.size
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


def _slices_of(file: InputFile, cutting: Cutting) -> Generator[Slice, None, None]:
    if isinstance(file, RowFile):
        reach = 0
        for slice_ in file.slices(cutting):
            reach += slice_.size
            yield replace(slice_, reach=min(reach, file.size or 0))
        return
    with ExitStack() as opened:
        entry = Entry(file.label, file.name, file, opened)
        for slice_ in formats.cut(entry, cutting, cutting.reading.format):
            yield replace(slice_, reach=slice_.reach or entry.packed_bytes())


@contextmanager
def reading_errors(file: InputFile) -> Iterator[None]:
    """Name the file in whatever goes wrong while it is read."""
    try:
        yield
    except UnicodeError as error:
        reason = f"it is not {error.encoding} (set encoding)" if isinstance(error, UnicodeDecodeError) else error
        raise SourceError(f"{file.label} cannot be read as text: {reason}") from None
    except (*DECOMPRESSION_FAULTS, OSError) as error:
        if isinstance(error, OSError) and error.errno:
            raise UnavailableError(f"cannot read {file.label}: {error.strerror}") from None
        file.check_unchanged()
        raise SourceError(f"{file.label} is cut short or damaged ({error}): fetch or copy it again") from None
