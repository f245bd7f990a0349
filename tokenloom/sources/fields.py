"""From a row to a document's content: a field, a template, a transform, or a list of ids."""

import json
import math
import re
import unicodedata
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tokenloom import limits
from tokenloom.bytelevel.codecs import from_base64, unpack_nine_bit
from tokenloom.errors import RecipeError, UsageError
from tokenloom.hashing import Named, hash_bytes, without_surrogates
from tokenloom.sources.conversations import is_conversation, of_messages, of_pair
from tokenloom.sources.labels import Labelled, with_labels
from tokenloom.sources.reading import BESIDE, MASK_FIELDS, PATH, Reading
from tokenloom.sources.slices import BadRow
from tokenloom.sources.user_code import UserFunction, load_function
from tokenloom.storage.reasons import Reason

GROUP_BYTES = 8
READY = "__ready__"  # in a version's row that is no plain text: a tuple of its conversation, or of its ids and mask
DECODED = "decoded"  # the text of a version's row of ids
_WHOLE = re.compile(r"\A(-?\d+)\.0+\Z")
Content = str | bytes | Reason | BadRow  # text, ids as little-endian uint32, or why there is neither


def extractor(reading: Reading) -> Callable[[dict[str, Any]], Content]:
    """The function that gives a row's content under these options."""
    if reading.transform:
        function = load_function(
            "transform", reading.transform, reading.transform_version, reading.folder, reading.transform_digest
        )
        return lambda row: _transformed(function, reading, row)
    if reading.template:
        parts = reading.template_parts()
        return lambda row: _filled(parts, row)
    if reading.is_chat:
        return partial(_conversation, reading)
    if reading.ids_field:
        return partial(_ids, reading, reading.ids_field)
    name = reading.text_field

    def text(row: dict[str, Any]) -> Content:
        value = row.get(name)
        if type(value) is str:
            return value
        if name in ("text", DECODED) and type(ready := row.get(READY)) is tuple:
            return _ready(*ready)
        return _as_text(field_of(row, name), f'field "{name}"')

    return text


def _ready(content: str | bytes, mask: bytes = b"") -> Content:
    if isinstance(content, str):
        return Named(content)
    return Labelled.of(content, mask) if mask else content


def _conversation(reading: Reading, row: dict[str, Any]) -> Content:
    rejected = field_of(row, reading.rejected_field) if reading.rejected_field else None
    answer = field_of(row, reading.messages_field or reading.completion_field or "")
    prompt = _prompt(reading.prompt_field, row) if reading.prompt_field else None
    for value in (prompt, answer, rejected):
        if isinstance(value, Reason | BadRow):
            return value
    named = (reading.messages_field, *reading.prompt_field, reading.completion_field, reading.rejected_field)
    beside = {key: row[key] for key in BESIDE if key in row and key not in named}
    if reading.messages_field:
        return of_messages(answer, beside, reading.leave_out, rejected)
    return of_pair(prompt, _spelt(answer), beside, reading.leave_out, _spelt(rejected), as_chat=reading.as_chat)


def _prompt(names: tuple[str, ...], row: dict[str, Any]) -> Any:
    """Of several fields, those that have text, with a blank line between them."""
    first, *further = (_spelt(field_of(row, name)) for name in names)
    if not further or first is Reason.MISSING:
        return first
    values = [value for value in (first, *further) if not isinstance(value, Reason)]
    if not all(isinstance(value, str) for value in values):
        return BadRow(f"has something other than text in one of {', '.join(names)}, which make its prompt")
    return "\n\n".join(value for value in values if value.strip()) if values else Reason.NULL


def _spelt(value: Any) -> Any:
    """The value, with a number as its text: an answer may be one."""
    return str(value) if type(value) in (int, float) else value


