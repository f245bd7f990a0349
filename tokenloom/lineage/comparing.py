"""What changed between two versions. Documents are compared by hash, so across files, sources and tokenizers."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from pydantic import ValidationError

from tokenloom.lineage.answers import Amount, Change, Diff, Leak, NearLeak, SourceDiff
from tokenloom.lineage.near_leaks import near_leak
from tokenloom.recipe.model import Recipe
from tokenloom.storage.contents import Contents, open_ref
from tokenloom.storage.layout import MASKS, SPLITS, SplitName, sketch_files
from tokenloom.storage.spilling import Hashes, Rows, in_both, marked
from tokenloom.storage.store import Record, Store, StoreUrl
from tokenloom.storage.tables import Columns, read_index
from tokenloom.tracing.places import source_numbers

_LISTED_LEAKS = 1000
_DOCUMENT = np.dtype([("hash", "u8"), ("source", "u4"), ("length", "u4")])
_NAMED = ("sources", "reserves", "decontaminate")


class _Tally(NamedTuple):
    """Per source, documents and tokens: those that the other version lacks, and those that it has."""

    alone: dict[str, Amount]
    shared: dict[str, Amount]


def diff(a: str, b: str, *, store: StoreUrl = None) -> Diff:
    """How version `b` differs from `a`, and whether either trained on what the other holds out."""
    opened = Store.open(store)
    old, new = (open_ref(opened, ref) for ref in (a, b))
    splits = [split for split in SPLITS if split in old.splits | new.splits]
    removed = {split: _tally(old, new, split) for split in splits}
    added = {split: _tally(new, old, split) for split in splits}
    leaks = [leak for leak in (_leak(held=old, trained=new), _leak(held=new, trained=old)) if leak["documents"]]
    without_sketches = list(dict.fromkeys(each.ref for each in (old, new) if not sketch_files(each.artifact)))
    nothing = Amount(documents=0, tokens=0)
    sources = [
        SourceDiff(
            name=name,
            split=split,
            added=added[split].alone.get(name, nothing),
            removed=removed[split].alone.get(name, nothing),
            shared=added[split].shared.get(name, nothing),
        )
        for split in splits
        for name in dict.fromkeys([*old.sources, *new.sources])
    ]
    old_recipe, new_recipe = _recipes(old, new)
    has_masks = MASKS in old.artifact.features + new.artifact.features
    return Diff(
        a=old.ref,
        b=new.ref,
        same_content=old.version.fingerprint == new.version.fingerprint,
        recipe=list(_changes(old_recipe, new_recipe)),
        tokenizer=list(_changes(old.tokenizer, new.tokenizer)),
        sources=sources,
        leaks=leaks,
        near_leaks=None if without_sketches else _near_leaks(old, new),
        without_sketches=without_sketches,
        trained=list(_changes(_trained(old), _trained(new))) if has_masks else [],
        dropped=list(_changes(_dropped(old), _dropped(new))),
    )


def _trained(dataset: Contents) -> Record:
    return {each["name"]: each.get("trained_tokens", each["tokens"]) for each in dataset.artifact.meta["sources"]}


def _dropped(dataset: Contents) -> Record:
    sources = dataset.artifact.meta["sources"]
    return {
        f"{each['name']}: {reason}": count for each in sources for reason, count in each["dropped"].items() if count
    }


def _documents(dataset: Contents, split: SplitName, names: list[str]) -> Iterator[Columns]:
    """Some columns of a split's index, a few documents at a time."""
    for shard in getattr(dataset, split).shards.all:
        yield from read_index(dataset.store.files, shard.documents_file, shard.skip, names)


def _hashes(dataset: Contents, *splits: SplitName) -> Iterator[Hashes]:
    return (part["hash"] for split in splits for part in _documents(dataset, split, ["hash"]))


def _rows(dataset: Contents, split: SplitName) -> Iterator[Rows]:
    source_of = source_numbers(dataset)
    for part in _documents(dataset, split, ["hash", "origin", "length"]):
        rows = np.empty(len(part["hash"]), _DOCUMENT)
        rows["hash"] = part["hash"]
        rows["source"] = source_of[part["origin"]]
        rows["length"] = part["length"]
        yield rows


def _tally(dataset: Contents, other: Contents, split: SplitName) -> _Tally:
    names = dataset.sources
    documents, tokens = np.zeros((2, 2 * len(names)), np.int64)
    for rows, is_shared in marked(_rows(dataset, split), among=_hashes(other, split)):
        cells = rows["source"] * 2 + is_shared
        documents += np.bincount(cells, minlength=len(documents))
        tokens += np.bincount(cells, rows["length"], len(tokens)).astype(np.int64)  # exact: a batch is below 2^53
    amounts = [
        Amount(documents=count, tokens=size) for count, size in zip(documents.tolist(), tokens.tolist(), strict=True)
    ]
    return _Tally(dict(zip(names, amounts[::2], strict=True)), dict(zip(names, amounts[1::2], strict=True)))


def _leak(held: Contents, trained: Contents) -> Leak:
    """The texts that one version holds out and the other trains on."""
    leak = Leak(trained_in=trained.ref, held_out_in=held.ref, documents=0, hashes=[])
    for found in in_both(_hashes(held, "validation", "test"), _hashes(trained, "train")):
        room = _LISTED_LEAKS - len(leak["hashes"])
        leak["documents"] += len(found)
        leak["hashes"] += [f"{value:016x}" for value in found[:room].tolist()]
    return leak


def _near_leaks(old: Contents, new: Contents) -> list[NearLeak]:
    ways = [(held, trained) for held, trained in ((old, new), (new, old)) if _holds_out(held)]
    found = [near_leak(held, trained, _LISTED_LEAKS) for held, trained in ways]
    return [leak for leak in found if leak["documents"]]


def _holds_out(dataset: Contents) -> bool:
    return bool(dataset.validation.num_documents or dataset.test.num_documents)


def _recipes(*datasets: Contents) -> list[Record]:
    """The versions' recipes, with their defaults filled in and their sources by name."""
    recipes = [dataset.artifact.params["recipe"] for dataset in datasets]
    with suppress(ValidationError):  # a later release's keys: both are then compared as they were stored
        recipes = [Recipe.model_validate(recipe).model_dump(mode="json") for recipe in recipes]
    return [recipe | {key: _by_name(recipe.get(key, [])) for key in _NAMED} for recipe in recipes]


def _by_name(sources: list[Record]) -> Record:
    return {source["name"]: {key: value for key, value in source.items() if key != "name"} for source in sources}


def _changes(a: Any, b: Any, key: str = "") -> Iterator[Change]:
    if isinstance(a, dict) and isinstance(b, dict):
        if key in _NAMED and [name for name in a if name in b] != [name for name in b if name in a]:
            yield Change(key=key, a=list(a), b=list(b))
        for name in a | b:
            yield from _changes(a.get(name), b.get(name), f"{key}.{name}".lstrip("."))
    elif a != b:
        yield Change(key=key, a=a, b=b)
