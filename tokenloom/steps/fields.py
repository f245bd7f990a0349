"""The `keep_fields` of one piece's kept documents, by their place in the dataset. Those of dropped rows stay behind."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypedDict

import numpy as np

from tokenloom.steps.select import Selection
from tokenloom.steps.step import Job, Step
from tokenloom.storage import tables
from tokenloom.storage.artifacts import Artifact, Draft, File, read_file
from tokenloom.storage.layout import FIELDS, INDEX, ROWS, SPLITS
from tokenloom.storage.lookups import places_of
from tokenloom.storage.rows import DOCUMENT, Places, placed


class Params(TypedDict):
    places: Places
    first_origin: int


class Result(TypedDict):
    first_place: int


Kept = Artifact[Params, Result]


class _Given(NamedTuple):
    tokenized: File  # its index
    fields: File
    rows: File
    kept: int  # of those rows: the rest are over a cap


def jobs(selections: Sequence[Selection]) -> Iterator[Job[Params, Result]]:
    first_origin = 0
    for extent in (extent for selection in selections for extent in selection.extents):
        for kept in extent.pieces:
            if FIELDS in kept.tokens.files and ROWS in kept.holdout.files:
                given = _Given(
                    kept.tokens.files[INDEX],
                    kept.tokens.files[FIELDS],
                    kept.holdout.files[ROWS],
                    sum(kept.holdout.meta[split]["documents"] for split in SPLITS),
                )
                params = Params(places=kept.places, first_origin=first_origin)
                yield STEP.job(params, [kept.tokens, kept.holdout], lambda given=given: given)  # type: ignore[misc]
        first_origin += len(extent.origins)


def _work(draft: Draft, params: Params, given: _Given) -> Result:
    files = draft.store.files
    index = tables.read_columns(files, given.tokenized)
    table = tables.open_table(files, given.fields).read()
    rows = np.frombuffer(read_file(files, given.rows), DOCUMENT, given.kept)
    positions = tables.to_numpy(table["position"])
    origin, row = index["origin"][positions], index["row"][positions]
    own = np.flatnonzero(np.isin(places_of(origin, row), places_of(rows["origin"], rows["row"])))
    places = places_of(*placed(origin[own], row[own], params["places"], params["first_origin"]))
    table = table.take(tables.to_arrow(own))
    with draft.open(FIELDS) as writer:
        tables.write_table(writer, {"place": places, "hash": table["hash"], "fields": table["fields"]})
    return Result(first_place=int(places[0]) if len(places) else -1)


STEP = Step("fields", 1, _work, size="small")
