"""Files of token ids, split into documents after each `split_at_id`: headerless, llm.c's, numpy's and torch's."""

import io
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenloom import limits
from tokenloom.errors import SourceError
from tokenloom.sources.entries import Entry
from tokenloom.sources.slices import TOO_LARGE, Cutting, Row, Slice, slice_rows
from tokenloom.storage import llmc_header

_CHUNK_IDS = 1 << 20


def cut_bin(entry: Entry, cutting: Cutting) -> Iterator[Slice]:
    stream = entry.raw_stream
    if dtype := llmc_header.dtype_of(stream.peek(8)):
        count = llmc_header.count_of(stream.read(llmc_header.HEADER_BYTES))
        return _cut(entry, _chunks(entry, stream, np.dtype(dtype).newbyteorder("<"), count), cutting)
    if not cutting.reading.ids_dtype:
        raise SourceError(f"{entry.label} has no header that gives the ids' type: set ids_dtype, such as uint16")
    return _cut(entry, _chunks(entry, stream, np.dtype(cutting.reading.ids_dtype).newbyteorder("<"), None), cutting)


def cut_npy(entry: Entry, cutting: Cutting) -> Iterator[Slice]:
    stream = entry.raw_stream
    if not stream.peek(6).startswith(np.lib.format.MAGIC_PREFIX):  # OLMo's have no header
        return cut_bin(entry, cutting)
    try:
        old = np.lib.format.read_magic(stream) == (1, 0)
        shape, fortran, dtype = (np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0)(
            stream
        )
    except ValueError as error:
        raise SourceError(f"{entry.label} has a damaged header ({error})") from None
    if dtype.kind not in "iu" or (fortran and len(shape) > 1):
        raise SourceError(
            f"{entry.label} holds {dtype}{' by columns' * fortran}; ids must be whole numbers, row by row"
        )
    return _cut(entry, _chunks(entry, stream, dtype, int(np.prod(shape))), cutting)


def cut_pt(entry: Entry, cutting: Cutting) -> Iterator[Slice]:
    try:
        import torch
    except ImportError:
        raise SourceError(f"{entry.label} needs torch to be read: install tokenloom's torch extra") from None
    local = entry.addressable and not entry.file.remote
    mapped = local and entry.raw_stream.peek(2).startswith(b"PK")
    try:
        tensor = torch.load(entry.file.url if local else entry.seekable(), "cpu", weights_only=True, mmap=mapped)
    except SourceError:
        raise
    except Exception as error:  # torch has many ways to refuse
        raise SourceError(
            f"{entry.label} is cut short, or holds more than tensors ({type(error).__name__}); it was not run"
        ) from None
    if not isinstance(tensor, torch.Tensor) or tensor.is_floating_point() or tensor.is_complex():
        held = tensor.dtype if isinstance(tensor, torch.Tensor) else type(tensor).__name__
        raise SourceError(f"{entry.label} holds {held}, not one tensor of whole numbers")
    ids = tensor.reshape(-1).numpy()
    return _cut(entry, (ids[start : start + _CHUNK_IDS] for start in range(0, len(ids), _CHUNK_IDS)), cutting)


def _chunks(entry: Entry, stream: io.BufferedReader, dtype: np.dtype[Any], count: int | None) -> Iterator[NDArray[Any]]:
    read = 0
    while data := stream.read(_CHUNK_IDS * dtype.itemsize):
        if len(data) % dtype.itemsize:
            raise SourceError(f"{entry.label} ends in the middle of an id: is it cut short, or not {dtype.name}?")
        read += len(data) // dtype.itemsize
        yield np.frombuffer(data, dtype)
    if count is not None and read != count:
        raise SourceError(f"{entry.label} has {read:,} ids, and its header says {count:,}: is it cut short?")


def _cut(entry: Entry, chunks: Iterable[NDArray[Any]], cutting: Cutting) -> Iterator[Slice]:
    if cutting.reading.split_at_id is None:
        raise SourceError(f"{entry.label} holds token ids: set split_at_id to the id that ends each document")
    documents = _documents(entry, chunks, cutting.reading.split_at_id)
    rows: Iterator[tuple[int, Row, int]] = ((number, ids, len(ids)) for number, ids in enumerate(documents))
    return slice_rows(rows, cutting)


def _documents(entry: Entry, chunks: Iterable[NDArray[Any]], separator: int) -> Iterator[bytes]:
    unfinished = b""
    for chunk in chunks:
        if int(chunk.min()) < 0 or int(chunk.max()) >= 2**32:
            raise SourceError(f"{entry.label} has an id outside 0..4294967295")
        ids = chunk.astype("<u4")
        data, start = ids.tobytes(), 0
        for end in ((np.flatnonzero(ids == separator) + 1) * 4).tolist():
            yield unfinished + data[start:end]
            unfinished, start = b"", end
        unfinished += data[start:]
        if len(unfinished) > limits.DOCUMENT_BYTES:
            raise SourceError(f"{entry.label} has a document that {TOO_LARGE}: is {separator} the id that ends one?")
    if unfinished:
        yield unfinished
