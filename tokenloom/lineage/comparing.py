"""What changed between two versions. Documents are compared by hash, so across files, sources and tokenizers."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from tokenloom.lineage.answers import Amount, Change, Diff, Leak, SourceDiff
from tokenloom.recipe.model import Recipe
from tokenloom.storage.contents import Contents, Span, open_ref
from tokenloom.storage.hashset import HashSet
from tokenloom.storage.layout import MASKS, SPLITS
from tokenloom.storage.store import Record, Store, StoreUrl
from tokenloom.tracing.places import source_numbers

_LISTED_LEAKS = 1000
_NAMED = ("sources", "reserves", "decontaminate")


class _Tally(NamedTuple):
    """Per source, documents and tokens: those that the other version lacks, and those that it has."""

    alone: dict[str, Amount]
    shared: dict[str, Amount]


def diff(a: str, b: str, *, store: StoreUrl = None) -> Diff:
    opened = Store.open(store)
    old, new = (open_ref(opened, ref) for ref in (a, b))
    tallies: dict[tuple[str, str], _Tally] = {}
    leaks, splits = [], [split for split in SPLITS if split in old.splits | new.splits]
    for side, (one, other) in zip("ab", ((old, new), (new, old)), strict=True):
        for split in splits:  # one set of hashes in memory at a time
            theirs = HashSet(part["hash"] for part in getattr(other, split).indexes(("hash",)))
            tallies[side, split] = _tally(one, getattr(one, split), theirs)
            if split == "train" and len(held := _held(one, theirs)):
                hashes = [f"{value:016x}" for value in held[:_LISTED_LEAKS].tolist()]
                leaks.append(Leak(trained_in=other.ref, held_out_in=one.ref, documents=len(held), hashes=hashes))
    nothing = Amount(documents=0, tokens=0)
    sources = [
        SourceDiff(
            name=name,
            split=split,
            added=tallies["b", split].alone.get(name, nothing),
            removed=tallies["a", split].alone.get(name, nothing),
            shared=tallies["b", split].shared.get(name, nothing),
        )
        for split in splits
        for name in dict.fromkeys([*old.sources, *new.sources])
    ]
    old_recipe, new_recipe = _recipes(old, new)
    return Diff(
        a=old.ref,
        b=new.ref,
        same_content=old.version.fingerprint == new.version.fingerprint,
        recipe=list(_changes(old_recipe, new_recipe)),
        tokenizer=list(_changes(old.tokenizer, new.tokenizer)),
        sources=sources,
        leaks=leaks,
        trained=list(_changes(_trained(old), _trained(new)))
        if MASKS in old.artifact.features + new.artifact.features
        else [],
        dropped=list(_changes(_dropped(old), _dropped(new))),
    )


def _trained(dataset: Contents) -> Record:
    return {each["name"]: each.get("trained_tokens", each["tokens"]) for each in dataset.artifact.meta["sources"]}


def _dropped(dataset: Contents) -> Record:
    sources = dataset.artifact.meta["sources"]
    return {
        f"{each['name']}: {reason}": count for each in sources for reason, count in each["dropped"].items() if count
    }


def _tally(dataset: Contents, split: Span, theirs: HashSet) -> _Tally:
    names, source_of = dataset.sources, source_numbers(dataset)
    documents, tokens = np.zeros((2, 2 * len(names)), np.int64)
    for part in split.indexes(("hash", "origin", "length")):
        cells = source_of[part["origin"]] * 2 + theirs.holds(part["hash"])
        documents += np.bincount(cells, minlength=len(documents))
        tokens += np.bincount(cells, part["length"], len(tokens)).astype(np.int64)  # exact: a shard is below 2^53
    amounts = [
        Amount(documents=count, tokens=size) for count, size in zip(documents.tolist(), tokens.tolist(), strict=True)
    ]
    return _Tally(dict(zip(names, amounts[::2], strict=True)), dict(zip(names, amounts[1::2], strict=True)))


def _held(dataset: Contents, theirs: HashSet) -> NDArray[np.uint64]:
    parts = (part["hash"] for split in (dataset.validation, dataset.test) for part in split.indexes(("hash",)))
    found = [hashes[theirs.holds(hashes)] for hashes in parts]
    return np.unique(np.concatenate([np.empty(0, np.uint64), *found]))


def _recipes(*datasets: Contents) -> list[Record]:
    """With their defaults filled in, and their sources by name."""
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
