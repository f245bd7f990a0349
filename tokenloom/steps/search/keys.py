"""The first stage: a group of pieces, or of an earlier version's files, writes its keys as a run."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import IntEnum
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from tokenloom.curation import minhash
from tokenloom.curation.minhash import Likeness, Sketches
from tokenloom.hashing import Sides
from tokenloom.steps import search, take
from tokenloom.steps.search import runs
from tokenloom.steps.search.runs import Keys, Run, Shard
from tokenloom.steps.step import Job
from tokenloom.storage.artifacts import Artifact, Draft, File, read_file
from tokenloom.storage.files import Files
from tokenloom.storage.layout import DROPPED, INDEX, MEASURES, ROWS, SPLITS, STORED_SIDES, SplitName
from tokenloom.storage.reasons import Reason
from tokenloom.storage.rows import DOCUMENT, Rows, row_type, write_rows
from tokenloom.storage.sketches import read_sketches
from tokenloom.storage.store import Record
from tokenloom.storage.tables import Columns, read_columns

T = TypeVar("T")

GROUP_PIECES = 256  # at most: a place has one byte for the piece
GROUP_SHIFT, PIECE_SHIFT = 40, 32  # a place is its group, its piece and its position there, in one number
NO_SIDE = 255

STRAYS = "strays.rows"  # the documents whose value of `holdout.by` a validation-only source has
STRAY = row_type(place="<u8", match="<u8")

_COLUMNS = {"key": "<u8", "hash": "<u8", "place": "<u8", "kind": "u1", "holder": "u1", "side": "<u2"}
ENTRY = row_type(**_COLUMNS)
_SKETCHED_ENTRY = row_type(**_COLUMNS, sketch=f"{minhash.BRIEF_BYTES}u1")


class Kind(IntEnum):
    TEXT = 0  # the key is a document's hash
    BAND = 1
    VALUE = 2  # of `holdout.by`


class Holder(IntEnum):
    OWN = 0  # a document that is being searched for
    TRAINED = 1  # by a `fresh_from` version
    HELD_OUT = 2  # by one
    VALIDATION_ONLY = 3
    SETTLED = 4  # an earlier source's, or an earlier wave's


class Piece(Protocol):
    """The artifacts of a piece that the search reads."""

    @property
    def tokens(self) -> Artifact: ...
    @property
    def screened(self) -> Artifact | None: ...
    @property
    def sketches(self) -> Artifact | None: ...


class SettledPiece(Piece, Protocol):
    @property
    def holdout(self) -> Artifact: ...


class _PieceFiles(NamedTuple):
    tokenized: File | None  # its index
    judged: File | None  # the index that says which rows passed their rules. A plan's estimate has none
    sketches: File | None


def entry_type(near: Likeness | None) -> Any:
    return _SKETCHED_ENTRY if near else ENTRY


def sides_in(index: Columns, sides: Sides) -> NDArray[np.uint8]:
    """Each row's side. Its `group` is the hash of its value of `holdout.by`, or 0 for a null."""
    hashes = np.where(index["group"], index["group"], index["hash"]) if "group" in index else index["hash"]
    numbers: NDArray[np.uint8] = sides.numbers(hashes).astype(np.uint8)
    return numbers


def grouped(items: Iterable[T], entries: Callable[[T], int]) -> list[list[T]]:
    """In order, and as many together as one job can sort."""
    groups: list[list[T]] = []
    room = 0
    for item in items:
        if not groups or entries(item) > room or len(groups[-1]) == GROUP_PIECES:
            groups.append([])
            room = runs.JOB_ENTRIES
        groups[-1].append(item)
        room -= entries(item)
    return groups


def most_entries(piece: Piece, near: Likeness | None) -> int:
    documents: int = (piece.screened or piece.tokens).meta["documents"]
    return documents * (1 + near.bands if near else 1)


def inputs_of(pieces: Sequence[Piece]) -> list[Artifact]:
    return [each for piece in pieces for each in (piece.screened or piece.tokens, piece.sketches) if each]


# The documents that are searched for.


def own_job(
    number: int, group: Sequence[Piece], sides: Sides | None, near: Likeness | None, values: Sequence[Run]
) -> Job[Record, Record]:
    """`values` are those of `holdout.by` that validation-only sources have. With no `sides`, none are compared."""
    value_inputs, value_shards = runs.shards_of(values)
    params = {"group": number, "sides": sides and list(sides), "bands": near and list(near.banding)}
    work = partial(_own, number, [_files_of(piece) for piece in group], sides, near, value_shards)
    return search.job("keys", params, [*inputs_of(group), *value_inputs], work)


