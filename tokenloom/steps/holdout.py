"""Gives each document of a piece its side, by hash alone, and ends the piece where the source's budget is met.

A side is train, validation or test. The output lists each side's documents, and where their ids are.

It comes before any cut or repeat, which would leak. Its output does not say where the piece lies in its source, so
it serves wherever the piece turns up.
"""

from dataclasses import dataclass
from typing import NamedTuple, NotRequired, TypedDict

import numpy as np

from tokenloom.hashing import PLACES, Sides
from tokenloom.messages import OPTIONAL
from tokenloom.steps import take
from tokenloom.steps.screen import Screened
from tokenloom.steps.search.keys import sides_in
from tokenloom.steps.search.verdicts import VERDICT, Verdicts
from tokenloom.steps.step import Job, Step
from tokenloom.steps.tokenize import Tokenized
from tokenloom.storage.artifacts import Artifact, Draft, File, read_file
from tokenloom.storage.files import Files
from tokenloom.storage.layout import DROPPED, IDS, INDEX, ROWS, SPLITS, STANDINGS, STORED_SIDES, SideCounts
from tokenloom.storage.reasons import Reason, reason_name
from tokenloom.storage.rows import DOCUMENT, RowRange, read_rows, write_rows
from tokenloom.storage.tables import Columns, read_columns, write_table


class Unknown(TypedDict):
    id: int
    dtype: str


class Params(TypedDict):
    budget: int | None  # the training tokens that are still missing, if this piece may have as many
    sides: tuple[int, int]
    verdicts: str | None  # a digest of what the search found in this piece
    unknown: Unknown | None  # the token to count
    limit: NotRequired[take.Limit]
    room: NotRequired[int]  # for validation tokens, under a cap


class Result(TypedDict):
    rows: int  # within the extent
    last_origin: int  # of those rows
    train: SideCounts  # the last document uncut
    validation: SideCounts
    test: SideCounts
    dropped: dict[str, int]
    tokens: int  # of all those rows, dropped ones too
    documents: int
    unknown: int
    labels: list[str]
    left_out: NotRequired[dict[str, int]]  # how many kept conversations lost each optional part


HeldOut = Artifact[Params, Result]
HoldoutJob = Job[Params, Result]


class _Given(NamedTuple):
    files: dict[str, File]
    screened: Screened | None
    verdicts: RowRange


@dataclass(frozen=True)
class Rule:
    sides: Sides
    unknown: Unknown | None


def job(
    piece: Tokenized,
    screened: Screened | None,
    rule: Rule,
    budget: int | None,
    verdicts: Verdicts,
) -> Job[Params, Result]:
    """The job that gives one piece's documents their sides.

    Its key has the piece's own verdicts and not the search, so that a change elsewhere does not make it again.
    """
    params = Params(
        budget=budget,
        sides=(rule.sides.test_below, rule.sides.validation_from),
        verdicts=verdicts.digest,
        unknown=rule.unknown,
    )
    return STEP.job(
        params,
        [piece, *filter(None, [screened])],
        lambda: _Given(piece.files, screened, verdicts.rows),
        "run" if INDEX in (screened or piece).files else _estimate(piece.meta["tokens"], params),
    )


