"""A table of numbers that is too long for memory: appended to a nameless file, and read back by row."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from tokenloom.storage.files import Files
from tokenloom.storage.local import LocalFiles
from tokenloom.storage.tables import Columns

_PAGE_ROWS = 32  # rows are read in pages, since those that are asked for together mostly lie together
_ROWS_AT_ONCE = 1 << 16


class Spill:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._type: np.dtype[Any] = np.dtype([])

    def append(self, columns: Columns) -> None:
        self._type = np.dtype([(name, column.dtype) for name, column in columns.items()])
        self._file.write(np.rec.fromarrays(list(columns.values()), self._type).data)

    def take(self, rows: NDArray[Any]) -> Columns:
        self._file.flush()
        opaque = np.dtype((np.void, self._type.itemsize))  # numpy would copy a record field by field
        found, size = np.empty(len(rows), opaque), _PAGE_ROWS * opaque.itemsize
        stored = np.argsort(rows)
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            places = stored[start : start + _ROWS_AT_ONCE]
            pages, numbers = np.unique(rows[places] // _PAGE_ROWS, return_inverse=True)
            data = b"".join([os.pread(self._file.fileno(), size, page * size) for page in pages.tolist()])
            found[places] = np.frombuffer(data, opaque).take(numbers * _PAGE_ROWS + rows[places] % _PAGE_ROWS)
        return {name: found.view(self._type)[name] for name in self._type.names or ()}


@contextmanager
def spilling(files: Files) -> Iterator[Spill]:
    """Where the store's unfinished files go. Having no name, it is gone however the process ends."""
    folder = files.scratch().parent
    with LocalFiles(folder).explained(), tempfile.TemporaryFile(dir=folder) as file:
        yield Spill(file)
