"""Deletes what no kept version and no running build needs. leases.py has the protocol that makes this safe.

It reads every manifest before it deletes, so one that needs a later release stops it: a feature may name more files.
"""

import math
import re
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace

from tokenloom.errors import StoreError, at_least
from tokenloom.storage import parents, trained
from tokenloom.storage.answers import Collected
from tokenloom.storage.artifacts import Manifests, all_artifact_ids, manifest_path
from tokenloom.storage.barred import holders_of_barred
from tokenloom.storage.files import Entry
from tokenloom.storage.leases import LIFETIME, Lease, live_leases, noted_artifacts
from tokenloom.storage.local import LocalFiles
from tokenloom.storage.store import MARKER, Store
from tokenloom.storage.trained import trained_of
from tokenloom.storage.versions import Version, histories, read_versions, remove_version, tags_of

# Only files with the store's own kinds of name are ever deleted.
_DATA = re.compile(r"data/[0-9a-f]/[0-9a-f]{64}\.\w+|scratch/[0-9a-f]{32}")
_ARTIFACT = re.compile(r"[a-z]+/[0-9a-f]{32}")
_LEASE = re.compile(r"leases/(?:builds|sweeps|notes|claims/[0-9a-f]{32})/([0-9a-f]{32})[-\d]*\.json")
_OUTLIVING = (f"{trained.STEP_NAME}/", f"{parents.STEP_NAME}/")  # the inputs that a removed version keeps
_RECORD_START = b'{"format":'
_CLOCK_SLACK = 2  # seconds: an object store rounds its times, and takes them from several machines


@dataclass
class _Garbage:
    versions: list[Version]
    artifacts: list[str] = field(default_factory=list)
    files: dict[str, int] = field(default_factory=dict)
    steps: dict[str, str] = field(default_factory=dict)  # which step made each file
    leases: list[str] = field(default_factory=list)
    since: float = 0  # a file written from then on may belong to a running build
    kept_bytes: int = 0

    def confirmed_by(self, earlier: "_Garbage") -> "_Garbage":
        """Only what two looks agree on goes, so a listing that once left something out removes nothing."""
        artifacts = set(earlier.artifacts)
        files = {path: size for path, size in self.files.items() if path in earlier.files}
        return replace(
            self,
            versions=[version for version in self.versions if version in earlier.versions],
            artifacts=[name for name in self.artifacts if name in artifacts],
            files=files,
            kept_bytes=self.kept_bytes + sum(self.files.values()) - sum(files.values()),
        )


def collect(store: Store, keep_last: int | None, *, delete: bool) -> Collected:
    """Find what is garbage, and with `delete` remove it."""
    at_least(1, keep_last=1 if keep_last is None else keep_last)
    if not store.files.entry(MARKER):
        raise StoreError(f"{store.files.describe()} is not a Tokenloom store")
    _refuse_hidden_versions(store)
    manifests = Manifests(store)
    # The slow part comes first, so that builds wait only while what has changed since is read.
    barred = {file.path for held in holders_of_barred(store, manifests).values() for file in held}
    garbage = _mark(store, manifests, keep_last, barred, time.time())
    if delete:
        sweep = Lease(store, "sweeps")
        try:
            garbage = _mark(store, manifests, keep_last, barred, sweep.clock()).confirmed_by(garbage)
            _sweep(store, garbage, sweep)
        finally:
            sweep.release()
    sizes = Counter[str]()
    for path, size in garbage.files.items():
        sizes[garbage.steps.get(path, "unfinished")] += size
    return {
        "deleted": delete,
        "versions": [version.ref for version in garbage.versions],
        "artifacts": len(garbage.artifacts),
        "files": len(garbage.files),
        "bytes": sum(garbage.files.values()),
        "bytes_by_step": dict(sizes.most_common()),
        "kept_bytes": garbage.kept_bytes,
    }


def _is_link(store: Store, folder: str) -> bool:
    return isinstance(store.files, LocalFiles) and (store.files.root / folder).is_symlink()


def _own_files(store: Store, folder: str) -> dict[str, Entry]:
    """A folder's files, unless it is a link.

    What lies behind a link is outside the store, and may be another store's.
    """
    return {} if _is_link(store, folder) else store.files.listing(folder)


def _refuse_hidden_versions(store: Store) -> None:
    """Refuse a store with versions behind a link.

    A listing of all names passes over links, though a ref follows them.
    """
    if isinstance(store.files, LocalFiles):
        for folder in store.files.root.glob("datasets/*"):
            if folder.is_symlink() and folder.is_dir() and histories(store, folder.name):
                raise StoreError(f"{folder} is a link, so gc would miss its versions: move them into the store")


def _may_be_a_record(store: Store, path: str) -> bool:
    """Whether a scratch file may be a record. Bars, removals and new leases pass through scratch under no lease."""
    with suppress(FileNotFoundError):
        return _RECORD_START.startswith(store.files.read(path, 0, len(_RECORD_START)))
    return True


