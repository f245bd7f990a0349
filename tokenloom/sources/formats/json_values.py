"""`.json` files: an array of objects, objects one after another, or JSON Lines under another name, as in c4."""

import io
import json
import re
from collections.abc import Generator, Iterator

from tokenloom import limits
from tokenloom.errors import BadRowError, SourceError
from tokenloom.sources.encoding import ESCAPED_BYTE, NOT_UTF8
from tokenloom.sources.entries import Entry
from tokenloom.sources.formats import jsonl
from tokenloom.sources.slices import TOO_DEEP, TOO_LARGE, BadRow, Cutting, MisreadError, Row, Slice, slice_rows

_SPACE = re.compile(r"[ \t\r\n]*")
_LINES = re.compile(rb"\s*(<|\{[^\r\n]*(\}[ \t]*[\r\n]|\Z))")  # a page is refused there


def cut(entry: Entry, cutting: Cutting) -> Iterator[Slice]:
    stream = entry.text(cutting.reading.encoding)
    if not cutting.reading.records_field and _LINES.match(stream.peek(1 << 16)):
        return jsonl.cut_stream(entry, stream, cutting)
    return cut_values(entry, stream, cutting)


def cut_values(
    entry: Entry, stream: io.BufferedReader, cutting: Cutting, *, one_array: bool = False
) -> Iterator[Slice]:
    parser, field = _Parser(entry.label, stream), cutting.reading.records_field
    values = parser.wrapped_rows(field) if field else parser.rows(one_array)
    return slice_rows(((number, row, size) for number, (row, size) in enumerate(values)), cutting)


class _Parser:
    """Python's decoder, on a window that holds one value at a time. Streaming parsers mangle lone surrogates."""

    def __init__(self, label: str, stream: io.BufferedReader) -> None:
        jsonl.allow_nesting()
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
                    jsonl.check_nesting(value)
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
        row = {"text": value} if isinstance(value, str) else jsonl.as_row(value)
        if not self._window.isascii() and ESCAPED_BYTE.search(self._window, start, end):
            row = BadRow(NOT_UTF8)
        return row._replace(line=self._line(start)) if isinstance(row, BadRow) else row, end - start

    def _line(self, at: int) -> int:
        return self._lines_before + self._window.count("\n", 0, at) + 1

    def _fault(self, reason: str, at: int, kind: type[BadRowError] = BadRowError) -> BadRowError:
        return kind(f"{self._label} line {self._line(at)} {reason}")
