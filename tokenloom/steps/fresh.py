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
from tokenloom.storage.store import Record, Store
from tokenloom.storage.tables import read_columns
from tokenloom.storage.trained import STEP_NAME, Foreign, Trained, copied, foreign, foreign_inputs, trained_of
from tokenloom.storage.versions import Version, dataset_of, ever_published, history_of, read_versions, resolve_ref


@dataclass(frozen=True)
class Freshness:
    refs: list[str]
    indexes: list[File]
    follows: list[int] | None  # for an increment, its own name's versions as they were seen
    unmatched: list[str]  # the name@* of other datasets that have no version
    older: list[Trained]  # for an increment, its own versions that it is not fresh from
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
        ancestors = [each for version in found for each in _ancestors(there, version)] if selector == "*" else []
        if here:
            versions |= {version.ref: version for version in found}
        else:
            jobs = [_job(there, foreign(there.files, each), _trained(there, each)) for each in found]
            ancestors = [make(job) for job in [*jobs, *(_job(there, each.params, copied(each)) for each in ancestors)]]
        brought |= {each.id: each for each in ancestors}
    trained = [*(_trained(store, version) for version in versions.values()), *map(copied, brought.values())]
    older: list[Trained] = []
    for version in read_versions(store, recipe.name, ever_published(store, own) if increment else []):
        older += [_trained(store, version)] if version.ref not in versions else []
        older += [copied(each) for each in _ancestors(store, version) if each.id not in brought]
    indexes, follows = {file for each in trained for file in each.indexes}, own.numbers if increment else None
    return Freshness(list(versions), sorted(indexes), follows, unmatched, older, list(brought.values()))


def _trained(store: Store, version: Version) -> Trained:
    return trained_of(version.ref, dataset_of(store, version))


def _ancestors(store: Store, version: Version) -> list[Artifact]:
    """Earlier versions of its name that came with it from another store. They are among all that the name has had."""
    brought = foreign_inputs(store, dataset_of(store, version))
    return [each for each in brought if each.params["ref"].rpartition("/")[2].partition("@")[0] == version.name]


def _other_store(place: str, folder: str) -> Store:
    return Store.existing(place if "://" in place else os.path.join(folder, os.path.expanduser(place)))


def _job(there: Store, params: Foreign, trained: Trained) -> Job[Foreign, Record]:
    return STEP.job(params, [], lambda: _Given(there.files, trained), "run")


def _work(draft: Draft, params: Foreign, given: _Given) -> Record:
    for name, file in given.trained.files().items():
        draft.copy(name, given.files, file)
    return {}


def refuse_retraining(store: Store, name: str, fresh: Freshness, dataset: Artifact) -> None:
    """An increment's bare name means only its latest version, which is a mistake once an older one would come back."""

    def hashes(of: Trained) -> Iterator[Hashes]:
        return (read_columns(store.files, file, ["hash"])["hash"] for file in of.indexes)

    own = HashSet(hashes(trained_of(name, dataset)) if fresh.older else ())
    for version in fresh.older:
        if count := sum(int(own.holds(part).sum()) for part in hashes(version)):
            raise RecipeError(
                f"fresh_from: {name} means only its latest version, so {count:,} documents of {version.ref} would be "
                f"trained on again: write {name}@* for all its versions"
            )


STEP = Step(STEP_NAME, 1, _work, size="local")
