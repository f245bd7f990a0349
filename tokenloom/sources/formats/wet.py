"""Common Crawl's WET files: a WARC file with a `conversion` record for each page's text."""

from collections import Counter
from collections.abc import Iterator

from warcio.archiveiterator import ArchiveIterator
from warcio.exceptions import ArchiveLoadFailed

from tokenloom import limits
from tokenloom.errors import SourceError
from tokenloom.sources.encoding import NOT_UTF8
from tokenloom.sources.entries import Entry
from tokenloom.sources.slices import TOO_LARGE, BadRow, Cutting, Row, Slice, slice_rows

_FIELDS = {
    "url": "WARC-Target-URI",
    "language": "WARC-Identified-Content-Language",
    "id": "WARC-Record-ID",
    "date": "WARC-Date",
}


class _Whole:
    """warcio takes an EOFError from the stream for the end of the file."""

    def __init__(self, entry: Entry) -> None:
        self._stream, self._position = entry.stream, 0

    def read(self, count: int = -1) -> bytes:
        try:
            data = self._stream.read1(count)
        except EOFError as error:
            raise ArchiveLoadFailed(str(error)) from None
        self._position += len(data)
        return data

    def tell(self) -> int:
        return self._position


def cut(entry: Entry, cutting: Cutting) -> Iterator[Slice]:
    return slice_rows(((number, *row) for number, row in enumerate(_rows(entry))), cutting)


def _rows(entry: Entry) -> Iterator[tuple[Row, int]]:
    records = ArchiveIterator(_Whole(entry), no_record_parse=True)
    kinds = Counter[str]()
    try:
        for record in records:
            # warcio only warns of these, and each may hide the records after it.
            if records.err_count or not (record.rec_headers.get_header("Content-Length") or "").isdecimal():
                raise EOFError("a record's length is missing or wrong")
            data = record.raw_stream.read(limits.DOCUMENT_BYTES + 1)
            if len(data) < min(record.length, limits.DOCUMENT_BYTES):
                raise EOFError("it ends within a record")
            kinds[str(record.rec_type)] += 1
            if record.rec_type == "conversion":
                yield _row(data, {name: record.rec_headers.get_header(key) for name, key in _FIELDS.items()}), len(data)
        if records.err_count:
            raise EOFError("a record's length is wrong")
    except ArchiveLoadFailed as error:
        raise EOFError(str(error).strip()[:200]) from None
    del kinds["warcinfo"]  # which only describes the file
    if kinds and "conversion" not in kinds:
        held = ", ".join(f"{count:,} {kind[:40]}" for kind, count in kinds.most_common(5))
        raise SourceError(
            f"{entry.label} holds WARC records ({held}), and no conversion record, which has a page's text: "
            "read the crawl's WET files instead, or exclude it"
        )


def _row(data: bytes, fields: dict[str, str | None]) -> Row:
    if len(data) > limits.DOCUMENT_BYTES:
        return BadRow(TOO_LARGE)
    try:
        return {"text": data.decode(), **fields}
    except UnicodeDecodeError:
        return BadRow(NOT_UTF8.partition(" (")[0])
