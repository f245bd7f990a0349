"""The signals that a version's build measured, from the tables that its `measure` jobs stored.

A signal is a float64 or a text. It is null for a document whose source did not measure it.
"""

import sys
import warnings
from bisect import bisect_right
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from tokenloom.errors import DamagedError
from tokenloom.storage.artifacts import Artifact, File, Manifests, read_file
from tokenloom.storage.barred import barred_hashes
from tokenloom.storage.contents import Contents
from tokenloom.storage.holdouts import HeldOutPiece, pieces_of
from tokenloom.storage.layout import MEASURES, SPLITS, sources_in
from tokenloom.storage.lookups import PLACE, Lookup, Numbers, at_positions, places_of, rows_at, rows_or_nulls
from tokenloom.storage.reasons import Reason
from tokenloom.storage.tables import Parquet, to_arrow, to_numpy, to_table

Value = float | str | None
Found = dict[str, Value] | DamagedError  # a document's signals, or the error that says why they are lost

KEYS = ("position", "hash")  # a measure's other columns are its signals
_OWN = "own signals"  # the measure of a recipe's own function
_MEASURING = {"quality", "signals", "language", "scores", "rank_by"}  # the keys of a source that has signals


class FreedError(DamagedError):
    """A piece's table is gone for a good reason: gc frees what was learnt of a piece that holds a barred document."""


def read_learnt(piece: HeldOutPiece, file: File, what: str) -> bytes:
    """One of the piece's tables that gc may have freed. `what` says what it holds."""
    store = piece.dataset.store
    try:
        return read_file(store.files, file)
    except DamagedError as error:
        lost = f'{piece.dataset.ref} has lost the {what} of some documents of "{piece.source}"'
        barred = np.array(barred_hashes(store), np.uint64)
        if len(barred) and not store.files.entry(file.path) and np.isin(piece.hashes(), barred).any():
            reason = "gc freed them with those of a forgotten document"
            raise FreedError(f"{lost}: {reason}. Build its recipe again, and use the new version") from None
        raise DamagedError(f"{lost}: {error}. Build its recipe again", error.path) from None


def measures_of(piece: HeldOutPiece) -> list[Artifact]:
    """A piece's measures that give signals. Of two signals of one name, the later one's counts."""
    if not (screened := piece.screened):
        return []
    kinds = screened.params.get("signals", ["signals", _OWN])  # store format 2 does not list them
    measures = [piece.manifest(name) for name in screened.inputs if name.startswith("measure/")]
    return [each for each in measures if each.params["kind"] in kinds and MEASURES in each.files]


def read_signals(
    piece: HeldOutPiece, names: Collection[str] | None = None, *, around: Numbers | None = None
) -> pa.Table | None:
    """The `position`, `hash` and signals of each document that was measured, in order. None if there is none.

    With `around`, it may leave out rows that are at none of those positions.
    """
    columns: dict[str, pa.ChunkedArray] = {}
    keys: dict[str, pa.ChunkedArray] = {}
    for measure in measures_of(piece):
        stored = Parquet(read_learnt(piece, measure.files[MEASURES], "signals"))
        wanted = [name for name in stored.names if name not in KEYS and (names is None or name in names)]
        if keys and not wanted:
            continue
        table = piece.read(stored, wanted) if around is None else _groups_with(stored, around, [*KEYS, *wanted])
        if keys and not all(table[name].equals(keys[name]) for name in KEYS):
            raise DamagedError(f"{measure.id} of {piece.dataset.ref} measured other documents than its piece has")
        keys = {name: table[name] for name in KEYS}
        columns |= {name: table[name].cast(_plain_type(table[name].type)) for name in wanted}
    return to_table(keys | columns) if keys else None


def _groups_with(stored: Parquet, positions: Numbers, names: list[str]) -> pa.Table:
    groups = [n for n in stored.groups if np.isin(positions, to_numpy(stored.read_group(n, KEYS[:1])[0])).any()]
    return pa.concat_tables(stored.read_group(number, names) for number in groups or [0])


