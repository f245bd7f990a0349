"""JSON Lines and `.json` files. Each is often saved under the other's name, so the first bytes decide.

In JSON Lines, a line with nothing on it is not a row.
"""

import io
import json
import re
import sys
from collections.abc import Generator, Iterator

import orjson

from tokenloom import limits
from tokenloom.errors import BadRowError, SourceError
from tokenloom.sources.encoding import ESCAPED_BYTE, NOT_UTF8
from tokenloom.sources.entries import Entry
from tokenloom.sources.formats.lines import cut_lines, lines_of
from tokenloom.sources.inputs import InputFile
from tokenloom.sources.reading import Reading
from tokenloom.sources.slices import TOO_DEEP, TOO_LARGE, BadRow, Cutting, MisreadError, Row, Rows, Slice, slice_rows

_NOT_LINES = re.compile(rb'\s*(\[\s*\{|\{[ \t]*[\r\n]\s*")')  # an array, or indented objects
_ARRAY_LINES = re.compile(rb"\s*\[[^\r\n]*\][ \t]*[\r\n]\s*[\[{]")
_AS_ZEROS = bytes.maketrans(b"123456789", b"000000000")  # a search for 19 zeros is ten times as fast as a pattern

_SPACE = re.compile(r"[ \t\r\n]*")
_LINES = re.compile(rb"\s*(<|\{[^\r\n]*(\}[ \t]*[\r\n]|\Z))")  # a page is refused there


def cut_jsonl(entry: Entry, cutting: Cutting) -> Iterator[Slice]:
    stream = entry.text(cutting.reading.encoding)
    head = stream.peek(1 << 16)
    if cutting.reading.records_field or (_NOT_LINES.match(head) and not _ARRAY_LINES.match(head)):
        return _cut_values(entry, stream, cutting, one_array=True)
    return _cut_lines(entry, stream, cutting)


def _cut_lines(entry: Entry, stream: io.BufferedReader, cutting: Cutting) -> Iterator[Slice]:
    if stream.peek(64).lstrip().lower().startswith((b"<!doctype", b"<html", b"<?xml")):
        raise SourceError(f"{entry.label} holds an HTML or XML page, not JSON: is it an error or login page?")
    return cut_lines(entry, stream, cutting, "jsonl", empty_rows=False)


def read(slice_: Slice, file: InputFile, reading: Reading) -> Rows:
    lines = enumerate(lines_of(slice_, file))
    if reading.uses_numbers:
        yield from ((number, parse_exactly(line)) for number, line in lines if not line.isspace())
        return
    for number, line in lines:  # parse_line, without a call for each line
        try:
            value = orjson.loads(line)
        except orjson.JSONDecodeError:
            if not line.isspace():
                yield number, _parse_slowly(line)
        else:
            yield number, value if type(value) is dict else _as_row(value)


def parse_line(line: bytes) -> Row:
    try:
        value = orjson.loads(line)
    except orjson.JSONDecodeError:
        return _parse_slowly(line)
    return value if type(value) is dict else _as_row(value)


def parse_exactly(line: bytes) -> Row:
    """orjson makes a float of an integer past 64 bits."""
    return _parse_slowly(line) if b"0" * 19 in line.translate(_AS_ZEROS) else parse_line(line)


def _parse_slowly(line: bytes) -> Row:
    """Python's parser also takes what Python writes: lone surrogates and NaN."""
    try:
        _allow_nesting()
        value = json.loads(line.rstrip(b"\r\n").decode("utf-8-sig", "surrogatepass"))
        _check_nesting(value)
    except UnicodeDecodeError:
        return BadRow(NOT_UTF8)
    except RecursionError:
        return BadRow(TOO_DEEP)
    except ValueError as error:
        return BadRow(f"is not JSON: {getattr(error, 'msg', error)}".removesuffix(" at"))
    return _as_row(value)


def _allow_nesting() -> None:
    """Python 3.11's parser counts each level as a call."""
    sys.setrecursionlimit(max(sys.getrecursionlimit(), limits.NESTING + 500))


def _check_nesting(value: object) -> None:
    """Where Python's own parser gives up depends on its version."""
    level = [value]
    for _ in range(limits.NESTING + 1):
        if not (holders := [item for item in level if isinstance(item, dict | list)]):
            return
        level = [item for holder in holders for item in (holder.values() if isinstance(holder, dict) else holder)]
    raise RecursionError


def _as_row(value: object) -> Row:
    if isinstance(value, dict) or value is None:
        return value or {}
    return BadRow(f"is a JSON {'array' if isinstance(value, list) else 'value'}, not an object")


def cut_json(entry: Entry, cutting: Cutting) -> Iterator[Slice]:
    """An array of objects, objects one after another, or JSON Lines under another name, as in c4."""
    stream = entry.text(cutting.reading.encoding)
    if not cutting.reading.records_field and _LINES.match(stream.peek(1 << 16)):
        return _cut_lines(entry, stream, cutting)
    return _cut_values(entry, stream, cutting)


