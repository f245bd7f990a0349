"""CSV and TSV. The header that names the needed fields decides the delimiter.

In a table with no header the first rows decide it, and the columns are named by number, from 0.
"""

import csv
import io
import itertools
import re
from collections import Counter, deque
from collections.abc import Iterator
from typing import Any, NamedTuple

from tokenloom import limits
from tokenloom.errors import BadRowError, SourceError
from tokenloom.sources.encoding import ESCAPED_BYTE, NOT_UTF8
from tokenloom.sources.entries import Entry
from tokenloom.sources.reading import Reading
from tokenloom.sources.slices import TOO_LARGE, BadRow, Cutting, Row, Slice, slice_rows
from tokenloom.storage.reasons import Reason

_LINES_BEFORE_HEADER = 20
_LINES_SAMPLED = 200  # of a table with no header
_DECLARED = re.compile(r'"?sep=(.)"?\s*')  # a first line that names the delimiter, as Excel writes and reads it
ESCAPE_HINT = "escape: '\\' if a backslash marks the inner ones"


class _Header(NamedTuple):
    line: int  # from 0. The rows follow it, so it is -1 if they start the file
    delimiter: str
    names: list[str]
    padded: bool  # a space follows each delimiter
    titles: int = 0  # with no header, the records at the top that seem to be no rows

    def repeated_by(self, cells: list[str]) -> bool:
        """A table of one column has no such row: there the name may well be a text."""
        return (
            len(cells) >= len(self.names) > 1
            and _bare(cells[0][:200]) == _bare(self.names[0][:200])  # settles most rows quickly
            and [_bare(cell) for cell in cells] == [*map(_bare, self.names), *[""] * (len(cells) - len(self.names))]
        )


def _bare(name: str) -> str:
    return name.strip('\ufeff" \t').casefold()  # an appended file brings its byte order mark, which hides a quote


def cut_csv(entry: Entry, cutting: Cutting) -> Iterator[Slice]:
    return slice_rows(_rows(entry, cutting.reading, cutting.skip, ",;\t|"), cutting)


def cut_tsv(entry: Entry, cutting: Cutting) -> Iterator[Slice]:
    return slice_rows(_rows(entry, cutting.reading, cutting.skip, "\t,;|"), cutting)


def _rows(entry: Entry, reading: Reading, skip: int, delimiters: str) -> Iterator[tuple[int, Row, int]]:
    csv.field_size_limit(max(csv.field_size_limit(), limits.DOCUMENT_BYTES))
    lines = _lines(entry, reading)
    top = list(itertools.islice(lines, _LINES_BEFORE_HEADER)) if reading.header else _sample(lines)
    if not "".join(top).strip():
        return
    find_columns = _header if reading.header else _numbered
    header = find_columns(entry, top, reading, reading.delimiter or delimiters)
    read = [*(reading.needed_fields() or header.names), *reading.further_fields]
    wanted = [(at, name) for at, name in enumerate(header.names) if name in read]
    if len({name for _, name in wanted}) < len(wanted) and reading.needed_fields():
        raise SourceError(f"{entry.label} has two columns of the same name: {', '.join(name for _, name in wanted)}")
    body: Iterator[str] = itertools.chain(top[header.line + 1 :], lines)
    latest: deque[str] = deque(maxlen=1)
    reader = _reader(body, header, reading, latest)
    numbers, width, repeats = itertools.count(), len(header.names), 0
    titles = header.titles
    while True:
        line = header.line + reader.line_num + 2
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            if "field limit" in str(error):
                raise SourceError(f"{entry.label} line {line} {TOO_LARGE}; is a quote left open?") from None
            escaped = not reading.escape and '\\"' in latest[0]
            way_out = ESCAPE_HINT if escaped else "quoting: false if quotes are plain text"
            reason = f"has a stray or unclosed quote: {error} (set {way_out})"
            if header.line + reader.line_num + 1 > line:  # it has swallowed lines, which may have been rows
                raise BadRowError(f"{entry.label} line {line} {reason}") from None
            yield next(numbers), BadRow(reason, line), 0
            continue
        blank = not any(map(str.strip, cells))
        if not cells or (blank and len(cells) == 1 < width):
            continue  # an empty line is no row
        if blank:
            yield next(numbers), Reason.BLANK, 0
            continue
        if reading.header and header.repeated_by(cells):
            # skip_docs does not count it, so that appended tables skip as they would apart.
            if (number := next(numbers)) - repeats >= skip:
                yield number, Reason.REPEATED_HEADER, 0
            repeats += 1
            continue
        if titles:
            titles -= 1
            yield next(numbers), BadRow("looks like a title above the table (pass over it with skip_docs)", line), 0
            continue
        if len(cells) < width or any(cells[width:]):
            others = "the header" if reading.header else "most rows"
            way_out = "quote values that hold the delimiter or a newline"
            if not reading.header and line <= _LINES_BEFORE_HEADER:
                way_out += ", or pass over titles with skip_docs"
            reason = f"has {len(cells)} fields, and {others} {width} ({way_out})"
            yield next(numbers), BadRow(reason, line), 0
            continue
        row = {name: cells[at] for at, name in wanted}
        broken = any(not value.isascii() and ESCAPED_BYTE.search(value) for value in row.values())
        yield next(numbers), BadRow(NOT_UTF8, line) if broken else row, sum(map(len, row.values()))


