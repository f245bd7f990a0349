"""One source's selection: its pieces' kept documents in turn, repeated and cut so that they meet its budget exactly.

It lists no document. It says where the pieces' rows are, and how many tokens lie before each block and each mark, which
is all that deal needs to work out the order.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count, repeat
from typing import TYPE_CHECKING, Any, Literal, NotRequired, TypedDict

import numpy as np
import orjson
import pyarrow as pa

from tokenloom.hashing import json_digest
from tokenloom.sources.pieces import Piece
from tokenloom.steps import order, take
from tokenloom.steps.holdout import HeldOut, HoldoutJob
from tokenloom.steps.measure import SKETCHES, Measured
from tokenloom.steps.screen import Screened
from tokenloom.steps.step import Job, Step
from tokenloom.steps.text import Stored
from tokenloom.steps.tokenize import Tokenized
from tokenloom.storage.artifacts import Artifact, Draft, read_file
from tokenloom.storage.files import Files
from tokenloom.storage.layout import IDS, PIECES, ROWS, SPLITS, BadRowReport, Counts, Origin, SideCounts, SplitName
from tokenloom.storage.rows import DOCUMENT, Places, RowRange, consecutive, placed, read_rows
from tokenloom.storage.tables import Columns, read_groups, table_writer, to_table

if TYPE_CHECKING:  # workers start sooner without pydantic
    from tokenloom.recipe.model import Source

_BLOCKS = "blocks.parquet"
_BLOCK_COLUMNS = pa.schema({"first": pa.int64(), "start": pa.int64()})
_READ_DOCUMENTS = 1 << 18
_HELD_DOCUMENTS = 1 << 20  # a source with fewer is repeated from memory


@dataclass
class KeptPiece:
    """A piece within its source's extent, with its artifact of each step."""

    piece: Piece
    places: Places
    text: Stored | None
    tokens: Tokenized
    measured: dict[str, Measured]  # by name
    screened: Screened | None
    checks: list[Artifact]  # for barred documents
    holdout: HeldOut
    job: HoldoutJob  # that made it

    @property
    def sketches(self) -> Measured | None:
        return self.measured.get(SKETCHES.name)


@dataclass
class Extent:
    """A source, or one of its configs, read as far as its budget."""

    config: str | None
    pin: dict[str, Any]
    budget: int | None
    validation_only: bool
    fields: Sequence[str] = ()  # that its documents keep
    parent: Artifact | None = None  # of the version that it reads
    pieces: list[KeptPiece] = field(default_factory=list)
    searches: dict[str, Artifact] = field(default_factory=dict)  # that gave its pieces their verdicts, by id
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
    models: dict[str, Artifact] = field(default_factory=dict)  # behind its scores, by name
    taken: Artifact[take.Params, take.Result] | None = None
    repeated: bool = False
    cut: tuple[int, int] | None = None  # under take: random, the training document that is cut, and its length

    @property
    def pieces(self) -> list[KeptPiece]:
        return [kept for extent in self.extents for kept in extent.pieces]

    def cut_at(self, taken: Artifact[take.Params, take.Result]) -> None:
        """Cut the document at which `take: random` or `best` meets the budget."""
        self.taken = taken
        last = taken.meta["last_piece"]
        extent_of_piece = [extent for extent in self.extents for _ in extent.pieces]
        extent_of_piece[last].over = taken.meta["over"]
        before = sum(kept.holdout.meta["train"]["documents"] for kept in self.pieces[:last])
        self.cut = before + taken.meta["last_number"], taken.meta["last_length"]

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
        pieces = [kept.holdout.meta for kept in self.pieces]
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
    first_mask_row: int | None  # in that file, if the piece has conversations
    places: Places
    first_origin: int  # of its extent


