"""From a file's first rows to the keys that a source needs to read it."""

import itertools
import json
import re
from collections import Counter, defaultdict
from contextlib import closing
from statistics import median
from typing import Any

from tokenloom.errors import BadRowError, SourceError, UnavailableError
from tokenloom.sources import formats
from tokenloom.sources.conversations import is_conversation
from tokenloom.sources.encoding import NOT_UTF8
from tokenloom.sources.fields import records_in
from tokenloom.sources.formats.delimited import ESCAPE_HINT
from tokenloom.sources.inputs import InputFile
from tokenloom.sources.pieces import cut_files, reading_errors
from tokenloom.sources.reading import Reading
from tokenloom.sources.slices import BadRow, Row
from tokenloom.storage.reasons import Reason

Options = dict[str, tuple[Any, str]]  # a source's keys, each with its value and the reason for it

_ROWS_READ = 2000
_ROWS_OF_TITLES = 5  # a header is looked for among so many
_NUMBER = re.compile(r"[-+]?[\d.,]+")
_LONG_TEXT_BYTES = 1 << 20
_LONE_CHARACTERS = 500  # a file of one object with less prose than this is somebody's settings
_PAIR = {"prompt_field": "the rows are pairs", "completion_field": "only this is trained on"}
_TEXT_NAMES = ("text", "content", "body", "code", "document", "raw_content", "markdown")
_WORD = re.compile(r"(?<!\S)\W?[^\W\d_]+\W*(?!\S)|[\u0e00-\u0eff\u3040-\u9fff]{2}")  # or scripts with no spaces


def options_for(file: InputFile, file_format: str) -> Options:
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
    is_document = not isinstance(wrapper, dict) or "text" in wrapper or _conversation_keys([wrapper], file)
    if isinstance(wrapper, dict) and not is_document and (records := records_in(wrapper)):
        options["records_field"] = records, "the file is one object, and this list holds its rows"
        rows = _rows(file, options)
    undecoded = sum(isinstance(row, BadRow) and row.reason.endswith(NOT_UTF8) for row in rows)
    # Other encodings' accents are next to never valid UTF-8, so those that are show that the rest are stray bytes.
    if undecoded > sum(isinstance(row, dict) and not str(row).isascii() for row in rows):
        options["encoding"] = "cp1252", "a guess, since it is not UTF-8: check the sample documents that show prints"
        rows = _rows(file, options)
    bad = [row for row in rows if isinstance(row, BadRow)]
    if chat := _conversation_keys([row for row in rows if isinstance(row, dict)], file):
        why = "the rows are conversations: the tokenizer needs a chat template; check it with tokenloom peek"
        return options | {key: (name, why if key == "messages_field" else _PAIR[key]) for key, name in chat.items()}
    values, ids = defaultdict[str, list[str]](list), Counter[str]()
    for row in rows:
        _gather(row if isinstance(row, dict) else {}, "", values, ids)
    sizes = +Counter({name: sum(len(each.strip()) for each in found) for name, found in values.items()})
    texts = Counter({name: size for name, size in sizes.items() if _is_prose(name, values[name])})
    best = "text" if "text" in texts or not texts else texts.most_common(1)[0][0]
    if faults := len(rows) - len(values[best]) if texts else len(bad):
        options["on_bad_row"] = "skip", f"{faults} of the first {len(rows)} rows give no text; builds report them"
    if best != "text":
        why = f"it holds the most text of {json.dumps(list(texts)[:8])}" if len(texts) > 1 else "no other holds prose"
        options["text_field"] = best, why
    elif not texts and ids:
        options["ids_field"] = ids.most_common(1)[0][0], "the rows are token ids: name the tokenizer that made them"
    elif not rows or file.size == 0:
        raise SourceError(f"{file.label} is empty")
    elif not texts and sizes:
        names = ", ".join(name[:40] for name in list(sizes)[:8])
        raise SourceError(f"{file.label} has no field that reads as prose: if one of {names} is, set it as text_field")
    elif not texts:
        raise SourceError(f"{file.label} has no field that holds text" + (f": a row {bad[0].reason}" if bad else ""))
    return options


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
    if any(cell.lower() in _TEXT_NAMES for row in rows[:_ROWS_OF_TITLES] for cell in row):
        return False
    if sum(map(bool, rows[0])) == 1 < median(sum(map(bool, row)) for row in rows):  # a title
        return False
    columns = [(first, below) for first, *below in zip(*rows, strict=True) if first and any(below)]
    numeric = [first for first, below in columns if all(map(_NUMBER.fullmatch, filter(None, below)))]
    if not all(map(_NUMBER.fullmatch, numeric)):  # a name above numbers
        return False
    words = max((len(_WORD.findall(first[:1000])) for first, _ in columns), default=0)
    is_like_a_value = bool(numeric) or any(first in below for first, below in columns)
    return words >= (2 if is_like_a_value else 5)


def _conversation_keys(rows: list[dict[str, Any]], file: InputFile) -> dict[str, str]:
    """Where most rows hold a conversation, or a prompt and its completion and no text of their own."""
    found = Counter(name for row in rows for name, value in row.items() if is_conversation(value))
    names = [name for name, count in found.most_common() if 2 * count > len(rows)]
    pair = rows and all(key.removesuffix("_field") in rows[0] for key in _PAIR)
    if pair and not {"messages", "conversations"} & set(names) and ("prompt" in names or "text" not in rows[0]):
        return {key: key.removesuffix("_field") for key in _PAIR}
    usual = [name for name in ("messages", "conversations", "chosen") if name in names]
    if len(names) > 1 and not usual:
        raise SourceError(f"{file.label} has conversations in {' and '.join(names[:8])}: set one as messages_field")
    return {"messages_field": [*usual, *names][0]} if names else {}


def _rows(file: InputFile, options: Options) -> list[Row]:
    reading = Reading(text_field="", validation_only=True, **{key: value for key, (value, _) in options.items()})
    with closing(cut_files([file], reading, 0)) as pieces, reading_errors(file):
        found = (row for cut in next(pieces, []) if cut.digest for _, row in formats.read(cut, file, reading))
        return [row for row in itertools.islice(found, _ROWS_READ) if not isinstance(row, Reason)]


def _gather(row: dict[str, Any], prefix: str, texts: dict[str, list[str]], ids: Counter[str]) -> None:
    for key, value in row.items():
        if isinstance(value, str) and key != "__key__":
            texts[f"{prefix}{key}"].append(value)
        elif isinstance(value, list) and value and type(value[0]) is int:
            ids[f"{prefix}{key}"] += len(set(value))
        elif isinstance(value, dict) and prefix.count(".") < 3:
            _gather(value, f"{prefix}{key}.", texts, ids)


def _is_prose(name: str, values: list[str]) -> bool:
    """Ids, versions, dates, URLs and people's names are not."""
    if name.rpartition(".")[2].lower() in _TEXT_NAMES:
        return True
    if len(values) == 1 and len(values[0]) < _LONE_CHARACTERS:
        return False
    return sum(len(_WORD.findall(value[:1000])) for value in values) >= 2.5 * len(values)
