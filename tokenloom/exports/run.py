"""The order of an export."""

import os
from importlib import import_module
from typing import cast

from tokenloom.errors import one_of
from tokenloom.exports.destination import Destination
from tokenloom.exports.formats import FORMATS, Format
from tokenloom.storage.dataset import contents_of, load
from tokenloom.storage.store import Record, StoreUrl


def export(ref: str, out: str | os.PathLike[str], format: str, *, store: StoreUrl = None) -> Record:
    """Write a version to `out`, an empty or new folder or fsspec URL. Returns what `export --json` prints.

    A split with no tokens gets no files, because most readers fail on an empty one.
    """
    one_of(FORMATS, format=format)
    chosen = cast(Format, import_module(f"tokenloom.exports.{format}"))
    data = load(ref, store, check=True)
    contents = contents_of(data)
    chosen.check(contents)
    splits: Record = {}
    with Destination(os.fspath(out)) as destination:
        for split in (contents.validation, contents.train):  # so whoever finds the training split finds everything
            before = len(destination.names)
            if split.num_tokens:
                chosen.write(contents, split, destination)
            counts = {"tokens": split.num_tokens, "documents": split.num_documents}
            splits = {split.name: counts | {"files": sorted(destination.names[before:])}} | splits
    return {
        "ref": data.ref,
        "fingerprint": data.fingerprint,
        "format": format,
        "out": destination.place,
        "dtype": data.dtype,
        "vocab_size": data.vocab_size,
        "eos_id": data.eos_id,
        "splits": splits,
    }
