"""Under `holdout.by`, finds the documents whose text or whose field's value is on another side already.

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
from tokenloom.storage.files import Files
from tokenloom.storage.layout import INDEX, SPLITS, SplitName
from tokenloom.storage.reasons import Reason
from tokenloom.storage.rows import DOCUMENT, RowRange, read_rows
from tokenloom.storage.tables import Columns, read_columns

_VALIDATION = SPLITS.index("validation")


class Params(TypedDict):
    sides: tuple[int, int]
    earlier: str  # a digest
    partition: tuple[int, int]


class Settled(NamedTuple):
    """All that has its side already."""

    rows: list[tuple[SplitName, RowRange]]  # this build's earlier documents
    held_out: list[tuple[SplitName, File]]  # the indexes of what `fresh_from` versions held out
    validation_only: list[File]  # the indexes of such sources' pieces: their groups are held out


class _Given(NamedTuple):
    indexes: list[tuple[File, File]]  # each piece's own, and the one with its verdicts
    settled: Settled


def sides_in(index: Columns, sides: Sides) -> NDArray[np.uint8]:
    """Each row's. Its `group` is the hash of its field, or 0 for a null."""
    hashes = np.where(index["group"], index["group"], index["hash"]) if "group" in index else index["hash"]
    numbers: NDArray[np.uint8] = sides.numbers(hashes).astype(np.uint8)
    return numbers


def jobs(
    pieces: Sequence[tuple[Tokenized, Tokenized | Screened]], sides: Sides, settled: Settled
) -> list[Job[Params, copies.Result]]:
    passed = [each for _, each in pieces]
    if not all(INDEX in each.files for each in passed):  # a plan's estimates have no documents to compare
        return []

    def given() -> _Given:
        return _Given([(own.files[INDEX], judged.files[INDEX]) for own, judged in pieces], settled)

    earlier = [
        [[side, *rows] for side, rows in settled.rows],
        [[side, file.sha256] for side, file in settled.held_out],
        [file.sha256 for file in settled.validation_only],
    ]
    edges = sides.test_below, sides.validation_from
    return [
        STEP.job(Params(sides=edges, earlier=json_digest(earlier), partition=partition), passed, given, "run")
        for partition in copies.partitions(passed)
    ]


def _work(draft: Draft, params: Params, given: _Given) -> copies.Result:
    files = draft.store.files
    found = _documents(files, params, given.indexes)
    matches = _validation_only_matches(files, found["group"], given.settled.validation_only)
    astray = (matches != 0) & (found["side"] != _VALIDATION)

    rest = np.flatnonzero(~astray)
    astray[rest] = found["side"][rest] != _first_sides(files, found["hash"][rest], found["side"][rest], given.settled)
    matches[rest] = found["hash"][rest]

    dropped = {name: column[astray] for name, column in found.items()}
    reasons = np.full(len(dropped["hash"]), Reason.OTHER_SIDE)
    return copies.write(draft, len(given.indexes), dropped["piece"], dropped["position"], reasons, matches[astray])


def _documents(files: Files, params: Params, indexes: list[tuple[File, File]]) -> Columns:
    """Those of the pieces that have passed their rules, and lie in this job's partition."""
    parts = []
    for number, (own, judged) in enumerate(indexes):
        index = read_columns(files, own)
        passed = read_columns(files, judged, ["fate"])["fate"] == Reason.KEPT
        at = np.flatnonzero(passed & copies.within(params["partition"], index["hash"]))
        parts.append(
            {
                "piece": np.full(len(at), number),
                "position": at,
                "hash": index["hash"][at],
                "group": index["group"][at] if "group" in index else np.zeros(len(at), np.uint64),
                "side": sides_in(index, Sides(*params["sides"]))[at],
            }
        )
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _validation_only_matches(files: Files, groups: copies.Hashes, indexes: list[File]) -> copies.Hashes:
    """For each of the groups, the hash of a validation-only document that is in it, or 0."""
    distinct, which = np.unique(groups, return_inverse=True)
    matches = np.zeros(len(distinct), np.uint64)
    for file in reversed(indexes if len(distinct) else []):  # so that the first has the last word
        index = read_columns(files, file, ["group", "hash", "fate"])
        documents = (index["fate"] == Reason.KEPT) & (index["group"] != 0)
        held, firsts = np.unique(index["group"][documents], return_index=True)
        _, ours, theirs = np.intersect1d(distinct, held, assume_unique=True, return_indices=True)
        matches[ours] = index["hash"][documents][firsts[theirs]]
    return matches[which]


def _first_sides(files: Files, hashes: copies.Hashes, sides: NDArray[np.uint8], settled: Settled) -> NDArray[np.uint8]:
    """For each document, the side on which its text first turned up."""
    distinct, firsts, which = np.unique(hashes, return_index=True, return_inverse=True)
    first_sides = sides[firsts]
    if len(distinct):
        for side, rows in settled.rows:
            first_sides[copies.matches(distinct, read_rows(files, [rows], DOCUMENT)["hash"])] = SPLITS.index(side)
        for side, file in settled.held_out:
            first_sides[copies.matches(distinct, read_columns(files, file, ["hash"])["hash"])] = SPLITS.index(side)
    return first_sides[which]


STEP = Step("sides", 2, _work)
