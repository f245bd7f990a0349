"""Copies a version, and all that it was made from, into another store.

It is a build whose every step is a copy: files come before their manifest, under a lease, and the version comes last.
So a copy that is cut short shows nothing, and the next one passes over what has arrived.
"""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

from tokenloom.errors import DamagedError, RefError, UsageError
from tokenloom.hashing import json_digest
from tokenloom.storage.answers import Copied
from tokenloom.storage.artifacts import Artifact, Draft, File, Manifests, lookup, manifest_path
from tokenloom.storage.barred import barred_hashes, dataset_holds, holders_among
from tokenloom.storage.layout import DatasetArtifact
from tokenloom.storage.leases import Lease
from tokenloom.storage.store import Store
from tokenloom.storage.trained import STEP_NAME, foreign, trained_of
from tokenloom.storage.verify import verify
from tokenloom.storage.versions import (
    Version,
    add_version,
    dataset_of,
    history_of,
    read_versions,
    refuse_removed,
    resolve_ref,
)
from tokenloom.waiting import patiently

_AT_ONCE = 4


def copy(source: Store, version: Version, target: Store) -> Copied:
    if source.files.describe() == target.files.describe():
        raise UsageError(f"{version.ref} is in {target.files.describe()} already: name another store")
    dataset, manifests = dataset_of(source, version), Manifests(source)
    barred = _refuse_barred(source, version, dataset, target)
    found = manifests.upstream([dataset.id]) | manifests.reports([dataset.id])
    artifacts = {name: each for name, each in found.items() if each}
    unwanted = {file for files in holders_among(source, artifacts if barred else {}, barred).values() for file in files}
    dataset, *others = _standing_alone(source, dataset, artifacts, target)
    lease = Lease(target, "builds")
    try:
        lease.note(each.id for each in [dataset, *others])
        upstream = {file for each in others for file in each.files.values()} - unwanted - set(dataset.files.values())
        carrier = _Carrier(source, target)
        try:
            carrier.carry(set(dataset.files.values()), needed=True)
        except DamagedError:
            refuse_removed(source, version)
            raise
        carrier.carry(upstream, needed=False)
        carrier.carry_records([*others, dataset], version.run)
        version = replace(version, dataset=dataset.id)
        if not verify(target, version)["ok"]:  # a file that was there already may be damaged
            carrier.carry(set(dataset.files.values()), needed=True, again=True)
            if problems := verify(target, version)["problems"]:
                raise DamagedError(f"the copy of {version.ref} was not published: {'; '.join(problems[:5])}")
        _refuse_barred(source, version, dataset, target, known=barred)
        published, new = _publish(target, version)
    finally:
        lease.release()
    return Copied(
        ref=published.ref,
        source_ref=version.ref,
        store=target.files.describe(),
        fingerprint=version.fingerprint,
        published=new,
        files=len(carrier.sent),
        bytes=sum(file.size for file in carrier.sent),
    )


def _refuse_barred(
    source: Store, version: Version, dataset: DatasetArtifact, target: Store, known: list[int] | None = None
) -> list[int]:
    barred = sorted({*barred_hashes(source), *barred_hashes(target)})
    if barred != known and dataset_holds(source, dataset, barred):
        raise UsageError(
            f"{version.ref} holds a document that one of the stores has forgotten: "
            "bar it where the recipe is built, build that again, and copy the new version"
        )
    return barred


def _standing_alone(
    source: Store, dataset: DatasetArtifact, artifacts: dict[str, Artifact], target: Store
) -> list[Artifact]:
    """The dataset first. A `fresh_from` ref that means nothing in the target, or another version, goes with it."""
    kept, brought = list[str](), list[Artifact]()
    for ref in dataset.params["fresh_from"]:
        earlier = resolve_ref(source, ref, removed_too=True)
        with suppress(RefError):
            if resolve_ref(target, ref, removed_too=True).fingerprint == earlier.fingerprint:
                kept.append(ref)
                continue
        params, trained = foreign(source.files, earlier), trained_of(ref, dataset_of(source, earlier))
        name = f"{STEP_NAME}/{json_digest(params)[:32]}"
        brought.append(Artifact(name, params, [], trained.files(), {}, earlier.run, earlier.created, {}))
    others = [each for each in artifacts.values() if each.id != dataset.id]
    if not brought:
        return [dataset, *others]
    inputs = [*dataset.inputs, *(each.id for each in brought)]
    name = f"{dataset.step}/{json_digest([dataset.id, inputs])[:32]}"
    reports = [replace(each, inputs=[name]) if each.inputs == [dataset.id] else each for each in others]
    return [replace(dataset, id=name, inputs=inputs, params=dataset.params | {"fresh_from": kept}), *brought, *reports]


class _Carrier:
    def __init__(self, source: Store, target: Store) -> None:
        self._source, self._target = source, target
        self.sent: list[File] = []

    def carry(self, files: set[File], *, needed: bool, again: bool = False) -> None:
        """One that is not `needed` is a cache, which gc may have thinned."""

        def one(file: File) -> None:
            if not again and (entry := self._target.files.entry(file.path)) and entry.size == file.size:
                return
            if needed or self._source.files.entry(file.path):
                (draft := Draft(self._target)).copy(file.path, self._source.files, file)
                draft.place_files()
                self.sent.append(file)

        threads = ThreadPoolExecutor(_AT_ONCE)
        try:
            list(threads.map(lambda file: patiently(lambda: one(file)), sorted(files)))
        finally:
            threads.shutdown(cancel_futures=True)

    def carry_records(self, artifacts: list[Artifact], run: str) -> None:
        def manifest(artifact: Artifact) -> None:
            path, record = manifest_path(artifact.id), artifact.record()
            if not (self._target.add(path, record) or lookup(self._target, artifact.id)):
                self._target.put(path, record)

        for path in {f"runs/{name}.json" for name in [run, *(each.run for each in artifacts)]}:
            with suppress(DamagedError):
                if record := self._source.get(path):
                    self._target.add(path, record)
        self._target.files.each(lambda artifact: patiently(lambda: manifest(artifact)), artifacts)


def _publish(target: Store, version: Version) -> tuple[Version, bool]:
    """Under its own number if that is free, so that a ref means one thing in both stores."""
    while True:
        history = history_of(target, version.name)
        for there in read_versions(target, version.name, history.kept):
            same = (there.fingerprint, there.provenance) == (version.fingerprint, version.provenance)
            if same and (there.run == version.run or there.number == history.kept[-1]):  # itself, or as good
                return there, False
        if not lookup(target, version.dataset):
            raise DamagedError(f"a file of {version.ref} vanished before it could be published: copy it again")
        number = max(history.numbers) + 1 if version.number in history.numbers else version.number
        if add_version(target, added := replace(version, number=number), atomic=target.files.creates_atomically()):
            return added, True
