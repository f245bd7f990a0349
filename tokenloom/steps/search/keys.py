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
from tokenloom.storage.tables import Columns, read_columns, read_groups

T = TypeVar("T")

GROUP_PIECES = 256  # at most: a place has one byte for the piece
GROUP_SHIFT, PIECE_SHIFT = 40, 32  # a place is its group, its piece and its position there, in one number
NO_SIDE = 255
_WRITTEN_AT_ONCE = 1 << 16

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


class _Entries:
    """A group's entries, while they are gathered. A document is held once, and not once for each of its keys."""

    def __init__(self, near: Likeness | None) -> None:
        self._near, self._kind = near, entry_type(near)
        self._documents: list[Rows] = []
        self._keys: list[Keys] = []  # a row of them for each document

    def add(self, kind: Kind, holder: Holder, keys: Keys, hashes: Keys, sides: Any, places: Any = 0) -> Rows:
        """Documents with one key each, or a row of keys. Their rows may still be changed."""
        documents = np.zeros(len(hashes), self._kind)
        documents["kind"], documents["holder"] = kind, holder
        documents["hash"], documents["side"], documents["place"] = hashes, sides, places
        self._documents.append(documents)
        self._keys.append(keys if keys.ndim == 2 else keys[:, None])
        return documents

    def add_texts(self, holder: Holder, hashes: Keys, sides: Any, places: Any = 0) -> Rows:
        return self.add(Kind.TEXT, holder, hashes, hashes, sides, places)

    def add_bands(self, holder: Holder, hashes: Keys, sketches: Sketches, sides: Any, places: Any = 0) -> None:
        """Add the bands of some documents' sketches. A text with no words has none."""
        if self._near:
            worded = sketches[:, 0] != 0
            sides, places = (np.broadcast_to(each, len(hashes))[worded] for each in (sides, places))
            bands = self._near.banding.keys(sketches)[worded]
            documents = self.add(Kind.BAND, holder, bands, hashes[worded], sides, places)
            documents["sketch"] = minhash.brief(sketches)[worded]

    def in_order(self) -> Iterator[Rows]:
        """The entries by key, and then in the order in which they were added."""
        documents = runs.joined(self._documents, self._kind)
        counts = np.repeat([part.shape[1] for part in self._keys], [len(part) for part in self._keys])
        owners = np.arange(len(documents), dtype=np.uint32).repeat(counts.astype(np.intp))
        keys = np.concatenate([np.empty(0, np.uint64), *(part.ravel() for part in self._keys)])
        self._documents, self._keys = [], []
        order = np.argsort(keys, kind="stable")
        for start in range(0, len(order), _WRITTEN_AT_ONCE):
            some = order[start : start + _WRITTEN_AT_ONCE]
            entries = documents.take(owners[some])
            entries["key"] = keys[some]
            yield entries

    def firsts_in_order(self) -> Iterator[Rows]:
        """Only each key's first entry of each kind of holder, which is all that a later search asks for."""
        for entries in self.in_order():
            starts = [runs.starts_a_key(entries[column]) for column in ("key", "kind", "holder")]
            yield entries.compress(np.logical_or.reduce(starts))


def entry_type(near: Likeness | None) -> Any:
    return _SKETCHED_ENTRY if near else ENTRY


def sides_in(index: Columns, sides: Sides) -> NDArray[np.uint8]:
    """Each row's side. A parent's documents have theirs already."""
    if "side" in index:
        return index["side"]
    numbers: NDArray[np.uint8] = sides.numbers(_deciding(index)).astype(np.uint8)
    return numbers


def _deciding(index: Columns) -> Keys:
    """The hash that decides each row's side: its `group` if it has one, and else its own."""
    return np.where(index["group"], index["group"], index["hash"]) if "group" in index else index["hash"]


