"""Web pages as rows: `text` is the HTML, until it is extracted, beside `url`, `date`, `id` and `title`.

A cutter hands each page on as the bytes that its server sent, so that workers inflate and decode them in parallel.
"""

import html
import io
import re
from collections.abc import Iterable, Iterator
from typing import Any

from tokenloom import limits
from tokenloom.sources.entries import Entry
from tokenloom.sources.inputs import InputFile
from tokenloom.sources.reading import Reading
from tokenloom.sources.slices import SKIPPED, TOO_LARGE, BadRow, Cutting, Row, Rows, Slice, read_rows, slice_rows

_TITLE = re.compile(r"<title(?:\s[^<>]{0,500})?>([^<]{0,2000})", re.IGNORECASE)


def sent(body: bytes, content_type: str, content_encoding: str, fields: dict[str, str | None]) -> dict[str, Any]:
    """A page on its way from a cutter to `read`."""
    return {"body": body, "type": content_type, "encoding": content_encoding, "fields": fields}


def slice_pages(rows: Iterable[tuple[int, Row, int]], cutting: Cutting) -> Iterator[Slice]:
    for slice_ in slice_rows(rows, cutting):
        if slice_.kind != SKIPPED:
            slice_.kind = "pages"
        yield slice_


def cut_html(entry: Entry, cutting: Cutting) -> Iterator[Slice]:
    """A file is one page. The source's `encoding` stands for what a server would have declared."""
    body, encoding = entry.stream.read(limits.DOCUMENT_BYTES + 1), cutting.reading.encoding
    content_type = "text/html" if encoding == "utf-8" else f"text/html; charset={encoding}"
    page = sent(body, content_type, "", dict.fromkeys(["url", "date", "id"]))
    return slice_pages([(0, page, len(body))], cutting)


def read(slice_: Slice, file: InputFile, reading: Reading) -> Rows:
    for number, page in read_rows(slice_, file, reading):
        yield number, _row(page) if isinstance(page, dict) else page


def _row(page: dict[str, Any]) -> Row:
    from w3lib.encoding import html_to_unicode

    body = _inflated(page["body"], page["encoding"]) if page["encoding"] else page["body"]
    if body is None:
        return BadRow(f"has a body that is not {page['encoding'][:40]}, as its header says", of_a_page=True)
    if len(body) > limits.DOCUMENT_BYTES:
        return BadRow(TOO_LARGE, of_a_page=True)
    _, text = html_to_unicode(page["type"], body)
    title = _TITLE.search(text)
    return {"text": text, **page["fields"], "title": " ".join(html.unescape(title[1]).split()) if title else None}


def _inflated(body: bytes, encoding: str) -> bytes | None:
    """A body that was cut short gives what it has."""
    from urllib3 import HTTPResponse
    from urllib3.exceptions import DecodeError

    response = HTTPResponse(io.BytesIO(body), {"Content-Encoding": encoding}, preload_content=False)
    inflated = bytearray()
    try:
        while len(inflated) <= limits.DOCUMENT_BYTES and (part := response.read(1 << 20)):
            inflated += part
    except DecodeError:
        if not inflated:  # browsers' archivers store the inflated body under the header that it came with
            return body if body.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<") else None
    return bytes(inflated)
