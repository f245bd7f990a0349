"""JSON values as Arrow columns whose type is settled beforehand, so that all files of an export agree.

Objects take Arrow's JSON type. A struct would give every row the keys of all the others, as nulls.
"""

import json
from collections.abc import Sequence
from typing import Any

import orjson
import pyarrow as pa

JSON = pa.json_()

_PLAIN = {"bool": pa.bool_(), "int": pa.int64(), "float": pa.float64(), "str": pa.string()}
_DECIMALS_READ = 15  # by the JSON parser of the datasets library


class FieldType:
    """The column type of a kept field, which is learnt from all of its values."""

    def __init__(self) -> None:
        self._kinds: set[str] = set()
        self._item_kinds: set[str] = set()  # in its lists

    def add(self, values: Sequence[Any]) -> None:
        self._kinds.update(map(_kind, values))
        self._item_kinds.update(_kind(item) for value in values if isinstance(value, list) for item in value)

    @property
    def arrow(self) -> pa.DataType:
        return self._exact() or pa.string()

    def column(self, values: Sequence[Any]) -> pa.Array:
        """Some values as a column. If no one type holds all the field's values, each is JSON text."""
        if exact := self._exact():
            return column_of(values, exact)
        return pa.array([None if value is None else json.dumps(value) for value in values], pa.string())

    def _exact(self) -> pa.DataType | None:
        kinds = self._kinds - {"NoneType"}
        if kinds == {"list"} and (items := _plain_type(self._item_kinds)):
            return pa.list_(items)
        return JSON if kinds and kinds <= {"list", "dict"} else _plain_type(kinds)


def _kind(value: Any) -> str:
    """The name of a value's type. A "long" whole number would change as a float, and a "huge" one fits no column."""
    if type(value) is int and abs(value) > 2**53:
        return "long" if -(2**63) <= value < 2**63 else "huge"
    return type(value).__name__


def _plain_type(kinds: set[str]) -> pa.DataType | None:
    kinds = kinds - {"NoneType"} or {"str"}
    if kinds <= {"int", "long"}:
        return pa.int64()
    if kinds == {"int", "float"}:
        return pa.float64()
    return _PLAIN.get(min(kinds)) if len(kinds) == 1 else None


def column_of(values: Sequence[Any], kind: pa.DataType) -> pa.Array:
    if kind == JSON:
        return pa.array([None if value is None else _json(value) for value in values], pa.string()).cast(JSON)
    return pa.array(values, kind)


def _json(value: Any) -> str:
    try:
        return orjson.dumps(_with_spelt_floats(value)).decode()
    except orjson.JSONEncodeError:  # a huge number
        return json.dumps(value, ensure_ascii=False)


def _with_spelt_floats(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: item if type(item) is str else _with_spelt_floats(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_with_spelt_floats, value))
    return _spelt(value) if isinstance(value, float) else value


def _spelt(number: float) -> float | orjson.Fragment:
    """The same number, with as many zeros after it as the datasets library needs to read it exactly.

    Its parser multiplies the decimals by a power of ten, so a model would learn 0.7 as 0.7000000000000001.
    """
    whole, _, decimals = repr(number).partition(".")
    while decimals.isdigit() and len(decimals) <= _DECIMALS_READ:
        if abs(int(whole)) + int(decimals) * float(f"1e-{len(decimals)}") == abs(number):
            return orjson.Fragment(f"{whole}.{decimals}")
        decimals += "0"
    return number
