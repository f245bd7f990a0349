"""From a document to every version that holds it."""

import os
import re
from collections.abc import Iterator

import numpy as np

from tokenloom.errors import UsageError, at_least
from tokenloom.hashing import document_hash
from tokenloom.lineage.answers import Found, Place
from tokenloom.lineage.places import Index, column, open_index, own_rows
from tokenloom.redaction import redact
from tokenloom.storage.artifacts import File
from tokenloom.storage.contents import Contents, Span, open_version
from tokenloom.storage.store import Store, StoreUrl
from tokenloom.storage.versions import kept_versions


def find(
    *,
    text: str | None = None,
    hash: str | int | None = None,
    file: str | os.PathLike[str] | None = None,
    row: int | None = None,
    store: StoreUrl = None,
) -> Found:
    """Every version, split and position that holds a document, named by its whole text, its hash, or a file and row."""
    opened = Store.open(store)
    datasets = [open_version(opened, version) for version in kept_versions(opened)]
    hashes = _hashes(datasets, text, hash, file, row)
    matches = list(_search(datasets, hashes)) if hashes else []
    return Found(hashes=[f"{value:016x}" for value in hashes], matches=matches)


def _names_file(given: str, file: str) -> bool:
    """Whether a path or URL as a user gives it is the recorded one."""
    if "://" in given:
        return redact(given) == file
    return file in (os.path.abspath(os.path.expanduser(given)), os.path.realpath(os.path.expanduser(given)))


def _hashes(
    datasets: list[Contents],
    text: str | None,
    value: str | int | None,
    file: str | os.PathLike[str] | None,
    row: int | None,
) -> list[int]:
    if sum(given is not None for given in (text, value, file)) != 1 or (file is None) != (row is None):
        raise UsageError("name the document in one way: by its text, by its hash, or by a file and a row")
    if text is not None:
        return [document_hash(text)]
    if file is None or row is None:
        digits = (
            f"{value:016x}" if isinstance(value, int | np.integer) else str(value).strip().lower().removeprefix("0x")
        )
        if not re.fullmatch("[0-9a-f]{16}", digits):
            raise UsageError(f"a document's hash is 16 hex digits, not {value!r}")
        return [int(digits, 16)]
    at_least(0, row=row)
    given, recorded = os.fspath(file), {origin["file"] for dataset in datasets for origin in dataset.origins}
    files = {name for name in recorded if _names_file(given, name)} or {n for n in recorded if n.endswith(f"/{given}")}
    if len(files) != 1:
        listed = f"it matches {', '.join(sorted(files)[:10])}" if files else "no version was built from it"
        raise UsageError(f"{redact(given)} names no one file: {listed}")
    return sorted({value for dataset in datasets for value in _at_row(dataset, files, row)})


def _shards(dataset: Contents) -> Iterator[tuple[Span, int]]:
    return ((split, n) for split in dataset.splits.values() for n in range(len(split.shards.all)))


def _at_row(dataset: Contents, files: set[str], row: int) -> Iterator[int]:
    """A row gives one document to each source that reads its file, so the search ends once each has been met."""
    unmet = {number for number, origin in enumerate(dataset.origins) if origin["file"] in files}
    for split, number in _shards(dataset):
        if not unmet:
            return
        table = open_index(split, number)
        if len(rows := np.flatnonzero(column(table, "row") == row)):
            origins = column(table, "origin")[rows]
            if (hits := np.isin(origins, list(unmet))).any():
                yield from column(table, "hash")[rows[hits]].tolist()
                unmet -= set(origins.tolist())


def _search(datasets: list[Contents], hashes: list[int]) -> Iterator[Place]:
    wanted = np.array(hashes, np.uint64)
    barren: set[File | None] = set()  # versions often share their indexes
    for split, number in (shard for dataset in datasets for shard in _shards(dataset)):
        if (file := split.shards.all[number].documents_file) not in barren:
            table = open_index(split, number)
            if not len(hits := np.flatnonzero(np.isin(column(table, "hash"), wanted))):
                barren.add(file)
            elif rows := own_rows(split, number, hits):
                index = Index(split, number, table)
                yield from (index.place(at)[0] for at in rows)
