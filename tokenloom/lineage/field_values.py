"""Kept fields as columns for SQL. They are stored as a JSON object for each row, in which a field may have any type."""

import json
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from tokenloom.curation.conditions import Kind
from tokenloom.storage.holdouts import HeldOutPiece
from tokenloom.storage.layout import FIELDS
from tokenloom.storage.lookups import Numbers, at_positions, rows_or_nulls
from tokenloom.storage.signals import read_learnt
from tokenloom.storage.tables import Parquet, to_arrow, to_numpy

_TYPES: dict[Kind, list[pa.DataType]] = {  # that are tried in turn, for all rows at once
    "number": [pa.int64(), pa.float64()],
    "text": [pa.string()],
    "time": [pa.string()],
    "truth": [pa.bool_()],
    "any": [pa.int64(), pa.float64(), pa.string(), pa.bool_()],
}
_NEEDS = {"number": "a number", "text": "text", "time": "a date", "truth": "true or false"}
_TRUTHS = {"true": True, "false": False, "1": True, "0": False}


def stored_fields(piece: HeldOutPiece, positions: Numbers, barred: Collection[int]) -> pa.Array:
    """The JSON of the rows at these positions, kept or not. It is null for one that has none, or is barred."""
    if not (file := piece.tokenized.files.get(FIELDS)):
        return pa.nulls(len(positions), pa.large_binary())
    table = piece.read(Parquet(read_learnt(piece, file, "kept fields")), ["fields"])
    if barred:
        is_barred = np.isin(to_numpy(table["hash"]), np.array(list(barred), np.uint64))
        table = table.take(to_arrow(np.flatnonzero(~is_barred)))
    return at_positions(table.select(["position", "fields"]), positions)["fields"].combine_chunks()


def field_values(stored: pa.Array, name: str, kind: Kind, *, sorted_by: bool = False) -> pa.Array:
    """One field of each row's JSON, as the kind that SQL uses it as. A ValueError names a value that is not that.

    Where any kind will do, values of several types become text, unless they are to be `sorted_by` as they are.
    """
    for type_ in _TYPES[kind]:
        with suppress(pa.ArrowException):
            return _read_as(stored, name, type_)
    values = [_as(kind, name, json.loads(row or "{}").get(name)) for row in stored.to_pylist()]
    with suppress(ValueError, TypeError, OverflowError):
        return pa.array(values)
    if sorted_by:
        raise ValueError(f'the values of "{name}" differ in type: order by TRY_CAST({name} AS DOUBLE), or {name}::TEXT')
    return pa.array([value if value is None or type(value) is str else json.dumps(value) for value in values])


def _read_as(stored: pa.Array, name: str, type_: pa.DataType) -> pa.Array:
    """Arrow reads the objects end to end, and refuses any value of another type."""
    from pyarrow import json as arrow_json

    known = stored.drop_null().cast(pa.large_binary())
    if not len(known):
        return pa.nulls(len(stored))
    start, end = np.frombuffer(known.buffers()[1], np.int64)[[known.offset, known.offset + len(known)]].tolist()
    table = arrow_json.read_json(
        pa.BufferReader(known.buffers()[2][start:end]),
        arrow_json.ReadOptions(use_threads=False, block_size=min(end - start + 1, 2**31 - 1)),
        arrow_json.ParseOptions(pa.schema({name: type_}), True, "ignore"),
    )
    if stored.null_count:
        is_known = to_numpy(stored.is_valid().cast(pa.uint8())).view(np.bool_)
        table = rows_or_nulls(table, np.where(is_known, np.cumsum(is_known) - 1, -1))
    column = table[name].combine_chunks()
    return column if column.null_count < len(column) else pa.nulls(len(column))  # whose type says nothing


def _as(kind: Kind, name: str, value: Any) -> Any:
    """As in a source's `where`, text is read as a number or a truth where it is used as one, and a blank is null."""
    if value is None or kind == "any" or (kind in ("text", "time") and type(value) is str):
        return value
    if type(value) is str and not value.strip():
        return None
    with suppress(ValueError, KeyError, OverflowError):
        if kind == "truth":
            return _TRUTHS[str(value).strip().lower()]
        if kind == "number" and type(value) in (int, float, str):
            number = float(value)
            return None if np.isnan(number) else number
    way_out = f"TRY_CAST({name} AS DOUBLE) makes that null" if kind == "number" else f"cast it, as in {name}::TEXT"
    raise ValueError(f'the field "{name}" is {value!r:.60} in some document, and is used as {_NEEDS[kind]}: {way_out}')
