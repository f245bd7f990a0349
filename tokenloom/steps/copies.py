"""Finds the documents of some pieces that another version, source or row has already.

A job takes one partition of the hashes and streams the earlier ones past it, so the search spreads over workers, and
its memory does not grow with the corpus.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray

from tokenloom.hashing import json_digest
from tokenloom.steps.screen import Screened
from tokenloom.steps.step import Job, Step
from tokenloom.steps.tokenize import Tokenized
from tokenloom.storage.artifacts import Artifact, Draft, File, read_file
from tokenloom.storage.files import Files
from tokenloom.storage.layout import INDEX
from tokenloom.storage.reasons import Reason
from tokenloom.storage.rows import DOCUMENT, RowRange, row_type, write_rows
from tokenloom.storage.tables import read_columns

COPIES = "copies.rows"
# A row of its piece's index, why it is dropped, and the hash of the document that it matched.
COPY = row_type(position="<u4", reason="<u4", match="<u8")
PARTITION_DOCUMENTS = 1 << 22

Hashes = NDArray[np.uint64]


class Exclusion(NamedTuple):
    """Documents to drop, as the shard indexes or holdout rows that hold them."""

    reason: Reason
    files: list[File]


class Params(TypedDict):
    without: list[tuple[str, str]]  # each exclusion's reason, and a digest of its files
    dedupe: bool
    partition: tuple[int, int]  # this one, of so many


class Result(TypedDict):
    copies: list[int]  # in each piece


class _Given(NamedTuple):
    indexes: list[File | None]
    exclusions: list[Exclusion]


@dataclass
class Search:
    """A finished job's rows, piece by piece."""

    artifact: Artifact[Any, Result]

    def rows_of(self, piece: int) -> RowRange:
        file = self.artifact.files.get(COPIES)
        return RowRange(file.path if file else "", self._starts[piece], self._starts[piece + 1])

    @cached_property
    def _starts(self) -> list[int]:
        return list(accumulate(self.artifact.meta["copies"], initial=0))


def jobs(
    pieces: Sequence[Tokenized | Screened], exclusions: Sequence[Exclusion], *, dedupe: bool
) -> list[Job[Params, Result]]:
    """The first exclusion that holds a document gives its reason. With `dedupe`, so does an earlier row."""
    given = _Given([piece.files.get(INDEX) for piece in pieces], [each for each in exclusions if each.files])
    if not (dedupe or given.exclusions):
        return []
    without = [
        (reason.name.lower(), json_digest([file.sha256 for file in files])) for reason, files in given.exclusions
    ]
    return [
        STEP.job(Params(without=without, dedupe=dedupe, partition=partition), pieces, lambda: given, "run")
        for partition in partitions(pieces)
    ]


def partitions(pieces: Sequence[Tokenized | Screened]) -> list[tuple[int, int]]:
    count = 1 + sum(piece.meta["documents"] for piece in pieces) // PARTITION_DOCUMENTS
    return [(number, count) for number in range(count)]


def within(partition: tuple[int, int], hashes: Hashes) -> NDArray[np.bool_]:
    inside: NDArray[np.bool_] = ((hashes >> np.uint64(32)) * np.uint64(partition[1])) >> np.uint64(32) == partition[0]
    return inside


def _work(draft: Draft, params: Params, given: _Given) -> Result:
    files, partition = draft.store.files, params["partition"]
    found, positions = [], []
    for file in given.indexes:
        index = (
            read_columns(files, file, ["hash", "fate"]) if file else dict.fromkeys(["hash", "fate"], np.empty(0, "u8"))
        )
        positions.append(
            np.flatnonzero((index["fate"] == Reason.KEPT) & within(partition, index["hash"])).astype(np.uint32)
        )
        found.append(index["hash"][positions[-1]])
    distinct, firsts, which = np.unique(np.concatenate(found), return_index=True, return_inverse=True)
    excluded = np.zeros(len(distinct), np.uint8)
    for reason, held_in in reversed(given.exclusions if len(distinct) else []):
        for hashes in _hashes(files, held_in):
            excluded[matches(distinct, hashes[within(partition, hashes)])] = reason
    reasons = excluded[which]
    if params["dedupe"]:
        reasons[(reasons == Reason.KEPT) & (firsts[which] != np.arange(len(which)))] = Reason.DUPLICATE
    dropped = np.flatnonzero(reasons)
    pieces = np.cumsum([len(each) for each in positions]).searchsorted(dropped, "right")
    places = np.concatenate(positions)[dropped]
    return write(draft, len(positions), pieces, places, reasons[dropped], distinct[which[dropped]])


def write(
    draft: Draft, count: int, pieces: NDArray[Any], positions: NDArray[Any], reasons: NDArray[Any], matched: Hashes
) -> Result:
    """The copies in `count` pieces, sorted by piece."""
    write_rows(draft, COPIES, COPY, {"position": positions, "reason": reasons, "match": matched})
    return Result(copies=np.bincount(pieces, minlength=count).tolist())


def matches(distinct: Hashes, hashes: Hashes) -> NDArray[np.intp]:
    """The positions in a sorted array of those hashes that it holds."""
    hashes = np.sort(hashes)  # sorted probes stay in the processor's cache
    at = np.minimum(distinct.searchsorted(hashes), len(distinct) - 1)
    found: NDArray[np.intp] = at[distinct[at] == hashes]
    return found


def _hashes(files: Files, held_in: list[File]) -> Iterator[Hashes]:
    for file in held_in:
        if file.path.endswith(".parquet"):
            yield read_columns(files, file, ["hash"])["hash"]
        else:
            yield np.frombuffer(read_file(files, file), DOCUMENT)["hash"]


STEP = Step("copies", 2, _work)
