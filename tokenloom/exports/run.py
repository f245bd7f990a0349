"""The order of an export."""

import os
from typing import TypedDict

from tokenloom.errors import UsageError, one_of
from tokenloom.exports.auto_tokenizer import write_tokenizer
from tokenloom.exports.destination import Destination
from tokenloom.exports.formats import WRITERS
from tokenloom.exports.reading import has_masks
from tokenloom.storage.dataset import contents_of, load
from tokenloom.storage.store import StoreUrl


class ExportedSplit(TypedDict):
    tokens: int
    documents: int
    files: list[str]


class Exported(TypedDict):
    ref: str
    fingerprint: str
    format: str
    out: str
    dtype: str
    vocab_size: int
    eos_id: int | None
    splits: dict[str, ExportedSplit]
    tokenizer: str  # the folder that AutoTokenizer loads


def export(
    ref: str, out: str | os.PathLike[str], format: str, *, store: StoreUrl = None, drop_masks: bool = False
) -> Exported:
    """Write a version to `out`, an empty or new folder or fsspec URL. Returns what `export --json` prints.

    A split with no tokens gets no files, because most readers fail on an empty one. A format with no place for
    loss masks takes a version that has them only with `drop_masks`.
    """
    one_of(tuple(WRITERS), format=format)
    chosen = WRITERS[format]
    data = load(ref, store, check=True)
    contents = contents_of(data)
    if has_masks(contents) and not (chosen.holds_masks or drop_masks):
        others = ", ".join(name for name, writer in WRITERS.items() if writer.holds_masks)
        raise UsageError(
            f"{data.ref} has loss masks, and {format} has no place for them: choose one of {others}, "
            "or give --drop-masks to train on every token"
        )
    for split in contents.splits.values() if drop_masks else ():
        split.shards.all = [shard._replace(mask=None) for shard in split.shards.all]
    if chosen.check:
        chosen.check(contents)
    splits: dict[str, ExportedSplit] = {}
    with Destination(os.fspath(out)) as destination:
        tokenizer = write_tokenizer(contents, destination)
        for split in reversed(contents.splits.values()):  # so whoever finds the training split finds everything
            before = len(destination.names)
            if split.num_tokens:
                chosen.write(contents, split, destination)
            files = sorted(destination.names[before:])
            splits = {
                split.name: ExportedSplit(tokens=split.num_tokens, documents=split.num_documents, files=files)
            } | splits
    return {
        "ref": data.ref,
        "fingerprint": data.fingerprint,
        "format": format,
        "out": destination.place,
        "dtype": data.dtype,
        "vocab_size": data.vocab_size,
        "eos_id": data.eos_id,
        "splits": splits,
        "tokenizer": tokenizer,
    }
