"""The last stage: a group of pieces collects what was found of its documents, and keeps one verdict for each.

Its key names the pieces and what came before them, and none of the runs between. So gc frees those, and a repeat
still finds its verdicts.
"""

from collections.abc import Sequence
from enum import IntEnum
from functools import partial
from hashlib import sha256
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from tokenloom.errors import DamagedError
from tokenloom.steps import search
from tokenloom.steps.search import keys, runs
from tokenloom.steps.search.keys import GROUP_SHIFT, PIECE_SHIFT, STRAY, STRAYS, Piece
from tokenloom.steps.search.runs import KeyRange, Keys, Run, Shard
from tokenloom.steps.step import Job
from tokenloom.storage.artifacts import Artifact, Draft, File, read_file
from tokenloom.storage.reasons import Reason
from tokenloom.storage.rows import RowRange, Rows, row_type, write_rows
from tokenloom.storage.store import Record

_VERDICTS = "verdicts.rows"
# A row of its piece's index, why it is dropped, and the hash of the document that it matched.
VERDICT = row_type(position="<u4", reason="<u4", match="<u8")
FINDING = row_type(key="<u8", match="<u8", finding="<u4")  # the key is a document's place


class Finding(IntEnum):
    """Why a document must go. Of several, the first here counts, and then the least match."""

    TRAINED_ON = 0
    VALIDATION_COPY = 1
    NEARLY_TRAINED_ON = 2
    COPY = 3
    NEAR_COPY = 4
    OTHER_SIDE = 5


_REASONS = {
    Finding.TRAINED_ON: Reason.NOT_FRESH,
    Finding.VALIDATION_COPY: Reason.VALIDATION_COPY,
    Finding.NEARLY_TRAINED_ON: Reason.NOT_FRESH,
    Finding.COPY: Reason.DUPLICATE,
    Finding.NEAR_COPY: Reason.NEAR_DUPLICATE,
    Finding.OTHER_SIDE: Reason.OTHER_SIDE,
}


class Verdicts(NamedTuple):
    """One piece's verdicts, for its holdout."""

    digest: str | None = None  # of them alone. None if it has none
    rows: RowRange = RowRange("", 0, 0)
    search: Artifact | None = None  # that has them, and that a version must keep from gc


def findings(finding: Finding, places: Keys, matches: Keys) -> Rows:
    found = np.zeros(len(places), FINDING)
    found["key"], found["match"], found["finding"] = places, matches, finding
    return found


def best(found: Rows) -> Rows:
    """The one finding that counts for each document, sorted by place."""
    found = found.take(np.lexsort((found["match"], found["finding"], found["key"])))
    return found.compress(runs.starts_a_key(found["key"]))


def places_of(first_group: int, end_group: int) -> KeyRange:
    return KeyRange(first_group << GROUP_SHIFT, (end_group << GROUP_SHIFT) - 1)


def job(
    wave: str, number: int, group: Sequence[Piece], own: Artifact | None = None, found: Sequence[Run] = ()
) -> Job[Record, Record]:
    """The job that collects one group's verdicts.

    `wave` is a digest of all that decides the verdicts. Without `own`, the group's keys, it can only be found.
    """
    work: search.Work = _vanished
    if own:
        _, shards = runs.shards_of(found, places_of(number, number + 1))
        work = partial(_work, number, len(group), own.files.get(STRAYS), shards)
    return search.job("verdicts", {"wave": wave, "group": number}, keys.inputs_of(group), work)


def of_pieces(artifact: Artifact) -> list[Verdicts]:
    """The verdicts of each piece of a finished job."""
    path = artifact.files[_VERDICTS].path if artifact.files else ""
    spans = pairwise(accumulate(artifact.meta["counts"], initial=0))
    pairs = zip(artifact.meta["digests"], spans, strict=True)
    return [Verdicts(digest, RowRange(path, *span), artifact) for digest, span in pairs]


def _vanished(draft: Draft) -> Record:
    raise DamagedError("a search's verdicts vanished while they were being read")


def _work(number: int, pieces: int, strays: File | None, found: list[list[Shard]], draft: Draft) -> Record:
    files = draft.store.files
    parts = [best(chunk) for chunk in runs.scan(files, found, places_of(number, number + 1), FINDING)]
    if strays:
        listed = np.frombuffer(read_file(files, strays), STRAY)
        parts.append(findings(Finding.OTHER_SIDE, listed["place"], listed["match"]))
    chosen = best(runs.joined(parts, FINDING))

    columns = {
        "position": chosen["key"].astype(np.uint32),
        "reason": np.array([_REASONS[each] for each in Finding], np.uint32)[chosen["finding"]],
        "match": chosen["match"],
    }
    write_rows(draft, _VERDICTS, VERDICT, columns)

    counts = np.bincount((chosen["key"] >> np.uint64(PIECE_SHIFT)).astype(np.uint8), minlength=pieces).tolist()
    digests = []
    for start, end in pairwise(accumulate(counts, initial=0)):
        data = b"".join(column[start:end].tobytes() for column in columns.values())
        digests.append(sha256(data).hexdigest()[:32] if data else None)
    return {"counts": counts, "digests": digests}