def _mark(store: Store, manifests: Manifests, keep_last: int | None, barred: set[str], clock: float) -> _Garbage:
    # In this order: a build that has ended has published before its lease was read, and one that starts later waits.
    names = [] if _is_link(store, "artifacts") else all_artifact_ids(store)
    stored = manifests.get(name for name in names if _ARTIFACT.fullmatch(name))
    data = _own_files(store, "data") | _own_files(store, "scratch")
    lease_files = _own_files(store, "leases")
    builds = live_leases(store, "builds", clock)
    noted = noted_artifacts(store, builds)
    in_use = manifests.upstream(noted)
    kept, removed, doomed = _versions(store, keep_last, noted)
    kept, doomed = _sparing_parents(manifests, kept, doomed)
    datasets = manifests.get(version.dataset for version in [*kept, *removed, *doomed])
    if lost := next((version for version in kept if not datasets[version.dataset]), None):
        raise StoreError(f"{lost.ref} has lost its manifest, so gc cannot tell what it needs: rebuild it, or rm it")
    upstream = manifests.upstream(version.dataset for version in kept)
    upstream |= manifests.reports({version.dataset for version in kept})
    gone = [dataset for version in [*removed, *doomed] if (dataset := datasets[version.dataset])]
    upstream |= manifests.upstream(name for each in gone for name in each.inputs if name.startswith(_OUTLIVING))
    needed = {file.path for each in upstream.values() if each for file in each.files.values()} - barred
    for each in [*in_use.values(), *(datasets[version.dataset] for version in kept)]:
        needed |= {file.path for file in each.files.values()} if each else set()
    for dataset in gone:  # what it trained on and held out outlives it, for fresh_from
        needed |= {file.path for file in trained_of("", dataset).files().values()}
    slack = 0 if isinstance(store.files, LocalFiles) else _CLOCK_SLACK
    garbage = _Garbage(doomed, since=min([lease.started for lease in builds], default=math.inf) - slack)
    garbage.artifacts = [
        name for name in stored if name not in upstream and name not in in_use and name not in datasets
    ]
    makers = sorted(filter(None, stored.values()), key=lambda each: each.step != "fingerprint")  # it lists others' too
    garbage.steps = {file.path: each.step for each in makers for file in each.files.values()}
    garbage.files = {
        path: entry.size
        for path, entry in data.items()
        if _DATA.fullmatch(path) and path not in needed and entry.modified < garbage.since
        if path.startswith("data/") or clock - entry.modified > LIFETIME or not _may_be_a_record(store, path)
    }
    garbage.kept_bytes = sum(entry.size for path, entry in data.items() if path not in garbage.files)
    alive = {lease.id for lease in builds}
    garbage.leases = [
        path
        for path, entry in lease_files.items()
        if (match := _LEASE.fullmatch(path)) and match[1] not in alive and clock - entry.modified > LIFETIME
    ]
    return garbage


def _versions(
    store: Store, keep_last: int | None, noted: set[str]
) -> tuple[list[Version], list[Version], list[Version]]:
    """The versions that stay, those that were removed before, and those that `keep_last` removes now.

    A noted version stays, because it may be about to get a tag.
    """
    kept: list[Version] = []
    removed: list[Version] = []
    doomed: list[Version] = []
    for history in histories(store).values():
        staying = {*history.kept[-(keep_last or 0) :], *tags_of(store, history).values()}
        for version in read_versions(store, history.name, history.numbers):
            if version.number in history.removed:
                removed.append(version)
            elif version.number in staying or version.dataset in noted:
                kept.append(version)
            else:
                doomed.append(version)
    return kept, removed, doomed


def _sparing_parents(
    manifests: Manifests, kept: list[Version], doomed: list[Version]
) -> tuple[list[Version], list[Version]]:
    """The kept and the doomed versions, with the parents of kept ones spared, so that their recipes still build."""
    datasets = filter(None, manifests.get(version.dataset for version in kept).values())
    names = [name for dataset in datasets for name in dataset.inputs if name.startswith(f"{parents.STEP_NAME}/")]
    ancestors = filter(None, manifests.upstream(names).values())
    read = {(each.params["fingerprint"], each.params["provenance"]) for each in ancestors}
    spared = [version for version in doomed if (version.fingerprint, version.provenance) in read]
    return [*kept, *spared], [version for version in doomed if version not in spared]


def _sweep(store: Store, garbage: _Garbage, sweep: Lease) -> None:
    def delete(path: str) -> None:
        if sweep.lapsed():
            raise StoreError("gc was held up for so long that builds may have gone on: run it again")
        store.files.delete(path)

    def delete_data(path: str) -> None:
        if (entry := store.files.entry(path)) and entry.modified < garbage.since:
            delete(path)

    for version in garbage.versions:
        remove_version(store, version)
    store.files.each(delete, [manifest_path(artifact_id) for artifact_id in garbage.artifacts])
    store.files.each(delete_data, list(garbage.files))
    store.files.each(delete, garbage.leases)