def _reader(lines: Iterator[str], header: _Header, reading: Reading, latest: deque[str]) -> Any:
    """A csv.reader that leaves each line that it takes in `latest`."""
    return csv.reader(
        _remembered(_unescaped(lines, header, reading.escape) if reading.escape else lines, latest),
        delimiter=header.delimiter,
        quoting=csv.QUOTE_MINIMAL if reading.quoting else csv.QUOTE_NONE,
        skipinitialspace=header.padded,
        strict=True,
    )


def _remembered(lines: Iterator[str], latest: deque[str]) -> Iterator[str]:
    for line in lines:
        latest.append(line)
        yield line


def _unescaped(lines: Iterator[str], header: _Header, escape: str) -> Iterator[str]:
    """Escaped quotes as doubled ones. `csv`'s own option would also drop the backslashes of an unquoted C:\\path."""
    mark = re.escape(escape)
    opening = re.compile(f'(?:^|{re.escape(header.delimiter)}){" *" * header.padded}"')
    quoted, pair = re.compile(f'(?:{mark}["{mark}]|""|[^"])*+'), re.compile(f'{mark}(["{mark}])')
    inside = False
    for line in lines:
        parts, at = [], 0
        while inside or (start := opening.search(line, at)):
            if not inside and start:
                parts.append(line[at : (at := start.end())])
            value = quoted.match(line, at)[0]  # type: ignore[index]
            parts.append(pair.sub(lambda match: '""' if match[1] == '"' else escape, value))
            if inside := (at := at + len(value)) == len(line):
                break
            parts.append('"')
            at += 1
        yield "".join(parts) + line[at:]


def _lines(entry: Entry, reading: Reading) -> Iterator[str]:
    text = io.TextIOWrapper(entry.text(reading.encoding), "utf-8", "surrogateescape")
    for number, line in enumerate(iter(lambda: text.readline(limits.DOCUMENT_BYTES + 1), ""), 1):
        if len(line) > limits.DOCUMENT_BYTES:
            raise SourceError(f"{entry.label} line {number} {TOO_LARGE}")
        if line != "\x1a":  # the end mark that DOS tools append
            yield line


def _header(entry: Entry, top: list[str], reading: Reading, delimiters: str) -> _Header:
    """The first line that names the needed fields, if only titles and comments stand above it."""
    needed = {name.casefold(): name for name in reading.needed_fields() or []}
    above = 0  # a line no wider than one above it is a row that happens to hold a field's name
    titles = 0 if needed else _title_lines(top, delimiters)
    for number, line in enumerate(top):
        if declared := _DECLARED.fullmatch(line):
            delimiters = declared[1]
            continue
        if number < titles:
            continue
        splits = [(mark, next(csv.reader([line], delimiter=mark, skipinitialspace=True), [])) for mark in delimiters]
        splits.sort(key=lambda split: -len(split[1]))
        for mark, cells in splits:
            names = [cell.strip() for cell in cells]
            names = [
                name if set(needed.values()) <= set(names) else needed.get(name.casefold(), name) for name in names
            ]
            if (by := reading.holdout_by) and by not in names:  # or this file's rows would take other sides
                names = [by if name.casefold() == by.casefold() else name for name in names]
            while names and not names[-1]:
                names.pop()
            if names and set(needed.values()) <= set(names) and len(names) > above:
                return _Header(number, mark, names, len(cells) > 1 and line.count(f"{mark} ") >= len(cells) - 1)
        if not line.startswith("# "):
            above = max(above, sum(bool(cell.strip()) for cell in splits[0][1]))
            if above > 2 or line.count('"') % 2:
                break
    first = next(line for line in top if line.strip())
    widest = max((next(csv.reader([first], delimiter=mark)) for mark in delimiters), key=len)
    raise SourceError(
        f"{entry.label} {reading.lacks([name.strip() for name in widest])}. "
        "If its first line is a row, set header: false, and name the columns by number, from 0"
    )


