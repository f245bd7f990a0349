"""Megatron's indexed dataset: the ids in .bin, and one sequence a document in .idx."""

import struct

import numpy as np

from tokenloom.exports.destination import Destination
from tokenloom.exports.reading import CHUNK_DOCUMENTS, check_lengths, check_vocabulary, copy_ids, documents
from tokenloom.storage.contents import Contents, Span

_TYPES = {"uint16": ("uint16", 8), "uint32": ("int32", 4)}  # it has no uint32


def check(data: Contents) -> None:
    check_vocabulary(data, "megatron", 2**31)
    check_lengths(data, "megatron")


def write(data: Contents, split: Span, out: Destination) -> None:
    dtype, code = _TYPES[split.dtype]
    count = split.num_documents
    with out.open(f"{split.name}.bin") as file:
        copy_ids(split, file, dtype)
    with out.open(f"{split.name}.idx") as file:
        file.write(struct.pack("<9sQBQQ", b"MMIDIDX", 1, code, count, count + 1))
        for run in documents(split):
            file.write(run["length"].astype("<i4").tobytes())
        for run in documents(split):
            file.write((run["start"] * np.dtype(dtype).itemsize).astype("<i8").tobytes())
        for low in range(0, count + 1, CHUNK_DOCUMENTS):
            file.write(np.arange(low, min(low + CHUNK_DOCUMENTS, count + 1), dtype="<i8").tobytes())
