"""From a file's first rows to the keys that a source needs to read it."""

import itertools
import json
from collections.abc import Callable
from contextlib import closing
from statistics import median
from typing import NamedTuple

from tokenloom.drafting import layouts
from tokenloom.drafting.layouts import PartialRowError
from tokenloom.drafting.survey import NUMBER, TEXT_NAMES, WORD, Options, Survey
from tokenloom.errors import BadRowError, SourceError, UnavailableError
from tokenloom.messages import Conversation
from tokenloom.sources import formats
from tokenloom.sources.conversations import is_conversation
from tokenloom.sources.encoding import NOT_UTF8
from tokenloom.sources.fields import Content, extractor, records_in
from tokenloom.sources.formats.delimited import ESCAPE_HINT
from tokenloom.sources.inputs import InputFile
from tokenloom.sources.pieces import cut_files, reading_errors
from tokenloom.sources.reading import Reading
from tokenloom.sources.slices import BadRow, Row
from tokenloom.storage.reasons import Reason

_ROWS_READ = 2000
_ROWS_OF_TITLES = 5  # a header is looked for among so many
_LONG_TEXT_BYTES = 1 << 20
_MEDIA = ("images", "videos", "audios")  # which are read only to refuse their row


class Draft(NamedTuple):
    options: Options
    unused: list[str]  # the fields that hold something, and that those keys do not read
    is_chat: bool = False


def draft_for(file: InputFile, file_format: str, has_template: Callable[[], bool]) -> Draft:
    options, rows = _opened(file, file_format)
    if not rows or file.size == 0:
        raise SourceError(f"{file.label} is empty")
    survey = Survey([row for row in rows if isinstance(row, dict)])
    try:
        content = layouts.example_options(survey)
        is_chat = layouts.is_chat(survey, content)
        if is_chat and not has_template():
            content = layouts.without_template(survey, content)
        if content:
            layouts.refuse_parts_left(survey, _fields_read(content))
        elif "labels_field" in (ids := layouts.ids_options(survey)):
            content = ids
        content = content | _tried(content, rows) if content else _document(survey, rows, file)
    except PartialRowError as error:
        raise SourceError(f"the rows of {file.label} {error}") from None
    return Draft(options | content, survey.unused(_fields_read(content)), is_chat)


def _opened(file: InputFile, file_format: str) -> tuple[Options, list[Row]]:
    """The keys that turn a file into rows, and the first of those."""
    options: Options = {} if file_format == "auto" else {"format": (file_format, "as was asked")}
    is_text = formats.format_by_name(file.name) == "text" and file_format in ("auto", "text")
    if is_text and (file.size or 0) > _LONG_TEXT_BYTES:
        options["split_on"] = "blank_line", "the file is long; file or line are the other choices"
    is_table = (formats.format_by_name(file.name) if file_format == "auto" else file_format) in ("csv", "tsv")
    if is_table and _starts_with_a_row(file, options):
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
    if undecoded > sum(isinstance(row, dict) and not str(row).isascii() for row in rows):
        options["encoding"] = "cp1252", "a guess, since it is not UTF-8: check the sample documents that show prints"
        rows = _rows(file, options)
    return options, rows


def _tried(options: Options, rows: list[Row]) -> Options:
    """What else a build needs to get past the rows that these keys cannot read."""
    read = extractor(_reading(options))
    found = [_fault(read(row) if isinstance(row, dict) else row) for row in rows]
    faults = [fault for fault in found if fault]
    if 2 * len(faults) > len(rows):
        raise PartialRowError(f"are tuning data that no key reads, since a row {faults[0]}")
    return _skipping(len(faults), rows)


def _fault(content: Content) -> str | None:
    if isinstance(content, BadRow):
        return content.reason
    if content is Reason.MISSING:
        return "lacks one of its fields"
    if isinstance(content, str) and not any(each.trained and each.said() for each in Conversation.of(content).messages):
        return "has no answer to train on"
    return None


def _skipping(faults: int, rows: list[Row]) -> Options:
    why = f"{faults} of the first {len(rows)} rows give no text; builds report them"
    return {"on_bad_row": ("skip", why)} if faults else {}


def _document(survey: Survey, rows: list[Row], file: InputFile) -> Options:
    """The keys for rows that each hold a text, or its ids."""
    texts = [field for field in survey.fields if field.is_prose and field.characters]
    best = max(texts, key=lambda field: (field.name == "text", field.characters), default=None)
    layouts.refuse_half(survey, best)
    if best:
        options = _skipping(len(rows) - len(best.texts), rows)
        names = json.dumps([field.name for field in texts[:8]])
        why = f"it holds the most text of {names}" if len(texts) > 1 else "no other holds prose"
        return options if best.name == "text" else options | {"text_field": (best.name, why)}
    bad = [row for row in rows if isinstance(row, BadRow)]
    if ids := layouts.ids_options(survey):
        layouts.refuse_half_of_the_ids(survey, ids["ids_field"][0])
        return _skipping(len(bad), rows) | ids
    if names := ", ".join([field.name[:40] for field in survey.fields if field.characters][:8]):
        way_out = f"if one of {names} is, set it as text_field; or else write a transform"
        raise SourceError(f"{file.label} has no field that reads as prose: {way_out}")
    why = f"a row {bad[0].reason}" if bad else "if its rows have some deeper down, write a transform"
    raise SourceError(f"{file.label} has no field that holds text: {why}")


def _reading(options: Options) -> Reading:
    return Reading.of_keys({"name": "new"} | {key: value for key, (value, _) in options.items()})


def _fields_read(options: Options) -> list[str]:
    reading = _reading(options)
    further = [name for name in reading.further_fields if name not in _MEDIA]
    return [*(reading.needed_fields() or []), *further]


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
