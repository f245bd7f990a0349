"""Stores a piece's documents if they were costly to make, by a download, an extraction or a transform.

All later steps read the table. A plain local file is its own table, and needs no job here.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, NotRequired, cast

from tokenloom.curation.bars import Bars
from tokenloom.curation.extraction import extractor_version
from tokenloom.errors import TokenloomError
from tokenloom.sources.documents import with_fields
from tokenloom.sources.pieces import Piece
from tokenloom.sources.reading import Reading
from tokenloom.steps.bars import BarFilter, Barred
from tokenloom.steps.step import Job, Step
from tokenloom.steps.text import ESTIMATE, Reader, RowCounts, Stored, Text, TextParams, write_documents
from tokenloom.storage.artifacts import Draft


class Result(RowCounts):
    barred: NotRequired[Barred]
    rekey: NotRequired[dict[str, str]]


class _Given(NamedTuple):
    rows: Reader
    bars: Bars
    extractors: Sequence[str] = ()
    fields_from: tuple[Piece, Reading] | None = None


def job(text: Text, bars: Bars, known: Stored | None = None) -> Job[TextParams, Result]:
    """Stores a piece's documents, less the barred ones. If there are any, and only then, the bars join its key.

    `known` is the same table with barred texts in it, which saves making them again.
    """
    rows = text.stored_in(known) if known else text
    return STEP.job(text.params, [], lambda: _Given(rows.reader(), bars, text.extractors), cast(Result, ESTIMATE))


def fields_job(text: Text, bars: Bars) -> Job[TextParams, Result]:
    """Adds `keep_fields` and `holdout.by` to texts that were stored without them. The table stays one file."""

    def given() -> _Given:
        return _Given(text.reader(), bars, fields_from=(text.load(), text.reading))

    adding = STEP.job(replace(text, stored=None).params, text.inputs, given, cast(Result, ESTIMATE))
    return adding.rekeyed(bars=bars.digest) if bars else adding


def _work(draft: Draft, params: TextParams, given: _Given) -> Result:
    for extractor, wanted in zip(given.extractors, params.get("extractors", []), strict=False):
        if (own := extractor_version(extractor)) != wanted:
            raise TokenloomError(f"this worker has {own} and the flow has {wanted}: install the same on both")
    batches = given.rows.batches(draft.store.files, keep_surrogates=True)
    if given.fields_from:
        piece, reading = given.fields_from
        batches = with_fields(batches, piece.with_data(), reading)
    bar_filter = BarFilter(given.bars)
    result = cast(Result, write_documents(draft, map(bar_filter.clean, batches)))
    if bar_filter.barred:
        result["barred"] = bar_filter.barred
        result["rekey"] = {"bars": given.bars.digest}
    return result


STEP = Step("documents", 2, _work, size="piece")
