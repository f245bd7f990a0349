"""Which versions were made from a file, a hub data set, an artifact or another version."""

import os
import re
from collections.abc import Iterator

from tokenloom.errors import RefError, UsageError
from tokenloom.lineage.answers import Dependent, Dependents
from tokenloom.lineage.tools import tools_of
from tokenloom.redaction import redact
from tokenloom.storage.artifacts import Artifact, Manifests, all_artifact_ids
from tokenloom.storage.layout import read_origins
from tokenloom.storage.parents import ancestors_of, parents_of
from tokenloom.storage.store import Store, StoreUrl
from tokenloom.storage.trained import foreign_inputs
from tokenloom.storage.versions import dataset_of, histories, read_versions, resolve_ref


def downstream(of: str | os.PathLike[str], *, store: StoreUrl = None) -> Dependents:
    """The versions that depend on an artifact, a file or folder, a hub data set, a tokenizer, or another version."""
    opened, subject = Store.open(store), os.fspath(of)
    if not subject:
        raise UsageError("name a version, an artifact, a file, a folder or a hub data set")
    known = histories(opened)
    versions = [v for history in known.values() for v in read_versions(opened, history.name, history.numbers)]
    artifacts = opened.files.each(lambda version: dataset_of(opened, version), versions)
    datasets = {version.ref: artifact for version, artifact in zip(versions, artifacts, strict=True)}
    through = _users_of_files(opened, subject, datasets)
    if subject in known:  # a dataset may have the name of its tokenizer
        through = {ref: each for ref, each in through.items() if each.get("used_as") != "tokenizer"}
    if not through and re.fullmatch(r"([a-z]+/)?[0-9a-f]{6,32}", subject):
        through = _users_of_artifact(opened, subject, datasets)
    start = set(through)
    # A bare word that is nothing else is taken as a ref, so that a mistyped name is an error and not an empty answer.
    if not through and "/" not in subject and (subject in known or not os.path.exists(os.path.expanduser(subject))):
        start = {resolve_ref(opened, subject, removed_too=True).ref}
    while start:
        reached = {
            ref: Dependent(ref=ref, through=way)
            for ref, dataset in datasets.items()
            for earlier, way in _versions_behind(opened, dataset)
            if earlier in start and ref not in through
        }
        through |= reached
        start = set(reached)
    kept = [v.ref for v in versions if v.number not in known[v.name].removed]
    return Dependents(of=redact(subject), versions=[through[ref] for ref in kept if ref in through])


def _versions_behind(store: Store, dataset: Artifact) -> Iterator[tuple[str, str]]:
    """The versions that a dataset depends on, each with the way in which it does."""
    yield from ((ref, f"fresh_from {ref}") for ref in dataset.params["fresh_from"])
    yield from ((each.params["ref"], each.params["ref"]) for each in parents_of(store, dataset))


def _users_of_files(store: Store, subject: str, datasets: dict[str, Artifact]) -> dict[str, Dependent]:
    on_hub = subject.startswith("hf://") or re.fullmatch(r"[\w.-]+/[\w.-]+@[0-9a-f]{6,40}", subject)
    place, _, revision = redact(subject).partition("@") if on_hub else (redact(subject), "", "")
    local = os.path.expanduser(place)
    names = {place.rstrip("/"), f"hf://datasets/{place}", os.path.abspath(local), os.path.realpath(local)}
    inside = tuple(name + mark for name in names for mark in ("/", "::"))
    found: dict[str, Dependent] = {}
    for ref, dataset in datasets.items():
        for file, pinned, dependent in _files_behind(store, ref, dataset):
            if (file in names or file.startswith(inside)) and pinned.startswith(revision):
                found.setdefault(ref, dependent)
    return found


def _files_behind(store: Store, ref: str, dataset: Artifact) -> Iterator[tuple[str, str, Dependent]]:
    """Each file that shaped a dataset, with its hub revision and the way in which it did."""
    for origin in read_origins(store.files, dataset):
        yield origin["file"], str(origin.get("revision", "")), Dependent(ref=ref, through=origin["file"])
    for ancestor in ancestors_of(store, dataset):  # which may be in no store any more
        for origin in read_origins(store.files, ancestor):
            yield origin["file"], str(origin.get("revision", "")), Dependent(ref=ref, through=ancestor.params["ref"])
    for benchmark in dataset.params.get("benchmarks", []):
        for file in benchmark["files"]:
            yield file, benchmark.get("revision", ""), Dependent(ref=ref, through=file, used_as="benchmark")
    for tool in tools_of(dataset):
        yield tool.name, tool.revision, Dependent(ref=ref, through=tool.name, used_as=tool.used_as)
    for earlier in foreign_inputs(store, dataset):  # a version in another store, which is not asked
        dependent = Dependent(ref=ref, through=f"fresh_from {earlier.params['ref']}")
        for origin in read_origins(store.files, earlier):
            yield origin["file"], str(origin.get("revision", "")), dependent


def _users_of_artifact(store: Store, subject: str, datasets: dict[str, Artifact]) -> dict[str, Dependent]:
    matches = [
        found
        for found in all_artifact_ids(store)
        if subject in (found[: len(subject)], found.partition("/")[2][: len(subject)])
    ]
    if len(matches) > 1:
        raise RefError(f"{subject} is ambiguous: it matches {', '.join(sorted(matches)[:10])}")
    if not matches and "/" in subject:
        raise RefError(f"there is no artifact {subject}")
    manifests = Manifests(store)
    return {
        ref: Dependent(ref=ref, through=found)
        for found in matches
        for ref, dataset in datasets.items()
        if found in manifests.upstream([dataset.id])
    }
