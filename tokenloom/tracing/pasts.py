"""What the store knows of a document from before its extraction and edits: its page, and its earlier text."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import orjson
import pyarrow as pa

from tokenloom.errors import TokenloomError
from tokenloom.storage.artifacts import Artifact, read_manifest
from tokenloom.storage.contents import Contents
from tokenloom.storage.layout import DOCUMENTS, Origin
from tokenloom.storage.reasons import Reason
from tokenloom.storage.store import Store
from tokenloom.storage.tables import open_table, to_numpy

Row = tuple[int, int, int]  # an origin of the dataset, a row of it, and the hash of that row's document


class Unedited(NamedTuple):
    identity: int  # the hash of the row's text
    text: str | None  # if a stage before the edits stored it


class _Found(NamedTuple):
    place: tuple[int, int]
    artifact: Artifact
    table: pa.Table
    position: int


def pages_of(dataset: Contents, rows: Iterable[Row]) -> dict[tuple[int, int], dict[str, str]]:
    """The `url` and `record` of those that were extracted from a page, by origin and row."""
    pages = {}
    for place, _, table, position in _stored(dataset, rows) if "identified" in dataset.artifact.params else ():
        if record := table["record"][position].as_py():
            pages[place] = {"record" if key == "id" else key: value for key, value in orjson.loads(record).items()}
    return pages


def unedited(dataset: Contents, row: Row) -> Unedited | None:
    """What a document was before its source's edits, or None if the store no longer says."""
    for _, edit, table, position in _stored(dataset, [row]):
        identity = table["identity"][position].as_py() or row[2]
        with suppress(TokenloomError):
            for earlier in filter(None, (read_manifest(dataset.store, name) for name in edit.inputs)):
                before = open_table(dataset.store.files, earlier.files[DOCUMENTS]).read(["text", "fate"])
                is_there = before["fate"][position].as_py() == Reason.KEPT
                return Unedited(identity, before["text"][position].as_py() if is_there else None)
        return Unedited(identity, None)
    return None


def is_joined(store: Store, artifact_id: str) -> bool:
    """Whether a table's documents were joined. Then its rows are numbered within the source, not within a slice."""
    edit = read_manifest(store, artifact_id) if artifact_id.startswith("edit/") else None
    return any(name.startswith("join/") for name in (edit.inputs if edit else [artifact_id]))


def slice_number(origin: Origin, row: int) -> int:
    """Which of a file's slices holds this row."""
    return max(0, bisect_right(origin["slices"], row, key=lambda each: each["first_row"]) - 1)


def _stored(dataset: Contents, rows: Iterable[Row]) -> Iterator[_Found]:
    """Each row in the last table of its piece's text. Each table is read once."""
    by_artifact: dict[str, list[tuple[Row, int]]] = defaultdict(list)
    for row in rows:
        slices = dataset.origins[row[0]]["slices"]
        number = slice_number(dataset.origins[row[0]], row[1])
        for name in slices[number]["documents"]:
            by_artifact[name].append((row, row[1] - slices[number]["first_row"]))
    for name, wanted in by_artifact.items():
        with suppress(TokenloomError):  # gc frees a table that holds a barred document
            artifact = read_manifest(dataset.store, name)
            if not artifact or DOCUMENTS not in artifact.files:
                continue
            table = open_table(dataset.store.files, artifact.files[DOCUMENTS]).read(
                ["row", "hash", "identity", "record"]
            )
            joined = is_joined(dataset.store, name)
            for (origin, in_origin, value), in_slice in wanted:
                same = to_numpy(table["hash"]) == np.uint64(value)
                at_row = to_numpy(table["row"]) == (in_origin if joined else in_slice)
                for position in np.flatnonzero(same & at_row)[:1].tolist():
                    yield _Found((origin, in_origin), artifact, table, position)