def _ids(reading: Reading, name: str, row: dict[str, Any]) -> Content:
    decode = _nine_bit_ids if reading.ids_encoding == "nine_bit" else as_ids
    ids = decode(field_of(row, name))
    labels = field_of(row, reading.labels_field) if reading.labels_field else None
    if not isinstance(ids, bytes):
        return ids
    if isinstance(labels, Reason):
        return labels
    return ids if labels is None and row.keys().isdisjoint(MASK_FIELDS) else with_labels(ids, row, labels)


def field_names(row: dict[str, Any], depth: int = 3) -> list[str]:
    names = []
    for key, value in row.items():
        inner = field_names(value, depth - 1) if isinstance(value, dict) and depth else []
        names += [f"{key}.{name}" for name in inner] or [str(key)]
    return [name for name in names if name != READY]


def as_ids(value: Any) -> Content:
    if isinstance(value, Reason):
        return value
    if not isinstance(value, list) or not set(map(type, value)) <= {int}:
        return BadRow("has ids that are not a list of whole numbers")
    if value and not 0 <= min(value) <= max(value) < 2**32:
        return BadRow("has an id outside 0..4294967295")
    return np.array(value, "<u4").tobytes()


def _nine_bit_ids(value: Any) -> Content:
    if isinstance(value, Reason):
        return value
    try:
        return unpack_nine_bit(from_base64(value)).astype("<u4").tobytes()
    except UsageError as error:
        return BadRow(f"has ids that cannot be decoded: {error}")


def field_of(row: dict[str, Any], name: str) -> Any:
    """A field's value, or why there is none.

    A key may hold dots itself, as WebDataset's `meta.json` does. The longest that fits is taken.
    """
    key = name
    while key not in row:
        key, dot, _ = key.rpartition(".")
        if not dot:
            return Reason.MISSING
    value = row[key]
    if value is None or (type(value) is float and math.isnan(value)):  # pandas writes a missing value as NaN
        return Reason.NULL
    if key == name:
        return value
    if isinstance(value, list):
        value = {str(number): item for number, item in enumerate(value)}
    return field_of(value, name[len(key) + 1 :]) if isinstance(value, dict) else Reason.MISSING


def has_field(row: dict[str, Any], name: str) -> bool:
    """Whether a row has a field. One that is null counts, but not one that lies below a null."""
    if (value := field_of(row, name)) is not Reason.NULL or name in row:
        return value is not Reason.MISSING
    return isinstance(field_of(row, name.rpartition(".")[0]), dict | list)


def too_deep(name: str, value: Any) -> BadRow | None:
    """The fault of a field that has more levels than `where`, `keep_fields` and `holdout.by` follow."""
    level = [value]
    for _ in range(limits.FIELD_NESTING + 1):
        if not (holders := [item for item in level if isinstance(item, (dict, list, tuple))]):
            return None
        level = [item for holder in holders for item in (holder.values() if isinstance(holder, dict) else holder)]
    return BadRow(f'has the field "{name}" nested deeper than the limit of {limits.FIELD_NESTING} levels')


def carried(row: dict[str, Any], reading: Reading) -> bytes | BadRow:
    """What later steps get of a row: the hash of its `holdout.by` field, and then its `keep_fields` as JSON."""
    by = reading.holdout_by
    values = {name: field_of(row, name) for name in (*reading.keep_fields, by) if name}
    for name, value in values.items():
        if isinstance(value, (dict, list)) and (fault := too_deep(name, value)):
            return fault
    group = _group(values[by]) if by else b""
    if not reading.keep_fields:
        return group
    kept = {name: values[name] for name in reading.keep_fields if not isinstance(values[name], Reason)}
    return group + json.dumps(_plain(kept), separators=(",", ":")).encode()


def _group(value: Any) -> bytes:
    """The hash of a value of `holdout.by`.

    It is equal in any format: 7, 7.0, "7" and "7.0" are one, and an empty cell is a null.
    """
    value = None if isinstance(value, Reason) else _comparable(without_nulls(_plain(value)))
    if value in (None, ""):
        return bytes(GROUP_BYTES)
    text = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), sort_keys=True)
    return hash_bytes(text.encode())


