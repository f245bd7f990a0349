"""JSON Lines: an object on each line. A line with nothing on it is not a row."""

import io
import json
import re
import sys
from collections.abc import Iterator

import orjson

from tokenloom import limits
from tokenloom.errors import SourceError
from tokenloom.sources.encoding import NOT_UTF8
from tokenloom.sources.entries import Entry
from tokenloom.sources.formats.lines import cut_lines, lines_of
from tokenloom.sources.inputs import InputFile
from tokenloom.sources.reading import Reading
from tokenloom.sources.slices import TOO_DEEP, BadRow, Cutting, Row, Rows, Slice

_NOT_LINES = re.compile(rb'\s*(\[\s*\{|\{[ \t]*[\r\n]\s*")')  # an array, or indented objects
_ARRAY_LINES = re.compile(rb"\s*\[[^\r\n]*\][ \t]*[\r\n]\s*[\[{]")
_LONG_NUMBER = re.compile(rb"\d{19}")


def cut(entry: Entry, cutting: Cutting) -> Iterator[Slice]:
    stream = entry.text(cutting.reading.encoding)
    head = stream.peek(1 << 16)
    if cutting.reading.records_field or (_NOT_LINES.match(head) and not _ARRAY_LINES.match(head)):
        from tokenloom.sources.formats.json_values import cut_values

        return cut_values(entry, stream, cutting, one_array=True)
    return cut_stream(entry, stream, cutting)


def cut_stream(entry: Entry, stream: io.BufferedReader, cutting: Cutting) -> Iterator[Slice]:
    if stream.peek(64).lstrip().lower().startswith((b"<!doctype", b"<html", b"<?xml")):
        raise SourceError(f"{entry.label} holds an HTML or XML page, not JSON: is it an error or login page?")
    return cut_lines(entry, stream, cutting, "jsonl", empty_rows=False)


def read(piece: Slice, file: InputFile, reading: Reading) -> Rows:
    parse = parse_exactly if reading.uses_numbers else parse_line
    for number, line in enumerate(lines_of(piece, file)):
        if not line.isspace():
            yield number, parse(line)


def parse_line(line: bytes) -> Row:
    try:
        value = orjson.loads(line)
    except orjson.JSONDecodeError:
        return _parse_slowly(line)
    return value if type(value) is dict else as_row(value)


def parse_exactly(line: bytes) -> Row:
    """orjson makes a float of an integer past 64 bits."""
    return _parse_slowly(line) if _LONG_NUMBER.search(line) else parse_line(line)


def _parse_slowly(line: bytes) -> Row:
    """Python's parser also takes what Python writes: lone surrogates and NaN."""
    try:
        allow_nesting()
        value = json.loads(line.rstrip(b"\r\n").decode("utf-8-sig", "surrogatepass"))
        check_nesting(value)
    except UnicodeDecodeError:
        return BadRow(NOT_UTF8)
    except RecursionError:
        return BadRow(TOO_DEEP)
    except ValueError as error:
        return BadRow(f"is not JSON: {getattr(error, 'msg', error)}".removesuffix(" at"))
    return as_row(value)


def allow_nesting() -> None:
    """Python 3.11's parser counts each level as a call."""
    sys.setrecursionlimit(max(sys.getrecursionlimit(), limits.NESTING + 500))


def check_nesting(value: object) -> None:
    """Where Python's own parser gives up depends on its version."""
    level = [value]
    for _ in range(limits.NESTING + 1):
        if not (holders := [item for item in level if isinstance(item, dict | list)]):
            return
        level = [item for holder in holders for item in (holder.values() if isinstance(holder, dict) else holder)]
    raise RecursionError


def as_row(value: object) -> Row:
    if isinstance(value, dict) or value is None:
        return value or {}
    return BadRow(f"is a JSON {'array' if isinstance(value, list) else 'value'}, not an object")