def _own(
    number: int,
    group: list[_PieceFiles],
    sides: Sides | None,
    near: Likeness | None,
    values: list[list[Shard]],
    draft: Draft,
) -> Record:
    files, kind = draft.store.files, entry_type(near)
    texts, bands, own_values = [], [], [np.empty(0, np.uint64)]
    for piece_number, piece in enumerate(group):
        if not (piece.tokenized and piece.judged):
            continue
        first_place = number << GROUP_SHIFT | piece_number << PIECE_SHIFT
        index = read_columns(files, piece.tokenized)
        fates = (
            index["fate"] if piece.judged == piece.tokenized else read_columns(files, piece.judged, ["fate"])["fate"]
        )
        passed = fates == Reason.KEPT
        side = sides_in(index, sides) if sides else np.full(len(fates), NO_SIDE, np.uint8)

        positions = np.flatnonzero(passed)
        hashes = index["hash"][positions]
        texts.append(_texts(kind, Holder.OWN, hashes, side[positions], first_place + positions))
        own_values.append(index["group"][positions] if "group" in index else np.zeros_like(hashes))
        if near:
            for positions, hashes, sketches in sketches_of(files, piece.sketches, index["hash"], passed):
                bands.append(_bands(near, Holder.OWN, hashes, sketches, side[positions], first_place + positions))

    entries = runs.joined([*texts, *bands], kind)
    documents = entries[: sum(map(len, texts))]
    del texts, bands
    _find_strays(draft, documents, np.concatenate(own_values), values)
    return runs.write(draft, [runs.by_key(entries)])


def _find_strays(draft: Draft, documents: Rows, own_values: Keys, values: list[list[Shard]]) -> None:
    """List the documents that a validation-only source's values keep off their side. Their texts then claim none."""
    if not any(values):
        return
    held = runs.probe(draft.store.files, values, np.unique(own_values), ENTRY)
    strays = np.isin(own_values, held["key"]) & (documents["side"] != SPLITS.index("validation"))
    matches = held["hash"][held["key"].searchsorted(own_values[strays])]
    write_rows(draft, STRAYS, STRAY, {"place": documents["place"][strays], "match": matches})
    documents["side"][strays] = NO_SIDE


# The documents that came before.


def settled_job(
    group: Sequence[SettledPiece], holder: Holder, near: Likeness | None, *, dedupe: bool
) -> Job[Record, Record]:
    params = {"holder": holder.name.lower(), "bands": near and list(near.banding), "dedupe": dedupe}
    inputs = [*(piece.holdout for piece in group), *(piece.sketches for piece in group if piece.sketches)]
    pieces = [(_files_of(piece), piece.holdout) for piece in group]
    return search.job("keys", params, inputs, partial(_settled, pieces, holder, near, dedupe))


def _settled(
    pieces: list[tuple[_PieceFiles, Artifact]], holder: Holder, near: Likeness | None, dedupe: bool, draft: Draft
) -> Record:
    """A piece holds the texts that it kept, and the bands of all that passed their rules within its budget.

    Dropped rows count too, as they do for the rows of their own wave: where a wave ends must change no dataset.
    """
    files, kind = draft.store.files, entry_type(near)
    parts = []
    for piece, holdout in pieces:
        limit = holdout.params.get("limit")
        if ROWS in holdout.files:
            hashes = np.frombuffer(read_file(files, holdout.files[ROWS]), DOCUMENT)["hash"]
            counts = [holdout.meta[side]["documents"] for side in STORED_SIDES]
            counts[-1] += len(hashes) - sum(counts)  # those that are over a cap
            parts.append(_texts(kind, holder, hashes, np.repeat([*map(SPLITS.index, STORED_SIDES)], counts)))
        if dedupe and "other_side" in holdout.meta["dropped"]:
            dropped = read_columns(files, holdout.files[DROPPED], ["hash", "fate"])
            hashes = dropped["hash"][dropped["fate"] == Reason.OTHER_SIDE]
            parts.append(_texts(kind, holder, hashes[take.within(limit, hashes)] if limit else hashes, NO_SIDE))
        if near and piece.judged:
            index = read_columns(files, piece.judged, ["hash", "fate"])
            counted = index["fate"] == Reason.KEPT
            counted[holdout.meta["rows"] :] = False
            if limit:
                counted &= take.within(limit, index["hash"])
            for _, hashes, sketches in sketches_of(files, piece.sketches, index["hash"], counted):
                parts.append(_bands(near, Holder.SETTLED, hashes, sketches, NO_SIDE))
    return _write_holders(draft, parts, kind)


