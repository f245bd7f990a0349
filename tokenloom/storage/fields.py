"""What `keep_fields` kept of a version's documents. Its files are sorted by place, which is an origin and a row."""

import json
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenloom.storage.artifacts import File
from tokenloom.storage.contents import Contents
from tokenloom.storage.node import Node
from tokenloom.storage.tables import Parquet, to_numpy


def file_name(number: int) -> str:
    return f"fields-{number:05}.parquet"


def places_of(origins: NDArray[Any], rows: NDArray[Any]) -> NDArray[np.int64]:
    places: NDArray[np.int64] = origins.astype(np.int64) << 36 | rows.astype(np.int64)
    return places


def fields_at(dataset: Contents, places: NDArray[np.int64]) -> list[dict[str, Any]]:
    """Each document's fields, without those that were null or missing."""
    found: list[dict[str, Any]] = [{} for _ in places]
    firsts = dataset.artifact.meta["fields"]["firsts"]
    numbers = np.searchsorted(firsts, places, "right") - 1
    order = np.argsort(numbers, kind="stable")
    for wanted in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1) if len(order) else ():
        if (number := int(numbers[wanted[0]])) >= 0:
            known, values = _read(dataset.node, dataset.artifact.files[file_name(number)])
            at = np.minimum(known.searchsorted(places[wanted]), len(known) - 1)
            held = known[at] == places[wanted]  # a source with no keep_fields has no file
            for position, row in zip(wanted[held].tolist(), at[held].tolist(), strict=True):
                found[position] = json.loads(values[row].as_py())
    return found


@lru_cache(maxsize=4)
def _read(node: Node, file: File) -> tuple[NDArray[np.int64], pa.Array]:
    table = Parquet(node.read(file)).read(["place", "fields"])
    return to_numpy(table["place"]), table["fields"].combine_chunks()


def field_columns(dataset: Contents, places: NDArray[np.int64], taken: Sequence[str]) -> dict[str, pa.Array]:
    """A field whose name is `taken` gets `fields.` before it. One whose values differ in type is JSON text."""
    rows, columns = fields_at(dataset, places), {}
    for name in dataset.artifact.meta["fields"]["names"]:
        values = [row.get(name) for row in rows]
        try:
            column = pa.array(values)
        except (ValueError, TypeError, OverflowError):
            column = pa.array([None if value is None else json.dumps(value) for value in values])
        columns[f"fields.{name}" if name in taken else name] = column
    return columns
