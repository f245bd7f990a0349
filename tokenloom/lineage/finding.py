"""From a document to every version that holds it."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial

import numpy as np
from numpy.typing import NDArray

from tokenloom.errors import UsageError, at_least
from tokenloom.hashing import document_hash
from tokenloom.lineage.answers import Found, Match, Place
from tokenloom.lineage.drops import Drops
from tokenloom.lineage.joins import joined_before, joined_rows
from tokenloom.redaction import redact
from tokenloom.sources.conversations import is_conversation, of_messages
from tokenloom.storage.artifacts import File, Manifests
from tokenloom.storage.contents import Contents, Span, open_version
from tokenloom.storage.store import Store, StoreUrl
from tokenloom.storage.tables import Columns
from tokenloom.storage.versions import kept_versions
from tokenloom.tracing.places import Index, column, open_index, own_rows


def find(
    *,
    text: str | None = None,
    hash: str | int | None = None,
    file: str | os.PathLike[str] | None = None,
    row: int | None = None,
    store: StoreUrl = None,
) -> Found:
    """Every version, split and position that holds a document, named by its whole text, its hash, or a file and row.

    Also every place at which a version's build read it and left it out, and why.
    """
    opened = Store.open(store)
    datasets = [open_version(opened, version) for version in kept_versions(opened)]
    hashes, files = named_hashes(datasets, text, hash, file, row)
    manifests = Manifests(opened)
    joined: list[Match] = []
    at_row: dict[str, Callable[[Columns], NDArray[np.bool_]]] = {}
    for dataset in datasets if row is not None else ():
        origins = [number for number, origin in enumerate(dataset.origins) if origin["file"] in files]
        at_row[dataset.ref] = partial(is_at, origins, row or 0)
        drops = Drops(dataset, manifests)
        if within := joined_rows(dataset, drops, at_row[dataset.ref]):
            hashes += [each.document for each in within]
        else:
            joined += filter(None, (joined_before(dataset, drops, origin, row or 0) for origin in origins))
    found = find_hashes(datasets, manifests, hashes, at_row)
    if joined:
        found["joined"] = joined
    return found


def find_hashes(
    datasets: list[Contents],
    manifests: Manifests,
    hashes: list[int],
    at_row: Mapping[str, Callable[[Columns], NDArray[np.bool_]]] = {},
) -> Found:
    """Where the versions hold these documents, and where they dropped them.

    `at_row` picks further dropped rows, by version. Their documents are then looked for too.
    """
    wanted = np.array([value for value in hashes if value], np.uint64)

    def is_named(ref: str, rows: Columns) -> NDArray[np.bool_]:
        named: NDArray[np.bool_] = np.isin(rows["hash"], wanted)
        return named | at_row[ref](rows) if ref in at_row else named

    dropped = []
    for dataset in datasets:
        if any(count for source in dataset.artifact.meta["sources"] for count in source["dropped"].values()):
            drops = Drops(dataset, manifests)
            dropped += drops.described(drops.where(partial(is_named, dataset.ref)), texts=False)
    hashes = sorted({*hashes, *(int(each["hash"], 16) for each in dropped if each["hash"])})
    matches = list(_search(datasets, hashes)) if hashes else []
    return Found(hashes=[f"{value:016x}" for value in hashes], matches=matches, dropped=dropped)


def is_at(origins: list[int], row: int, rows: Columns) -> NDArray[np.bool_]:
    found: NDArray[np.bool_] = np.isin(rows["origin"], origins) & (rows["row"] == row)
    return found


def _names_file(given: str, file: str) -> bool:
    """Whether a path or URL as a user gives it is the recorded one."""
    if "://" in given:
        return redact(given) == file
    return file in (os.path.abspath(os.path.expanduser(given)), os.path.realpath(os.path.expanduser(given)))


def named_hashes(
    datasets: list[Contents],
    text: str | None,
    value: str | int | None,
    file: str | os.PathLike[str] | None,
    row: int | None,
) -> tuple[list[int], set[str]]:
    """The hashes that a text, a hash or a row names, and the recorded names of the file if one is given."""
    if sum(given is not None for given in (text, value, file)) != 1 or (file is None) != (row is None):
        raise UsageError("name the document in one way: by its text, by its hash, or by a file and a row")
    if text is not None:
        named = of_messages(text, {}) if is_conversation(text) else None  # its messages, in any JSON
        return sorted({document_hash(each) for each in (text, named) if isinstance(each, str)}), set()
    if file is None or row is None:
        digits = (
            f"{value:016x}" if isinstance(value, int | np.integer) else str(value).strip().lower().removeprefix("0x")
        )
        if not re.fullmatch("[0-9a-f]{16}", digits):
            raise UsageError(f"a document's hash is 16 hex digits, not {value!r}")
        return [int(digits, 16)], set()
    at_least(0, row=row)
    given = os.fspath(file)
    recorded = {origin["file"] for dataset in datasets for origin in dataset.origins}
    files = {name for name in recorded if _names_file(given, name)} or {n for n in recorded if n.endswith(f"/{given}")}
    if not files:
        raise UsageError(f"no version was built from {redact(given)}")
    if len(files) > 1:
        raise UsageError(f"{redact(given)} names no one file: it matches {', '.join(sorted(files)[:10])}")
    return sorted({value for dataset in datasets for value in _at_row(dataset, files, row)}), files


def _shards(dataset: Contents) -> Iterator[tuple[Span, int]]:
    return ((split, n) for split in dataset.splits.values() for n in range(len(split.shards.all)))


def _at_row(dataset: Contents, files: set[str], row: int) -> Iterator[int]:
    """The hashes of the kept documents at a row. It gives one to each source that reads its file, and no more."""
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
