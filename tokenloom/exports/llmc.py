"""llm.c: a header, then the ids."""

import warnings

from tokenloom.exports.destination import Destination
from tokenloom.exports.reading import INT32_MAX, copy_ids
from tokenloom.storage.contents import Contents, Span
from tokenloom.storage.llmc_header import header

FILE_TOKENS = INT32_MAX


def check(data: Contents) -> None:
    """Every id fits, and a split too long for one header gets several files."""
    if data.version.dtype != "uint16":
        warnings.warn(
            f"{data.ref} needs uint32 ids, and llm.c's C loader takes only uint16: "
            "of its trainers, only train_llama3.py reads these files",
            stacklevel=3,
        )


def write(data: Contents, split: Span, out: Destination) -> None:
    stem = "train" if split is data.train else "val"
    count = -(-split.num_tokens // FILE_TOKENS)
    for number in range(count):
        # Equal parts, because llm.c refuses a file that is shorter than a batch.
        start, end = (split.num_tokens * edge // count for edge in (number, number + 1))
        name = f"{stem}.bin" if count == 1 else f"{stem}_{number:06}.bin"
        with out.open(name, guard=0 < number == count - 1) as file:
            file.write(header(split.dtype, end - start))
            copy_ids(split, file, split.dtype, start, end)
