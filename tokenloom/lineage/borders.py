"""For the card: the documents just on each side of a threshold.

On one side is the nearest document that the threshold's rule dropped. On the other is the nearest that passed every
rule. That one is trained on, unless `take` left it out.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenloom.curation.rules import limits_of
from tokenloom.errors import RecipeError
from tokenloom.lineage.answers import Quote, Threshold
from tokenloom.lineage.drops import Drop, Drops
from tokenloom.lineage.failures import cut_off_of, rules_in
from tokenloom.storage.contents import Contents
from tokenloom.storage.holdouts import HeldOutPiece
from tokenloom.storage.reasons import Reason, reason_name
from tokenloom.storage.tables import to_arrow, to_numpy
from tokenloom.tracing.places import line_of

QUOTED_CHARACTERS = 400


class _Border(NamedTuple):
    reason: str
    signal: str
    threshold: float


class _Near(NamedTuple):
    distance: float
    value: float
    piece: HeldOutPiece
    position: int


_Sides = dict[int, _Near]  # the nearest below a threshold (-1), at it (0) and above it (1)


class Borders:
    """One source's thresholds, and the nearest documents in the pieces that it has been given."""

    def __init__(self, source: str, *, quote_dropped: bool) -> None:
        self._source, self._quote_dropped = source, quote_dropped
        self._passed: dict[_Border, _Sides] = defaultdict(dict)
        self._failed: dict[_Border, _Sides] = defaultdict(dict)

    def add(self, piece: HeldOutPiece, signals: pa.Table) -> None:
        positions = to_numpy(signals["position"])
        is_kept = piece.on_side("train", positions, to_numpy(signals["hash"]))
        dropped = piece.dropped("position", "fate")
        fates = {reason_name(each, piece.holdout.meta["labels"]): each for each in np.unique(dropped["fate"]).tolist()}
        is_not_taken = np.isin(positions, dropped["position"][dropped["fate"] == Reason.NOT_TAKEN])
        for border, values in _borders(piece, signals):
            has_passed = is_kept | is_not_taken if self._quote_dropped and border.reason != "not_taken" else is_kept
            is_dropped = np.isin(positions, dropped["position"][dropped["fate"] == fates.get(border.reason, -1)])
            for sides, chosen in ((self._passed[border], has_passed), (self._failed[border], is_dropped)):
                for side, at in _nearest(values, chosen, border.threshold):
                    value = float(values[at])
                    near = _Near(abs(value - border.threshold), value, piece, int(positions[at]))
                    if side not in sides or near.distance < sides[side].distance:
                        sides[side] = near

    def quoted(self, dataset: Contents, drops: Drops) -> list[Threshold]:
        """Each threshold at which any document was dropped, with a quote from each side."""
        pairs: dict[_Border, tuple[_Near | None, _Near | None]] = {}
        for border, sides in self._failed.items():
            if sides:
                side = min(sides, key=lambda side: sides[side].distance)
                may_tie = border.reason == "not_taken"  # whose ties go by hash
                across = [near for own, near in self._passed[border].items() if own != side or may_tie]
                passed = min(across, key=lambda near: near.distance, default=None)
                pairs[border] = passed, sides[side] if self._quote_dropped else None
        quotes = _quotes(dataset, drops, [near for pair in pairs.values() for near in pair if near])
        return [
            Threshold(
                source=self._source,
                signal=border.signal,
                threshold=border.threshold,
                reason=border.reason,
                passed=quotes[passed] if passed else None,
                failed=quotes[failed] if failed else None,
            )
            for border, (passed, failed) in pairs.items()
        ]


def _borders(piece: HeldOutPiece, signals: pa.Table) -> Iterator[tuple[_Border, NDArray[np.float64]]]:
    """A piece's thresholds, each with the documents' values: NaN where they are null, or past the rule's next one."""
    for reason, rule in rules_in(piece).items():
        with suppress(RecipeError):  # an earlier release may have let through what is refused now
            for name, thresholds in limits_of({reason: rule}).items():
                if signals[name].type != pa.float64():
                    continue
                values = _with_nans(signals[name])
                edges = [-np.inf, *thresholds, np.inf]
                for before, threshold, after in zip(edges, thresholds, edges[2:], strict=False):
                    yield (
                        _Border(reason, name, threshold),
                        np.where((before < values) & (values < after), values, np.nan),
                    )
    if cut_off := cut_off_of(piece):
        yield _Border("not_taken", cut_off.rank_by, cut_off.value), cut_off.values(signals)


def _with_nans(column: pa.ChunkedArray) -> NDArray[np.float64]:
    return to_numpy(column.fill_null(to_arrow(np.array([np.nan]))[0]) if column.null_count else column)


def _nearest(values: NDArray[np.float64], chosen: NDArray[np.bool_], threshold: float) -> Iterator[tuple[int, int]]:
    """Each side of the threshold that has any chosen value, and the number of the nearest there."""
    numbers = np.flatnonzero(chosen & np.isfinite(values))
    offsets = values[numbers] - threshold
    for side in (-1, 0, 1):
        if len(own := np.flatnonzero(np.sign(offsets) == side)):
            yield side, int(numbers[own[np.abs(offsets[own]).argmin()]])


def _quotes(dataset: Contents, drops: Drops, wanted: list[_Near]) -> dict[_Near, Quote]:
    """A quote of each document. A kept one's text is found as a dropped one's is, by its row of its piece."""
    rows: dict[_Near, Drop] = {}
    for piece in dict.fromkeys(near.piece for near in wanted):
        index = piece.index("hash", "length")
        index["offset"] = np.cumsum(index["length"], dtype=np.int64) - index["length"]
        for near in (near for near in wanted if near.piece is piece):
            rows[near] = Drop(piece, "", {name: int(column[near.position]) for name, column in index.items()})
    texts = drops.texts(list(rows.values()))
    quotes = {}
    for near, (_, _, row) in rows.items():
        origin = dataset.origins[row["origin"]]
        text = texts.get((row["origin"], row["row"]))
        quotes[near] = Quote(
            file=origin["file"],
            row=row["row"],
            line=line_of(origin, row["row"]),
            hash=f"{row['hash']:016x}",
            value=near.value,
            text=text and text[:QUOTED_CHARACTERS],
            characters=len(text or ""),
        )
    return quotes
