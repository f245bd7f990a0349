"""A source's `where`, on rows of any format.

Each row is judged with its own values' types, so its verdict depends neither on its neighbours nor on its file.
"""

from collections import defaultdict
from contextlib import suppress
from datetime import date
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from tokenloom.curation import dates
from tokenloom.curation.conditions import FAULTS, Kind, Verdict, parse
from tokenloom.sources.fields import field_of, too_deep
from tokenloom.sources.formats.arrow import schema_of
from tokenloom.sources.inputs import InputFile
from tokenloom.sources.slices import WRONG_TYPE, BadRow, Row, Slice
from tokenloom.storage.reasons import Reason

_TRUTHS = {"true": True, "false": False, "1": True, "0": False}
_NEEDS = {"number": "a number", "text": "text", "truth": "true or false", "time": "a date such as 2021-05-13"}


class Judge:
    """Judges the rows of one slice, and notes what would explain it if none is kept."""

    def __init__(self, where: str, slice_: Slice, file: InputFile) -> None:
        self._condition, self._slice, self._file = parse(where), slice_, file
        self._cells = slice_.format in ("csv", "tsv")  # which have no types, and are null where they are empty
        self._comparisons: dict[int, list[int]] = defaultdict(list)  # the uses that are compared with each other
        for at, use in enumerate(self._condition.uses):
            if use.comparison is not None:
                self._comparisons[use.comparison].append(at)
        self.kept_any = False
        self.undecided = False  # whether the condition was null for any row
        self.nulls = set(self._condition.fields)  # in every row so far

    def verdicts(self, run: list[tuple[int, Row]]) -> dict[int, bool | BadRow]:
        """The verdict on each row that has fields, by its number."""
        found: dict[int, bool | BadRow] = {}
        groups: dict[tuple[Any, ...], dict[int, list[Any]]] = defaultdict(dict)
        for number, row in run:
            if not isinstance(row, dict):
                continue
            values = self._values(row)
            if isinstance(values, BadRow):
                found[number] = values
            else:
                groups[tuple(map(_shape, values))][number] = values
        for group in groups.values():
            found |= zip(group, self._of_one_shape(list(group.values())), strict=True)
        return found

    def _of_one_shape(self, rows: list[list[Any]]) -> list[bool | BadRow]:
        self.nulls -= {use.field for use, value in zip(self._condition.uses, rows[0], strict=True) if value is not None}
        try:
            columns = [pa.array(column) for column in zip(*rows, strict=True)]
            results = self._condition.holds(columns, len(rows)).tolist()
        except (ValueError, TypeError, OverflowError) as error:
            return [self._bad(str(error), values) for values in rows]
        self.kept_any |= Verdict.TRUE in results
        self.undecided |= Verdict.NULL in results
        return [
            self._bad(FAULTS[result], values) if result in FAULTS else result == Verdict.TRUE
            for result, values in zip(results, rows, strict=True)
        ]

    def _bad(self, fault: str, values: list[Any]) -> BadRow:
        named = dict(zip((use.field for use in self._condition.uses), values, strict=True))
        shown = ", ".join(f"{field} = {value!r:.60}" for field, value in named.items())
        return BadRow(f"{WRONG_TYPE} {fault}, with {shown}")

    @cached_property
    def _narrow(self) -> dict[str, pa.DataType]:
        """The columns that have floats of under 64 bits anywhere in them."""
        schema = schema_of(self._slice, self._file) if self._slice.kind in ("arrow", "parquet") else []
        return {column.name: column.type for column in schema if _has_narrow_floats(column.type)}

    def _values(self, row: dict[str, Any]) -> list[Any] | BadRow:
        if self._narrow:
            row = row | {name: _as_written(row.get(name), type_) for name, type_ in self._narrow.items() if name in row}
        values = []
        for field, kind, _ in self._condition.uses:
            value = field_of(row, field)
            if type(value) in (dict, list) and (fault := too_deep(field, value)):
                return fault
            try:
                values.append(None if isinstance(value, Reason) or (self._cells and value == "") else _as(kind, value))
            except (ValueError, KeyError):
                return BadRow(f'{WRONG_TYPE} its field "{field}" is {value!r:.60}, and is used as {_NEEDS.get(kind)}')
        for uses in self._comparisons.values():
            compared = [at for at in uses if values[at] is not None]
            for at, value in zip(compared, self._comparable([values[at] for at in compared]), strict=True):
                values[at] = value
        return values

    def _comparable(self, values: list[Any]) -> list[Any]:
        """Fields that are compared with each other are dates if they all can be, and cells likewise numbers."""
        if all(type(value) is str for value in values):
            moments = [moment for value in values if (moment := dates.moment(value))]
            if len(moments) == len(values) > 1:
                return [moment.isoformat(timespec="microseconds") for moment in moments]
        if self._cells:
            with suppress(ValueError):
                return [_as("number", value) for value in values]
        return values


def _has_narrow_floats(type_: pa.DataType) -> bool:
    if pa.types.is_floating(type_):
        return bool(type_.bit_width < 64)
    return any(_has_narrow_floats(type_.field(number).type) for number in range(type_.num_fields))


def _as_written(value: Any, type_: pa.DataType) -> Any:
    """With each narrow float as its shortest decimal. Widened bit by bit, 0.7 would be less than 0.7."""
    if isinstance(value, float | np.floating) and pa.types.is_floating(type_):
        return float(str(np.dtype(f"f{type_.bit_width // 8}").type(value)))
    if isinstance(value, dict) and pa.types.is_struct(type_):
        return {field.name: _as_written(value.get(field.name), field.type) for field in type_}
    if isinstance(value, dict) and pa.types.is_map(type_):
        return {key: _as_written(item, type_.item_type) for key, item in value.items()}
    if isinstance(value, list) and type_.num_fields == 1:
        return [_as_written(item, type_.field(0).type) for item in value]
    return value


def _shape(value: Any) -> Any:
    if type(value) is list:
        return frozenset(map(_shape, value))
    return tuple((key, _shape(item)) for key, item in value.items()) if type(value) is dict else type(value)


def _as(kind: Kind, value: Any) -> Any:
    value = _plain(value)
    if value is None or kind == "any":
        return value
    if kind != "text" and type(value) is str and not value.strip():  # as an empty cell is
        return None
    if kind == "truth":
        return _TRUTHS[str(value).strip().lower()]
    if kind == "number":
        if type(value) is str:
            return _plain(int(value) if value.strip().lstrip("+-").isdecimal() else float(value))
        fits = type(value) in (int, float, Decimal)
    else:
        fits = type(value) is str and (kind == "text" or dates.starts_with_year(value))
    if not fits:
        raise ValueError
    return value


def _plain(value: Any) -> Any:
    """The value as a JSON file would give it, and as Arrow can hold it."""
    if type(value) is str:
        return value if value.isascii() else value.encode(errors="replace").decode()
    if type(value) is int:
        return value if abs(value) < 1 << 63 else Decimal(value)
    if isinstance(value, (float, Decimal)):
        return float(value) if value == value else None  # NaN would be greater than any number
    if type(value) is list:
        return list(map(_plain, value))
    if type(value) is dict:
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return dates.as_text(value) if isinstance(value, date) else value