def grouped(items: Iterable[T], entries: Callable[[T], int]) -> list[list[T]]:
    """Part the items into groups, in order, with as many in each as one job can sort."""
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
    """The job that writes the keys of a group that is searched for.

    `values` are those of `holdout.by` that validation-only sources have. With no `sides`, none are compared.
    """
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
    files, entries = draft.store.files, _Entries(near)
    texts = []  # each piece's documents, and their values of `holdout.by`
    for piece_number, piece in enumerate(group):
        if not (piece.tokenized and piece.judged):
            continue
        first_place = number << GROUP_SHIFT | piece_number << PIECE_SHIFT
        index = read_columns(files, piece.tokenized)
        if piece.judged != piece.tokenized:
            index |= read_columns(files, piece.judged, ["fate"])
        passed = index["fate"] == Reason.KEPT
        side = sides_in(index, sides) if sides else np.full(len(passed), NO_SIDE, np.uint8)

        positions = np.flatnonzero(passed)
        documents = entries.add_texts(Holder.OWN, index["hash"][positions], side[positions], first_place + positions)
        if "group" in index:
            texts.append((documents, index["group"][positions]))
        for positions, hashes, sketches in _sketches_of(files, piece.sketches, index["hash"], passed):
            entries.add_bands(Holder.OWN, hashes, sketches, side[positions], first_place + positions)

    if texts and any(values):
        _find_strays(draft, texts, values)
    return runs.write(draft, entries.in_order())


def _find_strays(draft: Draft, texts: list[tuple[Rows, Keys]], values: list[list[Shard]]) -> None:
    """List the documents that a validation-only source's values keep off their side. Their texts then claim none."""
    wanted = np.unique(np.concatenate([own_values for _, own_values in texts]))
    held = runs.probe(draft.store.files, values, wanted, ENTRY)
    places, matches = [], []
    for documents, own_values in texts:
        strays = np.isin(own_values, held["key"]) & (documents["side"] != SPLITS.index("validation"))
        places.append(documents["place"][strays])
        matches.append(held["hash"][held["key"].searchsorted(own_values[strays])])
        documents["side"][strays] = NO_SIDE
    write_rows(draft, STRAYS, STRAY, {"place": np.concatenate(places), "match": np.concatenate(matches)})


# The documents that came before.


def settled_job(
    group: Sequence[SettledPiece], holder: Holder, near: Likeness | None, *, dedupe: bool
) -> Job[Record, Record]:
    """The job that writes the keys of pieces that later documents are compared with."""
    params = {"holder": holder.name.lower(), "bands": near and list(near.banding), "dedupe": dedupe}
    inputs = [*(piece.holdout for piece in group), *(piece.sketches for piece in group if piece.sketches)]
    pieces = [(_files_of(piece), piece.holdout) for piece in group]
    return search.job("keys", params, inputs, partial(_settled, pieces, holder, near, dedupe))


def _settled(
    pieces: list[tuple[_PieceFiles, Artifact]], holder: Holder, near: Likeness | None, dedupe: bool, draft: Draft
) -> Record:
    """Write the keys that settled pieces hold.

    A piece holds the texts that it kept, and the bands of all that passed their rules within its budget.

    Dropped rows count too, as they do for the rows of their own wave: where a wave ends must change no dataset.
    """
    files, entries = draft.store.files, _Entries(near)
    for piece, holdout in pieces:
        limit = holdout.params.get("limit")
        if ROWS in holdout.files:
            entries.add_texts(holder, *kept_documents(files, holdout))
        if dedupe and "other_side" in holdout.meta["dropped"]:
            dropped = read_columns(files, holdout.files[DROPPED])
            counted = dropped["fate"] == Reason.OTHER_SIDE
            if limit:
                counted &= take.within(limit, {**dropped, "offset": np.zeros(len(counted), np.int64)})
            entries.add_texts(holder, dropped["hash"][counted], NO_SIDE)
        if piece.sketches and piece.judged:
            index = read_columns(files, piece.judged)
            counted = index["fate"] == Reason.KEPT
            counted[holdout.meta["rows"] :] = False
            if limit:
                counted &= take.within(limit, {**index, "offset": np.zeros(len(counted), np.int64)})
            for _, hashes, sketches in _sketches_of(files, piece.sketches, index["hash"], counted):
                entries.add_bands(Holder.SETTLED, hashes, sketches, NO_SIDE)
    return runs.write(draft, entries.firsts_in_order())