def _comparable(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _comparable(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_comparable, value))
    if isinstance(value, str):
        return _WHOLE.sub(r"\1", unicodedata.normalize("NFC", value.strip()))
    return int(value) if isinstance(value, float) and value.is_integer() else value


def without_nulls(value: Any) -> Any:
    """The value without its null keys. A table gives every struct of a column all the keys that any has."""
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(without_nulls, value)) if isinstance(value, list) else value


def _plain(value: object) -> object:
    """The value as strict JSON and Arrow can both hold it: with no NaN, infinity or lone surrogate."""
    if isinstance(value, dict):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, int):
        return value
    return value.decode(errors="replace") if isinstance(value, bytes) else without_surrogates(str(value))


def records_in(row: dict[str, Any], depth: int = 3) -> str | None:
    """The field with the longest list of objects, for a file that wraps its rows in one object."""
    lists = {key: len(v) for key, v in row.items() if isinstance(v, list) and v and isinstance(v[0], dict)}
    if lists:
        return max(lists, key=lambda key: lists[key])
    inner = ((key, records_in(value, depth - 1)) for key, value in row.items() if isinstance(value, dict) and depth)
    return next((f"{key}.{name}" for key, name in inner if name), None)


def _as_text(value: Any, what: str) -> Content:
    if isinstance(value, Reason):
        return value
    if isinstance(value, str):
        return str(value)
    if isinstance(value, bytes):  # a binary column, or an archive's member
        try:
            return value.decode("utf-8-sig")
        except UnicodeDecodeError:
            return BadRow(f"has bytes that are not UTF-8 in {what}")
    hint = " (for a conversation, set messages_field)" * is_conversation(value)
    return BadRow(f"has {type(value).__name__}, not text, in {what}{hint}")


def _filled(parts: list[tuple[str, str | None]], row: dict[str, Any]) -> Content:
    """A template, filled from a row.

    A null field is empty, as it would be in a CSV file. A row whose fields are all empty is blank.
    """
    texts = []
    for _, name in parts:
        value = field_of(row, name) if name else ""
        text = "" if value is Reason.NULL else _as_text(_spelt(value), f'field "{name}"')
        if not isinstance(text, str):
            return text
        texts.append(text)
    if not "".join(texts).strip():
        return Reason.BLANK
    return "".join(literal + text for (literal, _), text in zip(parts, texts, strict=True))


class _WithPath(dict[str, Any]):
    """A row that gives `__path__` when asked, and does not list it: a transform may write out all its fields."""

    def __init__(self, row: dict[str, Any]) -> None:
        super().__init__(row)
        self.pop(READY, None)
        self._unlisted = {PATH: self.pop(PATH)} if PATH in row else {}

    def __missing__(self, key: str) -> Any:
        return self._unlisted[key]

    def __contains__(self, key: object) -> bool:
        return super().__contains__(key) or key in self._unlisted

    def get(self, key: str, default: Any = None, /) -> Any:
        return super().get(key, self._unlisted.get(key, default))


def _transformed(function: UserFunction, reading: Reading, row: dict[str, Any]) -> Content:
    try:
        result = function(_WithPath(row))
    except (MemoryError, RecipeError):
        raise
    except (OSError, ImportError) as error:  # these say nothing about the row or its file, so neither may be skipped
        raise RecipeError(f"the transform raised {function.describe(error)}") from error
    except Exception as error:
        return BadRow(f"made the transform raise {function.describe(error)}", passing=True)
    if result is None:
        return Reason.FILTERED
    content: Content
    if isinstance(result, dict) and "messages" in result:
        content = of_messages(result["messages"], result, reading.leave_out, result.get("rejected"))
    elif isinstance(result, list) and result and isinstance(result[0], dict):
        content = of_messages(result, {}, reading.leave_out)
    else:
        content = as_ids(result) if isinstance(result, list) else _as_text(result, "the transform's result")
    return content._replace(passing=True) if isinstance(content, BadRow) else content
