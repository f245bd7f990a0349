"""Barring a text from all later builds, and saying what still holds it."""

import os
import shlex
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from tokenloom.curation.bars import Bars, sample_runs
from tokenloom.errors import UsageError
from tokenloom.hashing import Named
from tokenloom.lineage.answers import Forgotten, Found, Match
from tokenloom.lineage.drops import Drops
from tokenloom.lineage.finding import find, find_hashes, is_at, named_hashes
from tokenloom.lineage.holding import documents_taken
from tokenloom.lineage.joins import JoinedRow, joined_rows, source_of
from tokenloom.messages import Conversation
from tokenloom.sources.conversations import is_conversation, of_messages
from tokenloom.sources.reading import Reading
from tokenloom.storage.artifacts import Manifests
from tokenloom.storage.barred import bar, bar_path, holders_among, packs_holding, read_bars, sample_in, stored_artifacts
from tokenloom.storage.contents import Contents, open_version
from tokenloom.storage.store import Record, Store, StoreUrl
from tokenloom.storage.versions import Version, kept_versions
from tokenloom.tracing.texts import documents_in


class _Document(NamedTuple):
    """A document that some version read."""

    text: str
    source: Record  # of that version's recipe
    rows: list[JoinedRow]  # if it is so many rows, joined by count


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
    """Bar a text from all later builds, for good, and say what still holds it. Nothing is deleted.

    From 13 words, the bar takes every document that holds most of the text. With `dry_run`, only say so.
    """
    found = find(text=text, hash=hash, file=file, row=row, store=store)
    opened = (Store.open if dry_run else Store.create)(store)
    manifests = Manifests(opened)
    value = _one_hash(found, text, file, row)
    document = _document(opened, manifests, found, value)
    own = None
    if document and file is not None and row is not None:
        own = _later_row(opened, manifests, file, row, document)
    if document and own:
        value = own.hash
        samples = {value: _sample_of(own, document)}
    else:
        samples = _samples(value, text, document)
    samples[value] = sample_in(opened.get(bar_path(value)) or {}) or samples[value]

    # In this order: a build that publishes meanwhile either sees a bar, or is seen here.
    for each in samples if not dry_run else ():
        bar(opened, each, reason, sample=samples[each])
    stored = stored_artifacts(opened, manifests)
    taken = documents_taken(opened, manifests, stored, _versions(opened), Bars(samples))
    for each in taken - samples.keys() if not dry_run else ():  # gc, copy and the queries go by hashes
        bar(opened, each, reason, taken_by=list(samples))
    hashes = sorted({*samples, *taken})
    held = find_hashes(_versions(opened), manifests, hashes)

    versions = list(dict.fromkeys(place["ref"] for place in held["matches"]))
    intermediates = sorted([*holders_among(opened, stored, hashes), *packs_holding(opened, manifests, hashes)])
    commands = [f"tokenloom rm {ref}" for ref in versions]
    if versions or intermediates:
        commands.append("tokenloom gc --delete")
    if store is not None:  # or they would remove another store's versions
        commands = [f"{command} --store {shlex.quote(opened.files.describe())}" for command in commands]
    return Forgotten(
        hash=f"{value:016x}",
        by="words" if samples[value] else "hash",
        documents=_places(held),
        versions=versions,
        intermediates=intermediates,
        to_remove=commands,
    )


def bar_arrivals(source: Store, version: Version, target: Store) -> None:
    """Before a copy: bar in the target those of a version's documents that hold a text which only it has forgotten."""
    heeded = read_bars(source)
    unheeded = {value: sample for value, sample in read_bars(target).items() if sample and not heeded.get(value)}
    if not unheeded:
        return
    manifests = Manifests(source)
    upstream = {name: each for name, each in manifests.upstream([version.dataset]).items() if each}
    for each in documents_taken(source, manifests, upstream, [open_version(source, version)], Bars(unheeded)):
        bar(target, each, f"it came with {version.ref}", taken_by=list(unheeded))


def _versions(store: Store) -> list[Contents]:
    return [open_version(store, version) for version in kept_versions(store)]


