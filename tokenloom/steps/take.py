"""For `take: random` and `take: best`: how far into an order of a source's training documents its budget reaches.

Both orders go by the documents alone, so no order of files changes them, and a larger budget only adds to a smaller.
A document's place in one is two numbers, of which the lower come first: its standing under `rank_by`, and its rank.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray

from tokenloom.randomness import ranks
from tokenloom.steps.step import Job, Step
from tokenloom.storage.artifacts import Artifact, Draft, File
from tokenloom.storage.files import Files
from tokenloom.storage.layout import ROWS, STANDINGS
from tokenloom.storage.rows import DOCUMENT, RowRange, read_rows
from tokenloom.storage.tables import Columns, read_columns

ALL = 2**62
_DIGIT_BITS = 16  # of the two numbers, that one pass over the documents settles
_HELD_DOCUMENTS = 1 << 20
_SIGN = np.uint64(1 << 63)
_NO_STANDING = 2**64 - 1

Hashes = NDArray[np.uint64]


class Limit(TypedDict):
    """Which of a piece's documents are taken: those up to the last place."""

    seed: int | None  # of the random order. Without one, ties go by the hash itself
    standing: int
    rank: int
    offset: int  # copies share a place. Of those at the last, the ones whose ids start no later than this


class Params(TypedDict):
    tokens: int
    seed: int | None


class Result(TypedDict):
    """The document at which the budget is met."""

    last_standing: int
    last_rank: int
    last_piece: int
    last_offset: int
    last_number: int  # among its piece's training documents that are taken
    last_length: int  # once it is cut
    over: int  # the tokens that are cut off


class _Piece(NamedTuple):
    rows: RowRange  # of its training documents
    standings: File | None


def standings_of(values: NDArray[np.float64]) -> Hashes:
    """Whole numbers in the reverse order of these, so that the highest value comes first, and NaN last."""
    bits = (values + 0.0).view(np.uint64)  # the sum makes -0.0 plain zero
    rising = np.where(bits & _SIGN, ~bits, bits | _SIGN)
    return np.where(np.isnan(values), np.uint64(_NO_STANDING), ~rising)


def value_of(standing: int) -> float | None:
    """The value of `rank_by` that has this standing, if it is a finite number."""
    rising = ~np.array([standing], np.uint64)
    value = float(np.where(rising & _SIGN, rising ^ _SIGN, ~rising).view(np.float64)[0])
    return value if np.isfinite(value) else None


def _places(documents: Columns, seed: int | None) -> tuple[Hashes, Hashes]:
    if seed is None:
        return documents["standing"], documents["hash"]
    return np.zeros(len(documents["hash"]), np.uint64), ranks(documents["hash"], "take", seed)


def within(limit: Limit, documents: Columns) -> NDArray[np.bool_]:
    """Which are taken, of documents with a `hash` and an `offset`, and under `take: best` a `standing`."""
    standings, own_ranks = _places(documents, limit["seed"])
    standing, rank = np.uint64(limit["standing"]), np.uint64(limit["rank"])
    by_rank = (own_ranks < rank) | ((own_ranks == rank) & (documents["offset"] <= limit["offset"]))
    taken: NDArray[np.bool_] = (standings < standing) | ((standings == standing) & by_rank)
    return taken


def limit_for(taken: Artifact[Params, Result], piece: int) -> Limit:
    last = taken.meta["last_piece"]
    if piece < last:
        offset = ALL
    elif piece > last:
        offset = -1  # none of the copies at the last place
    else:
        offset = taken.meta["last_offset"]
    seed = taken.params["seed"]
    return Limit(seed=seed, standing=taken.meta["last_standing"], rank=taken.meta["last_rank"], offset=offset)


def job(held_out: Sequence[Artifact], tokens: int, seed: int | None) -> Job[Params, Result]:
    """Finds the last document that a budget of `tokens` takes. The pieces must have more training tokens than that."""
    pieces = []
    for each in held_out:
        rows = RowRange(each.files[ROWS].path if ROWS in each.files else "", 0, each.meta["train"]["documents"])
        pieces.append(_Piece(rows, each.files.get(STANDINGS)))
    return STEP.job(Params(tokens=tokens, seed=seed), held_out, lambda: pieces, "run")


def _documents(files: Files, piece: _Piece, seed: int | None) -> Columns:
    rows = read_rows(files, [piece.rows], DOCUMENT)
    documents = {name: rows[name] for name in ("hash", "offset", "length")}
    standings = read_columns(files, piece.standings)["standing"] if piece.standings else np.zeros(0, np.uint64)
    documents["standing"] = standings[: len(rows)]
    documents["standing"], documents["rank"] = _places(documents, seed)
    return documents


def _work(draft: Draft, params: Params, pieces: list[_Piece]) -> Result:
    """Each pass settles one more digit of the last place, until the documents that may be at it fit in memory."""
    files, seed = draft.store.files, params["seed"]
    settled: list[tuple[str, int, int]] = []  # each digit's column, shift and value

    def candidates() -> Iterator[Columns]:
        for number, piece in enumerate(pieces):
            documents = _documents(files, piece, seed)
            documents["piece"] = np.full(len(documents["hash"]), number)
            for column, shift, digit in settled:
                matching = _digits(documents[column], shift) == digit
                documents = {name: values[matching] for name, values in documents.items()}
            yield documents

    wanted, count = params["tokens"], sum(piece.rows.end for piece in pieces)
    columns = ("standing", "rank") if seed is None else ("rank",)
    for column, shift in ((name, shift) for name in columns for shift in range(64 - _DIGIT_BITS, -1, -_DIGIT_BITS)):
        if count <= _HELD_DOCUMENTS:
            break
        tokens, counts = np.zeros((2, 1 << _DIGIT_BITS), np.int64)
        for documents in candidates():
            digits = _digits(documents[column], shift)
            np.add.at(tokens, digits, documents["length"].astype(np.int64))
            np.add.at(counts, digits, 1)
        digit = int(np.cumsum(tokens).searchsorted(wanted))
        settled.append((column, shift, digit))
        wanted -= int(tokens[:digit].sum())
        count = int(counts[digit])

    parts = list(candidates())
    held = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    order = np.lexsort([held[name] for name in ("offset", "piece", "rank", "standing")])
    ends = np.cumsum(held["length"][order], dtype=np.int64)
    number = int(ends.searchsorted(wanted))
    last = {name: int(values[order[number]]) for name, values in held.items()}
    over = int(ends[number]) - wanted

    own = _documents(files, pieces[last["piece"]], seed)
    taken = within(Limit(seed=seed, standing=last["standing"], rank=last["rank"], offset=last["offset"]), own)
    return Result(
        last_standing=last["standing"],
        last_rank=last["rank"],
        last_piece=last["piece"],
        last_offset=last["offset"],
        last_number=int(np.count_nonzero(taken & (own["offset"] < last["offset"]))),
        last_length=last["length"] - over,
        over=over,
    )


def _digits(values: NDArray[Any], shift: int) -> NDArray[np.int64]:
    return np.asarray(values >> np.uint64(shift) & np.uint64((1 << _DIGIT_BITS) - 1), np.int64)


STEP = Step("take", 2, _work)
