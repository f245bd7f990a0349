"""Resolves `fresh_from` to what those versions trained on and held out. The step brings that from another store."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from tokenloom.errors import RecipeError, RefError
from tokenloom.recipe.model import Recipe
from tokenloom.redaction import redact
from tokenloom.steps.step import Job, Step
from tokenloom.storage.artifacts import Artifact, Draft, File
from tokenloom.storage.files import Files
from tokenloom.storage.layout import SplitName
from tokenloom.storage.spilling import Hashes, in_both
from tokenloom.storage.store import Record, Store
from tokenloom.storage.tables import read_groups
from tokenloom.storage.trained import (
    STEP_NAME,
    Foreign,
    Trained,
    carried_versions,
    copied,
    foreign,
    foreign_inputs,
    name_and_number,
    sides_to_keep,
    trained_in,
    trained_of,
)
from tokenloom.storage.versions import (
    History,
    Version,
    dataset_of,
    ever_published,
    history_of,
    read_versions,
    resolve_ref,
)


@dataclass(frozen=True)
class Freshness:
    """What a recipe's `fresh_from` stands for in this build."""

    refs: list[str]
    indexes: list[File]
    held_out: list[tuple[SplitName, File]]  # the indexes whose texts must keep their sides
    sketches: list[File]
    unsketched: list[str]  # the versions that have none, if the recipe compares near-copies
    follows: list[int] | None  # for an increment, its own name's versions as they were seen
    unmatched: list[str]  # the name@* of other datasets that have no version
    older: list[Trained]  # for an increment, its own versions that it is not fresh from
    foreign: list[Artifact]


class _Named(NamedTuple):
    """What a ref names in a store."""

    versions: list[Version]
    brought: list[Artifact]  # versions of other stores, of which this one has only the indexes


class _Given(NamedTuple):
    files: Files
    trained: Trained


def resolve_fresh(
    store: Store, recipe: Recipe, make: Callable[[Job[Foreign, Record]], Artifact], *, identified: bool
) -> Freshness:
    own = history_of(store, recipe.name)
    versions: dict[str, Version] = {}
    brought: dict[str, Artifact] = {}
    increment = False
    unmatched = []
    for given in recipe.fresh_from:
        place, _, ref = given.rpartition("/")
        there = _other_store(place, recipe.folder or "") if place else store
        name, _, selector = ref.partition("@")
        here = there.files.describe() == store.files.describe()
        itself = here and name == recipe.name
        follows_itself = itself and selector in ("*", "", "latest")
        increment |= follows_itself
        if selector == "*" or (follows_itself and not own.numbers):
            named = _every_version(there, own if itself else history_of(there, name))
        else:
            named = _one_version(there, ref)
        if not (named.versions or named.brought or itself):
            unmatched.append(redact(given))
        if here:
            versions |= {version.ref: version for version in named.versions}
            artifacts = named.brought
        else:
            artifacts = [make(job) for job in _jobs(there, named)]
        brought |= {each.id: each for each in artifacts}

    trained = [trained_in(store, version) for version in versions.values()]
    trained += map(copied, brought.values())
    older: list[Trained] = []
    if increment:
        every = _every_version(store, own)
        older += [trained_in(store, version) for version in every.versions if version.ref not in versions]
        older += [copied(each) for each in every.brought if each.id not in brought]
    held_out = {(side, file) for _, side, file in sides_to_keep(trained, grouped=identified or bool(recipe.holdout.by))}
    return Freshness(
        refs=list(versions),
        indexes=sorted({file for each in trained for file in each.indexes}),
        held_out=sorted(held_out),
        sketches=sorted({file for each in trained for file in each.sketches}),
        unsketched=[each.ref for each in trained if recipe.near_dedupe and not each.sketches],
        follows=own.numbers if increment else None,
        unmatched=unmatched,
        older=older,
        foreign=list(brought.values()),
    )


def _every_version(store: Store, history: History) -> _Named:
    """All that a name has had, with those that stayed behind in another store when a later one came here."""
    versions = read_versions(store, history.name, ever_published(store, history))
    inputs = [each for version in versions for each in foreign_inputs(store, dataset_of(store, version))]
    ancestors = [each for each in inputs if name_and_number(each.params)[0] == history.name]
    brought = {each.id: each for each in [*ancestors, *carried_versions(store, history.name)]}
    return _Named(versions, list(brought.values()))


def _one_version(store: Store, ref: str) -> _Named:
    """The store's own, or else one that `copy` has carried here, by its number or its fingerprint."""
    try:
        return _Named([resolve_ref(store, ref, removed_too=True)], [])
    except RefError:
        name, _, selector = ref.partition("@")
        carried = [each for each in carried_versions(store, name) if _is_called(each, selector)]
        if len({each.params["fingerprint"] for each in carried}) != 1:
            raise
        return _Named([], carried[:1])


def _is_called(carried: Artifact, selector: str) -> bool:
    _, number = name_and_number(carried.params)
    return selector == number or (len(selector) >= 4 and carried.params["fingerprint"].startswith(selector))


def _other_store(place: str, folder: str) -> Store:
    return Store.existing(place if "://" in place else os.path.join(folder, os.path.expanduser(place)))


def _jobs(there: Store, named: _Named) -> list[Job[Foreign, Record]]:
    def job(params: Foreign, trained: Trained) -> Job[Foreign, Record]:
        return STEP.job(params, [], lambda: _Given(there.files, trained), "run")

    jobs = [job(foreign(there.files, version), trained_in(there, version)) for version in named.versions]
    return jobs + [job(each.params, copied(each)) for each in named.brought]


def _work(draft: Draft, params: Foreign, given: _Given) -> Record:
    for name, file in given.trained.files().items():
        draft.copy(name, given.files, file)
    return given.trained.meta()


def refuse_retraining(store: Store, name: str, fresh: Freshness, dataset: Artifact) -> None:
    """Refuse an increment that would train again on what one of its older versions did.

    An increment's bare name means only its latest version, which is a mistake once an older one would come back.
    """

    def hashes(of: Trained) -> Iterator[Hashes]:
        return (group["hash"] for file in of.indexes for group in read_groups(store.files, file, ["hash"]))

    def retrained(versions: list[Trained]) -> int:
        theirs = (part for version in versions for part in hashes(version))
        return sum(map(len, in_both(hashes(trained_of(name, dataset)), theirs)))

    if not (fresh.older and retrained(fresh.older)):  # one pass for them all, and one for each only to name it
        return
    for version in fresh.older:
        if count := retrained([version]):
            raise RecipeError(
                f"fresh_from: {name} means only its latest version, so {count:,} documents of {version.ref} would be "
                f"trained on again: write {name}@* for all its versions"
            )


STEP = Step(STEP_NAME, 2, _work, size="local")