def values_job(group: Sequence[Piece]) -> Job[Record, Record]:
    """The values of `holdout.by` in a validation-only source's pieces."""
    indexes = [piece.tokens.files[INDEX] for piece in group if INDEX in piece.tokens.files]
    return search.job("keys", {"holder": "values"}, [piece.tokens for piece in group], partial(_values, indexes))


def _values(indexes: list[File], draft: Draft) -> Record:
    parts = []
    for file in indexes:
        index = read_columns(draft.store.files, file, ["group", "hash", "fate"])
        valued = (index["fate"] == Reason.KEPT) & (index["group"] != 0)
        entries = _texts(ENTRY, Holder.VALIDATION_ONLY, index["hash"][valued], NO_SIDE)
        entries["key"], entries["kind"] = index["group"][valued], Kind.VALUE
        parts.append(entries)
    return _write_holders(draft, parts, ENTRY)


def version_job(indexes: Sequence[tuple[SplitName, File]], near: Likeness | None) -> Job[Record, Record]:
    """The texts in some of an earlier version's indexes."""
    params = {"indexes": [[side, file.sha256] for side, file in indexes], "sketched": bool(near)}
    return search.job("keys", params, [], partial(_version, indexes, entry_type(near)))


def _version(indexes: Sequence[tuple[SplitName, File]], kind: Any, draft: Draft) -> Record:
    parts = []
    for side, file in indexes:
        hashes = read_columns(draft.store.files, file, ["hash"])["hash"]
        parts.append(_texts(kind, _holder_of(side), hashes, SPLITS.index(side)))
    return _write_holders(draft, parts, kind)


def _holder_of(side: SplitName) -> Holder:
    return Holder.TRAINED if side == "train" else Holder.HELD_OUT


def _write_holders(draft: Draft, parts: list[Rows], kind: Any) -> Record:
    """Of each kind of holder, only a key's first is ever asked for."""
    entries = runs.joined(parts, kind)
    parts.clear()
    entries = runs.by_key(entries)
    wanted = runs.starts_a_key(entries["key"])
    for column in ("kind", "holder"):
        wanted |= runs.starts_a_key(entries[column])
    entries = entries.compress(wanted)
    return runs.write(draft, [entries])


# Entries.


def _files_of(piece: Piece) -> _PieceFiles:
    judged = piece.screened or piece.tokens
    sketches = piece.sketches.files.get(MEASURES) if piece.sketches else None
    return _PieceFiles(piece.tokens.files.get(INDEX), judged.files.get(INDEX), sketches)


def sketches_of(
    files: Files, measures: File | None, hashes: Keys, wanted: NDArray[np.bool_]
) -> Iterator[tuple[NDArray[np.int64], Keys, Sketches]]:
    """The positions, hashes and sketches of the wanted rows of a piece."""
    for table in read_sketches(files, measures) if measures else ():
        positions = table["position"]
        chosen = wanted[positions] & (hashes[positions] == table["hash"])
        yield positions[chosen], table["hash"][chosen], table["sketch"][chosen]


def _texts(kind: Any, holder: Holder, hashes: Keys, sides: Any, places: Any = 0) -> Rows:
    entries = np.zeros(len(hashes), kind)
    entries["key"] = entries["hash"] = hashes
    entries["kind"], entries["holder"] = Kind.TEXT, holder
    entries["side"], entries["place"] = sides, places
    return entries


def _bands(near: Likeness, holder: Holder, hashes: Keys, sketches: Sketches, sides: Any, places: Any = 0) -> Rows:
    """A text with no words has none."""
    documents = _texts(_SKETCHED_ENTRY, holder, hashes, sides, places)
    documents["kind"], documents["sketch"] = Kind.BAND, minhash.brief(sketches)
    worded = sketches[:, 0] != 0
    entries = documents.compress(worded).repeat(near.bands)
    entries["key"] = near.banding.keys(sketches)[worded].ravel()
    return entries
