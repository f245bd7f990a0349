"""Plain text, as rows with the one field `text`. CRLF and CR read as LF."""

import ast
import io
import re
from collections.abc import Callable, Iterator

from tokenloom import limits
from tokenloom.errors import SourceError
from tokenloom.sources.encoding import BINARY_FILE, NOT_UTF8, is_binary
from tokenloom.sources.entries import Entry
from tokenloom.sources.formats.lines import cut_lines, lines_of
from tokenloom.sources.inputs import InputFile
from tokenloom.sources.reading import Reading
from tokenloom.sources.slices import TOO_LARGE, BadRow, Cutting, Row, Rows, Slice, slice_rows

_BLOCK_CHARACTERS = 1 << 18
_HEAD_BYTES = 8192


def cut_text(entry: Entry, cutting: Cutting) -> Iterator[Slice]:
    reading = cutting.reading
    whole = reading.split_on == "file" and not reading.document_start
    if is_binary(entry.stream.peek(_HEAD_BYTES)[:_HEAD_BYTES], reading.encoding, whole=whole):
        return slice_rows([(0, BadRow(BINARY_FILE), 0)], cutting, lined=True)
    stream = entry.text(reading.encoding)
    if reading.document_start:
        return slice_rows(_sections(entry, stream, re.compile(reading.document_start).match), cutting, lined=True)
    if reading.split_on == "blank_line":
        return slice_rows(_sections(entry, stream, None), cutting, lined=True)
    if reading.split_on == "line":
        return cut_lines(entry, stream, cutting, "lines", empty_rows=True)
    data = bytearray()
    while chunk := stream.read(1 << 16):
        data += chunk
        if len(data) > limits.DOCUMENT_BYTES:
            raise SourceError(f"{entry.label} {TOO_LARGE} (set split_on or document_start)")
    return slice_rows([(0, text_row(bytes(data), 1), len(data))], cutting, lined=True)


def read(slice_: Slice, file: InputFile, reading: Reading) -> Rows:
    for number, line in enumerate(lines_of(slice_, file)):
        yield number, text_row(line.rstrip(b"\r\n"))


def text_row(data: bytes, first_line: int | None = None) -> Row:
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    try:
        return {"text": data.decode()}
    except UnicodeDecodeError as error:
        return BadRow(NOT_UTF8, first_line and first_line + data.count(b"\n", 0, error.start))


def _sections(
    entry: Entry, stream: io.BufferedReader, starts: Callable[[str], object] | None
) -> Iterator[tuple[int, Row, int]]:
    """Runs of lines: from each line that `starts` matches, or else between blank lines."""
    text = io.TextIOWrapper(stream, "utf-8", "surrogateescape")
    lines: list[str] = []
    first = size = 0

    def section() -> tuple[int, Row, int]:
        joined = "".join(lines).removesuffix("\n") + ("\n" if starts else "")
        return first, text_row(joined.encode("utf-8", "surrogateescape"), first + 1), size

    def ends_section(line: str) -> object:
        return starts(line) if starts else not line or line.isspace()

    number = 0
    while block := text.read(_BLOCK_CHARACTERS) + text.readline(limits.DOCUMENT_BYTES + 1):
        bare = block.removesuffix("\n").split("\n")
        # The rest of a long section is taken whole, so that one over the limit is refused quickly.
        whole = bool(lines) and not any(map(ends_section, set(bare)))
        for offset, line in enumerate([block] if whole else io.StringIO(block, newline="\n")):
            if lines and not whole and ends_section(bare[offset]):
                yield section()
                lines, size = [], 0
            if lines or not line.isspace() or (starts and starts(bare[offset])):
                first = first if lines else number + offset
                lines.append(line)
                size += len(line)
            if size > limits.DOCUMENT_BYTES:
                raise SourceError(f"{entry.label}: the document at line {first + 1} {TOO_LARGE}")
        number += len(bare)
    if lines:
        yield section()


def cut_pydoc(entry: Entry, cutting: Cutting) -> Iterator[Slice]:
    """Python's help topics, which every installation keeps in `pydoc_data/topics.py`. It is parsed, not run."""
    try:
        table = next(node for node in ast.walk(ast.parse(entry.stream.read())) if isinstance(node, ast.Dict))
        topics = [
            (key.lineno - 1, ast.literal_eval(text)) for key, text in zip(table.keys, table.values, strict=True) if key
        ]
    except (SyntaxError, ValueError, StopIteration):
        raise SourceError(f"{entry.label} is not a table of Python help topics") from None
    return slice_rows([(line, {"text": text}, len(text)) for line, text in topics], cutting, lined=True)
