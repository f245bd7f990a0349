"""Under `holdout.by`, finds the documents whose text an earlier row has put on another side.

A field can part two copies of a text, which its hash never does. The first keeps its side. Jobs share the hashes as
those of `copies` do.
"""

from collections.abc import Sequence
from typing import NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray

from tokenloom.hashing import Sides, json_digest
from tokenloom.steps import copies
from tokenloom.steps.screen import Screened
from tokenloom.steps.step import Job, Step
from tokenloom.steps.tokenize import Tokenized
from tokenloom.storage.artifacts import Draft, File
from tokenloom.storage.layout import INDEX
from tokenloom.storage.reasons import Reason
from tokenloom.storage.rows import DOCUMENT, RowRange, read_rows
from tokenloom.storage.tables import Columns, read_columns


class Params(TypedDict):
    sides: tuple[int, int]
    earlier: str  # a digest
    partition: tuple[int, int]


class _Given(NamedTuple):
    indexes: list[tuple[File, File]]  # each piece's own, and the one with its verdicts
    earlier: list[tuple[int, RowRange]]


def sides_in(index: Columns, sides: Sides) -> NDArray[np.uint8]:
    """Each row's. Its `group` is the hash of its field, or 0 for a null."""
    hashes = np.where(index["group"], index["group"], index["hash"]) if "group" in index else index["hash"]
    numbers: NDArray[np.uint8] = sides.numbers(hashes).astype(np.uint8)
    return numbers


def jobs(
    pieces: Sequence[tuple[Tokenized, Tokenized | Screened]], sides: Sides, earlier: list[tuple[int, RowRange]]
) -> list[Job[Params, copies.Result]]:
    """`earlier` are the documents that have their sides already."""
    digest, passed = json_digest([[side, *rows] for side, rows in earlier]), [each for _, each in pieces]

    if not all(INDEX in each.files for each in passed):  # a plan's estimates have no documents to compare
        return []

    def given() -> _Given:
        return _Given([(own.files[INDEX], judged.files[INDEX]) for own, judged in pieces], earlier)

    edges = sides.test_below, sides.validation_from
    return [
        STEP.job(Params(sides=edges, earlier=digest, partition=partition), passed, given, "run")
        for partition in copies.partitions(passed)
    ]


def _work(draft: Draft, params: Params, given: _Given) -> copies.Result:
    files, found = draft.store.files, []
    for number, (own, judged) in enumerate(given.indexes):
        index, reasons = read_columns(files, own), read_columns(files, judged, ["fate"])["fate"]
        at = np.flatnonzero((reasons == Reason.KEPT) & copies.within(params["partition"], index["hash"]))
        found.append((np.full(len(at), number), at, index["hash"][at], sides_in(index, Sides(*params["sides"]))[at]))
    pieces, positions, hashes, sides = map(np.concatenate, zip(*found, strict=True))
    distinct, firsts, which = np.unique(hashes, return_index=True, return_inverse=True)
    settled = sides[firsts]
    for side, rows in given.earlier if len(distinct) else ():
        settled[copies.matches(distinct, read_rows(files, [rows], DOCUMENT)["hash"])] = side
    dropped = np.flatnonzero(sides != settled[which])
    reasons = np.full(len(dropped), Reason.OTHER_SIDE)
    return copies.write(draft, len(found), pieces[dropped], positions[dropped], reasons, hashes[dropped])


STEP = Step("sides", 1, _work)
