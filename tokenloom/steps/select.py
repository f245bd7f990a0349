"""One source's selection: its pieces' kept documents in turn, repeated and cut so that they meet its budget exactly.

It lists no document. It says where the pieces' rows are, and how many tokens lie before each block and each mark, which
is all that mix needs to work on any part of the dataset alone.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count, repeat
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, NotRequired, TypedDict

import numpy as np
import orjson
from numpy.typing import NDArray

from tokenloom.hashing import json_digest
from tokenloom.sources.pieces import Piece
from tokenloom.steps import order
from tokenloom.steps.documents import Stored
from tokenloom.steps.holdout import HeldOut
from tokenloom.steps.screen import Screened
from tokenloom.steps.step import Job, Step
from tokenloom.steps.tokenize import Tokenized
from tokenloom.storage.artifacts import Artifact, Draft, File, read_file
from tokenloom.storage.files import Files
from tokenloom.storage.layout import IDS, PIECES, ROWS, SPLITS, BadRowReport, Counts, Origin, SideCounts, SplitName
from tokenloom.storage.rows import DOCUMENT, Places, RowRange, consecutive, placed, read_rows
from tokenloom.storage.tables import Columns, read_columns, write_table

if TYPE_CHECKING:  # workers start sooner without pydantic
    from tokenloom.recipe.model import Source

_BLOCKS = "blocks.parquet"
_HELD_DOCUMENTS = 1 << 20  # a source with fewer is repeated from memory


class KeptPiece(NamedTuple):
    piece: Piece
    places: Places
    text: Stored | None  # its download or join
    tokens: Tokenized
    holdout: HeldOut
    screened: Screened | None
    job: Job[Any, Any]  # its holdout's


@dataclass
class Extent:
    """A source, or one of its configs, read as far as its budget."""

    config: str | None
    pin: dict[str, Any]
    budget: int | None
    validation_only: bool
    pieces: list[KeptPiece] = field(default_factory=list)
    skipped: int = 0  # by skip_docs
    over: int = 0  # the tokens that take: random cuts off a document of this extent
    origins: list[Origin] = field(default_factory=list)
    bad_rows: list[BadRowReport] = field(default_factory=list)

    @property
    def tokens(self) -> int:
        return min(self.counts("train")["tokens"] - self.over, self.budget or 2**63)

    @property
    def dropped(self) -> Counter[str]:
        counts = Counter[str]()
        for kept in self.pieces:
            counts.update(kept.holdout.meta["dropped"])
        return counts

    @property
    def rows_files(self) -> list[File]:
        return [kept.holdout.files[ROWS] for kept in self.pieces if ROWS in kept.holdout.files]

    def counts(self, split: SplitName) -> SideCounts:
        sides = [kept.holdout.meta[split] for kept in self.pieces]
        return SideCounts(
            tokens=sum(side["tokens"] for side in sides),
            documents=sum(side["documents"] for side in sides),
            bytes=sum(side["bytes"] for side in sides),
        )


@dataclass
class Selection:
    """What the flow has learnt of one source."""

    source: "Source"
    budget: int | None
    used_as: Literal["source", "fallback", "top_up"] = "source"
    reason: str | None = None  # why a reserve was used
    extents: list[Extent] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)  # that the recipe allows for
    doubts: list[str] = field(default_factory=list)  # what a plan's estimates foresee
    repeated: bool = False
    cut: tuple[int, int] | None = None  # under take: random, the training document that is cut, and its length

    @property
    def tokens(self) -> int:
        found = min(sum(extent.tokens for extent in self.extents), self.budget or 2**63)
        return self.budget if self.repeated and self.budget else found

    @property
    def dropped(self) -> dict[str, int]:
        counts = Counter({"blank": 0})
        for extent in self.extents:
            counts.update(extent.dropped + Counter(skipped=extent.skipped))
        return dict(counts)

    @property
    def left_out(self) -> dict[str, int]:
        pieces = [kept.holdout.meta for extent in self.extents for kept in extent.pieces]
        return dict(sum((Counter(piece.get("left_out", {})) for piece in pieces), Counter[str]()))


class Params(TypedDict):
    tokens: int | None  # for training, exactly
    documents: int | None  # instead, where short sources restart
    places: str  # a digest of the pieces' places
    origins: int  # how many files and members they name
    cut: NotRequired[tuple[int, int]]  # a training document other than the last, and its length


class Result(TypedDict):
    train: Counts
    validation: Counts
    test: Counts
    last_length: int  # of the last training document, after any cut


Selected = Artifact[Params, Result]


class _PieceRows(TypedDict):
    rows: str  # the path of its holdout's rows
    train: int
    validation: int
    test: int
    ids: str
    places: Places
    first_origin: int  # of its extent


def jobs(selections: Sequence[Selection], *, restart: bool) -> list[Job[Params, Result]]:
    """With `restart`, shorter sources start again, up to the very document that ends the longest."""
    counts = [sum(extent.counts("train")["documents"] for extent in each.extents) for each in selections]
    closing = max(number for number, documents in enumerate(counts) if documents == max(counts))
    return [
        _job(selection, max(counts) - (number > closing) if restart and counts[number] else None)
        for number, selection in enumerate(selections)
    ]


def _job(selection: Selection, documents: int | None) -> Job[Params, Result]:
    pieces, every, origins = [], [], 0
    for extent in selection.extents:
        for kept in extent.pieces:
            every.append((kept.places, origins))
            if rows := kept.holdout.files.get(ROWS):
                train, validation, test = (kept.holdout.meta[split]["documents"] for split in SPLITS)
                ids = kept.tokens.files[IDS].path
                pieces.append(
                    _PieceRows(
                        rows=rows.path,
                        train=train,
                        validation=validation,
                        test=test,
                        ids=ids,
                        places=kept.places,
                        first_origin=origins,
                    )
                )
        origins += len(extent.origins)
    tokens = None if documents else selection.tokens
    params = Params(tokens=tokens, documents=documents, places=json_digest(every), origins=origins)
    if selection.cut:
        params["cut"] = selection.cut
    inputs = [kept.holdout for extent in selection.extents for kept in extent.pieces]
    return STEP.job(params, inputs, lambda: (pieces, every))


def _work(draft: Draft, params: Params, given: tuple[list[_PieceRows], list[tuple[Places, int]]]) -> Result:
    files, (pieces, every) = draft.store.files, given
    train = order.measure(_to_budget(_repeated(files, pieces), params))
    validation, test = (order.measure(_lengths(files, pieces, split)) for split in SPLITS[1:])
    marks = {split: sizes.marks.tolist() for split, sizes in zip(SPLITS, (train, validation, test), strict=True)}
    draft.write(PIECES, orjson.dumps({"pieces": pieces, "marks": marks, "places": every}))
    with draft.open(_BLOCKS) as writer:
        write_table(writer, {"first": train.block_firsts, "start": train.block_starts})
    return Result(
        train=Counts(tokens=train.tokens, documents=train.documents),
        validation=Counts(tokens=validation.tokens, documents=validation.documents),
        test=Counts(tokens=test.tokens, documents=test.documents),
        last_length=train.last_length,
    )


def _rows_of(piece: _PieceRows, split: SplitName, start: int, end: int) -> RowRange:
    first = {"train": 0, "test": piece["train"], "validation": piece["train"] + piece["test"]}[split]
    return RowRange(piece["rows"], first + start, first + end)


def _lengths(files: Files, pieces: list[_PieceRows], split: SplitName) -> Iterator[order.Lengths]:
    for start in range(0, len(pieces), 4):  # a few requests at once, in little memory
        ranges = [_rows_of(piece, split, 0, piece[split]) for piece in pieces[start : start + 4]]
        if len(lengths := read_rows(files, ranges, DOCUMENT)["length"].copy()):
            yield lengths


def _repeated(files: Files, pieces: list[_PieceRows]) -> Iterator[order.Lengths]:
    """The training documents' lengths, again and again."""
    documents = sum(piece["train"] for piece in pieces)
    if documents > _HELD_DOCUMENTS:
        return (lengths for _ in count() for lengths in _lengths(files, pieces, "train"))
    if not documents:
        return iter(())
    return repeat(
        np.tile(np.concatenate(list(_lengths(files, pieces, "train"))), 1 + order.MARK_DOCUMENTS // documents)
    )


def _to_budget(chunks: Iterator[order.Lengths], params: Params) -> Iterator[order.Lengths]:
    """As many documents as are asked for, or as many tokens, with the last document cut to fit."""
    left = params["documents"] or params["tokens"] or 0
    to_cut, cut_length = params.get("cut", (-1, 0))
    while left and (lengths := next(chunks, None)) is not None:
        if 0 <= to_cut < len(lengths):
            (lengths := lengths.copy())[to_cut] = cut_length
        to_cut -= len(lengths)
        if params["documents"]:
            lengths = lengths[:left]
            left -= len(lengths)
        else:
            ends = np.cumsum(lengths, dtype=np.int64)
            lengths = lengths[: int(ends.searchsorted(left)) + 1].copy()
            over = int(ends[len(lengths) - 1]) - left
            lengths[-1] -= max(0, over)
            left = max(0, -over)
        yield lengths


class SelectedSplit:
    """One split of a stored selection, read by position."""

    def __init__(self, files: Files, selected: Selected, split: SplitName) -> None:
        listed = orjson.loads(read_file(files, selected.files[PIECES]))
        self._pieces: list[_PieceRows] = [piece for piece in listed["pieces"] if piece[split]]
        self._split, self._cut = split, selected.params.get("cut", (-1, 0))
        self._starts = np.cumsum([0, *(piece[split] for piece in self._pieces)])
        self.ids_paths = [piece["ids"] for piece in self._pieces]
        blocks, counts = read_columns(files, selected.files[_BLOCKS]), selected.meta[split]
        marks, last_length = np.array(listed["marks"][split], np.int64), selected.meta["last_length"]
        self.sizes = order.Sizes(
            counts["documents"], counts["tokens"], marks, blocks["first"], blocks["start"], last_length
        )

    def index(self, files: Files, firsts: NDArray[np.int64], counts: NDArray[np.int64]) -> Columns:
        """The documents in these runs of positions, as a shard's index has them."""
        positions, distinct = consecutive(firsts, counts), int(self._starts[-1])
        if self.sizes.documents > distinct:  # each repeated document is read once
            numbers, again = np.unique(positions % distinct, return_inverse=True)
            index = {name: column[again] for name, column in self._read(files, numbers).items()}
        else:
            index = self._read(files, positions)
        index["length"] = index["whole"].copy()
        if self._split == "train":
            index["length"][positions == self.sizes.documents - 1] = self.sizes.last_length
            index["length"][positions == self._cut[0]] = self._cut[1]
        return index

    def _read(self, files: Files, numbers: NDArray[np.int64]) -> Columns:
        piece = self._starts.searchsorted(numbers, "right") - 1
        edges = np.flatnonzero((np.diff(numbers, prepend=-2) != 1) | (np.diff(piece, prepend=-1) != 0))
        counts, starts = np.diff(edges, append=len(numbers)), numbers[edges] - self._starts[piece[edges]]
        pieces = [self._pieces[number] for number in piece[edges].tolist()]
        runs = zip(pieces, starts.tolist(), counts.tolist(), strict=True)
        rows = read_rows(files, [_rows_of(each, self._split, at, at + size) for each, at, size in runs], DOCUMENT)
        origin, row = rows["origin"].astype(np.int64), rows["row"].copy()
        for each, at, size in zip(pieces, edges.tolist(), counts.tolist(), strict=True):
            run = slice(at, at + size)
            origin[run], row[run] = placed(origin[run], row[run], each["places"], each["first_origin"])
        stored = {name: rows[name] for name in ("hash", "check", "offset")}
        return {"origin": origin.astype(np.uint32), "row": row, "piece": piece, "whole": rows["length"]} | stored


STEP = Step("select", 3, _work)
