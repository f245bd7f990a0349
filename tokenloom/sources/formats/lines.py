"""Cuts files in which each line is a row. Lines end at LF, CRLF or CR, and never at U+2028 or U+0085."""

import io
from collections.abc import Iterator

import numpy as np

from tokenloom import limits
from tokenloom.sources.entries import Entry
from tokenloom.sources.inputs import InputFile
from tokenloom.sources.slices import TOO_LARGE, BadRow, Cutting, Slice, content_digest, content_digester, slice_rows

_BLOCK_BYTES = 1 << 18  # a block is digested and counted while it is still in the processor's cache


class _LongLineError(Exception):
    def __init__(self, taken: int, ended: bool) -> None:
        self.taken, self.ended = taken, ended  # how many of its bytes have been read, and whether those are all


def cut_lines(
    entry: Entry, stream: io.BufferedReader, cutting: Cutting, kind: str, *, empty_rows: bool
) -> Iterator[Slice]:
    """`empty_rows` says whether a line with nothing on it is a row, which skip_docs counts."""
    verbatim = entry.verbatim and stream is entry.stream
    offset = line = 0
    while True:
        left = (entry.file.size or 0) - offset
        wanted = left if verbatim and 0 < left < cutting.target * 1.25 else cutting.target  # a short tail is taken too
        digest, kept, first, size, rows, fault = content_digester(), [], line, 0, 0, None
        try:
            for block in _blocks(stream, wanted):
                digest.update(block)
                kept += [] if verbatim else [block]
                size, line = size + len(block), line + (lines := _count_lines(block))
                if rows <= cutting.skip:  # past that, only the fact that there are more counts
                    rows += lines if empty_rows else sum(map(bool, map(bytes.strip, block.splitlines())))
        except (EOFError, _LongLineError) as error:  # the lines before it may be all that the budget needs
            fault = error
        if size:
            slice_ = Slice(kind, digest.hexdigest(), size, first, lined=True)
            slice_.at, slice_.data = ([offset, offset + size], None) if verbatim else (None, b"".join(kept))
            del kept
            yield cutting.skipping(slice_, rows)
        if isinstance(fault, _LongLineError):
            # As large as the limit, so that it is a piece at once, however far away the line's end is.
            yield from slice_rows([(line, BadRow(TOO_LARGE), limits.DOCUMENT_BYTES)], cutting, lined=True)
            size += fault.taken + (0 if fault.ended else sum(map(len, _to_line_end(stream))))
            line += 1
        elif fault:
            raise fault
        if not size:
            return
        offset += size


def lines_of(slice_: Slice, file: InputFile) -> Iterator[bytes]:
    """Each line with its ending."""
    data = slice_.data
    if data is None and slice_.at:
        with open(file.url, "rb") as opened:
            opened.seek(slice_.at[0])
            data = opened.read(slice_.at[1] - slice_.at[0])
        if content_digest(data) != slice_.digest:
            raise file.changed()
    lines = io.BytesIO(data or b"")  # it shares the bytes, and finds line ends several times faster than split
    return (part for line in lines for part in line.splitlines(True)) if b"\r" in (data or b"") else lines


def _blocks(stream: io.BufferedReader, wanted: int) -> Iterator[bytes]:
    """Whole lines, up to the one that holds the last wanted byte."""
    while wanted > 0:
        data, fault = _read_before_fault(stream, min(wanted, _BLOCK_BYTES))
        try:
            data += b"" if fault else _rest_of_line(stream, data)
        except (EOFError, _LongLineError) as error:
            fault = error
        if fault:
            data = data[: max(data.rfind(b"\n"), data.rfind(b"\r")) + 1]
        if data:
            yield data
        if fault:
            raise fault
        wanted = wanted - len(data) if data else 0


def _read_before_fault(stream: io.BufferedReader, count: int) -> tuple[bytes, Exception | None]:
    parts: list[bytes] = []
    try:
        while count and (part := stream.read1(count)):
            parts.append(part)
            count -= len(part)
    except EOFError as error:
        return b"".join(parts), error
    return b"".join(parts), None


def _rest_of_line(stream: io.BufferedReader, data: bytes) -> bytes:
    if data.endswith((b"\n", b"\r")):
        return stream.read(1) if data.endswith(b"\r") and stream.peek(1).startswith(b"\n") else b""
    parts, taken = [], len(data) - 1 - max(data.rfind(b"\n"), data.rfind(b"\r"))
    for part in _to_line_end(stream):
        parts.append(part)
        if (taken := taken + len(part)) > limits.DOCUMENT_BYTES:
            raise _LongLineError(taken, part.endswith((b"\n", b"\r")))
    return b"".join(parts)


def _to_line_end(stream: io.BufferedReader) -> Iterator[bytes]:
    while ahead := stream.peek(1):
        ends = [found + 1 for found in (ahead.find(b"\n"), ahead.find(b"\r")) if found >= 0]
        part = stream.read(min(ends, default=len(ahead)))
        yield part + (stream.read(1) if part.endswith(b"\r") and stream.peek(1).startswith(b"\n") else b"")
        if ends:
            return


def _count_lines(data: bytes) -> int:
    count = int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))  # faster than bytes.count
    if b"\r" in data:
        count += data.count(b"\r") - data.count(b"\r\n")
    return count + (not data.endswith((b"\n", b"\r")))
