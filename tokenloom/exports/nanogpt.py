"""nanoGPT: train.bin and val.bin, uint16 with no header."""

from tokenloom.exports.destination import Destination
from tokenloom.exports.reading import check_vocabulary, copy_ids
from tokenloom.storage.contents import Contents, Span


def check(data: Contents) -> None:
    check_vocabulary(data, "nanogpt", 2**16)


def write(data: Contents, split: Span, out: Destination) -> None:
    with out.open("train.bin" if split is data.train else "val.bin") as file:
        copy_ids(split, file, "uint16")