def _one_hash(found: Found, text: str | None, file: object, row: int | None) -> int:
    hashes = found["hashes"]
    if text is not None and len(hashes) > 1:  # it may be a conversation, or a text that looks like one
        seen = [each["hash"] for each in [*found["matches"], *found["dropped"]]]
        hashes = [each for each in hashes if each in seen] or hashes
    if not hashes and "joined" in found:
        first = found["joined"][0]
        raise UsageError(
            f"row {row} of {file} is in no joined document that a version lists: name it by its text, or its document "
            f"by its first row. The last one before it is row {first['row']} of {first['file']}"
        )
    if len(hashes) != 1:
        held = f"held several documents ({', '.join(hashes)})" if hashes else "is in no version"
        raise UsageError(f"row {row} of {file} {held}: name the document by its hash or text")
    return int(hashes[0], 16)


def _document(store: Store, manifests: Manifests, found: Found, value: int) -> _Document | None:
    """The document with this hash, from the first version that can give its text."""
    for dataset in _versions(store):
        drops = Drops(dataset, manifests)
        for text, name in _texts_in(dataset, drops, found, value):
            source = source_of(dataset, name)
            by_count = source.get("join_rows") and not source.get("edit")  # which would have moved the rows
            rows = joined_rows(dataset, drops, lambda rows: rows["document"] == np.uint64(value)) if by_count else []
            return _Document(text, source, rows)
    return None


def _texts_in(dataset: Contents, drops: Drops, found: Found, value: int) -> Iterator[tuple[str, str]]:
    """The texts that a version has for this hash, each with the name of its source."""
    for place in found["matches"]:
        if (place["ref"], int(place["hash"], 16)) == (dataset.ref, value):
            [[document]] = documents_in(dataset.splits[place["split"]], [(place["start"], place["start"] + 1)])
            yield document["text"], place["source"]
    if any(each["ref"] == dataset.ref for each in found["dropped"]):
        named = drops.where(lambda rows: rows["hash"] == np.uint64(value))
        texts = drops.texts(named)
        yield from ((text, drop.piece.source) for drop in named if (text := texts.get(drop.place)))


def _later_row(
    store: Store, manifests: Manifests, file: str | os.PathLike[str], row: int, document: _Document
) -> JoinedRow | None:
    """The named row, if `join_rows` put it within the document. It is a text of its own, and the others are not it."""
    if not document.rows:
        return None
    datasets = _versions(store)
    _, files = named_hashes(datasets, None, None, file, row)
    for dataset in datasets:
        origins = [number for number, origin in enumerate(dataset.origins) if origin["file"] in files]
        for each in joined_rows(dataset, Drops(dataset, manifests), partial(is_at, origins, row)):
            if each.start and each.document == document.rows[0].document:
                return each
    return None


def _samples(value: int, text: str | None, document: _Document | None) -> dict[int, list[int]]:
    """The bars of a document. Rows that were joined by count have their own, since one more row would part them."""
    if not document:
        return {value: sample_runs(_own_words(text or "", {}))}
    whole = text if text is not None else document.text
    rows = {each.hash: _sample_of(each, document) for each in document.rows}
    long_rows = {row: sample for row, sample in rows.items() if sample}
    return long_rows | {value: sample_runs(_own_words(whole, document.source))}


def _sample_of(row: JoinedRow, document: _Document) -> list[int]:
    return sample_runs(_own_words(document.text[row.start : row.end], document.source))


def _own_words(text: str, source: Record) -> str:
    """A text without its system message or template. Every document of its source has those, and would be barred."""
    messages = of_messages(text, {}) if is_conversation(text) else None
    if isinstance(messages, Named):
        return Conversation.of(messages).compared()
    if template := source.get("template"):
        for literal, _ in Reading(template=template).template_parts():
            text = text.replace(literal, " ", 1) if literal.strip() else text
    return text


def _places(found: Found) -> list[Match]:
    """Each row once, however many versions read it."""
    places: dict[tuple[str, int, str | None], Match] = {}
    for each in [*found["matches"], *found["dropped"]]:
        match = Match(
            source=each["source"], file=each["file"], row=each["row"], line=each["line"], hash=each["hash"] or ""
        )
        places.setdefault((each["file"], each["row"], each["hash"]), match)
    return list(places.values())
