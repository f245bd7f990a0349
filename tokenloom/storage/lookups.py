"""Looks documents up by their places, in tables that each cover one range of places.

A shuffled split comes back to each table again and again. So a table is read from the store only once, and those that
do not fit in memory wait in a temporary file.
"""

import mmap
import os
import threading
import weakref
from collections.abc import Callable
from typing import IO, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenloom.storage.spilling import append, temporary_file
from tokenloom.storage.tables import to_arrow, to_numpy

Numbers = NDArray[np.int64]

PLACE = "(place)"  # the column by which each table is sorted. No signal can have this name
HELD_BYTES = 64 << 20


def places_of(origins: NDArray[Any], rows: NDArray[Any]) -> Numbers:
    """Each document's origin and row as one number."""
    places: Numbers = origins.astype(np.int64) << 36 | rows.astype(np.int64)
    return places


def rows_at(table: pa.Table, places: Numbers) -> tuple[NDArray[np.bool_], pa.Table]:
    """Which of the places a table has, and its rows for those."""
    known = to_numpy(table[PLACE])
    at = np.minimum(known.searchsorted(places), len(known) - 1)
    is_there = known[at] == places
    return is_there, table.drop_columns([PLACE]).take(to_arrow(at[is_there]))


def at_positions(table: pa.Table, positions: Numbers) -> pa.Table:
    """A piece's table, with a row for each of these positions. One that it lacks is all null."""
    own = to_numpy(table["position"])
    if np.array_equal(own, positions):
        return table
    row_of = np.full(max(own.max(initial=0), positions.max(initial=0)) + 1, -1)
    row_of[own] = np.arange(len(own))
    return rows_or_nulls(table, row_of[positions])


def rows_or_nulls(table: pa.Table, numbers: Numbers) -> pa.Table:
    """The rows with these numbers, and nulls for each -1."""
    is_known = pa.py_buffer(np.packbits(numbers >= 0, bitorder="little"))
    return table.take(pa.Array.from_buffers(pa.int64(), len(numbers), [is_known, pa.py_buffer(numbers)]))


class Lookup:
    """Keeps the tables that `read(number)` gives. None stands for one with no rows."""

    def __init__(self, read: Callable[[int], pa.Table | None]) -> None:
        self._read = read
        self._start_over()

    def _start_over(self) -> None:
        self._process = os.getpid()
        self._turn = threading.Lock()
        self._held: dict[int, pa.Table | None] = {}
        self._held_bytes = 0
        self._spilled: dict[int, tuple[int, int]] = {}  # each table's start and size in the file
        self._file: IO[bytes] | None = None

    def table(self, number: int) -> pa.Table | None:
        if self._process != os.getpid():  # a forked process must not write to its parent's file
            self._start_over()
        with self._turn:
            if number in self._held:
                return self._held[number]
            if self._file and number in self._spilled:
                start, size = self._spilled[number]
                mapped = mmap.mmap(self._file.fileno(), size, access=mmap.ACCESS_READ, offset=start)
                return pa.ipc.open_stream(pa.py_buffer(mapped)).read_all()  # the map ends with the table

            table = self._read(number)
            if table is not None:
                table = table.combine_chunks()
                self._held_bytes += table.nbytes
            if table is None or self._held_bytes <= HELD_BYTES:
                self._held[number] = table
            else:
                self._spill(number, table)
            return table

    def _spill(self, number: int, table: pa.Table) -> None:
        if not self._file:
            self._file = temporary_file()
            weakref.finalize(self, self._file.close)
        stream = pa.BufferOutputStream()
        with pa.ipc.new_stream(stream, table.schema) as writer:
            writer.write_table(table)
        data = stream.getvalue()
        padding = -self._file.tell() % mmap.ALLOCATIONGRANULARITY  # a map starts on a page
        start = self._file.seek(padding, os.SEEK_CUR)
        append(self._file, data)
        self._spilled[number] = start, data.size
