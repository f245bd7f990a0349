"""Under `near_dedupe`, the sketches of the documents that some pieces keep, with their sides.

They are part of the version and outlive it, so that a later one can be fresh from their near-copies too.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray

from tokenloom.steps.search.keys import grouped, kept_documents
from tokenloom.steps.select import KeptPiece, Selection
from tokenloom.steps.step import Job, Step
from tokenloom.storage.artifacts import Artifact, Draft, File
from tokenloom.storage.files import Files
from tokenloom.storage.layout import MEASURES, ROWS, SKETCHES, SPLITS
from tokenloom.storage.sketches import read_sketches, write_sketches
from tokenloom.storage.tables import Columns

_ENTRIES = 16  # about how many keys a later search makes of a document, so that one file is one job's


class Params(TypedDict):
    pass


class Result(TypedDict):
    documents: int


Sketched = Artifact[Params, Result]


class _Piece(NamedTuple):
    holdout: Artifact
    measures: File


def jobs(selections: Sequence[Selection]) -> list[Job[Params, Result]]:
    pieces = [kept for selection in selections for kept in selection.pieces]
    sketched = [kept for kept in pieces if kept.sketches and ROWS in kept.holdout.files]
    return [_job(group) for group in grouped(sketched, lambda kept: _ENTRIES * _count(kept.holdout))]


def _job(group: list[KeptPiece]) -> Job[Params, Result]:
    pairs = [(kept.holdout, kept.sketches) for kept in group if kept.sketches]

    def given() -> list[_Piece]:
        return [_Piece(holdout, measured.files[MEASURES]) for holdout, measured in pairs]

    return STEP.job(Params(), [each for pair in pairs for each in pair], given)


def _count(holdout: Artifact) -> int:
    return sum(holdout.meta[side]["documents"] for side in SPLITS)


def _work(draft: Draft, params: Params, pieces: list[_Piece]) -> Result:
    parts = (part for piece in pieces for part in _kept_sketches(draft.store.files, piece))
    return Result(documents=write_sketches(draft, SKETCHES, parts))


def _kept_sketches(files: Files, piece: _Piece) -> Iterator[Columns]:
    hashes, sides = kept_documents(files, piece.holdout)
    hashes, firsts = np.unique(hashes[: _count(piece.holdout)], return_index=True)  # the rest are over a cap
    unseen: NDArray[np.bool_] = np.ones(len(hashes), np.bool_)
    for table in read_sketches(files, piece.measures):
        _, kept, rows = np.intersect1d(hashes, table["hash"], return_indices=True)
        kept, rows = kept[unseen[kept]], rows[unseen[kept]]
        unseen[kept] = False
        yield {"hash": hashes[kept], "side": sides[firsts[kept]], "sketch": table["sketch"][rows]}


STEP = Step("sketches", 1, _work)
