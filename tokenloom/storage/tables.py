"""Columns of numbers and bytes, between numpy and Parquet.

Arrays cross as buffers, because `pa.array` and `to_numpy` import pandas: half a second and 60 MB in every worker.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from hashlib import sha256
from mmap import mmap
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from tokenloom.storage.artifacts import File, Writer, read_file
from tokenloom.storage.files import Files

Columns = dict[str, NDArray[Any]]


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
    codecs = {
        name: "none" if name in ("hash", "check", "sketch") else "zstd" for name in schema.names
    }  # which are noise
    return pq.ParquetWriter(writer, schema, compression=codecs, use_dictionary=dictionaries, write_statistics=False)


def write_table(writer: Writer, columns: Mapping[str, Any]) -> None:
    table = to_table(columns)
    with table_writer(writer, table.schema) as parquet:
        parquet.write_table(table, row_group_size=1 << 26)


class Parquet:
    """A table in memory, read on the calling thread.

    Arrow's own threads can be the last to hold the bytes. Letting them go needs the GIL, and a thread that asks for it
    while Python exits aborts the process.
    """

    def __init__(self, data: bytes | mmap) -> None:
        self._file = pq.ParquetFile(pa.BufferReader(data), pre_buffer=False)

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


def read_groups(files: Files, file: File) -> Iterator[Columns]:
    parquet = open_table(files, file)
    for group in parquet.groups:
        yield _columns(parquet.read_group(group))


def _columns(table: pa.Table) -> Columns:
    return {name: to_numpy(table[name]) for name in table.column_names}


def digests_of_indexes(files: Files, indexes: Iterable[tuple[File, int]]) -> tuple[str, str, int]:
    """A split's SHA-256 of hashes and of lengths, and its tokens, from each index and its shard's `skip`."""
    hashes, lengths, tokens = sha256(), sha256(), 0
    for file, skip in indexes:
        index = read_columns(files, file, ["hash", "length"])
        own = slice(1 if skip else 0, None)
        hashes.update(index["hash"][own].data)
        lengths.update(index["length"][own].data)
        tokens += int(index["length"][own].sum(dtype=np.int64))
    return hashes.hexdigest(), lengths.hexdigest(), tokens
