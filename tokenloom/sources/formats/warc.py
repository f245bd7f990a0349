"""WARC files: a crawl's responses, and Common Crawl's WET files, which have a `conversion` record for each text."""

import io
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from warcio.archiveiterator import ArchiveIterator
from warcio.bufferedreaders import ChunkedDataReader
from warcio.exceptions import ArchiveLoadFailed
from warcio.statusandheaders import StatusAndHeaders, StatusAndHeadersParser

from tokenloom import limits
from tokenloom.errors import SourceError
from tokenloom.sources.encoding import NOT_UTF8
from tokenloom.sources.entries import Entry
from tokenloom.sources.formats import pages
from tokenloom.sources.slices import TOO_LARGE, BadRow, Cutting, Row, Slice, slice_rows
from tokenloom.storage.reasons import Reason

_FIELDS = {
    "url": "WARC-Target-URI",
    "language": "WARC-Identified-Content-Language",
    "id": "WARC-Record-ID",
    "date": "WARC-Date",
}
_SUCCESS = re.compile(rb"HTTP/[\d.]+ +20[03]\b")
_MARKUP = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype html|html)", re.IGNORECASE)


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


class _Record(NamedTuple):
    kind: str
    headers: StatusAndHeaders
    data: bytes

    def fields(self, *names: str) -> dict[str, str | None]:
        return {name: self.headers.get_header(_FIELDS[name]) for name in names}


def cut(entry: Entry, cutting: Cutting) -> Iterator[Slice]:
    """A file of responses, or a WET file by another name."""
    records = _wanted(entry, _is_row, "and no response, which has a page: exclude it")
    first = list(itertools.islice(records, 1))
    records = itertools.chain(first, records)
    if first and first[0].kind == "conversion":
        for slice_ in _slice_texts(records, cutting):
            slice_.format = "wet"
            yield slice_
    else:
        responses = (record for record in records if record.kind != "conversion")
        yield from pages.slice_pages(((n, _page(each), len(each.data)) for n, each in enumerate(responses)), cutting)


def cut_wet(entry: Entry, cutting: Cutting) -> Iterator[Slice]:
    lack = "and no conversion record, which has a page's text: set format: warc to extract its pages, or exclude it"
    return _slice_texts(_wanted(entry, lambda record: record.kind == "conversion", lack), cutting)


def _wanted(entry: Entry, is_wanted: Callable[[_Record], bool], lack: str) -> Iterator[_Record]:
    """A file that has records and none of these is an error, which ends with the words of `lack`."""
    others, found = Counter[str](), False
    for record in _records(entry):
        if is_wanted(record):
            found = True
            yield record
        elif record.kind != "warcinfo":  # which only describes the file
            others[record.kind] += 1
    if others and not found:
        held = ", ".join(f"{count:,} {kind[:40]}" for kind, count in others.most_common(5))
        raise SourceError(f"{entry.label} holds WARC records ({held}), {lack}")


def _records(entry: Entry) -> Iterator[_Record]:
    records = ArchiveIterator(_Whole(entry), no_record_parse=True)
    try:
        for record in records:
            # warcio only warns of these, and each may hide the records after it.
            if records.err_count or not (record.rec_headers.get_header("Content-Length") or "").isdecimal():
                raise EOFError("a record's length is missing or wrong")
            data = record.raw_stream.read(limits.DOCUMENT_BYTES + 1)
            if len(data) < min(record.length, limits.DOCUMENT_BYTES):
                raise EOFError("it ends within a record")
            yield _Record(str(record.rec_type), record.rec_headers, data)
        if records.err_count:
            raise EOFError("a record's length is wrong")
    except ArchiveLoadFailed as error:
        raise EOFError(str(error).strip()[:200]) from None


def _is_row(record: _Record) -> bool:
    """Requests are none, and nor are a crawler's own logs, which it stores as resources."""
    if record.kind == "resource":
        return _is_html(record.headers.get_header("Content-Type"))
    return record.kind in ("response", "revisit", "conversion")


def _is_html(content_type: str | None) -> bool:
    return (content_type or "").partition(";")[0].strip(" \t\"'").lower() in ("text/html", "application/xhtml+xml")


def _page(record: _Record) -> Row:
    """A record that the crawler cut short is a page as far as it goes."""
    fields = record.fields("url", "date", "id")
    fields["url"] = fields["url"] and fields["url"].strip("<>")  # as wget writes it
    if record.kind == "resource":
        return pages.sent(record.data, record.headers.get_header("Content-Type"), "", fields)
    if record.kind == "revisit" or not _SUCCESS.match(record.data):
        return Reason.NOT_A_PAGE

    stream = io.BytesIO(record.data)
    http = StatusAndHeadersParser([], verify=False).parse(stream)
    declared = http.get_header("Content-Type", "")
    found = record.headers.get_header("WARC-Identified-Payload-Type")  # by Common Crawl, from the bytes
    is_chunked = "chunked" in http.get_header("Transfer-Encoding", "").lower()
    body = (ChunkedDataReader(stream) if is_chunked else stream).read()
    if len(record.data) > limits.DOCUMENT_BYTES:
        body = record.data  # which is then refused for its size
    if not _is_html(found or declared) and (found or declared or not _MARKUP.match(body)):
        return Reason.NOT_A_PAGE
    return pages.sent(body, declared, http.get_header("Content-Encoding", ""), fields)


def _slice_texts(records: Iterable[_Record], cutting: Cutting) -> Iterator[Slice]:
    texts = enumerate(record for record in records if record.kind == "conversion")
    return slice_rows(((n, _row(each.data, each.fields(*_FIELDS)), len(each.data)) for n, each in texts), cutting)


def _row(data: bytes, fields: dict[str, str | None]) -> Row:
    if len(data) > limits.DOCUMENT_BYTES:
        return BadRow(TOO_LARGE)
    try:
        return {"text": data.decode(), **fields}
    except UnicodeDecodeError:
        return BadRow(NOT_UTF8.partition(" (")[0])
