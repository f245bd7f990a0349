"""A piece's verdicts under `quality` and `decontaminate`, from its measures alone."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypedDict

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenloom.curation.conditions import FAULTS, Verdict, parse
from tokenloom.curation.rules import check_signals
from tokenloom.errors import RecipeError
from tokenloom.steps.benchmark import Benchmarked
from tokenloom.steps.measure import Kind, Measured
from tokenloom.steps.step import Job, Step
from tokenloom.steps.tokenize import Tokenized
from tokenloom.storage import tables
from tokenloom.storage.artifacts import Artifact, Draft, File
from tokenloom.storage.files import Files
from tokenloom.storage.layout import INDEX, MEASURES
from tokenloom.storage.reasons import FIRST_LABEL, Reason


class Params(TypedDict):
    rules: list[tuple[str, str]]  # each one's reason and condition
    limits: dict[str, list[float]]  # the signals that they use, and the numbers that those are compared with
    benchmarks: list[str]  # their reasons


class Result(TypedDict):
    documents: int  # that pass
    tokens: int
    labels: list[str]


Screened = Artifact[Params, Result]


@dataclass(frozen=True)
class Rule:
    params: Params
    benchmarks: Sequence[Benchmarked]


class _Given(NamedTuple):
    tokenized: File  # its index
    measures: Mapping[Kind, File | None]
    barred: list[int]


def job(piece: Tokenized, measured: Sequence[Measured], rule: Rule, barred: list[int]) -> Job[Params, Result]:
    measures = {each.params["kind"]: each.files.get(MEASURES) for each in measured}
    known = INDEX in piece.files and all(each.files or not each.meta["documents"] for each in measured)
    estimate = Result(documents=piece.meta["documents"], tokens=piece.meta["tokens"], labels=[])
    return STEP.job(
        rule.params,
        [piece, *measured, *rule.benchmarks],
        lambda: _Given(piece.files[INDEX], measures, barred),
        "run" if known else estimate,
    )


class _Piece:
    def __init__(self, files: Files, given: _Given) -> None:
        self._files, self._given = files, given
        self.index = tables.read_columns(files, given.tokenized, ["hash", "fate", "length"])
        self.reasons = self.index["fate"].astype(np.uint16)
        self.matches = np.zeros(len(self.reasons), np.uint64)

    def groups(self, kind: Kind) -> Iterator[tuple[NDArray[np.int64], pa.Table]]:
        """The positions and measures of the documents that have passed so far."""
        if kind not in self._given.measures:
            return
        unmeasured, file = self.reasons == Reason.KEPT, self._given.measures[kind]
        parquet = tables.open_table(self._files, file) if file else None
        for table in map(parquet.read_group, parquet.groups) if parquet else ():
            positions = tables.to_numpy(table["position"])
            own = unmeasured[positions] & (self.index["hash"][positions] == tables.to_numpy(table["hash"]))
            unmeasured[positions[own]] = False
            yield positions[own], table if own.all() else table.take(tables.to_arrow(np.flatnonzero(own)))
        if not np.isin(self.index["hash"][unmeasured], np.array(self._given.barred, np.uint64)).all():
            raise RecipeError(
                "a transform gave a row two results: it must depend on the row alone, and not fail now and then"
            )
        self.reasons[unmeasured] = Reason.BARRED


def _work(draft: Draft, params: Params, given: _Given) -> Result:
    piece = _Piece(draft.store.files, given)
    _judge(piece, params["rules"])
    for positions, table in piece.groups("overlaps"):
        for number in reversed(range(len(params["benchmarks"]))):
            found = (items := tables.to_numpy(table[f"item{number}"])) >= 0
            piece.reasons[positions[found]] = FIRST_LABEL + len(params["rules"]) + number
            piece.matches[positions[found]] = items[found]
    for _ in piece.groups("sketches"):  # only to check that each document that passes has one
        pass
    with draft.open(INDEX) as writer:
        tables.write_table(writer, {"hash": piece.index["hash"], "fate": piece.reasons, "match": piece.matches})
    lengths = piece.index["length"][piece.reasons == Reason.KEPT]
    labels = [*(label for label, _ in params["rules"]), *params["benchmarks"]]
    return Result(documents=len(lengths), tokens=int(lengths.sum(dtype=np.int64)), labels=labels)


def _judge(piece: _Piece, rules: list[tuple[str, str]]) -> None:
    kinds: list[Kind] = ["signals", "own signals"]
    measured = [list(piece.groups(kind)) for kind in kinds] if rules else []
    if not len(passed := np.flatnonzero(piece.reasons == Reason.KEPT)) or not rules:
        return
    columns: dict[str, Any] = {}
    for groups in filter(None, measured):
        table = pa.concat_tables([table for _, table in groups]).drop_columns(["position", "hash"])
        own = tables.to_arrow(np.concatenate([positions for positions, _ in groups]).searchsorted(passed))
        columns |= zip(table.column_names, table.take(own).columns, strict=True)
    kinds_of = {name: None if pa.types.is_null(c.type) else pa.types.is_string(c.type) for name, c in columns.items()}
    check_signals(dict(rules), kinds_of)
    for number, (label, sql) in reversed(list(enumerate(rules))):
        try:
            verdicts = (condition := parse(sql)).holds([columns[use.field] for use in condition.uses], len(passed))
            if faults := [words for verdict, words in FAULTS.items() if (verdicts == verdict).any()]:
                raise ValueError(faults[0])
        except ValueError as error:
            raise RecipeError(f"{label} cannot be worked out: {error}") from None
        piece.reasons[passed[verdicts != Verdict.TRUE]] = FIRST_LABEL + number


STEP = Step("screen", 2, _work, size="piece")
