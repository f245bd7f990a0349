"""What a file's first rows hold, field by field."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from tokenloom.messages import Message, texts_in
from tokenloom.sources.conversations import is_conversation
from tokenloom.sources.messages import listed, turns_of

Kind = Literal["text", "number", "truth", "ids", "message", "messages", "other", "empty"]
Options = dict[str, tuple[Any, str]]  # a source's keys, each with its value and the reason for it

TEXT_NAMES = ("text", "content", "body", "code", "document", "raw_content", "markdown")
NUMBER = re.compile(r"[-+]?[\d.,]+")
WORD = re.compile(r"(?<!\S)\W?[^\W\d_]+\W*(?!\S)|[\u0e00-\u0eff\u3040-\u9fff]{2}")  # or scripts with no spaces

_DEPTH = 3
_LONE_CHARACTERS = 500  # a file of one object with less prose than this is somebody's settings


@dataclass
class Field:
    name: str  # with dots, if it is within an object
    values: dict[int, Any]  # by row, without nulls

    @cached_property
    def filled(self) -> dict[int, Any]:
        """The values that are not empty."""
        return {row: value for row, value in self.values.items() if not _is_empty(value)}

    @cached_property
    def texts(self) -> list[str]:
        return [value for value in self.values.values() if isinstance(value, str)]

    @cached_property
    def kind(self) -> Kind:
        """That of most of its values."""
        kinds = Counter(map(_kind_of, self.filled.values()))
        return kinds.most_common(1)[0][0] if kinds else "empty"

    @cached_property
    def has_words(self) -> bool:
        """Whether its texts are of several words. Ids, versions, dates, URLs and people's names have too few."""
        words = sum(len(WORD.findall(text[:1000])) for text in self.texts)
        return bool(self.texts) and words >= 2.5 * len(self.texts)

    @property
    def has_a_texts_name(self) -> bool:
        return self.name.rpartition(".")[2].lower() in TEXT_NAMES

    @property
    def is_prose(self) -> bool:
        if self.has_a_texts_name:
            return bool(self.texts)
        is_a_setting = len(self.texts) == 1 and len(self.texts[0]) < _LONE_CHARACTERS
        return self.has_words and not is_a_setting

    @property
    def characters(self) -> int:
        return sum(len(text.strip()) for text in self.texts)

    @cached_property
    def speakers(self) -> list[list[str]]:
        """Who speaks each message, in each of its conversations."""
        conversations = (listed(value, "") for value in self.filled.values() if is_conversation(value))
        return [[Message.of(turn.record).speaker for turn in turns_of(each)] for each in conversations]

    def mostly(self, test: Callable[[Any], Any]) -> bool:
        return most(map(test, self.filled.values()))

    def is_within(self, other: "Field") -> bool:
        """Whether in most rows the other repeats all that this says."""
        wholes = {row: "\n".join(texts_in(other.values.get(row))) for row in self.filled}
        return most(all(text.strip() in wholes[row] for text in texts_in(value)) for row, value in self.filled.items())


class Survey:
    def __init__(self, rows: list[dict[str, Any]]) -> None:
        self.rows = rows
        values: dict[str, dict[int, Any]] = defaultdict(dict)
        for number, row in enumerate(rows):
            for name, value in _flattened(row):
                values[name] |= {} if value is None else {number: value}
        self.fields = [Field(name, found) for name, found in values.items() if name != "__key__"]

    def named(self, names: Iterable[str]) -> list[Field]:
        """The fields with these names, whatever their case, in the order of the names."""
        return [field for name in names for field in self.fields if field.name.lower() == name]

    def usual(self, names: Iterable[str], *kinds: Kind) -> list[Field]:
        """Those that most rows fill, with one of these kinds."""
        return [field for field in self.named(names) if field.kind in kinds and self.is_usual(field)]

    def is_usual(self, field: Field) -> bool:
        return 2 * len(field.filled) > len(self.rows)

    def unused(self, used: Iterable[str]) -> list[str]:
        """The names of the other fields that hold anything. An object of which nothing is used goes by its own."""
        used = set(used)
        opened = {name.partition(".")[0] for name in used}
        names = []
        for field in self.fields:
            top = field.name.partition(".")[0]
            if field.filled and not {field.name, top} & used:
                names.append(field.name if top in opened or field.name in self.rows[0] else top)
        return list(dict.fromkeys(names))


def most(verdicts: Iterable[Any]) -> bool:
    counts = Counter(map(bool, verdicts))
    return counts[True] > counts[False]


def is_json(value: Any) -> bool:
    """Whether it is a list or an object, written as text."""
    try:
        return isinstance(value, str) and isinstance(json.loads(value), list | dict)
    except (ValueError, RecursionError):
        return False


def _flattened(row: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in row.items():
        if isinstance(value, dict) and prefix.count(".") < _DEPTH and not is_conversation([value]):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _is_empty(value: Any) -> bool:
    return value.strip() in ("", "[]", "{}") if isinstance(value, str) else isinstance(value, list) and not value


def _kind_of(value: Any) -> Kind:
    if isinstance(value, bool):
        return "truth"
    if isinstance(value, int | float):
        return "number"
    if is_conversation(value):
        return "messages"
    if isinstance(value, str):
        return "number" if NUMBER.fullmatch(value.strip()) else "text"
    if isinstance(value, list):
        return "ids" if type(value[0]) is int else "other"
    return "message" if is_conversation([value]) else "other"
