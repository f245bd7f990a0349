"""What `keep_fields` kept of a version's documents. Its files are sorted by place, which is an origin and a row."""

import json
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenloom.storage.contents import Contents
from tokenloom.storage.lookups import PLACE, Lookup, rows_at
from tokenloom.storage.lookups import places_of as places_of
from tokenloom.storage.tables import Parquet


def file_name(number: int) -> str:
    return f"fields-{number:05}.parquet"


def fields_at(dataset: Contents, places: NDArray[np.int64]) -> list[dict[str, Any]]:
    """Each document's fields, without those that were null or missing."""
    return [json.loads(stored) for stored in stored_fields(dataset, places)]


def stored_fields(dataset: Contents, places: NDArray[np.int64]) -> list[bytes]:
    """Each document's fields as a JSON object. Calls for one version share their reading."""
    found = [b"{}"] * len(places)
    firsts = dataset.artifact.meta["fields"]["firsts"]
    numbers = np.searchsorted(firsts, places, "right") - 1
    order = np.argsort(numbers, kind="stable")
    by_file = np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1)
    for wanted in filter(len, by_file):
        if (number := int(numbers[wanted[0]])) >= 0:
            table = _lookup(dataset).table(number)
            is_there, rows = rows_at(table, places[wanted])  # a source with no keep_fields has no file
            values = rows["fields"].cast(pa.large_binary()).to_pylist()
            for position, value in zip(wanted[is_there].tolist(), values, strict=True):
                found[position] = value
    return found


@lru_cache(maxsize=1)
def _lookup(dataset: Contents) -> Lookup:
    def read(number: int) -> pa.Table:
        table = Parquet(dataset.node.read(dataset.artifact.files[file_name(number)])).read(["place", "fields"])
        return table.rename_columns([PLACE, "fields"])

    return Lookup(read)


def field_columns(dataset: Contents, places: NDArray[np.int64], taken: Sequence[str]) -> dict[str, pa.Array]:
    """A column for each kept field.

    A field whose name is `taken` gets `fields.` before it. One whose values differ in type is JSON text.
    """
    rows, columns = fields_at(dataset, places), {}
    for name in dataset.artifact.meta["fields"]["names"]:
        values = [row.get(name) for row in rows]
        try:
            column = pa.array(values)
        except (ValueError, TypeError, OverflowError):
            column = pa.array([None if value is None else json.dumps(value) for value in values])
        columns[f"fields.{name}" if name in taken else name] = column
    return columns
