"""From a row to the joined document that it may be part of, which the store knows only by its first row."""

from collections.abc import Iterator

import numpy as np

from tokenloom.lineage.answers import Match
from tokenloom.lineage.drops import Drops, HeldOutPiece, place_of
from tokenloom.storage.artifacts import read_file
from tokenloom.storage.contents import Contents
from tokenloom.storage.layout import DROPPED, ROWS
from tokenloom.storage.reasons import Reason
from tokenloom.storage.rows import DOCUMENT, placed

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


def joined_before(dataset: Contents, drops: Drops, origin: int, row: int) -> Match | None:
    """The last document to start before a row, if its source joins rows and has no record of the row itself."""
    recipe, name = dataset.artifact.params["recipe"], dataset.origins[origin]["source"]
    source = next(each for each in [*recipe["sources"], *recipe.get("reserves", [])] if each["name"] == name)
    if not (source.get("join_rows") or source.get("document_start")):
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