def work(draft: Draft, params: Params, given: _Given) -> Result:
    files = draft.store.files
    index = read_columns(files, given.files[INDEX])
    index["offset"] = np.cumsum(index["length"], dtype=np.int64) - index["length"]
    index |= _verdicts(files, index, params, given)
    index["side"] = sides_in(index, Sides(*params["sides"]))
    if (budget := params["budget"]) is not None:
        is_trained_on = (index["fate"] == Reason.KEPT) & (index["side"] == SPLITS.index("train"))
        totals = np.cumsum(index["length"] * is_trained_on, dtype=np.int64)
        extent = int(totals.searchsorted(budget)) + 1
        index = {name: column[:extent] for name, column in index.items()}
    reasons = index["fate"]
    is_kept = reasons == Reason.KEPT
    sides = {name: np.flatnonzero(is_kept & (index["side"] == SPLITS.index(name))) for name in STORED_SIDES}
    kept = np.concatenate(list(sides.values()))
    if "room" in params:
        totals = np.cumsum(index["length"][sides["validation"]], dtype=np.int64)
        fitting = totals.searchsorted(params["room"], "right")
        sides["validation"], over = np.split(sides["validation"], [fitting])
        reasons[over] = Reason.OVER_CAP
    if len(dropped := np.flatnonzero(reasons)):
        with draft.open(DROPPED) as writer:
            names = ("origin", "row", "hash", "fate", "match", "offset", "length", "standing")
            write_table(writer, {"position": dropped} | {name: index[name][dropped] for name in names if name in index})
    if "standing" in index and len(kept):
        with draft.open(STANDINGS) as writer:
            write_table(writer, {"standing": index["standing"][kept]})
    write_rows(draft, ROWS, DOCUMENT, {name: column[kept] for name, column in index.items() if name in DOCUMENT.fields})
    tokens, unknown = int(index["length"].sum(dtype=np.int64)), 0
    if (token := params["unknown"]) and tokens:
        ids = np.frombuffer(read_file(files, given.files[IDS]), np.dtype(token["dtype"]).newbyteorder("<"), tokens)
        unknown = int(np.count_nonzero(ids == token["id"]))
    counts = np.bincount(reasons).tolist()
    labels = given.screened.meta["labels"] if given.screened else []
    return Result(
        rows=len(reasons),
        last_origin=int(index["origin"].max(initial=0)),
        train=_counts(index, sides["train"]),
        validation=_counts(index, sides["validation"]),
        test=_counts(index, sides["test"]),
        dropped={reason_name(number, labels): count for number, count in enumerate(counts) if number and count},
        tokens=tokens,
        documents=int(np.count_nonzero(index["length"])),
        unknown=unknown,
        labels=labels,
        left_out=_left_out(index, np.concatenate(list(sides.values()))),
    )


def _verdicts(files: Files, index: Columns, params: Params, given: _Given) -> Columns:
    """Each row's reason, and what it matched."""
    found = read_columns(files, given.screened.files[INDEX]) if given.screened else {}
    reasons = found.get("fate", index["fate"]).astype(np.uint16)
    matches = found["match"].copy() if found else np.zeros(len(reasons), np.uint64)
    copied = read_rows(files, [given.verdicts], VERDICT)
    reasons[copied["position"]], matches[copied["position"]] = copied["reason"], copied["match"]
    if "limit" in params:
        passed_over = ~take.within(params["limit"], index | found)
        reasons[passed_over & (reasons == Reason.KEPT)] = Reason.NOT_TAKEN
    return found | {"fate": reasons, "match": matches}


def _left_out(index: Columns, rows: "np.ndarray") -> dict[str, int]:
    bits = index["left_out"][rows] if "left_out" in index else rows[:0]
    return {name: count for bit, name in enumerate(OPTIONAL) if (count := int(np.count_nonzero(bits & 1 << bit)))}


def _counts(index: Columns, rows: "np.ndarray") -> SideCounts:
    tokens, size = (int(index[name][rows].sum(dtype=np.int64)) for name in ("length", "bytes"))
    return SideCounts(tokens=tokens, documents=len(rows), bytes=size)


def _estimate(tokens: int, params: Params) -> Result:
    share = (params["sides"][1] - params["sides"][0]) / PLACES
    if (budget := params["budget"]) is not None and tokens * share > budget:
        tokens = int(budget / share) + 1
    train = SideCounts(tokens=int(tokens * share), documents=1, bytes=0)
    validation = SideCounts(tokens=tokens - train["tokens"], documents=0, bytes=0)
    return Result(
        rows=1,
        last_origin=0,
        train=train,
        validation=validation,
        test=SideCounts(tokens=0, documents=0, bytes=0),
        dropped={},
        tokens=tokens,
        documents=1,
        unknown=0,
        labels=[],
    )


STEP = Step("holdout", 6, work, size="small")
