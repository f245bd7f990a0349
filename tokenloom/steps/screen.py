"""A piece's verdicts under `language`, `quality` and `decontaminate`, and its `rank_by`, from its measures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NotRequired, TypedDict

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenloom.curation.conditions import FAULTS, Verdict, parse
from tokenloom.curation.rules import check_signals
from tokenloom.errors import OutdatedError, RecipeError
from tokenloom.steps import take
from tokenloom.steps.benchmark import Benchmarked
from tokenloom.steps.measure import OVERLAPS, Measured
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
    signals: list[str]  # the measures that give signals. Of two signals of one name, the later one's counts
    benchmarks: list[str]  # their reasons
    rank_by: str | None


class Result(TypedDict):
    documents: int  # that pass
    tokens: int
    labels: list[str]
    judged_as_english: NotRequired[int]  # the documents, of some length, that English stop words were asked of
    not_english: NotRequired[int]  # those of them that have too few of those words to be English


Screened = Artifact[Params, Result]


@dataclass(frozen=True)
class Rule:
    params: Params
    benchmarks: Sequence[Benchmarked]
    models: Sequence[Artifact] = ()  # behind its scores. It names them so that lineage shows them and gc keeps them


class _Given(NamedTuple):
    tokenized: File  # its index
    measures: Mapping[str, File | None]  # by name. A piece with no document has no table


def job(piece: Tokenized, measured: Mapping[str, Measured], rule: Rule) -> Job[Params, Result]:
    names = [*rule.params["signals"], *([OVERLAPS] if rule.benchmarks else [])]
    inputs = [measured[name] for name in names]
    known = INDEX in piece.files and all(each.files or not each.meta["documents"] for each in inputs)
    estimate = Result(documents=piece.meta["documents"], tokens=piece.meta["tokens"], labels=[])
    return STEP.job(
        rule.params,
        [piece, *inputs, *rule.benchmarks, *rule.models],
        lambda: _Given(piece.files[INDEX], {name: measured[name].files.get(MEASURES) for name in names}),
        "run" if known else estimate,
    )


class _Piece:
    def __init__(self, files: Files, given: _Given) -> None:
        self._files, self._given = files, given
        self.index = tables.read_columns(files, given.tokenized, ["hash", "fate", "length"])
        self.reasons = self.index["fate"].astype(np.uint16)
        self.matches = np.zeros(len(self.reasons), np.uint64)

    def passing(self) -> NDArray[np.int64]:
        """The positions of the documents that have passed so far."""
        return np.flatnonzero(self.reasons == Reason.KEPT)

    def columns(self, name: str, positions: NDArray[np.int64]) -> dict[str, Any]:
        """A measure's columns, for these documents."""
        file = self._given.measures[name]
        table = tables.open_table(self._files, file).read() if file else None
        measured = tables.to_numpy(table["position"]) if table else positions[:0]
        if not table or not np.isin(positions, measured).all():
            raise OutdatedError("a piece gave other documents to be measured than to be tokenized")
        table = table.drop_columns(["position", "hash"]).take(tables.to_arrow(measured.searchsorted(positions)))
        return dict(zip(table.column_names, table.columns, strict=True))


def _work(draft: Draft, params: Params, given: _Given) -> Result:
    piece = _Piece(draft.store.files, given)
    passing = piece.passing()
    index = {"hash": piece.index["hash"], "fate": piece.reasons, "match": piece.matches}
    if params["rank_by"]:
        index["standing"] = np.zeros(len(piece.reasons), np.uint64)
    signals = _signals(piece, params) if len(passing) and (params["rules"] or params["rank_by"]) else {}
    if signals and params["rank_by"]:
        index["standing"][passing] = take.standings_of(_values(params["rank_by"], signals, len(passing)))
    if signals:
        _apply_rules(piece, params, signals)
    if params["benchmarks"] and len(piece.passing()):
        _apply_benchmarks(piece, params)
    with draft.open(INDEX) as writer:
        tables.write_table(writer, index)

    lengths = piece.index["length"][piece.passing()]
    labels = [*(label for label, _ in params["rules"]), *params["benchmarks"]]
    result = Result(documents=len(lengths), tokens=int(lengths.sum(dtype=np.int64)), labels=labels)
    if signals and "quality:gopher.stop_words" in labels and "language" not in labels:
        result["judged_as_english"], result["not_english"] = _count_not_english(signals)
    return result


def _signals(piece: _Piece, params: Params) -> dict[str, Any]:
    """Every signal, for the documents that have passed so far."""
    columns: dict[str, Any] = {}
    for name in params["signals"]:
        columns |= piece.columns(name, piece.passing())
    are_text = {name: None if pa.types.is_null(c.type) else pa.types.is_string(c.type) for name, c in columns.items()}
    check_signals(dict(params["rules"]), are_text, params["rank_by"])
    return columns


def _values(rank_by: str, columns: dict[str, Any], count: int) -> NDArray[np.float64]:
    expression = parse(rank_by, "number")
    try:
        return expression.numbers([columns[use.field] for use in expression.uses], count)
    except ValueError as error:
        raise RecipeError(f"rank_by cannot be worked out: {error}") from None


def _count_not_english(columns: dict[str, Any]) -> tuple[int, int]:
    """How many documents are long enough to judge, and how many of those do not read as English.

    English prose has three of the eight stop words within a few lines, and five within a page.
    """
    characters, stop_words = tables.to_numpy(columns["characters"]), tables.to_numpy(columns["stop_words"])
    judged = characters >= 300
    too_few = stop_words < np.where(characters >= 2000, 5, 3)
    return int(judged.sum()), int((judged & too_few).sum())


def _apply_rules(piece: _Piece, params: Params, columns: dict[str, Any]) -> None:
    """Drop the documents that fail a rule.

    The rules are applied from the last to the first, so that a document goes under the first that it fails.
    """
    passing = piece.passing()
    for number, (label, sql) in reversed(list(enumerate(params["rules"]))):
        try:
            condition = parse(sql)
            verdicts = condition.holds([columns[use.field] for use in condition.uses], len(passing))
            if faults := [words for verdict, words in FAULTS.items() if (verdicts == verdict).any()]:
                raise ValueError(faults[0])
        except ValueError as error:
            raise RecipeError(f"{label} cannot be worked out: {error}") from None
        piece.reasons[passing[verdicts != Verdict.TRUE]] = FIRST_LABEL + number


def _apply_benchmarks(piece: _Piece, params: Params) -> None:
    passing = piece.passing()
    columns = piece.columns(OVERLAPS, passing)
    for number in reversed(range(len(params["benchmarks"]))):
        items = tables.to_numpy(columns[f"item{number}"])
        found = items >= 0
        piece.reasons[passing[found]] = FIRST_LABEL + len(params["rules"]) + number
        piece.matches[passing[found]] = items[found]


STEP = Step("screen", 3, _work, size="piece")
