"""What was made from a file, a hub data set, an artifact or a version."""

import os
import re

from tokenloom.errors import RefError, UsageError
from tokenloom.lineage.answers import Dependent, Dependents
from tokenloom.redaction import redact
from tokenloom.storage.artifacts import Artifact, Manifests, all_artifact_ids
from tokenloom.storage.layout import read_origins
from tokenloom.storage.store import Store, StoreUrl
from tokenloom.storage.versions import dataset_of, histories, read_versions, resolve_ref


def downstream(of: str | os.PathLike[str], *, store: StoreUrl = None) -> Dependents:
    """The versions that depend on an artifact, an input file or folder, a hub data set, or another version."""
    opened, subject = Store.open(store), os.fspath(of)
    if not subject:
        raise UsageError("name a version, an artifact, a file, a folder or a hub data set")
    known = histories(opened)
    versions = [v for history in known.values() for v in read_versions(opened, history.name, history.numbers)]
    datasets = dict(
        zip((v.ref for v in versions), opened.files.each(lambda v: dataset_of(opened, v), versions), strict=True)
    )
    through = _users_of_files(opened, subject, datasets)
    if not through and re.fullmatch(r"([a-z]+/)?[0-9a-f]{6,32}", subject):
        through = _users_of_artifact(opened, subject, datasets)
    start = set(through)
    # A bare word that is nothing else is taken as a ref, so that a mistyped name is an error and not an empty answer.
    if not through and "/" not in subject and (subject in known or not os.path.exists(os.path.expanduser(subject))):
        start = {resolve_ref(opened, subject, removed_too=True).ref}
    while start:
        reached = {
            ref: f"fresh_from {earlier}"
            for ref, dataset in datasets.items()
            for earlier in dataset.params["fresh_from"]
            if earlier in start and ref not in through
        }
        through, start = through | reached, set(reached)
    kept = [v.ref for v in versions if v.number not in known[v.name].removed]
    return Dependents(of=redact(subject), versions=[Dependent(ref=r, through=through[r]) for r in kept if r in through])


def _users_of_files(store: Store, subject: str, datasets: dict[str, Artifact]) -> dict[str, str]:
    place, _, revision = redact(subject).partition("@") if subject.startswith("hf://") else (redact(subject), "", "")
    local = os.path.expanduser(place)
    names = {place.rstrip("/"), f"hf://datasets/{place}", os.path.abspath(local), os.path.realpath(local)}
    inside = tuple(name + mark for name in names for mark in ("/", "::"))
    found: dict[str, str] = {}
    for ref, dataset in datasets.items():
        for origin in read_origins(store.files, dataset):
            if (origin["file"] in names or origin["file"].startswith(inside)) and origin.get("revision", "").startswith(
                revision
            ):
                found.setdefault(ref, origin["file"])
    return found


def _users_of_artifact(store: Store, subject: str, datasets: dict[str, Artifact]) -> dict[str, str]:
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
        ref: found
        for found in matches
        for ref, dataset in datasets.items()
        if found in manifests.upstream([dataset.id])
    }
