"""Looks for forgotten texts among a piece's documents, in a store that has bars. It writes no file.

A piece that has none keeps its keys, so a new bar makes only the pieces that it changes again.
"""

from typing import NotRequired, TypedDict, cast

from tokenloom.curation.bars import Bars, words_of, words_of_fields
from tokenloom.sources.documents import Documents
from tokenloom.steps.step import Job, Step
from tokenloom.steps.text import Reader, Text, TextParams
from tokenloom.storage.artifacts import Draft
from tokenloom.storage.layout import DOCUMENTS
from tokenloom.storage.reasons import Reason

Barred = dict[str, str]  # each barred document's hash, with that of a bar that takes it


class Params(TextParams):
    bars: str  # their digest


class Result(TypedDict):
    barred: Barred
    passing: NotRequired[bool]  # some rows could not be read this time, so the next build must look again


class BarFilter:
    """Takes the barred documents out of batches, and remembers them."""

    def __init__(self, bars: Bars) -> None:
        self._bars = bars
        self.barred: Barred = {}

    def find(self, batch: Documents) -> list[int]:
        """The positions of the rows that are barred, and still have a text or fields to give up."""
        if not self._bars:
            return []
        hashes = batch.known_as()
        texts = [words_of(content) for content in batch.contents]
        for position, carried in batch.fields.items():
            texts[position] += f"\n\n{words_of_fields(carried)}"
        taken = self._bars.taking(hashes, texts)
        positions = [at for at in sorted(taken) if batch.reasons[at] == Reason.KEPT or at in batch.fields]
        self.barred |= {f"{hashes[at]:016x}": f"{taken[at]:016x}" for at in positions}
        return positions

    def clean(self, batch: Documents) -> Documents:
        for position in self.find(batch):
            batch.bar(position)
        return batch


def job(text: Text, bars: Bars) -> Job[Params, Result]:
    params = cast(Params, {**text.params, "bars": bars.digest})
    readable = not text.stored or DOCUMENTS in text.stored.files  # a plan's estimate has no table
    return STEP.job(params, text.inputs, lambda: (text.reader(), bars), "run" if readable else Result(barred={}))


def _work(draft: Draft, params: Params, given: tuple[Reader, Bars]) -> Result:
    reader, bars = given
    bar_filter = BarFilter(bars)
    passing = False
    for batch in reader.batches(draft.store.files):
        bar_filter.find(batch)
        passing |= any(problem.passing for problem in batch.problems)
    result = Result(barred=bar_filter.barred)
    if passing:
        result["passing"] = True
    return result


STEP = Step("bars", 1, _work, size="piece")
