"""Tables of MinHash sketches: a piece's measures, and those that a version keeps of its documents.

Each has a `hash` and a `sketch` for each document. A version's also has its `side`, which is its number in `SPLITS`.
"""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np
import pyarrow as pa

from tokenloom.storage.artifacts import Draft, File
from tokenloom.storage.files import Files
from tokenloom.storage.tables import Columns, stream_table, table_writer, to_numpy, to_table


def read_sketches(files: Files, file: File) -> Iterator[Columns]:
    """A table's columns, some rows at a time. `sketch` has a row of 32-bit values for each document."""
    for table in filter(len, stream_table(files, file)):
        column = table["sketch"].combine_chunks()
        values = np.frombuffer(column.buffers()[1], "<u4", len(column) * column.type.byte_width // 4)
        others = {name: to_numpy(table[name]) for name in table.column_names if name != "sketch"}
        yield others | {"sketch": values.reshape(len(column), -1)}


def write_sketches(draft: Draft, name: str, parts: Iterable[Columns]) -> int:
    """Write such columns, and give their number of rows. With none, there is no file."""
    tables = (_as_table(part) for part in parts if len(part["hash"]))
    if (first := next(tables, None)) is None:
        return 0
    count = 0
    with draft.open(name) as writer, table_writer(writer, first.schema) as parquet:
        for table in chain([first], tables):
            parquet.write_table(table)
            count += len(table)
    return count


def _as_table(columns: Columns) -> pa.Table:
    values = np.ascontiguousarray(columns["sketch"], "<u4")
    sketches = pa.Array.from_buffers(pa.binary(4 * values.shape[1]), len(values), [None, pa.py_buffer(values)])
    return to_table({**columns, "sketch": sketches})
