"""The `where` and `order_by` of `peek` and `dropped`: SQL over a version's signals and kept fields.

No barred document ever matches, or a condition could spell out what it holds.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenloom.curation.conditions import FAULTS, Use, Verdict, parse
from tokenloom.curation.ordering import Values, parse_order
from tokenloom.errors import RecipeError, UsageError, suggestion
from tokenloom.lineage.field_values import field_values, stored_fields
from tokenloom.storage import fields
from tokenloom.storage.barred import barred_hashes
from tokenloom.storage.contents import Contents
from tokenloom.storage.holdouts import HeldOutPiece
from tokenloom.storage.lookups import Numbers, at_positions
from tokenloom.storage.signals import FreedError, Signals, read_signals
from tokenloom.storage.tables import bytes_to_arrow, to_arrow, to_numpy

T = TypeVar("T")
Flags = NDArray[np.bool_]
Hashes = NDArray[np.uint64]


class Searched(NamedTuple):
    matching: Flags  # for each of the rows that were given
    first: list[tuple[Values, int]]  # of those that match, in the query's order: its values, and its number


class _Name(NamedTuple):
    name: str
    is_signal: bool


class _Rows(NamedTuple):
    """What the SQL needs of some documents."""

    hashes: Hashes
    signals: dict[str, pa.Array]
    fields: pa.Array  # as JSON


class Query:
    """A condition and an order, checked against one version's signals and kept fields."""

    def __init__(self, dataset: Contents, where: str | None, order_by: str | None) -> None:
        self._dataset = dataset
        with _explained("where"):
            self._where = None if where is None else parse(where)
        with _explained("order by"):
            self.order = None if order_by is None else parse_order(order_by)

        every = Signals(dataset)
        self._types, self._freed = every.types, every.freed
        self._names: dict[str, _Name] = {}
        for label, sql in (("where", self._where), ("order by", self.order)):
            for use in sql.uses if sql else ():
                self._names[use.field] = self._meaning(label, use)
        self._signal_names = {each.name for each in self._names.values() if each.is_signal}
        self._uses_fields = not all(each.is_signal for each in self._names.values())
        asked = self._where.fields if self._where else []
        self._is_about_signals = all(self._names[name].is_signal for name in asked)  # the condition, not the order
        self._signals = Signals(dataset, self._signal_names)
        self._barred = barred_hashes(dataset.store)
        if not self._signal_names:
            self._freed = set()

    @classmethod
    def of(cls, dataset: Contents, where: str | None, order_by: str | None) -> "Query | None":
        return None if where is None and order_by is None else cls(dataset, where, order_by)

    def warnings(self) -> list[str]:
        return [f"{message}. Here they count as null" for message in sorted(self._freed | self._signals.freed)]

    def matching(self, places: Numbers, hashes: Hashes) -> Flags:
        """Which of these kept documents the condition holds for."""
        signals = self._signals.columns(places) if self._signal_names else {}
        stored = fields.stored_fields(self._dataset, places) if self._uses_fields else []
        return self._matching(_Rows(hashes, signals, bytes_to_arrow(stored, text=False)))

    def search(self, piece: HeldOutPiece, positions: Numbers, hashes: Hashes, limit: int = 0) -> Searched:
        """Which of a piece's rows at these positions match, kept or not, and the first `limit` of those."""
        rows = self._rows(piece, self._measured(piece), positions, hashes)
        matching = self._matching(rows)
        return Searched(matching, self._first(rows, matching, limit))

    def best(self, piece: HeldOutPiece, side: str, limit: int, last: Values | None) -> list[tuple[Values, int, int]]:
        """The first of a piece's documents on one side, each as its values, its position and its hash.

        It may leave out those that come after `last`, which is from an earlier piece.
        """
        if table := self._measured(piece):
            positions, hashes = to_numpy(table["position"]), to_numpy(table["hash"])
        else:
            hashes = piece.hashes()
            positions = np.arange(len(hashes))
        rows = self._rows(piece, table, positions, hashes)
        allowed = self._may_lead(rows, last)
        if self._is_about_signals:  # then most pieces have no match left, and their sides need not be read
            matching = self._matching(rows, allowed)
            if matching.any():
                matching &= piece.on_side(side, positions, hashes)
        else:
            matching = self._matching(rows, allowed & piece.on_side(side, positions, hashes))
        return [(values, int(positions[at]), int(hashes[at])) for values, at in self._first(rows, matching, limit)]

    def _may_lead(self, rows: _Rows, last: Values | None) -> Flags | bool:
        """Which rows may come before `last`. That shows at a glance where the order begins with a plain number."""
        if not (self.order and last and isinstance(last[0], float)):
            return True
        key = self.order.keys[0]
        name, is_signal = self._names[key.expression.uses[0].field]
        if not (key.expression.sql == "c0" and is_signal and name in rows.signals) or rows.signals[name].null_count:
            return True
        values = to_numpy(rows.signals[name])
        is_before: Flags = values > last[0] if key.descending else values < last[0]
        return is_before | (values == last[0]) if self.order.keys[1:] else is_before

    def _measured(self, piece: HeldOutPiece) -> pa.Table | None:
        """A piece's table of the signals that the SQL uses, if there are any."""
        return self._unless_freed(lambda: read_signals(piece, self._signal_names)) if self._signal_names else None

    def _rows(self, piece: HeldOutPiece, table: pa.Table | None, positions: Numbers, hashes: Hashes) -> _Rows:
        names = [name for name in table.schema.names if name in self._signal_names] if table else []
        own = at_positions(table.select(["position", *names]), positions) if table else {}
        signals = {name: own[name].combine_chunks().cast(self._types[name]) for name in names}
        stored = None
        if self._uses_fields:
            stored = self._unless_freed(lambda: stored_fields(piece, positions, self._barred))
        return _Rows(hashes, signals, pa.nulls(len(positions)) if stored is None else stored)

    def _first(self, rows: _Rows, matching: Flags, limit: int) -> list[tuple[Values, int]]:
        numbers = np.flatnonzero(matching)
        if not (self.order and limit and len(numbers)):
            return []
        with _explained("order by"):
            columns = [
                self._column(rows, use, numbers, sorted_by=key.expression.gives == "any")
                for key in self.order.keys
                for use in key.expression.uses
            ]
            first = self.order.first(columns, len(numbers), limit)
        return [(values, int(numbers[at])) for values, at in first]

    def _matching(self, rows: _Rows, allowed: Flags | bool = True) -> Flags:
        matching: Flags = allowed & ~np.isin(rows.hashes, np.array(self._barred, np.uint64))
        if not (self._where and matching.any()):
            return matching
        # Signals are judged sooner than picked out. A field is not, and one of another row could be of a wrong type.
        of_signals = self._is_about_signals
        numbers = np.arange(len(matching)) if of_signals else np.flatnonzero(matching)
        with _explained("where"):
            verdicts = self._where.holds([self._column(rows, use, numbers) for use in self._where.uses], len(numbers))
            if (verdicts == Verdict.TOO_LARGE).any():
                raise ValueError(FAULTS[Verdict.TOO_LARGE])
        matching[slice(None) if of_signals else numbers] &= verdicts == Verdict.TRUE
        return matching

    def _column(self, rows: _Rows, use: Use, numbers: NDArray[np.intp], *, sorted_by: bool = False) -> pa.Array:
        name, is_signal = self._names[use.field]
        if is_signal and name not in rows.signals:
            return pa.nulls(len(numbers), self._types[name])
        column = rows.signals[name] if is_signal else rows.fields
        if len(numbers) < len(column):
            column = column.take(to_arrow(numbers))
        return column if is_signal else field_values(column, name, use.kind, sorted_by=sorted_by)

    def _unless_freed(self, read: Callable[[], T]) -> T | None:
        try:
            return read()
        except FreedError as error:
            self._freed.add(str(error))
            return None

    def _meaning(self, label: str, use: Use) -> _Name:
        """The signal or field that a name stands for. One that is both is the signal, and `fields.name` the field."""
        kept = self._dataset.artifact.meta.get("fields", {"names": []})["names"]
        known = {f"fields.{name}": _Name(name, False) for name in kept}
        known |= {f"signals.{name}": _Name(name, True) for name in self._types}
        known |= {name: _Name(name, False) for name in kept}
        known |= {name: _Name(name, True) for name in self._types}
        if use.field not in known:
            raise UsageError(
                f'{label}: "{use.field}" is no signal or kept field of {self._dataset.ref}'
                f"{suggestion(use.field, [*self._types, *kept])}. "
                f"Its signals are: {', '.join(self._types) or 'none, as no source has quality or scores'}. "
                f"Its kept fields are: {', '.join(kept) or 'none, as no source has keep_fields'}."
                + "".join(f" {message}." for message in sorted(self._freed))
            )
        name, is_signal = known[use.field]
        is_text = is_signal and pa.types.is_string(self._types[name])
        if is_signal and use.kind != "any" and is_text != (use.kind in ("text", "time")):
            raise UsageError(f'{label}: "{name}" is {"text" if is_text else "a number"}, and is used otherwise')
        return known[use.field]


class Leaders(Generic[T]):
    """The first so many of all that is added, in a query's order. Of a tie, the one that was added first leads."""

    def __init__(self, query: Query, limit: int) -> None:
        self._order, self._limit = query.order, limit
        self._held: list[tuple[Values, T]] = []

    def add(self, entries: Iterable[tuple[Values, T]]) -> None:
        if self._order:
            with _explained("order by"):
                self._held = self._order.sorted([*self._held, *entries])[: self._limit]

    def last(self) -> Values | None:
        """What an entry must come before, once there are enough."""
        held = self._held
        return held[-1][0] if held and len(held) == self._limit else None

    def items(self) -> list[T]:
        return [item for _, item in self._held]


@contextmanager
def _explained(label: str) -> Iterator[None]:
    try:
        yield
    except RecipeError as error:
        raise UsageError(f"{label} {error}") from None
    except ValueError as error:
        raise UsageError(f"{label} cannot be worked out: {error}") from None
