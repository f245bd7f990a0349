"""Runs an export: checks that the format can hold the version, and writes each split."""

import os
from typing import NotRequired, TypedDict

from tokenloom.dataset import contents_of, load
from tokenloom.errors import UsageError, one_of
from tokenloom.exports import FORMATS
from tokenloom.exports.auto_tokenizer import write_tokenizer
from tokenloom.exports.destination import Destination
from tokenloom.exports.formats import WRITERS
from tokenloom.exports.reading import has_masks
from tokenloom.storage.barred import barred_hashes, dataset_holds, refuse_without_store
from tokenloom.storage.contents import Contents
from tokenloom.storage.store import StoreUrl


class ExportedSplit(TypedDict):
    tokens: int  # that the version has
    documents: int  # that were written
    files: list[str]
    repeats: NotRequired[int]  # the documents that `text` and `jsonl` left out, as repeats and as barred
    barred: NotRequired[int]


class Exported(TypedDict):
    ref: str
    fingerprint: str
    format: str
    out: str
    dtype: str
    vocab_size: int
    eos_id: int | None
    splits: dict[str, ExportedSplit]
    tokenizer: str | None  # the folder that AutoTokenizer loads. Text has none
    configs: NotRequired[list[str]]  # of `text` and `jsonl`, for `datasets.load_dataset`


def export(
    ref: str, out: str | os.PathLike[str], format: str, *, store: StoreUrl = None, drop_masks: bool = False
) -> Exported:
    """Write a version to `out`, an empty or new folder or fsspec URL. Returns what `export --json` prints.

    A split with no tokens gets no files, because most readers fail on an empty one. A format with no place for
    loss masks takes a version that has them only with `drop_masks`. The formats of ids refuse a version that holds
    a forgotten document.
    """
    one_of(FORMATS, format=format)
    data = load(ref, store, check=True)
    destination = Destination(os.fspath(out))
    report = Exported(
        ref=data.ref,
        fingerprint=data.fingerprint,
        format=format,
        out=destination.place,
        dtype=data.dtype,
        vocab_size=data.vocab_size,
        eos_id=data.eos_id,
        splits={},
        tokenizer=None,
    )
    if format in WRITERS:
        report["splits"], report["tokenizer"] = _export_ids(contents_of(data), destination, format, drop_masks)
    else:
        report["splits"], report["configs"] = _export_text(contents_of(data), destination, format, drop_masks, store)
    return report


def _export_ids(
    contents: Contents, destination: Destination, format: str, drop_masks: bool
) -> tuple[dict[str, ExportedSplit], str]:
    chosen = WRITERS[format]
    _refuse_barred(contents, format)
    if has_masks(contents) and not (chosen.holds_masks or drop_masks):
        others = ", ".join(name for name, writer in WRITERS.items() if writer.holds_masks)
        raise UsageError(
            f"{contents.ref} has loss masks, and {format} has no place for them: choose one of {others}, "
            "or give --drop-masks to train on every token"
        )
    for split in contents.splits.values() if drop_masks else ():
        split.shards.all = [shard._replace(mask=None) for shard in split.shards.all]
    if chosen.check:
        chosen.check(contents)
    splits: dict[str, ExportedSplit] = {}
    with destination:
        tokenizer = write_tokenizer(contents, destination)
        for split in reversed(contents.splits.values()):  # so whoever finds the training split finds everything
            before = len(destination.names)
            if split.num_tokens:
                chosen.write(contents, split, destination)
            files = sorted(destination.names[before:])
            splits[split.name] = ExportedSplit(tokens=split.num_tokens, documents=split.num_documents, files=files)
    return dict(reversed(splits.items())), tokenizer


def _refuse_barred(contents: Contents, format: str) -> None:
    """Ids spell their text too. Leaving a document out would make them other ids than the version's."""
    refuse_without_store(contents)
    if dataset_holds(contents.store, contents.artifact, barred_hashes(contents.store)):
        raise UsageError(
            f"{contents.ref} holds a forgotten document, and its ids in {format} would spell the text: "
            "build the recipe again and export the new version, or choose text or jsonl, which leave it out"
        )


def _export_text(
    contents: Contents, destination: Destination, format: str, drop_masks: bool, store: StoreUrl
) -> tuple[dict[str, ExportedSplit], list[str]]:
    from tokenloom.exports import text  # only now: the formats of ids need no tokenizer or reader of sources

    if not drop_masks:
        text.check_labels(contents, format)
    with destination:
        written, configs = text.write_text(contents, destination, format, store)
    splits = {name: ExportedSplit(tokens=contents.splits[name].num_tokens, **each) for name, each in written.items()}
    return splits, configs
