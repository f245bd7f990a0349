"""For the card: how each signal is spread over a source's documents, and which lie nearest to its thresholds."""

from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenloom.curation.signals import NAMES as BUILT_IN
from tokenloom.errors import DamagedError
from tokenloom.lineage.answers import Signal, Spread, Threshold
from tokenloom.lineage.borders import Borders
from tokenloom.lineage.drops import Drops
from tokenloom.lineage.histograms import number_bins, text_bins
from tokenloom.storage.artifacts import Manifests
from tokenloom.storage.barred import barred_hashes
from tokenloom.storage.contents import Contents
from tokenloom.storage.holdouts import HeldOutPiece
from tokenloom.storage.signals import KEYS, measuring_sources, read_signals
from tokenloom.storage.tables import to_arrow, to_numpy

_PIECES = 32
_OTHERS_FROM_A_PIECE = 10_000  # documents, for the signals that no rule uses


class Spreads(NamedTuple):
    signals: list[Signal]
    other_signals: list[Spread]
    thresholds: list[Threshold]


def spreads(dataset: Contents, *, quotes: bool, quote_dropped: bool) -> Spreads:
    """A version's signals and thresholds, from up to 32 pieces of each source.

    Without `quote_dropped`, no word of a dropped document is in them.
    """
    drops = Drops(dataset, Manifests(dataset.store))
    found = Spreads([], [], [])
    barred = np.array(barred_hashes(dataset.store), np.uint64)
    for source in measuring_sources(dataset):
        pieces = [piece for piece in drops.pieces if piece.source == source]
        tally = _Tally(source, quote_dropped=quote_dropped)
        borders = Borders(source, quote_dropped=quote_dropped)
        read = 0
        for piece in pieces[:: -(-len(pieces) // _PIECES) or 1]:
            with suppress(DamagedError):  # gc frees the measures of a piece that holds a barred document
                if table := read_signals(piece):
                    if (is_barred := np.isin(to_numpy(table["hash"]), barred)).any():
                        table = table.take(to_arrow(np.flatnonzero(~is_barred)))
                    tally.add(piece, table)
                    if quotes:
                        borders.add(piece, table)
                read += 1
        found.signals.extend(tally.signals(sampled=read < len(pieces)))
        found.other_signals.extend(tally.others(sampled=read < len(pieces)))
        found.thresholds.extend(borders.quoted(dataset, drops))
    return found


class _Tally:
    """One source's values of each signal."""

    def __init__(self, source: str, *, quote_dropped: bool) -> None:
        self._source, self._quote_dropped = source, quote_dropped
        self._limits: dict[str, list[float]] = {}
        self._shown: dict[str, list[pa.ChunkedArray]] = defaultdict(list)  # those in use, and the recipe's own
        self._others: dict[str, list[pa.ChunkedArray]] = defaultdict(list)
        self._others_are_thinned = False

    def add(self, piece: HeldOutPiece, table: pa.Table) -> None:
        self._limits = piece.screened.params["limits"] if piece.screened else {}
        step = -(-table.num_rows // _OTHERS_FROM_A_PIECE) or 1
        self._others_are_thinned |= step > 1
        for name in table.schema.names[len(KEYS) :]:
            values = table[name]
            if name in BUILT_IN and name not in self._limits:
                self._others[name].append(values.take(to_arrow(np.arange(0, len(values), step))))
                continue
            if pa.types.is_string(values.type) and name != "language" and not self._quote_dropped:
                is_kept = piece.on_side("train", to_numpy(table["position"]), to_numpy(table["hash"]))
                values = values.take(to_arrow(np.flatnonzero(is_kept)))  # such a signal may be words of the text
            if len(known := values.drop_null()):
                self._shown[name].append(known)

    def signals(self, *, sampled: bool) -> list[Signal]:
        found = []
        for name in filter(self._shown.__contains__, dict.fromkeys([*self._limits, *self._shown])):
            columns, thresholds = self._shown[name], self._limits.get(name, [])
            if _is_text(columns):
                histogram = text_bins(value for column in columns for value in column.cast(pa.string()).to_pylist())
            else:
                histogram = number_bins(_numbers(columns), thresholds)
            found.append(Signal(**self._spread(name, columns, sampled), thresholds=thresholds, histogram=histogram))
        return found

    def others(self, *, sampled: bool) -> list[Spread]:
        sampled |= self._others_are_thinned
        return [
            self._spread(name, columns, sampled) for name, columns in self._others.items() if any(map(len, columns))
        ]

    def _spread(self, name: str, columns: list[pa.ChunkedArray], sampled: bool) -> Spread:
        deciles = [] if _is_text(columns) else _deciles(_numbers(columns))
        return Spread(
            source=self._source, name=name, documents=sum(map(len, columns)), sampled=sampled, deciles=deciles
        )


def _is_text(columns: list[pa.ChunkedArray]) -> bool:
    return any(pa.types.is_string(column.type) for column in columns)


def _numbers(columns: list[pa.ChunkedArray]) -> NDArray[np.float64]:
    return np.concatenate([to_numpy(column) for column in columns], dtype=np.float64)


def _deciles(values: NDArray[np.float64]) -> list[float]:
    """The nine deciles. Each is a value that some document has."""
    ranks = [-(-len(values) * tenths // 10) - 1 for tenths in range(1, 10)]
    return list(np.nan_to_num(np.sort(values)[ranks]).tolist())  # JSON has no infinity
