"""Resolves `fresh_from` to the documents that those versions trained on. The step brings them from another store."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from tokenloom.errors import RecipeError
from tokenloom.recipe.model import Recipe
from tokenloom.redaction import redact
from tokenloom.steps.step import Job, Step
from tokenloom.storage.artifacts import Artifact, Draft, File
from tokenloom.storage.files import Files
from tokenloom.storage.hashset import Hashes, HashSet
from tokenloom.storage.layout import split_files
from tokenloom.storage.store import Record, Store
from tokenloom.storage.tables import read_columns
from tokenloom.storage.trained import STEP_NAME, Foreign, Trained, copied, foreign, trained_of
from tokenloom.storage.versions import Version, dataset_of, ever_published, history_of, read_versions, resolve_ref


@dataclass(frozen=True)
class Freshness:
    refs: list[str]
    indexes: list[File]
    follows: list[int] | None  # for an increment, its own name's versions as they were seen
    unmatched: list[str]  # the name@* of other datasets that have no version
    older: list[int]  # for an increment, its own versions that it is not fresh from
    foreign: list[Artifact]


class _Given(NamedTuple):
    files: Files
    trained: Trained


def resolve_fresh(store: Store, recipe: Recipe, make: Callable[[Job[Foreign, Record]], Artifact]) -> Freshness:
    own = history_of(store, recipe.name)
    versions, brought = dict[str, Version](), dict[str, Artifact]()
    increment, unmatched = False, []
    for given in recipe.fresh_from:
        place, _, ref = given.rpartition("/")
        there = _other_store(place, recipe.folder or "") if place else store
        name, _, selector = ref.partition("@")
        here = there.files.describe() == store.files.describe()
        itself = here and name == recipe.name
        increment |= itself and selector in ("*", "", "latest")
        if selector == "*":
            found = read_versions(there, name, ever_published(there, own if itself else history_of(there, name)))
            unmatched += [] if found or itself else [redact(given)]
        elif itself and selector in ("", "latest") and not own.numbers:
            found = []
        else:
            found = [resolve_ref(there, ref, removed_too=True)]
        if here:
            versions |= {version.ref: version for version in found}
        else:
            brought |= {each.id: each for each in (make(_job(there, version)) for version in found)}
    trained = [trained_of(ref, dataset_of(store, version)) for ref, version in versions.items()]
    indexes = {file for each in [*trained, *map(copied, brought.values())] for file in each.indexes}
    older = [number for number in ever_published(store, own) if f"{recipe.name}@v{number}" not in versions]
    follows = own.numbers if increment else None
    return Freshness(
        list(versions), sorted(indexes), follows, unmatched, older if increment else [], list(brought.values())
    )


def _other_store(place: str, folder: str) -> Store:
    return Store.existing(place if "://" in place else os.path.join(folder, os.path.expanduser(place)))


def _job(there: Store, version: Version) -> Job[Foreign, Record]:
    def given() -> _Given:
        return _Given(there.files, trained_of(version.ref, dataset_of(there, version)))

    return STEP.job(foreign(there.files, version), [], given, "run")


def _work(draft: Draft, params: Foreign, given: _Given) -> Record:
    for name, file in given.trained.files().items():
        draft.copy(name, given.files, file)
    return {}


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


STEP = Step(STEP_NAME, 1, _work, size="local")
