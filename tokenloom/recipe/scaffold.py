"""Looks at files and writes a first recipe for them."""

import itertools
import json
import os
import re
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import yaml

from tokenloom.errors import BadRowError, SourceError, UnavailableError
from tokenloom.recipe.model import Source
from tokenloom.redaction import redact
from tokenloom.sources import formats
from tokenloom.sources.conversations import is_conversation
from tokenloom.sources.encoding import NOT_UTF8
from tokenloom.sources.fields import records_in
from tokenloom.sources.formats.delimited import ESCAPE_HINT
from tokenloom.sources.inputs import InputFile
from tokenloom.sources.locations import list_files
from tokenloom.sources.pieces import cut_files, reading_errors
from tokenloom.sources.reading import Reading
from tokenloom.sources.slices import BadRow, Row
from tokenloom.storage.reasons import Reason
from tokenloom.storage.store import Store

Options = dict[str, tuple[Any, str]]  # a source's keys, each with its value and the reason for it

_FILES_OPENED = 200
_FILES_LISTED = 3
_ROWS_READ = 2000
_LONG_TEXT_BYTES = 1 << 20
_PAIR = {"prompt_field": "the rows are pairs", "completion_field": "only this is trained on"}
_TOP = """\
# Build it with `tokenloom build {file}`; `tokenloom plan {file}` says what that would do.
name: {name}
tokenizer: {tokenizer}  # a tiktoken name, a hub model id, the path of a tokenizer.json, or bytes
seed: 0
order: shuffle  # shuffle, concat or round_robin
holdout: {{fraction: 0.01}}  # the share of documents kept for validation
dedupe: false  # true drops exact copies
sources:
"""


def scaffold(paths: list[str], output: Path, name: str | None, tokenizer: str, store: Store) -> tuple[str, list[str]]:
    """The recipe's text, and a sentence on each file that it passes over."""
    folder = output.absolute().parent
    sources: dict[str, tuple[list[str], Options]] = {}
    ignored: list[str] = []
    seen: set[str] = set()
    for path in paths:
        listing = list_files(Source(name="new", path=[path]), None, os.getcwd(), store)
        new = [file for file in listing.files if file.url not in seen]  # paths may overlap
        seen.update(file.url for file in new)
        groups, unusable = _groups(new[:1] if path.startswith("hf://") else new)
        if new and not groups:
            raise SourceError(f"{redact(path)} holds no documents: {unusable[0]}")
        ignored = unusable + ignored + [f"{file} is not named as data" for file in listing.ignored]
        for files, options in groups:
            whole = len(files) == len(listing.files) or path.startswith("hf://")
            places = [path] if whole else _places(files, store)
            stem = _name(path) if whole else _name(f"{_name(path)}-{_trait(files)}", whole=True)
            label = next(n for n in (stem, *(f"{stem}-{i}" for i in range(2, len(sources) + 3))) if n not in sources)
            sources[label] = [_relative(place, folder) for place in places], options
    tokenizer = _relative(tokenizer, folder) if os.path.exists(tokenizer) else tokenizer
    name = name or _name(paths[0] if output.stem == "recipe" else str(output))
    text = _TOP.format(file=output.name, name=_quoted(name), tokenizer=_quoted(tokenizer))
    return text + "".join(_source_text(label, *source) for label, source in sources.items()), ignored


def _trait(files: list[InputFile]) -> str:
    """What tells these files from the rest of their folder: the name of one, or the suffix of several."""
    suffixes = {file.name.partition(".")[2] for file in files}
    return _name(files[0].name, whole=True) if len(files) == 1 else suffixes.pop() if len(suffixes) == 1 else ""


def _places(files: list[InputFile], store: Store) -> list[str]:
    """The files' URLs, with a glob for all of one suffix wherever it gives just those."""
    by_suffix: dict[str, list[str]] = {}
    for file in files:
        by_suffix.setdefault(os.path.splitext(file.name)[1], []).append(file.url)
    return [place for suffix, urls in by_suffix.items() for place in _glob(urls, suffix, store) or urls]


def _glob(urls: list[str], suffix: str, store: Store) -> list[str]:
    if len(urls) <= _FILES_LISTED or "://" in urls[0]:
        return []
    folders = {os.path.dirname(url) for url in urls}
    base = os.path.commonpath(folders) + "/**" * (len(folders) > 1)
    shared = os.path.commonprefix([os.path.basename(url) for url in urls])  # noqa: RUF071 (of names, not of folders)
    for start in ("", shared):
        pattern = f"{base}/{start}*{suffix}"
        with suppress(SourceError):  # the names may hold a glob's own characters
            if [file.url for file in list_files(Source(name="new", path=[pattern]), None, "/", store).files] == urls:
                return [pattern]
    return []


def _source_text(name: str, paths: list[str], options: Options) -> str:
    lines = [f"path: {_quoted(paths[0])}"] if len(paths) == 1 else ["path:", *(f"  - {_quoted(p)}" for p in paths)]
    lines += [f"{key}: {_quoted(value)}  # {why}" for key, (value, why) in options.items()]
    lines += ["# tokens: 10M  # an exact budget; without one, all is taken"]
    return f"  - name: {_quoted(name)}\n" + "".join(f"    {line}\n" for line in lines)


