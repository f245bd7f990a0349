"""Tables of MinHash sketches: a `hash` and a `sketch` for each document."""

from collections.abc import Iterator

import numpy as np

from tokenloom.storage.artifacts import File
from tokenloom.storage.files import Files
from tokenloom.storage.tables import Columns, open_table, to_numpy


def read_sketches(files: Files, file: File) -> Iterator[Columns]:
    """A table's columns, some rows at a time. `sketch` has a row of 32-bit values for each document."""
    parquet = open_table(files, file)
    for table in filter(len, map(parquet.read_group, parquet.groups)):
        column = table["sketch"].combine_chunks()
        values = np.frombuffer(column.buffers()[1], "<u4", len(column) * column.type.byte_width // 4)
        others = {name: to_numpy(table[name]) for name in table.column_names if name != "sketch"}
        yield others | {"sketch": values.reshape(len(column), -1)}