def _title_lines(top: list[str], delimiters: str) -> int:
    """How many lines stand above a header that no needed field points to, as under `init` or a transform.

    A title fills one cell. Unlike the name of a lone column, it is a comment, or has empty cells or lines beside it.
    """
    for number, (line, following) in enumerate(itertools.pairwise([*top, "end"])):
        bare = line.strip(f"{delimiters} \r\n")
        if not bare or _DECLARED.fullmatch(line):
            continue
        if any(len(next(csv.reader([bare], delimiter=mark))) > 1 for mark in delimiters):
            return number
        is_padded = line.rstrip("\r\n").endswith(tuple(delimiters))
        if not (line.startswith("# ") or is_padded or not following.strip()):
            break
    return 0


def _sample(lines: Iterator[str]) -> list[str]:
    """The first lines, but no more once they are as large as a document may be."""
    top, size = [], 0
    for line in itertools.islice(lines, _LINES_SAMPLED):
        top.append(line)
        if (size := size + len(line)) > limits.DOCUMENT_BYTES:
            break
    return top


def _numbered(entry: Entry, top: list[str], reading: Reading, delimiters: str) -> _Header:
    """The columns of a table with no header. Its delimiter is the one that parts most rows into equally many."""
    line = -1
    if declared := _DECLARED.fullmatch(top[0]):
        line, delimiters = 0, declared[1]
    fits = {mark: _fit(top[line + 1 :], mark, reading) for mark in delimiters}
    parting = [mark for mark in delimiters if fits[mark].width > 1 and fits[mark].share >= 0.5]
    best = max((fits[mark].share for mark in parting), default=0)
    marks = [mark for mark in parting if fits[mark].share >= 0.9 * best] or [delimiters[0]]
    if len(marks) > 1 and "\t" not in marks:  # prose has commas and semicolons, but no tab in every row
        raise SourceError(
            f"{entry.label} has no header, and both {marks[0]!r} and {marks[1]!r} part its rows evenly: set delimiter"
        )
    mark = "\t" if "\t" in marks else marks[0]
    names = [str(number) for number in range(fits[mark].width)]
    if reading.columns(names) is None:
        raise SourceError(f"{entry.label} {reading.lacks(names)}")
    header = _Header(line, mark, names, fits[mark].padded)
    return header._replace(titles=_titles(top[line + 1 :], header, reading))


def _titles(lines: list[str], header: _Header, reading: Reading) -> int:
    """How many records stand apart at the top, as a spreadsheet saves a title: with as many cells as the rows.

    They are those above an empty one, if each fills fewer cells than any row below.
    """
    filled = [sum(bool(cell.strip()) for cell in cells) for cells in _all_records(lines, header, reading) if cells]
    filled = list(itertools.dropwhile(lambda count: count == 0, filled))
    above = list(itertools.takewhile(bool, filled))
    below = [count for count in filled[len(above) :] if count]
    return len(above) if len(below) > len(above) and max(above) < min(below) else 0


class _Fit(NamedTuple):
    """How a delimiter parts some lines."""

    width: int  # the commonest number of cells
    share: float  # of the records, those that have so many
    padded: bool


def _fit(lines: list[str], mark: str, reading: Reading) -> _Fit:
    parted = [cells for cells in _records(lines, _Header(-1, mark, [], False), reading) if len(cells) > 1]
    padded = bool(parted) and all(cells[1].startswith(" ") for cells in parted)
    records = _records(lines, _Header(-1, mark, [], padded), reading)
    widths = Counter(len(cells) for cells in records if cells)
    width = max(widths, key=lambda width: (widths[width], width), default=1)
    return _Fit(width, widths[width] / max(len(records), 1), padded)


def _records(lines: list[str], header: _Header, reading: Reading) -> list[list[str]]:
    """Those that are not blank. One that cannot be parsed has no cells."""
    found = _all_records(lines, header, reading)
    return [cells or [] for cells in found if cells is None or any(map(str.strip, cells))]


def _all_records(lines: list[str], header: _Header, reading: Reading) -> Iterator[list[str] | None]:
    """None stands for one that cannot be parsed."""
    reader = _reader(iter(lines), header, reading, deque(maxlen=0))
    while True:
        try:
            yield next(reader)
        except StopIteration:
            return
        except csv.Error:
            if reader.line_num < len(lines):  # else the sample may just end within it
                yield None
