"""From a row to the joined document that it is part of, and back."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenloom.errors import DamagedError
from tokenloom.lineage.answers import Match
from tokenloom.lineage.drops import Drops, place_of
from tokenloom.storage.artifacts import Artifact, read_file
from tokenloom.storage.contents import Contents
from tokenloom.storage.holdouts import HeldOutPiece
from tokenloom.storage.layout import DOCUMENTS, DROPPED, JOINED, ROWS, sources_in
from tokenloom.storage.reasons import NO_DOCUMENT
from tokenloom.storage.rows import DOCUMENT, placed
from tokenloom.storage.store import Record
from tokenloom.storage.tables import Columns, read_columns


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
        texts = [drops.manifest(name) for name in tokenized.inputs if name.startswith(("join/", "edit/"))]
        for text in texts:
            join = drops.manifest(text.inputs[0]) if text.step == "edit" else text
            if JOINED in join.files:
                rows = read_columns(dataset.store.files, join.files[JOINED], JoinedRow._fields)
                rows["origin"] = rows["origin"] + piece.first_origin
                if text is not join:
                    rows["document"] = _edited(dataset, text, rows["document"])
                picked = chosen(rows)
                found += map(JoinedRow._make, zip(*(column[picked].tolist() for column in rows.values()), strict=True))
    return found


def _edited(dataset: Contents, edit: Artifact, hashes: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """The hashes that these documents have after an edit."""
    with suppress(DamagedError):  # gc frees a table that holds a barred document
        table = read_columns(dataset.store.files, edit.files[DOCUMENTS], ["identity", "hash"])
        after = dict(zip(table["identity"].tolist(), table["hash"].tolist(), strict=True))
        return np.array([after.get(value, value) for value in hashes.tolist()], np.uint64)
    return hashes


def source_of(dataset: Contents, name: str) -> Record:
    return sources_in(dataset.artifact.params["recipe"])[name]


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
        yield from zip(places, np.isin(dropped["fate"], NO_DOCUMENT, invert=True).tolist(), strict=True)
