"""datatrove and nanotron: the ids in .ds, and the documents' ends in .ds.index."""

import numpy as np

from tokenloom.exports.auto_tokenizer import loadable_name
from tokenloom.exports.destination import Destination
from tokenloom.exports.reading import copy_ids, documents
from tokenloom.storage.contents import Contents, Span
from tokenloom.wording import short_count


def check(data: Contents) -> None:
    """Every id and count fits."""


def write(data: Contents, split: Span, out: Destination) -> None:
    name = f"{split.name}/{split.name}.ds"  # a folder each, because the reader takes every .ds file in one
    lines = [
        f"{loadable_name(data, out)}|{np.dtype(split.dtype).itemsize}",
        str(split.num_tokens),
        f"{short_count(split.num_tokens)}T",
    ]
    with out.open(f"{name}.metadata") as file:
        file.write("\n".join(lines).encode())
    with out.open(f"{name}.index") as file:
        for run in documents(split):
            file.write(run["end"].astype("<u8").tobytes())
    with out.open(name) as file:
        copy_ids(split, file, split.dtype)
