"""Columns of numbers and bytes, between numpy and Parquet.

Arrays cross as buffers, because `pa.array` and `to_numpy` import pandas: half a second and 60 MB in every worker.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from hashlib import sha256
from mmap import mmap
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from tokenloom.storage.artifacts import File, Writer, read_chunks, read_file
from tokenloom.storage.files import Files
from tokenloom.storage.spilling import append, temporary_file

Columns = dict[str, NDArray[Any]]

_HELD_BYTES = 16 << 20  # a larger table is read a group at a time from a temporary copy


def to_arrow(values: NDArray[Any]) -> pa.Array:
    buffer = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, buffer])


def bytes_to_arrow(values: Sequence[bytes], *, text: bool) -> pa.Array:
    ends = np.zeros(len(values) + 1, np.int64)
    np.cumsum(np.fromiter(map(len, values), np.int64, len(values)), out=ends[1:])
    buffers = [None, pa.py_buffer(ends), pa.py_buffer(b"".join(values))]
    return pa.Array.from_buffers(pa.large_string() if text else pa.large_binary(), len(values), buffers)


def labels_to_arrow(numbers: NDArray[Any], labels: Sequence[str]) -> pa.Array:
    """`labels[n]` for each number, as a dictionary that holds only the labels in use."""
    used, codes = np.unique(numbers, return_inverse=True)
    dictionary = bytes_to_arrow([labels[number].encode() for number in used], text=True)
    return pa.DictionaryArray.from_arrays(to_arrow(codes.astype(np.int32)), dictionary)


def to_numpy(column: pa.ChunkedArray | pa.Array) -> NDArray[Any]:
    chunks = column.chunks if isinstance(column, pa.ChunkedArray) else [column]
    parts = [np.from_dlpack(chunk) for chunk in chunks if len(chunk)]
    return parts[0] if len(parts) == 1 else np.concatenate([np.empty(0, str(column.type)), *parts])


def to_table(columns: Mapping[str, Any]) -> pa.Table:
    arrays = [to_arrow(values) if isinstance(values, np.ndarray) else values for values in columns.values()]
    return pa.Table.from_arrays(arrays, list(columns))


def table_writer(writer: Writer, schema: pa.Schema) -> pq.ParquetWriter:
    dictionaries = [column.name for column in schema if pa.types.is_dictionary(column.type)]
    noise = ("hash", "check", "sketch")  # which does not compress
    codecs = {name: "none" if name in noise else "zstd" for name in schema.names}
    return pq.ParquetWriter(writer, schema, compression=codecs, use_dictionary=dictionaries, write_statistics=False)


def write_table(writer: Writer, columns: Mapping[str, Any]) -> None:
    table = to_table(columns)
    with table_writer(writer, table.schema) as parquet:
        parquet.write_table(table, row_group_size=1 << 26)


class Parquet:
    """A table in memory or in a temporary file, read on the calling thread.

    Arrow's own threads can be the last to hold the bytes. Letting them go needs the GIL, and a thread that asks for it
    while Python exits aborts the process.
    """

    def __init__(self, data: bytes | mmap | IO[bytes]) -> None:
        source = pa.BufferReader(data) if isinstance(data, bytes | mmap) else data
        self._file = pq.ParquetFile(source, pre_buffer=False)

    @property
    def names(self) -> list[str]:
        return list(self._file.schema_arrow.names)

    @property
    def groups(self) -> range:
        return range(self._file.num_row_groups)

    def read(self, names: Sequence[str] | None = None) -> pa.Table:
        return self._file.read(names, use_threads=False)

    def read_group(self, group: int, names: Sequence[str] | None = None) -> pa.Table:
        return self._file.read_row_group(group, names, use_threads=False)


def open_table(files: Files, file: File) -> Parquet:
    """A stored table, checked against its hash."""
    return Parquet(read_file(files, file))


def read_columns(files: Files, file: File, names: Sequence[str] | None = None) -> Columns:
    return parse_columns(read_file(files, file), names)


def parse_columns(data: bytes, names: Sequence[str] | None) -> Columns:
    return _columns(Parquet(data).read(names))


def read_groups(files: Files, file: File, names: Sequence[str] | None = None) -> Iterator[Columns]:
    return map(_columns, stream_table(files, file, names))


def stream_table(files: Files, file: File, names: Sequence[str] | None = None) -> Iterator[pa.Table]:
    """A stored table's groups of rows, in bounded memory. The whole file is first checked against its hash."""
    with ExitStack() as stack:
        if file.size <= _HELD_BYTES:
            parquet = open_table(files, file)
        else:
            copy = stack.enter_context(temporary_file())
            for chunk in read_chunks(files, file):
                append(copy, chunk)
            parquet = Parquet(copy)
        for group in parquet.groups:
            yield parquet.read_group(group, names)


def read_index(files: Files, file: File, skip: int, names: Sequence[str]) -> Iterator[Columns]:
    """The documents that start in a shard, from its index and its `skip`, a group at a time."""
    carried_over = int(skip > 0)
    for group in read_groups(files, file, names):
        yield {name: column[carried_over:] for name, column in group.items()}
        carried_over = 0


def _columns(table: pa.Table) -> Columns:
    return {name: to_numpy(table[name]) for name in table.column_names}


def digests_of_indexes(files: Files, indexes: Iterable[tuple[File, int]]) -> tuple[str, str, int]:
    """A split's SHA-256 of hashes and of lengths, and its tokens, from each index and its shard's `skip`."""
    hashes, lengths, tokens = sha256(), sha256(), 0
    for file, skip in indexes:
        for index in read_index(files, file, skip, ["hash", "length"]):
            hashes.update(index["hash"].data)
            lengths.update(index["length"].data)
            tokens += int(index["length"].sum(dtype=np.int64))
    return hashes.hexdigest(), lengths.hexdigest(), tokens