def jobs(selections: Sequence[Selection], *, restart: bool) -> list[Job[Params, Result]]:
    """A job for each source.

    With `restart`, shorter sources start again, up to the very document that ends the longest.
    """
    counts = [sum(extent.counts("train")["documents"] for extent in each.extents) for each in selections]
    closing = max(number for number, documents in enumerate(counts) if documents == max(counts))
    return [
        _job(selection, max(counts) - (number > closing) if restart and counts[number] else None)
        for number, selection in enumerate(selections)
    ]


def _job(selection: Selection, documents: int | None) -> Job[Params, Result]:
    pieces = []  # those that kept a document
    every = []  # each piece's places, and the first origin of its extent
    origins = 0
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
                        first_mask_row=kept.tokens.meta.get("first_mask_row"),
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
    # These come last. They are named so that gc keeps them, and a repeat need not search.
    inputs += [search for extent in selection.extents for search in extent.searches.values()]
    return STEP.job(params, inputs, lambda: (pieces, every))


def _work(draft: Draft, params: Params, given: tuple[list[_PieceRows], list[tuple[Places, int]]]) -> Result:
    files, (pieces, every) = draft.store.files, given
    tallies = {split: order.Tally() for split in SPLITS}
    with draft.open(_BLOCKS) as writer, table_writer(writer, _BLOCK_COLUMNS) as parquet:
        for lengths in _to_budget(_repeated(files, pieces), params):
            blocks = tallies["train"].add(lengths)
            parquet.write_table(to_table({"first": blocks.firsts, "start": blocks.starts}))
    for split in SPLITS[1:]:
        for lengths in _lengths(files, pieces, split):
            tallies[split].add(lengths)

    marks = {split: tally.marks for split, tally in tallies.items()}
    draft.write(PIECES, orjson.dumps({"pieces": pieces, "marks": marks, "places": every}))
    train, validation, test = (Counts(tokens=each.tokens, documents=each.documents) for each in tallies.values())
    return Result(train=train, validation=validation, test=test, last_length=tallies["train"].last_length)


def _first_row(piece: _PieceRows, split: SplitName) -> int:
    return {"train": 0, "test": piece["train"], "validation": piece["train"] + piece["test"]}[split]


def _lengths(files: Files, pieces: list[_PieceRows], split: SplitName) -> Iterator[order.Lengths]:
    for ranges in _row_ranges(pieces, split):
        yield read_rows(files, ranges, DOCUMENT)["length"].copy()


def _row_ranges(pieces: list[_PieceRows], split: SplitName) -> Iterator[list[RowRange]]:
    """A split's rows, in batches that fit in memory."""
    batch, size = [], 0
    for piece in pieces:
        first = _first_row(piece, split)
        end = first + piece[split]
        for start in range(first, end, _READ_DOCUMENTS):
            batch.append(RowRange(piece["rows"], start, min(end, start + _READ_DOCUMENTS)))
            size += batch[-1].end - start
            if size >= _READ_DOCUMENTS:
                yield batch
                batch, size = [], 0
    if batch:
        yield batch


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
            lengths = lengths.copy()
            lengths[to_cut] = cut_length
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


class ListedPiece(TypedDict):
    first: int  # the position of its first document in the split
    rows: str
    first_row: int
    ids: str
    first_mask_row: int | None
    places: Places
    first_origin: int


class Listing(TypedDict):
    """Where the documents of one split of a selection are: in all of its pieces, or in some."""

    pieces: list[ListedPiece]
    distinct: int  # the documents of all pieces. Positions beyond them start again
    documents: int
    cuts: list[tuple[int, int]]  # the position and length of each document that may be cut


