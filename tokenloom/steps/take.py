"""For `take: random`: how far into a random order of a source's training documents its budget reaches.

The order goes by the documents' hashes, so no order of files changes it, and a larger budget only adds to a smaller.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray

from tokenloom.randomness import ranks
from tokenloom.steps.step import Job, Step
from tokenloom.storage.artifacts import Artifact, Draft
from tokenloom.storage.layout import ROWS
from tokenloom.storage.rows import DOCUMENT, RowRange, Rows, read_rows

_BUCKET_SHIFT = np.uint64(48)
ALL = 2**62


class Limit(TypedDict):
    """Which of a piece's documents are taken."""

    seed: int
    rank: int  # the last that is
    offset: int  # copies share a rank. Of those at the last, the ones whose ids start no later than this


class Params(TypedDict):
    tokens: int
    seed: int


class Result(TypedDict):
    """The document at which the budget is met."""

    last_rank: int
    last_piece: int
    last_offset: int
    last_number: int  # among its piece's training documents that are taken
    last_length: int  # once it is cut
    over: int  # the tokens that are cut off


class _Last(NamedTuple):
    rank: int
    piece: int
    offset: int
    length: int


def within(limit: Limit, hashes: NDArray[np.uint64], offsets: NDArray[np.int64] | int = 0) -> NDArray[np.bool_]:
    found, last = ranks(hashes, "take", limit["seed"]), np.uint64(limit["rank"])
    taken: NDArray[np.bool_] = (found < last) | ((found == last) & (offsets <= limit["offset"]))
    return taken


def limit_for(taken: Artifact[Params, Result], piece: int) -> Limit:
    last = taken.meta["last_piece"]
    if piece < last:
        offset = ALL
    elif piece > last:
        offset = -1  # none of the copies at the last rank
    else:
        offset = taken.meta["last_offset"]
    return Limit(seed=taken.params["seed"], rank=taken.meta["last_rank"], offset=offset)


def job(held_out: Sequence[Artifact], tokens: int, seed: int) -> Job[Params, Result]:
    """Finds the last document that a budget of `tokens` takes. The pieces must have more training tokens than that."""
    ranges = [
        RowRange(each.files[ROWS].path if ROWS in each.files else "", 0, each.meta["train"]["documents"])
        for each in held_out
    ]
    return STEP.job(Params(tokens=tokens, seed=seed), held_out, lambda: ranges, "run")


def _work(draft: Draft, params: Params, ranges: list[RowRange]) -> Result:
    """One pass finds the bucket of ranks in which the budget is met, and a second holds that bucket alone."""

    def pieces() -> Iterator[tuple[Rows, NDArray[np.uint64]]]:
        for each in ranges:
            rows = read_rows(draft.store.files, [each], DOCUMENT)
            yield rows, ranks(rows["hash"], "take", params["seed"])

    tokens = np.zeros(1 << 16, np.int64)
    for rows, found in pieces():
        np.add.at(tokens, (found >> _BUCKET_SHIFT).astype(np.int64), rows["length"].astype(np.int64))
    bucket = int(np.cumsum(tokens).searchsorted(params["tokens"]))
    candidates = sorted(
        _Last(int(found[at]), piece, int(rows["offset"][at]), int(rows["length"][at]))
        for piece, (rows, found) in enumerate(pieces())
        for at in np.flatnonzero(found >> _BUCKET_SHIFT == bucket)
    )
    ends = int(tokens[:bucket].sum()) + np.cumsum([each.length for each in candidates])
    number = int(ends.searchsorted(params["tokens"]))
    last = candidates[number]
    over = int(ends[number]) - params["tokens"]
    rows = read_rows(draft.store.files, [ranges[last.piece]], DOCUMENT)
    taken = within(Limit(seed=params["seed"], rank=last.rank, offset=last.offset), rows["hash"], rows["offset"])
    return Result(
        last_rank=last.rank,
        last_piece=last.piece,
        last_offset=last.offset,
        last_number=int(np.count_nonzero(taken & (rows["offset"] < last.offset))),
        last_length=last.length - over,
        over=over,
    )


STEP = Step("take", 1, _work)