def _cut_values(
    entry: Entry, stream: io.BufferedReader, cutting: Cutting, *, one_array: bool = False
) -> Iterator[Slice]:
    parser, field = _Parser(entry.label, stream), cutting.reading.records_field
    values = parser.wrapped_rows(field) if field else parser.rows(one_array)
    return slice_rows(((number, row, size) for number, (row, size) in enumerate(values)), cutting)


class _Parser:
    """Python's decoder, on a window that holds one value at a time. ijson mangles lone surrogates, and stops at NaN."""

    def __init__(self, label: str, stream: io.BufferedReader) -> None:
        _allow_nesting()
        self._label = label
        self._text = io.TextIOWrapper(stream, "utf-8", "surrogateescape")
        self._decode = json.JSONDecoder().raw_decode
        self._window, self._at, self._lines_before = "", 0, 0

    def rows(self, one_array: bool) -> Iterator[tuple[Row, int]]:
        """With `one_array`, as under the name JSON Lines, an array must be the whole file."""
        after_array = False
        while first := self._next():
            if after_array and one_array:
                reason = "follows a JSON array, and JSON Lines holds one object on each line"
                raise self._fault(reason, self._at, MisreadError)
            after_array = first == "["
            yield from self._items() if after_array else [self._row()]

    def wrapped_rows(self, field: str) -> Iterator[tuple[Row, int]]:
        while first := self._next():
            line, keys = self._line(self._at), list[str]()
            if first not in "[{":
                raise self._fault(f"is not a JSON object: it starts with {first!a}", self._at)
            if not (yield from self._within(field, keys)):
                listed = ", ".join(key[:60] for key in keys[:40]) or "none"
                raise SourceError(
                    f'{self._label} line {line} starts a value with no list "{field}"; '
                    f"its fields are: {listed} (set records_field)"
                )

    def _within(self, field: str, keys: list[str]) -> Generator[tuple[Row, int], None, bool]:
        """The rows in an object's field, one at a time, and then whether it had the field."""
        found = False
        for _ in self._members("}") if self._next() == "{" else ():
            key = self._value()[0]
            if not isinstance(key, str) or self._next() != ":":
                raise self._fault("is not JSON: expected a name and :", self._at)
            self._at += 1
            keys.append(key)
            if (first := self._next()) == "[" and key == field:
                found = True
                yield from self._items()
            elif first == "{" and field.startswith(f"{key}."):
                found |= yield from self._within(field[len(key) + 1 :], keys)
            else:
                self._value()
        return found

    def _items(self) -> Iterator[tuple[Row, int]]:
        return (self._row() for _ in self._members("]"))

    def _members(self, closing: str) -> Iterator[None]:
        """Stops before each member of the array or object that opens here, for the caller to read it."""
        self._at += 1
        while self._next() != closing:
            yield
            if (after := self._next()) not in (",", closing):
                cut = f"ends inside its {'array' if closing == ']' else 'object'}"
                raise self._fault(f"is not JSON: expected , or {closing}" if after else cut, self._at)
            self._at += after == ","
        self._at += 1

    def _next(self) -> str:
        """The next character that is not a space, or "" at the end."""
        while (at := _SPACE.match(self._window, self._at).end()) == len(self._window):  # type: ignore[union-attr]
            self._at = at
            if not self._more():
                return ""
        self._at = at
        return self._window[at]

    def _more(self) -> bool:
        held = len(self._window) - self._at
        if held > limits.DOCUMENT_BYTES:
            raise self._fault(f"starts a value that {TOO_LARGE} (set records_field if it holds the rows)", self._at)
        if chunk := self._text.read(max(1 << 20, held)):
            self._lines_before += self._window.count("\n", 0, self._at)
            self._window, self._at = self._window[self._at :] + chunk, 0
        return bool(chunk)

    def _value(self) -> tuple[object, int]:
        """The next value, and where in the window it began."""
        while True:
            try:
                value, end = self._decode(self._window, self._at)
                if sum(self._window.count(mark, self._at, end) for mark in "[{") > limits.NESTING:
                    _check_nesting(value)
                if end < len(self._window) or not self._more():
                    break
            except json.JSONDecodeError as error:
                at_the_edge = error.pos > len(self._window) - 16 or error.msg.startswith("Unterminated")
                if not at_the_edge or not self._more():
                    raise self._fault(f"is not JSON: {error.msg.removesuffix(' at')}", error.pos) from None
            except RecursionError:
                raise self._fault(TOO_DEEP, self._at) from None
            except ValueError as error:
                raise self._fault(f"is not JSON: {error}", self._at) from None
        start, self._at = self._at, end
        return value, start

    def _row(self) -> tuple[Row, int]:
        value, start = self._value()
        end = self._at
        row = {"text": value} if isinstance(value, str) else _as_row(value)
        if not self._window.isascii() and ESCAPED_BYTE.search(self._window, start, end):
            row = BadRow(NOT_UTF8)
        return row._replace(line=self._line(start)) if isinstance(row, BadRow) else row, end - start

    def _line(self, at: int) -> int:
        return self._lines_before + self._window.count("\n", 0, at) + 1

    def _fault(self, reason: str, at: int, kind: type[BadRowError] = BadRowError) -> BadRowError:
        return kind(f"{self._label} line {self._line(at)} {reason}")