def _groups(files: list[InputFile]) -> tuple[list[tuple[list[InputFile], Options]], list[str]]:
    """Files that need the same options, and what is wrong with those that give no documents.

    Of very many files, or of remote ones, the first usable one of each format stands for all.
    """
    unusable = []
    sampled: dict[Any, Options] = {}
    groups: dict[str, tuple[list[InputFile], Options]] = {}
    for file in files:
        key = formats.format_by_name(file.name) if file.remote or len(files) > _FILES_OPENED else file
        try:
            options = sampled[key] = sampled[key] if key in sampled else _options(file)
        except UnavailableError:
            raise
        except SourceError as error:
            unusable.append(str(error))
            continue
        groups.setdefault(str({k: value for k, (value, _) in options.items()}), ([], options))[0].append(file)
    return list(groups.values()), unusable


def _options(file: InputFile) -> Options:
    options: Options = {}
    if formats.format_by_name(file.name) == "text" and (file.size or 0) > _LONG_TEXT_BYTES:
        options["split_on"] = "blank_line", "the file is long; file or line are the other choices"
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
    if (
        isinstance(wrapper, dict)
        and "text" not in wrapper
        and not _conversation_keys([wrapper])
        and (records := records_in(wrapper))
    ):
        options["records_field"] = records, "the file is one object, and this list holds its rows"
        rows = _rows(file, options)
    if any(isinstance(row, BadRow) and row.reason.endswith(NOT_UTF8) for row in rows):
        options["encoding"] = "cp1252", "a guess, since it is not UTF-8: check the sample documents that show prints"
        rows = _rows(file, options)
    bad = [row for row in rows if isinstance(row, BadRow)]
    if chat := _conversation_keys([row for row in rows if isinstance(row, dict)]):
        why = "the rows are conversations: the tokenizer needs a chat template; check it with tokenloom peek"
        return options | {key: (name, why if key == "messages_field" else _PAIR[key]) for key, name in chat.items()}
    texts, ids, holders = Counter[str](), Counter[str](), Counter[str]()
    for row in rows:
        _measure(row if isinstance(row, dict) else {}, "", texts, ids, holders)
    texts = +texts
    best = "text" if "text" in texts or not texts else texts.most_common(1)[0][0]
    if faults := len(rows) - holders[best] if texts else len(bad):
        options["on_bad_row"] = "skip", f"{faults} of the first {len(rows)} rows give no text; builds report them"
    if best != "text":
        why = f"it holds the most text of {json.dumps(list(texts)[:8])}" if len(texts) > 1 else "no other holds text"
        options["text_field"] = best, why
    elif not texts and ids:
        options["ids_field"] = ids.most_common(1)[0][0], "the rows are token ids: name the tokenizer that made them"
    elif not rows or file.size == 0:
        raise SourceError(f"{file.label} is empty")
    elif not texts:
        raise SourceError(f"{file.label} has no field that holds text" + (f": a row {bad[0].reason}" if bad else ""))
    return options


def _conversation_keys(rows: list[dict[str, Any]]) -> dict[str, str]:
    """Where most rows hold a conversation, or a prompt and its completion and no text of their own."""
    found = Counter(name for row in rows for name, value in row.items() if is_conversation(value))
    names = [name for name, count in found.most_common() if 2 * count > len(rows)]
    pair = rows and all(key.removesuffix("_field") in rows[0] for key in _PAIR)
    if pair and not {"messages", "conversations"} & set(names) and ("prompt" in names or "text" not in rows[0]):
        return {key: key.removesuffix("_field") for key in _PAIR}
    return {"messages_field": "messages" if "messages" in names else names[0]} if names else {}


def _rows(file: InputFile, options: Options) -> list[Row]:
    reading = Reading(text_field="", **{key: value for key, (value, _) in options.items()})
    with closing(cut_files([file], reading, 0)) as pieces, reading_errors(file):
        found = (row for cut in next(pieces, []) if cut.digest for _, row in formats.read(cut, file, reading))
        return [row for row in itertools.islice(found, _ROWS_READ) if not isinstance(row, Reason)]


def _measure(row: dict[str, Any], prefix: str, texts: Counter[str], ids: Counter[str], holders: Counter[str]) -> None:
    for key, value in row.items():
        if isinstance(value, str) and key != "__key__":
            texts[f"{prefix}{key}"] += len(value.strip())
            holders[f"{prefix}{key}"] += 1
        elif isinstance(value, list) and value and type(value[0]) is int:
            ids[f"{prefix}{key}"] += len(set(value))
        elif isinstance(value, dict) and prefix.count(".") < 3:
            _measure(value, f"{prefix}{key}.", texts, ids, holders)


def _name(path: str, *, whole: bool = False) -> str:
    place = redact(path).partition("?")[0] if "://" in path else path if whole else os.path.abspath(path)
    stems = (part.partition(".")[0] for part in reversed(place.split("/")) if "*" not in part)
    names = (re.sub(r"[^a-z0-9]+", "-", stem.lower()).strip("-")[:60] for stem in stems)
    return next(filter(None, names), "data")


def _relative(path: str, folder: Path) -> str:
    if "://" in path:
        return path
    relative = os.path.relpath(os.path.expanduser(path), folder)
    return os.path.abspath(os.path.expanduser(path)) if relative.startswith("../..") else relative


def _quoted(value: str) -> str:
    """Plain where YAML would read it back as it is. JSON's strings are YAML too."""
    plain = re.fullmatch(r"[A-Za-z/][\w./-]*", value) and yaml.safe_load(value) == value
    return value if plain else json.dumps(value, ensure_ascii=not value.isprintable())
