"""The texts that a version's ids do not give back, from the store's tables or from the source's files.

A shuffled split asks for a piece's texts a few at a time, all along. So each table or file is read once, into a
temporary database, and the work stays linear. No transform or extractor is run.
"""

import sqlite3
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from functools import cached_property
from itertools import count
from typing import NamedTuple

from tokenloom.errors import DamagedError, SourceError, TokenloomError
from tokenloom.hashing import Named
from tokenloom.sources import pieces
from tokenloom.sources.documents import read_piece
from tokenloom.sources.inputs import local_file
from tokenloom.sources.reading import Reading
from tokenloom.sources.slices import Slice
from tokenloom.storage.artifacts import read_manifest
from tokenloom.storage.contents import Contents
from tokenloom.storage.layout import DOCUMENTS, Origin, sources_in
from tokenloom.storage.reasons import Reason
from tokenloom.storage.tables import stream_table, to_numpy
from tokenloom.tracing.pasts import is_joined

_WITH_A_HASH = "SELECT data, is_conversation FROM texts WHERE holder = ? AND hash = ?"
_AT_A_PLACE = f"{_WITH_A_HASH} AND row = ? AND part = ?"
_ANYWHERE = f"{_WITH_A_HASH} AND NOT is_conversation"


class Copy(NamedTuple):
    data: bytes  # UTF-8, without lone surrogates
    is_conversation: bool


class _Row(NamedTuple):
    """A document of a table or a file. Conversations with one hash may differ in their tools, so they need a place."""

    hash: int
    part: int  # its slice among those of a table, or its origin
    row: int
    copy: Copy


