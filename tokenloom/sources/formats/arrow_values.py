"""The values that Arrow's types stand for, where pyarrow gives only how they are stored.

A value of the JSON type is stored as text, and a map as a list of pairs. Either may lie at any depth.
"""

import json
from collections.abc import Callable
from functools import partial
from typing import Any

import pyarrow as pa

from tokenloom.sources.slices import TOO_DEEP, BadRow, Row

Restore = Callable[[Any], Any]

_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)


def needs_restoring(fields: list[pa.Field]) -> bool:
    return _restorer(pa.struct(fields)) is not None


def row_restorer(schema: pa.Schema) -> Callable[[dict[str, Any]], Row] | None:
    """From a row as pyarrow gives it to the row that was written. None if the two are the same."""
    restorers = _field_restorers(list(schema))

    def restore_row(row: dict[str, Any]) -> Row:
        for name, restore in restorers.items():
            try:
                row[name] = restore(row[name])
            except RecursionError:
                return BadRow(TOO_DEEP)
            except ValueError as error:
                return BadRow(f'has a value of the JSON type that is not JSON, in field "{name}": {error}')
        return row

    return restore_row if restorers else None


def _field_restorers(fields: list[pa.Field]) -> dict[str, Restore]:
    return {field.name: restore for field in fields if (restore := _restorer(field.type))}


def _restorer(kind: pa.DataType) -> Restore | None:
    """None for a type whose values pyarrow gives as they are."""
    if isinstance(kind, pa.JsonType):
        return _from_json
    if isinstance(kind, pa.MapType):
        return partial(_from_pairs, _restorer(kind.item_type))
    if isinstance(kind, pa.StructType) and (restorers := _field_restorers(list(kind))):
        return partial(_in_struct, restorers)
    if isinstance(kind, _LISTS) and (restore := _restorer(kind.value_type)):
        return partial(_in_list, restore)
    if isinstance(kind, pa.DictionaryType | pa.RunEndEncodedType):
        return _restorer(kind.value_type)
    return None


def _from_json(text: str | None) -> Any:
    # Unlike orjson, Python's parser keeps lone surrogates, and every digit of a long integer.
    return None if text is None else json.loads(text)


def _from_pairs(restore: Restore | None, pairs: list[tuple[Any, Any]] | None) -> Any:
    if pairs is None:
        return None
    return {str(key): restore(value) if restore else value for key, value in pairs}


def _in_struct(restorers: dict[str, Restore], struct: dict[str, Any] | None) -> Any:
    if struct is None:
        return None
    return struct | {name: restore(struct[name]) for name, restore in restorers.items()}


def _in_list(restore: Restore, items: list[Any] | None) -> Any:
    return None if items is None else [restore(item) for item in items]
