"""From a document to every version that holds it, and barring it from later builds."""

import os
import re
import shlex
from collections.abc import Iterator
from functools import partial

import numpy as np
from numpy.typing import NDArray

from tokenloom.errors import UsageError, at_least
from tokenloom.hashing import document_hash
from tokenloom.lineage.answers import Forgotten, Found, Match, Place
from tokenloom.lineage.drops import Drops
from tokenloom.lineage.joins import joined_before
from tokenloom.redaction import redact
from tokenloom.sources.conversations import is_conversation, of_messages
from tokenloom.storage.artifacts import File, Manifests
from tokenloom.storage.barred import bar, holders, packs_holding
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
    hashes, files = _hashes(datasets, text, hash, file, row)
    manifests, dropped, joined = Manifests(opened), [], list[Match]()
    for dataset in datasets:
        origins = [number for number, origin in enumerate(dataset.origins if files else []) if origin["file"] in files]
        drops = Drops(dataset, manifests)
        if row is not None:
            joined += filter(None, (joined_before(dataset, drops, origin, row) for origin in origins))
        if any(count for source in dataset.artifact.meta["sources"] for count in source["dropped"].values()):
            dropped += drops.described(drops.where(partial(_named, hashes, origins, row)), texts=False)
    hashes = sorted({*hashes, *(int(each["hash"], 16) for each in dropped if each["hash"])})
    matches = list(_search(datasets, hashes)) if hashes else []
    found = Found(hashes=[f"{value:016x}" for value in hashes], matches=matches, dropped=dropped)
    if joined:
        found["joined"] = joined
    return found


def _named(hashes: list[int], origins: list[int], row: int | None, rows: Columns) -> NDArray[np.bool_]:
    named: NDArray[np.bool_] = np.isin(rows["origin"], origins) & (rows["row"] == row)
    return named | np.isin(rows["hash"], np.array([value for value in hashes if value], np.uint64))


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
) -> tuple[list[int], set[str]]:
    """And the recorded names of the file, if one is given."""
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
    given, recorded = os.fspath(file), {origin["file"] for dataset in datasets for origin in dataset.origins}
    files = {name for name in recorded if _names_file(given, name)} or {n for n in recorded if n.endswith(f"/{given}")}
    if not files:
        raise UsageError(f"no version was built from {redact(given)}")
    if len(files) > 1:
        raise UsageError(f"{redact(given)} names no one file: it matches {', '.join(sorted(files)[:10])}")
    return sorted({value for dataset in datasets for value in _at_row(dataset, files, row)}), files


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


def forget(
    *,
    text: str | None = None,
    hash: str | int | None = None,
    file: str | os.PathLike[str] | None = None,
    row: int | None = None,
    reason: str = "",
    dry_run: bool = False,
    store: StoreUrl = None,
) -> Forgotten:
    """Bar a document from all later builds, for good, and say what still holds it. Nothing is deleted.

    With `dry_run`, only say so, and bar nothing.
    """
    found = find(text=text, hash=hash, file=file, row=row, store=store)
    if text is not None and len(found["hashes"]) > 1:  # it may be a conversation, or a text that looks like one
        seen = [each["hash"] for each in [*found["matches"], *found["dropped"]]]
        found["hashes"] = [each for each in found["hashes"] if each in seen] or found["hashes"]
    if not found["hashes"] and "joined" in found:
        first = found["joined"][0]
        raise UsageError(
            f"row {row} of {file} starts no document, since its source joins rows: name the document by its first row. "
            f"The last one before it is row {first['row']} of {first['file']}"
        )
    if len(found["hashes"]) != 1:
        held = f"held several documents ({', '.join(found['hashes'])})" if found["hashes"] else "is in no version"
        raise UsageError(f"row {row} of {file} {held}: name the document by its hash or text")
    opened, value = (Store.open if dry_run else Store.create)(store), int(found["hashes"][0], 16)
    if not dry_run:
        bar(opened, value, reason)
    # Searched again, because a build may have published it before the bar stood.
    versions = list(dict.fromkeys(place["ref"] for place in find(hash=value, store=store)["matches"]))
    manifests = Manifests(opened)
    intermediates = sorted([*holders(opened, manifests, [value]), *packs_holding(opened, manifests, value)])
    commands = [f"tokenloom rm {ref}" for ref in versions] + ["tokenloom gc --delete"] * bool(versions or intermediates)
    if store is not None:  # or they would remove another store's versions
        commands = [f"{command} --store {shlex.quote(opened.files.describe())}" for command in commands]
    return Forgotten(hash=found["hashes"][0], versions=versions, intermediates=intermediates, to_remove=commands)
