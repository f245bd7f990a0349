"""Reads a split for the formats of ids, a bounded part at a time, and checks that a format can hold it."""

from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from tokenloom.errors import UsageError
from tokenloom.storage.contents import Contents, Span

CHUNK_TOKENS = 1 << 21
CHUNK_DOCUMENTS = 1 << 16
INT32_MAX = 2**31 - 1


def read_ids(split: Span, start: int, end: int) -> NDArray[Any]:
    ids = split.read(start, end)
    split.shards.unmap()
    return ids


def copy_ids(split: Span, file: BinaryIO, dtype: str, start: int = 0, end: int | None = None) -> None:
    end = split.num_tokens if end is None else end
    for low in range(start, end, CHUNK_TOKENS):
        ids = read_ids(split, low, min(low + CHUNK_TOKENS, end))
        file.write(ids.astype(np.dtype(dtype).newbyteorder("<"), copy=False).data)


def has_masks(data: Contents) -> bool:
    """Whether any split has them. Then all are exported with them, since a reader takes the splits to be alike."""
    return any(split.shards.have_masks for split in data.splits.values())


def copy_mask(split: Span, file: BinaryIO) -> None:
    for low in range(0, split.num_tokens, CHUNK_TOKENS):
        file.write(split.mask(low, low + CHUNK_TOKENS).data)


def documents(split: Span, *names: str) -> Iterator[dict[str, NDArray[Any]]]:
    """Runs of whole documents, each within CHUNK_TOKENS or a single one: `start`, `end`, `length` and `names`."""
    for index in split.indexes((*names, "length")):
        ends = index["end"] = index["start"] + index["length"]
        low = 0
        while low < len(ends):
            fitting = int(ends.searchsorted(index["start"][low] + CHUNK_TOKENS, "right"))
            high = min(max(fitting, low + 1), low + CHUNK_DOCUMENTS)
            yield {name: column[low:high] for name, column in index.items()}
            low = high


def check_vocabulary(data: Contents, format: str, most: int) -> None:
    if (size := data.tokenizer["vocab_size"]) > most:
        raise UsageError(
            f"{format} holds ids below {most:,}, and {data.ref} has a vocabulary of {size:,}: "
            "choose another format, such as datatrove or olmo"
        )


def check_lengths(data: Contents, format: str) -> None:
    for split in data.splits.values():
        if split.num_tokens > INT32_MAX:
            longest = max(int(run["length"].max()) for run in documents(split))
            if longest > INT32_MAX:
                raise UsageError(
                    f"{format} holds documents of up to {INT32_MAX:,} tokens, and the {split.name} split of "
                    f"{data.ref} has one of {longest:,}: choose another format, such as datatrove or olmo"
                )