def signals_at(piece: HeldOutPiece, positions: Numbers) -> list[Found]:
    """The signals of a few of a piece's rows, kept or not. One that was dropped before it was measured has none."""
    try:
        table = read_signals(piece, around=positions)
    except DamagedError as error:
        return [error] * len(positions)
    rows = at_positions(table, positions).to_pylist() if table else [{"position": None}] * len(positions)
    return [
        {} if row["position"] is None else {name: _finite(value) for name, value in row.items() if name not in KEYS}
        for row in rows
    ]


def _finite(value: Value) -> Value:
    """The value as JSON can hold it: the greatest number stands for infinity."""
    return min(max(value, -sys.float_info.max), sys.float_info.max) if isinstance(value, float) else value


def _plain_type(stored: pa.DataType) -> pa.DataType:
    return pa.float64() if pa.types.is_integer(stored) or pa.types.is_floating(stored) else stored


def measuring_sources(dataset: Contents) -> list[str]:
    """The names of the sources whose recipe asks for any signal."""
    recipes = sources_in(dataset.artifact.params["recipe"])
    return [name for name in dataset.sources if _MEASURING & recipes.get(name, {}).keys()]


class Signals:
    """One version's signals, or only the named ones, by their documents' places.

    It reads each piece once and holds bounded memory, in whatever order a split's documents are asked for.
    """

    def __init__(self, dataset: Contents, names: Collection[str] | None = None) -> None:
        self._dataset, self._names = dataset, names
        self._manifests = Manifests(dataset.store)
        self._lookup = Lookup(self._read)
        self._firsts: dict[int, int] = {}
        self.freed: set[str] = set()  # what `columns` has met that gc has freed, in words

    @cached_property
    def types(self) -> dict[str, pa.DataType]:
        """Each signal's type, which is text if it is text anywhere in the version."""
        found: dict[str, set[pa.DataType]] = {}
        for source in measuring_sources(self._dataset):
            for name, stored in self._stored_types([piece for piece in self._all if piece.source == source]):
                found.setdefault(name, set()).add(stored)
        wanted = [name for name in found if self._names is None or name in self._names]
        return {name: pa.string() if pa.string() in found[name] else pa.float64() for name in wanted}

    def columns(self, places: Numbers) -> dict[str, pa.Array]:
        """A column for each of `types`, with a value for each of these kept documents."""
        if not self.types:
            return {}
        schema = pa.schema(self.types)
        parts = [to_table({name: pa.nulls(0, kind) for name, kind in self.types.items()})]
        numbers = np.full(len(places), -1)  # each document's row in the parts, end to end
        filled = 0
        for piece, asked in self._by_piece(places):
            if (table := self._lookup.table(piece)) is not None:
                rows = self._rows(table, places[asked])
                absent = pa.nulls(len(asked))
                own = {name: rows[name] if name in rows.schema.names else absent for name in self.types}
                parts.append(to_table(own).cast(schema))
                numbers[asked] = filled + np.arange(len(asked))
                filled += len(asked)
        found = rows_or_nulls(pa.concat_tables(parts), numbers)
        return {name: found[name].combine_chunks() for name in self.types}

    def each(self, places: Numbers) -> list[Found]:
        """For each of a few kept documents, the signals of its own source."""
        found: list[Found] = [{} for _ in places]
        for number, asked in self._by_piece(places):
            if measures_of(piece := self._pieces[number]):
                index = piece.index("fate")
                positions = np.flatnonzero(index["fate"] == Reason.KEPT)
                known = places_of(index["origin"][positions], index["row"][positions])
                rows = self._rows(_by_place(to_table({"position": positions}), known), places[asked])
                for at, signals in zip(asked.tolist(), signals_at(piece, to_numpy(rows["position"])), strict=True):
                    found[at] = signals
        return found

    @cached_property
    def _all(self) -> list[HeldOutPiece]:
        return pieces_of(self._dataset, self._manifests) if measuring_sources(self._dataset) else []

    @cached_property
    def _pieces(self) -> list[HeldOutPiece]:
        """The pieces that begin at a known place. A joined piece begins with the first document that it kept."""
        self._manifests.get(piece.holdout_id for piece in self._all if not piece.places)
        return [piece for piece in self._all if piece.places or any(map(piece.count, SPLITS))]

    def _first_place(self, number: int) -> int:
        if number not in self._firsts:
            piece = self._pieces[number]
            start = {"origin": np.zeros(1, np.int64), "row": np.zeros(1, np.int64)}
            rows = start if piece.places else piece.kept(*SPLITS)
            self._firsts[number] = int(places_of(*piece.placed(rows)).min())
        return self._firsts[number]

    def _by_piece(self, places: Numbers) -> Iterator[tuple[int, NDArray[np.intp]]]:
        """Each piece that holds any of these places, and which of them."""
        order = np.argsort(places)
        rising = places[order]
        numbers = range(len(self._pieces))
        done = 0
        while numbers and done < len(rising):
            after = bisect_right(numbers, int(rising[done]), key=self._first_place)
            end = int(rising.searchsorted(self._first_place(after))) if after in numbers else len(rising)
            yield max(0, after - 1), order[done:end]
            done = end

    def _rows(self, table: pa.Table, places: Numbers) -> pa.Table:
        is_there, rows = rows_at(table, places)
        if not is_there.all():
            raise DamagedError(f"{self._dataset.ref} has a document that its build did not measure")
        return rows

    def _read(self, number: int) -> pa.Table | None:
        """A piece's signals, sorted by place."""
        piece = self._pieces[number]
        try:
            table = read_signals(piece, self._names)
        except FreedError as error:
            self.freed.add(str(error))
            return None
        if table is None:
            return None
        index, positions = piece.index("hash"), to_numpy(table["position"])
        if not np.array_equal(index["hash"][positions], to_numpy(table["hash"])):
            raise DamagedError(f"{self._dataset.ref} measured other documents than {piece.tokenized.id} has")
        places = places_of(index["origin"][positions], index["row"][positions])
        return _by_place(table.drop_columns(list(KEYS)), places)

    def _stored_types(self, pieces: Sequence[HeldOutPiece]) -> Iterator[tuple[str, pa.DataType]]:
        """The name and type of each signal that these pieces stored.

        A measure's columns are the same in all of a source's pieces, unless it is the recipe's own function.
        """
        settled: set[str] = set()
        for piece in pieces:
            kinds = [measure.params["kind"] for measure in measures_of(piece)]
            for kind, measure in zip(kinds, measures_of(piece), strict=True):
                if kind in settled:
                    continue
                try:
                    schema = pq.read_schema(pa.BufferReader(read_learnt(piece, measure.files[MEASURES], "signals")))
                except FreedError as error:
                    self.freed.add(str(error))
                    continue
                yield from ((column.name, column.type) for column in schema if column.name not in KEYS)
                settled |= {kind} - {_OWN}
            if kinds and settled.issuperset(kinds):
                return


def _by_place(table: pa.Table, places: Numbers) -> pa.Table:
    table = table.append_column(PLACE, to_arrow(places))
    return table if (places[1:] > places[:-1]).all() else table.take(to_arrow(np.argsort(places)))


@lru_cache(maxsize=1)
def _signals_of(dataset: Contents) -> Signals:
    return Signals(dataset)


def signal_names(dataset: Contents) -> list[str]:
    """Every signal that the version's build measured, in any source."""
    return list(_signals_of(dataset).types)


def signal_columns(dataset: Contents, origins: NDArray[Any], rows: NDArray[Any]) -> dict[str, pa.Array]:
    """Each signal of these documents. Calls for one version share their reading, so batches cost no more than one call.

    Signals that gc has freed are null, with a warning. Any other loss is a DamagedError.
    """
    signals = _signals_of(dataset)
    columns = signals.columns(places_of(origins, rows))
    for message in sorted(signals.freed):
        warnings.warn(f"{message}. Here they are null", stacklevel=3)
    return columns
