"""What a format deals in. It cuts a file into slices, cheaply and in order; workers then parse them in parallel."""

import marshal
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import xxhash

from tokenloom import limits
from tokenloom.errors import BadRowError, SourceError, UnavailableError
from tokenloom.sources.inputs import InputFile
from tokenloom.sources.reading import Reading
from tokenloom.storage.reasons import Reason

SKIPPED = "skipped"  # the kind of a slice that lies wholly within skip_docs, or was passed over
WRONG_TYPE = "does not fit the source's where:"
TOO_LARGE = f"is over the limit of {limits.DOCUMENT_BYTES >> 20} MiB for one document"
TOO_DEEP = f"is nested deeper than the limit of {limits.NESTING} levels"


class MisreadError(BadRowError):
    """It shows that what came before it was no rows either, so no budget may be met from that."""


class BadRow(NamedTuple):
    reason: str  # the end of a sentence about the row: "is not JSON"
    line: int | None = None  # from 1, where it does not follow from the row's number
    fatal: bool = False  # the rows after it are lost too, so it cannot be skipped
    passing: bool = False  # it may be no fact about the bytes, so it is never served from the cache
    of_a_page: bool = False  # any crawl has some such pages, so it is counted and fails no build


Row = dict[str, Any] | bytes | BadRow | Reason  # bytes are token ids, as little-endian uint32
Rows = Iterator[tuple[int, Row]]  # each with its number


@dataclass
class Slice:
    kind: str  # which reader parses it
    digest: str  # of its content
    size: int  # about how many bytes of text it holds
    first_row: int
    skip: int = 0  # how many of its rows fall within skip_docs
    at: list[int] | None = None  # where in the file the worker finds it; otherwise it travels as `data`
    data: bytes | None = field(default=None, repr=False)
    lined: bool = False  # a row's number is its line's, from 0
    member: str = ""  # inside an archive
    format: str = ""  # of its file or member
    passed_over: int = 0  # how many members that are not data it stands for; `member` is the first
    file: int = 0  # among its piece's files
    reach: int = 0  # about how far into the file it ends
    columns: list[str] | None = None  # those of a local Parquet file that `digest` covers

    def label_in(self, file: InputFile) -> str:
        """What reports call its origin: the file, or the member of that archive."""
        return f"{file.label}::{self.member}" if self.member else file.label


content_digester = xxhash.xxh3_128


def content_digest(data: bytes | memoryview) -> str:
    return content_digester(data).hexdigest()


@dataclass
class Cutting:
    """The state of cutting one file."""

    reading: Reading
    skip: int
    piece_bytes: int
    remote: bool
    cut_bytes: int = 0

    @property
    def target(self) -> int:
        """The size for the next slice. Remote pieces start small, so that a small budget fetches little."""
        return max(self.piece_bytes // 16, min(self.cut_bytes, self.piece_bytes)) if self.remote else self.piece_bytes

    def skipping(self, slice_: Slice, rows: int) -> Slice:
        """Charge the slice's rows to what is left of skip_docs."""
        slice_.skip = min(self.skip, rows)
        self.skip -= slice_.skip
        if slice_.skip == rows:
            slice_.kind, slice_.digest, slice_.data, slice_.at = SKIPPED, "", None, None
        return slice_


def slice_rows(rows: Iterable[tuple[int, Row, int]], cutting: Cutting, *, lined: bool = False) -> Iterator[Slice]:
    """Slices for a format that one reader must parse. It gives each row with its number and its size in bytes."""
    batch: list[tuple[int, Any]] = []
    size = first = 0

    def finish() -> Slice:
        data = marshal.dumps(batch, 2)  # this version has no back references, so equal rows give equal bytes
        return cutting.skipping(Slice("rows", content_digest(data), size, first, data=data, lined=lined), len(batch))

    try:
        for number, row, row_size in rows:
            first = first if batch else number
            plain = row[:3] if type(row) is BadRow else row.value if type(row) is Reason else row
            batch.append((number - first, plain))
            size += row_size + 16
            if size >= cutting.target:
                yield finish()
                batch, size = [], 0
    except (EOFError, SourceError) as error:
        if batch and not isinstance(error, UnavailableError | MisreadError):  # they may be all that the budget needs
            yield finish()
        raise
    if batch:
        yield finish()


def read_rows(slice_: Slice, file: InputFile, reading: Reading) -> Rows:
    for number, row in marshal.loads(slice_.data or b""):  # made by slice_rows in this build; never stored
        yield number, BadRow(*row) if type(row) is tuple else Reason(row) if type(row) is int else row
