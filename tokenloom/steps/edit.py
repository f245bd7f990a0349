"""Applies a source's edits to a piece's documents, in order, and stores the result. It extracts nothing again."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, NotRequired, cast

from tokenloom.curation import edits
from tokenloom.curation.bars import Bars
from tokenloom.curation.characters import UNICODE
from tokenloom.errors import RecipeError
from tokenloom.hashing import Named
from tokenloom.sources.documents import Documents
from tokenloom.sources.user_code import UserFunction, load_function
from tokenloom.steps.bars import BarFilter, Barred
from tokenloom.steps.step import Job, Step
from tokenloom.steps.text import ESTIMATE, Reader, RowCounts, Text, TextParams, write_documents
from tokenloom.storage.artifacts import Draft
from tokenloom.storage.reasons import Reason

Edit = str | dict[str, str]  # as the recipe has it


class Rule(NamedTuple):
    edits: list[Edit]
    digests: dict[str, str]  # of the code of the recipe's own functions
    version: str
    folder: str  # where those are looked for

    @classmethod
    def of(cls, wanted: Sequence[Edit], version: str, folder: str) -> "Rule":
        own = [each for each in wanted if isinstance(each, str) and each not in edits.BUILT_IN]
        digests = {name: load_function("edit", name, version, folder).digest for name in own}
        return cls(list(wanted), digests, version, folder)


class Params(TextParams):
    edits: list[Edit]
    by: list[Any]  # whatever else decides the result
    bars: str | None  # their digest


class Result(RowCounts):
    touched: list[int]  # how many documents each edit changed
    removed: list[int]  # and how many characters it took from them, less those that it added
    barred: NotRequired[Barred]


def name_of(edit: Edit) -> str:
    if isinstance(edit, str):
        return edit
    return f"replace {edit['replace']}" if "replace" in edit else f"drop_lines {edit['drop_lines']}"


def job(text: Text, rule: Rule, bars: Bars) -> Job[Params, Result]:
    by = [UNICODE, rule.digests, rule.version]
    params = Params(**text.params, edits=rule.edits, by=by, bars=bars.digest if bars else None)
    estimate = cast(Result, {**ESTIMATE, "touched": [0] * len(rule.edits), "removed": [0] * len(rule.edits)})
    return STEP.job(params, text.inputs, lambda: (text.reader(), rule, bars), estimate)


class _Editor:
    """Edits batches, and counts what each edit does."""

    def __init__(self, rule: Rule) -> None:
        self._edits = rule.edits
        self._changes = [_change(each, rule) for each in rule.edits]
        self.touched = [0] * len(rule.edits)
        self.removed = [0] * len(rule.edits)

    def edit(self, batch: Documents) -> Documents:
        for position, content in enumerate(batch.contents):
            if batch.reasons[position] != Reason.KEPT:
                continue
            if isinstance(content, bytes):
                raise RecipeError("rows of ids have no text to edit")
            past = batch.pasts.get(position)
            if (edited := self._edited(content, past.code if past else b"")) != content:
                batch.edit(position, edited)
        return batch

    def _edited(self, text: str, code: bytes) -> str:
        for number, change in enumerate(self._changes):
            before = text
            if not isinstance(text, Named):
                text = change(text, code) if text.strip() else text
            elif _suits_conversations(self._edits[number]):
                text = edits.in_conversation(change, text)
            else:
                name = name_of(self._edits[number])
                raise RecipeError(f"conversations take only the edits emails, ips and replace, and not {name}")
            self.touched[number] += text != before
            self.removed[number] += len(before) - len(text)
        return text


def _suits_conversations(edit: Edit) -> bool:
    return edit in ("emails", "ips") if isinstance(edit, str) else "replace" in edit


def _change(edit: Edit, rule: Rule) -> edits.Change:
    if not isinstance(edit, str):
        return edits.by_pattern(edit)
    if edit in edits.BUILT_IN:
        return edits.BUILT_IN[edit]
    return partial(_own_edit, edit, load_function("edit", edit, rule.version, rule.folder, rule.digests[edit]))


def _own_edit(name: str, function: UserFunction, text: str, code: bytes) -> str:
    try:
        edited = function(text)
    except Exception as error:  # no document may go unedited for a fault of the code
        raise RecipeError(f"the edit {name} raised {function.describe(error)}") from error
    if not isinstance(edited, str):
        raise RecipeError(f'the edit {name} gave {type(edited).__name__}, not text (give "" to drop a document)')
    return str(edited)


def _work(draft: Draft, params: Params, given: tuple[Reader, Rule, Bars]) -> Result:
    reader, rule, bars = given
    editor, bar_filter = _Editor(rule), BarFilter(bars)

    def edited() -> Iterator[Documents]:
        for batch in reader.batches(draft.store.files):
            bar_filter.clean(batch)  # a bar may name a text as it was before the edits, or after
            yield bar_filter.clean(editor.edit(batch))

    result = cast(Result, write_documents(draft, edited()))
    result["touched"] = editor.touched
    result["removed"] = editor.removed
    if bar_filter.barred:
        result["barred"] = bar_filter.barred
    return result


STEP = Step("edit", 1, _work, size="piece")
