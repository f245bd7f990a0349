"""From a row to the joined document that it is part of, and back."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenloom.lineage.answers import Match
from tokenloom.lineage.drops import Drops, HeldOutPiece, place_of
from tokenloom.storage.artifacts import read_file
from tokenloom.storage.contents import Contents
from tokenloom.storage.layout import DROPPED, JOINED, ROWS
from tokenloom.storage.reasons import Reason
from tokenloom.storage.rows import DOCUMENT, placed
from tokenloom.storage.store import Record
from tokenloom.storage.tables import Columns, read_columns

# A row that is dropped for one of these is never joined, and so starts no document.
_BEFORE_JOINING = [
    Reason.BLANK,
    Reason.NULL,
    Reason.MISSING,
    Reason.BAD_ROW,
    Reason.FILTERED,
    Reason.REPEATED_HEADER,
    Reason.WHERE,
]


class JoinedRow(NamedTuple):
    origin: int
    row: int
    hash: int
    document: int  # its hash
    start: int  # the row's characters in the document
    end: int


def joined_rows(dataset: Contents, drops: Drops, chosen: Callable[[Columns], NDArray[np.bool_]]) -> list[JoinedRow]:
    """Those of a version's joined rows that `chosen` picks from a table with the columns of a `JoinedRow`."""
    found: list[JoinedRow] = []
    for piece in drops.pieces:
        if not _joins(source_of(dataset, piece.source)):
            continue
        tokenized = drops.manifest(piece.holdout.inputs[0])
        for join in (drops.manifest(name) for name in tokenized.inputs if name.startswith("join/")):
            if JOINED in join.files:
                rows = read_columns(dataset.store.files, join.files[JOINED], JoinedRow._fields)
                rows["origin"] = rows["origin"] + piece.first_origin
                picked = chosen(rows)
                found += map(JoinedRow._make, zip(*(column[picked].tolist() for column in rows.values()), strict=True))
    return found


def source_of(dataset: Contents, name: str) -> Record:
    recipe = dataset.artifact.params["recipe"]
    source: Record = next(each for each in [*recipe["sources"], *recipe.get("reserves", [])] if each["name"] == name)
    return source


def _joins(source: Record) -> bool:
    return bool(source.get("join_rows") or source.get("document_start"))


def joined_before(dataset: Contents, drops: Drops, origin: int, row: int) -> Match | None:
    """The last document to start before a row, if its source joins rows and has no record of the row itself.

    It is all that can be said of a row past the budget, or of a version whose joins listed no rows.
    """
    name = dataset.origins[origin]["source"]
    if not _joins(source_of(dataset, name)):
        return None
    last = -1, -1
    for piece in (piece for piece in drops.pieces if piece.source == name):
        for place, starts_document in _recorded(dataset, drops, piece):
            if place == (origin, row):
                return None
            if starts_document and last < place < (origin, row):
                last = place
    return Match(**place_of(dataset.origins[last[0]], last[1]), ref=dataset.ref) if last[0] >= 0 else None


def _recorded(dataset: Contents, drops: Drops, piece: HeldOutPiece) -> Iterator[tuple[tuple[int, int], bool]]:
    """The origin and row of all that a piece kept or dropped, and whether a document starts there."""
    if file := piece.holdout.files.get(ROWS):
        kept = np.frombuffer(read_file(dataset.store.files, file), DOCUMENT)
        origins, rows = placed(kept["origin"], kept["row"], piece.places, piece.first_origin)
        yield from ((place, True) for place in zip(origins.tolist(), rows.tolist(), strict=True))
    if DROPPED in piece.holdout.files:
        dropped = drops.rows(piece)
        places = zip(dropped["origin"].tolist(), dropped["row"].tolist(), strict=True)
        yield from zip(places, np.isin(dropped["fate"], _BEFORE_JOINING, invert=True).tolist(), strict=True)