class SelectedSplit:
    """One split of a stored selection, read by position."""

    def __init__(self, listing: Listing) -> None:
        self._listing, self._pieces = listing, listing["pieces"]
        self._firsts = np.array([piece["first"] for piece in self._pieces], np.int64)
        self.ids_paths = [piece["ids"] for piece in self._pieces]

    def listing_for(self, firsts: order.Numbers, counts: order.Numbers) -> Listing:
        """Its listing, with only the pieces that hold these runs of positions."""
        lows, highs = self._piece_at(firsts), self._piece_at(firsts + counts - 1)
        reached = consecutive(lows, np.minimum(highs - lows + 1, len(self._pieces)))
        numbers = np.unique(reached % len(self._pieces))
        listing = self._listing.copy()
        listing["pieces"] = [self._pieces[number] for number in numbers.tolist()]
        return listing

    def index(self, files: Files, firsts: order.Numbers, counts: order.Numbers) -> Columns:
        """The documents in these runs of positions, as a shard's index has them."""
        positions, distinct = consecutive(firsts, counts), self._listing["distinct"]
        if self._listing["documents"] > distinct:  # each repeated document is read once
            numbers, again = np.unique(positions % distinct, return_inverse=True)
            index = {name: column[again] for name, column in self._read(files, numbers).items()}
        else:
            index = self._read(files, positions)
        index["length"] = index["whole"].copy()
        for position, length in self._listing["cuts"]:
            index["length"][positions == position] = length
        return index

    def _piece_at(self, positions: order.Numbers) -> order.Numbers:
        """The piece that holds each position. Those of a repeat are numbered on from the last."""
        repeats, within = np.divmod(positions, self._listing["distinct"])
        numbers: order.Numbers = repeats * len(self._pieces) + self._firsts.searchsorted(within, "right") - 1
        return numbers

    def _read(self, files: Files, numbers: order.Numbers) -> Columns:
        piece = self._firsts.searchsorted(numbers, "right") - 1
        edges = np.flatnonzero((np.diff(numbers, prepend=-2) != 1) | (np.diff(piece, prepend=-1) != 0))
        counts = np.diff(edges, append=len(numbers))
        pieces = [self._pieces[number] for number in piece[edges].tolist()]
        ranges = []
        for each, number, size in zip(pieces, numbers[edges].tolist(), counts.tolist(), strict=True):
            start = each["first_row"] + number - each["first"]
            ranges.append(RowRange(each["rows"], start, start + size))
        rows = read_rows(files, ranges, DOCUMENT)

        origin, row = rows["origin"].astype(np.int64), rows["row"].copy()
        for each, at, size in zip(pieces, edges.tolist(), counts.tolist(), strict=True):
            run = slice(at, at + size)
            origin[run], row[run] = placed(origin[run], row[run], each["places"], each["first_origin"])
        stored = {name: rows[name] for name in ("hash", "check", "offset")}
        return {"origin": origin.astype(np.uint32), "row": row, "piece": piece, "whole": rows["length"]} | stored


def read_split(files: Files, selected: Selected, split: SplitName) -> tuple[SelectedSplit, order.Sizes]:
    """A whole split, and what the orders need to know of it."""
    stored, counts = orjson.loads(read_file(files, selected.files[PIECES])), selected.meta[split]
    listing = Listing(pieces=[], distinct=0, documents=counts["documents"], cuts=[])
    for piece in stored["pieces"]:
        if piece[split]:
            listing["pieces"].append(_listed(piece, split, listing["distinct"]))
            listing["distinct"] += piece[split]
    if split == "train":
        listing["cuts"].append((counts["documents"] - 1, selected.meta["last_length"]))
        if cut := selected.params.get("cut"):
            listing["cuts"].append(cut)

    marks = np.array(stored["marks"][split], np.int64)
    blocks = (order.Edges(each["first"], each["start"]) for each in read_groups(files, selected.files[_BLOCKS]))
    return SelectedSplit(listing), order.Sizes(counts["documents"], counts["tokens"], marks, blocks)


def _listed(piece: _PieceRows, split: SplitName, first: int) -> ListedPiece:
    return ListedPiece(
        first=first,
        rows=piece["rows"],
        first_row=_first_row(piece, split),
        ids=piece["ids"],
        first_mask_row=piece["first_mask_row"],
        places=piece["places"],
        first_origin=piece["first_origin"],
    )


STEP = Step("select", 4, _work)
