"""Cutting files into pieces on workers, so that no one process sees every byte.

A file is read in order, so its reader stays open on one worker between requests; if that worker is gone, another starts
again. Bytes that a later task cannot read from the file itself, such as inflated ones, wait in a spool file. How a file
was cut is remembered by its stamp, so a repeat opens nothing.
"""

import threading
import time
import uuid
from collections.abc import Callable, Generator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

from tokenloom.errors import OutdatedError, StoreError
from tokenloom.sources import pieces
from tokenloom.sources.entries import is_compressed
from tokenloom.sources.formats import format_by_name, page_format
from tokenloom.sources.inputs import InputFile, WrongBytesError
from tokenloom.sources.pieces import Piece, Spool
from tokenloom.sources.reading import Reading
from tokenloom.sources.slices import Slice
from tokenloom.storage.store import Store, from_record

UNFETCHED = "unfetched"  # the kind of a slice that stands, in a plan, for the rest of a remote file
_LOCAL_VERSION = 5  # of how files are cut
_REMOTE_VERSION = 4  # apart, since raising it makes every store download its sources again
_PIECES_AT_ONCE = 16
_PACKING = 2.5  # about how much larger text is than its compressed file

Spooling = Literal["memory", "machine", "store"]  # what the workers share


@dataclass(frozen=True)
class CutRequest:
    reader: str
    files: list[InputFile]
    reading: Reading
    skip: int
    piece_bytes: int
    store: Store
    spooling: Spooling
    done: frozenset[int]  # pieces whose bytes are not needed
    last: int  # read at least up to this piece,
    more_bytes: float = 0  # and beyond it no more text than this,
    more_spools: int = 0  # and no more pieces that must be spooled


@dataclass
class CutAnswer:
    pieces: dict[int, Piece] = field(default_factory=dict)
    ended_at: int | None = None
    fault: Exception | None = None


_readers: dict[str, tuple[int, Generator[list[Slice], None, None]]] = {}


def cut(request: CutRequest) -> CutAnswer:
    """On a worker: read on from where this file's last request stopped."""
    number, reader = _readers.pop(request.reader, (0, None))
    if reader is None or number > request.last:
        number, reader = 0, pieces.cut_files(request.files, request.reading, request.skip, request.piece_bytes)
    answer, size, spools = CutAnswer(), 0, 0
    while number <= request.last or (
        size < request.more_bytes and spools < request.more_spools and number < request.last + _PIECES_AT_ONCE
    ):
        try:
            slices = next(reader, None)
        except Exception as error:  # the pieces before it may be all that the budget needs
            return replace(answer, fault=error)
        if slices is None:
            return replace(answer, ended_at=number)
        piece = Piece(request.files, slices)
        if number >= request.last:
            size, spools = size + piece.size, spools + any(each.data is not None for each in slices)
        if number in request.done:
            piece = piece.without_data()
        elif request.spooling != "memory":
            piece = Spool.written(piece, request.store.files, in_store=request.spooling == "store")
        answer.pieces[number] = piece
        number += 1
    _readers[request.reader] = number, reader
    return answer


def close_reader(reader: str) -> None:
    if opened := _readers.pop(reader, None):
        opened[1].close()


def text_per_byte(file: InputFile) -> float:
    """A guess, for plans and for reading ahead."""
    return _PACKING if is_compressed(file.name) or format_by_name(file.name) in ("parquet", "zip") else 1