class Copies:
    """Finds documents' texts in the store's tables, or else in their sources' files."""

    def __init__(self, dataset: Contents) -> None:
        self._dataset = dataset
        self._read: dict[str, int] = {}  # each table's or file's number in the database
        self._parts: Counter[int] = Counter()  # how many slices each table has
        self._joined: dict[str, bool] = {}
        self._database = sqlite3.connect("", check_same_thread=False)  # a file with no name
        self._database.execute("CREATE TABLE texts (holder, hash, part, row, data, is_conversation)")
        self._database.execute("CREATE INDEX by_hash ON texts (holder, hash, row)")

    def close(self) -> None:
        self._database.close()

    def find(self, origin: int, row: int, value: int) -> Copy | None:
        """The document with this hash, which was read at this place."""
        try:
            return self._from_tables(origin, row, value) or self._from_file(origin, row, value)
        except sqlite3.OperationalError as error:
            raise TokenloomError(
                f"cannot write a temporary file ({error}): set TMPDIR to a folder with more room"
            ) from error

    def _from_tables(self, origin: int, row: int, value: int) -> Copy | None:
        slices = self._dataset.origins[origin]["slices"]
        number = max(0, bisect_right(slices, row, key=lambda each: each["first_row"]) - 1)
        if not slices[number]["documents"]:
            return None
        for name in self._tables_from(origin, number):
            holder = self._holder(name, self._table_rows(name))
            part = self._ordinals[origin, number] % max(1, self._parts[holder])  # equal pieces share a table
            if copy := self._look_up(holder, value, part, row - slices[number]["first_row"]):
                return copy
            if name not in self._joined:
                self._joined[name] = is_joined(self._dataset.store, name)
            if not self._joined[name]:  # only a joined document is kept with a later piece, in which it ends
                break
        return None

    def _tables_from(self, origin: int, first: int) -> Iterator[str]:
        """The tables of a source, from one of its slices on."""
        origins = self._dataset.origins
        for number in range(origin, len(origins)):
            if origins[number]["source"] != origins[origin]["source"]:
                return
            slices = origins[number]["slices"]
            for at in range(first if number == origin else 0, len(slices)):
                yield from slices[at]["documents"]

    @cached_property
    def _ordinals(self) -> dict[tuple[int, int], int]:
        """For each slice of each origin, how many slices before it name the same table."""
        counters: dict[str, Iterator[int]] = defaultdict(count)
        return {
            (origin, number): next(counters[each["documents"][0]])
            for origin, record in enumerate(self._dataset.origins)
            for number, each in enumerate(record["slices"])
            if each["documents"]
        }

    def _table_rows(self, name: str) -> Iterator[_Row]:
        store = self._dataset.store
        with suppress(DamagedError):  # gc frees a table that holds a barred document
            artifact = read_manifest(store, name)
            if not artifact or DOCUMENTS not in artifact.files:
                return
            for table in stream_table(store.files, artifact.files[DOCUMENTS]):
                numbers = [to_numpy(table[column]).tolist() for column in ("fate", "hash", "origin", "row")]
                texts = table["text"].cast("large_binary").to_pylist()
                raws, forms = (
                    table[column].to_pylist() if column in table.column_names else [b""] * len(texts)
                    for column in ("raw", "form")
                )
                for fate, value, part, row, text, raw, form in zip(*numbers, texts, raws, forms, strict=True):
                    data = raw.decode("utf-8", "surrogatepass").encode("utf-8", "ignore") if raw else text
                    yield _Row(value, part, row, Copy(data if fate == Reason.KEPT else b"", bool(form)))

    def _from_file(self, origin: int, row: int, value: int) -> Copy | None:
        record = self._dataset.origins[origin]
        holder = self._holder(f"{record['source']}: {record['path']}", self._file_rows(record))
        return self._look_up(holder, value, origin, row)

    def _file_rows(self, first: Origin) -> Iterator[_Row]:
        """A local file's documents as they are now, as far as the build read it."""
        source = sources_in(self._dataset.artifact.params["recipe"])[first["source"]]
        reading = Reading.of_keys({**source, "where": None, "keep_fields": ()})
        if "://" in first["path"] or reading.transform or reading.extract:
            return
        members = self._members[first["source"], first["path"]]
        origins = self._dataset.origins
        unread = {
            (name, each["first_row"]): each["digest"] for name, at in members.items() for each in origins[at]["slices"]
        }
        with suppress(SourceError, OSError):  # the file has gone, or no longer reads
            file = local_file(first["path"])
            with closing(pieces.cut_files([file], reading, 0, pieces.PIECE_BYTES)) as cuts:
                for each in (each for slices in cuts for each in pieces.Piece([file], slices).wanted):
                    if each.member in members and each.kind != "pages":
                        is_unchanged = unread.pop((each.member, each.first_row), None) == each.digest
                        yield from _slice_rows(pieces.Piece([file], [each]), each, reading, members, is_unchanged)
                        if is_unchanged and not unread:
                            return

    @cached_property
    def _members(self) -> dict[tuple[str, str], dict[str, int]]:
        """For each source and path, the origin of each member. A plain file's one member has no name."""
        members: dict[tuple[str, str], dict[str, int]] = defaultdict(dict)
        for number, origin in enumerate(self._dataset.origins):
            name = origin["file"].removeprefix(origin["path"]).removeprefix("::")
            members[origin["source"], origin["path"]][name] = number
        return members

    def _holder(self, name: str, rows: Iterable[_Row]) -> int:
        """The number of a table or a file. Its rows are read only the first time."""
        if name not in self._read:
            holder = len(self._read)
            with self._database:
                self._database.executemany("INSERT INTO texts VALUES (?, ?, ?, ?, ?, ?)", self._values(holder, rows))
            self._read[name] = holder
        return self._read[name]

    def _values(self, holder: int, rows: Iterable[_Row]) -> Iterator[tuple[object, ...]]:
        for value, part, row, copy in rows:
            self._parts[holder] = max(self._parts[holder], part + 1)
            if copy.data:
                yield holder, _signed(value), part, row, *copy

    def _look_up(self, holder: int, value: int, part: int, row: int) -> Copy | None:
        """A plain text may be at another place, since rows are joined and files are edited."""
        found = self._database.execute(_AT_A_PLACE, (holder, _signed(value), row, part)).fetchone()
        found = found or self._database.execute(_ANYWHERE, (holder, _signed(value))).fetchone()
        return Copy(found[0], bool(found[1])) if found else None


def _slice_rows(
    piece: pieces.Piece, slice_: Slice, reading: Reading, members: dict[str, int], is_unchanged: bool
) -> Iterator[_Row]:
    """The documents of one slice of a file.

    A conversation's hash leaves out its tools, so only a slice that is as it was can vouch for one.
    """
    for batch in read_piece(piece, reading, keep_surrogates=True):
        for value, row, content in zip(batch.columns()["hash"].tolist(), batch.rows, batch.contents, strict=True):
            is_conversation = isinstance(content, Named)
            if isinstance(content, str) and (is_unchanged or not is_conversation):
                copy = Copy(content.encode("utf-8", "ignore"), is_conversation)
                yield _Row(value, members[slice_.member], slice_.first_row + row, copy)


def _signed(value: int) -> int:
    """SQLite's whole numbers have a sign."""
    return value - (1 << 63)
