"""From a file's first rows to the keys that a source needs to read it."""

import json
from collections.abc import Callable
from typing import NamedTuple

from tokenloom.drafting import layouts
from tokenloom.drafting.crawls import language_options
from tokenloom.drafting.layouts import PartialRowError
from tokenloom.drafting.opening import opened
from tokenloom.drafting.survey import Options, Survey
from tokenloom.errors import SourceError
from tokenloom.messages import Conversation
from tokenloom.sources.fields import Content, extractor
from tokenloom.sources.inputs import InputFile
from tokenloom.sources.reading import Reading
from tokenloom.sources.slices import BadRow, Row
from tokenloom.storage.reasons import Reason

_MEDIA = ("images", "videos", "audios")  # which are read only to refuse their row


class Draft(NamedTuple):
    options: Options
    unused: list[str]  # the fields that hold something, and that those keys do not read
    is_chat: bool = False


def draft_for(file: InputFile, file_format: str, has_template: Callable[[], bool]) -> Draft:
    options, rows = opened(file, file_format)
    if not rows or file.size == 0:
        raise SourceError(f"{file.label} is empty")
    survey = Survey([row for row in rows if isinstance(row, dict)])
    try:
        example = layouts.example_options(survey)
        is_chat = layouts.is_chat(survey, example)
        if is_chat and not has_template():
            example = layouts.without_template(survey, example)
        content = _content(survey, example, rows, file)
    except PartialRowError as error:
        raise SourceError(f"the rows of {file.label} {error}") from None
    return Draft(options | content, survey.unused(_fields_read(content)), is_chat)


def _content(survey: Survey, example: Options, rows: list[Row], file: InputFile) -> Options:
    """The keys that make a document of a row: a tuning example's, those of ids with labels, or else a text's."""
    if example:
        layouts.refuse_parts_left(survey, _fields_read(example))
        return example | _tried(example, rows)
    ids = layouts.ids_options(survey)
    if "labels_field" in ids:
        return ids | _tried(ids, rows)
    return _document(survey, rows, file)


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
        options = _skipping(len(rows) - len(best.texts), rows) | language_options(best.texts)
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
