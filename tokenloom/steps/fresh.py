"""Resolves `fresh_from` to the documents that those versions trained on."""

from collections.abc import Iterator
from dataclasses import dataclass

from tokenloom.errors import RecipeError
from tokenloom.recipe.model import Recipe
from tokenloom.storage.artifacts import Artifact, File
from tokenloom.storage.hashset import Hashes, HashSet
from tokenloom.storage.layout import split_files
from tokenloom.storage.store import Store
from tokenloom.storage.tables import read_columns
from tokenloom.storage.versions import Version, dataset_of, ever_published, history_of, read_versions, resolve_ref


@dataclass(frozen=True)
class Freshness:
    refs: list[str]
    indexes: list[File]
    follows: list[int] | None  # for an increment, its own name's versions as they were seen
    unmatched: list[str]  # the name@* of other datasets that have no version
    older: list[int]  # for an increment, its own versions that it is not fresh from


def resolve_fresh(store: Store, recipe: Recipe) -> Freshness:
    own = history_of(store, recipe.name)
    versions: dict[str, Version] = {}
    increment, unmatched = False, []
    for ref in recipe.fresh_from:
        name, _, selector = ref.partition("@")
        increment |= name == recipe.name and selector in ("*", "", "latest")
        if selector == "*":
            found = read_versions(
                store, name, ever_published(store, own if name == recipe.name else history_of(store, name))
            )
            unmatched += [] if found or name == recipe.name else [ref]
        elif name == recipe.name and selector in ("", "latest") and not own.numbers:
            found = []
        else:
            found = [resolve_ref(store, ref, removed_too=True)]
        versions |= {version.ref: version for version in found}
    indexes = {
        file for version in versions.values() for file in split_files(dataset_of(store, version), "train", ".parquet")
    }
    older = [number for number in ever_published(store, own) if f"{recipe.name}@v{number}" not in versions]
    follows = own.numbers if increment else None
    return Freshness(list(versions), sorted(indexes), follows, unmatched, older if increment else [])


def refuse_retraining(store: Store, name: str, fresh: Freshness, dataset: Artifact) -> None:
    """An increment's bare name means only its latest version, which is a mistake once an older one would come back."""

    def trained(of: Artifact) -> Iterator[Hashes]:
        return (read_columns(store.files, file, ["hash"])["hash"] for file in split_files(of, "train", ".parquet"))

    own = HashSet(trained(dataset) if fresh.older else ())
    for version in read_versions(store, name, fresh.older):
        if count := sum(int(own.holds(hashes).sum()) for hashes in trained(dataset_of(store, version))):
            raise RecipeError(
                f"fresh_from: {name} means only its latest version, so {count:,} documents of {version.ref} would be "
                f"trained on again: write {name}@* for all its versions"
            )
