"""A source's `where`, on rows of any format.

Each row is judged with its own values' types, so its verdict depends neither on its neighbours nor on its file.
"""

import re
from collections import defaultdict
from contextlib import suppress
from datetime import date
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from tokenloom.curation.conditions import Condition, Kind, parse
from tokenloom.sources.fields import field_of
from tokenloom.sources.formats.arrow import narrow_floats
from tokenloom.sources.inputs import InputFile
from tokenloom.sources.slices import WRONG_TYPE, BadRow, Slice
from tokenloom.storage.reasons import Reason

_TRUTHS = {"true": True, "false": False, "1": True, "0": False}
_NEEDS = {"number": "a number", "text": "text", "truth": "true or false", "time": "a date such as 2021-05-13"}
_YEAR_FIRST = re.compile(r"\s*[0-9]{4}[-/]")  # DuckDB would put 05/06/21 in the year 5


def verdicts(where: str, rows: list[dict[str, Any]], slice_: Slice, file: InputFile) -> list[bool | BadRow]:
    condition = parse(where)
    cells = slice_.format in ("csv", "tsv")  # which have no types, and are null where they are empty
    narrow = narrow_floats(slice_, file) if rows and slice_.kind in ("arrow", "parquet") else set()
    found: list[bool | BadRow] = [False] * len(rows)
    groups: dict[tuple[Any, ...], list[tuple[int, list[Any]]]] = defaultdict(list)
    for number, row in enumerate(rows):
        try:
            values = _values(condition, row, cells, narrow)
        except TypeError as error:
            found[number] = BadRow(f"{WRONG_TYPE} {error}")
        else:
            groups[tuple(map(_shape, values))].append((number, values))
    for group in groups.values():
        try:
            columns = [pa.array(column) for column in zip(*(values for _, values in group), strict=True)]
            results, fault = condition.holds(columns, len(group)).tolist(), "a value cannot be converted"
        except (ValueError, TypeError, OverflowError) as error:
            results, fault = [-1] * len(group), str(error)
        for (number, values), result in zip(group, results, strict=True):
            found[number] = result > 0 if result >= 0 else BadRow(f"{WRONG_TYPE} {fault}, {_shown(condition, values)}")
    return found


def _shown(condition: Condition, values: list[Any]) -> str:
    named = dict(zip((use.field for use in condition.uses), values, strict=True))
    return "with " + ", ".join(f"{field} = {value!r:.60}" for field, value in named.items())


def _shape(value: Any) -> Any:
    if type(value) is list:
        return frozenset(map(_shape, value))
    return tuple((key, _shape(item)) for key, item in value.items()) if type(value) is dict else type(value)


def _values(condition: Condition, row: dict[str, Any], cells: bool, narrow: set[str]) -> list[Any]:
    values = []
    for field, kind, _ in condition.uses:
        value = field_of(row, field)
        if field in narrow and type(value) is float:  # widened bit by bit, 0.7 would be less than 0.7
            value = float(str(np.float32(value)))
        try:
            values.append(None if isinstance(value, Reason) or (cells and value == "") else _as(kind, value))
        except (ValueError, KeyError):
            raise TypeError(f'its field "{field}" is {value!r:.60}, and is used as {_NEEDS.get(kind)}') from None
    for comparison in {use.comparison for use in condition.uses} - {None} if cells else ():
        with suppress(ValueError):  # cells that are compared with each other are numbers if they all can be
            compared = [at for at, use in enumerate(condition.uses) if use.comparison == comparison and values[at]]
            for at, number in [(at, _as("number", values[at])) for at in compared]:
                values[at] = number
    return values


def _as(kind: Kind, value: Any) -> Any:
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if kind == "truth":
        return _TRUTHS[str(value).strip().lower()]
    if kind == "number" and type(value) is str:
        value = int(value) if value.strip().lstrip("+-").isdecimal() else float(value)
    if type(value) is Decimal:
        value = float(value)
    if kind != "any" and not (type(value) in (int, float) if kind == "number" else isinstance(value, str | date)):
        raise ValueError
    if type(value) is str:
        if kind == "time" and not _YEAR_FIRST.match(value):
            raise ValueError
        return value if value.isascii() else value.encode(errors="replace").decode()
    if type(value) is int and abs(value) >= 1 << 63:
        return Decimal(value)
    return value if value == value else None  # NaN would be greater than any number
