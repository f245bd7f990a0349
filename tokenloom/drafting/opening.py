"""The keys that turn a file into rows: its encoding, its header, and where its rows are."""

import itertools
from contextlib import closing
from statistics import median

from tokenloom.drafting.survey import NUMBER, TEXT_NAMES, WORD, Options
from tokenloom.errors import BadRowError, SourceError, UnavailableError
from tokenloom.messages import texts_in
from tokenloom.sources import formats
from tokenloom.sources.conversations import is_conversation
from tokenloom.sources.encoding import BINARY, NOT_UTF8, ZEROS
from tokenloom.sources.fields import records_in
from tokenloom.sources.formats.delimited import ESCAPE_HINT
from tokenloom.sources.inputs import InputFile
from tokenloom.sources.pieces import cut_files, reading_errors
from tokenloom.sources.reading import Reading
from tokenloom.sources.slices import BadRow, Row
from tokenloom.storage.reasons import Reason

_ROWS_READ = 2000
_ROWS_OF_TITLES = 5  # a header is looked for among so many
_LONG_TEXT_BYTES = 1 << 20


def opened(file: InputFile, file_format: str) -> tuple[Options, list[Row]]:
    """The keys that turn a file into rows, and its first rows."""
    options: Options = {} if file_format == "auto" else {"format": (file_format, "as was asked")}
    is_text = formats.format_by_name(file.name) == "text" and file_format in ("auto", "text")
    if is_text and (file.size or 0) > _LONG_TEXT_BYTES:
        options["split_on"] = "blank_line", "the file is long; file or line are the other choices"
    try:
        found, rows = _laid_out(file, options)
    except SourceError as error:
        if ZEROS in str(error) and (encoding := _utf16(file, options)):
            return _laid_out(file, options | encoding)
        raise
    is_binary = any(isinstance(row, BadRow) and row.reason.startswith(BINARY) for row in rows[:1])
    if is_binary and (encoding := _utf16(file, options)):
        return _laid_out(file, options | encoding)
    return found, rows


def _laid_out(file: InputFile, given: Options) -> tuple[Options, list[Row]]:
    options = dict(given)
    file_format = options["format"][0] if "format" in options else formats.format_by_name(file.name)
    if file_format in ("csv", "tsv") and _starts_with_a_row(file, options):
        options["header"] = False, 'its first line reads like a row; template: "{0} {1}" would join two columns'
    try:
        rows = _rows(file, options)
    except BadRowError as error:
        if ESCAPE_HINT not in str(error):
            raise
        rows = [BadRow(str(error))]
    if any(isinstance(row, BadRow) and ESCAPE_HINT in row.reason for row in rows):
        options["escape"] = "\\", "a backslash stands before its inner quotes, as Spark writes them"
        rows = _rows(file, options)
    wrapper = rows[0] if len(rows) == 1 and formats.format_by_name(file.name) == "json" else None
    is_document = not isinstance(wrapper, dict) or "text" in wrapper or any(map(is_conversation, wrapper.values()))
    if isinstance(wrapper, dict) and not is_document and (records := records_in(wrapper)):
        options["records_field"] = records, "the file is one object, and this list holds its rows"
        rows = _rows(file, options)
    undecoded = sum(isinstance(row, BadRow) and row.reason.endswith(NOT_UTF8) for row in rows)
    # Other encodings' accents are next to never valid UTF-8, so those that are show that the rest are stray bytes.
    if "encoding" not in options and undecoded > sum(isinstance(row, dict) and not str(row).isascii() for row in rows):
        options["encoding"] = "cp1252", "a guess, since it is not UTF-8: check the sample documents that show prints"
        rows = _rows(file, options)
    return options, rows


def _utf16(file: InputFile, options: Options) -> Options:
    """The byte order in which a file that is full of zeros reads as text, if any. The wrong one gives no spaces."""
    for name in ("utf-16-le", "utf-16-be"):
        encoding: Options = {
            "encoding": (name, "a guess, since it has no byte order mark: check it with tokenloom peek")
        }
        try:
            rows = _rows(file, options | encoding)
        except UnavailableError:
            raise
        except SourceError:
            continue
        if any(" " in text for row in rows if isinstance(row, dict) for text in texts_in(row)):
            return encoding
    return {}


def _starts_with_a_row(file: InputFile, options: Options) -> bool:
    """Whether a table's first line is like those below it, and so no header."""
    headless = options | {"header": (False, "")}
    try:
        found = _rows(file, headless)
        if found and isinstance(found[0], BadRow) and found[0].reason == NOT_UTF8:
            found = _rows(file, headless | {"encoding": ("cp1252", "")})
    except UnavailableError:
        raise
    except SourceError:  # reading it with a header will say what is wrong
        return False
    rows = [[cell.strip() for cell in row.values()] for row in found if isinstance(row, dict)]
    if len(rows) < 2 or not isinstance(found[0], dict):
        return False
    if any(cell.lower() in TEXT_NAMES for row in rows[:_ROWS_OF_TITLES] for cell in row):
        return False
    if sum(map(bool, rows[0])) == 1 < median(sum(map(bool, row)) for row in rows):  # a title
        return False
    columns = [(first, below) for first, *below in zip(*rows, strict=True) if first and any(below)]
    numeric = [first for first, below in columns if all(map(NUMBER.fullmatch, filter(None, below)))]
    if not all(map(NUMBER.fullmatch, numeric)):  # a name above numbers
        return False
    words = max((len(WORD.findall(first[:1000])) for first, _ in columns), default=0)
    is_like_a_value = bool(numeric) or any(first in below for first, below in columns)
    return words >= (2 if is_like_a_value else 5)


def _rows(file: InputFile, options: Options) -> list[Row]:
    reading = Reading(text_field="", validation_only=True, **{key: value for key, (value, _) in options.items()})
    with closing(cut_files([file], reading, 0)) as pieces, reading_errors(file):
        found = (row for cut in next(pieces, []) if cut.digest for _, row in formats.read(cut, file, reading))
        return [row for row in itertools.islice(found, _ROWS_READ) if not isinstance(row, Reason)]