class FilePieces:
    """The pieces of one file or bundle, as far as they are known. `ask` hands a request to a worker."""

    def __init__(
        self,
        files: list[InputFile],
        reading: Reading,
        skip: int,
        store: Store,
        spooling: Spooling,
        ask: Callable[[CutRequest], CutAnswer],
    ) -> None:
        self.files, self._store, self._ask = files, store, ask
        self.size = sum(file.size or 0 for file in files)
        self._request = CutRequest(
            uuid.uuid4().hex, files, reading, skip, pieces.PIECE_BYTES, store, spooling, frozenset(), 0
        )
        version = _REMOTE_VERSION if files[0].remote else _LOCAL_VERSION
        key = ["pieces", version, pieces.PIECE_BYTES, [file.identity for file in files], reading.key(), skip]
        key.append(reading.validation_only)  # an archive that was cut for validation may be refused for training
        self._key = key if all(file.stamp is not None for file in files) else None
        memo = (self._key and store.recall(self._key)) or {"pieces": [], "complete": False}
        self.known = [Piece(files, [from_record(Slice, fields) for fields in slices]) for slices in memo["pieces"]]
        self.complete: bool = memo["complete"]
        self.fault: Exception | None = None  # what stopped the reader after the known pieces
        self.open_reader: str | None = None
        self._saved, self._saved_at = (len(self.known), self.complete), time.monotonic()
        self._loaded: dict[int, Piece] = {}
        self._done: set[int] = set()
        self._last_reserved = 0
        self._lock = threading.Lock()

    @property
    def skip_left(self) -> int:
        skip = self._request.skip
        return skip and skip - sum(each.skip for piece in self.known for each in piece.slices)

    @property
    def uncut_bytes(self) -> float:
        """About how much text follows the known pieces."""
        return (
            0 if self.complete else max(0, self.size * text_per_byte(self.files[0]) - sum(p.size for p in self.known))
        )

    def extend(self, more_bytes: float, more_spools: int) -> None:
        """Cut at least one more piece, or learn that there is none."""
        with self._lock:
            self._read(replace(self._request, last=len(self.known), more_bytes=more_bytes, more_spools=more_spools))

    def estimate_rest(self) -> None:
        name = self.files[0].name
        named = self._request.reading.format
        file_format = (format_by_name(name) or page_format(name) or "") if named == "auto" else named
        rest = Slice(UNFETCHED, uuid.uuid4().hex, round(self.uncut_bytes), 0, format=file_format)
        rest.reach = min(self.size, round(sum(piece.size for piece in self.known) / text_per_byte(self.files[0])))
        self.known.append(Piece(self.files, [rest]))
        self.complete, self._key = True, None

    def reserve(self, number: int) -> Callable[[], Piece]:
        """Say that a piece's bytes may be needed until its `release`, and give the way to load it with them."""
        self._last_reserved = number
        return partial(self._load, number)

    def _load(self, number: int) -> Piece:
        """If the file must be read for the bytes, it is read as far as any piece is reserved."""
        if self.known[number].loaded:
            return self.known[number]
        with self._lock:
            if number not in self._loaded:
                self._done.discard(number)
                self._read(replace(self._request, last=number))
                if number in self._loaded and self._last_reserved > number and not self.fault:
                    self._read(replace(self._request, last=self._last_reserved))
            if number not in self._loaded:
                raise self.fault or OutdatedError(f"{self.files[0].label} no longer reads as it did")
            return self._loaded[number]

    def release(self, number: int) -> None:
        self._done.add(number)
        if (piece := self._loaded.pop(number, None)) and piece.spool:
            with suppress(StoreError):  # gc frees it
                piece.spool.remove()

    def close(self) -> None:
        for number in list(self._loaded):
            self.release(number)
        self._save()

    def _read(self, request: CutRequest) -> None:
        answer = self._ask(replace(request, done=frozenset({*self._done.copy(), *self._loaded.copy()})))
        self.open_reader = request.reader if answer.ended_at is None and not answer.fault else None
        for number, piece in answer.pieces.items():
            if piece.spool or piece.has_data:
                self._loaded[number] = replace(piece, files=self.files)  # a worker's replicas are its own
        changed = answer.ended_at is not None and answer.ended_at < len(self.known)
        changed |= any(
            _content(piece) != _content(self.known[n]) for n, piece in answer.pieces.items() if n < len(self.known)
        )
        if changed or isinstance(answer.fault, WrongBytesError):  # no later build may trust the earlier pieces
            if self._key:
                self._store.remember(self._key, {"pieces": [], "complete": False})
            self._key = None
        if changed:
            raise OutdatedError(f"{self.files[0].label} no longer reads as it did")
        self.known += [
            Piece(self.files, piece.without_data().slices) for n, piece in answer.pieces.items() if n >= len(self.known)
        ]
        self.fault = answer.fault or self.fault
        self.complete |= answer.ended_at is not None
        if self.complete or time.monotonic() - self._saved_at > 5:
            self._save()

    def _save(self) -> None:
        if self._key and self._saved != (state := (len(self.known), self.complete)):
            described: list[Any] = [[vars(each) for each in piece.slices] for piece in self.known]
            self._store.remember(self._key, {"pieces": described, "complete": self.complete})
            self._saved, self._saved_at = state, time.monotonic()


def _content(piece: Piece) -> list[tuple[str, int]]:
    return [(each.digest, each.first_row) for each in piece.slices]