def kept_documents(files: Files, holdout: Artifact) -> tuple[Keys, NDArray[np.uint8]]:
    """The hashes and sides in a holdout's rows. They end with the validation documents that are over a cap."""
    hashes = np.frombuffer(read_file(files, holdout.files[ROWS]), DOCUMENT)["hash"].copy()
    counts = [holdout.meta[side]["documents"] for side in STORED_SIDES]
    counts[-1] += len(hashes) - sum(counts)
    return hashes, np.array([SPLITS.index(side) for side in STORED_SIDES], np.uint8).repeat(counts)


def values_job(group: Sequence[Piece]) -> Job[Record, Record]:
    """What decides the sides in a validation-only source's pieces: values of `holdout.by`, and identities."""
    indexes = [piece.tokens.files[INDEX] for piece in group if INDEX in piece.tokens.files]
    return search.job("keys", {"holder": "values"}, [piece.tokens for piece in group], partial(_values, indexes))


def _values(indexes: list[File], draft: Draft) -> Record:
    entries = _Entries(None)
    for file in indexes:
        index = read_columns(draft.store.files, file)
        kept = index["fate"] == Reason.KEPT
        entries.add(Kind.VALUE, Holder.VALIDATION_ONLY, _deciding(index)[kept], index["hash"][kept], NO_SIDE)
    return runs.write(draft, entries.firsts_in_order())


def version_texts_job(indexes: Sequence[tuple[SplitName, File]], near: Likeness | None) -> Job[Record, Record]:
    """The texts in some of the earlier versions' indexes."""
    params = {"indexes": [[side, file.sha256] for side, file in indexes], "sketched": bool(near)}
    return search.job("keys", params, [], partial(_version_texts, indexes, near))


def _version_texts(indexes: Sequence[tuple[SplitName, File]], near: Likeness | None, draft: Draft) -> Record:
    entries = _Entries(near)
    for side, file in indexes:
        holder = Holder.TRAINED if side == "train" else Holder.HELD_OUT
        for index in read_groups(draft.store.files, file, ["hash"]):
            entries.add_texts(holder, index["hash"], SPLITS.index(side))
    return runs.write(draft, entries.firsts_in_order())


def version_bands_job(tables: Sequence[File], near: Likeness) -> Job[Record, Record]:
    """The bands of some of the earlier versions' sketches."""
    params = {"sketches": [file.sha256 for file in tables], "bands": list(near.banding)}
    return search.job("keys", params, [], partial(_version_bands, tables, near))


def _version_bands(tables: Sequence[File], near: Likeness, draft: Draft) -> Record:
    entries = _Entries(near)
    for file in tables:
        for table in read_sketches(draft.store.files, file):
            trained = table["side"] == SPLITS.index("train")
            for holder, own in ((Holder.TRAINED, trained), (Holder.HELD_OUT, ~trained)):
                entries.add_bands(holder, table["hash"][own], table["sketch"][own], table["side"][own])
    return runs.write(draft, entries.firsts_in_order())


def _files_of(piece: Piece) -> _PieceFiles:
    judged = piece.screened or piece.tokens
    sketches = piece.sketches.files.get(MEASURES) if piece.sketches else None
    return _PieceFiles(piece.tokens.files.get(INDEX), judged.files.get(INDEX), sketches)


def _sketches_of(
    files: Files, measures: File | None, hashes: Keys, wanted: NDArray[np.bool_]
) -> Iterator[tuple[NDArray[np.int64], Keys, Sketches]]:
    """The positions, hashes and sketches of the wanted rows of a piece."""
    for table in read_sketches(files, measures) if measures else ():
        positions = table["position"]
        chosen = wanted[positions] & (hashes[positions] == table["hash"])
        yield positions[chosen], table["hash"][chosen], table["sketch"][chosen]
