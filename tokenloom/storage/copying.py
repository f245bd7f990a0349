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
from tokenloom.storage.barred import (
    DELETABLE,
    add_bar,
    barred_hashes,
    barred_in,
    bars_behind,
    dataset_holds,
    holders_among,
)
from tokenloom.storage.layout import DatasetArtifact
from tokenloom.storage.leases import Lease
from tokenloom.storage.store import Store
from tokenloom.storage.trained import carried_id, foreign, trained_in
from tokenloom.storage.verify import damage_in
from tokenloom.storage.versions import (
    Version,
    add_version,
    dataset_of,
    history_of,
    read_versions,
    refuse_removed,
    remove_version,
    resolve_ref,
)
from tokenloom.waiting import patiently

_AT_ONCE = 4


def copy(source: Store, version: Version, target: Store) -> Copied:
    if source.files.describe() == target.files.describe():
        raise UsageError(f"{version.ref} is in {target.files.describe()} already: name another store")
    lease = Lease(target, "builds")
    try:
        return _copy(source, version, target, lease)
    except DamagedError:
        refuse_removed(source, version)
        raise
    finally:
        lease.release()


def _copy(source: Store, version: Version, target: Store, lease: Lease) -> Copied:
    dataset = dataset_of(source, version)
    barred = _refuse_barred(source, version, dataset, target)
    artifacts = _made_from(source, dataset)
    bars = _carry_bars(source, artifacts, target)
    holders = holders_among(source, artifacts if barred else {}, [*barred, *barred_in(artifacts.values())])
    unwanted = {file for files in holders.values() for file in files}
    dataset, *others = _standing_alone(source, dataset, artifacts, target)

    own = set(dataset.files.values())
    upstream = [(name, file) for each in others for name, file in each.files.items()]
    needed = own | {file for name, file in upstream if name not in DELETABLE}
    deletable = {file for _, file in upstream} - needed - unwanted
    carrier = _Carrier(source, target)
    # Twice, because a note protects an artifact's files from the target's gc only once its manifest is there.
    for _ in range(2):
        lease.note(each.id for each in [dataset, *others])
        carrier.carry(needed, needed=True)
        carrier.carry(deletable, needed=False)
        carrier.carry_records([*others, dataset], version.run)
    refuse_removed(source, version)  # or the source's gc may have taken what seemed to be deleted for a bar

    version = replace(version, dataset=dataset.id)
    if damage_in(target, version, dataset):  # a file that was there already may be damaged
        carrier.carry(own, needed=True, again=True)
        if problems := damage_in(target, version, dataset):
            raise DamagedError(f"the copy of {version.ref} was not published: {'; '.join(problems[:5])}")
    if (now_barred := _refuse_barred(source, version, dataset, target, known=barred)) != barred:
        bars = _carry_bars(source, artifacts, target)
    published, new = _publish(target, version)
    try:  # `forget` bars and then looks for versions. So it has seen this one, or its bar shows now
        _refuse_barred(source, version, dataset, target, known=now_barred)
    except UsageError:
        if new:
            remove_version(target, published, withdrawn=True)
        raise
    return Copied(
        ref=published.ref,
        source_ref=version.ref,
        store=target.files.describe(),
        fingerprint=version.fingerprint,
        published=new,
        files=len(carrier.sent),
        bytes=sum(file.size for file in carrier.sent),
        barred=[f"{document:016x}" for document in bars],
    )


def _made_from(source: Store, dataset: DatasetArtifact) -> dict[str, Artifact]:
    """The dataset, all that lies upstream of it, and its evaluations."""
    manifests = Manifests(source)
    found = manifests.upstream([dataset.id]) | manifests.reports([dataset.id])
    if lost := [name for name, artifact in found.items() if not artifact]:
        raise DamagedError(f"{source.files.describe(manifest_path(lost[0]))} is missing: build the recipe again")
    return {name: artifact for name, artifact in found.items() if artifact}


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


def _carry_bars(source: Store, artifacts: dict[str, Artifact], target: Store) -> list[int]:
    """Bar in the target each forgotten document that the version's build read, and give their hashes."""
    records = bars_behind(source, list(artifacts.values()))
    for document, record in records.items():
        add_bar(target, document, record)
    return sorted(records)


def _standing_alone(
    source: Store, dataset: DatasetArtifact, artifacts: dict[str, Artifact], target: Store
) -> list[Artifact]:
    """The artifacts to copy, with the dataset first.

    A `fresh_from` ref that means nothing in the target, or another version, becomes an artifact that goes with it.
    """
    kept, brought = list[str](), list[Artifact]()
    for ref in dataset.params["fresh_from"]:
        earlier = resolve_ref(source, ref, removed_too=True)
        with suppress(RefError):
            if resolve_ref(target, ref, removed_too=True).fingerprint == earlier.fingerprint:
                kept.append(ref)
                continue
        params, trained = foreign(source.files, earlier), trained_in(source, earlier)
        brought.append(
            Artifact(
                id=carried_id(params),
                params=params,
                inputs=[],
                files=trained.files(),
                meta=trained.meta(),
                run=earlier.run,
                created=earlier.created,
                libraries={},
            )
        )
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
        """Copy these files. One that is not `needed` may have been deleted for holding a barred document."""

        def one(file: File) -> None:
            if not again and (entry := self._target.files.entry(file.path)) and entry.size == file.size:
                return
            if needed or self._source.files.entry(file.path):
                draft = Draft(self._target)
                draft.copy(file.path, self._source.files, file)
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
    """Publish a copy, under its own number if that is free, so that a ref means one thing in both stores."""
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
