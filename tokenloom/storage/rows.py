"""Rows of fixed width, each with a checksum of itself and its position, so that any range can be read and trusted."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenloom.errors import DamagedError
from tokenloom.randomness import scramble
from tokenloom.storage.artifacts import Draft, damage
from tokenloom.storage.files import Files

Rows = NDArray[Any]
Places = list[tuple[int, int]] | None  # each slice's origin and first row; None where a join has applied them


class RowRange(NamedTuple):
    path: str
    start: int
    end: int


def row_type(**columns: str) -> Any:
    """A record of these columns, padded to whole 64-bit words, whose last four bytes are the seal."""
    packed = np.dtype(list(columns.items()))
    size = -(-(packed.itemsize + 4) // 8) * 8
    offsets = [packed.fields[name][1] for name in columns]  # type: ignore[index]
    layout = {"names": [*columns, "seal"], "formats": [*columns.values(), "<u4"], "offsets": [*offsets, size - 4]}
    return np.dtype(layout | {"itemsize": size})  # type: ignore[call-overload]


# A kept document: where its text came from, and where its ids lie in its tokenized piece.
DOCUMENT = row_type(hash="<u8", row="<i8", offset="<i8", origin="<u4", length="<u4", check="<u4")


# The mask of so many tokens, a bit for each. A piece of conversations has such rows after its ids, in the same file.
MASK = row_type(bits="60u1")
MASK_TOKENS = 480


def sealed(kind: Any, columns: Mapping[str, NDArray[Any]], first: int = 0) -> memoryview:
    """The rows' bytes, for a file in which they follow the space of `first` others."""
    rows = np.zeros(len(next(iter(columns.values()))), kind)
    for column, values in columns.items():
        rows[column] = values
    return resealed(rows, first)


def resealed(rows: Rows, first: int) -> memoryview:
    """The bytes of whole rows, whose seals are set in place."""
    rows["seal"] = 0
    rows["seal"] = _seals(rows, first + np.arange(len(rows)))
    return rows.view(np.uint8).data


def write_rows(draft: Draft, name: str, kind: Any, columns: Mapping[str, NDArray[Any]]) -> None:
    draft.write(name, sealed(kind, columns))


def read_rows(files: Files, ranges: Sequence[RowRange], kind: Any) -> Rows:
    """The ranges' rows, end to end."""
    ranges = [each for each in ranges if each.end > each.start]
    spans = [(path, start * kind.itemsize, end * kind.itemsize) for path, start, end in ranges]
    try:
        read = files.read_ranges(spans)
    except FileNotFoundError:
        raise DamagedError("a file of rows vanished while it was being read") from None
    for (path, start, end), data in zip(spans, read, strict=True):
        if len(data) != end - start:
            files.refuse_short_read(path, start + len(data))
            raise damage(files, path, "is damaged: it is cut short")
    rows = np.frombuffer(bytearray().join(read), kind)
    starts, counts = np.array([(each.start, each.end - each.start) for each in ranges], np.int64).reshape(-1, 2).T
    seals = rows["seal"].copy()
    rows["seal"] = 0
    if len(wrong := np.flatnonzero(seals != _seals(rows, consecutive(starts, counts)))):
        path = ranges[int(np.cumsum(counts).searchsorted(wrong[0], "right"))].path
        raise damage(files, path, "is damaged: a row does not match its checksum")
    return rows


def placed(
    origins: NDArray[Any], rows: NDArray[Any], places: Places, first_origin: int
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """From a piece's own numbers of origins and rows to its source's, or its dataset's."""
    if not places:
        return origins.astype(np.int64) + first_origin, rows
    numbers, first_rows = np.array(places, np.int64)[origins].T
    return numbers + first_origin, rows + first_rows


def consecutive(starts: NDArray[np.int64], counts: NDArray[np.int64]) -> NDArray[np.int64]:
    """`count` numbers from each `start`, end to end."""
    numbers: NDArray[np.int64] = np.repeat(starts - (np.cumsum(counts) - counts), counts)
    return numbers + np.arange(len(numbers))


def _seals(rows: Rows, positions: NDArray[np.int64]) -> NDArray[np.uint32]:
    words = rows.view("<u8").reshape(len(rows), rows.itemsize // 8)
    weights = scramble(np.arange(1, words.shape[1] + 1, dtype=np.uint64)) | np.uint64(1)
    return scramble(words @ weights + positions.astype(np.uint64) + np.uint64(1)).astype(np.uint32)
