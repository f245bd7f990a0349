"""What changed between two versions. Documents are compared by hash, so across files, sources and tokenizers."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenloom.lineage.answers import Amount, Change, Diff, Leak, SourceDiff
from tokenloom.lineage.places import source_numbers
from tokenloom.recipe.model import Recipe
from tokenloom.storage.contents import Contents, Span, open_ref
from tokenloom.storage.hashset import HashSet
from tokenloom.storage.layout import SPLITS
from tokenloom.storage.store import Record, Store, StoreUrl

_LISTED_LEAKS = 1000


class _Tally(NamedTuple):
    """Per source, documents and tokens: those that the other version lacks, and those that it has."""

    alone: dict[str, Amount]
    shared: dict[str, Amount]


def diff(a: str, b: str, *, store: StoreUrl = None) -> Diff:
    opened = Store.open(store)
    old, new = (open_ref(opened, ref) for ref in (a, b))
    tallies: dict[tuple[str, str], _Tally] = {}
    leaks = []
    for side, (one, other) in zip("ab", ((old, new), (new, old)), strict=True):
        for split in SPLITS:  # one set of hashes in memory at a time
            theirs = HashSet(part["hash"] for part in other.splits[split].indexes(("hash",)))
            tallies[side, split] = _tally(one, one.splits[split], theirs)
            if split == "train" and len(held := _held(one.validation, theirs)):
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
        for split in SPLITS
        for name in dict.fromkeys([*old.sources, *new.sources])
    ]
    return Diff(
        a=old.ref,
        b=new.ref,
        same_content=old.version.fingerprint == new.version.fingerprint,
        recipe=list(_changes(_recipe(old), _recipe(new))),
        tokenizer=list(_changes(old.tokenizer, new.tokenizer)),
        sources=sources,
        leaks=leaks,
    )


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


def _held(split: Span, theirs: HashSet) -> NDArray[np.uint64]:
    found = [part["hash"][theirs.holds(part["hash"])] for part in split.indexes(("hash",))]
    return np.unique(np.concatenate([np.empty(0, np.uint64), *found]))


def _recipe(dataset: Contents) -> Record:
    """With its defaults filled in, and its sources by name."""
    recipe = Recipe.model_validate(dataset.artifact.params["recipe"]).model_dump(mode="json")
    return recipe | {key: {source.pop("name"): source for source in recipe[key]} for key in ("sources", "reserves")}


def _changes(a: Any, b: Any, key: str = "") -> Iterator[Change]:
    if isinstance(a, dict) and isinstance(b, dict):
        if key in ("sources", "reserves") and [name for name in a if name in b] != [name for name in b if name in a]:
            yield Change(key=key, a=list(a), b=list(b))
        for name in a | b:
            yield from _changes(a.get(name), b.get(name), f"{key}.{name}".lstrip("."))
    elif a != b:
        yield Change(key=key, a=a, b=b)
